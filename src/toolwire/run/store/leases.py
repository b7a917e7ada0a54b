"""Exclusive, expiring locks. A write under a lease fails once another process has taken it."""

from __future__ import annotations

import os
import threading
import time
from contextlib import suppress
from weakref import WeakSet

from toolwire.database.connection import Database
from toolwire.errors import StoreError
from toolwire.run.store.backend import Backend
from toolwire.run.store.owners import get_owner_id, is_owner_dead

_RENEWALS_PER_TERM = 3


class Lease:
    """The right to append to the session `session_id`, or without one to the run `run_id`."""

    def __init__(self, manager: LeaseManager, run_id: str | None, session_id: str | None) -> None:
        # Not repr(), whose escapes differ between Python versions.
        self.name = f"session '{session_id}'" if session_id else f"run '{run_id}'"
        self._manager = manager
        self._backend = manager.backend
        self._token = os.urandom(12).hex()
        self._valid_until = 0.0

    @property
    def is_valid(self) -> bool:
        """Whether the latest renewal has not expired, by this machine's clock."""
        return time.monotonic() < self._valid_until

    def is_held(self, database: Database) -> bool:
        """Return whether any live process holds an unexpired lease of this name."""
        now = self._backend.now
        query = f"SELECT owner FROM toolwire_leases WHERE name = ? AND expires_at >= {now}"
        return any(not is_owner_dead(owner) for (owner,) in database.execute(query, [self.name]))

    def try_acquire(self, database: Database) -> bool:
        """Take the lease if it is free, has expired or belongs to a dead process."""
        start_time, now = time.monotonic(), self._backend.now
        statement = f"""INSERT INTO toolwire_leases VALUES (?, ?, ?, {now} + ?)
            ON CONFLICT (name) DO UPDATE
            SET token = excluded.token, owner = excluded.owner, expires_at = excluded.expires_at
            WHERE toolwire_leases.expires_at < {now} OR toolwire_leases.token = ? RETURNING 1"""
        values = (self.name, self._token, get_owner_id(), self._manager.term_seconds)
        if not database.execute(statement, (*values, self._token)):
            query = "SELECT token, owner FROM toolwire_leases WHERE name = ?"
            dead = [t for t, owner in database.execute(query, [self.name]) if is_owner_dead(owner)]
            if not (dead and database.execute(statement, (*values, dead[0]))):
                return False
        self._valid_until = start_time + self._manager.term_seconds
        self._manager.add_lease(self)
        return True

    def try_insert(self, database: Database, table: str, row: tuple[object, ...]) -> bool:
        """Insert `row` in one statement. Return False if it exists or the lease needs renewal."""
        if self._valid_until - time.monotonic() < self._manager.term_seconds / 2:
            return False
        statement = (
            f"INSERT INTO {table} SELECT {', '.join('?' * len(row))} FROM toolwire_leases "
            f"WHERE name = ? AND token = ? {self._backend.row_lock} "
            "ON CONFLICT DO NOTHING RETURNING 1"
        )
        return bool(database.execute(statement, (*row, self.name, self._token)))

    def renew(self, database: Database) -> None:
        """Extend the lease. In a transaction, this also stops a takeover until the commit.

        Raises:
            StoreError: Another process has taken the lease.
        """
        start_time = time.monotonic()
        if not database.execute(
            f"UPDATE toolwire_leases SET expires_at = {self._backend.now} + ? "
            "WHERE name = ? AND token = ? RETURNING 1",
            (self._manager.term_seconds, self.name, self._token),
        ):
            self._valid_until = 0.0
            raise StoreError(f"The lease on {self.name} expired, and another process took over.")
        self._valid_until = start_time + self._manager.term_seconds

    def release(self) -> None:
        """Give the lease up. If the database is unavailable, it expires instead."""
        if self._manager.remove_lease(self):
            self._valid_until = 0.0
            with suppress(StoreError):
                self._backend.run_operation(self._delete_row)

    def _delete_row(self, database: Database) -> None:
        database.set_durable(False)
        statement = "DELETE FROM toolwire_leases WHERE name = ? AND token = ?"
        database.execute(statement, (self.name, self._token))


class LeaseManager:
    """Renews a store's leases on one thread, which runs while any is held."""

    def __init__(self, backend: Backend, term_seconds: float) -> None:
        self.backend = backend
        self.term_seconds = term_seconds
        self._reset_state()

    def _reset_state(self) -> None:
        self._process_id = os.getpid()
        self._lock = threading.Lock()
        self._leases: WeakSet[Lease] = WeakSet()
        self._is_renewing = False

    def add_lease(self, lease: Lease) -> None:
        """Start renewing `lease`."""
        if self._process_id != os.getpid():
            self._reset_state()
        with self._lock:
            self._leases.add(lease)
            if not self._is_renewing:
                self._is_renewing = True
                threading.Thread(
                    target=self._renew_leases, name="toolwire-leases", daemon=True
                ).start()

    def remove_lease(self, lease: Lease) -> bool:
        """Stop renewing `lease`, and return whether this process held it."""
        if self._process_id != os.getpid():
            return False
        with self._lock:
            was_held = lease in self._leases
            self._leases.discard(lease)
            return was_held

    def _renew_leases(self) -> None:
        while self._is_renewing_after_wait():
            # One operation, so that renewals queue once for a connection under load.
            with suppress(StoreError):
                self.backend.run_operation(self._renew_held_leases)

    def _renew_held_leases(self, database: Database) -> None:
        with self._lock:
            leases = list(self._leases)
        database.set_durable(False)
        for lease in leases:
            with suppress(StoreError):  # The holder learns of the takeover at its next write.
                lease.renew(database)

    def _is_renewing_after_wait(self) -> bool:
        time.sleep(self.term_seconds / _RENEWALS_PER_TERM)
        with self._lock:
            is_renewing = self._is_renewing = bool(self._leases)
            return is_renewing
