"""Schedules verification for the loop: of a turn's arguments, and of the answer."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from toolwire.conversation import Call
from toolwire.errors import UsageError
from toolwire.execution.registry import ToolRegistry
from toolwire.run.options import Settings, Validator
from toolwire.run.result import CallRecord
from toolwire.run.state import State
from toolwire.run.steps import BlockingStep
from toolwire.verification import Doubt

if TYPE_CHECKING:
    from toolwire.verification.verifier import Verifier

_HAS_LONG_NUMBER = re.compile(r"\d[\d,.]\d").search


class RunVerifier:
    """Creates one step for each turn and each answer, and reads the findings from it."""

    def __init__(self, state: State, registry: ToolRegistry, settings: Settings) -> None:
        self._state = state
        self._registry = registry
        self._settings = settings
        self._verified_turn: list[CallRecord] | None = None
        self._verified_round = -1
        self._answer_step = BlockingStep(())
        self.call_doubts: dict[str, Doubt] = {}
        """The findings about the latest turn's arguments, by call ID."""
        self.model_calls: dict[str, Call] = {}
        """The calls that a hook changed, without the arguments that it set, by ID."""

    @cached_property
    def _verifier(self) -> Verifier:
        from toolwire.verification.verifier import Verifier

        roles = self._registry.verified_tools.copy()
        if self._registry.output:
            roles[self._registry.output.name] = "output"
        return Verifier(self._state.messages, roles)

    def plan_argument_step(self) -> BlockingStep | None:
        """Return the step that verifies the latest turn's calls, once, if any call needs it."""
        state, tools = self._state, self._registry.tools
        if self._verified_turn is state.turn or self._settings["check"] is False:
            return None
        self._verified_turn, self.call_doubts = state.turn, {}
        calls = [
            self.model_calls.get(record.id, record.call)
            for record in state.open.values()
            # A call that the caller has seen is the caller's to decide.
            if not (record.approved or record.started or record.needs)
            and record.name in tools
            and not tools[record.name].repeatable
            and _HAS_LONG_NUMBER(record.call.arguments)
        ]
        return BlockingStep([partial(self._verify_arguments, calls)]) if calls else None

    def _verify_arguments(self, calls: list[Call]) -> None:
        tools = self._registry.tools
        turn = [record.call for record in self._state.turn if record.name in tools]
        self.call_doubts = self._verifier.verify_arguments(
            [(call, tools[call.name].spec) for call in calls if not tools[call.name].calculator],
            [call for call in turn if tools[call.name].calculator],
        )

    def plan_answer_step(self, text: str) -> BlockingStep | None:
        """Return the step that verifies the answer `text`, unless it has run or is not needed."""
        if self._verified_round == len(self._state.rounds):
            return None
        self._verified_round = len(self._state.rounds)
        functions: list[Callable[[], Any]] = []
        if self._registry.verified_tools or self._settings["check"]:
            functions.append(partial(self._verify_answer, text))
        functions += (
            partial(self._call_validator, each, text) for each in self._settings["validators"]
        )
        self._answer_step = BlockingStep(functions)
        return self._answer_step if functions else None

    def _verify_answer(self, text: str) -> list[Doubt]:
        return self._verifier.verify_answer(text, is_json=self._registry.output is not None)

    def _call_validator(self, validator: Validator, text: str) -> Any:
        output = self._registry.output.parse_output(text) if self._registry.output else text
        takes_deps = "deps" in inspect.signature(validator).parameters
        return validator(output, deps=self._settings["deps"]) if takes_deps else validator(output)

    def get_answer_doubts(self) -> tuple[Doubt, ...]:
        """Return the findings of the latest answer step."""
        validators, results = self._settings["validators"], self._answer_step.results
        builtin_count = len(results) - len(validators)
        doubts: list[Doubt] = list(results[0]) if builtin_count else []
        for validator, verdict in zip(validators, results[builtin_count:], strict=True):
            name = getattr(validator, "__name__", "validator")
            if not (verdict is None or isinstance(verdict, bool | str)):
                raise UsageError(
                    f"The validator {name} must return None, a bool or a message, "
                    f"got {type(verdict).__name__}"
                )
            if verdict is False or (isinstance(verdict, str) and verdict):
                doubts.append(Doubt("validator", verdict or f"The answer was rejected by {name}"))
        return tuple(doubts)
