"""Filters out the duplicate and premature tool calls that small models generate."""

from __future__ import annotations

import re
from collections.abc import Hashable, Sequence
from decimal import Decimal

from toolwire._util.json import canonicalize_json
from toolwire.conversation import Call, Message, ToolSpec
from toolwire.models.local.chatml import prompt

_NUMBER = re.compile(r"\d+(?:\.\d+)?")
_VARIABLE_NAME = re.compile(r"[A-Za-z_]{2,}+(?!\()")


def remove_duplicate_calls(calls: Sequence[Call], messages: Sequence[Message]) -> list[Call]:
    """Drop calls already made since the last prompt. A call that raised may be retried once."""
    recent_messages = prompt.get_messages_since_prompt(messages)
    failed_ids = {
        result.call_id
        for message in recent_messages
        for result in message.results
        if result.is_error and result.outcome == "ran"
    }
    previous_calls = [call for message in recent_messages for call in message.calls]
    previous_keys = [_get_call_key(call) for call in previous_calls]
    excluded_keys = [
        key
        for call, key in zip(previous_calls, previous_keys, strict=True)
        if call.id not in failed_ids or previous_keys.count(key) > 1
    ]
    unique_calls = []
    for call in calls:
        if (key := _get_call_key(call)) not in excluded_keys:
            excluded_keys.append(key)
            unique_calls.append(call)
    return unique_calls


def _get_call_key(call: Call) -> tuple[str, Hashable]:
    """Compare arguments by value: a gateway client may re-serialize 2.50 as 2.5."""
    return call.name, canonicalize_json(call.arguments)


def remove_dependent_calls(
    calls: Sequence[Call], tools: Sequence[ToolSpec], messages: Sequence[Message]
) -> list[Call]:
    """Drop calculator calls that appear to depend on the result of an earlier item of `calls`.

    The model generates them again once it has that result.
    """
    calculator_names = {tool.name for tool in tools if tool.calculator}
    # An expression is assumed never to depend on the current time.
    independent_names = calculator_names | {"get_current_time"}
    lookup_index = next(
        (index for index, call in enumerate(calls) if call.name not in independent_names),
        len(calls),
    )
    known_numbers = {
        number
        for _, text in prompt.render_transcript(messages)
        for number in _extract_numbers(text)
    }
    known_numbers |= {number / 100 for number in known_numbers}

    def has_unknown_operand(call: Call) -> bool:
        expression = call.arguments.partition(":")[2]
        return bool(
            _VARIABLE_NAME.search(expression) or _extract_numbers(expression) - known_numbers
        )

    remaining_calls = [
        call
        for call in calls[lookup_index:]
        if not (call.name in calculator_names and has_unknown_operand(call))
    ]
    return [*calls[:lookup_index], *remaining_calls]


def _extract_numbers(text: str) -> set[Decimal]:
    return set(map(Decimal, _NUMBER.findall(text.replace(",", ""))))
