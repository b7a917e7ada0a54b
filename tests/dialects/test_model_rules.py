"""Model rules, effort, cache markers and rejected media, as they appear in request bodies."""

import json
import struct
from base64 import b64encode

import pytest
from dialects.wire import create_request, decode_request

from toolwire.conversation import Call, CallResult, File, Image, Message, Text
from toolwire.dialects import DIALECTS, get_codec
from toolwire.dialects.model_rules import resolve_profile
from toolwire.dialects.rules import find_violations
from toolwire.errors import UsageError
from toolwire.lab.lint import lint_messages

USER = {"role": "user", "content": "Hi"}
MARKER = {"type": "ephemeral"}
CHAT_TOOL = {"type": "function", "function": {"name": "add", "parameters": {"type": "object"}}}
CLAUDE = "claude-opus-5-6"


def encode_for_model(dialect, model, request, provider="host", rules=None):
    client = get_codec(dialect).Client(resolve_profile(provider, dialect, model, rules), model)
    body = json.loads(client.encode_request(request))
    assert find_violations(dialect, body) == []
    return body, {loss.name for loss in client.losses}


def create_png(width):
    header = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", width, 1)
    return b64encode(header).decode()


def create_result_request(part):
    call = Message("assistant", [Call("call_1", "add")])
    result = Message("tool", [CallResult("call_1", [Text("Chart"), part])])
    return create_request(messages=[Message("user", [Text("Hi")]), call, result])


@pytest.mark.parametrize(
    ("dialect", "name", "known_model"),
    [
        ("messages", "claude-opus-7", CLAUDE),
        ("messages", "claude-opus-5-10", CLAUDE),
        ("messages", "anthropic/Claude-Opus-5.6", CLAUDE),
        ("messages", "claude-opus-4-20250514", "claude-opus-4-0"),
        ("responses", "gpt-7-sol", "gpt-6.2-sol"),
        ("responses", "gpt-10", "gpt-6.2-sol"),
        ("chat", "us.openai.gpt-6.2-sol", "gpt-6.2-sol"),
        ("chat", "gpt-35-turbo", "gpt-3.5-turbo"),
        ("chat", "models/gemini-4-pro", "gemini-3-pro"),
    ],
)
def test_profile_of_newer_or_prefixed_name_equals_known_model(dialect, name, known_model):
    assert resolve_profile("host", dialect, name) == resolve_profile("host", dialect, known_model)


def test_rules_override_table():
    rules = {"rejected_fields": ["top_p"], "efforts": ["low"]}
    request = create_request(temperature=0.5, top_p=0.5, reasoning="max")
    body, losses = encode_for_model("chat", "custom", request, rules=rules)
    assert (body["temperature"], body["reasoning_effort"]) == (0.5, "low")
    assert losses == {"top_p", "effort"}
    assert resolve_profile("host", "messages", CLAUDE, {"forces_tools": True}).forces_tools
    assert not resolve_profile("host", "messages", "prod", {"base_model": CLAUDE}).forces_tools


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        (["forces_tools"], "must be a mapping"),
        ({"force_tools": True}, "unknown rule 'force_tools'"),
        ({"provider": "openai"}, "unknown rule 'provider'"),
        ({"forces_tools": "no"}, "forces_tools.*bool"),
        ({"default_max_tokens": True}, "default_max_tokens"),
        ({"default_max_tokens": 0}, "default_max_tokens"),
        ({"rejected_fields": "seed"}, "rejected_fields"),
        ({"rejected_fields": ["max_tokens"]}, "cannot be omitted"),
        ({"efforts": ["extreme"]}, "efforts"),
        ({"call_ids": "("}, "regular expression"),
        ({"call_ids": "x"}, "must match"),
    ],
)
def test_invalid_rules_raise_usage_error(rules, expected):
    with pytest.raises(UsageError, match=expected):
        resolve_profile("host", "chat", "model", rules)


@pytest.mark.parametrize(
    ("provider", "model", "expected"),
    [
        ("groq", "openai/gpt-oss-120b", {"prompt_cache_key", "store"}),
        ("gemini", "gemini-3-pro", {"prompt_cache_key", "store", "seed", "frequency_penalty"}),
    ],
)
def test_refused_fields_are_dropped_as_losses(provider, model, expected):
    fields = {"prompt_cache_key": "key", "store": True, "seed": 1, "frequency_penalty": 0.5}
    request = decode_request("chat", messages=[USER], **fields)
    body, losses = encode_for_model("chat", model, request, provider)
    assert fields.keys() - body.keys() == losses == expected


def test_claude_receives_no_email_address_or_blank_stop():
    request = decode_request("chat", messages=[USER], user="a@example.com", stop=["\n", "END"])
    for dialect in ("messages", "chat"):
        body, losses = encode_for_model(dialect, CLAUDE, request)
        assert "example.com" not in json.dumps(body)
        assert (body.get("stop") or body["stop_sequences"], losses) == (["END"], {"user", "stop"})
    assert request.extra["user"] == "a@example.com"


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("Qwen/Qwen3.5-27B", ["system", "user", "user"]),
        ("google/gemma-3-27b-it", ["system", "user"]),
        ("custom", ["system", "developer", "user", "system"]),
    ],
)
def test_role_order_follows_model_family(model, expected):
    roles = ("system", "developer", "user", "system")
    messages = [{"role": role, "content": f"text {index}"} for index, role in enumerate(roles)]
    body, _ = encode_for_model("chat", model, decode_request("chat", messages=messages))
    assert [message["role"] for message in body["messages"]] == expected
    assert all(message["content"] in json.dumps(body) for message in messages)


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize(
    "part",
    [
        Image("", "image/png"),
        Image("not base64", "image/png"),
        Image(b64encode(b"<svg/>").decode(), "image/svg+xml"),
        Image(b64encode(b"<html>").decode(), "image/png"),
        Image(create_png(9000), "image/png"),
        Image(create_png(1) + "A" * (5 << 20), "image/png"),
        Image(url="file:///chart.png"),
        File("", "application/pdf"),
    ],
    ids=range(8),
)
def test_rejected_result_media_becomes_note(dialect, part):
    body, losses = encode_for_model(dialect, CLAUDE, create_result_request(part))
    assert "was omitted" in json.dumps(body)
    assert losses == {f"result_{type(part).__name__.lower()}"}


def test_result_image_with_wrong_media_type_is_corrected():
    request = create_result_request(Image(create_png(10), "image/jpg"))
    body, losses = encode_for_model("messages", CLAUDE, request)
    assert body["messages"][2]["content"][0]["content"][1]["source"]["media_type"] == "image/png"
    assert not losses


@pytest.mark.parametrize(
    ("dialect", "model", "effort", "expected"),
    [
        (
            "messages",
            "claude-haiku-4-5",
            "medium",
            {"thinking": {"type": "enabled", "budget_tokens": 8192}},
        ),
        (
            "messages",
            "claude-opus-4-6",
            "max",
            {"thinking": {"type": "adaptive"}, "output_config": {"effort": "max"}},
        ),
        ("messages", "deployment", "xhigh", {"output_config": {"effort": "xhigh"}}),
        ("chat", "gemini-3-pro", "max", {"reasoning_effort": "high"}),
        ("chat", "deployment", "low", {"reasoning_effort": "low"}),
        ("chat", "gpt-6.2-sol", "none", {"reasoning_effort": "low"}),
    ],
)
def test_effort_from_library_and_gateway_has_same_encoding(dialect, model, effort, expected):
    for request in (
        create_request(reasoning=effort, tools=[]),
        decode_request("chat", messages=[USER], reasoning_effort=effort),
        decode_request("responses", input="Hi", reasoning={"effort": effort}),
    ):
        body, _ = encode_for_model(dialect, model, request)
        assert {name: body.get(name) for name in expected} == expected


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"thinking": {"type": "enabled", "budget_tokens": 1024}}, "low"),
        ({"thinking": {"type": "enabled", "budget_tokens": 31_999}}, "high"),
        ({"thinking": {"type": "adaptive"}, "output_config": {"effort": "max"}}, "max"),
        ({"thinking": {"type": "disabled"}}, "none"),
    ],
)
def test_thinking_to_gpt_becomes_effort(fields, expected):
    request = decode_request("messages", messages=[USER], max_tokens=32_000, **fields)
    for _ in range(2):  # A fallback route encodes the same request again.
        body, _ = encode_for_model("responses", "gpt-6-sol", request)
        assert body["reasoning"] == {"effort": expected}


def test_translated_request_with_tools_gets_default_cache_marker():
    with_tools = decode_request("chat", messages=[USER], tools=[CHAT_TOOL])
    assert encode_for_model("messages", CLAUDE, with_tools)[0]["cache_control"] == MARKER
    without_tools = decode_request("chat", messages=[USER])
    assert "cache_control" not in encode_for_model("messages", CLAUDE, without_tools)[0]


def test_chat_cache_markers_reach_claude():
    call = {"id": "call_1", "type": "function", "function": {"name": "add", "arguments": "{}"}}
    marked_text = [{"type": "text", "text": "Text", "cache_control": MARKER}]
    messages = [
        {"role": "system", "content": marked_text},
        USER | {"cache_control": MARKER},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "call_1", "content": marked_text},
    ]
    tools = [CHAT_TOOL | {"cache_control": MARKER | {"ttl": "1h"}}]
    request = decode_request("chat", messages=messages, tools=tools)
    body, losses = encode_for_model("messages", CLAUDE, request)
    blocks = [body["system"][0], *(body["messages"][index]["content"][0] for index in (0, 2))]
    assert [block["cache_control"] for block in blocks] == [MARKER] * 3
    assert body["tools"][0]["cache_control"]["ttl"] == "1h"
    assert (json.dumps(body).count("cache_control"), losses) == (4, set())


def test_responses_cache_markers_above_limit_retain_first_and_last():
    breakpoint_field = {"prompt_cache_breakpoint": {"mode": "explicit"}}
    content = [{"type": "input_text", "text": str(index), **breakpoint_field} for index in range(7)]
    request = decode_request("responses", input=[{"role": "user", "content": content}])
    body, losses = encode_for_model("messages", CLAUDE, request)
    marked = [block["text"] for block in body["messages"][0]["content"] if "cache_control" in block]
    assert (marked, losses) == (["0", "4", "5", "6"], {"cache_control"})


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("is_separate_block", [False, True])
def test_billing_header_reaches_only_claude(dialect, is_separate_block):
    lines = ["x-anthropic-billing-header: cc_version=2; cch=a1b2c;", "Be brief."]
    system = [{"type": "text", "text": x} for x in lines] if is_separate_block else "\n".join(lines)
    request = decode_request("messages", messages=[USER], system=system, max_tokens=100)
    body, losses = encode_for_model(dialect, "deepseek-v4-flash", request)
    assert "cch=" not in json.dumps(body)
    assert ("Be brief." in json.dumps(body), losses) == (True, {"billing_header"})
    assert "cch=" in json.dumps(encode_for_model("messages", CLAUDE, request)[0])


def test_lint_reports_model_rules():
    body = {"model": "openai/gpt-6.2-sol", "messages": [USER], "temperature": 0}
    report = lint_messages(body | {"reasoning_effort": "none"})
    assert [finding.code for finding in report.findings] == ["model-rule"] * 2


@pytest.mark.parametrize(
    ("name", "is_o_series"), [("azure-o3", True), ("openai-o4-mini", True), ("marco-o1", False)]
)
def test_resolve_profile_with_hyphenated_vendor_prefix_matches_o_series(name, is_o_series):
    assert ("temperature" in resolve_profile("host", "chat", name).rejected_fields) == is_o_series
