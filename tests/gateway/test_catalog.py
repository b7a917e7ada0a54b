"""The model catalog, token counting, metrics and mounting."""

import json

import pytest
from gateway.helpers import KEY, GatewayClient, build_request_body, get_error, parse_with_sdk
from starlette.applications import Starlette
from starlette.routing import Mount
from starlette.testclient import TestClient

from toolwire.cli import main
from toolwire.testing import ScriptedServer, call, faults, server

LIMITS = "max_input_tokens = 64000\nmax_output_tokens = 50"
COUNT_TOKENS_PATH = "/v1/messages/count_tokens"


def test_catalog_is_readable_by_both_sdks(start_gateway):
    gateway = start_gateway(
        model=LIMITS, extra_tables='[models."a/b-4.1"]\nprovider = "chat"\ntools = false'
    )
    models = {model.id: model for model in gateway.create_openai_client().models.list()}
    assert list(models) == ["chat", "messages", "responses", "a/b-4.1"]
    assert (models["chat"].context_length, models["chat"].max_output_tokens) == (64000, 50)
    assert (models["chat"].price["output"], models["a/b-4.1"].price) == ("2", None)
    assert gateway.create_openai_client().models.retrieve("a/b-4.1").capabilities["tools"] is False
    first, *others = gateway.create_anthropic_client().models.list()
    assert (first.type, first.max_input_tokens, len(others)) == ("model", 64000, 3)


def test_models_command_without_keys_prints_catalog(start_gateway, config, capsys, monkeypatch):
    expected = start_gateway(model=LIMITS).get("/v1/models").json()
    monkeypatch.delenv("PROVIDER_KEY")
    monkeypatch.delenv("TEAM_KEY")
    assert main(["models", "--config", str(config)]) == 0
    row = capsys.readouterr().out.splitlines()[1]
    assert row.split() == ["chat", "chat", "yes", "64,000", "50", "1", "2"]
    assert main(["models", "--config", str(config), "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == expected


def test_tools_for_model_without_tool_support_return_400(start_gateway, dialect):
    gateway = start_gateway("Hi", model="tools = false")
    status, message = get_error(gateway.send_prompt(dialect, "chat", tool="add"))
    assert (status, "does not support tools" in message) == (400, True)
    assert gateway.send_prompt(dialect, "chat").is_success


def test_max_tokens_above_model_limit_is_lowered(start_gateway):
    gateway = start_gateway("Hi", model=LIMITS)
    assert gateway.send_prompt("messages", "messages").headers["x-toolwire-losses"] == "max_tokens"
    assert gateway.upstream_requests[0].body["max_tokens"] == 50


def test_unknown_model_error_suggests_closest_name(start_gateway, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-not-on-offer")
    gateway = start_gateway()
    assert get_error(gateway.send_prompt(model="mesages")) == (
        404,
        'The model "mesages" is not served here. Did you mean "messages"?',
    )
    assert gateway.get("/v1/models/openai:gpt-5").status_code == 404


def test_config_without_models_serves_presets_with_keys(
    start_gateway_with_config, stack, monkeypatch
):
    upstream = stack.enter_context(ScriptedServer("Hi"))
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-for-anthropic")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", upstream.base_url("messages"))
    gateway = start_gateway_with_config("strict = false")
    assert [model.id for model in gateway.create_openai_client().models.list()] == ["local"]
    assert (
        parse_with_sdk("chat", gateway.send_prompt(model="anthropic:claude-sonnet-4-5")).text
        == "Hi"
    )
    assert upstream.requests[0].headers["x-api-key"] == "sk-for-anthropic"
    assert gateway.get("/v1/models/anthropic:claude-sonnet-4-5").json()["price"]["output"] == "15"
    assert "GROQ_API_KEY" in get_error(gateway.get("/v1/models/groq:any"))[1]
    assert gateway.send_prompt(model="local:some/repository").status_code == 404


@pytest.mark.parametrize(("calls", "expected"), [(True, (True, False)), (False, (False, False))])
def test_catalog_with_probe_report_uses_its_capabilities(start_gateway, config, calls, expected):
    def create_turn(request):
        should_call = calls and request.tools and request.messages[-1].role == "user"
        return call(request.tools[0].name, city="Dhaka") if should_call else "Hello"

    with ScriptedServer(create_turn, repeat=True, forcing="refuse") as probed_server:
        report_path = str(config.with_name("probe.json"))
        assert (
            main(["probe", "any", "--base-url", probed_server.base_url(), "-o", report_path]) == 0
        )
    capabilities = (
        start_gateway(model='probe = "probe.json"').get("/v1/models/chat").json()["capabilities"]
    )
    assert (capabilities["tools"], capabilities["forced_tools"]) == expected


def test_count_tokens_with_messages_upstream_returns_provider_count(start_gateway, monkeypatch):
    monkeypatch.setitem(server._PATHS, COUNT_TOKENS_PATH, "chat")
    gateway = start_gateway(faults.raw({"input_tokens": 77}), faults.status(429, "Slow down"))
    request = {"model": "messages", "messages": [{"role": "user", "content": "Hi"}]}
    assert gateway.create_anthropic_client().messages.count_tokens(**request).to_dict() == {
        "input_tokens": 77
    }
    assert gateway.upstream_requests[0].body == request | {"model": "upstream-messages"}
    assert get_error(gateway.post(COUNT_TOKENS_PATH, request)) == (429, "Slow down")
    assert [row["cost"] for row in gateway.wait_for_records(2)] == [0, 0]


def test_count_tokens_without_provider_endpoint_returns_estimate(start_gateway, dialect):
    request = {"model": dialect, "messages": [{"role": "user", "content": "word " * 800}]}
    token_count = start_gateway().create_anthropic_client().messages.count_tokens(**request)
    assert token_count.estimated
    assert 800 < token_count.input_tokens < 1200


def test_metrics_report_requests_tokens_and_cost(start_gateway):
    gateway = start_gateway("Hi", faults.status(500))
    for model in ("chat", "chat", 'made up"\n'):
        gateway.send_prompt(model=model)
    text = gateway.get("/metrics").text
    lines = [line.rsplit(" ", 1) for line in text.splitlines() if line[0] != "#"]
    samples = {name: float(value) for name, value in lines}
    assert samples['toolwire_requests_total{model="chat",outcome="ok"}'] == 1
    assert samples['toolwire_requests_total{model="chat",outcome="failed"}'] == 1
    assert samples['toolwire_requests_total{model="",outcome="refused"}'] == 1
    assert samples['toolwire_tokens_total{kind="input",model="chat"}'] == 10
    assert samples['toolwire_cost_dollars_total{model="chat"}'] == 12e-6
    assert samples['toolwire_request_duration_seconds_bucket{le="+Inf",model="chat"}'] == 2


def test_gateway_mounted_in_another_app_serves_requests(start_gateway, shared_server, config):
    start_gateway("Hi", repeat=True)
    shared_server.app = Starlette(routes=[Mount("/ai", shared_server.app)])
    mounted = GatewayClient(f"{shared_server.url}/ai", config)
    assert (
        parse_with_sdk("messages", mounted.send_prompt("messages", "chat", stream=True)).text
        == "Hi"
    )
    assert mounted.get("/health").is_success
    # A test client starts a new event loop for each request.
    client = TestClient(shared_server.app, headers={"x-api-key": KEY})
    for stream in (False, True):
        body = build_request_body("messages", "chat", stream=stream)
        assert parse_with_sdk("messages", client.post("/ai/v1/messages", json=body)).text == "Hi"
    assert [row["outcome"] for row in mounted.wait_for_records(3)] == ["ok"] * 3


@pytest.mark.parametrize(
    ("name", "expected"), [("claude-opus-4-6", True), ("claude-haiku-4-5", True), ("other", False)]
)
def test_anthropic_capabilities_have_every_sdk_field(start_gateway, name, expected):
    gateway = start_gateway(extra_tables=f'[models.a]\nprovider = "messages"\nname = "{name}"')
    model = gateway.create_anthropic_client().models.retrieve("a")
    assert model.capabilities.thinking.supported is expected
    assert type(model).model_validate(model.to_dict()).capabilities.batch.supported is False
