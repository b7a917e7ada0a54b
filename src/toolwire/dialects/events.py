"""Conversion of a complete reply to stream events."""

from __future__ import annotations

from collections.abc import Iterator
from copy import copy

from toolwire.conversation import (
    ArgumentsDelta,
    Call,
    Event,
    Message,
    Part,
    PartEnd,
    PartStart,
    Reasoning,
    ReasoningDelta,
    Reply,
    ServerCall,
    Text,
    TextDelta,
)


def reply_to_events(reply: Reply) -> list[Event]:
    """Return the start, one delta and the end of each part, followed by `reply`."""
    events: list[Event] = []
    for index, part in enumerate(reply.message.parts):
        events += generate_part_events(index, part, None if index else create_reply_head(reply))
    return [*events, reply]


def generate_part_events(index: int, part: Part, head: Reply | None = None) -> Iterator[Event]:
    """Yield the start, delta and end events of a complete `part`."""
    yield PartStart(index, create_empty_part(part), head)
    if text := get_streamed_text(part):
        yield get_delta_type(part)(index, text)
    yield PartEnd(index, part)


def create_reply_head(reply: Reply) -> Reply:
    """Return a copy of the metadata of `reply`, without its parts."""
    message = Message("assistant", [], reply.message.origin)
    return Reply(message, "end", reply.usage, reply.model, reply.id, copy(reply.extra))


def create_empty_part(part: Part) -> Part:
    """Return a copy of `part` in its state before the first delta."""
    empty = copy(part)
    empty.extra = copy(part.extra)
    if isinstance(empty, Text | Reasoning):
        empty.text = ""
    elif isinstance(empty, Call | ServerCall):
        empty.arguments = ""
    return empty


def get_streamed_text(part: Part) -> str:
    """Return the concatenation of the deltas of `part`."""
    if isinstance(part, Text | Reasoning):
        return part.text
    return part.arguments if isinstance(part, Call | ServerCall) else ""


def get_delta_type(part: Part) -> type[TextDelta | ReasoningDelta | ArgumentsDelta]:
    """Return the delta event class for `part`."""
    if isinstance(part, Text):
        return TextDelta
    return ReasoningDelta if isinstance(part, Reasoning) else ArgumentsDelta
