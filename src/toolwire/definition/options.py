"""The options of a tool, and their validation."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TypedDict

from toolwire.definition.errors import truncate_text
from toolwire.errors import UsageError


class ToolOptions(TypedDict, total=False):
    """The keyword options of `tool`, which documents them."""

    name: str | None
    description: str | None
    timeout: float | None
    approve: bool | Callable[..., object]
    idempotency_key: Callable[..., object] | None
    repeatable: bool
    inline: bool
    check: bool
    calculator: bool
    final: bool


def validate_options(label: str, options: Mapping[str, object]) -> None:
    """Raise `UsageError`, prefixed with `label`, if one of `options` is unknown or invalid."""
    for option, value in options.items():
        if option not in ToolOptions.__annotations__:
            raise UsageError(
                f"{label}: unknown option {option}={truncate_text(repr(value))}; "
                f"expected one of: {', '.join(ToolOptions.__annotations__)}"
            )
        is_valid, expected = _check_option(option, value)
        if not is_valid:
            raise UsageError(
                f"{label}: {option} must be {expected}, got {truncate_text(repr(value))}"
            )


def _check_option(option: str, value: object) -> tuple[bool, str]:
    """Return whether `value` is valid for `option`, and a description of the valid values."""
    if option in ("name", "description"):
        return value is None or isinstance(value, str), "a string or None"
    if option == "timeout":
        is_positive = isinstance(value, int | float) and value is not True and value > 0
        return value is None or is_positive, "a positive number of seconds or None"
    if option == "approve":
        return isinstance(value, bool) or callable(value), "True, False or a predicate"
    if option == "idempotency_key":
        return value is None or callable(value), "a function of the arguments"
    return isinstance(value, bool), "True or False"
