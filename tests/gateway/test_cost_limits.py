"""Recorded replies, replayed under `max_cost` and under a spend cap."""

import json
from decimal import Decimal

import pytest
from dialects import wire
from gateway.helpers import parametrize_target
from msgspec.structs import replace

from toolwire import Agent, Price
from toolwire.conversation import ServerTool
from toolwire.cost.budget import DEFAULT_MAX_TOKENS, Budget
from toolwire.cost.estimation import estimate_body_cost_bound
from toolwire.dialects import get_codec
from toolwire.errors import ToolwireError
from toolwire.testing import ScriptedServer, faults
from toolwire.tools import web_search

PRICE = Price(input=3, output=15, search=10)
PRICE_SETTING = "price = {input = 3, output = 15, search = 10}"
PDF_URL = "https://example.com/invoice.pdf"


def list_billed_recordings(shared_directory, dialect):
    """Return each successful recording that has a request, with its reported usage."""
    billed = []
    for recorded in wire.load_recordings(shared_directory, dialect):
        if recorded.status == 200 and recorded.request:
            try:
                reply = wire.decode_body(
                    wire.create_client(dialect), recorded.body, recorded.stream
                )
            except ToolwireError:
                continue
            if reply.usage and reply.usage.input_tokens:
                billed.append((recorded, reply.usage))
    assert len(billed) > 50
    return billed


def create_turn(recorded):
    headers = {"content-type": "text/event-stream" if recorded.stream else "application/json"}
    return faults.raw(recorded.body, headers=headers)


@parametrize_target
def test_max_cost_below_recorded_cost_refuses_request(shared_directory, target):
    overruns = []
    with ScriptedServer() as server:
        for recorded, usage in list_billed_recordings(shared_directory, target):
            model = server.model(target, price=PRICE)
            model.name = recorded.request.get("model", "")
            try:
                request = get_codec(target).decode_request(json.dumps(recorded.request).encode())
            except ToolwireError:
                continue
            request.tools = [
                replace(tool, definition=tool.definition | {"max_uses": max(usage.searches, 1)})
                if isinstance(tool, ServerTool)
                else tool
                for tool in request.tools
            ]
            if usage.output_tokens > DEFAULT_MAX_TOKENS:  # A live model would obey that limit.
                request.max_tokens = request.max_tokens or usage.output_tokens
            limit = PRICE.calculate_cost(usage) - Decimal("1e-9")
            if Budget(limit, request, [model]).allows_request(model, []):
                overruns.append((recorded.id, model.name, usage))
    assert overruns == []


@parametrize_target
def test_spend_cap_below_recorded_cost_refuses_request(
    start_gateway, shared_directory, target, monkeypatch
):
    billed = list_billed_recordings(shared_directory, target)
    tables = []
    for index, (recorded, usage) in enumerate(billed):
        monkeypatch.setenv(f"CAPPED_KEY_{index}", f"sk-capped-key-{index}")
        cap = PRICE.calculate_cost(usage) - Decimal("1e-8")
        tables += [
            f'[keys.key{index}]\nkey_env = "CAPPED_KEY_{index}"\nmonthly_cap = {cap:f}',
            f'[models.model{index}]\nprovider = "{target}"\n{PRICE_SETTING}',
            f"name = {json.dumps(recorded.request.get('model') or 'model')}",
        ]
    gateway = start_gateway("Hello", repeat=True, extra_tables="\n".join(tables))
    overruns, refused_count = [], 0
    for index, (recorded, usage) in enumerate(billed):
        body = recorded.request | {"model": f"model{index}"}
        response = gateway.post(target, body, key=f"sk-capped-key-{index}")
        refused_count += "cap" in response.text
        if len(gateway.upstream_requests) > len(overruns):
            overruns.append((recorded.id, recorded.request.get("model"), usage))
    assert overruns == []
    assert refused_count > len(billed) * 0.9


@pytest.mark.parametrize(("limit", "expected_reason"), [("0.95", "max_cost"), ("20", None)])
def test_max_cost_ten_searches_stays_within_limit(shared_directory, limit, expected_reason):
    recordings = wire.load_recordings(shared_directory, "messages")
    recorded = next(each for each in recordings if each.id == "cc42e6a4b525-0")
    with ScriptedServer(create_turn(recorded), "Done.") as server:
        model = server.model("messages", price=PRICE)
        agent = Agent(model, [web_search(max_uses=10)], max_cost=limit, max_tokens=1000)
        result = agent.run("Search.")
    assert result.reason == expected_reason
    assert result.cost <= Decimal(limit)


@pytest.mark.parametrize(
    ("dialect", "block"),
    [
        ("messages", {"type": "document", "source": {"type": "url", "url": PDF_URL}}),
        ("responses", {"type": "input_file", "file_url": PDF_URL}),
        ("chat", {"type": "file", "file": {"file_data": PDF_URL}}),
    ],
)
def test_cost_bound_pdf_url_is_equal_in_library_and_gateway(dialect, block):
    messages = [{"role": "user", "content": [block]}]
    field = "input" if dialect == "responses" else "messages"
    request = wire.decode_request(dialect, **{field: messages})
    request.max_tokens = 100
    with ScriptedServer() as server:
        model = server.model(dialect, price=Price(input=1, output=0))
        budget = Budget(Decimal(1), request, [model])
        budget.allows_request(model, [])
        assert (
            budget.ceiling == estimate_body_cost_bound(request, 200, model, None) == Decimal("0.2")
        )
        assert Agent(model, max_cost="0.1").run(history=messages).reason == "max_cost"
