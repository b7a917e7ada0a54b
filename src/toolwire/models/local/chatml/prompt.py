"""Builds prompts in SmolLM2's training format for ChatML models without a tool template."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from itertools import takewhile

import msgspec

from toolwire.conversation import Call, CallResult, Message, Text, ToolSpec
from toolwire.models.local.chatml.normalization import normalize_text

Turn = tuple[str, str]
"""A role and its text."""

# From SmolLM2's model card (Hugging Face, Apache-2.0). The model was trained on this exact
# text, and calls irrelevant tools if it is reworded.
_INSTRUCTIONS = """\
You are an expert in composing functions. You are given a question and a set of possible \
functions.\x20
Based on the question, you will need to make one or more function/tool calls to achieve the \
purpose.\x20
If none of the functions can be used, point it out and refuse to answer.\x20
If the given question lacks the parameters required by the function, also point it out.

You have access to the following tools:
<tools>%s</tools>

The output MUST strictly adhere to the following format, and NO other text MUST be included.
The example format is as follows. Please make sure the parameter type is correct. If no function \
call is needed, please make the tool calls an empty list '[]'.
<tool_call>[
{"name": "func_name1", "arguments": {"argument1": "value1", "argument2": "value2"}},
... (more tool calls as required)
]</tool_call>"""
_NO_MATCHING_TOOL_REPLY = "The query cannot be answered with the provided tools."
_RETRY_INSTRUCTION = "Fix what failed, with different arguments or another function."
_DEFAULT_SYSTEM_TURN = ("system", "You are a helpful assistant. Answer briefly.")


def build_tool_prefix(tools: Sequence[ToolSpec]) -> list[Turn]:
    """Return the tool-calling prompt prefix. It is cached on disk, so it has no user messages."""
    definitions = [
        {
            "type": "function",
            "function": {
                "name": tool.name,
                "description": tool.description,
                "parameters": tool.parameters,
            },
        }
        for tool in tools
    ]
    turns = [("system", _INSTRUCTIONS % json.dumps(definitions, ensure_ascii=False))]
    if calculator := next((tool for tool in tools if tool.calculator), None):
        turns += render_transcript(_build_calculator_examples(calculator))
    return turns


def render_transcript(messages: Sequence[Message], tools: Sequence[ToolSpec] = ()) -> list[Turn]:
    """Render `messages` as the turns of the tool-calling prompt."""
    turns: list[Turn] = []
    calls = {}
    for message in messages:
        if message.calls:
            calls = {call.id: call for call in message.calls}
            rendered_calls = (
                f'{{"name": "{call.name}", "arguments": {_format_arguments(call)}}}'
                for call in message.calls
            )
            turns.append(("assistant", f"<tool_call>[{', '.join(rendered_calls)}]</tool_call>"))
        elif message.results:
            lines = [
                _format_result(calls.get(result.call_id), result) for result in message.results
            ]
            if errors := " ".join(result.text for result in message.results if result.is_error):
                mentioned_names = set(re.findall(r"[\w-]+", errors)) - {
                    call.name for call in calls.values()
                }
                hints = [
                    f"Call {tool.name} first." for tool in tools if tool.name in mentioned_names
                ]
                lines.append(hints[0] if hints else _RETRY_INSTRUCTION)
            turns.append(("user", "\n".join(lines)))
        elif message.text:
            turns.append(_render_text_turn(message))
    return turns


def build_answer_prompt(messages: Sequence[Message]) -> tuple[list[Turn], list[Turn]]:
    """Return the few-shot examples (empty without tool results) and the conversation turns."""
    turns = _render_without_calls(messages)
    if any(message.results for message in get_messages_since_prompt(messages)):
        return _ANSWER_EXAMPLES, turns
    return [], turns if turns and turns[0][0] == "system" else [_DEFAULT_SYSTEM_TURN, *turns]


def get_messages_since_prompt(messages: Sequence[Message]) -> list[Message]:
    """Return the messages after the last user prompt, newest first."""
    return list(
        takewhile(lambda message: message.role != "user" or message.from_loop, reversed(messages))
    )


def _render_without_calls(messages: Sequence[Message]) -> list[Turn]:
    """Append results to their user turn and omit the calls, which the model would imitate."""
    turns: list[Turn] = []
    calls = {}
    result_lines: list[str] = []

    def flush_results() -> None:
        if result_lines:
            question = turns.pop()[1] if turns and turns[-1][0] == "user" else ""
            turns.append(_render_results_turn(question, *result_lines))
            result_lines.clear()

    for message in messages:
        if message.calls:
            calls = {call.id: call for call in message.calls}
        elif message.results:
            result_lines += [
                _format_result(calls.get(result.call_id), result) for result in message.results
            ]
        elif message.text:
            flush_results()
            turns.append(_render_text_turn(message))
    flush_results()
    return turns


def _render_results_turn(question: str, *result_lines: str) -> Turn:
    return "user", "\n- ".join([f"{question}\n\nTool results:", *result_lines])


# Without these examples the model describes the tools and omits some of their results.
_ANSWER_EXAMPLES: list[Turn] = [
    ("system", "Answer from the tool results. Give every result, and copy numbers exactly."),
    _render_results_turn(
        "What is 731 × 58?", 'calculator("expression": "731 * 58") returned: 42398'
    ),
    ("assistant", "The answer is 42398."),
    _render_results_turn(
        "How warm is it in Quito and in Riga? Also add 64.5 to 19, and cancel order K7.",
        'weather("city": "Quito") returned: 17 C, cloudy',
        'weather("city": "Riga") returned: 3 C, windy',
        'calculator("expression": "64.5 + 19") returned: 83.5',
        'cancel("order": "K7") failed: Error: already shipped',
    ),
    (
        "assistant",
        "In Quito it is 17 C and cloudy. In Riga it is 3 C and windy. 64.5 + 19 is 83.5. "
        "I could not cancel order K7, because it has already shipped.",
    ),
]


def _render_text_turn(message: Message) -> Turn:
    return message.role, normalize_text(message.text) if message.role == "user" else message.text


def _format_result(call: Call | None, result: CallResult) -> str:
    label = f"{call.name}({_format_arguments(call)[1:-1]})" if call else "A tool"
    return f"{label} {'failed' if result.is_error else 'returned'}: {result.text}"


def _format_arguments(call: Call) -> str:
    """Return the arguments of `call` with the whitespace that the model generates."""
    try:
        return msgspec.json.format(call.arguments, indent=0)
    except (ValueError, RecursionError):
        return call.arguments


def _build_calculator_examples(calculator: ToolSpec) -> list[Message]:
    """Return few-shot examples that prevent dropped parentheses and irrelevant calls."""
    percent = "%" if "%" in repr(calculator) else " / 100"
    parameter = next(iter(calculator.parameters.get("properties", {})), "expression")

    def build_call_example(question: str, expression: str, result: str) -> list[Message]:
        return [
            Message("user", [Text(question)]),
            Message("assistant", [Call("", calculator.name, json.dumps({parameter: expression}))]),
            Message("tool", [CallResult("", result)]),
            Message("assistant", [Text(f"The answer is {result}.")]),
        ]

    def build_refusal_example(question: str) -> list[Message]:
        return [
            Message("user", [Text(question)]),
            Message("assistant", [Text(_NO_MATCHING_TOOL_REPLY)]),
        ]

    return [
        *build_call_example("What is (7,316 - 582) × 41?", "(7316 - 582) * 41", "276094"),
        *build_refusal_example("Give me 2 reasons to offer a discount."),
        *build_call_example(
            "How much is the 6.5% tax on 3,41,920?", f"341920 * 6.5{percent}", "22224.8"
        ),
        *build_call_example("৫২০১৭ থেকে ৯৬৪ বিয়োগ", "52017 - 964", "51053"),
        *build_refusal_example("What is the largest city in Peru?"),
        *build_call_example("(90417 + 2853) / 6", "(90417 + 2853) / 6", "15545"),
        *build_call_example("Raise 830 by 4%.", f"830 + 830 * 4{percent}", "863.2"),
    ]
