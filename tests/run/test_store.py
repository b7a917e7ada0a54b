"""Stored runs and sessions, on SQLite and PostgreSQL."""

import socket
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from run_store import connect_database, create_agent, execute_sql

from toolwire import RunStore, StoreError, UsageError
from toolwire.database.migrations import migrate_schema
from toolwire.gateway.ledger import schema
from toolwire.run.entries import Ended, Started


@pytest.fixture
def store(store_url):
    yield (store := RunStore(store_url))
    store.close()


def test_paused_run_resumed_by_id_pays_once(store, store_url, run_agent):
    payments = []
    paused = run_agent(create_agent(payments.append, store, approve=True), "Pay.")
    [pending] = store.list_pending()
    assert (pending.run_id, pending.call.arguments) == (paused.run_id, {"invoice": "A"})
    replica = create_agent(payments.append, store_url, approve=True)
    for _ in range(2):
        result = run_agent(replica, run_id=paused.run_id, decisions={pending.call.id: True})
        assert (result.status, result.text, payments) == ("done", "Paid.", ["A"])
    entries = store.read_run(paused.run_id)
    assert (type(entries[0]), type(entries[-1])) == (Started, Ended)
    assert store.list_pending() == execute_sql(store_url, "SELECT * FROM toolwire_leases") == []


def test_concurrent_turns_of_session_are_serialized(store, run_agent):
    agent = create_agent(print, store)

    def run_turn(index):
        return run_agent(agent, f"Turn {index}", session_id="s", system="Be brief.")

    with ThreadPoolExecutor(8) as pool:
        results = sorted(pool.map(run_turn, range(8)), key=lambda each: len(each.messages))
    messages = results[-1].messages
    assert [each.role for each in messages if each.role != "system"] == ["user", "assistant"] * 8
    assert all(each.messages == messages[: len(each.messages)] for each in results)
    assert [each.run_id for each in store.list_runs()] == [each.run_id for each in results[::-1]]


def test_session_history_equals_history_of_unstored_runs(store):
    stored, unstored, history = create_agent(print, store), create_agent(print), []
    for system in ("First.", "First.", "Second.", None, "First."):
        history = unstored.run("Hi", system=system, history=history).messages
        messages = stored.run("Hi", system=system, session_id="s").messages
        assert [(x.role, x.text) for x in messages] == [(x.role, x.text) for x in history]


@pytest.mark.parametrize("option", ["run_id", "session_id"])
def test_approval_after_later_turn_is_expired(store, run_agent, option):
    payments = []
    agent = create_agent(payments.append, store, approve=True)
    paused = run_agent(agent, "Pay.", session_id="id", run_id="id")
    run_agent(agent, "Hi", session_id="id")
    with pytest.raises((StoreError, UsageError), match="expired"):
        run_agent(agent, decisions={paused.pending[0].id: True}, **{option: "id"})
    assert [each.status for each in store.list_runs()] == ["done", "expired"]
    assert payments == store.list_pending() == []


def test_same_prompt_under_other_system_prompt_is_rejected(store, run_agent):
    agent = create_agent(print, store)
    for _ in range(2):
        run_agent(agent, "Hi", run_id="r", system="For Alice.")
    with pytest.raises(StoreError, match="system prompt"):
        run_agent(agent, "Hi", run_id="r", system="For Bob.")
    assert run_agent(agent, run_id="r").text == "Hello."
    assert len(agent.model.requests) == 1


def test_run_id_started_in_two_sessions_at_once_pays_once(store):
    payments = []
    agent = create_agent(payments.append, store)
    first = store.open_run("r", "first", is_new_turn=True)
    assert first.try_open()
    agent.run("Pay.", run_id="r", session_id="second")
    first.append_entries([Ended("done")], [])
    with pytest.raises(StoreError, match="in use by another session"):
        first.flush(is_durable=True)
    first.close()
    assert [each.session_id for each in store.list_runs()] == ["second"]


def test_list_and_delete_runs_apply_filters(store, store_url):
    agent = create_agent(print, store, approve=True)
    for prompt, session_id in [("Hi", "a"), ("Pay.", "a"), ("Hi", "b"), ("Hi", None), ("Hi", None)]:
        agent.run(prompt, session_id=session_id)
    assert [each.status for each in store.list_runs(session_id="a")] == ["paused", "done"]
    assert (len(store.list_runs(status="done")), len(store.list_runs(limit=2))) == (4, 2)
    assert store.list_pending(session_id="b") == []
    assert store.delete_runs(older_than=timedelta(days=1)) == 0
    execute_sql(store_url, "UPDATE toolwire_runs SET updated_at = 0 WHERE status = 'done'")
    assert store.delete_runs(older_than=timedelta(days=1)) == 3
    assert store.delete_runs(session_id="a") == 2
    assert execute_sql(store_url, "SELECT * FROM toolwire_entries") == []
    with pytest.raises(StoreError, match="no run 'r'"):
        store.read_run("r")


def test_deleted_session_keeps_idempotency_key_without_result(store):
    payments = []
    agent = create_agent(payments.append, store, idempotency_key=lambda invoice: invoice)
    with agent.stream("Pay.", session_id="s") as stream:
        next(stream)
        with pytest.raises(StoreError, match="in progress"):
            store.delete_runs(session_id="s")
        list(stream)
    assert store.delete_runs(session_id="s") == 1
    assert "was deleted" in agent.run("Pay.").calls[0].result.text
    assert payments == ["A"]


def test_unusual_ids_round_trip(store):
    agent = create_agent(print, store)
    long_id = "".join(chr(0xF0000 + index * 7919 % 65000) for index in range(500))
    for name in ["চালান-৭ র\u200d্যাব", "'; DROP TABLE x; --", "%s ? %", "../a\\b", " ", "0", long_id]:
        agent.run("চালান \x00", run_id=name, session_id=name)
        assert [each.run_id for each in store.list_runs(session_id=name)] == [name]
        assert store.read_run(name)[0].messages[0].text == "চালান \x00"
        assert store.delete_runs(session_id=name) == 1


@pytest.mark.parametrize("value", ["", "a\x00", "\ud800", "a" * 501, 7])
def test_invalid_id_raises_usage_error(value):
    store = RunStore()
    for function in (store.list_runs, store.list_pending, store.delete_runs):
        with pytest.raises(UsageError, match="session_id must be"):
            function(session_id=value)
    for function in (store.read_run, create_agent(print, store).run):
        with pytest.raises(UsageError, match="run_id must be"):
            function(run_id=value)


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://app:hunter2@127.0.0.1:PORT/db",
        "postgresql://app:a@hunter2@127.0.0.1:PORT/db",
        "postgresql://app:hunter2/a@127.0.0.1:PORT/db",
        "postgresql://app:hunter2%zz@127.0.0.1:PORT/db",
        "postgresql://app:hunter2@127.0.0.1:PORT/db?unknown=1",
        "mysql://app:hunter2@127.0.0.1:PORT/db",
        "password=hunter2 host=127.0.0.1",
        "sqlite:///:memory:",
    ],
)
def test_unusable_url_raises_error_without_password(run_agent, url):
    pytest.importorskip("psycopg")
    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        url = url.replace("PORT", str(closed_socket.getsockname()[1]))
        with pytest.raises(StoreError) as error:
            run_agent(create_agent(print, url), "Hi")
    assert "hunter2" not in str(error.value)


def test_newer_schema_version_is_rejected(store, store_url, run_agent):
    create_agent(print, store).run("Hi")
    execute_sql(store_url, "INSERT INTO toolwire_store_version VALUES (99)")
    with pytest.raises(StoreError, match="version 99"):
        run_agent(create_agent(print, RunStore(store_url)), "Hi")


def test_store_shares_database_with_gateway_ledger(store, store_url):
    for index in range(2):
        with connect_database(store_url) as database:
            migrate_schema(database, schema.SCHEMA)
        create_agent(print, store).run("Hi")
        assert len(store.list_runs()) == index + 1
