"""The verification rules. Each yields only contradictions that it can demonstrate."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from itertools import islice

from toolwire.verification.answer import Answer
from toolwire.verification.doubt import Doubt
from toolwire.verification.rules.currencies import check_currencies
from toolwire.verification.rules.equations import check_equations
from toolwire.verification.rules.omissions import check_unused_lines
from toolwire.verification.rules.operands import check_operands
from toolwire.verification.rules.results import check_results
from toolwire.verification.rules.signs import check_signs
from toolwire.verification.rules.tables import check_tables
from toolwire.verification.rules.user_expressions import check_user_expressions
from toolwire.verification.rules.words import check_amounts_in_words

Rule = Callable[[Answer], Iterable[Doubt]]

MAX_DOUBTS = 5
INPUT_RULES: tuple[Rule, ...] = (check_user_expressions, check_operands, check_unused_lines)
"""Rules about what the model sent. A finding here explains any finding in the answer."""
ANSWER_RULES: tuple[Rule, ...] = (
    check_equations,
    check_results,
    check_signs,
    check_currencies,
    check_tables,
    check_amounts_in_words,
)


def apply_rules(answer: Answer) -> list[Doubt]:
    """Return up to `MAX_DOUBTS` findings, one for each wrong figure."""
    for rule in INPUT_RULES:
        if doubts := list(dict.fromkeys(rule(answer))):
            return doubts[:MAX_DOUBTS]
    by_figure: dict[str, Doubt] = {}
    for rule in ANSWER_RULES:
        for doubt in islice(rule(answer), MAX_DOUBTS):
            by_figure.setdefault(doubt.found, doubt)
    return list(by_figure.values())[:MAX_DOUBTS]
