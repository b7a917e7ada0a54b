"""OpenAI Responses, used without stored state."""

from toolwire.dialects.openai_style import build_headers, encode_error
from toolwire.dialects.responses.request_encoder import Client
from toolwire.dialects.responses.server import StreamEncoder, decode_request, encode_reply

__all__ = [
    "PATH",
    "Client",
    "StreamEncoder",
    "build_headers",
    "decode_request",
    "encode_error",
    "encode_reply",
]

PATH = "/responses"
