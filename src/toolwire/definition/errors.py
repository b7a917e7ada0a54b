"""Argument validation errors, with messages that let a model correct its call."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Any

from toolwire.errors import ToolwireError

MAX_VIOLATIONS = 5
_MAX_VALUE_LENGTH = 70
_MAX_PATH_LENGTH = 160
_MAX_LIST_LENGTH = 400

Violation = tuple[Sequence[str | int], str]
"""The path of an invalid value, and the message that follows the path."""


class ArgumentsError(ToolwireError, ValueError):
    """Model-generated JSON does not match the schema. The message is sent to the model."""


class CoercionError(Exception):
    """Schema violations whose paths are extended as they propagate from a nested value."""

    def __init__(self, violations: list[Violation]) -> None:
        self.violations = violations

    @classmethod
    def from_message(cls, message: str) -> CoercionError:
        """Create an error with one violation at the current value."""
        return cls([((), message)])

    def prefix_paths(self, key: str | int) -> list[Violation]:
        """Return the violations with `key` prepended to each path."""
        return [((key, *path), message) for path, message in self.violations]

    def format_message(self, root_name: str) -> str:
        """Format the violations as one line, using `root_name` for the empty path."""
        reported = self.violations[:MAX_VIOLATIONS]
        return "; ".join(
            f"{_format_path(path) or root_name} {message}" for path, message in reported
        )


def _format_path(path: Sequence[str | int]) -> str:
    segments = (
        f"[{segment}]" if isinstance(segment, int) else f".{truncate_text(repr(segment)[1:-1])}"
        for segment in path
    )
    return truncate_text("".join(segments).removeprefix("."), _MAX_PATH_LENGTH)


def truncate_text(text: str, limit: int = _MAX_VALUE_LENGTH) -> str:
    """Return `text`, truncated to `limit` characters plus an ellipsis if it is longer."""
    return text if len(text) <= limit else f"{text[:limit]}..."


def format_value(value: Any) -> str:
    """Return a short representation of a JSON value for an error message."""
    if isinstance(value, dict):
        return "an object"
    if isinstance(value, list):
        return "a list"
    if value is None or isinstance(value, bool):
        return json.dumps(value)
    return truncate_text(str(value) if isinstance(value, Decimal) else repr(value))


def format_list(names: Iterable[str]) -> str:
    """Join `names` with commas, truncating a long result."""
    return truncate_text(", ".join(names), _MAX_LIST_LENGTH)
