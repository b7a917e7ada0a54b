"""An answer's quantities, related to the evidence."""

from __future__ import annotations

from decimal import Decimal
from functools import cached_property

from toolwire.verification.comparison import (
    ONE,
    SortedNumbers,
    format_number,
    get_last_digit_value,
    is_derived,
    is_rounding,
)
from toolwire.verification.evidence import CheckedCall, Evidence, Passage
from toolwire.verification.expressions import Expression, find_expressions
from toolwire.verification.quantities import Quantity
from toolwire.verification.text import FINAL_ANSWER_MARKER, compile_keywords, create_word_set

_MENTIONS_ROUNDING = compile_keywords("round* ceiling nearest রাউন্ড*").search
_IDIOMATIC_NUMBERS = create_word_set(
    "one half tenth zero hundred thousand million এক নয় দু ছ বার তের"
)
_NEIGHBOR_COUNT = 8
"""A derived figure stands near its operands; among more numbers, any figure would be derivable."""


class Answer(Passage):
    """The text under verification."""

    def __init__(self, text: str, evidence: Evidence) -> None:
        super().__init__(text)
        self.evidence = evidence
        self._statements: dict[Decimal, list[Quantity]] = {}

    @cached_property
    def expressions(self) -> list[Expression]:
        return list(find_expressions(self.text, self.quantities))

    @cached_property
    def figures(self) -> list[Quantity]:
        """The quantities that can be the answer, which identifiers and "no one" cannot."""
        return [
            quantity
            for quantity in self.quantities
            if not quantity.is_identifier and quantity.text not in _IDIOMATIC_NUMBERS
        ]

    @cached_property
    def announced_figure(self) -> Quantity | None:
        """The last figure, if it follows a marker such as "the answer is"."""
        for last in self.figures[-1:]:
            if FINAL_ANSWER_MARKER(self.text, max(0, last.start - 20), last.start):
                return last
        return None

    @cached_property
    def sound_calls(self) -> list[CheckedCall]:
        """The calls that have a numeric result and no known fault."""
        return [c for c in self.evidence.calls if c.value is not None and not c.fault]

    def find_statements(self, value: Decimal) -> list[Quantity]:
        """Return the quantities that state `value`, rounded or raised to a whole, without sign."""
        value = abs(value)
        if value not in self._statements:
            self._statements[value] = self._search_statements(value)
        return self._statements[value]

    def _search_statements(self, value: Decimal) -> list[Quantity]:
        return [
            quantity
            for precision, (numbers, by_value) in self._readings_by_precision.items()
            for shown in numbers.find_near(value, precision)
            if is_rounding(value, shown, precision) or (precision == 1 and 0 < shown - value < 1)
            for quantity in by_value[shown]
        ]

    @cached_property
    def _is_rounded(self) -> bool:
        return bool(_MENTIONS_ROUNDING(self.text) or _MENTIONS_ROUNDING(self.evidence.prompt.text))

    @cached_property
    def _readings_by_precision(
        self,
    ) -> dict[Decimal, tuple[SortedNumbers, dict[Decimal, list[Quantity]]]]:
        groups: dict[Decimal, dict[Decimal, list[Quantity]]] = {}
        for quantity in self.quantities:
            for value, precision in self._list_readings(quantity):
                groups.setdefault(precision, {}).setdefault(value, []).append(quantity)
        return {precision: (SortedNumbers(group), group) for precision, group in groups.items()}

    def _list_readings(self, quantity: Quantity) -> tuple[tuple[Decimal, Decimal], ...]:
        value, readings = quantity.value, quantity.readings
        if quantity.is_spelled and "dozen" not in quantity.text:
            # "4,221 lakh" is 4221 only if the calculation may be in lakhs.
            return readings if quantity.alternatives and self.evidence.has_scale else readings[:1]
        if not value % 5 and self._is_rounded:
            step = max(get_last_digit_value(value), Decimal(5))
            return (*readings, (value, min(2 * step, ONE.scaleb(value.adjusted() - 1))))
        return readings

    def is_unsourced(self, quantity: Quantity) -> bool:
        """Return whether `quantity` has two digits or more, and the model alone gives it."""
        return quantity.value >= 10 * quantity.precision and not self.has_source(quantity)

    def has_source(self, quantity: Quantity) -> bool:
        """Return whether the conversation or a step of a sound call has the value of `quantity`."""
        evidence, value = self.evidence, quantity.value
        if value in evidence.prompt.by_value or format_number(value) in evidence.argument_index:
            return True
        readings = self._list_readings(quantity)
        if any(self._result_values.has_rounding(*reading) for reading in readings):
            return True
        if any(self._step_values.has_rounding(*reading) for reading in readings):
            return True
        return evidence.is_given(value)

    @cached_property
    def _result_values(self) -> SortedNumbers:
        return SortedNumbers(abs(call.number) for call in self.sound_calls)

    @cached_property
    def _step_values(self) -> SortedNumbers:
        return SortedNumbers(
            value
            for call in self.sound_calls
            for value in (*call.intermediate_values, *(each.value for each in call.operands))
        )

    def get_relative_error(self, operand: Quantity) -> Decimal:
        """Return how far `operand` may be from the unrounded number that a result came from."""
        value, evidence = operand.value, self.evidence
        if not value or value in evidence.prompt.by_value:
            return Decimal(0)
        if (producer := evidence.results.get(format_number(value))) and producer.value:
            is_rounded = abs(producer.value) != value or "round" in producer.input
        else:
            is_round_number = operand.precision == 1 and (value <= 1000 or not value % 10)
            is_rounded = not is_round_number and value not in evidence.used_values
        return operand.precision / value if is_rounded else Decimal(0)

    def get_text(self, expression: Expression) -> str:
        """Return `expression` as written, on one line."""
        return " ".join(self.text[expression.start : expression.end].split())

    def _list_neighbors(self, index: int) -> list[Decimal]:
        """Return the values around `quantities[index]`, and the first numbers of the prompt."""
        window = self.quantities[max(0, index - _NEIGHBOR_COUNT) : index + _NEIGHBOR_COUNT]
        window += self.evidence.prompt.quantities[: 2 * _NEIGHBOR_COUNT]
        excluded = self.quantities[index].value
        return [each.value for each in window if each.value != excluded and not each.is_identifier]

    def is_derived_from_neighbors(self, index: int, *others: Decimal) -> bool:
        """Return whether one operation on nearby numbers or `others` gives `quantities[index]`."""
        quantity, neighbors = self.quantities[index], [*self._list_neighbors(index), *others]
        return is_derived(quantity.value, quantity.precision, neighbors, neighbors)
