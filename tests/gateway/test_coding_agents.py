"""Codex and Claude Code, installed from npm, complete tool tasks on every upstream dialect."""

import json
import re
import sys

import pytest
from dialects.wire import list_leaf_values
from gateway.clients.launcher import find_node_modules, run_client
from gateway.helpers import KEY, parametrize_target

from toolwire.conversation import Call, Opaque, Reasoning

PATCH = '*** Begin Patch\n*** Update File: total.txt\n@@\n-unknown\n+মোট "done"\n*** End Patch\n'
CODEX_CONFIG = """
model = "{model}"
model_provider = "toolwire"
check_for_update_on_startup = false
analytics.enabled = false
features.plugins = false

[model_providers.toolwire]
name = "Toolwire"
base_url = "{url}/v1"
env_key = "TOOLWIRE_KEY"

[mcp_servers.math]
command = {python}
args = ["-m", "toolwire", "mcp"]
required = true
default_tools_approval_mode = "approve"
"""
REASONING = {
    "chat": Reasoning("A tool is needed.", {"fields": ["reasoning_content"]}),
    "messages": Reasoning("A tool is needed.", {"type": "thinking", "signature": "c2ln"}),
    "responses": Reasoning("A tool is needed.", {"encrypted_content": "c2ln"}),
}


@pytest.fixture
def workspace(tmp_path):
    directory = tmp_path / "workspace"
    directory.mkdir()
    (directory / "total.txt").write_text("unknown\n", encoding="utf-8")
    return directory


def create_call(target, call_id, name, arguments, namespace=None):
    """Return the call as `target` generates it. A string in `arguments` is a custom tool input."""
    is_custom = isinstance(arguments, str)
    if target != "responses":
        name = f"{namespace}__{name}" if namespace else name
        return Call(call_id, name, json.dumps({"input": arguments} if is_custom else arguments))
    extra = {"namespace": namespace} if namespace else {}
    item = {"id": f"item_{call_id}", "call_id": call_id, "status": "completed", **extra}
    if is_custom:
        return Opaque({"type": "custom_tool_call", "name": name, "input": arguments, **item})
    if name == "tool_search":
        item |= {"type": "tool_search_call", "execution": "client", "arguments": arguments}
        return Opaque(item)
    return Call(call_id, name, json.dumps(arguments), extra or None)


CALCULATION = ("calculator", {"expression": "23450*18%"}, "mcp__math")
EXEC_SCRIPT = f"""text(await tools.mcp__math__calculator({{expression: "23450*18%"}}));
await tools.apply_patch({json.dumps(PATCH)});"""
# Codex selects its tools by model name.
CODEX_TASKS = {
    "team-model": [CALCULATION, ("exec_command", {"cmd": f"apply_patch <<'END'\n{PATCH}END"})],
    "gpt-5.5": [("tool_search", {"query": "arithmetic"}), CALCULATION, ("apply_patch", PATCH)],
    "gpt-6.3-astra": [("exec", EXEC_SCRIPT, "functions"), ("sleep", {"duration_ms": 1}, "clock")],
}


@parametrize_target
@pytest.mark.parametrize("model", CODEX_TASKS)
def test_codex_calls_mcp_tool_and_edits_file(start_gateway, tmp_path, workspace, target, model):
    executable = find_node_modules("codex") / ".bin" / "codex"
    turns = [
        [REASONING[target], create_call(target, f"call_{index}", *step)]
        for index, step in enumerate(CODEX_TASKS[model])
    ]
    gateway = start_gateway(
        *turns,
        "The total is saved.",
        key="monthly_cap = 0.15",  # Less than the price of one context window.
        extra_tables=f'[models."{model}"]\nprovider = "{target}"\nname = "upstream"\n'
        "price = {input = 1, output = 2}",
    )
    (tmp_path / ".codex").mkdir()
    config = CODEX_CONFIG.format(model=model, url=gateway.url, python=json.dumps(sys.executable))
    (tmp_path / ".codex" / "config.toml").write_text(config, encoding="utf-8")
    options = ["--skip-git-repo-check", "--sandbox", "workspace-write"]
    command = [executable, "exec", *options, "Save 18% of 23450 in total.txt."]
    process = run_client(command, tmp_path, workspace, TOOLWIRE_KEY=KEY)
    assert process.stdout.strip() == "The total is saved.", process.stderr
    content = (workspace / "total.txt").read_text(encoding="utf-8")
    assert content == 'মোট "done"\n', process.stderr
    assert len(gateway.upstream_requests) == len(turns) + 1
    last_values = list_leaf_values(gateway.upstream_requests[-1].body)
    assert any(re.search(r"\b4221\b", str(value)) for _, value in last_values)
    assert gateway.upstream_requests[-1].raw.count(b'"A tool is needed."') == len(turns)


@parametrize_target
def test_claude_code_reads_and_edits_file(start_gateway, tmp_path, workspace, target):
    executable = find_node_modules("claude-code") / ".bin" / "claude"
    path = str(workspace / "total.txt")
    edit = {"file_path": path, "old_string": "unknown", "new_string": "মোট 4221"}

    def create_turn(request):
        results = [result for message in request.messages for result in message.results]
        if not results:
            return [REASONING[target], Call("call_0", "Read", json.dumps({"file_path": path}))]
        assert "unknown" in results[0].text
        return Call("call_1", "Edit", json.dumps(edit)) if len(results) == 1 else "It is saved."

    gateway = start_gateway(create_turn, repeat=True)
    process = run_client(
        [executable, "-p", "Save the total.", "--permission-mode", "acceptEdits"],
        tmp_path,
        workspace,
        ANTHROPIC_BASE_URL=gateway.url,
        ANTHROPIC_AUTH_TOKEN=KEY,
        ANTHROPIC_MODEL=target,
        ANTHROPIC_DEFAULT_HAIKU_MODEL=target,
        CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC="1",
    )
    assert process.stdout.strip() == "It is saved.", process.stderr
    assert (workspace / "total.txt").read_text(encoding="utf-8") == "মোট 4221\n"
