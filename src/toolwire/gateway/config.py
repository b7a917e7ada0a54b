"""Reads and validates the gateway's TOML config, which names secrets by environment variable."""

from __future__ import annotations

import os
import re
import tomllib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct

from toolwire._util.paths import expand_path, get_data_directory
from toolwire.conversation import Dialect
from toolwire.cost.prices import parse_dollars
from toolwire.dialects import DIALECTS
from toolwire.errors import UsageError
from toolwire.models.presets import PRESETS

T = TypeVar("T", bound=Struct)
PositiveInt = Annotated[int, Meta(gt=0, le=10**9)]

_MAX_DOLLARS = 10**9
"""The ledger counts nanodollars in 64 bits."""


class ProviderSettings(Struct):
    """A `[providers.NAME]` table."""

    base_url: str
    dialect: Dialect = "chat"
    api_key_env: str | None = None
    headers: dict[str, str] = {}
    timeout: Annotated[float, Meta(gt=0, le=86400)] = 600
    retries: Annotated[int, Meta(ge=0, le=10)] = 0


class PriceSettings(Struct):
    """A model's `price` table, with the fields of `Price`."""

    input: Decimal
    output: Decimal
    cache_read: Decimal | None = None
    cache_write: Decimal | None = None
    cache_write_1h: Decimal | None = None
    search: Decimal | None = None


class DeploymentSettings(Struct):
    """An item of a model's `deployments`. An omitted setting has the model's value."""

    provider: str
    name: str | None = None
    api_key_env: str | None = None
    weight: Annotated[float, Meta(gt=0, le=10**9)] = 1
    price: PriceSettings | None = None
    rules: dict[str, Any] = {}


class ModelSettings(Struct):
    """A `[models.NAME]` table."""

    provider: str = ""
    name: str | None = None
    tools: bool | None = None
    probe: str | None = None
    max_input_tokens: PositiveInt | None = None
    max_output_tokens: PositiveInt | None = None
    price: PriceSettings | None = None
    fallbacks: list[str] = []
    deployments: list[DeploymentSettings] = []
    cooldown: Annotated[float, Meta(ge=0, le=3600)] = 30
    rules: dict[str, Any] = {}


class KeyLimits(Struct, kw_only=True):
    """The settings that config keys and managed keys have in common."""

    team: str | None = None
    models: list[str] | None = None
    requests_per_minute: PositiveInt | None = None
    monthly_cap: Decimal | None = None


class KeySettings(KeyLimits):
    """A `[keys.NAME]` table."""

    key_env: str


class TeamSettings(Struct):
    """A `[teams.NAME]` table."""

    monthly_cap: Decimal | None = None


class StateSettings(Struct):
    """The `[state]` table."""

    store_responses: bool = True
    response_retention_days: Annotated[float, Meta(gt=0, le=3650)] = 30
    store_reasoning: bool = True
    reasoning_retention_minutes: Annotated[float, Meta(gt=0, le=10080)] = 60
    max_megabytes_per_key: Annotated[float, Meta(gt=0, le=10**9)] = 1024


class Config(Struct):
    """The top-level table."""

    providers: dict[str, ProviderSettings] = {}
    models: dict[str, ModelSettings] = {}
    keys: dict[str, KeySettings] = {}
    strict: bool = False
    request_log: bool | None = None
    """None means true for `toolwire serve` and false for a mounted app."""
    ledger: str | None = None
    ledger_env: str | None = None
    teams: dict[str, TeamSettings] = {}
    admin_key_env: str | None = None
    state: StateSettings = msgspec.field(default_factory=StateSettings)

    def get_ledger_address(self) -> str:
        """Return the ledger's SQLite path or PostgreSQL URL."""
        if self.ledger_env:
            return read_secret(self.ledger_env, "ledger_env")
        return self.ledger or str(get_data_directory() / "ledger.sqlite3")


_SECTIONS: dict[str, type[Struct]] = {
    "providers": ProviderSettings,
    "models": ModelSettings,
    "keys": KeySettings,
    "teams": TeamSettings,
}


def read_config(path: str | os.PathLike[str] | None) -> Config:
    """Return the validated config at `path`, or the defaults if `path` is None."""
    if path is None:
        return Config()
    try:
        table = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
        if not table:
            # A truncated file would otherwise start a gateway without authentication.
            raise UsageError("the file has no settings. To use the defaults, omit the config.")
        config = _convert_table(table, Config, ())
        _validate_names(config)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}") from None
    except UnicodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path}: {error}") from None
    directory = Path(path).absolute().parent
    if config.ledger and "://" not in config.ledger:
        config.ledger = str(directory / expand_path(config.ledger))
    for model in config.models.values():
        model.probe = model.probe and str(directory / model.probe)
    return config


def parse_key_limits(values: dict[str, Any], config: Config) -> KeyLimits:
    """Validate a managed key's `values` against `config`, or raise `UsageError`."""
    table = {
        k: v for k, v in values.items() if v is not None or k not in KeyLimits.__struct_fields__
    }
    limits = _convert_table(table, KeyLimits, ())
    _validate_key_limits(limits, config)
    return limits


def read_secret(variable: str, setting: str) -> str:
    """Return the value of the environment variable `variable`, which `setting` names."""
    if value := os.environ.get(variable, "").strip():
        return value
    if re.fullmatch(r"[A-Z_][A-Z0-9_]{0,63}", variable):
        raise UsageError(f"{setting}: the environment variable {variable} is not set.")
    # `variable` may be the secret itself, pasted by mistake, so the message omits it.
    raise UsageError(f"{setting} must be the name of an environment variable that is set.")


def format_setting_name(*path: str) -> str:
    """Return `path` as a dotted TOML key."""
    return ".".join(p if re.fullmatch(r"[\w-]+", p, re.ASCII) else f'"{p}"' for p in path)


@contextmanager
def prefix_config_errors(*path: str) -> Iterator[None]:
    """Prefix each `UsageError` that the block raises with the setting at `path`."""
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{format_setting_name(*path)}: {error}") from None


def suggest_name(name: str, candidates: Collection[str]) -> str:
    """Return a sentence that suggests the closest of `candidates` to `name`, or lists them."""
    from difflib import get_close_matches

    if matches := get_close_matches(name[:200], candidates, n=1):
        return f'Did you mean "{matches[0]}"?'
    return f"Choose from: {', '.join(list(candidates)[:20])}." if candidates else "There are none."


def _create_unknown_setting_error(
    name: str, value: Any, known_names: tuple[str, ...], path: tuple[str, ...]
) -> UsageError:
    hint = suggest_name(name, known_names)
    if len(path) == 2 and isinstance(value, dict) and hint.startswith("Choose"):
        hint = f'A name with a dot needs quotes: [{path[0]}."{path[1]}.{name}"].'
    return UsageError(f"{format_setting_name(*path, name)} is not a setting. {hint}")


def _parse_amount(value: Any, setting: str) -> Decimal:
    if (amount := parse_dollars(value, setting)) > _MAX_DOLLARS:
        raise UsageError(f"{setting} must be {_MAX_DOLLARS:,} or less.")
    return amount


def _convert_table(table: Any, struct_type: type[T], path: tuple[str, ...]) -> T:
    """Convert one table at a time, since msgspec's error messages omit dict keys."""
    if not isinstance(table, dict):
        setting = format_setting_name(*path)
        raise UsageError(
            f"{setting} must be a table of {', '.join(struct_type.__struct_fields__)}."
        )
    for name, value in table.items():
        if name not in struct_type.__struct_fields__:
            raise _create_unknown_setting_error(name, value, struct_type.__struct_fields__, path)
        if name in _SECTIONS and not path and isinstance(value, dict):
            table[name] = {
                k: _convert_table(v, _SECTIONS[name], (name, k)) for k, v in value.items()
            }
        elif name == "deployments" and isinstance(value, list):
            table[name] = [
                _convert_table(item, DeploymentSettings, (*path, name, str(index)))
                for index, item in enumerate(value)
            ]
        elif name in ("price", "state"):
            settings_type = PriceSettings if name == "price" else StateSettings
            table[name] = _convert_table(value, settings_type, (*path, name))
        elif name == "monthly_cap" or struct_type is PriceSettings:
            table[name] = _parse_amount(value, format_setting_name(*path, name))
        elif name == "dialect" and value not in DIALECTS:
            raise UsageError(
                f"{format_setting_name(*path, name)} must be chat, messages or responses."
            )
    try:
        return msgspec.convert(table, struct_type)
    except msgspec.ValidationError as error:
        message, _, field = str(error).partition(" - at `$.")
        setting = format_setting_name(*path, *re.findall(r"^\w+", field))
        message = message.replace("Object missing required field", "needs the setting")
        message = message.replace(" | null", "").replace("`object`", "`table`")
        raise UsageError(f"{setting}: {message[0].lower()}{message[1:]}.") from None


def _validate_names(config: Config) -> None:
    if config.ledger and config.ledger_env:
        raise UsageError("ledger and ledger_env are both set. Keep one.")
    for name in (*config.providers, *config.models, *config.keys, *config.teams):
        if not (name and name.isprintable()):
            raise UsageError(
                f"{name!r} cannot be the name of a provider, a model, a key or a team."
            )
    if config.admin_key_env == "":
        raise UsageError("admin_key_env must be the name of an environment variable.")
    providers = [*config.providers, "local", *PRESETS]
    for name, model in config.models.items():
        _validate_model_providers(name, model, providers)
        other_models = [other for other in config.models if other != name]
        _check_references(model.fallbacks, other_models, "models", name, "fallbacks")
    for name, key in config.keys.items():
        _validate_key_limits(key, config, "keys", name)


def _validate_key_limits(limits: KeyLimits, config: Config, *path: str) -> None:
    if config.models:
        _check_references(limits.models or (), config.models, *path, "models")
    if limits.team is not None:
        if not config.teams:
            setting = format_setting_name(*path, "team")
            raise UsageError(f"{setting}: the config has no [teams.NAME] table. Add one.")
        _check_references([limits.team], config.teams, *path, "team")


def _validate_model_providers(name: str, model: ModelSettings, providers: list[str]) -> None:
    setting = format_setting_name("models", name)
    if model.provider and model.deployments:
        raise UsageError(f"{setting}: provider and deployments are both set. Keep one.")
    if model.provider:
        _check_references([model.provider], providers, "models", name, "provider")
    elif not model.deployments:
        raise UsageError(f"{setting}: needs the setting `provider`, or `deployments`.")
    deployment_providers = [deployment.provider for deployment in model.deployments]
    _check_references(deployment_providers, providers, "models", name, "deployments")
    identities = {
        (d.provider, d.name or model.name or name, d.api_key_env) for d in model.deployments
    }
    if len(identities) < len(model.deployments):
        raise UsageError(
            f"{setting}.deployments: a deployment is listed twice. Use weight instead."
        )


def _check_references(names: Collection[str], candidates: Collection[str], *path: str) -> None:
    for name in names:
        if name not in candidates:
            hint = suggest_name(name, candidates)
            raise UsageError(f'{format_setting_name(*path)}: "{name}" is unknown. {hint}')
