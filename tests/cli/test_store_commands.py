"""Tests of `toolwire run`, `runs` and `view` on a run store, and of repeated calls."""

import json
import re
import shlex
from pathlib import Path

import pytest

from toolwire import Agent, RunStore, UsageError
from toolwire.cli import main
from toolwire.cli.store_options import create_run_name, open_store
from toolwire.testing import ScriptedModel, ScriptedServer, call, faults, replay
from toolwire.viewer import render_run, view

STORE_URL = "sqlite:///runs.db"
PAY_CALL = call("pay", amount=5)
BANK_MODULE_SOURCE = '''
def pay(amount: int) -> str:
    """Pay."""
    with open("paid.txt", "a") as file:
        file.write(f"{amount} ")
    if amount == 504:
        raise TimeoutError
    return "Receipt."
'''


@pytest.fixture
def run_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TOOLWIRE_STORE", raising=False)
    Path("bank.py").write_text(BANK_MODULE_SOURCE, encoding="utf-8")

    def run_command(*arguments, server=None):
        if server:
            arguments += ("-m", "m", "--base-url", server.base_url(), "-t", "bank.py")
        return main(arguments), *capsys.readouterr()

    return run_command


def parse_resume_commands(stderr):
    return [shlex.split(line) for line in re.findall(r"toolwire (run --resume.*)", stderr)]


@pytest.mark.parametrize("options", [("--store", STORE_URL), ("--run-id=-7",), ("--session", "s")])
def test_printed_command_approves_once_and_later_denial_fails(run_command, options, monkeypatch):
    with ScriptedServer(PAY_CALL, "Paid.") as server:
        _, _, stderr = run_command("run", "Pay.", "--ask", "pay", *options, server=server)
        approve, deny = parse_resume_commands(stderr)
        Path("other").mkdir()
        monkeypatch.chdir("other")
        assert [run_command(*approve)[:2] for _ in range(2)] == [(0, "Paid.\n")] * 2
        exit_code, _, stderr = run_command(*deny)
    assert exit_code == 2 and "already ran" in stderr
    assert Path("paid.txt").read_text(encoding="utf-8") == "5 "


def test_runs_lists_and_deletes_a_session_with_a_duplicate_call(run_command, monkeypatch):
    monkeypatch.setenv("TOOLWIRE_STORE", STORE_URL)
    with ScriptedServer("Hello.", PAY_CALL, PAY_CALL) as server:
        run_command("run", "Hello?", "--session", "s", server=server)
        _, _, stderr = run_command("run", "Pay.", "--session", "s", "--ask", "pay", server=server)
        approve = parse_resume_commands(stderr)[0]
        _, stdout, stderr = run_command(*approve, "--json")
    result = json.loads(stdout)
    first_id = result["calls"][0]["id"]
    assert result["messages"][0]["content"] == "Hello?"
    assert result["pending"][0]["duplicate_of"] == first_id
    assert f"duplicates call {first_id}" in stderr
    [pending] = json.loads(run_command("runs", "pending", "--json")[1])
    assert (pending["run_id"], pending["call"]["duplicate_of"]) == (result["run_id"], first_id)
    assert "duplicates call" in run_command("runs", "pending")[1]
    assert run_command("view", "-o", "run.html")[0] == 0
    assert "duplicates call" in Path("run.html").read_text(encoding="utf-8")
    runs = json.loads(run_command("runs", "list", "--json")[1])
    assert [run["status"] for run in runs] == ["paused", "done"]
    assert result["run_id"] not in run_command("runs", "list", "--status", "done")[1]
    assert run_command("runs", "delete", "--older-than", "30d")[1] == "Deleted 0 runs.\n"
    assert run_command("runs", "delete", "--session", "s")[1] == "Deleted 2 runs.\n"


@pytest.mark.parametrize("options", [(), ("--store", STORE_URL)])
def test_provider_error_after_a_call_prints_resume_command(run_command, options):
    with ScriptedServer(PAY_CALL, faults.status(400), "Paid.") as server:
        exit_code, _, stderr = run_command("run", "Pay.", *options, server=server)
        [resume] = parse_resume_commands(stderr)
        assert (exit_code, run_command(*resume)[:2]) == (1, (0, "Paid.\n"))
    assert Path("paid.txt").read_text(encoding="utf-8") == "5 "


@pytest.mark.parametrize(
    ("turns", "terminal_text", "page_text"),
    [
        ([PAY_CALL, PAY_CALL, "Paid."], "not run again", "Repeated, not run"),
        ([call("pay", amount=504), "Paid."], "check whether the call", "may have taken effect"),
        (["", ""], "reply was empty", "reply was empty"),
    ],
)
def test_terminal_and_page_explain_outcome(run_command, turns, terminal_text, page_text):
    with ScriptedServer(*turns) as server:
        assert terminal_text in run_command("run", "Pay.", "--run-id", "r", server=server)[2]
    assert run_command("view", "r", "-o", "run.html")[0] == 0
    assert page_text in Path("run.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "arguments",
    [
        "runs delete",
        "runs delete --session s --status done",
        "runs list --older-than 30",
        "run --resume missing --store sqlite:///runs.db",
        "run Hello --no-journal --session s",
        "view --store sqlite:///runs.db",
        "view postgresql://app:hunter2@/runs",
    ],
)
def test_invalid_arguments_exit_2_without_the_password(run_command, arguments):
    exit_code, _, stderr = run_command(*arguments.split())
    assert exit_code == 2 and "hunter2" not in stderr


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("postgresql://app:hun?ter#2@db.test:5/runs", "postgresql://app@db.test:5/runs"),
        ("postgres:///runs?pass%77ord=x&sslmode=require", "postgres:///runs?sslmode=require"),
    ],
)
def test_printed_store_url_has_no_password(url, expected):
    assert create_run_name(url, "r").store_argument == expected


@pytest.mark.parametrize(
    "url",
    ["password=hunter2", "postgresql://a:hunter2/x@db.test", "postgres://a:x@hunter2@db.test"],
)
def test_open_store_rejects_ambiguous_url_without_quoting_it(url):
    with pytest.raises(UsageError, match="percent-encoded") as raised:
        open_store(url)
    assert "hunter2" not in str(raised.value)


def test_stored_entries_render_and_replay(tmp_path):
    store = RunStore(f"sqlite:///{tmp_path / 'runs.db'}")
    entries = store.read_run(Agent(ScriptedModel("Hello."), store=store).run("Hello?").run_id)
    assert view(entries, tmp_path).read_text(encoding="utf-8") == render_run(entries)
    assert Agent(replay(entries)).run("Hello?").text == "Hello."
    with pytest.raises(UsageError, match="Started"):
        render_run([])


def test_view_does_not_overwrite_a_source_file(run_command):
    Agent(ScriptedModel("Hello.")).run("Hello?", journal="run.jsonl")
    assert run_command("view", "run.jsonl", "-o", "bank.py")[0] == 2
    assert Path("bank.py").read_text(encoding="utf-8") == BANK_MODULE_SOURCE
    assert [run_command("view", "run.jsonl", "-o", "page")[0] for _ in range(2)] == [0, 0]
