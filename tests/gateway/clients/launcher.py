"""Runs npm clients with an empty home directory and none of the developer's credentials."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest


def find_node_modules(client):
    """Return the `node_modules` directory of `client`, or skip the test if it is not installed."""
    client_directory = Path(os.environ.get("TOOLWIRE_TEST_CLIENTS", "unset")) / client
    if not (shutil.which("node") and (client_directory / "installed").exists()):
        pytest.skip(f"needs {client}; see .ci/gateway-setup")
    return client_directory / "node_modules"


def run_client(command, home_directory, working_directory=None, **variables):
    return subprocess.run(
        command,
        cwd=working_directory or home_directory,
        env={"PATH": os.environ["PATH"], "HOME": str(home_directory), **variables},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        timeout=180,
    )
