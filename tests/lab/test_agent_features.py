"""Eval and lint with tool search, compaction, hooks and sub-agents."""

import json
from dataclasses import make_dataclass
from decimal import Decimal
from pathlib import Path

import pytest

from toolwire import Agent, Context, Deny, Hooks, UsageError, tool
from toolwire.conversation import Message, Reply, Text, Usage
from toolwire.lab.eval import Case, Variant, evaluate
from toolwire.lab.lint import lint_messages, lint_tools
from toolwire.testing import ScriptedModel, ScriptedServer, call

REPORT_TOOLS = [tool(lambda: "...", name=f"get_report_{number}") for number in range(70)]
SEARCH_CALL = call("search_tools", query="pay invoice")


def pay(amount: int) -> str:
    """Pay an invoice."""
    raise AssertionError


def create_priced_model(*turns):
    model = ScriptedModel(*turns, repeat=True)
    model.calculate_cost = lambda usage: Decimal(usage.output_tokens) / 1000
    return model


@pytest.mark.parametrize(
    ("case", "turns", "faults"),
    [
        (Case("?", "pay", {"amount": 5}), [SEARCH_CALL, call("pay", amount=5)], []),
        (Case("?", "none"), [SEARCH_CALL], []),
        (Case("?", "pay"), [SEARCH_CALL], ["missed_call"]),
        (Case("?", "none"), [SEARCH_CALL, call("get_report_1")], ["needless_call"]),
    ],
)
def test_evaluate_tool_search_is_not_scored(case, turns, faults):
    [trial] = evaluate([case], ScriptedModel(*turns, "Done."), [pay, *REPORT_TOOLS]).trials
    assert (trial.faults, trial.run.calls[0].name) == (faults, "search_tools")


@pytest.mark.parametrize("tools", [[pay], [tool(pay, name="search_tools"), *REPORT_TOOLS]])
def test_evaluate_search_tools_not_builtin_is_scored(tools):
    [trial] = evaluate([Case("?", "none")], ScriptedModel(SEARCH_CALL, "Done."), tools).trials
    assert trial.faults == ["needless_call"]


def test_evaluate_read_result_is_not_scored():
    def read_first_result(request):
        return call("read_result", call_id=request.messages[-1].results[0].call_id, offset=4900)

    model = ScriptedModel(call("pay", amount=5), read_first_result, "Done.")
    case = Case("?", "pay", result="line " * 1000 + "end")
    [trial] = evaluate([case], model, [pay], max_result_chars=1000).trials
    assert trial.passed and trial.run.calls[1].result.endswith("end")


def test_evaluate_output_tool_is_not_scored():
    model = ScriptedModel(lambda request: call(request.tools[-1].name, total=5))
    output = make_dataclass("Total", [("total", int)])
    assert evaluate([Case("?", "none")], model, [pay], output=output).trials[0].passed


def test_evaluate_pinned_tools_work_in_variant_without_tools():
    evaluation = evaluate(
        [Case("?", answer="Done")],
        ScriptedModel("Done.", repeat=True),
        [pay, *REPORT_TOOLS],
        variants=[Variant("no tool", tools=False)],
        pinned_tools=[pay],
    )
    assert [trial.passed for trial in evaluation.trials] == [True, True]


def test_evaluate_embed_indexes_tools_once():
    batch_sizes = []

    def embed(texts):
        batch_sizes.append(len(texts))
        return [[1.0, len(text)] for text in texts]

    model = ScriptedModel(SEARCH_CALL, "Done.", repeat=True)
    evaluate([Case("?")] * 3, model, REPORT_TOOLS, embed=embed, concurrency=1)
    assert batch_sizes.count(len(REPORT_TOOLS)) == 1


@pytest.mark.parametrize(
    ("options", "really_run", "expected_calls"),
    [
        ({}, [], []),
        ({"repeatable": True}, [], []),
        ({"approve": True}, ["clerk"], []),
        ({}, ["clerk"], ["Rafi"]),
        ({"approve": lambda prompt: False}, ["clerk"], ["Rafi"]),
    ],
)
def test_evaluate_sub_agent_runs_only_if_in_really_run(options, really_run, expected_calls):
    calls = []

    def notify(context: Context) -> str:
        calls.append(context.deps)
        return "Sent."

    child_model = ScriptedModel([call("notify"), call("pay", amount=5)], "Paid.")
    clerk = Agent(child_model, [notify, tool(pay, approve=True)]).as_tool(name="clerk")
    model = ScriptedModel(call("clerk", prompt="Pay."), "Done.")
    [trial] = evaluate(
        [Case("?", "clerk")], model, [tool(clerk, **options)], really_run=really_run, deps="Rafi"
    ).trials
    assert (trial.passed, calls) == (True, expected_calls)
    assert trial.run.calls[0].result == ("Paid." if expected_calls else "OK")


@pytest.mark.parametrize("max_rounds", [1, 8])
def test_evaluate_sub_agent_counts_toward_max_cost(max_rounds):
    def respond(request):
        return "Done." if request.messages[-1].results else call("agent", prompt="Pay.")

    child_model = create_priced_model(
        Reply(Message("assistant", [Text("Hi")]), usage=Usage(1, 500))
    )
    evaluation = evaluate(
        [Case("?", "agent")] * 5,
        create_priced_model(respond),
        [Agent(child_model, max_tokens=500).as_tool()],
        really_run=["agent"],
        max_cost="1.4",
        max_tokens=50,
        max_rounds=max_rounds,
        concurrency=1,
    )
    assert len(child_model.requests) == sum(bool(each.run) for each in evaluation.trials) == 2
    assert 1 <= evaluation.scores["baseline"].cost <= Decimal("1.4")


@pytest.mark.parametrize(("limit", "expected_result"), [(1, "OK"), (100, "Paid.")])
def test_evaluate_approval_predicate_receives_deps(limit, expected_result):
    async def is_over_limit(amount, deps):
        return amount > deps

    def send(amount: int) -> str:
        return "Paid."

    model, tools = (
        ScriptedModel(call("send", amount=5), "Done."),
        [tool(send, approve=is_over_limit)],
    )
    [trial] = evaluate([Case("?")], model, tools, really_run=["send"], deps=limit).trials
    assert trial.run.calls[0].result == expected_result


def test_evaluate_unpriced_sub_agent_raises_before_request():
    with ScriptedServer() as server, pytest.raises(UsageError, match="price of unpriced"):
        tools = [Agent(server.model(name="unpriced")).as_tool()]
        evaluate([Case("?")], create_priced_model("Hi"), tools, really_run=["agent"], max_cost=1)


class PaymentLimit(Hooks):
    def __init__(self, limit):
        self.limit = limit

    async def before_tool_call(self, call, context):
        is_over_limit = json.loads(call.arguments)["amount"] > self.limit
        return Deny(f"Ask {context.deps}.") if is_over_limit else None


def test_evaluate_hook_denial_still_compares_arguments():
    model = ScriptedModel(call("pay", amount=900), "Denied.", repeat=True)
    cases = [Case("?", "pay", {"amount": amount}) for amount in (900, 9)]
    options = {"system": lambda deps: f"You work for {deps}.", "deps": "Rafi", "concurrency": 1}
    evaluation = evaluate(cases, model, [pay], hooks=[PaymentLimit(100)], **options)
    assert [trial.faults for trial in evaluation.trials] == [[], ["wrong_arguments"]]
    assert "Ask Rafi." in evaluation.trials[0].run.calls[0].result
    assert model.requests[0].messages[0].text == "You work for Rafi."


@pytest.mark.parametrize(
    "create_options",
    [
        lambda value: {"hooks": [PaymentLimit(value)]},
        lambda value: {"system": lambda: f"The limit is {value}."},
        lambda value: {"system": (lambda: "Be brief.", lambda: "Be polite.")[value]},
        lambda value: {"tools": [pay, *REPORT_TOOLS], "pinned_tools": [REPORT_TOOLS[value]]},
        lambda value: {
            "tools": [Agent(ScriptedModel(), system=f"Limit {value}").as_tool()],
            "really_run": ["agent"],
        },
    ],
)
def test_evaluate_changed_hook_or_function_is_not_resumed(create_options, tmp_path):
    def count_resumed(value):
        options = {"record": tmp_path / "runs.jsonl", **create_options(value)}
        return evaluate([Case("?")], ScriptedModel("Hi"), **options).resumed_count

    assert [count_resumed(value) for value in (0, 0, 1)] == [0, 1, 0]


@pytest.mark.parametrize("deps", ['{"user": "Rafi"}', "deps.json", "eval_deps.py:DEPS"])
def test_eval_command_deps_reach_tools(run_command, deps):
    Path("deps.json").write_text('{"user": "Rafi"}', "utf-8-sig")
    Path("eval_deps.py").write_text('print("Loading")\nDEPS = {"user": "Rafi"}', "utf-8")
    Path("user_tools.py").write_text(
        "from toolwire import Context, tool\n@tool(repeatable=True)\n"
        "def get_user(context: Context) -> str:\n    return context.deps['user']\n",
        "utf-8",
    )
    Path("cases.csv").write_text("prompt,tool\nWho am I?,get_user", "utf-8")
    with ScriptedServer(call("get_user"), "Done.") as server:
        options = ["-m", "m", "--base-url", server.base_url(), "-t", "user_tools.py", "--json"]
        result = run_command("eval", "cases.csv", "--deps", deps, *options)
    assert json.loads(result.out)["trials"][0]["run"]["calls"][0]["result"] == "Rafi"


@pytest.mark.parametrize(
    ("deps", "message"),
    [("{user: 7}", "--deps must be JSON"), ("missing.json", "missing.json"), ("a.py:X", "no such")],
)
def test_eval_command_invalid_deps_exits_with_cause(run_command, deps, message):
    Path("cases.csv").write_text("prompt\nHi", "utf-8")
    with ScriptedServer() as server:
        options = ["-m", "m", "--base-url", server.base_url(), "--deps", deps]
        result = run_command("eval", "cases.csv", *options)
    assert result.code == 2 and message in result.err


def test_lint_tools_sub_agent_is_checked_without_running():
    description = "Pays invoices. Use it when the user asks to pay a bill. Returns the receipt."
    agent = Agent(ScriptedModel())
    assert lint_tools([agent.as_tool(name="clerk", description=description)]).findings == []
    assert not any(finding.is_error for finding in lint_tools([agent.as_tool()]).findings)


@pytest.mark.parametrize("dialect", ["chat", "messages", "responses"])
def test_lint_messages_tool_search_request_has_no_findings(dialect):
    tools = [tool(lambda: "Paid.", name="pay_invoice"), *REPORT_TOOLS]
    with ScriptedServer(SEARCH_CALL, call("pay_invoice"), "Done.") as server:
        model = server.model(dialect, rules={"defers_tools": dialect != "chat"})
        Agent(model, tools).run("Pay.")
    assert lint_messages(server.requests[-1].body).findings == []
