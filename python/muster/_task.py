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


def _load(task: Task) -> tuple[Callable[[], Any], list[dict[str, Any]]]:
    """Gives the call, and the globals of the functions in it that have come by value, which are copies."""
    _inputs[:] = map(_load_input, task.inputs)
    try:
        function, args, kwargs, functions = pickle.loads(task.body)
    finally:
        _inputs.clear()
    found = {id(one.__globals__): one.__globals__ for one in functions if isinstance(one, types.FunctionType)}
    return functools.partial(function, *args, **kwargs), [one for one in found.values() if _is_copy(one)]


def _is_copy(variables: dict[str, Any]) -> bool:
    return variables is not getattr(sys.modules.get(variables.get("__name__", "")), "__dict__", None)


class Interpreter:
    """Runs tasks after an initializer, whose global variables they share as if all lay in one module."""

    def __init__(self, setup: Setup) -> None:
        sys.path[:] = dict.fromkeys([*setup.path, *sys.path])
        # By the name of their module.
        self._shared: dict[object, dict[str, Any]] = {}
        if setup.initializer:
            call, copies = _load(setup.initializer)
            befores = [dict(variables) for variables in copies]
            call()
            for variables, before in zip(copies, befores):
                self._shared[variables.get("__name__")] = {
                    name: value
                    for name, value in variables.items()
                    if not (isinstance(value, types.FunctionType) and before.get(name) is value)
                }

    def run(self, task: Task) -> bytes:
        call, copies = _load(task)
        pairs = [(variables, self._shared.get(variables.get("__name__"), {})) for variables in copies]
        for variables, shared in pairs:
            variables.update(shared)
        try:
            return _outcome.dumps(call())
        finally:
            for variables, shared in pairs:
                shared.update({name: variables[name] for name in shared if name in variables})


def whereabouts() -> str:
    rank = f", rank {RANK}" if SIZE > 1 else ""
    return f"in job {os.environ.get('MUSTER_JOB_ID')}{rank} on {os.uname().nodename}"
