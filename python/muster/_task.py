"""A call as it travels to a job or a worker, and how it is run there."""

from __future__ import annotations

import functools
import marshal
import os
import pickle
import sys
import types
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from . import _outcome
from ._errors import DependencyFailed, Refused

RANK = int(os.environ.get("MUSTER_RANK", "0"))
SIZE = int(os.environ.get("MUSTER_SIZE", "1"))


class StoredInput(NamedTuple):
    """The result of another job, which is there once that job has completed."""

    folder: str
    wants_list: bool


class Task(NamedTuple):
    """A pickled function with its arguments, and the results of the futures that stood among them."""

    body: bytes
    inputs: Sequence[bytes | StoredInput] = ()


class Setup(NamedTuple):
    """What an interpreter needs before its first task."""

    path: list[str]
    initializer: Task | None


_inputs: list[Any] = []


def input_at(index: int) -> Any:
    """A future is pickled as a call of this."""
    return _inputs[index]


def load_code(version: tuple[int, int], marshalled: bytes) -> Any:
    """Another version's bytecode would crash the interpreter."""
    if version != sys.version_info[:2]:
        theirs = ".".join(map(str, version))
        raise Refused(f"{sys.executable} cannot run a function of Python {theirs}; put it into a module that both import")
    return marshal.loads(marshalled)


def _load_input(source: bytes | StoredInput) -> Any:
    if isinstance(source, bytes):
        return pickle.loads(source)
    values = _outcome.read_values(source.folder)
    if values is None:
        raise DependencyFailed(f"an earlier call has left no result in {source.folder!r}")
    return _outcome.combine(values, source.wants_list)


def _load(task: Task) -> tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]:
    _inputs[:] = map(_load_input, task.inputs)
    try:
        function, args, kwargs = pickle.loads(task.body)
    finally:
        _inputs.clear()
    return function, args, kwargs


def _copied_globals(function: object) -> dict[str, Any]:
    """The globals of a function that has come by value, which are a copy of its own. Any other has none."""
    while isinstance(function, (functools.partial, types.MethodType)):
        function = function.func if isinstance(function, functools.partial) else function.__func__
    found: dict[str, Any] = getattr(function, "__globals__", {})
    return {} if found is getattr(sys.modules.get(found.get("__name__", "")), "__dict__", None) else found


class Interpreter:
    """Runs tasks after an initializer, whose global variables they share as if all lay in one module."""

    def __init__(self, setup: Setup) -> None:
        sys.path[:] = dict.fromkeys([*setup.path, *sys.path])
        self._shared: dict[str, Any] = {}
        if setup.initializer:
            function, args, kwargs = _load(setup.initializer)
            variables = _copied_globals(function)
            helpers = {name: value for name, value in variables.items() if isinstance(value, types.FunctionType)}
            function(*args, **kwargs)
            self._shared = {name: value for name, value in variables.items() if helpers.get(name, self) is not value}

    def run(self, task: Task) -> bytes:
        function, args, kwargs = _load(task)
        variables = _copied_globals(function) if self._shared else {}
        if not variables or variables.get("__name__") != self._shared.get("__name__"):
            return _outcome.dumps(function(*args, **kwargs))
        variables.update(self._shared)
        try:
            return _outcome.dumps(function(*args, **kwargs))
        finally:
            self._shared = {name: variables[name] for name in self._shared if name in variables}


def whereabouts() -> str:
    rank = f", rank {RANK}" if SIZE > 1 else ""
    return f"in job {os.environ.get('MUSTER_JOB_ID')}{rank} on {os.uname().nodename}"
