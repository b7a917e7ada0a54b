"""Signals, reloads, upgrades, readiness and the request log."""

import json
import os
import signal
import socket
import sys
import threading
from contextlib import suppress
from pathlib import Path

import pytest
from gateway.helpers import (
    KEY,
    PROVIDER_KEY,
    build_config,
    build_request_body,
    run_serve_command,
    wait_until,
)

from toolwire.testing import ScriptedServer, faults, server

requires_signals = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such signal")
requires_linux = pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc")
parametrize_workers = pytest.mark.parametrize("workers", ["1", "2"])


@pytest.fixture
def blocking_upstream(config, stack):
    """A provider that answers the prompt "Wait" only once its `release` event is set."""
    release = threading.Event()

    def create_turn(request):
        if request.messages[0].text == "Wait":
            release.wait(60)
        return "Hi"

    upstream = stack.enter_context(ScriptedServer(create_turn, repeat=True))
    stack.callback(release.set)
    upstream.release = release
    config.write_text(build_config(upstream), encoding="utf-8")
    return upstream


def is_port_closed(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) != 0


def read_until(client, expected):
    received = b""
    while expected not in received:
        received += (data := client.recv(65536))
        assert data, received
    return received


def open_blocked_stream(gateway, upstream):
    client = gateway.send_raw_request(build_request_body("chat", "chat", "Wait", stream=True))
    wait_until(lambda: upstream.requests)
    return client


def send_sighup(gateway, expected):
    gateway.process.send_signal(signal.SIGHUP)
    wait_until(lambda: expected in gateway.log.read_text(encoding="utf-8"))


def list_worker_ids(process):
    children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text("ascii").split()
    worker_ids = []
    for child_id in children:
        with suppress(FileNotFoundError, ProcessLookupError):  # The child has just exited.
            if b"spawn_main" in Path(f"/proc/{child_id}/cmdline").read_bytes():
                worker_ids.append(int(child_id))
    return worker_ids


def is_running(process_id):
    try:
        return ") Z " not in Path(f"/proc/{process_id}/stat").read_text("ascii")
    except OSError:
        return False


@requires_signals
@parametrize_workers
def test_sigterm_closes_port_before_streams_finish(blocking_upstream, config, workers):
    with (
        run_serve_command(config, "--workers", workers) as gateway,
        open_blocked_stream(gateway, blocking_upstream) as client,
    ):
        gateway.process.terminate()
        wait_until(lambda: is_port_closed(gateway.port))
        blocking_upstream.release.set()
        read_until(client, b"data: [DONE]")
        assert gateway.process.wait(30) == 0


@requires_linux
def test_dead_worker_is_replaced_and_workers_exit_with_parent(blocking_upstream, config):
    with run_serve_command(config, "--workers", "2") as gateway:
        wait_until(lambda: len(list_worker_ids(gateway.process)) == 2)
        killed_id = list_worker_ids(gateway.process)[0]
        os.kill(killed_id, signal.SIGKILL)
        wait_until(lambda: len(set(list_worker_ids(gateway.process)) - {killed_id}) == 2)
        worker_ids = list_worker_ids(gateway.process)
        with open_blocked_stream(gateway, blocking_upstream):
            gateway.process.kill()
            wait_until(lambda: not any(map(is_running, worker_ids)))
        assert is_port_closed(gateway.port)


@requires_signals
@parametrize_workers
def test_sighup_applies_only_valid_config_and_keeps_stream(blocking_upstream, config, workers):
    original = config.read_text(encoding="utf-8")
    with (
        run_serve_command(config, "--workers", workers) as gateway,
        open_blocked_stream(gateway, blocking_upstream) as client,
    ):
        config.write_text(original.replace("PROVIDER_KEY", "UNSET_KEY"), encoding="utf-8")
        send_sighup(gateway, "UNSET_KEY is not set")
        assert gateway.send_prompt().status_code == 200
        changed = original.replace("models.chat", "models.new").replace("ledger.sq", "other.sq")
        config.write_text(changed, encoding="utf-8")
        send_sighup(gateway, "need a restart to change: ledger")

        def fetch_statuses():
            options = {"headers": {"connection": "close"}}
            return {gateway.get("/v1/models/new", **options).status_code for _ in range(30)}

        wait_until(lambda: fetch_statuses() == {200})
        blocking_upstream.release.set()
        read_until(client, b"data: [DONE]")
    assert not config.with_name("other.sqlite3").exists()


@requires_signals
def test_sighup_with_config_without_keys_keeps_authentication(blocking_upstream, config):
    with run_serve_command(config) as gateway:
        config.write_text(build_config(blocking_upstream, key=None), encoding="utf-8")
        send_sighup(gateway, "Reloaded")
        assert gateway.get("/v1/models", key=None).status_code == 401


@pytest.mark.parametrize("chunk_size", [7, 10_000])
def test_h2c_upgrade_is_answered_in_http_1_and_keeps_connection(start_gateway, chunk_size):
    gateway = start_gateway("Hello", repeat=True)
    body = json.dumps(build_request_body("chat", "chat"))
    request = (
        f"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nx-api-key: {KEY}\r\n"
        "Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAMAAABk\r\n"
        f"Content-Length: {len(body)}\r\n\r\n{body}"
    ).encode()
    with socket.create_connection(("127.0.0.1", gateway.port), timeout=30) as client:
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for _ in range(2):
            for start in range(0, len(request), chunk_size):
                client.sendall(request[start : start + chunk_size])
            assert read_until(client, b"Hello").startswith(b"HTTP/1.1 200")


def test_request_log_has_one_line_per_request_without_secrets(blocking_upstream, config):
    with run_serve_command(config) as gateway:
        response = gateway.send_prompt(text="Confidential")
        gateway.post("chat", {}, key="sk-unknown")
        assert gateway.get("/ready", key=None).json() == {"status": "ready"}
        wait_until(lambda: b'"status":401' in gateway.log.read_bytes())
    log = gateway.log.read_text(encoding="utf-8")
    served, refused = [json.loads(line) for line in log.splitlines() if line.startswith("{")]
    assert (served["id"], served["key"]) == (response.headers["request-id"], "team")
    assert (served["deployment"], served["status"]) == ("chat/upstream-chat", 200)
    assert (refused["key"], refused["error"]) == (None, "invalid_api_key")
    assert not any(text in log for text in ("Confidential", KEY, PROVIDER_KEY, "sk-unknown"))


@pytest.mark.parametrize("path", ["chat", "messages", "/v1/messages/count_tokens"])
@pytest.mark.parametrize("status", [401, 403])
def test_rejected_provider_key_returns_502_without_fragment(
    start_gateway, path, status, caplog, monkeypatch
):
    monkeypatch.setitem(server._PATHS, "/v1/messages/count_tokens", "chat")
    gateway = start_gateway(faults.status(status, "This API key is disabled: sk-of***ider"))
    response = gateway.post(path, build_request_body("messages", "messages"))
    assert response.status_code == 502
    assert "sk-of" not in response.text + caplog.text


def test_request_log_includes_requests_that_use_no_model(start_gateway, monkeypatch, capfd):
    admin_key = "sk-of-the-administrator"
    monkeypatch.setenv("ADMIN_KEY", admin_key)
    gateway = start_gateway("Hi", top_level='request_log = true\nadmin_key_env = "ADMIN_KEY"')
    client = gateway.create_openai_client()
    client.responses.delete(client.responses.create(model="chat", input="Hi").id)
    client.models.list()
    assert gateway.get("/metrics").is_success
    gateway.post("/admin/keys", {"name": "app"}, key=admin_key)
    gateway.get(f"/admin/keys/{KEY}", key=admin_key)
    lines = []
    wait_until(
        lambda: lines.extend(capfd.readouterr().err.splitlines()) or "key_not_found" in str(lines)
    )
    entries = [json.loads(line) for line in lines if line.startswith("{")]
    assert [(x["method"], x["path"], x["key"], x["status"]) for x in entries[1:]] == [
        ("DELETE", "/v1/responses/", "team", 200),
        ("GET", "/v1/models", "team", 200),
        ("POST", "/admin/", None, 201),
        ("GET", "/admin/", None, 404),
    ]


@pytest.mark.parametrize("subpath", ["compact", "input_tokens", "resp_1/cancel"])
def test_unsupported_responses_endpoint_returns_404(start_gateway, subpath):
    response = start_gateway().post(f"/v1/responses/{subpath}", {"model": "chat"})
    assert (response.status_code, "does not serve" in response.text) == (404, True)
