"""Authenticates requests by key or, if the gateway has never had one, by loopback address."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from ipaddress import ip_address
from typing import Any

from toolwire.errors import AuthenticationError, PermissionDeniedError
from toolwire.gateway.keys import ADMIN_KEY, ANONYMOUS_KEY, Key, KeyStore


def authenticate_request(
    key_store: KeyStore,
    scope: Mapping[str, Any],
    headers: dict[bytes, bytes],
    accepts_admin: bool = False,
) -> Key:
    """Return the request's key, or raise the `ProviderError` that rejects it."""
    if not key_store.requires_key:
        _require_local_client(scope, headers)
        key_store.require_current_keys()
        return ANONYMOUS_KEY
    for token in _list_tokens(headers):
        if key := key_store.find_key(token):
            return key
        if accepts_admin and key_store.is_admin_token(token):
            return ADMIN_KEY
    raise AuthenticationError(
        "The key is missing or unknown. Send it as a Bearer token or in x-api-key.",
        code="invalid_api_key",
    )


def authenticate_admin(key_store: KeyStore, headers: dict[bytes, bytes]) -> None:
    """Raise `AuthenticationError` unless `headers` have the admin credential."""
    if not any(map(key_store.is_admin_token, _list_tokens(headers))):
        raise AuthenticationError(
            "The admin API requires the admin key as a Bearer token.", code="invalid_api_key"
        )


def _list_tokens(headers: dict[bytes, bytes]) -> list[bytes]:
    scheme, _, bearer_token = headers.get(b"authorization", b"").partition(b" ")
    tokens = (headers.get(b"x-api-key"), scheme.lower() == b"bearer" and bearer_token)
    return [token.strip() for token in tokens if token]


def _require_local_client(scope: Mapping[str, Any], headers: dict[bytes, bytes]) -> None:
    if b"origin" in headers or headers.get(b"sec-fetch-site", b"none") != b"none":
        raise PermissionDeniedError("A gateway with no keys rejects requests from web pages.")
    # The Host check prevents DNS rebinding, since a same-origin GET has no Origin header.
    host = headers.get(b"host", b"localhost").decode("latin-1").lower()
    host = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    is_local_host = host == (scope.get("server") or [""])[0] or is_loopback(host)
    if not is_local_host or is_loopback((scope.get("client") or [""])[0]) is False:
        raise PermissionDeniedError(
            "A gateway with no keys accepts only local requests to localhost or 127.0.0.1."
        )


@lru_cache(64)
def is_loopback(host: str) -> bool | None:
    """Return whether `host` is a loopback address, or None for a hostname other than localhost."""
    if host == "localhost":
        return True
    try:
        address = ip_address(host)
    except ValueError:
        return None
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback
