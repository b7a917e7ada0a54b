"""Normalizes the notation of an expression before it is tokenized."""

from __future__ import annotations

import re
import unicodedata
from typing import NamedTuple

from toolwire.calc.ambiguities import CURRENCY_PATTERN, check_ambiguities
from toolwire.calc.commas import mark_argument_separators
from toolwire.calc.dates import reject_dates
from toolwire.calc.exact import Exact
from toolwire.calc.numerals import PLAIN_SIGNS

# The ambiguity rules distinguish these signs from their ASCII equivalents.
_TYPESET_SIGNS = {
    **{code: "×" if plain == ord("*") else chr(plain) for code, plain in PLAIN_SIGNS.items()},
    **{ord(sign): sign for sign in "÷–"},
    **{ord(sign): "°" for sign in "º˚"},
}
_has_latex = re.compile(r"[\\{\f\t\r\x08]|\A\s*\$.*\$\s*\Z", re.DOTALL).search
_LATEX_TIMES = re.compile(r"(?:\\{1,2}(?:times|cdot)|\times)(?![a-z])")
_WHOLE_PART = r"(?<![\d.,^/])(?<!\d )(\d++(?:,\d++)*+)"
_VULGAR_FRACTION = re.compile(rf"(?:{_WHOLE_PART} ?|(?<![\d.])(?<![\d.] ))([¼-¾⅐-⅞])")
_MIXED_NUMBER = re.compile(rf"{_WHOLE_PART} (\d\d?)/(\d{{1,3}})(?![\d/^e]|[.,]\d|\*\*)")
_PERCENT_BEFORE_AMOUNT = re.compile(
    rf"%(?:(?<=\d%) ?(?=[(\[{{])| ?(?={CURRENCY_PATTERN} ?[\d.(]))", re.IGNORECASE
)
_has_unspaced_comma = re.compile(r",(?<=[\d.],)[\d.]").search
_WORK_PER_ADDED_CHARACTER = 2
_has_letter = re.compile(r"[a-z]").search


class NormalizedExpression(NamedTuple):
    """An expression that is ready to be tokenized."""

    text: str
    display_text: str
    """The text that error messages quote. Its indexes correspond to those of `text`."""
    notes: list[str]


def normalize_expression(expression: str, arithmetic: Exact) -> NormalizedExpression:
    """Convert `expression` to lower-case plain notation.

    Args:
        expression: The text as it was written.
        arithmetic: The backend that is charged for the work.

    Returns:
        The normalized expression, with notes on how it was interpreted.

    Raises:
        CalculationError: `expression` is ambiguous, or contains a date or a time.
    """
    if _has_latex(expression):
        from toolwire.calc.latex import convert_latex

        expression = convert_latex(_LATEX_TIMES.sub("×", expression))
    text = expression
    if not text.isascii():
        text = _VULGAR_FRACTION.sub(_expand_vulgar_fraction, text.translate(_TYPESET_SIGNS))
    if "/" in text:
        text = _MIXED_NUMBER.sub(_expand_mixed_number, text)
    arithmetic.charge_work(max(0, len(text) - len(expression)) * _WORK_PER_ADDED_CHARACTER)
    display_text = expression if len(text) == len(expression) else text
    text = text.rstrip().rstrip("=? \t\n")
    notes = reject_dates(text) + check_ambiguities(text, arithmetic)
    if "%" in text and _PERCENT_BEFORE_AMOUNT.search(text):
        text = display_text = _PERCENT_BEFORE_AMOUNT.sub("% of ", text)
        notes.append("the % is a percentage of the amount after it; for a remainder write mod")
    text = (text if text.isascii() else text.translate(PLAIN_SIGNS)).lower()
    if "," in text and "(" in text and _has_unspaced_comma(text) and _has_letter(text):
        text = mark_argument_separators(text, arithmetic)
    return NormalizedExpression(text, display_text, notes)


def _expand_vulgar_fraction(match: re.Match[str]) -> str:
    fraction = unicodedata.normalize("NFKC", match[2]).replace("⁄", "/")
    return f"({match[1]} + {fraction})" if match[1] else f"({fraction})"


def _expand_mixed_number(match: re.Match[str]) -> str:
    whole, numerator, denominator = match.groups()
    is_proper = int(numerator) < int(denominator)
    return f"({whole} + {numerator}/{denominator})" if is_proper else match[0]
