"""Tests of `toolwire run` in a subprocess."""

import json
import os
import re
import shlex
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import pytest

from toolwire.conversation import Citation, Text
from toolwire.testing import ScriptedServer, call, faults

QUESTION = "What is 23,450 × 18%?"
CALCULATOR_CALL = call("calculator", expression="23450 * 18%")
PAY_CALL = call("pay", amount=Decimal("10.50"))
BANK_MODULE_SOURCE = '''
from decimal import Decimal
from toolwire import tool

@tool(approve=True)
def pay(amount: Decimal) -> str:
    """Pay."""
    print("a tool's own output")
    with open("paid.txt", "a") as file:
        file.write(f"{amount}\\n")
    return "Paid."
'''


def run_toolwire(*arguments, server=None, stdin=b"", cwd=None):
    model_arguments = ["--model", "m", "--base-url", server.base_url()] if server else []
    process = subprocess.run(
        [sys.executable, "-m", "toolwire", *arguments, *model_arguments],
        capture_output=True,
        cwd=cwd,
        env=os.environ | {"PYTHONIOENCODING": "cp1252"},
        timeout=120,
        **{"input" if isinstance(stdin, bytes) else "stdin": stdin},
    )
    return (
        process.returncode,
        process.stdout.decode().replace("\r\n", "\n"),
        process.stderr.decode(),
    )


@pytest.fixture
def bank_directory(tmp_path):
    (tmp_path / "bank.py").write_text(BANK_MODULE_SOURCE, encoding="utf-8")
    return tmp_path


def test_run_prints_steps_to_stderr_and_answer_to_stdout():
    with ScriptedServer(["Let me see.", CALCULATOR_CALL], "4,021", "৪,২২১ \x1b[2J") as server:
        exit_code, stdout, stderr = run_toolwire("run", QUESTION, server=server)
    assert (exit_code, stdout) == (0, "৪,২২১ \\x1b[2J\n")
    assert re.search(r"(?s)question +What.*call +calculator.*result +4221.*withdrawn", stderr)
    assert "\x1b" not in stderr


def test_run_unresolved_doubt_prints_tool_result_and_exits_1():
    with ScriptedServer(CALCULATOR_CALL, "4,021", "4,021") as server:
        exit_code, _, stderr = run_toolwire("run", QUESTION, server=server)
    assert exit_code == 1
    assert re.search(r"doubt .*4,021.*4221", stderr)


def test_run_piped_prompt_with_json_and_no_journal_writes_no_files():
    with ScriptedServer(CALCULATOR_CALL, "4,221") as server:
        piped_prompt = QUESTION.encode("utf-8-sig")
        _, stdout, _ = run_toolwire(
            "run", "--json", "--no-journal", server=server, stdin=piped_prompt
        )
    result = json.loads(stdout)
    assert (result["text"], result["messages"][0]["content"]) == ("4,221", QUESTION)
    assert result["calls"][0]["result"] == "4221"
    assert not Path(os.environ["TOOLWIRE_DATA"]).exists()


def test_run_ask_option_requires_approval():
    with ScriptedServer(CALCULATOR_CALL) as server:
        _, stdout, _ = run_toolwire("run", "--json", "--ask", "calculator", QUESTION, server=server)
    assert json.loads(stdout)["pending"][0]["needs"] == "approval"


def test_run_reply_with_citations_lists_sources():
    cited_text = Text("Rain.", (Citation("https://example.org/w", "Weather"),))
    with ScriptedServer(cited_text) as server:
        assert "Weather https://example.org/w" in run_toolwire("run", "Weather?", server=server)[2]


@pytest.mark.parametrize(
    ("arguments", "exit_code", "expected_message"),
    [
        (["-m", "groq:x", "Hi"], 2, "GROQ_API_KEY"),
        (["-t", "calculater", "Hi"], 2, "calculator"),
        (["-t", "missing.py", "Hi"], 2, "missing.py"),
        (["--resume"], 2, "No runs"),
        ([], 2, "empty"),
    ],
)
def test_run_invalid_input_prints_one_line_error(arguments, exit_code, expected_message):
    actual_exit_code, stdout, stderr = run_toolwire("run", *arguments)
    assert (actual_exit_code, stdout, len(stderr.splitlines())) == (exit_code, "", 1)
    assert expected_message in stderr


def test_run_provider_error_prints_one_line_error():
    with ScriptedServer(faults.status(401, "Bad\nkey")) as server:
        exit_code, _, stderr = run_toolwire("run", "Hi", server=server)
    assert (exit_code, len(stderr.splitlines())) == (1, 2)
    assert "Check the API key" in stderr


def test_run_paused_prints_resume_command_valid_in_any_directory(bank_directory):
    with ScriptedServer(PAY_CALL, "Paid.") as server:
        exit_code, _, stderr = run_toolwire(
            "run", "-t", "bank.py", "Pay", server=server, cwd=bank_directory
        )
        assert (exit_code, (bank_directory / "paid.txt").exists()) == (1, False)
        command = shlex.split(re.search(r"toolwire (run --resume .*--approve.*)", stderr)[1])
        assert run_toolwire(*command)[:2] == run_toolwire(*command)[:2] == (0, "Paid.\n")
    assert (bank_directory / "paid.txt").read_text(encoding="utf-8") == "10.50\n"


@pytest.mark.skipif(os.name == "nt", reason="needs a pseudo-terminal")
def test_run_on_terminal_starts_chat_and_prompts_for_approval(bank_directory):
    master_fd, slave_fd = os.openpty()
    os.write(master_fd, b"Pay\nnot today\nPay now\ny\nexit\n")
    with ScriptedServer(PAY_CALL, "Not paid.", PAY_CALL, "Paid.") as server:
        exit_code, stdout, stderr = run_toolwire(
            "run", "-t", "bank.py", server=server, stdin=slave_fd, cwd=bank_directory
        )
    os.close(master_fd)
    os.close(slave_fd)
    assert (exit_code, stdout) == (0, "Not paid.\nPaid.\n")
    assert 'pay {"amount":10.50} needs approval' in stderr
    assert b"not today" in server.requests[-1].raw
    assert (bank_directory / "paid.txt").read_text(encoding="utf-8") == "10.50\n"


def test_resume_with_new_ask_option_keeps_stored_ask_option():
    with ScriptedServer(CALCULATOR_CALL, CALCULATOR_CALL) as server:
        _, stdout, _ = run_toolwire("run", "--json", "--ask", "calculator", QUESTION, server=server)
        approval = f"--approve={json.loads(stdout)['pending'][0]['id']}"
        _, stdout, _ = run_toolwire(
            "run", "--json", "--resume", approval, "--ask", "get_current_time"
        )
    assert json.loads(stdout)["reason"] == "approval"
