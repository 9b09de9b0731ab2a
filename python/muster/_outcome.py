"""What a call leaves in its folder: a value or an exception for each attempt and rank."""

from __future__ import annotations

import pickle
import time
import traceback
from typing import Any, NamedTuple

import cloudpickle

from . import _store
from ._errors import RemoteError, RemoteTraceback


def dumps(value: object) -> bytes:
    pickled: bytes = cloudpickle.dumps(value, protocol=5)
    return pickled


class Failure(NamedTuple):
    """An exception on its way to the caller."""

    raised_at: float
    pickled: bytes | None
    summary: str
    traceback: str

    @classmethod
    def of(cls, error: BaseException, where: str) -> Failure:
        frames = error.__traceback__
        while frames and frames.tb_next and frames.tb_frame.f_globals.get("__package__") == __package__:
            frames = frames.tb_next
        text = "".join(traceback.format_exception(type(error), error, frames))
        summary = "".join(traceback.format_exception_only(type(error), error)).strip()
        try:
            pickled = dumps(error)
        except Exception:
            pickled = None
        return cls(time.time(), pickled, summary, f"{where}\n{text.rstrip()}")

    def exception(self) -> BaseException:
        try:
            error = pickle.loads(self.pickled) if self.pickled else None
        except Exception:
            error = None
        if not isinstance(error, BaseException):
            error = RemoteError(self.summary)
        error.__cause__ = RemoteTraceback(self.traceback)
        return error


def combine(values: list[bytes], wants_list: bool) -> Any:
    """A call's result, from its ranks' pickled values."""
    loaded = [pickle.loads(value) for value in values]
    return loaded if wants_list or len(loaded) > 1 else loaded[0]


def write_value(folder: str, attempt: int, rank: int, size: int, value: bytes) -> None:
    # The journal will say that the job has completed, so its value must outlast a crash as well.
    _store.write(folder, f"value.{attempt}.{size}.{rank}", value, sync=True)


def write_failure(folder: str, attempt: int, rank: int, failure: Failure) -> None:
    _store.write(folder, f"error.{attempt}.{rank}", pickle.dumps(failure))


def read_values(folder: str) -> list[bytes] | None:
    """Those of the last attempt in which every rank has returned."""
    names = {name for name in _store.names(folder) if name.startswith("value.")}
    attempts = {(int(attempt), int(size)) for _, attempt, size, _ in (name.split(".") for name in names)}
    for attempt, size in sorted(attempts, reverse=True):
        wanted = [f"value.{attempt}.{size}.{rank}" for rank in range(size)]
        if names.issuperset(wanted):
            return [_store.read(folder, name) for name in wanted]
    return None


def read_failure(folder: str, attempt: int) -> Failure | None:
    """The attempt's first, since the other ranks' may only follow from it."""
    names = [name for name in _store.names(folder) if name.startswith(f"error.{attempt}.")]
    failures: list[Failure] = [pickle.loads(_store.read(folder, name)) for name in names]
    return min(failures, key=lambda failure: failure.raised_at, default=None)
