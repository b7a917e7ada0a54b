"""Tests of tool execution and result serialization within a run."""

import asyncio
import contextvars
import sqlite3
import subprocess
import sys
import threading
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

import pytest

from toolwire import Agent, Context, image, tool
from toolwire.conversation import Image, Text
from toolwire.events import CallStarted, Progress, Replied
from toolwire.testing import ScriptedModel, call, faults


def create_single_call_agent(function, **settings):
    return Agent(ScriptedModel(call(function.__name__), "Done."), [function], **settings)


def test_parallel_calls_run_concurrently_and_results_keep_call_order(run_agent):
    barrier = threading.Barrier(3, timeout=10)

    def wait_at_barrier(n: int) -> int:
        barrier.wait()
        return n

    async def wait_at_barrier_async(n: int) -> int:
        return await asyncio.to_thread(wait_at_barrier, n)

    turn = [
        call("wait_at_barrier", n=1),
        call("wait_at_barrier_async", n=2),
        call("wait_at_barrier", n=3),
    ]
    result = run_agent(
        Agent(ScriptedModel(turn, "Done."), [wait_at_barrier, wait_at_barrier_async]), "Go"
    )
    assert [item.text for item in result.messages[2].results] == ["1", "2", "3"]


def test_parallel_false_runs_calls_sequentially(run_agent):
    execution_log = []

    async def run_step(n: int):
        execution_log.append(n)
        await asyncio.sleep(0.002)
        execution_log.append(n)

    turn = [call("run_step", n=n) for n in range(3)]
    run_agent(Agent(ScriptedModel(turn, "Done."), [run_step], parallel=False), "Go")
    assert execution_log == [0, 0, 1, 1, 2, 2]


@pytest.mark.parametrize("is_async", [False, True])
def test_timed_out_call_is_not_repeated(run_agent, is_async):
    release_event, payments = threading.Event(), []

    def pay(amount: Decimal):
        payments.append(amount)
        release_event.wait(10)

    async def pay_async(amount: Decimal):
        payments.append(amount)
        await asyncio.sleep(10)

    model = ScriptedModel(call("pay", amount=500), call("pay", amount="500.00"), "Unsure.")
    result = run_agent(
        Agent(model, [tool(pay_async if is_async else pay, name="pay", timeout=0.1)]), "Pay"
    )
    release_event.set()
    assert [item.outcome for item in result.calls] == ["unknown", "not_started"]
    assert payments == [500]


def test_repeated_call_with_unknown_outcome_in_history_requires_approval():
    def pay():
        raise TimeoutError("the bank did not answer")

    history = create_single_call_agent(pay).run("Pay").messages
    result = create_single_call_agent(pay).run("Try again", history=history)
    assert (result.status, result.pending[0].needs) == ("paused", "approval")


def test_hung_tool_does_not_block_process_exit():
    program = """if True:
        import asyncio, time
        from toolwire import Agent, tool
        from toolwire.testing import ScriptedModel, call
        hang = tool(lambda: time.sleep(600), name="hang", timeout=0.05)
        agent = Agent(ScriptedModel(call("hang"), "Done.", repeat=True), [hang])
        print(agent.run("Go").text, asyncio.run(agent.arun("Go")).text)
    """
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=60)
    assert process.stdout.split() == [b"Done.", b"Done."]


def test_tool_receives_context_variables_and_dependencies(run_agent):
    user = contextvars.ContextVar("user")
    user.set("accounts")

    def get_user(context: Context[str]) -> str:
        return f"{user.get()} {context.deps}"

    async def get_user_async() -> str:
        return user.get()

    agent = Agent(
        ScriptedModel([call("get_user"), call("get_user_async")], "Done."),
        [get_user, get_user_async],
    )
    assert [c.value for c in run_agent(agent, "Go", deps="db").calls] == ["accounts db", "accounts"]


def test_progress_is_streamed_while_tool_runs():
    progress_received = threading.Event()

    def report_progress(context: Context) -> bool:
        context.progress("half")
        return progress_received.wait(10)

    for event in create_single_call_agent(report_progress).stream("Go"):
        if isinstance(event, Progress) and event.text == "half":
            progress_received.set()
    assert event.calls[0].value is True


def test_inline_tool_runs_on_calling_thread(run_agent):
    database = sqlite3.connect(":memory:")
    count_tool = tool(lambda: database.execute("select 7").fetchone(), name="count", inline=True)
    assert run_agent(create_single_call_agent(count_tool), "Go").calls[0].value == (7,)
    database.close()


@dataclass
class InvoiceLine:
    price: Decimal


class BrokenRepr:
    def __repr__(self):
        raise RuntimeError


CIRCULAR = []
CIRCULAR.append(CIRCULAR)


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ({"city": "ঢাকা", "on": date(2026, 3, 1)}, '{"city":"ঢাকা","on":"2026-03-01"}'),
        (Decimal("1E+3"), "1000"),
        ([InvoiceLine(Decimal("0.10"))], '[{"price":"0.10"}]'),
        (10**30, "1" + "0" * 30),
        ([float("nan")], "[NaN]"),
        ("bad \udcff name", "bad ? name"),
        (b"\xff", "\"b'\\\\xff'\""),
        (CIRCULAR, '"[[...]]"'),
        (BrokenRepr(), '"The tool returned a BrokenRepr that cannot be shown."'),
    ],
    ids=range(9),
)
def test_tool_return_value_of_any_type_is_serialized_as_text(value, text, tmp_path):
    agent = create_single_call_agent(tool(lambda: value, name="get"))
    assert agent.run("Go", journal=tmp_path / "j").calls[0].result.text == text
    assert agent.run(journal=tmp_path / "j").calls[0].result.text == text


def test_large_result_is_truncated_for_model_only():
    [record] = (
        create_single_call_agent(tool(lambda: "row\n" * 500_000 + "total", name="dump"))
        .run("Go")
        .calls
    )
    assert len(record.result.text) <= 50_000
    assert "of 2,000,005 characters were cut" in record.result.text
    assert record.result.text.endswith("total")
    assert len(record.value) == 2_000_005


def test_tool_returning_image_produces_image_part():
    chart = tool(lambda: ["Sales", image(b"\x89PNG")], name="chart")
    content = create_single_call_agent(chart).run("Go").calls[0].result.content
    assert content == [Text("Sales"), Image("iVBORw==", "image/png")]


def test_tool_raising_system_exit_returns_error_result(run_agent):
    assert (
        run_agent(create_single_call_agent(tool(lambda: sys.exit(2), name="exit_process")), "Go")
        .calls[0]
        .is_error
    )


def get_final_outcomes(messages):
    assert Agent(ScriptedModel("Fine.")).run("And?", history=messages).text == "Fine."
    return [result.outcome for result in messages[-1].results]


def test_keyboard_interrupt_records_call_outcomes_in_history():
    def run_step(n: int):
        if n == 1:
            raise KeyboardInterrupt

    model = ScriptedModel([call("run_step", n=n) for n in range(3)])
    with pytest.raises(KeyboardInterrupt) as raised:
        Agent(model, [tool(run_step, inline=True)]).run("Go")
    assert get_final_outcomes(raised.value.messages) == ["ran", "unknown", "not_started"]


def test_cancellation_stops_async_tool_and_records_unknown_outcome():
    async def cancel_during_call():
        running, cancelled = asyncio.Event(), asyncio.Event()

        async def wait_until_cancelled():
            running.set()
            try:
                await asyncio.sleep(60)
            finally:
                cancelled.set()

        task = asyncio.create_task(create_single_call_agent(wait_until_cancelled).arun("Go"))
        await running.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError) as raised:
            await task
        await asyncio.wait_for(cancelled.wait(), 10)
        return raised.value.messages

    assert get_final_outcomes(asyncio.run(cancel_during_call())) == ["unknown"]


@pytest.mark.parametrize(
    ("event_type", "outcome"), [(Replied, "not_started"), (CallStarted, "unknown")]
)
def test_closed_stream_records_call_outcome_in_history(event_type, outcome):
    release_event = threading.Event()
    with create_single_call_agent(tool(lambda: release_event.wait(10), name="wait")).stream(
        "Go"
    ) as stream:
        next(event for event in stream if isinstance(event, event_type))
    release_event.set()
    assert get_final_outcomes(stream.messages) == [outcome]


def test_provider_error_includes_history(run_agent):
    agent = Agent(ScriptedModel(call("get"), faults.status(500)), [tool(lambda: 1, name="get")])
    with pytest.raises(Exception, match="HTTP 500") as raised:
        run_agent(agent, "Go")
    assert get_final_outcomes(raised.value.messages) == ["ran"]


def test_generator_result_is_consumed_during_call(run_agent):
    async def generate_rows():
        yield 1

    def create_generator(divisor: int):
        return (6 // n for n in (1, divisor)) if divisor >= 0 else generate_rows()

    model = ScriptedModel([call("create_generator", divisor=n) for n in (2, 0, -1)], "Done.")
    calls = run_agent(Agent(model, [create_generator]), "Go").calls
    assert [(x.value, x.is_error) for x in calls] == [([6, 3], False), (None, True), ([1], False)]


@pytest.mark.parametrize(
    ("number", "separator"), [("123456", ","), ("১২৩৪৫৬", " "), ("1,23,456.50", "; ")]
)
@pytest.mark.parametrize("limit", range(1000, 1012))
def test_truncation_does_not_split_numbers(number, separator, limit):
    def list_amounts():
        return separator.join([number] * 5000)

    head, _, tail = (
        create_single_call_agent(list_amounts, max_result_chars=limit)
        .run("Go")
        .calls[0]
        .result.text.split("\n")
    )
    assert len(head) > 600
    assert {x.strip("; ") for x in f"{head}{separator}{tail}".split(separator)} - {""} == {number}


def test_result_with_nested_image_and_surrogate_is_serialized():
    chart_image = image(b"\x89PNG")

    def create_report():
        return {"chart": chart_image, "file": "caf\udce9", "on": date(2026, 3, 1)}

    text_part = Text('{"chart":"(attachment 1)","file":"caf?","on":"2026-03-01"}')
    assert create_single_call_agent(create_report).run("Go").calls[0].result.content == [
        text_part,
        chart_image,
    ]
