"""Tests of the replies, streams and errors that are encoded for gateway clients."""

import json

import anthropic
import openai
import pytest
from dialects import wire
from dialects.wire import (
    create_chunk,
    create_client,
    create_fragment,
    create_request,
    decode_events,
    encode_sse,
    translate_events,
)
from hypothesis import given, settings
from hypothesis import strategies as st

from toolwire import errors
from toolwire.conversation import (
    Call,
    Citation,
    Message,
    Opaque,
    Origin,
    Reasoning,
    Reply,
    ServerCall,
    Text,
    Usage,
)
from toolwire.dialects import DIALECTS, get_codec, reply_to_events
from toolwire.dialects.errors import decode_error
from toolwire.dialects.events import generate_part_events

each_dialect = pytest.mark.parametrize("dialect", DIALECTS)
each_stream_mode = pytest.mark.parametrize("stream", [False, True])
REASONING = Reasoning("need the rate", {"fields": ["reasoning_content"]})
SIGNED_REASONING = Reasoning("", {"signature": "c2ln"})


def create_reply(dialect, *parts, stop=None):
    message = Message("assistant", list(parts), Origin(dialect, "upstream"))
    return Reply(message, stop or ("calls" if message.calls else "end"), Usage(900, 20, 600))


def round_trip_reply(reply, dialect, stream, **extra):
    """Return the assistant turn that the upstream receives after a round trip through an SDK."""
    body = translate_events(reply_to_events(reply), create_request(dialect, extra=extra), stream)
    history = wire.build_sdk_history(dialect, body, stream)
    request = wire.build_next_request(dialect, history, wire.list_call_ids(history))
    return wire.encode_body(reply.message.origin.dialect, request)["messages"][1]


text_strategy = st.text(min_size=1, max_size=6).filter(
    lambda text: "<" not in text and text.strip()
)
call_strategy = st.builds(
    Call,
    st.sampled_from(["a", "a", "", "f.x:0", "y" * 70]),
    st.just("add"),
    st.dictionaries(text_strategy, text_strategy, max_size=2).map(json.dumps),
)
parts_strategy = st.lists(
    st.builds(Text, text_strategy) | call_strategy | st.builds(Reasoning, text_strategy), max_size=6
)


@settings(max_examples=150)
@given(
    parts_strategy,
    st.sampled_from(DIALECTS),
    st.sampled_from(DIALECTS),
    st.randoms(use_true_random=False),
)
def test_interleaved_parts_stream_in_order_and_match_unstreamed_reply(parts, source, dialect, rng):
    reply, request = create_reply(source, *parts), create_request(dialect)
    queues = [list(generate_part_events(index, part)) for index, part in enumerate(parts)]
    events = reply_to_events(reply)[:1] if parts else []
    queues[:1] = [queue[1:] for queue in queues[:1]]
    started = 1
    while any(queues):
        index = rng.choice([i for i, queue in enumerate(queues[: started + 1]) if queue])
        events.append(queues[index].pop(0))
        started = max(started, index + 1)
    body = translate_events([*events, reply], request, stream=True)
    split_offset = rng.randrange(len(body))
    streamed = decode_events(create_client(dialect), body[:split_offset], body[split_offset:])[-1]
    unstreamed = create_client(dialect).decode_reply(
        translate_events([reply], request, stream=False)
    )
    assert (
        wire.summarize_reply(streamed)[:2]
        == wire.summarize_reply(unstreamed)[:2]
        == wire.summarize_reply(reply)[:2]
    )
    assert streamed.stop == unstreamed.stop == reply.stop
    ids = wire.list_call_ids(wire.build_sdk_history(dialect, body, True))
    assert len(set(ids) - {""}) == len(reply.message.calls)


@each_dialect
def test_text_and_calls_are_streamed_without_buffering(dialect):
    decoder, encoder = (
        create_client("chat").create_stream_decoder(),
        get_codec(dialect).StreamEncoder(create_request(dialect)),
    )
    for stream_chunk, expected_bytes in [
        (create_chunk(reasoning_content="hm"), b""),
        (create_chunk(content="one"), b"one"),
        (create_fragment('{"two', "add", id="a", index=0), b"two"),
        (create_fragment('":2}', index=0), b"2}"),
        (create_fragment('{"three', "add", id="b", index=1), b"three"),
    ]:
        assert expected_bytes in encoder.feed(decoder.feed(encode_sse(stream_chunk)))


def test_usage_after_finish_reason_reaches_messages_client():
    usage = {
        "prompt_tokens": 900,
        "completion_tokens": 20,
        "prompt_tokens_details": {"cached_tokens": 600},
    }
    events = decode_events(
        create_client("chat"),
        encode_sse(create_chunk("stop", content="Hi"), {"choices": [], "usage": usage}),
    )
    body = translate_events(events, create_request("messages"), stream=True)
    sdk_usage = wire.decode_with_sdk("messages", body, True).usage
    assert (sdk_usage.input_tokens, sdk_usage.cache_read_input_tokens, sdk_usage.output_tokens) == (
        300,
        600,
        20,
    )
    assert decode_events(create_client("messages"), body)[-1].usage == Usage(900, 20, 600)
    assert wire.encode_body("chat", create_request(stream=True))["stream_options"] == {
        "include_usage": True
    }


@each_stream_mode
def test_text_block_is_first_unless_client_requests_thinking(stream):
    events = reply_to_events(create_reply("chat", REASONING, Text("4,221")))

    def list_block_types(**fields):
        body = translate_events(events, create_request("messages", **fields), stream)
        return [block.type for block in wire.decode_with_sdk("messages", body, stream).content]

    assert list_block_types(tools=[]) == ["text"]
    assert list_block_types() == ["text", "thinking"]
    assert list_block_types(extra={"thinking": {"type": "adaptive"}}) == ["thinking", "text"]
    assert round_trip_reply(events[-1], "messages", stream)["reasoning_content"] == "need the rate"


@each_stream_mode
@pytest.mark.parametrize("dialect", ["messages", "responses"])
def test_signature_and_invalid_id_round_trip_through_another_dialect(dialect, stream):
    signature = {"extra_content": {"google": {"thought_signature": "c2ln"}}}
    reply = create_reply(
        "chat", Text("Wait."), Call("functions.add:0", "add", "{}", signature), Call("b", "add")
    )
    first, second = round_trip_reply(reply, dialect, stream)["tool_calls"]
    assert first.items() >= {"id": "functions.add:0", **signature}.items()
    assert "extra_content" not in second


@each_stream_mode
@pytest.mark.parametrize("dialect", ["chat", "responses"])
def test_thinking_and_server_blocks_round_trip_and_are_not_client_calls(dialect, stream):
    search = ServerCall("srvtoolu_1", "web_search", '{"query":"VAT"}', {"type": "server_tool_use"})
    search_result = Opaque(
        {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}
    )
    redacted = Reasoning("", {"type": "redacted_thinking", "data": "ZW5j"})
    reply = create_reply(
        "messages",
        SIGNED_REASONING,
        Text("One 😀"),
        search,
        search_result,
        Text("Two"),
        redacted,
        Call("a", "add"),
    )
    direct = wire.encode_body("messages", create_request(messages=wire.append_results(reply)))[
        "messages"
    ][1]
    assert round_trip_reply(reply, dialect, stream) == direct
    body = translate_events(reply_to_events(reply), create_request(dialect), stream)
    assert wire.summarize_with_sdk(dialect, body, stream).calls == [("add", {})]
    losses = []
    get_codec(dialect).encode_reply(reply, create_request(dialect), losses)
    assert {loss.name for loss in losses} == {"server_call", "web_search_tool_result"}


def test_opaque_reasoning_hides_upstream_and_is_not_sent_to_others():
    body = translate_events(
        [create_reply("messages", SIGNED_REASONING, Call("a", "add"))],
        create_request("chat"),
        False,
    )
    history = wire.build_sdk_history("chat", body, False)
    request = wire.build_next_request("chat", history, ["a"])
    assert request.messages[1].origin.provider.startswith("#")
    for dialect in DIALECTS:
        assert not any(
            x in create_client(dialect, "another").encode_request(request)
            for x in (b"c2ln", b"toolwire")
        )
    history[0]["reasoning_details"][0]["data"] = history[0]["reasoning_details"][0]["data"][:-9]
    with pytest.raises(errors.UsageError, match="altered"):
        wire.build_next_request("chat", history, ["a"])


@each_stream_mode
@each_dialect
def test_citations_are_encoded_in_every_dialect(dialect, stream):
    cited = Text("15%", (Citation("https://nbr.example/vat", "VAT"),))
    reply = create_reply("chat" if dialect == "messages" else "messages", cited)
    body = translate_events(reply_to_events(reply), create_request(dialect), stream)
    assert (
        wire.decode_body(create_client(dialect), body, stream).message.parts[0].citations
        == cited.citations
    )


@each_dialect
def test_unknown_reply_fields_are_preserved_in_same_dialect(dialect):
    body = json.loads(
        translate_events(
            [create_reply(dialect, Text("Hi"), Call("a", "add"))], create_request(dialect), False
        )
    )
    containers = {
        "chat": lambda: [
            body["choices"][0],
            message := body["choices"][0]["message"],
            message["tool_calls"][0],
        ],
        "messages": lambda: body["content"],
        "responses": lambda: [*body["output"], body["output"][0]["content"][0]],
    }[dialect]()
    for index, container in enumerate([body, body["usage"], *containers]):
        container["novel"] = index + 1
    reply = create_client(dialect).decode_reply(json.dumps(body).encode())
    assert json.loads(translate_events([reply], create_request(dialect), False)) == body


@each_dialect
def test_unknown_stream_fields_and_events_are_preserved_in_same_dialect(dialect):
    request = create_request(dialect, extra={"stream_options": {"include_usage": True}})
    frames = wire.split_frames(
        translate_events(reply_to_events(create_reply(dialect, Text("Hi"))), request, True)
    )
    markers = set()
    for index, frame in enumerate(frames):
        containers = [
            frame.get(name) for name in ("message", "response", "delta", "content_block", "usage")
        ]
        containers += (
            [frame, *(choice["delta"] for choice in frame["choices"])] if dialect == "chat" else []
        )
        containers += [frame] if frame.get("type", "").endswith("delta") else []
        for container_index, container in enumerate(x for x in containers if isinstance(x, dict)):
            container[f"novel_{index}_{container_index}"] = "kept"
            markers.add(f"novel_{index}_{container_index}")
    if dialect != "chat":
        frames.insert(-2, {"type": "novel_event"})
        markers.add("novel_event")
    codec_client = create_client(dialect)
    codec_client.encode_request(request)
    body = translate_events(
        decode_events(codec_client, encode_sse(*frames)), request, True
    ).decode()
    assert {marker for marker in markers if marker not in body} == set()
    assert wire.summarize_with_sdk(dialect, body.encode(), True).text == "Hi"


@each_dialect
def test_failed_stream_makes_official_sdk_raise(dialect):
    encoder = get_codec(dialect).StreamEncoder(create_request(dialect))
    body = encoder.feed(
        create_client("chat")
        .create_stream_decoder()
        .feed(encode_sse(create_fragment('{"a"', "add", id="a")))
    )
    body += encoder.encode_failure(errors.BrokenReplyError("The stream ended early"))
    assert encoder.feed([create_reply("chat")]) == b""
    with pytest.raises((openai.APIError, anthropic.APIError), match="ended early"):
        wire.decode_with_sdk(dialect, body, True)


def test_incomplete_arguments_are_marked_invalid_for_messages_client():
    events = reply_to_events(create_reply("chat", Call("a", "add", '{"amount":100')))
    unstreamed = wire.summarize_with_sdk(
        "messages", translate_events(events, create_request("messages"), False), False
    )
    assert unstreamed.calls == [("add", {"INVALID_JSON": '{"amount":100'})]
    with pytest.raises(anthropic.APIError, match="not a JSON object"):
        wire.decode_with_sdk(
            "messages", translate_events(events, create_request("messages"), True), True
        )


@pytest.mark.parametrize("dialect", ["chat", "responses"])
def test_calls_of_invalid_reply_are_not_sent_to_openai_clients(dialect):
    events = reply_to_events(create_reply("messages", Call("a", "add"), stop="invalid"))
    assert (
        wire.summarize_with_sdk(
            dialect, translate_events(events, create_request(dialect), False), False
        ).calls
        == []
    )
    with pytest.raises(openai.APIError, match="withdrew"):
        wire.decode_with_sdk(dialect, translate_events(events, create_request(dialect), True), True)


@each_dialect
@pytest.mark.parametrize("status", [400, 401, 402, 403, 404, 413, 429, 500, 503])
def test_encoded_error_keeps_status_and_type(dialect, status):
    error = decode_error(status, {}, b'{"detail":"Why"}')
    encoded_status, body = get_codec(dialect).encode_error(error)
    decoded_error = decode_error(encoded_status, {}, body)
    assert (encoded_status, type(decoded_error), decoded_error.message) == (
        status,
        type(error),
        "Why",
    )
    assert (json.loads(body).get("type") == "error") == (dialect == "messages")


def test_continued_thread_returns_error_code_that_triggers_sdk_resend():
    fields = {"messages": [{"role": "user", "content": "Hi"}]}
    assert (
        "thread" not in wire.decode_request("messages", thread={"type": "create"}, **fields).extra
    )
    with pytest.raises(errors.UsageError) as raised:
        wire.decode_request("messages", thread={"type": "continue"}, **fields)
    status, body = get_codec("messages").encode_error(raised.value)
    assert status == 400
    assert json.loads(body)["error"]["details"] == {"error_code": "thread_unsupported_request"}


def test_omitted_reasoning_is_reported_as_loss():
    message = Message("assistant", [Reasoning("Hmm"), Text("Hi")], Origin("chat", "upstream"))
    losses = []
    get_codec("messages").encode_reply(
        Reply(message), wire.create_request("messages", tools=[]), losses
    )
    assert [loss.name for loss in losses] == ["reasoning"]
