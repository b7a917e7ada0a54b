"""Splits an expression into tokens, and defines the token classes of the grammar."""

from __future__ import annotations

import re
from itertools import islice

from toolwire.calc.currencies import CURRENCY_CODES
from toolwire.calc.functions import CONSTANTS, FUNCTIONS
from toolwire.calc.numerals import CURRENCY_SIGNS, SUPERSCRIPTS

END = ""
CLOSING_BRACKETS = {"(": ")", "[": "]", "{": "}"}
CURRENCIES = {*CURRENCY_SIGNS, *CURRENCY_CODES}
AMOUNT_TERMINATOR = "/-"
ROOT_PHRASES = {"square root of": "sqrt", "cube root of": "cbrt"}
PLUS = {"+", "plus", "যোগ"}
MINUS = {"-", "minus", "বিয়োগ", "বি\u09dfোগ"}
MULTIPLY = {"*", "x", "of", "times", "multiplied by", "গুণ", "গুন"}
DIVIDE = {"/", "divided by", "ভাগ"}
REMAINDER = {"%", "% ", "mod", "modulo"}
POWER = {"^", "**", "to the power of"}
PERCENT = {"%", "percent", "per cent", "শতাংশ"}
DEGREES = {"°", "deg", "degree", "degrees", "ডিগ্রি"}
RADIANS = {"rad", "radian", "radians"}
NAMED_POWERS = {"squared": (2, 1), "cubed": (3, 1)}
MODULE_PREFIXES = {"math.", "np."}
OPERAND_START = {*CLOSING_BRACKETS, *FUNCTIONS, *CONSTANTS, *ROOT_PHRASES, *MODULE_PREFIXES}
OPERAND_START -= {"mod"}
PRODUCT_END = {*PLUS, *MINUS, *CLOSING_BRACKETS.values(), ",", ";", END}
OPERAND_END = PRODUCT_END | MULTIPLY | DIVIDE

_TOKEN = re.compile(
    rf"""\s*+(
      [-+()]
    | (?!0x[\da-f])\.?\d[\d.]*+(?:[, '_]\d[\d.]*+)*+(?:e[-+]?\d+)?
    | /-(?=\s*+(?:[+*=)]|-\s|-[^/]{{1,40}}/-(?![\d(.])|$))
    | \*\*? | //? | (?<=\s)%\s(?=[-+][\d(.]) | !+ | [{SUPERSCRIPTS}]+
    | (?:multiplied|divided)\ by | to\ the\ power\ of | (?:square|cube)\ root\ of | per\ cent
    | (?:math|np|tk|rs)\. | log(?:10|2)(?![\d.]) | log_\d++(?:\.\d++)?
    | (?:log|ln|exp|root|a?(?:sin|cos|tan))\d++(?=\ ?\()
    | 0x\w+ | [a-z]+ | [\u0980-\u09e3]+ | \S
    )""",
    re.VERBOSE,
)
tokenize_expression = _TOKEN.findall


def _build_plain_pattern(digit_groups: str, call_tokens: str) -> str:
    # Each lookahead excludes what `ambiguities` or `dates` would match.
    return rf"""(?:
      [ +)]*+ (?:
        (?:[1-9][0-9]*+{digit_groups}|0)(?:\.[0-9]++)?+(?![0-9.]|\ [0-9])
      | \*(?!\*\*) {call_tokens}
      | /(?![-/]|\ *+[0-9.,]++[/%])
      | -(?![0-9.,]++[-%]|\ *+(?:[-+*/),]|\Z))
      | \((?!\ *+[0-9.,]++\ *+\))
      | %(?<=[0-9]%)(?=\)|\Z|\ [-+*/]\ ) | \^(?<!10\^)(?!1/)
      )
    )++[ )]*+"""


# Digit groups inside a function call could be separate arguments, so the two are not combined.
is_plain_expression = re.compile(
    _build_plain_pattern("(?:,[0-9]++)*+", "")
    + "|"
    + _build_plain_pattern("", r"| ,\  | (?<![0-9])(?:round|sqrt|abs|min|max|floor|ceil)\("),
    re.VERBOSE,
).fullmatch
"""Matches ASCII arithmetic that needs no normalization and that no ambiguity rule applies to."""


def tokenize_plain_expression(text: str) -> list[str]:
    """Return the tokens of a `text` that `is_plain_expression` matches, without a regex."""
    text = text.replace("**", "^").replace("*", " * ").replace("/", " / ").replace("^", " ^ ")
    text = text.replace("+", " + ").replace("-", " - ").replace("%", " % ")
    return text.replace("(", " ( ").replace(")", " ) ").replace(", ", " , ").split()


def find_token_offset(text: str, token_index: int) -> int | None:
    """Return the offset in `text` of the token at `token_index`, or None past the last token."""
    match = next(islice(_TOKEN.finditer(text), token_index, None), None)
    return match.start(1) if match else None


def is_numeral(token: str) -> bool:
    """Return whether `token` is a decimal number, well-formed or not."""
    return token.removeprefix(".")[:1].isdecimal() and not token.startswith("0x")


def starts_operand(token: str) -> bool:
    """Return whether `token` can be the first token of an unsigned operand."""
    return is_numeral(token) or token in OPERAND_START or token in CURRENCIES
