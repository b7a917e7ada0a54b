"""The journals that the command keeps in the user's data directory."""

from __future__ import annotations

import os
from datetime import UTC, datetime
from pathlib import Path

from toolwire._util.paths import get_data_directory
from toolwire.errors import UsageError


def get_runs_directory() -> Path:
    """Return the directory of the command's journals."""
    return get_data_directory() / "runs"


def create_journal_path() -> Path:
    """Return an unused path in the runs directory."""
    directory = get_runs_directory()
    directory.mkdir(0o700, parents=True, exist_ok=True)
    return directory / f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{os.urandom(3).hex()}.jsonl"


def find_journal(run: str | None) -> Path:
    """Return the journal with the path or name prefix `run`, or the latest if it is None."""
    if run and Path(run).is_file():
        return Path(run)
    directory = get_runs_directory()
    matches = [path for path in directory.glob("*.jsonl") if path.name.startswith(run or "")]
    if not matches:
        raise UsageError(
            f"No run {run!r} in {directory}." if run else f"No runs in {directory} yet."
        )
    if run and len(matches) > 1:
        raise UsageError(f"{len(matches)} runs start with {run!r}. Give more of the name.")
    return max(matches, key=lambda path: (path.stat().st_mtime_ns, path.name))
