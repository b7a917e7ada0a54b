"""Wire formats without I/O. Each dialect has one codec for the client and server sides."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Protocol, cast, get_args

from toolwire.conversation import Dialect, Reply, Request
from toolwire.dialects.events import reply_to_events
from toolwire.errors import ToolwireError, UsageError

if TYPE_CHECKING:
    from toolwire.dialects.client.base import BaseClient
    from toolwire.dialects.losses import Loss
    from toolwire.dialects.profile import Profile
    from toolwire.dialects.server.stream_encoder import BaseStreamEncoder

__all__ = ["DIALECTS", "Codec", "get_codec", "reply_to_events"]

DIALECTS: tuple[Dialect, ...] = get_args(Dialect)


class Codec(Protocol):
    """The interface that each dialect package implements."""

    PATH: str
    """The request path, relative to the base URL that the official SDK accepts."""
    Client: Callable[[Profile, str], BaseClient]
    StreamEncoder: Callable[[Request], BaseStreamEncoder]

    def build_headers(self, api_key: str | None) -> dict[str, str]:
        """Return the authentication and version headers of a request."""

    def decode_request(self, body: bytes) -> Request:
        """Decode a client's request body."""

    def encode_reply(
        self, reply: Reply, request: Request, losses: list[Loss] | None = None
    ) -> bytes:
        """Encode `reply`, and append what the dialect cannot represent to `losses`."""

    def encode_error(self, error: ToolwireError) -> tuple[int, bytes]:
        """Return the HTTP status and response body for `error`."""


@cache
def get_codec(dialect: Dialect) -> Codec:
    """Import and return the codec for `dialect`.

    Args:
        dialect: One of `DIALECTS`.

    Returns:
        The package that implements the dialect.

    Raises:
        UsageError: `dialect` is unknown.
    """
    if dialect not in DIALECTS:
        raise UsageError(f"Unknown dialect {dialect!r}. Use one of: {', '.join(DIALECTS)}.")
    return cast(Codec, import_module(f"{__name__}.{dialect}"))
