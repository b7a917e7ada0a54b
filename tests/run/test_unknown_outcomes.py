"""An interrupted call gets an accurate outcome in the history and is not executed twice."""

import asyncio
import signal
import subprocess
import sys
import threading
from functools import update_wrapper
from urllib.error import URLError
from uuid import UUID, uuid4

import pytest
from pydantic import BaseModel, Field

from toolwire import Agent, tool
from toolwire.testing import ScriptedModel, call


def attach_cause(error, cause):
    error.__cause__ = cause
    return error


class Order(BaseModel):
    amount: int
    reference: UUID = Field(default_factory=uuid4)


def create_failing_payment_agent(error):
    payments = []

    def pay(order: Order) -> str:
        payments.append(order.amount)
        raise error

    attempts = [call("pay", order={"amount": amount}) for amount in (5, "5.00")]
    return payments, Agent(ScriptedModel(*attempts), [pay])


@pytest.mark.parametrize(
    "error",
    [
        attach_cause(RuntimeError("The bank failed"), TimeoutError()),
        ExceptionGroup("in a task group", [ValueError(), TimeoutError()]),
        URLError(TimeoutError()),
        OSError(ConnectionResetError()),
    ],
)
def test_nested_timeout_error_gives_unknown_outcome(error):
    payments, agent = create_failing_payment_agent(error)
    outcomes = [record.outcome for record in agent.run("Pay.", max_rounds=2).calls]
    assert (payments, outcomes) == ([5], ["unknown", "not_started"])


def test_timeout_handled_by_caller_does_not_affect_outcome(run_agent):
    @tool(inline=True)
    def pay() -> None:
        raise ValueError("no such account")

    try:
        raise TimeoutError
    except TimeoutError:
        result = run_agent(Agent(ScriptedModel(call("pay"), "Sorry."), [pay]), "Pay.")
    assert result.calls[0].outcome == "ran"


def test_async_tool_in_blocking_wrapper_timeout_gives_unknown_outcome():
    class BlockingWrapper:
        def __init__(self, function):
            update_wrapper(self, function)

        def __call__(self):
            return asyncio.run(self.__wrapped__())

    @BlockingWrapper
    async def pay() -> None:
        raise TimeoutError

    assert Agent(ScriptedModel(call("pay"), "Hm."), [pay]).run("Pay.").calls[0].outcome == "unknown"


def test_unknown_outcome_is_preserved_by_export(dialect):
    payments, agent = create_failing_payment_agent(TimeoutError())
    result = agent.run("Again.", history=agent.run("Pay.", max_rounds=1).export(dialect))
    assert (payments, result.reason, result.messages[2].results[0].outcome) == (
        [5],
        "approval",
        "unknown",
    )


def test_result_equal_to_pause_placeholder_is_not_reopened(dialect):
    sent = []

    def send_message() -> str:
        sent.append(1)
        return "Not run. The run is paused for a decision."

    agent = Agent(ScriptedModel(call("send_message"), "Done."), [send_message], max_rounds=1)
    assert agent.run(history=agent.run("Send.").export(dialect)).status == "done"
    assert sent == [1]


@pytest.mark.parametrize("extra_keys", [{}, {"id": "row-1", "type": "message"}])
def test_imported_result_is_paired_with_call_across_turns(extra_keys):
    def create_turn(role, **block):
        return {"role": role, "content": [block], **extra_keys}

    call_turns = [
        create_turn("assistant", type="tool_use", id=x, name="pay", input={}) for x in "ab"
    ]
    result_turns = [
        create_turn("user", type="tool_result", tool_use_id=x, content=f"paid {x}") for x in "ab"
    ]
    history = [{"role": "user", "content": "Pay."}, *call_turns, *result_turns]
    messages = Agent(ScriptedModel("Done.")).run(history=history).messages
    assert [[x.text for x in m.results] for m in messages[1:5]] == [[], ["paid a"], [], ["paid b"]]


def test_cancellation_takes_effect_between_inline_calls():
    payments = []

    @tool(inline=True)
    def pay(amount: int) -> None:
        payments.append(amount)
        asyncio.current_task().cancel()

    agent = Agent(ScriptedModel([call("pay", amount=1), call("pay", amount=2)]), [pay])
    with pytest.raises(asyncio.CancelledError) as raised:
        asyncio.run(agent.arun("Pay."))
    assert payments == [1]
    assert [x.outcome for x in raised.value.messages[-1].results] == ["ran", "not_started"]


def test_system_exit_from_signal_handler_ends_run():
    @tool(inline=True)
    def pay() -> None:
        signal.raise_signal(signal.SIGTERM)

    previous_handler = signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    try:
        with pytest.raises(SystemExit) as raised:
            Agent(ScriptedModel(call("pay"), "Done."), [pay]).run("Pay.")
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
    assert raised.value.messages[-1].results[0].outcome == "unknown"


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
def test_async_tool_blocking_event_loop_does_not_affect_later_calls():
    release_event, payments = threading.Event(), []

    @tool(timeout=2)
    async def block_event_loop() -> None:
        release_event.wait(30)

    @tool(timeout=2)
    async def pay(amount: int) -> None:
        payments.append(amount)

    model = ScriptedModel(
        [call("block_event_loop"), call("pay", amount=1)], call("pay", amount=2), "Done."
    )
    outcomes = [
        record.outcome for record in Agent(model, [block_event_loop, pay]).run("Pay.").calls
    ]
    release_event.set()
    Agent(ScriptedModel(call("pay", amount=3), "Done."), [pay]).run("Pay.")
    assert (outcomes, payments) == (["unknown", "not_started", "ran"], [2, 3])


def test_thread_started_by_async_tool_does_not_block_process_exit():
    program = """
import asyncio, time
from toolwire import Agent, tool
from toolwire.testing import ScriptedModel, call

@tool(timeout=2)
async def wait(seconds: int):
    return await asyncio.to_thread(lambda: time.sleep(seconds) or "woke")

model = ScriptedModel(call("wait", seconds=0), call("wait", seconds=600), "Done.")
print(*(each.value for each in Agent(model, [wait]).run("Go").calls))
"""
    assert subprocess.check_output([sys.executable, "-c", program], timeout=60).split() == [
        b"woke",
        b"None",
    ]
