"""The model catalog: each name's upstream model, capabilities and price."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path
from urllib.parse import quote

import msgspec

from toolwire.conversation import Json, Usage
from toolwire.cost.prices import Price, get_context_window
from toolwire.dialects.model_rules import resolve_profile
from toolwire.errors import NotFoundError, UsageError
from toolwire.gateway.capabilities import build_anthropic_capabilities
from toolwire.gateway.config import (
    Config,
    DeploymentSettings,
    ModelSettings,
    format_setting_name,
    prefix_config_errors,
    read_secret,
    suggest_name,
)
from toolwire.models import resolve_model
from toolwire.models.base import LanguageModel
from toolwire.models.presets import PRESETS, list_configured_presets
from toolwire.models.remote import Model
from toolwire.models.transport import AsyncPost

_WILDCARD_MODEL_NAME = re.compile(r"\w[\w./:@+-]{0,199}", re.ASCII)


@dataclass
class Route:
    """A model name that clients can request, and the upstream model that serves it."""

    id: str
    label: str
    """The model label in metrics. The wildcard routes of one provider share a label."""
    provider: str
    model: LanguageModel
    tools: bool
    forces_tools: bool
    max_input_tokens: int | None
    max_output_tokens: int | None
    fallbacks: list[Route] = field(default_factory=list)
    deployments: list[Route] = field(default_factory=list)
    """One route for each deployment, if there are several. This route describes the first."""
    deployment_id: str = ""
    """The provider, the upstream model name and the key's variable, as configured."""
    weight: float = 1
    cooldown: float = 0

    @cached_property
    def default_signers(self) -> dict[str, str]:
        """The first provider of each dialect in which several providers can serve this route."""
        providers: dict[str, list[str]] = {}
        for route in (self, *self.fallbacks):
            for deployment in route.deployments or [route]:
                if isinstance(model := deployment.model, Model):
                    providers.setdefault(model.dialect, []).append(model.provider)
        return {dialect: names[0] for dialect, names in providers.items() if len(set(names)) > 1}

    @cached_property
    def header_value(self) -> bytes:
        """The value of the `x-toolwire-model` response header."""
        return quote(self.id, safe="/:@+").encode()

    def get_context_window(self) -> int | None:
        """Return the configured or listed context window in tokens, if it is known."""
        return self.max_input_tokens or get_context_window(self.model.provider, self.model.name)

    def build_catalog_entry(self, is_messages_dialect: bool) -> Json:
        """Return this route's entry in `/v1/models`."""
        rates = {
            "input": self.model.calculate_cost(Usage(1000)),
            "output": self.model.calculate_cost(Usage(0, 1000)),
            "cache_read": self.model.calculate_cost(Usage(1000, cache_read_tokens=1000)),
            "cache_write": self.model.calculate_cost(Usage(1000, cache_write_tokens=1000)),
        }
        price = {k: f"{(v * 1000).normalize():f}" for k, v in rates.items() if v is not None}
        capabilities = {"tools": self.tools, "forced_tools": self.tools and self.forces_tools}
        if is_messages_dialect:
            return {
                "type": "model",
                "id": self.id,
                "display_name": self.id,
                "created_at": "1970-01-01T00:00:00Z",
                "lifecycle": "active",
                "max_input_tokens": self.get_context_window(),
                "max_tokens": self.max_output_tokens,
                "capabilities": {
                    name: {"supported": is_supported} for name, is_supported in capabilities.items()
                }
                | build_anthropic_capabilities(self.model),
                "price": price or None,
            }
        return {
            "object": "model",
            "id": self.id,
            "created": 0,
            "owned_by": self.provider,
            "context_length": self.get_context_window(),
            "max_output_tokens": self.max_output_tokens,
            "capabilities": capabilities,
            "price": price or None,
        }


class Catalog:
    """The routes of a config. Without `post` it cannot send requests, and needs no API keys."""

    def __init__(self, config: Config, post: AsyncPost | None = None) -> None:
        self._config, self._post = config, post
        self.wildcard_providers: list[str] = []
        """The providers that serve any PROVIDER:NAME. Empty if the config lists models."""
        model_settings = config.models or {"local": ModelSettings("local")}
        self.routes = {
            name: self._create_route(name, name, model) for name, model in model_settings.items()
        }
        for name, model in model_settings.items():
            self.routes[name].fallbacks = [self.routes[other] for other in model.fallbacks]
        if not config.models:
            for name in config.providers:
                self._create_remote_model("any", DeploymentSettings(name), ("providers", name))
            usable_presets = list_configured_presets()
            self.wildcard_providers = list(dict.fromkeys([*config.providers, *usable_presets]))
        self._get_wildcard_route = lru_cache(256)(self._create_wildcard_route)

    def list_model_names(self) -> list[str]:
        """Return the route names, followed by a pattern for each wildcard provider."""
        return [*self.routes, *(f"{provider}:NAME" for provider in self.wildcard_providers)]

    def find_routes(self, names: Iterable[str]) -> Iterator[Route]:
        """Yield the route for each of `names` that exists."""
        for name in names:
            with suppress(NotFoundError):
                yield self.find_route(name)

    def find_route(self, name: str, visible_names: Collection[str] | None = None) -> Route:
        """Return the route for `name`, or raise `NotFoundError` suggesting from `visible_names`."""
        if route := self.routes.get(name):
            return route
        provider, _, model = name.partition(":")
        if provider in self.wildcard_providers and _WILDCARD_MODEL_NAME.fullmatch(model):
            return self._get_wildcard_route(provider, model)
        if provider in PRESETS and model and not self._config.models:
            hint = f"The gateway needs {PRESETS[provider].key_env} set to serve it."
            hint = "The model name is invalid." if provider in self.wildcard_providers else hint
        else:
            hint = suggest_name(
                name, self.list_model_names() if visible_names is None else visible_names
            )
        message = f'The model "{name[:200]}" is not served here. {hint}'
        raise NotFoundError(message, code="model_not_found")

    def _create_wildcard_route(self, provider: str, model: str) -> Route:
        return self._create_route(
            f"{provider}:{model}", f"{provider}:*", ModelSettings(provider, model)
        )

    def _create_route(self, name: str, label: str, settings: ModelSettings) -> Route:
        routes = [
            self._create_deployment(name, label, settings, deployment)
            for deployment in settings.deployments or [DeploymentSettings(settings.provider)]
        ]
        if len(routes) == 1:
            return routes[0]
        for route in routes:
            if isinstance(route.model, Model):
                route.model.max_retries = 0  # Another deployment is tried instead, at once.
        return replace(routes[0], deployments=routes)

    def _create_deployment(
        self, name: str, label: str, settings: ModelSettings, deployment: DeploymentSettings
    ) -> Route:
        context_window = settings.max_input_tokens
        upstream_name = deployment.name or settings.name
        if deployment.provider == "local" and "local" not in self._config.providers:
            from toolwire.models.local.engine import CONTEXT_TOKENS

            model = resolve_model(f"local:{upstream_name or ''}")
            context_window = context_window or CONTEXT_TOKENS
        else:
            deployment = msgspec.structs.replace(
                deployment, rules=settings.rules | deployment.rules
            )
            model = self._create_remote_model(upstream_name or name, deployment, ("models", name))
        if price := deployment.price or settings.price:
            model.price = Price(**msgspec.structs.asdict(price))
        with prefix_config_errors("models", name, "probe"):
            probe_results = _read_probe(settings.probe) if settings.probe else {}
        forcing_results = [
            probe_results[check]
            for check in ("choice_required", "choice_named")
            if check in probe_results
        ]
        return Route(
            name,
            label,
            deployment.provider,
            model,
            probe_results.get("tools", True) if settings.tools is None else settings.tools,
            all(forcing_results) if forcing_results else model.forces_tools,
            context_window,
            settings.max_output_tokens,
            deployment_id="/".join(
                filter(None, (deployment.provider, upstream_name or name, deployment.api_key_env))
            ),
            weight=deployment.weight,
            cooldown=settings.cooldown,
        )

    def _create_remote_model(
        self, name: str, deployment: DeploymentSettings, path: tuple[str, ...]
    ) -> Model:
        provider, rules = deployment.provider, deployment.rules or None
        if rules:
            with prefix_config_errors(*path):
                resolve_profile(provider, "chat", name, rules)
        settings = self._config.providers.get(provider)
        # An empty key, unlike None, prevents the lookup of a preset's key.
        key = ""
        if deployment.api_key_env and self._post:
            setting = format_setting_name(*path, "deployments", "api_key_env")
            key = read_secret(deployment.api_key_env, setting)
        elif settings and settings.api_key_env and self._post:
            key = read_secret(
                settings.api_key_env, format_setting_name("providers", provider, "api_key_env")
            )
        with prefix_config_errors("providers", provider):
            if settings is None:
                model = Model(
                    f"{provider}:{name}", api_key=(key or None) if self._post else "", rules=rules
                )
            else:
                model = Model(
                    name,
                    dialect=settings.dialect,
                    base_url=settings.base_url,
                    api_key=key,
                    headers=settings.headers,
                    timeout=settings.timeout,
                    rules=rules,
                )
        # Clients retry too, and the two retry counts would multiply.
        model.max_retries = settings.retries if settings else 0
        model.async_post = self._post
        return model


class _ProbeCheck(msgspec.Struct):
    outcome: str


class _ProbeReport(msgspec.Struct):
    version: int
    checks: dict[str, _ProbeCheck]


def _read_probe(path: str) -> dict[str, bool]:
    """Return whether each conclusive check in the probe report at `path` passed."""
    try:
        probe = msgspec.json.decode(Path(path).read_text(encoding="utf-8-sig"), type=_ProbeReport)
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot read {path} as `toolwire probe --json` output: {error}") from None
    if probe.version != 1:
        raise UsageError(f"{path} is of version {probe.version}. Run `toolwire probe` again.")
    return {
        name: check.outcome == "works"
        for name, check in probe.checks.items()
        if check.outcome in ("works", "ignored", "refused")
    }
