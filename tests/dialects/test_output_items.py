"""Responses streams whose IDs and indexes do not identify the items."""

import json

import pytest
from dialects.wire import create_client, create_request, decode_events, encode_sse
from hypothesis import given
from hypothesis import strategies as st

from toolwire.conversation import Reasoning, TextDelta, ToolSpec
from toolwire.errors import BrokenReplyError


def make_call_item(number, name, arguments):
    ids = {"id": f"fc_{number}", "call_id": f"call_{number}"}
    return {"type": "function_call", **ids, "name": name, "arguments": arguments}


def make_message_item(number, text):
    content = [{"type": "output_text", "text": text}]
    return {"type": "message", "id": f"msg_{number}", "role": "assistant", "content": content}


REASONING = {"type": "reasoning", "id": "rs_0", "summary": [{"text": "Hm."}]}


def make_item_events(item, index_fields, content_index=0):
    """Return the item's `added` and two delta events, and its `done` event."""
    kind, text = {
        "function_call": lambda: ("function_call_arguments", item["arguments"]),
        "message": lambda: ("output_text", item["content"][0]["text"]),
        "reasoning": lambda: ("reasoning_summary_text", "Hm."),
    }[item["type"]]()
    empty_fields = {
        key: "" if key == "arguments" else [] for key in ("arguments", "content", "summary")
    }
    start = {key: empty_fields.get(key, value) for key, value in item.items()}
    delta = {"type": f"response.{kind}.delta", "item_id": item["id"], **index_fields}
    return [
        {"type": "response.output_item.added", "item": start, **index_fields},
        *(delta | {"content_index": content_index, "delta": x} for x in (text[:2], text[2:])),
    ], {"type": "response.output_item.done", "item": item, **index_fields}


def make_completed_event(*output):
    return {"type": "response.completed", "response": {"status": "completed", "output": output}}


def replace_ids(item):
    respaced = {"arguments": item["arguments"].replace(":", ": ")} if "arguments" in item else {}
    return item | respaced | {key: item[key] + "_new" for key in ("id", "call_id") if key in item}


@given(
    calls=st.lists(st.tuples(st.sampled_from(["pay", "refund"]), st.integers(1, 2)), max_size=4),
    index=st.sampled_from(
        [lambda n: {}, lambda n: {"output_index": 0}, lambda n: {"output_index": n}]
    ),
    ends=st.sampled_from(["immediate", "last", "never"]),
    final=st.sampled_from(["same", "renamed", "reversed", "longer", "empty"]),
    content_index=st.integers(0, 1),
)
def test_stream_decoder_unreliable_ids_decodes_each_item_once(
    calls, index, ends, final, content_index
):
    expected_calls = [(name, f'{{"amount":{amount}}}') for name, amount in calls]
    items = [
        REASONING,
        make_message_item(1, "Paying."),
        *(make_call_item(n, *x) for n, x in enumerate(expected_calls)),
    ]
    events, deferred_events = [], []
    for number, item in enumerate(items):
        item_events, end = make_item_events(item, index(number), content_index)
        events += item_events
        {"immediate": events, "last": deferred_events, "never": []}[ends].append(end)
    output = {
        "same": items,
        "renamed": map(replace_ids, items),
        "reversed": map(replace_ids, reversed(items)),
        "longer": [{"type": "note"}, *map(replace_ids, items)],
        "empty": [],
    }[final]
    *decoded_events, reply = decode_events(
        create_client("responses"),
        encode_sse(*events, *deferred_events, make_completed_event(*output)),
    )
    assert [(x.name, x.arguments.replace(" ", "")) for x in reply.message.calls] == expected_calls
    assert [x.text for x in reply.message.parts if isinstance(x, Reasoning)] == ["Hm."]
    assert reply.message.text == "Paying."
    assert "".join(x.text for x in decoded_events if isinstance(x, TextDelta)) == "Paying."


def test_stream_decoder_call_only_in_final_response_is_decoded():
    first, second = (
        make_call_item(1, "pay", '{"amount":1}'),
        make_call_item(2, "pay", '{"amount":2}'),
    )
    item_events, end = make_item_events(second, {})
    stream = encode_sse(
        *item_events, end, make_completed_event(replace_ids(first), replace_ids(second))
    )
    actual_calls = decode_events(create_client("responses"), stream)[-1].message.calls
    assert sorted(json.loads(call.arguments)["amount"] for call in actual_calls) == [1, 2]


@pytest.mark.parametrize(
    "item", [make_call_item(1, "pay", '{"amount":1}'), make_message_item(1, "Paying.")]
)
def test_stream_decoder_unidentified_events_match_open_item(item):
    (start, *deltas), end = make_item_events(replace_ids(item), {})
    start = {**start, "item": start["item"] | {"id": "first", "call_id": "first"}}
    stream = encode_sse(start | {"output_index": 0}, *deltas, end, end, make_completed_event())
    assert len(decode_events(create_client("responses"), stream)[-1].message.parts) == 1


def test_stream_decoder_name_only_in_done_event_decodes_call():
    item = make_call_item(1, "pay", '{"amount":1}')
    item_events, _ = make_item_events(item | {"name": ""}, {})
    stream = encode_sse(
        *item_events, make_item_events(item | {"arguments": ""}, {})[1], make_completed_event()
    )
    [call] = decode_events(create_client("responses"), stream)[-1].message.calls
    assert (call.name, call.arguments) == ("pay", item["arguments"])


TOOL_USE = {"type": "tool_use", "id": "a", "name": "purge", "input": {}}
START_ONLY_EVENTS = {
    "responses": [
        make_item_events(make_call_item(1, "purge", ""), {})[0][0],
        make_completed_event(),
    ],
    "messages": [
        {"type": "content_block_start", "content_block": TOOL_USE},
        {"type": "message_stop"},
    ],
    "chat": [{"choices": [{"delta": {"tool_calls": [{"function": {"name": "purge"}}]}}]}, "[DONE]"],
}


def test_stream_decoder_missing_arguments_raises_broken_reply(dialect):
    def decode_calls(**properties):
        codec_client = create_client(dialect)
        codec_client.encode_request(
            create_request(tools=[ToolSpec("purge", "", {"properties": properties})])
        )
        return decode_events(codec_client, encode_sse(*START_ONLY_EVENTS[dialect]))[
            -1
        ].message.calls

    assert [call.arguments for call in decode_calls()] == ["{}"]
    with pytest.raises(BrokenReplyError):
        decode_calls(older_than={"type": "integer"})
