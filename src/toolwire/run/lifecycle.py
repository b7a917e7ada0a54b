"""One run from start to end, as a sequence of steps that either driver can perform."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING, Any, Protocol, cast

from msgspec.structs import replace

from toolwire.conversation import Event, Message, Reply, Request
from toolwire.errors import ProviderError, StoreError, ToolwireError, UsageError
from toolwire.execution.executor import Admission, Job, Progress, ToolExecutor
from toolwire.run.entries import Delegated, Entry, Replied
from toolwire.run.hook_runner import HookRunner
from toolwire.run.initialization import bind_system_function
from toolwire.run.loop import Loop
from toolwire.run.options import Settings
from toolwire.run.persistence import Persistence
from toolwire.run.record import RunRecord, generate_poll_intervals
from toolwire.run.redaction import RedactionQueue
from toolwire.run.result import Result
from toolwire.run.steps import BlockingStep, Sleep, Wait
from toolwire.run.sub_agent import SubAgent
from toolwire.run.telemetry import RunTracer

if TYPE_CHECKING:
    from concurrent.futures import Future

RunEvent = Event | Entry | Progress | Result
Step = Request | BlockingStep | Sleep | Wait | list[RunEvent]


class Children(Protocol):
    """Runs the calls of sub-agents."""

    def prepare_job(self, job: Job) -> None:
        """Make `job` start or resume a child run."""

    def close(self) -> None:
        """Stop the child runs."""


class Run:
    """A loop with its record, its running tools, its hooks and its tracer.

    Args:
        create_loop: Builds the loop from the system prompt, once the record is open.
        settings: The run's settings.
        record: The run's journal or stored run.
        messages: The history and the prompt.
        create_children: Called when the first sub-agent starts.
    """

    loop: Loop

    def __init__(
        self,
        create_loop: Callable[[Any], Loop],
        settings: Settings,
        record: RunRecord | None,
        messages: list[Message],
        create_children: Callable[[Loop, ToolExecutor, RunRecord | None], Children],
    ) -> None:
        self.executor = ToolExecutor(settings["deps"], settings["max_result_chars"])
        self._create_loop = create_loop
        self._create_children = create_children
        self._settings = settings
        self._persistence = Persistence(record, settings["store"])
        self._messages = messages
        self._tracer: RunTracer | None = None
        self._hooks: HookRunner | None = None
        self._children: Children | None = None
        self._reports: deque[object] = deque()
        self._reply: Reply | None = None
        self._request_time = 0.0
        self._has_loop = self._has_streamed = self._is_closed = False
        if record is None and not callable(settings["system"]):
            self._start_loop(settings["system"])

    @property
    def is_stored(self) -> bool:
        """Whether the run's record is in a database."""
        return self._persistence.run_id is not None

    def get_history(self) -> list[Message]:
        """Return the conversation so far."""
        return self.loop.state.get_history() if self._has_loop else self._messages

    def generate_steps(self) -> Iterator[Step]:
        """Yield requests to send, work to do, waits, and lists of events for the caller."""
        if not self._has_loop:
            yield from self._prepare_loop()
        if self._hooks:
            yield from self._hooks.review_open_calls()
        while True:
            step = self.loop.get_next_step()
            entries = self._take_entries()
            is_durable = isinstance(step, Result) or (isinstance(step, list) and bool(step))
            if self._hooks and isinstance(step, Request):
                step = yield from self._review_request(step)
            elif is_durable and self._persistence.has_queued_entries:
                yield from self._review_request(None)
            if isinstance(step, Result):
                step.run_id = self._persistence.run_id or step.run_id
                if self._persistence.is_active:
                    yield BlockingStep([self._persistence.save_and_close])
                self._close(None)
                yield [*entries, step]
                return
            # A call's start is durable before it runs, and an entry is stored before it is seen.
            yield from self._save_changes(is_durable)
            if isinstance(step, list):
                yield from self._run_jobs(step, entries)
                continue
            yield entries
            yield from self._request_reply(step) if isinstance(step, Request) else (step,)
            # Only a stream shows a reply at once. Otherwise it shares the next step's write.
            if not isinstance(step, Request) or step.stream:
                yield from self._emit_entries([])

    def _request_reply(self, request: Request) -> Iterator[Step]:
        self._request_time, self._has_streamed = monotonic(), False
        if self._tracer:
            self._tracer.start_request_span(self.loop.model, request)
        self.loop.spending.begin_request(self.loop.model, request)
        yield request
        if self._reply and self._hooks:
            reply, self._reply, seconds = self._reply, None, monotonic() - self._request_time
            self.loop.handle_reply((yield from self._hooks.review_reply(reply)), seconds)

    def _review_request(self, request: Request | None) -> Generator[Step, None, Request]:
        """Pass `request` through the hooks, and the unrecorded messages if it lacks any."""
        assert self._hooks is not None
        loop, persistence = self.loop, self._persistence
        if persistence.has_queued_entries and not (
            request and persistence.queue and persistence.queue.is_within(request.messages)
        ):
            unsent = replace(loop.request, messages=loop.state.get_history(has_system=True))
            yield from self._hooks.review_request(unsent, is_sent=False)
            persistence.release_entries(self._hooks.review, loop.secrets)
        if request is None:
            return loop.request
        request = yield from self._hooks.review_request(request)
        persistence.release_entries(self._hooks.review, loop.secrets)
        return request

    def _prepare_loop(self) -> Iterator[Step]:
        system = self._settings["system"]
        if callable(system):
            yield (step := BlockingStep([bind_system_function(system, self._settings["deps"])]))
            if not isinstance(system := step.results[0], str | None):
                raise UsageError(f"system must return a string, got {type(system).__name__}")
        if record := self._persistence.record:
            yield from self._open_record(record)
        self._start_loop(system)

    @staticmethod
    def _open_record(record: RunRecord) -> Iterator[Step]:
        deadline = monotonic() + record.wait_seconds
        for interval in generate_poll_intervals():
            yield (attempt := BlockingStep([record.try_open]))
            if attempt.results[0]:
                break
            if monotonic() > deadline:
                raise StoreError(
                    f"Another run has held {record.name} for {record.wait_seconds:g} s."
                )
            yield Sleep(interval)

    def _start_loop(self, system: object) -> None:
        self.loop, self._has_loop = self._create_loop(system), True
        self._tracer = RunTracer.create_if_enabled(self.loop.model)
        if hooks := self._settings["hooks"]:
            run_id = self._persistence.run_id or self.loop.state.started.run_id
            self._hooks = HookRunner(hooks, self.loop, run_id)
            if self._hooks.has_request_hook:
                self._persistence.queue = RedactionQueue()
                if self._tracer:  # A span ends before the hook can redact its content.
                    self._tracer.captures_content = False

    def _run_jobs(self, jobs: list[Job], entries: list[RunEvent]) -> Iterator[Step]:
        for job in jobs:
            if claim := self.loop.scheduler.claims.get(job):
                self.executor.start_admission(job, partial(self._persistence.acquire_claim, claim))
            else:
                self._start_job(job)
        yield entries
        if not jobs:
            yield Wait.FOR_TOOLS
        yield from self._handle_reports()
        if jobs and jobs[-1].tool.inline:  # Deliver a cancellation before the next call.
            yield Wait.FOR_OTHER_TASKS

    def _start_job(self, job: Job) -> None:
        if self._persistence.record:
            self._persistence.record.check_exclusive()
        if self._tracer:
            self._tracer.start_tool_span(job)
        if isinstance(job.tool.function, SubAgent):
            arguments = self.loop, self.executor, self._persistence.record
            self._children = self._children or self._create_children(*arguments)
            self._children.prepare_job(job)
        self.executor.start_job(job)

    def _emit_entries(self, progress: list[RunEvent]) -> tuple[Step, ...]:
        events = progress + self._take_entries()
        return *self._save_changes(is_durable=False), events

    def _save_changes(self, is_durable: bool) -> tuple[BlockingStep, ...]:
        if not self._persistence.has_changes:
            return ()
        return (BlockingStep([partial(self._persistence.save_changes, is_durable)]),)

    def handle_model_events(self, events: list[Event]) -> list[Event]:
        """Return the `events` for the caller, who receives the final `Reply` as an entry."""
        if events and isinstance(reply := events[-1], Reply):
            if self._hooks:
                self._reply = self.loop.recover_calls(reply)
            else:
                seconds = monotonic() - self._request_time
                self.loop.handle_reply(self.loop.recover_calls(reply), seconds)
            return events[:-1]
        self._has_streamed = True
        return events

    def handle_model_error(self, error: ProviderError) -> None:
        """Prepare another attempt at the request, or raise `error`."""
        if self._tracer:
            self._tracer.fail_open_spans(error)
        self.loop.handle_error(error, self._has_streamed)

    def abort(self, error: BaseException) -> Callable[[], None] | None:
        """Stop the run, and attach the history and the run's ID to `error`.

        Returns:
            A blocking function that stores the results so far and releases the record, if needed.
        """
        if self._is_closed:
            return None
        if self._has_loop:
            with suppress(BaseException):  # A tool's own fatal error must not hide `error`.
                self._reports += self.executor.collect_reports()
            for report in self._reports:
                if self._hooks and isinstance(report, Job):
                    self._hooks.withhold_job(report)
                elif self._hooks and isinstance(report, Admission):
                    continue
                with suppress(Exception):
                    self._apply_report(report, can_start=False)
            self.loop.scheduler.abandon_claims()
            if not isinstance(error, UsageError):
                self.loop.spending.abort_request(self._reply)
            self._take_entries()
            self._persistence.release_entries(None, self.loop.secrets)
        with suppress(AttributeError):
            error.messages = self.get_history()  # type: ignore[attr-defined]
            error.run_id = self._persistence.run_id  # type: ignore[attr-defined]
        self._close(error)
        return self._release_quietly if self._persistence.is_active else None

    def _release_quietly(self) -> None:
        with suppress(ToolwireError):  # The caller gets the error that ended the run.
            self._persistence.save_and_close()

    def _close(self, error: BaseException | None) -> None:
        self._is_closed = True
        self.executor.cancel_tasks()
        if self._children:
            self._children.close()
        if self._tracer:
            self._tracer.end_run_span(error)

    def _handle_reports(self) -> Iterator[Step]:
        reports, progress, confirmations = self._reports, list[RunEvent](), []
        reports += self.executor.collect_reports()
        while reports:
            if self._hooks and isinstance(reports[0], Job):  # Until then, `abort` must find it.
                yield from self._hooks.review_job(reports[0])
            elif self._hooks and isinstance(reports[0], Admission):
                reports[0] = yield from self._hooks.review_admission(reports[0])
            if isinstance(report := reports.popleft(), Progress):
                progress.append(report)
            elif not self._apply_report(report):
                confirmations.append(cast("Future[None]", report))
        if confirmations:  # A sub-agent waits until its entries are durable.
            progress += self._take_entries()
            if self._persistence.has_queued_entries:
                yield from self._review_request(None)
            yield from self._save_changes(is_durable=True)
            for confirmation in confirmations:
                confirmation.set_result(None)
        yield from self._emit_entries(progress)

    def _apply_report(self, report: object, can_start: bool = True) -> bool:
        """Apply `report` to the loop, and return whether it is of a kind that the loop takes."""
        if isinstance(report, Job):
            self.loop.scheduler.finish_job(report)
        elif isinstance(report, Delegated):
            self.loop.state.record_entry(report)
        elif not isinstance(report, Admission):
            return False
        elif report.outcome != "acquired":
            self.loop.scheduler.reject_job(report.job, report.outcome)
        elif can_start:
            self._start_job(report.job)
        return True

    def _take_entries(self) -> list[RunEvent]:
        """Return the new entries, after passing them to the record and the tracer."""
        state, scheduler = self.loop.state, self.loop.scheduler
        entries, state.new_entries = state.new_entries, []
        if scheduler.settlements:
            self._persistence.add_settlements(scheduler.settlements, self.loop.secrets)
            scheduler.settlements = []
        if self._persistence.record and entries:
            for entry in entries:
                if isinstance(entry, Replied):
                    entry.cost = state.rounds[-1].cost
            self._persistence.append_entries(entries, self.loop.secrets)
        if self._tracer:
            self._tracer.record_entries(entries)
        return entries  # type: ignore[return-value]
