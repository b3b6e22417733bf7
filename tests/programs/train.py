"""Data-parallel training on Gloo. Arguments: the steps, the seconds that rank 1's loader takes, and a folder for traces."""

import contextlib
import os
import sys
import time

import torch
import torch.distributed as gloo


class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return int(sys.argv[1])

    def __getitem__(self, index):
        time.sleep(float(sys.argv[2]) * (gloo.get_rank() == 1))
        return torch.randn(64, 256)


torch.set_num_threads(1)
gloo.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*(torch.nn.Linear(256, 256) for _ in range(8))))
optimiser = torch.optim.SGD(model.parameters(), 0.01)
profiler = None
if len(sys.argv) > 3:
    profiler = torch.profiler.profile(
        schedule=torch.profiler.schedule(wait=1, warmup=1, active=int(sys.argv[1]) - 2),
        on_trace_ready=torch.profiler.tensorboard_trace_handler(sys.argv[3], use_gzip=True),
        record_shapes=True,
        with_stack=True,
    )
with profiler or contextlib.nullcontext():
    for batch in torch.utils.data.DataLoader(Samples()):
        model(batch).square().mean().backward()
        optimiser.step()
        if profiler:
            profiler.step()
gloo.destroy_process_group()
# Gloo's threads live on, and abort the process if they free a tensor while Python shuts down.
os._exit(0)
