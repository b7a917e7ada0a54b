"""Learns from a provider's errors which optional parameters a model rejects, and omits them."""

from __future__ import annotations

import re
import threading
from collections.abc import Iterable
from typing import Any, NamedTuple

import msgspec

from toolwire._util.json import encode_json
from toolwire.dialects.losses import Losses
from toolwire.errors import BadRequestError, ProviderError

_MAX_REJECTIONS = 64
_TOKEN_LIMIT_ALTERNATIVES = {
    "max_tokens": "max_completion_tokens",
    "max_completion_tokens": "max_tokens",
}
# A model can reject one value of these parameters and accept the others.
_ENUMERATED_PARAMETERS = frozenset(
    {"reasoning_effort", "reasoning", "reasoning.effort", "reasoning.summary", "thinking"}
    | {"output_config.effort", "verbosity", "text.verbosity", "service_tier", "include"}
    | {"prompt_cache_retention", "store", "parallel_tool_calls"}
)
# An allowlist, because an unknown parameter may constrain the output, as `guided_json` does.
_OPTIONAL_PARAMETERS = _ENUMERATED_PARAMETERS | (
    {"temperature", "top_p", "top_k", "min_p", "top_a", "seed", "random_seed", "prediction"}
    | {"frequency_penalty", "presence_penalty", "repetition_penalty", "logprobs", "top_logprobs"}
    | {"user", "safety_identifier", "metadata", "stream_options", "cache_control"}
    | {"prompt_cache_key", "prompt_cache_options"}
)
_PARAMETER_ALIASES = {
    "effort": "output_config.effort",
    "output_config": "output_config.effort",
    "reasoningEffort": "reasoning_effort",
    "presencePenalty": "presence_penalty",
    "frequencyPenalty": "frequency_penalty",
    "stream_options.include_usage": "stream_options",
    "thinking.type": "thinking",
    "thinking.type.enabled": "thinking",
    "thinking.type.disabled": "thinking",
    "thinking.type.adaptive": "thinking",
}
_REJECTION_CODES = ("unsupported_parameter", "unsupported_value", "unknown_parameter")
_REJECTION_WORDS = r"unsupported|not supported|does not support|deprecated|unknown param"
_NAME = r"[`'\"]?(?<![\w.\]])(?:body\.)?(\w+(?:\.\w+)*)(?!\w|\.\w|\[)[`'\"]?"
_NAME_LIST = rf"\[?{_NAME}((?:, ?[`'\"]?\w+[`'\"]?)*)"
_MESSAGE_PATTERNS = (
    rf"{_NAME}: extra inputs are not permitted",
    rf"{_NAME} (?:parameter )?(?:is|are) (?:not (?:currently |yet )?"
    r"(?:supported|allowed|permitted|enabled|available)|unsupported|deprecated)",
    rf"(?:argument|parameter) not supported(?: on this model)?: {_NAME}",
    rf"extra inputs are not permitted, field: {_NAME}",
    rf"extraneous key \[{_NAME}\] is not permitted",
    rf"additional properties are not allowed \({_NAME_LIST}",
    rf"invalid {_NAME}: only [\d.]+ is allowed",
    rf"unknown name {_NAME}(?!['\"]? at )",
    r"(?:unsupported|unknown|unrecognized|unexpected) (?:request |keyword )?"
    rf"(?:param(?:eter)?|field|argument|property|value|key)(?:s|\(s\))?"
    rf"(?: supplied| in object)?:? {_NAME_LIST}",
    rf"(?:does not|doesn't) support (?:the )?(?:(?:parameter|argument)s?:? )?{_NAME_LIST}",
    # Pydantic's errors, as JSON from Mistral and as a Python repr from vLLM.
    rf"extra_forbidden['\"], ?['\"]loc['\"]: ?[\[(](?:['\"]body['\"], ?)?{_NAME},?[\])]",
)


class Rejection(NamedTuple):
    """A parameter that a model rejects."""

    path: str
    """The parameter's name, after that of its parent and a dot if it is nested."""
    value_hash: int | None = None
    """The hash of the rejected value, or None if the model rejects every value."""


class RejectedParameters:
    """The most recent rejections of one model. Thread-safe."""

    def __init__(self) -> None:
        self.rejections: tuple[Rejection, ...] = ()
        self._lock = threading.Lock()

    def add_rejections(self, rejections: Iterable[Rejection]) -> None:
        """Remember `rejections`, and evict the oldest ones beyond the limit."""
        with self._lock:
            merged = dict.fromkeys([*self.rejections, *rejections])
            self.rejections = tuple(merged)[-_MAX_REJECTIONS:]


def find_rejected_names(error: ProviderError) -> list[str]:
    """Return the names of the parameters that `error` reports as unsupported."""
    if type(error) is not BadRequestError or error.status not in (400, 422):
        return []
    details = error.body.get("error", error.body) if isinstance(error.body, dict) else None
    parameter = details.get("param") if isinstance(details, dict) else None
    is_rejection = error.code in _REJECTION_CODES or re.search(
        _REJECTION_WORDS, error.message, re.IGNORECASE
    )
    if parameter and isinstance(parameter, str) and is_rejection:
        return [parameter]
    # A proxy may quote its upstream's JSON error inside the message.
    message = error.message.replace('\\"', '"')
    return [
        name
        for pattern in _MESSAGE_PATTERNS
        for match in re.finditer(pattern, message, re.IGNORECASE)
        for name in re.findall(r"[\w.]+", " ".join(match.groups()))
    ]


def find_rejections(error: ProviderError, body: bytes) -> list[Rejection]:
    """Return the parameters of `body` that `error` rejects and that are safe to omit or rename."""
    if not (names := find_rejected_names(error)):
        return []
    fields = _decode_fields(body)
    rejections = []
    for name in names:
        path = _PARAMETER_ALIASES.get(name, name)
        if path in ("thinking", "reasoning") and path not in fields:
            path = "reasoning_effort"  # Ollama names the capability, not the parameter.
        if (value := _get_value(fields, path)) is None:
            continue
        if alternative := _TOKEN_LIMIT_ALTERNATIVES.get(path):
            if alternative in error.message and alternative not in fields:
                rejections.append(Rejection(path))
        elif _is_optional(path, value):
            is_value_specific = path in _ENUMERATED_PARAMETERS and _rejects_value(error, value)
            # A provider that rejects only `store: false` would store the conversation.
            if not (path == "store" and value is False and is_value_specific):
                rejections.append(
                    Rejection(path, _hash_value(value) if is_value_specific else None)
                )
    return rejections


def apply_rejections(body: bytes, rejections: Iterable[Rejection], losses: Losses) -> bytes:
    """Return `body` without the rejected parameters, and add a loss for each."""
    fields = _decode_fields(body)
    for path, value_hash in rejections:
        if (value := _get_value(fields, path)) is None:
            continue
        if alternative := _TOKEN_LIMIT_ALTERNATIVES.get(path):
            fields.setdefault(alternative, fields.pop(path))
            losses.add_loss(path, f"sent as {alternative}: the provider rejected it")
        elif _is_optional(path, value) and value_hash in (None, _hash_value(value)):
            parent, _, child = path.partition(".")
            parent_value = msgspec.json.decode(fields.pop(parent))
            if child and (siblings := {k: v for k, v in parent_value.items() if k != child}):
                fields[parent] = msgspec.Raw(encode_json(siblings))
            losses.add_loss(path, "dropped: the provider rejected it")
    return encode_json(fields)


def _decode_fields(body: bytes) -> dict[str, msgspec.Raw]:
    return msgspec.json.decode(body, type=dict[str, msgspec.Raw])


def _get_value(fields: dict[str, msgspec.Raw], path: str) -> Any:
    parent, _, child = path.partition(".")
    value = msgspec.json.decode(fields.get(parent, b"null"))
    if not child:
        return value
    return value.get(child) if isinstance(value, dict) else None


def _is_optional(path: str, value: object) -> bool:
    # Without `parallel_tool_calls: false`, a reply could contain several calls.
    return path in _OPTIONAL_PARAMETERS and (path, value) != ("parallel_tool_calls", False)


def _rejects_value(error: ProviderError, value: object) -> bool:
    if error.code == "unsupported_value" or "unsupported value" in error.message.lower():
        return True
    values = value.values() if isinstance(value, dict) else [value]
    is_unknown_field = "not permitted" in error.message  # Pydantic echoes the value too.
    return not is_unknown_field and any(
        isinstance(item, str) and item in error.message for item in values
    )


def _hash_value(value: object) -> int:
    return hash(encode_json(value))
