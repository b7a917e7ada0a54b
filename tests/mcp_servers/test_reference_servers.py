"""The reference servers from npm, which .ci/mcp-setup installs, through the loop."""

import os
import shutil
from pathlib import Path

import pytest

from toolwire import Agent
from toolwire.conversation import Image
from toolwire.events import Progress
from toolwire.testing import ScriptedModel, ScriptedServer, call
from toolwire.tools.mcp import mcp_tools


def connect_server(name, home_directory, *arguments, **options):
    directory = Path(os.environ.get("TOOLWIRE_TEST_MCP_SERVERS", "missing"))
    script = directory / f"node_modules/@modelcontextprotocol/server-{name}/dist/index.js"
    if not (script.is_file() and shutil.which("node")):
        pytest.skip("needs the reference MCP servers: source .ci/mcp-setup")
    return mcp_tools(["node", script, *arguments], env={"HOME": str(home_directory)}, **options)


@pytest.fixture(scope="module")
def everything_tools(tmp_path_factory):
    with connect_server("everything", tmp_path_factory.mktemp("home"), "stdio") as tools:
        yield tools


@pytest.mark.parametrize("trust_hints", [False, True])
def test_filesystem_read_after_write_returns_new_content(tmp_path, trust_hints):
    (path := tmp_path / "invoice.txt").write_text("unpaid", encoding="utf-8")
    model = ScriptedModel(
        call("read_text_file", path=str(path)),
        call("write_file", path=str(path), content="paid ৳500"),
        call("read_text_file", path=str(path)),
        call("read_text_file", path=str(tmp_path / "missing.txt")),
        "Done.",
    )
    with connect_server("filesystem", tmp_path, tmp_path, trust_hints=trust_hints) as tools:
        result = Agent(model, tools).run("Go.")
    before, _, after, missing = result.calls
    assert (before.value, after.value, result.status) == ("unpaid", "paid ৳500", "done")
    assert (missing.is_error, missing.outcome) == (True, "ran")


def test_filesystem_image_is_not_repeated_as_text(tmp_path):
    (path := tmp_path / "scan.png").write_bytes(b"\x89PNG" + bytes(3000))
    model = ScriptedModel(call("read_media_file", path=str(path)), "Done.")
    with connect_server("filesystem", tmp_path, tmp_path) as tools:
        result = Agent(model, tools).run("Go.").calls[0].result
    assert isinstance(result.content[-1], Image) and len(result.text) < 200


@pytest.mark.parametrize("dialect", ["chat", "messages", "responses"])
def test_everything_results_reach_each_dialect(everything_tools, dialect):
    calls = [
        call("get-sum", a=2, b=3),
        call("get-structured-content", location="Chicago"),
        call("get-tiny-image"),
        call("get-resource-links", count=2),
        call("get-resource-reference", resourceType="Blob", resourceId=2),
        call("get-annotated-message", messageType="success"),
    ]
    with ScriptedServer(calls, "Done.") as server:
        result = Agent(server.model(dialect), everything_tools).run("Go.")
    assert result.status == "done" and not any(record.is_error for record in result.calls)
    total, weather, picture, *_ = (record.result for record in result.calls)
    assert "5" in total.text and weather.text.count("temperature") == 1
    assert isinstance(picture.content[-1], Image)


def test_everything_progress_is_streamed(everything_tools):
    model = ScriptedModel(call("trigger-long-running-operation", duration=0.2, steps=2), "Done.")
    events = Agent(model, everything_tools).stream("Go.")
    assert "1 of 2" in [event.text for event in events if isinstance(event, Progress)]
