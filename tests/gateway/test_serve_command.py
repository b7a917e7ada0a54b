"""`toolwire serve` as real processes, alone and as replicas on PostgreSQL."""

import json
import signal
import socket
import ssl
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from decimal import Decimal

import httpx2
import pytest
import trustme
from gateway.helpers import (
    KEY,
    build_config,
    build_request_body,
    parse_with_sdk,
    run_serve_command,
    wait_until,
)

from toolwire.cli import main
from toolwire.conversation import Message, Reply, Text, Usage
from toolwire.testing import ScriptedServer, faults


@pytest.fixture
def start_provider(config, stack):
    def start_provider(*turns, **settings):
        upstream = stack.enter_context(ScriptedServer(*turns, repeat=True))
        config.write_text(build_config(upstream, **settings), encoding="utf-8")
        return upstream

    return start_provider


def read_usage_report(config, capsys):
    assert main(["usage", "--config", str(config), "--by", "day", "outcome", "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_serve_without_config_offers_local_model_on_loopback(config):
    with run_serve_command(config) as gateway:
        assert gateway.url.startswith("http://127.0.0.1:")
        assert [model.id for model in gateway.create_openai_client().models.list()] == ["local"]


@pytest.mark.parametrize("host", ["0.0.0.0", "::", ""])
def test_serve_on_non_loopback_host_requires_keys(host, capsys):
    assert main(["serve", "--host", host, "--port", "0"]) == 2
    assert "[keys.NAME]" in capsys.readouterr().err


def test_serve_on_occupied_port_reports_port(capsys):
    with socket.create_server(("127.0.0.1", 0)) as occupied_socket:
        port = str(occupied_socket.getsockname()[1])
        assert main(["serve", "--port", port]) == 2
    assert f"port {port}" in capsys.readouterr().err


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGTERM")
@pytest.mark.parametrize("workers", ["1", "2"])
def test_sigterm_finishes_open_stream_and_writes_record(start_provider, config, workers):
    start_provider(faults.slow("word" * 30, gap=0.05))
    with (
        run_serve_command(config, "--workers", workers) as gateway,
        gateway.open_stream() as response,
    ):
        gateway.process.terminate()
        assert response.read().endswith(b"data: [DONE]\n\n")
        assert gateway.process.wait(30) == 0
    assert gateway.wait_for_records(1)[0]["outcome"] == "ok"
    assert "Traceback" not in gateway.log.read_text(encoding="utf-8")


def test_fast_tls_stream_is_complete_and_reuses_connection(start_provider, config, monkeypatch):
    text = " ".join(map(str, range(300)))
    upstream = start_provider(faults.slow(text, gap=0.0005))
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(config.with_name("ca.pem"))
    monkeypatch.setenv("SSL_CERT_FILE", str(config.with_name("ca.pem")))
    upstream._listener.socket = context.wrap_socket(upstream._listener.socket, server_side=True)
    config.write_bytes(config.read_bytes().replace(b"http:", b"https:"))
    with run_serve_command(config) as gateway:
        for _ in range(3):
            assert (
                parse_with_sdk("messages", gateway.send_prompt("messages", stream=True)).text
                == text
            )
    assert upstream.connections == 1


def test_workers_share_limits_and_metrics(start_provider, config):
    upstream = start_provider(faults.slow("Hi", 0.1), key="requests_per_minute = 2")
    with (
        run_serve_command(config, "--workers", "2", "--strict") as gateway,
        ThreadPoolExecutor(20) as pool,
    ):
        assert gateway.send_prompt("chat", "messages", seed=7).status_code == 400
        statuses = sorted(pool.map(lambda _: gateway.send_prompt().status_code, range(40)))
        assert (statuses, len(upstream.requests)) == ([200] * 2 + [429] * 38, 2)
        wait_until(lambda: 'model="chat",outcome="refused"} 38.0\n' in gateway.get("/metrics").text)


@pytest.fixture
def postgres(postgres_url, monkeypatch):
    """An empty database, whose URL is in LEDGER_URL."""
    monkeypatch.setenv("LEDGER_URL", postgres_url)
    return 'ledger_env = "LEDGER_URL"'


def test_replicas_enforce_shared_cap_after_one_is_killed(
    postgres, start_provider, config, stack, capsys
):
    one_cent_reply = Reply(Message("assistant", [Text("Hi")]), usage=Usage(0, 5000))
    killed = threading.Event()

    def create_one_cent_turn(request):
        if request.messages[0].text == "Wait":
            killed.wait(60)
        return faults.slow(one_cent_reply, 0.02)

    upstream = start_provider(create_one_cent_turn, top_level=postgres, key="monthly_cap = 3")
    killed_replica, surviving_replica = (
        stack.enter_context(run_serve_command(config)) for _ in range(2)
    )

    def exhaust_spend_cap(replica):
        with suppress(httpx2.TransportError):
            while "monthly_spend" not in (output := replica.send_prompt(max_tokens=5000).text):
                if killed.is_set() and "spend_cap_held" in output:
                    break

    stack.enter_context(
        killed_replica.send_raw_request(
            {"model": "chat", "max_tokens": 5000, "messages": [{"role": "user", "content": "Wait"}]}
        )
    )
    wait_until(lambda: upstream.requests)
    with ThreadPoolExecutor(16) as pool:
        results = pool.map(exhaust_spend_cap, [killed_replica, surviving_replica] * 8)
        wait_until(lambda: len(upstream.requests) > 100)
        killed_replica.process.kill()
        killed.set()
        list(results)
    exhaust_spend_cap(surviving_replica)
    surviving_replica.process.terminate()
    surviving_replica.process.wait(30)
    report = read_usage_report(config, capsys)
    spent = sum(Decimal(line["cost"]) for line in report["usage"])
    held = Decimal(report["held"][0]["amount"])
    assert spent < Decimal(len(upstream.requests)) / 100 <= spent + held <= 3
    assert spent + held > Decimal("2.98")


def test_replicas_under_load_survive_key_changes_429_and_reload(postgres, config, stack, capsys):
    reply = Reply(Message("assistant", [Text("Hi")]), usage=Usage(0, 5000))  # It costs one cent.
    is_east_limited, is_finished = threading.Event(), threading.Event()
    capped_replies = []

    def create_turn(request):
        if request.messages[0].text.startswith("capped"):
            capped_replies.append(request)
        return faults.slow(reply, gap=0.002)

    def create_east_turn(request):
        if is_east_limited.is_set():
            return faults.status(429, headers={"retry-after": "600"})
        return create_turn(request)

    east = stack.enter_context(ScriptedServer(create_east_turn, repeat=True))
    west = stack.enter_context(ScriptedServer(create_turn, repeat=True))
    config_text = f"""{postgres}
        providers.east.base_url = "{east.base_url("chat")}"
        providers.west.base_url = "{west.base_url("chat")}"
        keys.team.key_env = "TEAM_KEY"
        [models.chat]
        price = {{input = 1, output = 2}}
        deployments = [{{provider = "east"}}, {{provider = "west"}}]
    """
    config.write_text(config_text, encoding="utf-8")
    replicas = [stack.enter_context(run_serve_command(config, "--workers", n)) for n in "12"]
    results, parser_lock = [], threading.Lock()

    def send_request(index, key, name):
        is_streamed = index % 4 < 2
        body = build_request_body("chat", "chat", f"{name} {index}", max_tokens=5000)
        response = replicas[index % 2].post("chat", body | {"stream": is_streamed}, key=key)
        if response.is_error:
            return response.status_code
        with parser_lock:  # The SDK parser has one shared client.
            return parse_with_sdk("chat", response).text

    def generate_load(index):
        while not is_finished.is_set():
            results.append(send_request(index, KEY, f"load {len(results)}"))

    def wait_for_load():
        expected_count = len(results) + 40
        wait_until(lambda: len(results) > expected_count)

    def run_keys_command(*arguments):
        assert main(["keys", *arguments, "--config", str(config), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    def wait_for_status(path, key, expected):
        options = {"key": key, "headers": {"connection": "close"}}
        wait_until(
            lambda: {r.get(path, **options).status_code for r in replicas * 10} == {expected}
        )

    with ThreadPoolExecutor(20) as pool:
        load = pool.map(generate_load, range(8))
        try:
            wait_for_load()
            capped_key = run_keys_command("create", "capped", "--monthly-cap", "0.5")["key"]
            wait_for_status("/v1/models", capped_key, 200)
            capped_load = pool.map(lambda n: send_request(n, capped_key, "capped"), range(120))
            wait_until(lambda: len(capped_replies) > 10)
            is_east_limited.set()
            config.write_text(f'{config_text}\n[models.new]\nprovider = "west"', encoding="utf-8")
            for replica in replicas:
                replica.process.send_signal(signal.SIGHUP)
            wait_for_status("/v1/models/new", KEY, 200)
            capped_results = Counter(capped_load)
            run_keys_command("revoke", "capped")
            wait_for_status("/v1/models", capped_key, 401)
            east_request_count = len(east.requests)
            wait_for_load()
        finally:
            is_finished.set()
        list(load)
    for replica in replicas:
        replica.process.terminate()
        assert replica.process.wait(30) == 0
    assert set(results) == {"Hi"}
    assert set(capped_results) <= {"Hi", 402, 429}
    assert 40 <= capped_results["Hi"] == len(capped_replies) <= 50
    assert 0 < east_request_count <= len(east.requests) <= east_request_count + 3
    report = read_usage_report(config, capsys)
    spent = sum(Decimal(line["cost"]) for line in report["usage"])
    assert (spent * 100, report["held"]) == (len(results) + len(capped_replies), [])


def test_records_queued_during_database_restart_are_written(
    postgres, postgres_cluster, start_gateway, config, capsys, caplog
):
    gateway = start_gateway("Hi", repeat=True, top_level=postgres)
    postgres_cluster.stop_server()
    try:
        assert all(gateway.send_prompt().is_success for _ in range(5))
        wait_until(lambda: gateway.get("/health").json()["ledger"] == "failing")
        assert gateway.get("/ready").status_code == 503
    finally:
        postgres_cluster.start_server()
    wait_until(lambda: gateway.get("/health").json()["ledger"] == "ok")
    assert gateway.get("/ready").status_code == 200
    assert sum(line["requests"] for line in read_usage_report(config, capsys)["usage"]) == 5
    assert "sk-password" not in caplog.text
