"""Resolution of command-line tool targets."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from toolwire.conversation import ServerTool
from toolwire.definition import Tool
from toolwire.definition.files import load_tools
from toolwire.errors import UsageError
from toolwire.tools import calculator, get_current_time, web_search

DEFAULT_TARGETS = ("calculator", "get_current_time")
TARGET_HELP = (
    "calculator, get_current_time, web_search, FILE.py, FILE.py:FUNCTION, "
    "or an MCP server as 'mcp:COMMAND' or its URL"
)

_BUILT_IN_TOOLS: dict[str, Tool[..., Any] | ServerTool] = {
    "calculator": calculator,
    "get_current_time": get_current_time,
    "web_search": web_search(),
}


@contextmanager
def open_tools(targets: Iterable[str]) -> Iterator[list[Tool[..., Any] | ServerTool]]:
    """Yield the tools that `targets` name. MCP servers stay connected until the block exits."""
    tools: list[Tool[..., Any] | ServerTool] = []
    with ExitStack() as connections:
        for target in dict.fromkeys(targets):
            if target in _BUILT_IN_TOOLS:
                target_tools = [_BUILT_IN_TOOLS[target]]
            elif target.startswith(("mcp:", "http://", "https://")):
                from toolwire.tools.mcp import mcp_tools

                target_tools = [*connections.enter_context(mcp_tools(target.removeprefix("mcp:")))]
            elif ".py" in target.lower():
                target_tools = [*load_tools(target)]
            else:
                raise UsageError(f"Unknown tool {target!r}. Expected {TARGET_HELP}.")
            tools += [tool for tool in target_tools if tool not in tools]
        yield tools
