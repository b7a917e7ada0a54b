"""Attempts that may have been billed, error types, internal streaming and `api_key` callables."""

import asyncio
import itertools
import socket
import threading
import traceback

import pytest

from toolwire import Agent, Model, UsageError, errors
from toolwire.conversation import Message, Request, Text
from toolwire.models.api_keys import KeyProvider, LiveSecrets
from toolwire.testing import ScriptedServer, call, faults

ANSWER = "A sufficiently long answer. " * 20


@pytest.fixture(autouse=True)
def no_backoff(monkeypatch):
    monkeypatch.setattr("toolwire.models.retries.random.uniform", lambda *_: 0)


@pytest.fixture(params=["blocking", "async"])
def fetch_reply(request):
    def send_request(model, **fields):
        model_request = Request(messages=[Message("user", [Text("Hi")])], **fields)
        if request.param == "blocking":
            return list(model.reply(model_request))[-1][-1]

        async def collect_batches():
            return [batch async for batch in model.areply(model_request)]

        return asyncio.run(collect_batches())[-1][-1]

    return send_request


@pytest.mark.parametrize(
    ("fault", "expected_count"),
    [
        (faults.cut(ANSWER), 1),
        (faults.drop(), 1),
        (faults.raw("{not json"), 1),
        (faults.status(504), 1),
        (faults.status(429), 0),
        (faults.status(529), 0),
        (faults.raw({"error": {"type": "overloaded_error", "message": "Busy"}}), 0),
    ],
)
def test_reply_after_retry_reports_billable_attempts(fetch_reply, fault, expected_count):
    with ScriptedServer(fault, "Hi") as server:
        assert len(fetch_reply(server.model()).failed_attempts) == expected_count


def test_error_after_read_timeout_reports_attempt(fetch_reply):
    with ScriptedServer(faults.slow("Hi", 5)) as server, pytest.raises(errors.NetworkError) as info:
        fetch_reply(server.model(timeout=0.3, max_retries=0))
    assert len(info.value.failed_attempts) == 1


def test_error_after_refused_connection_reports_no_attempt(fetch_reply):
    with socket.socket() as unused_socket, pytest.raises(errors.NetworkError) as info:
        unused_socket.bind(("127.0.0.1", 0))
        fetch_reply(Model("m", base_url=f"http://127.0.0.1:{unused_socket.getsockname()[1]}"))
    assert info.value.failed_attempts == ()


def test_error_after_broken_stream_reports_usage(fetch_reply):
    with (
        ScriptedServer(faults.cut(ANSWER, at=0.8)) as server,
        pytest.raises(errors.ProviderError) as info,
    ):
        fetch_reply(server.model("messages", max_retries=0), stream=True)
    assert [usage.input_tokens > 0 for usage in info.value.failed_attempts] == [True]


def test_allow_retry_false_raises_last_error(fetch_reply):
    with (
        ScriptedServer(faults.drop(), repeat=True) as server,
        pytest.raises(errors.NetworkError) as info,
    ):
        fetch_reply(server.model(max_retries=5), allow_retry=lambda failed: len(failed) < 2)
    assert len(server.requests) == len(info.value.failed_attempts) == 2


@pytest.mark.parametrize(
    ("status", "body", "expected_type"),
    [
        (
            429,
            {
                "error": {
                    "type": "rate_limit_error",
                    "details": {"error_code": "enforced_spend_limit_reached"},
                }
            },
            errors.BillingError,
        ),
        (429, {"error": {"code": "billing_not_active"}}, errors.BillingError),
        (400, {"message": "x", "type": "invalid_model", "code": "1500"}, errors.NotFoundError),
        (400, {"error": {"message": "a/b is not a valid model ID"}}, errors.NotFoundError),
        (400, {"error": {"message": "Model Not Exist"}}, errors.NotFoundError),
    ],
)
def test_permanent_error_is_typed_and_not_retried(status, body, expected_type):
    with ScriptedServer(faults.raw(body, status=status)) as server, pytest.raises(expected_type):
        Agent(server.model()).run("Hi")
    assert len(server.requests) == 1


@pytest.mark.parametrize(("max_tokens", "is_streamed"), [(100_000, True), (21_333, False)])
def test_large_max_tokens_streams_internally(fetch_reply, dialect, max_tokens, is_streamed):
    with ScriptedServer(ANSWER) as server:
        reply = fetch_reply(server.model(dialect), max_tokens=max_tokens)
    assert server.requests[0].body.get("stream", False) is is_streamed
    assert reply.message.text == ANSWER
    assert reply.usage.output_tokens > 0


def test_internal_stream_is_retried_after_partial_reply(fetch_reply):
    with ScriptedServer(faults.cut(ANSWER), ANSWER) as server:
        reply = fetch_reply(server.model(), max_tokens=100_000)
    assert (reply.message.text, len(reply.failed_attempts)) == (ANSWER, 1)


def test_internal_stream_rejected_by_provider_is_sent_unstreamed(fetch_reply):
    error = {"message": "Verify to stream.", "param": "stream", "code": "unsupported_value"}
    with ScriptedServer(faults.raw({"error": error}, status=400), "Hi") as server:
        fetch_reply(server.model(), max_tokens=100_000)
    assert [request.body.get("stream") for request in server.requests] == [True, None]


def create_token_function():
    counter = itertools.count()
    return lambda: f"short-lived-token-{next(counter):06}"


def test_api_key_callable_is_called_for_each_attempt(fetch_reply, dialect):
    with ScriptedServer(faults.status(500), "Hi") as server:
        fetch_reply(server.model(dialect, api_key=create_token_function()))
    header = "x-api-key" if dialect == "messages" else "authorization"
    assert [request.headers[header][-1] for request in server.requests] == ["0", "1"]


def test_api_key_callable_in_async_run_uses_worker_thread():
    threads = []

    def get_token():
        threads.append(threading.current_thread())
        return "token"

    with ScriptedServer("Hi") as server:
        asyncio.run(Agent(server.model(api_key=get_token)).arun("Hi"))
    assert len(threads) == 1
    assert threads[0] is not threading.current_thread()


def test_api_key_callable_value_is_redacted_from_error(fetch_reply):
    with (
        ScriptedServer(faults.status(401, "Expired: short-lived-token-000000")) as server,
        pytest.raises(errors.AuthenticationError, match=r"Expired: \[key\]"),
    ):
        fetch_reply(server.model(api_key=create_token_function()))


def test_api_key_callable_value_is_redacted_from_result_and_journal(tmp_path):
    def read_settings() -> str:
        return "token=short-lived-token-000000"

    journal = tmp_path / "run.jsonl"
    with ScriptedServer(call("read_settings"), "Done") as server:
        agent = Agent(server.model(api_key=create_token_function()), [read_settings])
        result = agent.run("Hi", journal=journal)
    assert result.calls[0].result.text == "token=[key]"
    assert "short-lived" not in journal.read_text(encoding="utf-8")


def raise_key_error():
    raise KeyError("hidden" + "-value")


@pytest.mark.parametrize(
    "function",
    [raise_key_error, lambda: b"hidden-value", lambda: "hidden-value\r\nx: y", lambda: None, str],
)
def test_api_key_callable_failure_raises_without_value(fetch_reply, function):
    with ScriptedServer() as server, pytest.raises(errors.ToolwireError, match="api_key") as info:
        fetch_reply(server.model(api_key=function))
    assert "hidden-value" not in "".join(traceback.format_exception(info.value))


def test_secrets_after_many_tokens_are_bounded_and_retained_by_run():
    provider = KeyProvider(create_token_function())
    first_key = provider.fetch_key()
    secrets = LiveSecrets([provider], [], 8)
    assert first_key in secrets
    for _ in range(1000):
        provider.fetch_key()
    assert len(provider.secrets) == 256
    assert first_key in secrets


def test_model_reasoning_is_default_for_request(fetch_reply):
    with ScriptedServer("Hi", repeat=True) as server:
        fetch_reply(server.model(reasoning="high"))
        fetch_reply(server.model(reasoning="high"), reasoning="low")
    assert [request.body["reasoning_effort"] for request in server.requests] == ["high", "low"]


def test_model_rules_override_table(fetch_reply):
    with ScriptedServer("Hi") as server:
        fetch_reply(server.model(rules={"rejected_fields": ["temperature"]}), temperature=0.5)
    assert "temperature" not in server.requests[0].body


@pytest.mark.parametrize("options", [{"reasoning": "lots"}, {"rules": {"x": 1}}, {"api_key": 5}])
def test_model_with_invalid_option_raises_usage_error(options):
    with pytest.raises(UsageError, match=next(iter(options))):
        Model("ollama:m", **options)
