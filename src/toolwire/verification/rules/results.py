"""Rule: a tool's result is miscopied in the answer, or missing from it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from decimal import Decimal

from toolwire.verification.answer import Answer
from toolwire.verification.comparison import (
    ONE,
    MiscopyKind,
    classify_miscopy,
    count_significant_digits,
    find_originals,
    format_number,
    get_last_digit_value,
    is_derived,
    is_period_conversion,
    is_rounding,
    is_year,
    list_roundings,
    may_be_miscopy,
)
from toolwire.verification.doubt import Doubt
from toolwire.verification.evidence import CheckedCall
from toolwire.verification.quantities import COMPARISON_WORDS, MEASUREMENT_UNITS, Quantity
from toolwire.verification.text import MINOR_UNIT, compile_pattern, get_sentence_parts

_YES_OR_NO_QUESTION = compile_pattern(
    r"(?:^|[.?,।\n]\ ?)(?:is|are|am|do|does|did|can|will|would|should|has|have)\ (?!you)"
    r"[^.?]{0,200}\?|\ (?:কি|ki)\ [^.?।]{0,200}\?|\bwhich\b|\bwhether\b|কোনটা|কোনটি|konta"
).search
_YES_OR_NO_ANSWER = compile_pattern(r"\W*(?:yes|no|হ্যাঁ|না|জি|ha|na)[,.!।]").match
_CONDITION = compile_pattern(
    r"\b(?:if|would|unless)\b|\ (?!তাহলে)[\u0980-\u09e3]+লে\ |hole\b"
).search
_TOTAL_LABEL = re.compile(r"total|মোট|\bmot\b|payable|due").search
_MIN_DISTINCTIVE_DIGITS: dict[MiscopyKind, int] = {
    "transposed": 2,
    "rescaled": 3,
    "changed": 4,
    "resized": 5,
}
"""The significant digits from which a resemblance to a stated result is unlikely to be chance."""
_GIVEN_OPERAND_COUNT = 12
_MAX_NEW_FIGURES = 3
_MIN_PROSE_WORDS = 10
_MAX_PREFILTERED_RESULTS = 32


def check_results(answer: Answer) -> Iterator[Doubt]:
    """Yield the miscopies of results, or else report that the last result is missing."""
    if answer.evidence.calls:
        yield from (
            list(_find_miscopies(answer))
            or list(_find_unscaled_ratio(answer))
            or list(_find_missing_results(answer))
            or _find_miscopied_steps(answer)
        )


def _create_doubt(quantity: Quantity, call: CheckedCall, result: Decimal) -> Doubt:
    expected = format_number(result)
    message = f"The answer says {quantity}, but {call.tool_name} returned {expected}"
    return Doubt("unsupported_amount", message, str(quantity), expected)


def _find_miscopies(answer: Answer) -> Iterator[Doubt]:
    evidence = answer.evidence
    # A record is a result with several numbers.
    record_call = next((call for call in evidence.calls[::-1] if call.value is None), None)

    def is_result(numeral: str) -> bool:
        return numeral in evidence.results or bool(record_call and numeral in evidence.result_index)

    is_small = record_call is None and len(evidence.results) <= _MAX_PREFILTERED_RESULTS
    is_complete = not record_call and all(answer.find_statements(c.number) for c in evidence.calls)
    # Beside a result that is stated, only a long number can be recognized with a changed digit.
    keeps_digits = is_complete and all(
        count_significant_digits(call.number) < _MIN_DISTINCTIVE_DIGITS["changed"]
        for call in evidence.calls
    )
    for index, quantity in enumerate(answer.quantities):
        if quantity.value in evidence.prompt.by_value or (is_complete and _is_incidental(quantity)):
            continue
        numeral = format_number(quantity.value)
        if is_small and not may_be_miscopy(numeral, evidence.results, keeps_digits):
            continue
        if not answer.is_unsourced(quantity):
            continue
        for original, kind in find_originals(quantity.value, is_result, keeps_digits):
            if call := evidence.results.get(format_number(original)):
                original, is_comparable = call.number, not call.fault
            else:
                call, is_comparable = record_call, _is_distinctive(answer, quantity, original, kind)
            if call and is_comparable and _is_miscopy(answer, index, abs(original), kind):
                yield _create_doubt(quantity, call, original)
                break


def _is_distinctive(
    answer: Answer, quantity: Quantity, original: Decimal, kind: MiscopyKind
) -> bool:
    """Return whether `original`, a number of a record, is unlikely to resemble it by chance."""
    may_be_cents = kind == "rescaled" and original / quantity.value in (100, 1000)
    return not (may_be_cents or answer.evidence.may_coincide(original, kind))


def _is_miscopy(answer: Answer, index: int, original: Decimal, kind: MiscopyKind) -> bool:
    quantity = answer.quantities[index]
    digit_count = count_significant_digits(original.quantize(min(quantity.precision, ONE)))
    if kind == "changed":
        digit_count = min(digit_count, len(format_number(quantity.value).replace(".", "")))
    if kind == "rescaled" and _may_convert_units(answer, quantity, original):
        return False
    if not answer.find_statements(original):
        # A short result that is missing is reported as such, if it is the last.
        is_short = digit_count < 3 and (original < 100 or kind in ("changed", "resized"))
        if is_short or (quantity.is_percent and count_significant_digits(quantity.value) < 3):
            return False
    elif digit_count < _MIN_DISTINCTIVE_DIGITS[kind] or _is_incidental(quantity):
        return False
    elif _CONDITION(get_sentence_parts(answer.text, quantity.start, quantity.end)[0]):
        return False  # A what-if.
    elif kind != "transposed":
        # An adjusted last instalment, or a rounded price, is close to the result on purpose.
        step = max(get_last_digit_value(quantity.value), quantity.precision * 10)
        if abs(quantity.value - original) < step:
            return False
    return not answer.is_derived_from_neighbors(index, original)


def _is_incidental(quantity: Quantity) -> bool:
    """Return whether `quantity` is likelier an ID, a year or a count than a second result."""
    is_short = quantity.value < (1000 if quantity.precision >= 1 else 1)
    return quantity.is_identifier or quantity.is_percent or is_short or _is_bare_year(quantity)


def _is_bare_year(quantity: Quantity) -> bool:
    return is_year(quantity.value) and quantity.text.isdecimal() and not quantity.currency


def _may_convert_units(answer: Answer, quantity: Quantity, original: Decimal) -> bool:
    evidence = answer.evidence
    if not quantity.currency:
        has_units = any(each.next_word in MEASUREMENT_UNITS for each in evidence.prompt.quantities)
        is_thousandfold = original in (quantity.value * 1000, quantity.value / 1000)
        if quantity.next_word in MEASUREMENT_UNITS or (has_units and is_thousandfold):
            return True
    if quantity.value * 100 == original:
        return evidence.mentions(MINOR_UNIT)
    return quantity.value >= original * 1000 and evidence.has_scale


def _find_unscaled_ratio(answer: Answer) -> Iterator[Doubt]:
    """Detect 0.012% for a ratio of 0.012."""
    for call in answer.sound_calls[-1:]:
        statements = answer.find_statements(call.number) if abs(call.number) < 1 else []
        given = [answer.evidence.prompt.by_value.get(each.value) for each in call.operands]
        if "/" not in call.input or not all(each and not each.is_percent for each in given):
            continue
        is_unscaled = [
            q.is_percent and is_rounding(abs(call.number), q.value, q.precision) for q in statements
        ]
        if statements and all(is_unscaled):
            yield _create_doubt(statements[0], call, call.number)


def _find_missing_results(answer: Answer) -> Iterator[Doubt]:
    """Yield a result that no later call uses, if the answer has another figure in its stead."""
    if not answer.sound_calls:
        return
    evidence, last_call = answer.evidence, answer.sound_calls[-1]
    if announced := _find_wrong_announcement(answer, last_call):
        yield _create_doubt(announced, last_call, last_call.number)
        return
    final_calls = _list_final_calls(answer)
    missing = [call for call in final_calls if not answer.find_statements(call.number)]
    # A model also makes calls to explore, and a yes or a no needs no figure.
    is_optional = len(missing) < len(final_calls) or _is_decision(answer)
    for call in missing[-_MAX_NEW_FIGURES:]:
        if call.number and not evidence.is_given(abs(call.number)):
            yield from _find_substitute(answer, call, is_optional or call is not last_call)


def _find_substitute(answer: Answer, call: CheckedCall, is_optional: bool) -> Iterator[Doubt]:
    """Yield the figure that stands in for the result of `call`, which the answer lacks."""
    result, arguments = abs(call.number), answer.evidence.argument_index
    new_figures = list(filter(answer.is_unsourced, answer.figures))
    if any(_continues_from_result(answer, each, call) for each in new_figures):
        return
    is_optional |= any(format_number(value) in arguments for value in list_roundings(result))
    if is_optional or not call.is_calculator:
        suspects = _list_lookalikes(answer, new_figures, result)
    else:
        suspects = new_figures or [
            each
            for each in answer.figures
            if each.previous_word not in COMPARISON_WORDS
            and format_number(each.value) not in arguments
        ]
    if suspects:
        closest = min(suspects, key=lambda each: abs(each.value - result) / (each.value + result))
        yield _create_doubt(closest, call, call.number)
    elif not is_optional and _lacks_figure(answer):
        message = f"The answer gives no figure, but {call.describe_result()}"
        yield Doubt("unsupported_amount", message, "", format_number(call.number))


def _lacks_figure(answer: Answer) -> bool:
    """Return whether a question got prose without a number, and not a brief reply or a question."""
    is_prose = not answer.quantities and answer.text.count(" ") >= _MIN_PROSE_WORDS
    return is_prose and "?" in answer.evidence.prompt.text and "?" not in answer.text


def _list_final_calls(answer: Answer) -> list[CheckedCall]:
    """Return the sound calls whose result no later call takes as an operand."""
    final_calls, later_operands = [], set[Decimal]()
    for call in reversed(answer.sound_calls):
        if later_operands.isdisjoint(list_roundings(abs(call.number))):
            final_calls.append(call)
        later_operands.update(operand.value for operand in call.operands)
    return final_calls[::-1]


def _is_decision(answer: Answer) -> bool:
    return bool(_YES_OR_NO_QUESTION(answer.evidence.prompt.text) or _YES_OR_NO_ANSWER(answer.text))


def _list_lookalikes(
    answer: Answer, new_figures: list[Quantity], result: Decimal
) -> list[Quantity]:
    """Return the figures of the size of `result`, unless there are so many that one must be."""
    if len(new_figures) > _MAX_NEW_FIGURES:
        return []
    return [
        each
        for each in new_figures
        if result / 2 < each.value < result * 2
        and not _is_bare_year(each)
        and not answer.is_derived_from_neighbors(answer.quantities.index(each))
    ]


def _find_wrong_announcement(answer: Answer, call: CheckedCall) -> Quantity | None:
    """Return the figure after "the answer is", unless a call or the working arrives at it."""
    announced = answer.announced_figure
    if announced is None or announced in answer.find_statements(call.number):
        return None
    equated = next((each for each in answer.figures[-2::-1] if each.previous_word == "="), None)
    is_calculated = equated is not None and equated.value == announced.value
    return None if is_calculated or _is_total_with_charge(announced, call) else announced


def _is_total_with_charge(figure: Quantity, call: CheckedCall) -> bool:
    """Return whether `call` gives a share of an amount, and `figure` adds or deducts it."""
    base, share = max((each.value for each in call.operands), default=0), abs(call.number)
    is_share = 0 < share < base and "*" in call.input and not re.search("[-+]", call.input)
    totals = (base + share, base - share) if is_share else ()
    return any(is_rounding(total, figure.value, figure.precision) for total in totals)


def _continues_from_result(answer: Answer, figure: Quantity, call: CheckedCall) -> bool:
    """Return whether the model derived `figure` from the result of `call`."""
    result, value, precision = abs(call.number), figure.value, figure.precision
    if value < 100 * precision and not figure.is_percent:
        return False
    if _may_convert_units(answer, figure, result) and (value / result).log10() % 1 == 0:
        return True
    if _is_total_with_charge(figure, call):
        return True
    # An operand that the call has applied is not applied again.
    applied = {each.value for each in call.operands if not figure.is_percent}
    if is_derived(value, precision, [result], applied):
        return False
    operands = [each.value for each in answer.evidence.prompt.quantities[:_GIVEN_OPERAND_COUNT]]
    operands += (abs(each.number) for each in answer.sound_calls[-4:-1])
    is_converted = is_period_conversion(value, precision, result)
    return is_converted or is_derived(value, precision, [result], operands)


def _find_miscopied_steps(answer: Answer) -> Iterator[Doubt]:
    """Detect a miscopy of a subtotal inside the last call, or of its base plus its result."""
    if not answer.sound_calls:
        return
    call = answer.sound_calls[-1]
    base, share = max((each.value for each in call.operands), default=0), abs(call.number)
    for index, quantity in enumerate(answer.quantities):
        if quantity.value == share or _is_incidental(quantity):
            continue
        is_total = _TOTAL_LABEL(answer.text, max(0, quantity.start - 40), quantity.start)
        if not (is_total and answer.is_unsourced(quantity)):
            continue
        steps = [base + share] * (0 < share < base) + call.intermediate_values[-4:-1]
        for step in steps:
            if not step / 2 < quantity.value < step * 2 or answer.find_statements(step):
                continue
            kind = classify_miscopy(quantity.value, step)
            if (
                kind
                and count_significant_digits(step) > 2
                and not answer.is_derived_from_neighbors(index)
            ):
                expected = format_number(step)
                message = (
                    f"The answer says {quantity}, but {call.describe_result()} "
                    f"for {' '.join(call.input.split())}, which gives a total of {expected}"
                )
                yield Doubt("unsupported_amount", message, str(quantity), expected)
