"""Tests of encoding requests from the library and from clients of another dialect."""

import json
from decimal import Decimal

import pytest
from dialects import wire
from dialects.wire import ADD, create_client, create_request, decode_request, encode_body

from toolwire.conversation import (
    Call,
    CallResult,
    Image,
    Message,
    NamedTool,
    Origin,
    Reply,
    ServerCall,
    ServerTool,
    Text,
    ToolSpec,
)
from toolwire.dialects import DIALECTS, get_codec, reply_to_events
from toolwire.dialects.history import export_history, import_history
from toolwire.dialects.rules import find_violations
from toolwire.errors import UnsupportedError, UsageError
from toolwire.models.presets import PRESETS, get_profile

each_dialect = pytest.mark.parametrize("dialect", DIALECTS)
USER_MESSAGE_JSON = {"role": "user", "content": "Hi"}
USER_MESSAGE = Message("user", [Text("Hi")])
IMAGE = Image("aGk=", "image/png")


def create_exchange(*ids, arguments="{}"):
    calls = Message("assistant", [Text(""), *(Call(x, "add", arguments) for x in ids)])
    return [calls, Message("tool", [CallResult(x, f"r{i}") for i, x in enumerate(ids)])]


def encode_with_preset(name, model, request, dialect=None):
    dialect = dialect or PRESETS[name].dialect
    codec_client = get_codec(dialect).Client(
        get_profile(PRESETS[name].base_url, dialect, model), model
    )
    return json.loads(codec_client.encode_request(request))


@each_dialect
def test_incremental_encoding_matches_full_encoding(dialect):
    request, codec_client = (
        create_request(messages=[Message("system", [Text("Be brief.")]), USER_MESSAGE]),
        create_client(dialect),
    )
    for message in [
        *create_exchange("a", "a", "b:0"),
        USER_MESSAGE,
        USER_MESSAGE,
        *create_exchange("a", ""),
    ]:
        request.messages.append(message)
        assert codec_client.encode_request(request) == create_client(dialect).encode_request(
            request
        )
    assert find_violations(dialect, json.loads(codec_client.encode_request(request))) == []
    request.messages[1] = Message("user", [Text("Changed")])
    assert b"Changed" in codec_client.encode_request(request)


@pytest.mark.parametrize(
    ("dialect", "invalid_id"), [("messages", "functions.add:0"), ("chat", "x" * 50)]
)
def test_only_invalid_call_ids_are_replaced_in_calls_and_results(dialect, invalid_id):
    history = [
        USER_MESSAGE,
        *create_exchange("good", invalid_id, invalid_id + "1"),
        *create_exchange("good"),
    ]
    leaves = wire.list_leaf_values(encode_body(dialect, create_request(messages=history)))
    ids = [value for key, value in leaves if key == "id"]
    assert ids == [value for key, value in leaves if key in ("tool_use_id", "tool_call_id")]
    assert ids[0] == "good"
    assert len({invalid_id, *ids}) == 5


def test_chat_results_become_one_turn_without_empty_text():
    calls = [{"id": x, "function": {"name": "add", "arguments": ""}} for x in "ab"]
    results = [{"role": "tool", "tool_call_id": x, "content": ""} for x in "ab"]
    messages = [
        USER_MESSAGE_JSON,
        {"role": "assistant", "content": "", "tool_calls": calls},
        *results,
        USER_MESSAGE_JSON,
    ]
    turns = encode_body("messages", decode_request("chat", messages=messages))["messages"]
    block_types = [[block["type"] for block in turn["content"]] for turn in turns[1:]]
    assert block_types == [["tool_use", "tool_use"], ["tool_result", "tool_result", "text"]]


def test_chat_encoding_puts_images_after_all_results():
    image = {
        "type": "image",
        "source": {"type": "base64", "media_type": "image/png", "data": "aGk="},
    }
    calls = [{"type": "tool_use", "id": x, "name": "add", "input": {}} for x in "ab"]
    first = {
        "type": "tool_result",
        "tool_use_id": "a",
        "content": [{"type": "text", "text": "A"}, image],
    }
    second = {"type": "tool_result", "tool_use_id": "b", "content": "No disk", "is_error": True}
    messages = [
        *(USER_MESSAGE_JSON, {"role": "assistant", "content": calls}),
        {"role": "user", "content": [{"type": "text", "text": "Then?"}, first]},
        {"role": "user", "content": [second]},
    ]
    codec_client = create_client("chat")
    sent = json.loads(codec_client.encode_request(decode_request("messages", messages=messages)))[
        "messages"
    ][2:]
    assert [message["role"] for message in sent] == ["tool", "tool", "user", "user"]
    assert [sent[0]["content"], sent[1]["content"]] == ["A", "Error: the tool failed. No disk"]
    assert sent[2]["content"][-1]["image_url"] == {"url": "data:image/png;base64,aGk="}
    assert {loss.name for loss in codec_client.losses} == {"is_error", "result_media"}


@each_dialect
@pytest.mark.parametrize("content", ["", " ", [], [IMAGE], [Text(""), IMAGE]])
@pytest.mark.parametrize("is_error", [False, True])
def test_any_result_content_gives_valid_request(dialect, content, is_error):
    history = [
        USER_MESSAGE,
        create_exchange("a")[0],
        Message("tool", [CallResult("a", content, is_error)]),
    ]
    body = encode_body(dialect, create_request(messages=history))
    assert find_violations(dialect, body) == []
    assert ("aGk=" in json.dumps(body)) == (isinstance(content, list) and IMAGE in content)


@each_dialect
def test_empty_turn_and_pending_search_give_valid_request(dialect):
    pending = ServerCall("srvtoolu_1", "web_search", "{}", {"type": "server_tool_use"})
    paused = Message("assistant", [pending], Origin("messages", "upstream"))
    request = create_request(
        messages=[USER_MESSAGE, Message("assistant", []), USER_MESSAGE, paused]
    )
    codec_client = create_client(dialect)
    assert (b"srvtoolu_1" in codec_client.encode_request(request)) == (dialect == "messages")
    request.messages.append(USER_MESSAGE)
    assert b"srvtoolu_1" not in codec_client.encode_request(request)
    assert find_violations(dialect, json.loads(codec_client.encode_request(request))) == []


@pytest.mark.parametrize(
    ("choice", "expected"),
    [
        (None, {"type": "auto", "disable_parallel_tool_use": True}),
        ("none", {"type": "none"}),
        ("required", {"type": "any", "disable_parallel_tool_use": True}),
        (NamedTool("add"), {"type": "tool", "name": "add", "disable_parallel_tool_use": True}),
    ],
)
def test_parallel_false_preserves_tool_choice(choice, expected):
    assert (
        encode_body("messages", create_request(tool_choice=choice, parallel=False))["tool_choice"]
        == expected
    )


@each_dialect
def test_tool_choice_without_matching_tools_is_omitted_or_raises(dialect):
    assert "tool_choice" not in encode_body(
        dialect, create_request(tools=[], tool_choice="auto", parallel=False)
    )
    with pytest.raises(UsageError, match="sub"):
        encode_body(dialect, create_request(tool_choice=NamedTool("sub")))


def test_allowed_tools_choice_filters_tool_list():
    tools = [{"type": "function", "function": {"name": name}} for name in "ab"]
    choice = {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": tools[1:]}}
    request = decode_request("chat", messages=[USER_MESSAGE_JSON], tools=tools, tool_choice=choice)
    body = encode_body("messages", request)
    assert ([tool["name"] for tool in body["tools"]], body["tool_choice"]) == (
        ["b"],
        {"type": "any"},
    )
    assert encode_body("chat", request)["tool_choice"] == choice


@each_dialect
@pytest.mark.parametrize("target", DIALECTS)
def test_translated_numbers_keep_every_digit(dialect, target):
    arguments = '{"a":0.10,"b":12345678901234567890123.456789,"c":1e400,"d":123456789012345678901}'
    body = create_client(dialect).encode_request(
        create_request(messages=[USER_MESSAGE, *create_exchange("a", arguments=arguments)])
    )
    sent = create_client(target).encode_request(get_codec(dialect).decode_request(body))
    assert arguments.encode() in sent.replace(b"\\", b"")


def test_web_search_is_encoded_per_dialect_or_raises():
    options = {"max_uses": 5, "allowed_domains": ["bb.org.bd"], "user_location": {"city": "Dhaka"}}
    request = create_request(tools=[ServerTool("web_search", options)])
    location = {"user_location": {"type": "approximate", "city": "Dhaka"}}
    tool_identity = {"type": "web_search_20250305", "name": "web_search"}
    assert encode_body("messages", request)["tools"] == [tool_identity | options | location]
    body = encode_body("responses", request)
    assert body["tools"] == [
        {"type": "web_search", "filters": {"allowed_domains": ["bb.org.bd"]}, **location}
    ]
    assert body["max_tool_calls"] == 5
    with pytest.raises(UnsupportedError, match="web_search"):
        encode_body("chat", request)
    [search] = encode_with_preset("openrouter", "x/y", request)["tools"]
    assert search == {"type": "openrouter:web_search", "parameters": options | location}


@each_dialect
def test_user_text_between_results_is_moved_after_them(dialect):
    calls = [
        {"type": "function_call", "call_id": x, "name": "add", "arguments": "{}"} for x in "ab"
    ]
    a, b = ({"type": "function_call_output", "call_id": x, "output": "3"} for x in "ab")
    request = decode_request(
        "responses", input=[USER_MESSAGE_JSON, *calls, a, USER_MESSAGE_JSON, b]
    )
    assert [message.role for message in request.messages] == ["user", "assistant", "tool", "user"]
    assert find_violations(dialect, encode_body(dialect, request)) == []


@pytest.mark.parametrize("stream", [False, True])
def test_invalid_messages_parameter_name_is_aliased_and_restored(stream):
    schema = {"type": "object", "properties": {"পরিমাণ": {"type": "number"}}}
    request = create_request("chat", tools=[ToolSpec("pay", "", schema), ADD])
    codec_client = create_client("messages")
    [alias] = json.loads(codec_client.encode_request(request))["tools"][0]["input_schema"][
        "properties"
    ]
    calls = [Call("a", "pay", f'{{"{alias}":0.10}}'), Call("b", "add")]
    events = reply_to_events(Reply(Message("assistant", calls), "calls"))
    reply = wire.decode_body(
        codec_client, wire.translate_events(events, create_request("messages"), stream), stream
    )
    assert reply.message.calls == [Call("a", "pay", '{"পরিমাণ":0.10}'), Call("b", "add")]
    request.messages = wire.append_results(reply)
    body = json.loads(codec_client.encode_request(request))
    assert body["messages"][1]["content"][0]["input"] == {alias: 0.1}
    assert find_violations("messages", body) == []


def test_strict_is_explicit_on_responses_and_limited_on_messages():
    assert encode_body("responses", create_request())["tools"][0]["strict"] is False
    tools = [ToolSpec(f"t{i}", "", ADD.parameters, strict=True) for i in range(21)]
    sent = encode_body("messages", create_request(tools=tools))["tools"]
    assert [tool.get("strict") for tool in sent] == [True] * 20 + [None]


def test_settings_are_translated_or_reported_as_losses():
    schema = {"type": "object", "properties": {}, "additionalProperties": False}
    response_format = {"type": "json_schema", "json_schema": {"name": "x", "schema": schema}}
    fields = {
        "response_format": response_format,
        "reasoning_effort": "high",
        "seed": 1,
        "n": 1,
        "new\r\n": 2,
    }
    request = decode_request(
        "chat", messages=[USER_MESSAGE_JSON], temperature=1.5, max_completion_tokens=50, **fields
    )
    codec_client = create_client("messages")
    body = json.loads(codec_client.encode_request(request))
    assert body["output_config"]["effort"] == "high"
    assert body["output_config"]["format"]["schema"]["additionalProperties"] is False
    assert (body["max_tokens"], body["temperature"]) == (50, 1)
    assert {loss.name for loss in codec_client.losses} == {"seed", "new__", "temperature"}
    assert encode_body("responses", request)["text"]["format"] == {
        "type": "json_schema",
        "name": "x",
        "schema": schema,
    }
    assert encode_body("chat", request).items() >= {**fields, "max_completion_tokens": 50}.items()


@pytest.mark.parametrize(
    ("dialect", "fields", "target", "expected_message"),
    [
        ("chat", {"n": 2}, "messages", '"n"'),
        ("chat", {"stop": "END"}, "responses", "stop"),
        ("messages", {"stop_sequences": list("abcde")}, "chat", "at most 4"),
        ("messages", {"tools": [{"type": "bash_20250124", "name": "bash"}]}, "chat", "bash"),
        (
            "messages",
            {"messages": [USER_MESSAGE_JSON, {"role": "assistant", "content": "{"}]},
            "chat",
            "prefill",
        ),
        ("messages", {"thread": {"type": "continue"}}, "messages", "thread"),
        ("responses", {"previous_response_id": "r"}, "responses", "previous_response_id"),
        (
            "responses",
            {"input": [{"type": "item_reference", "id": "x"}]},
            "responses",
            "item_reference",
        ),
    ],
)
def test_loss_that_changes_meaning_raises_unsupported_error(
    dialect, fields, target, expected_message
):
    history = {"input" if dialect == "responses" else "messages": [USER_MESSAGE_JSON]}
    with pytest.raises(UnsupportedError, match=expected_message):
        encode_body(target, decode_request(dialect, **history | fields))


@pytest.mark.parametrize(
    ("dialect", "fields", "expected_message"),
    [
        ("chat", {}, "no messages"),
        (
            "chat",
            {"messages": [USER_MESSAGE_JSON, {"role": "tool", "content": ""}]},
            r'messages\[1\]: "tool_call_id" is missing',
        ),
        (
            "chat",
            {"messages": [USER_MESSAGE_JSON], "temperature": "hot"},
            '"temperature" must be a number',
        ),
        ("messages", {"messages": [{"role": "tool", "content": ""}]}, '"role" must be'),
        (
            "messages",
            {"messages": [USER_MESSAGE_JSON], "tools": [{"name": "a"}]},
            r'tools\[0\]: "input_schema"',
        ),
        ("responses", {"input": [5]}, '"input" must be a list of objects'),
    ],
)
def test_invalid_request_error_names_field(dialect, fields, expected_message):
    with pytest.raises(UsageError, match=expected_message):
        decode_request(dialect, **fields)


@each_dialect
def test_lone_surrogate_is_replaced_and_deep_nesting_raises(dialect):
    body = create_client(dialect).encode_request(
        create_request(messages=[Message("user", [Text("a\ud83d")])])
    )
    body_with_surrogate = body.replace("\ufffd".encode(), b"\\ud83d")
    assert get_codec(dialect).decode_request(body_with_surrogate).messages[0].text == "a\ufffd"
    with pytest.raises(UsageError, match="nested too deeply"):
        get_codec(dialect).decode_request(b'{"a":' * 100_000)


def test_presets_apply_provider_specific_encoding():
    request = create_request(
        messages=[USER_MESSAGE, *create_exchange("toolu_01", "b"), USER_MESSAGE],
        max_tokens=99,
        temperature=0.5,
        cache=True,
    )
    mistral = encode_with_preset("mistral", "mistral-small", request)["messages"]
    assert [len(message["tool_call_id"]) for message in mistral[2:4]] == [9, 9]
    assert [message["role"] for message in mistral[3:]] == ["tool", "assistant", "user"]
    assert (
        encode_with_preset("deepseek", "deepseek-chat", request)["messages"][1]["reasoning_content"]
        == ""
    )
    first, second = encode_with_preset("gemini", "gemini-3-pro", request)["messages"][1][
        "tool_calls"
    ]
    assert "extra_content" in first and "extra_content" not in second
    openai = encode_with_preset("openai", "gpt-5.4", request, "chat")
    assert (openai["max_completion_tokens"], openai["reasoning_effort"]) == (99, "none")
    assert "cache_control" not in openai
    assert (
        encode_with_preset("anthropic", "claude-haiku-4-5-20251001", request)["temperature"] == 0.5
    )
    claude = encode_with_preset("anthropic", "claude-opus-5-5", request)
    assert "temperature" not in claude and claude["cache_control"] == {"type": "ephemeral"}


def test_provider_is_identified_by_exact_host():
    assert get_profile("https://API.deepseek.com:443/beta", "chat", "m").provider == "deepseek"
    assert (
        get_profile("http://me:secret@api.groq.com.test:81", "chat", "m").provider
        == "api.groq.com.test:81"
    )
    assert not get_profile("http://localhost:1", "messages", "claude-sonnet-5-5").forces_tools
    assert get_profile("http://localhost:1", "messages", "claude-sonnet-5-20270101").forces_tools


@each_dialect
@pytest.mark.parametrize("target", DIALECTS)
def test_exported_history_imports_and_exports_to_another_dialect(dialect, target):
    arguments = '{"rate":0.10,"amount":12345678901234567890.25}'
    history = [
        USER_MESSAGE,
        *create_exchange("a", "b", arguments=arguments),
        Message("assistant", [Text("Done")]),
        USER_MESSAGE,
    ]
    imported = import_history(json.loads(json.dumps(export_history(history, dialect))))
    assert [message.role for message in imported] == [
        "user",
        "assistant",
        "tool",
        "assistant",
        "user",
    ]
    values = json.loads(imported[1].calls[0].arguments, parse_float=Decimal).values()
    assert list(map(Decimal, values)) == [Decimal("0.1"), Decimal("12345678901234567890.25")]
    key = "input" if target == "responses" else "messages"
    assert find_violations(target, {key: export_history(imported, target)}) == []


def test_history_import_accepts_messages_dicts_and_sdk_objects():
    reply = Reply(create_exchange("a")[0], "calls")
    chat, messages, responses = (
        wire.decode_with_sdk(
            dialect, wire.translate_events([reply], create_request(dialect), False), False
        )
        for dialect in DIALECTS
    )
    result = {"role": "tool", "tool_call_id": "a", "content": "3"}
    items = [USER_MESSAGE, chat.choices[0].message, result, messages, result]
    items += [{"role": "assistant", "content": messages.content}, result, *responses.output, result]
    imported = import_history(items)
    assert [[call.name for call in x.calls] for x in imported[1::2]] == [["add"]] * 4
    assert [x.results[0].text for x in imported[2::2]] == ["3"] * 4
    with pytest.raises(UsageError, match=r"history\[1\]"):
        import_history([USER_MESSAGE_JSON, "hello"])
