"""How one number can come from others: by rounding, by arithmetic or by a copying error."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator
from decimal import MAX_EMAX, MIN_EMIN, ROUND_HALF_UP, Context, Decimal
from itertools import combinations, islice
from typing import Literal

ONE = Decimal(1)
DECIMAL_CONTEXT = Context(120, ROUND_HALF_UP, Emin=MIN_EMIN, Emax=MAX_EMAX, traps=[])
"""The context for all verification arithmetic; the thread's belongs to the application."""

UNIT_RATIOS = tuple(map(Decimal, (2, 4, 7, 12, 24, 30, 52, 60, 365)))
"""Factors that convert between periods, such as a yearly rate and a monthly one."""

MiscopyKind = Literal["transposed", "rescaled", "changed", "resized"]
_MAX_MISCOPY_DIGITS = 32
_NEAR_MISS_RATIO = Decimal("0.2")


def format_number(number: Decimal) -> str:
    """Return `number` in plain digits, without trailing decimal zeros."""
    text = str(number)  # This is faster than formatting, and the same for most integers.
    return text if text.isdecimal() else _strip_zeros(f"{number:f}")


def _strip_zeros(text: str) -> str:
    return text.rstrip("0").rstrip(".") if "." in text else text


def count_significant_digits(number: Decimal) -> int:
    """Return the digit count of `number` without leading and trailing zeros."""
    return len(number.normalize().as_tuple().digits)


def get_last_digit_value(number: Decimal) -> Decimal:
    """Return the positional value of the last nonzero digit: 100 for 4,200."""
    return ONE.scaleb(number.adjusted() - count_significant_digits(number) + 1)


def is_year(number: Decimal) -> bool:
    """Return whether `number` could be a calendar year."""
    return 1900 <= number <= 2100 and not number % 1


def is_rounding(exact: Decimal, shown: Decimal, precision: Decimal) -> bool:
    """Return whether `shown` is `exact` rounded to `precision`, or with its decimals truncated."""
    error = exact - shown
    if not error or not shown:
        return not error
    return abs(error) * 2 <= precision or 0 < error < precision <= 1


def list_roundings(number: Decimal) -> list[Decimal]:
    """Return `number`, and its roundings to two, one and zero decimals."""
    if not number % 1:
        return [number]
    return [number, *(number.quantize(ONE.scaleb(-decimals)) for decimals in (2, 1, 0))]


class SortedNumbers:
    """A set of numbers that supports range queries."""

    def __init__(self, numbers: Iterable[Decimal]) -> None:
        self._numbers = sorted(set(numbers))

    def find_near(self, number: Decimal, distance: Decimal) -> list[Decimal]:
        """Return the members within `distance` of `number`."""
        low = bisect_left(self._numbers, number - distance)
        return self._numbers[low : bisect_right(self._numbers, number + distance, low)]

    def has_rounding(self, shown: Decimal, precision: Decimal) -> bool:
        """Return whether a member rounds to `shown`."""
        index = bisect_left(self._numbers, shown)
        neighbors = self._numbers[max(0, index - 1) : index + 1]
        return any(is_rounding(number, shown, precision) for number in neighbors)


def find_originals(
    copy: Decimal, is_known: Callable[[str], bool], keeps_digits: bool = False
) -> Iterator[tuple[Decimal, MiscopyKind]]:
    """Yield each known number that one copying error turns into `copy`, likeliest first.

    Looking up variants keeps the cost independent of how many numbers are known.

    Args:
        copy: The number that may be a miscopy.
        is_known: Tests a number in the spelling of `format_number`.
        keeps_digits: Whether only a transposition or a rescaling counts.
    """
    text = format_number(copy)
    if len(text) > _MAX_MISCOPY_DIGITS:
        return
    seen = {text}
    for kind, variants in islice(_generate_variants(copy, text), 2 if keeps_digits else None):
        for variant in filter(is_known, map(_strip_zeros, variants) if "." in text else variants):
            if variant not in seen:
                seen.add(variant)
                yield Decimal(variant), kind


def _generate_variants(number: Decimal, text: str) -> Iterator[tuple[MiscopyKind, list[str]]]:
    if text[-2:-1] == ".":
        text += "0"  # 26967.05 transposed is 26967.50.
    indexes = [index for index, character in enumerate(text) if character != "."]
    swaps = [
        f"{text[:i]}{text[j]}{text[i + 1 : j]}{text[i]}{text[j + 1 :]}"
        for i, j in combinations(indexes, 2)
        if j - i <= 2
    ]
    yield "transposed", swaps
    yield "rescaled", [format_number(number.scaleb(shift)) for shift in (1, -1, 2, -2, 3, -3)]
    splits = [(text[:index], text[index + 1 :]) for index in indexes]
    yield "changed", [head + digit + tail for head, tail in splits for digit in "0123456789"]
    insertions = [
        text[:index] + digit + text[index:]
        for index in range(len(text) + 1)
        for digit in "0123456789"
    ]
    yield "resized", [head + tail for head, tail in splits] + insertions


def may_be_miscopy(copy: str, originals: Iterable[str], keeps_digits: bool = False) -> bool:
    """Return False if `find_originals` would find nothing. It is faster for a few originals."""
    # One error leaves half of a numeral intact, or else keeps its nonzero digits.
    head, tail = copy[: len(copy) // 2], copy[len(copy) // 2 :].lstrip(".")
    digits = sorted(copy.replace("0", "").replace(".", ""))
    for original in originals:
        is_half_intact = not keeps_digits and (original.startswith(head) or original.endswith(tail))
        if is_half_intact and abs(len(original) - len(copy)) <= 2:
            return True
        if sorted(original.replace("0", "").replace(".", "")) == digits:
            return True
    return False


def classify_miscopy(copy: Decimal, original: Decimal) -> MiscopyKind | None:
    """Return the copying error that turns `original` or a rounding of it into `copy`, if any."""
    spellings = set(map(format_number, list_roundings(original)))
    if not may_be_miscopy(format_number(copy), spellings):
        return None
    return next((kind for _, kind in find_originals(copy, spellings.__contains__)), None)


def is_near_miss(stated: Decimal, value: Decimal) -> bool:
    """Return whether `stated` is close enough to `value` to be an attempt at it."""
    is_close = abs(stated - value) < value * _NEAR_MISS_RATIO
    return is_close or (value > 100 and classify_miscopy(stated, value) is not None)


def is_derived(
    target: Decimal, precision: Decimal, bases: Iterable[Decimal], operands: Iterable[Decimal]
) -> bool:
    """Return whether one operation on a base and an operand gives `target`."""
    goal = float(target)
    # Among so many outcomes, one would round to a short number by chance.
    tolerance = max(float(precision) * (target >= 100 * precision), goal * 1e-12)
    others = {float(operand) for operand in operands} - {0.0}
    for base in {float(base) for base in bases} - {0.0}:
        for other in others:
            product, quotient, share = base * other, base / other, base * other / 100
            outcomes = (
                *(base + other, abs(base - other), product, quotient, other / base),
                *(share, base + share, base - share, quotient * 100, other / base * 100),
            )
            for outcome in outcomes:
                if -tolerance / 2 <= outcome - goal < tolerance:  # Rounded or truncated.
                    return True
    return False


def is_period_conversion(target: Decimal, precision: Decimal, base: Decimal) -> bool:
    """Return whether `target` is `base` for another period, such as a month instead of a year."""
    return any(
        is_rounding(value, target, precision) and (value == target or target >= 100 * precision)
        for ratio in UNIT_RATIOS
        for value in (base * ratio, base / ratio)
    )
