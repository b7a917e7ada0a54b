"""Creates and upgrades versioned schemas."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from toolwire.database.connection import Database, DatabaseError


class Schema(NamedTuple):
    """A set of tables and its history.

    Attributes:
        name: The schema's name in error messages.
        version_table: The table that stores the schema version.
        migrations: The SQL statements of each version, starting at version 1. Append only.
    """

    name: str
    version_table: str
    migrations: Sequence[Sequence[str]]


def migrate_schema(database: Database, schema: Schema) -> None:
    """Apply the migrations that `database` lacks, in one transaction."""
    table = schema.version_table
    with database.begin_write():
        database.execute(f"CREATE TABLE IF NOT EXISTS {table} (version INTEGER NOT NULL)")
        for index in range(_read_version(database, schema), len(schema.migrations)):
            for statement in schema.migrations[index]:
                database.execute(statement)
            database.execute(f"INSERT INTO {table} VALUES (?)", [index + 1])
        check_schema_version(database, schema)


def check_schema_version(database: Database, schema: Schema) -> None:
    """Raise `DatabaseError` unless `database` is at the latest version of `schema`."""
    version = _read_version(database, schema)
    if version != len(schema.migrations):
        raise DatabaseError(
            f"The {schema.name} has schema version {version}, but this release uses version "
            f"{len(schema.migrations)}. Upgrade Toolwire to use it."
        )


def _read_version(database: Database, schema: Schema) -> int:
    [(version,)] = database.execute(f"SELECT max(version) FROM {schema.version_table}")
    return int(version or 0)
