"""Detects a call that would repeat a side effect, and lets the model confirm a deliberate one."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from toolwire.conversation import Call, ToolSpec
from toolwire.definition import Tool
from toolwire.execution.executor import Job
from toolwire.run.fingerprints import compute_fingerprint, freeze_arguments, freeze_value
from toolwire.run.result import CallRecord
from toolwire.run.run_tree import RunTree
from toolwire.run.state import State
from toolwire.run.sub_agent import SubAgent

CONFIRM_PARAMETER = "confirm_repeat"
_CONFIRM_SCHEMA = {
    "type": "string",
    "description": "Omit this, unless a result gave you a code for repeating a call on purpose.",
}
_CONFIRMATION_CODE = re.compile(rf'"{CONFIRM_PARAMETER}": "([0-9a-f]{{8}})"').findall
_READ_VERBS = """get list read search find fetch look lookup query show view count check describe
    inspect poll browse ls cat grep stat peek retrieve current latest"""
_READ_NOUNS = "balance status stock inventory history statement price rate total info details"
_READ_NAME = re.compile(
    rf"(?:\w+?(?:__|\.))?(?:(?:{'|'.join(_READ_VERBS.split())})(?![a-z])(?!.*(?:_or_|_and_|_out|_in$))"
    rf"|(?:(?:account|order|invoice|job|payment)_)?(?:{'|'.join(_READ_NOUNS.split())})$)"
).match
_READ_DESCRIPTION = re.compile(r"(?i)(?:get|list|read|look|search|find|show|fetch)s?\b").match
_SCALAR_TYPES = (str, int, bool, float, type(None))

_decode_object = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class Conflict(NamedTuple):
    """An earlier call that a new one may repeat.

    Attributes:
        record: The earlier call. It succeeded, is unfinished, or has an unknown outcome.
        is_same: Whether the new call has the same effect, and not just the same tool.
        is_in_history: Whether the earlier call was made for an earlier prompt.
        is_in_other_run: Whether a parent or a sub-agent made it.
    """

    record: CallRecord
    is_same: bool
    is_in_history: bool = False
    is_in_other_run: bool = False


class DuplicateTracker:
    """The calls of tools that are not repeatable, since the user's latest message."""

    def __init__(self, state: State, tools: dict[str, Tool[..., Any]]) -> None:
        self._state = state
        self._tools = tools
        self._unindexed: dict[str, list[tuple[CallRecord, dict[str, Any] | None]]] = defaultdict(
            list
        )
        """Keys are computed only once a tool is called again."""
        self._by_key: dict[tuple[str, Hashable], CallRecord] = {}
        self._latest_keys: tuple[dict[str, Any] | None, list[Hashable]] = None, []
        """The values of the latest call that was looked up, and their keys."""
        self._positions: dict[CallRecord, int] = {}
        self._last_write: CallRecord | None = None
        self._unknown: list[CallRecord] = []
        self._unknown_in_history: list[CallRecord] = []
        self._codes: dict[str, str] = {}
        """The tool of each confirmation code that has been issued and not used."""
        self.confirmable_tools: set[str] = set()
        self.tree = RunTree(state) if state.children else None
        """The related runs, once there are any."""
        if len(state.messages) > 2:
            self._load_messages()
        for record in state.turn if state.open else ():
            self._load_record(record)

    def _load_messages(self) -> None:
        for message, following in pairwise(self._state.messages):
            if following.role == "user" and not following.from_loop:
                self._unknown_in_history += self._unknown
                self._unknown, self._last_write = [], None
                for collection in (
                    self._unindexed,
                    self._positions,
                    self._codes,
                    self.confirmable_tools,
                ):
                    collection.clear()
            elif following.role == "tool":
                for call, result in zip(message.calls, following.results, strict=False):
                    self._load_record(CallRecord(call, "", result))
                    if result.child_entries and self.tree is None:
                        self.tree = RunTree(self._state)

    def _load_record(self, record: CallRecord) -> None:
        tool = self._tools.get(record.name)
        if tool is None or tool.repeatable:
            return
        if record.outcome != "not_started":
            self.add_call(record, None)
            self.add_result(record)
        elif record.result and self._get_code(record.call) in _CONFIRMATION_CODE(
            record.result.text
        ):
            self.issue_code(record.call)

    def add_call(self, record: CallRecord, values: dict[str, Any] | None) -> None:
        """Track a call that starts, or waits for approval, with its validated `values`."""
        if record in self._positions:
            return
        if values is not None and values is self._latest_keys[0]:
            for key in self._latest_keys[1]:
                self._by_key[record.name, key] = record
        else:
            self._unindexed[record.name].append((record, values))
        self._positions[record] = len(self._positions)
        if self._codes:
            self._codes.pop(split_confirmation(record.call)[1] or "", None)
        if not is_read_like(self._tools[record.name]):
            self._last_write = record

    def add_result(self, record: CallRecord) -> None:
        """Track the result of `record`."""
        if record.result and record.outcome == "unknown" and record in self._positions:
            self._unknown.append(record)

    def find_conflict(self, job: Job, record: CallRecord) -> Conflict | None:
        """Return the earlier call that `job`, the call of `record`, may repeat."""
        conflict = self._find_own_conflict(job, record)
        if conflict or self.tree is None or is_read_like(job.tool):
            return conflict
        if isinstance(job.tool.function, SubAgent):  # The child's own calls are compared.
            return None
        keys = set(_generate_keys(job.tool, job.call, job.values))
        for earlier in self.tree.list_other_calls(self._state, job.tool.name):
            if earlier.result and earlier.outcome == "unknown":
                return Conflict(earlier, _has_same_effect(job, earlier.call), is_in_other_run=True)
            if not earlier.is_error and _has_any_key(job.tool, earlier.call, keys):
                return Conflict(earlier, earlier.result is not None, is_in_other_run=True)
        for earlier in self.tree.unknown_in_history:
            if earlier.name == job.tool.name and _has_same_effect(job, earlier.call):
                return Conflict(earlier, True, is_in_history=True, is_in_other_run=True)
        return None

    def _find_own_conflict(self, job: Job, record: CallRecord) -> Conflict | None:
        if job.tool.name in self._unindexed:
            earlier = self._find_identical(job)
            if (
                earlier is not None
                and earlier is not record
                and self._is_current(earlier, job.tool)
            ):
                return Conflict(earlier, is_same=True)
        if not (self._unknown or self._unknown_in_history):
            return None
        for in_history, records in ((False, self._unknown), (True, self._unknown_in_history)):
            for earlier in records:
                if earlier.name == job.tool.name and _has_same_effect(job, earlier.call):
                    return Conflict(earlier, True, in_history)
        # A call of the same turn was written before the model knew of the unknown outcome.
        related = (
            r for r in self._unknown if r.name == job.tool.name and r not in self._state.turn
        )
        return next((Conflict(earlier, is_same=False) for earlier in related), None)

    def _find_identical(self, job: Job) -> CallRecord | None:
        tool, unindexed = job.tool, self._unindexed[job.tool.name]
        for record, values in unindexed:
            for key in _generate_keys(tool, split_confirmation(record.call)[0], values):
                self._by_key[tool.name, key] = record
        unindexed.clear()
        self._latest_keys = job.values, list(_generate_keys(tool, job.call, job.values))
        for key in self._latest_keys[1]:
            if earlier := self._by_key.get((tool.name, key)):
                return earlier
        return None

    def _is_current(self, earlier: CallRecord, tool: Tool[..., Any]) -> bool:
        """Return whether `earlier` may have had its effect, and its result is not outdated."""
        if earlier.result is None or earlier.outcome == "unknown":
            return True
        if earlier.is_error or earlier.outcome == "not_started":
            return False
        # A read runs again after a write, including one that ran beside it.
        write = self._last_write
        return not (write and is_read_like(tool) and self._is_not_before(write, earlier))

    def _is_not_before(self, write: CallRecord, read: CallRecord) -> bool:
        is_same_turn = write.idempotency_key and write.round_index == read.round_index
        return bool(is_same_turn) or self._positions[write] > self._positions[read]

    def issue_code(self, call: Call) -> str:
        """Return a code with which the model can repeat the rejected `call`, once."""
        self._codes[code := self._get_code(call)] = call.name
        self.confirmable_tools.add(call.name)
        return code

    def is_confirmed(self, call: Call, code: str | None) -> bool:
        """Return whether `code` is an unused confirmation code for the tool of `call`."""
        return self._codes.get(code or "") == call.name

    @staticmethod
    def _get_code(call: Call) -> str:
        return compute_fingerprint(call.id, call.name)[:8]

    def list_unresolved(self) -> list[CallRecord]:
        """Return the calls with an unknown outcome, except reads that later succeeded."""
        return [record for record in self._unknown if not self._is_resolved(record)]

    def _is_resolved(self, record: CallRecord) -> bool:
        if not is_read_like(self._tools[record.name]):
            return False
        later = (r for r in self._positions if self._positions[r] > self._positions[record])
        return any(each.name == record.name and not each.is_error for each in later)


def is_read_like(tool: Tool[..., Any]) -> bool:
    """Return whether the name or description of `tool` says that it only reads."""
    if tool.approve or tool.idempotency_key or isinstance(tool.function, SubAgent):
        return False
    return bool(
        getattr(tool.function, "read_only_hint", False) is True
        or _READ_NAME(tool.name)
        or ("_" not in tool.name and _READ_DESCRIPTION(tool.description))
    )


def split_confirmation(call: Call) -> tuple[Call, str | None]:
    """Return `call` without the confirmation argument, and that argument's value."""
    if CONFIRM_PARAMETER not in call.arguments:
        return call, None
    try:
        arguments = _decode_object(call.arguments)
        code = msgspec.json.decode(arguments.pop(CONFIRM_PARAMETER))
    except (ValueError, KeyError, RecursionError):
        return call, None
    return replace(call, arguments=msgspec.json.encode(arguments).decode()), str(code)


def add_confirm_parameter(spec: ToolSpec) -> ToolSpec:
    """Return `spec` with the confirmation parameter, which a constrained model cannot invent."""
    properties = spec.parameters.get("properties", {}) | {CONFIRM_PARAMETER: _CONFIRM_SCHEMA}
    return replace(spec, parameters=spec.parameters | {"properties": properties})


def _generate_keys(
    tool: Tool[..., Any], call: Call, values: dict[str, Any] | None
) -> Iterator[Hashable]:
    """Yield the arguments as validated and, since a default can be new each time, as sent."""
    values = _validate_call(tool, call) if values is None else values
    is_plain = values is not None and all(type(each) in _SCALAR_TYPES for each in values.values())
    if values is not None:
        yield freeze_value(values)
    if values is None or not is_plain or len(values) > len(tool.parameters.get("required", ())):
        yield "sent", freeze_arguments(call.arguments)


def _has_any_key(tool: Tool[..., Any], call: Call, keys: set[Hashable]) -> bool:
    return not keys.isdisjoint(_generate_keys(tool, split_confirmation(call)[0], None))


def _validate_call(tool: Tool[..., Any], call: Call) -> dict[str, Any] | None:
    try:
        return tool.validate(call.arguments)
    except Exception:  # The tool has changed since the call, or a user's validator fails now.
        return None


def _has_same_effect(job: Job, earlier: Call) -> bool:
    """Return whether `job` differs from `earlier` only in optional arguments, such as a memo."""
    earlier = split_confirmation(earlier)[0]
    values = _validate_call(job.tool, earlier)
    if values is None or freeze_arguments(earlier.arguments) == freeze_arguments(
        job.call.arguments
    ):
        return values is not None
    names = job.tool.parameters.get("required") or job.values
    return all(
        freeze_value(values.get(name)) == freeze_value(job.values.get(name)) for name in names
    )
