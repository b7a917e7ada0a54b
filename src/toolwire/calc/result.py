"""The result of a calculation, and its formatting."""

from __future__ import annotations

import math
from decimal import Context, Decimal
from fractions import Fraction
from functools import lru_cache

from msgspec import Struct

_SIGNIFICANT_DIGITS = 16
_SHORT_INTEGER_LIMIT = 10**15


class Calculation(Struct, frozen=True, gc=False):
    """The value of an expression. `str()` returns the number followed by any notes."""

    numerator: int
    denominator: int
    """Positive, and not always in lowest terms: `fraction` is."""
    exact: bool
    """False where the fraction only approximates the value, as for an irrational one."""
    readings: tuple[str, ...] = ()
    """Notes on units, and on notation that has more than one common meaning."""

    @property
    def fraction(self) -> Fraction:
        """The value in lowest terms."""
        return Fraction(self.numerator, self.denominator)

    @property
    def decimal(self) -> Decimal:
        """The printed number: exact if its decimal expansion terminates, otherwise rounded."""
        return self._compute_exact_decimal() or self._compute_rounded_decimal()

    def _compute_exact_decimal(self) -> Decimal | None:
        numerator, denominator = self.numerator, self.denominator
        max_decimals = denominator.bit_length()
        if not self.exact or numerator * 10**max_decimals % denominator:
            return None
        return _get_decimal_context(numerator.bit_length() // 3 + max_decimals + 1).divide(
            numerator, denominator
        )

    def _compute_rounded_decimal(self) -> Decimal:
        integer_part = abs(self.numerator) // self.denominator
        # A large amount keeps its integer part and four decimals, as money requires.
        precision = (
            len(str(integer_part)) + 4 if 10**12 <= integer_part < 10**30 else _SIGNIFICANT_DIGITS
        )
        return _get_decimal_context(precision).divide(self.numerator, self.denominator)

    def __str__(self) -> str:
        notes = self.readings
        if (
            self.exact
            and abs(self.numerator) < _SHORT_INTEGER_LIMIT
            and not self.numerator % self.denominator
        ):
            text = str(self.numerator // self.denominator)
        elif (number := self._compute_exact_decimal()) is not None:
            text = f"{number:f}"
        else:
            number = self._compute_rounded_decimal()
            text = f"≈ {number:f}" if -10 < number.adjusted() < 30 else f"≈ {number:e}"
            divisor = math.gcd(self.numerator, self.denominator) if self.exact else 1
            numerator, denominator = self.numerator // divisor, self.denominator // divisor
            is_short = self.exact and abs(numerator) < _SHORT_INTEGER_LIMIT > denominator
            notes = (
                f"approximate; exactly {numerator}/{denominator}" if is_short else "approximate",
                *notes,
            )
        return f"{text} ({'; '.join(notes)})" if notes else text


@lru_cache(maxsize=256)
def _get_decimal_context(precision: int) -> Context:
    """Return a private context, because the thread's context belongs to the application."""
    return Context(precision, "ROUND_HALF_UP", Emin=-999_999, Emax=999_999, traps=[])
