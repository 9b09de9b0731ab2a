"""The exceptions that muster itself raises. A function's own come back as they are."""

from __future__ import annotations


class Error(Exception):
    """The base of muster's exceptions."""


class Refused(Error):
    """The pool cannot do what was asked, as when no node could ever hold the job."""


class PoolStopped(Error):
    """The pool is not running, or has stopped before the call ended."""


class DependencyFailed(Error):
    """The call has not run, because a future that it needed has failed or was cancelled."""


class RemoteError(Error):
    """Stands for an exception that could not be pickled or unpickled."""


class JobFailed(Error):
    """The job has ended without a result. `cause` and `status` are as in `muster jobs --json`."""

    def __init__(self, message: str, job: int | None = None, cause: str = "failed", status: int | None = None) -> None:
        super().__init__(message)
        self.job = job
        self.cause = cause
        self.status = status


class TimeLimit(JobFailed):
    """The call has run for longer than its `time`."""


class OutOfMemory(JobFailed):
    """The job has used more memory than it asked for."""


class NodeLost(JobFailed):
    """A node was lost under the call, and the call will not be started again."""


class RemoteTraceback(Exception):
    """The `__cause__` of a function's exception, which makes Python print where it was raised."""


for _public in (Error, *Error.__subclasses__(), *JobFailed.__subclasses__()):
    _public.__module__ = "muster"
