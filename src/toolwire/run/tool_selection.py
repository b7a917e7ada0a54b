"""The definitions that each request offers, which follow from the conversation alone."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import msgspec
from msgspec.structs import replace

from toolwire.conversation import Message, NamedTool, ServerTool, ToolSpec
from toolwire.definition import tool
from toolwire.dialects.client.deferred_tools import parse_found_names
from toolwire.execution.registry import MAX_OFFERED_TOOLS, ToolRegistry
from toolwire.run.duplicate_calls import add_confirm_parameter
from toolwire.run.result_reader import ResultReader
from toolwire.run.state import State

_SEARCH_RESULT_COUNT = 5


class ToolSelection:
    """Adds the built-in tools to a run's `registry` as they are needed, and activates found ones.

    Args:
        state: The run's state.
        registry: The run's own copy of the registry.
        get_page_size: Returns how many characters of a result can be read at once.
    """

    def __init__(
        self, state: State, registry: ToolRegistry, get_page_size: Callable[[], int]
    ) -> None:
        self._state = state
        self._registry = registry
        self._get_page_size = get_page_size
        self._definitions = registry.definitions
        self._active: dict[str, ToolSpec] = {}
        """The activated tools, in the order in which they are offered."""
        self._recent: dict[str, None] = {}
        """Their names, least recently used first."""
        self._confirmable: set[str] = set()
        self._read_count = 0
        self._is_outdated = False
        if registry.catalog:
            self._add_builtin(self.search_tools, registry.search_tool_name)
            if isinstance(choice := state.started.tool_choice, NamedTool):
                self._activate_tool(choice.name)
        if state.open:  # A resumed call may need a built-in tool.
            self._read_messages()

    def search_tools(self, query: str) -> dict[str, Any]:
        """Find and load more tools. Search before you conclude that there is no tool for a task.

        Args:
            query: A few keywords for one action, in the language of the tool names.
        """
        assert self._registry.catalog is not None
        found = self._registry.catalog.search_tools(query, _SEARCH_RESULT_COUNT)
        note = "You can call these now." if found else "Nothing matches. Try other keywords."
        result = {"tools": found, "note": note}
        # A truncated result would activate nothing.
        while len(found) > 1 and len(msgspec.json.encode(result)) > self._get_page_size():
            found.pop()
        return result

    def get_definitions(self, confirmable_tools: set[str]) -> list[ToolSpec | ServerTool]:
        """Return the definitions to send. The list is the same object until it changes."""
        self._read_messages()
        if self._is_outdated or confirmable_tools != self._confirmable:
            self._is_outdated, self._confirmable = False, confirmable_tools.copy()
            fixed = self._registry.definitions
            retained = set(list(self._recent)[len(fixed) - MAX_OFFERED_TOOLS :])
            active = [spec for name, spec in self._active.items() if name in retained]
            self._definitions = [
                add_confirm_parameter(each)
                if isinstance(each, ToolSpec) and each.name in confirmable_tools
                else each
                for each in (*fixed, *active)
            ]
        return self._definitions

    def _read_messages(self) -> None:
        registry, messages = self._registry, self._state.messages
        start, self._read_count = self._read_count, len(messages)
        name = registry.read_tool_name
        if name not in registry.tools and (
            self._state.compacted or _mention_tool(messages[start:], name)
        ):
            self._add_builtin(ResultReader(self._state, self._get_page_size).read_result, name)
        if registry.catalog:
            for index in range(max(start, 1), len(messages)):
                if messages[index].role == "tool":
                    self._activate_used_tools(messages[index - 1], messages[index])

    def _activate_used_tools(self, reply: Message, results: Message) -> None:
        for call, result in zip(reply.calls, results.results, strict=False):
            self._activate_tool(call.name)
            if call.name == self._registry.search_tool_name and not result.is_error:
                for name in parse_found_names(result.text.partition("\n")[0]):
                    self._activate_tool(name, is_found=True)

    def _activate_tool(self, name: str, is_found: bool = False) -> None:
        catalog = self._registry.catalog
        if catalog is None or name not in catalog.specs:
            return
        # Using an offered tool does not change the list, which would invalidate the prompt cache.
        self._is_outdated |= all(each.name != name for each in self._definitions)
        self._active.setdefault(name, replace(catalog.specs[name], deferred=is_found))
        self._recent.pop(name, None)
        self._recent[name] = None

    def _add_builtin(self, function: Callable[..., Any], name: str) -> None:
        builtin = tool(function, name=name, repeatable=True)
        builtin.spec.loads_tools = name == self._registry.search_tool_name
        self._registry.add_builtin(builtin)
        self._is_outdated = True


def _mention_tool(messages: list[Message], name: str) -> bool:
    notice = f' See {name}("'
    for message in messages:
        if message.role == "tool":
            for result in message.results:
                if notice in result.text:
                    return True
    return False
