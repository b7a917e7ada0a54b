"""The evaluation's cost cap with attempts that fail."""

from decimal import Decimal

import pytest

from toolwire.conversation import Message, Reply, Text, Usage
from toolwire.cost.prices import Price
from toolwire.errors import ServerError
from toolwire.lab.eval import Case, evaluate
from toolwire.testing import ScriptedModel, ScriptedServer, faults

CASES = [Case(f"Case {number}?", answer="yes") for number in range(6)]
PRICE = Price("0.01", 1000)
OPTIONS = {"max_tokens": 100, "max_cost": "0.35"}
"""Each attempt can cost about $0.10, so three fit."""
RETRY_NOW = {"retry-after": "0"}


@pytest.mark.parametrize("concurrency", [1, 4])
@pytest.mark.parametrize(
    "fault", [faults.cut("Yes"), faults.raw({}, status=504, headers=RETRY_NOW)], ids=["cut", "504"]
)
def test_evaluate_billable_failures_count_toward_max_cost(fault, concurrency):
    with ScriptedServer(fault, repeat=True) as server:
        model = server.model(price=PRICE, max_retries=1)
        evaluation = evaluate(CASES, model, concurrency=concurrency, **OPTIONS)
    assert len(server.requests) == 3
    assert "$0.3000 of the cap" in evaluation.halt_reason
    assert 0 < evaluation.scores["baseline"].cost <= Decimal("0.3")


def test_evaluate_rejected_attempts_are_free():
    with ScriptedServer(faults.raw({}, status=503, headers=RETRY_NOW), repeat=True) as server:
        evaluation = evaluate(CASES, server.model(price=PRICE, max_retries=1), **OPTIONS)
    assert (len(server.requests), evaluation.halt_reason) == (12, None)
    assert evaluation.scores["baseline"].cost == 0


def test_evaluate_reply_with_failed_attempts_charges_each():
    message = Message("assistant", [Text("Yes")])
    reply = Reply(message, usage=Usage(1, 100), failed_attempts=(Usage(), Usage()))
    model = ScriptedModel(reply, repeat=True)
    model.calculate_cost = PRICE.calculate_cost
    evaluation = evaluate(CASES, model, concurrency=1, **OPTIONS)
    assert (len(model.requests), evaluation.scores["baseline"].cost) == (
        1,
        3 * PRICE.calculate_cost(reply.usage),
    )


def test_evaluate_custom_model_error_without_status_is_charged():
    model = ScriptedModel(ServerError("The connection was lost."), repeat=True)
    model.calculate_cost = PRICE.calculate_cost
    assert len(evaluate(CASES, model, concurrency=1, **OPTIONS).errors) == 3
