"""A run's state, derived from its entries. Live and resumed runs share this code."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from msgspec.structs import replace

from toolwire.conversation import (
    Call,
    CallResult,
    Message,
    NamedTool,
    Part,
    Reply,
    ServerCall,
    Text,
    ToolChoice,
)
from toolwire.execution.results import DENIED, create_not_run_result, create_unknown_result
from toolwire.run.entries import (
    AttemptFailed,
    CallEnded,
    CallStarted,
    Compacted,
    Decided,
    Delegated,
    Ended,
    Entry,
    Nudged,
    Replied,
    Started,
    decode_entry,
)
from toolwire.run.history import PAUSED, format_reference, parse_reference
from toolwire.run.result import CallRecord, Round


class State:
    """The result of applying a run's entries in order.

    Attributes:
        turn: The calls of the latest reply.
        open: The calls of `turn` that have no result yet, by ID.
        reply: The latest reply, until the loop responds to it.
        tool_choice: The choice for the next request. A forced choice ends once it is honored.
        reply_tool_choice: The choice under which the latest reply was requested.
        is_forced_call_denied: Whether the caller denied the call that was forced.
        compacted: The latest compaction.
        summary: The latest summary of compacted results.
        children: The state of each sub-agent, by the ID of its call.
        child_entries: The entries of each sub-agent, as JSON.
        other_rounds: The requests of sub-agents, those for summaries, and failed attempts.
        new_entries: The entries that have not been stored or streamed yet.
    """

    def __init__(self, started: Started) -> None:
        self.started = started
        self.messages = [Message("system", [Text(started.system)])] if started.system else []
        self._history_start = len(self.messages)
        self.messages += started.messages
        self.rounds: list[Round] = []
        self.calls: list[CallRecord] = []
        self.nudges: list[Nudged] = []
        self.turn: list[CallRecord] = []
        self.open: dict[str, CallRecord] = {}
        self.reply: Reply | None = None
        self.tool_choice: ToolChoice | None = started.tool_choice
        self.reply_tool_choice: ToolChoice | None = None
        self.is_forced_call_denied = False
        self.ended: Ended | None = None
        self.compacted: Compacted | None = None
        self.summary = ""
        self.children: dict[str, State] = {}
        self.child_entries: dict[str, list[str]] = {}
        self.other_rounds: list[Round] = []
        self.new_entries: list[Entry] = []
        if started.reopened:
            self._reopen_calls(started.reopened)

    def record_entry(self, entry: Entry) -> None:
        """Apply a new `entry`, and queue it for the journal and the stream."""
        self.apply_entry(entry)
        self.new_entries.append(entry)

    def apply_entry(self, entry: Entry) -> None:
        """Update the state with `entry`."""
        self.ended = None
        match entry:
            case CallStarted():
                record = self.open[entry.call.id]
                record.started, record.needs = True, None
                record.start_count += 1
            case CallEnded():
                self._end_call(entry)
            case Replied():
                self._add_reply(entry)
            case AttemptFailed():
                reply = Reply(Message("assistant", []), "invalid", entry.usage)
                failed = Round(reply, entry.model, 0.0, entry.cost, max_cost=entry.max_cost)
                self.other_rounds.append(failed)
            case Decided():
                record = self.open[entry.call_id]
                record.was_rerun = record.started
                record.approved, record.started, record.needs = True, False, None
            case Nudged():
                self.nudges.append(entry)
                self.messages.append(Message("user", [Text(entry.text)], from_loop=True))
                self.reply, self.turn = None, []
            case Ended():
                self.ended = entry
                for call_id, need in entry.pending.items():
                    self.open[call_id].needs = need
                    self.open[call_id].duplicate_of = entry.duplicates.get(call_id)
            case Compacted():
                self.compacted, self.summary = entry, entry.summary or self.summary
                self.other_rounds += [_create_round(entry.replied)] if entry.replied else []
            case Delegated():
                self.other_rounds += self._apply_child_entry(entry.call_id, entry.data)

    def list_pending(self) -> list[CallRecord]:
        """Return the calls that wait for a decision. A sub-agent's have the ID "PARENT/CHILD"."""
        pending = []
        for record in self.open.values():
            if record.needs and record.id in self.children:
                pending += [
                    dataclasses.replace(each, call=replace(each.call, id=f"{record.id}/{each.id}"))
                    for each in self.children[record.id].list_pending()
                ]
            elif record.needs:
                pending.append(record)
        return pending

    def mark_interrupted(self) -> None:
        """Make each started, unfinished call need an outcome, including those of sub-agents."""
        for record in self.open.values():
            if record.started:
                record.needs = "outcome"
                if child := self.children.get(record.id):
                    child.mark_interrupted()

    def list_billed_rounds(self) -> list[Round]:
        """Return every request that the run has paid for."""
        return self.rounds + self.other_rounds

    def _apply_child_entry(self, call_id: str, data: str) -> list[Round]:
        """Update a sub-agent's state, and return the rounds that it gained."""
        self.child_entries.setdefault(call_id, []).append(data)
        if isinstance(entry := decode_entry(data), Started):
            self.children[call_id] = State(entry)
            return []
        child = self.children[call_id]
        round_count, other_count = len(child.rounds), len(child.other_rounds)
        child.apply_entry(entry)
        return child.rounds[round_count:] + child.other_rounds[other_count:]

    def get_history(self, has_system: bool = False) -> list[Message]:
        """Return the conversation so far, with a truthful placeholder for each missing result."""
        messages = self.messages[0 if has_system else self._history_start :]
        if self.open:
            results: list[Part] = [r.result or self._create_placeholder(r) for r in self.turn]
            messages.append(Message("tool", results))
        return messages

    def count_nudges(self, reason: str) -> int:
        """Return how often the loop has corrected the model for `reason`."""
        return sum(nudge.reason == reason for nudge in self.nudges)

    def _add_reply(self, entry: Replied) -> None:
        reply = self.reply = entry.reply
        self.rounds.append(_create_round(entry))
        choice = self.reply_tool_choice = self.tool_choice
        if reply.stop == "invalid":
            self.turn = []
            return
        self.messages.append(reply.message)
        self._open_turn(reply.message.calls)
        if choice not in (None, "none") and reply.stop != "length":
            names = [p.name for p in reply.message.parts if isinstance(p, Call | ServerCall)]
            if names and (not isinstance(choice, NamedTool) or choice.name in names):
                self.tool_choice = None

    def _open_turn(self, calls: list[Call]) -> None:
        run_id = self.started.run_id
        numbered = enumerate(calls, len(self.calls) + 1)
        self.turn = [
            CallRecord(call, f"{run_id}-{number}", round_index=len(self.rounds))
            for number, call in numbered
        ]
        self.open = {record.call.id: record for record in self.turn}
        self.calls += self.turn

    def _end_call(self, entry: CallEnded) -> None:
        record = self.open.pop(entry.result.call_id)
        record.result, record.value, record.seconds = entry.result, entry.value, entry.seconds
        record.needs = None
        if not self.open:
            self.messages.append(Message("tool", [r.result for r in self.turn if r.result]))
            if self.reply_tool_choice not in (None, "none") and self.tool_choice is None:
                self._review_forced_choice()

    def _review_forced_choice(self) -> None:
        """Force the choice again if the call that honored it was rejected."""
        choice = self.reply_tool_choice
        forced = [
            r for r in self.turn if not isinstance(choice, NamedTool) or r.name == choice.name
        ]
        if forced and all(record.outcome == "not_started" for record in forced):
            self.is_forced_call_denied = any(r.result and DENIED in r.result.text for r in forced)
            self.tool_choice = None if self.is_forced_call_denied else choice

    def _reopen_calls(self, call_ids: tuple[str, ...]) -> None:
        results = self.messages.pop().results
        self._open_turn(self.messages[-1].calls)
        for record, result in zip(self.turn, results, strict=True):
            if record.id in call_ids:
                record.started = result.outcome == "unknown"
                if reference := parse_reference(record.call, result):
                    record.idempotency_key, record.start_count, record.is_altered = reference
                    for data in () if record.is_altered else result.child_entries:
                        self._apply_child_entry(record.id, data)
            else:
                self._end_call(CallEnded(result, value=result.content))

    def _create_placeholder(self, record: CallRecord) -> CallResult:
        is_paused = self.ended is not None and self.ended.status == "paused"
        reason = PAUSED if is_paused else "The run ended first."
        create_result = create_unknown_result if record.started else create_not_run_result
        child_entries = tuple(self.child_entries.get(record.id, ()))
        reference = format_reference(
            record.call, record.idempotency_key, record.start_count, child_entries
        )
        result = create_result(record.call, f"{reason} {reference}")
        return replace(result, child_entries=child_entries)


def _create_round(entry: Replied) -> Round:
    return Round(entry.reply, entry.model, entry.seconds, entry.cost)


def replay_entries(entries: Sequence[Entry]) -> State:
    """Return the state after the stored `entries`, of which the first is `Started`."""
    started, *later_entries = entries
    assert isinstance(started, Started)
    state = State(started)
    for entry in later_entries:
        state.apply_entry(entry)
    return state
