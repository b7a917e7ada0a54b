"""POST requests over persistent connections. Each module here adapts one HTTP client to `post`:

    post(url, headers, body, timeout, on_headers) -> chunks of the response's body

`on_headers` receives the status and lowercased headers before the first chunk. Closing the
generator drops the connection. Failures raise `NetworkError`. No redirect is ever followed,
since it could carry a key to another host.
"""

from __future__ import annotations

import os
import socket
import ssl
import sys
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from urllib.parse import unquote_to_bytes, urlsplit

from toolwire.errors import NetworkError, UsageError

HeadersCallback = Callable[[int, dict[str, str]], None]
AsyncPost = Callable[
    [str, dict[str, str], bytes, float, HeadersCallback], AsyncGenerator[bytes, None]
]

CONNECT_TIMEOUT_SECONDS = 10.0
MAX_IDLE_CONNECTIONS = 100

# NAT routers drop connections that are idle during generation or between runs. macOS names the idle
# time option TCP_KEEPALIVE.
SOCKET_OPTIONS = [
    (socket.IPPROTO_TCP, socket.TCP_NODELAY, 1),
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    *(
        (socket.IPPROTO_TCP, getattr(socket, name), 60)
        for name in ("TCP_KEEPIDLE", "TCP_KEEPALIVE")
        if hasattr(socket, name)
    ),
]


def get_proxy(url: str) -> tuple[str, tuple[str, str] | None] | None:
    """Return the proxy URL and credentials that the environment specifies for `url`, if any."""
    if not any(name.lower().endswith("_proxy") for name in os.environ):
        return None
    from urllib import request

    target = urlsplit(url)
    proxies = request.getproxies_environment()
    proxy = proxies.get(target.scheme) or proxies.get("all")
    no_proxy = [entry.strip() for entry in proxies.get("no", "").split(",")]
    if (
        not proxy
        or request.proxy_bypass(target.netloc)
        or _matches_no_proxy(target.hostname, no_proxy)
    ):
        return None
    try:
        parts = urlsplit(proxy if "://" in proxy else f"http://{proxy}")
        _ = parts.port
    except ValueError:  # Its message could contain the password.
        raise UsageError("The proxy's address is malformed. Write http://HOST:PORT.") from None
    if parts.scheme not in ("http", "https"):
        raise UsageError(
            f"A {parts.scheme} proxy is not supported. Set HTTPS_PROXY to an HTTP one."
        )
    # HTTP clients encode credentials as Latin-1, so this decoding preserves the bytes.
    user, password = (
        unquote_to_bytes(credential or "").decode("latin-1")
        for credential in (parts.username, parts.password)
    )
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}", (user, password) if user else None


def _matches_no_proxy(host: str | None, no_proxy: list[str]) -> bool:
    """Match the NO_PROXY forms that curl supports and the standard library does not."""
    from ipaddress import ip_address, ip_network

    for network in no_proxy:
        with suppress(ValueError):
            if network == "*" or ip_address(host or "") in ip_network(network, strict=False):
                return True
    return False


def get_ssl_context(url: str) -> ssl.SSLContext | None:
    """Return a context that trusts the environment's CA bundle or the system's. None for HTTP."""
    if not url.startswith("https:"):
        return None
    names = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
    bundle = next(filter(None, map(os.environ.get, names)), None)
    if bundle and Path(bundle).is_dir():
        return _create_ssl_context(None, bundle)
    return _create_ssl_context(bundle, os.environ.get("SSL_CERT_DIR") or None)


@cache
def _create_ssl_context(bundle: str | None, directory: str | None) -> ssl.SSLContext:
    # On Linux truststore reads OpenSSL's own file, but again for each connection, at 25 ms a time.
    if not (
        bundle or directory or (sys.platform == "linux" and ssl.get_default_verify_paths().cafile)
    ):
        import truststore

        return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        return ssl.create_default_context(cafile=bundle, capath=directory)
    except OSError as error:
        raise UsageError(
            f"Cannot load the certificates in {bundle or directory}: {error}"
        ) from error


def create_network_error(url: str, error: BaseException, was_connected: bool) -> NetworkError:
    """Return a `NetworkError` that names the host of `url` and the root cause of `error`."""
    # The cause of asyncio's `TimeoutError` is an uninformative `CancelledError`.
    while type(error) is not TimeoutError and (error.__cause__ or error.__context__):
        error = error.__cause__ or error.__context__ or error
        if isinstance(error, OSError):
            break
    failure = NetworkError(
        f"The connection to {urlsplit(url).netloc} failed: {str(error) or type(error).__name__}"
    )
    failure.was_connected = was_connected
    return failure
