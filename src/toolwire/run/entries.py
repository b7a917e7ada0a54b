"""The events that make up a run's record.

The loop's state is a function of these entries alone. A journal stores them, a resume replays
them, the viewer shows them and streams yield them. Tags and field names are a stored format.
"""

from __future__ import annotations

from contextlib import suppress
from decimal import Decimal
from typing import Any, Literal

from msgspec import Raw, Struct
from msgspec.json import Decoder

from toolwire._util.json import parse_exact_json
from toolwire.conversation import (
    Call,
    CallResult,
    Message,
    ReasoningEffort,
    Reply,
    ServerTool,
    ToolChoice,
    ToolSpec,
    Usage,
)
from toolwire.verification import Doubt

Status = Literal["done", "paused", "stopped"]
Reason = Literal[
    "approval",
    "in_doubt",
    "max_rounds",
    "max_cost",
    "length",
    "refusal",
    "doubts",
    "tool_choice",
    "leaked_call",
    "output",
    "empty",
]
"""Why a run paused or stopped."""
NudgeReason = Literal[
    "doubts", "validator", "tool_choice", "leaked_call", "bad_call", "output", "empty", "forcing"
]
Need = Literal["approval", "outcome"]
"""What a pending call waits for: permission to run, or whether it took effect."""


class _Entry(Struct, omit_defaults=True, repr_omit_defaults=True):
    pass


class RequestSettings(Struct, omit_defaults=True, repr_omit_defaults=True):
    """The settings with which a run started. `headers` and `extra` may hold keys, so are absent.

    Attributes:
        max_tokens: The output token limit.
        temperature: The sampling temperature.
        top_p: The nucleus sampling threshold.
        stop: The stop sequences.
        reasoning: The reasoning effort.
        parallel: Whether a reply may contain several calls.
        stream: Whether replies are streamed.
        initial_tools: With tool search, the names of the tools that are offered without a search.
    """

    max_tokens: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    stop: tuple[str, ...] = ()
    reasoning: ReasoningEffort | None = None
    parallel: bool = True
    stream: bool = False
    initial_tools: list[str] | None = None


class Started(_Entry, tag="started"):
    """The first entry of a run.

    Attributes:
        run_id: The run's unique ID.
        at: The start time, in Unix seconds.
        model: The name of the first model.
        messages: The history, followed by the prompt.
        tools: The definitions of the tools that run here.
        server_tools: The tools that the provider runs.
        system: The system prompt.
        tool_choice: The initial tool choice.
        reopened: The calls of the history's last turn whose results are placeholders.
        digest: Identifies the original prompts, if a hook has redacted them.
        settings: The settings of the requests, or None in a record from version 0.1.
    """

    run_id: str
    at: float
    model: str
    messages: list[Message]
    tools: list[ToolSpec]
    server_tools: list[ServerTool]
    system: str | None = None
    tool_choice: ToolChoice | None = None
    reopened: tuple[str, ...] = ()
    digest: str = ""
    settings: RequestSettings | None = None


class Replied(_Entry, tag="replied"):
    """A model's reply is complete, and none of its calls has started.

    Attributes:
        reply: The reply.
        model: The name of the model that gave it.
        seconds: The duration of the request.
        cost: The cost in US dollars. It is set only in a journal; elsewhere, use `Round.cost`.
    """

    reply: Reply
    model: str
    seconds: float
    cost: Decimal | None = None


class AttemptFailed(_Entry, tag="attempt_failed"):
    """An attempt at a reply failed, and may have been billed.

    Attributes:
        model: The name of the model.
        usage: The estimated token counts.
        cost: The estimated cost in US dollars, or None if the price is unknown.
        max_cost: The most that it can have cost, if the run had a cost limit.
    """

    model: str
    usage: Usage
    cost: Decimal | None = None
    max_cost: Decimal | None = None


class CallStarted(_Entry, tag="call_started"):
    """A tool is about to run.

    Attributes:
        call: The model's call.
    """

    call: Call


class CallEnded(_Entry, tag="call_ended"):
    """A call has its result, whether or not its tool ran.

    Attributes:
        result: What the model receives.
        seconds: How long the tool ran.
        value: The tool's complete return value. A journal stores it as JSON.
    """

    result: CallResult
    seconds: float = 0.0
    value: Any = None


class Decided(_Entry, tag="decided"):
    """The caller allowed a call to run, or to run again.

    Attributes:
        call_id: The ID of the call.
    """

    call_id: str


class Nudged(_Entry, tag="nudged"):
    """The loop sent the model a correction or an instruction, as a user message.

    Attributes:
        reason: What prompted it.
        text: The message.
        doubts: The verification findings that it reports.
    """

    reason: NudgeReason
    text: str
    doubts: tuple[Doubt, ...] = ()

    @property
    def replaces_answer(self) -> bool:
        """Whether the text that was streamed before this entry is withdrawn."""
        return self.reason != "forcing"


class Ended(_Entry, tag="ended"):
    """The run finished, paused or stopped.

    Attributes:
        status: How it ended.
        reason: Why it paused or stopped.
        text: The answer.
        doubts: The verification findings that remain.
        pending: What each pending call waits for, by call ID.
        duplicates: The ID of the earlier call that a pending call would repeat, by call ID.
    """

    status: Status
    reason: Reason | None = None
    text: str = ""
    doubts: tuple[Doubt, ...] = ()
    pending: dict[str, Need] = {}
    duplicates: dict[str, str] = {}


class Compacted(_Entry, tag="compacted"):
    """Later requests have references in place of the oldest tool results.

    Attributes:
        message_count: The results of this many messages are replaced, counting the system prompt.
        model: The name of the model whose context window was nearly full.
        limit: The size in bytes that later requests to it stay below, if it reported an overflow.
        replied: The model's summary of the results, if one was requested.
        omits_arguments: Whether the long arguments of those calls are replaced too.
    """

    message_count: int
    model: str
    limit: int | None = None
    replied: Replied | None = None
    omits_arguments: bool = False

    @property
    def summary(self) -> str:
        """The text of `replied`, or an empty string."""
        return self.replied.reply.message.text if self.replied else ""


class Delegated(_Entry, tag="delegated"):
    """A sub-agent recorded an entry.

    Attributes:
        call_id: The ID of the call that runs the sub-agent.
        data: The entry as JSON.
    """

    call_id: str
    data: str

    @property
    def entry(self) -> Entry:
        """The sub-agent's entry."""
        return decode_entry(self.data)


Entry = (
    Started
    | Replied
    | AttemptFailed
    | CallStarted
    | CallEnded
    | Decided
    | Nudged
    | Compacted
    | Delegated
    | Ended
)

_decode_entry = Decoder(Entry, float_hook=Raw).decode


def decode_entry(data: Raw | str) -> Entry:
    """Parse a stored entry. A tool's value comes back as JSON data."""
    entry: Entry = _decode_entry(data)
    if isinstance(entry, CallEnded):
        if entry.value is not None:
            with suppress(ValueError):  # An integer too long for Python to parse stays text.
                entry.value = parse_exact_json(entry.value)
        elif not entry.result.is_error and entry.result.content != "null":
            entry.value = entry.result.content
    return entry
