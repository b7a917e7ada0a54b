"""Detection of calls that a model wrote as text."""

import pytest

from toolwire.dialects.client.text_calls import contains_text_call

CALL = '{"name":"add","arguments":{"a":1}}'


@pytest.mark.parametrize(
    "text",
    [
        f"Let me add.\n<tool_call>\n{CALL}\n</tool_call>",
        f"Let me add.\n{CALL}",
        f"```json\n{CALL}\n```",
        f"{CALL}; {CALL}",
        f"<TOOLCALL>[{CALL}]</TOOLCALL>",
        f"functools[{CALL}]",
        f'{{"tool_calls":[{{"function":{CALL}}}]}}',
        '{"type":"tool_use","name":"add","input":{"a":1}}',
        '[TOOL_CALLS]add[ARGS]{"a":1}',
        "<|tool_call_start|>[add(a=1)]<|tool_call_end|>",
        "<start_function_call>call:add{a:1}<end_function_call>",
        "[add(a=1)]",
        "call:default_api:add{a:1}",
        'add{"a": 1}',
        "```tool_code\nprint(default_api.add(a=1))\n```",
    ],
)
def test_contains_text_call_model_markup_returns_true(text):
    assert contains_text_call(text, ["add"])


@pytest.mark.parametrize(
    "text",
    [
        f"A call looks like `<tool_call>{CALL}</tool_call>`",
        f"For example, <tool_call>{CALL}</tool_call> would add them.",
        f"Like this:\n```json\n{CALL}\n```",
        '{"name":"add","description":"Adds.","parameters":{}}',
        '{"name":"Rahim","input":{"a":1}}',
        "Use add(a=1) to add.",
        "`add(a=1)`",
        "```python\nadd(a=1)\n```",
    ],
)
def test_contains_text_call_quoted_example_returns_false(text):
    assert not contains_text_call(text, ["add"])
