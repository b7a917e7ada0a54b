"""Tests of decoding provider replies that deviate from their wire format."""

import json

import pytest
from dialects import wire
from dialects.wire import (
    create_block_events,
    create_chunk,
    create_client,
    create_fragment,
    create_messages_stream,
    create_stop_events,
    decode_events,
    encode_sse,
)

from toolwire import errors
from toolwire.conversation import Call, Message, Reasoning, Text, TextDelta, ToolSpec, Usage
from toolwire.dialects import DIALECTS
from toolwire.dialects.errors import decode_error

ARGUMENTS_A, ARGUMENTS_B = '{"a":1}', '{"b":2}'
END_CHUNKS = (create_chunk("tool_calls"), "[DONE]")


def decode_chat_stream(*chunks, codec_client=None):
    return decode_events(codec_client or create_client("chat"), encode_sse(*chunks))[-1]


def decode_chat_reply(finish="stop", codec_client=None, **message):
    body = {"choices": [{"message": message, "finish_reason": finish}]}
    return (codec_client or create_client("chat")).decode_reply(json.dumps(body).encode())


def create_tool_call(arguments=ARGUMENTS_A, id="a", name="add", **extra):
    return {"id": id, "function": {"name": name, "arguments": arguments}, **extra}


def test_duplicate_call_with_same_id_is_decoded_once():
    duplicate_calls = [
        create_tool_call(),
        create_tool_call('{"a": 1}'),
        create_tool_call(ARGUMENTS_B),
        create_tool_call(id="b"),
    ]
    assert [x.arguments for x in decode_chat_reply(tool_calls=duplicate_calls).message.calls] == [
        ARGUMENTS_A,
        ARGUMENTS_B,
        ARGUMENTS_A,
    ]

    tool_use = {"type": "tool_use", "id": "a", "name": "add", "input": {"a": 1}}
    stream = create_messages_stream(
        *create_block_events(0, tool_use),
        *create_block_events(1, tool_use),
        *create_stop_events("tool_use"),
    )
    assert decode_events(create_client("messages"), stream)[-1].message.calls == [
        Call("a", "add", ARGUMENTS_A)
    ]

    item = {"type": "function_call", "call_id": "a", "name": "add", "arguments": ARGUMENTS_A}
    stream = encode_sse(
        {"type": "response.output_item.added", "item": item | {"arguments": ""}},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"output": [{"type": "reasoning"}, item]}},
    )
    assert decode_events(create_client("responses"), stream)[-1].message.calls == [
        Call("a", "add", ARGUMENTS_A)
    ]


def test_calls_in_second_choice_are_decoded_unless_n_exceeds_one():
    messages = [{"content": "Hm"}, {"tool_calls": [create_tool_call()]}]
    choices = [{"message": message, "finish_reason": "tool_calls"} for message in messages]
    body = json.dumps({"choices": choices}).encode()
    for extra, calls in (({}, [Call("a", "add", ARGUMENTS_A)]), ({"n": 2}, [])):
        codec_client = create_client("chat")
        codec_client.encode_request(wire.create_request(extra=extra))
        assert codec_client.decode_reply(body).message.calls == calls


@pytest.mark.parametrize("prefix", [b"\xef\xbb\xbf", b"\n: PROCESSING\n\n"])
def test_reply_after_bom_or_keep_alive_is_decoded(prefix):
    body = json.dumps({"choices": [{"message": {"content": "Hi"}}]}).encode()
    assert create_client("chat").decode_reply(prefix + body).message.text == "Hi"


def test_usage_without_counts_is_none_and_later_zeros_are_ignored():
    def decode_usage(*usages):
        return decode_chat_stream(
            create_chunk("stop"), *({"usage": usage} for usage in usages)
        ).usage

    assert decode_usage({"prompt_tokens": None, "cost": 1}) is None
    assert decode_usage({"prompt_tokens": 7}, {"prompt_tokens": 0}, {}) == Usage(7)


def test_responses_state_in_late_events_is_preserved():
    reasoning = {"type": "reasoning", "id": "rs"}
    call = {"type": "function_call", "call_id": "a", "name": "add"}
    stream = encode_sse(
        {"type": "response.output_item.done", "output_index": 0, "item": reasoning},
        {"type": "response.output_item.added", "output_index": 1, "item": call},
        {
            "type": "response.function_call_arguments.done",
            "output_index": 1,
            "arguments": ARGUMENTS_A,
        },
        {"type": "response.done", "response": {"output": [reasoning | {"encrypted_content": "e"}]}},
    )
    history = wire.append_results(decode_events(create_client("responses"), stream)[-1])
    sent = wire.encode_body("responses", wire.create_request(messages=history))["input"]
    assert (sent[1]["encrypted_content"], sent[2]["arguments"]) == ("e", ARGUMENTS_A)


@pytest.mark.parametrize(
    "failure",
    [
        b'error: {"code":500,"message":"boom"}',
        b'{"error":{"message":"boom"}}',
        b'data: {"object":"error","message":"boom"}',
        b'data: {"detail":"boom"}',
    ],
)
def test_stream_error_in_any_framing_raises_server_error(failure):
    with pytest.raises(errors.ServerError, match="boom"):
        decode_events(
            create_client("chat"),
            encode_sse(create_fragment(ARGUMENTS_A, "add", id="a")),
            failure + b"\n\n",
            encode_sse("[DONE]"),
        )


def test_container_is_resent_only_with_tool_results():
    tool_use = {"type": "tool_use", "id": "a", "name": "add", "input": {}}
    body = {"content": [tool_use], "stop_reason": "tool_use", "container": {"id": "box"}}
    history = wire.append_results(create_client("messages").decode_reply(json.dumps(body).encode()))
    sent = wire.encode_body("messages", wire.create_request(messages=history))
    assert (sent["container"], sent["messages"][1].keys()) == ("box", {"role", "content"})
    history.append(Message("user", [Text("Something else")]))
    assert "container" not in wire.encode_body("messages", wire.create_request(messages=history))


def test_call_id_used_in_history_is_replaced():
    codec_client = create_client("chat")
    first = decode_chat_reply(codec_client=codec_client, tool_calls=[create_tool_call(id="call_0")])
    codec_client.encode_request(wire.create_request(messages=wire.append_results(first)))
    second = decode_chat_reply(
        codec_client=codec_client,
        tool_calls=[create_tool_call(id="call_0"), create_tool_call(id="")],
    )
    assert first.message.calls[0].id == "call_0"
    assert len({"", "call_0", *(call.id for call in second.message.calls)}) == 4


@pytest.mark.parametrize(
    ("finish", "stop"),
    [
        *(
            (finish, "calls")
            for finish in ("stop", "tool_calls", "", None, "function_call", "STOP")
        ),
        *(("length", "length"), ("MAX_TOKENS", "length"), ("model_length", "length")),
        *(("token_limit", "length"), ("incomplete", "length")),
        *(("content_filter", "refusal"), ("content_filtered", "refusal"), ("SPII", "refusal")),
        ("function_call_filter: MALFORMED_FUNCTION_CALL", "invalid"),
    ],
)
def test_finish_reason_determines_whether_calls_run(finish, stop):
    assert decode_chat_reply(finish, tool_calls=[create_tool_call()]).stop == stop
    assert (
        decode_chat_stream(
            create_fragment(ARGUMENTS_A, "add", id="a"), create_chunk(finish), "[DONE]"
        ).stop
        == stop
    )


def test_later_finish_reason_does_not_override_length():
    assert (
        decode_chat_stream(
            create_fragment(ARGUMENTS_A, "add", id="a"), create_chunk("length"), *END_CHUNKS
        ).stop
        == "length"
    )


def test_reply_without_calls_has_end_stop():
    assert decode_chat_reply("tool_calls", content="Hi", tool_calls=[]).stop == "end"


@pytest.mark.parametrize(
    ("reason", "stop"),
    [
        ("end_turn", "calls"),
        ("max_tokens", "length"),
        ("length", "length"),
        ("refusal", "refusal"),
        ("schema_enforcement_failed", "invalid"),
    ],
)
def test_messages_stop_reason_determines_whether_calls_run(reason, stop):
    call = create_block_events(0, {"type": "tool_use", "id": "a", "name": "add", "input": {}})
    reply = decode_events(
        create_client("messages"), create_messages_stream(*call, *create_stop_events(reason))
    )[-1]
    assert (reply.stop, reply.message.calls, reply.usage) == (stop, [Call("a", "add")], Usage(5, 2))


@pytest.mark.parametrize(
    "chunks",
    [
        [],
        ["[DONE]"],
        [create_chunk(content="Half a sent")],
        [create_fragment(ARGUMENTS_A, "add", id="a")],
        [create_fragment(ARGUMENTS_A, "add", id="a"), create_chunk("null")],
        [create_fragment('{"a"', "add", id="a"), "[DONE]"],
        [
            create_fragment(ARGUMENTS_A, "add", id="a"),
            create_chunk("tool_calls"),
            create_fragment("", "add", id="b"),
        ],
    ],
)
def test_incomplete_chat_stream_raises_broken_reply(chunks):
    with pytest.raises(errors.BrokenReplyError):
        decode_chat_stream(*chunks)


@pytest.mark.parametrize("dialect", ["messages", "responses"])
def test_stream_truncated_at_any_offset_raises_broken_reply(dialect):
    reply = decode_chat_reply(content="ক", tool_calls=[create_tool_call()])
    body = wire.translate_events([reply], wire.create_request(dialect), stream=True).rstrip()
    for length in range(0, len(body), 7):
        with pytest.raises(errors.BrokenReplyError):
            decode_events(create_client(dialect), body[:length])
    assert decode_events(create_client(dialect), body)[-1].stop == "calls"


@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
def test_standard_sse_framing_is_decoded_byte_by_byte(newline):
    multiline_event = b"".join(
        b"data:%b\n" % line.encode()
        for line in json.dumps(create_chunk(content="খ"), indent=1).split("\n")
    )
    body = (
        b"\xef\xbb\xbf"
        + encode_sse(create_chunk(content="ক\u2028"))
        + b": comment\nid: 4\n\n"
        + multiline_event
        + b"\n"
        + encode_sse(create_chunk("stop"))
    )
    body = body.replace(b"\n", newline)
    reply = decode_events(create_client("chat"), *(body[i : i + 1] for i in range(len(body))))[-1]
    assert reply.message.text == "ক\u2028খ"


def test_surrogate_pair_split_across_events_is_joined():
    halves = [json.dumps(create_chunk(content=text)) for text in ("a\ud83d", "\ude00b")]
    assert (
        decode_chat_stream(create_chunk(content="-"), *halves, *END_CHUNKS).message.text == "-a😀b"
    )


def test_events_before_error_in_same_read_are_returned():
    decoder = create_client("messages").create_stream_decoder()
    text = create_block_events(
        0, {"type": "text", "text": ""}, {"type": "text_delta", "text": "Hi"}
    )
    failure = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
    assert TextDelta(0, "Hi") in decoder.feed(create_messages_stream(*text, failure))
    with pytest.raises(errors.ServerError) as raised:
        decoder.close()
    assert raised.value.status == 529


@pytest.mark.parametrize("dialect", DIALECTS)
def test_error_body_with_status_200_raises(dialect):
    body = json.dumps({"error": {"code": 429, "message": "Slow down"}}, indent=1).encode()
    for stream in (False, True):
        with pytest.raises(errors.RateLimitError, match="Slow down"):
            wire.decode_body(create_client(dialect), body, stream)


def test_error_finish_reason_raises_server_error():
    with pytest.raises(errors.ServerError):
        decode_chat_stream(
            create_fragment(ARGUMENTS_A, "add", id="a"), create_chunk("error"), "[DONE]"
        )


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("body", [b"", b"[]", b"{}", b"<html>", b"\xff", b'{"a":' * 5000])
def test_malformed_body_raises_broken_reply(dialect, body):
    with pytest.raises(errors.BrokenReplyError, match=dialect):
        create_client(dialect).decode_reply(body)


@pytest.mark.parametrize("size", [1, 3, 100])
@pytest.mark.parametrize(
    ("content", "reasoning", "text"),
    [
        ("\n<think>a < b</think>\n\nYes", ["a < b"], "Yes"),
        ("<thinker> is a tag", [], "<thinker> is a tag"),
        ("Write <think>x</think>", [], "Write <think>x</think>"),
        ("<thi", [], "<thi"),
    ],
)
def test_only_leading_think_block_is_reasoning(size, content, reasoning, text):
    chunks = [create_chunk(content=content[i : i + size]) for i in range(0, len(content), size)]
    for reply in (decode_chat_reply(content=content), decode_chat_stream(*chunks, *END_CHUNKS)):
        assert [x.text for x in reply.message.parts if isinstance(x, Reasoning)] == reasoning
        assert reply.message.text == text


SIGNATURE = {"google": {"thought_signature": "c2ln"}}


@pytest.mark.parametrize(
    "state",
    [
        {"reasoning_content": "need the rate"},
        {"reasoning_content": ""},
        {"reasoning": "need the rate"},
        {"extra_content": SIGNATURE},
        {"reasoning_details": [{"type": "reasoning.encrypted", "data": "ZW5j", "index": 0}]},
    ],
)
def test_reasoning_is_resent_only_to_originating_provider(state):
    call = {"type": "function", **create_tool_call(extra_content=SIGNATURE)}
    sent = {"role": "assistant", "content": None, **state, "tool_calls": [call]}
    for reply in (decode_chat_reply(**sent), decode_chat_stream(create_chunk(**sent), *END_CHUNKS)):
        request = wire.create_request(messages=wire.append_results(reply))
        assert wire.encode_body("chat", request)["messages"][1] == sent
        for dialect in DIALECTS:
            other_client = create_client(dialect, "another")
            assert not any(
                x in other_client.encode_request(request) for x in (b"rate", b"c2ln", b"ZW5j")
            )
            assert {"reasoning", "extra_content"} <= {loss.name for loss in other_client.losses}


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("arguments", ['{"q":"tea" "n":2}', "[1]", '{"text":"Dear', '{"n":NaN}'])
def test_invalid_arguments_stay_raw_and_are_resent_as_valid_json(dialect, arguments):
    reply = decode_chat_reply(tool_calls=[create_tool_call(arguments)])
    assert reply.message.calls[0].arguments == arguments
    leaves = wire.list_leaf_values(
        wire.encode_body(dialect, wire.create_request(messages=wire.append_results(reply)))
    )
    sent = [json.loads(x) for key, x in leaves if key == "arguments"]
    assert sent == [{"INVALID_JSON": arguments}] or ("INVALID_JSON", arguments) in leaves


def test_aliased_tool_name_is_restored_in_reply():
    names = ["n" * 70, "n" * 71, "billing.refund", "billing_refund", "যোগ"]
    codec_client = create_client("chat")
    request = wire.create_request(tools=[ToolSpec(name, "", {}) for name in names])
    aliases = [
        tool["function"]["name"]
        for tool in json.loads(codec_client.encode_request(request))["tools"]
    ]
    calls = [create_tool_call(id=str(index), name=alias) for index, alias in enumerate(aliases)]
    assert aliases[3] == "billing_refund"
    assert max(map(len, aliases)) == 64
    for reply in (
        decode_chat_reply(codec_client=codec_client, tool_calls=calls),
        decode_chat_stream(create_chunk(tool_calls=calls), *END_CHUNKS, codec_client=codec_client),
    ):
        assert [call.name for call in reply.message.calls] == names


def test_responses_arguments_only_in_final_event_are_decoded():
    item = {"type": "function_call", "id": "fc", "call_id": "a", "name": "add", "arguments": ""}
    added = {"type": "response.output_item.added", "output_index": 0, "item": item}
    output = [item | {"arguments": ARGUMENTS_A}]
    for final_status, stop in (("completed", "calls"), ("incomplete", "length")):
        last = {"type": f"response.{final_status}", "response": {"output": output}}
        reply = decode_events(create_client("responses"), encode_sse(added, last))[-1]
        assert (reply.stop, [call.arguments for call in reply.message.calls]) == (
            stop,
            [ARGUMENTS_A],
        )


def test_refusal_is_decoded_as_text_with_refusal_stop():
    for reply in (
        decode_chat_reply(refusal="No."),
        decode_chat_stream(create_chunk(refusal="No."), create_chunk("stop")),
    ):
        assert (reply.stop, reply.message.text) == ("refusal", "No.")
        history = [*wire.append_results(reply), Message("user", [Text("Why?")])]
        assert (
            wire.encode_body("chat", wire.create_request(messages=history))["messages"][1][
                "content"
            ]
            == "No."
        )


@pytest.mark.parametrize(
    ("status", "body", "error_type", "expected_message"),
    [
        (
            502,
            "<html><title>502 Bad Gateway</title><p>x</html>",
            errors.ServerError,
            "502 Bad Gateway",
        ),
        (503, "", errors.ServerError, "no reason"),
        (413, "Too large", errors.BadRequestError, "Too large"),
        (301, "Moved", errors.BrokenReplyError, "Moved"),
        (
            400,
            [{"error": {"code": 400, "message": "API key not valid."}}],
            errors.AuthenticationError,
            "not valid",
        ),
        (422, {"detail": [{"msg": "Extra inputs"}]}, errors.BadRequestError, "Extra inputs"),
        (404, {"error": "model 'x' not found"}, errors.NotFoundError, "'x' not found"),
        (
            400,
            {"error": {"message": "prompt is too long: 9 > 8"}},
            errors.ContextLengthError,
            "9 > 8",
        ),
        (
            400,
            {"error": {"message": "Your credit balance is too low"}},
            errors.BillingError,
            "credit",
        ),
        (
            429,
            {"error": {"code": "insufficient_quota", "message": "Pay"}},
            errors.BillingError,
            "Pay",
        ),
        (
            403,
            {"error": {"code": "monthly_spend_cap_exceeded", "request_id": "r1"}},
            errors.BillingError,
            "r1",
        ),
    ],
)
def test_error_body_in_any_format_gives_type_and_message(
    status, body, error_type, expected_message
):
    text = body if isinstance(body, str) else json.dumps(body)
    error = decode_error(status, {"retry-after": "30", "set-cookie": "x"}, text.encode())
    assert (type(error), error.status, error.headers) == (error_type, status, {"retry-after": "30"})
    assert expected_message in str(error)


def test_single_call_outside_list_is_decoded():
    assert decode_chat_reply(tool_calls=create_tool_call()).message.calls == [
        Call("a", "add", ARGUMENTS_A)
    ]
    assert decode_chat_stream(
        create_chunk(tool_calls=create_tool_call()), *END_CHUNKS
    ).message.calls == [Call("a", "add", ARGUMENTS_A)]


@pytest.mark.parametrize("logprob", [float("-inf"), float("nan")])
def test_non_finite_logprob_does_not_fail_decoding(logprob):
    text, logprobs = '"logprob": NaN', {"content": [{"token": "x", "logprob": logprob}]}
    body = {"choices": [{"message": {"content": text}, "logprobs": logprobs}]}
    assert create_client("chat").decode_reply(json.dumps(body).encode()).message.text == text
    stream_chunk = {"choices": [{"delta": {"content": text}, "logprobs": logprobs}]}
    assert decode_chat_stream(stream_chunk, create_chunk("stop")).message.text == text


@pytest.mark.parametrize(
    "calls",
    [
        [create_tool_call(""), create_tool_call(ARGUMENTS_A)],
        [create_tool_call(ARGUMENTS_A), create_tool_call("")],
        [create_tool_call(""), create_tool_call(ARGUMENTS_A, id="", name="")],
        *(
            [create_tool_call(arguments)]
            for arguments in (ARGUMENTS_A + ARGUMENTS_A, ARGUMENTS_A + "{}", "{}" + ARGUMENTS_A)
        ),
    ],
)
def test_empty_or_concatenated_duplicate_is_not_second_call(calls):
    assert decode_chat_reply(tool_calls=calls).message.calls == [Call("a", "add", ARGUMENTS_A)]


TOOL_USE = {"type": "tool_use", "id": "a", "name": "add", "input": {}}


def create_arguments_delta(text):
    return {"type": "input_json_delta", "partial_json": text}


@pytest.mark.parametrize(
    "second_block", [TOOL_USE, TOOL_USE | {"name": ""}, TOOL_USE | {"id": "b", "name": ""}]
)
def test_arguments_in_second_block_are_merged_or_fail_in_gateway(second_block):
    stream = create_messages_stream(
        *create_block_events(0, TOOL_USE),
        *create_block_events(1, second_block, create_arguments_delta(ARGUMENTS_A)),
        *create_stop_events("tool_use"),
    )
    assert decode_events(create_client("messages"), stream)[-1].message.calls == [
        Call("a", "add", ARGUMENTS_A)
    ]
    with pytest.raises(errors.BrokenReplyError):
        decode_events(create_gateway_client("messages"), stream)


def create_gateway_client(dialect):
    codec_client = create_client(dialect)
    codec_client.encode_request(wire.create_request(dialect))
    return codec_client


def test_incomplete_arguments_end_messages_stream_with_error():
    stream = create_messages_stream(
        *create_block_events(0, TOOL_USE, create_arguments_delta('{"a": 12')),
        *create_stop_events("tool_use"),
    )
    body = wire.translate_events(
        decode_events(create_gateway_client("messages"), stream),
        wire.create_request("messages"),
        True,
    )
    assert wire.split_frames(body)[-1]["type"] == "error"


def test_mismatched_delta_type_is_decoded_or_raises():
    text_delta = {"type": "text_delta", "text": "Hi"}
    stream = create_messages_stream(
        *create_block_events(0, {"type": "thinking"}, text_delta), *create_stop_events("end_turn")
    )
    assert decode_events(create_client("messages"), stream)[-1].message.text == "Hi"
    mismatched_events = [
        *create_block_events(0, TOOL_USE),
        *create_block_events(1, {"type": "text"}, create_arguments_delta(ARGUMENTS_A)),
        *create_stop_events("tool_use"),
    ]
    with pytest.raises(errors.BrokenReplyError):
        decode_events(create_client("messages"), create_messages_stream(*mismatched_events))


def test_later_delta_does_not_override_length_or_input_tokens():
    last = {"type": "message_delta", "usage": {"input_tokens": 0, "output_tokens": 3}}
    stream = create_messages_stream(
        *create_block_events(0, TOOL_USE),
        create_stop_events("max_tokens")[0],
        last | {"delta": {"stop_reason": "end_turn"}},
        {"type": "message_stop"},
    )
    reply = decode_events(create_client("messages"), stream)[-1]
    assert (reply.stop, reply.usage) == ("length", Usage(5, 3))


def test_text_continued_in_second_choice_raises_broken_reply():
    second_choice = {
        "choices": [{"index": 1, "delta": {"content": " 500"}, "finish_reason": "stop"}]
    }
    with pytest.raises(errors.BrokenReplyError):
        decode_chat_stream(create_chunk(content="Pay"), second_choice, "[DONE]")


def test_gateway_reply_with_missing_calls_raises_broken_reply():
    with pytest.raises(errors.BrokenReplyError, match="sent none"):
        decode_chat_reply("tool_calls", create_gateway_client("chat"), tool_calls=[])


@pytest.mark.parametrize("block_type", ["tool_result", "image", "document"])
def test_user_block_type_in_reply_is_relayed_unchanged(block_type):
    user_block = {
        "type": block_type,
        "tool_use_id": "a",
        "source": {"type": "url", "url": "https://a.example"},
    }
    stream = create_messages_stream(
        *create_block_events(0, user_block), *create_stop_events("end_turn")
    )
    body = wire.translate_events(
        decode_events(create_gateway_client("messages"), stream),
        wire.create_request("messages"),
        True,
    )
    assert wire.split_frames(body)[1]["content_block"] == user_block
