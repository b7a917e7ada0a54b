"""Number notation: digit groups, scale words, currencies and Unicode variants of signs."""

from __future__ import annotations

import re
from decimal import Decimal

from toolwire.calc.currencies import CURRENCY_CODES
from toolwire.calc.exact import MAX_DIGITS, CalculationError, Exact, Value, check_magnitude

SCALES = {
    word: 10**exponent
    for exponent, words in {
        2: "hundred শত শ শো",
        3: "thousand k হাজার",
        5: "lakh lakhs lac lacs লাখ লক্ষ",
        6: "million millions mn মিলিয়ন মিলি\u09dfন",
        7: "crore crores cr কোটি",
        9: "billion billions bn বিলিয়ন বিলি\u09dfন",
        12: "trillion",
        15: "quadrillion",
        18: "quintillion",
    }.items()
    for word in words.split()
}

CURRENCY_WORDS = tuple(
    spelling for spelling in CURRENCY_CODES if len(spelling) > 1 and not spelling.endswith(".")
)
# Signs that have no code are accepted too: ¤, ฿ and Unicode's Currency Symbols block.
CURRENCY_SIGNS = "".join(
    sorted(
        {spelling for spelling in CURRENCY_CODES if len(spelling) == 1}
        | {*"¤฿", *map(chr, range(0x20A0, 0x20C1))}
    )
)

# The mapping preserves length, so an error's index also applies to the original text.
PLAIN_SIGNS = {
    **{fullwidth: fullwidth - 0xFEE0 for fullwidth in range(0xFF01, 0xFF5F)},
    **{
        ord(sign): ord(plain)
        for plain, signs in {
            "*": "×·⋅∙∗✕✖",
            "/": "÷∕⁄➗",
            "-": "−–‐‑➖",
            "+": "➕",
            " ": "\u00a0\u2007\u2009\u202f",
            "\t": "\u200b\u200e\u200f\ufeff\ufe0f",
            "'": "’٬",
            ".": "٫",
            "%": "٪",
        }.items()
        for sign in signs
    },
}

SUPERSCRIPTS = "⁰¹²³⁴⁵⁶⁷⁸⁹⁻"
FROM_SUPERSCRIPT = str.maketrans(SUPERSCRIPTS, "0123456789-")

GROUPED = r"(?![0০])(?:\d{1,3}(?:,\d{3})+|\d{1,2}(?:,\d\d)+,\d{3})"
"""An integer with Western or lakh commas."""

_NUMBER = re.compile(rf"(?:{GROUPED}|\d*)(?:\.\d*)?(?:e[-+]?\d+)?")
_GROUP_SEPARATORS = str.maketrans(" '", ",,")
is_number = _NUMBER.fullmatch


def parse_number(token: str, arithmetic: Exact) -> Value:
    """Parse a numeral in any script.

    Args:
        token: The numeral, which may have digit groups and an exponent.
        arithmetic: The backend that is charged for the work.

    Returns:
        The value of `token`.

    Raises:
        CalculationError: `token` is malformed or exceeds `MAX_DIGITS`.
    """
    if " " in token or "'" in token or "_" in token:
        normalized = token.translate(_GROUP_SEPARATORS).replace("_", "")
    else:
        normalized = token
    if not is_number(normalized):
        raise CalculationError(_describe_invalid_number(token))
    digits, _, exponent = normalized.replace(",", "").partition("e")
    integer_part, _, decimals = digits.partition(".")
    if not exponent and len(digits) < 100:
        return int(integer_part + decimals), 10 ** len(decimals)
    if len(digits) > MAX_DIGITS or len(exponent) > 20:
        raise CalculationError(f"Number too large: the limit is {MAX_DIGITS:,} digits")
    shift = int(exponent or 0) - len(decimals)
    check_magnitude(int(exponent or 0) * 3.3219)
    arithmetic.charge_quadratic_work(3 * len(digits) + abs(shift))
    # int() rejects a string of more than 4,300 digits.
    numerator = int(Decimal(integer_part + decimals))
    return arithmetic.multiply((numerator, 1), (10 ** max(shift, 0), 10 ** max(-shift, 0)))


def _describe_invalid_number(token: str) -> str:
    if len(token) > 40:
        return "Write each number with one decimal point at most, and no digit groups"
    if " " in token:
        return f"Put an operator between the numbers in '{token}', or remove the space"
    if token.count(",") == 1 and "." not in token.partition(",")[2]:
        decimal_form, integer_form = (
            token.replace(".", "").replace(",", "."),
            token.replace(",", ""),
        )
        alternative = "" if "." in token else f", or no comma, {integer_form}"
        return (
            f"The comma in '{token}' is ambiguous. "
            f"Write a decimal point, {decimal_form}{alternative}"
        )
    return f"'{token}' is not a number. Write it with one decimal point at most, and no commas"
