"""The future of a call."""

from __future__ import annotations

import concurrent.futures
import threading
from contextlib import suppress
from typing import TypeVar

T = TypeVar("T")


class Future(concurrent.futures.Future[T]):
    """A `concurrent.futures.Future` whose `cancel()` also stops a call that is running."""

    job: int | None
    """The id of the pool's job that runs the call, once there is one."""

    def __init__(self, name: str, identity: str | None = None) -> None:
        super().__init__()
        self.job = None
        self._name = name
        # Stands for the call in other processes too. Only a call with a key has one.
        self._identity = identity
        # The base class refuses to cancel what runs, so to it the call stays pending until it ends.
        self._is_running = False
        self._has_told_waiters = threading.Lock()

    def running(self) -> bool:
        return self._is_running and not self.done()

    def cancel(self) -> bool:
        """Drops the call, or ends its processes. It is false only if the call has ended already."""
        if not super().cancel():
            return False
        # `wait` and `as_completed` count a cancelled future as done only after this, which may be called once.
        if self._has_told_waiters.acquire(blocking=False):
            self.set_running_or_notify_cancel()
        return True

    def _succeed(self, value: T) -> None:
        with suppress(concurrent.futures.InvalidStateError):
            self.set_result(value)

    def _fail(self, error: BaseException) -> None:
        with suppress(concurrent.futures.InvalidStateError):
            self.set_exception(error)

    def __repr__(self) -> str:
        if self.cancelled():
            state = "cancelled"
        elif self.done():
            state = "completed" if self.exception() is None else f"raised {type(self.exception()).__name__}"
        else:
            state = "running" if self._is_running else "pending"
        job = "" if self.job is None else f", job {self.job}"
        return f"<muster.Future of {self._name}: {state}{job}>"
