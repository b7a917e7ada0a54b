import copy
import json
import random
from pathlib import Path

import pytest

from toolwire.lab.lint import lint_messages, repair_messages


def make_user_message(*content):
    return {"role": "user", "content": content[0] if isinstance(content[0], str) else list(content)}


def make_tool_use_message(*ids, **fields):
    blocks = [{"type": "tool_use", "id": id, "name": "pay", "input": {}} | fields for id in ids]
    return {"role": "assistant", "content": blocks}


def make_tool_result(id):
    return {"type": "tool_result", "tool_use_id": id, "content": "KEEP"}


def make_tool_calls_message(*ids, arguments="{}"):
    function = {"name": "pay", "arguments": arguments}
    tool_calls = [{"id": id, "type": "function", "function": function} for id in ids]
    return {"role": "assistant", "content": None, "tool_calls": tool_calls}


def make_tool_message(id):
    return {"role": "tool", "tool_call_id": id, "content": "KEEP"}


USER_MESSAGE = make_user_message("KEEP")
TEXT = {"type": "text", "text": "KEEP"}
ASSISTANT_MESSAGE = {"role": "assistant", "content": "KEEP"}
FUNCTION_CALL = {"type": "function_call", "call_id": "a", "name": "pay", "arguments": "{}"}
INVALID_HISTORIES = [
    (
        "result-order",
        [USER_MESSAGE, make_tool_use_message("a"), make_user_message(TEXT, make_tool_result("a"))],
    ),
    (
        "unanswered-call",
        [USER_MESSAGE, make_tool_use_message("a", "b"), make_user_message(make_tool_result("a"))],
    ),
    (
        "unanswered-call",
        [
            USER_MESSAGE,
            make_tool_use_message("a"),
            USER_MESSAGE,
            ASSISTANT_MESSAGE,
            make_user_message(make_tool_result("a")),
        ],
    ),
    ("orphan-result", [make_user_message(make_tool_result("a"))]),
    (
        "duplicate-result",
        [
            USER_MESSAGE,
            make_tool_use_message("a"),
            make_user_message(make_tool_result("a"), make_tool_result("a")),
        ],
    ),
    (
        "duplicate-call-id",
        [
            USER_MESSAGE,
            make_tool_use_message("a", "a"),
            make_user_message(make_tool_result("a"), make_tool_result("a")),
        ],
    ),
    (
        "call-id",
        [
            USER_MESSAGE,
            make_tool_use_message("functions.pay:0"),
            make_user_message(make_tool_result("functions.pay:0")),
        ],
    ),
    (
        "call-arguments",
        [
            USER_MESSAGE,
            make_tool_use_message("a", input='{"to": "KEEP"}'),
            make_user_message(make_tool_result("a")),
        ],
    ),
    (
        "empty-text",
        [
            USER_MESSAGE,
            make_tool_use_message("a"),
            make_user_message(make_tool_result("a"), {"type": "text", "text": ""}),
        ],
    ),
    (
        "role",
        [
            USER_MESSAGE,
            make_tool_use_message("a"),
            {"role": "assistant", "content": [make_tool_result("a")]},
        ],
    ),
    ("role", [USER_MESSAGE, make_tool_use_message("a"), make_tool_message("a")]),
    (
        "role",
        [
            USER_MESSAGE,
            make_tool_use_message("a"),
            {"role": "tool", "content": [make_tool_result("a")]},
        ],
    ),
    (
        "unanswered-call",
        [USER_MESSAGE, make_tool_calls_message("a"), USER_MESSAGE, make_tool_message("a")],
    ),
    (
        "unanswered-call",
        [
            USER_MESSAGE,
            make_tool_calls_message("a", "b"),
            make_tool_message("b"),
            ASSISTANT_MESSAGE,
        ],
    ),
    ("orphan-result", [USER_MESSAGE, make_tool_message("a")]),
    ("call-id", [USER_MESSAGE, make_tool_calls_message("a" * 50), make_tool_message("a" * 50)]),
    (
        "call-arguments",
        [
            USER_MESSAGE,
            make_tool_calls_message("a", arguments={"to": "KEEP"}),
            make_tool_message("a"),
        ],
    ),
    ("empty-tool-calls", [USER_MESSAGE, ASSISTANT_MESSAGE | {"tool_calls": []}, USER_MESSAGE]),
    (
        "result-content",
        [
            USER_MESSAGE,
            make_tool_calls_message("a"),
            make_tool_message("a") | {"content": {"total": "KEEP"}},
        ],
    ),
    (
        "result-content",
        [USER_MESSAGE, make_tool_calls_message("a"), make_tool_message("a") | {"content": 4221}],
    ),
    (
        "malformed",
        [
            USER_MESSAGE,
            make_tool_use_message("a"),
            make_user_message(make_tool_result("a") | {"content": 4221.5}),
        ],
    ),
    (
        "unanswered-call",
        [
            USER_MESSAGE,
            make_tool_calls_message("a"),
            make_tool_calls_message("b"),
            make_tool_message("a"),
            make_tool_message("b"),
        ],
    ),
    (
        "unknown-field",
        [USER_MESSAGE, make_tool_calls_message("a"), make_user_message(make_tool_result("a"))],
    ),
    ("unanswered-call", [USER_MESSAGE, FUNCTION_CALL, USER_MESSAGE]),
]


@pytest.mark.parametrize(("code", "messages"), INVALID_HISTORIES)
def test_repair_messages_invalid_history_preserves_content(code, messages):
    original = copy.deepcopy(messages)
    assert code in [finding.code for finding in lint_messages(messages).findings]
    repaired = repair_messages(messages)
    assert lint_messages(repaired).findings == []
    assert json.dumps(repaired).count("KEEP") == json.dumps(messages).count("KEEP")
    assert messages == original


def test_repair_messages_late_result_moves_after_call():
    repaired = repair_messages(
        [
            USER_MESSAGE,
            make_tool_calls_message("a"),
            ASSISTANT_MESSAGE,
            USER_MESSAGE,
            make_tool_message("a"),
        ]
    )
    assert repaired[2] == make_tool_message("a")


def test_repair_messages_system_message_moves_to_system_field():
    repaired = repair_messages(
        [{"role": "system", "content": "KEEP"}, USER_MESSAGE, make_tool_use_message("a")]
    )
    assert (repaired["system"], repaired["messages"][0]) == ([TEXT], USER_MESSAGE)
    assert lint_messages(repaired).findings == []


def test_repair_messages_missing_result_adds_unknown_outcome():
    [block] = repair_messages([USER_MESSAGE, make_tool_use_message("a")])[-1]["content"]
    assert block["is_error"] and "Outcome unknown" in block["content"]


def test_lint_messages_recorded_requests_pass_and_mutations_are_repaired(shared_directory):
    generator, repair_count = random.Random(7), 0
    for path in sorted((shared_directory / "recorded").glob("*.jsonl")):
        for exchange in map(json.loads, path.read_bytes().splitlines()):
            body, is_first_party = (
                exchange["request"],
                exchange["provider"] in ("anthropic", "openai"),
            )
            if not (body and is_first_party and exchange["status"] == 200):
                continue
            assert lint_messages(body).findings == [], exchange["id"]
            assert repair_messages(body) == body
            items = body.get("messages") or body.get("input")
            if isinstance(items, list) and len(items) > 2:
                moved = items.pop(generator.randrange(1, len(items)))
                if generator.random() < 0.5:
                    items.insert(generator.randrange(1, len(items) + 1), moved)
                repair_count += bool(lint_messages(body).findings)
                assert lint_messages(repair_messages(body)).findings == [], exchange["id"]
    assert repair_count > 50


def test_lint_command_repair_preserves_digits_and_existing_files(run_command):
    messages = [
        USER_MESSAGE,
        make_tool_use_message("a", input={"taka": "AMOUNT"}),
        make_user_message(TEXT, make_tool_result("a")),
    ]
    body = {"model": "claude", "max_tokens": 9, "temperature": 0.5, "messages": messages}
    text = json.dumps(body).replace('"AMOUNT"', "12345678901234567890.10")
    Path("saved.json").write_text(text, "utf-8")
    result = run_command("lint", "saved.json", "--repair", "fixed.json")
    assert result.code == 1
    assert "messages.2.content.1: result-order" in result.out
    assert '"taka": 12345678901234567890.10' in Path("fixed.json").read_text("utf-8")
    assert run_command("lint", "fixed.json").code == 0
    assert run_command("lint", "saved.json", "--repair", "saved.json").code == 2
    assert Path("saved.json").read_text("utf-8") == text
