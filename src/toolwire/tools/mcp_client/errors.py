"""The exception for failed MCP calls, and descriptions of the SDK's exceptions."""

from toolwire.errors import ToolwireError

# The SDK's messages for an HTTP error that has no JSON-RPC body.
_PLACEHOLDER_MESSAGES = ("Server returned an error response", "Not Found")


class McpError(ToolwireError):
    """An MCP tool returned an error result, or the server did not accept the call."""


class SessionExpiredError(McpError):
    """A call did not run, because its session ended and could not be renewed."""

    status = 404
    """The status of the call. A 5xx status in the message belongs to the renewal."""


def describe_error(error: BaseException, http_failure: str = "") -> str:
    """Return one line about `error`, with the description of the HTTP status, if there is one."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, FileNotFoundError):
        return "there is no such program"
    message = str(error).partition("\n")[0].rstrip(".") or type(error).__name__
    if not http_failure or isinstance(error, ToolwireError):
        return message
    return http_failure if message in _PLACEHOLDER_MESSAGES else f"{message}: {http_failure}"
