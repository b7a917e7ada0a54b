"""An in-process scripted model."""

from __future__ import annotations

import time
from collections.abc import Generator, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from toolwire.conversation import Event, NamedTool, Reply, Request
from toolwire.errors import BadRequestError, BrokenReplyError, NetworkError
from toolwire.models.base import LanguageModel
from toolwire.testing.script import (
    ForcingMode,
    Script,
    ScriptError,
    iter_stream_events,
    replace_call_ids,
)
from toolwire.testing.turns import Turn

if TYPE_CHECKING:
    from toolwire.run.entries import Entry


class ScriptedModel(LanguageModel):
    """A model that replies with the next turn of a script and validates requests as providers do.

    Args:
        *turns: One turn per request: text, a call, a list of those, a `Reply`, an exception, a
            fault, or a function that takes the `Request` and returns a turn.
        name: The model name.
        repeat: Whether to restart the script after its last turn.
        forcing: How to handle a forced tool choice: "honour" passes it to the script's functions,
            "ignore" removes it from the request, and "refuse" fails with status 400.
    """

    provider = "scripted"

    def __init__(
        self,
        *turns: Turn,
        name: str = "scripted",
        repeat: bool = False,
        forcing: ForcingMode = "honour",
    ) -> None:
        self.name = name
        self.requests: list[Request] = []
        """A snapshot of each request received."""
        self._script = Script(turns, repeat, forcing)

    def reply(self, request: Request) -> Generator[list[Event], None, None]:
        """Record `request` and reply with the next turn.

        Args:
            request: The request to validate and reply to.

        Yields:
            One event per batch, ending with the `Reply`.

        Raises:
            BadRequestError: A provider would reject `request`. No turn is consumed.
            ScriptError: The script has no turns left, or the turn is invalid.
        """
        snapshot = replace(request, messages=list(request.messages))
        self.requests.append(snapshot)
        if violation := self._find_violation(request):
            raise BadRequestError(violation, status=400)
        fault = self._script.resolve_next_turn(snapshot, self.name)
        if fault.delay:
            time.sleep(fault.delay)
        if fault.dropped:
            raise NetworkError("The connection closed without a response")
        if isinstance(fault.turn, BaseException):
            raise fault.turn
        if not isinstance(fault.turn, Reply):
            raise ScriptError("A raw response requires a ScriptedServer")
        reply = replace_call_ids(fault.turn, "") if fault.without_ids else fault.turn
        events: list[Event] = list(iter_stream_events(reply)) if request.stream else [reply]
        for event in (
            events[: int((len(events) - 1) * fault.cut_fraction)] if fault.cut_mode else events
        ):
            yield [event]
            if fault.chunk_delay:
                time.sleep(fault.chunk_delay)
        if fault.cut_mode:
            raise BrokenReplyError("The reply ended early")

    def _find_violation(self, request: Request) -> str | None:
        tool_names = [tool.name for tool in request.tools]
        choice = request.tool_choice
        if len(set(tool_names)) < len(tool_names):
            return "tools: names must be unique"
        if isinstance(choice, NamedTool) and choice.name not in tool_names:
            return f"tool_choice: there is no tool named {choice.name!r}"
        if choice == "required" and not tool_names:
            return "tool_choice: a call is required, but there are no tools"
        messages = request.messages
        if all(message.role == "system" for message in messages):
            return "messages: at least one message is required"
        pending_ids: list[str] = []
        # A run only appends to its request, so skip the messages already validated.
        for index in range(request.memo.get(self, 0), len(messages)):
            message = messages[index]
            result_ids = [result.call_id for result in message.results]
            if sorted(result_ids) != sorted(pending_ids) or (result_ids and message.role != "tool"):
                return (
                    f"messages.{index}: expected a tool message for {pending_ids}, got {result_ids}"
                )
            pending_ids = [tool_call.id for tool_call in message.calls]
            if "" in pending_ids or len(set(pending_ids)) < len(pending_ids):
                return f"messages.{index}: each call requires a unique id, got {pending_ids}"
        if pending_ids:
            return f"messages.{len(messages) - 1}: the calls {pending_ids} have no results"
        request.memo[self] = len(messages)
        return None


def replay(journal: str | PathLike[str] | Sequence[Entry]) -> ScriptedModel:
    """Create a model that repeats the replies of a recorded run. Tools are executed again.

    Args:
        journal: The path of the run's journal, or the entries that `RunStore.read_run` returns.

    Returns:
        A model with one turn per recorded reply.
    """
    from toolwire.run.entries import Compacted, Replied
    from toolwire.run.journal import read_journal

    entries = read_journal(Path(journal)) if isinstance(journal, str | PathLike) else journal
    replies = (entry.replied if isinstance(entry, Compacted) else entry for entry in entries)
    return ScriptedModel(*(entry.reply for entry in replies if isinstance(entry, Replied)))
