"""Request decoding that all dialects share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from msgspec import Raw

from toolwire.conversation import Dialect, Json, Request, ToolSpec
from toolwire.dialects.fields import (
    DECODE_ERRORS,
    decode_object,
    describe_decode_error,
    pop_field,
    pop_objects,
    pop_optional,
)
from toolwire.errors import UnsupportedError, UsageError

T = TypeVar("T")


class StatefulRequestError(UnsupportedError):
    """The request refers to a history that only a stateful server would store."""

    def __init__(self, field: str, code: str) -> None:
        super().__init__(f'This server is stateless: replace "{field}" with the full history.')
        self.code = code


def decode_request(
    body: bytes, dialect: Dialect, read_fields: Callable[[Json, Request], None]
) -> Request:
    """Decode `body`. `read_fields` pops the fields it supports, and the remainder is `extra`."""
    try:
        source = decode_object(body)
        request = Request(
            messages=[],
            model=pop_field(source, "model", str, ""),
            temperature=_pop_number(source, "temperature"),
            top_p=_pop_number(source, "top_p"),
            stream=pop_field(source, "stream", bool, False),
            extra=source,
            dialect=dialect,
        )
        read_fields(source, request)
        if not request.messages:
            raise ValueError("it has no messages")
        names = [tool.name for tool in request.tools if isinstance(tool, ToolSpec)]
        if len(set(names)) < len(names):
            raise ValueError("two tools have the same name")
    except UsageError:
        raise
    except DECODE_ERRORS as error:
        raise UsageError(f"Invalid request: {describe_decode_error(error)}.") from error
    return request


def read_items(source: Json, key: str, read_item: Callable[[Json], T]) -> list[T]:
    """Decode each object in the list at `key`. An error message includes the item's index."""
    items: list[T] = []
    objects = pop_objects(source, key)
    try:
        for item in objects:
            items.append(read_item(item))
    except UsageError:
        raise
    except DECODE_ERRORS as error:
        raise ValueError(f"{key}[{len(items)}]: {describe_decode_error(error)}") from error
    return items


def read_function(source: Json, schema_key: str) -> ToolSpec:
    """Decode a function definition whose parameter schema is at `schema_key`."""
    name = pop_field(source, "name", str)
    if not name:
        raise ValueError('"name" is empty')
    return ToolSpec(
        name,
        pop_field(source, "description", str, ""),
        pop_field(source, schema_key, dict, {}),
        pop_optional(source, "strict", bool),
        source or None,
    )


def pop_token_limit(source: Json, key: str) -> int | None:
    """Pop the optional non-negative integer at `key`."""
    limit = pop_optional(source, key, int)
    if limit is not None and limit < 0:
        raise ValueError(f'"{key}" must not be negative')
    return limit


def pop_strings(source: Json, key: str) -> list[str]:
    """Pop `key` as a list of strings. A single string becomes a list."""
    value = source.pop(key, None) or []
    strings = [value] if isinstance(value, str) else value
    if not isinstance(strings, list) or not all(isinstance(item, str) for item in strings):
        raise ValueError(f'"{key}" must be a list of strings')
    return strings


def _pop_number(source: Json, key: str) -> Any:
    value = source.pop(key, None)
    if isinstance(value, Raw):
        return float(bytes(value))
    if value is not None and type(value) not in (int, float):
        raise ValueError(f'"{key}" must be a number')
    return value
