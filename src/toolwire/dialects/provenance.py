"""The origin of signed or encrypted state in provider dicts, which have no field for it.

The dicts must stay valid for the official SDKs, so an export records origins in memory. For other
dicts, the format of the state identifies its vendor. Unidentified state is sent to no provider.
"""

from __future__ import annotations

import hashlib
import re
import threading
from collections import OrderedDict
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from toolwire.conversation import Dialect, Message, Origin

_UNKNOWN_PROVIDER = "(unknown)"
_MAX_ORIGINS = 50_000
_STATE_FIELDS = ("signature", "thought_signature", "encrypted_content", "encrypted_index")
_ENCRYPTED_TYPES = ("redacted_thinking", "reasoning.encrypted")
_ANTHROPIC_STATE = re.compile(r"[CE][A-Za-z0-9+/]{30,}={0,2}")
_OPENAI_STATE_PREFIX = "gAAAAA"
_CLOUD_CALL_PREFIXES = ("toolu_bdrk_", "toolu_vrtx_")
_OPENROUTER_FAMILIES = {"anthropic": "claude", "google": "gemini", "openai": "gpt", "xai": "grok"}

_origins: OrderedDict[bytes, Origin] = OrderedDict()
_lock = threading.Lock()


def record_origin(message: Message) -> bool:
    """Record the origin of the state in `message`. Return whether there is any to record."""
    origin = message.origin
    if origin is None or origin.provider in (None, _UNKNOWN_PROVIDER):
        return False
    digests = [_compute_digest(value) for value, _ in find_states(message)]
    with _lock:
        for digest in digests:
            _origins[digest] = origin
            _origins.move_to_end(digest)
        while len(_origins) > _MAX_ORIGINS:
            _origins.popitem(last=False)
    return bool(digests)


def restore_origin(message: Message) -> Message:
    """Return `message` with the origin of its state, if it has state and no provider."""
    if message.origin is None or message.origin.provider is not None:
        return message
    dialect = message.origin.dialect
    is_cloud = any(call.id.startswith(_CLOUD_CALL_PREFIXES) for call in message.calls)
    origins = {
        _origins.get(_compute_digest(value))
        or (None if is_cloud else _infer_origin(dialect, value, block))
        for value, block in find_states(message)
    }
    if not origins:
        return message
    origin = origins.pop()
    if origins or origin is None or origin.dialect != dialect:
        origin = Origin(dialect, _UNKNOWN_PROVIDER)
    return replace(message, origin=origin)


def _infer_origin(dialect: Dialect, value: str, block: dict[str, Any]) -> Origin | None:
    if dialect == "messages":
        return Origin(dialect, "anthropic", "claude") if _ANTHROPIC_STATE.fullmatch(value) else None
    if dialect == "responses":
        return Origin(dialect, "openai", "gpt") if value.startswith(_OPENAI_STATE_PREFIX) else None
    if "thought_signature" in block:
        return Origin(dialect, "gemini", "gemini")
    family = _OPENROUTER_FAMILIES.get(str(block.get("format")).partition("-")[0])
    return Origin(dialect, "openrouter", family) if family else None


def find_states(message: Message) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each signature or ciphertext of an assistant message, with the object that has it."""
    if message.role != "assistant":
        return
    pending: list[Any] = [message.extra, *(part.extra for part in message.parts)]
    while pending:
        value = pending.pop()
        if isinstance(value, list):
            pending += value
        elif isinstance(value, dict):
            names = ("data",) if value.get("type") in _ENCRYPTED_TYPES else _STATE_FIELDS
            for name in names:
                if (state := value.get(name)) and isinstance(state, str):
                    yield state, value
            pending += value.values()


def _compute_digest(state: str) -> bytes:
    return hashlib.sha256(state.encode(errors="replace")).digest()
