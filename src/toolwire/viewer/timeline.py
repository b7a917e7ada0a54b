"""Replays journal entries into the steps that the viewer displays."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from toolwire._util import json as json_util
from toolwire.conversation import CallResult, Message, Request, ServerTool, ToolSpec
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
from toolwire.run.result import CallRecord, Round
from toolwire.run.state import State
from toolwire.viewer.bodies import BodyEncoder
from toolwire.viewer.parts import Badge, CallAnchors, classify_result
from toolwire.viewer.requests import RequestBuilder
from toolwire.viewer.wire import WIRE_DIALECTS, FragmentPool

_MAX_SHORT_RUN_REQUESTS = 10


@dataclass
class Exchange:
    """One request, and the reply to it."""

    label: str
    round: Round
    step_id: str
    body_index: int | None
    """The index of the request in its timeline's `BodyEncoder.bodies`, if it is known."""
    message_count: int
    """The number of messages in the request."""
    number: int = 0
    """The 1-based number of the round, or 0 for a summary or a failed attempt."""
    is_primary: bool = False
    """Whether the request is a round of the top-level run."""
    resent_count: int = 0
    """The number of the messages that the previous request also contained."""
    resent_tokens: int = 0
    """The input tokens of the previous request, since the history is append-only."""
    added_tools: Sequence[str] = ()
    """The names of the tools that the previous request did not offer."""


@dataclass
class Step:
    """A new message, a discarded reply, a failed attempt, a compaction, or missing results."""

    id: str
    message: Message | None
    number: int | None
    """The 1-based index in the message list, or None if the step is not in the list."""
    exchange: Exchange | None = None
    nudge: Nudged | None = None
    withdrawn: bool = False
    is_failed_attempt: bool = False
    records: Sequence[CallRecord] = ()
    """The calls whose results this step contains."""
    compacted: Compacted | None = None
    omitted_count: int = 0
    """The number of results that `compacted` replaced."""
    next_request_number: int = 0


@dataclass
class PageData:
    """What the timelines of a run and its sub-agents share."""

    timelines: list[RunTimeline] = field(default_factory=list)
    billed_exchanges: list[Exchange] = field(default_factory=list)
    """The exchanges of `State.list_billed_rounds`, in the order in which they were recorded."""
    pool: FragmentPool = field(default_factory=FragmentPool)

    @property
    def is_long_run(self) -> bool:
        """Whether the run has so many requests that its results start collapsed."""
        return len(self.billed_exchanges) > _MAX_SHORT_RUN_REQUESTS


class RunTimeline:
    """The steps, exchanges and final state of a run.

    Args:
        entries: The run's entries, of which the first is `Started`.
        parent: For a sub-agent, the timeline of its parent and the call that runs it.
    """

    def __init__(
        self, entries: Sequence[Entry], parent: tuple[RunTimeline, CallRecord] | None = None
    ) -> None:
        started = entries[0]
        assert isinstance(started, Started)
        self.page: PageData = parent[0].page if parent else PageData()
        self.index = len(self.page.timelines)
        self.page.timelines.append(self)
        self.path: str = f"{parent[0].path}{parent[1].id}/" if parent else ""
        """The prefix of this run's call IDs in the decisions of the top-level run."""
        self.label_prefix: str = f"{parent[0].label_prefix}{parent[1].name}: " if parent else ""
        self.state = state = State(started)
        self.requests = RequestBuilder(state)
        self.encoders = {each: BodyEncoder(each, self.page.pool) for each in WIRE_DIALECTS}
        self._id_prefix = f"agent{self.index}-" if parent else ""
        self.anchors = CallAnchors(self._id_prefix)
        self.steps: list[Step] = []
        self.exchanges: list[Exchange] = []
        self.children: dict[CallRecord, RunTimeline] = {}
        self.events: defaultdict[CallRecord, list[str]] = defaultdict(list)
        """Labels for the events that concern each call, such as a pause."""
        self._omitted_results: dict[int, int] = {}
        """The number of the first request that omits a result, by the result's `id()`."""
        self._tools: Sequence[ToolSpec | ServerTool] | None = None
        self._body_count = self._compacted_count = 0
        self._reply_step: Step | None = None
        for number, message in enumerate(state.messages, 1):
            self._append_step(message, number)
        for call_id, child_entries in state.child_entries.items():
            for data in child_entries:  # An earlier run paid for the requests of a paused history.
                self._add_child_entry(call_id, decode_entry(data), is_billed=False)
        for entry in entries[1:]:
            self.add_entry(entry)
        if parent is None:
            for timeline in self.page.timelines:
                timeline.append_open_calls()

    @property
    def prompt(self) -> str:
        """The text of the last user message at the start of the run."""
        user_messages = (m for m in reversed(self.state.started.messages) if m.role == "user")
        return next((message.text for message in user_messages if not message.from_loop), "")

    def add_entry(self, entry: Entry, is_billed: bool = True) -> None:
        """Apply `entry`. `is_billed` is whether its request counts toward the run's totals."""
        state, message_count = self.state, len(self.state.messages)
        self._annotate_entry(entry)
        if isinstance(entry, Replied):
            step = self._add_reply(entry)
        elif isinstance(entry, Compacted):
            step = self._add_compaction(entry)
        elif isinstance(entry, AttemptFailed):
            step = self._add_failed_attempt(entry)
        else:
            state.apply_entry(entry)
            if isinstance(entry, Delegated):
                self._add_child_entry(entry.call_id, entry.entry, is_billed)
            elif len(state.messages) > message_count:
                step = self._append_step(state.messages[-1], len(state.messages))
                step.nudge = entry if isinstance(entry, Nudged) else None
                step.records = state.turn
            return
        if step.exchange and is_billed:
            self.page.billed_exchanges.append(step.exchange)

    def list_result_badges(
        self, result: CallResult, record_badges: Sequence[Badge]
    ) -> tuple[list[Badge], str]:
        """Return all the badges of `result`, and the severity of its status."""
        label, severity = classify_result(result)
        badges = [(label, severity), *record_badges] if label else [*record_badges]
        if number := self._omitted_results.get(id(result)):
            badges.append((f"Omitted since request {number}", "plain"))
        return badges, severity

    def append_open_calls(self) -> None:
        """Add a last step if the record ends before every call has a result."""
        if self.state.open:
            self._append_step(None, None).records = self.state.turn

    def _append_step(self, message: Message | None, number: int | None) -> Step:
        self.steps.append(Step(f"{self._id_prefix}step-{len(self.steps) + 1}", message, number))
        return self.steps[-1]

    def _annotate_entry(self, entry: Entry) -> None:
        state = self.state
        match entry:
            case CallStarted() if (record := state.open[entry.call.id]).started:
                is_resumed = record in self.children and record.needs
                label = "Resumed" if is_resumed else "Run again after an interruption"
                self.events[record].append(label)
            case CallEnded() if not entry.result.is_error:
                record = state.open[entry.result.call_id]
                if record.needs and entry.result.outcome == "ran":
                    self.events[record].append("Settled by the caller")
            case Ended():
                for call_id, need in entry.pending.items():
                    label = "Paused for approval" if need == "approval" else "Paused in doubt"
                    if call_id in entry.duplicates:
                        label += f", duplicates call {entry.duplicates[call_id]}"
                    self.events[state.open[call_id]].append(label)
            case Decided():
                record = state.open[entry.call_id]
                self.events[record].append("Rerun on request" if record.started else "Approved")
            # A rejected call has no reply, so the previous reply is not withdrawn.
            case Nudged() if entry.replaces_answer and entry.reason != "bad_call":
                if state.reply and self._reply_step:
                    self._reply_step.withdrawn = True

    def _add_child_entry(self, call_id: str, entry: Entry, is_billed: bool) -> None:
        record = self.state.open.get(call_id) or next(
            each for each in reversed(self.state.calls) if each.id == call_id
        )
        if isinstance(entry, Started):
            self.children[record] = RunTimeline([entry], (self, record))
        else:
            self.children[record].add_entry(entry, is_billed)

    def _add_reply(self, entry: Replied) -> Step:
        state, request = self.state, self.requests.build_request(entry.model)
        message_count, body_index = len(state.messages), self._encode_request(request)
        state.apply_entry(entry)
        is_kept = len(state.messages) > message_count
        step = self._append_step(entry.reply.message, len(state.messages) if is_kept else None)
        number = len(self.exchanges) + 1
        label = f"{self.label_prefix}request {number}"
        exchange = Exchange(label, state.rounds[-1], step.id, body_index, message_count, number)
        exchange.is_primary = not self.path
        if self.exchanges:
            self._measure_resent_history(exchange, self.exchanges[-1])
        if self._tools is not None and request.tools is not self._tools:
            offered = {each.name for each in self._tools}
            exchange.added_tools = [each.name for each in request.tools if each.name not in offered]
        self.exchanges.append(exchange)
        self._tools, self._reply_step, step.exchange = request.tools, step, exchange
        return step

    def _add_failed_attempt(self, entry: AttemptFailed) -> Step:
        state, step = self.state, self._append_step(None, None)
        state.apply_entry(entry)
        label = f"{self.label_prefix}attempt before request {len(self.exchanges) + 1}"
        step.exchange = Exchange(label, state.other_rounds[-1], step.id, None, len(state.messages))
        step.is_failed_attempt = True
        return step

    def _add_compaction(self, entry: Compacted) -> Step:
        state = self.state
        step = self._append_step(entry.replied.reply.message if entry.replied else None, None)
        step.compacted, step.next_request_number = entry, len(self.exchanges) + 1
        if entry.replied:
            body_index = self._encode_request(self.requests.build_summary_request(entry))
            state.apply_entry(entry)
            label = f"{self.label_prefix}summary before request {step.next_request_number}"
            round_ = state.other_rounds[-1]
            step.exchange = Exchange(label, round_, step.id, body_index, entry.message_count)
        else:
            state.apply_entry(entry)
        sent_messages = self.requests.compactor.get_messages()
        for index in range(self._compacted_count, entry.message_count):
            pairs = zip(state.messages[index].results, sent_messages[index].results, strict=True)
            for result, sent in pairs:
                # The last result may only have gained the summary.
                if sent is not result and not (result.text and sent.text.startswith(result.text)):
                    self._omitted_results[id(result)] = step.next_request_number
                    step.omitted_count += 1
        self._compacted_count = entry.message_count
        return step

    def _encode_request(self, request: Request) -> int:
        """Encode `request` in each dialect, and return the index of its body."""
        for encoder in self.encoders.values():
            encoder.append_request(request)
        self._body_count += 1
        return self._body_count - 1

    def _measure_resent_history(self, exchange: Exchange, previous: Exchange) -> None:
        exchange.resent_count = previous.message_count
        exchange.resent_tokens = previous.round.usage.input_tokens
        if exchange.resent_tokens >= (input_tokens := exchange.round.usage.input_tokens):
            # The prompt was compacted or rebuilt, so the new tokens are estimated by size.
            new_messages = self.state.messages[previous.message_count : exchange.message_count]
            size = len(json_util.encode_json([message.parts for message in new_messages]))
            exchange.resent_tokens = max(0, input_tokens - size // 4)
