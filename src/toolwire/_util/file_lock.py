"""Exclusive file locks, which the OS releases when their process dies."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import IO
from weakref import WeakSet

_WINDOWS_LOCK_OFFSET = 0x7FFFFFFE
"""Windows also stops others from reading a locked byte, so it lies past any data."""
_LOCKED_FILES: WeakSet[IO[bytes]] = WeakSet()


def open_locked(path: Path, *, create: bool) -> IO[bytes]:
    """Open `path` at its start for reading and appending. A new file is private to its owner.

    Raises:
        BlockingIOError: The file is locked already.
    """
    mode = "a+b" if create else "r+b"
    file = open(path, mode, opener=lambda name, flags: os.open(name, flags, 0o600))  # noqa: SIM115
    try:
        if sys.platform == "win32":
            import msvcrt

            os.lseek(file.fileno(), _WINDOWS_LOCK_OFFSET, os.SEEK_SET)
            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
            os.lseek(file.fileno(), 0, os.SEEK_SET)
        else:
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        file.close()
        raise BlockingIOError(*error.args) from error
    _LOCKED_FILES.add(file)
    file.seek(0)
    return file


def close_locked(file: IO[bytes]) -> None:
    """Unlock and close `file`."""
    _LOCKED_FILES.discard(file)
    with file:
        if sys.platform != "win32":
            import fcntl

            # A child between its fork and its exec still shares the lock.
            fcntl.flock(file, fcntl.LOCK_UN)


def _drop_inherited_locks() -> None:
    """Keep a forked child, such as a tool's process pool, from holding its parent's locks."""
    for file in _LOCKED_FILES:
        null_descriptor = os.open(os.devnull, os.O_RDWR)
        os.dup2(null_descriptor, file.fileno(), inheritable=False)
        os.close(null_descriptor)


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_drop_inherited_locks)
