"""A store lists the calls of a run whose process died, stalled or was interrupted."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from run_store import create_agent, execute_sql, generate_reply

from toolwire import Agent, Happened, RunStore
from toolwire.cli import main
from toolwire.testing import ScriptedModel, call


def create_parent(agent, depth, store):
    def delegate_payment(request):
        return "Paid." if request.messages[-1].results else call("clerk", prompt="Pay.")

    for _ in range(depth):
        agent = Agent(ScriptedModel(delegate_payment, repeat=True), [agent.as_tool(name="clerk")])
    return Agent(agent.model, agent.tools, store=store)


@pytest.mark.parametrize("depth", [0, 2])
def test_list_pending_after_crash_in_payment_needs_outcome(store_url, depth, capsys):
    program = (
        f"import os, sys; sys.path[:0] = {[str(each) for each in Path(__file__).parents[:2]]}\n"
        "from test_interrupted_runs import create_agent, create_parent\n"
        f"agent = create_parent(create_agent(lambda _: os._exit(9)), {depth}, sys.argv[1])\n"
        "agent.run('Pay.', session_id='s')"
    )
    assert subprocess.run([sys.executable, "-c", program, store_url]).returncode == 9
    if sys.platform == "win32":
        execute_sql(store_url, "UPDATE toolwire_leases SET expires_at = 0")
    store, payments = RunStore(store_url), []
    [pending] = store.list_pending(session_id="s")
    assert (pending.call.name, pending.call.needs) == ("pay", "outcome")
    assert store.list_pending(session_id="other") == []
    assert main(["runs", "pending", "--store", store_url, "--older-than", "0s", "--json"]) == 0
    assert [each["call"]["id"] for each in json.loads(capsys.readouterr().out)] == [pending.call.id]
    agent = create_parent(create_agent(payments.append), depth, store)
    result = agent.run(run_id=pending.run_id, decisions={pending.call.id: Happened("Receipt.")})
    assert (result.status, payments, store.list_pending()) == ("done", [], [])
    store.close()


def test_list_pending_during_payment_omits_call_until_lease_lapses(store_url):
    store, needs = RunStore(store_url, lease_seconds=600), []

    def list_needs(invoice):
        needs.append([each.call.needs for each in store.list_pending()])
        execute_sql(store_url, "UPDATE toolwire_leases SET expires_at = 0")
        needs.append([each.call.needs for each in store.list_pending()])

    create_agent(list_needs, store).run("Pay.")
    assert needs == [[], ["outcome"]]
    store.close()


def test_relative_store_url_after_chdir_names_another_file(tmp_path, monkeypatch):
    for name in ("first", "second"):
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        Agent(ScriptedModel(generate_reply), store="sqlite:///runs.db").run("Hi", run_id=name)
        assert [each.run_id for each in RunStore("sqlite:///runs.db").list_runs()] == [name]
