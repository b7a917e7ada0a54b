"""`cost` and `max_cost` count each attempt that may have been billed."""

import json
from decimal import Decimal

import pytest

from toolwire import Agent, Price
from toolwire.errors import ProviderError
from toolwire.events import TextDelta
from toolwire.testing import ScriptedServer, call, faults

PRICE = Price(input=0, output=1000)
CUT = faults.cut("Hello", at=0.05)


def create_reply(output_tokens=100):
    choice = {"message": {"role": "assistant", "content": "Hello"}, "finish_reason": "stop"}
    usage = {"prompt_tokens": 10, "completion_tokens": output_tokens}
    return faults.raw(json.dumps({"choices": [choice], "usage": usage}))


def create_agent(server, max_retries=2, **settings):
    """Return an agent whose attempts cost at most $0.10."""
    model = server.model("chat", price=PRICE, max_retries=max_retries)
    return Agent(model, max_tokens=100, **settings)


def test_cost_two_truncated_attempts_counts_three(run_agent, tmp_path):
    with ScriptedServer(CUT, CUT, create_reply()) as server:
        for _ in range(2):
            result = run_agent(create_agent(server), "Hi", journal=tmp_path / "run.jsonl")
            assert (result.cost, result.usage.output_tokens) == (Decimal("0.3"), 300)
    assert (len(result.rounds), len(result.other_rounds)) == (1, 2)


@pytest.mark.parametrize(("limit", "expected_count"), [("0.15", 1), ("0.25", 2), ("0.3", 3)])
def test_max_cost_retry_that_does_not_fit_stops_run(run_agent, limit, expected_count):
    with ScriptedServer(CUT, CUT, create_reply()) as server:
        result = run_agent(create_agent(server, max_cost=limit), "Hi")
    assert len(server.requests) == expected_count
    assert result.reason == (None if expected_count == 3 else "max_cost")


def test_max_cost_unbilled_error_allows_retry():
    with ScriptedServer(faults.status(503), create_reply()) as server:
        assert create_agent(server, max_cost="0.15").run("Hi").cost == Decimal("0.1")


def test_max_cost_counts_attempt_before_fallback():
    with ScriptedServer(CUT, create_reply()) as server:
        fallback = server.model("chat", price=PRICE)
        result = create_agent(server, 0, fallback=[fallback], max_cost="0.15").run("Hi")
    assert (result.reason, len(server.requests)) == ("max_cost", 1)


def test_max_cost_counts_attempt_before_error_on_resume(tmp_path):
    with ScriptedServer(CUT, create_reply()) as server:
        agent, journal = create_agent(server, 0, max_cost="0.15"), tmp_path / "run.jsonl"
        with pytest.raises(ProviderError):
            agent.run("Hi", journal=journal)
        assert agent.run(journal=journal).reason == "max_cost"
        assert agent.run(journal=journal, max_cost="0.2").status == "done"


def test_max_cost_counts_interrupted_stream_on_resume(tmp_path):
    with ScriptedServer(faults.slow("Hello to you all", gap=0.02), repeat=True) as server:
        agent, journal = create_agent(server, max_cost="0.15"), tmp_path / "run.jsonl"
        with agent.stream("Hi", journal=journal) as events:
            next(event for event in events if isinstance(event, TextDelta))
        assert agent.run(journal=journal).reason == "max_cost"


def test_cost_includes_failed_attempt_of_sub_agent():
    turns = call("helper", prompt="Hi"), CUT, create_reply(), create_reply(0)
    with ScriptedServer(*turns) as server:
        child = create_agent(server).as_tool(name="helper", description="Answer a question.")
        result = create_agent(server, tools=[child]).run("Hi")
    assert [each.cost for each in result.other_rounds] == [Decimal("0.1")] * 2
