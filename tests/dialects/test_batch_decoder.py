"""Batch decoding produces the same events as decoding one event at a time."""

import pytest
from dialects.wire import create_chunk, create_client, create_fragment, decode_events, encode_sse
from hypothesis import given
from hypothesis import strategies as st

from toolwire.dialects.client.batch_decoder import find_delta_batch

TEXTS = st.sampled_from(["", " a", "ক", '"', '","', "\n\n", "\\", "<think>", "</think>", "<th"])
OTHER_EVENTS = {
    "chat": [
        create_chunk(reasoning="hm"),
        create_fragment("{}", "add", id="a"),
        create_chunk(content="x", new="y"),
    ],
    "messages": [{"type": "ping"}, {"type": "content_block_stop", "index": 0}],
}
TERMINAL_EVENTS = {"chat": [create_chunk("stop"), "[DONE]"], "messages": [{"type": "message_stop"}]}


def make_delta(dialect, text, **extra_fields):
    if dialect == "chat":
        return create_chunk(content=text, **extra_fields)
    delta = {"type": "text_delta", "text": text, **extra_fields}
    return {"type": "content_block_delta", "index": 0, "delta": delta}


@pytest.mark.parametrize("dialect", OTHER_EVENTS)
@given(data=st.data())
def test_stream_decoder_batched_deltas_match_individual_deltas(dialect, data):
    extra_fields = data.draw(st.sampled_from([{}, {}, {"unknown": "field"}]))
    events = [
        make_delta(dialect, x, **extra_fields) for x in data.draw(st.lists(TEXTS, min_size=40))
    ]
    for other_event in data.draw(
        st.lists(st.sampled_from(OTHER_EVENTS[dialect] + TERMINAL_EVENTS[dialect]), max_size=1)
    ):
        events.insert(data.draw(st.integers(1, len(events))), other_event)
    events = [make_delta(dialect, data.draw(TEXTS) or "Hi"), *events, *TERMINAL_EVENTS[dialect]]
    body, offset = encode_sse(*events), data.draw(st.integers(0, 500))
    expected = decode_events(create_client(dialect), *map(encode_sse, events))
    assert decode_events(create_client(dialect), body[:offset], body[offset:]) == expected


@pytest.mark.parametrize("dialect", OTHER_EVENTS)
def test_find_delta_batch_plain_deltas_returns_texts(dialect):
    batch = find_delta_batch(encode_sse(*(make_delta(dialect, str(number)) for number in range(9))))
    assert batch.texts == list("234567")


def test_find_delta_batch_carriage_return_returns_none():
    body = encode_sse(*(make_delta("chat", str(number)) for number in range(9)))
    assert find_delta_batch(body.replace(b'"3"', b'"3"\r')) is None
