"""What an executor shares with those that its `options` make: the pool, the connection, and the thread that serves it."""

from __future__ import annotations

import asyncio
import atexit
import json
import os
import socket
import struct
import sys
import threading
import time
from collections import Counter, deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from . import _pool
from ._api import Api, Json
from ._call import Call
from ._errors import Error, NodeLost, Refused
from ._future import Future
from ._jobs import Jobs
from ._pool import Pool
from ._records import Records
from ._workers import Workers, WorkerTemplate

# How long the futures wait for a new controller. It is how long the jobs of a killed one go on by default.
CONTROLLER_PATIENCE = 300
STANDSTILL_INTERVAL = 2
MOST_CACHED_SPECS = 64


def _binary_of(connection: socket.socket) -> str:
    """A worker's launch must be the pool's own build, which need not be the wheel's."""
    pid, _, _ = struct.unpack("3i", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    with suppress(OSError):
        if os.path.isfile(path := os.readlink(f"/proc/{pid}/exe")):
            return path
    return _pool.installed_binary()


class Session:
    """Its methods may be called from any thread. All that `Api`, `Jobs` and `Workers` do happens in its own."""

    def __init__(self, pool: str | os.PathLike[str] | None) -> None:
        self._own_pool = Pool() if pool is None else None
        self.is_temporary = pool is None or isinstance(pool, Pool) and pool.is_temporary
        self.folder = os.path.abspath(self._own_pool or pool or "")
        self._connection = _pool.connect(self.folder)
        try:
            self.binary = _binary_of(self._connection)
            self.records = Records(self.folder)
        except BaseException:
            self._connection.close()
            raise
        self._api = Api(self.folder, 0 if self.is_temporary else CONTROLLER_PATIENCE)
        self.jobs = Jobs(self._api, self.records, self.folder, self.is_temporary)
        self._workers: list[Workers] = []
        self._specs: dict[object, Json] = {}
        self._occurrences: Counter[tuple[str, str]] = Counter()
        self._last_order = 0
        self._process = os.getpid()

        self._lock = threading.RLock()
        self._is_closed = False
        self._new: deque[tuple[Call, Callable[[Call], Awaitable[None]]]] = deque()
        self._unfinished: dict[Future[Any], Call] = {}
        self._tasks: dict[asyncio.Task[None], Call] = {}
        self._loop = asyncio.new_event_loop()
        self._drained = self._loop.create_future()
        self._thread = threading.Thread(target=self._serve, name="muster", daemon=True)
        self._thread.start()
        atexit.register(self._at_exit)

    def spec(self, flags: list[str]) -> Json:
        """The job that `muster submit` would queue here and now. Do not change it."""
        key = (tuple(flags), os.getcwd(), tuple(os.environ.items()))
        if (spec := self._specs.get(key)) is None:
            try:
                spec = json.loads(_pool.run(self.binary, "submit", "--print-spec", *flags, "true"))
            except Refused as error:
                raise ValueError(str(error)) from None
            if len(self._specs) >= MOST_CACHED_SPECS:
                self._specs.clear()
            self._specs[key] = spec
        return spec

    def workers(self, template: WorkerTemplate) -> Workers:
        with self._lock:
            self._workers.append(Workers(self._api, self.records, template))
            return self._workers[-1]

    def number(self, key: str, fingerprint: str) -> tuple[str, int]:
        """A call's name below its key, and its place in the order. Equal calls are told apart by counting them."""
        with self._lock:
            self._occurrences[key, fingerprint] += 1
            self._last_order = max(self._last_order + 1, time.time_ns())
            return f"{fingerprint}-{self._occurrences[key, fingerprint]}", self._last_order

    def forget(self, key: str) -> None:
        with self._lock:
            self.check_open()
            for counted in [counted for counted in self._occurrences if counted[0] == key]:
                del self._occurrences[counted]
            calls = [call for call in self._unfinished.values() if call.key_folder == self.records.key_folder(key)]
        for call in calls:
            call.future.cancel()
        asyncio.run_coroutine_threadsafe(self.jobs.forget(self.records.key_folder(key)), self._loop).result()

    def check_open(self) -> None:
        if self._is_closed:
            raise RuntimeError("cannot schedule new futures after shutdown")
        if os.getpid() != self._process:
            raise RuntimeError("an executor cannot be used in a forked process; make a new one there")

    def start(self, call: Call, run: Callable[[Call], Awaitable[None]]) -> None:
        with self._lock:
            self.check_open()
            self._unfinished[call.future] = call
            self._new.append((call, run))
            if len(self._new) == 1:
                self._loop.call_soon_threadsafe(self._take_new)

    def _take_new(self) -> None:
        with self._lock:
            new, self._new = self._new, deque()
        for call, run in new:
            task = self._loop.create_task(self._see_through(call, run))
            self._tasks[task] = call
            task.add_done_callback(self._on_end)

    async def _see_through(self, call: Call, run: Callable[[Call], Awaitable[None]]) -> None:
        """Whatever goes wrong, the future ends."""
        try:
            await run(call)
        except Exception as error:
            call.future._fail(error)

    def _on_end(self, task: asyncio.Task[None]) -> None:
        call = self._tasks.pop(task)
        with self._lock:
            del self._unfinished[call.future]
        self._check_drained()

    def _check_drained(self) -> None:
        if self._is_closed and not self._unfinished and not self._drained.done():
            self._drained.set_result(None)

    def _serve(self) -> None:
        try:
            self._loop.run_until_complete(self._main())
        finally:
            with self._lock:
                self._loop.close()
            if self._own_pool:
                with suppress(Error):
                    self._own_pool.stop()
            atexit.unregister(self._at_exit)

    async def _main(self) -> None:
        self._loop.create_task(self._api.serve(self._connection))
        if self.is_temporary:
            self._loop.create_task(self._give_up_without_nodes())
        await self._drained
        await asyncio.gather(*(workers.close() for workers in self._workers))
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)
        self._connection.close()

    async def _give_up_without_nodes(self) -> None:
        """Nobody will add a node to a temporary pool, so its jobs would wait for ever."""
        with suppress(Error):
            while True:
                await asyncio.sleep(STANDSTILL_INTERVAL)
                standstill = self._unfinished and (await self._api.call("status"))["standstill"]
                if standstill and standstill["cause"] == "no-node-is-left":
                    self._api.give_up(NodeLost(standstill["reason"], None, "node-lost"))

    def _soon(self, action: Callable[[], object]) -> None:
        with self._lock:
            if not self._loop.is_closed():
                self._loop.call_soon_threadsafe(action)

    def shutdown(self, wait: bool, cancel_futures: bool = False) -> None:
        if os.getpid() != self._process:
            return
        with self._lock:
            self._is_closed = True
            unfinished = list(self._unfinished)
        # From the last to the first, so that none starts in the place of another.
        for future in reversed(unfinished if cancel_futures else []):
            if not future.running():
                future.cancel()
        self._soon(self._check_drained)
        if wait and threading.current_thread() is not self._thread:
            self._thread.join()

    def leave(self, *, cancels: bool) -> None:
        """Shuts down, and lets the jobs with a key go on in the pool. The other calls are cancelled or awaited."""
        if os.getpid() != self._process:
            return
        with self._lock:
            self._is_closed = True
            bound = [future for future, call in self._unfinished.items() if not call.may_stay]
        for future in reversed(bound if cancels else []):
            future.cancel()
        self._soon(lambda: self._loop.create_task(self._detach(cancels)))
        self.shutdown(wait=True)

    async def _detach(self, is_in_a_hurry: bool) -> None:
        """A job can be left once the pool has it, and no call that is bound to this process needs it."""
        while self._unfinished:
            calls = self._tasks.values()
            is_bound = any(not call.may_stay or call.future.cancelled() for call in calls)
            is_unqueued = any(call.future.job is None for call in calls)
            if not is_bound and (is_in_a_hurry or not is_unqueued):
                left = Error("the executor has left the job in the pool; its key attaches to it again")
                for task, call in self._tasks.items():
                    task.cancel()
                    self._loop.call_soon(call.future._fail, left)
                return
            await asyncio.sleep(0.01)

    def _at_exit(self) -> None:
        self.leave(cancels=isinstance(getattr(sys, "last_value", None), KeyboardInterrupt))
