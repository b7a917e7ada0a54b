"""Generates replies with the model's own chat template, which llama.cpp renders and parses."""

from __future__ import annotations

from collections.abc import Generator, Sequence

import msgspec
from msgspec.structs import replace

from toolwire.conversation import Event, NamedTool, Request, ToolSpec
from toolwire.dialects import get_codec
from toolwire.dialects.profile import Profile
from toolwire.errors import UnsupportedError
from toolwire.models.local.engine import DEFAULT_MAX_TOKENS, Engine


def needs_guided_generation(engine: Engine) -> bool:
    """Return whether the chat template is ChatML without tool support."""
    return "<|im_start|>" in engine.properties["chat_template"] and not _supports_tools(engine)


def generate_events(
    engine: Engine, request: Request, allowed_tools: Sequence[ToolSpec]
) -> Generator[list[Event], None, None]:
    """Yield the event batches of a reply from llama.cpp's Chat Completions endpoint."""
    if allowed_tools and not _supports_tools(engine):
        raise UnsupportedError(
            "This model's chat template does not support tools. Use a tool-calling model."
        )
    # llama.cpp has no named tool choice; "required" with a single tool is equivalent.
    tool_choice = "required" if isinstance(request.tool_choice, NamedTool) else request.tool_choice
    request = replace(
        request,
        tools=allowed_tools,
        tool_choice=tool_choice if allowed_tools else None,
        parallel=request.parallel is not False if allowed_tools else None,
        max_tokens=request.max_tokens or DEFAULT_MAX_TOKENS,
        temperature=request.temperature or 0,
        stream=True,
        extra={},
    )
    client = get_codec("chat").Client(Profile("local"), "local")
    body = msgspec.Raw(client.encode_request(request))
    decoder = client.create_stream_decoder()
    with engine.open_response("/v1/chat/completions", body) as response:
        for line in response:
            if events := decoder.feed(line):
                yield events
    if events := decoder.close():
        yield events


def _supports_tools(engine: Engine) -> bool:
    return bool(engine.properties["chat_template_caps"]["supports_tools"])
