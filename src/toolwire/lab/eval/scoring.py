"""Records what a run did and scores it against its case."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any

from msgspec import Struct

from toolwire._util.json import parse_exact_json
from toolwire.calc import calculate
from toolwire.conversation import Json, ServerCall, ServerTool, Usage
from toolwire.definition import Tool
from toolwire.errors import UsageError
from toolwire.execution.results import DENIED
from toolwire.lab.eval.cases import Case
from toolwire.lab.eval.matching import (
    ONE_OF,
    has_valid_choices,
    is_correct_answer,
    matches_expected_value,
)
from toolwire.run.result import Result

ToolsByName = Mapping[str, Tool[..., Any] | ServerTool]

MAX_RECORDED_RESULT_CHARS = 2000
_NO_TOOL_VALUES = ("none", "no", "no tool", "no_tool", "null", "false", "(none)")


class ObservedCall(Struct, omit_defaults=True):
    """A tool call in a run. The field names are part of the record format."""

    name: str
    arguments: str
    """JSON text, as the model wrote it."""
    result: str = ""
    accepted: bool = True
    """False if the arguments failed validation."""
    prompted: bool = False
    """Whether the call followed a correction from the loop."""
    omitted_chars: int = 0
    """The number of characters that were truncated from the end of `result`."""


class Observation(Struct):
    """The stored data of a run. It is rescored on each resume, so expectations may change."""

    text: str
    calls: list[ObservedCall]
    rounds: int
    usage: Usage
    cost: Decimal | None
    stopped: str | None
    """The stop reason, or None if the run ended with an accepted answer."""


class Trial(Struct):
    """One case under one variant."""

    case: Case
    variant: str
    run: Observation | None = None
    error: str | None = None
    """The provider's error message. A trial with an error is not scored."""
    failed_run_cost: Decimal | None = Decimal(0)
    """The cost of the replies of a run that did not complete."""
    checks: dict[str, bool] = {}
    """Whether each applicable check passed, by fault name."""

    @property
    def passed(self) -> bool | None:
        """Whether every check passed, or None if the trial was not scored."""
        return all(self.checks.values()) if self.checks else None

    @property
    def faults(self) -> list[str]:
        """The names of the failed checks, such as "wrong_answer"."""
        return [fault for fault, is_correct in self.checks.items() if not is_correct]


def create_observation(result: Result, cost: Decimal | None) -> Observation:
    """Extract the data that scoring needs from `result`."""
    records = {record.id: record for record in result.calls}
    calls, prompted = [], False
    for message in result.messages:
        prompted = prompted or message.from_loop
        for part in message.parts:
            if isinstance(part, ServerCall):
                calls.append(ObservedCall(part.name, part.arguments, prompted=prompted))
        for record in (records[call.id] for call in message.calls if call.id in records):
            text = record.result.text if record.result else ""
            retained = text[:MAX_RECORDED_RESULT_CHARS]
            # A denial is a hook's policy, so the arguments are still compared.
            accepted = record.outcome != "not_started" or DENIED in text
            omitted_chars = len(text) - len(retained)
            calls.append(
                ObservedCall(
                    record.name, record.call.arguments, retained, accepted, prompted, omitted_chars
                )
            )
    stopped = None if result.status == "done" else result.reason
    return Observation(result.text, calls, len(result.rounds), result.usage, cost, stopped)


class Expectation:
    """A case that is validated against the tools before any request is sent."""

    def __init__(
        self, case: Case, tools_by_name: ToolsByName, builtin_names: Collection[str] = ()
    ) -> None:
        self.case = case
        self._builtin_names = builtin_names
        self._tools_by_name = tools_by_name
        declared = case.arguments
        self._arguments = (
            [] if declared is None else declared if isinstance(declared, list) else [declared]
        )
        try:
            self._tools = self._resolve_tool_names()
            self._validate_arguments()
        except UsageError as error:
            raise UsageError(f"The case {case.id!r}: {error}") from None

    def _resolve_tool_names(self) -> list[str] | None:
        declared = self.case.tool
        if declared is None:
            if self._arguments and len(self._tools_by_name) != 1:
                raise UsageError("name the tool that its arguments are for.")
            return list(self._tools_by_name) if self._arguments else None
        names = declared if isinstance(declared, list | tuple) else re.split("[,;+]", str(declared))
        names = [name for name in (str(item).strip() for item in names) if name]
        if (
            len(names) == 1
            and names[0].lower() in _NO_TOOL_VALUES
            and names[0] not in self._tools_by_name
        ):
            return []
        canonical_names = {name.lower(): name for name in self._tools_by_name} | {
            n: n for n in self._tools_by_name
        }
        for name in names:
            if name not in canonical_names and name.lower() not in canonical_names:
                name_list = ", ".join(self._tools_by_name) or "none"
                raise UsageError(f"it expects the tool {name!r}, but the tools are: {name_list}.")
        return [canonical_names.get(name) or canonical_names[name.lower()] for name in names]

    def _validate_arguments(self) -> None:
        if not all(isinstance(item, dict) for item in self._arguments):
            raise UsageError("its arguments must be a JSON object, or a list of them.")
        if not all(map(has_valid_choices, self._arguments)):
            raise UsageError(f"{ONE_OF} takes a list of the accepted values.")
        if self._tools == [] and any(self._arguments):
            raise UsageError("it expects no call, but gives arguments.")
        tools = [self._tools_by_name[name] for name in self._tools or ()]
        properties = [
            t.parameters.get("properties") if isinstance(t, Tool) else None for t in tools
        ]
        for key in (key for item in self._arguments for key in item):
            if (
                all(properties)
                and key != ONE_OF
                and not any(key in item for item in properties if item)
            ):
                raise UsageError(f"the tool has no parameter {key!r}.")

    def score_run(self, run: Observation, has_tools: bool) -> dict[str, bool]:
        """Return whether `run` passes each applicable check, by fault name."""
        checks = {}
        call_counts = Counter(
            call.name
            for call in run.calls
            if not (call.prompted or call.name in self._builtin_names)
        )
        if has_tools and self._tools == []:
            checks["needless_call"] = not call_counts
        elif has_tools and self._tools:
            checks["missed_call"] = call_counts >= Counter(self._tools)
            checks["wrong_tool"] = call_counts.keys() <= set(self._tools)
            calls = [call for call in run.calls if call.name in self._tools]
            if checks["missed_call"]:
                checks["wrong_arguments"] = self._has_expected_arguments(calls)
        if self.case.answer is not None:
            is_correct = is_correct_answer(self.case.answer, run.text, self.case.prompt)
            checks["wrong_answer"] = is_correct and run.stopped is None
        return checks

    def _has_expected_arguments(self, calls: list[ObservedCall]) -> bool:
        """Return whether each expected call was made, with no extra non-repeatable call."""
        unmatched_calls = [call for call in calls if call.accepted]
        if {call.name for call in unmatched_calls} != {call.name for call in calls}:
            return False
        remaining_counts = Counter(self._tools)
        # Match the most specific expectation first, so a looser one does not consume its call.
        for expected, name in sorted(
            self._pair_arguments_with_tools(), key=lambda pair: -len(pair[0])
        ):
            matches = (
                c
                for c in unmatched_calls
                if name in (None, c.name) and self._matches_call(expected, c)
            )
            if (call := next(matches, None)) is None:
                return False
            unmatched_calls.remove(call)
            remaining_counts[call.name] -= 1
        extra_tools = [
            self._tools_by_name[name]
            for name in Counter(call.name for call in unmatched_calls) - +remaining_counts
        ]
        return all(tool.repeatable for tool in extra_tools if isinstance(tool, Tool))

    def _pair_arguments_with_tools(self) -> list[tuple[Json, str | None]]:
        """Pair argument sets with tool names by index, if the counts and keys are compatible."""
        tools = self._tools or []
        if len(tools) == len(self._arguments):
            pairs = list(zip(self._arguments, tools, strict=True))
            schemas = [getattr(self._tools_by_name[name], "parameters", {}) for name in tools]
            if all(
                declared.keys() <= schema.get("properties", {}).keys()
                for declared, schema in zip(self._arguments, schemas, strict=True)
            ):
                return [*pairs]
        return [(declared, None) for declared in self._arguments]

    def _matches_call(self, expected: Json, call: ObservedCall) -> bool:
        tool = self._tools_by_name[call.name]
        try:
            actual = parse_exact_json(call.arguments.strip() or "{}")
        except (ValueError, RecursionError):
            return False
        if isinstance(tool, Tool) and isinstance(actual, dict):
            if tool.calculator:
                with suppress(ValueError, KeyError):  # 23450 * 18% is 23450 * 0.18
                    results = (calculate(str(item["expression"])) for item in (expected, actual))
                    return len({item.fraction for item in results}) == 1
            for name, schema in tool.parameters.get("properties", {}).items():
                if actual.get(name) is None and isinstance(schema, dict) and "default" in schema:
                    actual[name] = schema["default"]
        return matches_expected_value(expected, actual)
