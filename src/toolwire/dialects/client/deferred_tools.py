"""Deferred loading: a found tool is defined at its search result, so the cached prefix is kept."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import msgspec

from toolwire.conversation import CallResult, Json, Message, NamedTool, Request, ToolSpec


class _SearchResult(msgspec.Struct):
    tools: list[str]


def parse_found_names(text: str) -> list[str]:
    """Return the tool names in a search tool's result, or none if `text` is anything else."""
    try:
        return msgspec.json.decode(text, type=_SearchResult).tools
    except ValueError:
        return []


def iterate_search_results(messages: Sequence[Message], name: str) -> Iterator[CallResult]:
    """Yield the successful results of the calls to the search tool `name`."""
    call_ids: set[str] = set()
    for message in messages:
        if message.role == "assistant":
            call_ids = {call.id for call in message.calls if call.name == name}
        yield from (x for x in message.results if x.call_id in call_ids and not x.is_error)


class DeferredTools:
    """The deferred tools of `request`, whose search tool is named `search_name`.

    A tool stays in the prefix if it is forced, or if compaction or a hook changed its result.
    """

    def __init__(self, request: Request, search_name: str) -> None:
        self.search_name = search_name
        choice = request.tool_choice
        found = {
            name
            for result in iterate_search_results(request.messages, search_name)
            for name in parse_found_names(result.text)
        } - {choice.name if isinstance(choice, NamedTool) else None}
        self.names = found & {x.name for x in request.tools if type(x) is ToolSpec and x.deferred}
        self.unloaded: dict[str, Json] = {}
        """The encoded definitions that no encoded result has loaded yet."""
        self.call_ids: set[str] = set()
        """The wire IDs of the calls to the search tool."""

    def load_definitions(self, result: CallResult) -> list[Json]:
        """Return the definitions that `result` loads. Each is loaded, and billed, only once."""
        names = () if result.is_error else parse_found_names(result.text)
        return [self.unloaded.pop(name) for name in names if name in self.unloaded]


def plan_deferred_tools(request: Request) -> DeferredTools | None:
    """Return the deferred tools of `request`, or None if it has no search tool to load them."""
    for tool in request.tools:
        if type(tool) is ToolSpec and tool.loads_tools:
            is_forced = request.tool_choice == NamedTool(tool.name)
            return None if is_forced else DeferredTools(request, tool.name)
    return None
