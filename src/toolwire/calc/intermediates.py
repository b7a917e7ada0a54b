"""Lists the values that the evaluation of an expression passes through."""

from __future__ import annotations

from contextlib import suppress

from toolwire.calc.exact import CalculationError, Exact, Inexact, Ratio, Value
from toolwire.calc.parser import Parser


class _RecordingArithmetic(Exact):
    def __init__(self) -> None:
        self.results: list[Ratio] = []

    def add(self, left: Value, right: Value) -> Value:
        self.results.append(super().add(left, right))
        return self.results[-1]

    def multiply(self, left: Value, right: Value) -> Value:
        self.results.append(super().multiply(left, right))
        return self.results[-1]

    def power(self, base: Value, exponent: Value) -> Value:
        self.results.append(super().power(base, exponent))
        return self.results[-1]


def list_intermediate_values(expression: str) -> list[Ratio]:
    """Return the result of each operation in `expression`, up to an error or an inexact value."""
    arithmetic = _RecordingArithmetic()
    with suppress(CalculationError, Inexact):
        Parser(expression, arithmetic).evaluate_expression()
    return arithmetic.results
