"""Tests of pausing a run and resuming it from a journal or a history."""

import asyncio
import json
import os
import shutil
from decimal import Decimal
from pathlib import Path

import pytest

from toolwire import Agent, Context, Deny, Happened, Rerun, tool
from toolwire.errors import JournalError, UsageError
from toolwire.testing import ScriptedModel, call, faults

TOOL_CALLS = [call("send_invoice"), call("refund", amount=Decimal("10.50"))]


@pytest.fixture
def journal(tmp_path):
    return tmp_path / "run.jsonl"


@pytest.fixture
def executions():
    return []


@pytest.fixture
def create_agent(executions):
    def create_shop_agent(*turns, crash=False, **settings):
        def send_invoice() -> dict:
            executions.append("sent")
            return {"number": 7}

        @tool(approve=lambda amount: amount > 5)
        def refund(amount: Decimal, context: Context) -> str:
            executions.append((amount, context.idempotency_key))
            if crash:
                raise KeyboardInterrupt
            return "Refunded."

        return Agent(ScriptedModel(*turns), [send_invoice, refund], **settings)

    return create_shop_agent


@pytest.mark.parametrize("storage", ["journal", "messages", "chat", "anthropic"])
def test_resume_runs_approved_call_without_repeating_completed_call(
    run_agent, create_agent, executions, journal, storage
):
    paused = run_agent(create_agent(TOOL_CALLS), "Go", journal=journal)
    [pending] = paused.pending
    assert (paused.status, pending.arguments) == ("paused", {"amount": Decimal("10.50")})
    resume_options = {
        "journal": lambda: {"journal": journal},
        "messages": lambda: {"history": paused.messages},
        "chat": lambda: {"history": json.loads(json.dumps(paused.export("chat")))},
        "anthropic": lambda: {"history": paused.export("messages")},
    }[storage]()
    assert run_agent(create_agent(), **resume_options).status == "paused"
    assert (
        run_agent(create_agent("Done."), decisions={pending.id: True}, **resume_options).text
        == "Done."
    )
    assert executions == ["sent", (Decimal("10.50"), pending.idempotency_key)]


def test_denial_reason_is_sent_to_model(create_agent, executions, journal):
    [pending] = create_agent(TOOL_CALLS).run("Go", journal=journal).pending
    result = create_agent("Sorry.").run(journal=journal, decisions={pending.id: Deny("Too much.")})
    assert "Too much." in result.calls[1].result.text
    assert executions == ["sent"]


def test_approval_applies_to_one_call_only(create_agent, executions, journal):
    [first] = create_agent(TOOL_CALLS[1]).run("Go", journal=journal).pending
    [second] = create_agent(TOOL_CALLS[1]).run(journal=journal, decisions={first.id: True}).pending
    assert (
        create_agent().run(journal=journal, decisions={first.id: True}).pending[0].id == second.id
    )
    assert len(executions) == 1


def test_truncated_call_cannot_be_approved(create_agent, executions):
    stopped = create_agent(faults.truncated(TOOL_CALLS[1]), max_rounds=1).run("Go")
    create_agent("Sorry.").run(history=stopped.messages, decisions={stopped.calls[0].id: True})
    assert executions == []


def test_sequential_calls_wait_for_pending_call(create_agent, executions, journal):
    [pending] = create_agent(TOOL_CALLS[::-1], parallel=False).run("Go", journal=journal).pending
    assert executions == []
    create_agent("Done.", parallel=False).run(journal=journal, decisions={pending.id: True})
    assert executions[1] == "sent"


@pytest.mark.parametrize(
    ("decision", "execution_count"), [(Happened("Yes."), 1), (Rerun(), 2), (False, 1)]
)
def test_call_with_unknown_outcome_requires_decision(
    create_agent, executions, journal, decision, execution_count
):
    [pending] = create_agent(TOOL_CALLS[1]).run("Go", journal=journal).pending
    with pytest.raises(KeyboardInterrupt):
        create_agent(crash=True).run(journal=journal, decisions={pending.id: True})
    resumed = create_agent().run(journal=journal, decisions={pending.id: True})
    assert (resumed.reason, resumed.pending[0].needs, len(executions)) == ("in_doubt", "outcome", 1)
    assert (
        create_agent("Done.").run(journal=journal, decisions={pending.id: decision}).text == "Done."
    )
    assert executions == [(Decimal("10.50"), pending.idempotency_key)] * execution_count


def test_repeatable_call_with_unknown_outcome_reruns_automatically(journal):
    def raise_interrupt():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        Agent(ScriptedModel(call("raise_interrupt")), [raise_interrupt]).run("Go", journal=journal)
    fixed_tool = tool(lambda: "ok", name="raise_interrupt", repeatable=True)
    assert Agent(ScriptedModel("Done."), [fixed_tool]).run(journal=journal).calls[0].value == "ok"


def test_finished_run_returns_result_without_writing(create_agent, executions, journal):
    first = create_agent(TOOL_CALLS[0], "Done.").run("Go", journal=journal)
    original_bytes = journal.read_bytes()
    for prompt in (None, "Go"):
        resumed = create_agent().run(prompt, journal=journal)
        assert (resumed.messages, resumed.usage) == (first.messages, first.usage)
        assert resumed.calls[0].value == {"number": 7}
    with pytest.raises(JournalError, match="another run"):
        create_agent().run("Something else", journal=journal)
    assert (executions, journal.read_bytes()) == (["sent"], original_bytes)
    assert os.name == "nt" or journal.stat().st_mode & 0o777 == 0o600


def test_run_stopped_at_limit_resumes_with_higher_limit(create_agent, journal):
    assert (
        create_agent(TOOL_CALLS[0], max_rounds=1).run("Go", journal=journal).reason == "max_rounds"
    )
    assert create_agent(max_rounds=1).run(journal=journal).reason == "max_rounds"
    assert create_agent("Done.").run(journal=journal).text == "Done."


def test_journal_truncated_at_any_byte_resumes(create_agent, executions, journal):
    def generate_reply(request):
        return "Done." if request.messages[-1].results else TOOL_CALLS[0]

    create_agent(generate_reply, generate_reply).run("Go", journal=journal)
    complete_bytes = journal.read_bytes()
    call_started_offset = complete_bytes.index(b"\n", complete_bytes.index(b"call_started"))
    for size in [
        *range(0, len(complete_bytes), 13),
        call_started_offset - 1,
        call_started_offset,
        call_started_offset + 1,
        len(complete_bytes) - 1,
    ]:
        journal.write_bytes(complete_bytes[:size])
        executions.clear()
        result = create_agent(generate_reply, generate_reply).run("Go", journal=journal)
        if result.pending:
            result = create_agent(generate_reply).run(
                journal=journal, decisions={result.pending[0].id: Happened()}
            )
        assert (result.text, len(executions)) == ("Done.", size < call_started_offset)
        assert create_agent().run(journal=journal).text == "Done."


@pytest.mark.parametrize(
    "corrupt_lines",
    [
        lambda lines: [line.replace(b"10.50", b"99.50") for line in lines],
        lambda lines: lines[:3] + lines[4:],
        lambda lines: [*lines[:2], b"junk\n", *lines[2:]],
        lambda lines: [*lines, lines[-1]],
        lambda lines: [lines[0].replace(b"1", b"2"), *lines[1:]],
        lambda lines: [b"my notes"],
    ],
)
def test_corrupt_journal_raises_and_is_not_modified(create_agent, journal, corrupt_lines):
    create_agent(TOOL_CALLS).run("Go", journal=journal)
    corrupt_bytes = b"".join(corrupt_lines(journal.read_bytes().splitlines(keepends=True)))
    journal.write_bytes(corrupt_bytes)
    with pytest.raises(JournalError, match=r"run\.jsonl"):
        create_agent().run("Go", journal=journal)
    assert journal.read_bytes() == corrupt_bytes


def test_journal_with_bom_and_crlf_resumes(create_agent, journal):
    [pending] = create_agent(TOOL_CALLS).run("Go", journal=journal).pending
    journal.write_bytes(b"\xef\xbb\xbf" + journal.read_bytes().replace(b"\n", b"\r\n"))
    assert create_agent("Done.").run(journal=journal, decisions={pending.id: True}).text == "Done."


def test_second_journal_writer_raises(create_agent, journal):
    with create_agent("Done.").stream("Go", journal=journal) as stream:
        next(stream)
        with pytest.raises(JournalError, match="Another run"):
            create_agent().run(journal=journal)
    assert create_agent("Done.").run(journal=journal).text == "Done."


def test_resume_without_journal_file_or_tools_raises(create_agent, journal):
    with pytest.raises(JournalError, match="Cannot open"):
        create_agent().run(journal=journal)
    assert not journal.exists()
    create_agent(TOOL_CALLS).run("Go", journal=journal)
    with pytest.raises(JournalError, match="refund"):
        Agent(ScriptedModel()).run(journal=journal)


def test_version_1_journal_resumes(create_agent, executions, journal):
    shutil.copy(Path(__file__).with_name("journal-v1.jsonl"), journal)
    [pending] = create_agent().run(journal=journal).pending
    result = create_agent("Done.").run(journal=journal, decisions={pending.id: True})
    assert [each.outcome for each in result.calls] == ["ran", "ran", "ran"]
    assert (result.text, len(result.rounds), len(executions)) == ("Done.", 4, 1)


def test_decisions_with_new_prompt_raise_usage_error(create_agent):
    agent = create_agent(call("refund", amount=500), "Done.")
    paused = agent.run("Refund")
    with pytest.raises(UsageError, match="no prompt"):
        agent.run("Go on", history=paused.messages, decisions={paused.pending[0].id: True})


def test_abandoned_async_stream_resumes_immediately(journal):
    agent = Agent(ScriptedModel("Hello."))

    async def abandon_and_resume():
        async for _ in agent.astream("Hi", journal=journal):
            break
        return await agent.arun(journal=journal)

    assert asyncio.run(abandon_and_resume()).text == "Hello."


def test_rerun_decision_applies_to_one_attempt(create_agent, executions, journal):
    [pending] = create_agent(TOOL_CALLS).run("Go", journal=journal).pending
    for decision in (True, Rerun()):
        with pytest.raises(KeyboardInterrupt):
            create_agent(crash=True).run(journal=journal, decisions={pending.id: decision})
    rerun_options = {"journal": journal, "decisions": {pending.id: Rerun()}}
    assert (create_agent().run(**rerun_options).reason, len(executions)) == ("in_doubt", 3)
    assert (create_agent("Done.").run(**rerun_options).status, len(executions)) == ("done", 4)


def create_payment_agent(default_currency, *turns):
    @tool(approve=True)
    def pay(amount: int, currency: str = default_currency, fee: float = 0.5) -> str:
        return f"{amount} {currency}"

    return Agent(ScriptedModel(*turns), [pay])


def test_approval_with_changed_default_raises_usage_error(journal):
    [pending] = (
        create_payment_agent("BDT", call("pay", amount=5)).run("Pay", journal=journal).pending
    )
    approval = {"journal": journal, "decisions": {pending.id: True}}
    with pytest.raises(UsageError, match="default of currency"):
        create_payment_agent("USD").run(**approval)
    assert create_payment_agent("BDT", "Done.").run(**approval).calls[0].value == "5 BDT"


def test_history_with_different_calls_raises_journal_error(journal):
    def approve_payment(amount):
        agent = create_payment_agent("BDT", call("pay", amount=amount), "Done.")
        paused = agent.run("Pay")
        agent.run(history=paused.messages, decisions={paused.pending[0].id: True}, journal=journal)

    approve_payment(5)
    with pytest.raises(JournalError, match="another run"):
        approve_payment(900)


def test_api_key_in_headers_is_redacted_from_journal(journal):
    def get_secret() -> str:
        return "sk-0123456789abcdef"

    headers = {"Authorization": f"Bearer {get_secret()}"}
    Agent(ScriptedModel(call("get_secret"), "Done."), [get_secret], headers=headers).run(
        "Go", journal=journal
    )
    assert get_secret().encode() not in journal.read_bytes()


def test_huge_integer_result_keeps_journal_readable(journal):
    def compute_power() -> int:
        return 10**5000

    agent = Agent(ScriptedModel(call("compute_power"), "Done."), [compute_power])
    assert agent.run("Go", journal=journal).text == agent.run(journal=journal).text == "Done."
