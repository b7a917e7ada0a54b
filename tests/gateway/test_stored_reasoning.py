"""Reasoning that a Chat client discards is restored for the upstream that generated it."""

import pytest
from gateway.helpers import (
    KEY,
    append_tool_results,
    build_config,
    build_request_body,
    parametrize_stream,
)

from toolwire.conversation import Call, Reasoning
from toolwire.gateway.state import repository
from toolwire.testing import ScriptedServer

CALLS = [Call("call_1", "add", '{"a":12345}'), Call("call_2", "add", "{}")]
SIGNED_CALL = Call(
    "call_1", "add", "{}", {"extra_content": {"google": {"thought_signature": "c2ln"}}}
)
TURNS = {
    "claude": (
        "messages",
        [Reasoning("", {"signature": "c2ln"}), "Visible", *CALLS],
    ),
    "openai": ("responses", [Reasoning("", {"encrypted_content": "c2ln"}), "Visible", *CALLS]),
    "deepseek": ("chat", [Reasoning("c2ln", {"fields": ["reasoning_content"]}), "Visible", *CALLS]),
    "gemini": ("chat", ["Visible", SIGNED_CALL, CALLS[1]]),
}
parametrize_provider = pytest.mark.parametrize(("target", "turn"), TURNS.values(), ids=TURNS)


def run_first_step(gateway, model, stream=False):
    """Return the second request of a client that retains only standard fields."""
    body = build_request_body("chat", model, text="Prompt", tool="add", stream=stream)
    body = append_tool_results("chat", body, gateway.post("chat", body))
    message = body["messages"][1]
    calls = [{name: x[name] for name in ("id", "type", "function")} for x in message["tool_calls"]]
    body["messages"][1] = {
        "role": "assistant",
        "content": message.get("content"),
        "tool_calls": calls,
    }
    return body


@parametrize_provider
@parametrize_stream
def test_discarded_reasoning_is_restored(start_gateway, target, turn, stream):
    gateway = start_gateway(turn, "Done", top_level="strict = true")
    assert gateway.post("chat", run_first_step(gateway, target, stream)).status_code == 200
    raw = gateway.upstream_requests[1].raw
    assert (raw.count(b'"c2ln"'), raw.count(b"Visible"), raw.count(b'"call_2"')) == (1, 1, 2)
    [entry] = gateway.query_ledger("SELECT data FROM toolwire_state_entries")
    assert not any(text in entry["data"] for text in (b"Prompt", b"Visible", b"12345"))


@parametrize_provider
@pytest.mark.parametrize("difference", ["key", "provider", "conversation"])
def test_reasoning_is_not_restored_elsewhere(
    start_gateway_with_config, stack, monkeypatch, target, turn, difference
):
    monkeypatch.setenv("OTHER_KEY", "sk-other")
    upstream = stack.enter_context(ScriptedServer(turn, "Done"))
    other = stack.enter_context(ScriptedServer("Done"))
    tables = (
        f'[providers.other]\ndialect = "{target}"\nbase_url = "{other.base_url(target)}"\n'
        f'[models.other]\nprovider = "other"\nfallbacks = ["{target}"]\n'
        '[keys.other]\nkey_env = "OTHER_KEY"'
    )
    gateway = start_gateway_with_config(build_config(upstream, extra_tables=tables))
    body = run_first_step(gateway, target)
    if difference == "provider":
        body["model"] = "other"
    elif difference == "conversation":
        body["messages"][0]["content"] = "Another prompt"
    response = gateway.post("chat", body, key="sk-other" if difference == "key" else KEY)
    assert response.status_code == 200
    assert b"c2ln" not in [*upstream.requests, *other.requests][1].raw


@parametrize_provider
def test_expired_reasoning_is_a_named_loss(start_gateway, monkeypatch, target, turn):
    gateway = start_gateway(turn, "Done")
    body = run_first_step(gateway, target)
    timestamp = repository.get_timestamp() + 61 * 60_000
    monkeypatch.setattr(repository, "get_timestamp", lambda: timestamp)
    assert gateway.post("chat", body).headers["x-toolwire-losses"] == "reasoning"
    assert b"c2ln" not in gateway.upstream_requests[1].raw


def test_required_reasoning_is_a_named_loss_when_storage_is_off(start_gateway):
    gateway = start_gateway(
        TURNS["deepseek"][1],
        "Done",
        model="rules = {needs_reasoning_content = true}",
        extra_tables="[state]\nstore_reasoning = false",
    )
    response = gateway.post("chat", run_first_step(gateway, "chat"))
    assert response.headers["x-toolwire-losses"] == "reasoning"


def test_reply_without_reasoning_stores_nothing(start_gateway):
    gateway = start_gateway(CALLS, "Done", top_level="strict = true")
    assert gateway.post("chat", run_first_step(gateway, "chat")).status_code == 200
    assert not gateway.query_ledger("SELECT id FROM toolwire_state_entries")
