"""The executor."""

from __future__ import annotations

import concurrent.futures
import copy
import functools
import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from . import _call, _options, _records
from ._call import Call
from ._fingerprint import fingerprint
from ._future import Future
from ._jobs import JobTemplate
from ._options import Options
from ._session import Session
from ._task import Setup, Task
from ._workers import Workers, WorkerTemplate

if TYPE_CHECKING:
    from typing_extensions import Unpack

T = TypeVar("T")

# A call whose key is known is the same call only if these options are the same too.
BEAR_ON_RESULT = (
    *("ranks", "nodes", "ntasks_per_node", "script", "env", "chdir", "input", "output", "error"),
    *("initializer", "initargs", "python", "after"),
)


class Executor(concurrent.futures.Executor):
    """Runs functions and commands in a muster pool.

    `pool` is the folder of a running pool, or a `Pool`. Without it, the executor has a pool of its own until it is shut
    down. Each call is a job, unless `workers` is given. `muster.Options` lists the keywords.
    """

    def __init__(self, pool: str | os.PathLike[str] | None = None, **options: Unpack[Options]) -> None:
        merged = _options.merge({}, options)
        self._session = Session(pool)
        try:
            self._adopt(merged)
        except BaseException:
            self._session.shutdown(wait=True)
            raise

    def _adopt(self, options: Options) -> None:
        self._options = options
        self._flags = _options.flags(options)
        self._wants_list = "ranks" in options and not options.get("script")
        self._workers: Workers | None = None
        self._session.spec(self._flags)
        python = options.get("python") or sys.executable
        self._python = [os.fspath(python)] if isinstance(python, (str, os.PathLike)) else list(python)
        self._initializer = None
        if initializer := options.get("initializer"):
            inputs: list[concurrent.futures.Future[Any]] = []
            self._initializer = Task(_call.pickle_call(initializer, options.get("initargs", ()), {}, inputs))
            if inputs:
                raise TypeError("an initializer cannot take futures; give it their results")
        key = options.get("key")
        self._key_folder = self._folder_of(key) if key else None

    def _folder_of(self, key: str) -> str:
        if self._session.is_temporary:
            raise ValueError("a key needs a pool that keeps its folder; name one, as in muster.Executor('sweep')")
        return self._session.records.key_folder(key)

    @property
    def folder(self) -> str:
        """The pool's folder, which muster's commands take as `--pool`."""
        return self._session.folder

    def options(self, **options: Unpack[Options]) -> Executor:
        """The same executor with other options. Shutting down either shuts down both."""
        self._session.check_open()
        other = copy.copy(self)
        other._adopt(_options.merge(self._options, options))
        if options.keys() <= {"after", "key"} and "workers" in self._options:
            other._workers = self._warm_workers()
        return other

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        """Queues a call. It waits for the futures among its arguments, and gets their results in their place."""
        if not callable(fn):
            raise TypeError(f"{fn!r} is not a function; submit_command runs a command")
        inputs: list[concurrent.futures.Future[Any]] = []
        body = _call.pickle_call(fn, args, kwargs, inputs)
        call = self._new_call(_call.name_of(fn), (fn, args, sorted(kwargs.items())))
        call.body, call.inputs, call.wants_list = body, inputs, self._wants_list
        if "workers" in self._options:
            self._session.start(call, self._warm_workers().run)
        else:
            self._start_job(call)
        return call.future

    def submit_command(self, argv: Sequence[str | os.PathLike[str]]) -> Future[subprocess.CompletedProcess[str]]:
        """Queues a program with its arguments, as a job. No shell reads them. The result's `stdout` is the job's log."""
        if isinstance(argv, (str, bytes)) or not argv or not all(isinstance(word, (str, os.PathLike)) for word in argv):
            raise TypeError(f"a command is a list of strings or paths, as in ['sh', '-c', 'date'], not {argv!r}")
        words = [os.fsdecode(word) for word in argv]
        call = self._new_call(os.path.basename(words[0]), words)
        call.command = words
        self._start_job(call)
        return call.future

    def attach(self, key: str) -> list[Future[Any]]:
        """The futures of the calls that were queued with this key, by any process, in the order of their submission."""
        key_folder, calls = self._folder_of(key), []
        for name, folder in _records.all_latest(key_folder).items():
            record = _records.read(folder)
            future: Future[Any] = Future(record.title, f"{key}/{name}")
            call = Call(future, record.wants_list, command=record.command, key_folder=key_folder, name=name)
            call.order, call.may_stay = record.order, True
            calls.append(call)
        calls.sort(key=lambda call: call.order)
        for call in calls:
            self._session.start(call, functools.partial(self._session.jobs.run, template=None))
        return [call.future for call in calls]

    def forget(self, key: str) -> None:
        """Cancels the unfinished jobs with this key, and removes its results, so that the same calls run anew."""
        self._folder_of(key)
        self._session.forget(key)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Takes no more calls. `cancel_futures` drops those that have not started."""
        self._session.shutdown(wait, cancel_futures)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        """Waits for the calls. After Ctrl-C it cancels them, except for the jobs with a key, which go on."""
        try:
            if kind is not KeyboardInterrupt:
                self.shutdown()
        finally:
            self._session.leave(cancels=True)

    def _new_call(self, title: str, content: object) -> Call:
        self._session.check_open()
        after = list(self._options.get("after") or [])
        if not (key := self._options.get("key")):
            return Call(Future(title), after=after)
        options = [self._options.get(name) for name in BEAR_ON_RESULT]
        name, order = self._session.number(key, fingerprint((content, options, os.getcwd())))
        return Call(Future(title, f"{key}/{name}"), after=after, key_folder=self._key_folder, name=name, order=order)

    def _setup(self) -> Setup:
        """Another interpreter has packages of its own."""
        is_own = self._python == [sys.executable]
        prefixes = tuple(os.path.join(prefix, "lib") for prefix in (sys.prefix, sys.base_prefix))
        return Setup(
            [entry for entry in _call.search_path() if is_own or not entry.startswith(prefixes)], self._initializer
        )

    def _start_job(self, call: Call) -> None:
        call.may_stay = call.key_folder is not None
        template = JobTemplate(self._session.spec(self._flags), self._python, self._setup())
        self._session.start(call, functools.partial(self._session.jobs.run, template=template))

    def _warm_workers(self) -> Workers:
        if self._workers is None:
            options = self._options
            # The limit is for each call, and not for the worker.
            flags = _options.flags({"job_name": "python-worker", **options, "time": None})
            launch = [self._session.binary, "run", f"--pool={self.folder}", "--stdin=all", *flags]
            template = WorkerTemplate(
                most=options["workers"] or 1,
                argv=[*launch, "--", *self._python, "-m", "muster._run_worker"],
                folder=os.getcwd(),
                # Inside a job, the launch would be a step of that job.
                environment={name: value for name, value in os.environ.items() if name != "MUSTER_JOB_ID"},
                setup=self._setup(),
                time_limit=_options.seconds(options["time"]) if "time" in options else None,
                may_requeue=not options.get("no_requeue"),
            )
            self._workers = self._session.workers(template)
        return self._workers

    def __repr__(self) -> str:
        options = "".join(f", {name}={value!r}" for name, value in self._options.items())
        return f"<muster.Executor on {self.folder!r}{options}>"
