import asyncio
import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from decimal import Decimal
from pathlib import Path

import anyio
import pytest

from toolwire import Agent, UsageError, tool
from toolwire.conversation import Image
from toolwire.events import Progress
from toolwire.testing import ScriptedModel, call
from toolwire.tools.mcp import mcp_tools
from toolwire.tools.mcp_client.transport import split_command
from toolwire.tools.targets import open_tools

SHOP_SERVER, PAGINATED_SERVER = (
    Path(__file__).with_name(name) for name in ("shop.py", "paginated_server.py")
)
AUTH_HEADERS = {"Authorization": "Bearer open"}


@contextmanager
def start_http_server():
    with subprocess.Popen([sys.executable, SHOP_SERVER, "http"], stdout=subprocess.PIPE) as server:
        try:
            yield f"http://127.0.0.1:{int(server.stdout.readline())}/mcp"
        finally:
            server.kill()


@pytest.fixture(scope="module")
def url():
    with start_http_server() as address:
        yield address


@pytest.fixture(scope="module")
def stdio_tools():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OPENAI_API_KEY", "sk-secret")
        with mcp_tools(["HERE=$HOME", SHOP_SERVER], env={"SHOP_TOKEN": "given"}) as server_tools:
            patch.undo()
            yield server_tools


@pytest.fixture(scope="module", params=["stdio", "http"])
def tools(request, url, stdio_tools):
    if request.param == "stdio":
        yield stdio_tools
    else:
        with mcp_tools(url, headers=AUTH_HEADERS) as server_tools:
            yield server_tools


def create_agent(tools, *calls):
    return Agent(ScriptedModel(*calls, "Done."), tools)


def call_tool(tools, name, **arguments):
    return create_agent(tools, call(name, **arguments)).run("Go.").calls[0]


def get_server_state(tools):
    return json.loads(call_tool(tools, "facts").value)


def is_alive(pid):
    if sys.platform == "win32":
        pytest.skip("needs POSIX signals")
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


def test_call_from_run_arun_and_threads_succeeds(tools):
    with ThreadPoolExecutor(4) as pool:
        records = list(pool.map(lambda _: call_tool(tools, "price", item="চা"), range(8)))
    records += asyncio.run(create_agent(tools, call("price", item="চা")).arun("Go.")).calls
    assert [record.result.content for record in records] == ["120"] * 9
    assert tools[0].description == "The price of an item, in taka."


def test_call_error_result_reaches_model(tools):
    record = call_tool(tools, "price", item="gold")
    assert (record.is_error, record.outcome) == (True, "ran")
    assert "We do not sell gold" in record.result.text


def test_call_invalid_arguments_are_not_sent(tools):
    assert call_tool(tools, "price").outcome == "not_started"


def test_call_large_image_is_returned(tools):
    text, image = call_tool(tools, "get_photo", size=2_000_000).result.content
    assert text.text == "The shop"
    assert isinstance(image, Image) and len(image.data) > 2_000_000


def test_call_structured_content_is_not_duplicated(tools):
    assert call_tool(tools, "get_stock").value == {"tea": 3, "rice": 40}
    assert call_tool(tools, "get_stock", summary="2 items").value == '2 items\n{"tea":3,"rice":40}'
    assert call_tool(tools, "get_stock", summary='{"tea": 3, "rice": 40}').value.count("tea") == 1


def test_call_progress_is_streamed(tools):
    events = list(create_agent(tools, call("report_steps")).stream("Go."))
    assert [e.text for e in events if isinstance(e, Progress)] == ["1 of 2", "nearly there"]


def test_call_number_is_sent_exactly_or_rejected(tools):
    long_decimal = "1234567890123456789.01"
    assert call_tool(tools, "pay", amount=Decimal("0.1")).value == "paid 0.1"
    assert call_tool(tools, "pay", amount=10**20 + 1).value == f"paid {10**20 + 1}"
    assert call_tool(tools, "pay", amount=long_decimal).value == f"paid {long_decimal}"
    before = get_server_state(tools)["paid"]
    assert (
        f"would round {long_decimal}"
        in call_tool(tools, "pay", amount=Decimal(long_decimal)).result.text
    )
    assert get_server_state(tools)["paid"] == before


def test_call_timeout_cancels_with_unknown_outcome(tools):
    blocking_tool = tool(
        next(server_tool for server_tool in tools if server_tool.name == "wait_forever"),
        timeout=0.3,
    )
    assert call_tool([blocking_tool], "wait_forever").outcome == "unknown"
    assert any(time.sleep(0.02) or get_server_state(tools)["cancelled"] for _ in range(200))


def test_subprocess_environment_excludes_parent_secrets(stdio_tools):
    names = get_server_state(stdio_tools)["env"]
    assert {"SHOP_TOKEN", "HERE"} <= set(names) and "OPENAI_API_KEY" not in names


def test_repeatable_hints_apply_only_with_trust_hints(url, stdio_tools):
    assert not any(server_tool.repeatable for server_tool in stdio_tools)
    with mcp_tools(url, headers=AUTH_HEADERS, trust_hints=True, repeatable=["get_stock"]) as tools:
        assert [server_tool.name for server_tool in tools if server_tool.repeatable] == [
            "price",
            "get_stock",
        ]


@pytest.mark.parametrize("approve", [True, "pay", ["pay"], {"pay": lambda amount: amount > 100}])
def test_approve_option_pauses_call(url, approve):
    with mcp_tools(
        url, headers=AUTH_HEADERS, approve=approve, only=["pay"], prefix="shop_"
    ) as tools:
        agent = create_agent(tools, call("shop_pay", amount=500))
        paused = agent.run("Pay.")
        assert (paused.status, len(tools)) == ("paused", 1)
        resumed = agent.run(history=paused.messages, decisions={paused.pending[0].id: True})
        assert resumed.calls[0].value == "paid 500"


def test_approve_unknown_tool_name_raises():
    with (
        pytest.raises(UsageError, match="approve names 'eco0'"),
        mcp_tools(PAGINATED_SERVER, approve="eco0"),
    ):
        pass


def test_connection_legacy_server_lists_all_pages_and_stops_on_exit():
    with open_tools([f'mcp:"{sys.executable}" "{PAGINATED_SERVER}"']) as tools:
        assert [server_tool.name for server_tool in tools] == ["echo0", "echo1", "echo2"]
        name, arguments, pid = json.loads(call_tool(tools, "echo2", context=None, self=1).value)
        assert (name, arguments) == ("echo2", {"context": None, "self": 1})
    assert not is_alive(pid)
    assert "not sent" in call_tool(tools, "echo0").result.text


def test_async_with_exception_stops_server_and_propagates():
    pids = []

    async def main():
        async with mcp_tools(PAGINATED_SERVER) as tools:
            result = await create_agent(tools, call("echo0")).arun("Go.")
            pids.append(json.loads(result.calls[0].value)[2])
            raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        asyncio.run(main())
    assert not is_alive(pids[0])


def test_call_process_exit_gives_unknown_outcome():
    with mcp_tools(PAGINATED_SERVER) as tools:
        crashed_call, next_call = (
            create_agent(tools, call("echo0", crash=True), call("echo1")).run("Go.").calls
        )
    assert crashed_call.outcome == "unknown"
    assert next_call.outcome != "unknown" and "not sent" in next_call.result.text


def test_call_http_server_exit_gives_unknown_outcome():
    with ExitStack() as stack:
        with start_http_server() as url:
            tools = stack.enter_context(mcp_tools(url, headers=AUTH_HEADERS))
            assert call_tool(tools, "exit_process").outcome == "unknown"
        assert "did not take the call" in call_tool(tools, "facts").result.text


def test_connect_timeout_raises_and_terminates_server(monkeypatch):
    pids = []
    open_process = anyio.open_process

    # The parent records the PID, since the timeout may expire before the server runs any code.
    async def record_process(*args, **kwargs):
        with anyio.CancelScope(shield=True):
            process = await open_process(*args, **kwargs)
        pids.append(process.pid)
        return process

    monkeypatch.setattr(anyio, "open_process", record_process)
    connection = mcp_tools([PAGINATED_SERVER, "--unresponsive"], connect_timeout=0.3)
    with pytest.raises(UsageError, match=r"timed out after 0\.3 s"), connection:
        pass
    [pid] = pids
    assert not is_alive(pid)


def test_connect_failure_reports_cause_without_secrets(url):
    for target, cause in [
        (f"{url}?key=secret", "HTTP 401"),
        ("KEY=secret no-such-program --key secret", "no such program"),
        ([sys.executable, "-c", "'secret'"], "closed"),
        ('python "secret', "closing quotation"),
        ("", "target must be"),
    ]:
        with pytest.raises(UsageError, match=cause) as exc_info, mcp_tools(target):
            pass
        assert "secret" not in str(exc_info.value)


def test_split_command_on_windows_preserves_paths(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    argv = split_command(r'"C:\Program Files\node.exe" C:\Users\O' + r"'Neil\s.js --tag=#1")
    assert argv == [r"C:\Program Files\node.exe", r"C:\Users\O'Neil\s.js", "--tag=#1"]
