"""Aggregate queries on the ledger."""

from __future__ import annotations

import time
from collections.abc import Sequence
from datetime import UTC, date, datetime
from typing import NamedTuple

from toolwire.conversation import Json
from toolwire.database.connection import Database
from toolwire.database.migrations import check_schema_version
from toolwire.gateway.ledger.repository import MILLISECONDS_PER_DAY, format_dollars
from toolwire.gateway.ledger.schema import SCHEMA

GROUPS = {
    "key": "key",
    "team": "team",
    "model": "model",
    "outcome": "outcome",
    "day": f"time / {MILLISECONDS_PER_DAY}",
}
HOLD_EXPIRY_MILLISECONDS = 3_600_000

AGGREGATES = {
    "requests": "count(*)",
    "not_ok": "sum(CASE WHEN outcome = 'ok' THEN 0 ELSE 1 END)",
    "input_tokens": "sum(input_tokens)",
    "output_tokens": "sum(output_tokens)",
    "estimated": "sum(estimated)",
    "unpriced": "count(*) - count(cost)",
    "cost": "sum(cost)",
}


class UsageFilter(NamedTuple):
    """The requests in [`start`, `end`), and only those of `key` and `team` if they are set."""

    start: date
    end: date
    key: str | None = None
    team: str | None = None


def summarize_usage(database: Database, groups: Sequence[str], filters: UsageFilter) -> list[Json]:
    """Aggregate the requests that match `filters` by `groups`. Costs are strings, in dollars."""
    source, values = _build_source(database, "toolwire_requests", filters)
    columns = ", ".join(GROUPS[name] for name in groups)
    rows = database.execute(
        f"SELECT {columns}, {', '.join(AGGREGATES.values())} FROM {source}"
        f" GROUP BY {columns} ORDER BY {columns}",
        values,
    )
    summaries = []
    for row in rows:
        summary = dict(zip(groups, row, strict=False))
        aggregates = zip(AGGREGATES, row[len(groups) :], strict=True)
        summary |= {name: int(value or 0) for name, value in aggregates}
        summary["cost"] = (
            None if summary["unpriced"] == summary["requests"] else format_dollars(summary["cost"])
        )
        if "day" in summary:
            summary["day"] = time.strftime("%Y-%m-%d", time.gmtime(summary["day"] * 86400))
        summaries.append(summary)
    return summaries


def list_holds(database: Database, filters: UsageFilter) -> list[Json]:
    """Return, by key, the amounts held for open requests and those not yet settled."""
    source, values = _build_source(database, "toolwire_holds", filters)
    rows = database.execute(
        f"SELECT key, count(*), sum(amount) FROM {source} GROUP BY key ORDER BY key", values
    )
    return [{"key": k, "requests": n, "amount": format_dollars(int(total))} for k, n, total in rows]


def release_holds(database: Database, filters: UsageFilter) -> int:
    """Delete the holds that were neither created nor renewed recently, and return their count."""
    source, values = _build_source(database, "toolwire_holds", filters)
    expired_ids = f"SELECT id FROM {source} AND time < ? AND heartbeat < ?"
    cutoff = int(time.time() * 1000) - HOLD_EXPIRY_MILLISECONDS
    values += [cutoff, cutoff * 1_000_000]
    with database.begin_write():
        count = len(database.execute(expired_ids, values))
        database.execute(f"DELETE FROM toolwire_holds WHERE id IN ({expired_ids})", values)
    return count


def _build_source(database: Database, table: str, filters: UsageFilter) -> tuple[str, list[object]]:
    """Return `table` with a WHERE clause for `filters`, and the clause's parameters."""
    # A report does not migrate the ledger, which a gateway of the first release may be using.
    if database.execute(f"SELECT max(version) FROM {SCHEMA.version_table}") == [(1,)]:
        table = f"(SELECT *, CAST('' AS TEXT) AS team, 0 AS heartbeat FROM {table}) AS version_1"
    else:
        check_schema_version(database, SCHEMA)
    epoch = datetime.fromtimestamp(0, UTC).date()
    values: list[object] = [(day - epoch).days * MILLISECONDS_PER_DAY for day in filters[:2]]
    source = f"{table} WHERE time >= ? AND time < ?"
    for column, value in (("key", filters.key), ("team", filters.team)):
        if value is not None:
            source += f" AND {column} = ?"
            values.append(value)
    return source, values
