"""Keeps a copy of the managed keys in memory, so that a request needs no database query."""

from __future__ import annotations

import asyncio
import logging
import threading
import time
from collections.abc import Callable
from contextlib import closing

from toolwire.database.connection import Database, DatabaseError
from toolwire.gateway.ledger import key_table
from toolwire.gateway.ledger.key_table import StoredKey

logger = logging.getLogger("toolwire.gateway")

POLL_INTERVAL_SECONDS = 0.5
MAX_STALENESS_SECONDS = 60.0
"""The age after which the copy is not trusted, since a key may have been revoked."""

_REFRESH_TIMEOUT_SECONDS = 2.0


class KeyPoller:
    """Polls the ledger at `address` in a thread, and passes the keys to `on_change`.

    `on_change` receives the unrevoked keys. It is not called until a key has been created.

    Attributes:
        is_running: Whether the thread has completed a poll since it was started.
    """

    def __init__(self, address: str, on_change: Callable[[list[StoredKey]], None]) -> None:
        self._database, self._on_change = Database(address), on_change
        self._revision = 0
        self._success_time = self._attempt_time = 0.0
        """The start times of the last successful poll and of the last completed one."""
        self._thread: threading.Thread | None = None
        self._poll_requested = threading.Event()
        self.is_running = self._is_closing = False
        with closing(self._database):
            self._read_changes(time.monotonic())

    @property
    def is_stale(self) -> bool:
        """Whether the last successful poll is older than `MAX_STALENESS_SECONDS`."""
        return time.monotonic() - self._success_time > MAX_STALENESS_SECONDS

    async def refresh_keys(self, max_age: float = 0) -> bool:
        """Wait for a poll that began at most `max_age` seconds ago. Return whether it succeeded."""
        # Started lazily, so that each worker of a preloaded, forked app has its own thread.
        if self._thread is None:
            self._thread = threading.Thread(target=self._run_poller, name="keys", daemon=True)
            self._thread.start()
        start_time = time.monotonic()
        while self._attempt_time < start_time - max_age:
            if time.monotonic() - start_time > _REFRESH_TIMEOUT_SECONDS:
                return False
            self._poll_requested.set()
            await asyncio.sleep(0.005)
        return self._success_time >= self._attempt_time

    def close(self) -> None:
        """Stop the thread. `refresh_keys` restarts it."""
        if self._thread is not None:
            self._is_closing = True
            self._poll_requested.set()
            self._thread.join()
            self._thread, self._is_closing, self.is_running = None, False, False

    def _run_poller(self) -> None:
        with closing(self._database):
            while not self._is_closing:
                self._poll_requested.clear()
                start_time = time.monotonic()
                self._poll_with_retry(start_time)
                self._attempt_time, self.is_running = start_time, True
                if not self._is_closing:
                    self._poll_requested.wait(POLL_INTERVAL_SECONDS)

    def _poll_with_retry(self, start_time: float) -> None:
        was_available = self._success_time >= self._attempt_time
        # The first failure may only be a connection that the server has closed.
        for _ in range(2 if was_available else 1):
            try:
                self._read_changes(start_time)
                return
            except Exception as error:
                failure = error
        if was_available:
            cause = None if isinstance(failure, DatabaseError) else failure
            message = "%s. Managed keys are rejected after %g seconds"
            logger.error(message, failure, MAX_STALENESS_SECONDS, exc_info=cause)

    def _read_changes(self, start_time: float) -> None:
        revision = key_table.read_revision(self._database)
        if revision != self._revision:
            self._on_change(key_table.read_keys(self._database))
        self._revision, self._success_time = revision, start_time
