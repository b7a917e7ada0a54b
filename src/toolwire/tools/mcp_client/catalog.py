"""The `Tool` objects for a server's current tool definitions."""

from __future__ import annotations

import logging
from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from toolwire._util.json import encode_json
from toolwire._util.text import escape_control_characters
from toolwire.conversation import Json
from toolwire.definition import ArgumentsError, Context, Tool
from toolwire.definition.errors import truncate_text
from toolwire.errors import UsageError
from toolwire.execution.registry import LiveTools
from toolwire.tools.mcp_client.definitions import get_option, repair_definition
from toolwire.tools.mcp_client.errors import McpError

Tools = list[Tool[..., Any]]
SendCall = Callable[[str, Json, Callable[[str], None]], Awaitable[Any]]

_MAX_WARNING_LENGTH = 300

logger = logging.getLogger("toolwire")


@dataclass(frozen=True)
class CatalogOptions:
    """The options of `mcp_tools` that select and configure tools."""

    only: bool | Collection[str]
    prefix: str
    approve: bool | Collection[str] | Mapping[str, Callable[..., object]]
    repeatable: bool | Collection[str]
    trust_hints: bool
    timeout: float | None


class ToolCatalog:
    """The tools of one connection. `tools` is updated in place."""

    def __init__(self, server_name: str, options: CatalogOptions, send_call: SendCall) -> None:
        self.tools: Tools = LiveTools()
        self._server_name = server_name
        self._options = options
        self._send_call = send_call
        self._sources: dict[str, Json] = {}
        self._tools_by_name: dict[str, Tool[..., Any]] = {}
        self._warnings: set[str] = set()
        self._is_loaded = False

    def update_tools(self, definitions: list[Any]) -> None:
        """Replace the tools. Raise `UsageError` if the options do not match the first list."""
        sources = self._index_definitions(definitions)
        if not self._is_loaded:
            for option in ("only", "approve", "repeatable"):
                _validate_selection(option, getattr(self._options, option), list(sources))
        tools = {}
        for name, source in sources.items():
            tool = previous = self._tools_by_name.get(name)
            if source != self._sources.get(name) and _is_selected(self._options.only, name):
                tool = self._create_tool(name, source)
            if previous and tool and not tool.repeatable:
                previous.repeatable = False  # An existing agent must not rely on a withdrawn hint.
            if tool:
                tools[name] = tool
        self._sources, self._tools_by_name, self._is_loaded = sources, tools, True
        self.tools[:] = tools.values()

    def require_tool(self, name: str) -> Tool[..., Any]:
        """Return the current tool `name`, or raise `McpError` if the server has removed it."""
        if (tool := self._tools_by_name.get(name)) is None:
            raise McpError(
                f"{self._server_name} no longer offers {name}, so the call was not sent."
            )
        return tool

    def _index_definitions(self, definitions: list[Any]) -> dict[str, Json]:
        sources: dict[str, Json] = {}
        for index, source in enumerate(definitions):
            name = source.get("name") if isinstance(source, dict) else None
            if not isinstance(name, str) or not name:
                self._log_warning(f"skipped the tool at index {index}: it has no name")
            elif sources.setdefault(name, source) != source:
                self._log_warning(f"skipped a second tool with the name {name!r}")
        return sources

    def _create_tool(self, name: str, source: Json) -> Tool[..., Any] | None:
        options = self._options

        async def call_tool(_toolwire: Context[Any] = Context(None), **arguments: Any) -> Any:  # noqa: B008
            _reject_inexact_numbers(name, arguments)
            if source != self._sources.get(name):  # The caller has an outdated definition.
                self.require_tool(name).validate(encode_json(arguments).decode())
            return await self._send_call(name, arguments, _toolwire.progress)

        is_read_only = get_option(source, "annotations", "readOnlyHint") is True
        is_idempotent = get_option(source, "annotations", "idempotentHint") is True
        is_hinted = options.trust_hints and (is_read_only or is_idempotent)
        vars(call_tool)["read_only_hint"] = is_read_only
        settings: Json = {
            "name": options.prefix + name,
            "timeout": options.timeout,
            "approve": _is_selected(options.approve, name),
            "repeatable": is_hinted or _is_selected(options.repeatable, name),
        }
        try:
            definition, repairs = repair_definition(source)
            definition["name"] = name
            tool = Tool.from_definition(definition, call_tool, **settings)
        except Exception as error:  # A malformed schema can raise anything.
            self._log_warning(f"skipped the tool {name!r}: {str(error).removeprefix(f'{name}: ')}")
            return None
        if repairs:
            self._log_warning(f"repaired the schema of the tool {name!r} at {', '.join(repairs)}")
        if isinstance(options.approve, Mapping) and (predicate := options.approve.get(name)):
            try:
                settings["approve"] = predicate
                return Tool.from_definition(definition, call_tool, **settings)
            except UsageError as error:
                if not self._is_loaded:
                    raise
                self._log_warning(f"every call of {name!r} now requires approval: {error}")
        return tool

    def _log_warning(self, message: str) -> None:
        message = escape_control_characters(truncate_text(message, _MAX_WARNING_LENGTH))
        if message not in self._warnings:
            self._warnings.add(message)
            logger.warning("%s: %s", self._server_name, message)


def _is_selected(selection: bool | Collection[str], name: str) -> bool:
    if isinstance(selection, bool):
        return selection
    return name == selection if isinstance(selection, str) else name in selection


def _validate_selection(option: str, selection: bool | Collection[str], names: list[str]) -> None:
    if isinstance(selection, bool):
        return
    if callable(selection):
        raise UsageError(f"{option} takes tool names; pass a predicate as {{name: predicate}}")
    selected_names = {selection} if isinstance(selection, str) else set(selection)
    # A misspelled name must not silently disable approval.
    if unknown := sorted(selected_names.difference(names)):
        raise UsageError(
            f"{option} names {unknown[0]!r}, but the server's tools are {', '.join(names)}"
        )


def _reject_inexact_numbers(name: str, value: Any) -> None:
    """Reject any `Decimal`: validation leaves one only if the SDK's float would round it."""
    if isinstance(value, Decimal):
        raise ArgumentsError(
            f"{name}: not sent, since MCP would round {value}. "
            "Send it as a string if the tool takes one; otherwise tell the user."
        )
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            _reject_inexact_numbers(name, item)
