"""The README, docs, examples and docstrings name only models that the official SDKs support."""

import inspect
import re
from pathlib import Path

import pytest
from anthropic.types import Model as AnthropicModel
from dialects.test_sdk_models import list_literals
from openai.types import ResponsesModel
from openai.types.shared import chat_model

ROOT = Path(__file__).parent.parent
MODEL_NAME = re.compile(
    r"\b(?:claude-(?:[a-z]+-)?\d|gpt-\d|o[134]-(?:mini|pro)|deepseek-(?:chat|reasoner))"
    r"(?:[\w.-]*\w)?"
)
# The rule table must also recognise retired models, which other hosts still serve.
RULE_FILES = {"rule_table.py", "model_rules.py"}


def find_dropped_models(text):
    # OpenAI's SDK retains retired names in its type, and lists them in the docstring after it.
    deprecation_notes = inspect.getsource(chat_model).partition("Deprecated values")[2]
    supported = {*list_literals(AnthropicModel), *list_literals(ResponsesModel)}
    names = {name.removesuffix("-v1") for name in MODEL_NAME.findall(text)}  # Bedrock's suffix.
    return names - (supported - set(MODEL_NAME.findall(deprecation_notes)))


def test_find_dropped_models_with_retired_names_reports_them():
    text = "Use claude-sonnet-4-5, `openai:gpt-5`, deepseek:deepseek-chat or claude-sonnet-5-6."
    assert find_dropped_models(text) == {"claude-sonnet-4-5", "gpt-5", "deepseek-chat"}


@pytest.mark.parametrize("pattern", ["README.md", "docs/*.md", "examples/*.*", "src/**/*.py"])
def test_published_text_names_no_dropped_model(pattern):
    paths = [path for path in ROOT.glob(pattern) if path.name not in RULE_FILES]
    dropped = {path.name: find_dropped_models(path.read_text(encoding="utf-8")) for path in paths}
    assert dropped
    assert {name: models for name, models in dropped.items() if models} == {}
