"""Finds the numbers in normalized text, with their sign, unit and precision."""

from __future__ import annotations

import re
from decimal import Decimal
from itertools import pairwise

from msgspec import Struct

from toolwire.calc.currencies import CURRENCY_CODES
from toolwire.calc.numerals import FROM_SUPERSCRIPT, GROUPED, SUPERSCRIPTS
from toolwire.verification.comparison import ONE, get_last_digit_value
from toolwire.verification.number_words import find_spelled_numbers
from toolwire.verification.text import LETTER, compile_pattern, create_word_set


class Quantity(Struct, gc=False):
    """A number in a text.

    Attributes:
        text: The number as written, without its sign and unit.
        start: Where it starts, including a leading currency.
        end: Where it ends, including a trailing currency or percent sign.
        value: The absolute value.
        precision: The step to which the value may have been rounded.
        previous_word: The word or sign that precedes it.
        next_word: The word or sign that follows it.
        currency: The ISO code of its currency, or an empty string.
        is_negative: Whether it has a minus sign.
        is_percent: Whether it is a percentage.
        is_spelled: Whether it contains a word, as "2 lakh" does.
        is_identifier: Whether its context marks it as an ID, a date part or a list number.
        alternatives: The value and precision of each other reading, such as 0.18 for 18%.
    """

    text: str
    start: int
    end: int
    value: Decimal
    precision: Decimal
    previous_word: str = ""
    next_word: str = ""
    currency: str = ""
    is_negative: bool = False
    is_percent: bool = False
    is_spelled: bool = False
    is_identifier: bool = False
    alternatives: tuple[tuple[Decimal, Decimal], ...] = ()

    @property
    def signed_value(self) -> Decimal:
        return self.value.copy_negate() if self.is_negative else self.value

    @property
    def factor(self) -> Decimal:
        """The value in a product: 0.18 for 18%."""
        return self.value / 100 if self.is_percent else self.value

    @property
    def readings(self) -> tuple[tuple[Decimal, Decimal], ...]:
        return (self.value, self.precision), *self.alternatives

    def __str__(self) -> str:
        return f"{'-' * self.is_negative}{self.text}{'%' * self.is_percent}"


CURRENCY_NAMES = CURRENCY_CODES | dict.fromkeys(("pound", "pounds", "পাউন্ড"), "GBP")
COMPARISON_WORDS = create_word_set(
    "than over under above below within between exceeds exceed least most < >"
)
MEASUREMENT_UNITS = create_word_set("""mg g gm gram grams kg kgs ton tons tonne tonnes mt maund lb
lbs oz ml l litre litres liter liters mm cm m km metres meters miles ft feet inch inches yards sq
sqft wh kwh mwh w kw mw kb mb gb tb ms s p
seconds sec min mins minutes h hr hrs hour hours day days week
weeks month months year years cent cents paisa poisha points pp bps dozen dozens গ্রাম কেজি টন মণ
লিটার মিটার ফুট ইঞ্চি মিনিট ঘণ্টা দিন মাস বছর পয়সা ডজন ghonta din mash bochor""")
_APPROXIMATION_WORDS = create_word_set(
    "about around roughly approximately approx nearly almost nearest ≈ ~ প্রায় আনুমানিক pray prai"
)
_MONTHS = create_word_set("""january february march april may june july august september october
november december jan feb mar apr jun jul aug sep sept oct nov dec জানুয়ারি ফেব্রুয়ারি মার্চ এপ্রিল মে
জুন জুলাই আগস্ট সেপ্টেম্বর অক্টোবর নভেম্বর ডিসেম্বর""")
_IDENTIFIER_PREFIXES = create_word_set("""invoice order receipt ticket id no ref reference account
po sku code phone mobile tel hotline ext step item line row page chapter section article rule form
table figure option part room flat house road version v python iso utc gmt fy mushak bin tin
নং নম্বর ধাপ ধারা মূসক""")
_IDENTIFIER_SUFFIXES = create_word_set("""st nd rd th am pm decimal decimals dp significant digit
digits সাল সালে সালের তারিখ তারিখে টায় ই শে লা রা ঠা ম য় র্থ""")
_SCALE_SUFFIXES = {"m": 10**6, "b": 10**9, "l": 10**5}
_MINOR_UNITS = "cent pence paisa poisha poysa paise পয়সা পয়সার"
_SUBUNIT_RATIOS = {
    (unit, subunit): ratio
    for units, subunits, ratio in (
        ("hour hr h ঘণ্টা ঘন্টা ghonta", "minute min m মিনিট", 60),
        ("minute min মিনিট", "second sec সেকেন্ড", 60),
        ("day দিন", "hour ঘণ্টা ঘন্টা", 24),
        ("week", "day", 7),
        ("year বছর bochor", "month মাস mash", 12),
        ("feet foot ft ফুট", "inche inch in ইঞ্চি", 12),
        ("kg কেজি", "g gram গ্রাম", 1000),
        ("money", _MINOR_UNITS, 100),
    )
    for unit in create_word_set(units)
    for subunit in create_word_set(subunits)
}
_SUBUNITS = {subunit + plural for _, subunit in _SUBUNIT_RATIOS for plural in ("", "s")}
_UNITS_WITH_ALTERNATIVES = {*_SCALE_SUFFIXES, *_SUBUNITS, "/"}

_DATE_OR_CODE = r"""
      \d{4}(?:-\d\d?-|/\d\d?/)\d\d?(?:t[\d:.+z-]+)? | \d\d?(?:-\d\d?-|/\d\d?/)\d{4}      # date
    | \d\d/\d\d/\d\d
    | (?:19|20|১৯|২০)\d\d-(?:20|২০)?\d\d(?![.,]\d|\ ?[-+*/=])                            # years
    | [012০১২]?\d:\d\d(?::\d\d(?:\.\d+)?)?                                               # time
    | \d+(?:\.\d+){2,}+(?!,?\d)                                                          # version
    | (?:(?<=\+)(?<![\w)]\+)(?<![\d)]\ \+)\d{1,3}|[0০]\d+)(?:[ -]\d{3,}){1,4}(?![.,]?\d) # phone
    | 0x\w+
"""
_NUMERAL = compile_pattern(
    rf"""(?=[\d.])(?:
      (?=\d++[-/:x]|\d++\.\d++\.|[0০]|(?<=\+))(?:{_DATE_OR_CODE})(?!\d)
    | (?P<digits>
          (?P<decimal_comma>(?=[\d.]++,\d\d?+(?![.,]?\d))(?:\d{{1,3}}(?:\.\d{{3}})+|(?<!\d,)\d+),\d\d?(?![.,]?\d))
        | (?:{GROUPED}|\d{{1,3}}(?:[ '_]\d{{3}})+(?!,\d)|\d+)(?!\d)(?:\.\d+)?
        | (?<![\w.])\.\d+)
      (?:(?:e|\ ?[*x]\ ?10(?:\^|(?=[{SUPERSCRIPTS}])))
         \(?(?P<exponent>[-+]?\d{{1,4}}|[{SUPERSCRIPTS}]{{1,4}})(?!\d)(?:(?<!\d\d\d\d)\))?)?
    )"""
)
_CURRENCY_SPELLINGS = sorted(CURRENCY_NAMES, key=len, reverse=True)
# The prefix pattern is matched against reversed text, because a regex cannot run backwards.
_REVERSED_PREFIX = compile_pattern(
    rf"""(?:\ ?(?P<currency>{"|".join(re.escape(each[::-1]) for each in _CURRENCY_SPELLINGS)})
            (?:su|(?<!{LETTER})|(?!{LETTER}|\ ?\d)))?
        (?P<sign>-(?![\w)%-]))?
        [ {{"]*\.?(?P<word>{LETTER}+|[^\n])?"""
).match
_SUFFIX = compile_pattern(
    rf"""(?P<unit>
          \ ?(?P<percent>%|percent(?!age)|per\ cent|শতাংশ)
        | \ ?(?:(?:us|bangladeshi|indian|মার্কিন)\ )?
          (?P<currency>{"|".join(re.escape(e) for e in _CURRENCY_SPELLINGS if e[-1] != ".")})
          (?:র|য়|ের|ে|r)?(?!{LETTER}|\d)
        | /[-=](?!\d)
        )?[ -]*(?P<word>{LETTER}+|.?)"""
).match
_LIST_MARKER = re.compile(r"[.)।:] +\S|\.? \|").match
_SUBUNIT_GAP = compile_pattern(rf"\ ?(?:{LETTER}+,?\ ){{0,2}}(?:,\ )?").fullmatch
_RANGE_GAP = compile_pattern(r"\ ?(?:-|to|থেকে)\ ?").fullmatch
_MIXED_FRACTION = re.compile(r"(?:(\d{1,9}) )?(\d{1,15})/(\d{1,15})(?![.,/]?\d)").match
_CONTEXT_LENGTH = 24
_EXACT = Decimal("1e-9")
"""The precision of a number whose fraction follows it."""


def find_quantities(text: str) -> list[Quantity]:
    """Return the numbers in normalized `text`, except dates, times, phones and versions."""
    quantities = [_parse_numeral(match) for match in _NUMERAL.finditer(text) if match["digits"]]
    if spelled_numbers := list(find_spelled_numbers(text)):
        quantities = _merge_spelled_numbers(quantities, spelled_numbers, text)
    previous_end = 0
    for quantity in quantities:
        _read_context(quantity, text, previous_end)
        previous_end = quantity.end
    has_subunit = any(each.next_word in _SUBUNITS for each in quantities)
    return _merge_subunits(quantities, text) if has_subunit else quantities


def _parse_numeral(match: re.Match[str]) -> Quantity:
    digits = match["digits"]
    if digits.isdecimal():
        value, precision = Decimal(digits), ONE
    else:
        if match["decimal_comma"]:
            digits = digits.replace(".", "").replace(",", ".")
        value = Decimal(digits.replace(",", "").replace(" ", "").replace("'", ""))
        precision = ONE.scaleb(-len(digits.partition(".")[2])) if "." in digits else ONE
    if exponent_text := match["exponent"]:
        exponent_text = exponent_text.translate(FROM_SUPERSCRIPT)
        exponent = int(exponent_text) if exponent_text.lstrip("+-").isdecimal() else 0
        value, precision = value.scaleb(exponent), precision.scaleb(exponent)
    return Quantity(match[0], match.start(), match.end(), value, precision)


def _merge_spelled_numbers(
    numerals: list[Quantity], spelled_numbers: list[tuple[Decimal, int, int]], text: str
) -> list[Quantity]:
    """Replace the numerals inside each spelled number with that number."""
    by_start = {numeral.start: numeral for numeral in numerals}
    for value, start, end in spelled_numbers:
        inner = [by_start.pop(index) for index in range(start, end) if index in by_start]
        precision = get_last_digit_value(value) if value >= 1000 or value % 1 else ONE
        quantity = Quantity(text[start:end], start, end, value, precision, is_spelled=True)
        if len(inner) == 1 and inner[0].value:
            # "7.5 million" is rounded, and the calculation may have been in millions.
            quantity.precision = inner[0].precision * value / inner[0].value
            quantity.alternatives = ((inner[0].value, inner[0].precision),)
        by_start[start] = quantity
    quantities = [by_start[start] for start in sorted(by_start)]
    for low, high in pairwise(quantities):
        if high.alternatives and not low.is_spelled and _RANGE_GAP(text, low.end, high.start):
            scale = high.value / high.alternatives[0][0]  # 2.64-3.30 lakh
            low.alternatives = ((low.value * scale, low.precision * scale),)
    return quantities


def _read_context(quantity: Quantity, text: str, previous_end: int) -> None:
    start, end = quantity.start, quantity.end
    reversed_prefix = text[max(0, start - _CONTEXT_LENGTH) : start][::-1]
    prefix, suffix = _REVERSED_PREFIX(reversed_prefix), _SUFFIX(text, end)
    assert prefix and suffix  # Both patterns match the empty string.
    prefix_currency, sign, word = prefix.groups("")
    unit, percent, currency, quantity.next_word = suffix.groups("")
    word = quantity.previous_word = word[::-1]
    quantity.is_negative = bool(sign) or word == "negative"
    if unit:
        quantity.end, quantity.is_percent = end + len(unit), bool(percent)
        quantity.currency = CURRENCY_NAMES.get(currency, "")
        if currency == "¢":
            quantity.next_word = "cents"
    if prefix_currency and start - prefix.end("currency") >= previous_end:
        quantity.start -= prefix.end("currency")
        if not percent:
            quantity.currency = quantity.currency or CURRENCY_NAMES[prefix_currency[::-1]]
    if word in _APPROXIMATION_WORDS or word in COMPARISON_WORDS:
        # "About 4,200" is rounded to hundreds, and "over 4,000" is truncated to thousands.
        step = max(quantity.precision, get_last_digit_value(quantity.value))
        if quantity.precision >= 1:
            quantity.precision = step * 2 if word in COMPARISON_WORDS else step
    if percent or quantity.next_word in _UNITS_WITH_ALTERNATIVES or quantity.next_word.isdecimal():
        _add_alternatives(quantity, text)
    if not (quantity.currency or percent or quantity.is_spelled or "," in quantity.text):
        quantity.is_identifier = _is_identifier(quantity, text, reversed_prefix)


def _add_alternatives(quantity: Quantity, text: str) -> None:
    value, precision, unit = quantity.value, quantity.precision, quantity.next_word
    if quantity.is_percent:
        rate, rate_precision = value / 100, precision / 100
        factors = (rate, 1 + rate, abs(1 - rate))
        quantity.alternatives += tuple((factor, rate_precision) for factor in factors)
    elif scale := _SCALE_SUFFIXES.get(unit):
        quantity.alternatives += ((value * scale, precision * scale),)
    elif ("money", unit.rstrip("s")) in _SUBUNIT_RATIOS:
        quantity.alternatives += ((value / 100, precision / 100),)
    elif (unit == "/" or unit.isdecimal()) and (fraction := _MIXED_FRACTION(text, quantity.start)):
        whole, numerator, denominator = (Decimal(part or 0) for part in fraction.groups())
        if numerator < denominator or numerator % denominator:
            total = whole + numerator / denominator
            quantity.alternatives += ((total, total.scaleb(-14)),)
            quantity.precision = _EXACT if whole else precision


def _is_identifier(quantity: Quantity, text: str, reversed_prefix: str) -> bool:
    value, word = quantity.value, quantity.previous_word
    if quantity.next_word in _IDENTIFIER_SUFFIXES and value < 2200:
        return True
    if not quantity.text.isdecimal():
        return word in ("version", "v", "python", "section", "mushak", "মূসক")
    if value < 100 and _LIST_MARKER(text, quantity.end):
        line_prefix = reversed_prefix.partition("\n")[0]
        if not line_prefix.strip(" *#(-|"):
            return True
    if (value <= 31 or 1900 <= value <= 2100) and not _MONTHS.isdisjoint(
        (word, quantity.next_word)
    ):
        return True
    character = reversed_prefix[:1]
    return (
        (word in _IDENTIFIER_PREFIXES and (reversed_prefix[:2] != " ." or word in ("no", "ref")))
        or (character.isalpha() and word != "x")
        or character == "#"
        or (character in ("-", "_") and reversed_prefix[1:2].isalpha())
        or (len(quantity.text) > 1 and not int(quantity.text[0]))
    )


def _merge_subunits(quantities: list[Quantity], text: str) -> list[Quantity]:
    """Read "1,250 taka 50 paisa" as one number, and add "2 hours 30 minutes" as an alternative."""
    merged = quantities[:1]
    for first, second in pairwise(quantities):
        unit = "money" if first.currency else first.next_word.rstrip("s")
        ratio = _SUBUNIT_RATIOS.get((unit, second.next_word.rstrip("s")))
        if ratio and _SUBUNIT_GAP(text, first.end, second.start):
            total, precision = first.value * ratio + second.value, second.precision
            if first.currency:
                first.text = text[first.start : second.end + 1 + len(second.next_word)]
                first.value, first.precision = total / ratio, precision / ratio
                first.end, first.alternatives = first.start + len(first.text), ()
                continue
            first.alternatives += ((total, precision), (total / ratio, precision / ratio))
            first.precision = _EXACT
        merged.append(second)
    return merged
