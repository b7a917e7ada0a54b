import asyncio
import json
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest
from mcp import Client, MCPError, StdioServerParameters, types

from toolwire import Agent, UsageError, tool
from toolwire.testing import ScriptedModel, call
from toolwire.tools import web_search
from toolwire.tools.mcp import mcp_tools
from toolwire.tools.mcp_server import make_server

BANK_TOOLS_PATH = str(Path(__file__).with_name("bank_tools.py"))
SERVE_COMMAND = [sys.executable, "-m", "toolwire", "mcp"]
LONG_DECIMAL = "12.00000000000000000001"
META = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {},
}
APPROVAL = types.ElicitResult(action="accept", content={"approve": True})

parametrize_protocol = pytest.mark.parametrize("mode", ["auto", "legacy"])


@pytest.fixture(scope="module")
def url():
    command = [*SERVE_COMMAND, BANK_TOOLS_PATH, "calculator", "--http", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            yield server.stderr.readline().split()[-1]
        finally:
            server.kill()


def run_session(server, use_client, **options):
    async def main():
        async with Client(server, **options) as client:
            return await use_client(client)

    return asyncio.run(main())


def call_tool(server, name, arguments=None, **options):
    result = run_session(server, lambda client: client.call_tool(name, arguments), **options)
    return result.is_error, result.content[0].text


def encode_call_request(request_id, name, arguments):
    params = {"name": name, "arguments": "ARGUMENTS", "_meta": META}
    request = {"jsonrpc": "2.0", "id": request_id, "method": "tools/call", "params": params}
    return json.dumps(request).replace('"ARGUMENTS"', arguments)


def test_server_sdk_client_calls_calculator():
    async def use_client(client):
        [definition] = (await client.list_tools()).tools
        return definition, await client.call_tool(definition.name, {"expression": "23,450 × 18%"})

    definition, result = run_session(
        StdioServerParameters(command=SERVE_COMMAND[0], args=SERVE_COMMAND[1:]), use_client
    )
    assert (definition.name, definition.annotations.idempotent_hint) == ("calculator", True)
    assert result.content[0].text.startswith("4221")


def test_stdio_output_contains_only_protocol_with_exact_digits():
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([*SERVE_COMMAND, BANK_TOOLS_PATH], encoding="utf-8", **pipes) as server:
        texts = []
        for line in (
            encode_call_request(1, "write_output", "{}"),
            encode_call_request(2, "pay", f'{{"amount":{LONG_DECIMAL}}}'),
        ):
            print(line, file=server.stdin, flush=True)
            texts.append(json.loads(server.stdout.readline())["result"]["content"][0]["text"])
        stdout_remainder, stderr_text = server.communicate()
    assert texts == ['{"city":"ঢাকা"}', f"paid {LONG_DECIMAL}"]
    assert (stdout_remainder, server.returncode) == ("", 0)
    assert all(expected in stderr_text for expected in ("loading the bank", "not JSON", "nor this"))


def test_http_keeps_exact_digits_and_rejects_cross_origin(url):
    headers = {
        "Accept": "application/json, text/event-stream",
        "Content-Type": "application/json",
        "MCP-Protocol-Version": "2026-07-28",
        "Mcp-Method": "tools/call",
        "Mcp-Name": "pay",
    }
    body = encode_call_request(1, "pay", f'{{"amount":{LONG_DECIMAL}}}')
    assert f"paid {LONG_DECIMAL}" in httpx2.post(url, content=body, headers=headers).text
    cross_origin_headers = headers | {"Origin": "https://shop.example"}
    assert httpx2.post(url, content=body, headers=cross_origin_headers).status_code == 403


@parametrize_protocol
def test_call_tool_failure_returns_error_result_and_server_continues(url, mode):
    assert call_tool(url, "exit_process", mode=mode) == (True, "SystemExit: 3")
    is_error, text = call_tool(url, "pay", {"amount": "ten"}, mode=mode)
    assert is_error and "amount must be a decimal, got 'ten'" in text
    is_error, text = call_tool(url, "exceed_timeout", mode=mode)
    assert is_error and text.startswith("Outcome unknown")


def test_call_tool_unknown_name_raises_protocol_error(url):
    async def use_client(client):
        with pytest.raises(MCPError, match="The closest are: pay"):
            await client.call_tool("pey", {})

    run_session(url, use_client)


@parametrize_protocol
def test_call_tool_progress_and_images_reach_client(url, mode):
    progress_messages = []

    async def record_progress(progress, total, message):
        progress_messages.append(message)

    result = run_session(
        url, lambda client: client.call_tool("write_output", {}, None, record_progress), mode=mode
    )
    assert (progress_messages, result.content[1].mime_type) == (["half way"], "image/png")


@parametrize_protocol
def test_call_tool_requiring_approval_runs_only_if_approved(url, mode):
    prompts = []

    def call_pay(answer):
        async def handle_elicitation(context, params):
            prompts.append(params.message)
            return answer

        return call_tool(
            url,
            "pay",
            {"amount": 500},
            mode=mode,
            elicitation_callback=answer and handle_elicitation,
        )

    before = call_tool(url, "count_payments")
    assert "cannot ask" in call_pay(None)[1]
    for refusal in [
        types.ElicitResult(action="decline"),
        types.ElicitResult(action="cancel", content={"approve": True}),
        types.ElicitResult(action="accept", content={"approve": False}),
        types.ElicitResult(action="accept"),
    ]:
        assert call_pay(refusal) == (True, "Not run. The user denied this call.")
    assert call_tool(url, "count_payments") == before
    assert call_pay(APPROVAL) == (False, "paid 500")
    assert set(prompts) == {'Run pay with {"amount":"500"}?'}


def test_approval_token_is_single_use_and_bound_to_arguments(url):
    async def use_client(client):
        async def call_pay(amount, token):
            answer = {"input_responses": {"approval": APPROVAL}, "request_state": token}
            return await client.session.call_tool(
                "pay", {"amount": amount}, allow_input_required=True, **answer
            )

        initial = await call_pay(500, None)
        changed = await call_pay(900, initial.request_state)
        return [initial, changed, *[await call_pay(900, changed.request_state) for _ in range(2)]]

    results = run_session(url, use_client, elicitation_callback=lambda context, params: None)
    assert [isinstance(result, types.CallToolResult) for result in results] == [0, 0, 1, 0]


def test_call_tool_timeout_gives_toolwire_client_unknown_outcome(url):
    with mcp_tools(url) as tools:
        result = Agent(ScriptedModel(call("exceed_timeout"), "Unsure."), tools).run("Go.")
    assert result.calls[0].outcome == "unknown"


def test_make_server_provider_tool_raises():
    with pytest.raises(UsageError, match="web_search is run by a model's provider"):
        make_server([web_search()])


def test_call_with_idempotency_key_executes_once_across_servers():
    payments = []

    @tool(idempotency_key=lambda invoice: invoice)
    async def pay(invoice: str, amount: int) -> str:
        payments.append(amount)
        await asyncio.sleep(0.05)
        return f"paid {amount}"

    async def call_concurrently(client):
        arguments = {"invoice": "A", "amount": 5}
        return await asyncio.gather(*(client.call_tool("pay", arguments) for _ in range(4)))

    results = run_session(make_server([pay]), call_concurrently)
    assert all("paid 5" in result.content[0].text for result in results)
    assert "paid 5" in call_tool(make_server([pay]), "pay", {"invoice": "A", "amount": 5})[1]
    is_error, text = call_tool(make_server([pay]), "pay", {"invoice": "A", "amount": 6})
    assert is_error and "other arguments" in text
    assert payments == [5]


def test_http_request_with_h2c_upgrade_is_answered(url):
    client_info = {"name": "java", "version": "17"}
    params = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client_info}
    response = httpx2.post(
        url,
        json={"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": params},
        headers={
            "accept": "application/json, text/event-stream",
            "connection": "Upgrade, HTTP2-Settings",
            "upgrade": "h2c",
            "http2-settings": "AAMAAABk",
        },
        trust_env=False,
    )
    assert (response.status_code, "serverInfo" in response.text) == (200, True)
