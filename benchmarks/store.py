"""Measures the process CPU time that a run store adds. PostgreSQL's own is not included."""

import asyncio
import gc
import sys
import tempfile
import time
from collections import defaultdict
from itertools import product
from pathlib import Path
from statistics import median

from msgspec.structs import replace

from toolwire import Agent, RunStore
from toolwire.testing import ScriptedModel, call

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from postgres import find_initdb, run_cluster

ROUND_COUNTS = (2, 50)
TURN_COUNTS = (100, 1000)
SAMPLE_COUNT = 15


def get_total(index: int) -> str:
    """Return the total of an invoice."""
    return f"Invoice {index} has a total of 500."


def measure_round_cpu(store, interface, round_count):
    """Return the CPU seconds per round of runs that make one call in each round but the last."""
    turns = [call("get_total", index=index) for index in range(round_count - 1)]
    model = ScriptedModel(*turns, "Done.", repeat=True)
    agent, run_count = Agent(model, [get_total], store=store, max_rounds=100), 50 // round_count

    async def run_async():
        return [await agent.arun("Go") for _ in range(run_count)]

    def run_blocking():
        return [agent.run("Go") for _ in range(run_count)]

    start_time = time.process_time()
    results = asyncio.run(run_async()) if interface == "async" else run_blocking()
    assert all(result.text == "Done." for result in results)
    return (time.process_time() - start_time) / (run_count * round_count)


def create_session(store, turn_count):
    """Store a session of `turn_count` turns, and return its ID."""
    agent = Agent(ScriptedModel("Hello.", repeat=True), store=store)
    session_id = f"session-{turn_count}"
    # The turns are inserted directly, since running them would load the session each time.
    agent.run("Hi", session_id=session_id, run_id=session_id)

    def copy_first_turn(database):
        for turn in range(1, turn_count):
            run_id = f"{session_id}-{turn}"
            database.execute(
                "INSERT INTO toolwire_runs VALUES (?, ?, ?, 'done', NULL, 0, 0)",
                [run_id, session_id, turn],
            )
            database.execute(
                "INSERT INTO toolwire_entries "
                "SELECT ?, position, entries FROM toolwire_entries WHERE run_id = ?",
                [run_id, session_id],
            )

    store.backend.run_operation(copy_first_turn)
    return session_id


def measure_session_cpu(store, session_id):
    """Return the CPU seconds to load a session, and to append a turn to it."""
    started, *entries = store.read_run(session_id)
    record, start_time = store.open_run(None, session_id, True), time.process_time()
    assert record.try_open() and record.history
    load_seconds = time.process_time() - start_time
    started = replace(started, messages=record.history + started.messages)
    gc.collect()  # A collection that is due after loading is not a cost of appending.
    start_time = time.process_time()
    for entry in [started, *entries]:
        record.append_entries([entry], [])
        record.flush(is_durable=entry is entries[-1])
    record.close()
    return load_seconds, time.process_time() - start_time


def measure_store(url):
    """Return the median CPU seconds of each workload, by its title. The workloads alternate."""
    store, samples = RunStore(url), defaultdict(list)
    sessions = {turn_count: create_session(store, turn_count) for turn_count in TURN_COUNTS}
    for _ in range(SAMPLE_COUNT):
        for round_count, interface in product(ROUND_COUNTS, ("blocking", "async")):
            stored, unstored = (measure_round_cpu(s, interface, round_count) for s in (store, None))
            samples[f"Added to each of {round_count} rounds, {interface}"].append(stored - unstored)
        for turn_count, session_id in sessions.items():
            load_seconds, append_seconds = measure_session_cpu(store, session_id)
            samples[f"Appending to a session of {turn_count:,} turns"].append(append_seconds)
            samples[f"Loading a session of {turn_count:,} turns"].append(load_seconds)
    store.close()
    return {title: median(seconds) for title, seconds in samples.items()}


def main():
    with tempfile.TemporaryDirectory() as directory:
        columns = {"SQLite": measure_store(f"sqlite:///{directory}/runs.sqlite3")}
    if find_initdb():
        with run_cluster() as cluster:
            columns["PostgreSQL"] = measure_store(cluster.create_database())
    print("| Work |", " | ".join(f"{name}, ms" for name in columns), "|")
    print("|---" * (len(columns) + 1) + "|")
    for title in columns["SQLite"]:
        print(f"| {title} |", " | ".join(f"{x[title] * 1000:.2f}" for x in columns.values()), "|")
