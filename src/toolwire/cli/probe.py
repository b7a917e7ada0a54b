"""`toolwire probe`: test which tool-calling features an endpoint supports."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path

from toolwire._util.text import escape_control_characters
from toolwire.cli.model_options import MODEL_HELP, add_endpoint_arguments, create_model
from toolwire.lab.probe import Check, probe


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `toolwire probe` to `parser`."""
    parser.add_argument("model", nargs="?", help=MODEL_HELP)
    add_endpoint_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print the outcome as JSON")
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="also save that JSON")


def main(arguments: Namespace) -> int:
    """Run the probe and print each check as it completes."""
    result = probe(
        create_model(arguments.model, arguments), None if arguments.json else _print_check
    )
    if arguments.json:
        print(escape_control_characters(result.to_json(), as_json=True))
    if arguments.output:
        arguments.output.write_text(result.to_json() + "\n", encoding="utf-8")
    return 0


def _print_check(name: str, check: Check) -> None:
    evidence = escape_control_characters(" ".join(check.evidence.split()))
    print(f"{name:21}{check.outcome:9}{evidence}", flush=True)
