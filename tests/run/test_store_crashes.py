"""Real processes that race, stall, fork and are killed, on a journal, SQLite and PostgreSQL."""

import multiprocessing
import os
import random
import signal
import subprocess
import sys
from contextlib import nullcontext, suppress
from itertools import count
from pathlib import Path

import pytest
from run_store import create_agent

from toolwire import Happened, Rerun, RunStore, StoreError
from toolwire.errors import JournalError
from toolwire.run.entries import CallStarted

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and signals")


class Payment:
    """One run that pays after approval. `store` is None for a journal."""

    def __init__(self, directory, store, name):
        self._bank_file = directory / f"{name}.txt"
        self._bank_file.touch()
        self.agent = create_agent(self.record_payment, store, approve=True)
        self.options = {"run_id": name} if store else {"journal": directory / f"{name}.jsonl"}

    def record_payment(self, invoice):
        with self._bank_file.open("a", encoding="utf-8") as file:
            file.write(invoice)

    def count_payments(self):
        return self._bank_file.stat().st_size

    def start_run(self):
        return self.agent.run("Pay.", **self.options)

    def finish_run(self):
        result = self.start_run()
        while result.pending:
            [pending] = result.pending
            decision = Happened("Receipt.") if self.count_payments() else Rerun()
            decisions = {pending.id: True if pending.needs == "approval" else decision}
            result = self.agent.run(decisions=decisions, **self.options)
        assert (result.status, self.count_payments()) == ("done", 1)


def start_child(function):
    (child := multiprocessing.get_context("fork").Process(target=function, daemon=True)).start()
    return child


def wait_for_exit(child):
    child.join(60)
    return child.exitcode


def approve_concurrently(directory, url):
    payment = Payment(directory, url, "run")
    decisions = {payment.start_run().pending[0].id: True}
    barrier = multiprocessing.get_context("fork").Barrier(16)

    def approve_call():
        barrier.wait()
        with suppress(*[] if url else [JournalError]):  # A journal rejects a second writer.
            assert payment.agent.run(decisions=decisions, **payment.options).status == "done"

    children = [start_child(approve_call) for _ in range(16)]
    assert list(map(wait_for_exit, children)) == [0] * 16
    assert payment.count_payments() == 1
    payment.finish_run()


def kill_at_seeded_moments(directory, url):
    """Kill at a seeded function call, since a delay would depend on the machine's load."""

    def run_until_killed(payment, kill_index):
        indexes = count()

        def count_call(frame, event, argument):
            is_counted = event == "call" and "toolwire/run/" in frame.f_code.co_filename
            is_counted |= frame.f_code.co_name == "record_payment"
            if is_counted and next(indexes) == kill_index:
                os.kill(os.getpid(), signal.SIGKILL)

        sys.setprofile(count_call)
        sys.modules["threading"].setprofile(count_call)
        payment.finish_run()
        call_count.value = next(indexes)

    Payment(directory, url, "warm").finish_run()
    call_count, rng, payment_counts = multiprocessing.RawValue("i"), random.Random(14), []
    assert not wait_for_exit(
        start_child(lambda: run_until_killed(Payment(directory, url, "all"), -1))
    )
    total = call_count.value
    for attempt in range(1000):
        payment, index = Payment(directory, url, str(attempt)), rng.randrange(total)
        exit_code = wait_for_exit(start_child(lambda: run_until_killed(payment, index)))  # noqa: B023
        assert exit_code in (0, -signal.SIGKILL)
        payment_counts += [payment.count_payments()] if exit_code else []
        payment.finish_run()
        if len(payment_counts) == 200:
            break
    assert (len(payment_counts), set(payment_counts)) == (200, {0, 1})


def stall_past_lease(directory, url):
    for moment in ("before_call", "before_start", "after_payment"):
        store = url and RunStore(url, lease_seconds=0.5)
        payment = Payment(directory, store, moment)
        stall_replica(payment, store, moment)


def stall_replica(payment, store, moment):
    def stop_process():
        os.kill(os.getpid(), signal.SIGSTOP)

    def pay_and_stop(invoice):
        payment.record_payment(invoice)
        if moment == "after_payment":
            stop_process()

    def stop_before_start(frame, event, argument):
        if event == "call" and frame.f_code.co_name == "check_exclusive":
            stop_process()

    def run_replica():
        if moment == "before_start":
            sys.setprofile(stop_before_start)
        agent = create_agent(pay_and_stop, store)
        with pytest.raises(StoreError, match="lease") if store else nullcontext():
            for index, _ in enumerate(agent.stream("Pay.", **payment.options)):
                if (moment, index) == ("before_call", 0):
                    stop_process()

    child = start_child(run_replica)
    try:
        assert os.WIFSTOPPED(os.waitpid(child.pid, os.WUNTRACED)[1])
        if store:
            payment.finish_run()
            entries = store.read_run(moment)
            assert any(isinstance(entry, CallStarted) for entry in entries)
        else:  # A journal's lock does not expire.
            with pytest.raises(JournalError, match="Another run is writing"):
                payment.start_run()
    finally:
        os.kill(child.pid, signal.SIGCONT)
    assert wait_for_exit(child) == 0
    assert not store or store.read_run(moment) == entries
    payment.finish_run()


def resume_while_forked_pool_is_alive(directory, url):
    pools, payment = [], Payment(directory, url and RunStore(url, wait_seconds=1), "run")

    def pay_with_pool(invoice):
        pools.append(multiprocessing.get_context("fork").Pool(2))
        payment.record_payment(invoice)

    assert create_agent(pay_with_pool, url).run("Pay.", **payment.options).status == "done"
    with pools[0]:
        payment.finish_run()


def write_in_child_after_parent_closes(directory, url):
    store = url and RunStore(url)
    Payment(directory, store, "parent").finish_run()
    barrier = multiprocessing.get_context("fork").Barrier(2, timeout=30)

    def run_payments():
        Payment(directory, store, "first").finish_run()
        barrier.wait()
        barrier.wait()
        Payment(directory, store, "second").finish_run()

    child = start_child(run_payments)
    barrier.wait()
    if store:
        store.close()
    barrier.wait()
    assert wait_for_exit(child) == 0
    for name in ("parent", "first", "second"):
        assert Payment(directory, store, name).start_run().status == "done"


SCENARIOS = [
    approve_concurrently,
    kill_at_seeded_moments,
    stall_past_lease,
    resume_while_forked_pool_is_alive,
    write_in_child_after_parent_closes,
]


def run_scenario(scenario, *arguments):
    # Fork from a separate process, which has none of pytest's threads.
    return subprocess.run(
        [sys.executable, __file__, scenario.__name__, *arguments],
        env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])},
        capture_output=True,
        text=True,
        timeout=600,
    )


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_stored_run_in_scenario_finishes_with_one_payment(scenario, tmp_path, store_url):
    process = run_scenario(scenario, tmp_path, store_url)
    assert process.returncode == 0, process.stderr


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_journaled_run_in_scenario_finishes_with_one_payment(scenario, tmp_path):
    process = run_scenario(scenario, tmp_path, "")
    assert process.returncode == 0, process.stderr


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]), sys.argv[3] or None)
