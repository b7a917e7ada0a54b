"""Resolves a model's name and options to a base URL and the API key for that URL."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, get_args
from urllib.parse import urlsplit

from toolwire.conversation import Dialect
from toolwire.errors import UsageError
from toolwire.models.api_keys import normalize_key
from toolwire.models.presets import PRESETS

ApiKey = str | Callable[[], str]


class Endpoint(NamedTuple):
    """The upstream model name, and where and how to request it."""

    name: str
    dialect: Dialect
    base_url: str
    key: ApiKey | None
    preset: str | None


def resolve_endpoint(
    name: str, dialect: Dialect | None, base_url: str | None, key: ApiKey | None
) -> Endpoint:
    """Return the endpoint at `base_url` or, without one, that of the preset in `name`."""
    if not isinstance(name, str):
        raise UsageError(f"name must be a string, got {name!r}")
    # Only the type is reported, since either value may contain a secret.
    if base_url is not None and not isinstance(base_url, str):
        raise UsageError(f"base_url must be a string or None, got {type(base_url).__name__}")
    if not (key is None or isinstance(key, str) or callable(key)):
        raise UsageError(f"api_key must be a string, a callable or None, got {type(key).__name__}")
    if dialect is not None and dialect not in get_args(Dialect):
        raise UsageError(f"dialect must be chat, messages or responses, got {dialect!r}")
    if base_url is None:
        return _resolve_preset(name, dialect, key)
    origin = _parse_origin(base_url)
    if key is None:
        key = _find_preset_key(origin)
    return Endpoint(name, dialect or "chat", base_url, _normalize_key(key), None)


def _find_preset_key(origin: tuple[str, str, int | None]) -> str | None:
    """Return the key of the preset at `origin`. A preset's key is sent to no other origin."""
    for preset in PRESETS.values():
        if preset.key_env and preset.build_url:
            # These endpoints also authenticate through `headers`, so the key is optional.
            with suppress(UsageError):
                if origin == _parse_origin(preset.build_url()):
                    return _read_key(preset.key_env)
        elif preset.key_env and origin == _parse_origin(preset.base_url):
            return _read_key(preset.key_env)
    return None


def _resolve_preset(name: str, dialect: Dialect | None, key: ApiKey | None) -> Endpoint:
    provider, _, model = name.partition(":")
    preset = PRESETS.get(provider)
    if preset is None or not model:
        raise UsageError(
            f"Unknown model {name!r}. Write local, local:REPO_OR_FILE or PROVIDER:NAME, where "
            f"PROVIDER is one of {', '.join(PRESETS)}; or pass base_url."
        )
    if preset.build_url and dialect == "messages":
        raise UsageError(
            f'The {provider} preset is OpenAI-compatible. For dialect="messages", pass base_url.'
        )
    base_url = preset.resolve_base_url()
    _parse_origin(base_url)
    # Anthropic's SDK adds the /v1 that OpenAI's expects in the base URL.
    if dialect == "messages" != preset.dialect:
        base_url = base_url.removesuffix("/v1")
    elif dialect and dialect != "messages" == preset.dialect:
        base_url += "/v1"
    if key is None and preset.key_env:
        key = _read_key(preset.key_env)
    return Endpoint(model, dialect or preset.dialect, base_url, _normalize_key(key), provider)


def _read_key(variable: str) -> str:
    if key := os.environ.get(variable, "").strip():
        return key
    raise UsageError(f"No API key: set the {variable} environment variable.")


def _normalize_key(key: ApiKey | None) -> ApiKey | None:
    return key if callable(key) else normalize_key(key or "") or None


def _parse_origin(base_url: str) -> tuple[str, str, int | None]:
    try:
        parts = urlsplit(base_url)
        port = parts.port
    except ValueError as error:
        raise UsageError(f"base_url is malformed: {error}") from None
    if parts.username or parts.password:
        raise UsageError("base_url must not contain login credentials. Use api_key or headers.")
    is_printable = base_url.isascii() and base_url.isprintable() and " " not in base_url
    if parts.scheme not in ("http", "https") or not parts.hostname or not is_printable:
        url_without_query = base_url.partition("?")[0]
        raise UsageError(f"base_url must look like https://host/v1, got {url_without_query!r}")
    return parts.scheme, parts.hostname, port
