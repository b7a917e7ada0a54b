"""Keeps signatures with their provider when several providers serve a model in one dialect.

Such replies pass through untranslated, so nothing else says which provider signed them. A signature
from any provider but the model's first gets a prefix, which is removed when the client returns it.
"""

from __future__ import annotations

import re
from collections.abc import Iterable

from toolwire.conversation import Event, Message, Origin, Reply, Request
from toolwire.dialects.client.request_encoder import mask_provider
from toolwire.dialects.provenance import find_states

TAG_PREFIX = "toolwire-origin.1."

_TAG = re.compile(re.escape(TAG_PREFIX) + r"([^~]*)~")


def may_contain_tags(body: bytes) -> bool:
    """Return whether `body` may have a tagged signature. The one-byte search is much faster."""
    return b"~" in body and TAG_PREFIX.encode() in body


def tag_signatures(events: Iterable[Event], provider: str) -> None:
    """Prefix each signature in `events` with `provider`, in place."""
    tag = f"{TAG_PREFIX}{mask_provider(provider)}~"
    for event in events:
        if isinstance(event, Reply):
            message = event.message
        elif part := getattr(event, "part", None):
            message = Message("assistant", [part])
        else:
            continue
        for state, container in find_states(message):
            if not state.startswith(TAG_PREFIX):
                _replace_value(container, state, tag + state)


def restore_signatures(request: Request, default_provider: str | None) -> None:
    """Remove the tags from the history of `request`, and set the origin of each signed message."""
    for message in request.messages:
        if message.origin is None or message.origin.provider is not None:
            continue
        provider = None
        for state, container in find_states(message):
            if match := _TAG.match(state):
                _replace_value(container, state, state[match.end() :])
            provider = match[1] if match else provider or default_provider
        if provider:
            message.origin = Origin(message.origin.dialect, provider)


def _replace_value(container: dict[str, object], old_value: str, new_value: str) -> None:
    container.update({name: new_value for name, value in container.items() if value is old_value})
