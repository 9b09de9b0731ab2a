"""The pool's API: many requests at once on one connection, and the ends of jobs, also across a new controller."""

from __future__ import annotations

import asyncio
import itertools
import json
import socket
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from . import _pool
from ._errors import Error, PoolStopped, Refused

Json = dict[str, Any]

ENDED = ("completed", "failed", "cancelled")
EVENTS_TAG = 0
REDIAL_INTERVAL = 0.2


def plain(text: str) -> object:
    """A word or a path as the API takes it."""
    try:
        text.encode()
    except UnicodeEncodeError:
        return {"bytes": list(text.encode(errors="surrogateescape"))}
    return text


def _line(tag: int, request: str, fields: Json) -> bytes:
    return json.dumps({"version": 1, "tag": tag, request: fields}).encode() + b"\n"


class _Request(NamedTuple):
    line: bytes
    answer: asyncio.Future[Json]


class Api:
    """Unanswered requests are sent again on a new connection, so each must be harmless to repeat."""

    def __init__(self, folder: str, patience: float) -> None:
        self._folder = folder
        self._patience = patience
        self._tags = itertools.count(EVENTS_TAG + 1)
        self._requests: dict[int, _Request] = {}
        self._watchers: dict[int, list[Callable[[Json], None]]] = {}
        self._writer: asyncio.StreamWriter | None = None
        self.broken: Error | None = None

    async def call(self, request: str, **fields: object) -> Json:
        if self.broken:
            raise self._error()
        tag = next(self._tags)
        sent = self._requests[tag] = _Request(_line(tag, request, fields), asyncio.get_running_loop().create_future())
        if self._writer and not self._writer.is_closing():
            self._writer.write(sent.line)
        try:
            return await sent.answer
        finally:
            del self._requests[tag]

    async def end_of(self, job: int, on_change: Callable[[Json], None] = lambda row: None) -> Json:
        """The job's last row."""
        news: asyncio.Queue[Json] = asyncio.Queue()
        watchers = self._watchers.setdefault(job, [])
        watchers.append(news.put_nowait)
        try:
            row: Json = {}
            while True:
                # An empty row says that events may have been missed.
                row = row or (await self.call("list", jobs=[job]))["jobs"][0]
                if row["state"] in ENDED:
                    return row
                on_change(row)
                row = await news.get()
        finally:
            watchers.remove(news.put_nowait)
            if not watchers:
                del self._watchers[job]

    async def serve(self, connection: socket.socket) -> None:
        """Runs until it is cancelled, or the pool is gone."""
        try:
            while await self._converse(connection):
                connection = await self._redial()
            self.give_up(
                PoolStopped(f"the pool in {self._folder!r} has been stopped; make a new executor once it runs")
            )
        except Error as error:
            self.give_up(error)
        except Exception as error:
            self.give_up(Error(f"the connection to the pool in {self._folder!r} has failed: {error!r}"))

    def give_up(self, error: Error) -> None:
        """Fails all that waits, and all that comes."""
        self.broken = self.broken or error
        for request in self._requests.values():
            if not request.answer.done():
                request.answer.set_exception(self._error())
        self._have_all_look_again()

    def _error(self) -> Error:
        """A copy, since an exception gathers the traceback of every place that raises it."""
        assert self.broken
        return type(self.broken)(*self.broken.args)

    def _have_all_look_again(self) -> None:
        for watcher in itertools.chain.from_iterable(self._watchers.values()):
            watcher({})

    async def _redial(self) -> socket.socket:
        deadline = time.monotonic() + self._patience
        while True:
            await asyncio.sleep(REDIAL_INTERVAL)
            try:
                return _pool.connect(self._folder)
            except PoolStopped:
                if time.monotonic() > deadline:
                    raise PoolStopped(f"the controller of the pool in {self._folder!r} has gone") from None

    async def _converse(self, connection: socket.socket) -> bool:
        """False if the pool has stopped in good order."""
        reader, writer = await asyncio.open_unix_connection(sock=connection, limit=sys.maxsize)
        try:
            waiting = [request.line for request in self._requests.values()]
            writer.write(b"".join([_line(EVENTS_TAG, "events", {}), *waiting]))
            self._writer = writer
            while (line := await reader.readline()).endswith(b"\n"):
                reply = json.loads(line)
                kind = reply["error"]["kind"] if "error" in reply else None
                if kind in ("busy", "too-slow"):
                    break
                if reply.get("tag") == EVENTS_TAG and kind == "stopping":
                    return False
                self._take(reply)
        except ConnectionError:
            pass
        finally:
            self._writer = None
            writer.close()
        return True

    def _take(self, reply: Json) -> None:
        request = self._requests.get(reply.get("tag") or EVENTS_TAG)
        if "error" in reply:
            kind, message = reply["error"]["kind"], reply["error"]["message"]
            error = PoolStopped(message) if kind == "stopping" else Refused(message)
            if not reply.get("tag"):
                raise error
            if request and not request.answer.done():
                request.answer.set_exception(error)
        elif reply["tag"] != EVENTS_TAG:
            if request and not request.answer.done():
                request.answer.set_result(reply["ok"])
        elif reply["ok"]["event"] == "listening":
            self._have_all_look_again()
        elif row := reply["ok"].get("job"):
            for watcher in self._watchers.get(row["id"], []):
                watcher(row)
