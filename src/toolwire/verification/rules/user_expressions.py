"""Rule: an expression that the user wrote was changed in a call, or answered wrongly."""

from __future__ import annotations

import re
from collections.abc import Iterator
from decimal import Decimal
from itertools import chain

from toolwire.calc.numerals import CURRENCY_SIGNS
from toolwire.verification.answer import Answer
from toolwire.verification.comparison import (
    SortedNumbers,
    classify_miscopy,
    format_number,
    is_derived,
)
from toolwire.verification.doubt import Doubt
from toolwire.verification.evidence import CheckedCall, Passage
from toolwire.verification.expressions import Expression, find_expressions
from toolwire.verification.faults import lacks_percent_sign
from toolwire.verification.quantities import COMPARISON_WORDS, Quantity
from toolwire.verification.text import compile_keywords, compile_pattern

_TERM = rf"[{CURRENCY_SIGNS}]?-?(?<![\d.,])\d++(?:[.,]\d++)*+"
_PHRASES = [
    (
        compile_pattern(
            pattern.replace(" ", r"\ ")
            .replace("#", f"({_TERM})")
            .replace("@", rf"({_TERM}(?:,\ {_TERM})*+)")
            + r"(?!\ ?(?:[-+*/^%]|and\ \d|,\ \d))"
        ),
        replacement,
    )
    for pattern, replacement in (
        ("multiply # (?:by|and|with) #", r"calculate \1 * \2"),
        ("divide # by #", r"calculate \1 / \2"),
        ("add @ (?:and|to) #", r"calculate sum(\1, \2)"),
        ("subtract # from #", r"calculate \2 - \1"),
        ("product of # and #", r"\1 * \2"),
        ("sum of @,? and #", r"sum(\1, \2)"),
        ("# (?:আর|ও|এবং) # যোগ", r"\1 + \2"),
        ("# ?কে # দিয়ে ভাগ", r"\1 / \2"),
        ("# ?কে # দিয়ে গু[ণন]", r"\1 * \2"),
    )
]
_HAS_PHRASE = compile_pattern(
    r"multiply|divide\ |add\ |subtract|product\ of|sum\ of|যোগ|দিয়ে"
).search
_QUESTION_START = compile_pattern(
    r"""(?:^|[.?!:;।\n]|\band|(?P<verb>what(?:'?s|\ is|\ are|\ does)|how\ much\ is|calculate|compute
    |evaluate|solve|work\ out|find|tell\ me|give\ me|need|(?:value|result)\ of|answer\ to|করুন|করো)
    (?:\ the)?)[ :"$]*\Z"""
).search
_QUESTION_END = compile_pattern(
    r"""[ "$]*(?:,?\ ?(?:please|exactly|quickly|again|now|altogether|in\ total|for\ me|equal\ to
    |equals?|come\ to|is\ what|koto|hoy|সমান|করলে|করো|করুন|কত|হয়|হবে)\ ?){0,5}
    (?:\Z|[?!.।;\n]|=\ *(?:\?|\Z|\n|কত)|,?\ and\ )"""
).match
_RANGE_OR_SIZE = re.compile(r"[^-+*/^(√! ]+(?:(?:[-/]| ?x ?| of | times )[^-+*/^(√! ]+)+").fullmatch
_IDIOMS = ("24/7", "24/7/365", "9/11", "50/50", "20/20")
_DISPUTED = compile_keywords(
    "wrong right correct* mistake* fix but instead ঠিক ভুল* thik vul"
).search
_RESULT_MARKERS = ("", "=", "≈", ":", "is", "s", "equals", "get", "be", "about", "হলো", "holo")
_OPERAND_MARKERS = COMPARISON_WORDS | set("+*/^")
_COMPARED_COUNT = 8
_MAX_OTHER_OPERANDS = 40
_MAX_BARE_LENGTH = 60


def check_user_expressions(answer: Answer) -> Iterator[Doubt]:
    """Yield each expression of the prompt whose value neither a call nor the answer gives."""
    evidence = answer.evidence
    if any(call.fault and not lacks_percent_sign(call.fault) for call in evidence.calls[-1:]):
        return  # The miscopy is the more exact finding.
    prompt = _rewrite_phrases(evidence.prompt)
    written = list(_find_written_expressions(prompt))
    unanswered = [each for each in written if not _is_answered(answer, *each[1:], len(written))]
    if not unanswered:
        return
    calls = [call for call in evidence.calls if call.value is not None]
    computed_values = SortedNumbers(chain.from_iterable(map(_list_computed_values, calls)))
    stray_calls = _index_stray_calls(calls, SortedNumbers(value for _, value, _ in written))
    for expression, value, is_question in unanswered:
        call = _find_changed_call(expression, stray_calls, is_question)
        is_reported = (
            call
            and len(call.operands) == len(expression.quantities)
            and answer.find_statements(call.number)
        )
        if computed_values.find_near(value, _get_tolerance(value)) and not is_reported:
            continue
        source, expected = prompt.text[expression.start : expression.end], format_number(value)
        if call:
            sent = " ".join(call.input.split())
            message = f"{call.tool_name} was given {sent}, but the question has {source}"
            yield Doubt("changed_expression", f"{message}, which is {expected}", sent, source)
        elif found := _find_wrong_value(answer, expression, value, is_question):
            message = f"The answer says {found}, but {source} is {expected}"
            yield Doubt("wrong_sum", message, str(found), expected)


def _rewrite_phrases(prompt: Passage) -> Passage:
    """Turn phrases such as "divide 84 by 7" into expressions."""
    text = prompt.text
    for pattern, replacement in _PHRASES if _HAS_PHRASE(text) else ():
        text = pattern.sub(replacement, text)
    return prompt if text == prompt.text else Passage(text)


def _index_stray_calls(
    calls: list[CheckedCall], expected_values: SortedNumbers
) -> dict[Decimal, CheckedCall]:
    """Return, by operand, the calculator calls whose result is no expression's value."""
    return {
        operand.value: call
        for call in calls
        if call.is_calculator
        and not expected_values.find_near(call.number, _get_tolerance(call.number))
        for operand in call.operands
    }


def _list_computed_values(call: CheckedCall) -> list[Decimal]:
    steps = call.intermediate_values[:-1]
    return [call.number, *steps, *(-step for step in steps)]


def _get_tolerance(value: Decimal) -> Decimal:
    """A result that does not terminate has 16 digits; an integer is exact."""
    return abs(value).scaleb(-14) if value % 1 else Decimal(0)


def _find_written_expressions(prompt: Passage) -> Iterator[tuple[Expression, Decimal, bool]]:
    """Yield each expression, its value, and whether the prompt asks for that value."""
    text = prompt.text
    is_disputed = _DISPUTED(text)
    for expression in find_expressions(text, prompt.quantities):
        written = text[expression.start : expression.end]
        if not expression.has_operation or expression.is_fragment or written in _IDIOMS:
            continue
        if expression.has_words and not any(each.is_spelled for each in expression.quantities):
            continue
        is_ambiguous = bool(_RANGE_OR_SIZE(written) or "র " in written)
        cue = _QUESTION_START(text[max(0, expression.start - 30) : expression.start])
        is_question = bool(
            cue
            and (cue["verb"] or not is_ambiguous or not expression.start)
            and _QUESTION_END(text, expression.end)
        )
        # In passing, "1200 + 15%" describes a price, and 10-20 is a range.
        if not is_question and (is_ambiguous or is_disputed or expression.source.endswith("%")):
            continue
        if (value := expression.evaluate()) is not None:
            yield expression, value, is_question


def _is_answered(answer: Answer, value: Decimal, is_question: bool, expression_count: int) -> bool:
    announced = is_question and expression_count == 1 and answer.announced_figure
    if announced and classify_miscopy(announced.value, abs(value)):
        return False
    statements = [each for each in answer.find_statements(value) if each.previous_word != "/"]
    # A word may carry the sign, as in "30 short", but "= 30" is not -30.
    return any(
        each.is_negative == (value < 0)
        or not (is_question and each.previous_word in _RESULT_MARKERS)
        for each in statements
    )


def _find_changed_call(
    expression: Expression, stray_calls: dict[Decimal, CheckedCall], is_question: bool
) -> CheckedCall | None:
    """Return a call that is made of the expression's numbers and has another value."""
    numbers = {each.value for each in expression.quantities}
    for call in dict.fromkeys(filter(None, map(stray_calls.get, numbers))):
        shared = numbers & call.used_values
        extra_count = len(call.operands) - call.input.count("round(") - len(expression.quantities)
        is_rewrite = max(numbers) in shared and max(numbers) >= 1000 and len(numbers) <= 3
        if len(shared) < max(2, len(numbers) / 2) and not (is_rewrite and extra_count <= 0):
            continue
        if extra_count <= 0 or (shared == numbers and (is_question or "(" in expression.source)):
            return call
    return None


def _find_wrong_value(
    answer: Answer, expression: Expression, value: Decimal, is_question: bool
) -> Quantity | None:
    """Return what the answer gives instead of `value`, if it gives anything."""
    if answer.evidence.calls and not is_question:
        return None
    last_figures = answer.figures[-_COMPARED_COUNT:]
    figures = [each for each in last_figures if each.previous_word not in _OPERAND_MARKERS]
    new_figures = [each for each in figures if not answer.evidence.is_given(each.value)]
    # The question may continue from the expression: "... Then add 5."
    others = {each.value for each in answer.evidence.prompt.quantities[:_MAX_OTHER_OPERANDS]}
    others -= {each.value for each in expression.quantities}
    if any(is_derived(each.value, each.precision, [abs(value)], others) for each in new_figures):
        return None
    if is_question:
        suspects = _list_answer_candidates(answer, expression, value, figures, new_figures)
    else:
        suspects = _list_near_misses(new_figures, value)
    return suspects[-1] if suspects else None


def _list_answer_candidates(
    answer: Answer,
    expression: Expression,
    value: Decimal,
    figures: list[Quantity],
    new_figures: list[Quantity],
) -> list[Quantity]:
    """Return the figures that most plainly answer a question about `expression`."""
    miscopies = [each for each in new_figures if classify_miscopy(each.value, abs(value))]
    announced = [each for each in figures if each.previous_word in _RESULT_MARKERS]
    # "What is 7-11?" may be about a shop, but then the answer is more than a bare figure.
    source = expression.source.replace(" ", "")
    is_prose = len(answer.text) >= _MAX_BARE_LENGTH and _RANGE_OR_SIZE(source) and "%" not in source
    new_announced = [each for each in announced if each in new_figures]
    return miscopies or new_announced or ([] if is_prose else new_figures) or announced


def _list_near_misses(figures: list[Quantity], value: Decimal) -> list[Quantity]:
    """An expression in passing needs no answer, so only a figure much like its value is one."""
    return [
        each
        for each in figures
        if value >= 100
        and abs(each.value - value) > value.scaleb(-14)  # A float, as a program prints it.
        and (abs(each.value - value) < value / 10 or classify_miscopy(each.value, value))
    ]
