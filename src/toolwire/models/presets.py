"""Provider presets, and the lookup of the provider behind a base URL."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import urlsplit

from toolwire.conversation import Dialect
from toolwire.dialects.model_rules import resolve_profile
from toolwire.dialects.profile import Profile
from toolwire.errors import UsageError
from toolwire.models import cloud_urls


class Preset(NamedTuple):
    """The dialect, base URL and environment variables of a named provider."""

    dialect: Dialect
    base_url: str
    key_env: str | None
    """The environment variable for the API key, or None if the provider needs no key."""
    base_url_env: str | None = None
    """The environment variable that overrides the base URL in the provider's SDK."""
    build_url: Callable[[], str] | None = None
    """Builds a URL that depends on the account. `base_url` then only shows its form."""
    host_pattern: str | None = None
    """Matches the hosts of a provider that has several."""

    def resolve_base_url(self) -> str:
        """Return the base URL, or raise `UsageError` if one of its settings is missing."""
        url = os.environ.get(self.base_url_env or "")
        return (url or (self.build_url() if self.build_url else self.base_url)).strip().rstrip("/")


PRESETS = {
    "tokens": Preset("chat", "https://tokens.bd/v1", "TOKENS_API_KEY"),
    "anthropic": Preset(
        "messages", "https://api.anthropic.com", "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL"
    ),
    "openai": Preset("responses", "https://api.openai.com/v1", "OPENAI_API_KEY", "OPENAI_BASE_URL"),
    "deepseek": Preset("chat", "https://api.deepseek.com/v1", "DEEPSEEK_API_KEY"),
    "openrouter": Preset("chat", "https://openrouter.ai/api/v1", "OPENROUTER_API_KEY"),
    "groq": Preset("chat", "https://api.groq.com/openai/v1", "GROQ_API_KEY"),
    "gemini": Preset(
        "chat", "https://generativelanguage.googleapis.com/v1beta/openai", "GEMINI_API_KEY"
    ),
    "mistral": Preset("chat", "https://api.mistral.ai/v1", "MISTRAL_API_KEY"),
    "ollama": Preset("chat", "http://localhost:11434/v1", None),
    "azure": Preset(
        "responses",
        "https://RESOURCE.openai.azure.com/openai/v1",
        "AZURE_OPENAI_API_KEY",
        build_url=cloud_urls.build_azure_url,
        host_pattern=r"[\w-]+\.(openai|cognitiveservices|services\.ai)\.azure\.(com|us|cn)",
    ),
    "bedrock": Preset(
        "chat",
        "https://bedrock-runtime.REGION.amazonaws.com/openai/v1",
        "AWS_BEARER_TOKEN_BEDROCK",
        "AWS_BEDROCK_BASE_URL",
        build_url=cloud_urls.build_bedrock_url,
        host_pattern=r"bedrock-(runtime|mantle)\.[\w-]+\.(amazonaws\.(com|com\.cn|eu)|api\.aws)",
    ),
    "vertex": Preset(
        "chat",
        "https://LOCATION-aiplatform.googleapis.com/v1",
        "CLOUDSDK_AUTH_ACCESS_TOKEN",
        build_url=cloud_urls.build_vertex_url,
        host_pattern=r"([\w-]+-)?aiplatform\.(\w+\.rep\.)?googleapis\.com",
    ),
}


def list_configured_presets() -> list[str]:
    """Return the names of the presets whose key and URL settings are in the environment."""
    names = []
    for name, preset in PRESETS.items():
        if not preset.key_env or os.environ.get(preset.key_env):
            with suppress(UsageError):
                preset.resolve_base_url()
                names.append(name)
    return names


def get_profile(
    base_url: str,
    dialect: Dialect,
    model: str,
    preset: str | None = None,
    rules: Mapping[str, object] | None = None,
) -> Profile:
    """Return the rules of `model` at `base_url` in `dialect`, with the overrides in `rules`."""
    return resolve_profile(preset or _find_provider(_get_host(base_url)), dialect, model, rules)


def _find_provider(host: str) -> str:
    """Return the name of the preset that `host` belongs to, or else `host`."""
    for name, preset in PRESETS.items():
        if preset.host_pattern:
            if re.fullmatch(preset.host_pattern, host):
                return name
        elif _get_host(preset.base_url) == host:
            return name
    return host


def _get_host(url: str) -> str:
    return urlsplit(url).netloc.rpartition("@")[2].lower().removesuffix(":443")
