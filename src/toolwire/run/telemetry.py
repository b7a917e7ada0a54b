"""OpenTelemetry spans in the GenAI conventions.

They hold no content, unless OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT adds the arguments
and results of tools.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable
from typing import Any

from toolwire.conversation import Request
from toolwire.execution.executor import Job
from toolwire.models.base import LanguageModel
from toolwire.run.entries import CallEnded, Compacted, Ended, Entry, Replied, Started

_PROVIDERS = {
    "gemini": "gcp.gemini",
    "mistral": "mistral_ai",
    "azure": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "vertex": "gcp.vertex_ai",
}


class RunTracer:
    """The spans of one run."""

    @staticmethod
    def create_if_enabled(model: LanguageModel) -> RunTracer | None:
        """Return a tracer if the application has imported and configured OpenTelemetry."""
        trace = sys.modules.get("opentelemetry.trace")
        if trace is None or isinstance(
            trace.get_tracer_provider(), trace.ProxyTracerProvider | trace.NoOpTracerProvider
        ):
            return None
        return RunTracer(trace, model)

    def __init__(self, trace: Any, model: LanguageModel) -> None:
        self._trace = trace
        self._tracer = trace.get_tracer("toolwire")
        self._run_span = self._tracer.start_span(
            "invoke_agent", attributes=_build_attributes("invoke_agent", model)
        )
        self._parent = trace.set_span_in_context(self._run_span)
        self._open_spans: dict[str | None, Any] = {}
        """The open spans by call ID. The request's span has the key None."""
        capture = os.environ.get("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "")
        self.captures_content = capture.lower() in ("true", "span_only", "span_and_event")

    def start_request_span(self, model: LanguageModel, request: Request) -> None:
        """Start the span of `request`."""
        settings = {
            f"gen_ai.request.{name}": value
            for name in ("max_tokens", "temperature", "top_p")
            if (value := getattr(request, name)) is not None
        }
        self._open_spans[None] = self._tracer.start_span(
            f"chat {model.name}",
            self._parent,
            self._trace.SpanKind.CLIENT,
            _build_attributes("chat", model) | settings,
        )

    def start_tool_span(self, job: Job) -> None:
        """Start the span of `job`, and make it the current span inside the tool."""
        from opentelemetry import context

        call = job.call
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": call.name,
            "gen_ai.tool.call.id": call.id,
            "gen_ai.tool.type": "function",
        }
        if self.captures_content:
            attributes["gen_ai.tool.call.arguments"] = call.arguments
        span = self._tracer.start_span(
            f"execute_tool {call.name}", self._parent, attributes=attributes
        )
        self._open_spans[call.id] = span
        job.context_variables.run(context.attach, self._trace.set_span_in_context(span))

    def record_entries(self, entries: Iterable[Entry]) -> None:
        """Update and end the spans that `entries` concern."""
        for entry in entries:
            if isinstance(entry, Started):
                self._run_span.set_attribute("toolwire.run.id", entry.run_id)
            elif isinstance(entry, Replied):
                self._end_request_span(entry)
            elif isinstance(entry, Compacted) and entry.replied:
                self._end_request_span(entry.replied)
            elif isinstance(entry, CallEnded) and entry.result.call_id in self._open_spans:
                span = self._open_spans.pop(entry.result.call_id)
                if self.captures_content:
                    span.set_attribute("gen_ai.tool.call.result", entry.result.text)
                self._end_span(span, "tool_error" if entry.result.is_error else None)
            elif isinstance(entry, Ended):
                self._run_span.set_attribute("toolwire.run.status", entry.status)

    def fail_open_spans(self, error: BaseException) -> None:
        """End the open request and tool spans with `error`."""
        while self._open_spans:
            self._end_span(self._open_spans.popitem()[1], type(error).__name__)

    def end_run_span(self, error: BaseException | None) -> None:
        """End the run's span, as failed if there is an `error`."""
        if error is not None:
            self.fail_open_spans(error)
        while self._open_spans:  # A paused sub-agent's call has not ended.
            self._open_spans.popitem()[1].end()
        self._end_span(self._run_span, None if error is None else type(error).__name__)

    def _end_request_span(self, entry: Replied) -> None:
        span, reply = self._open_spans.pop(None), entry.reply
        attributes: dict[str, Any] = {
            "gen_ai.response.id": reply.id,
            "gen_ai.response.model": reply.model,
            "gen_ai.response.finish_reasons": [reply.stop],
        }
        if usage := reply.usage:
            attributes["gen_ai.usage.input_tokens"] = usage.input_tokens
            attributes["gen_ai.usage.output_tokens"] = usage.output_tokens
            attributes["gen_ai.usage.cache_read.input_tokens"] = usage.cache_read_tokens
            attributes["gen_ai.usage.cache_write.input_tokens"] = usage.cache_write_tokens
            attributes["gen_ai.usage.reasoning.output_tokens"] = usage.reasoning_tokens
        span.set_attributes({name: value for name, value in attributes.items() if value})
        span.end()

    def _end_span(self, span: Any, error_type: str | None) -> None:
        if error_type:
            span.set_attribute("error.type", error_type)
            span.set_status(self._trace.StatusCode.ERROR)
        span.end()


def _build_attributes(operation: str, model: LanguageModel) -> dict[str, Any]:
    return {
        "gen_ai.operation.name": operation,
        "gen_ai.provider.name": _PROVIDERS.get(model.provider, model.provider),
        "gen_ai.request.model": model.name,
    }
