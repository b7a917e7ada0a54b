"""Rule: the answer reverses the sign of a result, with a minus or with a word such as profit."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from toolwire.verification.answer import Answer
from toolwire.verification.comparison import format_number
from toolwire.verification.doubt import Doubt
from toolwire.verification.evidence import CheckedCall, Passage
from toolwire.verification.quantities import Quantity
from toolwire.verification.text import compile_keywords, get_sentence_parts


class _Dimension(NamedTuple):
    """A difference that has a conventional direction, such as income minus cost."""

    minuend_labels: re.Pattern[str]
    subtrahend_labels: re.Pattern[str]
    positive_words: re.Pattern[str]
    negative_words: re.Pattern[str]
    has_default_order: bool
    """Whether a negative result counts as negative even if its operands have no labels."""


def _create_dimension(*keywords: str, has_default_order: bool = False) -> _Dimension:
    minuend, subtrahend, positive, negative = map(compile_keywords, keywords)
    return _Dimension(minuend, subtrahend, positive, negative, has_default_order)


_DIMENSIONS = (
    _create_dimension(
        """income revenue* sale* sell* sold earn* inflow* cash_in receipts received collect*
        বিক্র* আয় আয়ের বেচ* bikri bech* aay""",
        """cost* expens* expenditure spen* bought buy* purchas* outflow* cash_out payments
        খরচ* ব্যয়* কিন* কেনা* ক্রয়* khoroch* kin* kena""",
        """profit* gain* surplus left remain* positive
        লাভ* মুনাফা* উদ্বৃত্ত অবশিষ্ট থাকবে lav labh thakbe""",
        """loss* lose* losing lost deficit short* overdra* negative outflow red worse debt
        লোকসান* ক্ষতি* লস ঘাটতি* ঋণাত্মক lokshan loksan khoti ghatti""",
        has_default_order=True,
    ),
    _create_dimension(
        "to this now current* new এ এই এবার এখন বর্তমান* ei ekhon ebar",
        "from last previous* old earlier গত আগে* goto age ager",
        """grew grow* increas* rose rise* (?<!end.)up(?!.to) higher jump* climb*
        বেড়ে* বৃদ্ধি* বাড়* প্রবৃদ্ধি bereche barlo""",
        """fell fall* drop* decreas* declin* down lower shr[aiu]nk* reduc* contract* dip*
        কমে* কমল* হ্রাস* komeche komlo""",
        has_default_order=True,
    ),
    _create_dimension(
        "budget* বাজেট*",
        "actual* spen* খরচ* khoroch",
        "under_budget under_the_budget underspen* favou?rable",
        "over_budget over_the_budget overspen* overrun unfavou?rable adverse",
    ),
    _create_dimension(
        "liability output bill* invoice* owe* বিল",
        "paid input advance* withheld deposit* পরিশোধ* অগ্রিম জমা",
        "still_owe* you_owe outstanding underpa* বকেয়া বাকি baki",
        "refund* overpa* ফেরত ferot",
    ),
)
_CHANGE = _DIMENSIONS[1]
_NEGATION = compile_keywords("not no never nor n't instead rather না নয় নেই na noy")
_UNSIGNED_WORDS = compile_keywords("""less fewer minus owe* owing due need* exceed* over under gap
    difference sav* cheaper below behind deduct* discount* off credit* dr payable more extra cost*
    wipe* eras* cut* pay back কম বেশি পার্থক্য সাশ্রয় দিতে ছাড় kom beshi dite""")
"""Words with which an answer can state a negative result as a positive amount."""
_SUBTRACTION = re.compile(r"[\d)%] ?-")
_CLAUSE_END = re.compile(r", | so | but | while | and ")
_PROFIT = compile_keywords("profit* gain* surplus positive লাভ* মুনাফা* lav labh").search
_LABEL_DISTANCE = 40
_MAX_BARE_ANSWER_LENGTH = 200
"""A longer answer may give the direction in words that the lists here lack."""


def check_signs(answer: Answer) -> Iterator[Doubt]:
    """Yield each result that the answer states with the opposite sign."""
    for call in answer.sound_calls:
        result = abs(call.number)
        if not result or "-" not in call.input + call.result[:3]:
            continue
        is_latest = answer.evidence.results[format_number(result)] is call
        if not is_latest or result in answer.evidence.prompt.by_value:
            continue
        statements = [each for each in answer.find_statements(result) if not _is_operand(each)]
        for statement in statements[:1] + statements[1:][-1:]:
            context = _read_context(answer.text, statement)
            if _NEGATION.search(context.sentence) or statement.previous_word in ("(", "to"):
                continue
            if statement.is_negative or answer.text.endswith("+", 0, statement.start):
                is_reversed = len(statements) == 1 and _has_wrong_sign(
                    answer, call, statement, context
                )
            else:
                is_reversed = _has_wrong_direction(answer, call, statement, context)
            if is_reversed:
                expected = format_number(call.number)
                message = f'The answer says "{context.clause}", but {call.input} is {expected}'
                yield Doubt("wrong_sign", " ".join(message.split()), str(statement), expected)
                break


def _is_operand(quantity: Quantity) -> bool:
    return quantity.previous_word in ("*", "/") or quantity.next_word in ("+", "*", "/", "=")


class _Context(NamedTuple):
    """The text around a statement. `lead` is its clause, up to the word after it."""

    sentence: str
    clause: str
    lead: str


def _read_context(text: str, statement: Quantity) -> _Context:
    before, after = get_sentence_parts(text, statement.start, statement.end)
    lead = _CLAUSE_END.split(before)[-1].lstrip() + text[statement.start : statement.end]
    next_word = statement.next_word if statement.next_word not in ("under", "over") else ""
    return _Context(f"{before} {after}", lead + _CLAUSE_END.split(after)[0], f"{lead} {next_word}")


def _has_wrong_sign(
    answer: Answer, call: CheckedCall, statement: Quantity, context: _Context
) -> bool:
    """In a breakdown, a sign marks an addition or a deduction; on the last result, it is a sign."""
    if statement.is_negative == (call.number < 0) or call is not answer.sound_calls[-1]:
        return False
    if statement.previous_word == "=" or "|" in context.sentence:
        return False
    if _UNSIGNED_WORDS.search(context.clause):
        return False
    # A drop that was calculated as old minus new is rightly shown with a minus.
    orders = {_get_order(answer.evidence.prompt, call, each) for each in _DIMENSIONS}
    is_labelled = any(each.negative_words.search(context.clause) for each in _DIMENSIONS)
    return -1 not in orders and (1 in orders or not is_labelled)


def _has_wrong_direction(
    answer: Answer, call: CheckedCall, statement: Quantity, context: _Context
) -> bool:
    positive = [each for each in _DIMENSIONS if each.positive_words.search(context.clause)]
    negative = [each for each in _DIMENSIONS if each.negative_words.search(context.clause)]
    if positive and (
        negative or (_UNSIGNED_WORDS.search(context.lead) and positive[0].has_default_order)
    ):
        return False
    if statement.previous_word == "=" and call is not answer.sound_calls[-1]:
        return False
    for dimension in positive or negative:
        if order := _get_order(answer.evidence.prompt, call, dimension):
            return bool(positive) != (call.number * order > 0)
    return call.number < 0 and not negative and _states_as_positive(answer, call, context, positive)


def _states_as_positive(
    answer: Answer, call: CheckedCall, context: _Context, positive: list[_Dimension]
) -> bool:
    """Return whether a negative result, whose operands have no labels, is stated as positive."""
    # Between its own results, the model may subtract in either order.
    operands = (each.value for each in call.operands if each.value not in (1, 100))
    if not all(map(answer.evidence.find_given, operands)):
        return bool(_PROFIT(context.clause))
    if positive:
        return positive[0].has_default_order
    return len(answer.text) < _MAX_BARE_ANSWER_LENGTH and not _has_direction(answer)


def _has_direction(answer: Answer) -> bool:
    """Return whether anything in the answer could mark an amount as negative."""
    patterns = (_UNSIGNED_WORDS, _NEGATION, *(each.negative_words for each in _DIMENSIONS))
    return any(quantity.is_negative for quantity in answer.quantities) or any(
        pattern.search(answer.text) for pattern in patterns
    )


def _get_order(prompt: Passage, call: CheckedCall, dimension: _Dimension) -> int:
    """Return 1 if `call` subtracts in the conventional order, -1 if reversed, and 0 if unknown."""
    source = call.input
    minus = min(
        (match.end() for match in _SUBTRACTION.finditer(source[:200])),
        key=lambda index: source.count("(", 0, index) - source.count(")", 0, index),
        default=0,
    )
    is_nested = source.count("(", 0, minus) > source.count(")", 0, minus)
    group_start = source.rfind("(", 0, minus) if is_nested else 0
    if not minus or source[:group_start].rstrip().endswith("/"):
        return 0
    minuend_roles, subtrahend_roles = set[int](), set[int]()
    for operand in call.operands[:8]:
        given = prompt.by_value.get(operand.value)
        if given and operand.start >= group_start and "/" not in source[minus : operand.start]:
            roles = minuend_roles if operand.start < minus else subtrahend_roles
            roles |= {_get_role(prompt.text, given, dimension)} - {0}
    if minuend_roles == {-1} and subtrahend_roles == {1}:
        return -1
    is_opposite = subtrahend_roles == {-1} or not (subtrahend_roles or dimension is _CHANGE)
    return int(minuend_roles == {1} and is_opposite)


def _get_role(text: str, quantity: Quantity, dimension: _Dimension) -> int:
    """Return 1 if `quantity` is labelled as a minuend, -1 as a subtrahend, and 0 as neither."""
    before = re.split(r"\d|[,;।] ", text[max(0, quantity.start - _LABEL_DISTANCE) : quantity.start])
    after = re.split(r"\d|[,.;।?]", text[quantity.end : quantity.end + _LABEL_DISTANCE])
    if dimension is _CHANGE and before[-1].rstrip().endswith(("থেকে", "theke")):
        return 1  # Bengali puts "from" after the old value, and has no word for "to".
    for label, direction in ((before[-1], 1), (after[0], -1)):
        roles = {
            direction * match.start(): role
            for role, pattern in ((1, dimension.minuend_labels), (-1, dimension.subtrahend_labels))
            for match in pattern.finditer(label)
        }
        if roles:
            return roles[max(roles)]  # The nearest label.
    return 0
