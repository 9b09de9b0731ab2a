"""python_calls.py WAY COUNT: makes so many trivial calls in one way, from the start of its workers to their end."""

import importlib
import os
import sys
import tempfile
from concurrent.futures import Executor
from typing import Any

CORES = len(os.sched_getaffinity(0))


def square(number: int) -> int:
    return number * number


def executor_for(way: str) -> Executor:
    module, name, options = {
        "processes": ("concurrent.futures", "ProcessPoolExecutor", {"max_workers": CORES}),
        "muster-workers": ("muster", "Executor", {"workers": CORES}),
        "muster-jobs": ("muster", "Executor", dict[str, Any]()),
        "executorlib": ("executorlib", "SingleNodeExecutor", {"max_workers": CORES}),
        "executorlib-workers": ("executorlib", "SingleNodeExecutor", {"max_workers": CORES, "block_allocation": True}),
    }[way]
    executor: Executor = getattr(importlib.import_module(module), name)(**options)
    return executor


def with_hyperqueue(count: int) -> None:
    """It gives no results back, and raises if a task has failed."""
    hyperqueue, local = importlib.import_module("hyperqueue"), importlib.import_module("hyperqueue.cluster")
    python = importlib.import_module("hyperqueue.task.function").PythonEnv(python_bin=sys.executable)
    with tempfile.TemporaryDirectory() as folder, local.LocalCluster(folder, local.WorkerConfig()) as cluster:
        client, job = cluster.client(python_env=python), hyperqueue.Job()
        for number in range(count):
            job.function(square, args=(number,), stdout=None, stderr=None)
        assert client.wait_for_jobs([client.submit(job)])


if __name__ == "__main__":
    way, count = sys.argv[1], int(sys.argv[2])
    if way == "hyperqueue":
        with_hyperqueue(count)
    else:
        with executor_for(way) as executor:
            futures = [executor.submit(square, number) for number in range(count)]
            assert [future.result() for future in futures] == [number * number for number in range(count)]
