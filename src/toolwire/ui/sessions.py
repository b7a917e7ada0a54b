"""Serves a request from a stored session, and loads a session, in either protocol."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from toolwire.errors import RunExpiredError, ToolwireError, UsageError
from toolwire.run.agent import Agent
from toolwire.run.decision_checks import validate_decisions
from toolwire.run.decisions import Decision, Rerun
from toolwire.run.entries import Entry, Replied, Started
from toolwire.run.state import replay_entries
from toolwire.run.store.store import RunStore, resolve_store
from toolwire.run.streams import AsyncStream
from toolwire.ui.request import (
    STORED_MESSAGE_PREFIX,
    Body,
    ChatRequest,
    PromptPart,
    RequestError,
    format_approval_id,
    read_body,
)
from toolwire.ui.response import UIResponse
from toolwire.ui.translation import Protocol, Translator, iter_pending

_logger = logging.getLogger("toolwire.ui")
_RESERVED_OPTIONS = ("prompt", "history", "journal", "run_id", "decisions")
_STREAM_HEADERS = {
    "content-type": "text/event-stream",
    "cache-control": "no-cache",
    "x-accel-buffering": "no",
}
_EXPIRED_MESSAGE = "The run has expired: the conversation has a later message."
_FAILED_MESSAGE = "The run failed. Send the request again to resume it."


@dataclass
class _RunPlan:
    """What to run. The client has already received the first `known_count` entries."""

    run_id: str
    prompt: list[PromptPart] | None = None
    decisions: dict[str, Decision] = field(default_factory=dict)
    known_count: int = 0


async def create_response(
    protocol: Protocol,
    agent: Agent[Any, Any],
    body: Body,
    max_body_bytes: int,
    options: dict[str, Any],
) -> UIResponse:
    """Validate the request in `body`, and return the response that executes it."""
    if reserved := [name for name in _RESERVED_OPTIONS if name in options]:
        raise UsageError(f"{reserved[0]} cannot be given: it comes from the request or the store.")
    session_id = _validate_session_id(options["session_id"])
    store = resolve_store(options.get("store", agent.settings["store"]))
    try:
        request = protocol.parse_request(await read_body(body, max_body_bytes))
        plan = await asyncio.to_thread(_plan_run, store, session_id, request)
    except RequestError as error:
        return _create_error_response(error.status, str(error))
    except ToolwireError as error:
        if type(error) is UsageError:  # An argument of the server is invalid.
            raise
        _logger.error("Session %r cannot be read: %s", session_id, error)
        return _create_error_response(503, "The conversation cannot be read. Try again later.")
    events = agent.astream(plan.prompt, run_id=plan.run_id, decisions=plan.decisions, **options)
    producer = partial(_stream_run, protocol, store, plan, events)
    return UIResponse(200, _STREAM_HEADERS | protocol.headers, producer)


def load_session(
    protocol: Protocol,
    add_user_message: Callable[[str, str], None],
    agent: Agent[Any, Any],
    session_id: str,
    limit: int,
) -> None:
    """Pass the latest `limit` runs of a session to `protocol`. This function blocks."""
    store = resolve_store(agent.settings["store"])
    for run in reversed(store.list_runs(session_id=_validate_session_id(session_id), limit=limit)):
        state = replay_entries(entries := store.read_run(run.run_id))
        prompt = state.started.messages[-1]
        add_user_message(STORED_MESSAGE_PREFIX + run.run_id, prompt.text)
        protocol.start_run(run.run_id)
        translator = Translator(protocol, run.run_id)
        translator.handle_stored_entries(entries)
        pending = state.list_pending() if run.status == "paused" else []
        translator.finish_run(run.status, state.ended, pending)


def _validate_session_id(session_id: object) -> str:
    if not isinstance(session_id, str):  # None would select the runs of every session.
        raise UsageError(f"session_id must be a string, got {type(session_id).__name__}")
    return session_id


def _create_error_response(status: int, message: str) -> UIResponse:
    headers = {"content-type": "text/plain; charset=utf-8"}
    return UIResponse(status, headers, message.encode(errors="replace"))


def _plan_run(store: RunStore, session_id: str, request: ChatRequest) -> _RunPlan:
    run_id = request.get_run_id(session_id)
    statuses = {run.run_id: run.status for run in store.list_runs(session_id=session_id)}
    if run_id not in statuses:
        if request.decisions or request.is_stored_message:
            raise RequestError("The conversation has no such run.", 404)
        return _RunPlan(run_id, request.prompt)
    if statuses[run_id] == "expired":
        raise RequestError(_EXPIRED_MESSAGE, 409)
    if not request.decisions:
        return _RunPlan(run_id)
    return _plan_decisions(run_id, store.read_run(run_id), request.decisions)


def _plan_decisions(run_id: str, entries: list[Entry], responses: dict[str, Decision]) -> _RunPlan:
    issued: dict[str, tuple[str, int]] = {}
    for entry_count, pending in enumerate(iter_pending(entries), 1):
        for record in pending:
            issued.setdefault(format_approval_id(run_id, record), (record.id, entry_count))
    plan, state = _RunPlan(run_id), replay_entries(entries)
    current_ids = {format_approval_id(run_id, record) for record in state.list_pending()}
    for approval_id, decision in responses.items():
        if approval_id not in issued:
            raise RequestError("The run has not requested this approval.", 404)
        call_id, entry_count = issued[approval_id]
        plan.known_count = max(plan.known_count, entry_count)
        # A retried "rerun" does not apply to the unknown outcome of the rerun itself.
        if approval_id in current_ids or not isinstance(decision, Rerun):
            plan.decisions[call_id] = decision
    try:
        validate_decisions(plan.decisions, state, {})
    except UsageError as error:
        raise RequestError(str(error), 409) from None
    return plan


async def _stream_run(
    protocol: Protocol,
    store: RunStore,
    plan: _RunPlan,
    events: AsyncStream[Any],
    write: Callable[[bytes], None],
) -> None:
    def flush_output() -> None:
        if protocol.output:
            write(b"".join(protocol.output))
            protocol.output.clear()

    translator, is_first = Translator(protocol, plan.run_id), True
    protocol.start_run(plan.run_id)
    flush_output()
    try:
        async with events:
            async for event in events:
                # Only now has any concurrent request for this run released its lease.
                if is_first and not isinstance(event, Started):
                    entries = await asyncio.to_thread(store.read_run, plan.run_id)
                    if isinstance(event, Replied) and isinstance(entries[-1], Replied):
                        entries.pop()
                    translator.handle_stored_entries(entries, plan.known_count)
                is_first = False
                translator.handle_event(event)
                flush_output()
    except Exception as error:
        is_expected = isinstance(error, ToolwireError)
        _logger.error("Run %r failed: %s", plan.run_id, error, exc_info=not is_expected)
        translator.withdraw_text()
        is_expired = isinstance(error, RunExpiredError)
        protocol.fail_run(_EXPIRED_MESSAGE if is_expired else _FAILED_MESSAGE)
        flush_output()
