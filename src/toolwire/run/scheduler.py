"""Decides whether each call of a turn runs, waits for a decision or is rejected."""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Mapping

from msgspec.structs import replace

from toolwire._util.text import redact_secrets
from toolwire.conversation import Call, CallResult, NamedTool, Text
from toolwire.definition import Context
from toolwire.execution.executor import Job, create_job
from toolwire.execution.output_tool import OUTPUT_TOOL_NAME
from toolwire.execution.registry import ToolRegistry
from toolwire.execution.results import DENIED, create_not_run_result, create_unknown_result
from toolwire.execution.serialization import serialize_content, truncate_middle
from toolwire.run.claims import Claim, ClaimOutcome, create_claim, create_key_mismatch_result
from toolwire.run.decision_checks import split_decisions, validate_decisions
from toolwire.run.decisions import Decision, Deny, Happened, Rerun
from toolwire.run.duplicate_calls import (
    CONFIRM_PARAMETER,
    Conflict,
    DuplicateTracker,
    is_read_like,
    split_confirmation,
)
from toolwire.run.entries import CallEnded, CallStarted, Decided, Need
from toolwire.run.options import Settings
from toolwire.run.result import CallRecord
from toolwire.run.state import State
from toolwire.run.steps import BlockingStep
from toolwire.verification import Doubt

MAX_CONCURRENT_CALLS = 256

_UNSAFE_STOP_MESSAGES = {
    "length": "Your reply hit the output limit, so this call may be cut short. "
    "Send a shorter call, or fewer at once.",
    "refusal": "The provider refused this reply.",
}
_RECHECK_ARGUMENT = (
    "Recheck that number and call again. If it is meant to differ, calculate it with a tool "
    "first, or ask the user to state it."
)
_NOT_REPEATED = (
    "\n\nYou are repeating a call. It was not repeated: that is the first result. Only if the "
    "task needs it to happen a second time, send it again with the extra argument {}."
)
_SAME_AS_UNKNOWN = "The same call was made before and may have taken effect. Tell the user."
_AFTER_UNKNOWN = (
    "An earlier {} call may have taken effect, so do not retry it in another form; tell the user. "
    "Only if this call cannot repeat that effect, send it again with the extra argument {}."
)
_KEY_USED_NOTICE = "\n\nThat is the result of an earlier run's call: this one was not repeated."
_REPEAT_NOTICE = (
    "\n\nYou are repeating a call, with the same result. Use it, or try something else."
)


class ChildPausedError(Exception):
    """Ends the job of a sub-agent that waits for a decision."""

    def __init__(self, need: Need) -> None:
        self.need = need


class ToolCallScheduler:
    """Applies decisions to a run's open calls, and turns them into jobs or results.

    Attributes:
        is_shared: Whether another run may resume the same calls, so that approvals are claimed.
        is_child: Whether this is a sub-agent's run.
        denials: Why a hook denied a call, by call ID.
        child_decisions: The decisions for each sub-agent, by the ID of its call.
        approval_step: The async `approve` predicate that the driver must await next, if any.
        claims: The claim that each running job needs, if it needs one.
        settlements: The outcomes of claimed calls that the driver has yet to store.
    """

    def __init__(
        self, state: State, registry: ToolRegistry, settings: Settings, secrets: Collection[str]
    ) -> None:
        self.running_count = 0
        self.is_shared = self.is_child = False
        self.denials: dict[str, str] = {}
        self.child_decisions: dict[str, dict[str, Decision]] = {}
        self.approval_step: BlockingStep | None = None
        self._awaited: dict[CallRecord, tuple[Job, list[bool]]] = {}
        self._deps = settings["deps"]
        self.claims: dict[Job, Claim] = {}
        self.settlements: list[tuple[Claim, CallEnded | None]] = []
        self.duplicates = DuplicateTracker(state, registry.tools)
        self._secrets = secrets
        self._state = state
        self._registry = registry
        self._parallel = settings["parallel"]
        self._max_chars = settings["max_result_chars"]
        self._read_tool_name = registry.read_tool_name if settings["compaction"] else ""
        self._turn: list[CallRecord] = []
        self._unscheduled: deque[CallRecord] = deque()
        self._deferred: dict[CallRecord, list[CallRecord]] = {}
        """The calls that wait for the result of an identical call of their turn."""
        self._previous_results: dict[tuple[str, str], tuple[int, object]] = {}

    def apply_decisions(self, decisions: Mapping[str, Decision]) -> None:
        """Apply `decisions` to pending calls. A repeated decision has no effect."""
        state = self._state
        validate_decisions(decisions, state, self._registry.tools)
        decisions, self.child_decisions = split_decisions(decisions, state)
        for record in [each for each in state.open.values() if each.id in decisions]:
            match decisions[record.id]:
                case Happened(value):
                    content = serialize_content(value, self._max_chars)
                    ended = CallEnded(CallResult(record.id, content), value=value)
                    job = self._create_job(record) if record.name in self._registry.tools else None
                    if isinstance(job, Job) and (claim := self._create_claim(job, record)):
                        self.settlements.append((claim, ended))
                    self._end_call(ended)
                # An interrupted rerun is a new unknown outcome, which the caller must see first.
                case Rerun() if record.started and (record.needs or not record.was_rerun):
                    state.record_entry(Decided(record.id))
                case True if not record.started:
                    state.record_entry(Decided(record.id))
                case False | Deny() as denial:
                    text = f"{DENIED} {getattr(denial, 'reason', '')}".strip()
                    create = create_unknown_result if record.started else create_not_run_result
                    self._end_call(CallEnded(create(record.call, text)))

    def schedule_jobs(self, call_doubts: Mapping[str, Doubt]) -> list[Job]:
        """Record the start of the calls that may start now. Reject those in `call_doubts`."""
        if self.duplicates.tree is None:
            return self._schedule_calls(call_doubts)
        with self.duplicates.tree.lock:
            return self._schedule_calls(call_doubts)

    def _schedule_calls(self, call_doubts: Mapping[str, Doubt]) -> list[Job]:
        if self._turn is not self._state.turn:
            self._turn = self._state.turn
            self._unscheduled = deque(self._state.open.values())
        jobs = []
        max_running = MAX_CONCURRENT_CALLS if self._parallel else 1
        while self._unscheduled and self.running_count < max_running:
            record = self._unscheduled.popleft()
            outcome = self._prepare_call(record, call_doubts.get(record.id))
            if isinstance(outcome, Job):
                self._start_call(outcome, record)
                jobs.append(outcome)
                if outcome.tool.inline:  # It blocks the rest, which must not count as started.
                    break
            elif outcome:
                self._end_call(outcome)
            elif self.approval_step:
                self._unscheduled.appendleft(record)
                break
            elif not self._parallel:
                self._unscheduled.clear()
        return jobs

    def _start_call(self, job: Job, record: CallRecord) -> None:
        self._state.record_entry(CallStarted(record.call))
        self.running_count += 1
        is_resumed_child = record.id in self._state.children  # It claims its own calls.
        if not is_resumed_child and (claim := self._create_claim(job, record)):
            self.claims[job] = claim

    def _create_claim(self, job: Job, record: CallRecord) -> Claim | None:
        """A history can be resumed any number of times, so its pending calls need a claim too."""
        is_reopened = record.id in self._state.started.reopened and not record.round_index
        is_single_use = is_reopened or (self.is_shared and record.approved)
        if job.tool.idempotency_key or (
            is_single_use and (record.approved or not job.tool.repeatable)
        ):
            return create_claim(job, record.start_count)
        return None

    def finish_job(self, job: Job) -> None:
        """Record the result of the finished `job`."""
        self.running_count -= 1
        self._state.open[job.call.id].error = job.error
        result = job.create_result(self._max_chars)
        if job.error and (need := self._find_need(job, result)):
            self._suspend_call(job.call, need)
            if claim := self.claims.pop(job, None):
                self.settlements.append((claim, None))
            return
        if isinstance(result.content, str):
            result.content = redact_secrets(result.content, self._secrets)
        elif isinstance(first := result.content[0], Text):
            first.text = redact_secrets(first.text, self._secrets)
        if job.tool.repeatable or result.is_error:
            self._append_repeat_notice(job, result)
        ended = CallEnded(result, job.seconds, job.value)
        if self.claims and (claim := self.claims.pop(job, None)):
            self.settlements.append((claim, ended))
        self._end_call(ended)

    def _find_need(self, job: Job, result: CallResult) -> Need | None:
        """A sub-agent cannot tell the user of an unknown outcome, so it pauses instead."""
        if isinstance(job.error, ChildPausedError):
            self._state.open[job.call.id].error = None
            return job.error.need
        if not (self.is_child and result.outcome == "unknown") or job.tool.repeatable:
            return None
        return None if job.function or is_read_like(job.tool) else "outcome"

    def reject_job(self, job: Job, outcome: ClaimOutcome | Exception) -> None:
        """Record that `job` did not get its claim, and so does not run. Raise an `Exception`."""
        self.running_count -= 1
        claim, call = self.claims.pop(job), job.call
        if isinstance(outcome, CallEnded):
            result = replace(outcome.result, call_id=call.id)
            if claim.is_retryable:
                result = self._append_notice(result, _KEY_USED_NOTICE)
            self._end_call(replace(outcome, result=result))
        elif outcome == "unknown":
            self._suspend_call(call, "outcome")
        elif isinstance(outcome, Exception):
            self._end_call(CallEnded(create_not_run_result(call, "The run store is unavailable.")))
            self.settlements.append((claim, CallEnded(create_not_run_result(call, ""))))
            raise outcome
        else:
            self._end_call(CallEnded(create_key_mismatch_result(job)))

    def _suspend_call(self, call: Call, need: Need) -> None:
        self._state.open[call.id].needs = need
        if not self._parallel:
            self._unscheduled.clear()

    def abandon_claims(self) -> None:
        """Mark the claims of unfinished jobs as unknown, so that other runs stop waiting."""
        self.settlements += [(claim, None) for claim in self.claims.values()]
        self.claims.clear()

    def _end_call(self, ended: CallEnded) -> None:
        record = self._state.open[ended.result.call_id]
        self._state.record_entry(ended)
        self.duplicates.add_result(record)
        if self._deferred:
            self._unscheduled.extendleft(reversed(self._deferred.pop(record, ())))

    def _create_job(self, record: CallRecord) -> Job | CallResult:
        tool, call = self._registry.tools[record.name], record.call
        if CONFIRM_PARAMETER not in tool.parameters.get("properties", ()):
            call = split_confirmation(call)[0]
        job = create_job(call, tool, record.idempotency_key, self._max_chars, self._deps)
        if isinstance(job, Job):
            job.read_tool_name = self._read_tool_name
        return job

    def _prepare_call(self, record: CallRecord, doubt: Doubt | None) -> Job | CallEnded | None:
        """Return a job, a rejection, or None if the call waits."""
        call = record.call
        tool = self._registry.tools.get(call.name)
        if record in self._awaited:
            awaited_job, verdicts = self._awaited.pop(record)
            return self._apply_approval(awaited_job, record, verdicts[0])
        if record.started and not (tool and tool.repeatable):
            return self._prepare_interrupted_call(record)
        reason = self.denials.get(call.id) or self._find_rejection_reason(call)
        if reason or tool is None:
            reason = reason or self._registry.describe_unknown_tool(call.name)
            return CallEnded(create_not_run_result(call, reason))
        job = self._create_job(record)
        if isinstance(job, CallResult):
            return CallEnded(job)
        if doubt:
            return CallEnded(create_not_run_result(call, f"{doubt.message}. {_RECHECK_ARGUMENT}"))
        return self._admit_job(job, record)

    def _prepare_interrupted_call(self, record: CallRecord) -> Job | CallEnded | None:
        """A sub-agent's own record says what has run, so it can continue."""
        if denial := self.denials.get(record.id):
            return CallEnded(create_unknown_result(record.call, denial))
        is_child = record.id in self._state.children and record.name in self._registry.tools
        if is_child and isinstance(job := self._create_job(record), Job):
            return job
        record.needs = "outcome"
        return None

    def _admit_job(self, job: Job, record: CallRecord) -> Job | CallEnded | None:
        if not job.tool.repeatable:
            conflict = None if record.approved else self.duplicates.find_conflict(job, record)
            if conflict and conflict.record.result is None and not conflict.is_in_other_run:
                self._deferred.setdefault(conflict.record, []).append(record)
                return None
            if conflict and (rejection := self._resolve_conflict(job, record, conflict)):
                return rejection
            self.duplicates.add_call(record, job.values)
        if record.approved or not (record.needs or job.tool.approve):
            return job
        context = Context(self._deps, job.idempotency_key, record.id)
        verdict = bool(record.needs) or job.tool.evaluate_approval(job.values, context)
        if isinstance(verdict, bool):
            return self._apply_approval(job, record, verdict)
        self.approval_step = BlockingStep([lambda: verdict])
        self._awaited[record] = job, self.approval_step.results
        return None

    @staticmethod
    def _apply_approval(job: Job, record: CallRecord, is_needed: bool) -> Job | None:
        record.needs = "approval" if is_needed else None
        return None if is_needed else job

    def _resolve_conflict(
        self, job: Job, record: CallRecord, conflict: Conflict
    ) -> CallEnded | None:
        """Return the rejection of a repeated call, unless it is confirmed or goes to the caller."""
        call, earlier = record.call, conflict.record
        is_unknown = earlier.outcome == "unknown"
        if job.tool.approve or conflict.is_in_history:
            record.needs, record.duplicate_of = "approval", earlier.id
            return None
        if is_unknown and conflict.is_same and not is_read_like(job.tool):
            return CallEnded(create_not_run_result(call, _SAME_AS_UNKNOWN))
        if self.duplicates.is_confirmed(call, split_confirmation(call)[1]):
            return None
        code = f'"{CONFIRM_PARAMETER}": "{self.duplicates.issue_code(call)}"'
        if is_unknown or earlier.result is None:
            return CallEnded(create_not_run_result(call, _AFTER_UNKNOWN.format(call.name, code)))
        result = replace(earlier.result, call_id=call.id, outcome="not_started")
        return CallEnded(
            self._append_notice(result, _NOT_REPEATED.format(code)), value=earlier.value
        )

    def _append_notice(self, result: CallResult, notice: str) -> CallResult:
        if not isinstance(result.content, str):
            return replace(result, content=[*result.content, Text(notice.strip())])
        text = truncate_middle(result.content, self._max_chars - len(notice))
        return replace(result, content=text + notice)

    def _find_rejection_reason(self, call: Call) -> str | None:
        state = self._state
        if state.reply is not None and state.reply.stop in _UNSAFE_STOP_MESSAGES:
            return _UNSAFE_STOP_MESSAGES[state.reply.stop]
        if state.reply_tool_choice == "none":
            return "Tools are switched off. Answer in words."
        if isinstance(state.tool_choice, NamedTool) and state.reply is not None:
            return f"You must call {state.tool_choice.name} first."
        if self._registry.output and call.name == OUTPUT_TOOL_NAME and len(state.turn) > 1:
            return "Give the final answer alone, after you have seen the other results."
        return None

    def _append_repeat_notice(self, job: Job, result: CallResult) -> None:
        key = (job.tool.name, "".join(job.call.arguments.split()))
        current_round = len(self._state.rounds)
        first_round, content = self._previous_results.get(key, (current_round, None))
        self._previous_results[key] = (first_round, result.content)
        if first_round < current_round and content == result.content and isinstance(content, str):
            result.content = self._append_notice(result, _REPEAT_NOTICE).content
