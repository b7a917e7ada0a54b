"""A sub-agent's approvals, unknown outcomes and costs are its parent's too."""

import os
import subprocess
import sys
from decimal import Decimal

import pytest
from msgspec.structs import replace

from toolwire import (
    Agent,
    Context,
    Deny,
    Happened,
    Hooks,
    Price,
    RunStore,
    ToolwireError,
    Usage,
    UsageError,
    dump_messages,
    load_messages,
    tool,
)
from toolwire.conversation import Message, Reply, Text
from toolwire.errors import ProviderError
from toolwire.testing import ScriptedModel, call


def create_model(*turns, name="scripted"):
    """Return a model that picks its turn from the conversation, so that any process can resume."""

    def reply(request):
        index = sum(message.role == "assistant" for message in request.messages)
        return turns[index] if index < len(turns) else request.messages[-1].results[0].text

    return ScriptedModel(reply, repeat=True, name=name)


def create_parent(on_pay, *, depth=1, prompts=("Pay A.",), after=(), **options):
    @tool(**options)
    def pay(amount: Decimal, context: Context) -> str:
        """Pay an amount."""
        on_pay((amount, context.deps))
        return "Receipt."

    agent = Agent(create_model(call("pay", amount=500), *after), [pay])
    for _ in range(depth):
        calls = [call("clerk", prompt=prompt) for prompt in prompts]
        agent = Agent(create_model(calls), [agent.as_tool(name="clerk", description="Pays.")])
    return agent


@pytest.mark.parametrize("depth", [1, 2])
@pytest.mark.parametrize("record", ["journal", "store", "history"])
def test_child_approval_resumes_through_the_parent_once(run_agent, tmp_path, record, depth):
    payments = []
    parent = create_parent(payments.append, depth=depth, approve=True)
    options = {
        "journal": {"journal": tmp_path / "run.jsonl"},
        "store": {"store": f"sqlite:///{tmp_path / 'runs.db'}", "run_id": "r"},
        "history": {},
    }[record]
    paused = run_agent(parent, "Pay.", **options)
    (pending,) = paused.pending
    assert (paused.status, pending.name, pending.arguments) == ("paused", "pay", {"amount": 500})
    if record == "store":
        assert [each.call.id for each in RunStore(options["store"]).list_pending()] == [pending.id]
    options = options or {"history": load_messages(dump_messages(paused.messages))}
    assert [each.id for each in run_agent(parent, None, **options).pending] == [pending.id]
    for _ in range(2):
        result = run_agent(parent, None, decisions={pending.id: True}, deps="bank", **options)
        assert (result.status, result.text, payments) == ("done", "Receipt.", [(500, "bank")])


def test_concurrent_children_are_decided_separately(run_agent, tmp_path):
    payments, path = [], tmp_path / "run.jsonl"
    parent = create_parent(
        payments.append, prompts=[f"Pay {n}." for n in "ABCDEFGHIJKL"], approve=True
    )
    first, *others = run_agent(parent, "Pay.", journal=path).pending
    assert len(run_agent(parent, None, journal=path, decisions={first.id: True}).pending) == 11
    result = run_agent(parent, None, journal=path, decisions={r.id: Deny("No.") for r in others})
    assert (result.status, len(payments)) == ("done", 1)


def test_edited_or_exported_history_rejects_the_approval():
    payments = []
    parent = create_parent(payments.append, approve=True)
    paused = parent.run("Pay.")
    edited = load_messages(dump_messages(paused.messages))
    result = edited[-1].results[0]
    result.child_entries = tuple(data.replace(":500}", ":50000}") for data in result.child_entries)
    for history in (edited, paused.export("chat")):
        with pytest.raises(UsageError, match="missing or has changed"):
            parent.run(history=history, decisions={paused.pending[0].id: True})
    assert payments == []


def test_kill_during_child_payment_is_pending_in_the_parent(run_agent, tmp_path):
    payments, path = [], tmp_path / "run.jsonl"
    assert subprocess.run([sys.executable, __file__, path], check=False).returncode == 9
    parent = create_parent(payments.append, depth=2)
    paused = run_agent(parent, None, journal=path)
    assert [(r.name, r.needs) for r in paused.pending] == [("pay", "outcome")]
    result = run_agent(parent, None, journal=path, decisions={paused.pending[0].id: Happened("Ok")})
    assert (result.status, result.text, payments) == ("done", "Ok", [])


def raise_timeout(payment):
    raise TimeoutError


@pytest.mark.parametrize("depth", [1, 2])
@pytest.mark.parametrize("decision, status", [(Happened("Ok"), "done"), (False, "stopped")])
def test_child_timeout_is_pending_in_the_parent(run_agent, depth, decision, status):
    parent = create_parent(raise_timeout, depth=depth)
    paused = run_agent(parent, "Pay.")
    assert (paused.reason, [r.needs for r in paused.pending]) == ("in_doubt", ["outcome"])
    decisions = {paused.pending[0].id: decision}
    assert run_agent(parent, None, history=paused.messages, decisions=decisions).status == status


def test_children_do_not_repeat_each_other(run_agent):
    payments = []
    run_agent(create_parent(payments.append, prompts=[f"Pay A, {n}." for n in range(8)]), "Pay.")
    assert len(payments) == 1


def test_child_keeps_its_own_store(tmp_path):
    payments = []
    child = create_parent(payments.append, depth=0, idempotency_key=lambda amount: amount)
    child.settings["store"] = RunStore(f"sqlite:///{tmp_path / 'child.db'}")
    child.run("Pay.")
    parent = Agent(create_model(call("agent", prompt="Pay.")), [child.as_tool()])
    parent.run("Pay.", store=f"sqlite:///{tmp_path / 'parent.db'}")
    assert len(payments) == 1


def test_child_that_fails_after_a_side_effect_stops_the_parent(run_agent):
    result = run_agent(create_parent(id, after=[ProviderError("Down", status=400)]), "Pay.")
    assert (result.status, [doubt.kind for doubt in result.doubts]) == (
        "stopped",
        ["unknown_outcome"],
    )


def test_parent_hooks_apply_to_child_calls(run_agent):
    class DenyPayments(Hooks):
        def before_tool_call(self, call, context):
            return Deny("No payments.") if call.name == "pay" else None

    payments = []
    result = run_agent(create_parent(payments.append), "Pay.", hooks=[DenyPayments()])
    assert ("No payments." in result.text, payments) == (True, [])


def create_billed_model(get_part):
    def reply(request):
        part = get_part(len(request.messages))
        part = replace(part, id=os.urandom(4).hex()) if hasattr(part, "id") else part
        stop = "calls" if hasattr(part, "id") else "end"
        return Reply(Message("assistant", [part]), stop, Usage(10, 100))

    model = ScriptedModel(reply, repeat=True)
    model.price = Price(input=0, output=1000)
    return model


@pytest.mark.parametrize("limit", [None, "0.35", "0.55"])
def test_usage_and_cost_add_up_within_max_cost(run_agent, tmp_path, limit):
    child_model = create_billed_model(lambda n: call("count", n=n) if n < 7 else Text("Counted."))
    child = Agent(child_model, [tool(lambda n: n, name="count", repeatable=True)], max_tokens=100)
    model = create_billed_model(lambda n: call("agent", prompt="Go.") if n == 1 else Text("Done."))
    parent = Agent(model, [child.as_tool()], max_tokens=100, max_cost=limit)
    result = run_agent(parent, "Count.", journal=tmp_path / "run.jsonl")
    request_count = len(model.requests) + len(child_model.requests)
    assert request_count == {None: 6, "0.35": 3, "0.55": 5}[limit]
    assert (result.usage.output_tokens, result.cost * 10) == (100 * request_count, request_count)
    assert result.status == ("stopped" if limit else "done")
    assert parent.run(journal=tmp_path / "run.jsonl").cost == result.cost


def test_direct_call_raises_instead_of_dropping_an_approval():
    with pytest.raises(ToolwireError, match=r"paused \(approval\)"):
        create_parent(id, depth=0, approve=True).as_tool()("Pay.")


if __name__ == "__main__":
    create_parent(lambda payment: os._exit(9), depth=2).run("Pay.", journal=sys.argv[1])
