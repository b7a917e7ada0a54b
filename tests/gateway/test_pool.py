"""Models with several deployments: selection, failover, cooldowns and signatures."""

import json
from collections import Counter

import pytest
from gateway.helpers import (
    PROVIDER_KEY,
    append_tool_results,
    build_request_body,
    get_error,
    parametrize_stream,
    parse_with_sdk,
    wait_until,
)

from toolwire.conversation import Call, Message, Origin, Reasoning, Reply
from toolwire.errors import UsageError
from toolwire.testing import ScriptedServer, faults


@pytest.fixture
def start_pool(start_gateway_with_config, stack, monkeypatch):
    """Serve the model "chat" from east and west. Each replies with its item of `gateway.turns`."""
    monkeypatch.setenv("WEST_KEY", "sk-of-the-west")

    def start_pool(weight=1, dialect="chat", model=""):
        turns = {"east": "east", "west": "west"}
        upstreams = {
            name: stack.enter_context(ScriptedServer(lambda _, name=name: turns[name], repeat=True))
            for name in turns
        }
        text = f"""ledger = "ledger.sqlite3"
            [models.chat]
            price = {{input = 1, output = 2}}
            deployments = [
                {{provider = "east", weight = {weight}}},
                {{provider = "west", name = "west-model", api_key_env = "WEST_KEY"}},
            ]
            {model}
        """
        for name, upstream in upstreams.items():
            text += f"""[providers.{name}]
                dialect = "{dialect}"
                base_url = "{upstream.base_url(dialect)}"
                api_key_env = "PROVIDER_KEY"
            """
        gateway = start_gateway_with_config(text)
        gateway.turns, gateway.upstreams = turns, upstreams
        return gateway

    return start_pool


def fetch_reply_text(gateway, text="Hi", **fields):
    return parse_with_sdk("chat", gateway.send_prompt(text=text, **fields)).text


def find_prompt(gateway, deployment):
    """Return a prompt that is routed to `deployment`."""
    return next(str(n) for n in range(100) if fetch_reply_text(gateway, str(n)) == deployment)


def test_pool_distributes_conversations_by_weight(start_pool):
    gateway = start_pool(weight=3)
    counts = Counter(fetch_reply_text(gateway, str(n)) for n in range(200))
    assert 130 < counts["east"] < 170


def test_conversation_keeps_deployment_across_turns_and_gateways(start_pool):
    gateway = start_pool()
    first_replies = [fetch_reply_text(gateway, str(n)) for n in range(12)]
    gateway = start_pool()
    for n, expected in enumerate(first_replies):
        turns = [("system", f"At {n}"), ("user", str(n)), ("assistant", "Yes"), ("user", "More")]
        messages = [{"role": role, "content": content} for role, content in turns]
        assert fetch_reply_text(gateway, messages=messages) == expected
    assert set(first_replies) == {"east", "west"}


@parametrize_stream
@pytest.mark.parametrize(
    "failure", [faults.status(429), faults.status(503), faults.status(401), faults.drop()]
)
def test_failing_deployment_is_replaced_and_cools_down(start_pool, failure, stream):
    gateway = start_pool()
    prompt = find_prompt(gateway, "east")
    gateway.turns["east"] = failure
    assert fetch_reply_text(gateway, prompt, stream=stream) == "west"
    request_count = len(gateway.upstreams["east"].requests)
    assert fetch_reply_text(gateway, prompt, stream=stream) == "west"
    assert len(gateway.upstreams["east"].requests) == request_count


def test_conversation_returns_after_retry_after(start_pool):
    gateway = start_pool(model="cooldown = 3600")
    prompt = find_prompt(gateway, "east")
    gateway.turns["east"] = faults.status(429, headers={"retry-after-ms": "200"})
    assert fetch_reply_text(gateway, prompt) == "west"
    gateway.turns["east"] = "east"
    assert wait_until(lambda: fetch_reply_text(gateway, prompt) == "east")


def test_all_deployments_rate_limited_returns_shortest_retry_after(start_pool):
    gateway = start_pool()
    for name, seconds in (("east", "600"), ("west", "300")):
        gateway.turns[name] = faults.status(429, headers={"retry-after": seconds})
    for _ in range(2):
        response = gateway.send_prompt()
        assert (response.status_code, 250 < int(response.headers["retry-after"]) <= 300) == (
            429,
            True,
        )
    assert [len(upstream.requests) for upstream in gateway.upstreams.values()] == [1, 1]


def test_deployments_in_default_cooldown_are_last_resort(start_pool):
    gateway = start_pool()
    gateway.turns.update(east=faults.status(500), west=faults.status(500))
    assert gateway.send_prompt().status_code == 500
    gateway.turns["west"] = "west"
    assert fetch_reply_text(gateway) == "west"


def test_failover_under_spend_cap_reuses_hold(start_pool):
    gateway = start_pool(model='[keys.team]\nkey_env = "TEAM_KEY"\nmonthly_cap = 0.3')
    prompt = find_prompt(gateway, "east")
    gateway.turns["east"] = faults.status(429)
    assert fetch_reply_text(gateway, prompt, max_tokens=100_000) == "west"


def test_bad_request_is_sent_to_one_deployment(start_pool):
    gateway = start_pool()
    gateway.turns.update(east=faults.status(400, "No"), west=faults.status(400, "No"))
    assert get_error(gateway.send_prompt()) == (400, "No")
    assert sum(len(upstream.requests) for upstream in gateway.upstreams.values()) == 1


def test_deployment_receives_its_own_key_and_name(start_pool):
    gateway = start_pool()
    for name, key, model in (
        ("east", PROVIDER_KEY, "chat"),
        ("west", "sk-of-the-west", "west-model"),
    ):
        find_prompt(gateway, name)
        request = gateway.upstreams[name].requests[-1]
        assert (request.headers["authorization"], request.body["model"]) == (f"Bearer {key}", model)


@parametrize_stream
@pytest.mark.parametrize(
    ("dialect", "field"), [("messages", "signature"), ("responses", "encrypted_content")]
)
@pytest.mark.parametrize(("signer", "other"), [("east", "west"), ("west", "east")])
def test_signature_returns_only_to_its_provider(start_pool, signer, other, dialect, field, stream):
    gateway = start_pool(dialect=dialect)
    body = build_request_body(dialect, "chat", find_prompt(gateway, signer), "add", stream=stream)
    parts = [Reasoning("Hmm", {field: "SIGNED"}), Call("call_1", "add", "{}")]
    gateway.turns[signer] = Reply(Message("assistant", parts, Origin(dialect)), stop="calls")
    body = append_tool_results(dialect, body, gateway.post(dialect, body))
    gateway.turns[signer] = faults.status(500)
    assert parse_with_sdk(dialect, gateway.post(dialect, body)).text == other
    assert '"SIGNED"' in json.dumps(gateway.upstreams[signer].requests[-1].body)
    assert "SIGNED" not in json.dumps(gateway.upstreams[other].requests[-1].body)


def test_model_rules_change_upstream_request(start_gateway):
    gateway = start_gateway("Hi", model='rules = {rejected_fields = ["temperature"]}')
    assert gateway.send_prompt(temperature=0.5).is_success
    assert "temperature" not in gateway.upstream_requests[0].body


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ("", "needs the setting `provider`"),
        ('provider = "ollama"\ndeployments = [{provider = "ollama"}]', "both set"),
        ('deployments = [{provider = "olama"}]', 'Did you mean "ollama"'),
        ('deployments = [{provider = "ollama", weight = 0}]', "deployments.0.weight"),
        ('deployments = [{provider = "ollama", wieght = 2}]', 'Did you mean "weight"'),
        ('deployments = [{provider = "ollama"}, {provider = "ollama"}]', "listed twice"),
        ('deployments = [{provider = "ollama", api_key_env = "UNSET_KEY"}]', "UNSET_KEY"),
        ('provider = "ollama"\nrules = {force_tools = false}', "models.a: .*force_tools"),
    ],
)
def test_invalid_model_settings_name_the_cause(start_gateway_with_config, settings, expected):
    with pytest.raises(UsageError, match=expected):
        start_gateway_with_config(f'ledger = "ledger.sqlite3"\n[models.a]\n{settings}')


@pytest.mark.parametrize("first_deployment", ["east", "west"])
@pytest.mark.parametrize(
    ("east", "west", "expected"),
    [
        (faults.status(401), faults.status(500), (500, False)),
        (faults.status(404), faults.status(429, headers={"retry-after": "30"}), (429, True)),
        (faults.status(401), faults.status(429, headers={"retry-after": "30"}), (429, True)),
        (faults.status(429, headers={"retry-after": "600"}), faults.status(500), (500, False)),
    ],
)
def test_all_deployments_failing_returns_soonest_retryable_error(
    start_pool, first_deployment, east, west, expected
):
    gateway = start_pool()
    prompt = find_prompt(gateway, first_deployment)
    gateway.turns.update(east=east, west=west)
    for _ in range(2):
        response = gateway.send_prompt(text=prompt)
        assert (response.status_code, "retry-after" in response.headers) == expected
        assert "x-should-retry" not in response.headers
