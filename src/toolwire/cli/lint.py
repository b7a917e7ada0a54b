"""`toolwire lint`: check tool definitions, or a saved message list."""

from __future__ import annotations

import json
import os
import sys
from argparse import ArgumentParser, Namespace
from contextlib import redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import Any

import msgspec

from toolwire._util import json as json_util
from toolwire._util.text import escape_control_characters
from toolwire.dialects import DIALECTS
from toolwire.errors import UsageError
from toolwire.lab.files import extract_definitions, is_json_file, read_json
from toolwire.lab.lint import Report, lint_messages, lint_tools, repair_messages
from toolwire.lab.lint.messages import contains_messages
from toolwire.lab.lint.report import format_report
from toolwire.lab.lint.schemas import PROVIDERS
from toolwire.tools.targets import TARGET_HELP, open_tools


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `toolwire lint` to `parser`."""
    add = parser.add_argument
    add("target", nargs="+", help=f"FILE.json with definitions or messages, {TARGET_HELP}")
    add("--ignore", action="append", default=[], metavar="CODE[:TOOL]", help="may be repeated")
    add("--provider", action="append", choices=PROVIDERS, help="whose rules apply (default: all)")
    add("--all", action="store_true", help="list every finding instead of grouping repeated ones")
    add("--json", action="store_true", help="print the report as JSON")
    add = parser.add_argument_group("a message list or a whole request").add_argument
    add("--dialect", choices=DIALECTS, help="default: the one that it is written in")
    add("--repair", type=Path, metavar="FILE", help="write the repaired list there")
    add("--force", action="store_true", help="let --repair replace a file that exists")
    add("--tools", action="store_true", help="check the request's tools instead")


def main(arguments: Namespace) -> int:
    """Run the checks. Return 1 if there are findings."""
    ignore = [code.strip() for codes in arguments.ignore for code in codes.split(",")]
    files = [t for t in arguments.target if is_json_file(t) or _is_other_file(t)]
    documents = [read_json(Path(file), msgspec.Raw) for file in files]
    if any(map(contains_messages, documents)) and not arguments.tools:
        if len(arguments.target) > 1:
            raise UsageError("Give a message list on its own, or add --tools.")
        report = _check_messages(documents[0], ignore, arguments)
    elif arguments.repair:
        raise UsageError("--repair needs a saved message list.")
    else:
        definitions = extract_definitions(documents)
        if files and not any(
            isinstance(item, dict) and _is_tool_definition(item) for item in definitions
        ):
            raise UsageError(f"{', '.join(files)}: there is no tool definition or message in it.")
        code_targets = [target for target in arguments.target if target not in files]
        with redirect_stdout(sys.stderr), open_tools(code_targets) as tools:
            providers = arguments.provider or PROVIDERS
            report = lint_tools([*definitions, *tools], ignore=ignore, providers=providers)
    if arguments.json:
        print(
            escape_control_characters(
                json.dumps({"version": 1, **asdict(report)}, ensure_ascii=False), as_json=True
            )
        )
    else:
        print(escape_control_characters(format_report(report, is_grouped=not arguments.all)))
    return 1 if report.findings else 0


def _is_other_file(target: str) -> bool:
    # Unlike Path.is_file, this accepts a command that exceeds the file name length limit.
    return Path(target).suffix.lower() not in ("", ".py") and os.path.isfile(target)  # noqa: PTH113


def _is_tool_definition(definition: dict[str, Any]) -> bool:
    return bool(definition.keys() & {"name", "type", "function", "description"})


def _check_messages(document: Any, ignore: list[str], arguments: Namespace) -> Report:
    report = lint_messages(document, dialect=arguments.dialect, ignore=ignore)
    if (output := arguments.repair) is None:
        return report
    if output.exists() and not arguments.force:
        raise UsageError(f"{output} exists. Name another file, or add --force to replace it.")
    repaired = repair_messages(document, dialect=arguments.dialect)
    temporary_path = output.with_name(f"{output.name}.partial")
    temporary_path.write_bytes(msgspec.json.format(json_util.encode_json(repaired)) + b"\n")
    temporary_path.replace(output)
    remaining = lint_messages(repaired, dialect=arguments.dialect).findings
    report.notes.append(
        f"Wrote {output}, which {'is not yet valid' if remaining else 'breaks no rule'}."
    )
    report.notes += [
        f"Not repaired: {item.place}: {item.code}: {item.message}" for item in remaining
    ]
    return report
