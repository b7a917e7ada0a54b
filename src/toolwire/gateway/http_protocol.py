"""Adds limits on headers and idle time to uvicorn's HTTP protocol, and declines upgrades."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Awaitable, Callable
from typing import Any, cast

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from toolwire.gateway.connection import Receive, Scope, Send

App = Callable[[Scope, Receive, Send], Awaitable[None]]

MAX_HEADER_BYTES = 1 << 16

_STATE_KEY = "toolwire.protocol"
_UPGRADE_HEADER = re.compile(rb"\r\nupgrade:[^\r\n]*", re.IGNORECASE)
_HEADER_LIMIT_MESSAGE = b"The headers are over the limit of %d KB." % (MAX_HEADER_BYTES >> 10)
_HEADER_LIMIT_RESPONSE = (
    b"HTTP/1.1 400 Bad Request\r\ncontent-type: text/plain; charset=utf-8\r\n"
    b"content-length: %d\r\nconnection: close\r\n\r\n%b"
) % (len(_HEADER_LIMIT_MESSAGE), _HEADER_LIMIT_MESSAGE)


class BoundedProtocol(asyncio.Protocol):
    """Delegates to uvicorn through the `asyncio.Protocol` interface alone.

    Its own parser finds the message boundaries. The app must be wrapped with `track_requests`.
    """

    def __init__(self, *, config: Any, app_state: dict[str, Any], **options: Any) -> None:
        app_state = {**app_state, _STATE_KEY: self}
        self._delegate = HttpToolsProtocol(config=config, app_state=app_state, **options)
        self._parser = httptools.HttpRequestParser(self)
        self._loop = asyncio.get_running_loop()
        self._idle_timeout: float = config.timeout_keep_alive
        self._last_activity_time = self._loop.time()
        self._open_request_count = 0
        self._is_reading_headers = self._is_reading_body = False
        self._header_buffer = bytearray()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._delegate.connection_made(self._transport)
        self._timer = self._loop.call_later(self._idle_timeout, self._close_if_idle)

    def connection_lost(self, error: Exception | None) -> None:
        self._timer.cancel()
        self._delegate.connection_lost(error)
        del self._delegate, self._parser  # Both refer back to this object.

    def pause_writing(self) -> None:
        self._delegate.pause_writing()

    def resume_writing(self) -> None:
        self._delegate.resume_writing()

    def data_received(self, data: bytes) -> None:
        self._last_activity_time = self._loop.time()
        if not self._is_reading_body and not (data := self._buffer_headers(data)):
            return
        try:  # noqa: SIM105 (`suppress` is slower, and this runs for every request)
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            pass  # The delegate rejects the request.
        self._delegate.data_received(data)

    def on_message_begin(self) -> None:
        """The parser's callback for the start of a request."""
        self._is_reading_headers = True

    def on_headers_complete(self) -> None:
        """The parser's callback for the end of a request's headers."""
        self._is_reading_headers, self._is_reading_body = False, True
        self._header_buffer.clear()

    def on_message_complete(self) -> None:
        """The parser's callback for the end of a request."""
        self._is_reading_body = False

    def begin_request(self) -> None:
        """Suspend the idle timeout while the app handles a request."""
        self._open_request_count += 1

    def end_request(self) -> None:
        """Restart the idle timeout."""
        self._open_request_count -= 1
        self._last_activity_time = self._loop.time()

    def _buffer_headers(self, data: bytes) -> bytes:
        """Return the buffered bytes once the headers are complete, and until then no bytes."""
        buffer = self._header_buffer
        if self._is_reading_headers:  # A pipelined request, whose start is already forwarded.
            buffer += data
            return data if len(buffer) <= MAX_HEADER_BYTES else self._reject_headers()
        if buffer or (header_length := data.find(b"\r\n\r\n")) < 0:
            search_start = max(0, len(buffer) - 3)
            buffer += data
            header_length = buffer.find(b"\r\n\r\n", search_start)
            if header_length < 0 and len(buffer) <= MAX_HEADER_BYTES:
                return b""
            data = bytes(buffer)
            buffer.clear()
        if not 0 <= header_length <= MAX_HEADER_BYTES:
            return self._reject_headers()
        # httptools skips the body of an upgrade request. RFC 9110 lets a server ignore the header.
        if _UPGRADE_HEADER.search(data, 0, header_length):
            return _UPGRADE_HEADER.sub(b"", data[:header_length]) + data[header_length:]
        return data

    def _reject_headers(self) -> bytes:
        self._transport.write(_HEADER_LIMIT_RESPONSE)
        self._transport.close()
        return b""

    def _close_if_idle(self) -> None:
        idle_seconds = (
            0 if self._open_request_count else self._loop.time() - self._last_activity_time
        )
        if idle_seconds >= self._idle_timeout:
            self._transport.close()
        else:
            delay = self._idle_timeout - idle_seconds
            self._timer = self._loop.call_later(delay, self._close_if_idle)


def track_requests(app: App) -> App:
    """Return an app that tells each connection's `BoundedProtocol` when `app` is using it."""

    async def handle_request(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await app(scope, receive, send)
            return
        protocol: BoundedProtocol = scope["state"][_STATE_KEY]
        protocol.begin_request()
        try:
            await app(scope, receive, send)
        finally:
            protocol.end_request()

    return handle_request
