"""Locates the per-user data and cache directories, and restricts file permissions."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import IO


def expand_path(path: str | os.PathLike[str]) -> Path:
    """Expand a leading `~`. Unlike `Path.expanduser`, accept a file name such as `~draft`."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def get_data_directory() -> Path:
    """Return the directory for journals and the ledger. `TOOLWIRE_DATA` overrides it."""
    import platformdirs

    directory = os.environ.get("TOOLWIRE_DATA") or platformdirs.user_data_dir("toolwire", False)
    return expand_path(directory)


def get_cache_directory() -> Path:
    """Return the directory for models and their saved state. `TOOLWIRE_CACHE` overrides it."""
    import platformdirs

    directory = os.environ.get("TOOLWIRE_CACHE") or platformdirs.user_cache_dir("toolwire", False)
    return expand_path(directory)


def restrict_permissions(file: IO[bytes]) -> None:
    """Make the open `file` accessible to its owner only."""
    if sys.platform == "win32":
        import subprocess

        owner_only_flags = ["/inheritance:r", "/grant:r", "*S-1-3-4:F"]
        subprocess.run(
            ["icacls", Path(file.name).resolve(), *owner_only_flags], capture_output=True
        )
    else:
        os.fchmod(file.fileno(), 0o600)
