"""Compares answers and call arguments with their expected values."""

from __future__ import annotations

import re
import unicodedata
from decimal import Decimal
from typing import Any

from toolwire.calc.currencies import is_same_currency
from toolwire.lab.eval.dates import is_ambiguous_date, states_date
from toolwire.verification.comparison import classify_miscopy
from toolwire.verification.evidence import Passage
from toolwire.verification.expressions import find_expressions
from toolwire.verification.quantities import Quantity
from toolwire.verification.text import FINAL_ANSWER_MARKER, compile_keywords, normalize_text

ONE_OF = "$one_of"

_MIN_MISCOPY_VALUE = 1000
_MARKER_WINDOW_CHARS = 30
_RETRACTION_WINDOW_CHARS = 40
_ONLY_PUNCTUATION = re.compile(r"[\s.+()/-]*").fullmatch
_NUMERAL = re.compile(r"-?(?:0|[1-9]\d*)(?:\.\d+)?").fullmatch
_DIGIT = re.compile(r"\d")
_ZERO_PADDED = re.compile(r"[0০]\d+").fullmatch
"""A leading zero, as in a phone number, makes digits text."""
_BENGALI_SUFFIXES = r"(?:টি|টা|গুলো|গুলি|জন|রা|েরা|দের)?(?:\u09af\u09bc(?:ের|ে)?|ের|র|েতে|তে|কে|ে)?[ইও]?"
_GROUP_SPACE = re.compile(r"(?<=\d)\s(?=\d{3}(?!\d))")
_DEBIT = re.compile(r"\(.*\)|\d-$").search
"""Accounting notation for a negative amount."""
_RETRACTION = compile_keywords(
    "actually correction corrected wait sorry i_mean instead should_be আসলে দুঃখিত সংশোধন*"
).search
_EARLIER_ATTEMPT = re.compile(
    r"(?:\bnot|(?:first|initially|earlier|originally) (?:i )?(?:got|said|thought|had)) \Z"
).search


def is_correct_answer(expected: object, answer: str, prompt: str) -> bool:
    """Return whether `answer` states `expected`, in which "|" separates alternatives."""
    if isinstance(expected, int | float | Decimal) and not isinstance(expected, bool):
        expected = f"{Decimal(str(expected)):f}"
    choices = filter(None, map(str.strip, str(expected).split("|")))
    return any(
        _states_expected_answer(normalize_text(choice, keep_code=True), answer, prompt)
        for choice in choices
    )


def has_ambiguous_date(expected: object) -> bool:
    """Return whether an alternative of the answer `expected` is a date such as 01/02/2027."""
    choices = expected.split("|") if isinstance(expected, str) else ()
    return any(is_ambiguous_date(_normalize_phrase(choice)) for choice in choices)


def _states_expected_answer(expected: str, answer: str, prompt: str) -> bool:
    is_date = states_date(_normalize_phrase(expected), _normalize_phrase(answer))
    return is_date or _states_expected_value(expected, answer, prompt)


def _states_expected_value(expected: str, answer: str, prompt: str) -> bool:
    target = _parse_amount(expected)
    if target is None:
        return _contains_phrase(answer, expected)
    passage = Passage(answer)
    if _DEBIT(expected) and expected in passage.text:
        return True
    quantities = _list_stated_quantities(passage)
    prompt_values = {item.signed_value for item in Passage(prompt).quantities}
    value = target.signed_value
    if value in prompt_values:
        # A number repeated from the prompt counts only in the final position.
        quantities = [item for item in quantities if item.signed_value not in prompt_values][
            -1:
        ] or quantities[-1:]
    for index in reversed(range(len(quantities))):
        quantity = quantities[index]
        if _matches_number(quantity.signed_value, value) and _has_currency(
            quantity, target.currency
        ):
            later = [
                item for item in quantities[index + 1 :] if item.signed_value not in prompt_values
            ]
            return not any(_supersedes_answer(item, quantity, passage.text) for item in later)
    # "Invoice 1042" is not read as an amount.
    is_label = expected.isdecimal() and len(expected) > 2 and value not in prompt_values
    is_unparsed = all(item.value != value for item in passage.quantities)
    return is_label and is_unparsed and _contains_phrase(answer, expected)


def _list_stated_quantities(passage: Passage) -> list[Quantity]:
    """Return the quantities that are neither operands nor withdrawn."""
    expressions = find_expressions(passage.text, passage.quantities)
    operands = {
        q.start for item in expressions if len(item.quantities) > 1 for q in item.quantities
    }
    return [
        quantity
        for quantity in passage.quantities
        if quantity.start not in operands
        and quantity.text != "one"
        and not _EARLIER_ATTEMPT(
            passage.text, max(0, quantity.start - _MARKER_WINDOW_CHARS), quantity.start
        )
    ]


def _has_currency(quantity: Quantity, currency: str) -> bool:
    return not (currency and quantity.currency) or is_same_currency(quantity.currency, currency)


def _supersedes_answer(later: Quantity, quantity: Quantity, text: str) -> bool:
    """Return whether `later` replaces or contradicts `quantity` as the answer."""
    if later.is_identifier or _matches_number(quantity.value, later.value):
        return False
    gap = text[quantity.end : later.start]
    is_miscopy = quantity.value >= _MIN_MISCOPY_VALUE and classify_miscopy(
        later.value, quantity.value
    ) in (
        "transposed",
        "changed",
    )
    is_alternative = gap.strip(" ,") == "or" and later.currency == quantity.currency
    is_rounded = abs(later.value - quantity.value) < later.precision
    is_announced = FINAL_ANSWER_MARKER(gap[-_MARKER_WINDOW_CHARS:]) or _RETRACTION(
        gap[-_RETRACTION_WINDOW_CHARS:]
    )
    return not is_rounded and bool(is_miscopy or is_alternative or is_announced)


def _parse_amount(expected: str) -> Quantity | None:
    """Parse text that is one numeral, with at most a currency or a percent sign."""
    passage = Passage(_GROUP_SPACE.sub("", expected))
    if len(passage.quantities) != 1 or not _DIGIT.search(expected) or _ZERO_PADDED(expected):
        return None
    [amount] = passage.quantities
    if not _ONLY_PUNCTUATION(passage.text[: amount.start] + passage.text[amount.end :]):
        return None
    amount.is_negative |= bool(_DEBIT(expected))
    return amount


def _matches_number(actual: Decimal, expected: Decimal) -> bool:
    """Return whether `actual` rounds to `expected`. An integer must match exactly."""
    decimal_places = -int(expected.as_tuple().exponent)
    if decimal_places <= 0:
        return actual == expected
    tolerance = Decimal("0.5").scaleb(-max(decimal_places, 2))
    return -tolerance <= (actual - expected) * (-1 if expected < 0 else 1) < tolerance


def _normalize_phrase(text: str) -> str:
    text = _DIGIT.sub(lambda digit: str(int(digit[0])), normalize_text(text, keep_code=True))
    return " ".join(text.split())


def _contains_phrase(answer: str, expected: str) -> bool:
    """Match `expected` as whole words, allowing Bengali suffixes."""
    phrase = re.escape(_normalize_phrase(expected).rstrip(".।") or expected)
    phrase = re.sub(r"(?<=\d)\\ (?=\D)", " ?", phrase)  # 25 kg is 25kg
    boundary = r"(?<![\w\u0980-\u09ff])(?<!\d[.,])(?<!not )(?<!n't )(?!(?<=\s-)\d|(?<=^-)\d)"
    pattern = rf"{boundary}{phrase}{_BENGALI_SUFFIXES}(?![a-z0-9\u0980-\u09e3]|(?<=\d)[.,]\d)"
    return bool(re.search(pattern, _normalize_phrase(answer)))


def has_valid_choices(expected: Any) -> bool:
    """Return whether every "$one_of" in `expected` is a list."""
    if isinstance(expected, dict):
        is_valid = isinstance(expected.get(ONE_OF, []), list | tuple)
        return is_valid and all(map(has_valid_choices, expected.values()))
    return not isinstance(expected, list | tuple) or all(map(has_valid_choices, expected))


def matches_expected_value(expected: Any, actual: Any) -> bool:
    """Compare numbers by value, text ignoring case and spacing, and objects by expected keys."""
    if isinstance(expected, dict) and ONE_OF in expected:
        return any(matches_expected_value(choice, actual) for choice in expected[ONE_OF])
    if isinstance(expected, dict):
        return isinstance(actual, dict) and all(
            matches_expected_value(value, actual.get(key)) for key, value in expected.items()
        )
    if isinstance(expected, list | tuple):
        has_same_length = isinstance(actual, list) and len(actual) == len(expected)
        return has_same_length and all(map(matches_expected_value, expected, actual))
    if isinstance(actual, dict | list):
        return False
    if any(value is None or isinstance(value, bool) for value in (expected, actual)):
        return expected is actual
    return _normalize_scalar(expected) == _normalize_scalar(actual)


def _normalize_scalar(value: object) -> object:
    text = " ".join(unicodedata.normalize("NFC", str(value)).casefold().split())
    return Decimal(text) if isinstance(value, int | float | Decimal) or _NUMERAL(text) else text
