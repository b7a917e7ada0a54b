"""Looks up the rules of a model, for the library, the gateway and lint."""

from __future__ import annotations

import re
from collections.abc import Mapping

import msgspec

from toolwire.conversation import Dialect, Json
from toolwire.dialects.calls import generate_call_id
from toolwire.dialects.profile import Profile
from toolwire.dialects.rule_table import DIALECT_RULES, FAMILY_RULES, PROVIDER_RULES, Version
from toolwire.errors import UsageError

_BASE_MODEL = "base_model"
_IDENTITY_FIELDS = ("provider", "family")
# Omitting one of these would change the conversation, or remove the bound on its cost.
_REQUIRED_FIELDS = frozenset(
    {"model", "messages", "input", "system", "instructions", "tools", "stream"}
    | {"role", "content", "tool_calls", "max_tokens", "max_completion_tokens", "max_output_tokens"}
)
_FAMILY = re.compile(r"(?<![a-z0-9])(claude|gemini|gpt|deepseek|grok|kimi|glm|qwen|minimax)")
_VERSION = re.compile(
    r"(?:claude-(?:[a-z]+-)?|gpt-|gemini-)(?:([3-9])(\d)|(\d\d?)(?:[.-](\d\d?)(?![\da-z]))?)(?!\d)"
)
"""Matches `5.4`, `4-6` and Azure's `35`, but not a date."""
_LATEST_ALIAS = re.compile(r"(claude|gemini)-[a-z-]+-latest")
_LATEST_VERSION = (99, 0)


def resolve_profile(
    provider: str, dialect: Dialect, model: str, rules: Mapping[str, object] | None = None
) -> Profile:
    """Return the rules for `model` when `provider` serves it in `dialect`.

    Args:
        provider: The preset name, or the host of another endpoint.
        dialect: The wire format.
        model: The model name, with any vendor prefix, region or version suffix.
        rules: Values that override the table, by `Profile` field name. `base_model` names the
            model whose rules apply, for a deployment with a custom name.

    Returns:
        The profile.

    Raises:
        UsageError: `rules` has an unknown name or an invalid value.
    """
    overrides = {} if rules is None else validate_rules(rules)
    name = overrides.pop(_BASE_MODEL, model).lower().replace("_", "-")
    values = DIALECT_RULES.get(dialect, {}) | PROVIDER_RULES.get(provider, {})
    version = _parse_version(name)
    for row in FAMILY_RULES:
        is_applicable = row.dialect in (None, dialect) and version >= (row.since or (0, 0))
        if is_applicable and re.search(rf"(?<![a-z0-9])(?:{row.pattern})", name):
            rejected = {*values.get("rejected_fields", ()), *row.rules.get("rejected_fields", ())}
            values |= {**row.rules, "rejected_fields": frozenset(rejected)}
    if provider == "openrouter":
        values["placeholder_signature"] = None  # It keeps signatures in its own reasoning details.
    elif dialect != "messages":
        values["caches_on_request"] = False
    if provider not in ("anthropic", "openai"):
        values["defers_tools"] = False  # Other hosts lack it, or need a beta header.
    # Other hosts may forward a Chat request to Responses.
    if provider in ("openai", "azure") and values.get("tools_exclude_reasoning"):
        values["needs_responses_for_tools"] = "none" not in (
            (values | overrides)["efforts"] or ("none",)
        )
    family = _FAMILY.search(name)
    return Profile(provider, family[1] if family else "", **values | overrides)


def validate_rules(rules: object) -> Json:
    """Return `rules` with each value converted to the type of its `Profile` field.

    Raises:
        UsageError: `rules` is not a mapping, or has an unknown name or an invalid value.
    """
    if not isinstance(rules, Mapping):
        raise UsageError(
            f"rules must be a mapping of rule names to values, got {type(rules).__name__}"
        )
    types = {
        field.name: field.type
        for field in msgspec.structs.fields(Profile)
        if field.name not in _IDENTITY_FIELDS
    } | {_BASE_MODEL: str}
    validated: Json = {}
    for name, value in rules.items():
        if name not in types:
            raise UsageError(
                f"rules has the unknown rule {name!r}. The rules are: {', '.join(sorted(types))}."
            )
        try:
            validated[name] = msgspec.convert(value, types[name])
        except msgspec.ValidationError as error:
            raise UsageError(f"rules[{name!r}] has the invalid value {value!r}: {error}") from None
    if required := _REQUIRED_FIELDS.intersection(validated.get("rejected_fields", ())):
        raise UsageError(
            f"rules['rejected_fields'] contains {min(required)!r}, which cannot be omitted."
        )
    if pattern := validated.get("call_ids"):
        _validate_id_pattern(pattern)
    return validated


def _validate_id_pattern(pattern: str) -> None:
    try:
        compiled = re.compile(pattern)
    except re.error as error:
        raise UsageError(f"rules['call_ids'] is not a regular expression: {error}") from None
    if not compiled.fullmatch(sample := generate_call_id("", set(), pattern)):
        raise UsageError(f"rules['call_ids'] must match generated call IDs, such as {sample!r}.")


def _parse_version(name: str) -> Version:
    """Return the version of a Claude, GPT or Gemini model, or (0, 0) if `name` has none."""
    if match := _VERSION.search(name):
        return int(match[1] or match[3]), int(match[2] or match[4] or 0)
    if "claude-mythos" in name:
        return (5, 0)
    return _LATEST_VERSION if _LATEST_ALIAS.search(name) else (0, 0)
