"""Type-checked access to decoded JSON. Fields are popped, so the remainder is the `extra`."""

from __future__ import annotations

import re
from typing import Any, TypeVar

from toolwire._util import json as json_util
from toolwire.conversation import Json, Text

T = TypeVar("T")

DECODE_ERRORS = (ValueError, TypeError, LookupError, AttributeError, RecursionError)
"""Exceptions that malformed JSON can cause. Public decoders convert them to `ToolwireError`."""

# Python servers send -Infinity and NaN, which are invalid JSON, where OpenAI sends -9999.0.
_NON_FINITE_LOGPROB = re.compile(rb'("logprob": ?)(?:-Infinity|NaN)')

_TYPE_NAMES = {
    str: "a string",
    int: "an integer",
    bool: "true or false",
    list: "a list",
    dict: "an object",
}


def describe_decode_error(error: Exception) -> str:
    """Return the message for one of `DECODE_ERRORS`."""
    return "it is nested too deeply" if isinstance(error, RecursionError) else str(error)


def decode_object(data: bytes) -> Json:
    """Decode `data` as a JSON object, or raise `ValueError`."""
    try:
        value = json_util.decode_json(data)
    except ValueError:
        repaired, match_count = _NON_FINITE_LOGPROB.subn(rb"\1-9999.0", data)
        if not match_count:
            raise
        value = json_util.decode_json(repaired)
    if type(value) is not dict:
        raise ValueError("it is not a JSON object")
    return value


def pop_field(source: Json, key: str, expected_type: type[T], default: T | None = None) -> T:
    """Pop and type-check `key`, which is required unless `default` is given. Null is absent."""
    value = source.pop(key, None)
    if type(value) is expected_type:
        return value
    if value is not None:
        raise ValueError(f'"{key}" must be {_TYPE_NAMES[expected_type]}')
    if default is None:
        raise ValueError(f'"{key}" is missing')
    return default


def pop_optional(source: Json, key: str, expected_type: type[T]) -> T | None:
    """Pop and type-check `key`. Return None if it is absent or null."""
    return (
        source.pop(key, None) if source.get(key) is None else pop_field(source, key, expected_type)
    )


def pop_objects(source: Json, key: str) -> list[Json]:
    """Pop `key` as a list of objects, which is empty by default."""
    items: list[Json] = pop_field(source, key, list, [])
    for item in items:
        if type(item) is not dict:
            raise ValueError(f'"{key}" must be a list of objects')
    return items


def validate_content_parts(content: Any) -> list[Json]:
    """Return non-string `content` as a list of objects, or raise `ValueError`."""
    if content is not None and type(content) is not list:
        raise ValueError('"content" must be a string or a list')
    return pop_objects({"content": content}, "content")


def preserve_list_form(parts: list[T], part_type: str) -> list[T]:
    """Mark a single text that was received in a list, so that it is not encoded as a string."""
    if len(parts) == 1 and isinstance(text := parts[0], Text) and not text.extra:
        text.extra = {"type": part_type}
    return parts


def pop_identifier(source: Json, key: str) -> str:
    """Pop the ID or name at `key` as a string, which is empty by default."""
    return coerce_string(source.pop(key, None))


def coerce_string(value: Any) -> str:
    """Convert an ID or name to a string. Providers may omit it or send an integer."""
    return value if type(value) is str else str(value) if type(value) is int else ""


def has_token_counts(usage: Any, *keys: str) -> bool:
    """Return whether `usage` has any of `keys`. Unknown usage must not be billed as zero."""
    return type(usage) is dict and any(type(usage.get(key)) in (int, float) for key in keys)


def get_count(source: Any, *path: str) -> int:
    """Return the token count at `path`. An invalid count is 0, so the reply stays usable."""
    for key in path:
        if type(source) is not dict:
            return 0
        source = source.get(key)
    if type(source) is int:
        return source if source > 0 else 0
    return int(source) if type(source) is float and source > 0 else 0


def drop_empty_fields(source: Json) -> Json:
    """Return `source` without the nulls and empty lists that SDKs and some providers add."""
    return {key: value for key, value in source.items() if value is not None and value != []}
