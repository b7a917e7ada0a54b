"""Conversion of MCP tool results to tool return values."""

from __future__ import annotations

import re
from typing import Any

from toolwire._util.json import canonicalize_json, encode_json
from toolwire.conversation import File, Image
from toolwire.errors import InDoubtError, require_extra
from toolwire.execution.results import IN_DOUBT
from toolwire.execution.serialization import serialize_text
from toolwire.tools.mcp_client.errors import McpError
from toolwire.tools.mcp_client.wire import unwrap_value

with require_extra("mcp"):
    from mcp import types

_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
# The official SDKs return these errors for a handler that ran: an exception whose cause is hidden,
# a result that violates the output schema, a closed connection and a timeout.
_UNKNOWN_OUTCOME = re.compile(
    r"(Error executing tool [^\s:]+(: )?)+$"
    r"|(MCP error -32602: )?Output validation error|MCP error -3200[01]:"
)
_MIN_ATTACHMENT_LENGTH = 32


def convert_result(result: types.CallToolResult) -> Any:
    """Return `result` as a tool's return value, or raise if it is an error result."""
    parts = [_convert_block(block) for block in result.content]
    texts = [part for part in parts if isinstance(part, str)]
    media = [part for part in parts if not isinstance(part, str)]
    data = unwrap_value(result.structured_content)
    if data is not None and not parts and not result.is_error:
        return data
    if data is not None and not _is_duplicated_in_text(texts, data):
        texts.append(_remove_attachments(serialize_text(data), result.content))
    text = "\n".join(texts)
    if result.is_error and text.startswith(IN_DOUBT):  # The server is also Toolwire.
        raise InDoubtError(text.removeprefix(IN_DOUBT).strip())
    if result.is_error:
        raise (InDoubtError if _UNKNOWN_OUTCOME.match(text) else McpError)(
            text or "The tool failed."
        )
    return [text, *media] if media else text


def _is_duplicated_in_text(texts: list[str], data: Any) -> bool:
    """Return whether `texts` contain all of `data`, with the same digits."""
    if any(_is_same_value(text, data) for text in texts):
        return True
    if not texts or not isinstance(data, dict) or len(data) != 1:
        return False
    # SDKs wrap a value that is not an object, and send each item of a list as its own text.
    [(key, value)] = data.items()
    if key != "result":
        return isinstance(value, str) and value in texts
    has_text_per_item = isinstance(value, list) and len(value) == len(texts)
    if has_text_per_item and all(map(_is_same_value, texts, value)):
        return True
    return any(_is_same_value(text, value) for text in texts)


def _is_same_value(text: str, value: Any) -> bool:
    return text == value or canonicalize_json(text, parse_numerals=True) == canonicalize_json(
        encode_json(value).decode(), parse_numerals=True
    )


def _remove_attachments(text: str, blocks: list[types.ContentBlock]) -> str:
    """Replace the base64 data that structured content repeats from `blocks`."""
    for block in blocks:
        data = getattr(block, "data", "") or getattr(getattr(block, "resource", None), "blob", "")
        if len(data) >= _MIN_ATTACHMENT_LENGTH:
            text = text.replace(data, "(attachment)")
    return text


def _convert_block(block: types.ContentBlock) -> str | Image | File:
    if isinstance(block, types.TextContent):
        return block.text
    if isinstance(block, types.ResourceLink):
        return " ".join(filter(None, (block.name, str(block.uri), block.description)))
    if not isinstance(block, types.EmbeddedResource):
        data, media_type = block.data, block.mime_type
    elif isinstance(block.resource, types.TextResourceContents):
        return block.resource.text
    else:
        data, media_type = block.resource.blob, block.resource.mime_type or "binary"
    if media_type in _IMAGE_TYPES:
        return Image(data, media_type)
    if media_type == "application/pdf" or media_type.startswith("text/"):
        return File(data, media_type)
    return f"[The tool also returned {media_type} data, which a model cannot read.]"
