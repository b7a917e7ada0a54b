"""Fault injection for scripted turns. Faults that take a turn can be nested."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from toolwire._util import json as json_util
from toolwire.dialects.errors import create_typed_error
from toolwire.testing.turns import Fault, RawResponse, Turn


def status(
    status_code: int,
    message: str = "Scripted failure",
    *,
    code: str | None = None,
    headers: Mapping[str, str] | None = None,
) -> Fault:
    """Fail with an HTTP error in the provider's format.

    Args:
        status_code: The HTTP status code.
        message: The error message.
        code: The provider's error code.
        headers: Response headers, such as `{"retry-after": "1"}`.

    Returns:
        A fault to use as a turn.
    """
    lowercase_headers = {name.lower(): value for name, value in (headers or {}).items()}
    error = create_typed_error({"error": {"message": message, "code": code}}, status_code)
    error.headers, error.body = lowercase_headers, None
    return Fault(error)


def drop() -> Fault:
    """Close the connection without a response.

    Returns:
        A fault to use as a turn.
    """
    return Fault("", dropped=True)


def cut(turn: Turn, *, at: float = 0.5, cleanly: bool = False) -> Fault:
    """Interrupt the response before it is complete.

    Args:
        turn: The turn to send.
        at: The fraction of the response to send.
        cleanly: Whether to terminate the HTTP body correctly instead of disconnecting.

    Returns:
        A fault to use as a turn.
    """
    return Fault(turn, cut_mode="cleanly" if cleanly else "abruptly", cut_fraction=at)


def truncated(turn: Turn) -> Fault:
    """Set the stop reason to "length" without changing the content.

    Args:
        turn: The turn to send.

    Returns:
        A fault to use as a turn.
    """
    return Fault(turn, truncated=True)


def without_ids(turn: Turn) -> Fault:
    """Send tool calls with empty IDs.

    Args:
        turn: The turn to send.

    Returns:
        A fault to use as a turn.
    """
    return Fault(turn, without_ids=True)


def slow(turn: Turn, seconds: float = 0, *, gap: float = 0) -> Fault:
    """Delay the response.

    Args:
        turn: The turn to send.
        seconds: The delay before the response starts.
        gap: The delay between stream chunks, in seconds.

    Returns:
        A fault to use as a turn.
    """
    return Fault(turn, delay=seconds, chunk_delay=gap)


def bytewise(turn: Turn) -> Fault:
    """Send the response body one byte at a time (`ScriptedServer` only).

    Args:
        turn: The turn to send.

    Returns:
        A fault to use as a turn.
    """
    return Fault(turn, bytewise=True)


def raw(body: Any, *, status: int = 200, headers: Mapping[str, str] | None = None) -> Fault:
    """Send a custom response body (`ScriptedServer` only).

    Args:
        body: Bytes or text to send verbatim, or any other value to encode as JSON.
        status: The HTTP status code.
        headers: Response headers. The default content type is `application/json`.

    Returns:
        A fault to use as a turn.
    """
    lowercase_headers = {name.lower(): value for name, value in (headers or {}).items()}
    return Fault(
        RawResponse(
            _encode_body(body), status, {"content-type": "application/json"} | lowercase_headers
        )
    )


def raw_sse(*events: Any) -> Fault:
    """Send a custom server-sent event stream (`ScriptedServer` only).

    Args:
        *events: Bytes or text to send verbatim, or dicts to encode as one event each.

    Returns:
        A fault to use as a turn.
    """
    body = b"".join(map(_encode_sse_event, events))
    return Fault(RawResponse(body, 200, {"content-type": "text/event-stream"}))


def _encode_sse_event(event: Any) -> bytes:
    if not isinstance(event, dict):
        return _encode_body(event)
    name = f"event: {event['type']}\n".encode() if "type" in event else b""
    return name + b"data: " + _encode_body(event) + b"\n\n"


def _encode_body(body: Any) -> bytes:
    if isinstance(body, str):
        return body.encode()
    return body if isinstance(body, bytes) else json_util.encode_json(body)
