"""`toolwire view`: show a run as a page."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from toolwire._util.text import escape_control_characters
from toolwire.cli.store_options import StoredRunName, add_store_argument, locate_run
from toolwire.viewer import view


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `toolwire view` to `parser`."""
    parser.add_argument(
        "run",
        nargs="?",
        metavar="RUN",
        help="a journal, the start of its name, or a stored run's ID (default: the latest run)",
    )
    add_store_argument(parser)
    parser.add_argument("-o", "--output", metavar="FILE", help="only save the page, to this file")


def main(arguments: Namespace) -> int:
    """Write the page and print its path."""
    run = locate_run(arguments.run, arguments.store)
    source = run.store.read_run(run.run_id) if isinstance(run, StoredRunName) else run
    print(escape_control_characters(str(view(source, arguments.output))))
    return 0
