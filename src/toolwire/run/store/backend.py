"""The store's tables, and its pool of connections."""

from __future__ import annotations

import os
import re
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TypeVar
from weakref import WeakSet

from toolwire._util.paths import expand_path
from toolwire.database.connection import Database, DatabaseError, DatabaseUnavailableError
from toolwire.database.migrations import Schema, migrate_schema
from toolwire.errors import StoreError

T = TypeVar("T")

_SCHEMA = Schema(
    "run store",
    "toolwire_store_version",
    [
        [
            """CREATE TABLE toolwire_runs (
                run_id TEXT PRIMARY KEY, session_id TEXT, turn INTEGER NOT NULL,
                status TEXT NOT NULL, reason TEXT,
                created_at DOUBLE PRECISION NOT NULL, updated_at DOUBLE PRECISION NOT NULL)""",
            "CREATE UNIQUE INDEX toolwire_runs_by_session ON toolwire_runs (session_id, turn)",
            "CREATE INDEX toolwire_runs_by_status ON toolwire_runs (status, created_at)",
            """CREATE TABLE toolwire_entries (
                run_id TEXT NOT NULL, position INTEGER NOT NULL, entries TEXT NOT NULL,
                PRIMARY KEY (run_id, position))""",
            """CREATE TABLE toolwire_leases (
                name TEXT PRIMARY KEY, token TEXT NOT NULL, owner TEXT NOT NULL,
                expires_at DOUBLE PRECISION NOT NULL)""",
            """CREATE TABLE toolwire_claims (
                key TEXT PRIMARY KEY, digest TEXT NOT NULL, attempt INTEGER NOT NULL,
                token TEXT NOT NULL, owner TEXT NOT NULL, expires_at DOUBLE PRECISION NOT NULL,
                run_id TEXT NOT NULL, result TEXT)""",
            "CREATE INDEX toolwire_claims_by_run ON toolwire_claims (run_id)",
        ]
    ],
)
_SQLITE_PREFIX = "sqlite:///"
_POSTGRES_CONNECTION_COUNT = 8
_RECONNECT_SECONDS = 10
_RECONNECT_INTERVAL_SECONDS = 0.2


def make_url_absolute(url: str) -> str:
    """Return `url` with a SQLite path that does not depend on the working directory."""
    return _SQLITE_PREFIX + path if (path := _parse_sqlite_path(url)) else url


def _parse_sqlite_path(url: str) -> str | None:
    path = url.removeprefix(_SQLITE_PREFIX)
    return None if path in (url, "", ":memory:") else str(expand_path(path).absolute())


class Backend:
    """Runs operations on the database at `url`, from any thread.

    Attributes:
        now: A SQL expression for the Unix time. Machines' clocks differ, so the database's is used.
        row_lock: The clause of a SELECT that keeps its rows unchanged until the commit.
    """

    def __init__(self, url: str) -> None:
        self._is_postgres = url.startswith(("postgresql://", "postgres://"))
        if self._is_postgres:
            self.address, self.now = url, "extract(epoch FROM clock_timestamp())"
        elif path := _parse_sqlite_path(url):
            self.address = path
            self.now = "((julianday('now') - 2440587.5) * 86400)"
        else:
            # Only the scheme is shown, because the rest may hold a password.
            scheme = re.match(r"[\w+]{1,20}://", url)
            raise StoreError(
                'store must be "sqlite:///PATH" with the path of a file, or "postgresql://...", '
                + (f"got a URL that starts with {scheme[0]!r}" if scheme else "got no URL scheme")
            )
        self.row_lock = "FOR SHARE" if self._is_postgres else ""
        self._is_migrated = False
        self._idle: list[Database] = []
        self.reset_pool()
        _BACKENDS.add(self)

    def reset_pool(self) -> None:
        """Start with no connections. A forked child must neither use nor close its parent's."""
        _INHERITED_CONNECTIONS.extend(self._idle)
        self._idle = []
        # SQLite has one writer, and waiting for a thread is cheaper than waiting for its file.
        self._slots = threading.Semaphore(_POSTGRES_CONNECTION_COUNT if self._is_postgres else 1)

    def exists(self) -> bool:
        """Return False if the store is a SQLite file that has not been created."""
        return self._is_postgres or Path(self.address).exists()

    def run_operation(self, operation: Callable[[Database], T]) -> T:
        """Call `operation` with a connection. It is retried after an outage, so must be idempotent.

        Raises:
            StoreError: The database stays unavailable, or rejects a statement.
        """
        deadline = time.monotonic() + _RECONNECT_SECONDS
        while True:
            try:
                return self._use_connection(operation)
            except DatabaseError as error:
                # A store that was never reached is likelier misconfigured than restarting.
                is_outage = isinstance(error, DatabaseUnavailableError)
                is_outage &= self._is_migrated or not self._is_postgres
                if not is_outage or time.monotonic() > deadline:
                    raise StoreError(str(error)) from None
            time.sleep(_RECONNECT_INTERVAL_SECONDS)

    def _use_connection(self, operation: Callable[[Database], T]) -> T:
        with self._slots:
            try:
                database = self._idle.pop()
            except IndexError:
                database = Database(self.address, _SCHEMA.name)
            try:
                if not self._is_migrated:
                    migrate_schema(database, _SCHEMA)
                    self._is_migrated = True
                return operation(database)
            finally:
                self._idle.append(database)

    def close(self) -> None:
        """Close the idle connections. The next operation opens another."""
        while self._idle:
            with suppress(IndexError):
                self._idle.pop().close()

    def suspend_pool(self, stack: ExitStack) -> None:
        """Keep a SQLite file closed until `stack` exits."""
        if not self._is_postgres and self._slots.acquire(timeout=_RECONNECT_SECONDS):
            stack.callback(self._slots.release)
            self.close()


_INHERITED_CONNECTIONS: list[Database] = []
_BACKENDS: WeakSet[Backend] = WeakSet()
_FORK_LOCK = threading.RLock()
_SUSPENDED_POOLS = ExitStack()


def _prepare_fork() -> None:
    """Close SQLite files. A child would assume that it holds their locks, and lose its writes."""
    _FORK_LOCK.acquire()
    for backend in list(_BACKENDS):
        backend.suspend_pool(_SUSPENDED_POOLS)


def _resume_parent_pools() -> None:
    _SUSPENDED_POOLS.close()
    _FORK_LOCK.release()


def _reset_child_pools() -> None:
    global _FORK_LOCK
    _FORK_LOCK = threading.RLock()
    _SUSPENDED_POOLS.pop_all()
    for backend in _BACKENDS:
        backend.reset_pool()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_prepare_fork,
        after_in_parent=_resume_parent_pools,
        after_in_child=_reset_child_pools,
    )
