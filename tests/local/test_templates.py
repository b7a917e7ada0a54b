"""Tests of other chat templates, applied to the 135M model."""

import subprocess
import sys
from typing import Literal

import pytest

from toolwire import Agent
from toolwire.errors import ContextLengthError, UnsupportedError

TOOL_TEMPLATE = """\
{%- if tools %}<|im_start|>system
Functions: {% for tool in tools %}{{ tool | tojson }}
{% endfor %}Reply with <tool_call>
{"name": NAME, "arguments": ARGUMENTS}
</tool_call><|im_end|>
{% endif %}
{%- for message in messages %}<|im_start|>{{ message.role }}
{{ message.content or "" }}
{%- for call in message.tool_calls or [] %}<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>{% endfor %}<|im_end|>
{% endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""
PLAIN_TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}assistant:"


def paint(colour: Literal["red", "blue"]) -> str:
    """Paint the door."""
    return f"The door is {colour}."


def ring() -> str:
    """Ring the bell."""
    return "It rang."


def copy_with_template(source, output_directory, template):
    output_path = output_directory / "model.gguf"
    command = [sys.executable, "-m", "gguf.scripts.gguf_new_metadata", source, output_path]
    subprocess.run([*command, "--chat-template", template], check=True, capture_output=True)
    return f"local:{output_path}"


@pytest.fixture(scope="module")
def model(tiny_model_path, tmp_path_factory):
    return copy_with_template(tiny_model_path, tmp_path_factory.mktemp("tools"), TOOL_TEMPLATE)


def test_named_tool_choice_uses_model_template(model, run_agent, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", "socks5://unused.invalid")
    agent = Agent(model, [ring, paint], max_rounds=1, max_tokens=64, parallel=False)
    result = run_agent(agent, "Paint the door blue.", tool_choice="paint")
    assert [(call.name, call.is_error) for call in result.calls] == [("paint", False)]
    # The guided-generation instructions alone would exceed this token count.
    assert 0 < result.usage.input_tokens < 150
    assert result.cost == 0


def test_prompt_over_context_window_raises_context_length_error(model):
    with pytest.raises(ContextLengthError, match="8192"):
        Agent(model, [paint]).run("word " * 9000)


def test_template_without_tool_support_chats_but_rejects_tools(tiny_model_path, tmp_path):
    model = copy_with_template(tiny_model_path, tmp_path, PLAIN_TEMPLATE)
    assert Agent(model, max_tokens=4).run("Hello!").text
    with pytest.raises(UnsupportedError, match="does not support tools"):
        Agent(model, [paint]).run("Paint the door.")
