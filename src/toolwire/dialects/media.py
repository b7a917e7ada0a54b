"""Conversion of images, files and error results for dialects that lack native support."""

from __future__ import annotations

import re
from base64 import b64decode

from toolwire._util import json as json_util
from toolwire.conversation import CallResult, File, Image, Opaque, Part, Text
from toolwire.dialects.losses import Losses

ERROR_PREFIX = "Error: the tool failed. "

_IMAGE_SIGNATURES = {
    "image/png": rb"\x89PNG",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8",
    "image/webp": rb"(?s)RIFF....WEBP",
}
IMAGE_TYPES = frozenset(_IMAGE_SIGNATURES)

_DATA_URL = re.compile(r"data:([^;,]*)[^,]{0,200};base64,")


def detect_image_type(data: bytes) -> str | None:
    """Return the media type of a PNG, JPEG, GIF or WebP image, or None for other `data`."""
    return next((name for name, x in _IMAGE_SIGNATURES.items() if re.match(x, data)), None)


def encode_media_url(media: Image | File) -> str:
    """Return the URL of `media`, or a base64 data URL if it has none."""
    return media.url or f"data:{media.media_type};base64,{media.data}"


def parse_media_url(url: str) -> tuple[str, str, str]:
    """Return the `data`, `media_type` and `url` fields of the image or file at `url`."""
    match = _DATA_URL.match(url)
    return (url[match.end() :], match[1], "") if match else ("", "", url)


def decode_text_file(file: File) -> str | None:
    """Return the content of a text file, which providers accept only as text, or else None."""
    if file.data and file.media_type.startswith("text/"):
        return b64decode(file.data).decode(errors="replace")
    return None


def convert_to_text(part: Part, losses: Losses) -> Part:
    """Convert a text file, search result or tool reference to `Text`. Other parts are unchanged."""
    if isinstance(part, File) and (text := decode_text_file(part)) is not None:
        losses.add_loss("document", "sent as plain text")
        return Text(f"{part.name}\n{text}" if part.name else text)
    if isinstance(part, Opaque) and part.extra.get("type") in ("search_result", "tool_reference"):
        losses.add_dropped_part(part, "sent as JSON text")
        return Text(json_util.encode_json(part.extra).decode())
    return part


def get_error_prefix(result: CallResult, losses: Losses) -> str:
    """Return the text prefix that replaces the `is_error` flag, and record the loss."""
    losses.add_loss("is_error", "encoded as a prefix of the result text")
    return "" if result.text.startswith("Error: ") else ERROR_PREFIX
