"""Decides which commas between digits separate a function's arguments, and which group digits."""

from __future__ import annotations

import re
from itertools import accumulate

from msgspec import Struct, field

from toolwire.calc.exact import CalculationError, Exact
from toolwire.calc.functions import FUNCTIONS, VARIADIC
from toolwire.calc.numerals import is_number

_TOKEN = re.compile(
    r"(?:(log10|log2|[a-z]+)\s*)?(?:\(\s*\[|[(\[{])|\]\s*\)|[)\]}]|[,;]"
    r"|[a-z]+|[\d.]+(?:e[-+]?\d+)?(?:,[\d.]+(?:e[-+]?\d+)?)*"
)
_ends_with_operand = re.compile(r"[\w.)\]}%!°]\s*\Z").search
_ZERO_PADDED = re.compile(r"[0০]\d")
_is_decimal_comma = re.compile(r"(?:\d+|\d{1,3}(?:\.\d{3})+),\d+").fullmatch
_is_european_amount = re.compile(r"[1-9]\d{0,2}(?:\.\d{3})+,\d\d").fullmatch
_has_european_sign = re.compile(r"€|eur").search
_MAX_GROUPS = 16
_MAX_DECIMALS = 15
"""The largest number that is more likely an argument of round than a decimal part."""

_Separators = tuple[int, ...]
"""The indexes of the commas that separate arguments."""


class _Call(Struct):
    name: str
    start: int
    runs: list[re.Match[str]] = field(default_factory=list)
    """The runs of digits and commas in the arguments."""
    separator_count: int = 0
    has_spaced_separator: bool = False
    has_semicolon: bool = False


def mark_argument_separators(text: str, arithmetic: Exact) -> str:
    """Replace each comma between digits that separates arguments with a semicolon.

    Args:
        text: The lower-case expression.
        arithmetic: The backend that is charged for the work.

    Returns:
        A text of the same length as `text`.

    Raises:
        CalculationError: A comma has more than one valid interpretation.
    """
    marked = list(text)
    calls: list[_Call] = []
    for token in _TOKEN.finditer(text):
        arithmetic.charge_work(1)
        token_text = token[0]
        if token_text[-1] in "([{":
            name = token[1] or ""
            if name == "mod" and _ends_with_operand(
                text, max(0, token.start() - 10), token.start()
            ):
                name = ""
            calls += [_Call(name, token.start())]
            if token_text[-1] == "[" and "(" in token_text:
                calls += [calls[-1]]
        elif not calls:
            continue
        elif token_text[-1] in ")]}":
            for _ in range(min(len(calls), 2 if len(token_text) > 1 else 1)):
                call = calls.pop()
                if call.runs and call.name in FUNCTIONS and not (calls and calls[-1] is call):
                    for index in _resolve_separators(call, text, token.end(), arithmetic):
                        marked[index] = ";"
        elif token_text in ",;":
            calls[-1].separator_count += 1
            calls[-1].has_semicolon |= token_text == ";"
            calls[-1].has_spaced_separator |= text[token.end() : token.end() + 1].isspace()
        elif "," in token_text:
            calls[-1].runs.append(token)
    return "".join(marked)


def _resolve_separators(call: _Call, text: str, end: int, arithmetic: Exact) -> _Separators:
    _, min_count, max_count = FUNCTIONS[call.name]
    if max_count == VARIADIC or call.name == "round":
        _reject_decimal_commas(call, text, end)
    candidates: list[_Separators] = [()]
    for run in call.runs:
        splits = _list_splits(run, arithmetic)
        if call.separator_count and is_number(run[0]):
            # A writer who spaces the other separators would have spaced these.
            splits = [()]
        elif call.name == "round" and text[run.end() : end].strip() != ")":
            # In round(23,450 * 2), 450 starts a product, so it is not a count of decimals.
            splits = [()] if is_number(run[0]) else splits
        elif call.name == "round" and "." in run[0].rpartition(",")[2]:
            splits = [()]
        candidates = _limit_candidates(
            [prefix + split for prefix in candidates for split in splits]
        )
    valid_candidates = [
        candidate
        for candidate in candidates
        if min_count <= len(candidate) + call.separator_count + 1 <= max_count
    ]
    if len(valid_candidates) <= 1:
        # With no candidate, the parser reports the malformed number.
        return valid_candidates[0] if valid_candidates else ()
    valid_candidates.sort(key=len)
    first, second = (
        _format_call(call, text, end, separator_indexes)
        for separator_indexes in (valid_candidates[0], valid_candidates[-1])
    )
    raise CalculationError(
        f"A comma here could group digits or separate arguments. Write {first} or {second}"
    )


def _reject_decimal_commas(call: _Call, text: str, end: int) -> None:
    """Raise CalculationError if the commas in `call` could be decimal commas."""
    runs = [run for run in call.runs if _is_decimal_comma(run[0])]
    if call.name == "round":
        runs = [run for run in runs if _is_decimal_comma_in_round(run, call, text)]
    elif not call.has_semicolon:
        has_context = call.has_spaced_separator or _has_euro_nearby(call, text)
        runs = [
            run
            for run in runs
            if _is_european_amount(run[0])
            or (not is_number(run[0]) and (has_context or _is_operand_of_operator(run, text)))
        ]
    if not runs:
        return
    decimal, other = list(text[call.start : end]), list(text[call.start : end])
    for run in runs:
        start, stop = run.start() - call.start, run.end() - call.start
        padding = [""] * (stop - start - 1)
        number = run[0].replace(".", "").replace(",", ".")
        # A fourth decimal stops the period from looking like a thousands separator.
        decimal[start:stop] = [number + "0" * (number[-4:-3] == "."), *padding]
        other[start:stop] = [run[0].replace(",", "" if is_number(run[0]) else ", "), *padding]
    first, second = (
        _truncate_text("".join(parts).replace(";", ", ")) for parts in (decimal, other)
    )
    raise CalculationError(f"A comma here could be a decimal comma. Write {first} or {second}")


def _is_decimal_comma_in_round(run: re.Match[str], call: _Call, text: str) -> bool:
    if is_number(run[0]):
        return call.has_semicolon
    if call.separator_count:
        return False  # The parser reports the malformed number.
    decimals = run[0].rpartition(",")[2]
    is_digit_count = len(decimals) == 1 or (len(decimals) == 2 and int(decimals) <= _MAX_DECIMALS)
    is_last = text[run.end() : run.end() + 2].lstrip().startswith(")")
    return bool(_is_european_amount(run[0])) or not (is_digit_count and is_last)


def _has_euro_nearby(call: _Call, text: str) -> bool:
    return any(
        _has_european_sign(text, max(0, run.start() - 4), run.end() + 4) for run in call.runs
    )


def _is_operand_of_operator(run: re.Match[str], text: str) -> bool:
    """Return whether `run` is beside a spaced operator, as in sum(12,50 + 7,25)."""
    return text.startswith((" + ", " - ", " * ", " / "), run.end())


def _truncate_text(text: str) -> str:
    text = " ".join(text.split())
    return text if len(text) <= 200 else text[:200] + "…"


def _list_splits(run: re.Match[str], arithmetic: Exact) -> list[_Separators]:
    """Return the partitions of `run` into well-formed numbers."""
    groups = run[0].split(",")
    starts = list(accumulate((len(group) + 1 for group in groups), initial=run.start()))
    partitions: list[list[_Separators]] = [[] for _ in starts]
    partitions[0].append(())
    for first, group in enumerate(groups):
        if first and _ZERO_PADDED.match(group):
            continue
        separator = (starts[first] - 1,) if first else ()
        prefixes = _limit_candidates(partitions[first])
        partitions[first] = []
        for last in range(first + 1, min(first + _MAX_GROUPS, len(groups)) + 1):
            if last > first + 1 and len(groups[last - 1].partition(".")[0]) < 2:
                break
            arithmetic.charge_work(2)
            if is_number(",".join(groups[first:last])):
                arithmetic.charge_work(len(prefixes) * (1 + first // 100))
                partitions[last] += [partition + separator for partition in prefixes]
    return _limit_candidates(partitions[-1])


def _limit_candidates(candidates: list[_Separators]) -> list[_Separators]:
    """Keep enough `candidates` to detect ambiguity for any expected argument count."""
    ordered = sorted(candidates, key=len)
    return ordered if len(ordered) <= 5 else ordered[:4] + ordered[-1:]


def _format_call(call: _Call, text: str, end: int, separator_indexes: _Separators) -> str:
    characters = list(text[call.start : end])
    separators = set(separator_indexes)
    for run in call.runs:
        for index in range(*run.span()):
            if text[index] == ",":
                characters[index - call.start] = ", " if index in separators else ""
    return _truncate_text("".join(characters))
