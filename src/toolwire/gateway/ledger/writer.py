"""The ledger's writer thread, which batches writes and keeps them off the event loop."""

from __future__ import annotations

import asyncio
import atexit
import logging
import threading
from collections import deque
from contextlib import closing, suppress

from toolwire.database.connection import Database, DatabaseError
from toolwire.database.migrations import migrate_schema
from toolwire.errors import ProviderError, ServerError
from toolwire.gateway.ledger import holds, repository
from toolwire.gateway.ledger.repository import QuotaRequest, UsageRecord
from toolwire.gateway.ledger.schema import SCHEMA

logger = logging.getLogger("toolwire.gateway")

BATCH_INTERVAL_SECONDS = 0.05
MAX_PENDING_RECORDS = 200_000

_QuotaFuture = asyncio.Future[ProviderError | None]


class Ledger:
    """Writes usage records and reserves quota in the database at `address`.

    Attributes:
        is_failing: Whether the last write failed.
        team_caps: The monthly cap in nanodollars of each team that has one.
    """

    def __init__(self, address: str) -> None:
        self._database = Database(address)
        with closing(self._database):
            migrate_schema(self._database, SCHEMA)
        self._record_queue: deque[tuple[UsageRecord, bool]] = deque()
        self._quota_queue: deque[tuple[QuotaRequest, _QuotaFuture]] = deque()
        self._pending_records: list[UsageRecord] = []
        self._pending_hold_ids: list[str] = []
        self._has_work = threading.Event()
        self._flush_requested = threading.Event()
        self._thread: threading.Thread | None = None
        self._is_closing = self._is_commit_unknown = False
        self.is_failing = False
        self.team_caps: dict[str, int] = {}

    def enqueue_record(self, record: UsageRecord, has_hold: bool) -> None:
        """Queue `record` for the next batch, which also releases its hold if `has_hold`."""
        self._record_queue.append((record, has_hold))
        if not self._has_work.is_set():
            self._notify_writer()

    async def reserve_quota(self, quota_request: QuotaRequest) -> None:
        """Return once `quota_request` is committed, or raise the error that rejects it."""
        future: _QuotaFuture = asyncio.get_running_loop().create_future()
        self._quota_queue.append((quota_request, future))
        self._flush_requested.set()
        self._notify_writer()
        if rejection := await future:
            raise rejection

    def close(self) -> None:
        """Flush the queues and stop the thread. It restarts if the ledger is used again."""
        if self._thread is not None:
            self._is_closing = True
            self._flush_requested.set()
            self._has_work.set()
            self._thread.join()
            self._thread, self._is_closing = None, False
            self._has_work.clear()
            atexit.unregister(self.close)

    def start_writer(self) -> None:
        """Start the thread, which also settles dead workers' holds, unless it is running."""
        # Started lazily, so that each worker of a preloaded, forked app has its own thread.
        if self._thread is None:
            self._hold_monitor = holds.HoldMonitor()
            self._thread = threading.Thread(target=self._run_writer, name="ledger", daemon=True)
            self._thread.start()
            atexit.register(self.close)

    def _notify_writer(self) -> None:
        self._has_work.set()
        self.start_writer()

    def _check_holds(self) -> None:
        try:
            self._hold_monitor.check_holds(self._database)
        except Exception as error:
            self._hold_monitor.reset_observations()
            if not isinstance(error, DatabaseError):  # The key poller reports an outage.
                logger.exception("The holds could not be checked")

    def _run_writer(self) -> None:
        with closing(self._database):
            while not self._is_closing:
                self._has_work.wait(1 if self.is_failing else holds.HEARTBEAT_INTERVAL_SECONDS)
                self._flush_requested.wait(BATCH_INTERVAL_SECONDS)
                self._has_work.clear()
                self._flush_requested.clear()
                self._flush_queues()
                if self.is_failing:
                    self._hold_monitor.reset_observations()
                else:
                    self._check_holds()
            self._flush_queues()
        if self._pending_records:
            logger.error(
                "%d requests could not be written to the ledger", len(self._pending_records)
            )

    def _flush_queues(self) -> None:
        # Records are dequeued first: an aborted request cancels its quota request before it queues
        # its record, so a hold is never created after the record that releases it.
        for _ in range(len(self._record_queue)):
            record, has_hold = self._record_queue.popleft()
            self._pending_records.append(record)
            if has_hold:
                self._pending_hold_ids.append(record.id)
        waiters = [self._quota_queue.popleft() for _ in range(len(self._quota_queue))]
        waiters = [
            (quota_request, future) for quota_request, future in waiters if not future.cancelled()
        ]
        if not (self._pending_records or waiters or self.is_failing):
            return
        rejections = self._write_with_retry([quota_request for quota_request, _ in waiters])
        for (_, future), rejection in zip(waiters, rejections, strict=True):
            with suppress(RuntimeError):  # Its event loop has closed.
                future.get_loop().call_soon_threadsafe(_resolve_future, future, rejection)

    def _write_with_retry(self, quota_requests: list[QuotaRequest]) -> list[ProviderError | None]:
        # The first failure may only be a connection that the server closed while it was idle.
        for _ in range(1 if self.is_failing else 2):
            try:
                return self._commit_batch(quota_requests)
            except Exception as error:
                self._is_commit_unknown, failure = True, error
        if not self.is_failing:
            cause = None if isinstance(failure, DatabaseError) else failure
            logger.error(
                "%s. Records are queued, and keys with limits are rejected", failure, exc_info=cause
            )
        self.is_failing = True
        if (excess_count := len(self._pending_records) - MAX_PENDING_RECORDS) > 0:
            logger.error("%d requests were dropped from the ledger's queue", excess_count)
            del self._pending_records[:excess_count]
        message = "The ledger cannot be reached, so this key's limits cannot be checked."
        return [ServerError(message, status=503, code="ledger_unavailable") for _ in quota_requests]

    def _commit_batch(self, quota_requests: list[QuotaRequest]) -> list[ProviderError | None]:
        with self._database.begin_write():
            if self._is_commit_unknown and self._pending_records:
                self._pending_records = repository.filter_unwritten_records(
                    self._database, self._pending_records
                )
            repository.write_records(self._database, self._pending_records, self._pending_hold_ids)
            rejections = repository.reserve_quota(
                self._database, quota_requests, self.team_caps, self._hold_monitor.worker_id
            )
        if self.is_failing:
            logger.warning("The ledger is available again")
        self._pending_records, self._pending_hold_ids = [], []
        self.is_failing = self._is_commit_unknown = False
        return rejections


def _resolve_future(future: _QuotaFuture, rejection: ProviderError | None) -> None:
    if not future.done():
        future.set_result(rejection)
