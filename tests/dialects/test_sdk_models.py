"""Checks a request to each model that the official SDKs list.

The expected values are written from the providers' documented rules, by model name, and do not use
the rule table.
"""

import json
from itertools import product
from typing import get_args

import pytest
from anthropic.types import Model as AnthropicModel
from dialects.wire import ADD, create_request
from openai.types import ResponsesModel

from toolwire.conversation import ReasoningEffort
from toolwire.dialects import get_codec
from toolwire.dialects.model_checks import find_model_violations
from toolwire.dialects.model_rules import resolve_profile
from toolwire.dialects.rules import find_violations
from toolwire.errors import UnsupportedError


def list_literals(annotation):
    if isinstance(annotation, str):
        return [annotation]
    return [name for member in get_args(annotation) for name in list_literals(member)]


CLAUDE_MODELS, OPENAI_MODELS = list_literals(AnthropicModel), list_literals(ResponsesModel)
REASONING_VALUES = (None, *get_args(ReasoningEffort))
SAMPLING = {"temperature", "top_p"}

CLAUDE_BUDGET_ONLY = ("claude-haiku-4-5", "claude-opus-4-5")
CLAUDE_WITH_SAMPLING = (*CLAUDE_BUDGET_ONLY, "claude-opus-4-6", "claude-sonnet-4-6")
CLAUDE_WITHOUT_FORCING = {
    *("claude-opus-5-5", "claude-sonnet-5-5", "claude-opus-5-6", "claude-sonnet-5-6"),
    *("claude-fable-5-1", "claude-fable-5-2", "claude-mythos-5-1", "claude-mythos-5-2"),
}
CLAUDE_ALWAYS_THINKING = CLAUDE_WITHOUT_FORCING - {"claude-sonnet-5-5"}
CLAUDE_ALWAYS_THINKING |= {"claude-fable-5", "claude-mythos-5"}
GPT_WITHOUT_NONE = ("gpt-6-astra", "gpt-6.2-astra", "gpt-6.3-astra", "gpt-6.1-sol", "gpt-6.2-sol")
GPT_WITH_NONE = ("gpt-5.4", "gpt-5.5", "gpt-5.6", "gpt-6-sol", "gpt-6-luna", "gpt-6.1-terra")


def needs_responses_for_tools(model):
    is_pro = model.startswith("gpt-5.5-pro")
    return is_pro or (model.startswith("gpt-6") and not model.startswith(GPT_WITH_NONE))


def encode_request(provider, dialect, model, **fields):
    profile = resolve_profile(provider, dialect, model)
    request = create_request(temperature=0.5, top_p=0.9, **fields)
    if not profile.forces_tools:
        request.tool_choice = None  # The loop asks for the call in the prompt instead.
    body = json.loads(get_codec(dialect).Client(profile, model).encode_request(request))
    assert find_violations(dialect, body) + find_model_violations(dialect, body) == []
    return body


def test_sdk_model_lists_are_found():
    assert len(CLAUDE_MODELS) > 10
    assert len(OPENAI_MODELS) > 50


@pytest.mark.parametrize("model", CLAUDE_MODELS)
def test_claude_request_on_any_host_obeys_protocol(model):
    names = (model, f"anthropic/{model}", f"us.anthropic.{model}-v1:0", f"{model}@20261001")
    for name, reasoning, max_tokens, choice in product(
        names, REASONING_VALUES, (None, 500, 3000), (None, "required")
    ):
        body = encode_request(
            "host", "messages", name, reasoning=reasoning, max_tokens=max_tokens, tool_choice=choice
        )
        thinking = body.get("thinking", {}).get("type")
        effort = body.get("output_config", {}).get("effort")
        is_thinking = thinking in ("enabled", "adaptive")
        accepts_sampling = model.startswith(CLAUDE_WITH_SAMPLING) and not is_thinking
        assert len(SAMPLING & body.keys()) == int(accepts_sampling)
        assert ("tool_choice" in body) == bool(choice and model not in CLAUDE_WITHOUT_FORCING)
        assert body["max_tokens"] == max_tokens or (not max_tokens and body["max_tokens"] <= 64_000)
        if model.startswith(CLAUDE_BUDGET_ONLY):
            can_think = reasoning not in (None, "none") and not choice and max_tokens != 500
            assert (thinking, effort) == ("enabled" if can_think else None, None)
            assert not can_think or 1024 <= body["thinking"]["budget_tokens"] < body["max_tokens"]
        elif reasoning == "none" and model in CLAUDE_ALWAYS_THINKING:
            assert (thinking, effort) == ("adaptive", "low")
        elif reasoning in (None, "none"):
            assert not is_thinking
            assert thinking != "disabled" or model != "claude-sonnet-5-5"
        else:
            is_lowered = reasoning == "xhigh" and model.endswith("4-6")
            assert (thinking, effort) == ("adaptive", "high" if is_lowered else reasoning)


@pytest.mark.parametrize("model", OPENAI_MODELS)
def test_openai_request_on_any_host_obeys_protocol(model):
    for name, dialect, reasoning in product(
        (model, f"openai/{model}"), ("chat", "responses"), REASONING_VALUES
    ):
        has_tools = dialect == "responses" or not needs_responses_for_tools(model)
        fields = {"reasoning": reasoning, "max_tokens": 500, "tools": [ADD] * has_tools}
        body = encode_request("tokens", dialect, name, **fields)
        effort = body.get("reasoning_effort") or body.get("reasoning", {}).get("effort")
        is_reasoning = effort not in (None, "none")
        if model.startswith(("gpt-6", "o1", "o3", "o4")) or (is_reasoning and "gpt-5" in model):
            assert not SAMPLING & body.keys()
        if model.startswith(("gpt-3", "gpt-4", "chatgpt-4")):
            assert (effort, body.keys() >= SAMPLING) == (None, True)
        if model.startswith(("gpt-5", "gpt-6", "o1", "o3", "o4")):
            assert "max_tokens" not in body
        if model.startswith(GPT_WITHOUT_NONE):
            assert effort != "none"
        if dialect == "chat" and model.startswith(GPT_WITH_NONE) and "-pro" not in model:
            assert effort == "none"
        if dialect == "responses" and model.startswith("gpt-6") and reasoning != "none":
            assert effort == reasoning


@pytest.mark.parametrize("model", list(filter(needs_responses_for_tools, OPENAI_MODELS)))
def test_openai_chat_tools_without_none_effort_raise_error_that_names_responses(model):
    with pytest.raises(UnsupportedError, match='dialect="responses"'):
        encode_request("openai", "chat", model)
    assert "tools" not in encode_request("openai", "chat", model, tools=[])
