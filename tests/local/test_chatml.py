"""Tests of the ChatML prompt, call filters and normalization, without a model."""

import pytest

from toolwire.conversation import Call, CallResult, Message, Text
from toolwire.models.local.chatml.call_filter import remove_dependent_calls, remove_duplicate_calls
from toolwire.models.local.chatml.normalization import normalize_text
from toolwire.models.local.chatml.prompt import build_answer_prompt
from toolwire.tools import calculator

QUESTION = Message("user", [Text("Pay Salma 2.50.")])
PAY_CALL = Call("new", "pay", '{"to": "Salma", "amount": 2.50}')


def build_attempt(call_id, **result_fields):
    return [
        Message("assistant", [Call(call_id, "pay", '{"amount":2.5,"to":"Salma"}')]),
        Message("tool", [CallResult(call_id, "Noted.", **result_fields)]),
    ]


@pytest.mark.parametrize(
    ("history", "is_kept"),
    [
        ([], True),
        (build_attempt("a"), False),
        (build_attempt("a", is_error=True), True),
        (build_attempt("a", is_error=True) + build_attempt("b", is_error=True), False),
        (build_attempt("a", is_error=True, outcome="not_started"), False),
        (build_attempt("a", is_error=True, outcome="unknown"), False),
        ([*build_attempt("a"), Message("user", [Text("Check it.")], from_loop=True)], False),
        ([*build_attempt("a"), Message("user", [Text("Again, please.")])], True),
    ],
)
def test_remove_duplicate_calls_keeps_repeat_only_after_error_or_new_prompt(history, is_kept):
    assert (
        remove_duplicate_calls([PAY_CALL, PAY_CALL], [QUESTION, *history]) == [PAY_CALL] * is_kept
    )


def test_remove_duplicate_calls_true_and_one_are_distinct():
    calls = [Call("a", "set", '{"value": true}'), Call("b", "set", '{"value": 1}')]
    assert remove_duplicate_calls(calls, [QUESTION]) == calls


@pytest.mark.parametrize(
    ("expression", "is_dropped"),
    [("total * 15%", True), ("1000 * 15%", True), ("sqrt(2400) * 0.15", False)],
)
def test_remove_dependent_calls_unknown_operand_drops_call(expression, is_dropped):
    question = [Message("user", [Text("Take 15% of invoice K's total, or of the root of 2,400.")])]
    lookup = Call("a", "get_invoice", '{"number": "K"}')
    calculation = Call("b", "calculator", f'{{"expression": "{expression}"}}')
    filtered_calls = remove_dependent_calls([lookup, calculation], [calculator.spec], question)
    assert filtered_calls == ([lookup] if is_dropped else [lookup, calculation])
    assert remove_dependent_calls([calculation], [calculator.spec], question) == [calculation]


def test_build_answer_prompt_cached_prefix_contains_no_message():
    system = Message("system", [Text("Salma's account is private.")])
    prefix, suffix = build_answer_prompt([system, QUESTION, *build_attempt("a")])
    assert "Salma" not in repr(prefix)
    assert [role for role, text in suffix if "Salma" in text] == ["system", "user"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("১২,৩৪,৫৬৬ কে ৬ দিয়ে ভাগ করো", "12,34,566 কে 6 দিয়ে ভাগ করো\n(In English: divide)"),
        ("৩টি বিভাগ", "3টি বিভাগ"),
        ("ভাগ কী?", "ভাগ কী?"),
    ],
)
def test_normalize_text_bengali_converts_digits_and_translates_terms(text, expected):
    assert normalize_text(text) == expected
