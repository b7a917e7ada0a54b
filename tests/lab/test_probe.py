import json
import re
from pathlib import Path

import pytest

from toolwire.conversation import NamedTool
from toolwire.errors import AuthenticationError, BadRequestError
from toolwire.lab.probe import probe
from toolwire.testing import ScriptedModel, ScriptedServer, call, faults, raw_call


def respond_correctly(request):
    """Respond as a model that supports every probed feature."""
    last, choice = request.messages[-1], request.tool_choice
    if choice == "none" or not request.tools:
        return "Hello."
    if isinstance(choice, NamedTool):
        return call(choice.name, text="hello")
    if last.results:
        return call("get_weather", city="Chattogram")
    if cities := re.findall("Dhaka|Sylhet|Chittagong", last.text):
        return [call("get_weather", city=city) for city in cities]
    if "ticket" in last.text:
        return raw_call("next_ticket", "")
    if note := re.search('"(.*)"', last.text):
        return call("save_note", text=note[1])
    return call("get_weather", city="Dhaka") if choice == "required" else "Hello."


def get_failed_checks(model):
    checks = probe(model).checks
    assert len(checks) == 10 and all(check.evidence for check in checks.values())
    return {name: check.outcome for name, check in checks.items() if check.outcome != "works"}


@pytest.mark.parametrize(
    ("forcing", "outcome"), [("honour", None), ("ignore", "ignored"), ("refuse", "refused")]
)
def test_probe_forced_choice_reports_server_behavior(dialect, forcing, outcome):
    with ScriptedServer(respond_correctly, repeat=True, forcing=forcing) as server:
        failed_checks = get_failed_checks(server.model(dialect))
    assert failed_checks == (
        {"choice_required": outcome, "choice_named": outcome} if outcome else {}
    )


def respond_without_streaming(request):
    function = {"name": "get_weather", "arguments": '{"city":"Dhaka"}'}
    message = {"role": "assistant", "tool_calls": [{"id": "a", "function": function}]}
    body = json.dumps({"choices": [{"message": message, "finish_reason": "tool_calls"}]})
    return faults.raw(body, headers={"content-type": "application/json"})


@pytest.mark.parametrize(
    ("marker", "turn", "check", "outcome"),
    [
        ("tool_choice='none'", call("get_weather", city="Dhaka"), "choice_none", "ignored"),
        ("Sylhet", call("get_weather", city="Dhaka"), "parallel_calls", "ignored"),
        ("ticket number", raw_call("next_ticket", "()"), "empty_arguments", "ignored"),
        ("stream=True", faults.status(400, "No streamed tools"), "streamed_calls", "refused"),
        ("stream=True", faults.status(500, "Crashed"), "streamed_calls", "refused"),
        ("stream=True", respond_without_streaming, "streamed_calls", "ignored"),
        ("unknown city", "Sorry.", "error_recovery", "ignored"),
        ("ঢাকা", call("save_note", text="???? caf?"), "non_ascii_arguments", "ignored"),
    ],
)
def test_probe_single_defect_fails_one_check(marker, turn, check, outcome):
    def respond_with_defect(request):
        return turn if marker in repr(request) else respond_correctly

    with ScriptedServer(respond_with_defect, repeat=True) as server:
        assert get_failed_checks(server.model(max_retries=0)) == {check: outcome}


def test_probe_no_tool_support_fails_every_check():
    def reject_tools(request):
        return BadRequestError("no tools here", status=400) if request.tools else "Hello."

    assert (
        list(get_failed_checks(ScriptedModel("Hello.", repeat=True)).values()) == ["ignored"] * 10
    )
    assert (
        list(get_failed_checks(ScriptedModel(reject_tools, repeat=True)).values())
        == ["refused"] * 10
    )


def test_probe_forced_calls_only_passes_tools_check():
    def call_only_when_forced(request):
        return "Hello." if request.tool_choice in (None, "auto") else respond_correctly

    failed_checks = get_failed_checks(ScriptedModel(call_only_when_forced, repeat=True))
    assert failed_checks.keys() == {"choice_auto", "parallel_calls", "error_recovery"}


@pytest.mark.parametrize(("status", "error"), [(401, AuthenticationError), (400, BadRequestError)])
def test_probe_invalid_key_or_model_raises(status, error):
    with ScriptedServer(faults.status(status), repeat=True) as server, pytest.raises(error):
        probe(server.model())


def test_probe_command_output_file_loads_in_catalog(run_command):
    with ScriptedServer(respond_correctly, repeat=True, forcing="refuse") as server:
        result = run_command("probe", "small", "--base-url", server.base_url(), "-o", "small.json")
        Path("gateway.toml").write_text(
            f'[providers.own]\nbase_url = "{server.base_url()}"\n'
            '[models.small]\nprovider = "own"\nprobe = "small.json"\n',
            "utf-8",
        )
    assert result.code == 0
    assert re.search("choice_named +refused +HTTP 400: tool_choice", result.out)
    [entry] = json.loads(run_command("models", "--config", "gateway.toml", "--json").out)["data"]
    assert entry["capabilities"] == {"tools": True, "forced_tools": False}


def test_probe_transient_server_error_is_retried():
    failures = [faults.status(500)]
    assert (
        get_failed_checks(
            ScriptedModel(
                lambda r: failures.pop() if failures else respond_correctly(r), repeat=True
            )
        )
        == {}
    )
