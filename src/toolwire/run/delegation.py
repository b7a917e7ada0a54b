"""Runs a sub-agent as a child run, whose entries are part of its parent's record."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator
from concurrent.futures import Future, InvalidStateError
from contextlib import contextmanager, suppress
from decimal import Decimal
from functools import partial
from typing import Any, cast

from toolwire.cost.prices import sum_costs
from toolwire.errors import InDoubtError, ToolwireError
from toolwire.execution.executor import Job, ToolExecutor
from toolwire.run.drivers import complete_async, complete_blocking
from toolwire.run.duplicate_calls import is_read_like
from toolwire.run.entries import Delegated, decode_entry
from toolwire.run.lifecycle import Run
from toolwire.run.loop import Loop
from toolwire.run.record import RunRecord
from toolwire.run.result import Result
from toolwire.run.run_tree import RunTree
from toolwire.run.scheduler import ChildPausedError
from toolwire.run.sub_agent import SubAgent, get_answer


class ChildRuns:
    """The child runs of `loop`, which report through its `executor` and share its `record`."""

    def __init__(self, loop: Loop, executor: ToolExecutor, record: RunRecord | None) -> None:
        self._loop = loop
        self._executor = executor
        self._record = record
        self._confirmations: list[Future[None]] = []
        self._is_closed = False
        duplicates = loop.scheduler.duplicates
        duplicates.tree = duplicates.tree or RunTree(loop.state)
        self._allowance: tuple[object, Decimal | None] = None, None

    def prepare_job(self, job: Job) -> None:
        """Make `job`, the call of a `SubAgent`, start or resume a child run."""
        loop, call_id = self._loop, job.call.id
        agent = cast(SubAgent, job.tool.function).agent
        own, inherited = agent.settings, loop.settings
        record = _ChildRecord(partial(self._send_entries, call_id), self._record)
        record.entries = list(map(decode_entry, loop.state.child_entries.get(call_id, ())))
        record.is_shared |= call_id in loop.state.started.reopened
        options = {
            "deps": inherited["deps"] if own["deps"] is None else own["deps"],
            "store": own["store"] or inherited["store"],
            "hooks": [*own["hooks"], *(h for h in inherited["hooks"] if h not in own["hooks"])],
            "decisions": loop.scheduler.child_decisions.pop(call_id, None),
        }
        if (allowance := self._get_allowance()) is not None:
            if child := loop.state.children.get(call_id):
                allowance += (
                    sum_costs([r.max_cost or r.cost for r in child.list_billed_rounds()]) or 0
                )
            limits = (allowance, own["max_cost"])
            options["max_cost"] = min(each for each in limits if each is not None)
        prompt = None if record.entries else job.values["prompt"]
        create_run = partial(
            agent._create_run, prompt, options, stream=False, record=record, parent=loop
        )
        is_async = self._executor.event_loop is not None
        job.function = partial(_run_async if is_async else _run_blocking, create_run)

    def close(self) -> None:
        """Stop each child before its next tool starts."""
        self._is_closed = True
        for confirmation in self._confirmations:
            with suppress(InvalidStateError):
                confirmation.set_exception(ToolwireError("The parent run has ended."))

    def _get_allowance(self) -> Decimal | None:
        """The children of one turn run concurrently, so each gets a share of the remaining cost."""
        loop, state = self._loop, self._loop.state
        if self._allowance[0] is not state.turn or not loop.settings["parallel"]:
            allowance = loop.spending.get_remaining_cost()
            if allowance is not None and loop.settings["parallel"]:
                tools = (loop.registry.tools.get(each.name) for each in state.open.values())
                allowance /= sum(bool(t and isinstance(t.function, SubAgent)) for t in tools)
            self._allowance = state.turn, allowance
        return self._allowance[1]

    def _send_entries(self, call_id: str, entries: list[bytes], is_durable: bool) -> None:
        """Pass a child's `entries` to the parent's thread, and wait for it if `is_durable`."""
        for data in entries:
            self._executor.send_report(Delegated(call_id, data.decode()))
        if is_durable:
            self._confirmations.append(confirmation := Future[None]())
            self._executor.send_report(confirmation)
            if self._is_closed:
                self.close()
            confirmation.result()
            if call_id not in self._loop.state.open:
                raise ToolwireError("The sub-agent's call has timed out.")


class _ChildRecord(RunRecord):
    def __init__(
        self, send_entries: Callable[[list[bytes], bool], None], parent: RunRecord | None
    ) -> None:
        super().__init__("sub-agent's record")
        self._send_entries = send_entries
        self._parent = parent
        if parent:
            self.run_id, self.is_shared = parent.run_id, parent.is_shared

    def try_open(self) -> bool:
        return True

    def flush(self, is_durable: bool) -> None:
        entries, self.buffer = self.buffer, []
        self._send_entries([data for _, data in entries], is_durable)

    def check_exclusive(self) -> None:
        if self._parent:
            self._parent.check_exclusive()

    def close(self) -> None:
        pass


def _run_blocking(create_run: Callable[[], Run]) -> Any:
    with _report_side_effects(run := create_run()):
        return _get_value(complete_blocking(run))


async def _run_async(create_run: Callable[[], Run]) -> Any:
    with _report_side_effects(run := create_run()):
        return _get_value(await complete_async(run))


def _get_value(result: Result) -> Any:
    if result.status == "paused":
        raise ChildPausedError("outcome" if result.reason == "in_doubt" else "approval")
    return get_answer(result)


@contextmanager
def _report_side_effects(run: Run) -> Iterator[None]:
    """After a plain error, the parent's model could delegate the same side effects again."""
    try:
        yield
    except ChildPausedError:
        raise
    except Exception as error:
        loop = getattr(run, "loop", None)
        effects = [
            f"{record.name}({record.call.arguments[:200]})"
            for record in (loop.state.calls if loop else ())
            if record.outcome != "not_started"
            and (tool := run.loop.registry.tools.get(record.name))
            and not (tool.repeatable or is_read_like(tool))
        ]
        message = str(error) if isinstance(error, ToolwireError) else type(error).__name__
        if not isinstance(error, ToolwireError):
            logging.getLogger("toolwire").exception("A sub-agent failed")
        if effects:
            raise InDoubtError(f"{message} It had called {', '.join(effects)}.") from error
        raise ToolwireError(message) from None  # A cause may quote what a hook redacts.
