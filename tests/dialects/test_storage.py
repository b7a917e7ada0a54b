"""Stored and exported histories."""

import json
import random

import pytest
from dialects import wire
from msgspec import Raw

from toolwire import Agent, UsageError, dump_messages, load_messages, tool
from toolwire import conversation as types
from toolwire.conversation import Call, Message, Origin, Reasoning, Text
from toolwire.dialects import DIALECTS, provenance
from toolwire.dialects.history import export_history, import_history
from toolwire.errors import ProviderError
from toolwire.testing import ScriptedModel, call

USER_MESSAGE = Message("user", [Text("Hi")])
STRINGS = ["", "a", "৳৫০০ 😀", '"\\\n\0', "\udc80", "\\ud800", "1.10"]
NUMBERS = [0, -1, 10**30, 0.1, 1e-7, 1e22, -0.0, Raw("1.10"), Raw("12345678901234567.89")]
ANTHROPIC_STATE, OPENAI_STATE = "Eq" + "A" * 50, "gAAAAA" + "B" * 50
OPENROUTER_DETAIL = {"type": "reasoning.encrypted", "data": "STATE", "format": "google-gemini-v1"}
SIGNED_REPLIES = [
    (
        Origin("messages", "anthropic", "claude"),
        ANTHROPIC_STATE,
        [Reasoning("Plan.", {"signature": ANTHROPIC_STATE}), Text("Yes.")],
    ),
    (
        Origin("responses", "openai", "gpt"),
        OPENAI_STATE,
        [Reasoning("", {"type": "reasoning", "encrypted_content": OPENAI_STATE}), Call("a", "add")],
    ),
    (
        Origin("chat", "gemini", "gemini"),
        "STATE",
        [Call("a", "add", extra={"extra_content": {"google": {"thought_signature": "STATE"}}})],
    ),
    (
        Origin("chat", "openrouter", "gemini"),
        "STATE",
        [Reasoning("", {"fields": [], "reasoning_details": [OPENROUTER_DETAIL]}), Text("Yes.")],
    ),
]


def generate_message(rng):
    def generate_value(depth):
        if depth and rng.random() < 0.5:
            return rng.choice([generate_object(depth - 1), [generate_value(depth - 1), []]])
        return rng.choice([*STRINGS, *NUMBERS, None, True, False])

    def generate_object(depth=3):
        return {key: generate_value(depth) for key in rng.sample(["type", "ক", ""], k=2)}

    def generate_parts():
        first, second, third = rng.choices(STRINGS, k=3)
        extra = rng.choice([None, {}, generate_object()])
        content = [
            Text(first, rng.choice([(), (types.Citation(second, third),)]), extra),
            types.Image(first, second, third, extra),
            types.File(first, second, third, first, extra),
            types.Opaque(generate_object()),
        ]
        outcome = rng.choice(["ran", "not_started", "unknown"])
        body = rng.choice([second, [], content])
        return [
            *content,
            Reasoning(first, extra),
            Call(first, second, third, extra),
            types.ServerCall(first, second, third, extra),
            types.CallResult(first, body, rng.random() < 0.5, outcome, extra),
        ]

    return Message(
        rng.choice(["system", "user", "assistant", "tool"]),
        rng.sample(generate_parts(), k=rng.randrange(5)),
        rng.choice([None, Origin(rng.choice(DIALECTS)), Origin("chat", "host", "gpt")]),
        rng.choice([None, generate_object()]),
        rng.random() < 0.5,
    )


def test_load_messages_generated_history_equals_original():
    rng = random.Random(14)
    for _ in range(500):
        messages = [generate_message(rng) for _ in range(rng.randrange(4))]
        text = dump_messages(messages)
        assert load_messages(text) == load_messages(text.encode()) == messages
        assert dump_messages(load_messages(text)) == text


@pytest.mark.parametrize("dialect", DIALECTS)
def test_load_messages_recorded_reply_equals_original(shared_directory, dialect):
    messages = []
    for recording in wire.load_recordings(shared_directory, dialect):
        client = wire.create_client(dialect)
        client.encode_request(wire.create_request())
        try:
            messages.append(wire.decode_body(client, recording.body, recording.stream).message)
        except ProviderError:
            continue
    assert len(messages) > 100
    assert load_messages(dump_messages(messages)) == messages


def test_load_messages_paused_history_resumes():
    @tool(approve=True)
    def pay(amount: int) -> str:
        return "paid"

    agent = Agent(ScriptedModel(call("pay", amount=5), "Done."), [pay])
    paused = agent.run("Pay.")
    history = load_messages(dump_messages(paused.messages))
    assert agent.run(history=history, decisions={paused.pending[0].id: True}).status == "done"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (None, "str or bytes"),
        (b"\xff{", "not valid JSON"),
        ("[" * 100_000, "not valid JSON"),
        ("[]", "not the output of dump_messages"),
        ('{"format":"toolwire-messages","version":true}', "positive integer"),
        ('{"format":"toolwire-messages","version":2}', "version 2.*Upgrade"),
        ('{"format":"toolwire-messages","version":1,"messages":[{"role":"x"}]}', r"\[0\].role"),
    ],
    ids=range(7),
)
def test_load_messages_invalid_text_raises(text, expected):
    with pytest.raises(UsageError, match=expected):
        load_messages(text)


@pytest.mark.parametrize(
    "messages", ["Hi", USER_MESSAGE, [{"role": "user"}], [Message("user", [], extra={"a": len})]]
)
def test_dump_messages_invalid_input_raises(messages):
    with pytest.raises(UsageError, match="messages"):
        dump_messages(messages)


def test_export_dropped_data_is_added_to_losses_once():
    origin, _, parts = SIGNED_REPLIES[0]
    result = Agent(ScriptedModel("Yes.")).run("Hi")
    result.messages += [
        Message("user", [Text("Retry.")], from_loop=True),
        Message("assistant", [*parts, Call("a", "pay", '{"a":12345678901234567.89}')], origin),
    ]
    for dialect in ("chat", "chat", "messages"):
        result.export(dialect)
    names = [loss.name for loss in result.losses]
    assert names == ["reasoning", "from_loop", "from_loop", "origin", "number"]


@pytest.mark.parametrize(("origin", "state", "parts"), SIGNED_REPLIES)
@pytest.mark.parametrize("source", ["vendor", "vendor_after_restart", "proxy"])
def test_import_signed_reasoning_is_sent_only_to_its_origin(origin, state, parts, source):
    provider = "proxy" if source == "proxy" else origin.provider
    reply = Message("assistant", parts, Origin(origin.dialect, provider, origin.family))
    stored = json.dumps(export_history([USER_MESSAGE, reply, USER_MESSAGE], origin.dialect))
    if source == "vendor_after_restart":
        provenance._origins.clear()
    request = types.Request(messages=import_history(json.loads(stored)))
    for host in (origin.provider, "proxy", "other"):
        for family in (origin.family, "qwen"):
            client = wire.create_client(origin.dialect, host, family=family)
            is_sent = state.encode() in client.encode_request(request)
            assert is_sent == ((host, family) == (provider, origin.family))
            assert is_sent or client.losses


@pytest.mark.parametrize(("state", "call_id"), [("x", "a"), ("E" + "C" * 40, "toolu_bdrk_1")])
def test_import_unidentified_signature_is_dropped(state, call_id):
    thinking = {"type": "thinking", "thinking": "Plan.", "signature": state}
    tool_use = {"type": "tool_use", "id": call_id, "name": "add", "input": {}}
    history = import_history([USER_MESSAGE, {"role": "assistant", "content": [thinking, tool_use]}])
    client = wire.create_client("messages", "anthropic", family="claude")
    assert b"signature" not in client.encode_request(types.Request(messages=history))
    assert [loss.name for loss in client.losses] == ["reasoning"]
