"""Classifies a tool's exception: what it means for the call, and for the run."""

from __future__ import annotations

import re
import signal
from collections.abc import Iterator
from contextlib import suppress

# Matched by name, so that no HTTP client is imported: the standard library, httpx and aiohttp.
_UNKNOWN_OUTCOME_ERRORS = {
    *("InDoubtError", "CancelledError"),
    *("ConnectionResetError", "ConnectionAbortedError", "BrokenPipeError", "IncompleteRead"),
    *("WriteError", "ChunkedEncodingError", "ConnectionDoesNotExistError"),
    *("ReadError", "RemoteProtocolError", "ServerDisconnectedError", "ClientPayloadError"),
}
_STATUS_ATTRIBUTES = ("status_code", "status", "http_status", "code")
_SERVER_ERROR_MESSAGE = re.compile(
    r"(?i)\b(?:http(?:/[\d.]+| ?error| status)?|status(?:[ _]code)?|(?:error|response)[ _]code)"
    r"\W{1,3}5\d\d\b|\b(?:returned|responded(?: with)?) 50[0234]\b(?![.,]\d| [a-z])"
    r"|bad gateway|gateway time-?out|internal server error|service unavailable|5\d\d server error"
).search
# Database drivers use one exception type for a refused connection and for a lost one.
_LOST_CONNECTION_MESSAGE = re.compile(
    r"(?i)\bconnection (?:was |is )?(?:lost|reset|aborted|broken)\b|\blost connection\b"
    r"|closed the connection|server disconnected|ssl syscall error"
).search
_CONNECT_FAILURE_MESSAGE = re.compile(
    r"(?i)connection failed|connection to server .* failed"
).search


def is_outcome_unknown(error: BaseException, caller_error: BaseException | None) -> bool:
    """Return whether `error` involves a timeout, a lost connection or an HTTP 5xx response.

    Args:
        error: What the tool raised.
        caller_error: The exception that the caller was handling when it started the run. It is
            in the chain of `error` too, but says nothing about the call.
    """
    return any(
        _has_unknown_type(related) or _is_server_error(related) or _is_connection_lost(related)
        for related in _walk_exceptions(error, caller_error)
    )


def _has_unknown_type(error: BaseException) -> bool:
    names = (error_type.__name__ for error_type in type(error).__mro__)
    return any("Timeout" in name or name in _UNKNOWN_OUTCOME_ERRORS for name in names)


def _is_connection_lost(error: BaseException) -> bool:
    with suppress(Exception):  # The message is the user's code.
        message = str(error)[:2000]
        return bool(_LOST_CONNECTION_MESSAGE(message) and not _CONNECT_FAILURE_MESSAGE(message))
    return False


def _is_server_error(error: BaseException) -> bool:
    """A server can fail after the effect, and a proxy can give up while the server goes on."""
    with suppress(Exception):  # Attributes and messages are the user's code.
        response = getattr(error, "response", None)
        if isinstance(response, dict):  # botocore
            return bool(response["ResponseMetadata"]["HTTPStatusCode"] >= 500)
        sources = (error, response, getattr(error, "resp", None))
        values = (getattr(source, name, None) for source in sources for name in _STATUS_ATTRIBUTES)
        statuses = [value for value in values if isinstance(value, int) and 100 <= value < 600]
        return statuses[0] >= 500 if statuses else bool(_SERVER_ERROR_MESSAGE(str(error)[:2000]))
    return False


def _walk_exceptions(
    error: BaseException, excluded: BaseException | None
) -> Iterator[BaseException]:
    """Yield `error` and its causes, contexts, group members and exception arguments."""
    visited, stack = {id(excluded)} - {id(error)}, [error]
    while stack:
        if id(error := stack.pop()) not in visited:
            visited.add(id(error))
            yield error
            members = error.exceptions if isinstance(error, BaseExceptionGroup) else error.args
            cause = error.__cause__ if error.__suppress_context__ else error.__context__
            stack += [each for each in (*members, cause) if isinstance(each, BaseException)]


def is_fatal_error(error: BaseException) -> bool:
    """Return whether `error` ends the run. `sys.exit` does so only from a signal handler."""
    if isinstance(error, SystemExit):
        from traceback import walk_tb

        handlers = map(signal.getsignal, signal.valid_signals())
        handler_codes = {getattr(handler, "__code__", None) for handler in handlers}
        return any(frame.f_code in handler_codes for frame, _ in walk_tb(error.__traceback__))
    return not isinstance(error, Exception) and type(error).__name__ != "CancelledError"
