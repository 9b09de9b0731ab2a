"""Keyword arguments into the flags of muster's commands, which check them."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from datetime import timedelta
from typing import Any, TypedDict


class Options(TypedDict, total=False):
    """What `Executor` and `Executor.options` take. `None` takes an option back.

    Most are flags of `muster submit`, with `_` for `-`. Its other flags work too, though a type checker does not know them.
    """

    ranks: int | None
    cpus_per_task: int | None
    nodes: int | str | None
    ntasks_per_node: int | None
    exclusive: bool | None
    mem: int | str | None
    mem_per_cpu: int | str | None
    gpus: int | str | None
    gpus_per_node: int | str | None
    gpus_per_task: int | str | None
    gres: str | None
    constraint: str | None
    partition: str | None
    reservation: str | None
    nodelist: str | None
    exclude: str | None
    bind_to: str | None
    map_by: str | None
    mpi: str | None
    torch: bool | None
    time: float | timedelta | None
    grace: float | None
    signal: str | None
    retries: int | None
    no_requeue: bool | None
    priority: int | None
    hold: bool | None
    begin: str | None
    dependency: str | None
    job_name: str | None
    script: bool | None
    env: Mapping[str, str] | None
    chdir: str | os.PathLike[str] | None
    input: str | os.PathLike[str] | None
    output: str | os.PathLike[str] | None
    error: str | os.PathLike[str] | None
    # These are the executor's own.
    after: Sequence[Future[Any]] | None
    key: str | None
    workers: int | None
    initializer: Callable[..., object] | None
    initargs: tuple[Any, ...] | None
    python: str | os.PathLike[str] | Sequence[str] | None


OWN = ("after", "key", "workers", "initializer", "initargs", "python")
# With these, `submit` would not queue one job and return.
NOT_FOR_A_CALL = (
    *("array", "commands", "each_line", "max_fails", "multi_prog", "pool", "wait"),
    *("dry_run", "test_only", "print_spec", "json", "help"),
)
# A worker's streams carry its calls, and it has no turn of its own in the queue.
NOT_FOR_WORKERS = ("input", "output", "error", "label", "timestamps", "stdin", "retries", "script", "dependency", "signal")


def seconds(time: object) -> float:
    if isinstance(time, timedelta):
        time = time.total_seconds()
    if isinstance(time, bool) or not isinstance(time, (int, float)):
        raise TypeError(f"time must be a number of seconds or a timedelta, not {time!r}")
    if not 0 < time < math.inf:
        raise ValueError(f"time must be above zero and finite, not {time!r}; None means no limit")
    return time


def merge(old: Options, new: Options) -> Options:
    """Checks what the binary cannot."""
    changes: dict[str, Any] = {"ranks" if name in ("ntasks", "np") else name: value for name, value in new.items()}
    merged: Any = {name: value for name, value in {**old, **changes}.items() if value is not None}
    for name in merged:
        if name in NOT_FOR_A_CALL or len(name) == 1:
            raise TypeError(f"an executor has no option {name!r}; see help(muster.Options)")
        if name in NOT_FOR_WORKERS and "workers" in merged:
            raise ValueError(f"{name} is for calls that are jobs of their own; leave it out, or give workers=None")
    workers, key = merged.get("workers", 1), merged.get("key", "none")
    if isinstance(workers, bool) or not isinstance(workers, int) or workers < 1:
        raise ValueError(f"workers must be a whole number above zero, not {workers!r}")
    if not isinstance(key, str) or not key:
        raise ValueError(f"key must be a string that is not empty, not {key!r}")
    if not callable(merged.get("initializer", print)):
        raise TypeError("initializer must be a function")
    if "after" in merged:
        merged["after"] = [merged["after"]] if isinstance(merged["after"], Future) else list(merged["after"])
        if not all(isinstance(future, Future) for future in merged["after"]):
            raise TypeError("after must be a list of futures")
    checked: Options = merged
    return checked


def flags(options: Mapping[str, object]) -> list[str]:
    words = []
    for name, value in options.items():
        flag = "--ntasks" if name == "ranks" else "--" + name.replace("_", "-")
        if name in OWN or value is None or value is False:
            continue
        if name == "time":
            words.append(f"{flag}={math.ceil(seconds(value) * 1000)}ms")
        elif name == "env" and isinstance(value, Mapping):
            words += [f"{flag}={variable}={text}" for variable, text in value.items()]
        elif value is True:
            words.append(flag)
        elif isinstance(value, (str, int, float, os.PathLike)):
            words.append(f"{flag}={os.fsdecode(value) if isinstance(value, os.PathLike) else value}")
        else:
            raise TypeError(f"{name} must be a string, a number or True, not {value!r}")
    return words
