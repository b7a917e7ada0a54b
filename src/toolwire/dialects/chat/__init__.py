"""OpenAI Chat Completions, and approximately compatible servers."""

from toolwire.dialects.chat.request_encoder import Client
from toolwire.dialects.chat.server import StreamEncoder, decode_request, encode_reply
from toolwire.dialects.openai_style import build_headers, encode_error

__all__ = [
    "PATH",
    "Client",
    "StreamEncoder",
    "build_headers",
    "decode_request",
    "encode_error",
    "encode_reply",
]

PATH = "/chat/completions"
