"""The ledger's tables, and their migrations.

Amounts are integer nanodollars, times are Unix milliseconds, and months are in UTC.
"""

from __future__ import annotations

from toolwire.database.migrations import Schema

_VERSION_1 = (
    """CREATE TABLE toolwire_requests (
        time BIGINT NOT NULL, id TEXT NOT NULL, key TEXT NOT NULL, model TEXT NOT NULL,
        outcome TEXT NOT NULL, status INTEGER NOT NULL, duration BIGINT NOT NULL,
        input_tokens BIGINT NOT NULL, output_tokens BIGINT NOT NULL,
        cache_read_tokens BIGINT NOT NULL, cache_write_tokens BIGINT NOT NULL,
        cost BIGINT, estimated INTEGER NOT NULL, PRIMARY KEY (time, id))""",
    """CREATE TABLE toolwire_spend (
        key TEXT NOT NULL, month TEXT NOT NULL, cost BIGINT NOT NULL, PRIMARY KEY (key, month))""",
    """CREATE TABLE toolwire_holds (
        id TEXT PRIMARY KEY, time BIGINT NOT NULL, key TEXT NOT NULL, month TEXT NOT NULL,
        amount BIGINT NOT NULL)""",
    "CREATE TABLE toolwire_paces (key TEXT PRIMARY KEY, due DOUBLE PRECISION NOT NULL)",
)
_VERSION_2 = (
    "ALTER TABLE toolwire_requests ADD COLUMN team TEXT NOT NULL DEFAULT ''",
    "ALTER TABLE toolwire_holds ADD COLUMN team TEXT NOT NULL DEFAULT ''",
    "ALTER TABLE toolwire_holds ADD COLUMN model TEXT NOT NULL DEFAULT ''",
    "ALTER TABLE toolwire_holds ADD COLUMN worker TEXT NOT NULL DEFAULT ''",
    "ALTER TABLE toolwire_holds ADD COLUMN heartbeat BIGINT NOT NULL DEFAULT 0",
    """CREATE TABLE toolwire_team_spend (
        team TEXT NOT NULL, month TEXT NOT NULL, cost BIGINT NOT NULL,
        PRIMARY KEY (team, month))""",
    """CREATE TABLE toolwire_keys (
        id TEXT PRIMARY KEY, name TEXT NOT NULL, digest TEXT NOT NULL UNIQUE,
        created BIGINT NOT NULL, team TEXT, models TEXT, requests_per_minute BIGINT,
        monthly_cap BIGINT, expires BIGINT, revoked BIGINT, revision BIGINT NOT NULL UNIQUE)""",
    "CREATE UNIQUE INDEX toolwire_key_names ON toolwire_keys (name) WHERE revoked IS NULL",
)
SCHEMA = Schema("ledger", "toolwire_version", [_VERSION_1, _VERSION_2])
