"""Stateful Responses: expands a request's stored history, and stores its response."""

from __future__ import annotations

from secrets import token_hex
from typing import Any

from msgspec.structs import replace

from toolwire._util.json import decode_json, encode_json
from toolwire.conversation import (
    Event,
    Json,
    Message,
    Part,
    PartEnd,
    PartStart,
    Reasoning,
    Reply,
    Request,
)
from toolwire.dialects.client.request_encoder import mask_provider
from toolwire.dialects.fields import DECODE_ERRORS, decode_object
from toolwire.dialects.losses import Losses
from toolwire.dialects.responses.server import decode_request
from toolwire.errors import BadRequestError, ServerError, UsageError
from toolwire.gateway.catalog import Route
from toolwire.gateway.signatures import restore_signatures
from toolwire.gateway.state import history
from toolwire.gateway.state.request_state import RequestState
from toolwire.gateway.state.store import compute_alias
from toolwire.models.remote import Model

_ENCRYPTED_REASONING = "reasoning.encrypted_content"
_MIN_UNIQUE_ID_LENGTH = 20
"""A shorter item ID may be a counter, which the upstream repeats in other responses."""
_ID_SEPARATOR = "_tw1_"
_DATA_PREFIX = b"\ndata: "


def create_storage_disabled_error() -> BadRequestError:
    """Return the error for a request that needs a stored response while storage is off."""
    return BadRequestError(
        "This gateway does not store responses, so previous_response_id, item_reference and "
        "retrieval are unavailable. Send `store: false` and the full history in each request.",
        code="unsupported_parameter",
    )


class ResponseState(RequestState):
    """The state of one Responses request.

    Attributes:
        is_stored: Whether the response will be stored.
    """

    is_stored = _is_native = _has_head = False
    _previous_id: str | None = None
    _source: Json | None = None

    async def decode_request(self, body: bytes) -> Request:
        """Decode `body`, with its stored history in place of its references."""
        try:
            request = decode_request(body)
        except UsageError:
            if not self._parse_references(body):
                raise
            request = await self._expand_request(body)
        else:
            if self._should_store(request) and _has_reasoning_without_state(request):
                self._parse_references(body)
                request = await self._expand_request(body)
        self.is_stored = self._should_store(request)
        if self.is_stored:
            self._body = body
            self._response_id = f"resp_{token_hex(24)}"
        if _ID_SEPARATOR.encode() in body or self._source:
            _restore_reasoning_ids(request)
        return request

    def adapt_request(self, request: Request, route: Route, losses: Losses) -> None:
        """Request self-contained output, since another deployment may serve the next turn."""
        if not self.is_stored:
            return
        self._has_head = False
        model, included = route.model, request.extra.get("include") or []
        if not (isinstance(model, Model) and model.dialect == "responses"):
            request.extra = {name: x for name, x in request.extra.items() if name != "store"}
        elif model.profile.encrypts_reasoning and isinstance(included, list):
            if _ENCRYPTED_REASONING not in included:
                included = [*included, _ENCRYPTED_REASONING]
            request.extra = request.extra | {"store": False, "include": included}

    def adapt_events(self, events: list[Event]) -> list[Event]:
        """Give the response and its items unique IDs."""
        if not self.is_stored:
            return events
        return [
            self._assign_ids(event) if type(event) in (PartStart, PartEnd, Reply) else event
            for event in events
        ]

    async def save_reply(
        self, reply: Reply, data: bytes, streamed_parts: list[Part] | None, losses: Losses
    ) -> bytes:
        """Store the response in `data`. If that fails, it is still sent, with `store: false`."""
        if not (self.is_stored or self._previous_id):
            return data
        start = 0 if streamed_parts is None else data.rindex(_DATA_PREFIX) + len(_DATA_PREFIX)
        value = decode_json(data[start:])
        response = value if streamed_parts is None else value.get("response")
        if not response or response.get("status") == "failed":
            return data
        response |= {"previous_response_id": self._previous_id, "store": self.is_stored}
        if self.is_stored:
            try:
                await self._save_response(response, reply)
            except ServerError as error:
                response["store"] = False
                losses.add_loss("store", f"the response was not stored. {error.message}")
        return data[:start] + encode_json(value) + (b"" if streamed_parts is None else b"\n\n")

    def _should_store(self, request: Request) -> bool:
        store = request.extra.get("store")
        if store is not None and type(store) is not bool:
            raise UsageError('Invalid request: "store" must be true or false.')
        return store is not False and self._settings.store_responses

    def _parse_references(self, body: bytes) -> bool:
        """Parse `body`, and return whether it refers to stored state."""
        try:
            self._source = source = decode_object(body)
        except DECODE_ERRORS:
            return False
        items = source.get("input")
        return bool(source.get("previous_response_id")) or (
            type(items) is list and any(type(x) is dict and history.is_reference(x) for x in items)
        )

    async def _expand_request(self, body: bytes) -> Request:
        if not self._settings.store_responses:
            raise create_storage_disabled_error()
        source = dict(self._source or {})
        self._previous_id = source.pop("previous_response_id", None) or None
        if not isinstance(self._previous_id, str | None):
            raise UsageError('Invalid request: "previous_response_id" must be a string.')
        own_items = history.normalize_input(source.get("input"))
        items, origins = await self._store.run_query(
            history.expand_history, self._owner, self._previous_id, own_items
        )
        expanded_body = encode_json(source | {"input": items})
        history.check_history_size(len(expanded_body))
        self.restored_size = max(0, len(expanded_body) - len(body))
        request = decode_request(expanded_body)
        restore_signatures(request, None)
        for message in request.messages:
            if message.role == "assistant" and message.origin:
                item_ids = (str(_get_item_fields(part).get("id")) for part in message.parts)
                message.origin = next(filter(None, map(origins.get, item_ids)), message.origin)
        return request

    async def _save_response(self, response: Json, reply: Reply) -> None:
        source = self._source or decode_object(self._body)
        response |= {name: source[name] for name in ("instructions", "metadata") if name in source}
        origin = reply.message.origin
        if origin and origin.dialect == "responses" and origin.provider:
            origin = replace(origin, provider=mask_provider(origin.provider))
        else:
            origin = None  # The opaque state of a translated reply has its origin.
        items = history.normalize_input(source.get("input"))
        await self._insert_entry(
            response["id"],
            encode_json(history.StoredResponse(items, response, origin)),
            [compute_alias(self._owner, "item", x["id"]) for x in response["output"] if "id" in x],
            self._settings.response_retention_days * 86400,
            self._previous_id,
        )

    def _assign_ids(self, event: Any) -> Any:
        if type(event) is PartStart:
            head = event.head
            if head is None and not self._has_head:  # A local or custom model may send none.
                head = Reply(Message("assistant", []))
            if head:
                head, self._has_head = self._assign_ids(head), True
            return PartStart(event.index, self._assign_item_id(event.part), head)
        if type(event) is PartEnd:
            return PartEnd(event.index, self._assign_item_id(event.part))
        origin = event.message.origin
        self._is_native = origin is None or origin.dialect == "responses"
        message = replace(event.message, parts=list(map(self._assign_item_id, event.message.parts)))
        fields = {"id": self._response_id, "previous_response_id": self._previous_id, "store": True}
        extra = (event.extra or {}) | fields
        return replace(event, id=self._response_id, message=message, extra=extra)

    def _assign_item_id(self, part: Part) -> Part:
        item_id = _get_item_fields(part).get("id")
        if not (self._is_native and type(item_id) is str and len(item_id) < _MIN_UNIQUE_ID_LENGTH):
            return part
        extra, fields = (
            part.extra or {},
            {"id": f"{item_id}{_ID_SEPARATOR}{self._response_id[-16:]}"},
        )
        if "item" in extra:
            fields = {"item": extra["item"] | fields}
        return replace(part, extra=extra | fields)


def _get_item_fields(part: Part) -> Json:
    extra = part.extra or {}
    return extra["item"] if type(extra.get("item")) is dict else extra


def _has_reasoning_without_state(request: Request) -> bool:
    return any(
        type(part) is Reasoning and part.extra and not part.extra.get("encrypted_content")
        for message in request.messages
        if message.origin and message.origin.provider is None
        for part in message.parts
    )


def _restore_reasoning_ids(request: Request) -> None:
    """Remove the suffix from reasoning IDs, since encrypted content may be bound to its ID."""
    for message in request.messages:
        for part in message.parts:
            if type(part) is Reasoning and part.extra and type(part.extra.get("id")) is str:
                part.extra["id"] = part.extra["id"].partition(_ID_SEPARATOR)[0]
