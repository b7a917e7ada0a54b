"""The `toolwire` command. Each key of `COMMANDS` names a lazily imported subcommand module."""

from __future__ import annotations

import argparse
import importlib
import io
import sys
from collections.abc import Sequence

from toolwire.cli.terminal import print_stderr
from toolwire.errors import ToolwireError, UsageError

COMMANDS = {
    "run": "Run a prompt on a model, with tools",
    "runs": "List or delete stored runs, or list their pending calls",
    "calc": "Evaluate an arithmetic expression exactly",
    "serve": "Start the gateway between the OpenAI and Anthropic formats",
    "models": "List the gateway's models",
    "keys": "Create, list, update or revoke the gateway's client keys",
    "usage": "Report the gateway's token usage and cost",
    "lint": "Check tool definitions or a saved message list",
    "eval": "Measure how a model uses tools on your cases",
    "probe": "Test an endpoint's support for tool calling",
    "view": "Render a run as an HTML page",
    "mcp": "Serve tools over MCP",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Parse the command line and run the subcommand.

    Args:
        argv: The arguments after the program name. Defaults to `sys.argv[1:]`.

    Returns:
        The exit code: 0 for success, 1 for a failed run or findings, 2 for invalid input and
        130 for a keyboard interrupt.
    """
    # Windows gives pipes a legacy code page, which cannot encode Bengali.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="replace")
    argument_list = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(
        prog="toolwire", description="Wire a function to any language model."
    )
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    try:
        for name, summary in COMMANDS.items():
            subparser = subparsers.add_parser(name, help=summary, description=summary)
            if argument_list[:1] == [name]:
                command = importlib.import_module(f"toolwire.cli.{name}")
                command.add_arguments(subparser)
        arguments = parser.parse_args(argument_list)
        return int(command.main(arguments))
    except BrokenPipeError:
        return 1
    except (ToolwireError, OSError) as error:
        print_stderr(f"toolwire: {error}")
        return 2 if isinstance(error, UsageError | OSError) else 1
    except KeyboardInterrupt:
        print_stderr("toolwire: interrupted")
        return 130
