"""Renders a run as a self-contained HTML page."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import cast

from toolwire._util.paths import get_data_directory
from toolwire.errors import UsageError
from toolwire.run.entries import Entry, Started
from toolwire.run.fingerprints import compute_fingerprint
from toolwire.run.journal import read_journal
from toolwire.run.saved import find_journal
from toolwire.viewer.page import save_page
from toolwire.viewer.run_page import render_timeline
from toolwire.viewer.timeline import RunTimeline

__all__ = ["render_run", "view"]

_HEADER_BYTES = 40


def render_run(run: str | os.PathLike[str] | Sequence[Entry] | None = None) -> str:
    """Render a run as HTML.

    Args:
        run: A journal path, the prefix of a saved run's name, or the entries that
            `RunStore.read_run` returns. The default is the latest journal.

    Returns:
        The HTML document.

    Raises:
        UsageError: The run does not exist, or the file is not a journal.
    """
    return render_timeline(RunTimeline(_load_run(run)[1]))


def view(
    run: str | os.PathLike[str] | Sequence[Entry] | None = None,
    output: str | os.PathLike[str] | None = None,
) -> Path:
    """Write a run's page to a file that only its owner can read.

    Args:
        run: A journal path, the prefix of a saved run's name, or the entries that
            `RunStore.read_run` returns. The default is the latest journal.
        output: The output file or directory. By default the page is written to the data directory
            and opened in the browser.

    Returns:
        The path of the page.

    Raises:
        UsageError: The run does not exist, or `output` is a file other than an HTML page.
    """
    name, entries = _load_run(run)
    path = Path(output or get_data_directory() / "pages")
    if not output or path.is_dir():
        path /= f"{name}.html"
    if path.is_file() and not _is_replaceable(path):
        raise UsageError(f"output {path} exists and is not an HTML page. Name an .html file.")
    save_page(render_run(entries), path)
    if not output:
        import webbrowser

        webbrowser.open(path.resolve().as_uri())
    return path


def _load_run(run: str | os.PathLike[str] | Sequence[Entry] | None) -> tuple[str, Sequence[Entry]]:
    """Return a file name for the page of `run`, without a suffix, and the run's entries."""
    if run is None or isinstance(run, str | os.PathLike):
        journal = find_journal(None if run is None else os.fspath(run))
        return journal.stem, read_journal(journal)
    if not (isinstance(run, Sequence) and run and isinstance(run[0], Started)):
        raise UsageError("run must be a journal, or a list of entries that begins with Started.")
    return compute_fingerprint(run[0].run_id), cast("Sequence[Entry]", run)


def _is_replaceable(path: Path) -> bool:
    """Return whether the file at `path` is empty, or an HTML page by its content or suffix."""
    with path.open("rb") as file:
        header = file.read(_HEADER_BYTES).lower()
    if not header or header.lstrip().startswith((b"<!doctype html", b"<html")):
        return True
    is_record = b'"toolwire-journal"' in header or header.startswith(b"sqlite format")
    return path.resolve().suffix.lower() in (".html", ".htm") and not is_record
