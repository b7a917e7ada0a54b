"""The tables of stored state, and their queries. Times are Unix milliseconds.

An entry is a response or the reasoning of one reply. An alias is the digest of an item ID or a
call ID, and refers to an entry. `owner` is the ID of a key.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from toolwire._util.clock import get_timestamp
from toolwire.database.connection import Database
from toolwire.database.migrations import Schema
from toolwire.gateway.ledger.repository import split_batches

_VERSION_1 = (
    """CREATE TABLE toolwire_state_entries (
        id TEXT PRIMARY KEY, owner TEXT NOT NULL, parent_id TEXT, created BIGINT NOT NULL,
        expires BIGINT NOT NULL, size BIGINT NOT NULL, data BYTEA NOT NULL)""",
    "CREATE INDEX toolwire_state_entries_by_owner ON toolwire_state_entries (owner, created)",
    "CREATE INDEX toolwire_state_entries_by_expiry ON toolwire_state_entries (expires)",
    """CREATE TABLE toolwire_state_aliases (
        digest TEXT PRIMARY KEY, entry_id TEXT NOT NULL, expires BIGINT NOT NULL)""",
    "CREATE INDEX toolwire_state_aliases_by_expiry ON toolwire_state_aliases (expires)",
    "CREATE TABLE toolwire_state_sizes (owner TEXT PRIMARY KEY, size BIGINT NOT NULL)",
    "CREATE TABLE toolwire_reasoning_sources (name TEXT PRIMARY KEY)",
)
SCHEMA = Schema("state store", "toolwire_state_version", [_VERSION_1])

_DELETE_BATCH_SIZE = 200


class Entry(NamedTuple):
    """One row of `toolwire_state_entries`, without its size."""

    id: str
    owner: str
    parent_id: str | None
    created: int
    expires: int
    data: bytes


def insert_entry(
    database: Database, entry: Entry, digests: Sequence[str], alias_expiry: int, max_bytes: int
) -> None:
    """Insert `entry` and its aliases, and evict its owner's oldest entries above `max_bytes`."""
    with database.begin_write(is_exclusive=False):
        excess_bytes = _add_size(database, entry.owner, len(entry.data)) - max_bytes
        while excess_bytes > 0 and (evicted_ids := _list_oldest(database, entry, excess_bytes)):
            excess_bytes -= _delete_rows(database, entry.owner, evicted_ids)
        database.execute(
            "INSERT INTO toolwire_state_entries VALUES (?, ?, ?, ?, ?, ?, ?)",
            [*entry[:-1], len(entry.data), entry.data],
        )
        for batch in split_batches(sorted(set(digests))):
            database.execute(
                f"INSERT INTO toolwire_state_aliases VALUES {','.join(['(?,?,?)'] * len(batch))} "
                "ON CONFLICT (digest) DO UPDATE "
                "SET entry_id = excluded.entry_id, expires = excluded.expires",
                [value for digest in batch for value in (digest, entry.id, alias_expiry)],
            )


def read_entries(database: Database, owner: str, entry_ids: Sequence[str]) -> dict[str, bytes]:
    """Return the data of each of `entry_ids` that `owner` has and that has not expired."""
    entries: dict[str, bytes] = {}
    for batch in split_batches(entry_ids):
        # `owner` is compared here, so that the query planner selects the primary key.
        rows = database.execute(
            "SELECT id, owner, expires, data FROM toolwire_state_entries "
            f"WHERE id IN ({_format_placeholders(batch)})",
            batch,
        )
        now = get_timestamp()
        entries |= {row[0]: row[3] for row in rows if row[1] == owner and row[2] > now}
    return entries


def list_ancestor_ids(database: Database, entry_id: str) -> list[str]:
    """Return the chain that ends at `entry_id`, oldest first. Only the first may not exist."""
    rows = database.execute(
        """WITH RECURSIVE chain (id, depth) AS (
            SELECT CAST(? AS TEXT), 0 UNION ALL
            SELECT entry.parent_id, depth + 1 FROM chain
            JOIN toolwire_state_entries entry ON entry.id = chain.id
            WHERE entry.parent_id IS NOT NULL)
        SELECT id FROM chain ORDER BY depth DESC""",
        [entry_id],
    )
    return [row[0] for row in rows]


def resolve_aliases(database: Database, digests: Sequence[str]) -> dict[str, str]:
    """Return the entry ID for each known digest. The entry itself may have been deleted."""
    entry_ids: dict[str, str] = {}
    for batch in split_batches(digests):
        entry_ids.update(
            database.execute(
                "SELECT digest, entry_id FROM toolwire_state_aliases "
                f"WHERE digest IN ({_format_placeholders(batch)})",
                batch,
            )
        )
    return entry_ids


def delete_entries(database: Database, owner: str, entry_ids: Sequence[str]) -> None:
    """Delete those of `entry_ids` that `owner` has."""
    with database.begin_write(is_exclusive=False):
        _add_size(database, owner, 0)
        _delete_rows(database, owner, entry_ids)


def delete_expired_batch(database: Database) -> bool:
    """Delete a bounded number of expired rows. Return whether there were any."""
    parameters = [get_timestamp(), _DELETE_BATCH_SIZE]
    expired_ids: dict[str, list[str]] = {}
    for owner, entry_id in database.execute(
        "SELECT owner, id FROM toolwire_state_entries WHERE expires <= ? LIMIT ?", parameters
    ):
        expired_ids.setdefault(owner, []).append(entry_id)
    for owner, entry_ids in expired_ids.items():
        delete_entries(database, owner, entry_ids)
    deleted_aliases = database.execute(
        "DELETE FROM toolwire_state_aliases WHERE digest IN "
        "(SELECT digest FROM toolwire_state_aliases WHERE expires <= ? LIMIT ?) RETURNING 1",
        parameters,
    )
    return bool(expired_ids or deleted_aliases)


def list_reasoning_sources(database: Database) -> set[str]:
    """Return the upstreams whose reasoning has ever been stored."""
    return {name for (name,) in database.execute("SELECT name FROM toolwire_reasoning_sources")}


def insert_reasoning_source(database: Database, name: str) -> None:
    """Record that the upstream `name` generates reasoning."""
    database.execute(
        "INSERT INTO toolwire_reasoning_sources VALUES (?) ON CONFLICT DO NOTHING", [name]
    )


def _add_size(database: Database, owner: str, byte_count: int) -> int:
    """Return the new total. The row lock serializes the transactions of one owner."""
    [(total_bytes,)] = database.execute(
        "INSERT INTO toolwire_state_sizes VALUES (?, ?) ON CONFLICT (owner) "
        "DO UPDATE SET size = toolwire_state_sizes.size + excluded.size RETURNING size",
        [owner, byte_count],
    )
    return int(total_bytes)


def _list_oldest(database: Database, entry: Entry, byte_count: int) -> list[str]:
    entry_ids = []
    for entry_id, size in database.execute(
        "SELECT id, size FROM toolwire_state_entries WHERE owner = ? ORDER BY created LIMIT ?",
        [entry.owner, _DELETE_BATCH_SIZE],
    ):
        if byte_count > 0:
            entry_ids.append(entry_id)
            byte_count -= size
    return entry_ids


def _delete_rows(database: Database, owner: str, entry_ids: Sequence[str]) -> int:
    rows = database.execute(
        f"DELETE FROM toolwire_state_entries WHERE id IN ({_format_placeholders(entry_ids)}) "
        "AND owner || '' = ? RETURNING size",  # The expression excludes the index on `owner`.
        [*entry_ids, owner],
    )
    byte_count = sum(size for (size,) in rows)
    _add_size(database, owner, -byte_count)
    return int(byte_count)


def _format_placeholders(values: Sequence[str]) -> str:
    return ",".join("?" * len(values))
