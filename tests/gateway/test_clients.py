"""Real clients, unmodified, over every pair of dialects."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import anthropic
import pytest
from gateway.clients import anthropic_call, openai_loop
from gateway.clients.launcher import find_node_modules, run_client
from gateway.helpers import KEY, SCHEMA, parametrize_stream, parametrize_target, run_serve_command

from toolwire.conversation import Reasoning
from toolwire.testing import call

pytestmark = pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")
PROGRAMS = Path(__file__).with_name("clients")
ANSWER = "মোট 3, 70, 500"


def create_addition_turn(request):
    """Return two parallel calls, then a third, then an answer with the results in call order."""
    assert [tool.name for tool in request.tools] == ["add"]
    assert any(message.text == "Add them." for message in request.messages)
    results = {x.call_id: x.text for message in request.messages for x in message.results}
    ordered_results = [
        results[tool_call.id] for message in request.messages for tool_call in message.calls
    ]
    if not ordered_results:
        return ["Adding.", call("add", a=1, b=2), call("add", a=30, b=40)]
    return (
        call("add", a=200, b=300)
        if len(ordered_results) == 2
        else f"মোট {', '.join(ordered_results)}"
    )


def add_arguments(arguments):
    return str(sum(json.loads(arguments).values()))


@parametrize_target
def test_openai_sdk_chat_stream_completes_parallel_tool_loop(start_gateway, target):
    client = start_gateway(create_addition_turn, repeat=True).create_openai_client()
    tools = [{"type": "function", "function": {"name": "add", "parameters": SCHEMA}}]
    history = [{"role": "user", "content": "Add them."}]
    for _ in range(3):
        with client.chat.completions.stream(model=target, messages=history, tools=tools) as events:
            output = events.get_final_completion().choices[0].message
        history.append(output)
        history += [
            {"role": "tool", "tool_call_id": x.id, "content": add_arguments(x.function.arguments)}
            for x in output.tool_calls or ()
        ]
    assert output.content == ANSWER


@parametrize_target
def test_openai_sdk_responses_stream_completes_parallel_tool_loop(start_gateway, target):
    client = start_gateway(create_addition_turn, repeat=True).create_openai_client()
    tools = [{"type": "function", "name": "add", "parameters": SCHEMA}]
    history = [{"role": "user", "content": "Add them."}]
    for _ in range(3):
        with client.responses.stream(model=target, input=history, tools=tools) as events:
            response = events.get_final_response()
        history += response.output
        history += [
            {
                "type": "function_call_output",
                "call_id": x.call_id,
                "output": add_arguments(x.arguments),
            }
            for x in response.output
            if x.type == "function_call"
        ]
    assert response.output_text == ANSWER


@parametrize_target
@parametrize_stream
def test_anthropic_tool_runner_preserves_history(start_gateway, target, stream):
    @anthropic.beta_tool
    def add(a: int, b: int) -> str:
        """Add two numbers."""
        return str(a + b)

    gateway = start_gateway(create_addition_turn, repeat=True, top_level="strict = true")
    initial_messages = [{"role": "user", "content": "Add them."}]
    runner = gateway.create_anthropic_client().beta.messages.tool_runner(
        model=target, max_tokens=100, tools=[add], messages=initial_messages, stream=stream
    )
    assert runner.until_done().content[0].text == ANSWER
    assert len(gateway.upstream_requests) == 3
    assert not any("thread" in sent.body for sent in gateway.upstream_requests)


@pytest.mark.parametrize(
    ("client", "program", "loop_count"),
    [
        ("node", "sdks.cjs", 9),
        ("pydantic-ai", "with_pydantic_ai.py", 9),
        ("openai-agents", "with_openai_agents.py", 6),
    ],
)
def test_third_party_clients_complete_parallel_tool_loop_on_every_route(
    start_gateway, client, program, loop_count
):
    client_directory = Path(os.environ.get("TOOLWIRE_TEST_CLIENTS", "unset")) / client
    runner = shutil.which("node") if client == "node" else client_directory / "bin" / "python"
    if not (runner and (client_directory / "installed").exists()):
        pytest.skip(f"needs {client}, which `. .ci/gateway-setup` installs")
    gateway = start_gateway(create_addition_turn, repeat=True)
    settings = {"NODE_PATH": str(client_directory / "node_modules"), "PYDANTIC_AI_NO_BANNER": "1"}
    process = subprocess.run(
        [runner, PROGRAMS / program, gateway.url, KEY],
        env=os.environ | settings | {"PYTHONUTF8": "1"},
        capture_output=True,
        encoding="utf-8",
        timeout=180,
    )
    assert process.stdout.splitlines() == [ANSWER] * loop_count, process.stderr
    assert all(sent.body["stream"] for sent in gateway.upstream_requests)


@parametrize_target
@pytest.mark.parametrize("provider_options", [{}, {"store": False}], ids=["default", "stateless"])
def test_ai_sdk_default_provider_completes_parallel_tool_loop(
    start_gateway, tmp_path, target, provider_options
):
    modules = find_node_modules("ai-sdk")
    gateway = start_gateway(create_addition_turn, repeat=True)
    arguments = [PROGRAMS / "ai_sdk.cjs", gateway.url, KEY, target, json.dumps(provider_options)]
    process = run_client(["node", *arguments], tmp_path, NODE_PATH=str(modules))
    assert process.stdout.splitlines() == [ANSWER] * 2, process.stderr
    assert len(gateway.upstream_requests) == 6


def format_last_result(request):
    return f"It is {request.messages[-1].results[-1].text}."


@parametrize_target
def test_manual_openai_loop_returns_final_answer(start_gateway, target):
    time_calls = [call("get_current_time", timezone=x) for x in ("Asia/Dhaka", "Europe/London")]
    gateway = start_gateway([*time_calls, call("add", a=1250.5, b=349.5)], format_last_result)
    history = openai_loop.run_conversation(gateway.url, KEY, target)
    assert "+06:00" in history[2]["content"]
    assert history[-1]["content"] == 'It is {"result": 1600.0}.'


@parametrize_target
def test_manual_anthropic_call_returns_answer_in_first_block(start_gateway, target):
    signatures = {
        "chat": {"fields": ["reasoning_content"]},
        "responses": {"encrypted_content": "c2ln"},
    }
    reasoning = [Reasoning("It needs adding.", signatures[target])] if target in signatures else []
    gateway = start_gateway(
        [*reasoning, call("add", a=1250.5, b=349.5)],
        lambda request: [*reasoning, format_last_result(request)],
    )
    assert anthropic_call.get_answer(gateway.url, KEY, target) == "It is 1600.0."


@pytest.mark.skipif(
    not os.environ.get("TOOLWIRE_TEST_DEMO"), reason="set TOOLWIRE_TEST_DEMO to run the local model"
)
def test_example_clients_without_config_run_on_local_model(config):
    with run_serve_command(config) as gateway:
        assert re.search("1,?600", anthropic_call.get_answer(gateway.url, "any", "local"))
        history = openai_loop.run_conversation(gateway.url, "any", "local")
        with gateway.create_openai_client().responses.stream(
            model="local", input="Say hello."
        ) as events:
            assert events.get_final_response().output_text
    assert any(message["role"] == "tool" for message in history)
    assert history[-1]["content"]
