"""Conversations to verify, with the calculator's real results."""

import json
import re

from toolwire.calc import CalculationError, calculate
from toolwire.conversation import Call, CallResult, Message, Text
from toolwire.verification.verifier import Verifier


def create_message(role, text, **options):
    return Message(role, [Text(text)], **options)


def create_exchange(name, arguments, result, is_error=False):
    return [
        Message("assistant", [Call("id", name, json.dumps(arguments))]),
        Message("tool", [CallResult("id", result, is_error)]),
    ]


def run_calculator(*expressions):
    messages = []
    for expression in expressions:
        try:
            result, failed = str(calculate(expression)), False
        except CalculationError as error:
            result, failed = str(error), True
        messages += create_exchange("calculator", {"expression": expression}, result, failed)
    return messages


def verify_messages(messages, checked=()):
    roles = {"calculator": "calculator", **dict.fromkeys(checked, "checked")}
    return Verifier(messages, roles).verify_answer(messages[-1].text)


def find_doubts(question, expressions, answer):
    messages = [create_message("user", question), *run_calculator(*expressions)]
    return verify_messages([*messages, create_message("assistant", answer)])


def list_kinds(doubts):
    return [doubt.kind for doubt in doubts]


def load_gsm8k(shared_directory):
    """Yield the question, expressions, solution and figure of problems that end in a result."""
    for line in (
        (shared_directory / "gsm8k" / "test.jsonl").read_text(encoding="utf-8").splitlines()
    ):
        problem = json.loads(line)
        marks = re.findall(r"<<(.*?)=(.*?)>>", problem["answer"])
        solution, figure = re.sub(r"<<.*?>>", "", problem["answer"]).split("#### ")
        if any(calculate(result).fraction == calculate(figure).fraction for _, result in marks):
            yield problem["question"], [expression for expression, _ in marks], solution, figure


def change_one_digit(figure, random):
    index = random.choice([index for index, sign in enumerate(figure) if sign.isdigit()])
    digits = "123456789" if index == 0 and len(figure) > 1 else "0123456789"
    return figure[:index] + random.choice(digits.replace(figure[index], "")) + figure[index + 1 :]
