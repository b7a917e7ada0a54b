"""What a run writes: its record, if it has one, and the claims on its calls."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

from toolwire.errors import StoreError
from toolwire.run.claims import Claim, ClaimOutcome
from toolwire.run.entries import CallEnded, Entry
from toolwire.run.message_review import MessageReview
from toolwire.run.record import RunRecord
from toolwire.run.redaction import RedactionQueue, redact_ended

if TYPE_CHECKING:
    from toolwire.run.store.store import RunStore


class Persistence:
    """The methods that write are blocking. A run that needs no claim never loads the store.

    Args:
        record: The run's journal or stored run.
        store: Where claims go. None is the default store.
    """

    def __init__(self, record: RunRecord | None, store: RunStore | str | None) -> None:
        self.record = record
        self.queue: RedactionQueue | None = None
        """Set if a hook must see new messages before they are written."""
        self._store_setting = store
        self._settlements: deque[tuple[Claim, CallEnded | None, Collection[str]]] = deque()

    @cached_property
    def _store(self) -> RunStore:
        from toolwire.run.store.store import resolve_store

        return resolve_store(self._store_setting)

    @property
    def run_id(self) -> str | None:
        """The run's name in its store."""
        return self.record.run_id if self.record else None

    @property
    def is_active(self) -> bool:
        """Whether there is anything to write or release."""
        return bool(self.record or self._settlements)

    @property
    def has_changes(self) -> bool:
        """Whether there is anything to write."""
        return bool(self._settlements or (self.record and self.record.buffer))

    @property
    def has_queued_entries(self) -> bool:
        """Whether entries wait for `release_entries`."""
        return bool(self.queue and self.queue.entries)

    def append_entries(self, entries: list[Entry], secrets: Collection[str]) -> None:
        """Buffer `entries` in the record, unless they must wait for `release_entries`."""
        assert self.record is not None
        self.record.append_entries(
            self.queue.filter_entries(entries) if self.queue else entries, secrets
        )

    def release_entries(self, review: MessageReview | None, secrets: Collection[str]) -> None:
        """Buffer the queued entries, with their content as in `review`."""
        if self.queue and self.queue.entries and self.record:
            self.record.append_entries(self.queue.release_entries(review), secrets)

    def acquire_claim(self, claim: Claim, is_needed: Callable[[], bool]) -> ClaimOutcome:
        """Take `claim`, waiting for another run's call while `is_needed` returns True."""
        from toolwire.run.store.claims import acquire_claim

        return acquire_claim(
            self._store.backend, claim._replace(run_id=self.run_id or ""), is_needed
        )

    def add_settlements(
        self, settlements: Iterable[tuple[Claim, CallEnded | None]], secrets: Collection[str]
    ) -> None:
        """Queue the outcomes of claimed calls."""
        for claim, ended in settlements:
            if self.queue and ended:  # Other runs wait for this, so it cannot be queued.
                ended = redact_ended(ended, None)
            self._settlements.append((claim._replace(run_id=self.run_id or ""), ended, secrets))

    def save_changes(self, is_durable: bool) -> None:
        """Write the queued outcomes and entries."""
        while self._settlements:
            from toolwire.run.store.claims import settle_claim

            # An unsettled claim has an unknown outcome, which is safe, and the result is not lost.
            with suppress(StoreError, IndexError):
                settle_claim(self._store.backend, *self._settlements.popleft())
        if self.record:
            self.record.flush(is_durable)

    def save_and_close(self) -> None:
        """Write everything durably, and release the record."""
        try:
            self.save_changes(is_durable=True)
        finally:
            if self.record:
                self.record.close()
