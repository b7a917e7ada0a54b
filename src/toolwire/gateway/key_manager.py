"""Creates, lists, updates and revokes managed keys, for `toolwire keys` and the admin API."""

from __future__ import annotations

import re
import secrets
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta
from typing import Any

from toolwire._util.clock import get_timestamp
from toolwire.conversation import Json
from toolwire.database.connection import Database
from toolwire.database.migrations import migrate_schema
from toolwire.errors import UsageError
from toolwire.gateway.config import (
    Config,
    KeyLimits,
    format_setting_name,
    parse_key_limits,
    suggest_name,
)
from toolwire.gateway.keys import convert_key_settings, hash_token
from toolwire.gateway.ledger import key_table
from toolwire.gateway.ledger.key_table import StoredKey
from toolwire.gateway.ledger.repository import format_dollars, format_month, to_nanodollars
from toolwire.gateway.ledger.schema import SCHEMA

_KEY_NAME = re.compile(r"\w[\w.@+-]{0,99}")
_SETTING_NAMES = (*KeyLimits.__struct_fields__, "expires")
_DURATION_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}
_MAX_EXPIRY = datetime(3000, 1, 1, tzinfo=UTC)


class KeyNotFoundError(UsageError):
    """No unrevoked key has the name."""


class KeyConflictError(UsageError):
    """The name belongs to another key, or to a key in the config."""


class KeyManager:
    """Manages the keys in the ledger of `config`. Each method returns key descriptions as JSON.

    `settings` may have `team`, `models`, `requests_per_minute`, `monthly_cap` and `expires`.
    A value of None removes the setting. Invalid input raises `UsageError`.
    """

    def __init__(self, config: Config) -> None:
        self._config = config

    def create_key(self, name: object, settings: Json) -> Json:
        """Create a key. Only this result contains its secret, as `key`."""
        if not (isinstance(name, str) and _KEY_NAME.fullmatch(name)):
            raise UsageError(
                "name must have 1 to 100 letters, digits or characters of _.@+- and start with "
                "a letter or digit."
            )
        token = f"tw-{secrets.token_urlsafe(32)}"
        key = StoredKey(
            f"key_{secrets.token_hex(12)}", name, hash_token(token.encode()), get_timestamp()
        )
        self._apply_settings(key, settings)
        with self._open_ledger() as database, database.begin_write():
            if name in self._config.keys or key_table.read_keys(database, name):
                raise KeyConflictError(f'A key named "{name}" already exists.')
            key_table.write_key(database, key)
            return _describe_key(key, _read_spend(database)) | {"key": token}

    def list_keys(self, include_revoked: bool = False) -> list[Json]:
        """Return the keys in the config, followed by the managed keys."""
        keys = [convert_key_settings(*item) for item in self._config.keys.items()]
        with self._open_ledger() as database:
            keys += key_table.read_keys(database, include_revoked=include_revoked)
            spend = _read_spend(database)
        return [_describe_key(key, spend) for key in keys]

    def get_key(self, name: str) -> Json:
        """Return the unrevoked key `name`."""
        for description in reversed(self.list_keys()):
            if description["name"] == name:
                return description
        raise _create_not_found_error()

    def update_key(self, name: str, settings: Json) -> Json:
        """Change the given `settings` of the key `name`, and keep the others."""
        if not settings:
            raise UsageError("Give at least one setting to change.")
        with self._open_ledger() as database, database.begin_write():
            key = self._read_managed_key(database, name)
            self._apply_settings(key, settings)
            key_table.write_key(database, key)
            return _describe_key(key, _read_spend(database))

    def revoke_key(self, name: str) -> Json:
        """Revoke the key `name` permanently."""
        with self._open_ledger() as database, database.begin_write():
            key = self._read_managed_key(database, name)
            key.revoked = get_timestamp()
            key_table.write_key(database, key)
            return _describe_key(key, _read_spend(database))

    @contextmanager
    def _open_ledger(self) -> Iterator[Database]:
        with closing(Database(self._config.get_ledger_address())) as database:
            migrate_schema(database, SCHEMA)
            database.set_durable(True)  # A power failure must not undo a revocation.
            yield database

    def _read_managed_key(self, database: Database, name: str) -> StoredKey:
        if _KEY_NAME.fullmatch(name) and (keys := key_table.read_keys(database, name)):
            return keys[0]
        if name in self._config.keys:
            raise KeyConflictError(f'The key "{name}" is in the config. Edit that file instead.')
        raise _create_not_found_error()

    def _apply_settings(self, key: StoredKey, settings: Json) -> None:
        for name in settings:
            if name not in _SETTING_NAMES:
                hint = suggest_name(name, _SETTING_NAMES)
                raise UsageError(f"{format_setting_name(name)} is not a setting. {hint}")
        values = {name: value for name, value in settings.items() if name != "expires"}
        limits = parse_key_limits(values, self._config)
        for name in values:
            value = getattr(limits, name)
            is_amount = name == "monthly_cap" and value is not None
            setattr(key, name, to_nanodollars(value) if is_amount else value)
        if "expires" in settings:
            expires = settings["expires"]
            key.expires = None if expires is None else _parse_expiry(expires)


def _create_not_found_error() -> KeyNotFoundError:
    # The name may be the secret itself, pasted by mistake, so the message omits it.
    return KeyNotFoundError("No unrevoked key has that name. List the keys to see their names.")


def _parse_expiry(value: Any) -> int:
    now = datetime.now(UTC)
    try:
        if match := re.fullmatch(r"(\d+)([smhd])", value):
            expiry = now + timedelta(**{_DURATION_UNITS[match[2]]: int(match[1])})
        else:
            expiry = datetime.fromisoformat(value)
            expiry = expiry.replace(tzinfo=expiry.tzinfo or UTC)
    except (TypeError, ValueError, OverflowError):
        raise UsageError(
            "expires must be a duration such as 30d, 12h, 15m or 90s, or an ISO 8601 date or time."
        ) from None
    if not now < expiry < _MAX_EXPIRY:
        raise UsageError(f"expires must be in the future, and before the year {_MAX_EXPIRY.year}.")
    return int(expiry.timestamp() * 1000)


def _read_spend(database: Database) -> dict[str, int]:
    statement = "SELECT key, cost FROM toolwire_spend WHERE month = ?"
    return dict(database.execute(statement, [format_month(get_timestamp())]))


def _format_time(timestamp: int | None) -> str | None:
    if timestamp is None:
        return None
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(timestamp // 1000))


def _describe_key(key: StoredKey, spend_by_name: dict[str, int]) -> Json:
    is_expired = key.expires is not None and key.expires <= get_timestamp()
    return {
        "name": key.name,
        "source": "config" if key.created is None else "ledger",
        "status": "revoked" if key.revoked else "expired" if is_expired else "active",
        "team": key.team,
        "models": key.models,
        "requests_per_minute": key.requests_per_minute,
        "monthly_cap": None if key.monthly_cap is None else format_dollars(key.monthly_cap),
        "monthly_spend": format_dollars(spend_by_name.get(key.name, 0)),
        "created": _format_time(key.created),
        "expires": _format_time(key.expires),
        "revoked": _format_time(key.revoked),
    }
