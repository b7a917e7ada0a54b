"""Merging and reordering of adjacent messages that form one turn."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace

from toolwire.conversation import CallResult, Message, Part, Text


def join_turns(messages: list[Message], *roles: str) -> list[Message]:
    """Merge consecutive messages that have the same role in `roles`, without mutating them."""
    joined: list[Message] = []
    role = group = None
    for message in messages:
        if message.role != role or role not in roles:
            joined.append(message)
            role, group = message.role, None
        elif message.origin == joined[-1].origin or role == "tool":
            if group is None:
                group = joined[-1] = replace(joined[-1], parts=list(joined[-1].parts))
            is_foreign = message.origin != group.origin
            group.parts += map(_strip_result_extra, message.parts) if is_foreign else message.parts
        else:
            joined.append(message)
            group = None
    return joined


def move_results_first(turns: list[Message]) -> list[Message]:
    """Move user and system messages that precede or separate tool results after the results."""
    ordered: list[Message] = []
    deferred: list[Message] = []
    for turn in turns:
        if turn.role in ("user", "system") and ordered:
            deferred.append(turn)
            continue
        if deferred and not turn.results:
            ordered += deferred
            deferred = []
        ordered.append(turn)
    return ordered + deferred


def extract_answer(parts: Sequence[Part]) -> str | None:
    """Return the text of `parts` without Responses commentary, or None if all is commentary."""
    texts = [part for part in parts if isinstance(part, Text)]
    final = [part.text for part in texts if not _is_commentary(part)]
    return "".join(final) if final or not texts else None


def _is_commentary(text: Text) -> bool:
    item = text.extra and text.extra.get("item")
    return isinstance(item, dict) and item.get("phase") == "commentary"


def _strip_result_extra(part: Part) -> Part:
    return replace(part, extra=None) if isinstance(part, CallResult) else part
