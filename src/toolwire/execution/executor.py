"""Validates and runs tool calls, with their timeouts, for blocking and async callers."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from contextvars import copy_context
from decimal import Decimal
from functools import partial
from inspect import isasyncgen, isawaitable
from io import IOBase
from math import inf
from queue import Empty, SimpleQueue
from time import monotonic
from typing import TYPE_CHECKING, Any, NamedTuple

from msgspec import Struct

from toolwire._util.thread_pool import THREAD_POOL
from toolwire.conversation import Call, CallResult
from toolwire.definition import Context, Tool
from toolwire.errors import InDoubtError
from toolwire.execution.errors import is_fatal_error, is_outcome_unknown
from toolwire.execution.results import create_not_run_result, create_unknown_result
from toolwire.execution.serialization import (
    Content,
    describe_exception,
    serialize_content,
    serialize_text,
)

if TYPE_CHECKING:
    import asyncio

_POLL_INTERVAL_SECONDS = 0.25  # On Windows, Ctrl-C does not interrupt a wait.
_MAX_TIMER_SECONDS = 3600


class Progress(Struct):
    """A message from a running tool. Streams carry it, and journals do not.

    Attributes:
        call_id: The ID of the call.
        text: What the tool passed to `context.progress`.
    """

    call_id: str
    text: str


class Job:
    """A validated call, and the state of its execution."""

    value: Any = None
    content: Content = ""
    error: BaseException | None = None
    seconds = 0.0
    start_time = 0.0
    deadline = inf
    has_entered = False
    """Whether the tool's own code has started. An async tool first waits for its event loop."""
    cancel: Callable[[], object] | None = None
    function: Callable[[], object] | None = None
    """What to call in place of the tool's function."""
    error_text = ""
    """What the model reads in place of the message of `error`."""
    read_tool_name = ""
    """The tool with which the model can read the rest of a truncated result."""

    def __init__(
        self, call: Call, tool: Tool[..., Any], values: dict[str, Any], idempotency_key: str
    ) -> None:
        self.call = call
        self.tool = tool
        self.values = values
        self.idempotency_key = idempotency_key
        self.context_variables = copy_context()
        self._caller_error = sys.exception()

    def start_timer(self) -> None:
        """Start the tool's timeout from now."""
        self.start_time = monotonic()
        self.deadline = self.start_time + (self.tool.timeout or inf)

    def serialize_value(self, value: Any, max_chars: int) -> Content:
        """Return `value` as the content of the job's result."""
        reference = self.read_tool_name and f'{self.read_tool_name}("{self.call.id}"'
        return serialize_content(value, max_chars, reference)

    def create_result(self, max_chars: int) -> CallResult:
        """Return what the model is told about the finished job."""
        if self.error is None:
            return CallResult(self.call.id, self.content)
        if not self.has_entered:
            return create_not_run_result(self.call, "It could not start in time.")
        description = self.error_text or describe_exception(self.error, max_chars)
        if is_outcome_unknown(self.error, self._caller_error):
            advice = "" if self.tool.repeatable else " Do not call it again; tell the user."
            return create_unknown_result(self.call, description + advice)
        return CallResult(self.call.id, description, is_error=True)


def create_job(
    call: Call, tool: Tool[..., Any], idempotency_key: str, max_chars: int, deps: Any = None
) -> Job | CallResult:
    """Return a job for `call`, or an error result if its arguments are invalid."""
    try:
        values = tool.validate(call.arguments)
        if tool.idempotency_key:
            idempotency_key = _format_key(tool.get_idempotency_key(values, deps))
        return Job(call, tool, values, idempotency_key)
    except Exception as error:  # A user's validator can raise anything.
        return create_not_run_result(call, describe_exception(error, max_chars))


def _format_key(key: object) -> str:
    """Return `key` as text, in which 500 and 500.00 are alike."""
    if isinstance(key, tuple | list):
        return serialize_text(list(map(_format_key, key)))
    text = serialize_text(key)
    is_fraction = isinstance(key, Decimal | float) and "." in text and "e" not in text.lower()
    return text.rstrip("0").rstrip(".") if is_fraction else text.strip('"')


class Admission(NamedTuple):
    """What the check that precedes a job returned, or the exception that it raised."""

    job: Job
    outcome: Any


class _Completion(NamedTuple):
    job: Job
    value: Any
    content: Content
    error: BaseException | None
    seconds: float


class ToolExecutor:
    """The running jobs of one run."""

    def __init__(self, deps: Any, max_chars: int) -> None:
        self.event_loop: asyncio.AbstractEventLoop | None = None
        """The caller's loop, in an async run."""
        self._deps = deps
        self._max_chars = max_chars
        self._running: set[Job] = set()
        self._queue: SimpleQueue[object] = SimpleQueue()
        self._dequeued: list[object] = []
        self._waiter: asyncio.Future[None] | None = None

    def start_job(self, job: Job) -> None:
        """Start `job`. An inline tool runs to completion here."""
        self._running.add(job)
        job.start_timer()
        job.has_entered = not job.tool.is_async
        if job.tool.inline or job.tool.is_async:
            job.context_variables.run(self._invoke_tool, job)
        else:
            THREAD_POOL.submit_function(partial(job.context_variables.run, self._invoke_tool, job))

    def start_admission(self, job: Job, check: Callable[[Callable[[], bool]], object]) -> None:
        """Call the blocking `check` on a thread, and report its outcome instead of starting `job`.

        `check` receives a function that returns False once the run has ended.
        """

        def report_outcome() -> None:
            try:
                outcome = check(lambda: job in self._running)
            except Exception as error:
                outcome = error
            self.send_report(Admission(job, outcome))

        self._running.add(job)
        THREAD_POOL.submit_function(report_outcome)

    def wait_blocking(self) -> None:
        """Wait until a job reports or times out, or for one poll interval."""
        timeout = min(self._get_time_to_deadline(), _POLL_INTERVAL_SECONDS)
        with suppress(Empty):
            self._dequeued.append(self._queue.get(timeout=timeout))

    async def wait_async(self) -> None:
        """Wait until a job reports or times out."""
        assert self.event_loop is not None
        waiter = self._waiter = self.event_loop.create_future()
        if self._queue.empty():
            timeout = min(self._get_time_to_deadline(), _MAX_TIMER_SECONDS)
            timer = self.event_loop.call_later(timeout, _resolve_waiter, waiter)
            try:
                await waiter
            finally:
                timer.cancel()
        self._waiter = None

    def collect_reports(self) -> Iterator[object]:
        """Yield what was passed to `send_report`, and each `Job` that has finished or timed out."""
        while self._dequeued or not self._queue.empty():
            report = self._dequeued.pop() if self._dequeued else self._queue.get()
            if not isinstance(report, _Completion):
                if isinstance(report, Admission):
                    self._running.discard(report.job)
                yield report
            elif (job := report.job) in self._running:
                _, job.value, job.content, job.error, job.seconds = report
                self._running.remove(job)
                if job.error is not None and is_fatal_error(job.error):
                    raise job.error
                yield job
        now = monotonic()
        for job in [job for job in self._running if job.deadline <= now]:
            if self.event_loop is not None and not job.has_entered:
                job.start_timer()  # An inline tool blocked the event loop.
                continue
            self._running.remove(job)
            job.error = InDoubtError(f"{job.tool.name} timed out after {job.tool.timeout:g} s.")
            job.seconds = now - job.start_time
            if job.cancel:
                job.cancel()
            yield job

    def cancel_tasks(self) -> None:
        """Cancel async tools. A thread cannot be stopped, so its result is discarded."""
        while self._running:
            if cancel := self._running.pop().cancel:
                cancel()

    def _get_time_to_deadline(self) -> float:
        return max(0.0, min([job.deadline for job in self._running]) - monotonic())

    def _invoke_tool(self, job: Job) -> None:
        context = None
        if job.tool.takes_context:
            report_progress = partial(self._report_progress, job.call.id)
            context = Context(self._deps, job.idempotency_key, job.call.id, report_progress)
        try:
            value = job.function() if job.function else job.tool.invoke(job.values, context)
            if isawaitable(value) or isasyncgen(value):
                self._schedule_awaitable(job, value)
            else:
                self._report_completion(job, value, None)
        except BaseException as error:
            self._report_completion(job, None, error)

    def _schedule_awaitable(self, job: Job, awaitable: Any) -> None:
        import asyncio

        async def await_result() -> None:
            # In this order, a job that times out either has an unknown outcome or never runs.
            job.has_entered = True
            if job not in self._running:
                return
            job.start_timer()
            try:
                is_generator = isasyncgen(awaitable)
                value = [item async for item in awaitable] if is_generator else await awaitable
                self._report_completion(job, value, None)
            except BaseException as error:
                self._report_completion(job, None, error)

        if self.event_loop is not None and job.tool.is_async:
            job.cancel = self.event_loop.create_task(await_result()).cancel
        elif self.event_loop is not None:
            job.cancel = asyncio.run_coroutine_threadsafe(await_result(), self.event_loop).cancel
        else:
            job.cancel = THREAD_POOL.submit_coroutine(await_result())

    def _report_progress(self, call_id: str, text: str) -> None:
        self.send_report(Progress(call_id, str(text)))

    def _report_completion(self, job: Job, value: Any, error: BaseException | None) -> None:
        job.has_entered = True
        # An iterator does its work, and can fail, only when it is consumed.
        if isinstance(value, Iterator) and not isinstance(value, IOBase):
            value = list(value)
        content = "" if error is not None else job.serialize_value(value, self._max_chars)
        self.send_report(_Completion(job, value, content, error, monotonic() - job.start_time))

    def send_report(self, report: object) -> None:
        """Queue `report` from any thread, and wake the run."""
        self._queue.put(report)
        if (waiter := self._waiter) is not None:
            self._waiter = None
            with suppress(RuntimeError):  # The caller's loop has closed.
                waiter.get_loop().call_soon_threadsafe(_resolve_waiter, waiter)


def _resolve_waiter(waiter: asyncio.Future[None]) -> None:
    if not waiter.done():
        waiter.set_result(None)
