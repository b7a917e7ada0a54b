"""JSON that keeps every digit: a number that a float would alter stays as its source text."""

from __future__ import annotations

import json
import re
from collections.abc import Hashable
from decimal import Decimal
from typing import Any

import msgspec


def parse_float_or_raw(text: str) -> float | msgspec.Raw:
    """Return the JSON number `text` as a float, or as `msgspec.Raw` if a float would alter it."""
    value = float(text)
    return value if repr(value) == text else msgspec.Raw(text)


def _parse_float_or_string(text: str) -> float | str:
    value = float(text)
    try:
        return value if Decimal(repr(value)) == Decimal(text) else text
    except ArithmeticError:
        return text


_decode_with_raw = msgspec.json.Decoder(float_hook=parse_float_or_raw).decode
_decode_with_strings = msgspec.json.Decoder(float_hook=_parse_float_or_string).decode
_decode_object = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_encode_value = msgspec.json.Encoder(decimal_format="number").encode

# Clients that truncate text by UTF-16 units send lone surrogates, which no provider accepts.
_LONE_SURROGATE = re.compile(
    rb"(\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w)|\\ud[89a-f][0-9a-f]{2}", flags=re.IGNORECASE
)
_NUMERAL = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?").fullmatch


def decode_json(data: bytes | str) -> Any:
    """Decode `data`. A number that a float would alter becomes `msgspec.Raw`."""
    try:
        return _decode_with_raw(data)
    except msgspec.DecodeError:
        raw = data.encode() if isinstance(data, str) else data
        if b"\\ud" not in raw.lower():
            raise
        return _decode_with_raw(_LONE_SURROGATE.sub(lambda match: match[1] or rb"\ufffd", raw))


def encode_json(value: Any) -> bytes:
    """Encode `value`, with a replacement character for each lone surrogate."""
    try:
        return _encode_value(value)
    except UnicodeEncodeError:
        return _encode_value(_repair_strings(value))


def encode_raw(value: Any) -> msgspec.Raw:
    """Encode `value` once, so that later encodings only copy it."""
    try:
        return msgspec.Raw(_encode_value(value))
    except UnicodeEncodeError:
        return msgspec.Raw(encode_json(value))


def decode_plain_json(data: bytes) -> Any:
    """Decode `data` for other JSON libraries. A number that a float would alter is a string."""
    return _decode_with_strings(data)


def parse_exact_json(text: str) -> Any:
    """Decode `text`, with `Decimal` for each number that is not an integer."""
    return json.loads(text, parse_float=Decimal)


def is_json_object(text: str) -> bool:
    """Return whether `text` is a valid JSON object."""
    try:
        _decode_object(text)
    except (ValueError, RecursionError):
        return False
    return True


def canonicalize_json(text: str, *, parse_numerals: bool = False) -> Hashable:
    """Return a key that is equal for equal JSON values, whatever their spacing and key order.

    Args:
        text: JSON text. If it is invalid, it is its own key.
        parse_numerals: Whether the string "500.00" equals the number 500.
    """

    def freeze_value(value: Any) -> Hashable:
        if isinstance(value, dict):
            return frozenset((key, freeze_value(item)) for key, item in value.items())
        if isinstance(value, list):
            return tuple(map(freeze_value, value))
        if parse_numerals and isinstance(value, str) and _NUMERAL(value):
            return Decimal(value)
        # In Python, True equals 1.
        return (bool, value) if isinstance(value, bool) else value

    try:
        return freeze_value(parse_exact_json(text))
    except (ValueError, RecursionError, ArithmeticError):
        return str, text


def _repair_strings(value: Any) -> Any:
    if isinstance(value, str):
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if isinstance(value, dict):
        return {_repair_strings(key): _repair_strings(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_repair_strings(item) for item in value]
    return value
