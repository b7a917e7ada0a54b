"""Stateful Responses through the official SDK, on every upstream dialect."""

import json

import openai
import pytest
from gateway.helpers import (
    SCHEMA,
    build_config,
    get_error,
    parametrize_stream,
    parametrize_target,
    run_serve_command,
    wait_until,
)

from toolwire.conversation import Call, Reasoning
from toolwire.errors import ServerError
from toolwire.gateway.state import repository, store
from toolwire.testing import ScriptedServer, call

TOOLS = [{"type": "function", "name": "add", "parameters": SCHEMA}]
REASONING = {
    "chat": Reasoning("Plan.", {"fields": ["reasoning_content"]}),
    "messages": Reasoning("Plan.", {"signature": "c2ln"}),
    "responses": Reasoning("Plan.", {"encrypted_content": "c2ln"}),
}


def create_response(client, stream=False, **fields):
    if not stream:
        return client.responses.create(**fields)
    events = list(client.responses.create(stream=True, **fields))
    assert events[0].response.id == events[-1].response.id
    return events[-1].response


def join_texts(request):
    return "|".join(message.text for message in request.messages)


def build_result(response):
    return {"type": "function_call_output", "call_id": response.output[-1].call_id, "output": "3"}


def count_entries(gateway):
    return len(gateway.query_ledger("SELECT id FROM toolwire_state_entries"))


@parametrize_target
@parametrize_stream
def test_previous_response_id_restores_history_without_instructions(start_gateway, target, stream):
    gateway = start_gateway("B", "D", join_texts, top_level="strict = true")
    client = gateway.create_openai_client()
    first = create_response(client, stream, model=target, input="A", instructions="Old")
    second = create_response(client, stream, model=target, input="C", previous_response_id=first.id)
    assert client.responses.retrieve(second.id).to_dict() == second.to_dict()
    assert second.previous_response_id == first.id
    fields = {"previous_response_id": second.id, "instructions": "New", "store": False}
    assert create_response(client, stream, model=target, input="E", **fields).output_text == (
        "New|A|B|C|D|E"
    )
    assert count_entries(gateway) == 2


@parametrize_target
@parametrize_stream
@pytest.mark.parametrize("fields", [{"type": "item_reference"}, {}, {"type": None}])
def test_item_reference_restores_reasoning_and_call(start_gateway, target, stream, fields):
    gateway = start_gateway([REASONING[target], call("add", a=1, b=2)], "Done")
    client = gateway.create_openai_client()
    first = create_response(client, stream, model=target, input="A", tools=TOOLS)
    references = [{"id": item.id, **fields} for item in first.output]
    items = [{"role": "user", "content": "A"}, *references, build_result(first)]
    assert client.responses.create(model=target, input=items, tools=TOOLS).output_text == "Done"
    assert b"Plan." in gateway.upstream_requests[1].raw
    assert target == "chat" or b'"c2ln"' in gateway.upstream_requests[1].raw


@parametrize_stream
def test_repeated_upstream_item_ids_resolve_to_their_own_items(start_gateway, stream):
    turns = [Call(f"call_{x}", "add", json.dumps({"a": x}), {"id": "fc_1"}) for x in (1, 2)]
    gateway = start_gateway(*turns, lambda request: request.messages[1].calls[0].arguments)
    client, fields = gateway.create_openai_client(), {"model": "responses", "tools": TOOLS}
    first, _ = (create_response(client, stream, input="A", **fields) for _ in turns)
    items = [{"role": "user", "content": "A"}, {"id": first.output[0].id}, build_result(first)]
    assert client.responses.create(input=items, **fields).output_text == '{"a": 1}'


def test_responses_upstream_is_asked_for_self_contained_output(start_gateway):
    gateway = start_gateway("B")
    gateway.send_prompt("responses", "responses")
    body = gateway.upstream_requests[0].body
    assert (body["store"], body["include"]) == (False, ["reasoning.encrypted_content"])


@parametrize_target
def test_fallback_gets_history_without_other_providers_reasoning(
    start_gateway_with_config, stack, target
):
    turns = [[REASONING["responses"], call("add", a=1, b=2)], ServerError("Down", status=500)]
    primary = stack.enter_context(ScriptedServer(*turns))
    backup = stack.enter_context(ScriptedServer(lambda x: x.messages[-1].results[0].text))
    tables = (
        f'[providers.primary]\ndialect = "responses"\nbase_url = "{primary.base_url()}"\n'
        f'[models.primary]\nprovider = "primary"\nfallbacks = ["{target}"]'
    )
    gateway = start_gateway_with_config(build_config(backup, extra_tables=tables))
    client, fields = gateway.create_openai_client(), {"model": "primary", "tools": TOOLS}
    first = client.responses.create(input="A", **fields)
    fields |= {"input": [build_result(first)], "previous_response_id": first.id}
    assert client.responses.create(**fields).output_text == "3"
    assert b"c2ln" in primary.requests[1].raw
    assert b"c2ln" not in backup.requests[0].raw


@pytest.mark.parametrize("cause", ["other_key", "deleted", "expired", "evicted"])
def test_unavailable_response_returns_404(start_gateway, monkeypatch, cause):
    monkeypatch.setenv("OTHER_KEY", "sk-other")
    tables = '[keys.other]\nkey_env = "OTHER_KEY"\n[state]\nmax_megabytes_per_key = 0.01'
    gateway = start_gateway("B", repeat=True, extra_tables=tables)
    client = gateway.create_openai_client()
    first = client.responses.create(model="chat", input="A" * 6000)
    if cause == "other_key":
        client = gateway.create_openai_client("sk-other")
    elif cause == "deleted":
        client.responses.delete(first.id)
    elif cause == "expired":
        timestamp = repository.get_timestamp() + 31 * 86_400_000
        monkeypatch.setattr(repository, "get_timestamp", lambda: timestamp)
    else:
        client.responses.retrieve(client.responses.create(model="chat", input="A" * 6000).id)
    request_count = len(gateway.upstream_requests)
    for send_request in (
        lambda: client.responses.retrieve(first.id),
        lambda: client.responses.delete(first.id),
        lambda: client.responses.input_items.list(first.id),
        lambda: client.responses.create(model="chat", input="C", previous_response_id=first.id),
        lambda: client.responses.create(model="chat", input=[{"id": first.output[0].id}]),
    ):
        with pytest.raises(openai.NotFoundError, match="was not found"):
            send_request()
    assert len(gateway.upstream_requests) == request_count


def test_deleted_ancestor_fails_the_chain(start_gateway):
    client = start_gateway("B", "D").create_openai_client()
    first = client.responses.create(model="chat", input="A")
    second = client.responses.create(model="chat", input="C", previous_response_id=first.id)
    client.responses.delete(first.id)
    with pytest.raises(openai.NotFoundError, match=first.id):
        client.responses.create(model="chat", input="E", previous_response_id=second.id)


def test_chain_entries_have_constant_size(start_gateway):
    gateway, previous_id = start_gateway("B", repeat=True), None
    for _ in range(10):
        response = gateway.send_prompt("responses", previous_response_id=previous_id)
        previous_id = response.json()["id"]
    sizes = [x["size"] for x in gateway.query_ledger("SELECT size FROM toolwire_state_entries")]
    assert max(sizes) - min(sizes) < 100


def test_cleanup_deletes_expired_rows(start_gateway, monkeypatch):
    monkeypatch.setattr(store, "CLEANUP_INTERVAL_SECONDS", 0.01)
    gateway = start_gateway("B", extra_tables="[state]\nresponse_retention_days = 1e-9")
    gateway.send_prompt("responses")
    wait_until(lambda: not gateway.query_ledger("SELECT * FROM toolwire_state_aliases"))
    wait_until(lambda: not count_entries(gateway))
    assert gateway.query_ledger("SELECT size FROM toolwire_state_sizes") == [{"size": 0}]


def test_spend_cap_counts_expanded_input(start_gateway):
    gateway = start_gateway("B", key="monthly_cap = 0.11")
    first = gateway.send_prompt("responses", text="A " * 50_000, max_output_tokens=16).json()
    response = gateway.send_prompt(
        "responses", text="A " * 6000, max_output_tokens=16, previous_response_id=first["id"]
    )
    assert (response.status_code, len(gateway.upstream_requests)) == (429, 1)


def test_oversized_response_is_sent_with_store_loss(start_gateway):
    gateway = start_gateway("B", extra_tables="[state]\nmax_megabytes_per_key = 0.0001")
    response = gateway.send_prompt("responses")
    assert (response.json()["store"], response.headers["x-toolwire-losses"]) == (False, "store")


def test_disabled_storage_error_says_to_send_store_false(start_gateway):
    gateway = start_gateway("B", extra_tables="[state]\nstore_responses = false")
    response_id = gateway.send_prompt("responses").json()["id"]
    status, message = get_error(gateway.send_prompt("responses", previous_response_id=response_id))
    assert (status, "store: false" in message) == (400, True)
    assert not gateway.query_ledger("SELECT 1 FROM sqlite_master WHERE name LIKE '%_state_%'")


@pytest.mark.parametrize(
    ("fields", "expected_status"),
    [
        ({"previous_response_id": 1}, 400),
        ({"previous_response_id": "resp_\0"}, 404),
        ({"previous_response_id": "resp_1", "input": 1}, 400),
        ({"input": [{"type": "item_reference", "id": ["\0"]}]}, 404),
        ({"store": "false"}, 400),
    ],
)
def test_invalid_state_field_returns_client_error(start_gateway, fields, expected_status):
    assert start_gateway().send_prompt("responses", **fields).status_code == expected_status


def test_input_items_are_paginated(start_gateway):
    client = start_gateway("B").create_openai_client()
    items = [{"role": "user", "content": text} for text in "123"]
    response = client.responses.create(model="chat", input=items)
    pages = client.responses.input_items.list(response.id, limit=2)
    assert [item.content[0].text for item in pages] == ["3", "2", "1"]


def test_postgres_replica_reads_state_of_another(start_gateway, postgres_url, monkeypatch):
    monkeypatch.setenv("LEDGER_URL", postgres_url)
    reasoning_turn = [REASONING["messages"], Call("toolu_1", "add", "{}")]
    gateway = start_gateway(
        "B", join_texts, reasoning_turn, "Done", top_level='ledger_env = "LEDGER_URL"'
    )
    with run_serve_command(gateway.config) as replica:
        client = replica.create_openai_client()
        first = create_response(gateway.create_openai_client(), True, model="chat", input="A")
        items = [{"role": "user", "content": "C"}, {"id": first.output[0].id}]
        second = client.responses.create(model="chat", input=items, previous_response_id=first.id)
        assert second.output_text == "A|B|C|B"
        client.responses.delete(first.id)
        assert gateway.get(f"/v1/responses/{first.id}").status_code == 404
        message = gateway.send_prompt("chat", "messages", tool="add").json()["choices"][0][
            "message"
        ]
        messages = [
            {"role": "user", "content": "Hi"},
            {"role": "assistant", "tool_calls": message["tool_calls"]},
            {"role": "tool", "tool_call_id": "toolu_1", "content": "3"},
        ]
        replica.send_prompt("chat", "messages", tool="add", messages=messages)
        assert b'"c2ln"' in gateway.upstream_requests[-1].raw
