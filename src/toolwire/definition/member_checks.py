"""Rejects dict keys and set members that pydantic would merge or misread."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from datetime import date, time, timedelta
from functools import cache
from typing import Any

from pydantic_core import SchemaValidator, core_schema

from toolwire.definition.errors import CoercionError, format_value
from toolwire.definition.parsing import NUMBER

_STRING_OPTIONS = ("strip_whitespace", "to_lower", "to_upper")


def create_member_check(
    schema: Any, definitions: Sequence[Any], config: Any
) -> Callable[[Any, Any], None] | None:
    """Return a check of the raw and the coerced members, if the core `schema` needs one."""
    is_set = schema.get("type") in ("set", "frozenset")
    if not (is_set or schema.get("type") == "dict" or "keys_schema" in schema):
        return None
    member_schema = schema.get("items_schema" if is_set else "keys_schema", {"type": "any"})
    if not is_set and _preserves_strings(member_schema, config or {}):
        return None
    noun = "items" if is_set else "keys"

    @cache
    def get_validator() -> SchemaValidator:
        root = core_schema.definitions_schema(member_schema, list(definitions))
        return SchemaValidator(root, config)

    def check_members(raw_members: Iterable[Any], members: Iterable[Any]) -> None:
        first_members: dict[Any, Any] = {}
        validator = get_validator()
        for raw, member in zip(raw_members, members, strict=True):
            try:
                converted = validator.validate_python(member, strict=False)
                first = first_members.setdefault(converted, raw)
            except Exception:  # The validation of the whole value reports it.
                return
            if isinstance(converted, date | time | timedelta) and not is_set:
                _reject_numeral(raw)
            # A set may repeat an item exactly, which loses nothing.
            if first is not raw and repr(first) != repr(raw):
                raise CoercionError.from_message(
                    f"must have distinct {noun}, but {format_value(first)} and "
                    f"{format_value(raw)} convert to the same value"
                )

    return check_members


def _preserves_strings(schema: Any, config: Any) -> bool:
    return schema["type"] in ("any", "str") and not any(
        schema.get(option) or config.get(f"str_{option}") for option in _STRING_OPTIONS
    )


def _reject_numeral(key: str) -> None:
    """Pydantic parses a numeral as a Unix timestamp."""
    if NUMBER.fullmatch(key.strip()):
        raise CoercionError.from_message(
            f"must have ISO 8601 keys with separators, such as 2027-01-06, got {format_value(key)}"
        )
