"""Identifies the process that holds a lease or a claim, so that a dead one is not waited for."""

from __future__ import annotations

import os
import socket
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path


@cache
def _get_machine_id() -> str:
    """Return an ID for the set of processes whose PIDs this process can test."""
    with suppress(OSError):  # Containers may share a host name, but not PIDs.
        boot_id = Path("/proc/sys/kernel/random/boot_id").read_text(encoding="ascii").strip()
        return f"{socket.gethostname()} {boot_id} {Path('/proc/self/ns/pid').stat().st_ino}"
    return socket.gethostname()


def get_owner_id() -> str:
    """Return the ID of this process."""
    return f"{_get_machine_id()} {os.getpid()}"


def is_owner_dead(owner_id: str) -> bool:
    """Return whether `owner_id` is a process of this machine that has exited."""
    machine_id, _, process_id = owner_id.rpartition(" ")
    # On Windows, os.kill would terminate the process.
    if machine_id != _get_machine_id() or sys.platform == "win32":
        return False
    try:
        os.kill(int(process_id), 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False
