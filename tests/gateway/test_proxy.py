"""Upstream failures, fallbacks and client disconnects."""

import logging
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import anthropic
import openai
import pytest
from dialects.wire import create_chunk, encode_sse
from gateway.helpers import (
    build_request_body,
    get_error,
    parametrize_stream,
    parametrize_target,
    parse_with_sdk,
    wait_until,
)

from toolwire.gateway import connection as client_connection
from toolwire.testing import faults

FALLBACK_CONFIG = '[models.main]\nprovider = "chat"\nfallbacks = ["messages", "responses"]'
STREAM_HEADERS = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\nconnection: close\r\n\r\n"


@pytest.fixture
def socket_gateway(start_gateway_with_config, stack):
    """A gateway whose provider is a raw socket that the test controls."""
    listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    listener.settimeout(30)
    gateway = start_gateway_with_config(
        'ledger = "ledger.sqlite3"\n[models.chat]\nprovider = "up"\nprice = {input=1, output=2}\n'
        f'[providers.up]\nbase_url = "http://127.0.0.1:{listener.getsockname()[1]}"'
    )

    def accept_request():
        provider = stack.enter_context(listener.accept()[0])
        provider.settimeout(30)
        read_until(provider, b'"messages"')
        return provider

    gateway.accept_request, gateway.listener = accept_request, listener
    return gateway


def read_until(connection, expected):
    received = b""
    while expected not in received:
        received += (data := connection.recv(65536))
        assert data, received
        assert received.count(b": ping") < 3, received
    return received


@parametrize_target
@parametrize_stream
def test_upstream_error_preserves_status_and_retry_headers(start_gateway, dialect, target, stream):
    retry_headers = {"retry-after": "30", "retry-after-ms": "30000", "x-should-retry": "true"}
    gateway = start_gateway(faults.status(429, "Slow down", headers=retry_headers))
    response = gateway.send_prompt(dialect, target, stream=stream)
    assert get_error(response) == (429, "Slow down")
    assert retry_headers.items() <= dict(response.headers).items()
    assert (response.json().get("type") == "error") == (dialect == "messages")
    assert len(gateway.upstream_requests) == 1


def test_upstream_error_raises_typed_error_in_each_sdk(start_gateway):
    gateway = start_gateway(faults.status(529), faults.status(400, code="context_length_exceeded"))
    with pytest.raises(anthropic.OverloadedError):
        gateway.create_anthropic_client().messages.create(**build_request_body("messages", "chat"))
    with pytest.raises(openai.BadRequestError) as raised:
        gateway.create_openai_client().chat.completions.create(
            **build_request_body("chat", "responses")
        )
    assert raised.value.code == "context_length_exceeded"


@pytest.mark.parametrize(
    ("turn", "status"),
    [
        (faults.drop(), 502),
        (faults.raw("<html>Welcome</html>"), 502),
        (faults.raw("<title>Bad gateway</title>", status=503), 503),
        (faults.raw("", status=307, headers={"location": "/v1/responses"}), 502),
        (faults.raw({"error": {"message": "Busy", "code": 429}}), 429),
        (faults.slow("Late", 30), 504),
    ],
)
@parametrize_stream
def test_unusable_upstream_response_returns_error(start_gateway, turn, status, stream):
    gateway = start_gateway(turn, provider=f"timeout = {0.2 if status == 504 else 60}")
    response = gateway.send_prompt("messages", "chat", stream=stream)
    assert get_error(response)[0] == status
    assert "127.0.0.1" not in response.text
    assert len(gateway.upstream_requests) <= 1


def test_unreachable_upstream_costs_nothing(socket_gateway):
    socket_gateway.listener.close()
    assert socket_gateway.send_prompt().status_code == 502
    [row] = socket_gateway.wait_for_records(1)
    assert (row["outcome"], row["cost"]) == ("failed", 0)


def test_upstream_not_reading_large_request_returns_504(start_gateway_with_config, stack):
    unresponsive_server = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    gateway = start_gateway_with_config(
        'ledger = "ledger.sqlite3"\n[models.chat]\nprovider = "up"\n[providers.up]\n'
        f'base_url = "http://127.0.0.1:{unresponsive_server.getsockname()[1]}"\ntimeout = 0.3'
    )
    assert gateway.send_prompt(text="word " * 5_000_000).status_code == 504


def test_provider_with_retries_recovers_from_500(start_gateway):
    gateway = start_gateway(
        faults.status(500, headers={"retry-after": "0"}), "Hi", provider="retries = 1"
    )
    assert parse_with_sdk("chat", gateway.send_prompt()).text == "Hi"


@parametrize_stream
@pytest.mark.parametrize(
    "failure", [faults.status(429), faults.status(401), faults.drop(), faults.cut("Hi", at=0)]
)
def test_fallbacks_are_tried_in_order(start_gateway, failure, stream):
    gateway = start_gateway(failure, faults.status(500), "Hi", extra_tables=FALLBACK_CONFIG)
    response = gateway.send_prompt("messages", "main", stream=stream)
    assert parse_with_sdk("messages", response).text == "Hi"
    assert response.headers["x-toolwire-model"] == "responses"
    [row] = gateway.wait_for_records(1)
    assert (row["model"], row["outcome"]) == ("responses", "ok")
    assert row["cost"] > 0


def test_all_fallbacks_failing_returns_first_error(start_gateway):
    gateway = start_gateway(
        faults.status(429, "First"), *[faults.status(500)] * 2, extra_tables=FALLBACK_CONFIG
    )
    assert get_error(gateway.send_prompt(model="main")) == (429, "First")


def test_fallback_is_skipped_after_bad_request_or_first_byte(start_gateway):
    broken = faults.slow(faults.cut("word " * 20), gap=0.001)
    gateway = start_gateway(faults.status(400), broken, extra_tables=FALLBACK_CONFIG)
    assert gateway.send_prompt(model="main").status_code == 400
    assert '"error"' in gateway.send_prompt(model="main", stream=True).text
    assert len(gateway.upstream_requests) == 2


def test_context_length_error_triggers_fallback(start_gateway):
    error = faults.status(400, code="context_length_exceeded")
    gateway = start_gateway(error, "Hi", extra_tables=FALLBACK_CONFIG)
    assert gateway.send_prompt(model="main").headers["x-toolwire-model"] == "messages"


def test_fallback_skips_models_not_allowed_for_key(start_gateway):
    gateway = start_gateway(
        faults.status(500), "Hi", key='models = ["main", "responses"]', extra_tables=FALLBACK_CONFIG
    )
    assert gateway.send_prompt(model="main").headers["x-toolwire-model"] == "responses"


def test_stream_delta_is_forwarded_before_next_arrives(socket_gateway):
    with socket_gateway.send_raw_request(build_request_body("chat", "chat", stream=True)) as client:
        provider = socket_gateway.accept_request()
        provider.sendall(STREAM_HEADERS)
        for index in range(20):
            provider.sendall(encode_sse(create_chunk(content=f"word{index}.")))
            read_until(client, b"word%d." % index)


@pytest.mark.parametrize("stage", ["non-streaming", "before the first byte", "mid-stream"])
def test_client_disconnect_cancels_upstream_and_is_billed(socket_gateway, stage, caplog):
    with socket_gateway.send_raw_request(
        build_request_body("chat", "chat", stream=stage != "non-streaming")
    ) as client:
        provider = socket_gateway.accept_request()
        if stage == "mid-stream":
            provider.sendall(STREAM_HEADERS + encode_sse(create_chunk(content="word " * 40)))
            read_until(client, b"word")
    assert provider.recv(65536) == b""
    [row] = socket_gateway.wait_for_records(1)
    assert (row["outcome"], row["status"], row["estimated"]) == ("aborted", 499, 1)
    assert row["cost"] > 0
    assert not [record for record in caplog.records if record.levelno >= logging.ERROR]


def test_stalled_client_applies_backpressure_and_times_out(socket_gateway, monkeypatch):
    monkeypatch.setattr(client_connection, "CLIENT_TIMEOUT_SECONDS", 0.5)
    with socket_gateway.send_raw_request(build_request_body("chat", "chat", stream=True)):
        provider = socket_gateway.accept_request()
        provider.sendall(STREAM_HEADERS)
        with pytest.raises(ConnectionError):
            for _ in range(1000):
                provider.sendall(encode_sse(create_chunk(content="x" * 100_000)))
        assert socket_gateway.wait_for_records(1)[0]["outcome"] == "aborted"


def test_request_body_timeout_returns_408(start_gateway, monkeypatch):
    monkeypatch.setattr(client_connection, "CLIENT_TIMEOUT_SECONDS", 0.2)
    gateway = start_gateway()
    with gateway.send_raw_request(b'{"model":', length=100) as client:
        assert client.recv(65536).startswith(b"HTTP/1.1 408")


def test_idle_stream_receives_ping(socket_gateway, monkeypatch):
    monkeypatch.setattr(client_connection, "PING_INTERVAL_SECONDS", 0.1)
    with socket_gateway.send_raw_request(build_request_body("chat", "chat", stream=True)) as client:
        socket_gateway.accept_request().sendall(
            STREAM_HEADERS + encode_sse(create_chunk(content="Hmm"))
        )
        assert b"Hmm" in read_until(client, b": ping")


@parametrize_stream
def test_upstream_connections_are_reused(start_gateway, stream):
    gateway = start_gateway("Hi", repeat=True)
    for dialect in ("chat", "messages", "responses") * 10:
        assert gateway.send_prompt("chat", dialect, stream=stream).status_code == 200
    assert gateway.upstream.connections <= 3


def test_concurrent_streams_are_isolated(start_gateway):
    gateway = start_gateway(
        lambda request: faults.slow(request.messages[0].text, gap=0.001), repeat=True
    )
    dialects = ("chat", "messages", "responses")
    cases = [(dialects[n % 3], dialects[n // 3 % 3], f"<{n}>" * 10) for n in range(72)]
    with ThreadPoolExecutor(len(cases)) as pool:
        replies = [
            pool.submit(gateway.send_prompt, a, b, text=text, stream=True) for a, b, text in cases
        ]
    for (dialect, _, text), reply in zip(cases, replies, strict=True):
        assert parse_with_sdk(dialect, reply.result()).text == text
    wait_until(lambda: "toolwire_requests_in_flight 1.0\n" in gateway.get("/metrics").text)


def test_stream_without_output_receives_pings_and_still_falls_back(start_gateway, monkeypatch):
    monkeypatch.setattr(client_connection, "PING_INTERVAL_SECONDS", 0.1)
    has_ping = threading.Event()

    def fail_after_ping(request):
        has_ping.wait(30)
        return faults.status(529)

    gateway = start_gateway(fail_after_ping, "Hi", extra_tables=FALLBACK_CONFIG)
    with gateway.open_stream("messages", "main") as response:
        chunks = response.iter_bytes()
        assert next(chunks).startswith(b": ping")
        has_ping.set()
        content = b"".join(chunks)
    assert (content.count(b"event: message_start"), b'"Hi"' in content) == (1, True)
    assert "x-toolwire-model" not in response.headers


def test_stream_with_only_pings_ends_with_error_event(socket_gateway, monkeypatch):
    monkeypatch.setattr(client_connection, "PING_INTERVAL_SECONDS", 0.1)
    with socket_gateway.send_raw_request(build_request_body("chat", "chat", stream=True)) as client:
        provider = socket_gateway.accept_request()
        provider.sendall(STREAM_HEADERS + encode_sse(create_chunk(role="assistant")))
        assert read_until(client, b": ping").startswith(b"HTTP/1.1 200")
        provider.close()
        assert b"[DONE]" not in read_until(client, b'"error"')
