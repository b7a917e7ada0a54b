"""Approvals are single-use, and an idempotency key executes once across runs."""

import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from pathlib import Path

import pytest

from toolwire import Agent, Context, Happened, Rerun, UsageError, tool
from toolwire.testing import ScriptedModel, call


def create_agent(payments, *turns, error=None, **options):
    @tool(**options)
    def pay(invoice: str, amount: Decimal, context: Context, currency: str = "BDT") -> str:
        """Pay an invoice."""
        payments.append(context.idempotency_key)
        time.sleep(0.02)
        if error:
            raise error
        return f"Receipt {len(payments)}."

    turns = turns or [call("pay", invoice="A", amount=500)]

    def reply(request):
        index = sum(message.role == "assistant" for message in request.messages)
        return turns[index] if index < len(turns) else "Paid."

    return Agent(ScriptedModel(reply, repeat=True), [pay])


def list_data_files():
    return list(Path(os.environ["TOOLWIRE_DATA"]).rglob("*"))


@pytest.mark.parametrize("dialect", [None, "chat", "messages", "responses"])
def test_history_resumed_many_times_at_once_pays_once(run_agent, dialect):
    payments = []
    agent = create_agent(payments, approve=True)
    paused = agent.run("Pay A.")
    assert list_data_files() == []
    history = paused.export(dialect) if dialect else paused.messages

    def approve_call(_):
        return run_agent(agent, history=history, decisions={paused.pending[0].id: True})

    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(approve_call, range(8)))
    assert len(payments) == 1
    assert {(each.status, each.calls[0].value) for each in results} == {("done", "Receipt 1.")}


def test_separate_pauses_with_the_same_call_do_not_collide():
    payments = []
    for _ in range(2):
        agent = create_agent(payments, approve=True)
        paused = agent.run("Pay A.")
        agent.run(history=paused.messages, decisions={paused.pending[0].id: True})
    assert len(payments) == 2


def test_approval_of_edited_arguments_is_rejected():
    payments = []
    agent = create_agent(payments, approve=True)
    paused = agent.run("Pay A.")
    history = json.loads(
        json.dumps(paused.export("chat")).replace(":500}", ":50000}").replace(": 500}", ": 50000}")
    )
    assert "50000" in str(history)
    with pytest.raises(UsageError, match="changed since the run paused"):
        agent.run(history=history, decisions={paused.pending[0].id: True})
    assert payments == []


def test_approval_after_a_later_message_has_expired():
    agent = create_agent([], approve=True)
    paused = agent.run("Pay A.")
    later = agent.run("Hello?", history=paused.messages)
    with pytest.raises(UsageError, match="expired"):
        agent.run(history=later.messages, decisions={paused.pending[0].id: True})


def test_run_without_a_claim_writes_nothing():
    assert create_agent([]).run("Pay A.").status == "done"
    assert list_data_files() == []


def test_idempotency_key_executes_once_across_concurrent_runs(run_agent):
    payments = []
    spellings = [{"amount": 500}, {"amount": "500.00", "currency": "BDT"}] * 4

    def run_once(arguments):
        turn = call("pay", invoice="A", **arguments)
        agent = create_agent(payments, turn, idempotency_key=lambda invoice: invoice)
        return run_agent(agent, "Pay A.")

    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(run_once, spellings))
    assert payments == ["A"]
    assert {(each.status, each.calls[0].value) for each in results} == {("done", "Receipt 1.")}


def test_idempotency_key_with_other_arguments_is_an_error():
    payments = []
    for amount in (500, 900):
        turn = call("pay", invoice="A", amount=amount)
        result = create_agent(payments, turn, idempotency_key=lambda invoice: invoice).run("Pay A.")
    assert len(payments) == 1
    assert result.calls[0].is_error and "other arguments" in result.calls[0].result.text


def test_certain_failure_frees_the_idempotency_key():
    payments, key = [], lambda invoice: invoice
    create_agent(payments, error=ValueError("locked"), idempotency_key=key).run("Pay A.")
    assert create_agent(payments, idempotency_key=key).run("Pay A.").calls[0].value == "Receipt 2."


@pytest.mark.parametrize(
    ("decision", "payment_count", "value"), [(Rerun(), 2, "Receipt 2."), (Happened("OK"), 1, "OK")]
)
def test_key_with_unknown_outcome_pauses_later_runs_until_decided(decision, payment_count, value):
    payments, key = [], lambda invoice: invoice
    create_agent(payments, error=TimeoutError(), idempotency_key=key).run("Pay A.")
    agent = create_agent(payments, idempotency_key=key)
    paused = agent.run("Pay A.")
    assert (paused.reason, len(payments)) == ("in_doubt", 1)
    for _ in range(2):
        agent.run(history=paused.messages, decisions={paused.pending[0].id: decision})
    assert (agent.run("Pay A.").calls[0].value, len(payments)) == (value, payment_count)


def test_idempotency_key_function_is_checked_when_the_tool_is_defined():
    with pytest.raises(UsageError, match="idempotency_key has the parameter 'bill'"):
        create_agent([], idempotency_key=lambda bill, total: bill)


@pytest.mark.parametrize("decision", [Happened("Paid."), Rerun()])
def test_outcome_decision_on_a_call_that_never_started_is_rejected(decision):
    payments = []
    agent = create_agent(payments, approve=True, idempotency_key=lambda invoice: invoice)
    paused = agent.run("Pay.", run_id="r")
    with pytest.raises(UsageError, match="has not started"):
        agent.run(run_id="r", decisions={paused.pending[0].id: decision})
    agent.run(run_id="r", decisions={paused.pending[0].id: True})
    assert payments == ["A"]


def test_approval_after_a_denial_is_rejected():
    agent = create_agent([], approve=True)
    call_id = agent.run("Pay.", run_id="r").pending[0].id
    agent.run(run_id="r", decisions={call_id: False})
    with pytest.raises(UsageError, match="already denied"):
        agent.run(run_id="r", decisions={call_id: True})


def test_outcome_decision_on_a_call_that_is_not_pending_is_rejected():
    agent = create_agent([], error=TimeoutError())
    call_id = agent.run("Pay.", run_id="r").calls[0].id
    with pytest.raises(UsageError, match="not pending"):
        agent.run(run_id="r", decisions={call_id: Happened()})
