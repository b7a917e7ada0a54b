"""Parses numbers spelled in English or Bengali, wholly or in part, as in 2 lakh 50 thousand."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator
from decimal import Decimal
from functools import lru_cache

from toolwire.calc.numerals import GROUPED, SCALES
from toolwire.verification.text import LETTER

_ENGLISH_UNITS = """zero one two three four five six seven eight nine ten eleven twelve thirteen
fourteen fifteen sixteen seventeen eighteen nineteen"""
_ENGLISH_TENS = ("twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety")
_BENGALI_NUMBERS = """শূন্য এক দুই/দু তিন চার পাঁচ ছয়/ছ সাত আট নয়
দশ এগারো বারো তেরো চৌদ্দ/চোদ্দ পনেরো ষোলো সতেরো আঠারো/আঠেরো উনিশ
বিশ/কুড়ি একুশ বাইশ তেইশ চব্বিশ পঁচিশ ছাব্বিশ সাতাশ/সাতাইশ আটাশ/আঠাশ/আটাইশ ঊনত্রিশ
ত্রিশ/তিরিশ একত্রিশ বত্রিশ তেত্রিশ চৌত্রিশ পঁয়ত্রিশ ছত্রিশ সাঁইত্রিশ আটত্রিশ ঊনচল্লিশ
চল্লিশ একচল্লিশ বিয়াল্লিশ/বেয়াল্লিশ তেতাল্লিশ চুয়াল্লিশ পঁয়তাল্লিশ ছেচল্লিশ/ছিচল্লিশ সাতচল্লিশ
আটচল্লিশ ঊনপঞ্চাশ
পঞ্চাশ একান্ন বাহান্ন/বায়ান্ন তিপ্পান্ন/তেপ্পান্ন চুয়ান্ন পঞ্চান্ন ছাপ্পান্ন সাতান্ন আটান্ন ঊনষাট
ষাট একষট্টি বাষট্টি তেষট্টি চৌষট্টি পঁয়ষট্টি ছেষট্টি সাতষট্টি আটষট্টি ঊনসত্তর
সত্তর একাত্তর বাহাত্তর তিয়াত্তর/তেহাত্তর চুয়াত্তর পঁচাত্তর ছিয়াত্তর সাতাত্তর আটাত্তর ঊনআশি/ঊনাশি
আশি একাশি বিরাশি তিরাশি চুরাশি পঁচাশি ছিয়াশি সাতাশি আটাশি/অষ্টাশি/অষ্টআশি ঊননব্বই
নব্বই একানব্বই বিরানব্বই তিরানব্বই চুরানব্বই পঁচানব্বই ছিয়ানব্বই সাতানব্বই আটানব্বই নিরানব্বই"""
_LATIN_COUNTS = {
    "ek": "1",
    "der": "1.5",
    "dui": "2",
    "arai": "2.5",
    "tin": "3",
    "char": "4",
    "pach": "5",
    "panch": "5",
    "choy": "6",
    "sat": "7",
    "aat": "8",
    "noy": "9",
    "dosh": "10",
    "bish": "20",
}
"""Bengali in Latin letters. These are also English words, so they count only before a scale."""
_SPELLING_VARIANTS = str.maketrans("ীূঊণষ", "িুউনশ", "ঁো")
_MAX_PHRASE_WORDS = 40


@lru_cache(maxsize=4096)
def _fold_spelling(word: str) -> str:
    """Merge the letters that Bengali spelling varies freely, as in পনের and পনেরো."""
    if word.isascii():
        return word
    folded = unicodedata.normalize("NFC", word).replace("ব্বুই", "ব্বই")
    return folded.translate(_SPELLING_VARIANTS)


def _index_words(values: dict[str, int | str]) -> dict[str, Decimal]:
    return {_fold_spelling(word): Decimal(value) for word, value in values.items()}


_BENGALI_VALUES = {
    word: value
    for value, spellings in enumerate(_BENGALI_NUMBERS.split())
    for word in spellings.split("/")
}
_VALUES = _index_words(
    {
        **{word: value for value, word in enumerate(_ENGLISH_UNITS.split())},
        **{word: value * 10 for value, word in enumerate(_ENGLISH_TENS, 2)},
        **{
            word + hundred: value * 100
            for word, value in (*_BENGALI_VALUES.items(), ("ন", 9))
            for hundred in ("শ", "শত")
            if 0 < value < 20
        },
        **_BENGALI_VALUES,
        **_LATIN_COUNTS,
        "tenth": "0.1",
        "half": "0.5",
        "দেড়": "1.5",
        "আড়াই": "2.5",
        "দেড়শ": 150,
        "আড়াইশ": 250,
    }
)
_SCALES = _index_words(
    {
        **SCALES,
        **dict.fromkeys(("হাজারের", "hajar", "hazar", "grand"), 10**3),
        **dict.fromkeys(("লাখের", "লক্ষের", "lokkho"), 10**5),
        **dict.fromkeys(("কোটির", "koti"), 10**7),
        "sho": 100,
        "dozen": 12,
    }
)
_OFFSETS = _index_words(
    {
        **dict.fromkeys(("সাড়ে", "sare"), "0.5"),
        **dict.fromkeys(("সোয়া", "সওয়া", "sowa"), "0.25"),
        **dict.fromkeys(("পৌনে", "poune"), "-0.25"),
    }
)
"""Each is added to the count that follows it: সাড়ে ৩ লাখ is 3.5 lakh."""
_NUMBER_WORDS = {*_VALUES, *_SCALES, *_OFFSETS}
_DECIMAL_POINTS = ("point", _fold_spelling("দশমিক"))
_WORD = re.compile(f"{LETTER}+")
_SIMPLE_FRACTION = r"(?<![/.,])(?:[1১]/[2-48২-৪৮]|[3৩]/[4৪])(?= )"
_TOKEN = re.compile(rf"{LETTER}+|{_SIMPLE_FRACTION}|(?:{GROUPED}|\d+)(?:\.\d+)?")


def find_spelled_numbers(text: str) -> Iterator[tuple[Decimal, int, int]]:
    """Yield the value, start and end of each number in normalized `text` that contains a word."""
    line_start = 0
    for line in text.split("\n"):
        if not _NUMBER_WORDS.isdisjoint(map(_fold_spelling, _WORD.findall(line))):
            yield from _scan_line(text, line_start, line_start + len(line))
        line_start += len(line) + 1


def _scan_line(text: str, line_start: int, line_end: int) -> Iterator[tuple[Decimal, int, int]]:
    words: list[str] = []
    start = end = 0
    for token in _TOKEN.finditer(text, line_start, line_end):
        word = _fold_spelling(token[0])
        if not (word in _NUMBER_WORDS or word[0].isdecimal() or word in _DECIMAL_POINTS):
            continue
        if word == "half" and words and text.endswith(" and a ", 0, token.start()):
            words, end = [*words, word], token.end()
            continue
        if words and not _continues_phrase(words, word, text[end : token.start()]):
            yield from _evaluate_phrase(words, start, end)
            words = []
        if word == "grand" and text.startswith(" total", token.end()):
            continue
        if not words and word in _SCALES and text.endswith(" a ", 0, token.start()):
            start, words = token.start(), ["one"]
        if words or word not in _DECIMAL_POINTS:
            start, end = start if words else token.start(), token.end()
            words.append("point" if word in _DECIMAL_POINTS else word)
    yield from _evaluate_phrase(words, start, end)


def _continues_phrase(words: list[str], word: str, gap: str) -> bool:
    previous = words[-1]
    if len(words) >= _MAX_PHRASE_WORDS:
        return False
    if previous in _OFFSETS:
        return gap == " " and word not in _OFFSETS and word not in _DECIMAL_POINTS
    if previous in _SCALES:
        return _continues_scale(_SCALES[previous], word, gap)
    if gap not in (" ", "-", ""):
        return False
    if word in _SCALES or (word in _DECIMAL_POINTS and previous in _VALUES):
        return previous != "point"
    if word not in _VALUES or word == "half" or previous[0].isdecimal():
        return False
    if "point" in words:
        return _VALUES[word] < 10
    return _VALUES[word] < (100 if _VALUES[previous] >= 100 else 10 * (previous in _ENGLISH_TENS))


def _continues_scale(scale: Decimal, word: str, gap: str) -> bool:
    if word in _SCALES:
        return gap == " "
    # In "5 million, 3 of them", the numeral after the comma starts another number.
    is_joined = gap in (" ", "-") or (gap in (" and ", ", ", ", and ") and word in _VALUES)
    return is_joined and (word in _DECIMAL_POINTS or word in _OFFSETS or _get_value(word) < scale)


def _get_value(word: str) -> Decimal:
    if word in _VALUES:
        return _VALUES[word]
    numerator, _, denominator = word.replace(",", "").partition("/")
    return Decimal(numerator) / Decimal(denominator) if denominator else Decimal(numerator)


def _evaluate_phrase(words: list[str], start: int, end: int) -> Iterator[tuple[Decimal, int, int]]:
    # A bare scale word is an idiom, or follows a count in an unknown spelling.
    if _NUMBER_WORDS.isdisjoint(words) or words[0] in _SCALES:
        return
    if words[-1] in _OFFSETS or words[-1] in _LATIN_COUNTS:
        return
    terms: list[Decimal] = []
    digit_weight, offset = None, Decimal(0)
    for word in words:
        if word == "point":
            digit_weight = Decimal(1)
        elif word in _SCALES:
            # A scale multiplies the smaller terms before it: two hundred five thousand.
            count = Decimal(0)
            while terms and (not count or terms[-1] < _SCALES[word]):
                count += terms.pop()
            terms.append((count or 1 + offset) * _SCALES[word])
            digit_weight = None
        elif word not in _OFFSETS:
            digit_weight = digit_weight and digit_weight / 10
            offset_unit = 100 if _VALUES.get(word, 0) >= 100 else 1
            terms.append(_get_value(word) * (digit_weight or 1) + offset * offset_unit)
        offset = _OFFSETS.get(word, Decimal(0))
    yield sum(terms, Decimal(0)), start, end
