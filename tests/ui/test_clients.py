"""The real `ai` and `@ag-ui/client` packages against a uvicorn server."""

import asyncio
import json
import os
import shutil
import socket
import subprocess
import threading
from decimal import Decimal
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
import uvicorn
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from toolwire import Agent, tool
from toolwire.conversation import Reasoning
from toolwire.errors import BadRequestError
from toolwire.testing import ScriptedModel, call
from toolwire.ui import load_ag_ui, load_ai_sdk, stream_ag_ui, stream_ai_sdk

PACKAGES_DIRECTORY = os.environ.get("TOOLWIRE_TEST_UI_CLIENTS")
ADAPTERS = {
    "ai-6": (stream_ai_sdk, load_ai_sdk),
    "ai-7": (partial(stream_ai_sdk, sdk_version=7), load_ai_sdk),
    "ag-ui": (stream_ag_ui, load_ag_ui),
}
PAYMENT = call("pay", amount=Decimal("12345678901234567.89"))
APPROVE = ("decide", {"approved": True})
RELOAD = ("reload", None)

pytestmark = pytest.mark.skipif(
    not (PACKAGES_DIRECTORY and shutil.which("node")), reason="needs Node and .ci/ui-setup"
)


@pytest.fixture(params=ADAPTERS)
def chat(request, tmp_path):
    """A server for `chat.agent`, and `chat.run_client`, which returns a state for each action."""
    stream, load = ADAPTERS[request.param]
    chat = SimpleNamespace(client=request.param, payments=[], is_blocked=False)

    @tool(approve=True)
    async def pay(amount: Decimal) -> str:
        """Pay an amount."""
        chat.payments.append(amount)
        await asyncio.sleep(60 if chat.is_blocked else 0)
        return "Receipt."

    def create_agent(*turns, tools=(pay,), **settings):
        store = f"sqlite:///{tmp_path / 'runs.db'}"
        chat.agent = Agent(ScriptedModel(*turns), tools, store=store, **settings)
        return chat.agent

    async def handle_request(request):
        if request.method == "GET":
            return JSONResponse(await load(chat.agent, session_id="chat"))
        return await stream(chat.agent, request.stream(), session_id="chat")

    def run_client(*actions):
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/"
        argument = json.dumps({"client": request.param, "url": url, "actions": actions})
        process = subprocess.run(
            ["node", "--input-type=module", "-", argument],
            input=Path(__file__).with_name("client.mjs").read_bytes(),
            cwd=PACKAGES_DIRECTORY,
            env={"PATH": os.environ["PATH"], "HOME": str(tmp_path)},
            capture_output=True,
            timeout=60,
        )
        assert process.returncode == 0, process.stderr.decode()[-2000:]
        return json.loads(process.stdout)

    chat.create_agent, chat.run_client = create_agent, run_client
    app = Starlette(routes=[Route("/", handle_request, methods=["GET", "POST"])])
    server = uvicorn.Server(uvicorn.Config(app, log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        yield chat
        server.should_exit = True
        thread.join(30)


def select_content(state):
    return {name: state[name] for name in ("texts", "reasoning", "calls", "results", "pending")}


def test_client_approval_pays_once_and_survives_retry_and_reload(chat):
    chat.create_agent([Reasoning("It is due."), "I will pay.", PAYMENT], "Paid.")
    paused, done, *later = chat.run_client(
        ("send", "Pay."), APPROVE, ("retry", None), RELOAD, ("retry", None)
    )
    assert paused["summary"]["status"] == "paused"
    assert paused["pending"] == [
        {"needs": "approval", "name": "pay", "arguments": PAYMENT.arguments, "duplicateOf": None}
    ]
    assert select_content(done) == {
        "texts": ["I will pay.", "Paid."],
        "reasoning": ["It is due."],
        "calls": ["pay"],
        "results": ["Receipt."],
        "pending": [],
    }
    assert [select_content(state) for state in later] == [select_content(done)] * 3
    assert (done["summary"]["status"], len(chat.payments)) == ("done", 1)


def test_client_denial_after_reload_reaches_model(chat):
    agent = chat.create_agent(PAYMENT, "Not paid.")
    denial = ("decide", {"approved": False, "reason": "Too much."})
    *_, done, loaded = chat.run_client(("send", "Pay."), RELOAD, denial, RELOAD)
    assert (done["texts"], loaded["texts"], chat.payments) == (["Not paid."], ["Not paid."], [])
    assert "Too much." in agent.model.requests[-1].messages[-1].results[0].text


def test_client_new_message_during_pause_starts_new_turn(chat):
    chat.create_agent(PAYMENT, "Cancelled.")
    _, done, loaded = chat.run_client(("send", "Pay."), ("send", "Do not pay."), RELOAD)
    assert (done["texts"], loaded["pending"], chat.payments) == (["Cancelled."], [], [])


def test_client_sub_agent_approvals_resume_through_parent(chat):
    clerk = chat.create_agent(PAYMENT, call("pay", amount=5), "Paid.").as_tool(name="clerk")
    chat.create_agent(call("clerk", prompt="Pay."), "Settled.", tools=[clerk])
    paused, _, done, loaded = chat.run_client(("send", "Settle."), APPROVE, APPROVE, RELOAD)
    assert [each["name"] for each in paused["pending"]] == ["pay"]
    assert (done["texts"], done["calls"]) == (["Settled."], ["clerk", "pay", "pay"])
    assert sorted(done["results"]) == sorted(loaded["results"]) == ["Paid.", "Receipt.", "Receipt."]
    assert len(chat.payments) == 2


@pytest.mark.parametrize(("reason", "payment_count"), [("happened", 1), ("rerun", 2)])
def test_client_unknown_outcome_needs_explicit_reason(chat, reason, payment_count):
    agent = chat.create_agent(PAYMENT, "Paid.")
    [pending] = agent.run("Pay.", session_id="chat").pending

    async def interrupt_payment():
        task = asyncio.create_task(agent.arun(session_id="chat", decisions={pending.id: True}))
        while not chat.payments:
            await asyncio.sleep(0.01)
        task.cancel()
        await asyncio.wait([task])

    chat.is_blocked = True
    asyncio.run(interrupt_payment())
    chat.is_blocked = False
    _, *paused, done = chat.run_client(
        RELOAD, ("retry", None), APPROVE, ("decide", {"approved": True, "reason": reason})
    )
    assert [each["needs"] for state in paused for each in state["pending"]] == ["outcome"] * 2
    assert (done["texts"], done["calls"], len(chat.payments)) == (["Paid."], ["pay"], payment_count)


def reject_wrong_answer(answer):
    return "Try again." if "Wrong" in answer else None


def test_client_withdrawn_answer_is_not_shown(chat):
    chat.create_agent("Hello.", "Wrong.", "Right.", validators=[reject_wrong_answer])
    _, *states = chat.run_client(("send", "Hi."), ("send", "Answer."), ("retry", None), RELOAD)
    assert [state["texts"] for state in states] == [["Hello.", "Right."]] * 3
    assert chat.client != "ai-6" or states[0]["drafts"] == "Hello.Wrong.Right."


def test_client_stopped_run_reports_status_and_doubts(chat):
    chat.create_agent(*["Wrong."] * 5, validators=[reject_wrong_answer])
    [state] = chat.run_client(("send", "Answer."))
    summary = state["summary"]
    assert (summary["status"], summary["reason"]) == ("stopped", "doubts")
    assert (summary["doubts"], state["texts"]) == (["Try again."], ["Wrong."])


def test_client_errors_omit_details_and_retry_resumes(chat):
    def read_ledger() -> str:
        """Read the ledger."""
        raise ValueError("secret host")

    failure = BadRequestError("secret key")
    chat.create_agent(call("read_ledger"), failure, "Unavailable.", tools=[read_ledger])
    failed, done = chat.run_client(("send", "Read."), ("retry", None))
    assert failed["error"].startswith("The run failed.") and "secret" not in str(failed)
    assert (done["texts"], done["results"]) == (["Unavailable."], ["The call failed."])
