"""The exceptions that Toolwire raises.

```text
ToolwireError
    UsageError              invalid input or configuration
        UnsupportedError    the model or dialect does not support the request
        JournalError        a journal is corrupt, locked or from another run
            StoreError      a run store is unavailable, or a lease is held or lost
                RunNotFoundError
                RunExpiredError
    InDoubtError            a tool cannot determine whether its call took effect
    ProviderError           a model request produced no usable reply
        BadRequestError
            ContextLengthError
            BadCallError    the provider rejected the model's own tool call
        AuthenticationError
        PermissionDeniedError
        BillingError
        NotFoundError
        RateLimitError
        ServerError
        NetworkError        connection failure or timeout
        BrokenReplyError    malformed or incomplete reply
```
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from toolwire.conversation import Message, Usage


class ToolwireError(Exception):
    """Base class of all Toolwire exceptions.

    Attributes:
        messages: If the error ended a run, the history up to that point, which is valid as the
            `history` of another run. Otherwise empty.
        run_id: If the error ended a stored run, the name with which to resume it.
    """

    messages: Sequence[Message] = ()
    run_id: str | None = None


class UsageError(ToolwireError, ValueError):
    """An argument, input file or configuration value is invalid."""


class UnsupportedError(UsageError):
    """The model or dialect does not support a requested feature."""


class JournalError(UsageError):
    """A journal is unreadable, corrupt, locked by another run, or belongs to a different run."""


class StoreError(JournalError):
    """A run store is unavailable or lacks a run, or the run's lease is held or lost."""


class RunNotFoundError(StoreError):
    """The store has no such run, or it belongs to another session."""


class RunExpiredError(StoreError):
    """An unfinished run cannot continue, because its session has a later turn."""


class InDoubtError(ToolwireError):
    """Raised by a tool that cannot determine whether its call took effect.

    The call's outcome becomes `unknown`. The model is informed and cannot repeat the call.
    """


class ProviderError(ToolwireError):
    """A model request produced no usable reply.

    Each argument is available as an attribute of the same name.

    Args:
        message: The provider's error message, or a description of the failure.
        status: The HTTP status code, if any.
        code: The provider's error code or type, if any.
        request_id: The provider's ID for the request, if any.
        headers: The response's retry headers, with lowercase names.
        body: The provider's error body, decoded if it was JSON.

    Attributes:
        hint: A suggested remedy, which `str(error)` appends to the message.
        failed_attempts: One entry for each attempt that may have been billed, including the last,
            with the token counts that it reported, which may be incomplete or zero.
    """

    hint = ""
    failed_attempts: tuple[Usage, ...] = ()

    def __init__(
        self,
        message: str,
        *,
        status: int | None = None,
        code: str | None = None,
        request_id: str | None = None,
        headers: Mapping[str, str] | None = None,
        body: Any = None,
    ) -> None:
        super().__init__(message)
        self.message = message
        self.status = status
        self.code = code
        self.request_id = request_id
        self.headers = headers or {}
        self.body = body

    def __str__(self) -> str:
        details = (self.status and f"HTTP {self.status}", self.code, self.request_id)
        detail_text = ", ".join(detail for detail in details if detail)
        message = " ".join(self.message.split()).rstrip(".")
        return f"{message}{f' ({detail_text})' if detail_text else ''}. {self.hint}".rstrip()


class BadRequestError(ProviderError):
    """The provider rejected the request as invalid. Retrying it unchanged fails again."""

    hint = "Change the request: retrying it unchanged will fail again."


class ContextLengthError(BadRequestError):
    """The request exceeds the model's context window."""

    hint = "Shorten the history or the tool results, or use a model with a longer context."


class BadCallError(BadRequestError):
    """The provider rejected a tool call that the model generated."""

    hint = "The model wrote an invalid call. Retry, or simplify the tool's schema."


class AuthenticationError(ProviderError):
    """The API key is missing or invalid."""

    hint = "Check the API key."


class PermissionDeniedError(ProviderError):
    """The API key is not permitted to use the model or resource."""

    hint = "Check that this key may use this model."


class BillingError(ProviderError):
    """The account has no credit or has reached its spending limit."""

    hint = "Add credit or raise the spend cap."


class NotFoundError(ProviderError):
    """The model or endpoint does not exist."""

    hint = "Check the model's name and the base URL."


class RateLimitError(ProviderError):
    """The request exceeded a rate limit."""

    hint = "Wait and try again, or send fewer requests."


class ServerError(ProviderError):
    """The provider had an internal error or is overloaded."""

    hint = "Try again later, or configure a fallback model."


class NetworkError(ProviderError):
    """The connection failed or timed out.

    Attributes:
        was_connected: Whether a connection was established, so the request may have been received.
    """

    was_connected = True
    hint = "Check the base URL, the network and any proxy."


class BrokenReplyError(ProviderError):
    """The reply is malformed, or its stream ended before it was complete."""

    hint = "Try again; if it recurs, check that the endpoint implements this dialect."


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Convert a `ModuleNotFoundError` in the block into an error with the install command.

    Args:
        extra: The name of the package extra that provides the imported modules.

    Raises:
        UsageError: A module imported in the block is not installed.
    """
    try:
        yield
    except ModuleNotFoundError as error:
        raise UsageError(
            f'This needs the "{extra}" extra. '
            f'In the Toolwire directory, run: pip install ".[{extra}]"'
        ) from error
