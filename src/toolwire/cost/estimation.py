"""Estimates of token counts, and upper bounds on the cost of a request."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Protocol

import msgspec
from msgspec.structs import astuple, replace

from toolwire.conversation import (
    ArgumentsDelta,
    CallResult,
    Event,
    File,
    Image,
    Message,
    Opaque,
    Part,
    PartStart,
    ReasoningDelta,
    ReasoningEffort,
    Reply,
    Request,
    ServerTool,
    TextDelta,
    Usage,
)
from toolwire.cost.prices import get_context_window
from toolwire.dialects.events import get_streamed_text

MAX_TOKENS, MAX_NANODOLLARS = 10**9, 10**15
"""Larger values from an upstream are invalid, and could overflow the ledger's columns."""

PROVIDER_PROMPT_TOKENS = 1000
"""An allowance for the system prompt that a provider adds to describe tools."""

_TOKENS_PER_SECOND = 50
"""The generation rate assumed for a reply that was aborted before its first event."""

_BYTES_PER_TOKEN = 4
_FILE_BYTES_PER_TEXT_BYTE = 10
"""A document's bytes are mostly fonts and images."""

_TYPICAL_IMAGE_TOKENS, _MAX_IMAGE_TOKENS = 1500, 5000
_DEFAULT_CONTEXT_WINDOW = 200_000
_TOKENS_PER_SEARCH = 25_000
_DEFAULT_MAX_USES = 10
_ITERATING_TOOL_TYPES = (
    "web_search",
    "web_fetch",
    "code_execution",
    "code_interpreter",
    "file_search",
    "mcp",
    "advisor",
    "x_search",
    "browser_search",
)
"""Prefixes of the tool types after whose results the provider calls the model again."""
_FILE_REFERENCE_FIELDS = ("file_id", "file_url", "'type': 'url'")
_OUTPUT_LIMIT_FIELDS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_SERVER_INPUT_FIELDS = frozenset(
    {
        "prompt",
        "mcp_servers",
        "container",
        "previous_response_id",
        "conversation",
        "plugins",
        "search_settings",
        "search_parameters",
        "web_search_options",
    }
)
"""Request fields with which the provider adds input of unknown size."""


class PricedModel(Protocol):
    """The part of `LanguageModel` that cost bounds need."""

    name: str
    provider: str
    min_output_tokens: int
    reasoning: ReasoningEffort | None

    def estimate_max_cost(self, request: Request, max_usage: Usage, /) -> Decimal | None:
        """Return the maximum cost of `request` within `max_usage`, or None if it is unknown."""


def estimate_input_tokens(request: Request) -> int:
    """Return the approximate input token count of `request`."""
    byte_count = len(msgspec.json.encode(request.tools))
    for part in _iterate_parts(request.messages):
        if isinstance(part, Image):
            byte_count += _TYPICAL_IMAGE_TOKENS * _BYTES_PER_TOKEN
        elif isinstance(part, File):
            byte_count += len(msgspec.json.encode(part)) // _FILE_BYTES_PER_TEXT_BYTE
        else:
            byte_count += len(msgspec.json.encode(part))
    return 1 + byte_count // _BYTES_PER_TOKEN


def estimate_usage(request: Request, events: list[Event], elapsed_seconds: float) -> Usage:
    """Return the approximate usage of a reply that ended early or reported no token counts."""
    deltas = [e.text for e in events if isinstance(e, TextDelta | ReasoningDelta | ArgumentsDelta)]
    if not deltas and events and isinstance(events[-1], Reply):
        deltas = [get_streamed_text(part) for part in events[-1].message.parts]
    byte_count = len("".join(deltas).encode(errors="replace"))
    output_tokens = max(len(deltas), byte_count // _BYTES_PER_TOKEN)
    output_tokens = output_tokens or int(elapsed_seconds * _TOKENS_PER_SECOND)
    output_tokens = min(output_tokens, request.max_tokens or output_tokens)
    # Messages reports the input token count at the start of a stream.
    head = events[0].head if events and isinstance(events[0], PartStart) else None
    if head and head.usage and 0 < head.usage.input_tokens <= MAX_TOKENS:
        return replace(head.usage, output_tokens=output_tokens)
    return Usage(estimate_input_tokens(request), output_tokens)


def estimate_attempt_usage(
    request: Request, reported: Usage, reply: Reply | None, elapsed_seconds: float
) -> Usage:
    """Return the approximate usage of a failed attempt that may have been billed.

    Args:
        request: The request that was sent.
        reported: The counts that the attempt reported before it failed, which may be zero.
        reply: The reply to a later attempt, whose usage is the best available estimate.
        elapsed_seconds: The duration of the attempt.
    """
    has_usage = reply is not None and is_valid_usage(reply.usage)
    expected = (has_usage and reply and reply.usage) or estimate_usage(request, [], elapsed_seconds)
    if not is_valid_usage(reported):
        return expected
    return replace(
        reported,
        input_tokens=max(reported.input_tokens, expected.input_tokens)
        if has_usage
        else reported.input_tokens or expected.input_tokens,
        output_tokens=max(reported.output_tokens, expected.output_tokens),
        searches=max(reported.searches, expected.searches),
    )


def is_valid_usage(usage: Usage | None) -> bool:
    """Return whether `usage` has a nonzero count, and none above `MAX_TOKENS`."""
    return usage is not None and 0 < max(astuple(usage)) <= MAX_TOKENS


def estimate_token_bound(messages: Iterable[Message]) -> int:
    """Return an upper bound on the token count of `messages`, if they contain no files."""
    return sum(
        _MAX_IMAGE_TOKENS if isinstance(part, Image) else len(msgspec.json.encode(part))
        for part in _iterate_parts(messages)
    )


def contains_files(messages: Iterable[Message]) -> bool:
    """Return whether `messages` contain a file, whose byte count does not bound its tokens."""
    return any(map(_is_file, _iterate_parts(messages)))


def get_output_limit(request: Request) -> int:
    """Return the largest output token limit in `request` or its provider fields, or 0."""
    limits = [x for name in _OUTPUT_LIMIT_FIELDS if type(x := request.extra.get(name)) is int]
    return max([request.max_tokens or 0, *limits])


def estimate_cost_bound(
    request: Request,
    model: PricedModel,
    input_tokens: int,
    has_files: bool,
    context_window: int | None = None,
) -> Decimal | None:
    """Return the maximum cost of a request that has an output limit, or None without a price.

    Args:
        request: The request to bound.
        model: The model that prices it.
        input_tokens: An upper bound on the tokens of its messages and tools.
        has_files: Whether it has files that `input_tokens` does not account for.
        context_window: The bound on input of unknown size. The default is the listed one.
    """
    server_tools = [t for t in request.tools if isinstance(t, ServerTool) and t.is_hosted]
    searches = [tool for tool in server_tools if tool.name == "web_search"]
    has_unknown_input = bool(
        has_files
        or request.extra.keys() & _SERVER_INPUT_FIELDS
        or len(searches) < len(server_tools)
    )
    if has_unknown_input or server_tools:
        context_window = context_window or get_context_window(model.provider, model.name)
    if has_unknown_input:
        context_window = context_window or _DEFAULT_CONTEXT_WINDOW
        input_tokens = max(input_tokens, context_window)
    output_tokens = max(get_output_limit(request), model.min_output_tokens)
    # After each use of a server tool, the provider bills the whole context again, and the output
    # limit applies again.
    use_count = sum(map(_get_max_uses, filter(_is_iterating_tool, server_tools)))
    growth = _TOKENS_PER_SEARCH + output_tokens
    max_context = max(input_tokens, context_window or MAX_TOKENS)
    growing_count = min(use_count, (max_context - input_tokens) // growth)
    billed_tokens = (
        (growing_count + 1) * input_tokens
        + growth * growing_count * (growing_count + 1) // 2
        + (use_count - growing_count) * max_context
    )
    new_tokens = min(billed_tokens, input_tokens + use_count * growth)
    cache_options = request.extra.get("prompt_cache_options")
    is_12h = isinstance(cache_options, dict) and cache_options.get("ttl") == "12h"
    max_usage = Usage(
        billed_tokens,
        output_tokens * (use_count + 1) * _parse_positive_int(request.extra.get("n"), 1),
        cache_write_tokens=new_tokens if use_count or is_12h else 0,
        searches=sum(map(_get_max_uses, searches)),
        cache_write_12h_tokens=new_tokens if is_12h else 0,
    )
    return model.estimate_max_cost(request, max_usage)


def estimate_body_cost_bound(
    request: Request, body_size: int, model: PricedModel, context_window: int | None
) -> Decimal | None:
    """Return `estimate_cost_bound` for a request that was decoded from `body_size` bytes.

    A token is at least one byte, so the messages need not be encoded again.
    """
    input_tokens = body_size + (PROVIDER_PROMPT_TOKENS if request.tools else 0)
    has_files = False
    for part in _iterate_parts(request.messages):
        if isinstance(part, Image):
            input_tokens += _MAX_IMAGE_TOKENS - len(part.data)
        elif _is_file(part):
            has_files = True
    return estimate_cost_bound(request, model, input_tokens, has_files, context_window)


def _is_file(part: Part) -> bool:
    if isinstance(part, Opaque):
        return any(map(repr(part).__contains__, _FILE_REFERENCE_FIELDS))
    return isinstance(part, File)


def _is_iterating_tool(tool: ServerTool) -> bool:
    """Other typed tools, such as a text editor, run on the client and end the reply."""
    return str(tool.definition.get("type", tool.name)).startswith(_ITERATING_TOOL_TYPES)


def _get_max_uses(tool: ServerTool) -> int:
    return _parse_positive_int(tool.definition.get("max_uses"), _DEFAULT_MAX_USES)


def _parse_positive_int(value: object, default: int) -> int:
    """Parse `value` as lenient servers do, which accept "8" and 8.0 as 8."""
    if value is None:
        return default
    text = bytes(value).decode() if isinstance(value, msgspec.Raw) else str(value)
    try:
        return max(1, int(float(text)))
    except (ValueError, OverflowError):
        return default


def _iterate_parts(messages: Iterable[Message]) -> Iterator[Part]:
    for message in messages:
        for part in message.parts:
            if isinstance(part, CallResult) and not isinstance(part.content, str):
                yield from part.content
            else:
                yield part
