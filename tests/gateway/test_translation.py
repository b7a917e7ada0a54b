"""Translation of requests and replies between dialects."""

import json

import anthropic
import openai
import pytest
from dialects.wire import create_chunk, create_fragment, list_leaf_values, split_frames
from gateway.helpers import (
    SCHEMA,
    append_tool_results,
    build_request_body,
    get_error,
    parametrize_stream,
    parametrize_target,
    parse_with_sdk,
)

from toolwire.conversation import Call, Message, Opaque, Reasoning, Reply, ServerCall, Text, Usage
from toolwire.testing import call, faults, raw_call

pytestmark = pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")
USER_MESSAGE = {"role": "user", "content": "Hi"}
FINAL_CHUNKS = (create_chunk("tool_calls"), "data: [DONE]\n\n")


def build_chat_history(*ids, content=None):
    function = {"name": "add", "arguments": "{}"}
    calls = [{"id": x, "type": "function", "function": function} for x in ids]
    results = [{"role": "tool", "tool_call_id": x, "content": f"for {x}"} for x in ids]
    return [USER_MESSAGE, {"role": "assistant", "content": content, "tool_calls": calls}, *results]


def build_messages_history(ids, *user_content):
    tool_uses = [{"type": "tool_use", "id": x, "name": "add", "input": {}} for x in ids]
    return [
        USER_MESSAGE,
        {"role": "assistant", "content": tool_uses},
        {"role": "user", "content": user_content},
    ]


def build_tool_result(call_id, content="3", **fields):
    return {"type": "tool_result", "tool_use_id": call_id, "content": content, **fields}


def get_upstream_history(start_gateway, dialect, target, history):
    gateway = start_gateway("Done")
    response = gateway.send_prompt(dialect, target, tool="add", messages=history)
    assert parse_with_sdk(dialect, response).text == "Done"
    return gateway.upstream_requests[0].body["messages"]


def get_block_types(message):
    return [block["type"] for block in message["content"]]


def build_chat_response(finish="tool_calls", **message):
    choice = {"index": 0, "finish_reason": finish, "message": {"role": "assistant", **message}}
    return faults.raw({"id": "c1", "choices": [choice]})


def test_chat_results_merge_into_one_turn_without_empty_text(start_gateway):
    history = [*build_chat_history("a", "b", content=""), {"role": "user", "content": "And?"}]
    _, calls, user_content = get_upstream_history(start_gateway, "chat", "messages", history)
    assert get_block_types(calls) == ["tool_use", "tool_use"]
    assert get_block_types(user_content) == ["tool_result", "tool_result", "text"]


def test_tool_result_precedes_text_of_same_turn(start_gateway):
    history = build_messages_history("a", {"type": "text", "text": "And?"}, build_tool_result("a"))
    sent = get_upstream_history(start_gateway, "messages", "chat", history)
    assert [message["role"] for message in sent] == ["user", "assistant", "tool", "user"]


def test_result_image_follows_all_results_and_error_becomes_text(start_gateway):
    image_source = {"type": "base64", "media_type": "image/png", "data": "aGk="}
    content = [{"type": "text", "text": "A chart"}, {"type": "image", "source": image_source}]
    history = build_messages_history(
        "ab", build_tool_result("a", content), build_tool_result("b", "No", is_error=True)
    )
    *_, first, second, follow_up = get_upstream_history(start_gateway, "messages", "chat", history)
    assert "A chart" in str(first["content"])
    assert "fail" in second["content"].lower()
    assert (follow_up["role"], get_block_types(follow_up)[-1]) == ("user", "image_url")


def test_ids_invalid_for_messages_map_deterministically_and_uniquely(start_gateway):
    history = build_chat_history("functions.add:0", "functions:add.0", "fine_1")
    sent = get_upstream_history(start_gateway, "chat", "messages", history)
    ids = [block["id"] for block in sent[1]["content"]]
    assert ids == [block["tool_use_id"] for block in sent[2]["content"]]
    assert (len(set(ids)), ids[2]) == (3, "fine_1")
    assert get_upstream_history(start_gateway, "chat", "messages", history) == sent


def test_long_ids_are_shortened_for_chat(start_gateway):
    ids = ["x" * 49 + "1", "x" * 49 + "2"]
    sent = get_upstream_history(
        start_gateway, "messages", "chat", build_messages_history(ids, *map(build_tool_result, ids))
    )
    short_ids = [tool_call["id"] for tool_call in sent[1]["tool_calls"]]
    assert short_ids == [message["tool_call_id"] for message in sent[2:]]
    assert len(set(short_ids)) == 2
    assert max(map(len, short_ids)) <= 40


@parametrize_stream
def test_long_tool_name_is_aliased_and_restored(start_gateway, stream):
    gateway = start_gateway(lambda request: call(request.tools[0].name))
    response = gateway.send_prompt("messages", "chat", tool="n" * 70, stream=stream)
    assert len(gateway.upstream_requests[0].body["tools"][0]["function"]["name"]) <= 64
    assert parse_with_sdk("messages", response).calls == [("n" * 70, {})]
    assert response.headers["x-toolwire-losses"] == "tool_name"


def test_disabling_parallel_calls_does_not_force_call(start_gateway):
    gateway = start_gateway("Done")
    gateway.send_prompt("chat", "messages", tool="add", parallel_tool_calls=False)
    choice = gateway.upstream_requests[0].body["tool_choice"]
    assert choice == {"type": "auto", "disable_parallel_tool_use": True}


def test_chat_call_indexes_start_at_zero(start_gateway):
    gateway = start_gateway(["Adding.", call("add", a=1), call("add", a=2)])
    response = gateway.send_prompt("chat", "messages", tool="add", stream=True)
    choices = [x for frame in split_frames(response.content) for x in frame["choices"]]
    assert {x["index"] for x in choices} == {0}
    assert {
        tool_call["index"] for x in choices for tool_call in x["delta"].get("tool_calls", ())
    } == {0, 1}


IRREGULAR_STREAMS = {
    "fragments alternate": [
        create_fragment('{"a"', "add", index=0, id="a"),
        create_fragment('{"a"', "add", index=1, id="b"),
        create_fragment(":1}", index=0),
        create_fragment(":2}", index=1),
    ],
    "both at index 0": [
        create_fragment('{"a":1}', "add", index=0, id="a"),
        create_fragment('{"a":2}', "add", index=0, id="b"),
    ],
    "no index": [
        create_fragment('{"a"', "add", id="a"),
        create_fragment(":1}"),
        create_fragment('{"a":2}', "add", id="b"),
    ],
    "id and name repeated": [
        create_fragment(piece, "add", index=index, id=f"id{index}")
        for index in (0, 1)
        for piece in ('{"a"', f":{index + 1}}}")
    ],
    "no ids": [create_fragment(f'{{"a":{x + 1}}}', "add", index=x, id="") for x in (0, 1)],
    "one id twice": [create_fragment(f'{{"a":{x + 1}}}', "add", index=x, id="a") for x in (0, 1)],
    "objects for arguments": [
        create_fragment({"a": x + 1}, "add", index=x, id=f"c{x}") for x in (0, 1)
    ],
}


@pytest.mark.parametrize("fragments", IRREGULAR_STREAMS.values(), ids=IRREGULAR_STREAMS)
def test_irregular_stream_yields_two_valid_calls(start_gateway, dialect, fragments):
    gateway = start_gateway(faults.bytewise(faults.raw_sse(*fragments, *FINAL_CHUNKS)), "Done")
    body = build_request_body(dialect, "chat", tool="add", stream=True)
    response = gateway.post(dialect, body)
    assert parse_with_sdk(dialect, response).calls == [("add", {"a": 1}), ("add", {"a": 2})]
    follow_up = gateway.post(dialect, append_tool_results(dialect, body, response))
    assert parse_with_sdk(dialect, follow_up).text == "Done"
    assert (
        len(
            {
                message["tool_call_id"]
                for message in gateway.upstream_requests[1].body["messages"][2:]
            }
        )
        == 2
    )


@parametrize_stream
def test_reused_call_id_is_replaced(start_gateway, dialect, stream):
    gateway = start_gateway(raw_call("add", id="call_0"), repeat=True)
    body = build_request_body(dialect, "chat", tool="add", stream=stream)
    for _ in range(3):
        body = append_tool_results(dialect, body, gateway.post(dialect, body))
    result_ids = [
        x
        for name, x in list_leaf_values(body)
        if name in ("tool_call_id", "tool_use_id", "call_id")
    ]
    assert len(set(result_ids)) == 3


@parametrize_stream
def test_empty_arguments_and_wrong_finish_reason_are_repaired(start_gateway, dialect, stream):
    tool_call = {"id": "a", "type": "function", "function": {"name": "now", "arguments": ""}}
    streamed = faults.raw_sse(create_chunk(tool_calls=[tool_call]), create_chunk("stop"))
    gateway = start_gateway(
        streamed if stream else build_chat_response("stop", tool_calls=[tool_call])
    )
    response = gateway.send_prompt(dialect, "chat", tool="now", stream=stream)
    assert parse_with_sdk(dialect, response).calls == [("now", {})]
    expected = {
        "chat": ['"arguments":"{}"', '"finish_reason":"tool_calls"'],
        "messages": ['"stop_reason":"tool_use"'],
        "responses": ['"arguments":"{}"'],
    }
    assert all(text in response.text for text in expected[dialect])


@parametrize_target
def test_malformed_arguments_reach_client_and_return_as_valid_json(start_gateway, target):
    gateway = start_gateway(raw_call("add", '{"a":1 "b":2}'), "Done")
    body = build_request_body("chat", "chat", tool="add")
    response = gateway.post("chat", body)
    assert parse_with_sdk("chat", response).calls == [("add", '{"a":1 "b":2}')]
    follow_up = gateway.post(
        "chat", append_tool_results("chat", body, response) | {"model": target}
    )
    assert parse_with_sdk("chat", follow_up).text == "Done"
    assert "arguments" in follow_up.headers["x-toolwire-losses"]


@parametrize_stream
def test_call_in_text_is_reported_and_not_converted(start_gateway, dialect, stream, caplog):
    leak = '<tool_call>{"name":"add","arguments":{"a":1,"b":2}}</tool_call>'
    response = start_gateway(leak).send_prompt(dialect, "chat", tool="add", stream=stream)
    assert parse_with_sdk(dialect, response)[:2] == (leak, [])
    assert "leaked_call" in (caplog.text if stream else response.headers["x-toolwire-losses"])


SIGNED = {"extra_content": {"google": {"thought_signature": "c2ln"}}}
REASONING = {
    "reasoning_content": (
        "chat",
        [Reasoning("need the rate", {"fields": ["reasoning_content"]}), call("add")],
        ("reasoning_content", "need the rate"),
    ),
    "thought_signature": ("chat", [Call("a", "add", "{}", SIGNED)], ("thought_signature", "c2ln")),
    "signed thinking": (
        "messages",
        [Reasoning("need the rate", {"signature": "c2ln"}), call("add")],
        ("signature", "c2ln"),
    ),
    "encrypted reasoning": (
        "responses",
        [Reasoning("", {"id": "rs_1", "encrypted_content": "c2ln"}), call("add")],
        ("encrypted_content", "c2ln"),
    ),
}


@parametrize_stream
@pytest.mark.parametrize(("target", "turn", "expected"), REASONING.values(), ids=REASONING)
def test_reasoning_round_trips_to_its_provider(
    start_gateway, dialect, stream, target, turn, expected
):
    gateway = start_gateway(turn, "Done")
    body = build_request_body(dialect, target, tool="add", stream=stream)
    follow_up = gateway.post(
        dialect, append_tool_results(dialect, body, gateway.post(dialect, body))
    )
    assert parse_with_sdk(dialect, follow_up).text == "Done"
    assert expected in list_leaf_values(gateway.upstream_requests[1].body)


@parametrize_target
@parametrize_stream
def test_numbers_and_unicode_round_trip_exactly(start_gateway, dialect, target, stream):
    arguments = '{"a":12345678901234567890.10,"b":0.1000,"c":"ঢাকা"}'
    gateway = start_gateway(faults.bytewise(["ক", raw_call("add", arguments)]), "Done")
    body = build_request_body(dialect, target, tool="add", stream=stream)
    response = gateway.post(dialect, body)
    assert parse_with_sdk(dialect, response)[:2] == ("ক", [("add", json.loads(arguments))])
    if not stream:
        assert "12345678901234567890.10" in response.text
    # The SDK parsed the number as a float, so restore its exact digits.
    history = json.dumps(append_tool_results(dialect, body, response))
    gateway.post(dialect, history.replace("1.2345678901234567e+19", arguments[5:28]).encode())
    assert b"12345678901234567890.10" in gateway.upstream_requests[1].raw


@parametrize_stream
def test_call_despite_tool_choice_none_is_not_forwarded(start_gateway, dialect, stream):
    choice = {"type": "none"} if dialect == "messages" else "none"
    gateway = start_gateway(["Paying.", call("pay")])
    response = gateway.send_prompt(dialect, "chat", tool="pay", tool_choice=choice, stream=stream)
    assert "although tool_choice" in response.text
    assert "call_1_1" not in response.text


def test_ignored_forced_choice_is_reported(start_gateway):
    response = start_gateway("No.").send_prompt("chat", "chat", tool="add", tool_choice="required")
    assert response.headers["x-toolwire-losses"] == "tool_choice"


def test_cached_tokens_follow_each_dialect_convention(start_gateway):
    gateway = start_gateway(
        Reply(Message("assistant", [Text("Hi")]), usage=Usage(900, 20, 600)), repeat=True
    )
    with gateway.create_anthropic_client().messages.stream(
        **build_request_body("messages", "chat")
    ) as events:
        usage = events.get_final_message().usage
    assert (usage.input_tokens, usage.cache_read_input_tokens, usage.output_tokens) == (
        300,
        600,
        20,
    )
    assert gateway.upstream_requests[0].body["stream_options"] == {"include_usage": True}
    usage = (
        gateway.create_openai_client()
        .chat.completions.create(**build_request_body("chat", "messages"))
        .usage
    )
    assert (usage.prompt_tokens, usage.prompt_tokens_details.cached_tokens) == (900, 600)


@parametrize_target
@pytest.mark.parametrize("cleanly", [False, True])
def test_truncated_stream_ends_with_error_that_sdk_raises(start_gateway, dialect, target, cleanly):
    turn = faults.cut(call("add", note="long " * 40), cleanly=cleanly)
    gateway = start_gateway(faults.slow(turn, gap=0.001))
    response = gateway.send_prompt(dialect, target, tool="add", stream=True)
    for ending in ("message_stop", "response.completed", '"finish_reason":"'):
        assert ending not in response.text
    with pytest.raises((anthropic.APIError, openai.APIError)):
        parse_with_sdk(dialect, response)
    assert gateway.wait_for_records(1)[0]["outcome"] == "failed"


@parametrize_stream
@pytest.mark.parametrize("dialect", ["chat", "responses"])
def test_server_call_is_not_exposed_as_client_call(start_gateway, dialect, stream):
    search_result = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}
    turn = [
        ServerCall("srvtoolu_1", "web_search", '{"query":"rate"}'),
        Opaque(search_result),
        "It is 15%.",
    ]
    response = start_gateway(turn).send_prompt(dialect, "messages", tool="add", stream=stream)
    assert parse_with_sdk(dialect, response)[:2] == ("It is 15%.", [])


def test_unknown_fields_pass_through_within_dialect(start_gateway, dialect):
    reply = Reply(Message("assistant", [Text("Hi")]), usage=Usage(1, 1), extra={"novel": [1]})
    gateway = start_gateway(reply)
    response = gateway.send_prompt(dialect, dialect, brand_new={"x": 1})
    assert gateway.upstream_requests[0].body["brand_new"] == {"x": 1}
    assert gateway.upstream_requests[0].body["model"] == f"upstream-{dialect}"
    assert (response.json()["novel"], response.json()["model"]) == ([1], dialect)
    assert "x-toolwire-losses" not in response.headers


def test_anthropic_headers_reach_only_messages_upstreams(start_gateway):
    gateway = start_gateway("Hi", "Hi")
    headers = {"anthropic-version": "2099-01-01", "anthropic-beta": "one,two"}
    gateway.post("messages", build_request_body("messages", "messages"), headers=headers)
    assert headers.items() <= gateway.upstream_requests[0].headers.items()
    response = gateway.post("messages", build_request_body("messages", "chat"), headers=headers)
    assert not headers.keys() & gateway.upstream_requests[1].headers.keys()
    assert response.headers["x-toolwire-losses"] == "anthropic-beta"


def test_repeated_beta_header_keeps_every_value(start_gateway):
    gateway = start_gateway("Hi")
    client = gateway.create_anthropic_client()._client
    betas = [
        ("x-api-key", gateway.create_anthropic_client().api_key),
        *(("anthropic-beta", x) for x in "ab"),
    ]
    client.post("/v1/messages", json=build_request_body("messages", "messages"), headers=betas)
    assert gateway.upstream_requests[0].headers["anthropic-beta"] == "a,b"


@parametrize_stream
def test_loss_is_reported_in_header_and_log(start_gateway, stream, caplog):
    response = start_gateway("Hi").send_prompt(
        "chat", "messages", seed=7, logit_bias={"1": 1}, stream=stream
    )
    assert response.headers["x-toolwire-losses"] == "seed, logit_bias"
    assert "seed" in caplog.text
    assert response.headers["request-id"] in caplog.text


def test_strict_mode_rejects_only_lossy_requests(start_gateway):
    gateway = start_gateway("Hi", top_level="strict = true")
    status, message = get_error(gateway.send_prompt("chat", "messages", seed=7))
    assert (status, gateway.upstream_requests) == (400, [])
    assert "seed" in message
    assert parse_with_sdk("chat", gateway.send_prompt("chat", "messages")).text == "Hi"


@parametrize_stream
def test_strict_mode_rejects_lossy_reply(start_gateway, stream):
    gateway = start_gateway(
        [ServerCall("srvtoolu_1", "web_search"), "Hi"], top_level="strict = true"
    )
    response = gateway.send_prompt("chat", "messages", stream=stream)
    assert "The gateway is strict" in response.text
    assert '"finish_reason":"' not in response.text


@pytest.mark.parametrize(
    ("dialect", "target", "fields", "expected"),
    [
        (
            "messages",
            "chat",
            {"tools": [{"type": "web_search_20250305", "name": "web_search"}]},
            "web_search",
        ),
        ("responses", "messages", {"tools": [{"type": "code_interpreter"}]}, "code_interpreter"),
        ("chat", "messages", {"n": 2}, '"n"'),
        ("responses", "chat", {"conversation": "conv_1"}, "conversation"),
        ("messages", "messages", {"thread": {"type": "continue"}}, "thread"),
    ],
)
def test_untranslatable_request_returns_400(start_gateway, dialect, target, fields, expected):
    gateway = start_gateway()
    status, message = get_error(gateway.send_prompt(dialect, target, **fields))
    assert (status, gateway.upstream_requests) == (400, [])
    assert expected in message


def test_tool_schema_is_forwarded_unchanged(start_gateway, dialect):
    gateway = start_gateway(lambda request: json.dumps(request.tools[0].parameters), repeat=True)
    for target in ("chat", "messages", "responses"):
        assert (
            json.loads(
                parse_with_sdk(dialect, gateway.send_prompt(dialect, target, tool="add")).text
            )
            == SCHEMA
        )


@pytest.mark.parametrize("target", ["chat", "responses"])
def test_translated_message_start_estimates_input_tokens(start_gateway, target):
    gateway = start_gateway(
        faults.slow(Reply(Message("assistant", [Text("Hi")]), usage=Usage(7, 1)), gap=0.01)
    )
    response = gateway.send_prompt("messages", target, text="word " * 800, stream=True)
    start, *_, delta, _ = split_frames(response.content)
    assert 900 < start["message"]["usage"]["input_tokens"] < 1100
    assert delta["usage"]["input_tokens"] == 7
