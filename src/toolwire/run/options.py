"""The settings of an agent and the options of a run, with their validation."""

from __future__ import annotations

import math
import os
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypedDict, get_args

from toolwire.conversation import File, Image, Json, ReasoningEffort, Text
from toolwire.cost.prices import Amount, parse_dollars
from toolwire.definition import ToolLike
from toolwire.errors import UsageError
from toolwire.execution.catalog import Embedder
from toolwire.execution.registry import ToolInput
from toolwire.models.base import LanguageModel
from toolwire.run.decisions import Decision
from toolwire.run.hooks import Hooks

if TYPE_CHECKING:
    from toolwire.run.store.store import RunStore

Prompt = str | Sequence[str | Text | Image | File]
Validator = Callable[..., Any]
"""Takes the answer, and `deps` if it has that parameter. A returned message requests a retry."""


class CommonSettings(TypedDict, total=False):
    """The settings that do not affect an agent's type. `Agent` describes each."""

    system: str | Callable[..., str | Awaitable[str | None] | None] | None
    max_rounds: int
    parallel: bool
    max_tokens: int | None
    temperature: float | None
    top_p: float | None
    stop: Sequence[str]
    extra: Json
    headers: Mapping[str, str]
    fallback: Sequence[str | LanguageModel]
    max_cost: Amount | None
    max_result_chars: int
    strict: bool
    cache: bool
    check: bool | None
    validators: Sequence[Validator]
    recover_calls: bool
    store: RunStore | str | None
    reasoning: ReasoningEffort | None
    hooks: Sequence[Hooks]
    compaction: bool | Literal["summarize"]
    context_window: int | None
    max_tools: int
    pinned_tools: Sequence[str | ToolLike]
    embed: Embedder | None


class Settings(CommonSettings, total=False):
    """Given to an agent for all its runs, or to one run."""

    output: Any
    deps: Any


class RunOptions(CommonSettings, total=False):
    """What one run takes, besides `output` and `deps`. `Agent.run` describes each."""

    model: str | LanguageModel | None
    tools: Iterable[ToolInput] | None
    history: Iterable[Any] | None
    tool_choice: Any
    journal: str | os.PathLike[str] | None
    run_id: str | None
    session_id: str | None
    decisions: Mapping[str, Decision] | None


DEFAULTS: Settings = {
    "system": None,
    "max_rounds": 8,
    "parallel": True,
    "max_tokens": None,
    "temperature": None,
    "top_p": None,
    "stop": (),
    "extra": {},
    "headers": {},
    "fallback": (),
    "max_cost": None,
    "max_result_chars": 50_000,
    "strict": False,
    "cache": True,
    "check": None,
    "validators": (),
    "recover_calls": False,
    "store": None,
    "reasoning": None,
    "hooks": (),
    "compaction": True,
    "context_window": None,
    "max_tools": 64,
    "pinned_tools": (),
    "embed": None,
    "output": None,
    "deps": None,
}


def _is_count(value: Any) -> bool:
    return type(value) is int and value > 0


def _is_number(value: Any, maximum: float = math.inf) -> bool:
    is_numeric = hasattr(value, "__float__") and not isinstance(value, bool)
    return is_numeric and math.isfinite(value) and 0 <= value <= maximum


def _is_list(value: Any, is_item: Callable[[Any], bool]) -> bool:
    return isinstance(value, list | tuple) and all(map(is_item, value))


def _is_string(value: Any) -> bool:
    return isinstance(value, str)


_BOOLEAN = "True or False", lambda value: isinstance(value, bool)
_COUNT = "a whole number above zero", _is_count
_CONSTRAINTS: dict[str, tuple[str, Callable[[Any], bool]]] = {
    **dict.fromkeys(("parallel", "strict", "cache", "check", "recover_calls"), _BOOLEAN),
    **dict.fromkeys(("max_rounds", "max_tokens", "max_result_chars"), _COUNT),
    **dict.fromkeys(("context_window", "max_tools"), _COUNT),
    "system": ("a string or a function", lambda value: _is_string(value) or callable(value)),
    "reasoning": (
        f"one of {', '.join(get_args(ReasoningEffort))}",
        lambda value: value in get_args(ReasoningEffort),
    ),
    "hooks": (
        "a list of instances of Hooks",
        lambda value: _is_list(value, lambda item: isinstance(item, Hooks)),
    ),
    "compaction": (
        'True, False or "summarize"',
        lambda value: isinstance(value, bool) or value == "summarize",
    ),
    "pinned_tools": ("a list of tools or names", lambda value: isinstance(value, list | tuple)),
    "embed": ("a function of a list of texts", callable),
    "temperature": ("a number that is not negative", _is_number),
    "top_p": ("a number from 0 to 1", lambda value: _is_number(value, 1)),
    "stop": ("a list of strings", lambda value: _is_list(value, _is_string)),
    "extra": ("a dict", lambda value: isinstance(value, Mapping) and all(map(_is_string, value))),
    "fallback": (
        "a list of models",
        lambda value: _is_list(value, lambda item: isinstance(item, str | LanguageModel)),
    ),
    "validators": ("a list of functions", lambda value: _is_list(value, callable)),
}


def merge_settings(base: Settings, changes: Mapping[str, Any]) -> Settings:
    """Return a copy of `base` with the validated `changes`.

    Raises:
        UsageError: A name in `changes` is unknown, or its value is invalid.
    """
    if not changes:
        return base.copy()
    settings: Any = {
        **base,
        **{name: _parse_setting(name, value) for name, value in changes.items()},
    }
    return settings  # type: ignore[no-any-return]


def _parse_setting(name: str, value: Any) -> Any:
    if name not in DEFAULTS:
        raise UsageError(
            f"Unknown setting {name!r}. Put a provider's own fields in extra=; "
            f"the settings are {', '.join(DEFAULTS)}."
        )
    default = DEFAULTS.get(name)
    if value is None and not isinstance(default, int):
        return default
    if name == "max_cost":
        return parse_dollars(value, name)
    if name == "store":
        from toolwire.run.store.store import resolve_store

        return resolve_store(value)
    if name == "headers":
        # The value is not shown, because it may hold a key.
        if not (isinstance(value, Mapping) and all(map(_is_string, (*value, *value.values())))):
            raise UsageError(f"headers must be a dict of strings, got a {type(value).__name__}")
    elif name in ("stop", "fallback") and isinstance(value, str | LanguageModel):
        value = [value]
    requirement, is_valid = _CONSTRAINTS.get(name, ("", None))
    if is_valid and not is_valid(value):
        raise UsageError(f"{name} must be {requirement}, got {value!r}")
    return value
