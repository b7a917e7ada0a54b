"""Hooks redact, audit and enforce policy, and fail closed."""

import asyncio
import json
import os
from decimal import Decimal
from pathlib import Path

import pytest
from msgspec.structs import replace

from toolwire import Agent, Context, Deny, Hooks, Message, RunStore, UsageError, tool
from toolwire.conversation import CallResult, Text
from toolwire.errors import JournalError
from toolwire.testing import ScriptedModel, call

CARD = "4111-1111-1111-1111"


def find_customer(name: str) -> dict:
    """Find a customer."""
    return {"name": name, "card": CARD}


def create_payment_tool(payments, **options):
    @tool(**options)
    def pay(amount: Decimal) -> str:
        """Pay an amount."""
        payments.append(amount)
        return f"Paid with {CARD}."

    return pay


class RedactInPlace(Hooks):
    def before_model_request(self, request, context):
        for message in request.messages:
            for part in message.parts:
                if isinstance(part, Text):
                    part.text = part.text.replace(CARD, "[card]")
                elif isinstance(part, CallResult):
                    part.content = part.text.replace(CARD, "[card]")


class RedactAndRemind(RedactInPlace):
    async def before_model_request(self, request, context):
        super().before_model_request(request, context)
        reminder = Message("user", [Text("Be brief.")])
        return replace(request, messages=[*request.messages, reminder])


@pytest.mark.parametrize("hook", [RedactInPlace, RedactAndRemind])
@pytest.mark.parametrize("parallel", [True, False])
def test_request_hook_redacts_provider_and_journal(run_agent, tmp_path, hook, parallel):
    path, payments = tmp_path / "run.jsonl", []
    pay = create_payment_tool(payments, approve=True)
    calls = [call("find_customer", name="A"), call("find_customer", name="B")]
    model = ScriptedModel([*calls, call("pay", amount=5)], "Paid.")
    model._find_violation = lambda request: None
    agent = Agent(
        model, [find_customer, pay], hooks=[hook()], system=f"Use {CARD}.", parallel=parallel
    )
    paused = run_agent(agent, f"Charge {CARD}.", journal=path)
    decisions = {paused.pending[0].id: True}
    result = run_agent(agent, f"Charge {CARD}.", journal=path, decisions=decisions)
    assert (result.status, payments) == ("done", [5])
    stored = path.read_text(encoding="utf-8")
    assert CARD not in stored + repr(model.requests)
    assert "Charge [card]." in stored
    assert "Be brief" not in stored
    with pytest.raises(JournalError, match="another run"):
        agent.run("Charge 4222-2222-2222-2222.", journal=path)


def test_request_hook_redacts_store_and_claims(tmp_path):
    store = RunStore(f"sqlite:///{tmp_path / 'runs.db'}")
    pay = create_payment_tool([], idempotency_key=lambda amount: amount)
    model = ScriptedModel(call("pay", amount=5), "Paid.", "Yes.")
    agent = Agent(model, [pay], hooks=[RedactInPlace()], store=store)
    agent.run(f"Charge {CARD}.", session_id="s")
    assert agent.run(f"Was it {CARD}?", session_id="s").text == "Yes."
    store.close()
    assert not [path for path in tmp_path.glob("runs.db*") if CARD.encode() in path.read_bytes()]


def test_request_hook_without_record_is_called_once_per_request(run_agent):
    seen = []

    class Audit(Hooks):
        def before_model_request(self, request, context):
            seen.append((context.deps, context.round_count, context.is_sent))

    model = ScriptedModel(call("find_customer", name="A"), "Found.")
    run_agent(Agent(model, [find_customer], hooks=[Audit()], deps="tenant"), "Find A.")
    assert seen == [("tenant", 0, True), ("tenant", 1, True)]


@pytest.mark.parametrize("failing_round", [0, 1])
def test_failing_request_hook_sends_and_records_nothing_new(run_agent, tmp_path, failing_round):
    class Failing(RedactInPlace):
        def before_model_request(self, request, context):
            if context.round_count == failing_round:
                raise RuntimeError("The redaction service is down")
            super().before_model_request(request, context)

    path, model = tmp_path / "run.jsonl", ScriptedModel(call("find_customer", name="A"), "Found.")
    with pytest.raises(RuntimeError, match="is down"):
        run_agent(Agent(model, [find_customer], hooks=[Failing()]), CARD, journal=path)
    assert len(model.requests) == failing_round
    assert CARD not in path.read_text(encoding="utf-8")


def test_result_hooks_chain_and_redact_the_stored_value(run_agent, tmp_path):
    class Remove(Hooks):
        def after_tool_call(self, call, value, context):
            del value["card"]

    class Wrap(Hooks):
        async def after_tool_call(self, call, value, context):
            return [value]

    path, model = tmp_path / "run.jsonl", ScriptedModel(call("find_customer", name="A"), "Found.")
    agent = Agent(model, [find_customer], hooks=[Remove(), Wrap()])
    result = run_agent(agent, "Find A.", journal=path)
    assert result.calls[0].result.text == '[{"name":"A"}]'
    assert CARD not in path.read_text(encoding="utf-8") + repr(model.requests)


def test_failing_result_hook_withholds_the_value_and_blocks_a_repeat(run_agent):
    class Failing(Hooks):
        def after_tool_call(self, call, value, context):
            raise ValueError(value)

    payments = []
    model = ScriptedModel(call("pay", amount=5), call("pay", amount=5), "Paid.")
    result = run_agent(Agent(model, [create_payment_tool(payments)], hooks=[Failing()]), "Pay.")
    assert (result.status, payments) == ("stopped", [5])
    assert CARD not in repr(model.requests)


def test_cancelled_run_records_no_result_that_a_hook_has_not_seen(tmp_path):
    class Slow(Hooks):
        async def after_tool_call(self, call, value, context):
            task.cancel()
            await asyncio.sleep(10)

    async def run_until_cancelled():
        nonlocal task
        task = asyncio.ensure_future(agent.arun("Find A.", journal=path))
        await asyncio.wait([task])

    task, path = None, tmp_path / "run.jsonl"
    agent = Agent(ScriptedModel(call("find_customer", name="A")), [find_customer], hooks=[Slow()])
    asyncio.run(run_until_cancelled())
    stored = path.read_text(encoding="utf-8")
    assert "withheld" in stored
    assert CARD not in stored


@pytest.mark.parametrize("verdict", [Deny("Over the limit."), False, RuntimeError(CARD)])
def test_denied_call_does_not_run(run_agent, verdict):
    class Policy(Hooks):
        def before_tool_call(self, call, context):
            if isinstance(verdict, Exception):
                raise verdict
            return verdict

    payments, model = [], ScriptedModel(call("pay", amount=5), "I could not pay.")
    result = run_agent(Agent(model, [create_payment_tool(payments)], hooks=[Policy()]), "Pay.")
    assert (payments, result.calls[0].outcome) == ([], "not_started")
    assert getattr(verdict, "reason", "") in result.calls[0].result.text
    assert CARD not in repr(model.requests)


@pytest.mark.parametrize("is_recorded", [True, False])
def test_changed_call_is_what_is_approved_and_run(run_agent, tmp_path, is_recorded):
    class Clamp(Hooks):
        def before_tool_call(self, call, context):
            return {"amount": min(json.loads(call.arguments)["amount"], 12500)}

    payments, model = [], ScriptedModel(call("pay", amount=25000), "Paid.")
    agent = Agent(model, [create_payment_tool(payments, approve=True)], hooks=[Clamp()])
    record = {"journal": tmp_path / "run.jsonl"} if is_recorded else {}
    paused = run_agent(agent, "Pay 25000.", **record)
    assert paused.pending[0].arguments == {"amount": 12500}
    record = record or {"history": paused.messages}
    run_agent(agent, None, decisions={paused.pending[0].id: True}, **record)
    assert payments == [12500]


def test_hook_denies_an_approved_call_on_resume(run_agent):
    class Freeze(Hooks):
        def before_tool_call(self, call, context):
            return Deny("Frozen.") if context.deps else None

    payments, model = [], ScriptedModel(call("pay", amount=5), "The account is frozen.")
    agent = Agent(model, [create_payment_tool(payments, approve=True)], hooks=[Freeze()])
    paused = run_agent(agent, "Pay.")
    run_agent(agent, None, history=paused.messages, decisions={paused.pending[0].id: True}, deps=1)
    assert payments == []


@pytest.mark.parametrize("error, outcome", [(ValueError, "ran"), (TimeoutError, "unknown")])
def test_error_hook_rewords_but_keeps_the_outcome(run_agent, error, outcome):
    def charge() -> None:
        """Charge the card."""
        raise error(CARD)

    class Reword(Hooks):
        def on_tool_error(self, call, error, context):
            return "The bank refused."

    model = ScriptedModel(call("charge"), "It failed.")
    record = run_agent(Agent(model, [charge], hooks=[Reword()]), "Charge.").calls[0]
    assert (record.is_error, record.outcome) == (True, outcome)
    assert "The bank refused." in record.result.text
    assert CARD not in repr(model.requests)


def test_response_hook_replaces_the_recorded_reply(run_agent, tmp_path):
    class Censor(Hooks):
        def after_model_response(self, reply, context):
            return replace(reply, message=Message("assistant", [Text("Withheld.")]))

    path = tmp_path / "run.jsonl"
    result = run_agent(Agent(ScriptedModel(CARD), hooks=[Censor()]), "Hi.", journal=path)
    assert result.text == "Withheld."
    assert CARD not in path.read_text(encoding="utf-8")


def test_hook_with_invalid_return_value_raises():
    class Invalid(Hooks):
        def before_model_request(self, request, context):
            return request.messages

    with pytest.raises(UsageError, match=r"Invalid\.before_model_request must return a Request"):
        Agent(ScriptedModel("Hi."), hooks=[Invalid()]).run("Hi.")
    with pytest.raises(UsageError, match="instances of Hooks"):
        Agent(ScriptedModel(), hooks=[Invalid])


async def is_over_limit(amount, deps):
    await asyncio.sleep(0)
    return amount > deps["limit"]


def is_over_context_limit(amount, call: Context):
    return amount > call.deps["limit"]


@pytest.mark.parametrize(
    "predicate",
    [
        is_over_limit,
        is_over_context_limit,
        lambda arguments, deps: is_over_limit(arguments["amount"], deps),
    ],
)
@pytest.mark.parametrize("limits, paid", [({"limit": 7}, [1, 5]), ({}, [])])
def test_approval_predicate_reads_deps_and_fails_closed(run_agent, predicate, limits, paid):
    payments = []
    model = ScriptedModel([call("pay", amount=amount) for amount in (5, 9, 1)])
    agent = Agent(model, [create_payment_tool(payments, approve=predicate)])
    result = run_agent(agent, "Pay.", deps=limits)
    assert (sorted(payments), len(result.pending)) == (paid, 3 - len(paid))


async def get_system_prompt(context):
    return f"Serve {context.deps}."


@pytest.mark.parametrize(
    "system", [lambda: "Serve A.", lambda tenant: f"Serve {tenant}.", get_system_prompt]
)
def test_model_tools_and_system_apply_to_one_run(run_agent, system):
    default, other = ScriptedModel("Hi."), ScriptedModel(call("find_customer", name="A"), "Found.")
    agent = Agent(default, [create_payment_tool([])])
    result = run_agent(agent, "Find.", model=other, tools=[find_customer], system=system, deps="A")
    assert (result.text, other.requests[0].messages[0].text) == ("Found.", "Serve A.")
    assert [spec.name for spec in other.requests[0].tools] == ["pay", "find_customer"]
    run_agent(agent, "Hi.")
    assert [spec.name for spec in default.requests[0].tools] == ["pay"]


def test_async_predicate_verdict_applies_to_its_own_call(run_agent):
    payments = []
    pay = create_payment_tool(payments, approve=is_over_limit, inline=True)
    model = ScriptedModel([call("pay", amount=amount) for amount in (5, 5, 9, 1)])
    result = run_agent(Agent(model, [pay]), "Pay.", deps={"limit": 7})
    assert payments == [5, 1]
    assert [record.arguments["amount"] for record in result.pending] == [5, 9]


class AddReference(Hooks):
    def before_tool_call(self, call, context):
        return {"reference": os.urandom(4).hex()} | json.loads(call.arguments)


def create_transfer_tool(payments, **options):
    @tool(**options)
    def transfer(amount: Decimal, reference: str = "") -> str:
        """Transfer an amount."""
        payments.append(amount)
        return "Sent."

    return transfer


def test_unique_value_from_a_hook_does_not_disguise_a_repeat(run_agent):
    payments = []
    turns = [call("transfer", amount=5), call("transfer", amount=5)], call("transfer", amount=5)
    model = ScriptedModel(*turns, "Sent.")
    run_agent(Agent(model, [create_transfer_tool(payments)], hooks=[AddReference()]), "Send 5.")
    assert payments == [5]


def test_arguments_that_a_hook_leaves_are_still_verified():
    payments, model = [], ScriptedModel(call("transfer", amount=12543.5), "I cannot.")
    Agent(model, [create_transfer_tool(payments)], hooks=[AddReference()]).run("Send 12534.50.")
    assert payments == []


def test_change_on_resume_denies_the_call():
    class Clamp(Hooks):
        def before_tool_call(self, call, context):
            return {"amount": min(json.loads(call.arguments)["amount"], context.deps)}

    payments, model = [], ScriptedModel(call("pay", amount=900), "The limit has changed.")
    agent = Agent(model, [create_payment_tool(payments, approve=True)], hooks=[Clamp()])
    paused = agent.run("Pay.", deps=1000)
    agent.run(history=paused.messages, decisions={paused.pending[0].id: True}, deps=100)
    assert payments == []


def test_tool_that_a_hook_removes_does_not_run():
    class RemoveTools(Hooks):
        def before_model_request(self, request, context):
            request.tools.clear()

    payments, model = [], ScriptedModel(call("pay", amount=5), "I cannot.")
    result = Agent(model, [create_payment_tool(payments)], hooks=[RemoveTools()]).run("Pay.")
    assert (payments, result.calls[0].outcome) == ([], "not_started")


@pytest.mark.parametrize("is_rebuilt", [True, False])
@pytest.mark.parametrize(
    "edit",
    [
        lambda messages: messages[-1:],
        lambda messages: [Message("user", [Text("An example.")]), *messages],
    ],
)
def test_added_and_removed_messages_do_not_change_the_record(tmp_path, edit, is_rebuilt):
    class Edit(RedactInPlace):
        def before_model_request(self, request, context):
            super().before_model_request(request, context)
            request.messages = [replace(m) if is_rebuilt else m for m in edit(request.messages)]

    history = Agent(ScriptedModel("Understood.")).run(f"Never charge {CARD}.").messages
    agent, path = Agent(ScriptedModel("No."), hooks=[Edit()]), tmp_path / "run.jsonl"
    agent.run(CARD, history=history, journal=path)
    texts = [message.text for message in agent.run(journal=path).messages]
    assert texts == ["Never charge [card].", "Understood.", "[card]", "No."]


@pytest.mark.parametrize(
    "value, options, settings",
    [
        ("x" * 900 + CARD + "x" * 900, {}, {"max_result_chars": 300}),
        (CARD, {"final": True}, {}),
        (CARD, {"idempotency_key": lambda: "key"}, {"journal": None}),
        ("Found.", {}, {"validators": [lambda answer: f"Do not use {CARD}."]}),
    ],
    ids=["truncated", "final", "claim", "validator"],
)
def test_request_hook_leaves_no_copy_on_disk(tmp_path, value, options, settings):
    model = ScriptedModel(call("load"), "Done.", "Done.", "Done.")
    agent = Agent(model, [tool(lambda: value, name="load", **options)], hooks=[RedactInPlace()])
    agent.run("Load.", **{"journal": tmp_path / "run.jsonl"} | settings)
    paths = [*tmp_path.rglob("*.jsonl"), *Path(os.environ["TOOLWIRE_DATA"]).rglob("runs.sqlite3*")]
    assert paths
    assert not [path for path in paths if CARD.encode() in path.read_bytes()]


def test_result_hook_applies_to_a_result_from_an_earlier_run():
    class HideFromGuests(Hooks):
        def after_tool_call(self, call, value, context):
            return "Hidden." if context.deps == "guest" else None

    pay = create_payment_tool([], idempotency_key=lambda amount: amount)
    agent = Agent(ScriptedModel(call("pay", amount=5), "Paid.", repeat=True), [pay])
    results = [
        agent.run("Pay.", deps=user, hooks=[HideFromGuests()]) for user in ("admin", "guest")
    ]
    assert [CARD in result.calls[0].result.text for result in results] == [True, False]


@pytest.mark.parametrize("copy_message", [replace, lambda message: message])
def test_hook_that_trims_and_appends_keeps_the_recorded_messages(tmp_path, copy_message):
    class TrimAndRemind(Hooks):
        def before_model_request(self, request, context):
            reminder = Message("user", [Text("Today is Monday.")])
            request.messages = [*map(copy_message, request.messages[2:]), reminder]

    texts = ["Never pay vendor X.", "Noted.", "Pay 500 to Y."]
    history = [Message("user", [Text(texts[0])]), Message("assistant", [Text(texts[1])])]
    agent, journal = Agent(ScriptedModel("Paid."), hooks=[TrimAndRemind()]), tmp_path / "run.jsonl"
    agent.run(texts[2], history=history, journal=journal)
    assert [each.text for each in agent.run(journal=journal).messages] == [*texts, "Paid."]
