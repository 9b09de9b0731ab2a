"""Calls that are jobs of their own. The pool has all that they need, so they can outlive this process."""

from __future__ import annotations

import asyncio
import copy
import os
import pickle
import subprocess
import sys
from collections import Counter
from concurrent import futures
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from . import _call, _outcome, _records, _store
from ._api import ENDED, Api, Json, plain
from ._call import Call
from ._errors import DependencyFailed, Error, JobFailed, Refused
from ._records import Record, Records
from ._task import Setup, StoredInput, Task

# Of a job's log, so many bytes are enough to explain its end.
LOG_TAIL = 4096
PAGE = 1000


class JobTemplate(NamedTuple):
    """What the calls of one executor have in common."""

    spec: Json
    python: list[str]
    setup: Setup


@dataclass
class _Job:
    """How far a call has come, for the calls that depend on it."""

    call: Call
    # It is set once the call is in the queue, or will never be.
    is_settled: asyncio.Event
    folder: str | None = None


class Jobs:
    def __init__(self, api: Api, records: Records, pool_folder: str, is_temporary: bool) -> None:
        self._api = api
        self._records = records
        self._logs = os.path.join(pool_folder, "logs")
        self._is_temporary = is_temporary
        self._jobs: dict[futures.Future[Any], _Job] = {}
        # How many calls still need each folder that has no key.
        self._users: Counter[str] = Counter()

    async def run(self, call: Call, template: JobTemplate | None) -> None:
        """Without a template, it follows what its key's folder holds and starts nothing new."""
        job = self._jobs[call.future] = _Job(call, asyncio.Event())
        held: list[str] = []
        try:
            if not await self._queue(job, template, held):
                return
            job.is_settled.set()
            await self._follow(job)
        finally:
            job.is_settled.set()
            del self._jobs[call.future]
            self._release(held)

    def _release(self, folders: list[str]) -> None:
        for folder in folders:
            self._users[folder] -= 1
            if not self._users[folder]:
                del self._users[folder]
                # A job that waits in a stopped pool needs its folder at the next start.
                if not self._api.broken:
                    _records.remove(folder)

    def _hold(self, folder: str, held: list[str]) -> None:
        self._users[folder] += 1
        held.append(folder)

    async def _queue(self, job: _Job, template: JobTemplate | None, held: list[str]) -> bool:
        """False if the call has ended without a job."""
        call = job.call
        while not call.future.done():
            latest, new = _records.tries(call.key_folder, call.name) if call.key_folder else (None, "")
            if latest and (values := _outcome.read_values(latest)) is not None:
                call.future._succeed(_outcome.combine(values, call.wants_list))
                break
            if latest and (row := await self._earlier_job(latest)):
                has_result = call.command and row["state"] == "completed" or _outcome.read_values(latest)
                if template is None or row["state"] not in ENDED or has_result:
                    job.folder, call.future.job = latest, row["id"]
                    return True
            if template is None:
                raise Error(
                    f"the result of {call.future._name} is not in {call.key_folder!r}, and the pool has no job for it"
                )

            awaited, inputs = await self._await_what_the_pool_cannot(call, held)
            draft = self._records.scratch_folder()
            self._hold(draft, held)
            folder = new or draft
            spec = self._spec(call, template, folder, awaited)
            if call.command is None:
                content = (template.setup, Task(call.body, inputs), not self._is_temporary)
                _store.write(draft, "call", pickle.dumps(content))
            record = Record(call.future._name, call.order, call.wants_list, call.command, spec)
            if not new or self._records.publish(draft, new, record):
                call.body = b""
                job.folder, call.future.job = folder, await self._submit(spec, folder if new else None)
                return True
        return False

    async def _earlier_job(self, folder: str) -> Json | None:
        """The row of a try's job. There is none if the pool has refused the job, or has forgotten it."""
        if (spec := _records.read(folder).spec) is None:
            return None
        if not _records.was_offered(folder):
            # Its process has died just before the submission, or is about to make it.
            with suppress(Refused):
                await self._submit(spec, folder)
        rows: list[Json] = (await self._api.call("list", keys=[spec["key"]]))["jobs"]
        return rows[0] if rows else None

    async def _submit(self, spec: Json, kept_folder: str | None) -> int:
        """The spec's key makes this give the same id every time, for as long as the pool remembers the job."""
        try:
            number: int = (await self._api.call("submit", spec=spec))["id"]
        except Refused:
            _records.note_offer(kept_folder)
            raise
        _records.note_offer(kept_folder)
        return number

    async def _await_what_the_pool_cannot(
        self, call: Call, held: list[str]
    ) -> tuple[list[int], list[bytes | StoredInput]]:
        """Gives the jobs that the pool is to wait for, and where each input comes from."""
        awaited: list[int] = []
        inputs: list[bytes | StoredInput] = []
        for index, needed in enumerate([*call.inputs, *call.after]):
            is_input = index < len(call.inputs)
            if other := self._jobs.get(needed):
                await other.is_settled.wait()
            # Only this process can make a command's result.
            if other and other.folder and not needed.done() and not (is_input and other.call.command):
                assert other.call.future.job is not None
                awaited.append(other.call.future.job)
                if is_input:
                    inputs.append(StoredInput(other.folder, other.call.wants_list))
                    if other.call.key_folder is None:
                        self._hold(other.folder, held)
            else:
                await _call.await_dependency(call, needed)
                if is_input:
                    inputs.append(_call.pickled_result(needed))
        return awaited, inputs

    def _spec(self, call: Call, template: JobTemplate, folder: str, awaited: list[int]) -> Json:
        spec = {**template.spec, "request": copy.deepcopy(template.spec["request"])}
        spec["name"] = spec["name"] or os.fsencode(call.future._name).decode(errors="replace")
        spec["key"] = f"python-{os.urandom(12).hex()}"
        argv = call.command or [*template.python, "-m", "muster._run_call", folder]
        spec["request"]["apps"][0]["program"]["argv"] = [plain(word) for word in argv]
        dependencies = spec["request"]["resources"]["queueing"]["dependencies"]
        if awaited and dependencies["any"]:
            raise ValueError("a dependency with '?' cannot be joined with futures; use one or the other")
        dependencies["on"] += [["success", number] for number in dict.fromkeys(awaited)]
        return spec

    async def _follow(self, job: _Job) -> None:
        call, future = job.call, job.call.future
        assert future.job is not None and job.folder is not None

        def note(row: Json) -> None:
            future._is_running = row["state"] != "pending"

        canceller = asyncio.ensure_future(self._cancel_with(future, future.job))
        try:
            row = await self._api.end_of(future.job, note)
        finally:
            canceller.cancel()
        if future.done():
            return
        if row["cause"] == "cancelled":
            future.cancel()
        elif row["cause"] == "dependency-failed":
            await self._blame_dependency(call, row)
        elif call.command is not None:
            self._finish_command(call, job.folder, row)
        else:
            self._finish_function(call, job.folder, row)

    async def _cancel_with(self, future: futures.Future[Any], number: int) -> None:
        await _call.until_done(future)
        if future.cancelled():
            with suppress(Error):
                await self._api.call("act", verb="cancel", jobs=[number])

    async def _blame_dependency(self, call: Call, row: Json) -> None:
        """The pool may tell of this job's end before that of the job which has failed."""
        for needed in [*call.inputs, *call.after]:
            if isinstance(other := self._jobs.get(needed), _Job) and not needed.done():
                state = (await self._api.call("list", jobs=[other.call.future.job]))["jobs"][0]["state"]
                if state in ENDED:
                    await _call.until_done(needed)
            if needed.done():
                _call.check_dependency(call, needed)
        raise DependencyFailed(f"job {row['id']} ({call.future._name}) has not run: {row['message']}")

    def _log(self, row: Json, most: int | None = None) -> str:
        try:
            with open(os.path.join(self._logs, f"{row['id']}.log"), "rb") as log:
                if most is not None:
                    log.seek(max(0, os.fstat(log.fileno()).st_size - most))
                return log.read().decode(errors="replace")
        except FileNotFoundError:
            return ""

    def _failure(self, call: Call, row: Json) -> JobFailed:
        return _call.failure_of(call.future._name, row, self._log(row, LOG_TAIL))

    def _finish_command(self, call: Call, folder: str, row: Json) -> None:
        if row["state"] != "completed":
            raise self._failure(call, row)
        result = subprocess.CompletedProcess(call.command or [], 0, self._log(row))
        if call.key_folder:
            _outcome.write_value(folder, row["attempts"], 0, 1, _outcome.dumps(result))
        call.future._succeed(result)

    def _finish_function(self, call: Call, folder: str, row: Json) -> None:
        # The logs go with a temporary pool, so nobody would ever see them.
        if self._is_temporary and sys.stdout and (printed := self._log(row)):
            with suppress(OSError, ValueError):
                sys.stdout.write(printed)
        if (values := _outcome.read_values(folder)) is not None:
            call.future._succeed(_outcome.combine(values, call.wants_list))
        elif row["cause"] == "failed" and (failure := _outcome.read_failure(folder, row["attempts"])):
            call.future._fail(failure.exception())
        else:
            raise self._failure(call, row)

    async def forget(self, key_folder: str) -> None:
        specs = [_records.read(folder).spec for folder in _records.all_latest(key_folder).values()]
        keys = [spec["key"] for spec in specs if spec]
        for first in range(0, len(keys), PAGE):
            rows = (await self._api.call("list", keys=keys[first : first + PAGE], limit=PAGE))["jobs"]
            numbers = [row["id"] for row in rows if row["state"] not in ENDED]
            await self._api.call("act", verb="cancel", jobs=numbers)
            await self._api.call("wait", jobs=numbers)
        for name in _store.names(key_folder):
            _records.remove(os.path.join(key_folder, name))
