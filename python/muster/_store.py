"""Files that only their owner can write. Loading a pickle runs code, so muster loads none from anywhere else."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ._errors import Refused


def _check(descriptor: int, path: str) -> None:
    found = os.fstat(descriptor)
    if found.st_uid != os.geteuid():
        raise Refused(f"{path!r} is another user's; use a pool of your own")
    if found.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        raise Refused(f"other users can write to {path!r}; check what it holds, and take that away with chmod go-w")


@contextmanager
def opened(folder: str) -> Iterator[int]:
    """Files are opened through the folder's descriptor, so that it cannot be swapped once it has been checked."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        _check(descriptor, folder)
        yield descriptor
    finally:
        os.close(descriptor)


def make_folder(parent: str, name: str) -> str:
    with opened(parent) as descriptor, suppress(FileExistsError):
        os.mkdir(name, 0o700, dir_fd=descriptor)
    return os.path.join(parent, name)


def names(folder: str) -> list[str]:
    with opened(folder) as descriptor:
        return os.listdir(descriptor)


def read(folder: str, name: str) -> bytes:
    with (
        opened(folder) as descriptor,
        open(os.open(name, os.O_RDONLY | os.O_NOFOLLOW, dir_fd=descriptor), "rb") as file,
    ):
        _check(file.fileno(), os.path.join(folder, name))
        return file.read()


def write(folder: str, name: str, content: bytes, *, sync: bool = False) -> None:
    """The file appears whole or not at all."""
    draft = f".{os.urandom(8).hex()}"
    with opened(folder) as descriptor:
        try:
            with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=descriptor), "wb") as file:
                file.write(content)
                if sync:
                    file.flush()
                    os.fsync(file.fileno())
            os.rename(draft, name, src_dir_fd=descriptor, dst_dir_fd=descriptor)
        except OSError:
            with suppress(OSError):
                os.unlink(draft, dir_fd=descriptor)
            raise
