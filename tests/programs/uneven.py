"""Two all-reduces on two lines. Only the second waits, for rank 1."""

import time
from array import array

from mpi4py import MPI


def load_batch(seconds):
    time.sleep(seconds)


world, values = MPI.COMM_WORLD, array("d", [0.0])
for _ in range(40):
    world.Allreduce(MPI.IN_PLACE, values)
    load_batch(0.03 * world.rank)
    world.Allreduce(MPI.IN_PLACE, values)
