"""Stuck like stuck.c, on mpi4py or, under torchrun, on Gloo."""

import ctypes
import os
import queue
import signal
import sys
import threading
import time

if "TORCHELASTIC_RUN_ID" in os.environ:
    import torch
    import torch.distributed as gloo

    gloo.init_process_group("gloo")
    rank, ranks, values = gloo.get_rank(), gloo.get_world_size(), torch.zeros(1 << 20)
    barrier, send, receive = gloo.barrier, gloo.send, gloo.recv
else:
    from mpi4py.MPI import COMM_WORLD as WORLD

    rank, ranks, values = WORLD.rank, WORLD.size, bytearray(1 << 22)
    barrier, send, receive = WORLD.Barrier, WORLD.Send, WORLD.Recv


def compress_logs():
    ctypes.PyDLL(None).sleep(60)


def load_batch():
    return queue.Queue().get()


mode, is_odd = sys.argv[1], rank == ranks - 1
signal.alarm(60)
barrier()
if mode == "branch" and is_odd:
    receive(values, 0)
if mode == "gil" and is_odd:
    threading.Timer(0.01, compress_logs).start()
    time.sleep(0.1)
if mode == "loader" and is_odd:
    load_batch()
if mode == "stopped" and is_odd:
    os.kill(os.getpid(), signal.SIGSTOP)
while mode == "file" and is_odd and not os.path.exists("go"):
    time.sleep(0.01)
if mode == "cycle":
    send(values, (rank + 1) % ranks)
barrier()
