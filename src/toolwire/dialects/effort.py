"""The mapping of a reasoning effort to each model's effort field or thinking budget."""

from __future__ import annotations

from typing import get_args

from toolwire.conversation import Dialect, Json
from toolwire.dialects.losses import Losses
from toolwire.dialects.profile import Effort, Profile
from toolwire.dialects.rule_table import SAMPLING_FIELDS
from toolwire.errors import UnsupportedError, UsageError

EFFORTS: tuple[Effort, ...] = get_args(Effort)
MIN_THINKING_BUDGET = 1024
THINKING_BUDGETS = {
    "none": 0,
    "minimal": MIN_THINKING_BUDGET,
    "low": 2048,
    "medium": 8192,
    "high": 16_384,
    "xhigh": 32_000,
    "max": 47_000,
}
"""Tokens by effort. With the default `max_tokens`, the largest stays within Claude's 64,000."""

_EFFORT_PARENTS = {"messages": "output_config", "responses": "reasoning"}
_THINKING_TYPES = ("enabled", "adaptive")


def get_effort(fields: Json, dialect: Dialect) -> str | None:
    """Return the effort in the request `fields` of `dialect`."""
    if dialect == "chat":
        effort = fields.get("reasoning_effort")
    else:
        parent = fields.get(_EFFORT_PARENTS[dialect])
        effort = parent.get("effort") if isinstance(parent, dict) else None
    return effort if isinstance(effort, str) else None


def get_thinking_type(fields: Json) -> object:
    """Return `thinking.type` of the request `fields`, or None."""
    thinking = fields.get("thinking")
    return thinking.get("type") if isinstance(thinking, dict) else None


def pop_effort(fields: Json, source: Dialect, profile: Profile, losses: Losses) -> str | None:
    """Remove and return the effort in a client's `fields`. A thinking budget becomes an effort."""
    effort = get_effort(fields, source)
    if source == "chat":
        fields.pop("reasoning_effort", None)
        return effort or _pop_nested_effort(fields, "responses")  # OpenRouter's form.
    _pop_nested_effort(fields, source)
    kind = get_thinking_type(fields) if source == "messages" else None
    # An unknown model may reject "none", and clients disable thinking by default.
    if kind in ("disabled", "between_tools") and profile.efforts is not None:
        del fields["thinking"]
        return "none"
    if effort and kind in _THINKING_TYPES:
        del fields["thinking"]
    elif kind == "enabled" and type(budget := fields["thinking"].get("budget_tokens")) is int:
        del fields["thinking"]
        effort = next((x for x in ("low", "medium") if budget <= THINKING_BUDGETS[x]), "high")
        losses.add_loss("thinking", f'a budget of {budget} tokens was mapped to "{effort}"')
    return effort


def _pop_nested_effort(fields: Json, dialect: Dialect) -> str | None:
    if effort := get_effort(fields, dialect):
        parent = _EFFORT_PARENTS[dialect]
        fields[parent] = {key: x for key, x in fields[parent].items() if key != "effort"}
    return effort


def _set_effort(body: Json, dialect: Dialect, effort: str) -> None:
    if dialect == "chat":
        body["reasoning_effort"] = effort
    else:
        parent = _EFFORT_PARENTS[dialect]
        body[parent] = {**(body.get(parent) or {}), "effort": effort}


def _select_effort(effort: str, profile: Profile, losses: Losses) -> str | None:
    """Return the nearest accepted effort, which is "none" only if `effort` is."""
    if profile.efforts is None or effort in profile.efforts or effort not in EFFORTS:
        return effort
    index = EFFORTS.index(effort)
    levels = [level for level in EFFORTS[1:] if level in profile.efforts]
    if not levels:
        if effort != "none":
            losses.add_loss("effort", "dropped: the model has no reasoning setting")
        return None
    nearest = min(levels, key=lambda level: abs(EFFORTS.index(level) - index))
    losses.add_loss("effort", f'"{effort}" sent as "{nearest}"')
    return nearest


def apply_effort(
    body: Json,
    effort: str | None,
    dialect: Dialect,
    profile: Profile,
    losses: Losses,
    has_token_limit: bool,
) -> None:
    """Write `effort` to a complete `body`, and remove the fields that conflict with it.

    A reasoning field that is already in `body` takes precedence. If `has_token_limit`, the output
    limit is the caller's and is never raised, because cost bounds depend on it.
    """
    if effort is not None and effort not in EFFORTS:
        raise UsageError(f"The reasoning effort must be one of {', '.join(EFFORTS)}: {effort!r}.")
    if dialect != "messages":
        is_reasoning = _write_openai_effort(body, effort, dialect, profile, losses)
    elif effort and "thinking" not in body:
        _write_thinking(body, effort, profile, losses, has_token_limit)
        is_reasoning = get_thinking_type(body) in _THINKING_TYPES
    else:
        return
    if is_reasoning and profile.reasoning_excludes_sampling:
        for name in sorted(SAMPLING_FIELDS & body.keys() - profile.rejected_fields):
            del body[name]
            losses.add_loss(name, "dropped: the model rejects it while reasoning is on")


def _write_openai_effort(
    body: Json, effort: str | None, dialect: Dialect, profile: Profile, losses: Losses
) -> bool:
    """Write the effort of Chat or Responses, and return whether it turns reasoning on."""
    explicit_effort = get_effort(body, dialect)
    if dialect == "chat" and "tools" in body and profile.tools_exclude_reasoning:
        if profile.needs_responses_for_tools:
            raise UnsupportedError(
                f'{body["model"]} accepts tools only in the Responses API. Set dialect="responses".'
            )
        if not explicit_effort and (profile.efforts is None or "none" in profile.efforts):
            if effort != "none":
                losses.add_loss("reasoning_effort", 'set to "none", as tools on Chat require')
            effort = "none"
    if explicit_effort and not profile.efforts:
        return explicit_effort != "none"
    if not (effort := explicit_effort or effort):
        return False
    if effort == "none" and profile.thinking_off and not explicit_effort:
        body.setdefault("thinking", {"type": profile.thinking_off})
        return False
    if selected := _select_effort(effort, profile, losses):
        _set_effort(body, dialect, selected)
    return selected not in (None, "none")


def _write_thinking(
    body: Json, effort: str, profile: Profile, losses: Losses, has_token_limit: bool
) -> None:
    selected: str | None = effort
    if profile.thinking != "budget" or profile.efforts == frozenset():
        if effort == "minimal":
            losses.add_loss("effort", '"minimal" sent as "low"')
        selected = _select_effort("low" if effort == "minimal" else effort, profile, losses)
    if selected is None:
        return
    if selected == "none":
        if kind := profile.thinking_off or ("disabled" if profile.efforts is None else None):
            body["thinking"] = {"type": kind}
    elif profile.thinking == "budget":
        _write_budget(body, THINKING_BUDGETS[selected], profile, losses, has_token_limit)
    else:
        body["thinking"] = {"type": "adaptive"}
        _set_effort(body, "messages", get_effort(body, "messages") or selected)
        if selected in ("xhigh", "max") and not has_token_limit:
            body["max_tokens"] += THINKING_BUDGETS[selected]


def _write_budget(
    body: Json, budget: int, profile: Profile, losses: Losses, has_token_limit: bool
) -> None:
    if body.get("tool_choice", {}).get("type") in ("any", "tool"):
        losses.add_loss("effort", "dropped: a thinking budget excludes a forced tool choice")
        return
    budget = min(budget, profile.max_thinking_budget or budget)
    if not has_token_limit:
        body["max_tokens"] += budget
    elif body["max_tokens"] <= MIN_THINKING_BUDGET:
        losses.add_loss("effort", f"dropped: thinking needs max_tokens above {MIN_THINKING_BUDGET}")
        return
    elif budget > (limit := max(MIN_THINKING_BUDGET, body["max_tokens"] * 3 // 4)):
        losses.add_loss("effort", f"the thinking budget was lowered to {limit} to fit max_tokens")
        budget = limit
    body["thinking"] = {"type": "enabled", "budget_tokens": budget}
