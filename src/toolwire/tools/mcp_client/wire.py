"""Protects parts of a server's response from the SDK's parser.

The SDK rounds numbers to floats, and rejects a whole tool list if one definition is invalid. So
structured content and tool definitions pass through it as JSON text.
"""

from __future__ import annotations

import codecs
from collections.abc import Mapping
from decimal import Decimal
from functools import cache
from typing import Any

import msgspec
from msgspec import Raw

from toolwire._util import json as json_util
from toolwire.conversation import Json

_SOURCE_KEY = "toolwire/source"
_ENCODING = "toolwire_mcp"

_decode_object = msgspec.json.Decoder(dict[str, Raw]).decode
_decode_array = msgspec.json.Decoder(list[Raw]).decode


def wrap_response(message: bytes) -> bytes:
    """Return the JSON-RPC `message` with its structured content or tool definitions wrapped."""
    if b'"structuredContent"' not in message and b'"tools"' not in message:
        return message
    try:
        envelope = _decode_object(message)
        result: Json = _decode_object(envelope["result"])
        if "structuredContent" in result:
            result["structuredContent"] = {_SOURCE_KEY: bytes(result["structuredContent"]).decode()}
            result.setdefault("content", [])
        else:
            result["tools"] = list(map(_wrap_definition, _decode_array(result["tools"])))
        return json_util.encode_json({**envelope, "result": result})
    except (ValueError, KeyError, RecursionError):
        return message  # It is another kind of message, or the SDK reports the error.


def unwrap_value(wrapper: Mapping[str, Any] | None) -> Any:
    """Return the wrapped value. A number that a float would round is a `Decimal`."""
    if wrapper is None or _SOURCE_KEY not in wrapper:
        return wrapper
    return _decode_exact(wrapper[_SOURCE_KEY])


def _parse_number(text: str) -> float | Decimal:
    number = json_util.decode_plain_json(text.encode())
    return Decimal(number) if isinstance(number, str) else float(number)


_decode_exact = msgspec.json.Decoder(float_hook=_parse_number).decode


def _wrap_definition(source: Raw) -> Json:
    """Return a valid definition with what the SDK needs: the name and `x-mcp-header` keywords."""
    definition = _as_object(json_util.decode_json(bytes(source)))
    schema = _as_object(definition.get("inputSchema"))
    schema = {key: value for key, value in schema.items() if key not in ("$schema", "required")}
    properties = _as_object(schema.get("properties")).items()
    schema |= {"type": "object", "properties": {k: _as_object(v) for k, v in properties}}
    meta = {_SOURCE_KEY: bytes(source).decode()}
    return {"name": str(definition.get("name")), "inputSchema": schema, "_meta": meta}


def _as_object(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


class _LineDecoder(codecs.IncrementalDecoder):
    def __init__(self, errors: str = "strict") -> None:
        super().__init__(errors)
        self._buffer = bytearray()

    def decode(self, input: Any, final: bool = False) -> str:
        self._buffer += input
        if b"\n" not in input:
            return ""
        *lines, self._buffer = self._buffer.split(b"\n")
        # Undecodable bytes are replaced first, so that the line can be parsed.
        repaired = (line.decode(errors="replace").encode() for line in lines)
        return "".join(f"{wrap_response(line).decode()}\n" for line in repaired)


@cache
def register_stdio_encoding() -> str:
    """Register a UTF-8 codec that applies `wrap_response` to each line, and return its name.

    The encoding is the only hook that the SDK's stdio transport has before it parses a line.
    """
    utf8 = codecs.lookup("utf-8")
    codec = codecs.CodecInfo(
        utf8.encode, utf8.decode, incrementaldecoder=_LineDecoder, name=_ENCODING
    )
    codecs.register({_ENCODING: codec}.get)
    return _ENCODING
