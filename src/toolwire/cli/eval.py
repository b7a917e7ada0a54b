"""`toolwire eval`: measure how a model uses tools on your cases."""

from __future__ import annotations

import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Collection, Iterable
from contextlib import redirect_stdout
from decimal import Decimal
from pathlib import Path
from typing import Any

from toolwire._util.json import parse_exact_json
from toolwire._util.paths import get_data_directory
from toolwire._util.text import escape_control_characters
from toolwire.cli.model_options import MODEL_HELP, add_endpoint_arguments, create_model
from toolwire.cli.terminal import print_stderr
from toolwire.conversation import ServerTool
from toolwire.cost.prices import Price
from toolwire.definition import Tool
from toolwire.definition.files import import_file
from toolwire.errors import UsageError
from toolwire.lab.eval import Evaluation, Variant, evaluate, read_cases, read_variants
from toolwire.lab.eval.record import calculate_fingerprint
from toolwire.lab.files import extract_definitions, is_json_file, read_json
from toolwire.models import resolve_model
from toolwire.models.base import LanguageModel
from toolwire.models.presets import PRESETS
from toolwire.models.remote import Model
from toolwire.tools.targets import DEFAULT_TARGETS, TARGET_HELP, open_tools

_BAR_WIDTH = 30


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `toolwire eval` to `parser`."""
    add = parser.add_argument
    add("cases", type=Path, help="a CSV or JSON Lines file: prompt, tool, arguments, answer")
    add("-m", "--model", help=MODEL_HELP)
    add_endpoint_arguments(parser)
    tools = f"FILE.json, {TARGET_HELP}; may be repeated (default: the calculator and the clock)"
    add("-t", "--tool", action="append", help=tools)
    add("-s", "--system", help="the system prompt")
    add("--deps", help="the tools' context.deps: JSON, FILE.json or FILE.py:NAME")
    add(
        "--really-run",
        action="append",
        default=[],
        metavar="TOOL",
        help="execute this non-repeatable tool",
    )
    add("--max-rounds", type=int, default=8, help="default: 8")
    add("--max-tokens", type=int, help="for each reply")
    add("--temperature", type=float)
    add("--concurrency", type=int, default=4, help="default: 4")
    add("--max-cost", metavar="DOLLARS", help="for the whole evaluation")
    add("--price", nargs=2, metavar=("IN", "OUT"), help="of --model, in dollars a million tokens")
    add("--resume", action="store_true", help="reuse the recorded runs whose inputs are unchanged")
    add("--record", type=Path, metavar="FILE", help="record file (default: in the data directory)")
    add(
        "--threshold",
        type=_parse_threshold,
        metavar="SHARE",
        help="exit 1 if fewer pass: 0.9 or 90%%",
    )
    add("--json", action="store_true", help="print the report as JSON")
    add("--html", type=Path, metavar="FILE", help="also write the report as a page")
    add = parser.add_argument_group("variants to compare with the baseline").add_argument
    add("--vs-description", action="append", default=[], metavar="[TOOL=]TEXT")
    add("--vs-system", action="append", default=[], metavar="TEXT")
    add("--vs-model", action="append", default=[], metavar="MODEL")
    add("--vs-no-tool", action="store_true")
    add("--variants", type=Path, metavar="FILE.toml", help="variants by name, from a file")


def main(arguments: Namespace) -> int:
    """Run the evaluation. Return 1 if it is incomplete or below the threshold."""
    cases = read_cases(arguments.cases)
    if arguments.html and arguments.html.suffix.lower() not in (".html", ".htm"):
        raise UsageError("--html needs a file name that ends in .html.")
    model = create_model(arguments.model, arguments)
    if arguments.price and isinstance(model, Model):
        model.price = Price(*arguments.price)
    targets = arguments.tool or DEFAULT_TARGETS
    definitions = extract_definitions([read_json(Path(t)) for t in targets if is_json_file(t)])
    code_targets = [target for target in targets if not is_json_file(target)]
    with redirect_stdout(sys.stderr), open_tools(code_targets) as tools:
        evaluation = evaluate(
            cases,
            model,
            [*tools, *definitions],
            variants=_build_variants(arguments, _list_tool_names(tools, definitions)),
            really_run=arguments.really_run,
            concurrency=arguments.concurrency,
            record=arguments.record or _get_default_record_path(arguments.cases),
            resume=arguments.resume,
            progress=_show_progress,
            system=arguments.system,
            deps=_load_deps(arguments.deps),
            max_rounds=arguments.max_rounds,
            max_tokens=arguments.max_tokens,
            temperature=arguments.temperature,
            max_cost=arguments.max_cost,
        )
    print(
        escape_control_characters(evaluation.to_json(), as_json=True)
        if arguments.json
        else escape_control_characters(str(evaluation))
    )
    if arguments.html:
        evaluation.save_html(arguments.html, f"Evaluation of {arguments.cases.name}")
    return _check_exit_conditions(evaluation, arguments.threshold)


def _load_deps(source: str | None) -> Any:
    """Return the value of --deps, which is JSON text, a JSON file or FILE.py:NAME."""
    if source is None:
        return None
    if is_json_file(source):
        return read_json(Path(source), Decimal)
    file_path, _, name = source.rpartition(":")
    if file_path.lower().endswith(".py") and name.isidentifier():
        module = import_file(Path(file_path).expanduser())
        if not hasattr(module, name):
            raise UsageError(f"--deps: {file_path} has no variable {name}.")
        return getattr(module, name)
    try:
        return parse_exact_json(source)
    except (ValueError, RecursionError):
        # The value is not shown, because it may hold a key.
        raise UsageError(
            '--deps must be JSON such as {"user": 7}, FILE.json or FILE.py:NAME. '
            "Use a file if your shell removes the double quotes."
        ) from None


def _get_default_record_path(cases_path: Path) -> Path:
    name = calculate_fingerprint(str(cases_path.resolve()))
    return get_data_directory() / "evals" / f"{name}.jsonl"


def _list_tool_names(
    tools: Iterable[Tool[..., Any] | ServerTool], definitions: list[Any]
) -> list[str]:
    bodies = [item.get("function", item) for item in definitions if isinstance(item, dict)]
    names = [str(body.get("name")) for body in bodies if isinstance(body, dict)]
    return [*(tool.name for tool in tools), *names]


def _check_exit_conditions(evaluation: Evaluation, threshold: float | None) -> int:
    """Return the exit code, and print the reason if it is not 0."""
    if not evaluation.is_complete:
        print_stderr("Some cases have no result. Add --resume to run only those.")
        return 1
    if threshold is not None and not evaluation.meets_threshold(threshold):
        passed = evaluation.scores["baseline"].passed or "none, as no case expects anything"
        print_stderr(f"Below the threshold of {threshold * 100:g}%: passed {passed}.")
        return 1
    return 0


def _parse_threshold(text: str) -> float:
    try:
        number = Decimal(text.strip().removesuffix("%"))
        if 0 <= number <= 100:
            return float(number / 100 if number > 1 or "%" in text else number)
    except ArithmeticError:
        pass
    raise ArgumentTypeError(f"expected a value such as 0.9 or 90%, not {text!r}")


def _build_variants(arguments: Namespace, tools: Collection[str]) -> list[Variant]:
    variants = read_variants(arguments.variants) if arguments.variants else []
    for number, text in enumerate(arguments.vs_description, 1):
        name, _, override = text.partition("=")
        matched_name = name != text and next((x for x in tools if x.lower() == name.lower()), None)
        description = {name if name in tools else matched_name: override} if matched_name else text
        variants.append(Variant(f"description {number}", description=description))
    variants += [Variant(f"system {n}", system=s) for n, s in enumerate(arguments.vs_system, 1)]
    variants += [Variant(name, model=name) for name in arguments.vs_model]
    variants += [Variant("no tool", tools=False)] if arguments.vs_no_tool else []
    for variant in variants:
        if isinstance(variant.model, str):
            variant.model = _resolve_variant_model(variant.model, arguments)
    return variants


def _resolve_variant_model(name: str, arguments: Namespace) -> LanguageModel:
    """Resolve `name`, sending the baseline's API key only to the baseline's endpoint."""
    if arguments.base_url and name.partition(":")[0] not in ("local", *PRESETS):
        return create_model(name, arguments)
    return resolve_model(name)


def _show_progress(done: int, total: int) -> None:
    """Draw a progress bar on a terminal, or log a line at every 10%."""
    filled = _BAR_WIDTH * done // total
    bar = f"[{'#' * filled:.<{_BAR_WIDTH}}] {done}/{total}"
    if sys.stderr.isatty():
        # Return the cursor to column 0, so that later output overwrites the bar.
        print(bar if done < total else " " * len(bar), end="\r", file=sys.stderr, flush=True)
    elif done and 10 * done // total > 10 * (done - 1) // total:
        print_stderr(bar)
