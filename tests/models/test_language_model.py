"""The defaults that a minimal `LanguageModel` subclass inherits."""

import asyncio
from decimal import Decimal

import pytest

from toolwire import Agent, Price
from toolwire.conversation import File, Message, Reply, Request, Text
from toolwire.cost.budget import Budget
from toolwire.dialects.losses import Losses
from toolwire.models.base import LanguageModel


class EchoModel(LanguageModel):
    name, provider = "echo", "test"

    def reply(self, request):
        yield [Reply(Message("assistant", [Text(request.messages[-1].text)]))]


def create_request(*parts, **fields):
    return Request(messages=[Message("user", list(parts))], **fields)


def test_minimal_subclass_runs_in_agent():
    agent = Agent(EchoModel())
    assert agent.run("Hi").text == asyncio.run(agent.arun("Hi")).text == "Hi"


def test_default_count_tokens_returns_estimate():
    token_count = asyncio.run(EchoModel().count_tokens(create_request(Text("word " * 800))))
    assert token_count.is_estimate
    assert 800 < token_count.input_tokens < 1200


def test_default_prepare_request_reports_dropped_header_and_fields():
    request = create_request(Text("Hi"), extra={"seed": 7}, headers={"anthropic-beta": "one"})
    losses = Losses()
    EchoModel().prepare_request(request, losses)
    assert [loss.name for loss in losses] == ["anthropic-beta", "seed"]
    assert request.headers == {}


@pytest.mark.parametrize(
    ("part", "expected"), [(Text("Hi"), True), (File("aGk=", "application/pdf"), False)]
)
def test_budget_bounds_file_by_context_window(part, expected):
    model = EchoModel()
    model.price = Price(1, 1)
    assert (
        Budget(Decimal("0.1"), create_request(part), [model]).allows_request(model, []) is expected
    )
