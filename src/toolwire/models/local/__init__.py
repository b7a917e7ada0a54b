"""A language model that runs in this process on llama.cpp and needs no API key."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Generator, Sequence
from contextlib import aclosing, closing

from msgspec.structs import replace

from toolwire.conversation import (
    Event,
    File,
    Image,
    NamedTool,
    Reply,
    Request,
    ServerTool,
    ToolChoice,
    ToolSpec,
)
from toolwire.cost.prices import Price
from toolwire.errors import UnsupportedError, UsageError
from toolwire.models.base import LanguageModel
from toolwire.models.local import template
from toolwire.models.local.chatml.generation import GuidedGenerator
from toolwire.models.local.engine import get_engine
from toolwire.models.local.weights import DEFAULT_REPOSITORY, DownloadError

__all__ = ["DownloadError", "LocalModel"]


class LocalModel(LanguageModel):
    """A GGUF model run by llama.cpp. It is downloaded and loaded on the first request.

    Args:
        source: The path of a GGUF file, or a Hugging Face repository as `OWNER/NAME` or
            `OWNER/NAME:QUANTIZATION`. The default is SmolLM2-1.7B-Instruct.
    """

    provider = "local"
    price: Price | None = Price(0, 0)

    def __init__(self, source: str | None = None) -> None:
        self.name = source or DEFAULT_REPOSITORY

    def validate_server_tools(self, tools: Sequence[ServerTool]) -> None:
        """Raise `UnsupportedError` if `tools` contains a server tool."""
        _get_function_tools(Request(messages=[], tools=tools))

    def reply(self, request: Request) -> Generator[list[Event], None, None]:
        """Generate a reply to `request`.

        Args:
            request: The messages, tools and sampling options.

        Yields:
            Batches of events, ending with the `Reply`. Without `request.stream`, only the `Reply`.

        Raises:
            UnsupportedError: `request` has an image, a file, a server tool, or tools that the
                model's chat template does not support.
            UsageError: The model cannot be loaded, or `tool_choice` matches no tool.
            DownloadError: The model is not cached and the download failed.
            ContextLengthError: The prompt exceeds the context window.
        """
        _reject_attachments(request)
        tools = _get_function_tools(request)
        allowed_tools = _select_allowed_tools(tools, request.tool_choice)
        engine = get_engine(self.name)
        if template.needs_guided_generation(engine):
            batches = GuidedGenerator(engine, request, tools, allowed_tools).generate_events()
        else:
            batches = template.generate_events(engine, request, allowed_tools)
        with closing(batches):
            for batch in batches:
                if isinstance(last_event := batch[-1], Reply):
                    last_event.model = self.name
                if events := _filter_events(batch, request):
                    yield events

    async def areply(self, request: Request) -> AsyncGenerator[list[Event], None]:
        """Run `reply` asynchronously, with the same events and errors."""
        # Always stream, so that cancelling the task stops generation at the next token.
        async with aclosing(super().areply(replace(request, stream=True))) as batches:
            async for batch in batches:
                if events := _filter_events(batch, request):
                    yield events


def _filter_events(batch: list[Event], request: Request) -> list[Event]:
    return [event for event in batch if request.stream or isinstance(event, Reply)]


def _reject_attachments(request: Request) -> None:
    for message in request.messages:
        result_parts = [
            part
            for result in message.results
            if isinstance(result.content, list)
            for part in result.content
        ]
        if any(isinstance(part, Image | File) for part in [*message.parts, *result_parts]):
            raise UnsupportedError("The local model reads text only, not images or files.")


def _get_function_tools(request: Request) -> list[ToolSpec]:
    tools = []
    for tool in request.tools:
        if not isinstance(tool, ToolSpec):
            raise UnsupportedError(
                f"The local model does not support the server tool {tool.name!r}."
            )
        tools.append(tool)
    return tools


def _select_allowed_tools(tools: list[ToolSpec], choice: ToolChoice | None) -> list[ToolSpec]:
    if choice == "none":
        return []
    if isinstance(choice, NamedTool):
        tools = [tool for tool in tools if tool.name == choice.name]
    if not tools and choice not in (None, "auto"):
        raise UsageError("`tool_choice` requires a tool that is not in `tools`.")
    return tools
