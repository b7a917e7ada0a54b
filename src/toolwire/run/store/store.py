"""The public interface of a run store."""

from __future__ import annotations

import math
import os
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Any, Literal, get_args

from toolwire._util.paths import get_data_directory
from toolwire._util.text import escape_control_characters
from toolwire.database.connection import Database
from toolwire.errors import RunNotFoundError, StoreError, UsageError
from toolwire.run.entries import Entry, Reason
from toolwire.run.result import CallRecord
from toolwire.run.state import replay_entries
from toolwire.run.store.backend import Backend, make_url_absolute
from toolwire.run.store.claims import DELETED_RESULT
from toolwire.run.store.leases import Lease, LeaseManager
from toolwire.run.store.runs import StoredRun, find_run, load_entries

RunStatus = Literal["running", "done", "paused", "stopped", "expired"]

_MAX_ID_LENGTH = 500
_MAX_LIMIT = 2**63 - 1


@dataclass(frozen=True)
class RunSummary:
    """A stored run.

    Attributes:
        run_id: Its name.
        session_id: Its session, if it has one.
        status: As in `Result`. A run that is in progress or was interrupted is "running". An
            unfinished run is "expired" once its session has a later turn.
        reason: Why it paused or stopped.
        created_at: When it started.
        updated_at: When its status last changed.
    """

    run_id: str
    session_id: str | None
    status: RunStatus
    reason: Reason | None
    created_at: datetime
    updated_at: datetime


@dataclass(frozen=True)
class PendingCall:
    """A call that waits for a decision.

    Attributes:
        run_id: The run to resume with the decision.
        session_id: Its session, if it has one.
        call: The call, as in `result.pending`.
    """

    run_id: str
    session_id: str | None
    call: CallRecord


class RunStore:
    """Runs, sessions and idempotency keys in a database, which processes and machines can share.

    It connects on first use, and is safe to use from any thread.

    Args:
        url: "sqlite:///PATH" or "postgresql://...". The default is a SQLite file in the data
            directory.
        lease_seconds: How long a run stays locked after its process stalls or its machine fails.
        wait_seconds: How long a run waits for another that holds its run or session.

    Raises:
        UsageError: An argument is invalid.
    """

    def __init__(
        self, url: str | None = None, *, lease_seconds: float = 15, wait_seconds: float = 300
    ) -> None:
        for name, value in (("lease_seconds", lease_seconds), ("wait_seconds", wait_seconds)):
            if not (isinstance(value, int | float) and 0 < value < math.inf):
                raise UsageError(f"{name} must be a positive number, got {value!r}")
        if not isinstance(url, str | None):
            raise UsageError(f"store must be a URL or a RunStore, got a {type(url).__name__}")
        self.backend = Backend(_get_default_url() if url is None else url)
        self._leases = LeaseManager(self.backend, lease_seconds)
        self._wait_seconds = wait_seconds

    def list_runs(
        self,
        *,
        session_id: str | None = None,
        status: RunStatus | None = None,
        limit: int | None = None,
    ) -> list[RunSummary]:
        """List stored runs.

        Args:
            session_id: Only the runs of this session.
            status: Only the runs with this status.
            limit: The maximum number of runs.

        Returns:
            The runs, latest first.

        Raises:
            StoreError: The database cannot be read.
        """
        if status not in (None, *get_args(RunStatus)):
            raise UsageError(
                f"status must be one of {', '.join(get_args(RunStatus))}, got {status!r}"
            )
        if limit is not None and not (type(limit) is int and 0 <= limit <= _MAX_LIMIT):
            raise UsageError(f"limit must be an integer from 0 to {_MAX_LIMIT}, got {limit!r}")
        _validate_ids(session_id=session_id)
        filters = {
            k: v for k, v in (("session_id", session_id), ("status", status)) if v is not None
        }
        query = (
            "SELECT run_id, session_id, status, reason, created_at, updated_at FROM toolwire_runs "
            f"WHERE 1 = 1 {' '.join(f'AND {column} = ?' for column in filters)} "
            "ORDER BY created_at DESC, turn DESC LIMIT ?"
        )
        rows = self._read_rows(query, [*filters.values(), _MAX_LIMIT if limit is None else limit])
        return [
            RunSummary(*row[:4], *(datetime.fromtimestamp(time, UTC) for time in row[4:]))
            for row in rows
        ]

    def list_pending(self, *, session_id: str | None = None) -> list[PendingCall]:
        """List the calls that wait for a decision.

        Args:
            session_id: Only the calls of this session.

        Returns:
            The pending calls of paused and interrupted runs, oldest first. A run is interrupted
            once its lease has lapsed, and each of its started, unfinished calls needs an outcome.

        Raises:
            StoreError: The database cannot be read.
        """
        runs = {
            run.run_id: run
            for status in ("running", "paused")
            for run in reversed(self.list_runs(session_id=session_id, status=status))
        }
        return [
            PendingCall(run.run_id, run.session_id, record)
            for run in sorted(runs.values(), key=lambda run: run.created_at)
            for record in self._list_pending_calls(run)
        ]

    def read_run(self, run_id: str) -> list[Entry]:
        """Read a run's entries, even while it is in progress.

        Args:
            run_id: The run's name.

        Returns:
            The same entries as a journal holds. The first includes the session's earlier messages.

        Raises:
            StoreError: There is no such run, or the database cannot be read.
        """
        _validate_ids(run_id=run_id)
        if entries := self._read_entries(run_id):
            return entries
        raise RunNotFoundError(f"The store has no run {run_id!r}.")

    def delete_runs(
        self, *, session_id: str | None = None, older_than: timedelta | None = None
    ) -> int:
        """Delete a session, or everything that has been inactive for a period.

        A session is deleted whole or not at all. The idempotency keys and approvals that its runs
        used stay claimed, without their results.

        Args:
            session_id: The session to delete.
            older_than: Delete only sessions, and runs without one, that last changed this long ago.

        Returns:
            The number of deleted runs.

        Raises:
            UsageError: Neither argument is given.
            StoreError: A run of `session_id` is in progress, or the database cannot be written.
        """
        if session_id is None and older_than is None:
            raise UsageError("delete_runs needs session_id or older_than.")
        if older_than is not None and not (
            isinstance(older_than, timedelta) and older_than.days >= 0
        ):
            raise UsageError(
                f"older_than must be a timedelta that is not negative, got {older_than!r}"
            )
        _validate_ids(session_id=session_id)
        age = -math.inf if older_than is None else older_than.total_seconds()
        groups = self._read_rows(
            "SELECT session_id, min(run_id) FROM toolwire_runs "
            + ("WHERE session_id = ? " if session_id is not None else "")
            + "GROUP BY session_id, CASE WHEN session_id IS NULL THEN run_id END "
            f"HAVING max(updated_at) <= {self.backend.now} - ?",
            [age] if session_id is None else [session_id, age],
        )
        counts = [self._delete_group(session, run_id, age) for session, run_id in groups]
        if session_id is not None and None in counts:
            raise StoreError(f"Session {session_id!r} has a run in progress. Delete it afterwards.")
        return sum(filter(None, counts))

    def close(self) -> None:
        """Close the idle connections. The store reconnects if it is used again."""
        self.backend.close()

    def open_run(self, run_id: str | None, session_id: str | None, is_new_turn: bool) -> StoredRun:
        """Create the record through which an agent loads and appends to a run.

        Args:
            run_id: The run's name. Without it, a new turn gets a random name, and any other run
                is the latest of its session.
            session_id: The run's session.
            is_new_turn: Whether the caller gave a prompt.

        Returns:
            The record, which takes an exclusive lease when it is opened.

        Raises:
            UsageError: `run_id` or `session_id` is not a short, printable string.
        """
        _validate_ids(run_id=run_id, session_id=session_id)
        if run_id is None and is_new_turn:
            run_id = os.urandom(12).hex()
        if run_id is None and session_id is None:
            raise UsageError("There is nothing to answer. Give a prompt, or a run_id to resume.")
        return StoredRun(self._leases, run_id, session_id, is_new_turn, self._wait_seconds)

    def _read_rows(self, query: str, parameters: list[Any]) -> list[Any]:
        if not self.backend.exists():
            return []
        return self.backend.run_operation(lambda database: database.execute(query, parameters))

    def _read_entries(self, run_id: str) -> list[Entry]:
        def read_entries(database: Database) -> list[Entry]:
            run = find_run(database, run_id)
            return load_entries(database, run)[1] if run else []

        return self.backend.run_operation(read_entries) if self.backend.exists() else []

    def _list_pending_calls(self, run: RunSummary) -> list[CallRecord]:
        lease = Lease(self._leases, run.run_id, run.session_id)
        if run.status == "running" and self.backend.run_operation(lease.is_held):
            return []
        if not (entries := self._read_entries(run.run_id)):
            return []
        state = replay_entries(entries)
        if state.ended is None:
            if self.backend.run_operation(lease.is_held):  # It was resumed during the read.
                return []
            state.mark_interrupted()
        return state.list_pending()

    def _delete_group(self, session_id: str | None, run_id: str, age: float) -> int | None:
        """Delete a session or a single run. Return None if it is in use."""
        column, value = ("run_id", run_id) if session_id is None else ("session_id", session_id)
        lease = Lease(self._leases, run_id, session_id)
        runs = f"FROM toolwire_runs WHERE {column} = ?"

        def delete_rows(database: Database) -> int | None:
            if not lease.try_acquire(database):
                return None
            with database.begin_write(is_exclusive=False):
                lease.renew(database)
                is_recent = f"SELECT 1 {runs} AND updated_at > {self.backend.now} - ?"
                if database.execute(is_recent, [value, age]):
                    return 0
                in_group = f"run_id IN (SELECT run_id {runs})"
                database.execute(
                    "UPDATE toolwire_claims SET result = ? "
                    f"WHERE result IS NOT NULL AND {in_group}",
                    [DELETED_RESULT.decode(), value],
                )
                database.execute(f"DELETE FROM toolwire_entries WHERE {in_group}", [value])
                return len(database.execute(f"DELETE {runs} RETURNING 1", [value]))

        try:
            return self.backend.run_operation(delete_rows)
        finally:
            lease.release()


def _validate_ids(**ids: object) -> None:
    for name, value in ids.items():
        if value is not None and not _is_valid_id(value):
            raise UsageError(
                f"{name} must be a string of 1 to {_MAX_ID_LENGTH} characters, none of them "
                f"a control character, got {repr(value)[:80]}"
            )


def _is_valid_id(value: object) -> bool:
    is_short = isinstance(value, str) and 0 < len(value) <= _MAX_ID_LENGTH
    return is_short and escape_control_characters(str(value)) == value


def _get_default_url() -> str:
    return f"sqlite:///{get_data_directory() / 'runs.sqlite3'}"


_get_shared_store = lru_cache(maxsize=32)(RunStore)


def resolve_store(store: RunStore | str | None) -> RunStore:
    """Return `store`, or the store that runs with that URL share. None is the default store."""
    if isinstance(store, RunStore):
        return store
    if not isinstance(store, str | None):
        raise UsageError(f"store must be a URL or a RunStore, got a {type(store).__name__}")
    return _get_shared_store(make_url_absolute(_get_default_url() if store is None else store))
