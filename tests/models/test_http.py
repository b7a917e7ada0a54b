"""Remote models over HTTP: connections, retries, errors and secrets."""

import asyncio
import gzip
import random
import socket
import threading
import time
from contextlib import suppress
from email.utils import formatdate

import pytest

from toolwire import Agent, Model, UsageError, errors, tool
from toolwire.events import TextDelta
from toolwire.models.retries import get_retry_delay
from toolwire.testing import ScriptedServer, call, faults, raw_call
from toolwire.tools import calculator, web_search

QUESTION = "What is 23,450 × 18%?"
CALCULATOR_CALL = call("calculator", expression="23450 * 18%")
IMMEDIATE_RETRY = {"retry-after-ms": "1"}
KEY = "sk-test-0123456789"


@pytest.fixture
def no_backoff(monkeypatch):
    monkeypatch.setattr("toolwire.models.retries.random.uniform", lambda *_: 0)


def test_tool_loop_uses_one_connection(run_agent, dialect):
    with ScriptedServer(CALCULATOR_CALL, "It is 4,221.") as server:
        result = run_agent(Agent(server.model(dialect), [calculator]), QUESTION)
    assert [m.role for m in result.messages] == ["user", "assistant", "tool", "assistant"]
    assert (result.text, result.calls[0].result.text) == ("It is 4,221.", "4221")
    assert result.usage.output_tokens > 0
    assert server.connections == 1


def test_gzip_response_is_decompressed(run_agent):
    body = b'{"choices":[{"message":{"role":"assistant","content":"Hi."},"finish_reason":"stop"}]}'
    headers = {"content-type": "application/json", "content-encoding": "gzip"}
    with ScriptedServer(faults.raw(gzip.compress(body), headers=headers)) as server:
        assert run_agent(Agent(server.model("chat")), "Hi").text == "Hi."


@pytest.mark.parametrize("framing", ["transfer-encoding: chunked", "connection: close"])
def test_completed_stream_ends_while_body_stays_open(run_agent, framing):
    body = b'data: {"choices":[{"delta":{"content":"Hi."},"finish_reason":"stop"}]}\n\n'
    body += b"data: [DONE]\n\n"
    head = f"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n{framing}\r\n\r\n".encode()
    timed_out = threading.Event()

    def send_response():
        with listener.accept()[0] as connection:
            connection.settimeout(20)
            connection.recv(1 << 16)
            framed = b"%x\r\n%b\r\n" % (len(body), body) if "chunked" in framing else body
            connection.sendall(head + framed)
            try:
                while connection.recv(1 << 16):
                    pass
            except TimeoutError:
                timed_out.set()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=send_response, daemon=True).start()
        model = Model("m", base_url=f"http://127.0.0.1:{listener.getsockname()[1]}/v1")
        assert run_agent(Agent(model), "Hi").text == "Hi."
    assert not timed_out.is_set()


def test_settings_and_extra_fields_reach_provider():
    with ScriptedServer("Hi") as server:
        Agent(server.model("messages"), system="Be brief.", max_tokens=50).run(
            "Hi", temperature=0.2, extra={"top_k": 3}, headers={"Anthropic-Beta": "b1"}
        )
    [sent] = server.requests
    assert [sent.body[name] for name in ("max_tokens", "temperature", "top_k")] == [50, 0.2, 3]
    assert "Be brief." in str(sent.body["system"])
    assert sent.headers["anthropic-beta"] == "b1"


@pytest.mark.parametrize("first", ["chat", "messages", "responses"])
def test_exported_history_continues_in_another_dialect(first, dialect):
    with ScriptedServer([CALCULATOR_CALL, CALCULATOR_CALL], "4,221", "Yes.") as server:
        history = Agent(server.model(first), [calculator]).run(QUESTION).export(first)
        result = Agent(server.model(dialect), [calculator]).run("Sure?", history=history)
    assert (result.text, len(result.messages)) == ("Yes.", 6)


def test_unpaired_history_is_repaired_without_execution_or_mutation(dialect):
    def build_tool_call(call_id):
        return {"id": call_id, "type": "function", "function": {"name": "pay", "arguments": "{}"}}

    history = [
        {"role": "tool", "tool_call_id": "trimmed", "content": "stray"},
        {
            "role": "assistant",
            "content": None,
            "tool_calls": [build_tool_call("a"), build_tool_call("b")],
        },
        {"role": "user", "content": "Well?"},
        {"role": "tool", "tool_call_id": "a", "content": "paid"},
    ]
    before = repr(history)
    with ScriptedServer("Unsure.") as server:
        pay = tool(lambda: pytest.fail("ran"), name="pay")
        result = Agent(server.model(dialect), [pay]).run(history=history)
    assert [r.outcome for r in result.messages[2].results] == ["ran", "unknown"]
    assert repr(history) == before


def test_transient_errors_are_retried_without_rerunning_tools(run_agent, dialect, no_backoff):
    invocations = []
    note = tool(lambda: invocations.append(1), name="note")
    script = (call("note"), faults.status(429, headers=IMMEDIATE_RETRY), faults.drop(), "Done.")
    with ScriptedServer(*script) as server:
        assert run_agent(Agent(server.model(dialect), [note]), "Go").text == "Done."
    assert (invocations, len(server.requests)) == ([1], 4)


@pytest.mark.parametrize(
    ("status", "headers", "error_type", "requests"),
    [
        (400, {}, errors.BadRequestError, 1),
        (400, {"x-should-retry": "true"}, errors.BadRequestError, 3),
        (401, {}, errors.AuthenticationError, 1),
        (409, {}, errors.ProviderError, 3),
        (429, {"retry-after": "3600"}, errors.RateLimitError, 1),
        (500, {"x-should-retry": "false"}, errors.ServerError, 1),
        (529, {}, errors.ServerError, 3),
    ],
)
def test_error_status_determines_type_and_retry_count(
    status, headers, error_type, requests, no_backoff
):
    with ScriptedServer(faults.status(status, headers=headers), repeat=True) as server:
        with pytest.raises(error_type) as raised:
            Agent(server.model()).run("Hi")
        assert (raised.value.status, raised.value.request_id) == (status, f"req_{requests}")


def test_retry_after_parses_seconds_milliseconds_and_dates():
    def get_delay(**headers):
        http_headers = {name.replace("_", "-"): value for name, value in headers.items()}
        return get_retry_delay(errors.RateLimitError("", headers=http_headers), 0)

    assert get_delay(retry_after="30") == 30
    assert get_delay(retry_after="30", retry_after_ms="1500") == 1.5
    assert 50 < get_delay(retry_after=formatdate(time.time() + 60)) <= 60
    for invalid_value in ("soon", "-5", "nan"):
        assert 0 < get_delay(retry_after=invalid_value) <= 0.5


@pytest.mark.parametrize("cleanly", [False, True])
def test_stream_is_retried_only_before_first_delivered_event(dialect, cleanly, no_backoff):
    early, late = (faults.cut("Some long answer", at=at, cleanly=cleanly) for at in (0.2, 0.7))
    with ScriptedServer(early, "Whole.", late) as server:
        agent = Agent(server.model(dialect))
        assert "".join(e.text for e in agent.stream("Hi") if isinstance(e, TextDelta)) == "Whole."
        with pytest.raises((errors.NetworkError, errors.BrokenReplyError)):
            list(agent.stream("Hi"))


def test_call_from_truncated_stream_is_not_executed(run_agent, dialect, no_backoff):
    pay = tool(lambda: pytest.fail("ran"), name="pay")
    with ScriptedServer(faults.cut(call("pay"), at=1, cleanly=True), repeat=True) as server:
        with pytest.raises(errors.BrokenReplyError) as raised:
            run_agent(Agent(server.model(dialect), [pay]), "Pay")
        assert len(raised.value.messages) == 1


def test_non_streaming_response_to_stream_request_yields_deltas():
    response_body = {"choices": [{"message": {"role": "assistant", "content": "Hi"}}]}
    with ScriptedServer(faults.raw(response_body)) as server:
        events = list(Agent(server.model()).stream("Hi"))
    assert [e.text for e in events if isinstance(e, TextDelta)] == ["Hi"]


def test_timeout_and_closed_port_raise_network_error(run_agent):
    with ScriptedServer(faults.slow("Late", 30)) as server, pytest.raises(errors.NetworkError):
        run_agent(Agent(server.model(timeout=0.05, max_retries=0)), "Hi")
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        model = Model("m", base_url=f"http://127.0.0.1:{unused.getsockname()[1]}", max_retries=0)
        with pytest.raises(errors.NetworkError, match=r"127\.0\.0\.1"):
            run_agent(Agent(model), "Hi")


def test_concurrent_tasks_share_one_model():
    async def run_concurrently(agent):
        return await asyncio.gather(*(agent.arun(str(n)) for n in range(50)))

    with ScriptedServer(lambda request: request.messages[0].text, repeat=True) as server:
        results = asyncio.run(run_concurrently(Agent(server.model())))
    assert [result.text for result in results] == [str(n) for n in range(50)]


@pytest.mark.parametrize(
    "echo",
    [
        faults.status(401, f"Bad key {KEY}"),
        faults.raw({"error": {"message": f"Bad key {KEY}"}}),
        faults.raw_sse({"error": {"message": f"Bad key {KEY}"}}),
    ],
)
def test_api_key_is_redacted_from_errors_and_journal(run_agent, echo, tmp_path):
    def raise_with_key():
        raise RuntimeError(f"refused {KEY}")

    with (
        ScriptedServer(call("raise_with_key"), echo) as server,
        pytest.raises(errors.ProviderError) as raised,
    ):
        model = server.model(api_key=KEY, max_retries=0)
        run_agent(Agent(model, [raise_with_key]), "Hi", journal=tmp_path / "j")
    error = raised.value
    assert KEY not in f"{error} {error!r} {vars(error)} {model!r} {(tmp_path / 'j').read_bytes()}"


def test_redirect_is_not_followed(run_agent):
    with ScriptedServer("Stolen.") as other:
        redirect = faults.raw(
            "", status=307, headers={"location": f"{other.base_url()}/chat/completions"}
        )
        with ScriptedServer(redirect) as server, pytest.raises(errors.ProviderError, match="307"):
            run_agent(Agent(server.model(max_retries=0)), "Hi")
    assert other.requests == []


def test_preset_key_is_sent_only_to_preset_origin(monkeypatch):
    with pytest.raises(UsageError, match="TOKENS_API_KEY"):
        Agent("tokens:deepseek/deepseek-v4.1-flash")
    monkeypatch.setenv("OPENAI_API_KEY", f" {KEY}\r\n")
    with ScriptedServer("Hi", repeat=True) as server:
        Agent(Model("openai:gpt-5", base_url=server.base_url())).run("Hi")
        monkeypatch.setenv("OPENAI_BASE_URL", server.base_url())
        Agent("openai:gpt-5").run("Hi")
    custom_url_request, preset_request = server.requests
    assert "authorization" not in custom_url_request.headers
    assert (preset_request.path, preset_request.headers["authorization"]) == (
        "/v1/responses",
        f"Bearer {KEY}",
    )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "PROVIDER:NAME"),
        ({"base_url": "localhost:8000"}, "https://host"),
        ({"base_url": "http://me:pw@localhost"}, "login"),
        ({"base_url": "http://localhost", "dialect": "openai"}, "chat, messages"),
        ({"base_url": "http://localhost", "api_key": "a\nb"}, "key"),
        ({"base_url": "http://localhost", "headers": {"a": "b\r\nc: d"}}, "header"),
        ({"base_url": 8000}, "base_url .* got int"),
        ({"api_key": b"secret"}, "api_key .* got bytes$"),
        ({"base_url": "http://localhost", "headers": ["a"]}, "headers .* got list"),
        ({"base_url": "http://localhost", "headers": {"a": 1}}, r"headers\['a'\] .* got int"),
        ({"price": 3}, "price .* got 3"),
        ({"timeout": 0}, "timeout .* got 0"),
        ({"timeout": "5"}, "timeout .* got '5'"),
        ({"timeout": float("nan")}, "timeout .* got nan"),
        ({"max_retries": -1}, "max_retries .* got -1"),
        ({"max_retries": 1.5}, r"max_retries .* got 1\.5"),
    ],
)
def test_invalid_model_options_raise_error_with_cause(options, cause):
    with pytest.raises(UsageError, match=cause):
        Model("gpt-5", **options)


def test_web_search_is_sent_to_anthropic_with_caching_and_rejected_on_chat(monkeypatch):
    with ScriptedServer("Hi") as server:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.base_url("messages"))
        monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
        result = Agent("anthropic:claude-sonnet-4-5", [web_search(max_uses=5)]).run("Hi")
        with pytest.raises(errors.UnsupportedError, match="web_search"):
            Agent(server.model("chat"), [web_search()]).run("Hi")
    [sent] = server.requests
    assert sent.body["tools"] == [
        {"type": "web_search_20250305", "name": "web_search", "max_uses": 5}
    ]
    assert b"cache_control" in sent.raw
    assert result.cost > 0


def test_random_faults_leave_history_valid_in_every_dialect(no_backoff):
    def act(how: str = "ok"):
        if how == "raise":
            raise ValueError("no")
        if how == "interrupt":
            raise KeyboardInterrupt
        return "" if how == "empty" else how

    calls = [call("act", how=how) for how in ("ok", "raise", "interrupt", "empty")]
    calls += [
        call("gone"),
        call("gated"),
        raw_call("act", '{"how'),
        raw_call("act", "", id="a.b:0"),
    ]
    fault_injectors = [faults.truncated, faults.cut, faults.without_ids, *[lambda turn: turn] * 4]
    tools = [act, tool(act, name="gated", approve=True)]
    dialects = ["chat", "messages", "responses"]
    generator = random.Random(4)

    def create_random_turn(request):
        if generator.random() < 0.2:
            return generator.choice(["", " ", "Words.", faults.drop(), faults.status(400)])
        return generator.choice(fault_injectors)(
            generator.choices(calls, k=generator.randint(1, 3))
        )

    with (
        ScriptedServer(create_random_turn, repeat=True) as faulty_server,
        ScriptedServer("OK", repeat=True) as strict_server,
    ):
        for _ in range(100):
            agent = Agent(faulty_server.model(generator.choice(dialects)), tools, max_rounds=4)
            with agent.stream("Go") as stream, suppress(errors.ProviderError, KeyboardInterrupt):
                for _ in zip(range(generator.randint(1, 80)), stream, strict=False):
                    pass
            for name in dialects:
                assert (
                    Agent(strict_server.model(name), tools)
                    .run("And?", history=stream.messages)
                    .text
                    == "OK"
                )


def test_unsupported_setting_is_reported_in_losses(run_agent):
    with ScriptedServer("Hi.", "Hi.") as server:
        agent = Agent(server.model("messages", "claude-opus-5-5"))
        assert [loss.name for loss in run_agent(agent, "Hi", temperature=0).losses] == [
            "temperature"
        ]
        assert run_agent(agent, "Hi").losses == []


def test_concurrent_async_runs_reuse_connections():
    async def run_batches(agent):
        for _ in range(3):
            results = await asyncio.gather(*(agent.arun(f"Run {n}") for n in range(20)))
            assert [result.text for result in results] == [f"Run {n}" for n in range(20)]

    with ScriptedServer(lambda request: request.messages[-1].text, repeat=True) as server:
        asyncio.run(run_batches(Agent(server.model())))
    assert server.connections == 20
