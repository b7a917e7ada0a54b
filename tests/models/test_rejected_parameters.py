"""The retry without an optional parameter that a provider rejects."""

import pytest

from toolwire import Agent, errors
from toolwire.models.rejected_parameters import RejectedParameters, Rejection
from toolwire.testing import ScriptedServer, faults


def create_rejection(message, status=400, **fields):
    return faults.raw({"error": {"message": message, **fields}}, status=status)


def reject_parameter(name, code="unsupported_parameter"):
    return create_rejection(f"'{name}' is not supported with this model.", param=name, code=code)


@pytest.mark.parametrize(
    "fault",
    [
        reject_parameter("seed"),
        reject_parameter("seed", "unsupported_value"),
        create_rejection("Unknown parameter: 'seed'."),
        create_rejection("Unrecognized request argument supplied: seed"),
        create_rejection("seed: Extra inputs are not permitted"),
        create_rejection("`seed` is deprecated for this model."),
        create_rejection("property 'seed' is unsupported"),
        create_rejection("Argument not supported on this model: seed"),
        create_rejection("Extra inputs are not permitted, field: 'seed', value: 1"),
        create_rejection("Malformed input request: #: extraneous key [seed] is not permitted"),
        create_rejection("invalid seed: only 0 is allowed for this model"),
        create_rejection("seed is not enabled for this model"),
        create_rejection("Parameter 'seed' is not allowed"),
        create_rejection("Unsupported parameter(s): `seed`"),
        create_rejection("Additional properties are not allowed ('seed' was unexpected)"),
        create_rejection("Unrecognized key(s) in object: 'seed'"),
        create_rejection("bedrock does not support parameters: ['other', 'seed'], for model=x"),
        create_rejection("unknown field `seed`, expected one of `model`, `temperature`"),
        create_rejection("Model grok-4 does not support parameter seed."),
        create_rejection("[{'type': 'extra_forbidden', 'loc': ('body', 'seed'), 'msg': 'x'}]"),
        faults.raw([{"error": {"message": 'Unknown name "seed": Cannot find field.'}}], status=400),
        faults.raw(
            {"message": {"detail": [{"type": "extra_forbidden", "loc": ["body", "seed"]}]}},
            status=422,
        ),
    ],
)
def test_rejected_parameter_is_dropped_reported_and_remembered(fault):
    with ScriptedServer(fault, "First", "Second") as server:
        agent = Agent(server.model(max_retries=0), temperature=0.5, extra={"seed": 1})
        results = [agent.run("Hi"), agent.run("Hi")]
    assert ["seed" in request.body for request in server.requests] == [True, False, False]
    assert server.requests[-1].body["temperature"] == 0.5
    assert [[loss.name for loss in result.losses] for result in results] == [["seed"], ["seed"]]


def test_two_rejected_parameters_are_both_dropped(run_agent, dialect):
    with ScriptedServer(reject_parameter("temperature"), reject_parameter("top_p"), "Hi") as server:
        result = run_agent(Agent(server.model(dialect), temperature=0.5, extra={"top_p": 1}), "Hi")
    assert {loss.name for loss in result.losses} == {"temperature", "top_p"}


@pytest.mark.parametrize(
    ("extra", "fault"),
    [
        ({"stop": ["x"]}, reject_parameter("stop")),
        ({"response_format": {"type": "json_object"}}, reject_parameter("response_format")),
        ({"max_tokens": 5}, reject_parameter("max_tokens")),
        ({"guided_regex": "a+"}, reject_parameter("guided_regex")),
        ({"parallel_tool_calls": False}, reject_parameter("parallel_tool_calls")),
        ({"store": False}, reject_parameter("store", "unsupported_value")),
        ({}, reject_parameter("messages")),
        ({}, reject_parameter("seed")),
        ({"seed": 1}, create_rejection("messages.0.seed: Extra inputs are not permitted")),
        ({"seed": 1}, create_rejection("Unknown name \"seed\" at 'tools[0]': Cannot find field.")),
        ({"seed": -1}, create_rejection("Invalid 'seed': below the minimum.", param="seed")),
    ],
)
def test_rejection_of_required_or_other_field_is_raised(extra, fault):
    with ScriptedServer(fault) as server, pytest.raises(errors.BadRequestError):
        Agent(server.model(), extra=extra).run("Hi")
    assert len(server.requests) == 1


def test_rejection_is_not_remembered_if_retry_fails():
    with ScriptedServer(reject_parameter("seed"), reject_parameter("seed"), "Hi") as server:
        agent = Agent(server.model(), extra={"seed": 1})
        with pytest.raises(errors.BadRequestError):
            agent.run("Hi")
        agent.run("Hi")
    assert ["seed" in request.body for request in server.requests] == [True, False, True]


def test_rejected_nested_value_keeps_siblings_and_other_values():
    fault = reject_parameter("reasoning.effort", "unsupported_value")
    with ScriptedServer(fault, "Hi", "Hi", "Hi") as server:
        model = server.model("responses")
        for effort in ("max", "low", "max"):
            Agent(model, extra={"reasoning": {"effort": effort, "summary": "auto"}}).run("Hi")
    sent = [request.body["reasoning"] for request in server.requests]
    assert [fields.get("effort") for fields in sent] == ["max", None, "low", None]
    assert all(fields["summary"] == "auto" for fields in sent)


def test_rejected_max_tokens_is_renamed_if_error_names_replacement():
    message = "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."
    with ScriptedServer(create_rejection(message), "Hi") as server:
        Agent(server.model(), max_tokens=50).run("Hi")
    body = server.requests[1].body
    assert (body.get("max_tokens"), body["max_completion_tokens"]) == (None, 50)


def test_rejected_thinking_capability_drops_reasoning_effort():
    with ScriptedServer(create_rejection('"phi4" does not support thinking'), "Hi") as server:
        result = Agent(server.model(), reasoning="high").run("Hi")
    assert [loss.name for loss in result.losses] == ["reasoning_effort"]


def test_add_rejections_beyond_limit_evicts_oldest():
    rejected = RejectedParameters()
    rejected.add_rejections(Rejection("service_tier", index) for index in range(100))
    assert [rejection.value_hash for rejection in rejected.rejections] == list(range(36, 100))
