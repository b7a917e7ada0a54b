"""Verifies the numeric arguments of a call before it runs."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import combinations, islice
from typing import Any

from toolwire.calc import CalculationError, calculate
from toolwire.conversation import Call, ToolSpec
from toolwire.verification.comparison import (
    ONE,
    MiscopyKind,
    count_significant_digits,
    find_originals,
    format_number,
    get_last_digit_value,
    is_derived,
    is_period_conversion,
    is_year,
    list_roundings,
)
from toolwire.verification.doubt import Doubt
from toolwire.verification.evidence import Evidence, format_input
from toolwire.verification.quantities import MEASUREMENT_UNITS
from toolwire.verification.text import MINOR_UNIT

_NUMERAL = re.compile(
    r"(?:[^\w\s]|tk\.? ?|[a-z]{3} )?(\d{1,30}(?:,\d{2,3})*(?:\.\d{1,30})?)(?: \w{2,4})?",
    re.IGNORECASE,
).fullmatch
_AMOUNT_NAME = re.compile(
    r"amount|amt|total|price|cost|fee|sum|salary|wage|pay|charge|balance|value|due|tax|vat|gross"
    r"|refund|credit|debit|taka|bdt|usd|cents|paisa|poisha|quantity|qty|(?<![a-z])net(?![a-z])",
    re.IGNORECASE,
).search
_IDENTIFIER_NAME = re.compile(r"(?:^|_)(?:id|no|number|ref|code|year|date)$|Id$|paye[er]$").search
_MIN_DIGITS = 3
_MAX_DIGITS = 30
_MIN_IDENTIFIER_DIGITS = 7
"""Shorter numbers that are not amounts, such as ports and years, resemble each other by design."""
_DERIVATION_OPERAND_COUNT = 12
_MAX_ROUNDING_RATIO = Decimal("0.02")


class ArgumentChecker:
    """Checks the calls of one turn.

    Args:
        evidence: The conversation before the turn.
        calculator_calls: The turn's calculator calls. Their results are not known yet, so their
            expressions are evaluated here.
    """

    def __init__(self, evidence: Evidence, calculator_calls: Sequence[Call]) -> None:
        self._evidence = evidence
        self._turn_results: set[str] = set()
        self._arguments: dict[Decimal, None] = {}
        for call in calculator_calls:
            with suppress(CalculationError):
                value = calculate(format_input(call, is_calculator=True)).decimal
                self._turn_results.update(map(format_number, list_roundings(abs(value))))

    def check(self, call: Call, spec: ToolSpec) -> Doubt | None:
        """Return a finding about the first argument of `call` that is a miscopy, if any is."""
        try:
            arguments = json.loads(call.arguments, parse_float=Decimal, parse_int=Decimal)
            numbers = list(_find_numbers(arguments, ""))
        except (ValueError, RecursionError):
            return None  # Validation reports it.
        self._arguments = dict.fromkeys(value for _, value in numbers)
        numbers = [(name, value) for name, value in numbers if self._needs_check(name, value)]
        in_minor_units = bool(
            numbers and MINOR_UNIT.search(f"{spec.description} {spec.parameters}")
        )
        for name, value in numbers:
            schema = spec.parameters.get("properties", {}).get(name)
            # An integer parameter can take 44.97 only in cents.
            needs_cents = (
                isinstance(schema, dict) and schema.get("type") == "integer" and value % 100
            )
            if (in_minor_units or needs_cents) and self._is_source(format_number(value / 100)):
                continue
            if self._is_unit_conversion(value, value / 1000):
                continue
            if doubt := self._check_number(name, value, in_minor_units):
                message = f"{call.name} was given {name}={format_number(value)}, {doubt.message}"
                return Doubt(doubt.kind, message, doubt.found, doubt.expected)
        return None

    def _needs_check(self, name: str, value: Decimal) -> bool:
        """A short integer that is no amount can only be a transposition of a stated number."""
        evidence = self._evidence
        is_short = value < 10 ** (_MIN_IDENTIFIER_DIGITS - 1) and not value % 1
        has_stated = evidence.results or self._turn_results or evidence.prompt.quantities
        return bool(has_stated or not is_short or _AMOUNT_NAME(name))

    def _check_number(self, name: str, value: Decimal, in_minor_units: bool) -> Doubt | None:
        evidence, numeral = self._evidence, format_number(value)
        if len(numeral) < _MIN_DIGITS or numeral in self._turn_results or evidence.is_given(value):
            return None
        if producer := evidence.results.get(numeral):
            fault = producer.fault
            return fault and Doubt(
                fault.kind, f"the result of a call in which {fault}", fault.found, fault.expected
            )
        is_amount = bool(_AMOUNT_NAME(name)) and not _IDENTIFIER_NAME(name)
        for copy in (value / 100, value) if in_minor_units else (value,):
            for original, kind in find_originals(copy, self._is_source):
                if self._is_miscopy(copy, original, kind, is_amount):
                    expected = format_number(original)
                    source = evidence.results.get(expected)
                    clause = (
                        source.describe_result() if source else f"the conversation has {expected}"
                    )
                    return Doubt("garbled_number", f"but {clause}", numeral, expected)
        return None

    def _is_stated(self, numeral: str) -> bool:
        """Return whether a checked tool or the user gave `numeral` for this request."""
        evidence = self._evidence
        if numeral in evidence.results or numeral in self._turn_results:
            return True
        return Decimal(numeral) in evidence.prompt.by_value

    def _is_source(self, numeral: str) -> bool:
        return self._is_stated(numeral) or self._evidence.is_indexed(numeral)

    def _is_miscopy(
        self, value: Decimal, original: Decimal, kind: MiscopyKind, is_amount: bool
    ) -> bool:
        evidence, numeral = self._evidence, format_number(original)
        given = evidence.prompt.by_value.get(original)
        if (
            original in self._arguments
            or len(numeral) < _MIN_DIGITS
            or (given and given.is_percent)
        ):
            return False
        if not self._is_stated(numeral) and evidence.may_coincide(original, kind):
            return False
        has_cents = bool(value % 1) and kind != "rescaled" and numeral in evidence.results
        if not (is_amount or has_cents):
            return _is_miscopied_identifier(value, original, kind, self._is_stated(numeral))
        return not (given and given.is_identifier) and not self._is_intended(value, original, kind)

    def _is_intended(self, value: Decimal, original: Decimal, kind: MiscopyKind) -> bool:
        """Return whether rounding or arithmetic explains `value` as well as a miscopy does."""
        evidence, difference = self._evidence, abs(value - original)
        step = get_last_digit_value(value)
        if kind == "rescaled" and self._is_unit_conversion(value, original):
            return True
        if kind in ("changed", "resized"):
            producer = evidence.results.get(format_number(original))
            # The last instalment takes the remainder of a division.
            is_remainder = (
                producer and "/" in producer.input and step <= 1 and difference < 10 * step
            )
            if is_remainder or difference < min(step, original * _MAX_ROUNDING_RATIO):
                return True
        given = evidence.prompt.quantities[:_DERIVATION_OPERAND_COUNT]
        operands = [reading for each in given for reading, _ in each.readings]
        operands += (abs(call.value) for call in evidence.calls[-3:] if call.value)
        operands += islice(filter(value.__ne__, self._arguments), _DERIVATION_OPERAND_COUNT)
        operands += evidence.list_recent_numbers()
        precision = min(step, ONE)
        unused = [each for each in operands if each not in evidence.used_values]
        return (
            is_period_conversion(value, precision, original)
            or is_derived(value, precision, operands, operands)
            or any(first + second == difference for first, second in combinations(unused, 2))
        )

    def _is_unit_conversion(self, value: Decimal, original: Decimal) -> bool:
        given = self._evidence.prompt.by_value.get(original)
        if given is None:
            return original == value * 100 and self._evidence.mentions(MINOR_UNIT)
        # A currency with three decimals has a thousand minor units.
        has_thousandths = given.next_word in MEASUREMENT_UNITS or given.precision * 1000 == 1
        return has_thousandths and original in (value * 1000, value / 1000)


def _is_miscopied_identifier(
    value: Decimal, original: Decimal, kind: MiscopyKind, is_stated: bool
) -> bool:
    digit_count = count_significant_digits(original)
    if kind == "transposed" and is_stated:
        return digit_count >= _MIN_DIGITS and not is_year(value)
    # Consecutive IDs, timestamps and coordinates differ in their last digits on purpose.
    is_close = value % 1 or abs(value - original) < (10 if is_stated else original / 1000)
    return digit_count >= _MIN_IDENTIFIER_DIGITS and kind != "rescaled" and not is_close


def _find_numbers(value: Any, name: str) -> Iterator[tuple[str, Decimal]]:
    """Yield the absolute value of each number in the JSON `value`, with its key."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _find_numbers(item, name if key == "value" and name else key)
    elif isinstance(value, list):
        for item in value:
            yield from _find_numbers(item, name)
    elif isinstance(value, Decimal) and abs(value.adjusted()) < _MAX_DIGITS:
        yield name, abs(value)
    elif isinstance(value, str) and (match := _NUMERAL(value)):
        yield name, Decimal(match[1].replace(",", ""))
