"""A model's score on a seeded sample of BFCL's "simple" and "irrelevance" cases.

The cases are the Berkeley Function Calling Leaderboard's (Apache-2.0), by the Gorilla team at
UC Berkeley. They are read from its package, which needs none of its dependencies for this:

    pip install --no-deps --target ../bfcl bfcl-eval==2026.3.23
    python benchmarks/bfcl.py ../bfcl --record bfcl-runs.jsonl
"""

import argparse
import json
import random
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from toolwire.cli.model_options import MODEL_HELP, add_endpoint_arguments, create_model
from toolwire.lab.eval import Case, evaluate
from toolwire.lab.eval.matching import ONE_OF
from toolwire.lab.eval.statistics import calculate_rate

CATEGORIES = ("simple_python", "irrelevance")
JSON_TYPES = {"dict": "object", "float": "number", "tuple": "array", "any": "string"}


def read_rows(path: Path) -> dict[str, Any]:
    """Return the rows of a JSON Lines file by ID."""
    return {row["id"]: row for row in map(json.loads, path.read_text("utf-8").splitlines())}


def convert_schema(node: dict[str, Any]) -> dict[str, Any]:
    """Convert BFCL's Python type names to JSON Schema types."""
    schema = node | {"type": JSON_TYPES.get(node["type"], node["type"])}
    if "properties" in node:
        schema["properties"] = {
            key: convert_schema(item) for key, item in node["properties"].items()
        }
    if "items" in node:
        schema["items"] = convert_schema(node["items"])
    return schema


def convert_ground_truth(ground_truth: Any) -> Any:
    """Convert BFCL's lists of accepted values, in which "" marks an optional key."""
    if isinstance(ground_truth, dict):
        return {
            key: {ONE_OF: [None if item == "" else convert_ground_truth(item) for item in choices]}
            for key, choices in ground_truth.items()
        }
    return (
        list(map(convert_ground_truth, ground_truth))
        if isinstance(ground_truth, list)
        else ground_truth
    )


def sample_cases(
    data_directory: Path, category: str, count: int
) -> Iterator[tuple[Case, dict[str, Any]]]:
    """Yield `count` cases, each with its only tool. Irrelevance cases expect no call."""
    name = f"BFCL_v4_{category}.json"
    answers = (
        {} if category == "irrelevance" else read_rows(data_directory / "possible_answer" / name)
    )
    questions = list(read_rows(data_directory / name).values())
    random.Random(0).shuffle(questions)
    for row in questions[:count]:
        [[prompt]], [function] = row["question"], row["function"]
        case = Case(prompt["content"], "none", id=row["id"])
        if answers:
            [(case.tool, ground_truth)] = answers[case.id]["ground_truth"][0].items()
            case.arguments = convert_ground_truth(ground_truth)
        yield case, function | {"parameters": convert_schema(function["parameters"])}


def main() -> None:
    """Evaluate the sample and print the pass rate of each category."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("package", type=Path, help="the directory that bfcl-eval was installed in")
    parser.add_argument("-m", "--model", help=MODEL_HELP)
    add_endpoint_arguments(parser)
    parser.add_argument("--each", type=int, default=50, help="cases of each category (default: 50)")
    parser.add_argument("--record", type=Path, help="a file that keeps the runs, to resume from")
    parser.add_argument(
        "--max-tokens", nargs=2, type=int, default=[2048, 2048], metavar=("SIMPLE", "IRRELEVANCE")
    )
    arguments = parser.parse_args()
    model = create_model(arguments.model, arguments)
    for category, max_tokens in zip(CATEGORIES, arguments.max_tokens, strict=True):
        trials = []
        for case, tool in sample_cases(
            arguments.package / "bfcl_eval/data", category, arguments.each
        ):
            # As in BFCL, only the first reply counts.
            limits = {"max_rounds": 1, "max_tokens": max_tokens, "temperature": 0}
            [trial] = evaluate([case], model, [tool], record=arguments.record, **limits).trials
            trials.append(trial)
            print(case.id, trial.error or ", ".join(trial.faults) or "passed", flush=True)
        faults = Counter(fault for trial in trials for fault in trial.faults)
        passed = calculate_rate([trial.passed for trial in trials if not trial.error])
        print(f"== {category}: {passed} {dict(faults)}")


if __name__ == "__main__":
    main()
