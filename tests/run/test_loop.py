"""Tests of the agent loop: rounds, tool choice, verification, typed output and limits."""

import asyncio
import pickle
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest
from pydantic import BaseModel

from toolwire import Agent, Model, Price, ProviderError, UsageError, errors, tool
from toolwire.conversation import Message, NamedTool, Reasoning, Reply, ServerCall, Text, Usage
from toolwire.events import Nudged, TextDelta
from toolwire.testing import ScriptedModel, ScriptedServer, call, faults, raw_call
from toolwire.tools import calculator

QUESTION = "What is 23,450 × 18%?"
CALCULATOR_CALL = call("calculator", expression="23450 * 18%")


def find_item(q: str) -> str:
    return f"found {q}"


def fail_if_called(q: str = "") -> str:
    pytest.fail("this call must not run")


def get_result_texts(result):
    return [record.result.text for record in result.calls]


def test_run_with_one_call_produces_four_messages(run_agent):
    result = run_agent(Agent(ScriptedModel(CALCULATOR_CALL, "4,221"), [calculator]), QUESTION)
    assert [m.role for m in result.messages] == ["user", "assistant", "tool", "assistant"]
    assert (result.text, result.status, result.doubts) == ("4,221", "done", [])
    assert get_result_texts(result) == ["4221"]
    assert result.usage.input_tokens == sum(r.usage.input_tokens for r in result.rounds) == 40


def test_invalid_calls_return_descriptive_errors(run_agent):
    def get_weather(city: str) -> str:
        raise KeyError(city)

    turn = [
        call("get_wether", city="Dhaka"),
        raw_call("get_weather", '{"city":"a" "n":2}'),
        call("get_weather"),
        call("get_weather", city="Sylhet"),
    ]
    result = run_agent(Agent(ScriptedModel(turn, "Sorry."), [find_item, get_weather]), "Weather?")
    unknown, malformed, missing, raised = get_result_texts(result)
    assert "closest are: get_weather" in unknown
    assert "JSON" in malformed
    assert "city" in missing
    assert raised == "KeyError: 'Sylhet'"
    assert [c.outcome for c in result.calls] == ["not_started"] * 3 + ["ran"]
    assert all(c.is_error for c in result.calls)
    assert result.status == "done"


def test_repeated_calls_are_flagged_and_stop_at_max_rounds(run_agent):
    model = ScriptedModel(call("find_item", q="tea"), repeat=True)
    result = run_agent(Agent(model, [find_item]), "Tea?", tool_choice="required")
    assert (result.status, result.reason, len(result.rounds)) == ("stopped", "max_rounds", 8)
    assert [r.tool_choice for r in model.requests] == ["required"] + [None] * 7
    assert ["repeating" in text for text in get_result_texts(result)] == [False] + [True] * 7
    assert Agent(ScriptedModel("Tea."), [find_item]).run(history=result.messages).text == "Tea."


@pytest.mark.parametrize("stop", ["length", "refusal", "invalid"])
def test_calls_in_incomplete_reply_are_not_executed(run_agent, stop):
    reply = Reply(Message("assistant", [raw_call("fail_if_called", "{}", id="a")]), stop)
    result = run_agent(Agent(ScriptedModel(reply, "Fine."), [fail_if_called]), "Go")
    assert result.reason == ("refusal" if stop == "refusal" else None)
    if stop == "length":
        assert "output limit" in get_result_texts(result)[0]
    if stop == "invalid":
        assert [m.text for m in result.messages] == ["Go", "Fine."]


def test_truncated_answer_stops_with_length_reason():
    result = Agent(ScriptedModel(faults.truncated("The total is 4,2"))).run("Total?")
    assert (result.status, result.reason, result.text) == ("stopped", "length", "The total is 4,2")


def test_paused_turn_is_resent_unchanged():
    paused = Message("assistant", [Text("Looking. "), ServerCall("srv", "web_search")])
    model = ScriptedModel(Reply(paused, "pause"), "Found.")
    result = Agent(model).run("News?")
    assert model.requests[1].messages[-1] == paused
    assert (result.text, result.calls) == ("Looking. Found.", [])


def test_tool_choice_none_is_enforced_in_every_round():
    model = ScriptedModel(call("fail_if_called"), call("fail_if_called"), "Words.")
    assert Agent(model, [fail_if_called]).run("Hi", tool_choice="none").text == "Words."
    assert [request.tool_choice for request in model.requests] == ["none"] * 3


@pytest.mark.parametrize("choice", ["find_item", find_item, {"type": "tool", "name": "find_item"}])
def test_named_tool_choice_runs_only_that_tool_first(choice):
    model = ScriptedModel(call("fail_if_called"), call("find_item", q="x"), "Done.")
    assert Agent(model, [find_item, fail_if_called]).run("Hi", tool_choice=choice).status == "done"
    assert [r.tool_choice for r in model.requests] == [NamedTool("find_item")] * 2 + [None]


def test_ignored_tool_choice_stops_run():
    result = Agent(ScriptedModel("No.", "No."), [find_item]).run("Hi", tool_choice="required")
    assert (result.status, result.reason) == ("stopped", "tool_choice")


def test_forced_choice_rejected_by_model_falls_back_to_prompt(run_agent):
    model = ScriptedModel(call("find_item", q="x"), "Done.", forcing="refuse")
    result = run_agent(Agent(model, [find_item]), "Hi", tool_choice="find_item")
    assert model.requests[1].messages[-1].text == "Call the find_item tool now, before you answer."
    assert get_result_texts(result) == ["found x"]


CALL_JSON = '{"name": "find_item", "arguments": {"q": "x"}}'


@pytest.mark.parametrize(
    "text",
    [
        f"<tool_call>{CALL_JSON}</tool_call>",
        f"Let me look.\n<tool_call>{CALL_JSON}</tool_call>",
        f"```json\n{CALL_JSON}\n```",
        f"[TOOL_CALLS][{CALL_JSON}]",
        '<function=find_item>{"q": "x"}</function>',
        CALL_JSON,
    ],
)
def test_call_written_as_text_stops_run(text):
    result = Agent(ScriptedModel(text, text), [find_item]).run("Hi")
    assert (result.status, result.reason, result.text) == ("stopped", "leaked_call", "")
    assert result.calls == []


def test_call_written_in_reasoning_is_retried():
    reasoning = Reasoning(f"I will look. <tool_call>{CALL_JSON}</tool_call>")
    model = ScriptedModel(
        Reply(Message("assistant", [reasoning]), "end"), call("find_item", q="x"), "Hi."
    )
    result = Agent(model, [find_item]).run("Hi")
    assert (get_result_texts(result), result.text) == (["found x"], "Hi.")


def test_recover_calls_executes_text_call_but_not_quoted_call():
    quoted = f"Models write <tool_call>{CALL_JSON}</tool_call> to call a tool."
    model = ScriptedModel(f"<tool_call>{CALL_JSON}</tool_call>", quoted)
    result = Agent(model, [find_item], recover_calls=True).run("Hi")
    assert (get_result_texts(result), result.text, result.status) == (["found x"], quoted, "done")


def test_incorrect_amount_is_corrected_with_nudged_event():
    events = list(
        Agent(ScriptedModel(CALCULATOR_CALL, "4,021", "4,221"), [calculator]).stream(QUESTION)
    )
    streamed_text = "".join(
        "|" if isinstance(e, Nudged) else e.text
        for e in events
        if isinstance(e, TextDelta | Nudged)
    )
    assert (streamed_text, events[-1].text, events[-1].doubts) == ("4,021|4,221", "4,221", [])


@pytest.mark.parametrize("rounds", [2, 8])
def test_unresolved_doubt_stops_run(rounds):
    agent = Agent(ScriptedModel(CALCULATOR_CALL, "4,021", "4,021"), [calculator], max_rounds=rounds)
    result = agent.run(QUESTION)
    assert (result.status, result.reason, len(result.rounds)) == (
        "stopped",
        "doubts",
        min(rounds, 3),
    )
    assert "4221" in str(result.doubts[0])


def test_check_option_enables_and_disables_verification():
    def get_balance() -> str:
        return "18250.75"

    script = (call("get_balance"), "It is 18,520.75.", "It is 18,520.75.")
    assert Agent(ScriptedModel(*script), [get_balance], check=True).run("Balance?").doubts
    assert (
        not Agent(ScriptedModel(CALCULATOR_CALL, "4,021"), [calculator], check=False)
        .run(QUESTION)
        .doubts
    )


class Total(BaseModel):
    amount: Decimal


def test_typed_output_is_validated_and_retried(run_agent):
    amount = Decimal("12345678901234567890.10")
    model = ScriptedModel(
        "Lots.", call("final_answer", amount="ten"), call("final_answer", amount=amount)
    )
    result = run_agent(Agent(model), "Total?", output=Total)
    assert result.output == Total(amount=amount)
    assert model.requests[1].tool_choice == NamedTool("final_answer")


def test_typed_output_accepts_list_and_json_text_but_not_prose():
    def run_with_replies(*turns):
        return Agent(ScriptedModel(*turns, repeat=True), output=list[int]).run("Hi")

    assert run_with_replies(call("final_answer", answer=[1, 2])).output == [1, 2]
    assert run_with_replies("```json\n[1, 2]\n```").output == [1, 2]
    assert (run_with_replies("One, two.").reason, run_with_replies("One, two.").output) == (
        "output",
        None,
    )


def test_typed_output_is_verified_and_must_follow_tool_results():
    incorrect_call, correct_call = (call("final_answer", amount=amount) for amount in (4021, 4221))
    model = ScriptedModel([CALCULATOR_CALL, correct_call], incorrect_call, correct_call)
    result = Agent(model, [calculator], output=Total).run(QUESTION)
    assert (result.output, len(result.rounds)) == (Total(amount=4221), 3)


def test_str_output_returns_answer_text():
    assert Agent(ScriptedModel("Hello."), output=str).run("Hi").output == "Hello."


def test_pickled_result_keeps_cost_and_omits_api_key():
    with ScriptedServer("Hello.") as server:
        price = Price(input=1, output=1)
        model = Model("m", base_url=server.base_url(), api_key="sk-secret-1234", price=price)
        result = Agent(model).run("Hi")
    pickled = pickle.dumps(result)
    assert b"sk-secret" not in pickled
    assert pickle.loads(pickled).cost == result.cost > 0


def test_final_tool_ends_run_without_another_round():
    report = tool(lambda: {"rows": 3}, name="report", final=True)
    result = Agent(ScriptedModel(call("report")), [report]).run("Report")
    assert (result.output, result.text, result.status) == ({"rows": 3}, '{"rows":3}', "done")


def test_fallback_model_is_used_without_primary_extra_fields():
    fallback_model = ScriptedModel(call("find_item", q="x"), "Done.", name="fallback")
    agent = Agent(
        ScriptedModel(faults.status(529)),
        [find_item],
        fallback=[fallback_model],
        extra={"top_k": 1},
    )
    assert [model_round.model for model_round in agent.run("Hi").rounds] == ["fallback", "fallback"]
    assert fallback_model.requests[0].extra == {}
    with pytest.raises(errors.BadRequestError):
        Agent(ScriptedModel(faults.status(400)), fallback=[fallback_model]).run("Hi")


def test_call_rejected_by_provider_is_retried():
    model = ScriptedModel(errors.BadCallError("bad JSON"), "Done.")
    assert Agent(model, [find_item]).run("Hi").text == "Done."
    assert "bad JSON" in model.requests[1].messages[-1].text


class PricedModel(ScriptedModel):
    def calculate_cost(self, usage):
        return Decimal(usage.output_tokens) / 1000


def test_max_cost_stops_before_request_that_could_exceed_it():
    def create_costly_reply(request):
        tool_call = raw_call("find_item", '{"q":"x"}', id=f"c{len(request.messages)}")
        return Reply(Message("assistant", [tool_call]), "calls", Usage(10, 100))

    result = Agent(
        PricedModel(create_costly_reply, repeat=True), [find_item], max_tokens=100, max_cost="0.35"
    ).run("Hi")
    assert (result.reason, result.cost) == ("max_cost", Decimal("0.3"))
    assert Agent(ScriptedModel("Hi")).run("Hi").cost is None
    with pytest.raises(UsageError, match="needs a price"):
        Agent(ScriptedModel(), max_cost=1).run("Hi")


def test_run_works_inside_running_event_loop():
    async def get_async_value() -> str:
        await asyncio.sleep(0)
        return "yes"

    async def run_in_event_loop():
        return Agent(ScriptedModel(call("get_async_value"), "Done."), [get_async_value]).run("Hi")

    assert get_result_texts(asyncio.run(run_in_event_loop())) == ["yes"]


def test_agent_is_usable_from_multiple_threads():
    def echo_result(request):
        last_message = request.messages[-1]
        return (
            last_message.results[0].text
            if last_message.results
            else call("find_item", q=last_message.text)
        )

    agent = Agent(ScriptedModel(echo_result, repeat=True), [find_item])
    with ThreadPoolExecutor(8) as pool:
        texts = list(pool.map(lambda n: agent.run(str(n)).text, range(64)))
    assert texts == [f"found {n}" for n in range(64)]


def test_system_prompt_is_sent_once_with_history():
    model = ScriptedModel("A", "B")
    agent = Agent(model, system="Be brief.")
    agent.run("Two", history=agent.run("One").messages)
    assert [m.text for m in model.requests[1].messages] == ["Be brief.", "One", "A", "Two"]


@pytest.mark.parametrize(
    ("prompt", "options", "expected_message"),
    [
        (None, {}, "nothing to answer"),
        (" ", {}, "empty"),
        ([{"role": "user"}], {}, "history="),
        ("Hi", {"tool_choice": "fnd_item"}, "find_item"),
        ("Hi", {"max_rounds": 0}, "max_rounds"),
        ("Hi", {"top_k": 3}, "extra="),
        ("Hi", {"decisions": {"x": True}}, "No call has the id"),
    ],
)
def test_invalid_input_raises_descriptive_usage_error(prompt, options, expected_message):
    with pytest.raises(UsageError, match=expected_message):
        Agent(ScriptedModel(), [find_item]).run(prompt, **options)


def test_reasoning_survives_a_fallback(run_agent):
    fallback = ScriptedModel("Hi.")
    failing = ScriptedModel(ProviderError("Down", status=503))
    run_agent(Agent(failing, fallback=[fallback], reasoning="high"), "Hi.")
    assert [request.reasoning for request in failing.requests + fallback.requests] == ["high"] * 2
    with pytest.raises(UsageError, match="reasoning must be one of none, low"):
        Agent(fallback, reasoning="extreme")
