"""MPI functions as jobs and on a warm worker, in the pool that MUSTER_POOL names."""

import importlib
import os
from typing import Any

import muster


def mpi() -> Any:
    return importlib.import_module("mpi4py.MPI")


def sum_of_ranks() -> int:
    world = mpi().COMM_WORLD
    return int(world.allreduce(world.rank))


def one_fails_while_the_others_wait() -> None:
    world = mpi().COMM_WORLD
    if world.rank == 1:
        raise KeyError("rank 1")
    world.barrier()


with muster.Executor(os.environ["MUSTER_POOL"], ranks=3) as executor:
    warm = executor.options(workers=1)
    print(executor.submit(lambda: mpi().get_vendor()[0]).result()[0])
    print(*(way.submit(sum_of_ranks).result() for way in (executor, warm)))
    print(*(type(way.submit(one_fails_while_the_others_wait).exception()).__name__ for way in (warm, executor)))
