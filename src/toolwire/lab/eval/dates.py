"""Compares calendar dates across their English, Bengali and numeric spellings."""

from __future__ import annotations

import re
from contextlib import suppress
from datetime import date, timedelta
from functools import cache
from typing import NamedTuple

from toolwire.verification.text import normalize_text

_MONTH_NAMES = """january jan জানুয়ারি জানুয়ারী, february feb ফেব্রুয়ারি ফেব্রুয়ারী, march mar মার্চ,
april apr এপ্রিল, may মে, june jun জুন, july jul জুলাই, august aug আগস্ট আগষ্ট,
september sept sep সেপ্টেম্বর, october oct অক্টোবর, november nov নভেম্বর, december dec ডিসেম্বর"""
_MONTH_NUMBERS = {
    name: number
    for number, names in enumerate(normalize_text(_MONTH_NAMES).split(","), 1)
    for name in names.split()
}
_LEAP_YEAR = 2000
_SERIAL_EPOCH = date(1899, 12, 30)
_SERIAL_NUMBER = re.compile(r"[2-6]\d{4}").fullmatch
"""Excel saves a date in a cell with the General format as days since `_SERIAL_EPOCH`."""
_MIDNIGHT_SUFFIX = re.compile(r"[ t](?:0?0:00(?::00)?|12:00(?::00)? am)$")
"""Spreadsheets and `datetime` append this to a date."""
_WEEKDAY_PREFIX = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? ")


class _Date(NamedTuple):
    year: str
    """Four digits, two digits, or empty if the text has no year."""
    month: int
    day: int


def states_date(expected: str, answer: str) -> bool:
    """Return whether `expected` is a date that `answer` states. An ambiguous date never matches.

    Both texts are in lower case, with ASCII digits and single spaces.
    """
    if len(targets := _parse_date(expected)) != 1:
        return False
    [target] = targets
    for pattern in _compile_patterns():
        for match in pattern.finditer(answer):
            if len(candidates := _list_candidates(match)) == 1 and _is_same_date(
                target, *candidates
            ):
                return True
    return False


def is_ambiguous_date(text: str) -> bool:
    """Return whether the normalized `text` is a date whose day and month could be swapped."""
    return len(_parse_date(text)) > 1


@cache
def _compile_patterns() -> list[re.Pattern[str]]:
    start = r"(?<![a-z\d])(?<!\d[./-])(?<!not )(?<!n't )(?<!not on )"
    end = r"(?![\d:]\d|\d|[./-]\d)"
    month = rf"(?P<name>{'|'.join(_MONTH_NUMBERS)})(?![a-z])\.?"
    day = r"(?P<day>\d\d?)(?:st|nd|rd|th|ই|শে|লা|রা|ঠা)?"
    year = r"(?:,? ?|[/-])(?P<year>\d{4}|(?<=[/-])\d\d)"
    return [
        re.compile(start + body + end)
        for body in (
            r"(?P<year>\d{4})(?P<separator>[./-])(?P<month>\d\d?)(?P=separator)(?P<day>\d\d?)",
            rf"(?P<year>\d{{4}})[ /-]{month}[ /-]{day}",
            r"(?P<day>\d\d?)(?P<separator>[./-])(?P<other>\d\d?)(?P=separator)"
            r"(?P<year>\d{4}|(?<=/)\d\d)",
            rf"{day}(?: of |[ /-]|\. )?{month}(?:{year})?+",
            rf"{month} (?:the )?{day}(?:(?=\D){year})?+",
        )
    ]


def _parse_date(text: str) -> set[_Date]:
    """Return each date that the whole of `text` could denote."""
    if _SERIAL_NUMBER(text):
        value = _SERIAL_EPOCH + timedelta(int(text))
        return {_Date(str(value.year), value.month, value.day)}
    text = _MIDNIGHT_SUFFIX.sub("", _WEEKDAY_PREFIX.sub("", text)).rstrip(".।")
    matches = (pattern.fullmatch(text) for pattern in _compile_patterns())
    return next((_list_candidates(match) for match in matches if match), set())


def _list_candidates(match: re.Match[str]) -> set[_Date]:
    fields = match.groupdict()
    year, day = fields["year"] or "", int(fields["day"])
    if other := fields.get("other"):
        pairs = [(int(other), day), (day, int(other))]
    else:
        pairs = [(int(fields.get("month") or _MONTH_NUMBERS[fields["name"]]), day)]
    candidates = set()
    for pair in pairs:
        with suppress(ValueError):
            date(int(year) if len(year) == 4 else _LEAP_YEAR, *pair)
            candidates.add(_Date(year, *pair))
    return candidates


def _is_same_date(expected: _Date, actual: _Date) -> bool:
    has_year = actual.year.endswith(expected.year) or actual.year == expected.year[2:] != ""
    return has_year and (expected.month, expected.day) == (actual.month, actual.day)
