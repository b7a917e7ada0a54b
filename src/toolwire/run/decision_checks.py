"""Rejects decisions that do not apply to the calls that the caller saw."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from toolwire._util.json import encode_json
from toolwire.conversation import CallResult
from toolwire.definition import Tool
from toolwire.errors import UsageError
from toolwire.execution.results import DENIED
from toolwire.run.decisions import Decision, Deny, Happened, Rerun
from toolwire.run.initialization import reject_expired_decisions
from toolwire.run.result import CallRecord
from toolwire.run.state import State


def validate_decisions(
    decisions: Mapping[str, Decision], state: State, tools: Mapping[str, Tool[..., Any]]
) -> None:
    """Raise `UsageError` if any of `decisions` is invalid, before one of them is applied."""
    if not isinstance(decisions, Mapping):
        raise UsageError(f"decisions must map call IDs to decisions, got {decisions!r}")
    reject_expired_decisions(state.messages, decisions.keys() - state.open.keys())
    decisions, by_child = split_decisions(decisions, state)
    for call_id, child_decisions in by_child.items():
        name = next(record.name for record in state.calls if record.id == call_id)
        child_tools = getattr(tools[name].function, "tools", {}) if name in tools else {}
        validate_decisions(child_decisions, state.children[call_id], child_tools)
    results = {result.call_id: result for message in state.messages for result in message.results}
    results |= {record.id: record.result for record in state.turn if record.result}
    for call_id, decision in decisions.items():
        if not isinstance(decision, Decision):
            raise UsageError(
                "A decision is True, False, Deny(reason), Happened(value) or Rerun(), "
                f"got {decision!r}"
            )
        if record := state.open.get(call_id):
            _validate_pending_decision(decision, record, state, tools)
        elif str(call_id).partition("/")[0] in state.started.reopened:
            raise UsageError(
                f"The decision on call {call_id!r} is rejected: the sub-agent's record in the "
                "history is missing or has changed. Store a history with dump_messages."
            )
        elif call_id not in results:
            pending = ", ".join([each.id for each in state.list_pending()] or state.open) or "none"
            raise UsageError(f"No call has the id {call_id!r}. Pending calls: {pending}.")
        else:
            _reject_late_decision(decision, results[call_id])


def _validate_pending_decision(
    decision: Decision, record: CallRecord, state: State, tools: Mapping[str, Tool[..., Any]]
) -> None:
    if isinstance(decision, Happened | Rerun) and not (record.started or record.start_count):
        raise UsageError(
            f"Call {record.id!r} has not started, so it takes True, False or Deny(reason), "
            f"got {decision!r}"
        )
    if decision is True or isinstance(decision, Rerun):
        _reject_changed_arguments(record, state, tools)


def _reject_late_decision(decision: Decision, result: CallResult) -> None:
    """A decision may be repeated, but it cannot change a call that has its result."""
    is_denial = decision is False or isinstance(decision, Deny)
    if is_denial and result.outcome == "ran":
        raise UsageError(f"Call {result.call_id!r} cannot be denied: it already ran.")
    if not is_denial and result.is_error and DENIED in result.text:
        raise UsageError(f"Call {result.call_id!r} cannot be allowed: it was already denied.")
    if isinstance(decision, Happened) and result.outcome != "ran":
        raise UsageError(
            f"Call {result.call_id!r} is not pending: the model already has its result. Tell it "
            "the outcome in a new message."
        )


def split_decisions(
    decisions: Mapping[str, Decision], state: State
) -> tuple[dict[str, Decision], dict[str, dict[str, Decision]]]:
    """Return the decisions on the run's own calls, and those for each sub-agent by its call ID."""
    own: dict[str, Decision] = {}
    by_child: dict[str, dict[str, Decision]] = {}
    for call_id, decision in decisions.items():
        parent_id = next((p for p in state.children if str(call_id).startswith(f"{p}/")), None)
        if parent_id is None:
            own[call_id] = decision
        else:
            by_child.setdefault(parent_id, {})[call_id[len(parent_id) + 1 :]] = decision
    return own, by_child


def _reject_changed_arguments(
    record: CallRecord, state: State, tools: Mapping[str, Tool[..., Any]]
) -> None:
    if record.is_altered:
        raise UsageError(
            f"The approval of call {record.id!r} is rejected: its tool or arguments in the "
            "history have changed since the run paused."
        )
    # An omitted argument was shown for approval with the default that it had at the time.
    recorded = next((spec for spec in state.started.tools if spec.name == record.name), None)
    tool, arguments = tools.get(record.name), record.arguments
    if not (recorded and tool and isinstance(arguments, dict)):
        return
    current = tool.parameters.get("properties", {})
    for name, schema in recorded.parameters.get("properties", {}).items():
        is_omitted = arguments.get(name) is None and name in current
        if is_omitted and _encode_default(schema) != _encode_default(current[name]):
            raise UsageError(
                f"The default of {name} in {record.name} has changed since the model "
                "made this call. Deny it, and the model can call again."
            )


def _encode_default(schema: Any) -> bytes:
    return encode_json(schema.get("default") if isinstance(schema, dict) else None)
