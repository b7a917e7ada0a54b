"""Normalizes text so that the rules see one spelling of each sign."""

from __future__ import annotations

import re
import unicodedata

from toolwire.calc.latex import convert_latex
from toolwire.calc.numerals import CURRENCY_SIGNS, PLAIN_SIGNS

LETTER = r"[a-z\u0980-\u09e3]"

_PLAIN_SIGNS = {chr(sign): chr(plain) for sign, plain in PLAIN_SIGNS.items()}
_TYPESET_SIGN = re.compile(f"[{''.join(_PLAIN_SIGNS)}]")
_CODE_OR_URL = re.compile(
    r"```(?!text|plain|txt|math|latex|json|csv|markdown|md)[a-z][^`]*+(?:`(?!``)[^`]*+)*+(?:```)?"
    r"|://[^\s)]+|@[a-z][\w.-]+"
)
_POWER_OPERATOR = re.compile(r"\*\*(?:(?<=[\d)]\*\*)(?=[\d(])|(?<=[\d)] \*\*) (?=[\d(]))")
_SIGN_AFTER_CURRENCY = re.compile(rf"([{CURRENCY_SIGNS}]) ?-(?=\d)")
_SENTENCE_END = re.compile(r"[\n।;!?]|(?<!tk)(?<!rs)\. ")
_SENTENCE_RADIUS = 160

MINOR_UNIT = re.compile(r"(?i)(?<![a-z])cents?\b|pais[ae]|poisha|minor|smallest")
FINAL_ANSWER_MARKER = re.compile(r"(?:answer(?: is)?|#{4}|উত্তর(?: হলো)?)[\s:=]*-?\Z").search
"""Matches the text before a figure that is announced as the answer."""


def normalize_text(text: str, *, keep_code: bool = False) -> str:
    """Return `text` in lower case, without LaTeX or emphasis. Code and URLs go unless kept."""
    if "\\" in text or "{,}" in text:
        text = convert_latex(text)
    if not text.isascii():
        text = _TYPESET_SIGN.sub(lambda sign: _PLAIN_SIGNS[sign[0]], text)
        text = unicodedata.normalize("NFC", text)
    text = text.lower()
    if not keep_code and ("```" in text or "://" in text or "@" in text):
        text = _CODE_OR_URL.sub(" ", text)
    if "**" in text:
        text = _POWER_OPERATOR.sub("^", text).replace("**", "")
    if "-" in text:
        text = _SIGN_AFTER_CURRENCY.sub(r"-\1", text)
    return text.replace("`", "").replace("$$", "\n").replace("\r", "")


def compile_pattern(pattern: str) -> re.Pattern[str]:
    """Compile a verbose pattern in the Unicode normal form of `normalize_text`."""
    return re.compile(unicodedata.normalize("NFC", pattern), re.VERBOSE)


def compile_keywords(keywords: str) -> re.Pattern[str]:
    """Compile a pattern for whole `keywords`, in which `*` is any suffix and `_` is a space."""
    choices = "|".join(keywords.split()).replace("*", f"{LETTER}*").replace("_", r"\ ")
    return compile_pattern(f"(?<!{LETTER})(?:{choices})(?!{LETTER})")


def create_word_set(words: str) -> frozenset[str]:
    """Return the space-separated `words` in the Unicode normal form of `normalize_text`."""
    return frozenset(unicodedata.normalize("NFC", words).split())


def get_sentence_parts(text: str, start: int, end: int) -> tuple[str, str]:
    """Return the parts of the sentence that precede and follow `text[start:end]`."""
    before = _SENTENCE_END.split(text[max(0, start - _SENTENCE_RADIUS) : start])[-1]
    return before, _SENTENCE_END.split(text[end : end + _SENTENCE_RADIUS], maxsplit=1)[0]
