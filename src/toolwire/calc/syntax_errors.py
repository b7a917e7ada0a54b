"""Builds the parser's error messages."""

from __future__ import annotations

from toolwire.calc import functions
from toolwire.calc.exact import CalculationError
from toolwire.calc.notation import NormalizedExpression
from toolwire.calc.tokens import DEGREES, OPERAND_END, find_token_offset, starts_operand

_CONTEXT_LENGTH = 25
_TEMPERATURE_SCALES = {"c", "f", "celsius", "fahrenheit"}


def build_token_error(tokens: list[str], index: int, expected: str) -> CalculationError:
    """Return the error for finding `tokens[index]` where the grammar requires `expected`."""
    token = tokens[index]
    if not token:
        return CalculationError(f"Expected {expected}")
    if token == "=":
        return CalculationError("Equations are not supported. Write the expression without '='")
    if token in ",;":
        return CalculationError("Write one expression at a time, with no space inside a number")
    if token in "℃℉" or (token in _TEMPERATURE_SCALES and tokens[index - 1] in DEGREES):
        return CalculationError("Temperature units are not supported. Write only the numbers")
    is_known = token in OPERAND_END or starts_operand(token)
    if token[0].isalpha() and (token == "x" or not is_known):
        return CalculationError(
            f"Unknown name {token[:30]!r}. Remove words, units and variables. "
            f"Use numbers, + - * / ^ % and: {functions.SUPPORTED_NAMES}"
        )
    return CalculationError(f"Expected {expected}, not {token[:30]!r}")


def build_arity_error(name: str, min_count: int, max_count: int) -> CalculationError:
    """Return the error for calling the function `name` with the wrong number of arguments."""
    counts = {min_count: f"{min_count}", functions.VARIADIC: f"{min_count} or more"}
    count = counts.get(max_count, f"{min_count} or {max_count}")
    return CalculationError(f"{name} takes {count} argument{'s' * (max_count > 1)}")


def format_error_location(source: NormalizedExpression, token_index: int) -> str:
    """Return a message suffix that quotes `source` around the token at `token_index`."""
    if not source.text.strip():
        return ": the expression is empty"
    offset = find_token_offset(source.text, token_index)
    location = "the end" if offset is None else f"position {offset + 1}"
    if offset is None:
        offset = len(source.text)
    before = source.display_text[max(0, offset - _CONTEXT_LENGTH) : offset]
    after = source.display_text[offset : offset + _CONTEXT_LENGTH]
    return f" (at {location}: {' '.join(f'{before}▶{after}'.split())!r})"
