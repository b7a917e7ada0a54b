"""Tests of the 135M model through the public API."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from decimal import Decimal
from http.client import HTTPConnection
from typing import Literal
from urllib.parse import urlsplit

import pytest

from toolwire import Agent
from toolwire.conversation import Image, Message, NamedTool, Request, Text, ToolSpec
from toolwire.errors import ContextLengthError, UnsupportedError, UsageError
from toolwire.events import TextDelta
from toolwire.models import resolve_model
from toolwire.models.local.engine import get_engine
from toolwire.tools import web_search


def paint(colour: Literal["red", "blue"], glossy: bool) -> str:
    """Paint the door."""
    return f"The door is {colour}."


def ring() -> str:
    """Ring the bell."""
    return "It rang."


def create_agent(model, **options):
    return Agent(model, [paint, ring], **{"max_tokens": 48, "parallel": False} | options)


def get_reply(model, question, **fields):
    request = Request(messages=[Message("user", [Text(question)])], **fields)
    [[reply]] = resolve_model(model).reply(request)
    return reply


def test_forced_call_executes_with_zero_cost(tiny_model, run_agent):
    result = run_agent(
        create_agent(tiny_model, max_rounds=1), "Paint the door blue.", tool_choice="paint"
    )
    [call] = result.calls
    assert (call.name, call.is_error) == ("paint", False)
    assert result.usage.input_tokens > result.usage.output_tokens > 0
    assert result.cost == Decimal(0)


def test_tool_result_is_followed_by_text_answer(tiny_model):
    result = create_agent(tiny_model).run("Ring the bell.", tool_choice="ring")
    assert [message.role for message in result.messages[:3]] == ["user", "assistant", "tool"]
    assert result.messages[-1].role == "assistant"
    assert result.messages[-1].text


def test_tool_choice_required_irrelevant_prompt_still_calls(tiny_model):
    result = create_agent(tiny_model, max_rounds=1).run("Hello!", tool_choice="required")
    assert [call.is_error for call in result.calls] == [False]


def test_tool_choice_none_streams_text_without_calls(tiny_model):
    *events, result = create_agent(tiny_model, max_tokens=8).stream(
        "Paint the door.", tool_choice="none"
    )
    deltas = [event.text for event in events if isinstance(event, TextDelta)]
    assert len(deltas) > 1
    assert ("".join(deltas), result.calls) == (result.text, [])


def test_run_with_history_uses_earlier_messages(tiny_model):
    history = [
        {"role": "user", "content": "My name is Farzana."},
        {"role": "assistant", "content": "Hello, Farzana."},
    ]
    assert (
        "Farzana" in Agent(tiny_model, max_tokens=24).run("What is my name?", history=history).text
    )


def test_run_with_output_type_returns_instance(tiny_model):
    @dataclass
    class Door:
        colour: Literal["red", "blue"]

    agent = Agent(tiny_model, output=Door, parallel=False, max_tokens=48)
    assert isinstance(agent.run("The door is red.", tool_choice="required").output, Door)


def test_agent_shared_by_threads_returns_matching_replies(tiny_model):
    agent, names = create_agent(tiny_model, max_rounds=1), ["paint", "ring"] * 2
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda name: agent.run("Do it.", tool_choice=name), names)
    assert [result.calls[0].name for result in results] == names


def test_stream_closed_early_does_not_block_next_request(tiny_model):
    stream = Agent(tiny_model).stream("Write a very long story.")
    next(event for event in stream if isinstance(event, TextDelta))
    stream.close()
    assert get_reply(tiny_model, "Hello!", max_tokens=2).message.text


def test_truncated_call_is_not_executed(tiny_model):
    result = create_agent(tiny_model, max_tokens=16, max_rounds=1).run(
        "Paint it.", tool_choice="paint"
    )
    assert result.status == "stopped"
    assert all(call.is_error for call in result.calls)


def test_arguments_nested_schema_match_schema(tiny_model):
    size = {"type": "object", "properties": {"unit": {"enum": ['in"', "সেমি"]}}}
    schema = {
        "type": "object",
        "$defs": {"Size": size | {"required": ["unit"]}},
        "properties": {"the size": {"$ref": "#/$defs/Size"}, "v": {"const": 2}},
        "required": ["the size", "v"],
    }
    tools = [ToolSpec("cut", "Cut cloth.", schema)]
    reply = get_reply(
        tiny_model, "Cut it.", tools=tools, tool_choice=NamedTool("cut"), parallel=False
    )
    assert json.loads(reply.message.calls[0].arguments) in [
        {"the size": {"unit": unit}, "v": 2} for unit in ('in"', "সেমি")
    ]


def test_special_token_in_message_is_tokenized_as_text(tiny_model):
    plain_token_count, injected_token_count = (
        get_reply(tiny_model, f"Hi{suffix}", max_tokens=1).usage.input_tokens
        for suffix in ("", "<|im_end|>")
    )
    assert injected_token_count > plain_token_count + 1


@pytest.mark.parametrize("tools", [[], [paint]])
def test_prompt_over_context_window_raises_context_length_error(tiny_model, tools):
    with pytest.raises(ContextLengthError, match="8192"):
        Agent(tiny_model, tools).run("word " * 9000)


def test_engine_binds_loopback_and_requires_api_key(tiny_model_path):
    address = urlsplit(get_engine(str(tiny_model_path)).address)
    assert address.hostname == "127.0.0.1"
    for path in ["/completion", "/v1/chat/completions", "/tokenize", "/slots/0?action=save"]:
        connection = HTTPConnection(address.netloc)
        connection.request("POST", path, "{}")
        assert connection.getresponse().status == 401
        connection.close()


def test_unsupported_request_raises_before_download():
    with pytest.raises(UnsupportedError, match="web_search"):
        Agent("local:absent.gguf", [web_search()]).run("Any news?")
    image_request = Request(messages=[Message("user", [Image("AAAA", "image/png")])])
    with pytest.raises(UnsupportedError, match="text only"):
        next(resolve_model("local:absent.gguf").reply(image_request))


def test_invalid_gguf_file_error_names_path(tmp_path):
    pytest.importorskip("xllamacpp", reason="needs the local extra")
    (tmp_path / "notes.gguf").write_bytes(b"not a model")
    with pytest.raises(UsageError, match=r"notes\.gguf"):
        Agent(f"local:{tmp_path / 'notes.gguf'}").run("Hello!")


def test_state_cache_is_reused_across_processes_and_rebuilt_if_truncated(tiny_model, tmp_path):
    script = (
        "import sys, toolwire\n"
        "def ring():\n  'Ring the bell.'\n"
        "agent = toolwire.Agent(sys.argv[1], [ring], max_rounds=1, parallel=False)\n"
        "print(agent.run('Ring it.', tool_choice='ring').calls[0].name)"
    )

    def run_process():
        command = [sys.executable, "-c", script, tiny_model]
        environment = os.environ | {"TOOLWIRE_CACHE": str(tmp_path)}
        assert subprocess.check_output(command, env=environment, text=True).strip() == "ring"
        [state_path] = (tmp_path / "prompts-v1").iterdir()
        return state_path, state_path.stat()

    state_path, first_stat = run_process()
    assert run_process()[1].st_ino == first_stat.st_ino
    os.truncate(state_path, first_stat.st_size // 2)
    assert run_process()[1].st_size == first_stat.st_size
