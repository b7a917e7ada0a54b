"""The gateway's retry without a rejected parameter, and its internal streaming."""

from gateway.helpers import parametrize_stream, parametrize_target, parse_with_sdk

from toolwire.testing import call, faults


@parametrize_target
@parametrize_stream
def test_rejected_parameter_is_dropped_and_named_in_header(start_gateway, target, stream):
    error = {"message": "`temperature` is deprecated for this model."}
    gateway = start_gateway(faults.raw({"error": error}, status=400), "First", "Second")
    for _ in range(2):
        response = gateway.send_prompt("chat", target, temperature=0.5, stream=stream)
        assert response.status_code == 200
        assert "temperature" in response.headers["x-toolwire-losses"]
    sent = ["temperature" in request.body for request in gateway.upstream_requests]
    assert sent == [True, False, False]


@parametrize_target
def test_large_token_limit_streams_upstream_and_returns_same_reply(start_gateway, target):
    gateway = start_gateway(["Adding.", call("add", a=1, b=2)], repeat=True)
    field = "max_output_tokens" if target == "responses" else "max_tokens"
    responses = [
        gateway.send_prompt(target, target, tool="add", **{field: limit})
        for limit in (100, 100_000)
    ]
    assert [request.body.get("stream") for request in gateway.upstream_requests] == [None, True]
    assert responses[1].headers["content-type"] == "application/json"
    assert responses[0].json().keys() == responses[1].json().keys()
    assert "Adding." in str(parse_with_sdk(target, responses[1]))
