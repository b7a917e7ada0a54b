"""Verification inside a run: corrections, arguments, validators and the calculator declaration."""

import asyncio
import threading
from dataclasses import dataclass
from decimal import Decimal

import pytest
from verification.conversations import list_kinds

from toolwire import Agent, UsageError, tool
from toolwire.calc import calculate
from toolwire.testing import ScriptedModel, call
from toolwire.tools import calculator

PROMPT = "Pay INV-7: 23,450 taka plus 15% VAT."
TOTAL = call("calculator", expression="23450 * 1.15")


def create_pay_tool(payments, **options):
    @tool(**options)
    def pay(invoice: str, amount: Decimal) -> str:
        """Pay an invoice, in taka."""
        payments.append(amount)
        return f"Paid {amount} on {invoice}."

    return pay


def call_pay(amount):
    return call("pay", invoice="INV-7", amount=amount)


def run_agent(agent, interface, *arguments, **options):
    if interface == "arun":
        return asyncio.run(agent.arun(*arguments, **options))
    return agent.run(*arguments, **options)


@pytest.mark.parametrize("interface", ["run", "arun"])
@pytest.mark.parametrize("approve", [False, True])
@pytest.mark.parametrize("amount", [29667.50, "29667.50", 269675, 2696.75, 26867.5, 2967.5, 23540])
def test_miscopied_amount_is_neither_run_nor_offered_for_approval(interface, approve, amount):
    payments = []
    model = ScriptedModel(TOTAL, call_pay(amount), call_pay(amount), "I could not pay.")
    agent = Agent(model, [calculator, create_pay_tool(payments, approve=approve)])
    result = run_agent(agent, interface, PROMPT)
    assert (payments, result.pending) == ([], [])
    assert [record.outcome for record in result.calls[1:]] == ["not_started"] * 2
    assert "Recheck" in result.calls[1].result.text


@pytest.mark.parametrize("amount", [26967.50, 26968, 26967, 26970, 27000, 13483.75, 23450, 3517.5])
def test_exact_rounded_or_derived_amount_is_paid(amount):
    payments = []
    model = ScriptedModel(TOTAL, call_pay(amount), "Paid.")
    Agent(model, [calculator, create_pay_tool(payments)]).run(PROMPT)
    assert payments == [Decimal(str(amount))]


def test_corrected_amount_is_paid_once():
    payments = []
    model = ScriptedModel(TOTAL, call_pay(29667.50), call_pay(26967.50), "Paid 26,967.50 taka.")
    result = Agent(model, [calculator, create_pay_tool(payments)]).run(PROMPT)
    assert (payments, result.status, result.doubts) == ([Decimal("26967.5")], "done", [])


@pytest.mark.parametrize(
    "replies",
    [
        [call_pay(23540)],
        [[TOTAL, call_pay(29667.50)]],
        [call("calculator", expression="23540 * 1.15"), call_pay(27071)],
        [TOTAL, call("calculator", expression="29667.50"), call_pay(29667.50)],
    ],
    ids=["users number", "same turn", "miscopied operand", "miscopy passed through the calculator"],
)
def test_miscopy_is_refused_wherever_it_arises(replies):
    payments = []
    model = ScriptedModel(*replies, "Sorry.", "Sorry.")
    Agent(model, [calculator, create_pay_tool(payments)]).run(PROMPT)
    assert payments == []


@pytest.mark.parametrize(("amount", "is_paid"), [(82450.75, True), (84250.75, False)])
def test_amount_is_compared_with_a_large_lookup(amount, is_paid):
    @tool(repeatable=True)
    def list_invoices() -> list:
        """List the open invoices."""
        return [{"id": n, "due": 1000 + n * 37.5} for n in range(1000)] + [{"due": 82450.75}]

    payments = []
    model = ScriptedModel(call("list_invoices"), call_pay(amount), "Done.")
    Agent(model, [list_invoices, create_pay_tool(payments)]).run("Pay the last invoice.")
    assert bool(payments) == is_paid


def test_check_false_turns_argument_verification_off():
    payments = []
    model = ScriptedModel(call_pay(23540), "Paid.")
    Agent(model, [create_pay_tool(payments)], check=False).run(PROMPT)
    assert payments == [23540]


def test_true_report_of_a_call_that_ran_is_not_corrected():
    pay = create_pay_tool([], repeatable=True)
    model = ScriptedModel(TOTAL, call_pay(29667.50), "I paid 29,667.50 taka.")
    result = Agent(model, [calculator, pay]).run(PROMPT)
    assert (result.status, len(result.rounds)) == ("done", 3)


def test_correction_states_the_evidence_and_asks_for_a_recheck():
    model = ScriptedModel(TOTAL, "It is 29,667.50.", "It is 26,967.50.")
    result = Agent(model, [calculator]).run("Add 15% to 23,450.")
    [correction] = [message.text for message in result.messages if message.from_loop]
    assert correction.startswith(
        "The answer says 29,667.50, but calculator returned 26967.5.\nRecheck"
    )


@pytest.mark.parametrize("option", ["check", "calculator"])
def test_users_own_calculator_is_verified(option):
    @tool(**{option: True})
    def evaluate(formula: str) -> str:
        """Evaluate a formula."""
        return str(calculate(formula))

    for replies in ([], [call("evaluate", formula="17 * 23")]):
        model = ScriptedModel(*replies, "17 * 23 is 381", "17 * 23 is 381")
        result = Agent(model, [evaluate]).run("What is 17 * 23?")
        assert (result.reason, result.doubts[0].found) == ("doubts", "381")


def test_check_true_verifies_a_run_without_tools():
    model = ScriptedModel("80 + 54 = 144", repeat=True)
    assert Agent(model).run("Total?").status == "done"
    assert list_kinds(Agent(model, check=True).run("Total?").doubts) == ["wrong_sum"]


@dataclass
class Total:
    amount: Decimal


def test_typed_output_is_verified():
    model = ScriptedModel(
        TOTAL, call("final_answer", amount=29667.5), call("final_answer", amount=26967.5)
    )
    result = Agent(model, [calculator], output=Total).run("Add 15% to 23,450.")
    assert result.output == Total(Decimal("26967.5"))


def require_reference(text):
    return None if "INV-7" in text else "Name the invoice."


async def require_reference_async(text):
    await asyncio.sleep(0)
    return require_reference(text)


@pytest.mark.parametrize("interface", ["run", "arun"])
@pytest.mark.parametrize("validator", [require_reference, require_reference_async])
def test_validator_message_requests_a_retry(interface, validator):
    agent = Agent(ScriptedModel("Paid.", "Paid INV-7."), validators=[validator])
    result = run_agent(agent, interface, "Status?")
    assert (result.status, result.text) == ("done", "Paid INV-7.")
    assert result.messages[2].text.startswith("Name the invoice.")


def test_validator_gets_typed_output_and_deps_and_stops_the_run_after_two_retries():
    def check_limit(total, deps):
        return total.amount <= deps["limit"]

    model = ScriptedModel(call("final_answer", amount=900), repeat=True)
    agent = Agent(model, output=Total, validators=[check_limit])
    assert agent.run("Total?", deps={"limit": 1000}).output == Total(900)
    result = agent.run("Total?", deps={"limit": 100})
    assert (result.status, result.reason, result.output) == ("stopped", "doubts", None)
    assert (len(result.rounds), list_kinds(result.doubts)) == (3, ["validator"])


def test_validator_exception_ends_the_run():
    with pytest.raises(ZeroDivisionError):
        Agent(ScriptedModel("Paid."), validators=[lambda text: 1 / 0]).run("Status?")


@pytest.mark.parametrize("validators", [require_reference, ["text"], [lambda text: 5]])
def test_invalid_validator_is_a_usage_error(validators):
    with pytest.raises(UsageError, match="validator"):
        Agent(ScriptedModel("Paid."), validators=validators).run("Status?")


def test_async_run_verifies_off_the_event_loop():
    threads = []
    validators = [lambda text: threads.append(threading.current_thread())]
    asyncio.run(Agent(ScriptedModel("Paid."), validators=validators).arun("Status?"))
    assert threads and threading.main_thread() not in threads
