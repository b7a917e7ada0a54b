"""Async requests, on aiohttp."""

from __future__ import annotations

import asyncio
import socket
from base64 import b64encode
from collections.abc import AsyncGenerator
from dataclasses import dataclass
from functools import lru_cache
from time import monotonic
from typing import Any

import aiohttp
from yarl import URL

from toolwire.models.transport import (
    CONNECT_TIMEOUT_SECONDS,
    SOCKET_OPTIONS,
    HeadersCallback,
    create_network_error,
    get_proxy,
    get_ssl_context,
)

UNREACHABLE, TIMED_OUT, CONNECTION_LOST = (
    "upstream_unreachable",
    "upstream_timeout",
    "upstream_broke_off",
)

_SMALL_CHUNK_BYTES, _FAST_READ_SECONDS, _COALESCE_AFTER_READS = 16_384, 0.004, 8
_COALESCE_SECONDS = 0.008
_SEND_BUFFER_BYTES = _MAX_HEADER_BYTES = 1 << 16
_POLL_INTERVAL_SECONDS, _POLL_ITERATIONS = 0.05, 3
_CONNECT_ERRORS = (
    aiohttp.ClientConnectorError,
    aiohttp.ConnectionTimeoutError,
    aiohttp.ClientHttpProxyError,
)


@dataclass(slots=True)
class _LoopState:
    session: aiohttp.ClientSession
    lifetime: AsyncGenerator[None, None]
    poll_time: float


class AiohttpTransport:
    """Keeps one aiohttp session for each event loop."""

    def __init__(self) -> None:
        self._states: dict[asyncio.AbstractEventLoop, _LoopState] = {}
        self._get_options = lru_cache(256)(_build_request_options)

    async def post(
        self,
        url: str,
        headers: dict[str, str],
        body: bytes,
        timeout: float,
        on_headers: HeadersCallback,
    ) -> AsyncGenerator[bytes, None]:
        """Send a POST request and yield the chunks of the response body."""
        loop = asyncio.get_running_loop()
        state = self._states.get(loop) or await self._create_state(loop)
        if monotonic() - state.poll_time > _POLL_INTERVAL_SECONDS:
            # A loop that was blocked or stopped has not seen the server close an idle connection.
            for _ in range(_POLL_ITERATIONS):
                await asyncio.sleep(0)
            state.poll_time = monotonic()
        response = None
        try:
            options, extra_headers = self._get_options(url, timeout)
            headers = headers | extra_headers if extra_headers else headers
            pending_response = state.session.post(data=body, headers=headers, **options)
            # aiohttp starts the read timeout after the body is sent, and a large body can block
            # forever.
            is_large = len(body) > _SEND_BUFFER_BYTES
            response = await (
                asyncio.wait_for(pending_response, timeout) if is_large else pending_response
            )
            on_headers(response.status, {k.lower(): v for k, v in response.headers.items()})
            content, small_read_count = response.content, 0
            while not content.at_eof():
                start_time = monotonic()
                if chunk := await content.readany():
                    is_small_read = (
                        len(chunk) < _SMALL_CHUNK_BYTES
                        and monotonic() - start_time < _FAST_READ_SECONDS
                    )
                    small_read_count = small_read_count + 1 if is_small_read else 0
                    yield chunk
                    if small_read_count >= _COALESCE_AFTER_READS:
                        await _coalesce_reads(response)
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
            failure = create_network_error(url, error, not isinstance(error, _CONNECT_ERRORS))
            if isinstance(error, aiohttp.SocketTimeoutError) or type(error) is TimeoutError:
                failure.code = TIMED_OUT
            else:
                failure.code = UNREACHABLE if response is None else CONNECTION_LOST
            raise failure from error
        finally:
            # A connection whose reply was read to the end is back in the pool by now.
            if response is not None:
                response.close()

    async def aclose(self) -> None:
        """Close the session of the running event loop."""
        if state := self._states.get(asyncio.get_running_loop()):
            await state.lifetime.aclose()

    async def _create_state(self, loop: asyncio.AbstractEventLoop) -> _LoopState:
        session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, socket_factory=_create_socket),
            cookie_jar=aiohttp.DummyCookieJar(),
            read_bufsize=1 << 17,
            max_field_size=_MAX_HEADER_BYTES,
        )
        lifetime = self._manage_session(loop, session)
        state = self._states[loop] = _LoopState(session, lifetime, monotonic())
        await anext(lifetime)
        # `loop.close()` without `shutdown_asyncgens()` leaves the loop's session open.
        for other_loop in list(self._states):
            if other_loop.is_closed() and (stale_state := self._states.pop(other_loop, None)):
                await stale_state.lifetime.aclose()
        return state

    async def _manage_session(
        self, loop: asyncio.AbstractEventLoop, session: aiohttp.ClientSession
    ) -> AsyncGenerator[None, None]:
        # A mounted app receives no shutdown event, but asyncio closes unfinished generators.
        try:
            yield
        finally:
            self._states.pop(loop, None)
            await session.close()


def _create_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    new_socket = socket.socket(*address[:3])
    for option in SOCKET_OPTIONS:
        new_socket.setsockopt(*option)
    return new_socket


async def _coalesce_reads(response: aiohttp.ClientResponse) -> None:
    """Pause reading to batch a fast stream's deltas, since a wakeup costs more than a delta."""
    if transport := response.connection and response.connection.transport:
        transport.pause_reading()
        try:
            await asyncio.sleep(_COALESCE_SECONDS)
        finally:
            if not transport.is_closing():
                transport.resume_reading()


def _build_request_options(url: str, timeout: float) -> tuple[dict[str, Any], dict[str, str]]:
    """Return aiohttp's request options, and the headers to add to the request."""
    options: dict[str, Any] = {
        "url": URL(url, encoded=True),
        "allow_redirects": False,
        "ssl": get_ssl_context(url) or True,
        "timeout": aiohttp.ClientTimeout(
            sock_connect=min(timeout, CONNECT_TIMEOUT_SECONDS), sock_read=timeout
        ),
    }
    options["proxy"], credentials = get_proxy(url) or (None, None)
    if not credentials:
        return options, {}
    # Credentials in the proxy's URL would appear in aiohttp's error messages.
    token = b64encode(":".join(credentials).encode("latin-1")).decode()
    proxy_headers = {"Proxy-Authorization": f"Basic {token}"}
    if url.startswith("https:"):
        return options | {"proxy_headers": proxy_headers}, {}
    return options, proxy_headers
