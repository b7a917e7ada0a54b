"""Adapts a client's request to a route, and checks the reply against the tool choice."""

from __future__ import annotations

from copy import copy

from toolwire.conversation import (
    Call,
    Event,
    NamedTool,
    PartStart,
    Reply,
    Request,
    ServerCall,
    ServerTool,
    Usage,
)
from toolwire.cost.estimation import estimate_input_tokens
from toolwire.dialects.client.text_calls import has_text_call
from toolwire.dialects.losses import Losses
from toolwire.dialects.messages.server import INPUT_ESTIMATE_KEY
from toolwire.dialects.server import tool_flattening
from toolwire.dialects.server.tool_mapping import TOOL_MAPPING_KEY, is_extended_call
from toolwire.errors import BadRequestError, BrokenReplyError, UnsupportedError
from toolwire.gateway.catalog import Route
from toolwire.models.base import LanguageModel
from toolwire.models.remote import Model

_FORWARDED_HEADERS = (b"anthropic-version", b"anthropic-beta")


def adapt_request(
    client_request: Request,
    headers: dict[bytes, bytes],
    route: Route,
    has_spend_cap: bool,
    losses: Losses,
) -> Request:
    """Return a copy of `client_request` for `route`. Encoding it may add further losses.

    What the reply's encoder needs for this attempt is stored in `client_request.memo`.
    """
    request = copy(client_request)
    request.memo, request.headers = {}, {}
    is_translated = not (isinstance(route.model, Model) and route.model.dialect == request.dialect)
    client_request.memo[TOOL_MAPPING_KEY] = None
    if request.dialect != "messages" and tool_flattening.has_extended_tools(request):
        if is_translated:
            client_request.memo[TOOL_MAPPING_KEY] = tool_flattening.flatten_tools(request, losses)
        else:
            tool_flattening.preserve_extended_tools(request, losses)
        if request.dialect == "responses":
            _drop_unavailable_search(request, route, has_spend_cap, losses)
    if request.tools and not route.tools:
        raise BadRequestError(
            f'The model "{route.id}" does not support tools. Omit them, or choose a model '
            "from /v1/models that does.",
            code="capability_not_supported",
        )
    for name in _FORWARDED_HEADERS:
        if value := headers.get(name):
            request.headers[name.decode()] = value.decode("latin-1")
    route.model.prepare_request(request, losses)
    _limit_output_tokens(request, route, has_spend_cap, losses)
    if is_translated and request.stream and request.dialect == "messages":
        client_request.memo[INPUT_ESTIMATE_KEY] = estimate_input_tokens(request)
    return request


def _drop_unavailable_search(
    request: Request, route: Route, has_spend_cap: bool, losses: Losses
) -> None:
    """Remove an optional web search that `route` cannot serve. Codex declares one by default."""
    choice = request.extra.get("tool_choice")
    choice = choice if isinstance(choice, dict) else {}
    is_only_option = request.tool_choice == "required" and len(request.tools) == 1
    if is_only_option or _is_search_choice(choice):
        return
    retained = []
    for tool in request.tools:
        if isinstance(tool, ServerTool) and (
            reason := _find_search_obstacle(tool, route.model, has_spend_cap)
        ):
            losses.add_loss("web_search", f"dropped from the tools: {reason}")
        else:
            retained.append(tool)
    if len(retained) < len(request.tools) and isinstance(choice.get("tools"), list):
        allowed = [x for x in choice["tools"] if not _is_search_choice(x)]
        request.extra = request.extra | {"tool_choice": choice | {"tools": allowed}}
    request.tools = retained


def _is_search_choice(choice: object) -> bool:
    return isinstance(choice, dict) and str(choice.get("type")).startswith("web_search")


def _find_search_obstacle(
    tool: ServerTool, model: LanguageModel, has_spend_cap: bool
) -> str | None:
    if tool.name != "web_search" or not tool.is_hosted:
        return None
    if not isinstance(model, Model) or model.profile.web_search is False:
        return "the model has no web search"
    try:
        model.validate_server_tools([tool])
    except UnsupportedError:
        return "the model has no web search with these options"
    if has_spend_cap and model.calculate_cost(Usage(searches=1)) is None:
        return "the key has a spend cap, and the model has no `search` price"
    return None


def _limit_output_tokens(
    request: Request, route: Route, has_spend_cap: bool, losses: Losses
) -> None:
    limit = route.max_output_tokens
    # A spend cap needs a cost bound, which needs an output limit. Outside Messages, a limit of 0
    # can mean "unlimited".
    if has_spend_cap and (request.max_tokens, request.dialect) == (0, "messages"):
        request.max_tokens = 1 if route.model.min_output_tokens else 0
    elif has_spend_cap and not request.max_tokens:
        request.max_tokens = limit or route.model.default_max_tokens
        if not limit:
            detail = f"set to {request.max_tokens}, as the key has a spend cap"
            losses.add_loss("max_tokens", detail)
    elif limit and (request.max_tokens or 0) > limit:
        request.max_tokens = limit
        losses.add_loss("max_tokens", f"lowered to {limit}, the model's maximum")


def reject_tool_calls(events: list[Event]) -> None:
    """Raise `BrokenReplyError` if `events` contain a call, since clients run any call they get."""
    for event in events:
        starts_call = isinstance(event, PartStart) and isinstance(event.part, Call)
        if starts_call or (isinstance(event, Reply) and event.message.calls):
            message = 'The model called a tool although tool_choice was "none".'
            raise BrokenReplyError(message, code="tool_choice_ignored")


def record_tool_choice_losses(reply: Reply, request: Request, losses: Losses) -> None:
    """Add a loss if `reply` ignores a forced tool choice or contains a call as text."""
    choice, tool_names = request.tool_choice, [tool.name for tool in request.tools]
    if mapping := request.memo.get(TOOL_MAPPING_KEY):
        choice, tool_names = mapping.tool_choice, list(mapping.tools)
    called_names = {call.name for call in reply.message.calls}
    if tool_names and not called_names and has_text_call(reply.message, tool_names):
        losses.add_loss("leaked_call", "the model wrote a tool call as text")
    parts = reply.message.parts
    if reply.stop == "end" and not any(type(x) is ServerCall or is_extended_call(x) for x in parts):
        if choice == "required" or isinstance(choice, NamedTool):
            losses.add_loss("tool_choice", "ignored by the model, which called no tool")
    elif isinstance(choice, NamedTool) and called_names - {choice.name}:
        losses.add_loss("tool_choice", "ignored by the model, which called another tool")
