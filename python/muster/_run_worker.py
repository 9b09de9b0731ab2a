"""The program of a warm worker: `python -m muster._run_worker FOLDER`, under `muster run --pool`.

Its input is a `Setup` and then batches of tasks, each a pickle behind its length. It answers each task with one line as
soon as that has ended. The tasks that have not started `BATCH_SECONDS` into their batch are given back, by their count.
"""

from __future__ import annotations

import binascii
import os
import pickle
import select
import sys
import threading
import time
from collections import deque
from typing import Any

from . import _store
from ._outcome import Failure
from ._task import RANK, SIZE, Interpreter, Task, whereabouts

# Tells an answer from whatever a wrapper or a site's start-up file prints.
MARK = b"\x1emuster "
LENGTH_BYTES = 8
# A longer line could be cut by another rank's, so its content goes through a file.
LONGEST_SHARED_LINE = 2048
BATCH_SECONDS = 0.05


class Worker:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._is_busy = False
        self._lock = threading.RLock()
        # The functions get no input, and what they print goes to stderr.
        self._tasks, self._answers = open(os.dup(0), "rb"), open(os.dup(1), "wb")  # noqa: SIM115
        with open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), 0)
        os.dup2(2, 1)

    def _receive(self) -> Any:
        length = int.from_bytes(self._tasks.read(LENGTH_BYTES), "little")
        message = self._tasks.read(length)
        if not message or len(message) < length:
            return None
        self._is_busy = True
        return pickle.loads(message)

    def _answer(self, content: int | bytes | Failure) -> None:
        message = pickle.dumps((RANK, SIZE, content))
        if SIZE > 1 and len(message) > LONGEST_SHARED_LINE:
            name = os.urandom(8).hex()
            _store.write(self._folder, name, message)
            message = pickle.dumps(name)
        with self._lock:
            self._answers.write(MARK + binascii.b2a_base64(message))
            self._answers.flush()

    def _finish(self, content: int | bytes | Failure) -> None:
        sys.stdout.flush()
        sys.stderr.flush()
        self._is_busy = False
        self._answer(content)

    def _give_back(self, batch: deque[Task]) -> None:
        with self._lock:
            if batch:
                self._answer(len(batch))
                batch.clear()

    def _run_batch(self, interpreter: Interpreter, batch: deque[Task]) -> None:
        """The timer keeps a call that is longer than those before it from holding up the rest."""
        task, deadline = batch.popleft(), time.monotonic() + BATCH_SECONDS
        timer = threading.Timer(BATCH_SECONDS, self._give_back, [batch])
        if batch:
            timer.start()
        while True:
            self._is_busy = True
            try:
                outcome: bytes | Failure = interpreter.run(task)
            except BaseException as error:
                outcome = Failure.of(error, whereabouts())
            self._finish(outcome)
            with self._lock:
                if time.monotonic() > deadline:
                    self._give_back(batch)
                if not batch:
                    break
                task = batch.popleft()
        timer.cancel()

    def _end_with_the_caller(self) -> None:
        """Nobody could take the result of a call whose caller has gone."""
        hang_up = select.poll()
        hang_up.register(self._tasks, select.POLLRDHUP)
        hang_up.poll()
        if self._is_busy:
            os._exit(1)

    def serve(self) -> None:
        threading.Thread(target=self._end_with_the_caller, daemon=True).start()
        self._finish(int(os.environ["MUSTER_JOB_ID"]))
        if (setup := self._receive()) is None:
            return
        try:
            interpreter = Interpreter(setup)
        except BaseException as error:
            self._finish(Failure.of(error, f"in the initializer, {whereabouts()}"))
            self._receive()
            os._exit(1)
        self._finish(b"")
        while (batch := self._receive()) is not None:
            self._run_batch(interpreter, deque(batch))


if __name__ == "__main__":
    # `-m` has put the working folder first, which the caller's path need not have.
    sys.path[:] = [entry for entry in sys.path if entry != os.getcwd()]
    Worker(sys.argv[1]).serve()
