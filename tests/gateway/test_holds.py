"""The settlement of dead workers' holds, and the migration of the ledger."""

import asyncio
import json
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from gateway.helpers import build_config, run_serve_command, wait_until

from toolwire.cli import main
from toolwire.database.connection import Database
from toolwire.gateway.ledger import holds
from toolwire.gateway.ledger.repository import QuotaRequest, UsageRecord
from toolwire.gateway.ledger.writer import Ledger
from toolwire.testing import ScriptedServer, faults


@pytest.fixture(params=["sqlite", "postgres"])
def address(request, tmp_path, monkeypatch):
    """The address of an empty ledger, which is also in LEDGER_URL."""
    address = str(tmp_path / "ledger.sqlite3")
    if request.param == "postgres":
        address = request.getfixturevalue("postgres_url")
    monkeypatch.setenv("LEDGER_URL", address)
    return address


@pytest.fixture
def short_worker_timeout(monkeypatch):
    monkeypatch.setattr(holds, "HEARTBEAT_INTERVAL_SECONDS", 0.05)
    monkeypatch.setattr(holds, "WORKER_TIMEOUT_SECONDS", 1)


def query_ledger(address, statement):
    with closing(Database(address)) as database:
        return database.execute(statement)


@pytest.mark.usefixtures("short_worker_timeout")
def test_killed_worker_hold_is_settled_and_live_hold_is_kept(
    address, config, stack, start_gateway_with_config
):
    upstream = stack.enter_context(
        ScriptedServer(faults.slow("word " * 9000, gap=0.05), repeat=True)
    )
    text = build_config(
        upstream,
        'ledger_env = "LEDGER_URL"',
        model="price = {input = 0, output = 2}",
        key='monthly_cap = 1\nteam = "finance"',
        extra_tables="[teams.finance]",
    )
    config.write_text(text, encoding="utf-8")
    killed_replica = stack.enter_context(run_serve_command(config))
    live_replica = start_gateway_with_config(text)
    live_stream = stack.enter_context(live_replica.open_stream(max_tokens=100_000))
    with killed_replica.open_stream(max_tokens=200_000):
        killed_replica.process.kill()
    statement = "SELECT key, team, model, outcome, cost, estimated FROM toolwire_requests"
    rows = wait_until(lambda: query_ledger(address, statement))
    assert rows == [("team", "finance", "chat", "abandoned", 400_000_000, 1)]
    assert query_ledger(address, "SELECT id FROM toolwire_holds") == [
        (live_stream.headers["request-id"],)
    ]
    for table in ("toolwire_spend", "toolwire_team_spend"):
        assert query_ledger(address, f"SELECT cost FROM {table}") == [(400_000_000,)]


@pytest.mark.usefixtures("short_worker_timeout")
def test_late_record_replaces_settled_hold(address, stack):
    stalled, observer = (stack.enter_context(closing(Ledger(address))) for _ in range(2))
    record = UsageRecord(int(time.time() * 1000), "req_1", "app", team="finance")
    asyncio.run(stalled.reserve_quota(QuotaRequest(record, None, 1000, 900)))
    stalled.close()
    observer.start_writer()
    wait_until(lambda: query_ledger(address, "SELECT * FROM toolwire_spend"))
    record.outcome, record.cost = "ok", 70
    stalled.enqueue_record(record, has_hold=True)
    stalled.close()
    assert query_ledger(address, "SELECT outcome, cost FROM toolwire_requests") == [("ok", 70)]
    for table in ("toolwire_spend", "toolwire_team_spend"):
        assert query_ledger(address, f"SELECT cost FROM {table}") == [(70,)]


def test_version_1_ledger_migrates_intact_under_concurrent_starts(address, config, capsys):
    def read_contents():
        assert main(["usage", "--config", str(config), "--month", "all", "--json"]) == 0
        return json.loads(capsys.readouterr().out), [
            sorted(row[:width] for row in query_ledger(address, f"SELECT * FROM toolwire_{table}"))
            for table, width in [("requests", 13), ("spend", 3), ("holds", 5), ("paces", 2)]
        ]

    def open_ledger(_):
        barrier.wait()
        return Ledger(address)

    script = Path(__file__).with_name("ledger-v1.sql").read_text(encoding="utf-8")
    if "://" in address:
        query_ledger(address, script)
    else:
        with closing(sqlite3.connect(address)) as connection:
            connection.executescript(script)
    config.write_text('ledger_env = "LEDGER_URL"', encoding="utf-8")
    expected = read_contents()
    assert query_ledger(address, "SELECT version FROM toolwire_version") == [(1,)]
    barrier = threading.Barrier(4)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(open_ledger, range(4)))
    assert read_contents() == expected
    assert [len(rows) for rows in expected[1]] == [4, 2, 1, 1]
    assert sorted(query_ledger(address, "SELECT version FROM toolwire_version")) == [(1,), (2,)]
