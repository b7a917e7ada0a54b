"""A stored run under a locked database, a cancellation and a database restart."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count

import pytest
from gateway.helpers import wait_until
from run_store import connect_database, create_agent, execute_sql

from toolwire import Happened, Rerun, RunStore, StoreError
from toolwire.run.store import claims


def test_async_runs_on_locked_store_leave_event_loop_and_executor_free(store_url):
    agent = create_agent(print, RunStore(store_url))
    agent.run("Hi")

    async def run_under_lock():
        with connect_database(store_url) as database, database.begin_write():
            if store_url.startswith("postgres"):
                database.execute("LOCK TABLE toolwire_leases")
            tasks = [asyncio.create_task(agent.arun("Hi")) for _ in range(40)]
            await asyncio.sleep(0.1)
            await asyncio.wait_for(asyncio.to_thread(int), 3)
            assert not any(task.done() for task in tasks)
        return await asyncio.gather(*tasks)

    assert {each.status for each in asyncio.run(run_under_lock())} == {"done"}


@pytest.mark.parametrize("is_before_operation", [True, False])
def test_cancellation_at_each_operation_releases_lease_and_claim(store_url, is_before_operation):
    async def cancel_at_operation(index):
        payments, store, indexes = [], RunStore(store_url), count()
        agent = create_agent(payments.append, store, idempotency_key=lambda invoice: index)
        event_loop, run_operation = asyncio.get_running_loop(), store.backend.run_operation
        has_ended, has_returned = threading.Event(), threading.Event()

        def cancel_and_run(operation):
            if next(indexes) != index:
                return run_operation(operation)
            result = None if is_before_operation else run_operation(operation)
            event_loop.call_soon_threadsafe(task.cancel)
            has_ended.wait(0.05)
            result = run_operation(operation) if is_before_operation else result
            has_returned.set()
            return result

        store.backend.run_operation = cancel_and_run
        task = asyncio.create_task(agent.arun("Pay.", run_id=str(index)))
        with suppress(asyncio.CancelledError):
            await task
        has_ended.set()
        store.backend.run_operation = run_operation
        assert not task.cancelled() or has_returned.wait(10)
        assert execute_sql(store_url, "SELECT * FROM toolwire_leases") == []
        held_claims = "SELECT * FROM toolwire_claims WHERE result IS NULL AND expires_at > 0"
        wait_until(lambda: not execute_sql(store_url, held_claims))
        result = await agent.arun("Pay.", run_id=str(index))
        if result.pending:
            decision = Happened("Receipt.") if payments else Rerun()
            result = await agent.arun(run_id=str(index), decisions={result.pending[0].id: decision})
        assert (result.status, payments) == ("done", ["A"])
        store.close()
        return task.cancelled()

    assert next(index for index in count() if not asyncio.run(cancel_at_operation(index))) >= 7


def test_happened_decision_without_claim_marks_key_as_used(store_url, monkeypatch):
    payments = []
    agent = create_agent(payments.append, store_url, idempotency_key=lambda invoice: invoice)
    with monkeypatch.context() as patch:
        patch.setattr(claims, "acquire_claim", lambda *_: "unknown")
        paused = agent.run("Pay.")
    agent.run(run_id=paused.run_id, decisions={paused.pending[0].id: Happened("By hand.")})
    assert (agent.run("Pay.").calls[0].value, payments) == ("By hand.", [])


def test_lease_is_renewed_during_slow_tool(store_url):
    def check_lease(_):
        with pytest.raises(StoreError, match="Another run has held"):
            create_agent(print, RunStore(store_url, wait_seconds=1.5)).run(run_id="r")

    agent = create_agent(check_lease, RunStore(store_url, lease_seconds=1))
    assert agent.run("Pay.", run_id="r").calls[0].value == "Receipt."


@pytest.mark.parametrize("interface", ["run", "arun"])
def test_database_restart_during_payment_pays_once(postgres_cluster, postgres_url, interface):
    payments, restarts = [], []

    def pay_during_outage(invoice):
        payments.append(invoice)
        postgres_cluster.stop_server()
        restarts.append(pool.submit(postgres_cluster.start_server))

    agent = create_agent(pay_during_outage, postgres_url, approve=True)
    paused = agent.run("Pay.", run_id="r")
    postgres_cluster.restart_server()
    with ThreadPoolExecutor(1) as pool:
        result = getattr(agent, interface)(run_id="r", decisions={paused.pending[0].id: True})
        result = asyncio.run(result) if interface == "arun" else result
    restarts[0].result()
    assert (result.status, agent.run(run_id="r").text, payments) == ("done", "Paid.", ["A"])


def test_journal_resumed_straight_after_cancellation_is_unlocked(tmp_path):
    agent = create_agent(len, repeatable=True)

    async def cancel_and_resume(index):
        journal = tmp_path / f"{index}.jsonl"
        task = asyncio.create_task(agent.arun("Pay.", journal=journal))
        for _ in range(index % 40):
            await asyncio.sleep(0.0001 if index % 3 == 0 else 0)
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task
        return (await agent.arun("Pay.", journal=journal)).status

    async def collect_statuses():
        return {await cancel_and_resume(index) for index in range(400)}

    assert asyncio.run(collect_statuses()) == {"done"}
