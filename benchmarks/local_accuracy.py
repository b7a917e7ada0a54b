"""Measures the accuracy of the default local model with and without tools.

    python benchmarks/local_accuracy.py [PART ...] [--seed N] [--gsm8k FILE] [--record FILE]

With --record, each outcome is appended to FILE, and an interrupted run resumes from it.
"""

import argparse
import json
import random
import re
import sys
from fractions import Fraction
from pathlib import Path

from local_questions import generate_arithmetic_questions, sample_no_tool_questions

from toolwire import Agent
from toolwire.tools import calculator, get_current_time

PUBLISHED_SEED = 2027
TOOLS = [calculator, get_current_time]
NUMBER = re.compile(r"(?:(?<![\w)])-)?\d+(?:,\d+)*(?:\.\d+)?")
AGENTS = {
    "sums": Agent("local", TOOLS),
    "sums-alone": Agent("local"),
    # The decision to call comes first, so the rest of the answer is not needed.
    "toolless": Agent("local", TOOLS, max_rounds=1, max_tokens=1),
    "written": Agent("local", TOOLS),
    "gsm8k": Agent("local", TOOLS),
    "gsm8k-alone": Agent("local"),
}


def extract_numbers(text):
    """Return the numbers in `text` as fractions."""
    return [Fraction(number.replace(",", "")) for number in NUMBER.findall(text)]


def extract_final_number(answer, question):
    """Return the last number in `answer`, preferring one that is not in `question`."""
    answer_numbers = extract_numbers(answer)
    new_numbers = [number for number in answer_numbers if number not in extract_numbers(question)]
    return (new_numbers or answer_numbers or [None])[-1]


def sample_word_problems(path, seed):
    """Yield a seeded sample of GSM8K questions with their answers."""
    rows = [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]
    for row in random.Random(seed).sample(rows, 50):
        yield row["question"], extract_numbers(row["answer"])[-1]


def load_questions(part, seed, gsm8k_path):
    """Return the (question, expected value) pairs of `part`."""
    if part == "toolless":
        return [(question, None) for question in sample_no_tool_questions(seed, 20)]
    if part.startswith("gsm8k"):
        return list(sample_word_problems(gsm8k_path, seed))
    return [
        (item.question, item.value)
        for item in generate_arithmetic_questions(seed, 40, in_words=part != "written")
    ]


def run_question(part, question):
    """Run the agent of `part` on `question` and return the outcome record."""
    result = AGENTS[part].run(question)
    return {
        "part": part,
        "question": question,
        "answer": result.text,
        "calls": [call.arguments for message in result.messages for call in message.calls],
        "doubted": bool(result.doubts),
    }


def is_correct(outcome, expected):
    """Return whether the answer is `expected`, or, if that is None, no tool was called."""
    if expected is None:
        return not outcome["calls"]
    return extract_final_number(outcome["answer"], outcome["question"]) == expected


def main():
    """Print the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(AGENTS), help=", ".join(AGENTS))
    parser.add_argument("--seed", type=int, default=PUBLISHED_SEED)
    parser.add_argument("--gsm8k", type=Path, default="../shared/gsm8k/test.jsonl")
    parser.add_argument("--record", type=Path)
    options = parser.parse_args()
    recorded_outcomes = {}
    if options.record and options.record.exists():
        for outcome in map(json.loads, options.record.read_text(encoding="utf-8").splitlines()):
            recorded_outcomes[outcome["part"], outcome["question"]] = outcome

    print(
        "| Part | Questions | Right | Wrong, doubted | Wrong, not doubted |\n|---|---|---|---|---|"
    )
    for part in options.parts:
        questions = load_questions(part, options.seed, options.gsm8k)
        failure_flags = []
        for question, expected in questions:
            if not (outcome := recorded_outcomes.get((part, question))):
                outcome = run_question(part, question)
                if options.record:
                    with options.record.open("a", encoding="utf-8") as record_file:
                        print(json.dumps(outcome), file=record_file)
            if not is_correct(outcome, expected):
                failure_flags.append(outcome["doubted"])
                print(f"Expected {expected}: {outcome}", file=sys.stderr)
        counts = (
            len(questions),
            len(questions) - len(failure_flags),
            sum(failure_flags),
            len(failure_flags) - sum(failure_flags),
        )
        print("|", " | ".join(map(str, [part, *counts])), "|", flush=True)


if __name__ == "__main__":
    main()
