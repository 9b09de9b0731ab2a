"""Starting and stopping a pool, and finding the binary that does it."""

from __future__ import annotations

import importlib.metadata
import json
import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from . import _options
from ._errors import Error, PoolStopped, Refused

if TYPE_CHECKING:
    from typing_extensions import Self

BATCH_VARIABLES = ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "PE_HOSTFILE")
# No pool takes this many seconds to open its socket.
ABANDONED_AFTER = 3600


def installed_binary() -> str:
    """The wheel's own, which need not be on `PATH`, as under a notebook's kernel."""
    with suppress(importlib.metadata.PackageNotFoundError):
        for file in importlib.metadata.files("muster-run") or []:
            if file.name == "muster" and os.path.isfile(path := str(file.locate())):
                return os.path.abspath(path)
    if found := shutil.which("muster"):
        return found
    raise Error("the program muster is not on PATH; install its wheel again")


def complaint(stderr: bytes) -> str:
    lines = stderr.decode(errors="replace").strip().splitlines()
    return "\n".join(line.removeprefix("muster: ") for line in lines)


def run(binary: str, *words: str) -> bytes:
    """Ctrl-C does not reach the command, so it leaves nothing half done."""
    ended = subprocess.run(
        [binary, *words], stdin=subprocess.DEVNULL, capture_output=True, check=False, start_new_session=True
    )
    if ended.returncode != 0:
        raise Refused(complaint(ended.stderr) or f"muster {words[0]} has ended with status {ended.returncode}")
    return ended.stdout


def connect(folder: str) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    try:
        # A socket's path may have only 107 bytes.
        state = os.open(os.path.join(folder, "state"), os.O_PATH)
        try:
            if os.fstat(state).st_uid != os.geteuid():
                raise Refused(f"the pool in {folder!r} is another user's; use a folder of your own")
            connection.connect(f"/proc/self/fd/{state}/api")
        finally:
            os.close(state)
    except (FileNotFoundError, NotADirectoryError, ConnectionRefusedError):
        connection.close()
        start = f"start one with 'muster pool start --pool {folder}' or muster.Pool({folder!r})"
        raise PoolStopped(f"no pool is running in {folder!r} on this host; {start}") from None
    except BaseException:
        connection.close()
        raise
    return connection


def _temporary_folder() -> str:
    """It lies in the home folder, which the other nodes of an allocation can see."""
    place = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "muster")
    place.mkdir(0o700, parents=True, exist_ok=True)
    prefix = f"python-{socket.gethostname()}@"
    # A process that was killed has left its own behind.
    for old in place.iterdir():
        with suppress(OSError, Refused):
            if old.name.startswith(prefix) and time.time() - old.stat().st_mtime > ABANDONED_AFTER:
                try:
                    connect(str(old)).close()
                except PoolStopped:
                    shutil.rmtree(old)
    return tempfile.mkdtemp(prefix=prefix, dir=place)


class Pool:
    """A pool that this process starts, and that stops with `stop()`, with its `with` block, or with the process.

    The keywords are flags of `muster pool start`, as in `Pool("sweep", host="n[1-4]")`. The pool goes on with the jobs
    that its folder holds. Without a folder it has a temporary one.
    """

    def __init__(self, folder: str | os.PathLike[str] | None = None, **flags: object) -> None:
        # One machine needs no port.
        is_alone = not flags and not any(name in os.environ for name in BATCH_VARIABLES)
        words = _options.flags({"local_only": is_alone, **flags})
        self._binary = installed_binary()
        self._lease: socket.socket | None = None
        self.is_temporary = folder is None
        self.folder = _temporary_folder() if folder is None else os.path.abspath(folder)
        try:
            run(self._binary, "pool", "start", f"--pool={self.folder}", *words)
        except Refused:
            self._remove_if_temporary()
            raise
        self._lease = connect(self.folder)
        self._lease.sendall(json.dumps({"version": 1, "lease": {}}).encode() + b"\n")
        self._lease.recv(4096)

    def stop(self) -> None:
        """Ends the running jobs. Unless the folder is temporary, they wait there for the pool's next start."""
        lease, self._lease = self._lease, None
        if lease is not None:
            with lease:
                run(self._binary, "pool", "stop", f"--pool={self.folder}")
            self._remove_if_temporary()

    def _remove_if_temporary(self) -> None:
        if self.is_temporary:
            shutil.rmtree(self.folder, ignore_errors=True)

    def __fspath__(self) -> str:
        return self.folder

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def __repr__(self) -> str:
        return f"<muster.Pool in {self.folder!r}>"
