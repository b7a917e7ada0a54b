"""The ledger, rate limits, spend caps and usage reports."""

import csv
import json
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from dialects.wire import create_chunk
from gateway.helpers import (
    build_request_body,
    get_error,
    parametrize_stream,
    parametrize_target,
    wait_until,
)

from toolwire.cli import main
from toolwire.conversation import Message, Reply, Text, Usage
from toolwire.testing import faults


def create_reply_with_usage(*tokens, **usage_fields):
    return Reply(Message("assistant", [Text("Hi")]), usage=Usage(*tokens, **usage_fields))


def run_usage_command(config, capsys, *options):
    assert main(["usage", "--config", str(config), *options]) == 0
    return capsys.readouterr().out


@parametrize_target
@parametrize_stream
def test_successful_request_writes_usage_record(start_gateway, target, stream):
    gateway = start_gateway(
        create_reply_with_usage(900, 20, 600),
        model="price = {input = 1, output = 2, cache_read = 0.1}",
    )
    response = gateway.send_prompt("messages", target, stream=stream)
    [row] = gateway.wait_for_records(1)
    assert row.pop("time") > row.pop("duration") >= 0
    assert row == {
        "id": response.headers["request-id"],
        "key": "team",
        "model": target,
        "outcome": "ok",
        "status": 200,
        "input_tokens": 900,
        "output_tokens": 20,
        "cache_read_tokens": 600,
        "cache_write_tokens": 0,
        "cost": 400_000,
        "estimated": 0,
        "team": "",
    }


@pytest.mark.parametrize(("rate", "cost"), [("", 5_100_000), (", cache_write_1h = 7", 5_700_000)])
def test_one_hour_cache_write_uses_one_hour_rate(start_gateway, rate, cost):
    cache_creation = {"ephemeral_5m_input_tokens": 400, "ephemeral_1h_input_tokens": 600}
    counts = {
        "input_tokens": 0,
        "cache_creation_input_tokens": 1000,
        "cache_creation": cache_creation,
    }
    reply = {"type": "message", "role": "assistant", "content": [], "stop_reason": "end_turn"}
    price = f"price = {{input = 3, output = 15, cache_write = 3.75{rate}}}"
    gateway = start_gateway(faults.raw(reply | {"usage": counts}), model=price)
    assert gateway.send_prompt("chat", "messages").is_success
    assert gateway.wait_for_records(1)[0]["cost"] == cost


def test_compaction_omitted_from_totals_is_billed(start_gateway):
    counts = {"input_tokens": 600, "output_tokens": 20}
    steps = [{"type": "compaction", "input_tokens": 60_000}, {"type": "message", **counts}]
    reply = {"content": [], "stop_reason": "end_turn", "usage": counts | {"iterations": steps}}
    gateway = start_gateway(faults.raw(reply), model="price = {input = 1, output = 2}")
    assert gateway.send_prompt("messages", "messages").is_success
    assert gateway.wait_for_records(1)[0]["cost"] == 60_640_000


def test_reply_without_usage_is_billed_by_estimate(start_gateway):
    gateway = start_gateway(
        faults.raw_sse(create_chunk(content="word " * 80), create_chunk("stop"))
    )
    gateway.send_prompt(stream=True)
    [row] = gateway.wait_for_records(1)
    assert (row["outcome"], row["estimated"], row["output_tokens"]) == ("ok", 1, 100)


def test_rejected_and_failed_requests_are_recorded_at_zero_cost(start_gateway):
    gateway = start_gateway(faults.status(500))
    gateway.send_prompt(model="a private prompt")
    gateway.send_prompt()
    rows = [(x["model"], x["outcome"], x["status"], x["cost"]) for x in gateway.wait_for_records(2)]
    assert rows == [("", "refused", 404, 0), ("chat", "failed", 500, 0)]


def test_concurrent_requests_cannot_exceed_rate_limit(start_gateway, monkeypatch):
    monkeypatch.setenv("OTHER_KEY", "sk-other")
    other = '[keys.other]\nkey_env = "OTHER_KEY"\nrequests_per_minute = 1'
    gateway = start_gateway("Hi", repeat=True, key="requests_per_minute = 3", extra_tables=other)
    with ThreadPoolExecutor(20) as pool:
        responses = list(pool.map(lambda _: gateway.send_prompt(), range(20)))
    rejected_responses = [response for response in responses if response.status_code == 429]
    assert (len(rejected_responses), len(gateway.upstream_requests)) == (17, 3)
    assert all(0 < int(response.headers["retry-after"]) <= 60 for response in rejected_responses)
    assert gateway.post("chat", build_request_body("chat", "chat"), key="sk-other").is_success


def test_concurrent_requests_cannot_exceed_spend_cap(start_gateway):
    release = threading.Event()

    def reply_after_release(request):
        release.wait(30)
        return create_reply_with_usage(10, request.max_tokens)

    gateway = start_gateway(reply_after_release, repeat=True, key="monthly_cap = 1.05")
    with ThreadPoolExecutor(30) as pool:
        futures = [pool.submit(gateway.send_prompt, max_tokens=100_000) for _ in range(30)]
        wait_until(lambda: sum(future.done() for future in futures) == 25)
        release.set()
    assert sorted(future.result().status_code for future in futures) == [200] * 5 + [429] * 25
    assert sum(row["cost"] for row in gateway.wait_for_records(30)) == 1_000_050_000
    rejected = gateway.send_prompt(max_tokens=100_000)
    assert rejected.json()["error"]["code"] == "monthly_spend_cap_exceeded"
    assert rejected.headers["x-should-retry"] == "false"
    assert gateway.send_prompt(max_tokens=100).is_success


def test_unspent_hold_is_released(start_gateway):
    slow = faults.slow("word " * 1000, gap=0.05)
    gateway = start_gateway(faults.status(500), "Hi", slow, "Hi", key="monthly_cap = 0.3")
    assert gateway.send_prompt(max_tokens=100_000).status_code == 500
    assert gateway.send_prompt(max_tokens=100_000).is_success
    with gateway.open_stream(max_tokens=100_000) as aborted_response:
        assert aborted_response.is_success
    assert gateway.wait_for_records(3)[2]["outcome"] == "aborted"
    assert gateway.send_prompt(max_tokens=100_000).is_success


def test_spend_cap_persists_across_restart_and_resets_monthly(start_gateway):
    options = {"repeat": True, "key": "monthly_cap = 0.3"}
    first = start_gateway(create_reply_with_usage(10, 100_000), **options)
    assert first.send_prompt(max_tokens=100_000).is_success
    first.wait_for_records(1)
    second = start_gateway("Hi", **options)
    assert second.send_prompt(max_tokens=100_000).status_code == 429
    with closing(sqlite3.connect(second.config.with_name("ledger.sqlite3"))) as ledger, ledger:
        ledger.execute("UPDATE toolwire_spend SET month = '2020-01'")
    assert second.send_prompt(max_tokens=100_000).is_success


def test_capped_key_requires_output_limit_and_price(start_gateway):
    gateway = start_gateway(
        "Hi", key="monthly_cap = 0.3", extra_tables='[models.unpriced]\nprovider = "chat"'
    )
    assert gateway.send_prompt().headers["x-toolwire-losses"] == "max_tokens"
    assert gateway.upstream_requests[0].body["max_tokens"] == 8192
    assert gateway.send_prompt(max_tokens=100_000, n=2).status_code == 429
    assert gateway.send_prompt(max_tokens=1, max_completion_tokens=1_000_000).status_code == 429
    status, message = get_error(gateway.send_prompt(model="unpriced"))
    assert (status, "Give the model a price" in message) == (403, True)


def test_ledger_failure_rejects_limited_keys_and_keeps_records(start_gateway):
    gateway = start_gateway("Hi", repeat=True, key="monthly_cap = 5")
    with closing(sqlite3.connect(gateway.config.with_name("ledger.sqlite3"))) as ledger:
        ledger.execute("ALTER TABLE toolwire_holds RENAME TO renamed_holds")
        assert gateway.send_prompt().status_code == 503
        assert gateway.get("/health").json()["ledger"] == "failing"
        ledger.execute("ALTER TABLE renamed_holds RENAME TO toolwire_holds")
    assert gateway.send_prompt().is_success
    assert [row["status"] for row in gateway.wait_for_records(2)] == [503, 200]


@pytest.fixture
def version_1_config(config):
    """A ledger as the first release wrote it."""
    script = Path(__file__).with_name("ledger-v1.sql").read_text(encoding="utf-8")
    with closing(sqlite3.connect(config.with_name("ledger.sqlite3"))) as ledger:
        ledger.executescript(script)
    config.write_text('ledger = "ledger.sqlite3"', encoding="utf-8")
    return config


def test_version_1_ledger_is_readable(version_1_config, capsys):
    assert [
        line.split()
        for line in run_usage_command(version_1_config, capsys, "--month", "2027-01").splitlines()[
            1:
        ]
    ] == [
        ["=invoices", "large", "2", "1", "1,900", "60", "1", "0", "0.0066"],
        ["team", "unpriced", "1", "0", "10", "1", "0", "1", "-"],
        ["total", "3", "1", "1,910", "61", "1", "1", "0.0066"],
        ["team:", "$0.25", "is", "held", "for", "unfinished", "requests", "(1)."],
    ]
    days = json.loads(
        run_usage_command(version_1_config, capsys, "--month", "all", "--by", "day", "--json")
    )["usage"]
    assert [(x["day"], x["cost"]) for x in days] == [
        ("2026-12-31", "1.5"),
        ("2027-01-01", "0.0066"),
    ]
    csv_text = run_usage_command(
        version_1_config, capsys, "--month", "all", "--key", "=invoices", "--csv"
    )
    assert [row["key"] for row in csv.DictReader(csv_text.splitlines())] == ["'=invoices"]


def test_version_1_ledger_is_writable(version_1_config, start_gateway):
    gateway = start_gateway("Hi", key="monthly_cap = 5\nrequests_per_minute = 5")
    assert gateway.send_prompt().is_success
    assert gateway.wait_for_records(5)[-1]["cost"] == 12_000


def test_release_holds_deletes_only_expired_holds(version_1_config, capsys):
    with closing(sqlite3.connect(version_1_config.with_name("ledger.sqlite3"))) as ledger, ledger:
        ledger.execute("UPDATE toolwire_holds SET time = 0")
        ledger.execute("INSERT INTO toolwire_holds VALUES ('b', strftime('%s') * 1000, 'k', '', 1)")
    report = json.loads(
        run_usage_command(version_1_config, capsys, "--month", "all", "--release-holds", "--json")
    )
    assert [hold["key"] for hold in report["held"]] == ["k"]


def test_newer_ledger_version_is_rejected(version_1_config, capsys):
    with closing(sqlite3.connect(version_1_config.with_name("ledger.sqlite3"))) as ledger, ledger:
        ledger.execute("UPDATE toolwire_version SET version = 3")
    assert main(["usage", "--config", str(version_1_config)]) == 2
    assert "Upgrade Toolwire" in capsys.readouterr().err


def test_usage_command_without_ledger_reports_no_requests(capsys):
    assert main(["usage"]) == 0
    assert "no requests" in capsys.readouterr().out
    assert main(["usage", "--month", "January"]) == 2


def test_hold_uses_output_limit_sent_upstream(start_gateway):
    gateway = start_gateway(
        "Hi", key="monthly_cap = 0.01", model="price = {input = 0, output = 1000}"
    )
    assert gateway.send_prompt("messages", "responses", max_tokens=1).status_code == 429
    assert gateway.send_prompt("messages", "chat", max_tokens=0).is_success
    assert gateway.upstream_requests[0].body["max_tokens"] == 1


def test_timed_out_request_is_billed_for_elapsed_time(start_gateway):
    gateway = start_gateway(faults.slow("Hi", 30), provider="timeout = 0.3")
    assert gateway.send_prompt().status_code == 504
    assert gateway.wait_for_records(1)[0]["output_tokens"] >= 10
