"""Reads and writes usage records, monthly spend by key and team, and holds for open requests.

Amounts are integer nanodollars, times are Unix milliseconds, and months are in UTC.
"""

from __future__ import annotations

import math
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from functools import lru_cache
from itertools import chain
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import astuple

from toolwire.database.connection import Database
from toolwire.errors import ProviderError, RateLimitError

T = TypeVar("T")

MILLISECONDS_PER_DAY = 86_400_000

_SPEND_TABLES = {"key": "toolwire_spend", "team": "toolwire_team_spend"}
_RATE_WINDOW_SECONDS = 60.001
"""One minute, plus a tolerance for floating-point error."""

ABANDONED = "abandoned"
"""The outcome of a request whose worker died. Its cost is the amount that was held."""


class UsageRecord(Struct, gc=False):
    """One row of `toolwire_requests`. The field order is the column order."""

    time: int
    id: str
    key: str
    model: str = ""
    outcome: str = "refused"
    """ok, refused (by the gateway), failed (upstream), aborted (by the client) or abandoned."""
    status: int = 200
    duration: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cost: int | None = 0
    """None where the price is unknown."""
    estimated: int = 0
    team: str = ""


class QuotaRequest(Struct):
    """A request for one slot under a key's rate limit, and a hold of `amount` under its cap."""

    record: UsageRecord
    requests_per_minute: int | None
    cap: int | None
    amount: int


def to_nanodollars(amount: Decimal) -> int:
    """Convert dollars to nanodollars, rounding up."""
    return math.ceil(amount * 1_000_000_000)


def format_dollars(amount: int) -> str:
    """Format nanodollars as an exact decimal number of dollars."""
    return f"{Decimal(amount).scaleb(-9).normalize():f}"


def format_month(timestamp: int) -> str:
    """Return the month of `timestamp` as YYYY-MM."""
    return _format_month_of_day(timestamp // MILLISECONDS_PER_DAY)


@lru_cache(4)
def _format_month_of_day(day: int) -> str:
    return time.strftime("%Y-%m", time.gmtime(day * 86400))


def filter_unwritten_records(database: Database, records: list[UsageRecord]) -> list[UsageRecord]:
    """Return the `records` that are not stored. A commit can succeed without being acknowledged."""
    time_range = [min(record.time for record in records), max(record.time for record in records)]
    stored_ids = set(
        database.execute(
            "SELECT id FROM toolwire_requests WHERE time BETWEEN ? AND ? AND outcome <> ?",
            [*time_range, ABANDONED],
        )
    )
    return [record for record in records if (record.id,) not in stored_ids]


def write_records(
    database: Database, records: Sequence[UsageRecord], hold_ids: Sequence[str]
) -> None:
    """Insert `records`, add their costs to the monthly spend, and release `hold_ids`."""
    if hold_ids:
        _delete_abandoned_records(database, records, set(hold_ids))
    placeholders = f"({','.join('?' * len(UsageRecord.__struct_fields__))})"
    for batch in split_batches(records):
        values = list(chain.from_iterable(map(astuple, batch)))
        database.execute(
            f"INSERT INTO toolwire_requests VALUES {','.join([placeholders] * len(batch))}", values
        )
    for ids in split_batches(hold_ids):
        database.execute(
            f"DELETE FROM toolwire_holds WHERE id IN ({','.join('?' * len(ids))})", ids
        )
    _add_spend(database, ((r.time, r.key, r.team, r.cost) for r in records if r.cost))


def _delete_abandoned_records(
    database: Database, records: Sequence[UsageRecord], hold_ids: set[str]
) -> None:
    """Undo the settlement of `hold_ids`, if their worker was only unreachable and not dead."""
    for times in split_batches(list({record.time for record in records if record.id in hold_ids})):
        rows = database.execute(
            "SELECT id, time, key, team, cost FROM toolwire_requests"
            f" WHERE time IN ({','.join('?' * len(times))}) AND outcome = '{ABANDONED}'",
            times,
        )
        for request_id, start_time, key, team, cost in rows:
            if request_id in hold_ids:
                database.execute(
                    "DELETE FROM toolwire_requests WHERE time = ? AND id = ?",
                    [start_time, request_id],
                )
                _add_spend(database, [(start_time, key, team, -cost)])


def _add_spend(database: Database, charges: Iterable[tuple[int, str, str, int]]) -> None:
    """Add `charges`, each a time, key, team and cost, to the monthly totals."""
    costs: Counter[tuple[str, str, str]] = Counter()
    for timestamp, key, team, cost in charges:
        month = format_month(timestamp)
        costs["key", key, month] += cost
        if team:
            costs["team", team, month] += cost
    for (kind, name, month), cost in costs.items():
        table = _SPEND_TABLES[kind]
        database.execute(
            f"INSERT INTO {table} VALUES (?, ?, ?) ON CONFLICT ({kind}, month)"
            f" DO UPDATE SET cost = {table}.cost + excluded.cost",
            [name, month, cost],
        )


def split_batches(items: Sequence[T]) -> Iterator[Sequence[T]]:
    """Use only a few batch sizes, so that their prepared statements stay cached."""
    start = 0
    for size in (64, 16, 4, 1):
        while len(items) - start >= size:
            yield items[start : start + size]
            start += size


def reserve_quota(
    database: Database,
    quota_requests: Sequence[QuotaRequest],
    team_caps: Mapping[str, int],
    worker_id: str,
) -> list[ProviderError | None]:
    """Process `quota_requests` in order. Return an error for each, or None if it is granted."""
    accounts: dict[tuple[str, str, str], _Account] = {}

    def get_account(kind: str, name: str, month: str) -> _Account:
        if (kind, name, month) not in accounts:
            accounts[kind, name, month] = _Account(database, kind, name, month)
        return accounts[kind, name, month]

    def reserve_request(request: QuotaRequest) -> ProviderError | None:
        record, month = request.record, format_month(request.record.time)
        key_account = get_account("key", record.key, month)
        caps = [] if request.cap is None else [(key_account, request.cap)]
        if record.team in team_caps:
            caps.append((get_account("team", record.team, month), team_caps[record.team]))
        errors = [error for a, cap in caps if (error := a.check_spend_cap(cap, request.amount))]
        if errors:  # An error that a retry cannot resolve takes precedence.
            return min(errors, key=lambda error: error.code == "spend_cap_held")
        if request.requests_per_minute and (
            rejection := key_account.reserve_rate_slot(request.requests_per_minute)
        ):
            return rejection
        if request.amount:
            for account, _ in caps:
                account.held += request.amount
            identity = [record.id, record.time, record.key, month]
            database.execute(
                "INSERT INTO toolwire_holds VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)"
                " ON CONFLICT (id) DO UPDATE SET amount = toolwire_holds.amount + excluded.amount",
                [*identity, request.amount, record.team, record.model, worker_id, time.time_ns()],
            )
        return None

    return [reserve_request(request) for request in quota_requests]


class _Account:
    """One month of the key or team `name`. `kind` is "key" or "team"."""

    def __init__(self, database: Database, kind: str, name: str, month: str) -> None:
        self._database, self._name = database, name
        self._subject = "the key" if kind == "key" else f'the team "{name}"'
        [totals] = database.execute(
            f"SELECT (SELECT cost FROM {_SPEND_TABLES[kind]} WHERE {kind} = ? AND month = ?),"
            f" (SELECT sum(amount) FROM toolwire_holds WHERE {kind} = ? AND month = ?),"
            " (SELECT due FROM toolwire_paces WHERE key = ?)",
            [name, month, name, month, name],
        )
        self._spent, self.held = int(totals[0] or 0), int(totals[1] or 0)
        self._refill_time: float = totals[2] or 0.0
        """The time at which a key's full rate limit allowance is restored."""

    def reserve_rate_slot(self, requests_per_minute: int) -> ProviderError | None:
        now = time.time()
        refill_time = max(self._refill_time, now) + 60 / requests_per_minute
        if (retry_seconds := refill_time - now - _RATE_WINDOW_SECONDS) > 0:
            return RateLimitError(
                f"This key may make {requests_per_minute} requests a minute.",
                code="rate_limit_exceeded",
                headers={"retry-after": str(math.ceil(retry_seconds))},
            )
        self._refill_time = refill_time
        self._database.execute(
            "INSERT INTO toolwire_paces VALUES (?, ?)"
            " ON CONFLICT (key) DO UPDATE SET due = excluded.due",
            [self._name, refill_time],
        )
        return None

    def check_spend_cap(self, cap: int, amount: int) -> ProviderError | None:
        remaining = max(0, cap - self._spent)
        if amount <= remaining - self.held or not amount:
            return None
        summary = (
            f"This request could cost up to ${format_dollars(amount)}, and {self._subject} has "
            f"${format_dollars(remaining)} left of its monthly cap of ${format_dollars(cap)}"
        )
        if amount <= remaining:
            return RateLimitError(
                f"{summary}, of which ${format_dollars(self.held)} is held for "
                "unfinished requests.",
                code="spend_cap_held",
                headers={"retry-after": "1"},
            )
        return RateLimitError(
            f"{summary}. Ask for fewer output tokens, or raise the cap.",
            code="monthly_spend_cap_exceeded",
            headers={"x-should-retry": "false"},
        )
