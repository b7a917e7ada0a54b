"""Tests of `ScriptedModel` and `replay`."""

import pytest

from toolwire import Agent, errors
from toolwire.conversation import Call, CallResult, Message, NamedTool, Request, Text, TextDelta
from toolwire.testing import ScriptedModel, ScriptError, call, faults, raw_call, replay

USER = Message("user", [Text("Go.")])
CALLS = Message("assistant", [Call("a", "add"), Call("b", "add")])


def build_results(*call_ids):
    return Message("tool", [CallResult(call_id, "1") for call_id in call_ids])


def collect_events(model, *messages, **fields):
    request = Request(messages=list(messages or [USER]), **fields)
    return [event for batch in model.reply(request) for event in batch]


def add(a: int, b: int):
    return a + b


def test_model_returns_turns_in_order_and_snapshots_requests():
    model = ScriptedModel(
        [call("add", a=1, b=2), raw_call("add", '{"a": 1', id="mine")],
        lambda request: f"It is {request.messages[-1].results[0].text}.",
    )
    result = Agent(model, [add]).run("Add.")
    assert result.text == "It is 3."
    assert [len(request.messages) for request in model.requests] == [1, 3]
    assert model.requests[1].messages[-1].results[1].call_id == "mine"
    assert result.usage.input_tokens > 0 < result.usage.output_tokens


def test_stream_deltas_concatenate_to_reply_text():
    model = ScriptedModel("A longer answer.", repeat=True)
    stream_events = collect_events(model, stream=True)
    deltas = [event.text for event in stream_events if isinstance(event, TextDelta)]
    assert len(deltas) > 1
    assert "".join(deltas) == "A longer answer."
    assert collect_events(model) == stream_events[-1:]


@pytest.mark.parametrize(
    "history",
    [
        [USER, CALLS],
        [USER, CALLS, build_results("a")],
        [USER, CALLS, USER, build_results("a", "b")],
        [USER, CALLS, build_results("a", "b", "b")],
        [USER, build_results("a")],
        [USER, Message("assistant", [Call("", "add")]), build_results("")],
        [Message("system", [Text("Be brief.")])],
    ],
)
def test_invalid_history_raises_bad_request_error(history):
    model = ScriptedModel("Fine.")
    with pytest.raises(errors.BadRequestError):
        collect_events(model, *history)
    assert (
        collect_events(model, USER, CALLS, build_results("b", "a"), USER)[-1].message.text
        == "Fine."
    )


def test_forced_unknown_tool_raises_bad_request_error():
    with pytest.raises(errors.BadRequestError, match="nope"):
        collect_events(ScriptedModel("x"), tool_choice=NamedTool("nope"))


@pytest.mark.parametrize(
    ("turn", "error"),
    [
        (faults.status(429), errors.RateLimitError),
        (faults.status(529), errors.ServerError),
        (faults.drop(), errors.NetworkError),
        (faults.cut("Some text."), errors.BrokenReplyError),
        (KeyError("mine"), KeyError),
        (faults.raw({}), ScriptError),
        (4221, ScriptError),
    ],
)
@pytest.mark.parametrize("stream", [False, True])
def test_fault_raises_matching_model_error(turn, error, stream):
    with pytest.raises(error):
        collect_events(ScriptedModel(turn), stream=stream)


def test_exhausted_script_error_includes_last_message():
    with pytest.raises(ScriptError, match=r"request 1 exceeds its 0 turn.*Go\."):
        collect_events(ScriptedModel())


def test_replay_journal_reproduces_messages(tmp_path):
    journal = tmp_path / "run.jsonl"
    model = ScriptedModel(call("add", a=1, b=2), "Three.")
    first_result = Agent(model, [add]).run("Add.", journal=journal)
    assert Agent(replay(journal), [add]).run("Add.").messages == first_result.messages
