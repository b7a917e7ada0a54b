"""API keys that a callable supplies, and the collection of keys to redact during a run."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Iterable, Iterator
from types import CoroutineType

from toolwire.errors import AuthenticationError, UsageError
from toolwire.models.base import LanguageModel, find_header_secrets

_MAX_MODEL_SECRETS = 256
_MAX_RUN_SECRETS = 1024


def normalize_key(key: str, subject: str = "api_key") -> str:
    """Strip `key`, and check that it is a valid header value. The error omits the value."""
    key = key.strip()
    if not (key.isascii() and key.isprintable()):
        raise UsageError(f"{subject} must contain only printable ASCII characters.")
    return key


class KeyProvider:
    """Calls a user's `api_key` function, and retains its recent values for redaction."""

    def __init__(self, function: Callable[[], str]) -> None:
        self.secrets: tuple[str, ...] = ()
        self._function = function
        self._lock = threading.Lock()

    def fetch_key(self) -> str:
        """Return a key. Errors omit the value and the exception's text, which may contain it."""
        try:
            value: object = self._function()
        except Exception as error:
            message = f"The api_key callable raised {type(error).__name__}"
            raise AuthenticationError(message, code="api_key_callable_failed") from None
        if isinstance(value, CoroutineType):
            value.close()
        if not isinstance(value, str):
            raise UsageError(
                f"The api_key callable must return a string, got {type(value).__name__}."
            )
        if not (key := normalize_key(value, "The value of the api_key callable")):
            raise UsageError("The api_key callable returned an empty string.")
        with self._lock:
            new_secrets = find_header_secrets({"api-key": key})
            self.secrets = _merge_secrets(self.secrets, new_secrets, _MAX_MODEL_SECRETS)
        return key


class LiveSecrets(Collection[str]):
    """The secrets of `models`, including the keys that they fetch later, longest first."""

    def __init__(
        self, models: Iterable[LanguageModel], extra_secrets: Iterable[str], min_length: int
    ) -> None:
        self._models, self._extra_secrets = list(models), list(extra_secrets)
        self._min_length = min_length
        self._current: list[str] | None = None
        self._retained: tuple[str, ...] = ()
        self._secrets: list[str] = []

    def __iter__(self) -> Iterator[str]:
        return iter(self._refresh_secrets())

    def __len__(self) -> int:
        return len(self._refresh_secrets())

    def __contains__(self, value: object) -> bool:
        return value in self._refresh_secrets()

    def _refresh_secrets(self) -> list[str]:
        current = [secret for model in self._models for secret in model.secrets]
        if current != self._current:
            self._retained = _merge_secrets(self._retained, current, _MAX_RUN_SECRETS)
            secrets = {*self._retained, *current, *self._extra_secrets}
            # Redacting a key that is a prefix of another first would leave the other's suffix.
            self._secrets = sorted(
                (secret for secret in secrets if len(secret) >= self._min_length),
                key=len,
                reverse=True,
            )
            self._current = current
        return self._secrets


def _merge_secrets(old: tuple[str, ...], new: list[str], limit: int) -> tuple[str, ...]:
    """Return the `limit` most recently used secrets, oldest first."""
    new_set = set(new)
    return (*[secret for secret in old if secret not in new_set], *dict.fromkeys(new))[-limit:]
