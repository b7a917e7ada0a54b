"""Blocking requests, on urllib3."""

from __future__ import annotations

import os
import re
from collections.abc import Generator, Iterator
from functools import lru_cache
from typing import Any

import urllib3

from toolwire.models.transport import (
    CONNECT_TIMEOUT_SECONDS,
    MAX_IDLE_CONNECTIONS,
    SOCKET_OPTIONS,
    HeadersCallback,
    create_network_error,
    get_proxy,
    get_ssl_context,
)

_READ_BYTES = 1 << 16
_NO_RETRIES = urllib3.Retry(False)
_CONNECT_ERRORS = (
    urllib3.exceptions.ConnectTimeoutError,
    urllib3.exceptions.NewConnectionError,
    urllib3.exceptions.ProxyError,
)


@lru_cache(maxsize=64)
def _get_pool(url: str, process_id: int) -> tuple[urllib3.HTTPConnectionPool, str]:
    """Return the pool and request target. `process_id` prevents sharing a pool across a fork."""
    ssl_context = get_ssl_context(url)
    target = urllib3.util.parse_url(url).request_uri
    options: dict[str, Any] = {
        "maxsize": MAX_IDLE_CONNECTIONS,
        "ssl_context": ssl_context,
        "socket_options": SOCKET_OPTIONS,
    }
    manager = urllib3.PoolManager(**options)
    if proxy := get_proxy(url):
        address, credentials = proxy
        manager = urllib3.ProxyManager(
            address,
            proxy_headers=urllib3.make_headers(
                proxy_basic_auth=credentials and ":".join(credentials)
            ),
            proxy_ssl_context=get_ssl_context(address),
            **options,
        )
        target = target if ssl_context else url
    return manager.connection_from_url(url), target


def post(
    url: str, headers: dict[str, str], body: bytes, timeout: float, on_headers: HeadersCallback
) -> Generator[bytes, float | None, None]:
    """Send a POST request and yield the body's chunks. `send(seconds)` changes the read timeout."""
    pool, target = _get_pool(url, os.getpid())
    try:
        response = pool.urlopen(
            "POST",
            target,
            body,
            headers,
            retries=_NO_RETRIES,
            redirect=False,
            assert_same_host=False,
            timeout=urllib3.Timeout(connect=min(timeout, CONNECT_TIMEOUT_SECONDS), read=timeout),
            preload_content=False,
        )
        try:
            on_headers(response.status, {k.lower(): v for k, v in response.headers.itermerged()})
            chunks = (
                response.read_chunked(decode_content=True)
                if response.chunked
                else _read_chunks(response)
            )
            for chunk in chunks:
                if new_timeout := (yield chunk):
                    if not (sock := getattr(response.connection, "sock", None)):
                        return response.close()
                    sock.settimeout(new_timeout)
        except BaseException:
            response.close()
            raise
        finally:
            response.release_conn()
    except urllib3.exceptions.HTTPError as error:
        raise create_network_error(url, error, not _is_connect_error(error)) from error


def _is_connect_error(error: Exception) -> bool:
    # urllib3 raises one exception type for a failed handshake and for a failed read.
    is_handshake_error = isinstance(error, urllib3.exceptions.SSLError) and bool(
        re.search("CERTIFICATE|HANDSHAKE|VERSION|RECORD.LAYER", str(error), re.IGNORECASE)
    )
    return is_handshake_error or isinstance(error, _CONNECT_ERRORS)


def _read_chunks(response: urllib3.BaseHTTPResponse) -> Iterator[bytes]:
    while not response.closed and (chunk := response.read1(_READ_BYTES, True)):
        yield chunk
