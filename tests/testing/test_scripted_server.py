"""Tests of `ScriptedServer`."""

import http.client
import json
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from urllib.parse import urlsplit

import anthropic
import openai
import pytest

from toolwire import Agent, errors
from toolwire.testing import ScriptedServer, ScriptError, call, faults

DIALECTS = ["chat", "messages", "responses"]
USER_MESSAGES = [{"role": "user", "content": "Go."}]
BAD_REQUEST_ERRORS = (openai.BadRequestError, anthropic.BadRequestError)


def request_with_sdk(server, dialect, stream=False, messages=USER_MESSAGES, **fields):
    """Return the text and the calls that the official SDK parses from a response."""
    client_class = anthropic.Anthropic if dialect == "messages" else openai.OpenAI
    with client_class(base_url=server.base_url(dialect), api_key="key", max_retries=0) as client:
        if dialect == "messages":
            api, final_method = client.messages, "get_final_message"
            fields |= {"messages": messages, "max_tokens": 99}
        elif dialect == "chat":
            api, final_method = client.chat.completions, "get_final_completion"
            fields |= {"messages": messages}
        else:
            api, final_method = client.responses, "get_final_response"
            fields |= {"input": messages}
        if stream:
            with api.stream(model="m", **fields) as events:
                reply = getattr(events, final_method)()
        else:
            reply = api.create(model="m", **fields)
    if dialect == "messages":
        text = "".join(block.text for block in reply.content if block.type == "text")
        return text, [
            (block.name, block.input) for block in reply.content if block.type == "tool_use"
        ]
    if dialect == "chat":
        message = reply.choices[0].message
        text, calls = (
            message.content,
            [tool_call.function for tool_call in message.tool_calls or ()],
        )
    else:
        text, calls = (
            reply.output_text,
            [item for item in reply.output if item.type == "function_call"],
        )
    return text, [(tool_call.name, json.loads(tool_call.arguments)) for tool_call in calls]


def post_chat_request(server, stream=False):
    connection = http.client.HTTPConnection(urlsplit(server.base_url()).netloc, timeout=5)
    body = json.dumps({"model": "m", "messages": USER_MESSAGES, "stream": stream})
    connection.request("POST", "/v1/chat/completions", body, {"connection": "close"})
    return connection.getresponse()


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("dialect", DIALECTS)
def test_official_sdks_parse_text_and_calls(dialect, stream):
    turn = ["ঢাকা, one moment.", call("add", a=1, name="x"), call("now")]
    with ScriptedServer(turn, faults.bytewise(turn)) as server:
        for _ in range(2):
            assert request_with_sdk(server, dialect, stream) == (
                "ঢাকা, one moment.",
                [("add", {"a": 1, "name": "x"}), ("now", {})],
            )
    assert server.requests[0].body["model"] == "m"
    assert "key" in str(server.requests[0].headers)


@pytest.mark.parametrize(
    ("dialect", "orphan_result"),
    [
        ("chat", {"role": "tool", "tool_call_id": "a", "content": "1"}),
        ("messages", {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a"}]}),
        ("responses", {"type": "function_call_output", "call_id": "a", "output": "1"}),
    ],
)
def test_invalid_history_returns_400_without_consuming_turn(dialect, orphan_result):
    with ScriptedServer("Hello") as server:
        with pytest.raises(BAD_REQUEST_ERRORS, match="no call with the id"):
            request_with_sdk(server, dialect, messages=[*USER_MESSAGES, orphan_result])
        assert request_with_sdk(server, dialect) == ("Hello", [])


@pytest.mark.parametrize("dialect", DIALECTS)
def test_status_fault_sends_headers(dialect):
    with (
        ScriptedServer(faults.status(429, "Slow down", headers={"Retry-After": "30"})) as server,
        pytest.raises(
            (openai.RateLimitError, anthropic.RateLimitError), match="Slow"
        ) as error_info,
    ):
        request_with_sdk(server, dialect)
    assert error_info.value.response.headers["retry-after"] == "30"


@pytest.mark.parametrize("stream", [False, True])
def test_drop_and_cut_faults_interrupt_response(stream):
    answer = "A fairly long answer. " * 5
    turns = faults.drop(), faults.cut(answer), faults.cut(answer, cleanly=True)
    with ScriptedServer(*turns) as server:
        with pytest.raises(http.client.RemoteDisconnected):
            post_chat_request(server, stream)
        with (
            post_chat_request(server, stream) as response,
            pytest.raises(http.client.IncompleteRead),
        ):
            response.read()
        body = post_chat_request(server, stream).read()
    assert body
    assert b"[DONE]" not in body
    assert b'"stop"' not in body


def test_nested_faults_all_apply():
    with ScriptedServer(faults.without_ids(faults.truncated(lambda request: call("a")))) as server:
        [choice] = json.load(post_chat_request(server))["choices"]
    assert choice["finish_reason"] == "length"
    assert choice["message"]["tool_calls"][0]["id"] == ""


def test_raw_faults_send_body_verbatim():
    turns = faults.raw("<html>", status=502), faults.raw_sse(": hi\n\n", {"type": "ping"})
    with ScriptedServer(*turns) as server:
        response = post_chat_request(server)
        assert (response.status, response.read()) == (502, b"<html>")
        assert post_chat_request(server).read() == b': hi\n\nevent: ping\ndata: {"type":"ping"}\n\n'


def test_slow_fault_does_not_block_server_exit():
    with ScriptedServer(faults.slow("late", 600)) as server, pytest.raises(openai.APITimeoutError):
        request_with_sdk(server, "chat", timeout=0.05)


def test_forcing_mode_honours_ignores_or_rejects_tool_choice():
    def follow_tool_choice(request):
        return call("now") if request.tool_choice == "required" else "No."

    fields = {"tools": [{"type": "function", "function": {"name": "now"}}]}
    for forcing, calls in [("honour", [("now", {})]), ("ignore", [])]:
        with ScriptedServer(follow_tool_choice, forcing=forcing) as server:
            assert request_with_sdk(server, "chat", tool_choice="required", **fields)[1] == calls
    with ScriptedServer(follow_tool_choice, forcing="refuse") as server:
        with pytest.raises(BAD_REQUEST_ERRORS, match="tool_choice"):
            request_with_sdk(server, "chat", tool_choice="required", **fields)
        assert request_with_sdk(server, "chat", **fields) == ("No.", [])


def test_exhausted_script_raises_on_exit():
    with pytest.raises(ScriptError, match="exhausted"), ScriptedServer() as server:
        assert post_chat_request(server).status == 400


def test_concurrent_clients_each_consume_one_turn():
    with ScriptedServer(*map(str, range(40))) as server, ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda _: json.load(post_chat_request(server)), range(40)))
    assert sorted(int(reply["choices"][0]["message"]["content"]) for reply in replies) == list(
        range(40)
    )


@pytest.mark.parametrize("dialect", DIALECTS)
def test_agent_run_reuses_one_connection(dialect):
    def pay(amount: Decimal):
        return f"paid {amount}"

    script = call("pay", amount=Decimal("1234567890123456789.10")), "Done.", faults.status(401)
    with ScriptedServer(*script) as server:
        agent = Agent(server.model(dialect), [pay])
        assert agent.run("Pay.").text == "Done."
        assert b"paid 1234567890123456789.10" in server.requests[1].raw
        assert server.connections == 1
        with pytest.raises(errors.AuthenticationError):
            agent.run("Again.")


@pytest.mark.parametrize("dialect", DIALECTS)
def test_without_ids_fault_applies_in_every_dialect(dialect):
    def now():
        return "noon"

    turn = faults.without_ids([call("now"), call("now")])
    with ScriptedServer(turn, "Noon.") as server:
        *_, result = Agent(server.model(dialect), [now]).stream("Time?")
    ids = {tool_call.id for tool_call in result.messages[1].calls}
    assert len(ids - {""}) == 2
    assert "placeholder" not in str(ids)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_bengali_tool_names_pass_provider_validation(dialect):
    def দ্বিগুণ(পরিমাণ: int):
        return 2 * পরিমাণ

    def call_received_tool(request):
        [tool_spec] = request.tools
        return call(tool_spec.name, **dict.fromkeys(tool_spec.parameters["properties"], 21))

    with ScriptedServer(call_received_tool, "Done.") as server:
        result = Agent(server.model(dialect), [দ্বিগুণ]).run("Double it.")
    assert result.messages[2].results[0].text == "42"
