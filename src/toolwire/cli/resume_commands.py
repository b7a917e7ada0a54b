"""Prints the commands that resume a paused or failed run."""

from __future__ import annotations

from pathlib import Path

from toolwire.cli.store_options import StoredRunName
from toolwire.cli.terminal import print_stderr, quote_shell_argument
from toolwire.cli.transcript import format_pending_call, print_labelled
from toolwire.errors import ProviderError
from toolwire.run.result import Result
from toolwire.run.saved import get_runs_directory

RunLocation = Path | StoredRunName | None
"""A journal, a stored run, or None for a run that is not recorded."""

_NOT_RESUMABLE = "With --no-journal this run cannot be resumed."


def print_decision_commands(result: Result, location: RunLocation) -> None:
    """Print each pending call of `result`, with a command for each possible decision."""
    for record in result.pending:
        print_labelled("paused", format_pending_call(record))
        if location is None:
            continue
        flags = ("--approve", "--deny") if record.needs == "approval" else ("--happened", "--rerun")
        for flag in flags:
            decision = f"{flag}={quote_shell_argument(record.id)}"
            print_labelled("", f"{_format_resume_command(location)} {decision}")
    if location is None:
        print_stderr(_NOT_RESUMABLE)


def print_recovery_command(error: ProviderError, location: RunLocation) -> None:
    """Print the resume command if a call started before `error`, since a new run may repeat it."""
    results = (result for message in error.messages for result in message.results)
    if all(result.outcome == "not_started" for result in results):
        return
    print_labelled("failed", "a tool has already run, and a new run could repeat its effect")
    print_labelled("", _format_resume_command(location) if location else _NOT_RESUMABLE)


def _format_resume_command(location: Path | StoredRunName) -> str:
    store_option = ""
    if isinstance(location, Path):
        name = location.stem if location.parent == get_runs_directory() else str(location)
    else:
        name = location.run_id
        if location.store_argument:
            store_option = f" --store {quote_shell_argument(location.store_argument)}"
    separator = "=" if name.startswith("-") else " "
    return f"toolwire run --resume{separator}{quote_shell_argument(name)}{store_option}"
