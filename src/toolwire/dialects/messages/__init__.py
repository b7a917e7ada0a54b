"""Anthropic Messages."""

from toolwire.dialects.messages.request_encoder import Client
from toolwire.dialects.messages.server import (
    StreamEncoder,
    decode_request,
    encode_error,
    encode_reply,
)

__all__ = [
    "PATH",
    "Client",
    "StreamEncoder",
    "build_headers",
    "decode_request",
    "encode_error",
    "encode_reply",
]

PATH = "/v1/messages"


def build_headers(api_key: str | None) -> dict[str, str]:
    """Return the API version header, and the key header if `api_key` is set."""
    # The newer version rejects sampling settings, and compatible servers may not support it.
    version = {"anthropic-version": "2023-06-01"}
    return {**version, "x-api-key": api_key} if api_key else version
