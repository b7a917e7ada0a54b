"""A SQLite or PostgreSQL connection with serialized write transactions."""

from __future__ import annotations

import re
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from toolwire._util.paths import restrict_permissions
from toolwire.errors import UsageError, require_extra

_TIMEOUT_SECONDS = 10
_TRANSIENT_CLASSES = ("08", "25", "40", "53", "55", "57")
_STRAY_AT_SIGN = re.compile(r"\w+://(?:[^@/]*@)?+[^?]*@")
"""Matches an unescaped "@" or "/" in a password, part of which libpq would take for the host."""
_ADVISORY_LOCK_CALL = f"pg_advisory_xact_lock({int.from_bytes(b'toolwire')})"


class DatabaseError(UsageError):
    """The database is unreachable, misconfigured or of an unsupported schema version."""


class DatabaseUnavailableError(DatabaseError):
    """The connection failed or the database was locked, so a retry may succeed."""


class Database:
    """A lazily opened connection to `address`, a SQLite path or a PostgreSQL URL.

    One thread at a time may use it. `name` says in error messages what it stores.
    """

    def __init__(self, address: str, name: str = "ledger") -> None:
        self._name = name
        self._is_durable = False
        self._is_postgres = "://" in address
        if self._is_postgres and not address.startswith(("postgres://", "postgresql://")):
            raise DatabaseError(f"The {name} must be the path of a file, or a postgresql:// URL.")
        self._address = address
        self._driver_errors: tuple[type[Exception], ...] = (sqlite3.Error, OSError)
        self._connection: Any = None

    def exists(self) -> bool:
        """Return False if `address` is a SQLite file that has not been created."""
        return self._is_postgres or Path(self._address).exists()

    def execute(self, statement: str, parameters: Sequence[Any] = ()) -> list[Any]:
        """Execute `statement` and return its rows. After an error, the next call reconnects."""
        try:
            if self._connection is None:
                self._connect_postgres() if self._is_postgres else self._connect_sqlite()
            if self._is_postgres:
                statement = statement.replace("?", "%s")
            cursor = self._connection.execute(statement, parameters)
            return cursor.fetchall() if cursor.description else []
        except self._driver_errors as error:
            self.close()
            location = "in PostgreSQL" if self._is_postgres else self._address
            reason = " ".join(str(error).split())
            is_transient = "locked" in reason
            if self._is_postgres:  # The server reports an outage or a timeout in these classes.
                is_transient = (getattr(error, "sqlstate", None) or "08")[:2] in _TRANSIENT_CLASSES
            error_type = DatabaseUnavailableError if is_transient else DatabaseError
            raise error_type(f"The {self._name} {location} cannot be used: {reason}") from None

    def set_durable(self, is_durable: bool) -> None:
        """Set whether SQLite's next commits survive a power failure, as PostgreSQL's always do."""
        if is_durable != self._is_durable and not self._is_postgres:
            self.execute(f"PRAGMA synchronous = {'FULL' if is_durable else 'NORMAL'}")
            self._is_durable = is_durable

    @contextmanager
    def begin_write(self, *, is_exclusive: bool = True) -> Iterator[None]:
        """Run the block in a transaction. An exclusive one waits for all other exclusive ones."""
        if self._is_postgres:
            lock = f"; SELECT {_ADVISORY_LOCK_CALL}" if is_exclusive else ""
            self.execute(f"BEGIN ISOLATION LEVEL READ COMMITTED{lock}")
        else:
            self.execute("BEGIN IMMEDIATE")
        try:
            yield
        except BaseException:
            self.close()
            raise
        self.execute("COMMIT")

    def close(self) -> None:
        """Close the connection, which rolls back any open transaction."""
        connection, self._connection = self._connection, None
        self._is_durable = False
        if connection is not None:
            with suppress(*self._driver_errors):
                connection.close()

    def _connect_sqlite(self) -> None:
        Path(self._address).parent.mkdir(parents=True, exist_ok=True)
        if not self.exists():
            # Only a new file is opened, since closing a descriptor drops SQLite's locks on it.
            with suppress(FileExistsError), Path(self._address).open("xb") as file:
                restrict_permissions(file)
        self._connection = sqlite3.connect(
            self._address, _TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False
        )
        self._connection.execute("PRAGMA journal_mode = WAL")
        self._connection.execute("PRAGMA synchronous = NORMAL")

    def _connect_postgres(self) -> None:
        with require_extra("postgres"):
            import psycopg

        if _STRAY_AT_SIGN.match(self._address):
            raise DatabaseError(
                f"The {self._name}'s PostgreSQL URL is malformed. "
                'In a user name, password or database name, write "@" as %40 and "/" as %2F.'
            )
        self._driver_errors = (psycopg.Error,)
        try:
            self._connection = psycopg.connect(
                self._address,
                autocommit=True,
                connect_timeout=_TIMEOUT_SECONDS,
                tcp_user_timeout=_TIMEOUT_SECONDS * 1000,
                keepalives_idle=_TIMEOUT_SECONDS,
                client_encoding="utf8",
            )
        except (psycopg.ProgrammingError, ValueError):
            # libpq would quote the URL, with its password.
            raise DatabaseError(f"The {self._name}'s PostgreSQL URL is malformed.") from None
        # A replica that hangs in a transaction must not block the others for long.
        self._connection.execute(
            f"SET lock_timeout = '{_TIMEOUT_SECONDS}s';"
            f"SET idle_in_transaction_session_timeout = '{_TIMEOUT_SECONDS // 2}s'"
        )
