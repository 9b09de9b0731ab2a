"""A call from the moment of its submission, and the futures that it waits for."""

from __future__ import annotations

import asyncio
import functools
import io
import marshal
import os
import sys
import types
from collections.abc import Callable
from concurrent import futures
from dataclasses import dataclass, field
from typing import Any

import cloudpickle

from . import _outcome, _task
from ._api import Json
from ._errors import DependencyFailed, JobFailed, NodeLost, OutOfMemory, TimeLimit
from ._future import Future

ERRORS = {"timed-out": TimeLimit, "out-of-memory": OutOfMemory, "node-lost": NodeLost, "agent-lost": NodeLost}
SHOWN_LINES = 10


@dataclass(eq=False)
class Call:
    future: Future[Any]
    # With `ranks`, even one rank's result is a list.
    wants_list: bool = False
    # A function with its arguments, or else a command's words.
    body: bytes = b""
    command: list[str] | None = None
    # The futures whose results `body` asks for, and those that must only have succeeded.
    inputs: list[futures.Future[Any]] = field(default_factory=list)
    after: list[futures.Future[Any]] = field(default_factory=list)
    # With a key: its folder, and the call's name there.
    key_folder: str | None = None
    name: str = ""
    # Counts upwards, also across processes.
    order: int = 0
    # It is a job with a key, and so worth running on after this process has gone.
    may_stay: bool = False


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, inputs: list[futures.Future[Any]]) -> None:
        super().__init__(file, protocol=5)
        self._inputs = inputs
        self.functions: list[types.FunctionType] = []

    def reducer_override(self, value: object) -> object:
        if isinstance(value, futures.Future):
            self._inputs.append(value)
            return _task.input_at, (len(self._inputs) - 1,)
        if isinstance(value, types.FunctionType):
            self.functions.append(value)
        # cloudpickle drops the names of the files, which a traceback needs.
        if isinstance(value, types.CodeType):
            return _task.load_code, (sys.version_info[:2], marshal.dumps(value))
        return super().reducer_override(value)


def pickle_call(function: object, args: object, kwargs: object, inputs: list[futures.Future[Any]]) -> bytes:
    """Adds the futures that it meets, at any depth, to `inputs`."""
    file = io.BytesIO()
    pickler = _Pickler(file, inputs)
    # The list is complete by its turn, and so names every function in the call, also the methods of its objects.
    pickler.dump((function, args, kwargs, pickler.functions))
    return file.getvalue()


def name_of(function: Callable[..., object]) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    return str(getattr(function, "__name__", type(function).__name__))


def search_path() -> list[str]:
    return [os.path.abspath(entry) for entry in sys.path if isinstance(entry, str)]


async def until_done(*candidates: futures.Future[Any]) -> None:
    """Returns when the first of them is done, and leaves them all as they are."""
    loop, done = asyncio.get_running_loop(), asyncio.Event()

    def tell(_: object) -> None:
        if not loop.is_closed():
            loop.call_soon_threadsafe(done.set)

    if not any(future.done() for future in candidates):
        for future in candidates:
            future.add_done_callback(tell)
        await done.wait()


def check_dependency(call: Call, needed: futures.Future[Any]) -> None:
    """`needed` must be done."""
    if needed.cancelled() or needed.exception() is not None:
        cause = None if needed.cancelled() else needed.exception()
        raise DependencyFailed(f"{call.future._name} has not run, since it needed {needed!r}") from cause


async def await_dependency(call: Call, needed: futures.Future[Any]) -> None:
    await until_done(needed, call.future)
    if call.future.done():
        raise futures.CancelledError
    check_dependency(call, needed)


def pickled_result(future: futures.Future[Any]) -> bytes:
    return _outcome.dumps(future.result())


def failure_of(name: str, row: Json, output: str) -> JobFailed:
    """The exception for a job that has ended without a result."""
    cause = row["cause"]
    why = row["message"] or ("it has ended without a result" if cause == "completed" else cause)
    tail = "".join(f"\n  {line}" for line in output.splitlines()[-SHOWN_LINES:])
    message = f"job {row['id']} ({name}): {why}" + (f"\nIts output ends with:{tail}" if tail else "")
    return ERRORS.get(cause, JobFailed)(message, row["id"], cause, row["status"])
