"""Shared steps of `LanguageModel.prepare_request`."""

from __future__ import annotations

import re

from msgspec.structs import replace

from toolwire.conversation import Call, CallResult, Request, ServerTool, Text, ToolSpec
from toolwire.dialects.client.message_rules import remove_billing_header
from toolwire.dialects.losses import Losses
from toolwire.dialects.profile import Profile
from toolwire.dialects.settings import translate_settings
from toolwire.errors import UnsupportedError

_GATEWAY_BETAS = re.compile(r"(message-threads|token-counting)-[\d-]+|[, ]")
"""Anthropic's SDK adds these automatically, for features that the gateway itself handles."""


def drop_messages_headers(request: Request, losses: Losses) -> None:
    """Remove the client's Messages headers from a request to a model of another dialect."""
    if _GATEWAY_BETAS.sub("", request.headers.get("anthropic-beta", "")):
        losses.add_loss("anthropic-beta", "the header was dropped: only Messages upstreams read it")
    request.headers = {}


def prepare_text_request(request: Request, provider: str, losses: Losses) -> None:
    """Prepare `request` for a text-only model, which has no codec to report its losses."""
    drop_messages_headers(request, losses)
    request.messages = remove_billing_header(request.messages, losses)
    source_dialect = request.dialect or "chat"
    settings = translate_settings(request.extra, source_dialect, "chat", Profile(provider), losses)
    if "response_format" in settings:
        raise UnsupportedError(f"The {provider} model does not support an output format.")
    losses.add_dropped_fields(settings, "the request")
    for tool in request.tools:
        losses.add_dropped_fields(getattr(tool, "extra", None) or {}, "a tool")
    for message in request.messages:
        losses.add_dropped_fields(message.extra or {}, "a message")
        for part in message.parts:
            if isinstance(part, Text | Call | CallResult):
                losses.add_dropped_fields(part.extra or {}, "a message")
            elif message.role == "assistant":
                losses.add_dropped_part(part, "dropped from history: only its provider can read it")
            else:
                raise UnsupportedError(
                    f"The {provider} model reads text only, not images or files."
                )
    if request.dialect == "messages" and request.messages[-1].role == "assistant":
        raise UnsupportedError(f"The {provider} model cannot continue a final assistant message.")
    request.tools = [_mark_calculator(tool) for tool in request.tools]


def _mark_calculator(tool: ToolSpec | ServerTool) -> ToolSpec | ServerTool:
    """No wire format carries `ToolSpec.calculator`, so it is inferred from the schema."""
    if isinstance(tool, ToolSpec) and tool.parameters.get("required") == ["expression"]:
        return replace(tool, calculator=True)
    return tool
