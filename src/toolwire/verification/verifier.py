"""The entry point: verifies the answers and calls of one run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from decimal import localcontext

import msgspec

from toolwire.conversation import Call, Message, ToolSpec
from toolwire.verification import ToolRole
from toolwire.verification.answer import Answer
from toolwire.verification.arguments import ArgumentChecker
from toolwire.verification.comparison import DECIMAL_CONTEXT
from toolwire.verification.doubt import Doubt
from toolwire.verification.evidence import Evidence
from toolwire.verification.faults import FaultFinder

_decode_json = msgspec.json.Decoder(float_hook=msgspec.Raw).decode


class Verifier:
    """Verifies against a conversation that only grows, and reads each message of it once.

    Args:
        messages: The run's messages. The verifier keeps a reference, to see later ones.
        tool_roles: The role of each tool whose results an answer must agree with.
    """

    def __init__(self, messages: Sequence[Message], tool_roles: Mapping[str, ToolRole]) -> None:
        with localcontext(DECIMAL_CONTEXT):
            self._evidence = Evidence(messages, tool_roles)
            self._fault_finder = FaultFinder(self._evidence)

    def verify_answer(self, text: str, *, is_json: bool = False) -> list[Doubt]:
        """Return the contradictions between the answer `text` and the conversation."""
        from toolwire.verification.rules import apply_rules

        if is_json:
            # Without spaces, [100,200] reads as one number, and \u09e7 as another.
            with suppress(ValueError, RecursionError):
                text = msgspec.json.encode(_decode_json(text)).decode()
                text = msgspec.json.format(text, indent=0)
        with localcontext(DECIMAL_CONTEXT):
            self._update()
            answer = Answer(text, self._evidence)
            return apply_rules(answer) if answer.quantities or self._evidence.calls else []

    def verify_arguments(
        self, calls: Sequence[tuple[Call, ToolSpec]], calculator_calls: Sequence[Call] = ()
    ) -> dict[str, Doubt]:
        """Return a finding, by call ID, for each call with a miscopied numeric argument.

        Args:
            calls: Calls that have not run, each with its tool's definition.
            calculator_calls: The calculator calls of the same turn.
        """
        with localcontext(DECIMAL_CONTEXT):
            self._update()
            checker = ArgumentChecker(self._evidence, calculator_calls)
            return {call.id: doubt for call, spec in calls if (doubt := checker.check(call, spec))}

    def _update(self) -> None:
        self._evidence.update()
        self._fault_finder.update()
