"""The numbers that a conversation establishes: the user's, and those of the calls that ran."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from functools import cached_property

from toolwire.calc.intermediates import list_intermediate_values
from toolwire.conversation import Call, Message
from toolwire.verification import ToolRole
from toolwire.verification.comparison import (
    MiscopyKind,
    count_significant_digits,
    format_number,
    list_roundings,
)
from toolwire.verification.doubt import Doubt
from toolwire.verification.number_index import NumberIndex
from toolwire.verification.quantities import Quantity, find_quantities
from toolwire.verification.text import compile_pattern, normalize_text

_MAX_SCALAR_RESULT_LENGTH = 200
_RECENT_TEXT_LENGTH = 1000
_RECENT_NUMBER_COUNT = 12
_MAX_CHANCE_OF_COINCIDENCE = Decimal("0.05")
_SCALE_WORD = compile_pattern(
    r"(?i)\d\ ?[kmb]\b|thousand|[mb]illion|lakh|\blac|crore|koti|hajar|হাজার|লাখ|লক্ষ|কোটি"
)
_ARGUMENT_SEPARATOR = re.compile(r",(?=\d\d?(?!\d|,\d\d))")


class Passage:
    """A normalized text and its quantities."""

    def __init__(self, text: str) -> None:
        self.text = normalize_text(text)

    @cached_property
    def quantities(self) -> list[Quantity]:
        return find_quantities(self.text)

    @cached_property
    def by_value(self) -> dict[Decimal, Quantity]:
        """The first quantity with each value, alternative readings included."""
        quantities = self.quantities[::-1]
        alternatives = {value: each for each in quantities for value, _ in each.alternatives}
        return alternatives | {each.value: each for each in quantities}


class CheckedCall:
    """A successful call of a calculator, or of a tool with `check=True`."""

    def __init__(self, call: Call, result: str, is_calculator: bool) -> None:
        self.tool_name = call.name
        self.is_calculator = is_calculator
        self.result = result
        self.input = format_input(call, is_calculator)
        self.fault: Doubt | None = None
        """A miscopy in its input, because of which its result is not evidence."""

    @cached_property
    def operands(self) -> list[Quantity]:
        text = _ARGUMENT_SEPARATOR.sub(", ", self.input) if "," in self.input else self.input
        return find_quantities(normalize_text(text.replace("**", "^")))

    @cached_property
    def used_values(self) -> set[Decimal]:
        """The operands, and the rates that they may stand for."""
        return {form for each in self.operands for form in (each.value, *list_rates(each.value))}

    @cached_property
    def intermediate_values(self) -> list[Decimal]:
        ratios = list_intermediate_values(self.input) if self.is_calculator else []
        return [Decimal(abs(numerator)) / denominator for numerator, denominator in ratios]

    @cached_property
    def value(self) -> Decimal | None:
        """The result, if it is a single number."""
        text = self.result.partition(" (")[0] if self.is_calculator else self.result
        if self.is_calculator and text.removeprefix("-").replace(".", "", 1).isdecimal():
            return Decimal(text)
        if len(text) > _MAX_SCALAR_RESULT_LENGTH:
            return None
        quantities = [q for q in find_quantities(normalize_text(text)) if not q.is_identifier]
        is_scalar = len(quantities) == 1 or (quantities and self.is_calculator)
        return quantities[-1].signed_value if is_scalar else None

    @property
    def number(self) -> Decimal:
        """`value`, for a call that is known to have one."""
        return self.value or Decimal(0)

    def describe_result(self) -> str:
        """Return a clause that names the tool and its result."""
        shown = self.result[:120] if self.value is None else format_number(self.value)
        return f"{self.tool_name} returned {' '.join(shown.split())}"


class Evidence:
    """A view of a growing conversation. `update` reads each message once.

    Attributes:
        prompt: The user's latest message.
        calls: The checked calls since the prompt.
        used_values: The numbers that those calls take in.
        results: The latest of those calls for each result, or rounding of it, by its spelling.
        result_index: The numerals in the results of other tools since the prompt.
        history_index: The numerals in the system prompt and in earlier turns.
        argument_index: The numerals in the arguments of other calls that ran.
    """

    def __init__(self, messages: Sequence[Message], tool_roles: Mapping[str, ToolRole]) -> None:
        self._messages = messages
        self._tool_roles = tool_roles
        user_indexes = (
            index
            for index in reversed(range(len(messages)))
            if messages[index].role == "user" and not messages[index].from_loop
        )
        self._prompt_index = self._next_index = next(user_indexes, 0)
        self.prompt = Passage(messages[self._prompt_index].text)
        self.calls: list[CheckedCall] = []
        self.used_values: set[Decimal] = set()
        self.results: dict[str, CheckedCall] = {}
        self.result_texts: list[str] = []
        self.result_index = NumberIndex()
        self.history_index = NumberIndex()
        self.argument_index = NumberIndex()
        self._earlier_texts: list[str] = []
        self._mentions: dict[re.Pattern[str], bool] = {}
        for index, message in enumerate(messages[: self._prompt_index]):
            # An answer that the loop rejected is not evidence, and neither is its correction.
            if not (message.from_loop or messages[index + 1].from_loop):
                self._earlier_texts.append(message.text)
            for result in message.results:
                if not result.is_error:
                    self.history_index.add_text(result.text)
                    self.result_texts.append(result.text)
        self.history_index.add_text("\n".join(self._earlier_texts))

    @cached_property
    def history(self) -> Passage:
        """The system prompt and the text of earlier turns."""
        return Passage("\n".join(self._earlier_texts))

    @property
    def has_scale(self) -> bool:
        """Whether the conversation's numbers may be in thousands, lakhs or millions."""
        return self.mentions(_SCALE_WORD)

    def mentions(self, pattern: re.Pattern[str]) -> bool:
        """Return whether the prompt, the earlier text or a tool's result matches `pattern`."""
        if pattern not in self._mentions:
            texts = (self.prompt.text, *self._earlier_texts, *self.result_texts)
            self._mentions[pattern] = any(map(pattern.search, texts))
        return self._mentions[pattern]

    def list_recent_numbers(self) -> list[Decimal]:
        """Return a few numbers from the system prompt, the latest turn and the latest results."""
        texts = [*self._earlier_texts[:1], *self._earlier_texts[1:][-2:], *self.result_texts[-3:]]
        passage = Passage("\n".join(text[-_RECENT_TEXT_LENGTH:] for text in texts))
        values = [each.value for each in passage.quantities if not each.is_identifier]
        return values[-_RECENT_NUMBER_COUNT:]

    def may_coincide(self, original: Decimal, kind: MiscopyKind) -> bool:
        """Return whether the indexes hold so many numbers that one resembles any by chance."""
        digit_count = max(3, count_significant_digits(original))
        variant_count = {"transposed": digit_count, "rescaled": 1}.get(kind, 10 * digit_count)
        pool_size = len(self.result_index) + len(self.history_index)
        return pool_size * variant_count > _MAX_CHANCE_OF_COINCIDENCE.scaleb(digit_count)

    def update(self) -> None:
        """Read the tool results that were appended since the last update."""
        for index in range(max(1, self._next_index), len(self._messages)):
            if results := self._messages[index].results:
                calls = {call.id: call for call in self._messages[index - 1].calls}
                for result in results:
                    if (call := calls.get(result.call_id)) and result.outcome != "not_started":
                        self._add_call(call, None if result.is_error else result.text)
        self._next_index = len(self._messages)
        self._mentions.clear()

    def _add_call(self, call: Call, result: str | None) -> None:
        role = self._tool_roles.get(call.name)
        if role == "output":
            return
        if role != "calculator":
            self.argument_index.add_text(call.arguments)
            self.result_index.add_text(result or "")
            self.result_texts.append(result or "")
        if role and result is not None:
            self.calls.append(checked := CheckedCall(call, result, role == "calculator"))
            self.used_values |= checked.used_values
            if checked.value is not None:
                spellings = map(format_number, list_roundings(abs(checked.value)))
                self.results.update(dict.fromkeys(spellings, checked))

    def find_given(self, value: Decimal) -> Quantity | None:
        """Return the quantity with `value` in the prompt, or else in earlier text."""
        return self.prompt.by_value.get(value) or self.history.by_value.get(value)

    def is_given(self, value: Decimal) -> bool:
        """Return whether the user, an earlier turn or a non-calculator tool gave `value`."""
        if value in self.prompt.by_value or self.is_indexed(format_number(value)):
            return True
        return value in self.history.by_value

    def is_indexed(self, numeral: str) -> bool:
        """Return whether an earlier turn, or a tool other than a calculator, has `numeral`."""
        return numeral in self.result_index or numeral in self.history_index


def list_rates(factor: Decimal) -> tuple[Decimal, ...]:
    """Return the percentages that `factor` may stand for: 0.18, 1.18, 0.82 and 118 are 18%."""
    if factor < 10 and factor % 1:
        return factor * 100, abs(factor - 1) * 100
    return (abs(factor - 100),) if 50 <= factor <= 200 else ()


def format_input(call: Call, is_calculator: bool) -> str:
    """Return a calculator's expression, or the arguments of another tool."""
    try:
        arguments = json.loads(call.arguments, parse_float=str)
    except (ValueError, RecursionError):
        return call.arguments
    if is_calculator and isinstance(arguments, dict) and arguments:
        return str(next(iter(arguments.values()))) if len(arguments) == 1 else str(arguments)
    # Escaped Bengali would read as numerals: \u09e7.
    return json.dumps(arguments, ensure_ascii=False)
