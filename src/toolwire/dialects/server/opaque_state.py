"""Serialization of reasoning that a client of another dialect returns, so the server is stateless.

The state is stored in the field that the client's dialect uses for opaque reasoning. It contains
the hidden parts and their positions relative to the visible parts.
"""

from __future__ import annotations

from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections import deque
from collections.abc import Sequence

import msgspec

from toolwire._util import json as json_util
from toolwire.conversation import (
    Call,
    Json,
    Message,
    Opaque,
    Origin,
    Part,
    Reasoning,
    ServerCall,
    Text,
)
from toolwire.dialects.server.tool_mapping import UPSTREAM_FIELDS_KEY, is_extended_call

_PREFIX = "toolwire.1."
ID_PREFIX = "toolu_tw1_"


class OpaqueState(msgspec.Struct, omit_defaults=True):
    """Hidden parts of a reply, and their position. The field names are a stored format."""

    origin: Origin
    parts: list[Reasoning | ServerCall | Opaque] = []
    characters: int = 0
    """The number of text characters before `parts`."""
    calls: int = 0
    """The number of calls before `parts`."""
    text_extra: Json | None = None
    call_extra: Json | None = None
    """The extra fields of the next text or call, such as its signature."""


def pack_states(states: Sequence[OpaqueState]) -> str:
    """Serialize `states` as a prefixed base64 string."""
    return _PREFIX + urlsafe_b64encode(json_util.encode_json(states)).decode()


def unpack_states(value: object) -> list[OpaqueState]:
    """Return the states in a signature, or an empty list if a provider created the signature."""
    if not isinstance(value, str) or not value.startswith(_PREFIX):
        return []
    try:
        return msgspec.convert(
            json_util.decode_json(urlsafe_b64decode(value[len(_PREFIX) :])), list[OpaqueState]
        )
    except ValueError:
        raise ValueError("its reasoning was altered, and must be returned unmodified") from None


def restore_message(message: Message, states: list[OpaqueState]) -> Message:
    """Reconstruct the provider's original assistant message from `message` and `states`."""
    if not states:
        return message
    texts = deque(part.text for part in message.parts if isinstance(part, Text))
    calls = [
        _set_upstream_fields(part, {})
        for part in message.parts
        if isinstance(part, Call) or is_extended_call(part)
    ]
    parts: list[Part] = []
    characters = call_count = 0
    text_extra = None
    for state in states:
        while texts and characters < state.characters:
            text, remaining_length = texts.popleft(), state.characters - characters
            if len(text) > remaining_length:
                texts.appendleft(text[remaining_length:])
            parts.append(Text(text[:remaining_length], extra=text_extra))
            characters, text_extra = characters + len(text[:remaining_length]), None
        parts += calls[call_count : state.calls]
        parts += state.parts
        call_count, text_extra = max(call_count, state.calls), state.text_extra or text_extra
        if state.call_extra is not None and 0 <= state.calls < len(calls):
            calls[state.calls] = _set_upstream_fields(calls[state.calls], state.call_extra)
            parts += calls[call_count : state.calls + 1]
            call_count = max(call_count, state.calls + 1)
    for text in texts:
        parts.append(Text(text, extra=text_extra))
        text_extra = None
    return Message("assistant", parts + calls[call_count:], states[0].origin)


def _set_upstream_fields(call: Part, fields: Json) -> Part:
    """Return `call` with the upstream's `fields`, and the client's fields that name its tool."""
    extra = call.extra or {}
    if not isinstance(call, Call):
        return Opaque(extra | {UPSTREAM_FIELDS_KEY: fields})
    if "namespace" in extra:
        fields = fields | {"namespace": extra["namespace"]}
    return Call(call.id, call.name, call.arguments, fields or None)


def pack_id(call_id: str) -> str:
    """Encode `call_id` for Messages. It is reversible because some models parse their IDs."""
    return ID_PREFIX + call_id.encode().hex()


def unpack_id(call_id: str) -> str:
    """Reverse `pack_id`. Other IDs are unchanged."""
    if call_id.startswith(ID_PREFIX):
        return bytes.fromhex(call_id[len(ID_PREFIX) :]).decode()
    return call_id
