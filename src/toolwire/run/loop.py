"""The tool loop, without I/O: a driver reports what happened, and asks for the next step."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import takewhile
from typing import Any, cast

from msgspec.structs import replace

from toolwire.conversation import Call, File, Image, NamedTool, Reply, Request
from toolwire.definition import ArgumentsError
from toolwire.dialects.calls import generate_call_id
from toolwire.dialects.client.text_calls import has_text_call, recover_text_calls
from toolwire.dialects.turns import extract_answer
from toolwire.errors import BadCallError, BadRequestError, ContextLengthError, ProviderError
from toolwire.execution.executor import Job
from toolwire.execution.output_tool import OUTPUT_TOOL_NAME
from toolwire.execution.registry import ToolRegistry
from toolwire.execution.serialization import serialize_text
from toolwire.models.api_keys import LiveSecrets
from toolwire.models.base import LanguageModel
from toolwire.models.fallback import should_fall_back
from toolwire.run.compaction import Compactor
from toolwire.run.entries import Compacted, Ended, Nudged, Reason, Replied
from toolwire.run.options import Settings
from toolwire.run.result import Result
from toolwire.run.scheduler import ToolCallScheduler
from toolwire.run.spending import SpendTracker
from toolwire.run.state import State
from toolwire.run.steps import BlockingStep
from toolwire.run.sub_agent import list_secret_sources
from toolwire.run.tool_selection import ToolSelection
from toolwire.run.verification import RunVerifier
from toolwire.verification import Doubt, format_correction

_LIMIT_REASONS = ("max_rounds", "max_cost")
_RETRY_LIMITS = {
    "doubts": 1,
    "validator": 2,
    "tool_choice": 1,
    "leaked_call": 1,
    "bad_call": 2,
    "output": 2,
    "empty": 1,
}
"""How often the model may correct each kind of error before the run stops."""
_MIN_SECRET_LENGTH = 12
"""A shorter key may be a placeholder word, and redacting that would corrupt results."""
_HAS_VISIBLE_TEXT = re.compile(r"[^\s\u200b-\u200f\u2060\ufeff]").search

_Verdict = Ended | Nudged | BlockingStep


class Loop:
    """The decisions of one run.

    Args:
        state: The run's state.
        registry: Its tools.
        settings: Its settings.
        models: The model, followed by its fallbacks.
        stream: Whether replies are streamed.
        parent: The run of which this one is a sub-agent's.
    """

    def __init__(
        self,
        state: State,
        registry: ToolRegistry,
        settings: Settings,
        models: Sequence[LanguageModel],
        stream: bool,
        parent: Loop | None = None,
    ) -> None:
        self.state = state
        self.registry = registry = registry.copy_for_run()
        key_models, keys = list_secret_sources(models, settings, registry.sub_agents)
        if parent:  # A tool of any run in the tree can read the keys of all the others.
            key_models += parent._key_models
            keys += parent._keys
        self._key_models: list[LanguageModel] = key_models
        self._keys: list[str] = keys
        self.secrets = LiveSecrets(key_models, keys, _MIN_SECRET_LENGTH)
        self.scheduler = ToolCallScheduler(state, registry, settings, self.secrets)
        self.model, *self._fallbacks = models
        self.verifier = RunVerifier(state, registry, settings)
        self.settings = settings
        self._can_force_tools = self.model.forces_tools
        self._compactor = Compactor(state, settings, registry.read_tool_name)
        self._selection = ToolSelection(state, registry, self._get_page_size)
        self._unsummarized: Compacted | None = None
        """The compaction that is due, until its summary has arrived."""
        self.request = Request(
            messages=state.messages,
            tools=registry.definitions,
            parallel=None if settings["parallel"] else False,
            max_tokens=settings["max_tokens"],
            temperature=settings["temperature"],
            top_p=settings["top_p"],
            stop=settings["stop"],
            reasoning=settings["reasoning"],
            stream=stream,
            cache=settings["cache"] and bool(registry.definitions) and settings["max_rounds"] > 1,
            extra=settings["extra"],
            headers=dict(settings["headers"]),
        )
        if registry.server_tools:
            for fallback in self._fallbacks:
                fallback.validate_server_tools(registry.server_tools)
        self.spending = SpendTracker(state, settings["max_cost"], self.request, models)
        # A pause or a limit is evaluated again, since decisions and settings may have changed.
        ended = state.ended
        self._is_finished = bool(
            ended and ended.status != "paused" and ended.reason not in _LIMIT_REASONS
        )
        if parent:
            self._attach_to_parent(parent)

    def _attach_to_parent(self, parent: Loop) -> None:
        """Make this the run of a sub-agent of `parent`."""
        tree = self.scheduler.duplicates.tree = parent.scheduler.duplicates.tree
        assert tree is not None
        tree.add_state(self.state)
        self.scheduler.is_child = True

    def get_next_step(self) -> Request | list[Job] | BlockingStep | Result:
        """Return a request to send, jobs to start, verification to run, or the result.

        An empty list of jobs means that the driver must wait for a running one.
        """
        state = self.state
        while not self._is_finished:
            if state.open:
                if (step := self._plan_calls()) is not None:
                    return step
            elif verdict := self._evaluate_reply():
                if isinstance(verdict, BlockingStep):
                    return verdict
                self._apply_verdict(verdict)
            elif request := self._plan_request():
                return request
        return self._build_result()

    def _plan_calls(self) -> list[Job] | BlockingStep | None:
        scheduler = self.scheduler
        if step := scheduler.approval_step or self.verifier.plan_argument_step():
            scheduler.approval_step = None
            return step
        jobs = scheduler.schedule_jobs(self.verifier.call_doubts)
        if jobs or (scheduler.running_count and not scheduler.approval_step):
            return jobs
        if self.state.open and not scheduler.approval_step:
            self._pause_run()
        return None

    def _plan_request(self) -> Request | None:
        """Return the next request, or None if the state has changed instead."""
        state, limit = self.state, None
        if len(state.rounds) >= self.settings["max_rounds"]:
            limit = "max_rounds"
        elif compacted := self._unsummarized or self._plan_compaction():
            return self._start_compaction(compacted)
        elif not self.spending.allows_request(self.model):
            limit = "max_cost"
        if limit is None:
            return self._apply_tool_choice()
        doubts = state.nudges[-1].doubts if state.nudges else ()
        self._apply_verdict(Ended("stopped", cast(Reason, limit), doubts=doubts))
        return None

    def _plan_compaction(self, has_overflowed: bool = False) -> Compacted | None:
        request = self.request
        request.tools = self._selection.get_definitions(self.scheduler.duplicates.confirmable_tools)
        request.messages = self._compactor.get_messages()
        if not self.settings["compaction"]:
            return None
        return self._compactor.plan_compaction(self.model, request, has_overflowed)

    def _start_compaction(self, compacted: Compacted) -> Request | None:
        self._unsummarized = None
        if self.settings["compaction"] == "summarize":
            request = self._compactor.create_summary_request(self.request, compacted)
            if self.spending.allows_summary(self.model, request):
                self._unsummarized = compacted
                return request
        self.state.record_entry(compacted)
        return None

    def _get_page_size(self) -> int:
        return int(min(self.settings["max_result_chars"], self._compactor.limit / 4))

    def recover_calls(self, reply: Reply) -> Reply:
        """Return `reply` with the calls that it wrote as text, if the settings allow that."""
        if self.state.children:
            reply = self._rename_reused_ids(reply)
        is_enabled = self.settings["recover_calls"]
        return recover_text_calls(reply, self.registry.tools) if is_enabled else reply

    def _rename_reused_ids(self, reply: Reply) -> Reply:
        """A custom model may reuse a call ID, which would resume the finished sub-agent."""
        children = self.state.children
        parts = [
            replace(part, id=generate_call_id(part.id, children))
            if isinstance(part, Call) and part.id in children
            else part
            for part in reply.message.parts
        ]
        return replace(reply, message=replace(reply.message, parts=parts))

    def handle_reply(self, reply: Reply, seconds: float) -> None:
        """Record the model's `reply`, which took `seconds`."""
        self.spending.end_request(reply.failed_attempts, reply)
        state, replied = self.state, Replied(reply, self.model.name, seconds)
        if compacted := self._unsummarized:
            replied.cost, self._unsummarized = self.model.calculate_reply_cost(reply), None
            state.record_entry(replace(compacted, replied=replied))
        else:
            state.record_entry(replied)
            state.rounds[-1].priced_by = self.model

    def handle_error(self, error: ProviderError, has_streamed: bool) -> None:
        """Prepare another attempt at a reply, or raise `error`.

        Args:
            error: Why the request failed.
            has_streamed: Whether the caller has received part of the reply.
        """
        self.spending.end_request(error.failed_attempts)
        may_reject_forcing = type(error) is BadRequestError or "tool_choice" in error.message
        is_too_large = isinstance(error, ContextLengthError) or error.status == 413
        has_overflowed = is_too_large and not has_streamed
        if compacted := self._unsummarized:  # The run can continue without the summary.
            self._unsummarized = None
            self.state.record_entry(compacted)
        elif has_overflowed and (compacted := self._plan_compaction(has_overflowed=True)):
            self._unsummarized = compacted
        elif isinstance(error, BadCallError) and self._can_retry("bad_call"):
            text = f"Your tool call was rejected: {error.message[:1000]}\nCorrect it."
            self.state.record_entry(Nudged("bad_call", text))
        elif has_streamed:
            raise error
        elif self.request.cache and "cache_control" in error.message:
            self.request.cache = False  # Some hosts of Claude do not support it.
        elif may_reject_forcing and self.request.tool_choice not in (None, "none"):
            self._can_force_tools = False
        elif self._fallbacks and should_fall_back(error):
            self.model = self._fallbacks.pop(0)
            self._can_force_tools = self.model.forces_tools
            self.request.extra, self.request.headers = {}, {}
        elif not self.spending.has_refused_retry:  # Otherwise the next step stops the run.
            raise error

    def _apply_tool_choice(self) -> Request:
        state, choice = self.state, self.state.tool_choice
        if state.reply is None and state.nudges and state.nudges[-1].reason == "output":
            choice = choice or NamedTool(OUTPUT_TOOL_NAME)
        if choice not in (None, "none") and not self._can_force_tools:
            if state.tool_choice and not state.count_nudges("forcing"):
                state.record_entry(Nudged("forcing", self._format_tool_instruction()))
                self.request.messages = self._compactor.get_messages()
            choice = None
        self.request.tool_choice = choice if self.registry.definitions else None
        return self.request

    def _evaluate_reply(self) -> _Verdict | None:
        """Return the verdict on the latest reply, or None if the model should continue."""
        state, reply, registry = self.state, self.state.reply, self.registry
        if reply is not None and reply.stop == "refusal":
            return Ended("stopped", "refusal", reply.message.text)
        if state.turn:
            return self._evaluate_turn()
        if reply is None or reply.stop in ("pause", "invalid"):
            return None
        if reply.stop == "length":
            return Ended("stopped", "length", self._get_answer())
        if extract_answer(reply.message.parts) is None:
            return None
        if state.tool_choice not in (None, "none"):
            return Nudged("tool_choice", self._format_tool_instruction())
        if registry.tools and has_text_call(reply.message, registry.tools):
            text = "You wrote a tool call as text, so it did not run. Make a real call, or answer."
            return Nudged("leaked_call", text)
        if registry.output:
            try:
                registry.output.parse_output(self._get_answer())
            except ArgumentsError:
                return Nudged("output", f"Give your answer by calling the {OUTPUT_TOOL_NAME} tool.")
        answer = self._get_answer()
        if not (
            _HAS_VISIBLE_TEXT(answer)
            or any(isinstance(p, Image | File) for p in reply.message.parts)
        ):
            return Nudged("empty", "Your reply was empty. Give your answer.")
        return self._verify_answer(answer)

    def _evaluate_turn(self) -> _Verdict | None:
        """A turn ends the run if it calls a final tool and has no error for the model to see."""
        tools, turn = self.registry.tools, self.state.turn
        final = [record for record in turn if record.name in tools and tools[record.name].final]
        if not final or any(record.is_error for record in turn):
            return None
        if tools[final[-1].name] is not self.registry.output:
            return Ended("done", text=serialize_text(final[-1].value))
        return self._verify_answer(final[-1].call.arguments)

    def _get_answer(self) -> str:
        """Return the answer's text. A turn that the provider paused spans several messages."""
        messages = list(takewhile(lambda m: m.role == "assistant", reversed(self.state.messages)))
        return extract_answer([part for each in reversed(messages) for part in each.parts]) or ""

    def _verify_answer(self, answer: str) -> _Verdict:
        if step := self.verifier.plan_answer_step(answer):
            return step
        doubts = self.verifier.get_answer_doubts()
        if not doubts:
            return Ended("done", text=answer)
        is_custom = all(doubt.kind == "validator" for doubt in doubts)
        nudge = Nudged("validator" if is_custom else "doubts", format_correction(doubts), doubts)
        return (
            nudge if self._can_retry(nudge.reason) else Ended("stopped", "doubts", answer, doubts)
        )

    def _format_tool_instruction(self) -> str:
        choice = self.state.tool_choice
        tool = f"the {choice.name} tool" if isinstance(choice, NamedTool) else "one of the tools"
        return f"Call {tool} now, before you answer."

    def _can_retry(self, reason: str) -> bool:
        has_rounds_left = len(self.state.rounds) < self.settings["max_rounds"]
        return has_rounds_left and self.state.count_nudges(reason) < _RETRY_LIMITS[reason]

    def _apply_verdict(self, verdict: Ended | Nudged) -> None:
        if isinstance(verdict, Nudged) and not self._can_retry(verdict.reason):
            text = "" if verdict.reason == "leaked_call" else self._get_answer()
            verdict = Ended("stopped", cast(Reason, verdict.reason), text)
        if isinstance(verdict, Ended):
            verdict = self._qualify_ending(verdict)
        if verdict != self.state.ended:
            self.state.record_entry(verdict)
        self._is_finished = isinstance(verdict, Ended)

    def _qualify_ending(self, ended: Ended) -> Ended:
        """A run is not done if a call's outcome is unknown, or the forced call never ran."""
        doubts = [doubt for doubt in ended.doubts if doubt.kind != "unknown_outcome"]
        for record in self.scheduler.duplicates.list_unresolved():
            message = (
                f"The outcome of {record.name} ({record.id}) is unknown: it may have taken effect"
            )
            doubts.append(Doubt("unknown_outcome", message, record.id))
        if ended.status == "done" and (doubts or self.state.is_forced_call_denied):
            return Ended(
                "stopped", "doubts" if doubts else "tool_choice", ended.text, tuple(doubts)
            )
        return replace(ended, doubts=tuple(doubts)) if doubts else ended

    def _pause_run(self) -> None:
        pending = {record.id: record.needs for record in self.state.open.values() if record.needs}
        reason: Reason = "in_doubt" if "outcome" in pending.values() else "approval"
        duplicates = {r.id: r.duplicate_of for r in self.state.open.values() if r.duplicate_of}
        self._apply_verdict(Ended("paused", reason, pending=pending, duplicates=duplicates))

    def _build_result(self) -> Result:
        state, ended = self.state, self.state.ended
        assert ended is not None
        return Result(
            text=ended.text,
            status=ended.status,
            reason=ended.reason,
            messages=state.get_history(),
            calls=state.calls,
            pending=state.list_pending() if ended.pending else [],
            doubts=list(ended.doubts),
            rounds=state.rounds,
            losses=list(self.model.get_losses(self.request)),
            output=self._get_output(ended.text) if ended.status == "done" else None,
            run_id=state.started.run_id,
            other_rounds=state.other_rounds,
        )

    def _get_output(self, text: str) -> Any:
        tools, output_tool = self.registry.tools, self.registry.output
        for record in reversed(self.state.turn):
            if tools[record.name].final and tools[record.name] is not output_tool:
                return record.value
        if output_tool:
            return output_tool.parse_output(text)
        return text if self.settings["output"] is str else None
