"""Client keys and their limits, from the config and from the ledger."""

from __future__ import annotations

import threading
import time
from dataclasses import dataclass
from hashlib import sha256

from toolwire.errors import AuthenticationError, PermissionDeniedError, ServerError, UsageError
from toolwire.gateway.config import Config, KeySettings, format_setting_name, read_secret
from toolwire.gateway.ledger.key_poller import KeyPoller
from toolwire.gateway.ledger.key_table import StoredKey
from toolwire.gateway.ledger.repository import to_nanodollars
from toolwire.gateway.ledger.writer import Ledger

_MIN_ADMIN_KEY_LENGTH = 16
_UNREACHABLE_CAP = 1 << 62


@dataclass(frozen=True, slots=True)
class Key:
    """A client's identity and limits. None means unrestricted."""

    name: str
    models: frozenset[str] | None = None
    requests_per_minute: int | None = None
    monthly_cap: int | None = None
    """In nanodollars. It is `_UNREACHABLE_CAP` if only the team has a cap, which needs holds."""
    id: str = "anonymous"
    """The owner of stored data. Unlike `name`, it is never shared by two secrets."""
    team: str = ""
    expires: int | None = None
    """In Unix milliseconds."""
    is_managed: bool = False
    """Whether the key is in the ledger, rather than in the config."""

    @property
    def metrics_scope(self) -> str:
        """The key's ID if it may read only its own metrics, or "" if it may read all."""
        return self.id if self.is_managed or self.models is not None else ""

    def allows_model(self, model: str) -> bool:
        """Return whether the key may use the model named `model`."""
        return self.models is None or model in self.models


ANONYMOUS_KEY = Key("")
"""The identity of requests that need no key."""
ADMIN_KEY = Key("", id="admin")
"""The identity of requests with the admin credential."""


def hash_token(token: bytes) -> str:
    """Return the digest of `token`. Managed keys have 256 random bits, so it needs no salt."""
    return sha256(token).hexdigest()


def convert_key_settings(name: str, settings: KeySettings, digest: str = "") -> StoredKey:
    """Return the config key `name` in the form of a managed key."""
    return StoredKey(
        f"key_{hash_token(f'{name}:{digest}'.encode())[:24]}",
        name,
        digest,
        None,
        settings.team,
        settings.models,
        settings.requests_per_minute,
        None if settings.monthly_cap is None else to_nanodollars(settings.monthly_cap),
    )


class KeyStore:
    """All valid keys, indexed by digest so that lookup time reveals nothing about a token.

    Attributes:
        requires_key: Whether requests need a key. Once true, it stays true.
        poller: The source of managed keys.
    """

    def __init__(self, config: Config, ledger: Ledger) -> None:
        self.requires_key = False
        self._ledger, self._lock = ledger, threading.Lock()
        self._managed_keys: list[StoredKey] = []
        self.load_config(config)
        self.poller = KeyPoller(config.get_ledger_address(), self._replace_managed_keys)

    def load_config(self, config: Config) -> None:
        """Replace the config's keys, teams and admin credential. Any thread may call it.

        Raises:
            UsageError: A secret is missing or invalid, in which case nothing has changed.
        """
        config_keys: dict[str, StoredKey] = {}
        for name, settings in config.keys.items():
            setting = format_setting_name("keys", name, "key_env")
            digest = _read_digest(settings.key_env, setting, config_keys)
            config_keys[digest] = convert_key_settings(name, settings, digest)
        admin_digest = config.admin_key_env and _read_digest(
            config.admin_key_env, "admin_key_env", config_keys, _MIN_ADMIN_KEY_LENGTH
        )
        with self._lock:
            self.config, self._admin_digest = config, admin_digest
            self._config_keys = list(config_keys.values())
            self._ledger.team_caps = {
                name: to_nanodollars(team.monthly_cap)
                for name, team in config.teams.items()
                if team.monthly_cap is not None
            }
            self._build_index()
            self.requires_key |= bool(config_keys or admin_digest)

    def is_admin_token(self, token: bytes) -> bool:
        """Return whether `token` is the admin credential."""
        return hash_token(token) == self._admin_digest

    def find_key(self, token: bytes) -> Key | None:
        """Return the key whose secret is `token`, if there is one.

        Raises:
            ProviderError: The key has expired, cannot be verified, or has an unknown team.
        """
        key = self._keys.get(hash_token(token))
        if key and key.is_managed:
            self.require_current_keys()
            if key.expires is not None and key.expires <= time.time() * 1000:
                raise AuthenticationError("The key has expired.", code="invalid_api_key")
            if key.team and key.team not in self.config.teams:
                raise PermissionDeniedError(
                    f'The team of this key, "{key.team}", is not in the gateway\'s config.',
                    code="team_not_configured",
                )
        return key

    def require_current_keys(self) -> None:
        """Raise `ServerError` if the managed keys have not been read recently."""
        if self.poller.is_stale:
            message = "The ledger cannot be reached, so keys cannot be verified."
            raise ServerError(message, status=503, code="ledger_unavailable")

    def _replace_managed_keys(self, keys: list[StoredKey]) -> None:
        with self._lock:
            self._managed_keys = keys
            self._build_index()
            self.requires_key = True

    def _build_index(self) -> None:
        # A managed key takes precedence, so that copying it to the config does not lift its limits.
        self._keys = {key.digest: self._create_key(key, False) for key in self._config_keys} | {
            key.digest: self._create_key(key, True) for key in self._managed_keys
        }

    def _create_key(self, stored: StoredKey, is_managed: bool) -> Key:
        cap = stored.monthly_cap
        if cap is None and stored.team in self._ledger.team_caps:
            cap = _UNREACHABLE_CAP
        return Key(
            stored.name,
            None if stored.models is None else frozenset(stored.models),
            stored.requests_per_minute,
            cap,
            stored.id,
            stored.team or "",
            stored.expires,
            is_managed,
        )


def _read_digest(
    variable: str, setting: str, other_keys: dict[str, StoredKey], min_length: int = 1
) -> str:
    token = read_secret(variable, setting)
    if not (token.isascii() and token.isprintable()):
        raise UsageError(f"{setting}: the key must contain only printable ASCII characters.")
    if len(token) < min_length:
        raise UsageError(f"{setting}: the key must have at least {min_length} characters.")
    digest = hash_token(token.encode())
    if duplicate := other_keys.get(digest):
        raise UsageError(f'{setting}: the key "{duplicate.name}" has the same value.')
    return digest
