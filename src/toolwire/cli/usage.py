"""`toolwire usage`: report on the gateway's ledger."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from contextlib import closing
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

from toolwire._util.text import escape_control_characters
from toolwire.cli.tables import print_csv, print_json, print_table
from toolwire.cli.terminal import print_stderr
from toolwire.conversation import Json
from toolwire.database.connection import Database
from toolwire.errors import UsageError
from toolwire.gateway.config import read_config
from toolwire.gateway.ledger import reports


def add_arguments(parser: ArgumentParser) -> None:
    """Add the command's options to `parser`."""
    parser.add_argument("--config", metavar="FILE", help="the gateway's TOML file")
    parser.add_argument("--month", metavar="YYYY-MM", help="in UTC (default: this one), or all")
    parser.add_argument("--key", metavar="NAME", help="only this key")
    parser.add_argument("--team", metavar="NAME", help="only this team")
    parser.add_argument(
        "--by", nargs="+", choices=reports.GROUPS, default=["key", "model"], help="how to group"
    )
    formats = parser.add_mutually_exclusive_group()
    formats.add_argument("--json", action="store_true")
    formats.add_argument("--csv", action="store_true")
    parser.add_argument(
        "--release-holds",
        action="store_true",
        help="release, without charging them, the holds that have not been renewed for an hour",
    )


def main(arguments: Namespace) -> int:
    """Print the usage report, and return the exit status."""
    month = arguments.month or f"{datetime.now(UTC):%Y-%m}"
    filters = reports.UsageFilter(*_parse_month_range(month), arguments.key, arguments.team)
    groups = list(dict.fromkeys(arguments.by))
    summaries, holds = [], []
    with closing(Database(read_config(arguments.config).get_ledger_address())) as database:
        if database.exists():
            if arguments.release_holds:
                print_stderr(f"Holds released: {reports.release_holds(database, filters)}")
            summaries = reports.summarize_usage(database, groups, filters)
            holds = reports.list_holds(database, filters)
    header = [*groups, *reports.AGGREGATES]
    rows = [[summary[name] for name in header] for summary in summaries]
    if arguments.json:
        print_json({"version": 1, "month": month, "usage": summaries, "held": holds})
    elif arguments.csv:
        print_csv(header, rows)
    else:
        if rows:
            total = ["total", *[" "] * (len(groups) - 1), *_calculate_totals(summaries)]
            titles = [name.replace("_", " ").replace("cost", "cost, $") for name in header]
            print_table(titles, [*rows, total], text_column_count=len(groups))
        else:
            key_clause = f" from the key {arguments.key!r}" if arguments.key else ""
            key_clause += f" from the team {arguments.team!r}" if arguments.team else ""
            print(escape_control_characters(f"The ledger has no requests{key_clause} for {month}."))
        for hold in holds:
            print(
                escape_control_characters(
                    "{key}: ${amount} is held for unfinished requests ({requests}).".format(**hold)
                )
            )
    return 0


def _parse_month_range(month: str) -> tuple[date, date]:
    if month == "all":
        return date.min, date.max
    try:
        start = datetime.strptime(month, "%Y-%m").date()
        return start, (start + timedelta(31)).replace(day=1)
    except (ValueError, OverflowError):
        raise UsageError(f"--month must be like 2027-01, or all, got {month!r}") from None


def _calculate_totals(summaries: list[Json]) -> list[object]:
    costs = [Decimal(summary["cost"]) for summary in summaries if summary["cost"] is not None]
    counts = [
        sum(summary[name] for summary in summaries) for name in reports.AGGREGATES if name != "cost"
    ]
    return [*counts, f"{sum(costs, Decimal()).normalize():f}" if costs else None]
