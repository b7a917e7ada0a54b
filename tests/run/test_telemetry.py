"""Tests of the OpenTelemetry spans that a run emits."""

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from toolwire import Agent, ProviderError
from toolwire.conversation import Message, Reply, Text, Usage
from toolwire.testing import ScriptedModel, call, faults


@pytest.fixture
def get_spans(monkeypatch):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)  # the public setter works only once
    return exporter.get_finished_spans


def find_record(name: str) -> str:
    with trace.get_tracer("app").start_as_current_span("query"):
        return "secret result"


def test_spans_are_nested_and_contain_no_content(run_agent, get_spans):
    run_agent(
        Agent(ScriptedModel(call("find_record", name="secret"), "secret answer"), [find_record]),
        "secret?",
    )
    first_chat, query, execute, second_chat, run = get_spans()
    assert [s.name for s in (first_chat, execute, run)] == [
        "chat scripted",
        "execute_tool find_record",
        "invoke_agent",
    ]
    assert query.parent.span_id == execute.context.span_id
    assert {s.parent.span_id for s in (first_chat, execute, second_chat)} == {run.context.span_id}
    assert first_chat.attributes["gen_ai.usage.input_tokens"] == 10
    assert "secret" not in "".join(span.to_json() for span in get_spans())


def test_provider_error_ends_every_span_with_error_type(run_agent, get_spans):
    with pytest.raises(ProviderError):
        run_agent(Agent(ScriptedModel(faults.status(429))), "Hi")
    assert [span.attributes["error.type"] for span in get_spans()] == ["RateLimitError"] * 2


def test_request_span_has_cache_and_reasoning_tokens(get_spans):
    usage = Usage(100, 50, cache_read_tokens=60, cache_write_tokens=30, reasoning_tokens=20)
    Agent(ScriptedModel(Reply(Message("assistant", [Text("Hi")]), usage=usage))).run("Hi")
    attributes = get_spans()[0].attributes
    assert attributes["gen_ai.usage.cache_read.input_tokens"] == 60
    assert attributes["gen_ai.usage.cache_write.input_tokens"] == 30
    assert attributes["gen_ai.usage.reasoning.output_tokens"] == 20
