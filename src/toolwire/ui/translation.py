"""Translates a run's events, live or stored, into the operations that both protocols share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Literal

from toolwire.conversation import (
    Call,
    CallResult,
    Json,
    Reasoning,
    ReasoningDelta,
    Reply,
    TextDelta,
)
from toolwire.execution.results import DENIED, IN_DOUBT
from toolwire.run.entries import CallEnded, CallStarted, Delegated, Ended, Entry, Nudged, Replied
from toolwire.run.result import CallRecord, Result
from toolwire.run.state import replay_entries
from toolwire.ui.request import ChatRequest, format_approval_id

PartKind = Literal["text", "reasoning"]
Approvals = dict[str, CallRecord]
"""Pending calls by approval ID."""

_ERROR_TEXTS = {
    "ran": "The call failed.",
    "not_started": "The call did not run.",
    "unknown": IN_DOUBT,
}


class Protocol(ABC):
    """Parses one request, and encodes its response. A step is one reply of the model.

    Attributes:
        output: The server-sent events that have not been sent yet.
    """

    headers: dict[str, str]

    def __init__(self) -> None:
        self.output: list[bytes] = []

    @abstractmethod
    def parse_request(self, body: bytes) -> ChatRequest:
        """Return what `body` asks for, or raise `RequestError`."""

    @abstractmethod
    def start_run(self, run_id: str) -> None:
        """Start the response."""

    @abstractmethod
    def start_step(self, step_id: str) -> None:
        """Start a reply."""

    @abstractmethod
    def add_delta(self, kind: PartKind, text: str) -> None:
        """Append `text` to the step's part of that `kind`."""

    @abstractmethod
    def end_parts(self) -> None:
        """End the step's text and reasoning."""

    @abstractmethod
    def settle_text(self, is_withdrawn: bool) -> None:
        """Confirm or remove the text since the previous call of this method."""

    @abstractmethod
    def add_call(self, call: Call) -> None:
        """Show a call."""

    @abstractmethod
    def add_result(self, call_id: str, text: str, status: str) -> None:
        """Show a result, whose `status` is "ok", "error" or "denied"."""

    @abstractmethod
    def start_child_calls(self) -> None:
        """Precede the pending calls of a sub-agent, whose own call stays open."""

    @abstractmethod
    def finish_run(self, summary: Json, approvals: Approvals) -> None:
        """End the response with the run's status, and request the decisions."""

    @abstractmethod
    def fail_run(self, message: str) -> None:
        """End the response with an error."""


def describe_approval(record: CallRecord) -> Json:
    """Return what a user decides on. The arguments stay text, since JavaScript rounds numbers."""
    return {
        "needs": record.needs,
        "name": record.name,
        "arguments": record.call.arguments,
        "duplicateOf": record.duplicate_of,
    }


def iter_pending(entries: Sequence[Entry]) -> Iterator[list[CallRecord]]:
    """Yield, for each of `entries`, the calls for which the run paused at that entry."""
    state = replay_entries(entries[:1])
    yield []
    for entry in entries[1:]:
        state.apply_entry(entry)
        yield state.list_pending() if isinstance(entry, Ended) else []


class Translator:
    """Passes the events of the run `run_id` to `protocol`. Only `Replied` must not be repeated."""

    def __init__(self, protocol: Protocol, run_id: str) -> None:
        self._protocol = protocol
        self._run_id = run_id
        self._step_count = 0
        self._streamed_text: dict[PartKind, list[str]] | None = None
        self._unshown_calls: dict[str, Call] = {}
        self._open_call_ids: set[str] = set()
        self._has_calls = False

    def handle_stored_entries(self, entries: Sequence[Entry], known_count: int = 0) -> None:
        """Translate `entries`, and discard the output for the `known_count` that the client has."""
        output = self._protocol.output
        output_count = len(output)
        for index, pending in enumerate(iter_pending(entries)):
            self.handle_event(entries[index])
            self._show_pending(pending)
            if index < known_count:
                del output[output_count:]

    def handle_event(self, event: object) -> None:
        """Translate one event of a stream."""
        match event:
            case TextDelta():
                self._add_delta("text", event.text)
            case ReasoningDelta():
                self._add_delta("reasoning", event.text)
            case Replied():
                self._end_reply(event.reply)
            case Nudged() if event.replaces_answer:
                self.withdraw_text()
            case CallStarted():
                self._show_call(event.call.id)
            case CallEnded():
                self._show_result(event.result.call_id, event.result)
            case Delegated():
                self._handle_child_entry("", event)
            case Result():
                self.finish_run(event.status, event, event.pending)

    def withdraw_text(self) -> None:
        """Remove the text that is not confirmed, including that of an incomplete reply."""
        self._streamed_text = None
        self._protocol.end_parts()
        self._protocol.settle_text(is_withdrawn=True)

    def finish_run(
        self, status: str, ended: Result | Ended | None, pending: list[CallRecord]
    ) -> None:
        """End the response. `ended` is None for a stored run that has not ended."""
        if ended and ended.text and self._has_calls and ended.status != "paused":
            self._add_delta("text", ended.text)  # The answer came from a final tool.
            self._protocol.end_parts()
        self._protocol.settle_text(is_withdrawn=not (ended and ended.text))
        self._show_pending(pending)
        summary = {
            "runId": self._run_id,
            "status": status,
            "reason": ended.reason if ended else None,
            "doubts": [doubt.message for doubt in ended.doubts] if ended else [],
        }
        approvals = {format_approval_id(self._run_id, record): record for record in pending}
        self._protocol.finish_run(summary, approvals)

    def _add_delta(self, kind: PartKind, text: str) -> None:
        if self._streamed_text is None:
            self._streamed_text = {"text": [], "reasoning": []}
            self._protocol.start_step(f"{self._run_id}-{self._step_count}")
        if text:
            self._streamed_text[kind].append(text)
            self._protocol.add_delta(kind, text)

    def _end_reply(self, reply: Reply) -> None:
        message, is_valid = reply.message, reply.stop != "invalid"
        text = message.text if is_valid else ""
        if self._streamed_text is None:
            reasoning = (part.text for part in message.parts if isinstance(part, Reasoning))
            self._add_delta("reasoning", "".join(reasoning))
            self._add_delta("text", text)
        elif "".join(self._streamed_text["text"]) != text:  # For example, a hook changed it.
            self.withdraw_text()
            self._add_delta("text", text)
        self._protocol.end_parts()
        self._streamed_text = None
        self._step_count += 1
        self._unshown_calls = {call.id: call for call in message.calls if is_valid}
        self._has_calls = bool(self._unshown_calls)
        if self._has_calls:
            self._protocol.settle_text(is_withdrawn=False)

    def _show_call(self, call_id: str) -> None:
        if call := self._unshown_calls.pop(call_id, None):
            self._open_call_ids.add(call_id)
            self._protocol.add_call(call)

    def _show_pending(self, pending: list[CallRecord]) -> None:
        new_calls = [record.call for record in pending if record.id not in self._open_call_ids]
        if any(call.id not in self._unshown_calls for call in new_calls):
            self._protocol.start_child_calls()
        for call in new_calls:
            self._unshown_calls[call.id] = call
            self._show_call(call.id)

    def _show_result(self, call_id: str, result: CallResult) -> None:
        self._show_call(call_id)
        if call_id not in self._open_call_ids:
            return
        self._open_call_ids.remove(call_id)
        if not result.is_error:
            self._protocol.add_result(call_id, result.text, "ok")
        elif result.outcome == "not_started" and DENIED in result.text:
            self._protocol.add_result(call_id, DENIED, "denied")
        else:  # The text of an exception may name hosts, paths or queries.
            self._protocol.add_result(call_id, _ERROR_TEXTS[result.outcome], "error")

    def _handle_child_entry(self, prefix: str, delegated: Delegated) -> None:
        """Show the results of a sub-agent's calls that were pending."""
        prefix, entry = f"{prefix}{delegated.call_id}/", delegated.entry
        if isinstance(entry, Delegated):
            self._handle_child_entry(prefix, entry)
        elif isinstance(entry, CallEnded):
            self._show_result(prefix + entry.result.call_id, entry.result)
