"""Finds the fields of a request body that its model would reject, according to the rule table."""

from __future__ import annotations

from collections.abc import Iterator

from toolwire.conversation import Dialect, Json
from toolwire.dialects.effort import EFFORTS, get_effort, get_thinking_type
from toolwire.dialects.model_rules import resolve_profile
from toolwire.dialects.profile import Profile
from toolwire.dialects.rule_table import SAMPLING_FIELDS
from toolwire.dialects.rules import Violation


def find_model_violations(dialect: Dialect, body: Json) -> list[Violation]:
    """Return the rules of the family of `body["model"]` that `body` violates."""
    model = body.get("model")
    if not isinstance(model, str):
        return []
    profile = resolve_profile("", dialect, model)
    return [
        Violation("model-rule", path, f"{model} rejects {subject}")
        for check in (_check_fields, _check_reasoning, _check_roles)
        for path, subject in check(dialect, body, profile)
    ]


def _check_fields(dialect: Dialect, body: Json, profile: Profile) -> Iterator[tuple[str, str]]:
    for name in sorted(profile.rejected_fields):
        if body.get(name) is not None:
            yield name, "this field"
    choice = body.get("tool_choice")
    kind = choice.get("type") if isinstance(choice, dict) else choice
    if not profile.forces_tools and kind in ("any", "tool", "required", "function"):
        yield "tool_choice", "a forced tool choice"
    for name in ("stop", "stop_sequences") if profile.rejects_blank_stop else ():
        stops = body[name] if isinstance(body.get(name), list) else [body.get(name)]
        if any(isinstance(stop, str) and not stop.strip() for stop in stops):
            yield name, "a stop sequence that contains only whitespace"


def _check_reasoning(dialect: Dialect, body: Json, profile: Profile) -> Iterator[tuple[str, str]]:
    effort = get_effort(body, dialect)
    if dialect == "messages" and profile.thinking == "budget":
        if get_thinking_type(body) == "adaptive":
            yield "thinking", "adaptive thinking"
    elif effort in EFFORTS and profile.efforts is not None and effort not in profile.efforts:
        yield "reasoning_effort" if dialect == "chat" else "effort", f'the effort "{effort}"'
    if dialect == "messages" or effort in (None, "none"):
        return
    if dialect == "chat" and profile.tools_exclude_reasoning and body.get("tools"):
        yield "reasoning_effort", "tools on Chat while reasoning is on"
    if profile.reasoning_excludes_sampling:
        for name in sorted(SAMPLING_FIELDS & body.keys() - profile.rejected_fields):
            yield name, "this field while reasoning is on"


def _check_roles(dialect: Dialect, body: Json, profile: Profile) -> Iterator[tuple[str, str]]:
    messages = body.get("messages")
    if profile.needs_leading_system and isinstance(messages, list):
        for index, message in enumerate(messages):
            if index and isinstance(message, dict) and message.get("role") == "system":
                yield f"messages.{index}", "a system message after the first message"
