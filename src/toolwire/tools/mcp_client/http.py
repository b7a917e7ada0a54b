"""The Streamable HTTP transport, with the HTTP status that the SDK does not report."""

from __future__ import annotations

import re
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

import msgspec

from toolwire.errors import require_extra
from toolwire.tools.mcp_client.wire import wrap_response

with require_extra("mcp"):
    import httpx2
    from mcp.client.streamable_http import streamable_http_client

_MAX_EVENT_BYTES = 64 * 2**20
_TIMEOUT_SECONDS = 30
_TIMEOUT_STATUSES = (HTTPStatus.REQUEST_TIMEOUT, 499)
_RESEND_STATUSES = (HTTPStatus.TEMPORARY_REDIRECT, HTTPStatus.PERMANENT_REDIRECT)
_HANDLER_ERROR_CODE = re.compile(rb"-3260[23]")
_RETRY_AFTER = re.compile(r"[\w ,:]{1,40}", re.ASCII)


@dataclass
class HttpTrace:
    """The HTTP responses to one operation.

    Attributes:
        method: The JSON-RPC method to trace, or None for all.
        failure: A description of the latest response, if it has an error or redirect status.
        is_delivered: Whether any request may have reached its handler.
        is_session_expired: Whether the server rejected the session ID of the latest request.
    """

    method: str | None = None
    failure: str = ""
    is_delivered: bool = False
    is_session_expired: bool = False


# The SDK sends each request in the context of the task that made it.
current_trace: ContextVar[HttpTrace | None] = ContextVar("current_trace", default=None)


@asynccontextmanager
async def open_http_transport(
    url: str, headers: Mapping[str, str] | None, auth: httpx2.Auth | None
) -> AsyncIterator[Any]:
    """Yield the SDK's streams for the server at `url`."""
    # Each tool's own timeout bounds the wait for its result.
    timeout = httpx2.Timeout(_TIMEOUT_SECONDS, read=None)
    client = _HttpClient(headers=headers, auth=auth, timeout=timeout)
    transport = streamable_http_client(
        url, http_client=client, max_sse_event_size=None, keep_open_on_network_error=True
    )
    async with client, transport as streams:
        yield streams


class _Envelope(msgspec.Struct):
    method: str = ""


class _HttpClient(httpx2.AsyncClient):
    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        response = await super().send(request, **options)
        if (trace := current_trace.get()) and request.method == "POST":
            method = msgspec.json.decode(request.content, type=_Envelope).method
            if trace.method in (None, method):
                await _record_response(trace, response)
        if not response.is_success:
            return response
        headers = response.headers.copy()
        for name in ("content-encoding", "content-length"):
            headers.pop(name, None)
        stream = _WrappingStream(response)
        return httpx2.Response(
            response.status_code, headers=headers, stream=stream, request=response.request
        )


async def _record_response(trace: HttpTrace, response: httpx2.Response) -> None:
    status = response.status_code
    trace.failure = "" if response.is_success else _describe_status(response)
    is_rejected = status in _RESEND_STATUSES or (
        response.is_client_error and status not in _TIMEOUT_STATUSES
    )
    trace.is_session_expired = False
    if status in (HTTPStatus.BAD_REQUEST, HTTPStatus.NOT_FOUND):
        body = (await response.aread()).lower()
        # Many servers, including the reference servers, return 400 for an unknown session.
        is_session_error = b"session id" in body and not _HANDLER_ERROR_CODE.search(body)
        trace.is_session_expired = "mcp-session-id" in response.request.headers and (
            status == HTTPStatus.NOT_FOUND or is_session_error
        )
        # A handler's own JSON-RPC errors also have these statuses.
        is_rejected = trace.is_session_expired or b'"jsonrpc"' not in body
    trace.is_delivered |= not is_rejected


def _describe_status(response: httpx2.Response) -> str:
    status = response.status_code
    description = f"HTTP {status} {httpx2.codes.get_reason_phrase(status)}".strip()
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        return f"{description}; check the credentials in headers or auth"
    if _RETRY_AFTER.fullmatch(delay := response.headers.get("retry-after", "")):
        return f"{description} (Retry-After: {delay})"
    return description


class _WrappingStream(httpx2.AsyncByteStream):
    """A response body with `wrap_response` applied to each message."""

    def __init__(self, response: httpx2.Response) -> None:
        self._response = response

    async def __aiter__(self) -> AsyncIterator[bytes]:
        content_type = self._response.headers.get("content-type", "").lower()
        if not content_type.startswith("text/event-stream"):
            yield wrap_response(await self._response.aread())
            return
        async for event in httpx2.EventSource(self._response, max_event_size=_MAX_EVENT_BYTES):
            fields = [f"event: {event.event}".encode()]
            fields += [f"id: {event.id}".encode()] if event.id else []
            fields += [b"retry: %d" % event.retry] if event.retry is not None else []
            fields += [b"data: " + line for line in wrap_response(event.data.encode()).split(b"\n")]
            yield b"\n".join(fields) + b"\n\n"

    async def aclose(self) -> None:
        await self._response.aclose()
