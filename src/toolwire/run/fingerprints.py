"""Canonical forms of arguments, which are equal for equal values and stable across processes."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Hashable, Mapping
from decimal import Decimal
from hashlib import sha256
from operator import itemgetter
from typing import Any

from toolwire._util.json import parse_exact_json
from toolwire.execution.serialization import serialize_json

_NUMERAL = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?").fullmatch
_MAX_PLAIN_EXPONENT = 100
_MAX_PLAIN_INTEGER = 10**_MAX_PLAIN_EXPONENT
_get_key = itemgetter(0)


def freeze_value(value: Any, *, parse_numerals: bool = False) -> Hashable:
    """Return `value` as nested tuples, in which 500 equals 500.00 and key order is irrelevant."""
    if isinstance(value, str):
        is_numeral = parse_numerals and _NUMERAL(value)
        return _freeze_number(Decimal(value)) if is_numeral else str.__str__(value)
    if type(value) is int and abs(value) < _MAX_PLAIN_INTEGER:
        return "number", str(value)
    if type(value) is dict:
        return _freeze_mapping(value, parse_numerals)
    if type(value) in (int, float, Decimal):
        return _freeze_number(Decimal(str(value) if type(value) is float else value))
    if isinstance(value, list | tuple | set | frozenset):
        items = [freeze_value(item, parse_numerals=parse_numerals) for item in value]
        return "list", *(sorted(items, key=repr) if isinstance(value, set | frozenset) else items)
    if dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    elif hasattr(type(value), "model_fields"):
        value = dict(value)
    if isinstance(value, Mapping):
        return _freeze_mapping(value, parse_numerals)
    return serialize_json(value)


def _freeze_mapping(value: Mapping[Any, Any], parse_numerals: bool) -> Hashable:
    pairs = [(str(k), freeze_value(v, parse_numerals=parse_numerals)) for k, v in value.items()]
    return "object", *sorted(pairs, key=_get_key)


def _freeze_number(number: Decimal) -> Hashable:
    text = f"{number:f}" if abs(number.adjusted()) < _MAX_PLAIN_EXPONENT else str(number)
    return "number", text.rstrip("0").rstrip(".") if "." in text and "E" not in text else text


def freeze_arguments(arguments: str) -> Hashable:
    """Return the canonical form of JSON `arguments`. A null counts as an omitted argument."""
    try:
        parsed = parse_exact_json(arguments)
        if isinstance(parsed, dict):
            parsed = {name: value for name, value in parsed.items() if value is not None}
        return freeze_value(parsed, parse_numerals=True)
    except (ValueError, RecursionError, ArithmeticError):
        return arguments


def compute_fingerprint(*values: Hashable) -> str:
    """Return a digest of canonical `values`."""
    return sha256(ascii(values).encode()).hexdigest()[:32]
