"""The hooks through which stored state takes part in one request."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence

from toolwire._util.clock import get_timestamp
from toolwire.conversation import Event, Part, Reply, Request
from toolwire.dialects.losses import Losses
from toolwire.errors import ServerError
from toolwire.gateway.catalog import Route
from toolwire.gateway.config import StateSettings
from toolwire.gateway.state import repository
from toolwire.gateway.state.store import StateStore


class RequestState(ABC):
    """The stored state of one request by the key whose ID is `owner`.

    Attributes:
        restored_size: The bytes of input that the request has in addition to its body.
    """

    restored_size = 0

    def __init__(self, store: StateStore, settings: StateSettings, owner: str) -> None:
        self._store, self._settings, self._owner = store, settings, owner

    @abstractmethod
    def adapt_request(self, request: Request, route: Route, losses: Losses) -> None:
        """Modify `request`, a shallow copy for one attempt on `route`."""

    def adapt_events(self, events: list[Event]) -> list[Event]:
        """Return `events` as the client's encoder should receive them."""
        return events

    @abstractmethod
    async def save_reply(
        self, reply: Reply, data: bytes, streamed_parts: list[Part] | None, losses: Losses
    ) -> bytes:
        """Store what later requests need, and return the body or last chunk to send for `data`."""

    async def _insert_entry(
        self,
        entry_id: str,
        data: bytes,
        aliases: Sequence[str],
        retention_seconds: float,
        parent_id: str | None = None,
        alias_grace_seconds: float = 0,
    ) -> None:
        max_bytes = int(self._settings.max_megabytes_per_key * 2**20)
        if len(data) > max_bytes:
            raise ServerError(f"Its size of {len(data)} bytes exceeds the limit of {max_bytes}.")
        now = get_timestamp()
        expires = now + int(retention_seconds * 1000)
        entry = repository.Entry(entry_id, self._owner, parent_id, now, expires, data)
        alias_expiry = expires + int(alias_grace_seconds * 1000)
        await self._store.run_query(
            repository.insert_entry, entry, aliases, alias_expiry, max_bytes
        )
