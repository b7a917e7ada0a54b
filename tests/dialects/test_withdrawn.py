"""Blocks that Anthropic withdraws: those of a model that refused, and incomplete ones."""

import json

import pytest
from dialects import wire
from dialects.wire import create_block_events, create_messages_stream, create_stop_events

from toolwire import Agent
from toolwire.testing import ScriptedServer, faults

REASONING = {"type": "thinking", "thinking": "", "signature": "c2ln"}
TEXT = {"type": "text", "text": "Paying. "}
FALLBACK = {"type": "fallback", "from": {"model": "first"}, "to": {"model": "second"}}
SEARCH_RESULT = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}


def make_search_block(id):
    return {"type": "server_tool_use", "id": id, "name": "web_search", "input": {}}


def make_payment_block(id, amount):
    return {"type": "tool_use", "id": id, "name": "pay", "input": {"amount": amount}}


def make_stream(blocks):
    events = [
        event
        for index, content in enumerate(blocks)
        for event in create_block_events(index, content)
    ]
    return create_messages_stream(*events, *create_stop_events("tool_use"))


def make_response(blocks, reason="tool_use"):
    return faults.raw({"content": blocks, "stop_reason": reason})


def make_incomplete_stream(content, text):
    *start, stop = create_block_events(
        0, content, {"type": "input_json_delta", "partial_json": text}
    )
    rest = [
        *create_block_events(0, FALLBACK),
        *create_block_events(1, make_payment_block("new", 7)),
        *create_stop_events("tool_use"),
    ]
    return create_messages_stream(*start, stop | {"incomplete": True}, *rest)


def run_turn(run_agent, turn):
    paid = []

    def pay(amount: int) -> str:
        """Pay an amount."""
        paid.append(amount)
        return "paid"

    with ScriptedServer(turn, "Done.") as server:
        assert run_agent(Agent(server.model("messages"), [pay]), "Pay.").status == "done"
    return paid, server.requests[1].body["messages"][1]["content"]


@pytest.mark.parametrize(
    "send", [make_response, lambda blocks: faults.raw_sse(make_stream(blocks))]
)
@pytest.mark.parametrize("refused", [make_payment_block("old", 5), make_payment_block("new", 7)])
def test_agent_call_before_fallback_is_not_executed_or_resent(run_agent, send, refused):
    retained = [make_search_block("srvtoolu_1"), SEARCH_RESULT, TEXT]
    after = [FALLBACK, REASONING, make_payment_block("new", 7)]
    before = [
        REASONING,
        *retained,
        {"type": "connector_text"},
        refused,
        make_search_block("srvtoolu_2"),
    ]
    paid, history_blocks = run_turn(run_agent, send(before + after))
    assert paid == [7]
    assert history_blocks[:-1] == [*retained, FALLBACK, REASONING]


@pytest.mark.parametrize("text", ['{"amount":5}', '{"amount":5'])
@pytest.mark.parametrize(
    "content", [make_payment_block("old", 0), make_search_block("s"), {"type": "new_kind"}]
)
def test_agent_incomplete_block_is_not_executed_or_resent(run_agent, content, text):
    turn = faults.raw_sse(make_incomplete_stream(content, text))
    assert run_turn(run_agent, turn) == ([7], [FALLBACK, make_payment_block("new", 7)])


def test_agent_incomplete_call_with_tool_use_stop_is_not_executed(run_agent):
    *start, stop = create_block_events(1, make_payment_block("old", 5))
    events = [
        *create_block_events(0, make_payment_block("new", 7)),
        *start,
        stop | {"incomplete": True},
    ]
    turn = faults.raw_sse(create_messages_stream(*events, *create_stop_events("tool_use")))
    assert run_turn(run_agent, turn) == ([7], [make_payment_block("new", 7)])


def test_stream_decoder_fallback_block_sets_reply_model():
    assert (
        wire.decode_body(wire.create_client("messages"), make_stream([FALLBACK]), True).model
        == "second"
    )


def relay_stream(body, dialect):
    codec_client, request = wire.create_client("messages"), wire.create_request(dialect)
    codec_client.encode_request(request)
    return wire.translate_events(wire.decode_events(codec_client, body), request, stream=True)


def test_stream_encoder_messages_client_receives_incomplete_flag():
    frames = wire.split_frames(
        relay_stream(make_incomplete_stream(make_payment_block("old", 0), '{"am'), "messages")
    )
    stops = [(x["index"], x.get("incomplete")) for x in frames if x["type"] == "content_block_stop"]
    assert stops == [(0, True), (0, None), (1, None)]


@pytest.mark.parametrize("dialect", ["chat", "responses"])
def test_stream_encoder_withdrawn_call_in_other_dialect_sends_error(dialect):
    body = relay_stream(
        make_stream([make_payment_block("old", 5), FALLBACK, make_payment_block("new", 7)]), dialect
    )
    assert "withdrew a call" in json.dumps(wire.split_frames(body)[-1])


def test_agent_compaction_stop_continues_run(run_agent):
    summary = {"type": "compaction", "content": "So far: nothing."}
    with ScriptedServer(make_response([summary], "compaction"), "Done.") as server:
        assert run_agent(Agent(server.model("messages")), "Hi").text == "Done."
    assert server.requests[1].body["messages"][-1]["content"] == [summary]
