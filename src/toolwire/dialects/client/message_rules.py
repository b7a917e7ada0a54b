"""Rewrites of a history that a model would reject. The caller's messages are not modified."""

from __future__ import annotations

from msgspec.structs import replace

from toolwire.conversation import (
    Dialect,
    Message,
    Opaque,
    Part,
    Reasoning,
    Request,
    ServerCall,
    Text,
)
from toolwire.dialects.losses import Losses
from toolwire.dialects.profile import Profile

_BILLING_HEADER = "x-anthropic-billing-header:"


def adapt_messages(
    request: Request, dialect: Dialect, profile: Profile, losses: Losses
) -> list[Message]:
    """Return the messages of `request` in a form that `profile` accepts."""
    messages = request.messages
    is_claude = dialect == "messages" and (
        profile.provider == "anthropic" or profile.family == "claude"
    )
    if request.dialect and not is_claude:
        messages = remove_billing_header(messages, losses)
    if profile.needs_leading_system:
        messages = _merge_system_messages(messages, losses)
    # The Messages encoder always merges turns.
    if profile.needs_alternating_roles and dialect != "messages":
        messages = _merge_repeated_roles(messages, losses)
    return messages


def remove_billing_header(messages: list[Message], losses: Losses) -> list[Message]:
    """Remove Claude Code's first system line, which differs in each request and defeats caches."""
    if not (messages and messages[0].role == "system" and messages[0].parts):
        return messages
    first, *rest = messages[0].parts
    if not (isinstance(first, Text) and first.text.startswith(_BILLING_HEADER)):
        return messages
    losses.add_loss("billing_header", "removed from the system prompt: only Anthropic reads it")
    if text := first.text.partition("\n")[2].lstrip("\r\n"):
        rest.insert(0, replace(first, text=text))
    return [replace(messages[0], parts=rest), *messages[1:]] if rest else messages[1:]


def has_reasoning(message: Message) -> bool:
    """Return whether `message` has a `Reasoning` part."""
    return any(type(part) is Reasoning for part in message.parts)


def remove_reasoning(messages: list[Message], message_count: int) -> list[Message]:
    """Remove the reasoning from the first `message_count` messages."""
    return [
        replace(message, parts=[part for part in message.parts if type(part) is not Reasoning])
        if index < message_count and has_reasoning(message)
        else message
        for index, message in enumerate(messages)
    ]


def _merge_system_messages(messages: list[Message], losses: Losses) -> list[Message]:
    """Merge the leading system messages, and convert later ones to user messages."""
    adapted: list[Message] = []
    for message in messages:
        if message.role != "system":
            adapted.append(message)
            continue
        if message.extra and "role" in message.extra:
            losses.add_loss("developer_role", "sent as a system message")
            message = replace(message, extra=None)
        if not adapted:
            adapted.append(message)
        elif adapted[-1].role == "system":
            adapted[-1] = _merge_messages(adapted[-1], message, losses)
        else:
            losses.add_loss(
                "system", "a system message within the history was sent as a user message"
            )
            adapted.append(replace(message, role="user"))
    return adapted


def _merge_repeated_roles(messages: list[Message], losses: Losses) -> list[Message]:
    adapted: list[Message] = []
    for message in messages:
        if adapted and message.role == adapted[-1].role != "tool":
            adapted[-1] = _merge_messages(adapted[-1], message, losses)
        else:
            adapted.append(message)
    return adapted


def _merge_messages(first: Message, second: Message, losses: Losses) -> Message:
    losses.add_loss("order", "consecutive messages with one role were merged")
    losses.add_dropped_fields(second.extra or {}, "a message")
    parts: list[Part] = []
    for message in (first, second):
        for part in message.parts:
            if isinstance(part, Text) and parts and isinstance(previous := parts[-1], Text):
                losses.add_dropped_fields((previous.extra or {}) | (part.extra or {}), "a text")
                parts[-1] = Text(f"{previous.text}\n\n{part.text}")
            elif message.origin == first.origin or not part.extra:
                parts.append(part)
            elif isinstance(part, Reasoning | ServerCall | Opaque):
                losses.add_dropped_part(part, "dropped from a merged message")
            else:
                losses.add_dropped_fields(part.extra, "a merged message")
                parts.append(replace(part, extra=None))
    return replace(first, parts=parts)
