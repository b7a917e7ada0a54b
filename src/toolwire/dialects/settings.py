"""Translation between dialects of the request fields outside the conversation model."""

from __future__ import annotations

import re
from typing import Any

from toolwire.conversation import Dialect, Json, Request, ServerTool
from toolwire.dialects.calls import compute_digest
from toolwire.dialects.effort import pop_effort
from toolwire.dialects.fields import drop_empty_fields, pop_field
from toolwire.dialects.losses import Losses
from toolwire.dialects.profile import Profile
from toolwire.errors import UnsupportedError
from toolwire.json_schema.adaptation import adapt_schema

EFFORT = "reasoning_effort"
"""The key of the translated effort, which the client passes to `apply_effort`."""
JSON_MODE = "json_mode"
"""The key of the system prompt text that replaces JSON mode in a dialect without it."""

_FORMAT_PATHS = {
    "chat": ("response_format",),
    "messages": ("output_config", "format"),
    "responses": ("text", "format"),
}
_USER_PATHS = {"chat": ("user",), "messages": ("metadata", "user_id"), "responses": ("user",)}
_OPENAI_ONLY = ("prompt_cache_key", "safety_identifier", "metadata")

# Dropping one of these fields would change the meaning of the request.
_ESSENTIAL_FIELDS = ("audio", "container", "mcp_servers", "prompt", "tool_choice")
# These values are the defaults, or are handled by the response encoder.
_IGNORED_VALUES: dict[str, Any] = {
    "n": 1,
    "store": False,
    "background": False,
    "logprobs": False,
    "frequency_penalty": 0,
    "presence_penalty": 0,
    "modalities": ["text"],
    "truncation": "disabled",
    "include": ["reasoning.encrypted_content"],
}
_EMAIL_ADDRESS = re.compile(r"[^\s@]@[^\s@]")
_MAX_USER_ID_LENGTH = 256
_WEB_SEARCH_OPTIONS = ("max_uses", "allowed_domains", "blocked_domains", "user_location")


def translate_settings(
    extra: Json, source: Dialect, target: Dialect, profile: Profile, losses: Losses
) -> Json:
    """Translate `extra` to `target`. An unsupported field is a loss, or an error if essential."""
    remaining = {
        key: dict(v) if isinstance(v, dict) else v for key, v in drop_empty_fields(extra).items()
    }
    translated: Json = {}
    between_openai = "messages" not in (source, target)
    if effort := pop_effort(remaining, source, profile, losses):
        translated[EFFORT] = effort
    output_format = _pop_path(remaining, _FORMAT_PATHS[source])
    if output_format and output_format.get("type") == "json_object" and target == "messages":
        losses.add_loss("response_format", "JSON is requested in the prompt, and is not enforced")
        translated[JSON_MODE] = "Answer with one JSON object, with no code fence or other text."
    elif output_format and (
        converted := _translate_output_format(output_format, source, target, losses)
    ):
        _set_path(translated, _FORMAT_PATHS[target], converted)
    if user := _pop_path(remaining, _USER_PATHS[source]):
        if between_openai or target == "messages":
            _set_path(translated, _USER_PATHS[target], user)
        else:
            losses.add_loss("metadata", "dropped from the request")
    return translated | _filter_remaining_fields(remaining, target, between_openai, losses)


def _filter_remaining_fields(
    remaining: Json, target: Dialect, between_openai: bool, losses: Losses
) -> Json:
    """Return the fields that `target` accepts unchanged. Drop or reject the others."""
    retained: Json = {}
    for name, value in remaining.items():
        if name in ("stream_options", "max_completion_tokens") or value in (
            {},
            _IGNORED_VALUES.get(name),
        ):
            continue
        if name in _ESSENTIAL_FIELDS or name in ("n", "modalities"):
            raise UnsupportedError(f'"{name}" has no equivalent in the {target} dialect.')
        if between_openai and name in _OPENAI_ONLY:
            retained[name] = value
        else:
            losses.add_loss(name, "dropped from the request")
    return retained


def _pop_path(source: Json, path: tuple[str, ...]) -> Any:
    parent = source.get(path[0]) if len(path) > 1 else source
    return parent.pop(path[-1], None) if isinstance(parent, dict) else None


def _set_path(target: Json, path: tuple[str, ...], value: Any) -> None:
    (target.setdefault(path[0], {}) if len(path) > 1 else target)[path[-1]] = value


def _translate_output_format(
    output_format: Json, source: Dialect, target: Dialect, losses: Losses
) -> Json | None:
    if output_format.get("type") == "text":
        return None
    if output_format.get("type") != "json_schema":
        return output_format
    fields = {
        "name": "answer",
        **(output_format["json_schema"] if source == "chat" else output_format),
    }
    fields.pop("type", None)
    if target == "messages":
        schema, warnings = adapt_schema(fields["schema"], dialect=target, provider="", strict=True)
        for warning in warnings:
            losses.add_loss("output_schema", warning)
        return {"type": "json_schema", "schema": schema}
    if source == "messages":
        losses.add_loss("output_schema", "the schema guides the answer, but is not enforced")
        fields["strict"] = False
    return {"type": "json_schema", **({"json_schema": fields} if target == "chat" else fields)}


def adapt_refused_values(body: Json, profile: Profile, losses: Losses) -> None:
    """Remove the stop sequences and hash the user ID in `body` that the provider would reject."""
    for name in ("stop", "stop_sequences") if profile.rejects_blank_stop else ():
        stops = [body[name]] if isinstance(body.get(name), str) else body.get(name) or ()
        if len(retained := [stop for stop in stops if stop.strip()]) < len(stops):
            losses.add_loss("stop", "dropped a whitespace-only sequence, which the model rejects")
            body[name] = retained
            if not retained:
                del body[name]
    if not profile.needs_opaque_user:
        return
    metadata = body.get("metadata")
    if isinstance(metadata, dict) and (digest := _hash_user_id(metadata.get("user_id"), losses)):
        body["metadata"] = metadata | {"user_id": digest}
    if digest := _hash_user_id(body.get("user"), losses):
        body["user"] = digest


def _hash_user_id(user_id: object, losses: Losses) -> str | None:
    """Return the digest of `user_id` if it is an email address or too long, or else None."""
    if not isinstance(user_id, str):
        return None
    if len(user_id) <= _MAX_USER_ID_LENGTH and not _EMAIL_ADDRESS.search(user_id):
        return None
    losses.add_loss("user", "sent as a hash, because the model accepts only a short, opaque ID")
    return compute_digest(user_id)


def get_allowed_tools(request: Request) -> set[Any] | None:
    """Return the tool names in an `allowed_tools` choice of Chat or Responses."""
    choice = request.extra.get("tool_choice")
    if not isinstance(choice, dict) or choice.get("type") != "allowed_tools":
        return None
    tools = choice.get("allowed_tools", choice)["tools"]
    return {tool.get("function", tool).get("name", tool.get("type")) for tool in tools}


def parse_search_options(tool: ServerTool, losses: Losses) -> Json:
    """Return the dialect-independent options of the web search `tool`."""
    options = drop_empty_fields(tool.definition)
    if tool.dialect:
        options.pop("name", None)
        options |= drop_empty_fields(pop_field(options, "filters", dict, {}))
        if options.pop("external_web_access", True) is False:
            raise UnsupportedError("Only the responses dialect can search without the live web.")
    if location := options.get("user_location"):
        options["user_location"] = {"type": "approximate", **location.get("approximate", location)}
    supported = {name: options.pop(name) for name in _WEB_SEARCH_OPTIONS if name in options}
    options.pop("version", None)
    losses.add_dropped_fields(options, "web_search")
    return supported
