"""Reads a stored run, and appends to it under a lease."""

from __future__ import annotations

import threading
from collections.abc import Collection, Iterable
from itertools import groupby
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from toolwire.conversation import Message
from toolwire.database.connection import Database
from toolwire.errors import RunNotFoundError, StoreError
from toolwire.run.entries import Ended, Entry, Started, decode_entry
from toolwire.run.record import RunRecord, encode_entry
from toolwire.run.state import replay_entries
from toolwire.run.store.leases import Lease, LeaseManager

_split_array = msgspec.json.Decoder(list[msgspec.Raw]).decode


class RunLocation(NamedTuple):
    """A run's row. `turn` is its index in its session."""

    run_id: str
    session_id: str | None
    turn: int
    status: str


def find_run(database: Database, run_id: str) -> RunLocation | None:
    """Return the location of the run `run_id`, if it is stored."""
    query = "SELECT run_id, session_id, turn, status FROM toolwire_runs WHERE run_id = ?"
    return next((RunLocation(*row) for row in database.execute(query, [run_id])), None)


def load_entries(database: Database, run: RunLocation) -> tuple[list[Message], list[Entry]]:
    """Return the messages of the session's earlier runs, and the entries of `run`.

    A run stores only its own messages, so that appending does not grow with the session.
    """
    if run.session_id is None:
        query = "SELECT 0, entries FROM toolwire_entries WHERE run_id = ? ORDER BY position"
        rows = database.execute(query, [run.run_id])
    else:
        rows = database.execute(
            "SELECT turn, entries FROM toolwire_runs JOIN toolwire_entries USING (run_id) "
            "WHERE session_id = ? AND turn <= ? ORDER BY turn, position",
            [run.session_id, run.turn],
        )
    history: list[Message] = []
    try:
        for turn, batches in groupby(rows, key=lambda row: row[0]):
            entries = [decode_entry(raw) for _, batch in batches for raw in _split_array(batch)]
            if turn == run.turn:
                started = entries[0]
                assert isinstance(started, Started)
                return history, [
                    replace(started, messages=history + started.messages),
                    *entries[1:],
                ]
            history += replay_entries(entries).get_history()
    except (ValueError, RecursionError, KeyError) as error:
        raise StoreError(f"The entries of run {run.run_id!r} cannot be read: {error}") from None
    return history, []


class StoredRun(RunRecord):
    """The record of one run in a store.

    Args:
        leases: The store's lease manager.
        run_id: The run's name. It may be None only with `session_id` and without `is_new_turn`.
        session_id: The session that the run belongs to, if the caller named one.
        is_new_turn: Whether the caller gave a prompt.
        wait_seconds: How long to wait for another holder of the lease.
    """

    def __init__(
        self,
        leases: LeaseManager,
        run_id: str | None,
        session_id: str | None,
        is_new_turn: bool,
        wait_seconds: float,
    ) -> None:
        super().__init__(f"run {run_id!r}" if run_id else f"session {session_id!r}", wait_seconds)
        self.run_id, self.is_shared = run_id, True
        self._leases = leases
        self._backend = leases.backend
        self._session_id = session_id
        self._is_new_turn = is_new_turn
        self._lease: Lease | None = None
        self._turn = self._position = 0
        self._status: tuple[str, str | None] | None = None
        self._lock = threading.Lock()
        """A cancelled async run closes its record while a worker may still be using it."""
        self._is_closed = False

    def try_open(self) -> bool:
        with self._lock:
            return self._is_closed or self._backend.run_operation(self._try_open)

    def _try_open(self, database: Database) -> bool:
        database.set_durable(False)
        run = find_run(database, self.run_id) if self.run_id else None
        session_id = self._session_id = self._session_id or (run and run.session_id)
        lease = Lease(self._leases, self.run_id, session_id)
        if self._lease is None or self._lease.name != lease.name:
            self._lease = lease
        if not self._lease.try_acquire(database):
            return False
        run = self._locate_run(database)
        self.run_id, self._turn, self.is_superseded = run.run_id, run.turn, run.status == "expired"
        if run.status or session_id:
            self.history, self.entries = load_entries(database, run)
        self._position = len(self.entries)
        return True

    def _locate_run(self, database: Database) -> RunLocation:
        """Return the run to resume, or the location of a new one, whose status is empty."""
        session_id = self._session_id
        if run := self.run_id and find_run(database, self.run_id):
            if run.session_id != session_id:
                raise RunNotFoundError(
                    f"Run {run.run_id!r} does not belong to session {session_id!r}."
                )
            return run
        query = "SELECT run_id, session_id, turn, status FROM toolwire_runs WHERE session_id = ? "
        rows = database.execute(query + "ORDER BY turn DESC LIMIT 1", [session_id])
        latest = next((RunLocation(*row) for row in rows), None)
        if self.run_id and self._is_new_turn:
            return RunLocation(self.run_id, session_id, latest.turn + 1 if latest else 0, "")
        if self.run_id or latest is None:
            raise RunNotFoundError(
                f"The store has no {self.name}; prompt is required to start one."
            )
        return latest

    def append_entries(self, entries: Iterable[Entry], secrets: Collection[str]) -> None:
        for entry in entries:
            if isinstance(entry, Started):
                entry = replace(entry, messages=entry.messages[len(self.history) :])
            self.buffer.append((entry, encode_entry(entry, secrets)))

    def flush(self, is_durable: bool) -> None:
        with self._lock:
            if batch := self.buffer[:]:
                self._backend.run_operation(lambda db: self._write_batch(db, batch, is_durable))
                self._position += len(batch)
                del self.buffer[: len(batch)]

    def _write_batch(
        self, database: Database, batch: list[tuple[Entry, bytes]], is_durable: bool
    ) -> None:
        assert self._lease is not None
        last, now = batch[-1][0], self._backend.now
        status = (last.status, last.reason) if isinstance(last, Ended) else ("running", None)
        row = (self.run_id, self._position, f"[{b','.join(text for _, text in batch).decode()}]")
        database.set_durable(is_durable)
        if status == self._status and self._lease.try_insert(database, "toolwire_entries", row):
            return
        with database.begin_write(is_exclusive=False):
            self._lease.renew(database)
            is_first_attempt = database.execute(
                "INSERT INTO toolwire_entries VALUES (?, ?, ?) ON CONFLICT DO NOTHING RETURNING 1",
                row,
            )
            # A retry finds its own row if only the acknowledgement of the commit was lost.
            if not is_first_attempt and not database.execute(
                "SELECT 1 FROM toolwire_entries WHERE run_id = ? AND position = ? AND entries = ?",
                row,
            ):
                raise StoreError(f"The run_id {self.run_id!r} is in use by another session or run.")
            if is_first_attempt and not self._position:
                self._insert_run(database, status)
            elif status != self._status:
                database.execute(
                    f"UPDATE toolwire_runs SET status = ?, reason = ?, updated_at = {now} "
                    "WHERE run_id = ?",
                    (*status, self.run_id),
                )
        self._status = status

    def _insert_run(self, database: Database, status: tuple[str, str | None]) -> None:
        now = self._backend.now
        database.execute(
            f"INSERT INTO toolwire_runs VALUES (?, ?, ?, ?, ?, {now}, {now})",
            (self.run_id, self._session_id, self._turn, *status),
        )
        # The new turn is built on the previous one as it stands, so that one cannot continue.
        if self._turn:
            database.execute(
                "UPDATE toolwire_runs SET status = 'expired' WHERE session_id = ? AND turn = ? "
                "AND (status IN ('running', 'paused') OR reason IN ('max_rounds', 'max_cost'))",
                (self._session_id, self._turn - 1),
            )

    def check_exclusive(self) -> None:
        if self._lease and not self._lease.is_valid:
            raise StoreError(f"The lease on {self.name} expired before a call could start.")

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            if self._lease:
                self._lease.release()
