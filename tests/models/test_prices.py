"""Prices, reply costs and the bounds that `max_cost` uses."""

import json
from contextlib import ExitStack
from decimal import Decimal

import pytest
from dialects import wire

from toolwire import Agent, Model, Price, Usage, UsageError
from toolwire.testing import ScriptedServer, faults

USAGE = Usage(1000, 100, cache_read_tokens=600, cache_write_tokens=100, searches=2)


def test_custom_price_includes_cache_reads_writes_and_searches():
    price = Price(3, 15, cache_read=0.3, cache_write="3.75", search=10)
    listed_cost = Model("anthropic:claude-sonnet-4-5", api_key="x").calculate_cost(USAGE)
    assert price.calculate_cost(USAGE) == listed_cost == Decimal("0.022955")


def test_one_hour_cache_write_costs_more():
    usage = Usage(1000, cache_write_tokens=1000, cache_write_1h_tokens=400)
    listed_cost = Model("anthropic:claude-sonnet-4-5", api_key="x").calculate_cost(usage)
    assert (
        Price(3, 15, cache_write="3.75").calculate_cost(usage) == listed_cost == Decimal("0.00465")
    )


@pytest.mark.parametrize(
    "model",
    [
        Model("anthropic:no-such-model", api_key="x"),
        Model("claude-sonnet-4-5", base_url="http://127.0.0.1:1"),
        Model("m", base_url="http://127.0.0.1:1", price=Price(1, 1)),
    ],
)
def test_unknown_price_returns_none(model):
    assert model.calculate_cost(USAGE) is None


@pytest.mark.parametrize("amount", [-1, "cheap", float("nan")])
def test_invalid_rate_raises_usage_error(amount):
    with pytest.raises(UsageError, match=r"price\.output"):
        Price(1, amount)


@pytest.fixture
def create_agent(monkeypatch):
    """Create an agent on a preset whose base URL is a server that returns `body`."""
    with ExitStack() as stack:

        def create_agent(name, body, price=None, **settings):
            server = stack.enter_context(ScriptedServer(faults.raw(body)))
            monkeypatch.setenv("OPENAI_BASE_URL", server.base_url("responses"))
            monkeypatch.setenv("ANTHROPIC_BASE_URL", server.base_url("messages"))
            return Agent(Model(name, api_key="x", price=price), **settings)

        yield create_agent


def build_responses_body(**fields):
    output = [{"type": "message", "content": "Hi"}]
    return {"output": output, "usage": {"input_tokens": 1000, "output_tokens": 100}, **fields}


def build_messages_body(**counts):
    usage = {"input_tokens": 1000, "output_tokens": 100, **counts}
    return {"content": [{"type": "text", "text": "Hi"}], "stop_reason": "end_turn", "usage": usage}


@pytest.mark.parametrize(("tier", "multiplier"), [("default", 1), ("priority", 2), ("flex", "0.5")])
def test_reply_cost_uses_reported_service_tier(create_agent, tier, multiplier):
    result = create_agent("openai:gpt-5", build_responses_body(service_tier=tier)).run("Hi")
    assert result.cost == Decimal("0.00225") * Decimal(multiplier)


def test_max_cost_accounts_for_higher_priced_tier(create_agent):
    agent = create_agent("openai:gpt-5", build_responses_body(), max_tokens=1000, max_cost="0.015")
    assert agent.run("Hi", extra={"service_tier": "priority"}).reason == "max_cost"
    assert agent.run("Hi").status == "done"


@pytest.mark.parametrize("price", [None, Price(3, 15, search=10)])
@pytest.mark.parametrize(
    ("step", "cost"),
    [
        ({"type": "compaction"}, "0.0595"),
        ({"type": "advisor_message", "model": "claude-opus-4-5"}, "0.0895"),
        ({"type": "fallback_message", "model": "claude-sonnet-4-5-20250929"}, "0.0595"),
        ({"type": "advisor_message", "model": "no-such-model"}, None),
    ],
)
def test_iterations_omitted_from_totals_are_priced_by_their_model(create_agent, step, cost, price):
    steps = [
        {"type": "message", "input_tokens": 1000, "output_tokens": 100},
        step | {"input_tokens": 10_000, "output_tokens": 1000},
    ]
    body = build_messages_body(iterations=steps, server_tool_use={"web_search_requests": 1})
    result = create_agent("anthropic:claude-sonnet-4-5", body, price).run("Hi")
    assert result.cost == (cost and Decimal(cost))


def test_recorded_iterations_cost_more_than_totals(shared_directory):
    replies = [
        wire.decode_body(wire.create_client("messages"), recording.body, recording.stream)
        for recording in wire.load_recordings(shared_directory, "messages")
        if b'"advisor_message"' in recording.body or b'"compaction"' in recording.body
    ]
    assert replies
    for reply in replies:
        model = Model(f"anthropic:{reply.model}", api_key="x")
        assert model.calculate_reply_cost(reply) > model.calculate_cost(reply.usage)


def test_max_cost_accounts_for_output_limit_in_extra(create_agent):
    agent = create_agent("anthropic:claude-sonnet-4-5", build_messages_body(), max_cost="0.5")
    assert agent.run("Hi", extra={"max_tokens": 60_000}).reason == "max_cost"
    assert agent.run("Hi", extra={"max_tokens": 600}).status == "done"


@pytest.mark.parametrize(("byok", "cost"), [(False, "0.0160614"), (True, "0.0360614")])
def test_openrouter_reported_cost_is_used(byok, cost):
    counts = {"cost": 0.0160614, "is_byok": byok, "cost_details": {"upstream_inference_cost": 0.02}}
    body = {"choices": [{"message": {"content": "Hi"}}], "usage": {"prompt_tokens": 9, **counts}}
    reply = wire.create_client("chat").decode_reply(json.dumps(body).encode())
    assert Model("openrouter:openai/gpt-4o-mini", api_key="x").calculate_reply_cost(
        reply
    ) == Decimal(cost)


@pytest.mark.parametrize("price", [None, Price("1.25", 10), Price("1.25", 10, cache_write=2)])
def test_twelve_hour_cache_write_costs_twice_input_rate(price):
    details = {"cache_write_tokens": 400, "cache_write_tokens_details": {"ttl_12h_tokens": 400}}
    body = build_responses_body()
    body["usage"] = {"input_tokens": 1000, "output_tokens": 0, "input_tokens_details": details}
    reply = wire.create_client("responses").decode_reply(json.dumps(body).encode())
    model = Model("openai:gpt-5", api_key="x", price=price)
    assert model.calculate_reply_cost(reply) == Decimal("0.00175")


@pytest.mark.parametrize(("reasoning", "expected"), [(None, 4096), ("high", 20_480)])
def test_max_cost_default_output_limit_includes_reasoning(reasoning, expected):
    with ScriptedServer("Hello") as server:
        model = server.model("responses", price=Price(1, 1), reasoning=reasoning)
        Agent(model, max_cost=1).run("Hi")
    assert server.requests[0].body["max_output_tokens"] == expected


def test_max_cost_accounts_for_twelve_hour_cache_write():
    with ScriptedServer("Hello") as server:
        agent = Agent(server.model("responses", price=Price(100, 0)), max_cost="0.15")
        assert agent.run("Hi", extra={"prompt_cache_options": {"ttl": "12h"}}).reason == "max_cost"
        assert agent.run("Hi").status == "done"
