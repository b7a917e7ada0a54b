"""Tests of the 1.7B model with automatic tool choice."""

from dataclasses import dataclass
from datetime import UTC, datetime
from types import SimpleNamespace

from toolwire import Agent
from toolwire.tools import calculator, get_current_time

TOOLS = [calculator, get_current_time]


def get_invoice(number: str) -> dict:
    """Look up an invoice by its number. Returns its customer and its total in taka."""
    if not number.startswith("INV-"):
        raise ValueError(f"No invoice {number}. Did you mean INV-{number}?")
    return {"customer": "Rahim Traders", "total": 48250}


def test_default_model_three_independent_calls_run_in_one_turn(default_model, monkeypatch):
    # With a fixed time the model reads the same prompt on every run.
    fixed_time = datetime(2027, 1, 4, 14, 24, tzinfo=UTC)
    monkeypatch.setattr("toolwire.tools.clock.datetime", SimpleNamespace(now=fixed_time.astimezone))
    question = "What time is it in Dhaka and in London? Also, what is 1250.5 + 349.5?"
    result = Agent(default_model, TOOLS).run(question)
    dhaka, london, total = (tool_result.text for tool_result in result.messages[2].results)
    assert ("Dhaka" in dhaka, "London" in london, total) == (True, True, "1600")
    assert len(result.calls) == 3
    for expected_text in (dhaka[:5], london[:5], total):
        assert expected_text in result.text.replace(",", "")


def test_default_model_general_question_makes_no_call(default_model):
    result = Agent(default_model, TOOLS).run("What is the capital of France?")
    assert (result.calls, "Paris" in result.text) == ([], True)


def test_default_model_dependent_call_uses_previous_result(default_model):
    agent = Agent(default_model, [get_invoice, calculator])
    result = agent.run("Look up invoice INV-204 and then work out 15% of its total.")
    assert [call.name for call in result.calls] == ["get_invoice", "calculator"]
    assert "7237.5" in result.text.replace(",", "")


def test_default_model_tool_error_retries_and_returns_typed_output(default_model):
    @dataclass
    class Customer:
        name: str

    agent = Agent(default_model, [get_invoice], output=Customer)
    result = agent.run("Who is the customer on invoice 204?")
    assert result.calls[0].is_error
    assert result.output == Customer("Rahim Traders")
