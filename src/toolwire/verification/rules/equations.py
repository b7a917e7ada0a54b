"""Rule: an equation that the answer writes out is false."""

from __future__ import annotations

import re
from collections.abc import Iterator
from decimal import Decimal
from itertools import pairwise
from typing import Literal, NamedTuple

from toolwire.verification.answer import Answer
from toolwire.verification.comparison import (
    UNIT_RATIOS,
    classify_miscopy,
    format_number,
    is_near_miss,
    is_rounding,
)
from toolwire.verification.doubt import Doubt
from toolwire.verification.expressions import ANNOTATION, CLAUSE_WORDS, Expression
from toolwire.verification.quantities import MEASUREMENT_UNITS
from toolwire.verification.text import LETTER, compile_keywords, compile_pattern

_EQUALITY = compile_pattern(
    rf"""(?P<unit>(?:\ ?{LETTER}++){{0,4}})[\s&$]*
    (?P<sign>[=≈→|]|(?<=\ )(?:is|equals|makes|gives|comes\ to)(?=\ ))
    [ &]*(?P<label>(?:{LETTER}+\.?\ |~){{0,2}})"""
).fullmatch
_CLAUSE_START = compile_pattern(r"(?:\A|[\n:|=≈;(—→।]|[,.]\ )[^\d\n]*\Z").search
_NEGATION = compile_keywords("not n't wrong incorrect false mistake* error ভুল নয় vul").search
_RANGE = re.compile(r"[\d.%]+ -[\d.%]+").fullmatch
_CONVERSION_RATIOS = (*UNIT_RATIOS[2:], *(Decimal(10) ** power for power in (2, 3, 5, 6, 7)))
_MAX_GAP_LENGTH = 60
_MAX_EXPONENT = Decimal(1000)


class _Equation(NamedTuple):
    """An operation and what the answer says it equals.

    `form` is "plain" if only an equals sign separates them, "cells" if they are adjacent table
    cells, "approximate" after ≈ or a word such as "about", and "worded" otherwise.
    """

    left: Expression
    right: Expression
    form: Literal["plain", "cells", "approximate", "worded"]


def check_equations(answer: Answer) -> Iterator[Doubt]:
    """Yield each pair of equated expressions whose values differ by more than rounding."""
    mismatches, has_true_cells = [], False
    for equation in _find_equations(answer):
        value = equation.left.evaluate()
        if value is not None and not _is_true(answer, equation, value):
            mismatches.append((equation, value))
        else:
            has_true_cells |= equation.form == "cells"
    for equation, value in mismatches:
        left, right, form = equation
        is_whole = _CLAUSE_START(answer.text, max(0, left.start - 80), left.start)
        has_sign = form == "plain" or answer.text[left.end : right.start].strip() == "≈"
        is_certain = has_sign or (form == "cells" and has_true_cells)
        is_certain &= bool(is_whole) and not (left.has_words or right.has_words)
        is_certain &= all(each.next_word != "cents" for each in left.quantities)
        if not (is_certain or _resembles_value(equation, abs(value))):
            continue
        stated = right.quantities[0]
        context = answer.text[max(0, left.start - 40) : right.end + 40]
        if stated.value in answer.evidence.prompt.by_value and _NEGATION(context):
            continue  # The answer quotes the user's equation in order to refute it.
        found = answer.get_text(right) if right.has_operation else str(stated)
        expected = format_number(value)
        message = f"The answer says {found}, but {answer.get_text(left)} is {expected}"
        yield Doubt("wrong_sum", message, found, expected)


def _find_equations(answer: Answer) -> Iterator[_Equation]:
    for left, right in pairwise(answer.expressions):
        if not (left.has_operation or right.has_operation) or left.is_fragment or right.is_fragment:
            continue
        equation = _parse_equation(answer.text, left, right)
        if equation and (equation.form == "plain" or not _RANGE(equation.left.source)):
            yield equation


def _parse_equation(text: str, left: Expression, right: Expression) -> _Equation | None:
    """Return the equation that the text between `left` and `right` makes of them, if any."""
    if right.start - left.end > _MAX_GAP_LENGTH:
        return None
    gap = ANNOTATION.sub("", text[left.end : right.start])
    if gap == " " and text[right.start] == "(" and not left.has_operation:
        return _Equation(right, left, "approximate")  # 69,000 (60,000 + 9,000)
    match = _EQUALITY(gap)
    if not match or CLAUSE_WORDS.search(f"{match['unit']} {match['label']}"):
        return None
    sign = match["sign"]
    if not left.has_operation:  # 69,000 = 60,000 + 9,000
        is_chained = left.quantities[0].previous_word in ("=", "≈")
        if sign not in ("=", "≈") or match["unit"] or is_chained:
            return None
        return _Equation(right, left, "approximate" if sign == "≈" else "worded")
    if sign == "≈" or match["label"]:
        return _Equation(left, right, "approximate")
    if match["unit"] or sign not in ("=", "equals", "|"):
        return _Equation(left, right, "worded")
    return _Equation(left, right, "cells" if sign == "|" else "plain")


def _is_true(answer: Answer, equation: _Equation, value: Decimal) -> bool:
    left, right, form = equation
    stated = right.quantities[0]
    if any(is_rounding(abs(value), *reading) for reading in stated.readings):
        # In "4,500 - 5,750 = 1,250 loss" and "= (1,250)", the sign is there.
        is_bare = not re.match(r" ?[\w(]", answer.text[right.end : right.end + 2])
        return not (value < 0 and form == "plain" and is_bare and right.source[0].isdecimal())
    operands = [*left.quantities, *(right.quantities if right.has_operation else ())]
    relative_error = sum(map(answer.get_relative_error, operands))
    if "^" in left.source + right.source:
        relative_error *= max(min(each.value, _MAX_EXPONENT) for each in operands)
    tolerance = relative_error * max(abs(value), *(each.factor for each in left.quantities))
    if form == "approximate":
        tolerance = max(tolerance, abs(value) / 100)
    if right.has_operation:
        claimed = right.evaluate()
        return claimed is None or abs(value - claimed) <= max(tolerance, abs(value).scaleb(-12))
    return any(
        abs(abs(value) - shown) < max(tolerance, precision) for shown, precision in stated.readings
    )


def _resembles_value(equation: _Equation, value: Decimal) -> bool:
    """Words may hide a unit conversion or another term, so only a near miss is evidence."""
    left, right, _ = equation
    stated = right.quantities[0]
    readings = (shown for shown, _ in stated.readings)
    claimed = (
        right.evaluate() if right.has_operation else min(readings, key=lambda x: abs(x - value))
    )
    if not value or not claimed or stated.is_identifier:
        return False
    claimed, quantities = abs(claimed), (*left.quantities, stated)
    units = {each.next_word for each in quantities} & MEASUREMENT_UNITS
    if units or any(each.is_spelled for each in quantities):
        ratio = max(value, claimed) / min(value, claimed)
        if any(abs(ratio / factor - 1) < Decimal("0.02") for factor in _CONVERSION_RATIOS):
            return False
    if len(units) > 1:
        return value > 100 and classify_miscopy(claimed, value) in ("transposed", "changed")
    return is_near_miss(claimed, value)
