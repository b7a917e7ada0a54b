"""`toolwire runs`: list or delete the runs of a store, or list their pending calls."""

from __future__ import annotations

import re
from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from datetime import UTC, datetime, timedelta
from typing import get_args

from toolwire._util.json import encode_json
from toolwire.cli.store_options import add_store_argument, open_store
from toolwire.cli.tables import Rows, print_table
from toolwire.cli.terminal import escape_json_controls, print_stderr
from toolwire.cli.transcript import format_pending_call, serialize_call
from toolwire.errors import UsageError
from toolwire.run.store.store import RunStatus, RunStore, RunSummary

_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `toolwire runs` to `parser`."""
    parser.add_argument("action", nargs="?", choices=("list", "pending", "delete"), default="list")
    add_store_argument(parser)
    parser.add_argument("--session", metavar="ID", help="only the runs of this session")
    parser.add_argument("--status", choices=get_args(RunStatus), help="only with list")
    parser.add_argument(
        "--older-than", metavar="AGE", help="only runs unchanged for AGE, such as 12h or 30d"
    )
    parser.add_argument("--json", action="store_true", help="print JSON")


def main(arguments: Namespace) -> int:
    """Perform the action and return the exit code."""
    if arguments.status and arguments.action != "list":
        raise UsageError(f"--status applies to list, not to {arguments.action}.")
    age = None if arguments.older_than is None else _parse_age(arguments.older_than)
    actions = {"list": _print_runs, "pending": _print_pending_calls, "delete": _delete_runs}
    store = open_store(arguments.store)
    try:
        actions[arguments.action](store, arguments, age)
    finally:
        store.close()
    return 0


def _parse_age(text: str) -> timedelta:
    if not (match := re.fullmatch(r"([0-9]{1,8})([smhdw])", text)):
        raise UsageError(
            "--older-than must be an integer of up to 8 digits followed by s, m, h, d or w, "
            f"such as 30d, got {text!r}"
        )
    return timedelta(seconds=int(match[1]) * _UNIT_SECONDS[match[2]])


def _list_runs(store: RunStore, arguments: Namespace, age: timedelta | None) -> list[RunSummary]:
    runs = store.list_runs(session_id=arguments.session, status=arguments.status)
    now = datetime.now(UTC)
    return [run for run in runs if age is None or now - run.updated_at >= age]


def _print_runs(store: RunStore, arguments: Namespace, age: timedelta | None) -> None:
    runs = _list_runs(store, arguments, age)
    if arguments.json:
        _print_exact_json([asdict(run) for run in runs])
        return
    rows = [
        (run.run_id, run.session_id, run.status, run.reason, f"{run.updated_at:%Y-%m-%d %H:%M}")
        for run in runs
    ]
    _print_rows(("run", "session", "status", "reason", "updated (UTC)"), rows, "No runs.")


def _print_pending_calls(store: RunStore, arguments: Namespace, age: timedelta | None) -> None:
    calls = store.list_pending(session_id=arguments.session)
    if age is not None:
        run_ids = {run.run_id for run in _list_runs(store, arguments, age)}
        calls = [each for each in calls if each.run_id in run_ids]
    if arguments.json:
        _print_exact_json([vars(each) | {"call": serialize_call(each.call)} for each in calls])
        return
    rows = [
        (each.run_id, each.session_id, each.call.id, format_pending_call(each.call))
        for each in calls
    ]
    _print_rows(("run", "session", "call ID", "call"), rows, "No pending calls.")


def _delete_runs(store: RunStore, arguments: Namespace, age: timedelta | None) -> None:
    if arguments.session is None and age is None:
        raise UsageError("delete requires --session or --older-than.")
    run_count = store.delete_runs(session_id=arguments.session, older_than=age)
    if arguments.json:
        _print_exact_json({"deleted": run_count})
    else:
        print(f"Deleted {run_count:,} run{'' if run_count == 1 else 's'}.")


def _print_rows(header: tuple[str, ...], rows: Rows, empty_message: str) -> None:
    if rows:
        print_table(header, rows, len(header))
    else:
        print_stderr(empty_message)


def _print_exact_json(value: object) -> None:
    """Print `value` as JSON, with every digit of a `Decimal`."""
    print(escape_json_controls(encode_json(value).decode()))
