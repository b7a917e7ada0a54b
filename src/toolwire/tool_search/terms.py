"""Conversion of English and Bengali text and identifiers to index terms."""

from __future__ import annotations

import re
import unicodedata
from functools import lru_cache

import Stemmer  # type: ignore[import-not-found]

_STOP_WORD_TEXT = """
a about again also am an and any anything are as at be because been being both but by can could d
did do does doing don each either else for from give had has have having he hello help her here hey
hi him his how i if in into is it its just kindly know let like ll looking m may me might more most
much must my myself need no nor not of or other our ours please provide re really s shall she should
so some something such t tell than thank thanks that the their them then there these they this those
through to too us ve very want was we were what when where whether which while who whom whose why
will with would you your yours
অথবা আছে আপনার আপনি আমরা আমাকে আমাদের আমার আমি আর এ এই একটা একটি এটা এটি এবং এর ও ওই কত কর করতে করব করা
করার করি করুন করে করো কি কিন্তু কিভাবে কী কীভাবে কে কোন কোনো চাই জন্য তা তার তুমি তোমার থেকে দয়া দাও দিয়ে দেয়
না বা যদি যা যে সে সেই হবে হয় হলো
"""
_STOP_WORDS = frozenset(unicodedata.normalize("NFC", _STOP_WORD_TEXT).split())
# `\w` excludes combining marks, so it would split a word of an Indic script at each vowel sign.
_WORD = re.compile(
    r"\d+|[\u3040-\u30ff\u3400-\u9fff]|"
    r"(?:[^\W\d_\u3040-\u30ff\u3400-\u9fff]|[\u0300-\u036f\u0900-\u0963\u0980-\u09e3])+"
)
_CASE_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])(?![A-Z]s\b)")
_INVISIBLE = dict.fromkeys(map(ord, "\u00ad\u200c\u200d"))
_BENGALI_VARIANTS = str.maketrans("ীূঈঊণষৎ", "িুইউনশত", "ঁ")
# A case ending, a plural, a classifier, a verb ending or a final vowel, after two or more letters.
_BENGALI_INFLECTED = re.compile(
    "((?:[অ-হ][^অ-হ]*){2,}?)(?<!্)(?:গুল|সমুহ|দের|খানা|টা|টি|ক|য\u09bc|(?<=[া-ৌ])(?:র|তে)|ুন|ান|াও|াই|[ািেো])"
)
_MAX_WORD_LENGTH = 64


def extract_terms(text: str) -> list[str]:
    """Return the stems of the words in `text`, without stop words."""
    text = unicodedata.normalize("NFKC", text.translate(_INVISIBLE))
    return [term for word in _WORD.findall(text) for term in _analyze_word(word[:_MAX_WORD_LENGTH])]


@lru_cache(maxsize=16384)
def _analyze_word(word: str) -> tuple[str, ...]:
    if word.isdecimal():
        return ("".join(str(int(digit)) for digit in word),)
    if "\u0980" <= word[0] <= "\u09ff" and word not in _STOP_WORDS:
        word = word.translate(_BENGALI_VARIANTS)
        return _stem_bengali(word), f"={word}"  # Stems collide, so the exact form scores too.
    parts = _CASE_BOUNDARY.split(word)
    if len(parts) > 1:  # "GitHub" must match "github" too.
        parts.append(word)
    stemmer = Stemmer.Stemmer("english", 0)  # It has state, so threads cannot share one.
    return tuple(stemmer.stemWord(x) for x in map(str.casefold, parts) if x not in _STOP_WORDS)


def _stem_bengali(word: str) -> str:
    # A stem may end like a suffix, so all its forms agree only once no suffix is left.
    while match := _BENGALI_INFLECTED.fullmatch(word):
        word = match[1]
    return word


def split_identifier(name: str) -> str:
    """Return `name` with spaces between its words."""
    return _CASE_BOUNDARY.sub(" ", re.sub(r"[_.-]+", " ", name))
