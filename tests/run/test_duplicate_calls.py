"""A side effect happens once within a run, and `done` is truthful."""

import re
import uuid
from dataclasses import dataclass, field
from decimal import Decimal
from urllib.error import HTTPError

import httpx2
import pytest

from toolwire import Agent, Deny, UsageError, tool
from toolwire.errors import JournalError
from toolwire.testing import ScriptedModel, call

PAY = call("pay", invoice="A", amount=500)


class Bank:
    def __init__(self, *errors):
        self.payments, self._errors = [], list(errors)

    def pay(self, invoice: str, amount: Decimal, memo: str = "") -> str:
        """Pay an invoice."""
        self.payments.append((invoice, amount))
        if self._errors:
            raise self._errors.pop(0)
        return f"Receipt {len(self.payments)}."

    def get_balance(self) -> int:
        """Look up the balance."""
        return 9000 - 500 * len(self.payments)

    def notify(self, text: str) -> str:
        """Send a message."""
        return "Sent."


def confirm_call(name, **arguments):
    """Return a turn that repeats a call with the code from the latest result that has one."""

    def create_call(request):
        texts = " ".join(result.text for each in request.messages for result in each.results)
        code = re.findall(r'"confirm_repeat": "(\w+)"', texts)[-1]
        return call(name, **arguments, confirm_repeat=code)

    return create_call


def create_agent(bank, *turns, **options):
    tools = [tool(bank.pay, **options), bank.get_balance, bank.notify]
    return Agent(ScriptedModel(*turns, "Paid."), tools, max_rounds=20)


@pytest.mark.parametrize(
    "turns",
    [
        [PAY] * 8,
        [[PAY, PAY, PAY]],
        [PAY, call("pay", amount="500.00", invoice="A", memo="")],
        [PAY, call("get_balance"), PAY, call("notify", text="Paid"), PAY],
        [PAY, call("pay", invoice="A", amount=500, confirm_repeat="yes")],
    ],
    ids=["rounds", "one turn", "other spelling", "other calls between", "invented code"],
)
@pytest.mark.parametrize("parallel", [True, False])
def test_repeated_call_runs_once_and_gets_the_first_result(run_agent, turns, parallel):
    bank = Bank()
    result = run_agent(create_agent(bank, *turns), "Pay A.", parallel=parallel)
    assert (bank.payments, result.status) == ([("A", 500)], "done")
    repeat = result.calls[-1]
    assert repeat.result.text.startswith("Receipt 1.") and "not repeated" in repeat.result.text
    assert (repeat.outcome, repeat.value) == ("not_started", "Receipt 1.")


def test_default_that_is_new_on_each_call_does_not_hide_a_repeat():
    @dataclass
    class Order:
        amount: int
        reference: uuid.UUID = field(default_factory=uuid.uuid4)

    orders = []

    def submit_order(order: Order) -> None:
        """Submit an order."""
        orders.append(order)

    turn = call("submit_order", order={"amount": 5})
    Agent(ScriptedModel(turn, turn, "Done."), [submit_order]).run("Order.")
    assert len(orders) == 1


def test_read_after_a_write_sees_the_write(run_agent):
    read = call("get_balance")
    result = run_agent(create_agent(Bank(), read, read, PAY, read), "Pay A.")
    assert [record.value for record in result.calls] == [9000, 9000, "Receipt 1.", 8500]


def test_call_that_failed_for_certain_runs_again():
    bank = Bank(ValueError("The account is locked."))
    assert create_agent(bank, PAY, PAY).run("Pay A.").status == "done"
    assert len(bank.payments) == 2


def test_confirmation_code_allows_one_repeat(run_agent):
    bank, confirm = Bank(), confirm_call("pay", invoice="A", amount=500)
    agent = create_agent(bank, PAY, PAY, confirm, lambda request: request.messages[-2].calls[0])
    run_agent(agent, "Pay A twice.")
    assert len(bank.payments) == 2
    assert "confirm_repeat" in agent.model.requests[-1].tools[0].parameters["properties"]


def test_repeat_and_confirmation_are_tracked_across_a_resume(tmp_path):
    bank, journal = Bank(), tmp_path / "run.jsonl"
    agent = create_agent(bank, PAY, PAY, PAY, confirm_call("pay", invoice="A", amount=500))
    for max_rounds, payment_count in ((1, 1), (3, 1), (9, 2)):
        agent.run("Pay A twice.", journal=journal, max_rounds=max_rounds)
        assert len(bank.payments) == payment_count


def test_new_prompt_may_repeat_a_call():
    bank = Bank()
    agent = create_agent(bank, PAY, "Paid.", PAY)
    agent.run("Pay A again.", history=agent.run("Pay A.").messages)
    assert len(bank.payments) == 2


@pytest.mark.parametrize(
    "error",
    [
        TimeoutError(),
        HTTPError("http://bank.test/pay", 504, "Gateway Timeout", {}, None),
        httpx2.HTTPStatusError("failed", request=None, response=httpx2.Response(500)),
        RuntimeError("The bank answered HTTP 502"),
    ],
    ids=lambda error: type(error).__name__,
)
@pytest.mark.parametrize(
    "retry",
    [
        PAY,
        call("pay", invoice="A", amount=500, memo="retry"),
        call("pay", invoice="A (retry)", amount=500),
    ],
    ids=["same", "memo", "changed"],
)
def test_retry_after_unknown_outcome_does_not_run_and_run_is_not_done(error, retry):
    bank = Bank(error)
    result = create_agent(bank, PAY, retry, retry).run("Pay A.")
    assert len(bank.payments) == 1
    assert (result.status, result.reason, result.text) == ("stopped", "doubts", "Paid.")
    assert [(doubt.kind, doubt.found) for doubt in result.doubts] == [
        ("unknown_outcome", result.calls[0].id)
    ]


def test_client_error_is_a_certain_failure():
    bank = Bank(HTTPError("http://bank.test/pay", 422, "amount 500 is too low", {}, None))
    assert create_agent(bank, PAY).run("Pay A.").calls[0].outcome == "ran"


def test_other_invoice_can_be_confirmed_after_unknown_outcome_but_the_same_cannot():
    bank = Bank(TimeoutError())
    same, other = (confirm_call("pay", invoice=name, amount=500, memo="x") for name in "AB")
    create_agent(bank, PAY, call("pay", invoice="B", amount=500), same, other).run("Pay A and B.")
    assert bank.payments == [("A", 500), ("B", 500)]


@pytest.mark.parametrize("turns", [[PAY, PAY], [[PAY, PAY]]], ids=["rounds", "one turn"])
@pytest.mark.parametrize("decision", [True, False])
def test_only_the_caller_confirms_a_repeat_of_an_approved_tool(turns, decision):
    bank = Bank()
    agent = create_agent(bank, *turns, approve=True)
    result = agent.run("Pay A.")
    [first] = result.pending
    result = agent.run(history=result.messages, decisions={first.id: True})
    [second] = result.pending
    assert (first.duplicate_of, second.duplicate_of, len(bank.payments)) == (None, first.id, 1)
    agent.run(history=result.messages, decisions={second.id: decision})
    assert len(bank.payments) == 1 + decision


def test_denial_of_a_call_that_ran_is_an_error(tmp_path):
    agent, journal = create_agent(Bank(), PAY, approve=True), tmp_path / "run.jsonl"
    [pending] = agent.run("Pay A.", journal=journal).pending
    agent.run(journal=journal, decisions={pending.id: True})
    with pytest.raises(UsageError, match="already ran"):
        agent.run(journal=journal, decisions={pending.id: Deny()})


@pytest.mark.parametrize(
    ("choice", "turn"), [("pay", call("pay", invoice="A")), ("required", call("refund"))]
)
def test_forced_call_that_never_ran_stops_after_one_retry(choice, turn):
    result = create_agent(Bank(), turn, "Paid.").run("Pay A.", tool_choice=choice)
    assert (result.status, result.reason, len(result.rounds)) == ("stopped", "tool_choice", 3)


def test_forced_call_that_is_corrected_is_done():
    result = create_agent(Bank(), call("pay", invoice="A"), PAY).run("Pay A.", tool_choice="pay")
    assert result.status == "done"


@pytest.mark.parametrize(("second", "reason"), [("Hello.", None), (" \n\u200b", "empty")])
def test_empty_reply_is_retried_once(second, reason):
    result = Agent(ScriptedModel("", second)).run("Hello?")
    assert (result.reason, len(result.rounds)) == (reason, 2)


def test_journal_rejects_its_prompt_under_another_system_prompt(tmp_path):
    agent, journal = Agent(ScriptedModel("It is 50.")), tmp_path / "run.jsonl"
    agent.run("My balance?", system="The user is A.", journal=journal)
    with pytest.raises(JournalError, match="system prompt"):
        agent.run("My balance?", system="The user is B.", journal=journal)
    assert agent.run(system="The user is B.", journal=journal).text == "It is 50."


@pytest.mark.parametrize(
    "message",
    [
        "Cannot reach https://user:hunter2@bank.test/pay?api_key=hunter2&amount=500",
        "postgresql://app:hunter2@db.test/bank refused 500",
        "Headers {'Authorization': 'Bearer hunter2hunter2', 'x-api-key': 'hunter2'} for 500",
    ],
)
def test_credentials_in_an_exception_reach_neither_model_nor_journal(tmp_path, message):
    journal = tmp_path / "run.jsonl"
    result = create_agent(Bank(ValueError(message)), PAY).run("Pay A.", journal=journal)
    assert "hunter2" not in result.calls[0].result.text + journal.read_text(encoding="utf-8")
    assert "500" in result.calls[0].result.text
