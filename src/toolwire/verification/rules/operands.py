"""Rule: a call's operand is a miscopy of a number that the call should have used."""

from __future__ import annotations

from collections.abc import Iterator
from decimal import Decimal

from toolwire.verification.answer import Answer
from toolwire.verification.doubt import Doubt
from toolwire.verification.evidence import CheckedCall
from toolwire.verification.faults import lacks_percent_sign


def check_operands(answer: Answer) -> Iterator[Doubt]:
    """Yield each miscopied operand that neither a later call nor the answer corrects."""
    for call in answer.evidence.calls:
        if call.fault and not _is_corrected(answer, call, call.fault):
            yield call.fault


def _is_corrected(answer: Answer, call: CheckedCall, fault: Doubt) -> bool:
    statements = answer.find_statements(call.number)
    if lacks_percent_sign(fault):
        # The model may have divided by 100 itself, or the result may be a percentage.
        return all(each.is_percent for each in statements)
    original = Decimal(fault.expected.removesuffix("%"))
    is_redone = original in answer.evidence.used_values
    if call.is_calculator:
        # An answer may mention the wrong result beside the right one.
        has_right_result = any(answer.find_statements(c.number) for c in answer.sound_calls[-1:])
        return is_redone and (has_right_result or not statements)
    # A call with a side effect cannot be redone, so the answer must report both numbers.
    return is_redone or {original, Decimal(fault.found.removesuffix("%"))} <= answer.by_value.keys()
