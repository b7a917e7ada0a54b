"""The stdio and HTTP transports of an MCP server."""

from __future__ import annotations

import os
import re
import shlex
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from toolwire.errors import UsageError, require_extra
from toolwire.tools.mcp_client.http import open_http_transport
from toolwire.tools.mcp_client.wire import register_stdio_encoding

with require_extra("mcp"):
    import httpx2
    from mcp import StdioServerParameters, stdio_client

Target = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

_ASSIGNMENT = re.compile(r"(\w+)=")


def resolve_target(
    target: Target,
    env: Mapping[str, str] | None,
    headers: Mapping[str, str] | None,
    auth: httpx2.Auth | None,
) -> tuple[str, Callable[[], Any]]:
    """Return a label for `target` that contains no secrets, and a factory for its transport."""
    if isinstance(target, str) and target.strip().startswith(("http://", "https://")):
        if env:
            raise UsageError("env requires a command target; use headers with a URL.")
        if not isinstance(auth, httpx2.Auth | None):
            raise UsageError(
                "auth must be an httpx2.Auth, such as one from mcp.client.oauth, "
                f"not {type(auth).__name__}. To send a token, use BearerAuth(token)."
            )
        # A URL's path and query, like a command's arguments, may contain secrets.
        label = urlsplit(target.strip()).netloc.rpartition("@")[2]
        return label, partial(open_http_transport, target.strip(), headers, auth)
    if headers or auth is not None:
        option = "headers" if headers else "auth"
        raise UsageError(f"{option} requires a URL target; use env with a command.")
    argv, variables = split_command(target), {}
    while argv and (assignment := _ASSIGNMENT.match(argv[0])):
        variables[assignment[1]] = os.path.expandvars(argv.pop(0)[assignment.end() :])
    if not argv:
        raise UsageError("target must be the command or URL of an MCP server.")
    label = Path(argv[0]).name
    if label.lower().endswith(".py") and Path(argv[0]).is_file():
        argv.insert(0, sys.executable)
    # Besides `env`, the SDK passes only a few safe variables, such as PATH and HOME.
    server = StdioServerParameters(
        command=argv[0],
        args=argv[1:],
        env=variables | dict(env or {}),
        encoding=register_stdio_encoding(),
    )
    # A notebook's sys.stderr has no file descriptor for a subprocess to inherit.
    transport = partial(stdio_client, server, sys.__stderr__ or sys.stderr)
    return label, transport


def split_command(command: Target) -> list[str]:
    """Split `command` into arguments and expand `~`, without invoking a shell."""
    if isinstance(command, str) and not os.path.isfile(command):  # noqa: PTH113 - any length
        lexer = shlex.shlex(command, posix=True)
        lexer.whitespace_split, lexer.commenters = True, ""
        if sys.platform == "win32":  # Windows paths contain backslashes and apostrophes.
            lexer.escape, lexer.quotes = "", '"'
        try:
            command = list(lexer)
        except ValueError as error:
            raise UsageError(f"The MCP server's command cannot be parsed: {error}.") from None
    argv = [command] if isinstance(command, str | os.PathLike) else command
    return [os.path.expanduser(argument) for argument in argv]  # noqa: PTH111 - not all are paths
