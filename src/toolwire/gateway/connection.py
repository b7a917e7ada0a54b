"""The client side of one ASGI request: body, response, timeouts and disconnects."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, MutableMapping
from contextlib import suppress
from typing import Any

from toolwire.errors import BadRequestError

Scope = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Scope]]
Send = Callable[[Scope], Awaitable[None]]
Headers = list[tuple[bytes, bytes]]

MAX_BODY_BYTES = 32 << 20
TICK_SECONDS = 0.1
CLIENT_TIMEOUT_SECONDS = 60.0
"""The time limit for a client to send or accept the next chunk."""
PING_INTERVAL_SECONDS = 15.0

_BETA_HEADER = b"anthropic-beta"
JSON_CONTENT_TYPE = (b"content-type", b"application/json")
_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]


class ClientConnection:
    """One request. A disconnect or timeout sets `is_disconnected` and cancels its task."""

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        if len(self.headers) < len(scope["headers"]) and _BETA_HEADER in self.headers:
            self.headers[_BETA_HEADER] = b",".join(
                value for name, value in scope["headers"] if name == _BETA_HEADER
            )
        self.scope = scope
        self.status = 0
        """The status of the response, once `send_response` has been called."""
        self.is_streaming = self.is_disconnected = False
        self._receive, self._send = receive, send
        self._task = asyncio.current_task()
        self._background_tasks: list[asyncio.Task[None]] = []
        self._is_blocked = self._has_body = self._is_ending = False
        self._idle_ticks = 0
        self._stream_start: asyncio.Task[None] | None = None
        self.build_early_headers: Callable[[], Headers] | None = None
        """If set, a stream with no output starts with these headers when a ping is due."""

    async def read_body(self) -> bytes:
        """Return the request body, or raise `BadRequestError` if it is compressed or too large."""
        if self.headers.get(b"content-encoding", b"identity") != b"identity":
            raise BadRequestError("The body must not be compressed.", status=415)
        length = self.headers.get(b"content-length", b"")
        declared_size = int(length[:20]) if length.isdigit() else 0
        chunks: list[bytes] = []
        received_size = 0
        self._is_blocked = True
        while max(declared_size, received_size) <= MAX_BODY_BYTES:
            if self._has_body:
                self._is_blocked = False
                return b"".join(chunks)
            message = await self._receive()
            if message["type"] == "http.disconnect":
                await self._abort_request()
            chunks.append(message.get("body", b""))
            received_size += len(chunks[-1])
            self._idle_ticks, self._has_body = 0, not message.get("more_body")
        reason = f"The body is over the limit of {MAX_BODY_BYTES >> 20} MB."
        raise BadRequestError(reason, status=413, code="request_too_large")

    async def send_response(self, status: int, headers: Headers, body: bytes) -> None:
        """Send a complete response."""
        self.status = status
        headers.append((b"content-length", b"%d" % len(body)))
        await self.end_response(
            body, {"type": "http.response.start", "status": status, "headers": headers}
        )

    async def start_stream(self, headers: Headers) -> None:
        """Send the status and headers of an event stream."""
        self.is_streaming = True
        await self._send(
            {"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS + headers}
        )

    async def write_chunk(self, data: bytes) -> None:
        """Send `data`. This blocks on a slow client, which applies backpressure to the upstream."""
        self._is_blocked, self._idle_ticks = True, 0
        try:
            if self._stream_start:
                await self._stream_start
            await self._send({"type": "http.response.body", "body": data, "more_body": True})
        except OSError:  # Newer ASGI servers report a disconnect this way.
            await self._abort_request()
        self._is_blocked = False

    async def end_response(self, data: bytes, start_message: Scope | None = None) -> None:
        """Send `data` as the last chunk, after `start_message` if there is one."""
        self._is_ending = self._is_blocked = True
        self._idle_ticks = 0
        self.close()
        try:
            if self._stream_start:
                await self._stream_start
            if start_message:
                await self._send(start_message)
            await self._send({"type": "http.response.body", "body": data})
        except OSError:
            self.is_disconnected = True

    async def send_timeout_response(self) -> None:
        """Send a 408 if no response has started. Otherwise the ASGI server would send a 500."""
        if not (self.is_streaming or self._is_ending):
            await self.send_response(408, [(b"connection", b"close")], b"")

    def close(self) -> None:
        """Cancel the disconnect listener and any ping in progress."""
        self.build_early_headers = None
        for task in self._background_tasks:
            task.cancel()

    def check_timeouts(self) -> None:
        """Advance the idle timer by one tick, and time out or ping the client if it is due."""
        self._idle_ticks += 1
        idle_seconds = self._idle_ticks * TICK_SECONDS
        if self._is_blocked and idle_seconds > CLIENT_TIMEOUT_SECONDS:
            self._cancel_request()
        elif self._is_ending or not self._has_body:
            return
        elif not self._background_tasks:
            # Started after the first tick, so that a fast request needs no second task.
            self._background_tasks.append(asyncio.create_task(self._await_disconnect()))
        elif not self._is_blocked and idle_seconds > PING_INTERVAL_SECONDS:
            self._idle_ticks = 0
            if not self.is_streaming:
                if self.build_early_headers is None or self.is_disconnected:
                    return
                self.is_streaming = True
                headers = self.build_early_headers()
                self._stream_start = asyncio.create_task(self.start_stream(headers))
            if len(self._background_tasks) == 1 or self._background_tasks[1].done():
                self._background_tasks[1:] = [asyncio.create_task(self._send_ping())]

    async def _await_disconnect(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass
        self._cancel_request()

    async def _send_ping(self) -> None:
        """SDKs and proxies time out on an idle stream, and a model may reason for minutes."""
        with suppress(OSError):
            if self._stream_start:
                await asyncio.shield(self._stream_start)
            await self._send(
                {"type": "http.response.body", "body": b": ping\n\n", "more_body": True}
            )

    def _cancel_request(self) -> None:
        if self._task and not self.is_disconnected:
            self.is_disconnected = True
            self._task.cancel()

    async def _abort_request(self) -> None:
        self._cancel_request()
        await asyncio.Future()


class ConnectionMonitor(set[ClientConnection]):
    """The open connections, whose timeouts one timer checks."""

    _timer_loop: asyncio.AbstractEventLoop | None = None

    def add_connection(self, connection: ClientConnection) -> None:
        """Add `connection`, and start the timer if it is not running on this event loop."""
        self.add(connection)
        loop = asyncio.get_running_loop()
        if self._timer_loop is not loop:
            self._timer_loop = loop
            loop.call_later(TICK_SECONDS, self._check_connections, loop)

    def _check_connections(self, loop: asyncio.AbstractEventLoop) -> None:
        for connection in self:
            connection.check_timeouts()
        if self:
            loop.call_later(TICK_SECONDS, self._check_connections, loop)
        else:
            self._timer_loop = None
