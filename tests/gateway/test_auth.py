"""Authentication, authorization and request validation."""

import json
import logging
import socket
from contextlib import suppress

import pytest
from gateway.helpers import (
    KEY,
    PROVIDER_KEY,
    build_request_body,
    get_error,
    parametrize_target,
    parse_with_sdk,
)
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from toolwire.testing import faults


@parametrize_target
@pytest.mark.parametrize(
    "auth_headers",
    [{"authorization": f"bearer {KEY}"}, {"x-api-key": KEY}],
    ids=["bearer", "x-api-key"],
)
def test_client_key_in_either_header_is_accepted_and_not_forwarded(
    start_gateway, target, auth_headers
):
    gateway = start_gateway("Hi")
    headers = auth_headers | {"cookie": "private", "openai-organization": "private"}
    assert gateway.post(
        "chat", build_request_body("chat", target), key=None, headers=headers
    ).is_success
    sent = str(gateway.upstream_requests[0])
    assert PROVIDER_KEY in sent
    assert KEY not in sent
    assert "private" not in sent


def test_provider_without_key_receives_no_auth_header(start_gateway, start_gateway_with_config):
    upstream = start_gateway("Hi").upstream
    gateway = start_gateway_with_config(f'[providers.open]\nbase_url = "{upstream.base_url()}"')
    assert gateway.send_prompt(model="open:any").is_success
    assert not {"authorization", "x-api-key"} & upstream.requests[0].headers.keys()


@pytest.mark.parametrize("key", [None, "sk-wrong", KEY[:-1], PROVIDER_KEY])
def test_invalid_key_returns_401_except_for_health(start_gateway, key):
    gateway = start_gateway()
    for path in ("chat", "messages", "responses", "/v1/messages/count_tokens"):
        assert gateway.post(path, build_request_body("chat", "chat"), key=key).status_code == 401
    for path in ("/v1/models", "/v1/models/chat", "/metrics"):
        assert gateway.get(path, key=key).status_code == 401
    assert gateway.get("/health", key=key).json() == {"status": "ok", "ledger": "ok"}


def test_keys_and_prompts_are_absent_from_logs_ledger_and_responses(start_gateway, caplog, config):
    caplog.set_level(logging.DEBUG, "toolwire")
    error_with_secrets = faults.status(401, f"Incorrect key {PROVIDER_KEY} for: a private prompt")
    stream_error = faults.raw_sse({"error": {"message": f"Bad key {PROVIDER_KEY}"}})
    gateway = start_gateway(error_with_secrets, stream_error, "A private answer")
    output = [gateway.send_prompt(text="a private prompt", stream=True).text for _ in range(3)]
    output.append(gateway.post("chat", {}, key="sk-a-wrong-key").text)
    gateway.wait_for_records(3)
    persisted = caplog.text + gateway.get("/metrics").text
    persisted += "".join(x.read_text(encoding="latin-1") for x in config.parent.glob("ledger*"))
    assert "sk-" not in persisted + "".join(output)
    assert "private" not in persisted


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "https://shop.example"},
        {"origin": "null"},
        {"origin": "http://localhost:3000"},
        {"sec-fetch-site": "cross-site"},
        {"host": "rebound.example:8000"},
        {"host": "localhost.example"},
    ],
    ids=str,
)
def test_keyless_gateway_browser_request_returns_403(start_gateway, headers):
    gateway = start_gateway(key=None)
    response = gateway.post("chat", build_request_body("chat", "chat"), headers=headers)
    assert response.status_code == gateway.get("/v1/models", headers=headers).status_code == 403
    assert "access-control-allow-origin" not in response.headers


@pytest.mark.parametrize("host", ["localhost:8000", "127.0.0.1", "[::1]:8000"])
def test_keyless_gateway_loopback_request_succeeds(start_gateway, host):
    response = start_gateway("Hi", key=None).post(
        "chat", build_request_body("chat", "chat"), headers={"host": host}
    )
    assert parse_with_sdk("chat", response).text == "Hi"


def test_key_model_list_restricts_requests_and_catalog(start_gateway):
    gateway = start_gateway("Hi", key='models = ["messages"]')
    assert gateway.send_prompt(model="messages").is_success
    assert (
        gateway.send_prompt(model="chat").status_code
        == gateway.get("/v1/models/chat").status_code
        == 403
    )
    assert [model.id for model in gateway.create_openai_client().models.list()] == ["messages"]
    assert "responses" not in get_error(gateway.send_prompt(model="response"))[1]


def test_oversized_content_length_returns_413_before_body(start_gateway):
    with start_gateway().send_raw_request(b"{", length=(32 << 20) + 1) as client:
        assert client.recv(65536).startswith(b"HTTP/1.1 413")


def test_oversized_chunked_body_returns_413(start_gateway):
    response = start_gateway().post("messages", (b" " * (1 << 20) for _ in range(33)))
    assert get_error(response) == (413, "The body is over the limit of 32 MB.")


def test_oversized_headers_are_rejected(start_gateway):
    with socket.create_connection(("127.0.0.1", start_gateway().port), timeout=30) as client:
        with suppress(ConnectionError):
            client.sendall(b"GET /health HTTP/1.1\r\nx: " + b"x" * 70_000)
        assert b"over the limit of 64 KB" in client.recv(65536)


@pytest.mark.parametrize("sent", [b"", b"GET /health HTTP/1.1\r\n"])
def test_connection_without_complete_headers_times_out(
    start_gateway, shared_server, monkeypatch, sent
):
    monkeypatch.setattr(shared_server.settings, "timeout_keep_alive", 0.3)
    with socket.create_connection(("127.0.0.1", start_gateway().port), timeout=30) as client:
        client.sendall(sent)
        assert client.recv(65536) == b""


def test_incomplete_second_request_times_out(start_gateway, shared_server, monkeypatch):
    monkeypatch.setattr(shared_server.settings, "timeout_keep_alive", 0.5)
    gateway = start_gateway(faults.slow("Hi", 1))
    with gateway.send_raw_request(build_request_body("chat", "chat")) as client:
        assert client.recv(65536).startswith(b"HTTP/1.1 200")
        client.sendall(b"GET /health HTTP/1.1\r\n")
        while client.recv(65536):
            pass


def test_large_body_within_limit_is_forwarded(start_gateway):
    gateway = start_gateway(lambda request: str(len(request.messages[0].text)))
    assert (
        parse_with_sdk("messages", gateway.send_prompt("messages", text="x" * 20_000_000)).text
        == "20000000"
    )


@parametrize_target
@pytest.mark.parametrize("depth", [30, 200, 450, 900, 100_000])
def test_deeply_nested_request_never_returns_500(start_gateway, dialect, target, depth):
    gateway = start_gateway(faults.status(418), repeat=True)
    nested = '{"type":"array","items":' * depth + "{}" + "}" * depth
    body = json.dumps(build_request_body(dialect, target, tool="add")).replace(
        '{"type": "number"}', nested, 1
    )
    status, message = get_error(gateway.post(dialect, body.encode()))
    assert status == 418 if depth == 30 else status in (400, 418)
    assert depth < 100_000 or "nested too deeply" in message


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "truncated"),
        (b"[]", "not a JSON object"),
        (b'{"model": "chat"}', "no messages"),
        (b'{"model": "chat", "messages": "Hi"}', '"messages" must be a list'),
        (b'{"messages": [{"role": "user", "content": "Hi"}]}', '"model" is missing'),
        (b'{"model": "\xff"}', "Invalid request"),
    ],
)
def test_invalid_body_returns_400_with_cause(start_gateway, body, cause):
    status, message = get_error(start_gateway().post("chat", body))
    assert status == 400
    assert cause in message


def test_wrong_path_method_or_encoding_returns_specific_error(start_gateway):
    gateway = start_gateway()
    assert "/v1" in get_error(gateway.post("/chat/completions", {}))[1]
    assert (gateway.get("chat").status_code, gateway.get("chat").headers["allow"]) == (405, "POST")
    assert gateway.post("chat", {}, headers={"content-encoding": "gzip"}).status_code == 415


FIELDS = """model messages input system instructions tools tool_choice max_tokens stream temperature
stop thinking thread n metadata response_format reasoning text role content type id name"""
names = st.sampled_from(FIELDS.split())
scalars = st.sampled_from([None, True, -1, 0, 1.5, 10**400, "", "user", "text", "\ud83d\n", "inf"])
values = st.recursive(
    scalars, lambda x: st.lists(x, max_size=2) | st.dictionaries(names, x, max_size=3)
)


def test_fuzzed_request_never_returns_5xx(start_gateway, dialect):
    gateway = start_gateway("Hi", repeat=True, key="monthly_cap = 1000")

    @settings(max_examples=150, suppress_health_check=list(HealthCheck))
    @given(
        st.sampled_from(["chat", "messages", "responses"]),
        st.dictionaries(names, values, max_size=2),
    )
    def check_request(target, fields):
        response = gateway.post(dialect, build_request_body(dialect, target, tool="add") | fields)
        assert response.status_code < 500, response.text

    check_request()
