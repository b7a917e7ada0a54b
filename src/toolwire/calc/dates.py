"""Rejects dates and times, which would otherwise parse as subtraction or division."""

from __future__ import annotations

import re

from toolwire.calc.exact import CalculationError

_DATE = re.compile(r"(?<![\d.,])(\d{1,4})([-–/.])(\d{1,2})\2(\d{1,4})(?![.,]?\d|\2\d)")
_find_time = re.compile(r"(?<!\d)\d{1,2}:\d\d(?::\d\d)?(?!\d)").search
# Partial dates and identifiers: 2027-01, 06/01, 01711-123456.
_find_padded_field = re.compile(
    r"(?<![\d.,])(?<!\d[ '_])(?:\d++[-–/][0০]\d++(?![.,]\d)|[0০]\d++[-–/]\d++)"
).search
_has_separated_fields = re.compile(r"[-–/](?<=\d.)\d|\.\d\d?\.\d").search
_YEARS = range(1900, 2101)
_MONTHS = range(1, 13)
_DAYS = range(1, 32)


def reject_dates(text: str) -> list[str]:
    """Check that `text` contains no date or time.

    Args:
        text: The expression.

    Returns:
        A note for each part that could be a date but is more likely to be arithmetic.

    Raises:
        CalculationError: `text` contains a date or a time.
    """
    if ":" in text and (time := _find_time(text)):
        raise CalculationError(
            f"'{time[0]}' is a time or a ratio. Times are not supported: convert them to minutes. "
            "For a ratio, use /"
        )
    if not _has_separated_fields(text):
        return []
    candidates = [match for match in _DATE.finditer(text) if _is_valid_date(match)]
    for match in candidates:
        if len(candidates) > 1 or _has_date_format(match):
            raise _build_date_error(match[0], "a date")
    if field := _find_padded_field(text):
        raise _build_date_error(field[0][:40], "a date or an identifier")
    return [
        f"{match[0]} is evaluated as arithmetic, not as a date"
        for match in candidates
        if len(match[1]) == 4 and int(match[1]) % 100
    ]


def _is_valid_date(match: re.Match[str]) -> bool:
    first, middle, last = int(match[1]), int(match[3]), int(match[4])
    if len(match[1]) == 4:
        return first in _YEARS and middle in _MONTHS and last in _DAYS
    has_year = last in _YEARS or len(match[4]) == 2
    return has_year and min(first, middle) in _MONTHS and max(first, middle) in _DAYS


def _has_date_format(match: re.Match[str]) -> bool:
    first, separator, middle, last = match.groups()
    is_padded = any(int(field[0]) == 0 for field in (first, middle, last))
    # 2000/12/30 is more often a yearly amount per day than a date.
    is_iso = (len(first), len(middle), len(last)) == (4, 2, 2)
    return is_padded or len(last) == 4 or (is_iso and (separator != "/" or int(first) % 100 > 0))


def _build_date_error(source: str, kind: str) -> CalculationError:
    message = f"'{source}' is {kind}. Dates are not supported"
    if "." not in source:
        spaced = re.sub(r"[-–/]", r" \g<0> ", re.sub(r"(?<!\d)[0০]+(?=\d)", "", source))
        message += f". For arithmetic, write {spaced}"
    return CalculationError(message)
