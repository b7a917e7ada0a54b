"""Stores the reasoning of a reply with tool calls, and restores it if a Chat client discards it."""

from __future__ import annotations

from collections.abc import Iterator
from secrets import token_hex

import msgspec

from toolwire._util.json import decode_json, encode_json
from toolwire.conversation import Call, Message, Origin, Part, Reasoning, Reply, Request, Text
from toolwire.database.connection import Database
from toolwire.dialects.client.message_rules import has_reasoning
from toolwire.dialects.client.request_encoder import mask_provider
from toolwire.dialects.losses import Losses
from toolwire.dialects.provenance import find_states
from toolwire.dialects.server.opaque_state import OpaqueState, restore_message
from toolwire.dialects.server.tool_mapping import is_extended_call
from toolwire.errors import ServerError
from toolwire.gateway.catalog import Route
from toolwire.gateway.signatures import restore_signatures
from toolwire.gateway.state import repository
from toolwire.gateway.state.request_state import RequestState
from toolwire.gateway.state.store import compute_alias
from toolwire.models.remote import Model

_MIN_UNIQUE_ID_LENGTH = 20
"""A shorter call ID may be a counter, which the upstream repeats in other conversations."""
_ALIAS_GRACE_SECONDS = 7 * 86400
"""An alias outlives its entry, which distinguishes expired reasoning from a reply without any."""


class ReasoningState(RequestState):
    """The state of one Chat request."""

    _user_message: Message | None = None
    _turn_start = 0
    """The index of the first message after the last user message."""
    _missing_indexes: frozenset[int] = frozenset()
    _expired_indexes: frozenset[int] = frozenset()

    async def restore_reasoning(self, request: Request, route: Route) -> None:
        """Add the stored reasoning to each message of `request` that has calls and lacks it."""
        candidates: list[tuple[int, str, Message | None]] = []
        for index, message in enumerate(request.messages):
            if message.role == "user":
                self._user_message, self._turn_start = message, index + 1
            elif message.role == "assistant":
                candidates += [
                    (index, x, self._user_message) for x in _list_call_ids(message.parts)
                ]
        if not candidates:
            return
        messages, stored = request.messages, {}
        indexes = {index for index, _, _ in candidates}
        try:
            if self._settings.store_reasoning and await self._store.has_reasoning_source(
                list(_list_source_names(route))
            ):
                incomplete = {index for index in indexes if not _has_state(messages[index])}
                aliases = {
                    self._compute_alias(call_id, user_message): index
                    for index, call_id, user_message in candidates
                    if index in incomplete
                }
                if aliases:
                    stored = await self._store.run_query(_read_reasoning, self._owner, aliases)
        except ServerError:
            pass  # The request may succeed without it. `adapt_request` names what is required.
        for index, data in stored.items():
            if data:
                states = msgspec.convert(decode_json(data), list[OpaqueState])
                messages[index] = restore_message(messages[index], states)
                self.restored_size += len(data)
        self._missing_indexes = frozenset(index for index in indexes if not stored.get(index))
        self._expired_indexes = self._missing_indexes.intersection(stored)

    def adapt_request(self, request: Request, route: Route, losses: Losses) -> None:
        """Add a loss if the model of `route` needs reasoning that could not be restored."""
        if not (self._missing_indexes and isinstance(route.model, Model)):
            return
        profile, effort = route.model.profile, request.extra.get("reasoning_effort")
        is_disabled = effort == "none" or request.extra.get("thinking") == {"type": "disabled"}
        is_required = not is_disabled and (
            profile.needs_reasoning_content or profile.placeholder_signature
        )
        has_budget = route.model.dialect == "messages" and profile.thinking == "budget" and effort
        for index in self._missing_indexes if is_required or has_budget else self._expired_indexes:
            message = request.messages[index]
            if _has_state(message) or (route.model.dialect == "chat" and has_reasoning(message)):
                continue
            if index < self._turn_start and not profile.needs_reasoning_content:
                continue
            is_first_step = index == self._turn_start and not is_disabled
            if is_required or is_first_step or index in self._expired_indexes:
                detail = "missing from history: the client discarded it, and it is not stored"
                losses.add_loss("reasoning", detail)
                return

    async def save_reply(
        self, reply: Reply, data: bytes, streamed_parts: list[Part] | None, losses: Losses
    ) -> bytes:
        """Store the reasoning of `reply` under the call IDs that the client receives."""
        message, origin = reply.message, reply.message.origin
        if not (self._settings.store_reasoning and origin and origin.provider):
            return data
        if not (_list_call_ids(message.parts) and _has_reasoning_or_signature(message)):
            return data
        if streamed_parts is None:
            calls = decode_json(data)["choices"][0]["message"].get("tool_calls") or ()
            call_ids = [call["id"] for call in calls if "id" in call]
        else:
            call_ids = _list_call_ids(streamed_parts)
        try:
            await self._insert_entry(
                f"reasoning_{token_hex(16)}",
                encode_json(_extract_states(message, origin)),
                [self._compute_alias(call_id, self._user_message) for call_id in call_ids],
                self._settings.reasoning_retention_minutes * 60,
                alias_grace_seconds=_ALIAS_GRACE_SECONDS,
            )
            await self._store.register_reasoning_source(f"{origin.provider} {origin.family}")
        except ServerError as error:
            losses.add_loss("reasoning", f"not stored for the next request. {error.message}")
        return data

    def _compute_alias(self, call_id: str, user_message: Message | None) -> str:
        is_ambiguous = len(call_id) < _MIN_UNIQUE_ID_LENGTH
        context = user_message.text if is_ambiguous and user_message else ""
        return compute_alias(self._owner, "call", call_id, context)


def _list_source_names(route: Route) -> Iterator[str]:
    for candidate in (route, *route.fallbacks):
        for deployment in candidate.deployments or [candidate]:
            if isinstance(model := deployment.model, Model):
                yield f"{model.profile.provider} {model.profile.family}"


def _list_call_ids(parts: list[Part]) -> list[str]:
    return [
        part.id if type(part) is Call else str((part.extra or {}).get("id"))
        for part in parts
        if type(part) is Call or is_extended_call(part)
    ]


def _has_state(message: Message) -> bool:
    """Return whether the client returned the gateway's opaque state or a provider's signature."""
    return bool(message.origin and message.origin.provider) or any(find_states(message))


def _has_reasoning_or_signature(message: Message) -> bool:
    return has_reasoning(message) or any(find_states(message))


def _extract_states(message: Message, origin: Origin) -> list[OpaqueState]:
    """Return the reasoning and signatures of `message` with their positions, and no content."""
    message = msgspec.convert(decode_json(encode_json(message)), Message)
    message.origin = Origin(origin.dialect)
    restore_signatures(Request(messages=[message]), None)
    origin = Origin(origin.dialect, mask_provider(origin.provider or ""), origin.family)
    states: list[OpaqueState] = []
    character_count = call_count = 0
    for part in message.parts:
        state = OpaqueState(origin, [], character_count, call_count)
        if isinstance(part, Reasoning):
            state.parts = [part]
        elif isinstance(part, Text):
            # In Responses, reasoning is valid only before the item ID that followed it.
            state.text_extra = {"item": item} if (item := (part.extra or {}).get("item")) else None
            character_count += len(part.text)
        elif isinstance(part, Call) or is_extended_call(part):
            state.call_extra = (part.extra or {}) if isinstance(part, Call) else None
            call_count += 1
        states.append(state)
    return states


def _read_reasoning(
    database: Database, owner: str, aliases: dict[str, int]
) -> dict[int, bytes | None]:
    """Return the data for each message index with a known alias, or None if it has expired."""
    entry_ids = repository.resolve_aliases(database, list(aliases))
    entries = repository.read_entries(database, owner, list(set(entry_ids.values())))
    stored: dict[int, bytes | None] = {}
    # A client may split parallel calls into messages, of which only the first gets the reasoning.
    used_ids = set()
    for alias, index in aliases.items():
        if (entry_id := entry_ids.get(alias)) and entry_id not in used_ids:
            used_ids.add(entry_id)
            stored.setdefault(index, entries.get(entry_id))
    return stored
