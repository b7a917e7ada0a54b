"""`toolwire calc`: evaluate an expression exactly."""

from __future__ import annotations

import argparse
import sys

from toolwire.calc import calculate


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `toolwire calc` to `parser`."""
    parser.add_argument(
        "expression",
        nargs="*",
        help="such as '23,450 * 18%%'; quote it, so that the shell does not expand * and (. "
        "If omitted, it is read from standard input",
    )
    parser.epilog = "An expression may start with a minus."
    # argparse would parse -2^2 as an option. An unused prefix disables option parsing.
    parser.prefix_chars = "\0"
    parser.set_defaults(print_help=parser.print_help)


def main(arguments: argparse.Namespace) -> int:
    """Print the value of the expression.

    Args:
        arguments: The parsed command line.

    Returns:
        The exit status.

    Raises:
        CalculationError: The expression cannot be evaluated.
    """
    words = arguments.expression
    if words in (["-h"], ["--help"]):
        arguments.print_help()
    elif words or sys.stdin.isatty():
        print(calculate(" ".join(words)))
    else:
        print(calculate(sys.stdin.buffer.read().decode(errors="replace")))
    return 0
