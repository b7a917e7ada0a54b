"""A sequence of turns, of which each request consumes one."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from typing import Any, Literal

from msgspec.structs import replace

from toolwire._util import json as json_util
from toolwire.conversation import (
    ArgumentsDelta,
    Call,
    Event,
    Message,
    NamedTool,
    Part,
    ReasoningDelta,
    Reply,
    Request,
    Text,
    TextDelta,
    Usage,
)
from toolwire.dialects import reply_to_events
from toolwire.errors import BadRequestError
from toolwire.testing.turns import Fault, RawResponse, Turn

ForcingMode = Literal["honour", "ignore", "refuse"]

_INPUT_TOKENS_PER_MESSAGE = 10
_CHARS_PER_TOKEN = 4
"""The length of a simulated token, and of a stream delta."""


class ScriptError(AssertionError):
    """The script has no turn for a request, or a turn is invalid."""


def call(name: str, /, **arguments: Any) -> Call:
    """Create a tool call for a script.

    Args:
        name: The tool name.
        **arguments: The tool arguments. A `Decimal` is encoded as an exact JSON number.

    Returns:
        A call whose ID is assigned when the turn is sent.
    """
    return raw_call(name, json_util.encode_json(arguments).decode())


def raw_call(name: str, arguments: str = "{}", *, id: str = "") -> Call:
    """Create a tool call with verbatim argument text.

    Args:
        name: The tool name.
        arguments: The argument text, which may be invalid JSON.
        id: The call ID. If empty, one is assigned when the turn is sent.

    Returns:
        The call.
    """
    return Call(id, name, arguments)


class Script:
    """A thread-safe cursor over the turns of a scripted model or server."""

    def __init__(self, turns: Sequence[Turn], repeat: bool, forcing: ForcingMode) -> None:
        self._turns = turns
        self._repeat = repeat
        self._forcing = forcing
        self._request_count = 0
        self._lock = threading.Lock()

    def resolve_next_turn(self, request: Request, model: str) -> Fault:
        """Return a `Fault` whose `turn` is a `Reply`, an exception or a `RawResponse`."""
        if request.tool_choice == "required" or isinstance(request.tool_choice, NamedTool):
            if self._forcing == "refuse":
                message = 'tool_choice: type "tool" and "any" are not supported for this model.'
                return Fault(BadRequestError(message, status=400))
            if self._forcing == "ignore":
                request = replace(request, tool_choice=None)
        fault = Fault(self._take_turn(request))
        while isinstance(fault.turn, Fault) or callable(fault.turn):
            turn = fault.turn
            fault = fault.merge_into(turn if isinstance(turn, Fault) else Fault(turn(request)))
        if not isinstance(fault.turn, BaseException | RawResponse):
            reply = _build_reply(fault.turn, request, model)
            fault.turn = replace(reply, stop="length") if fault.truncated else reply
        return fault

    def _take_turn(self, request: Request) -> Turn:
        with self._lock:
            index, self._request_count = self._request_count, self._request_count + 1
        if index < len(self._turns) or (self._repeat and self._turns):
            return self._turns[index % len(self._turns)]
        raise ScriptError(
            f"The script is exhausted: request {index + 1} exceeds its {len(self._turns)} turn(s). "
            f"Last message: {request.messages[-1:]!r:.300}"
        )


def _build_reply(turn: Any, request: Request, model: str) -> Reply:
    if isinstance(turn, Reply):
        return turn
    parts: list[Part] = []
    for index, item in enumerate(turn if isinstance(turn, list | tuple) else [turn]):
        if isinstance(item, Call) and not item.id:
            # Unique within a conversation, and the same when another process resumes it.
            item = replace(item, id=f"call_{len(request.messages)}_{index}")
        if not isinstance(item, str | Part):
            raise ScriptError(f"A turn must be text, a call or a list of them, got {item!r:.200}")
        parts.append(Text(item) if isinstance(item, str) else item)
    message = Message("assistant", parts)
    output_length = len(message.text) + sum(len(tool_call.arguments) for tool_call in message.calls)
    usage = Usage(
        _INPUT_TOKENS_PER_MESSAGE * len(request.messages), 1 + output_length // _CHARS_PER_TOKEN
    )
    return Reply(message, "calls" if message.calls else "end", usage, model)


def replace_call_ids(reply: Reply, id_template: str) -> Reply:
    """Return `reply` with each call ID set to `id_template`, formatted with the part index."""
    parts = [
        replace(part, id=id_template.format(index)) if isinstance(part, Call) else part
        for index, part in enumerate(reply.message.parts)
    ]
    return replace(reply, message=replace(reply.message, parts=parts))


def iter_stream_events(reply: Reply) -> Iterator[Event]:
    """Yield the stream events of `reply`, with text split into token-sized deltas."""
    for event in reply_to_events(reply):
        if isinstance(event, TextDelta | ReasoningDelta | ArgumentsDelta):
            for start in range(0, len(event.text), _CHARS_PER_TOKEN):
                yield replace(event, text=event.text[start : start + _CHARS_PER_TOKEN])
        else:
            yield event
