import json
import threading
from decimal import Decimal
from pathlib import Path

import pytest
from browser import chromium, open_page  # noqa: F401

from toolwire import UsageError, tool
from toolwire.conversation import Call, Message, Reply, Text, Usage
from toolwire.errors import AuthenticationError, ServerError
from toolwire.lab.eval import Case, Variant, evaluate
from toolwire.testing import ScriptedModel, ScriptedServer, call
from toolwire.tools import calculator

ROOT = Path(__file__).parents[2]
ARITHMETIC_CASES = [
    Case(f"{n} * 3", "calculator", {"expression": f"3*{n}"}, n * 3) for n in range(101, 111)
]


def respond_by_description(request):
    """Call the calculator only if its description states when to use it."""
    last = request.messages[-1]
    if last.results:
        return f"It is {last.results[0].text}."
    if request.tools and "Use it" in request.tools[0].description and "*" in last.text:
        return call("calculator", expression=last.text)
    return "I cannot say."


def create_model(**options):
    return ScriptedModel(respond_by_description, repeat=True, **options)


def pay(amount: Decimal, to: str = "Rafi") -> str:
    """Pay."""
    raise AssertionError


@pytest.mark.parametrize(
    ("case", "turns", "faults"),
    [
        (Case("?", "pay", {"amount": 5, "to": "rafi"}), [call("pay", amount="5.00"), "Paid"], []),
        (Case("?", "pay"), ["No"], ["missed_call"]),
        (Case("?", "none"), [call("pay", amount=5), "Paid"], ["needless_call"]),
        (Case("?", "none"), [call("pey"), "Sorry"], ["needless_call"]),
        (Case("?", "calculator"), [call("pay", amount=5), "Paid"], ["missed_call", "wrong_tool"]),
        (Case("?", "pay", {"amount": 5}), [call("pay", amount=50), "Paid"], ["wrong_arguments"]),
        (Case("?", "pay"), [call("pay", amount="ten"), "Sorry"], ["wrong_arguments"]),
        (
            Case("?", "pay", {"amount": 5}),
            [call("pay", amount=50), call("pay", amount=5), "Paid"],
            ["wrong_arguments"],
        ),
        (
            Case("?", "pay", [{"amount": 5}, {"amount": 6}]),
            [[call("pay", amount=6), call("pay", amount=5)], "Paid"],
            [],
        ),
        (Case("?", answer="Dhaka"), ["Sylhet"], ["wrong_answer"]),
    ],
)
def test_evaluate_faulty_run_reports_matching_fault(case, turns, faults):
    [trial] = evaluate([case], ScriptedModel(*turns), [calculator, pay]).trials
    assert (trial.faults, trial.passed) == (faults, not faults)


def test_evaluate_variants_compares_same_cases():
    other_model = create_model(name="other")
    variants = [
        Variant("weak", description="Calculates math"),
        Variant("bare", tools=False),
        Variant("other", model=other_model, system="Be brief."),
    ]
    evaluation = evaluate(ARITHMETIC_CASES, create_model(), [calculator], variants=variants)
    assert [scores.right_answers.count for scores in evaluation.scores.values()] == [10, 0, 0, 10]
    assert evaluation.scores["weak"].missed_calls.count == 10
    assert evaluation.scores["bare"].missed_calls is None
    assert evaluation.scores["baseline"].rounds.value == 2
    assert {comparison.variant for comparison in evaluation.comparisons if comparison.trusted} == {
        "weak",
        "bare",
    }
    assert other_model.requests[0].messages[0].text == "Be brief."
    assert "Use it" in calculator.spec.description


def test_comparison_few_cases_is_not_significant():
    evaluation = evaluate(
        ARITHMETIC_CASES[:3], create_model(), [calculator], variants=[Variant("bare", tools=False)]
    )
    assert "lost 3 of 3 cases, p = 0.250): too small to trust" in str(evaluation)


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    ("options", "allowed", "runs"),
    [
        ({}, [], False),
        ({"inline": True}, [], False),
        ({"repeatable": True}, [], True),
        ({}, ["send"], True),
        ({"approve": True}, ["send"], False),
    ],
)
def test_evaluate_non_repeatable_tool_executes_only_if_allowed(is_async, options, allowed, runs):
    sent = []

    def send(to: str) -> str:
        sent.append(to)
        return "real"

    async def asend(to: str) -> str:
        return send(to)

    tools = [tool(asend if is_async else send, name="send", **options)]
    scripted = ScriptedModel(call("send", to="Rafi"), "Sent.")
    evaluation = evaluate(
        [Case("?", "send", result="made up")], scripted, tools, really_run=allowed
    )
    assert (bool(sent), evaluation.stubbed_tools) == (runs, [] if runs else ["send"])
    assert evaluation.trials[0].run.calls[0].result == ("real" if runs else "made up")


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (Case("?", "calculater"), "the tools are: calculator"),
        (Case("?", "calculator", {"expr": "1"}), "no parameter 'expr'"),
        (Case("?", "none", {"expression": "1"}), "expects no call"),
    ],
)
def test_evaluate_invalid_case_raises_before_request(case, message):
    with pytest.raises(UsageError, match=message):
        evaluate([*ARITHMETIC_CASES, case], ScriptedModel(), [calculator])


def test_evaluate_concurrency_runs_cases_in_parallel():
    barrier = threading.Barrier(5, timeout=60)
    scripted = ScriptedModel(lambda _: barrier.wait() * "" + "Yes", repeat=True)
    assert evaluate([Case("?", answer="yes")] * 10, scripted, concurrency=5).meets_threshold(1)


class PricedModel(ScriptedModel):
    def calculate_cost(self, usage):
        return Decimal(usage.output_tokens) / 1000


@pytest.mark.parametrize("concurrency", [1, 16])
def test_evaluate_max_cost_halts_and_resumes(concurrency, tmp_path):
    priced_model = PricedModel(
        Reply(Message("assistant", [Text("Yes")]), usage=Usage(1, 100)), repeat=True
    )
    cases = [Case(f"Case {n}?", answer="yes") for n in range(20)]
    options = {"concurrency": concurrency, "max_tokens": 100, "record": tmp_path / "runs.jsonl"}
    capped = evaluate(cases, priced_model, max_cost="0.75", **options)
    assert (len(priced_model.requests), capped.scores["baseline"].cost) == (7, Decimal("0.7"))
    assert "cap of $0.75" in capped.halt_reason and not capped.meets_threshold(0)
    assert evaluate(cases, priced_model, **options).meets_threshold(1)
    assert len(priced_model.requests) == 20


def test_evaluate_resume_reruns_only_missing_or_changed_runs(tmp_path):
    path = tmp_path / "runs.jsonl"

    def count_resumed(cases=ARITHMETIC_CASES, tool=calculator, **options):
        return evaluate(cases, create_model(), [tool], record=path, **options).resumed_count

    assert (count_resumed(), count_resumed()) == (0, 10)
    path.write_bytes(path.read_bytes()[:-9])
    assert (count_resumed(), count_resumed()) == (9, 10)
    assert count_resumed([Case(ARITHMETIC_CASES[0].prompt, answer=1), Case("New")]) == 1
    assert (
        count_resumed(system="Hi") == count_resumed(tool=tool(calculator, description="Sums")) == 0
    )
    path.write_text("My notes", "utf-8")
    with pytest.raises(UsageError, match="not made by toolwire eval"):
        count_resumed()


def test_evaluate_provider_error_is_not_scored():
    flaky = ScriptedModel(ServerError("Down", status=503), "Yes")
    evaluation = evaluate([Case("?", answer="yes")] * 2, flaky, concurrency=1)
    assert (evaluation.scores["baseline"].passed.total, len(evaluation.errors)) == (1, 1)
    assert not evaluation.meets_threshold(0.5)
    with pytest.raises(AuthenticationError):
        evaluate(
            ARITHMETIC_CASES,
            ScriptedModel(AuthenticationError("Bad key"), repeat=True),
            [calculator],
        )


def test_eval_command_threshold_sets_exit_code_and_resumes(run_command):
    Path("cases.csv").write_text("Prompt;Tool;Answer\n12 * 3;calculator;36\nHi;none;Hello", "utf-8")
    with ScriptedServer(respond_by_description, repeat=True) as server:
        arguments = ["eval", "cases.csv", "-m", "small", "--base-url", server.base_url()]
        first_run = run_command(*arguments, "--threshold", "90%", "--price", "1", "2")
        second_run = run_command(*arguments, "--threshold", "0.5", "--resume", "--json")
    assert (first_run.code, second_run.code, len(server.requests)) == (1, 0, 3)
    assert "line 3: wrong answer" in first_run.out and "1/2 50% (9–91%)" in first_run.out
    assert "2/2" in first_run.err
    assert json.loads(second_run.out)["variants"]["baseline"]["cost"] > 0


def test_eval_command_mcp_tools_are_stubbed(run_command):
    Path("cases.jsonl").write_text('{"prompt": "Stop", "tool": "exit_process"}', "utf-8")
    mcp_target = f'mcp:"{ROOT / "tests/mcp_servers/shop.py"}"'
    with ScriptedServer(call("exit_process"), "Done.") as server:
        result = run_command(
            "eval", "cases.jsonl", "-t", mcp_target, "-m", "m", "--base-url", server.base_url()
        )
    assert result.code == 0
    assert server.requests[1].body["messages"][-1]["content"] == "OK"


def test_eval_command_example_files_run(run_command):
    cases, variants = (ROOT / f"examples/calculator-{n}" for n in ("cases.csv", "variants.toml"))
    with ScriptedServer("Dhaka", repeat=True) as server:
        options = ["-m", "small", "--base-url", server.base_url(), "-t", "calculator"]
        result = run_command("eval", cases, "--variants", variants, "--json", *options)
    assert list(json.loads(result.out)["variants"]) == ["baseline", "weak description", "no tool"]


@pytest.mark.parametrize(("width", "scheme"), [(1200, "light"), (360, "dark")])
def test_save_html_markup_in_cases_is_escaped_and_charts_render(open_page, tmp_path, width, scheme):  # noqa: F811
    markup = "চালান </summary><script>window.broken=1</script><img src=x>" + "x" * 200
    cases = [*ARITHMETIC_CASES[:3], Case(markup, "calculator", id=markup)]
    evaluation = evaluate(
        cases, create_model(name=markup), [calculator], variants=[Variant(markup)]
    )
    evaluation.save_html(tmp_path / "report.html", markup)
    page = open_page(tmp_path / "report.html", width=width, color_scheme=scheme)
    track, share = (page.locator(name).first.bounding_box() for name in (".track", ".share"))
    assert share["width"] / track["width"] == pytest.approx(0.75, abs=0.01)
    page.locator("details.case summary").first.press("Enter")
    assert markup in page.locator("details.case[open] dl").inner_text()
    assert page.evaluate("[window.broken, document.documentElement.scrollWidth]") == [None, width]


def refund(amount: Decimal, to: str = "Rafi") -> str:
    """Refund."""
    raise AssertionError


@pytest.mark.parametrize(
    ("case", "calls", "faults"),
    [
        (Case("?", "pay,refund", [{"amount": 5}, {"amount": 9}]), [("pay", 5), ("refund", 9)], []),
        (
            Case("?", "pay,refund", [{"amount": 9}, {"amount": 5}]),
            [("pay", 5), ("refund", 9)],
            ["wrong_arguments"],
        ),
        (Case("?", "pay"), [("pay", 5), ("pay", 500)], ["wrong_arguments"]),
        (Case("?", "pay,pay"), [("pay", 5), ("pay", 500)], []),
        (Case("?", "pay,pay"), [("pay", 5)], ["missed_call"]),
    ],
)
def test_evaluate_multiple_calls_match_own_expectations(case, calls, faults):
    scripted = ScriptedModel([call(name, amount=amount) for name, amount in calls], "Done.")
    assert evaluate([case], scripted, [pay, refund]).trials[0].faults == faults


def test_evaluate_failed_run_is_included_in_cost():
    payment_reply = Reply(Message("assistant", [Call("a", "pay", "{}")]), "calls", Usage(1, 100))
    evaluation = evaluate(
        [Case("?", "pay")], PricedModel(payment_reply, ServerError("Down")), [pay]
    )
    assert (len(evaluation.errors), evaluation.scores["baseline"].cost) == (1, Decimal("0.1"))


def test_evaluate_non_list_one_of_raises_before_request():
    with pytest.raises(UsageError, match="takes a list"):
        evaluate([Case("?", "pay", {"amount": {"$one_of": 5}})], ScriptedModel(), [pay])
