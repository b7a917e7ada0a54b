"""Finds the calls that have a miscopied operand, or that use the result of such a call."""

from __future__ import annotations

import re
from collections.abc import Iterator
from decimal import Decimal
from functools import cached_property
from itertools import accumulate, islice
from operator import ne

from toolwire.verification.comparison import (
    UNIT_RATIOS,
    MiscopyKind,
    count_significant_digits,
    find_originals,
    format_number,
    is_derived,
    is_period_conversion,
    is_year,
    list_roundings,
)
from toolwire.verification.doubt import Doubt
from toolwire.verification.evidence import CheckedCall, Evidence, list_rates
from toolwire.verification.quantities import MEASUREMENT_UNITS, Quantity

_CONSTANTS = frozenset(
    (
        *map(Decimal, (*range(13), 26, 28, 31, 360, 366, 1024, 1440, 3600, 86400)),
        *(Decimal(10) ** exponent for exponent in range(-2, 13)),
        *UNIT_RATIOS,
    )
)
"""Numbers that a model may bring to a call without being given them."""
_DIVIDES_BY_HUNDRED = re.compile(r"/|\.0|%|percent").search
_DERIVATION_OPERAND_COUNT = 12
_MIN_LONG_IDENTIFIER = 10_000
_SIDE_EFFECT_ADVICE = "That call ran. If it changed anything, tell the user what it did."


class FaultFinder:
    """Examines each call once, in order."""

    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        self._examined_count = 0
        self._earlier_results: dict[str, CheckedCall] = {}
        self._recent_results: list[Decimal] = []

    def update(self) -> None:
        """Set the `fault` of each new call that has one."""
        for call in self._evidence.calls[self._examined_count :]:
            unexplained = [each for each in call.operands if not self._is_explained(each)]
            own_count = sum(each.is_percent or each.value >= 2 for each in unexplained)
            faults = (
                *(self._inherit_fault(operand) for operand in call.operands),
                self._find_missing_percent_sign(call),
                *(self._find_miscopy(call, each, own_count) for each in unexplained),
            )
            call.fault = next(filter(None, faults), None)
            if call.value:
                spellings = map(format_number, list_roundings(abs(call.value)))
                self._earlier_results.update(dict.fromkeys(spellings, call))
                self._recent_results = [*self._recent_results[-2:], abs(call.value)]
        self._examined_count = len(self._evidence.calls)

    @cached_property
    def _prompt_numbers(self) -> dict[str, Quantity]:
        """The prompt's quantities by spelling. Of a rate and an equal count, the count is kept."""
        quantities = sorted(self._evidence.prompt.quantities, key=lambda each: not each.is_percent)
        return {
            format_number(quantity.value): quantity
            for quantity in quantities
            if not quantity.is_identifier or quantity.value >= _MIN_LONG_IDENTIFIER
        }

    def _is_explained(self, operand: Quantity) -> bool:
        value = operand.value
        if value in self._evidence.prompt.by_value or format_number(value) in self._earlier_results:
            return True
        if value in _CONSTANTS and not (operand.is_percent or value % 1):
            return True
        return any(map(self._evidence.is_given, (value, *list_rates(value))))

    def _inherit_fault(self, operand: Quantity) -> Doubt | None:
        if operand.value in self._evidence.prompt.by_value:
            return None
        producer = self._earlier_results.get(format_number(operand.value))
        # A later call may supply a missing division by 100.
        if producer and producer.fault and not lacks_percent_sign(producer.fault):
            return producer.fault
        return None

    def _find_missing_percent_sign(self, call: CheckedCall) -> Doubt | None:
        """Detect 23450 * 18 for 18% of 23,450."""
        if not call.is_calculator or _DIVIDES_BY_HUNDRED(call.input):
            return None
        for operand in call.operands:
            numeral = format_number(operand.value)
            given = None if numeral in self._earlier_results else self._prompt_numbers.get(numeral)
            is_constant = operand.value in _CONSTANTS and len(call.operands) > 2
            is_factor = operand.previous_word == "*" or operand.next_word == "*"
            # শতাংশ is also a unit of land.
            is_rate = given and self._evidence.prompt.text.endswith(("%", "percent"), 0, given.end)
            if is_rate and is_factor and not is_constant:
                return _create_doubt(call, operand.text, f"{operand.text}%")
        return None

    def _find_miscopy(self, call: CheckedCall, operand: Quantity, own_count: int) -> Doubt | None:
        value = operand.value
        for rate in (value,) if operand.is_percent else list_rates(value) if value < 2 else ():
            for original, _ in find_originals(rate, self._is_unused_rate):
                operands = [*self._list_operands(), Decimal(100)]
                is_combined = is_derived(rate, Decimal(0), [original], operands)
                if not (is_combined or is_period_conversion(rate, Decimal(0), original)):
                    return _create_doubt(call, str(operand), f"{format_number(original)}%")
        if operand.is_percent:
            return None
        for original, kind in self._find_originals(value):
            if original in call.used_values or (
                original < 10 and count_significant_digits(original) < 3
            ):
                continue
            if sum(q.value for q in call.operands if q.value * 100 > original) == original:
                continue  # The call splits it into slabs.
            # Short numbers resemble each other by chance, so the original must be otherwise
            # unused, and the call must not be splitting it into numbers of its own.
            is_distinctive = count_significant_digits(original) >= 3 + (kind != "transposed")
            is_replaced = own_count <= 1 and original not in self._evidence.used_values
            if (is_distinctive or is_replaced) and self._is_miscopy(operand, original, kind):
                return _create_doubt(call, format_number(value), format_number(original))
        return None

    def _find_originals(self, value: Decimal) -> Iterator[tuple[Decimal, MiscopyKind]]:
        yield from find_originals(value, self._is_source)
        # With two errors, it takes an unused original to tell a miscopy from another number.
        copy = format_number(value)
        for numeral, given in islice(self._prompt_numbers.items(), _DERIVATION_OPERAND_COUNT):
            if given.value not in self._evidence.used_values and _has_two_errors(copy, numeral):
                yield given.value, "changed"

    def _is_source(self, numeral: str) -> bool:
        if numeral in self._prompt_numbers or numeral in self._earlier_results:
            return True
        return len(numeral) > 3 and self._evidence.is_indexed(numeral)

    def _is_unused_rate(self, numeral: str) -> bool:
        """Return whether `numeral` is the one rate of the prompt that no call uses."""
        given = self._prompt_numbers.get(numeral)
        if not (given and given.is_percent):
            return False
        rates = {each.value for each in self._prompt_numbers.values() if each.is_percent}
        return rates - self._evidence.used_values == {given.value}

    def _is_miscopy(self, operand: Quantity, original: Decimal, kind: MiscopyKind) -> bool:
        value, numeral = operand.value, format_number(original)
        given = self._prompt_numbers.get(numeral)
        producer = self._earlier_results.get(numeral)
        if given:
            is_conversion = given.next_word in MEASUREMENT_UNITS or bool(given.alternatives)
            # The model may work in thousands, but 23.450 for 23,450 is a misread comma.
            is_conversion |= (
                original / value >= 1000 and given.text.replace(",", ".") != operand.text
            )
            if given.is_percent or (kind == "rescaled" and is_conversion):
                return False
            is_unused = original not in self._evidence.used_values
            if kind == "transposed" and is_unused and count_significant_digits(original) > 2:
                return True
        elif (
            abs((abs(producer.number) if producer else original) - value) < operand.precision * 2
            or (is_year(original) and is_year(value))
            or (kind == "rescaled" and original / value in (100, 1000))
            or (
                numeral not in self._earlier_results and self._evidence.may_coincide(original, kind)
            )
        ):
            return False
        return not self._is_derived(operand, original)

    def _is_derived(self, operand: Quantity, original: Decimal) -> bool:
        value = operand.value
        operands = [*self._list_operands(), *self._evidence.list_recent_numbers()]
        amounts = self._evidence.prompt.quantities[:_DERIVATION_OPERAND_COUNT]
        terms = [each.value for each in amounts if not each.is_percent]
        if any(value in accumulate(terms[start:]) for start in range(len(terms))):
            return True  # A running total, such as the top of a tax slab.
        return is_derived(
            value, operand.precision, [*operands, original], operands
        ) or is_period_conversion(value, operand.precision, original)

    def _list_operands(self) -> list[Decimal]:
        """Return numbers from which the model may have derived an operand without a call."""
        given = self._evidence.prompt.quantities[:_DERIVATION_OPERAND_COUNT]
        return [*(each.value for each in given), *self._recent_results]


def _has_two_errors(copy: str, original: str) -> bool:
    if len(copy) == len(original):
        is_precise = min(len(each.replace(".", "").strip("0")) for each in (copy, original)) > 2
        return is_precise and copy[0] == original[0] and sum(map(ne, copy, original)) <= 2
    digits = iter(original)
    return len(original) - 2 == len(copy) > 3 and all(digit in digits for digit in copy)


def lacks_percent_sign(fault: Doubt) -> bool:
    """Return whether `fault` is a rate that was used without its percent sign."""
    return fault.expected == f"{fault.found}%"


def _create_doubt(call: CheckedCall, found: str, expected: str) -> Doubt:
    message = f"{call.tool_name} was given {found}, but the conversation has {expected}"
    advice = "" if call.is_calculator else _SIDE_EFFECT_ADVICE
    return Doubt("garbled_number", message, found, expected, advice)
