"""Rule: the answer states a result in another currency than the calculation gives."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cached_property

from toolwire.calc.currencies import is_same_currency
from toolwire.verification.answer import Answer
from toolwire.verification.comparison import format_number, list_roundings
from toolwire.verification.doubt import Doubt
from toolwire.verification.evidence import CheckedCall, Evidence, list_rates
from toolwire.verification.quantities import CURRENCY_NAMES, MEASUREMENT_UNITS, Quantity
from toolwire.verification.text import LETTER, compile_keywords, compile_pattern, create_word_set

_CURRENCY_NAME = compile_pattern(
    "|".join(
        rf"{name}(?<!{LETTER}{name})(?![a-qs-z])" if name[0].isalpha() else re.escape(name)
        for name in sorted(CURRENCY_NAMES, key=len, reverse=True)
        if not name.endswith(".")
    )
)
_CONVERSION_WORDS = compile_keywords(
    """conver* exchang* forex fx spot forward hedg* remit* encash* rate rates
    রেট* দর দরে বিনিময়* ভাঙা* রেমিট*"""
)
_BEFORE_RATE = create_word_set("at @ = rate of is রেট দর")
_AFTER_RATE = create_word_set("rate per to / রেটে দরে হারে")
_COUNTED_NOUN = compile_pattern("[a-z]{2,}s|টি|টা|জন|পিস|ta|jon").fullmatch
_MAX_EXCHANGE_RATE = 1000
_UNKNOWN = "?"
"""The currency of a result that may have been converted."""


def check_currencies(answer: Answer) -> Iterator[Doubt]:
    """Yield each result that changes currency without a conversion, or keeps it despite one."""
    if not any(quantity.currency for quantity in answer.quantities):
        return
    tracker = _CurrencyTracker(answer.evidence)
    for call in answer.sound_calls:
        result = abs(call.number)
        source, is_converted = tracker.add_call(call)
        if result in answer.evidence.prompt.by_value:
            continue
        statements = [each for each in answer.find_statements(result) if each.currency]
        wrong, clause = _find_wrong_statements(tracker, call, statements, source, is_converted)
        if wrong and (len(wrong) == len(statements) or tracker.is_foreign(wrong[0].currency)):
            found = answer.text[wrong[0].start : wrong[0].end]
            message = f"The answer gives {wrong[0]} in {wrong[0].currency}, but {clause}"
            yield Doubt("wrong_currency", message, found, format_number(result))


def _find_wrong_statements(
    tracker: _CurrencyTracker,
    call: CheckedCall,
    statements: list[Quantity],
    source: str,
    is_converted: bool,
) -> tuple[list[Quantity], str]:
    """Return the `statements` that are in a wrong currency, and a clause that says why."""
    if source and source != _UNKNOWN and not is_converted:
        wrong = [each for each in statements if not is_same_currency(each.currency, source)]
        return wrong, f"it is calculated from amounts in {source}"
    # A conversion may be into any currency, unless the user named the target.
    is_restricted = not source or tracker.has_target
    foreign = [each for each in statements if is_restricted and tracker.is_foreign(each.currency)]
    if foreign or not is_converted:
        return foreign, "the conversation's amounts are in another currency"
    unconverted = [each for each in statements if each.currency == source]
    return unconverted, f"{' '.join(call.input.split())} converts from {source}"


class _CurrencyTracker:
    """Follows currencies from the user's amounts through the calls."""

    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        self._result_currencies: dict[str, str] = {}

    @cached_property
    def _prompt_currencies(self) -> set[str]:
        return _find_currencies(self._evidence.prompt.text)

    @cached_property
    def _all_currencies(self) -> set[str]:
        texts = (self._evidence.history.text, *self._evidence.result_texts)
        return self._prompt_currencies.union(*(_find_currencies(text.lower()) for text in texts))

    @cached_property
    def _mentions_conversion(self) -> bool:
        text = self._evidence.prompt.text
        return len(self._prompt_currencies) > 1 or bool(_CONVERSION_WORDS.search(text))

    @property
    def has_target(self) -> bool:
        """Whether the prompt names two currencies, one of which may be a conversion's target."""
        return len(self._prompt_currencies) > 1 and "BDT" in self._prompt_currencies

    def is_foreign(self, currency: str) -> bool:
        """Return whether the conversation names currencies, and `currency` is not among them."""
        if currency in self._prompt_currencies or not self._all_currencies:
            return False
        return not any(is_same_currency(currency, code) for code in self._all_currencies)

    def add_call(self, call: CheckedCall) -> tuple[str, bool]:
        """Return the currency of the amounts in `call`, and whether it converts from that."""
        source, is_converted = self._infer_currency(call)
        for rounding in list_roundings(abs(call.number)):
            self._result_currencies[format_number(rounding)] = _UNKNOWN if is_converted else source
        return source, is_converted

    def _infer_currency(self, call: CheckedCall) -> tuple[str, bool]:
        if not call.is_calculator:
            return next(iter(_find_currencies(call.result.lower())), ""), False
        currencies: list[str] = []
        rates: list[tuple[Quantity, Quantity | None]] = []
        for operand in call.operands:
            given = self._evidence.find_given(operand.value)
            inherited = self._result_currencies.get(format_number(operand.value))
            if given is None and inherited is not None:
                currencies.append(inherited)
            elif self._may_be_rate(operand, given):
                rates.append((operand, given))
            elif given:
                currencies.append(given.currency)
        distinct = set(currencies) - {""}
        if len(distinct) > 1:
            return _UNKNOWN, False
        if not rates:
            return next(iter(distinct), ""), False
        amount = max(call.operands, key=lambda each: each.value)
        has_source = self._get_currency(amount) in distinct
        if len(rates) == 1 and has_source and self._is_conversion(call, *rates[0], *distinct):
            return distinct.pop(), True
        return _UNKNOWN, False

    def _get_currency(self, operand: Quantity) -> str | None:
        given = self._evidence.find_given(operand.value)
        return (
            given.currency if given else self._result_currencies.get(format_number(operand.value))
        )

    def _may_be_rate(self, operand: Quantity, given: Quantity | None) -> bool:
        is_factor = not {"*", "/"}.isdisjoint((operand.previous_word, operand.next_word))
        # A rate in a difference, such as (131.45 - 133.20), has no operator beside it.
        is_factor |= bool(given and not given.currency and operand.previous_word in ("(", "-"))
        if not is_factor or operand.is_percent or operand.value >= _MAX_EXCHANGE_RATE:
            return False
        if given is None:
            is_rate_factor = any(map(self._evidence.find_given, list_rates(operand.value)))
            return not is_rate_factor and bool(operand.value % 1 or 60 < operand.value != 100)
        if given.is_percent or given.next_word in MEASUREMENT_UNITS:
            return False
        if given.currency:
            is_named = self._evidence.prompt.text.startswith(("dollar", "ডলার"), given.start)
            is_quoted = self._mentions_conversion and _is_labelled_as_rate(given)
            # "$850, and the dollar is 121.5", or "at Tk 122". Otherwise it is a unit price.
            return is_named or operand.previous_word == "/" or is_quoted
        if _COUNTED_NOUN(given.next_word):
            return False
        return self._mentions_conversion or _is_labelled_as_rate(given) or "." in given.text

    def _is_conversion(
        self, call: CheckedCall, operand: Quantity, rate: Quantity | None, source: str
    ) -> bool:
        """Return whether `operand` is certainly an exchange rate that applies to all of `call`."""
        if rate is None or not _is_labelled_as_rate(rate) or re.search(r"[-+][^)]*$", call.input):
            return False
        has_target = len(self._prompt_currencies) > 1
        is_implied = source != "BDT" and not rate.currency and rate.value % 1
        if not (has_target or (is_implied and self._mentions_conversion)):
            return False
        return operand.previous_word == "/" or rate.currency != source


def _find_currencies(text: str) -> set[str]:
    return {CURRENCY_NAMES[name] for name in _CURRENCY_NAME.findall(text)}


def _is_labelled_as_rate(quantity: Quantity) -> bool:
    return quantity.previous_word in _BEFORE_RATE or quantity.next_word in _AFTER_RATE
