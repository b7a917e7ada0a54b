"""The package's exports, the validation of settings, and a user's own model."""

import asyncio
from importlib.metadata import version

import pytest

import toolwire
from toolwire import Agent, LanguageModel, Message, UsageError
from toolwire.conversation import Reply, Text
from toolwire.testing import ScriptedModel


def test_every_exported_name_loads():
    assert all(getattr(toolwire, name).__name__ == name for name in toolwire.__all__)


def test_version_matches_the_installed_distribution():
    assert toolwire.__version__ == version("toolwire")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("parallel", "no"),
        ("parallel", None),
        ("system", 5),
        ("strict", 1),
        ("check", "yes"),
        ("max_rounds", 0),
        ("max_tokens", 2.5),
        ("temperature", "0.2"),
        ("temperature", float("nan")),
        ("top_p", 1.5),
        ("stop", [5]),
        ("extra", ["seed"]),
        ("fallback", [5]),
        ("max_cost", "cheap"),
    ],
)
def test_invalid_setting_error_names_the_setting_and_value(name, value):
    for create in (lambda **s: Agent(ScriptedModel(), **s), Agent(ScriptedModel()).run):
        with pytest.raises(UsageError, match=name) as caught:
            create(**{name: value})
        assert repr(value) in str(caught.value)


def test_invalid_headers_error_does_not_show_their_values():
    with pytest.raises(UsageError, match="headers") as caught:
        Agent(ScriptedModel(), headers=[("authorization", "sk-secret")])
    assert "sk-secret" not in str(caught.value)


class EchoModel(LanguageModel):
    name, provider = "echo", "example"

    def reply(self, request):
        yield [Reply(Message("assistant", [Text(request.messages[-1].text.upper())]))]


def test_language_model_subclass_runs_blocking_and_async():
    agent = Agent(EchoModel())
    assert agent.run("hello").text == asyncio.run(agent.arun("hello")).text == "HELLO"
