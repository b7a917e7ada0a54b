"""Sessions, tool lists, structured content, HTTP errors and OAuth in the MCP client."""

import json
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from pathlib import Path

import pytest
from mcp import types
from mcp.client.oauth import BearerAuth, ClientCredentialsAuth
from mcp_servers.http_server import PAID_RESULT, define_tool, start_server

from toolwire import Agent, UsageError
from toolwire.testing import ScriptedModel, call
from toolwire.tools.mcp import mcp_tools

LONG_DECIMAL = "12345678901234567.89"
CHANGING_SERVER = Path(__file__).with_name("changing_server.py")


@pytest.fixture
def server():
    with start_server() as server:
        yield server


@pytest.fixture(scope="module", params=["stdio", "http"])
def changing_tools(request):
    if request.param == "stdio":
        with mcp_tools(CHANGING_SERVER) as tools:
            yield tools
        return
    command = [sys.executable, CHANGING_SERVER, "http"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            with mcp_tools(f"http://127.0.0.1:{int(process.stdout.readline())}/mcp") as tools:
                yield tools
        finally:
            process.kill()


def run_calls(tools, *calls):
    return Agent(ScriptedModel(*calls, "Done.", "Done."), tools).run("Go.").calls


def call_tool(tools, name="pay", **arguments):
    return run_calls(tools, call(name, **arguments))[0]


def list_names(tools):
    return [tool.name for tool in tools]


@pytest.mark.parametrize("response", [(404,), (400, '{"jsonrpc":"2.0","x":"No valid session ID"}')])
def test_session_expired_mid_run_is_renewed_without_repeating_a_call(server, response):
    server.expiry_response = response
    server.handle_call = lambda request: server.sessions.clear() or PAID_RESULT
    with mcp_tools(server.url) as tools:
        records = run_calls(tools, *(call("pay", index=index) for index in range(3)))
    assert [record.value for record in records] == ["paid"] * 3
    assert (server.calls, server.session_count) == ([{"index": i} for i in range(3)], 3)


def test_session_renewal_is_shared_and_keeps_calls_in_progress(server):
    started, released = threading.Event(), threading.Event()

    def handle_call(request):
        if not started.is_set():
            started.set()
            released.wait(20)
        return PAID_RESULT

    server.handle_call = handle_call
    with mcp_tools(server.url) as tools, ThreadPoolExecutor(7) as pool:
        slow_call = pool.submit(call_tool, tools)
        assert started.wait(20)
        server.sessions.clear()
        records = list(pool.map(lambda index: call_tool(tools, index=index), range(6)))
        released.set()
        assert [record.value for record in [*records, slow_call.result()]] == ["paid"] * 7
    assert (len(server.calls), server.session_count) == (7, 2)


def test_session_failed_renewal_is_retried_by_the_next_call(server):
    with mcp_tools(server.url) as tools:
        server.sessions.clear()
        server.initialize_status = 503
        record = call_tool(tools)
        assert record.outcome != "unknown" and "HTTP 503" in record.result.text
        server.initialize_status = 200
        assert call_tool(tools).value == "paid"
    assert len(server.calls) == 1


def test_session_renewal_applies_changed_definitions(server):
    hinted = define_tool("pay", annotations={"idempotentHint": True})
    server.pages = {None: {"tools": [hinted, define_tool("refund")]}}
    with mcp_tools(server.url, trust_hints=True) as tools:
        old_tools = list(tools)
        server.sessions.clear()
        server.pages = {None: {"tools": [define_tool("pay", inputSchema={"required": ["id"]})]}}
        assert "no longer offers refund" in call_tool(old_tools, "refund").result.text
        assert call_tool(old_tools).is_error
        assert (list_names(tools), old_tools[0].repeatable, server.calls) == (["pay"], False, [])


@pytest.mark.parametrize("status", [400, 401, 403, 408, 413, 429, 500, 502, 504])
def test_call_http_error_names_status_and_outcome(server, status):
    server.handle_call = lambda request: (status, "", "text/plain", {"Retry-After": "7"})
    with mcp_tools(server.url) as tools:
        record = call_tool(tools)
    assert f"HTTP {status}" in record.result.text and record.is_error
    assert (record.outcome == "unknown") == (status == 408 or status >= 500)
    assert status != 429 or "Retry-After: 7" in record.result.text
    assert len(server.calls) == 1


@pytest.mark.parametrize("body", ["", "id: 1\nretry: 1\ndata:\n\n"])
def test_call_interrupted_stream_is_unknown_and_connection_stays_usable(server, body):
    server.handle_call = lambda request: (200, body, "text/event-stream")
    with mcp_tools(server.url) as tools:
        assert call_tool(tools).outcome == "unknown"
        server.handle_call = lambda request: PAID_RESULT
        assert call_tool(tools).value == "paid"
    assert len(server.calls) == 2


def test_call_refused_connection_is_not_unknown():
    with start_server() as server:
        connection = mcp_tools(server.url)
        tools = connection.__enter__()
    try:
        record = call_tool(tools)
    finally:
        connection.__exit__()
    assert record.is_error and record.outcome != "unknown"


@pytest.mark.parametrize("code", [0, 1, types.INVALID_PARAMS, types.METHOD_NOT_FOUND])
def test_call_handler_error_after_effect_is_unknown(changing_tools, code):
    assert call_tool(changing_tools, "raise_error", code=code).outcome == "unknown"


def test_tool_list_change_notification_updates_tools(changing_tools):
    old_tools = list(changing_tools)
    agent = Agent(ScriptedModel(call("new_tool"), "Done."), changing_tools)
    assert call_tool(changing_tools, "replace_tool").value == "replaced"
    assert any("new_tool" in list_names(changing_tools) or time.sleep(0.02) for _ in range(500))
    assert agent.run("Call it.").calls[0].value == "new"
    assert "no longer offers" in call_tool(old_tools, "old_tool").result.text


@pytest.mark.parametrize("last_cursor", [None, "", "b"])
def test_tool_list_empty_or_cyclic_cursor_lists_each_page_once(server, last_cursor):
    server.pages = {
        None: {"tools": [define_tool("a")], "nextCursor": ""},
        "": {"tools": [define_tool("b")], "nextCursor": "b"},
        "b": {"tools": [define_tool("c")], "nextCursor": last_cursor},
    }
    with mcp_tools(server.url) as tools:
        assert list_names(tools) == ["a", "b", "c"]


def test_tool_list_invalid_definitions_are_repaired_or_skipped(server, caplog):
    amount = {"type": "number", "minimum": 0, "exclusiveMinimum": True, "required": True}
    schema = {"$schema": "http://json-schema.org/draft-04/schema#", "properties": {"a": amount}}
    usable = [
        define_tool("pay", inputSchema=schema),
        {"name": "no_schema", "description": 5, "annotations": "x", "outputSchema": 1},
        define_tool("nulls", inputSchema={"properties": [], "required": None}),
        define_tool("boolean", inputSchema={"properties": {"a": True}}),
    ]
    unusable = [
        define_tool("array", inputSchema={"type": "array"}),
        define_tool("text", inputSchema="text"),
        define_tool("reference", inputSchema={"properties": {"a": {"$ref": "#/missing"}}}),
        define_tool("type\x1b", inputSchema={"properties": {"a": {"type": "money"}}}),
        define_tool("task", execution={"taskSupport": "required"}),
        define_tool("pay"),
    ]
    server.pages = {None: {"tools": [None, {"name": 5}, *usable, *unusable]}}
    with mcp_tools(server.url, trust_hints=True) as tools:
        assert list_names(tools) == [definition["name"] for definition in usable]
        outcomes = [call_tool(tools, **values).outcome for values in ({}, {"a": 0}, {"a": 1})]
    assert outcomes == ["not_started", "not_started", "ran"]
    assert all(repr(definition["name"]) in caplog.text for definition in unusable)
    assert "repaired the schema of the tool 'pay'" in caplog.text and "index 1" in caplog.text


def test_tool_list_predicate_with_unknown_parameter_raises(server):
    server.pages = {None: {"tools": [define_tool("pay", inputSchema={"properties": {"a": {}}})]}}
    connection = mcp_tools(server.url, approve={"pay": lambda amount, payee: True})
    with pytest.raises(UsageError, match="amount"), connection:
        pass


@pytest.mark.parametrize(
    ("texts", "data", "is_appended"),
    [
        (["Found 2 invoices."], {"result": [1, 2]}, True),
        (["[info] Found 2."], {"invoices": [1, 2]}, True),
        (['{"count": 2}'], {"count": 2, "ids": [1, 2]}, True),
        (["0.3"], {"result": 0.31}, True),
        (["a", '{"b": 1}'], {"result": ["a", {"b": 1}]}, False),
        (["[1, 2]"], {"result": [1, 2]}, False),
        (["text"], {"content": "text"}, False),
    ],
)
def test_structured_content_is_appended_unless_text_contains_it(server, texts, data, is_appended):
    content = [{"type": "text", "text": text} for text in texts]
    server.handle_call = lambda request: json.dumps({"content": content, "structuredContent": data})
    expected = [*texts, json.dumps(data, separators=(",", ":"))] if is_appended else texts
    with mcp_tools(server.url) as tools:
        assert call_tool(tools).value == "\n".join(expected)


@pytest.mark.parametrize("transport", ["json", "sse", "stdio"])
def test_structured_content_keeps_every_digit(server, transport):
    result = f'{{"structuredContent":{{"total":{LONG_DECIMAL},"rate":0.5,"id":{10**30 + 1}}}}}'
    server.handle_call, server.uses_sse = lambda request: result, transport == "sse"
    server.pages = {None: {"tools": [define_tool("echo0")]}}
    target = CHANGING_SERVER.with_name("paginated_server.py")
    with mcp_tools(target if transport == "stdio" else server.url) as tools:
        record = call_tool(tools, "echo0", raw_result=result)
    assert record.value == {"total": Decimal(LONG_DECIMAL), "rate": 0.5, "id": 10**30 + 1}
    assert LONG_DECIMAL in record.result.text


def test_auth_client_credentials_renews_token_without_repeating_a_call(server):
    server.token = "first"
    auth = ClientCredentialsAuth(
        server.url, issuer=server.origin, client_id="id", client_secret="hidden", scopes=[]
    )
    with mcp_tools(server.url, auth=auth) as tools:
        assert call_tool(tools).value == "paid"
        server.token = "second"
        assert call_tool(tools).value == "paid"
        server.token = "revoked"
        record = call_tool(tools)
    assert record.is_error and record.outcome != "unknown" and "hidden" not in record.result.text
    assert len(server.calls) == 2


def test_auth_invalid_value_raises_without_the_token(server):
    server.token = "valid"
    for target, auth, expected in [
        (server.url, "hidden", "httpx2.Auth"),
        (server.url, BearerAuth("hidden"), "rejected the access token"),
        ("command", BearerAuth("hidden"), "auth requires a URL"),
    ]:
        with pytest.raises(UsageError, match=expected) as exc_info, mcp_tools(target, auth=auth):
            pass
        assert "hidden" not in str(exc_info.value)
