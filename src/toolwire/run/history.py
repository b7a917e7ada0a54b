"""Pairs every call of a history with exactly one truthful result."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from toolwire.conversation import Call, CallResult, Message, Origin, Part, Text
from toolwire.dialects.media import ERROR_PREFIX
from toolwire.execution.results import IN_DOUBT, NOT_RUN, create_unknown_result
from toolwire.run.fingerprints import compute_fingerprint, freeze_arguments

# Stored histories are parsed by this text.
PAUSED = "The run is paused for a decision."

_REFERENCE = re.compile(r"\(ref ([0-9a-z-]+)\)(?: \(check ([0-9a-f]+)-([0-9]{1,9})\))?")
_CHECK_LENGTH = 16


class Reference(NamedTuple):
    """What a placeholder carries to a run that has only the history.

    Attributes:
        idempotency_key: The call's random key, on which its approval is claimed.
        start_count: How often the call has been started.
        is_altered: Whether the call differs from the one that the placeholder was made for.
    """

    idempotency_key: str
    start_count: int
    is_altered: bool


def format_reference(
    call: Call, idempotency_key: str, start_count: int, child_entries: tuple[str, ...]
) -> str:
    """Return the text that `parse_reference` reads."""
    check = _compute_check(call, idempotency_key, child_entries)
    return f"(ref {idempotency_key}) (check {check}-{start_count})"


def parse_reference(call: Call, placeholder: CallResult) -> Reference | None:
    """Return the reference in the `placeholder` of `call`. Those of 0.1.0 have no check."""
    match = _REFERENCE.search(placeholder.text)
    if match is None:
        return None
    key, check, start_count = match.groups()
    is_altered = check is not None and check != _compute_check(call, key, placeholder.child_entries)
    return Reference(key, int(start_count or placeholder.outcome == "unknown"), is_altered)


def _compute_check(call: Call, idempotency_key: str, child_entries: tuple[str, ...]) -> str:
    arguments = freeze_arguments(call.arguments)
    return compute_fingerprint(idempotency_key, call.name, arguments, *child_entries)[
        :_CHECK_LENGTH
    ]


def is_paused(result: CallResult) -> bool:
    """Return whether `result` is the placeholder of a pending call."""
    prefixes = (f"{NOT_RUN} {PAUSED}", f"{IN_DOUBT} {PAUSED}")
    return result.outcome != "ran" and result.text.removeprefix(ERROR_PREFIX).startswith(prefixes)


def repair_history(messages: Iterable[Message]) -> list[Message]:
    """Return a history that providers accept: each turn's results follow it, in call order.

    A call without a result gets "outcome unknown". A result without a call becomes user text.
    """
    turns = [_Turn(None)]
    unanswered: dict[str, deque[_Slot]] = {}
    for message in messages:
        if message.role == "assistant":
            turns.append(turn := _Turn(message))
            unanswered |= {call.id: deque() for call in message.calls}
            for index, call in enumerate(message.calls):
                unanswered[call.id].append((turn, index))
        elif not message.results:
            turns[-1].other_messages.append(message)
        elif rest := [p for p in message.parts if not _assign_result(p, message, unanswered)]:
            parts = list(map(_convert_to_user_part, rest))
            turns[-1].other_messages.append(Message("user", parts, message.origin))
    return [message for turn in turns for message in turn.list_messages()]


class _Turn:
    def __init__(self, reply: Message | None) -> None:
        self.reply = reply
        self.results: list[Part] = list(map(create_unknown_result, reply.calls if reply else ()))
        self.origin: Origin | None = None
        self.other_messages: list[Message] = []

    def list_messages(self) -> list[Message]:
        results = [Message("tool", self.results, self.origin)] if self.results else []
        return [*filter(None, [self.reply]), *results, *self.other_messages]


_Slot = tuple[_Turn, int]


def _assign_result(part: Part, message: Message, unanswered: dict[str, deque[_Slot]]) -> bool:
    """Assign `part` to the latest unanswered call with its ID, and return whether there is one."""
    if not (isinstance(part, CallResult) and unanswered.get(part.call_id)):
        return False
    turn, index = unanswered[part.call_id].popleft()
    turn.results[index], turn.origin = _restore_outcome(part), turn.origin or message.origin
    return True


def _restore_outcome(result: CallResult) -> CallResult:
    """Provider formats have no outcome field, and some have no error flag either."""
    if result.outcome == "ran" and (result.is_error or result.text.startswith(ERROR_PREFIX)):
        text = result.text.removeprefix(ERROR_PREFIX)
        if text.startswith(IN_DOUBT):
            return replace(result, is_error=True, outcome="unknown")
        if text.startswith(NOT_RUN):
            return replace(result, is_error=True, outcome="not_started")
    return result


def _convert_to_user_part(part: Part) -> Part:
    return Text(f"An earlier tool result: {part.text}") if isinstance(part, CallResult) else part
