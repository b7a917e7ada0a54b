"""Strict parsing of model-generated JSON, without precision loss or duplicate keys."""

from __future__ import annotations

import json
import re
from collections import Counter
from decimal import Decimal
from typing import Any

from toolwire.definition.errors import CoercionError, format_value

MAX_DEPTH = 64
MAX_DIGITS = 1000
_EXCERPT_RADIUS = 20
MAX_DEPTH_MESSAGE = f"must not be nested more than {MAX_DEPTH} levels deep"
NUMBER = re.compile(r"[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?")
_MAX_DIGITS_MESSAGE = f"must not hold a number of more than {MAX_DIGITS} digits"


def parse_arguments(text: str) -> Any:
    """Parse `text`, with `Decimal` for non-integer numbers, or raise `CoercionError`."""
    try:
        return _decode_json(text)
    except json.JSONDecodeError as error:
        excerpt = text[max(error.pos - _EXCERPT_RADIUS, 0) : error.pos + _EXCERPT_RADIUS]
        message = f"{error.msg.removesuffix(' at')} at character {error.pos + 1}, near {excerpt!r}"
        raise CoercionError.from_message(f"must be valid JSON: {message}") from None
    except RecursionError:
        raise CoercionError.from_message(MAX_DEPTH_MESSAGE) from None
    except ValueError:  # The interpreter's limit on integer digits.
        raise CoercionError.from_message(_MAX_DIGITS_MESSAGE) from None


def parse_decimal(text: str) -> Decimal:
    """Parse a numeral, or raise `CoercionError` if it exceeds `MAX_DIGITS` digits."""
    try:
        number = Decimal(text)
    except ArithmeticError:
        raise CoercionError.from_message(_MAX_DIGITS_MESSAGE) from None
    # Converting a short numeral such as 1e999999999 to an integer would take hours.
    if len(text) > MAX_DIGITS or abs(number.adjusted()) >= MAX_DIGITS:
        raise CoercionError.from_message(_MAX_DIGITS_MESSAGE)
    return number


def _build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise CoercionError.from_message(f"must not repeat the key {format_value(key)}")
    return members


def _reject_constant(name: str) -> None:
    raise CoercionError.from_message(f"must hold finite numbers only, got {name}")


_decode_json = json.JSONDecoder(
    parse_float=parse_decimal, parse_constant=_reject_constant, object_pairs_hook=_build_object
).decode
