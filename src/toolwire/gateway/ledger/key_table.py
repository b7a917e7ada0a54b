"""The table of managed keys. It has each secret's digest, and never the secret."""

from __future__ import annotations

import json

from msgspec import Struct
from msgspec.structs import asdict

from toolwire.database.connection import Database


class StoredKey(Struct):
    """One row of `toolwire_keys`. A revoked key keeps its row."""

    id: str
    name: str
    digest: str
    created: int | None
    team: str | None = None
    models: list[str] | None = None
    requests_per_minute: int | None = None
    monthly_cap: int | None = None
    expires: int | None = None
    revoked: int | None = None


_COLUMNS = ", ".join(StoredKey.__struct_fields__)


def read_revision(database: Database) -> int:
    """Return a number that increases with each change, or 0 if no key was ever created."""
    [(revision,)] = database.execute("SELECT max(revision) FROM toolwire_keys")
    return int(revision or 0)


def read_keys(
    database: Database, name: str | None = None, include_revoked: bool = False
) -> list[StoredKey]:
    """Return the keys named `name`, or all keys, ordered by name and age."""
    conditions = ["1 = 1" if include_revoked else "revoked IS NULL"]
    if name is not None:
        conditions.append("name = ?")
    rows = database.execute(
        f"SELECT {_COLUMNS} FROM toolwire_keys WHERE {' AND '.join(conditions)}"
        " ORDER BY name, created",
        [] if name is None else [name],
    )
    records = (dict(zip(StoredKey.__struct_fields__, row, strict=True)) for row in rows)
    return [StoredKey(**row | {"models": json.loads(row["models"] or "null")}) for row in records]


def write_key(database: Database, key: StoredKey) -> None:
    """Insert or replace `key`. It requires an exclusive transaction."""
    values = asdict(key) | {"revision": read_revision(database) + 1}
    values["models"] = None if key.models is None else json.dumps(key.models)
    database.execute("DELETE FROM toolwire_keys WHERE id = ?", [key.id])
    database.execute(
        f"INSERT INTO toolwire_keys ({', '.join(values)}) VALUES ({','.join('?' * len(values))})",
        list(values.values()),
    )
