"""Warm workers: jobs whose interpreter stays, and takes one call after another.

Each is a `muster run --pool` whose input and output carry the calls, so they cross hosts as any job's streams do.
"""

from __future__ import annotations

import asyncio
import binascii
import os
import pickle
import signal
import sys
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from . import _call, _outcome, _pool, _records, _store
from ._api import Api
from ._call import Call
from ._errors import Error, JobFailed, NodeLost, PoolStopped, Refused, TimeLimit
from ._outcome import Failure
from ._records import Record, Records
from ._run_worker import BATCH_SECONDS, LENGTH_BYTES, MARK
from ._task import Setup, Task

# An idle worker looks this often whether other jobs wait for its cores, and in any case leaves after a while.
LOOK_INTERVAL = 0.5
LONGEST_IDLE = 60
# As the pool does with a job, a call is started again when its node is lost, but not for ever.
MOST_LOSSES = 3
# Short calls travel together, since the way costs more than they do.
LARGEST_BATCH = 128
MOST_BATCH_BYTES = 1 << 20
TAKEN_AWAY = ("node-lost", "agent-lost", "preempted")


class WorkerTemplate(NamedTuple):
    most: int
    # All but the folder, which is the last word.
    argv: list[str]
    folder: str
    environment: dict[str, str]
    setup: Setup
    time_limit: float | None
    may_requeue: bool


@dataclass(eq=False)
class _Turn:
    """A call that waits for a worker. `ended` gets its ranks' values."""

    call: Call
    task: Task
    ended: asyncio.Future[list[bytes] | BaseException]
    losses: int = 0
    worker: _Worker | None = None

    def end(self, outcome: list[bytes] | BaseException) -> None:
        if not self.ended.done():
            self.ended.set_result(outcome)


class _Gone(Exception):
    """The worker's output has ended."""


class _Worker:
    """One worker's process."""

    def __init__(self, process: asyncio.subprocess.Process, folder: str) -> None:
        self._process = process
        self._folder = folder
        self._complaints = b""
        self._last_words = b""
        self._relay = asyncio.ensure_future(self._relay_prints())
        self.job: int | None = None
        self.ranks = 1
        self.is_stopped = False
        # What it has been sent and has not answered. The first of these is running.
        self.batch: deque[_Turn] = deque()

    async def _relay_prints(self) -> None:
        """muster's own lines are kept for the exception."""
        assert self._process.stderr
        while line := await self._process.stderr.readline():
            if line.startswith(b"muster: "):
                self._complaints += line
            else:
                self._last_words = (self._last_words + line)[-4096:]
                self._print(line)

    def _print(self, text: bytes) -> None:
        with suppress(AttributeError, OSError, ValueError):
            sys.stderr.write(text.decode(errors="replace"))

    def send(self, message: Setup | list[Task]) -> None:
        assert self._process.stdin
        pickled = pickle.dumps(message)
        if not self._process.stdin.is_closing():
            self._process.stdin.write(len(pickled).to_bytes(LENGTH_BYTES, "little") + pickled)

    async def _answer(self) -> Any:
        assert self._process.stdout
        while (line := await self._process.stdout.readline()).endswith(b"\n"):
            stray, mark, encoded = line.partition(MARK)
            if stray:
                self._print(stray)
            if mark:
                answer = pickle.loads(binascii.a2b_base64(encoded))
                if isinstance(name := answer, str):
                    answer = pickle.loads(_store.read(self._folder, name))
                    os.unlink(os.path.join(self._folder, name))
                return answer
        raise _Gone

    async def answers(self) -> list[Any] | Failure:
        """Every rank's, or the first failure."""
        by_rank: dict[int, Any] = {}
        while True:
            rank, size, content = await self._answer()
            if isinstance(content, Failure):
                # The other ranks may wait for this one for ever.
                if size > 1:
                    self.stop()
                return content
            by_rank[rank] = content
            if len(by_rank) == size:
                return [by_rank[rank] for rank in range(size)]

    def is_gone(self) -> bool:
        return self.is_stopped or self._process.returncode is not None

    def stop(self) -> None:
        if not self.is_gone():
            self.is_stopped = True
            with suppress(ProcessLookupError):
                os.kill(self._process.pid, signal.SIGTERM)

    async def close(self) -> None:
        """An idle worker ends by itself when its input does."""
        assert self._process.stdin and self._process.stdout
        self._process.stdin.close()
        await self._process.stdout.read()
        await self._process.wait()
        await self._relay

    async def reason(self, api: Api, name: str) -> Error:
        """Why it has ended."""
        await self.close()
        output = self._last_words.decode(errors="replace")
        try:
            if self.job is None:
                await api.call("wait", jobs=[], timeout=0)
                why = _pool.complaint(self._complaints)
                # The pool dismisses what waits before it closes its connections.
                if why.endswith("the pool was stopped"):
                    return PoolStopped(f"a worker could not start: {why}")
                return Refused(f"a worker could not start: {why}\n{output}".rstrip())
            row = await api.end_of(self.job)
        except Error as error:
            return error
        if row["cause"] == "pool-stopped":
            return PoolStopped(f"the pool has been stopped under {name}")
        return _call.failure_of(name, row, output)


class Workers:
    """The workers of one set of options. They are started when calls wait."""

    def __init__(self, api: Api, records: Records, template: WorkerTemplate) -> None:
        self._api = api
        self._records = records
        self._template = template
        self._turns: deque[_Turn] = deque()
        self._tasks: set[asyncio.Task[None]] = set()
        # Those that have no job in the pool yet, or one that waits.
        self._waiting: set[_Worker] = set()
        self._idle: deque[asyncio.Future[None]] = deque()
        self._is_closing = False

    async def run(self, call: Call) -> None:
        latest, new = _records.tries(call.key_folder, call.name) if call.key_folder else (None, "")
        values = _outcome.read_values(latest) if latest else None
        if values is None:
            for needed in [*call.inputs, *call.after]:
                await _call.await_dependency(call, needed)
            outcome = await self._take_turn(call)
            if isinstance(outcome, BaseException):
                call.future._fail(outcome)
                return
            values = outcome
            if new:
                draft = self._records.scratch_folder()
                for rank, value in enumerate(values):
                    _outcome.write_value(draft, 1, rank, len(values), value)
                self._records.publish(draft, new, Record(call.future._name, call.order, call.wants_list, None, None))
        call.future._succeed(_outcome.combine(values, call.wants_list))

    async def _take_turn(self, call: Call) -> list[bytes] | BaseException:
        loop = asyncio.get_running_loop()
        turn = _Turn(call, Task(call.body, [*map(_call.pickled_result, call.inputs)]), loop.create_future())

        def on_done(_: object) -> None:
            if call.future.cancelled() and not loop.is_closed():
                loop.call_soon_threadsafe(self._cancel, turn)

        call.future.add_done_callback(on_done)
        self._enqueue(turn)
        try:
            return await turn.ended
        finally:
            # The future keeps its callbacks, and through them the arguments.
            turn.task, call.body = Task(b""), b""

    def _cancel(self, turn: _Turn) -> None:
        turn.end(Error("the call was cancelled"))
        if (worker := turn.worker) is None:
            return

        def stop_if_running() -> None:
            if worker.batch and worker.batch[0] is turn:
                worker.stop()

        # While its batch lasts, the worker may be at another call than it seems from here.
        asyncio.get_running_loop().call_later(0 if len(worker.batch) == 1 else 4 * BATCH_SECONDS, stop_if_running)

    def _enqueue(self, turn: _Turn) -> None:
        self._turns.append(turn)
        self._find_worker()

    def _find_worker(self) -> None:
        if self._idle:
            self._idle.popleft().set_result(None)
        elif len(self._tasks) < self._template.most:
            self._add_worker()

    def _add_worker(self) -> None:
        task = asyncio.ensure_future(self._keep_worker())
        self._tasks.add(task)
        task.add_done_callback(self._on_worker_end)

    def _on_worker_end(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if task.cancelled():
            return
        if error := task.exception():
            self._fail_all(error)
        if self._next_turn() and len(self._tasks) < self._template.most:
            self._add_worker()

    def _fail_all(self, error: BaseException) -> None:
        while self._turns:
            self._turns.popleft().end(error)

    def _next_turn(self) -> _Turn | None:
        while self._turns and self._turns[0].call.future.done():
            self._turns.popleft()
        return self._turns[0] if self._turns else None

    async def _keep_worker(self) -> None:
        template, pipe = self._template, asyncio.subprocess.PIPE
        folder = self._records.scratch_folder()
        try:
            # Ctrl-C is for the caller to answer, so the worker is out of the terminal's reach.
            process = await asyncio.create_subprocess_exec(
                *template.argv,
                folder,
                stdin=pipe,
                stdout=pipe,
                stderr=pipe,
                limit=sys.maxsize,
                cwd=template.folder,
                env=template.environment,
                start_new_session=True,
            )
            worker = _Worker(process, folder)
            try:
                if await self._start(worker):
                    await self._employ(worker)
            except BaseException:
                worker.stop()
                raise
            finally:
                await worker.close()
        finally:
            _records.remove(folder)

    async def _start(self, worker: _Worker) -> bool:
        """A worker that cannot start fails the calls that wait, since the next one would fare no better."""
        self._waiting.add(worker)
        watch = asyncio.ensure_future(self._stop_if_unneeded(worker))
        try:
            jobs = await worker.answers()
            assert isinstance(jobs, list)
            worker.job, worker.ranks = jobs[0], len(jobs)
            self._waiting.discard(worker)
            worker.send(self._template.setup)
            if isinstance(failure := await worker.answers(), Failure):
                worker.stop()
                self._fail_all(failure.exception())
            return not worker.is_stopped
        except _Gone:
            if not worker.is_stopped:
                self._fail_all(await worker.reason(self._api, "the initializer"))
            return False
        finally:
            watch.cancel()
            self._waiting.discard(worker)

    async def _stop_if_unneeded(self, worker: _Worker) -> None:
        """A worker that waits in the pool's queue would keep others' jobs behind it."""
        while not self._api.broken and (self._next_turn() or not self._is_closing and worker.job is not None):
            await asyncio.sleep(LOOK_INTERVAL)
        if self._api.broken:
            self._fail_all(self._api.broken)
        worker.stop()

    async def _employ(self, worker: _Worker) -> None:
        """The batches grow while they are quick. Several ranks could not agree on where to break one off."""
        size = 1
        while not worker.is_gone() and await self._await_turn(worker):
            self._fill_batch(worker, min(size, 1 + len(self._turns) // (2 * self._template.most)))
            began = time.monotonic()
            await self._serve(worker)
            is_quick = worker.ranks == 1 and time.monotonic() - began < BATCH_SECONDS / 2
            size = min(size * 2, LARGEST_BATCH) if is_quick else max(size // 2, 1)

    def _fill_batch(self, worker: _Worker, size: int) -> None:
        weight = 0
        while len(worker.batch) < size and weight < MOST_BATCH_BYTES and (turn := self._next_turn()):
            worker.batch.append(self._turns.popleft())
            turn.worker = worker
            weight += len(turn.task.body) + sum(map(len, turn.task.inputs))

    def _take_back(self, worker: _Worker, keep: int) -> None:
        """All but the first `keep` of its batch go to the head of the queue."""
        while len(worker.batch) > keep:
            turn = worker.batch.pop()
            turn.worker, turn.call.future._is_running = None, False
            self._turns.appendleft(turn)
            self._find_worker()

    async def _await_turn(self, worker: _Worker) -> bool:
        """False if the worker should leave."""
        loop, deadline = asyncio.get_running_loop(), time.monotonic() + LONGEST_IDLE
        while not self._next_turn():
            if self._is_closing or time.monotonic() > deadline:
                return False
            woken: asyncio.Future[None] = loop.create_future()
            self._idle.append(woken)
            await asyncio.wait([woken], timeout=LOOK_INTERVAL)
            if not woken.done():
                self._idle.remove(woken)
                if await self._do_others_wait() and not self._next_turn():
                    return False
            if worker.is_gone():
                return False
        return True

    async def _do_others_wait(self) -> bool:
        try:
            pending: int = (await self._api.call("wait", timeout=0))["counts"]["pending"]
        except Error:
            return True
        return pending > len(self._waiting)

    async def _serve(self, worker: _Worker) -> None:
        try:
            worker.send([turn.task for turn in worker.batch])
            while worker.batch:
                await self._await_answer(worker, worker.batch[0])
        except _Gone:
            self._take_back(worker, keep=1)
            turn = worker.batch.pop()
            turn.worker = None
            if not turn.ended.done():
                self._start_again_or_fail(turn, await worker.reason(self._api, turn.call.future._name))
        except Exception as error:
            worker.stop()
            while worker.batch:
                worker.batch.pop().end(error)

    async def _await_answer(self, worker: _Worker, turn: _Turn) -> None:
        future, limit = turn.call.future, self._template.time_limit

        def time_out() -> None:
            message = f"job {worker.job} ({future._name}): the call has reached its time limit of {limit:g} s"
            turn.end(TimeLimit(message, worker.job, "timed-out"))
            worker.stop()

        timer = None if limit is None else asyncio.get_running_loop().call_later(limit, time_out)
        future.job, future._is_running = worker.job, True
        if future.cancelled():
            self._cancel(turn)
        try:
            while isinstance(answers := await worker.answers(), list) and isinstance(given_back := answers[0], int):
                self._take_back(worker, keep=len(worker.batch) - given_back)
                if not worker.batch:
                    return
        finally:
            if timer:
                timer.cancel()
        worker.batch.popleft().worker = None
        turn.end(answers.exception() if isinstance(answers, Failure) else answers)

    def _start_again_or_fail(self, turn: _Turn, error: Error) -> None:
        turn.losses += isinstance(error, NodeLost)
        is_taken_away = isinstance(error, JobFailed) and error.cause in TAKEN_AWAY
        if is_taken_away and self._template.may_requeue and turn.losses < MOST_LOSSES:
            turn.call.future._is_running = False
            self._enqueue(turn)
        else:
            turn.end(error)

    async def close(self) -> None:
        """Call it once no call is left."""
        self._is_closing = True
        while self._idle:
            self._idle.popleft().set_result(None)
        for worker in self._waiting:
            worker.stop()
        await asyncio.gather(*self._tasks, return_exceptions=True)
