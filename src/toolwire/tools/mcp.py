"""Tools provided by a Model Context Protocol (MCP) server."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from toolwire.definition.options import validate_options
from toolwire.tools.mcp_client.catalog import CatalogOptions
from toolwire.tools.mcp_client.connection import McpConnection
from toolwire.tools.mcp_client.errors import McpError
from toolwire.tools.mcp_client.transport import Target, resolve_target

if TYPE_CHECKING:
    import httpx2

__all__ = ["McpConnection", "McpError", "mcp_tools"]


def mcp_tools(
    target: Target,
    *,
    env: Mapping[str, str] | None = None,
    headers: Mapping[str, str] | None = None,
    auth: httpx2.Auth | None = None,
    only: Collection[str] | None = None,
    prefix: str = "",
    approve: bool | Collection[str] | Mapping[str, Callable[..., object]] = False,
    repeatable: bool | Collection[str] = False,
    trust_hints: bool = False,
    timeout: float | None = 120.0,
    connect_timeout: float = 60.0,
) -> McpConnection:
    """Create a context manager that connects to an MCP server and yields its tools.

    Use it with `with` or `async with`. A server started from a command is stopped on exit. `only`,
    `approve` and `repeatable` use the server's tool names, without `prefix`.

    Args:
        target: An HTTP(S) URL, or a command as a string, a path or a list of arguments. No shell
            is used. Leading `NAME=value` arguments set environment variables, and a `.py` file
            runs with the current interpreter.
        env: Environment variables for a command. It inherits only a few others, such as `PATH`
            and `HOME`.
        headers: HTTP headers for a URL, such as `Authorization`.
        auth: The authentication for a URL, such as `BrowserAuth`, `ClientCredentialsAuth` or
            `BearerAuth` from `mcp.client.oauth`.
        only: The names of the tools to include, or None for all.
        prefix: A string to prepend to each tool name, to avoid collisions between servers.
        approve: The tools whose calls require approval: True for all, a collection of names, or
            a mapping from names to predicates as in `tool`.
        repeatable: The tools that are safe to execute twice: True for all, or their names.
        trust_hints: Whether tools that the server annotates with `readOnlyHint` or
            `idempotentHint` are also repeatable.
        timeout: The time limit for each call in seconds, or None for no limit. On timeout the
            server receives a cancellation and the outcome of the call is unknown.
        connect_timeout: The time limit in seconds to start the server, connect and list tools.

    Returns:
        A context manager that yields a list of `Tool` objects. The list is updated when the
        server's tools change. An unusable definition is skipped, with a logged warning.

    Raises:
        UsageError: `target`, `auth` or `timeout` is invalid, `env` is given with a URL, or
            `headers` or `auth` with a command. On entry: the connection fails or times out, or an
            option names an unknown tool.
    """
    validate_options("mcp_tools", {"timeout": timeout})
    label, transport_factory = resolve_target(target, env, headers, auth)
    only_names = True if only is None else only
    # An iterator would be exhausted by the first tool list.
    only_names, approve, repeatable = map(_copy_selection, (only_names, approve, repeatable))
    options = CatalogOptions(only_names, prefix, approve, repeatable, trust_hints, timeout)
    return McpConnection(label, transport_factory, options, connect_timeout)


def _copy_selection(selection: Any) -> Any:
    return list(selection) if isinstance(selection, Iterator) else selection
