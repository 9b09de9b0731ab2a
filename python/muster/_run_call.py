"""The program of a job that runs one call: `python -m muster._run_call FOLDER`."""

from __future__ import annotations

import os
import pickle
import sys

from . import _outcome, _store
from ._task import RANK, SIZE, Interpreter, whereabouts


def main(folder: str) -> None:
    attempt = int(os.environ["MUSTER_JOB_ATTEMPT"])
    setup, task, logs_traceback = pickle.loads(_store.read(folder, "call"))
    try:
        _outcome.write_value(folder, attempt, RANK, SIZE, Interpreter(setup).run(task))
    except BaseException as error:
        failure = _outcome.Failure.of(error, whereabouts())
        _outcome.write_failure(folder, attempt, RANK, failure)
        sys.stdout.flush()
        if logs_traceback:
            print(failure.traceback, file=sys.stderr, flush=True)
        # An orderly exit would wait in MPI_Finalize for ranks that wait for this one.
        os._exit(1)


if __name__ == "__main__":
    # `-m` has put the working folder first, which the caller's path need not have.
    sys.path[:] = [entry for entry in sys.path if entry != os.getcwd()]
    main(sys.argv[1])
