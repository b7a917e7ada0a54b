"""`toolwire mcp`: serve tools to any MCP client."""

from __future__ import annotations

import asyncio
import signal
import socket
from argparse import ArgumentParser, Namespace

from toolwire.cli.terminal import print_stderr
from toolwire.errors import UsageError
from toolwire.tools.targets import TARGET_HELP, open_tools


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `toolwire mcp` to `parser`."""
    parser.add_argument(
        "targets",
        nargs="*",
        default=["calculator"],
        metavar="TARGET",
        help=f"{TARGET_HELP.replace(' web_search,', '')} (default: calculator)",
    )
    parser.add_argument(
        "--http",
        type=int,
        metavar="PORT",
        help="serve at http://127.0.0.1:PORT/mcp instead of over stdio; 0 picks a free port",
    )


def main(arguments: Namespace) -> int:
    """Serve the target tools over stdio or HTTP, and return the exit code."""
    from toolwire.tools.mcp_server import claim_stdio, make_server, serve_http, serve_stdio

    transport = claim_stdio() if arguments.http is None else _create_listener(arguments.http)
    with open_tools(arguments.targets) as tools:
        server = make_server(tools)
        tool_names = ", ".join(tool.name for tool in tools)
        if isinstance(transport, socket.socket):
            print_stderr(
                f"Serving {tool_names} at http://127.0.0.1:{transport.getsockname()[1]}/mcp"
            )
            asyncio.run(serve_http(server, transport))
        else:
            print_stderr(f"Serving {tool_names} over stdio")
            # Python would wait for the thread that reads stdin, and so ignore Ctrl-C.
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            asyncio.run(serve_stdio(server, *transport))
    return 0


def _create_listener(port: int) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", port))
    except (OSError, OverflowError) as error:
        raise UsageError(f"Cannot listen on port {port}: {error}") from error
