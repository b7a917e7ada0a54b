"""Interval arithmetic: each value is an interval that contains the true value.

An expression is evaluated at increasing precision until its interval is narrow enough, so that
cancellation, as in exp(1e-50) - 1, cannot produce incorrect digits.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

from mpmath import mpf
from mpmath.ctx_iv import MPIntervalContext

from toolwire.calc.exact import (
    HALF,
    ONE,
    ZERO,
    CalculationError,
    Exact,
    Inexact,
    Ratio,
    Value,
    check_magnitude,
)
from toolwire.calc.parser import Parser
from toolwire.calc.result import Calculation

_PRECISIONS = (256, 768, 2048)
_RESULT_BITS = 140
_NEGLIGIBLE_BITS = 1000
_MAX_ANGLE = 10**100

# mpmath's caches of constants are shared by all its contexts, and are not safe between threads.
_LOCK = threading.Lock()


class _InsufficientPrecisionError(Exception):
    """An interval is too wide to determine the result of an operation."""


def approximate_expression(expression: str, work_units: int) -> Calculation:
    """Evaluate an expression that has no exact rational value.

    Args:
        expression: The text to evaluate.
        work_units: The work that the exact attempt has already used.

    Returns:
        A rational approximation that is correct in every printed digit.

    Raises:
        CalculationError: `expression` is invalid, or needs more than the maximum precision.
    """
    with _LOCK:
        for precision in _PRECISIONS:
            arithmetic = IntervalArithmetic(precision, work_units)
            parser = Parser(expression, arithmetic)
            arithmetic.charge_work(len(parser.tokens))
            # Inexact is raised here only for a number at the size limit.
            with suppress(_InsufficientPrecisionError, Inexact):
                value, notes = parser.evaluate_expression()
                exact = type(value) is tuple and not arithmetic.has_assumed_equality
                return Calculation(*arithmetic.convert_to_ratio(value), exact, notes)
            work_units = arithmetic.work_units
    raise CalculationError("The result cannot be computed to 15 digits: simplify the expression")


@cache
def _get_context(precision: int) -> Any:
    context = MPIntervalContext()
    context.prec = precision
    return context


def _get_endpoints(interval: Value) -> list[Ratio]:
    # No endpoint has more bits than the highest precision, so the conversion is exact.
    endpoints = (mpf(endpoint, prec=_PRECISIONS[-1]) for endpoint in (interval.a, interval.b))
    return [
        (int(numerator), int(denominator))
        for numerator, denominator in (endpoint.as_integer_ratio() for endpoint in endpoints)
    ]


class IntervalArithmetic(Exact):
    """The interval backend, which keeps a value rational whenever an operation allows it.

    mpmath cannot compare overlapping intervals, so their endpoints, `a` and `b`, are compared.
    """

    has_assumed_equality = False
    """Whether two values that agreed to hundreds of digits were assumed to be equal."""

    def __init__(self, precision: int, work_units: int) -> None:
        self.context = _get_context(precision)
        self.work_units = work_units

    def _convert_to_interval(self, value: Value) -> Value:
        if type(value) is not tuple:
            return value
        self.charge_work(25 + (value[0].bit_length() + value[1].bit_length()) // 50)
        return self.context.mpf(value[0]) / value[1]

    def _apply_operation(
        self,
        exact_operation: Callable[..., Value],
        interval_operation: Callable[..., Value],
        *operands: Value,
    ) -> Value:
        self.charge_work(3)
        if all(type(value) is tuple for value in operands):
            with suppress(Inexact):
                return exact_operation(*operands)
        self.charge_work(25 + self.context.prec // 50)
        result = interval_operation(*map(self._convert_to_interval, operands))
        bit_count = self.context.mag(result)
        if not isinstance(bit_count, self.context.mpf):  # Infinite for zero or an unbounded result.
            check_magnitude(bit_count)
        return result

    def add(self, left: Value, right: Value) -> Value:
        return self._apply_operation(super().add, lambda a, b: a + b, left, right)

    def multiply(self, left: Value, right: Value) -> Value:
        return self._apply_operation(super().multiply, lambda a, b: a * b, left, right)

    def negate(self, value: Value) -> Value:
        return self._apply_operation(super().negate, lambda a: -a, value)

    def invert(self, value: Value) -> Value:
        return self._apply_operation(
            super().invert, lambda a: 1 / a, value if self.get_sign(value) else ZERO
        )

    def get_sign(self, value: Value) -> int:
        if type(value) is tuple:
            return super().get_sign(value)
        self.charge_work(40)
        if 0 not in value:
            return 1 if value > 0 else -1
        # No precision distinguishes sin(pi) from zero, so the highest assumes zero.
        if self.context.prec < _PRECISIONS[-1] or value.delta.b * 2**_NEGLIGIBLE_BITS > 1:
            raise _InsufficientPrecisionError
        self.has_assumed_equality = True
        return 0

    def floor(self, value: Value) -> Ratio:
        if type(value) is tuple:
            return super().floor(value)
        integer = super().floor(_get_endpoints(value)[1])
        self.get_sign(self.subtract(value, integer))  # Raises if the value may lie below `integer`.
        return integer

    def power(self, base: Value, exponent: Value) -> Value:
        if not self.get_sign(exponent):
            return ONE
        sign = self.get_sign(base)
        if not sign:
            return super().power(ZERO, (self.get_sign(exponent), 1))
        if type(base) is tuple and type(exponent) is tuple:
            with suppress(Inexact):
                return super().power(base, exponent)
        if sign < 0:
            if type(exponent) is not tuple:
                raise CalculationError("That power of a negative number is not a real number")
            sign_factor = super().power((-1, 1), exponent)
            return self.multiply(sign_factor, self.power(self.negate(base), exponent))
        if exponent == HALF:
            self.charge_work(self.context.prec // 10)
            return self.context.sqrt(self._convert_to_interval(base))
        return self.evaluate_transcendental(
            "exp", self.multiply(exponent, self.evaluate_transcendental("ln", base))
        )

    def evaluate_transcendental(self, name: str, *arguments: Value) -> Value:
        with suppress(Inexact):
            return super().evaluate_transcendental(name, *arguments)
        self.charge_work(150 + self.context.prec**2 // (500 if name == "atan2" else 2000))
        if name == "pi":
            return +self.context.pi
        intervals = [self._convert_to_interval(argument) for argument in arguments]
        magnitude = abs(intervals[0])
        if name == "exp":
            check_magnitude(
                float(magnitude.a) * math.log2(math.e) * (-1 if intervals[0].b < 0 else 1)
            )
            if magnitude.delta.b > 1:
                raise _InsufficientPrecisionError
        elif name in ("sin", "cos") and magnitude.b > _MAX_ANGLE:
            raise CalculationError("The angle is too large: the limit is 1e100")
        return getattr(self.context, name)(*intervals)

    def convert_to_ratio(self, value: Value) -> Ratio:
        """Return a fraction that equals `value` in every printed digit."""
        if type(value) is tuple:
            return value
        if not self.get_sign(value):
            return ZERO
        if value.delta.b * 2**_RESULT_BITS > abs(value).a:
            raise _InsufficientPrecisionError
        return _get_endpoints(value)[0]
