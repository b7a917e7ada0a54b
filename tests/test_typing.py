"""What mypy and pyright say about a user's program."""

import re
import subprocess
import sys

import pytest

PROGRAM = """
from dataclasses import dataclass
from typing import Literal, assert_type

from toolwire import Agent, Result, __version__
from toolwire import Agnet  # error


@dataclass
class Total:
    amount: int


agent = Agent("local", output=Total, deps="a token")
assert_type(agent, Agent[str, Total])
print(__version__.split("."))
result = agent.run("What is due?")
assert_type(result, Result[Total])
assert_type(result.output.amount, int)
assert_type(result.status, Literal["done", "paused", "stopped"])
print(result.output.amonut)  # error
print(Agent().run("What is due?", output=Total).output.amonut)  # error
assert_type(agent.run("How many?", output=list[int]).output, list[int])
print(result.reason == "max_round")  # error
agent.run("What is due?", deps=5)  # error
agent.run("What is due?", max_round=5)  # error
print(Agent(output=Literal["yes", "no"]).run("Is it due?").output)


async def run_async() -> None:
    print((await agent.arun("What is due?")).output.amonut)  # error
"""
COMMANDS = {
    "mypy": ["mypy", "--strict", "--follow-imports=silent", "program.py"],
    "pyright": ["pyright", "--pythonpath", sys.executable, "program.py"],
}


@pytest.mark.parametrize("checker", COMMANDS)
def test_type_checker_rejects_exactly_the_marked_lines(checker, tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM, encoding="utf-8")
    (tmp_path / "pyrightconfig.json").write_text(
        '{"reportUnnecessaryComparison": "error"}', encoding="utf-8"
    )
    command = [sys.executable, "-m", *COMMANDS[checker]]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8").stdout
    reported = {int(number) for number in re.findall(r"program\.py:(\d+):.*error", output)}
    lines = enumerate(PROGRAM.split("\n"), 1)
    assert reported == {number for number, line in lines if line.endswith("# error")}, output
