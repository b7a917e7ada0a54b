"""Verification: its accuracy on the labelled answers, and its CPU time."""

import asyncio
import json
import random
import time
from collections import Counter
from pathlib import Path
from statistics import median

from toolwire import Agent
from toolwire.calc import calculate
from toolwire.conversation import Call, CallResult, Message, Text, ToolSpec
from toolwire.testing import ScriptedModel, call
from toolwire.tools import calculator
from toolwire.verification.verifier import Verifier

CASES_PATH = Path(__file__).with_name("verification_cases.jsonl")
ROLES = {"calculator": "calculator", "list_invoices": "checked"}
REPEAT_COUNT = 5


def create_exchange(name, arguments, result):
    return [
        Message("assistant", [Call("id", name, json.dumps(arguments))]),
        Message("tool", [CallResult("id", result)]),
    ]


def build_messages(case):
    turns = [("system", case["system"])] if case.get("system") else []
    for question, answer in case.get("history") or ():
        turns += [("user", question), ("assistant", answer)]
    messages = [Message(role, [Text(text)]) for role, text in [*turns, ("user", case["prompt"])]]
    for lookup in case.get("lookups") or ():
        messages += create_exchange(lookup["tool"], {}, lookup["result"])
    for expression in case["calls"]:
        result = str(calculate(expression))
        messages += create_exchange("calculator", {"expression": expression}, result)
    return messages


def has_finding(case):
    verifier = Verifier(build_messages(case), ROLES)
    if "answer" in case:
        return bool(verifier.verify_answer(case["answer"]))
    spec = ToolSpec(
        case["tool"], case["description"], {"properties": dict.fromkeys(case["arguments"])}
    )
    return bool(
        verifier.verify_arguments([(Call("id", case["tool"], json.dumps(case["arguments"])), spec)])
    )


def measure_milliseconds(function):
    durations = []
    for _ in range(REPEAT_COUNT):
        start = time.process_time()
        function()
        durations.append(time.process_time() - start)
    return min(durations) * 1e3


def print_accuracy(cases):
    totals, flagged = Counter(), Counter()
    for case in cases:
        totals[case["kind"]] += 1
        flagged[case["kind"]] += has_finding(case)
    print("| Cases | Count | With a finding |\n|---|---|---|")
    for kind, count in totals.items():
        print(f"| {kind} | {count} | {flagged[kind]} |")


def create_invoice_list(generator, length):
    rows = (
        {
            "id": generator.randrange(10**6),
            "customer": "Customer",
            "due": generator.randrange(10**8) / 100,
        }
        for _ in range(length // 56)
    )
    return json.dumps(list(rows))


def create_long_run(round_count):
    """Return a function that verifies a payment and an answer after 50 KB results."""
    generator = random.Random(1)
    messages = [Message("user", [Text("Pay the overdue invoices, plus 2%.")])]
    for page in range(round_count):
        messages += create_exchange(
            "list_invoices", {"page": page}, create_invoice_list(generator, 50_000)
        )
    messages += create_exchange("calculator", {"expression": "1234567.25 * 1.02"}, "1259258.595")
    payment = Call("id", "pay", '{"amount": 1259258.60, "fee": 7351.27}'), ToolSpec("pay", "", {})

    def verify():
        verifier = Verifier(messages, ROLES)
        assert not verifier.verify_arguments([payment])
        assert not verifier.verify_answer("I paid 1,259,258.60, of which 24,691.35 is the 2% fee.")

    return verify


def create_equations(count):
    return "\n".join(
        f"{n + 3} × {n * 7 + 101:,} = {(n + 3) * (n * 7 + 101):,}" for n in range(count)
    )


def create_long_answer(count):
    equations = create_equations(count)
    messages = [Message("user", [Text(equations.replace("=", "?"))])]
    return lambda: Verifier(messages, ROLES).verify_answer(equations)


async def measure_longest_stall(answer):
    """Return the longest time, in ms, for which an async run blocks the event loop."""
    agent = Agent(ScriptedModel(call("calculator", expression="3 * 101"), answer), [calculator])
    run, longest = asyncio.create_task(agent.arun("Price these.")), 0.0
    while not run.done():
        start = time.perf_counter()
        await asyncio.sleep(0)
        longest = max(longest, time.perf_counter() - start)
    assert run.result().status == "done"
    return longest * 1e3


def main():
    cases = [json.loads(line) for line in CASES_PATH.read_text(encoding="utf-8").splitlines()]
    print_accuracy(cases)
    runs = [(build_messages(case), case["answer"]) for case in cases if case["kind"] == "correct"]
    durations = [
        measure_milliseconds(lambda run=run: Verifier(run[0], ROLES).verify_answer(run[1]))
        for run in runs
    ]
    print("\n| Work | ms | At ten times the size, ms |\n|---|---|---|")
    print(f"| A correct answer of the set, median | {median(durations):.2f} | |")
    for title, create, size in (
        ("A payment and an answer after 60 results of 50 KB", create_long_run, 60),
        ("200 expressions in the prompt, and their equations", create_long_answer, 200),
    ):
        usual, large = (measure_milliseconds(create(each)) for each in (size, size * 10))
        print(f"| {title} | {usual:.0f} | {large:.0f} |")
    usual, large = (asyncio.run(measure_longest_stall(create_equations(n))) for n in (2000, 20_000))
    print(f"| Longest event loop stall in `arun`, 2,000 equations | {usual:.0f} | {large:.0f} |")


if __name__ == "__main__":
    main()
