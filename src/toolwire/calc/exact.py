"""Arithmetic on fractions, within limits of size and work.

A fraction is a pair of integers with a positive denominator, reduced only once it grows large.
`fractions.Fraction` reduces at every step, which alone costs more than parsing the expression.
"""

from __future__ import annotations

import math
from typing import Any

from toolwire.errors import UsageError

Ratio = tuple[int, int]
Value = Any
"""A Ratio or, under `intervals.IntervalArithmetic`, an mpmath interval."""

ZERO, ONE, TWO, HALF, TEN, HUNDRED = (0, 1), (1, 1), (2, 1), (1, 2), (10, 1), (100, 1)

MAX_DIGITS = 10_000
MAX_BITS = math.ceil(MAX_DIGITS * math.log2(10))
MAX_WORK = 40_000
"""In units of about a microsecond. It is counted, not timed, so the limit is deterministic."""
_REDUCTION_THRESHOLD = 1 << 512


class CalculationError(UsageError):
    """An expression is invalid or ambiguous, has no value or exceeds a limit."""


class Inexact(Exception):
    """The value is irrational, or its fraction is longer than `MAX_BITS`."""


def check_magnitude(bits: float) -> None:
    """Raise CalculationError if a number of about `2**bits` exceeds `MAX_DIGITS`."""
    if abs(bits) > MAX_BITS:
        size = "large" if bits > 0 else "small"
        raise CalculationError(f"Result too {size}: the limit is {MAX_DIGITS:,} digits")


class Exact:
    """The rational backend: the primitive operations of every operator and function."""

    work_units = 0

    def charge_work(self, work_units: int) -> None:
        """Add `work_units` to the total, and raise CalculationError if it exceeds `MAX_WORK`."""
        self.work_units += work_units
        if self.work_units > MAX_WORK:
            raise CalculationError("Too much work for one expression: split it into smaller ones")

    def charge_quadratic_work(self, bits: float) -> None:
        """Charge for dividing or reducing numbers that are `bits` long."""
        self.charge_work(2 + int(bits / 100 + (bits / 700) ** 2))

    def reduce_ratio(self, numerator: int, denominator: int) -> Ratio:
        self.charge_quadratic_work(
            math.sqrt(numerator.bit_length() * (denominator.bit_length() + 512))
        )
        divisor = math.gcd(numerator, denominator)
        numerator, denominator = numerator // divisor, denominator // divisor
        check_magnitude(numerator.bit_length() - denominator.bit_length())
        if max(numerator.bit_length(), denominator.bit_length()) > MAX_BITS:
            raise Inexact
        return numerator, denominator

    def add(self, left: Value, right: Value) -> Value:
        (a, b), (c, d) = left, right
        if b == d:
            a += c
        else:
            a, b = a * d + c * b, b * d
        return (a, b) if b < _REDUCTION_THRESHOLD > abs(a) else self.reduce_ratio(a, b)

    def multiply(self, left: Value, right: Value) -> Value:
        (a, b), (c, d) = left, right
        a, b = a * c, b * d
        return (a, b) if b < _REDUCTION_THRESHOLD > abs(a) else self.reduce_ratio(a, b)

    def negate(self, value: Value) -> Value:
        return -value[0], value[1]

    def invert(self, value: Value) -> Value:
        numerator, denominator = value
        if not numerator:
            raise CalculationError("Division by zero")
        return (denominator, numerator) if numerator > 0 else (-denominator, -numerator)

    def subtract(self, left: Value, right: Value) -> Value:
        return self.add(left, self.negate(right))

    def divide(self, left: Value, right: Value) -> Value:
        return self.multiply(left, self.invert(right))

    def get_sign(self, value: Value) -> int:
        return 1 if value[0] > 0 else -1 if value[0] else 0

    def floor(self, value: Value) -> Ratio:
        numerator, denominator = value
        if abs(numerator) > _REDUCTION_THRESHOLD:
            self.charge_quadratic_work(numerator.bit_length())
        return numerator // denominator, 1

    def power(self, base: Value, exponent: Value) -> Value:
        numerator, denominator = self.reduce_ratio(*base)
        exponent_numerator, root_degree = self.reduce_ratio(*exponent)
        if exponent_numerator < 0:
            numerator, denominator = self.invert((numerator, denominator))
            exponent_numerator = -exponent_numerator
        if numerator < 0 and root_degree % 2 == 0:
            raise CalculationError("An even root of a negative number is not a real number")
        if root_degree > 1:
            root = self._compute_integer_root(abs(numerator), root_degree)
            numerator = root if numerator > 0 else -root
            denominator = self._compute_integer_root(denominator, root_degree)
        if denominator == 1 and abs(numerator) <= 1:
            return numerator ** (exponent_numerator and 2 - exponent_numerator % 2), 1
        capped_exponent = min(exponent_numerator, 1 << 64)
        check_magnitude(capped_exponent * (math.log2(abs(numerator)) - math.log2(denominator)))
        bits = capped_exponent * math.log2(max(abs(numerator), denominator))
        if bits >= MAX_BITS:
            raise Inexact
        self.charge_quadratic_work(bits / 2)
        return numerator**exponent_numerator, denominator**exponent_numerator

    def _compute_integer_root(self, number: int, root_degree: int) -> int:
        if number <= 1:
            return number
        if root_degree >= number.bit_length():
            raise Inexact
        # Newton's method descends to the root, so it starts from just above a float's estimate.
        bits = math.log2(number) / root_degree
        shift = max(0, int(bits) - 40)
        root = int(2 ** (bits - shift) * (1 + 1e-9) + 1) << shift
        while True:
            self.charge_quadratic_work(number.bit_length() / 2)
            next_root = (
                (root_degree - 1) * root + number // root ** (root_degree - 1)
            ) // root_degree
            if next_root >= root:
                break
            root = next_root
        if root**root_degree != number:
            raise Inexact
        return root

    def evaluate_transcendental(self, name: str, *arguments: Value) -> Value:
        """Evaluate pi, exp, ln, sin, cos or atan2, and raise Inexact unless it is rational."""
        match name, *arguments:
            case "exp" | "cos", (0, _):
                return ONE
            case "sin", (0, _):
                return ZERO
            case "ln", (numerator, denominator) if numerator == denominator:
                return ZERO
            case "atan2", (0, _), (x, _) if x > 0:
                return ZERO
        raise Inexact
