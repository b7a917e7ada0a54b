"""Tests of `find_violations`."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from toolwire.dialects.rules import find_violations

USER_MESSAGE = {"role": "user", "content": "Go."}
OBJECT_SCHEMA = {"type": "object", "properties": {}}


def make_user(*blocks):
    return {"role": "user", "content": list(blocks)}


def make_assistant(*blocks):
    return {"role": "assistant", "content": list(blocks)}


def make_text(text="Hi."):
    return {"type": "text", "text": text}


def make_tool_use(call_id, **fields):
    return {"type": "tool_use", "id": call_id, "name": "add", "input": {}} | fields


def make_result(call_id, **fields):
    return {"type": "tool_result", "tool_use_id": call_id} | fields


def make_chat_calls(*ids, arguments="{}"):
    function = {"name": "add", "arguments": arguments}
    tool_calls = [{"id": call_id, "type": "function", "function": function} for call_id in ids]
    return {"role": "assistant", "tool_calls": tool_calls}


def make_chat_result(call_id, content="1"):
    return {"role": "tool", "tool_call_id": call_id, "content": content}


def find_codes(dialect, turns=(), **fields):
    key = "input" if dialect == "responses" else "messages"
    return [
        violation.code
        for violation in find_violations(dialect, {key: [USER_MESSAGE, *turns], **fields})
    ]


CALL = {"type": "function_call", "call_id": "a", "name": "add", "arguments": "{}"}
OUTPUT = {"type": "function_call_output", "call_id": "a", "output": "1"}
HISTORIES = {
    "messages": [
        (
            [
                make_assistant(make_tool_use("a"), make_tool_use("b")),
                make_user(make_result("b"), make_result("a"), make_text()),
            ],
            [],
        ),
        (
            [
                make_assistant(make_tool_use("a")),
                make_assistant(make_tool_use("b")),
                make_user(make_result("a")),
                make_user(make_result("b")),
            ],
            [],
        ),
        (
            [
                make_assistant(make_tool_use("a")),
                make_user(make_result("a", status="running")),
                make_user(make_result("a")),
            ],
            [],
        ),
        ([make_assistant(make_tool_use("a"))], ["unanswered-call"]),
        (
            [make_assistant(make_tool_use("a"), make_tool_use("b")), make_user(make_result("a"))],
            ["unanswered-call"],
        ),
        (
            [make_assistant(make_tool_use("a")), make_user(make_text(), make_result("a"))],
            ["result-order"],
        ),
        (
            [make_assistant(make_tool_use("a")), USER_MESSAGE, make_user(make_result("a"))],
            ["result-order"],
        ),
        (
            [
                make_assistant(make_tool_use("a")),
                USER_MESSAGE,
                make_assistant(make_text()),
                make_user(make_result("a")),
            ],
            ["unanswered-call", "orphan-result"],
        ),
        (
            [make_assistant(make_tool_use("a")), make_user(make_result("a"), make_result("a"))],
            ["duplicate-result"],
        ),
        (
            [make_assistant(make_tool_use("a"), make_tool_use("a")), make_user(make_result("a"))],
            ["duplicate-call-id"],
        ),
        ([make_assistant(make_tool_use("f.x:0")), make_user(make_result("f.x:0"))], ["call-id"]),
        (
            [make_assistant(make_tool_use("a", input="{}")), make_user(make_result("a"))],
            ["call-arguments"],
        ),
        (
            [make_assistant(make_text(""), make_tool_use("a")), make_user(make_result("a"))],
            ["empty-text"],
        ),
        (
            [make_assistant(make_tool_use("a")), make_user(make_result("a", is_error=True))],
            ["result-content"],
        ),
        (
            [make_assistant({"type": "thinking", "thinking": "x"}, make_text()), USER_MESSAGE],
            ["unsigned-thinking"],
        ),
        ([make_assistant(), USER_MESSAGE], ["empty-content"]),
        ([make_chat_result("a")], ["role"]),
        (
            [make_assistant(make_text()) | {"stop_reason": "end_turn"}, USER_MESSAGE],
            ["unknown-field"],
        ),
        (["Hello"], ["malformed"]),
    ],
    "chat": [
        (
            [make_chat_calls("a", "b"), make_chat_result("b"), make_chat_result("a"), USER_MESSAGE],
            [],
        ),
        (
            [make_chat_calls("a"), USER_MESSAGE, make_chat_result("a")],
            ["unanswered-call", "orphan-result"],
        ),
        (
            [make_chat_calls("a"), make_chat_result("a"), make_chat_result("a")],
            ["duplicate-result"],
        ),
        ([make_chat_calls()], ["empty-tool-calls"]),
        ([make_chat_calls("a" * 41), make_chat_result("a" * 41)], ["call-id"]),
        ([make_chat_calls("a", arguments={}), make_chat_result("a")], ["call-arguments"]),
        (
            [make_chat_calls("a"), make_chat_result("a", [{"type": "image_url"}])],
            ["result-content"],
        ),
        ([{"role": "assistant", "content": None}], ["empty-content"]),
    ],
    "responses": [
        ([{"type": "reasoning"}, CALL, OUTPUT, CALL, OUTPUT], []),
        ([CALL], ["unanswered-call"]),
        ([OUTPUT], ["orphan-result"]),
        ([{"type": "reasoning"}, USER_MESSAGE], ["orphan-reasoning"]),
    ],
}


@pytest.mark.parametrize(
    ("dialect", "turns", "expected"),
    [(dialect, *case) for dialect, cases in HISTORIES.items() for case in cases],
)
def test_history_gives_expected_violation_codes(dialect, turns, expected):
    assert find_codes(dialect, turns) == expected


def make_function_tool(name="add", **fields):
    return {"type": "function", "function": {"name": name, **fields}}


@pytest.mark.parametrize(
    ("dialect", "fields", "code"),
    [
        ("messages", {"tools": None}, "malformed"),
        ("messages", {"model": "m"}, "max-tokens"),
        ("messages", {"parallel_tool_calls": False}, "unknown-field"),
        ("messages", {"system": [make_text(" ")]}, "empty-text"),
        ("messages", {"tool_choice": {"type": "tool", "name": "x"}}, "tool-choice"),
        (
            "messages",
            {"tools": [{"name": "a", "input_schema": OBJECT_SCHEMA}] * 2},
            "duplicate-tool",
        ),
        (
            "messages",
            {"tools": [{"name": "a", "input_schema": OBJECT_SCHEMA | {"anyOf": []}}]},
            "tool-schema",
        ),
        ("chat", {"tool_choice": "auto"}, "tool-choice"),
        ("chat", {"tools": [make_function_tool("a.b")]}, "tool-name"),
        ("chat", {"tools": [make_function_tool()] * 129}, "tool-count"),
        (
            "chat",
            {"tools": [make_function_tool(parameters=OBJECT_SCHEMA, strict=True)]},
            "strict-schema",
        ),
        ("responses", {"tools": [make_function_tool()]}, "tool-name"),
    ],
)
def test_invalid_tools_and_settings_give_violation_code(dialect, fields, code):
    assert find_codes(dialect, **fields) == [code]


def test_violation_includes_path_and_call_id():
    [violation] = find_violations(
        "messages", {"messages": [USER_MESSAGE, make_assistant(make_text(), make_tool_use("a"))]}
    )
    assert violation.path == "messages.1.content.1"
    assert "'a'" in violation.message


JSON_KEYS = st.sampled_from(
    ["role", "content", "type", "id", "tool_calls", "function", "name", "text"]
)
ARBITRARY_JSON = st.recursive(
    st.none() | st.integers() | st.sampled_from(["user", "assistant", "tool", "tool_use", "text"]),
    lambda inner: st.lists(inner) | st.dictionaries(JSON_KEYS, inner),
    max_leaves=12,
)


@given(
    st.dictionaries(st.sampled_from(["messages", "input", "tools", "tool_choice"]), ARBITRARY_JSON)
)
def test_arbitrary_json_does_not_raise(body):
    for dialect in HISTORIES:
        assert all(
            violation.code and violation.message for violation in find_violations(dialect, body)
        )


@pytest.mark.parametrize(
    ("file", "dialect"),
    [("anthropic", "messages"), ("openai-chat", "chat"), ("openai-responses", "responses")],
)
def test_requests_accepted_by_providers_have_no_violations(shared_directory, file, dialect):
    exchanges = map(
        json.loads, (shared_directory / f"recorded/{file}.jsonl").read_bytes().splitlines()
    )
    violations_by_id = {
        exchange["id"]: find_violations(dialect, exchange["request"])
        for exchange in exchanges
        if exchange["status"] == 200 and exchange["request"]
        if exchange["provider"] in ("anthropic", "openai")
    }
    assert len(violations_by_id) > 100
    assert not {
        exchange_id: violations
        for exchange_id, violations in violations_by_id.items()
        if violations
    }
