"""Rule: an amount in words disagrees with its digits."""

from __future__ import annotations

from collections.abc import Iterator

from toolwire.verification.answer import Answer
from toolwire.verification.comparison import format_number
from toolwire.verification.doubt import Doubt
from toolwire.verification.quantities import CURRENCY_NAMES, Quantity
from toolwire.verification.text import LETTER, compile_keywords, compile_pattern, create_word_set

_IN_WORDS = compile_keywords("in_words words কথায় kothay")
_CURRENCY = "|".join(name for name in CURRENCY_NAMES if name.isalpha())
_FILLER = rf"(?:[ *_\"/=-]|(?:{_CURRENCY}|us|bangladeshi|only|মাত্র|টাকা)(?!{LETTER}))*"
_RESTATEMENT = compile_pattern(
    rf"{_FILLER}(?:\(|—|,?\ ?(?:i\.e\.|(?<=,\ )or|that\ is|অর্থাৎ|mane|মানে),?){_FILLER}"
).fullmatch
_PHRASE_END = compile_pattern(rf"{_FILLER}(?:[().।\n|,;—]|\Z)").match
_PHRASE_PREFIXES = create_word_set(
    f"{_CURRENCY.replace('|', ' ')} ( : — , | * = words কথায় অর্থাৎ is of মোট টাকা মাত্র"
)
_CHEQUE_SUFFIX = compile_pattern(r"\ (?:only|মাত্র)").match
_LABEL_DISTANCE = 40
_MIN_AMOUNT = 100


def check_amounts_in_words(answer: Answer) -> Iterator[Doubt]:
    """Yield each spelled amount that restates a numeral with another value."""
    for index, spelled in enumerate(answer.quantities):
        if not spelled.is_spelled or spelled.value < _MIN_AMOUNT or not _is_whole(answer, spelled):
            continue
        numeral = _find_restated_numeral(answer, index)
        if numeral and not _is_same_amount(spelled, numeral):
            value = format_number(spelled.value)
            message = f'The answer gives {numeral.text} as "{spelled.text}", which is {value}'
            yield Doubt("words_mismatch", message, spelled.text, format_number(numeral.value))


def _is_whole(answer: Answer, spelled: Quantity) -> bool:
    """An unknown spelling splits a phrase, and a piece of it has another value."""
    if not _PHRASE_END(answer.text, spelled.end):
        return False
    return (
        spelled.text.isascii()
        or not spelled.previous_word
        or spelled.previous_word in _PHRASE_PREFIXES
    )


def _is_same_amount(spelled: Quantity, numeral: Quantity) -> bool:
    has_digits = any(map(str.isdecimal, spelled.text))
    # "2.5 lakh" is rounded, and words may leave out the paisa.
    precision = spelled.precision if has_digits or spelled.value % 1 else 1
    return abs(spelled.value - numeral.value) < precision


def _is_restatement(text: str, spelled: Quantity, numeral: Quantity) -> bool:
    """Return whether the adjacent `spelled` and `numeral` are presented as one amount."""
    first, second = sorted((spelled, numeral), key=lambda each: each.start)
    if numeral.is_spelled or numeral.is_percent or numeral.value < _MIN_AMOUNT:
        return False
    if first.currency and second.currency and first.currency != second.currency:
        return False
    is_spelled_out = second is spelled and spelled.text[0].isalpha() and spelled.currency
    is_linked = _RESTATEMENT(text, first.end, second.start) or (
        is_spelled_out and text[first.end : second.start] in (" as ", " is ")
    )
    return bool(is_linked and _PHRASE_END(text, second.end))


def _find_restated_numeral(answer: Answer, index: int) -> Quantity | None:
    text, spelled = answer.text, answer.quantities[index]
    for neighbor in answer.quantities[max(0, index - 1) : index + 2]:
        if _is_restatement(text, spelled, neighbor):
            return neighbor
    is_labelled = _IN_WORDS.search(text, max(0, spelled.start - _LABEL_DISTANCE), spelled.start)
    is_cheque_style = _CHEQUE_SUFFIX(text, spelled.end) and not spelled.text[0].isdecimal()
    if not (is_labelled or is_cheque_style):
        return None
    if any(not each.is_spelled for each in answer.find_statements(spelled.value)):
        return None
    preceding = answer.quantities[max(0, index - 8) : index]
    numerals = [q for q in preceding if not (q.is_spelled or q.is_percent or q.is_identifier)]
    return min(numerals, key=lambda each: abs(each.value - spelled.value), default=None)
