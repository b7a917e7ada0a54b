"""Finds arithmetic expressions in normalized prose, such as "12 reams × ৳480"."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from functools import lru_cache
from itertools import pairwise

from msgspec import Struct

from toolwire.calc import CalculationError, calculate
from toolwire.calc.functions import FUNCTIONS
from toolwire.calc.numerals import SUPERSCRIPTS
from toolwire.verification.quantities import Quantity
from toolwire.verification.text import LETTER, compile_keywords, compile_pattern


class Expression(Struct, gc=False):
    """One quantity, or several joined by operators.

    Attributes:
        source: The expression in the calculator's syntax, without units and labels.
        start: Where it starts in the text.
        end: Where it ends in the text.
        quantities: Its operands.
        has_words: Whether units or labels were removed from it.
        is_fragment: Whether it is part of a formula that has variables or unbalanced brackets.
    """

    source: str
    start: int
    end: int
    quantities: Sequence[Quantity]
    has_words: bool
    is_fragment: bool

    @property
    def has_operation(self) -> bool:
        return len(self.quantities) > 1 or bool(_UNARY_OPERATION(self.source))

    def evaluate(self) -> Decimal | None:
        """Return the value, or None if the calculator refuses the expression."""
        try:
            return calculate(self.source).decimal
        except CalculationError:
            return None


_MAX_GAP_LENGTH = 60
_MAX_GAP_WORDS = 5
_CONTEXT_LENGTH = 30
_WORD_OPERATORS = {
    "*": "x times multiplied_by গুণ গুন",
    "/": "divided_by ভাগ",
    "+": "plus যোগ",
    "-": "minus less বিয়োগ",
    "^": "to_the_power_of",
    " mod ": "mod",
}
_OPERATOR_PATTERNS = [(compile_keywords(words), sign) for sign, words in _WORD_OPERATORS.items()]
_HAS_OPERATOR = compile_pattern(
    rf"[-+*/^@(]|\A\)*,|{compile_keywords(' '.join(_WORD_OPERATORS.values())).pattern}"
).search
CLAUSE_WORDS = compile_keywords("""and or is are was so to if with without after before including
excluding incl excl then but than not gives for from by at which that এবং ও আর বা হলে সহ বাদে থেকে""")
"""Words that end an expression, because they can hide an operation or start another clause."""
_OPENER = rf"(?:[(\[√]\ ?|-(?!\ )|(?:{'|'.join(FUNCTIONS)})\(|(?:square|cube)\ root\ of\ )"
_CLOSER = r"(?:\ ?[)\]°]|[⁰¹²³⁴⁵⁶⁷⁸⁹]|!(?=\ ?[-+*/)?=])|\ (?:squared|cubed))"
_OPENERS = compile_pattern(rf"(?<![\w)]){_OPENER}+\Z").search
_CLOSERS = compile_pattern(f"{_CLOSER}+").match
_OPERATOR = compile_pattern(
    rf"{_CLOSER}*\ *(?:(?:[-+*/^,]|//|mod)\ *(?:{_OPENER}\ *)*|(?<=\))\ ?\(+)|\(+"
).fullmatch
_UNARY_OPERATION = re.compile(r"[a-z√!⁰¹²³⁴⁵⁶⁷⁸⁹]").search
ANNOTATION = compile_pattern(rf"\ \([^\d()=\n]*\)|/{LETTER}+")
"""A remark in brackets, or a denominator unit such as /kg."""
_LABEL_WORD = compile_pattern(
    rf"(?<!{LETTER})(?!(?:mod|squared|cubed)\b|(?:{'|'.join(FUNCTIONS)})\()"
    rf"{LETTER}+(?:[-']{LETTER}+)*"
)
_SUFFIX_OR_VARIABLE = compile_pattern(rf"-{LETTER}|[xy]\ ").match
_FUNCTION_ARGUMENTS = re.compile(rf"(?:{'|'.join(FUNCTIONS)})\((?:[^()]|\([^()]*+\))*+\Z").search
_UNARY_PREFIXES = frozenset(("(", "√", "of"))
_OPENER_ENDS = _UNARY_PREFIXES | {"[", "-"}
_CLOSER_AFTER_UNIT = compile_pattern(rf"(?:[ /]{LETTER}+){{1,3}}\)").match
_UNIT_AFTER = compile_pattern(rf"\ ?/\ ?{LETTER}{{2}}").match
_UNARY_SUFFIXES = frozenset((*SUPERSCRIPTS, "!", "squared", "cubed"))
_PERCENT_OF = compile_pattern(rf"\ (?:{LETTER}+\ ){{0,2}}(?:of|on)\ (\(?)").fullmatch
_PERCENT_OF_BENGALI = compile_pattern(r"[ -]?(?:এর|er)?\ ").fullmatch
_DANGLING_BEFORE = compile_pattern(
    rf"(?:[\w)%]\ ?[+*/^]|[\d)%]\ ?-|\b[a-z]\ ?-|\)|\ (?:of|x|times|plus|minus|এর))"
    rf"\ ?(?:{LETTER}+\ ){{0,3}}\Z"
).search
_DANGLING_AFTER = compile_pattern(r"\ ?[+*/^]\ ?[\w(]|[a-z](?!\w)|\ ?-\ ?[a-z]\b|\ ?:\ ?\d").match


class _Chain(Struct, gc=False):
    quantities: list[Quantity]
    operators: list[str] = []
    has_words: bool = False

    @property
    def may_have_operation(self) -> bool:
        first = self.quantities[0]
        return (
            bool(self.operators)
            or first.previous_word in _UNARY_PREFIXES
            or first.next_word in _UNARY_SUFFIXES
        )


def find_expressions(text: str, quantities: Sequence[Quantity]) -> Iterator[Expression]:
    """Yield the operations among the `quantities` of `text`, and the quantities next to them."""
    chains = _link_quantities(text, quantities)
    flags = [chain.may_have_operation for chain in chains]
    for index, chain in enumerate(chains):
        if any(flags[max(0, index - 1) : index + 2]):
            yield _build_expression(text, chain)


def _link_quantities(text: str, quantities: Sequence[Quantity]) -> list[_Chain]:
    chains = [_Chain([quantity]) for quantity in quantities[:1]]
    for left, right in pairwise(quantities):
        link, chain = _read_operator(text, left, right), chains[-1]
        if link and (
            "," not in link[0] or _FUNCTION_ARGUMENTS(text, max(0, left.start - 80), left.end)
        ):
            chain.quantities.append(right)
            chain.operators.append(link[0])
            chain.has_words |= link[1]
        else:
            chains.append(_Chain([right]))
    return chains


def _read_operator(text: str, left: Quantity, right: Quantity) -> tuple[str, bool] | None:
    """Return the operator between two quantities, and whether words surround it."""
    gap = text[left.end : right.start]
    if len(gap) > _MAX_GAP_LENGTH or "\n" in gap:
        return None
    if left.is_percent and (match := _PERCENT_OF(gap)):
        return f" of {match[1]}", not gap.startswith(" of ")
    if right.is_percent and _PERCENT_OF_BENGALI(gap):
        return ("*", False) if gap != " " or text.endswith("র", 0, left.end) else None
    return _parse_gap(gap) if _HAS_OPERATOR(gap) else None


@lru_cache(maxsize=1024)
def _parse_gap(gap: str) -> tuple[str, bool] | None:
    if _SUFFIX_OR_VARIABLE(gap):
        return None
    plain = ANNOTATION.sub("", gap)
    has_annotation = plain != gap
    for pattern, sign in _OPERATOR_PATTERNS:
        plain = pattern.sub(sign, plain)
    if CLAUSE_WORDS.search(plain):
        return None
    plain, word_count = _LABEL_WORD.subn("", plain.replace("@", "*"))
    if word_count > _MAX_GAP_WORDS or not _OPERATOR(plain):
        return None
    return plain, has_annotation or word_count > 0


def _build_expression(text: str, chain: _Chain) -> Expression:
    quantities, has_words = chain.quantities, chain.has_words
    start, end = quantities[0].start, quantities[-1].end
    has_opener = quantities[0].is_negative or quantities[0].previous_word in _OPENER_ENDS
    openers = _OPENERS(text, max(0, start - _CONTEXT_LENGTH), start) if has_opener else None
    prefix = openers[0] if openers else ""
    suffix = closers[0] if (closers := _CLOSERS(text, end)) else ""
    operands = (f"{each.value:f}{'%' * each.is_percent}" for each in quantities)
    body = "".join(map("{} {}".format, operands, (*chain.operators, ""))).rstrip()
    # Brackets without a partner belong to the sentence.
    surplus = (prefix + body).count("(") - (body + suffix).count(")")
    while surplus > 0 and prefix.startswith("("):
        prefix, surplus = prefix[1:], surplus - 1
    while surplus < 0 and suffix.endswith(")"):
        suffix, surplus = suffix[:-1], surplus + 1
    start, end = start - len(prefix), end + len(suffix)
    if surplus == 1 and (closer := _CLOSER_AFTER_UNIT(text, end)):
        suffix, end, surplus, has_words = suffix + ")", closer.end(), 0, True
    is_fragment = bool(
        surplus
        or (_DANGLING_AFTER(text, end) and not _UNIT_AFTER(text, end))
        or (chain.operators and _DANGLING_BEFORE(text, max(0, start - _CONTEXT_LENGTH), start))
    )
    has_words |= any(each.is_spelled for each in quantities)
    return Expression(prefix + body + suffix, start, end, quantities, has_words, is_fragment)
