"""Installs the last commit outside the checkout, from a wheel and from git, and smoke-tests it.

The arguments are the Python interpreters to test. TOOLWIRE_TEST_DEMO=1 also runs the local model.
"""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from toolwire.testing import ScriptedServer, call

ROOT = Path(__file__).resolve().parents[1]
QUESTION = "What is 23,450 × 18%?"
COMMANDS_BY_EXTRA = {"local": ["run", QUESTION], "gateway": ["serve"], "mcp": ["mcp", "calculator"]}
# Simulates the default encoding of a pipe on Windows.
LEGACY_CONSOLE_ENV = {"PYTHONIOENCODING": "cp1252", "PYTHONUTF8": "0", "LC_ALL": "C"}


def run_command(*command, expected_status=0):
    """Run `command`, assert its exit status and return the completed process."""
    process = subprocess.run(
        command, env=os.environ | LEGACY_CONSOLE_ENV, capture_output=True, encoding="utf-8"
    )
    assert process.returncode == expected_status, process
    return process


def check_installation(python, source, environment_directory):
    """Install `source` into a new virtual environment and test the CLI."""
    run_command(python, "-m", "venv", environment_directory)
    pip, toolwire = (
        environment_directory / "bin" / "pip",
        environment_directory / "bin" / "toolwire",
    )
    run_command(pip, "install", source)
    packages = run_command(pip, "freeze").stdout.splitlines()

    with ScriptedServer(call("calculator", expression="23450 * 18%"), "৪,২২১") as server:
        process = run_command(
            toolwire, "run", QUESTION, "-m", "any", "--base-url", server.base_url("chat")
        )
    assert process.stdout.strip() == "৪,২২১" and "4221" in process.stderr, process
    run_command(toolwire, "view", "-o", environment_directory / "run.html")

    for extra, arguments in COMMANDS_BY_EXTRA.items():
        last_line = run_command(toolwire, *arguments, expected_status=2).stderr.splitlines()[-1]
        assert f"[{extra}]" in last_line, last_line

    if os.environ.get("TOOLWIRE_TEST_DEMO"):
        run_command(
            pip, "install", "toolwire[local]"
        )  # It is installed, so only the extra is fetched.
        assert re.search("4,?221", run_command(toolwire, "run", QUESTION).stdout)
    version = run_command(python, "--version").stdout.strip()
    print(f"{version}, from {source.partition(':')[0]}: {len(packages)} packages", flush=True)


with tempfile.TemporaryDirectory() as name:
    temporary_directory = Path(name)
    os.environ["TOOLWIRE_DATA"] = name
    os.chdir(temporary_directory)
    repository = f"git+{ROOT.as_uri()}"
    run_command(sys.executable, "-m", "pip", "wheel", "--no-deps", repository)
    [wheel] = temporary_directory.glob("*.whl")
    for python in sys.argv[1:]:
        for source in (wheel.as_uri(), repository):
            check_installation(python, source, Path(tempfile.mkdtemp(dir=temporary_directory)))
