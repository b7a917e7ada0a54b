"""Renews a worker's holds, and settles the holds of dead workers as estimated spend."""

from __future__ import annotations

import logging
import os
import time

from toolwire.database.connection import Database
from toolwire.gateway.ledger import repository
from toolwire.gateway.ledger.repository import ABANDONED, UsageRecord

logger = logging.getLogger("toolwire.gateway")

HEARTBEAT_INTERVAL_SECONDS = 3.0
WORKER_TIMEOUT_SECONDS = 30.0

_HEARTBEATS = "SELECT worker, max(heartbeat) FROM toolwire_holds WHERE worker <> '' GROUP BY worker"
"""Holds from schema version 1 have no worker, so they cannot be known to be abandoned."""


class HoldMonitor:
    """One worker's view of all workers' heartbeats.

    A worker is dead once this one has observed the same heartbeat for `WORKER_TIMEOUT_SECONDS`.
    No timestamps of different machines are compared, so clock skew has no effect.
    """

    def __init__(self) -> None:
        self.worker_id = os.urandom(12).hex()
        self._first_seen: dict[tuple[str, int], float] = {}
        self._last_check = 0.0

    def reset_observations(self) -> None:
        """Restart the timeouts. During a database outage, live workers cannot renew either."""
        self._first_seen = {}

    def check_holds(self, database: Database) -> None:
        """Renew this worker's holds and settle those of dead workers, if a check is due."""
        if time.monotonic() - self._last_check < HEARTBEAT_INTERVAL_SECONDS:
            return
        heartbeats = database.execute(_HEARTBEATS)
        now = time.monotonic()
        if now - self._last_check > WORKER_TIMEOUT_SECONDS / 2:
            self.reset_observations()  # The machine was suspended, or the database stalled.
        self._last_check = now
        self._first_seen = {row: self._first_seen.get(row, now) for row in heartbeats}
        expired = {
            row
            for row, first_seen in self._first_seen.items()
            if now - first_seen >= WORKER_TIMEOUT_SECONDS
        }
        if not expired and self.worker_id not in dict(heartbeats):
            return
        with database.begin_write():
            database.execute(
                "UPDATE toolwire_holds SET heartbeat = ? WHERE worker = ?",
                [time.time_ns(), self.worker_id],
            )
            # Read again under the lock, since a worker may have renewed or settled them.
            for worker_id, _ in expired and expired.intersection(database.execute(_HEARTBEATS)):
                _settle_holds(database, worker_id)


def _settle_holds(database: Database, worker_id: str) -> None:
    rows = database.execute(
        "SELECT time, id, key, model, amount, team FROM toolwire_holds WHERE worker = ?",
        [worker_id],
    )
    records = [
        UsageRecord(start, request_id, key, model, ABANDONED, 0, cost=cost, estimated=1, team=team)
        for start, request_id, key, model, cost, team in rows
    ]
    repository.write_records(database, records, [record.id for record in records])
    logger.warning("%d holds of a dead worker were settled as estimated spend", len(records))
