"""The folders of calls, below `state/python` in the pool's folder.

calls/TOKEN/         a call without a key, until nothing needs its result
keys/KEY/NAME.TRY/   a call with a key; one that has failed is tried again in a new folder
"""

from __future__ import annotations

import errno
import hashlib
import json
import os
import shutil
from contextlib import suppress
from typing import NamedTuple

from . import _store
from ._api import Json


class Record(NamedTuple):
    """What another process needs to follow a call with a key."""

    title: str
    order: int
    wants_list: bool
    command: list[str] | None
    # The spec as it was first submitted. A call on a warm worker has none.
    spec: Json | None


class Records:
    def __init__(self, pool_folder: str) -> None:
        self._root = _store.make_folder(os.path.join(pool_folder, "state"), "python")
        self._calls = _store.make_folder(self._root, "calls")
        self._keys = _store.make_folder(self._root, "keys")

    def scratch_folder(self) -> str:
        return _store.make_folder(self._calls, os.urandom(12).hex())

    def key_folder(self, key: str) -> str:
        return _store.make_folder(self._keys, hashlib.sha256(os.fsencode(key)).hexdigest()[:32])

    def publish(self, draft: str, folder: str, record: Record) -> bool:
        """Moves a scratch folder to its place below a key. False if another process has taken that."""
        _store.write(draft, "record", json.dumps(record._asdict()).encode(), sync=True)
        try:
            os.rename(draft, folder)
        except OSError as error:
            remove(draft)
            if error.errno not in (errno.EEXIST, errno.ENOTEMPTY):
                raise
            return False
        return True


def remove(folder: str) -> None:
    shutil.rmtree(folder, ignore_errors=True)


def read(folder: str) -> Record:
    return Record(**json.loads(_store.read(folder, "record")))


def note_offer(folder: str | None) -> None:
    """The pool has answered the submission of a call with a key, so nobody must make it again."""
    if folder:
        # Without the note, the submission is only repeated.
        with suppress(OSError):
            _store.write(folder, "offered", b"")


def was_offered(folder: str) -> bool:
    return os.path.exists(os.path.join(folder, "offered"))


def tries(key_folder: str, name: str) -> tuple[str | None, str]:
    """The folder of a call's latest try, and the one for its next."""
    latest, number = None, 1
    while os.path.isdir(folder := os.path.join(key_folder, f"{name}.{number}")):
        latest, number = folder, number + 1
    return latest, folder


def all_latest(key_folder: str) -> dict[str, str]:
    """By the calls' names."""
    names = {entry.partition(".")[0] for entry in _store.names(key_folder)}
    return {name: folder for name in names if (folder := tries(key_folder, name)[0])}
