"""Replaces media in a tool result that a provider would reject, and every later request with it."""

from __future__ import annotations

import struct
from base64 import b64decode

from msgspec.structs import replace

from toolwire.conversation import CallResult, Dialect, File, Image, Opaque, Text
from toolwire.dialects.losses import Losses
from toolwire.dialects.media import IMAGE_TYPES, detect_image_type
from toolwire.dialects.profile import Profile

_JPEG_FRAME_MARKERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}


class _RejectedMediaError(Exception):
    """The argument is the reason, for the model."""


def replace_rejected_media(
    result: CallResult, dialect: Dialect, profile: Profile, losses: Losses
) -> CallResult:
    """Return `result` with a note in place of each image or file that `profile` rejects."""
    if isinstance(result.content, str):
        return result
    content: list[Text | Image | File | Opaque] = []
    for part in result.content:
        try:
            if isinstance(part, Image):
                part = _validate_image(part, profile)
            elif isinstance(part, File):
                _validate_file(part, dialect)
        except _RejectedMediaError as error:
            kind = "image" if isinstance(part, Image) else "file"
            losses.add_loss(f"result_{kind}", f"replaced with a note: {error}")
            part = Text(f"[The tool's {kind} was omitted: {error}.]")
        content.append(part)
    return replace(result, content=content)


def _validate_image(image: Image, profile: Profile) -> Image:
    """Return `image` with the media type of its content, since providers reject a mismatch."""
    if not profile.accepts_images:
        raise _RejectedMediaError("the model does not accept images")
    if image.url:
        if not image.url.lower().startswith(("http://", "https://", "gs://", "data:image/")):
            raise _RejectedMediaError("its URL is not an HTTP URL")
        return image
    if profile.max_image_bytes and len(image.data) > profile.max_image_bytes:
        raise _RejectedMediaError(f"it exceeds {profile.max_image_bytes} bytes in base64")
    data = _decode_content(image)
    # A model of an unknown family may accept formats that have no signature here.
    media_type = detect_image_type(data) or ("" if profile.family else image.media_type)
    if media_type not in IMAGE_TYPES:
        raise _RejectedMediaError("it is not a PNG, JPEG, GIF or WebP image")
    if profile.max_image_side and _read_longest_side(data, media_type) > profile.max_image_side:
        raise _RejectedMediaError(f"its width or height exceeds {profile.max_image_side} pixels")
    return replace(image, media_type=media_type)


def _validate_file(file: File, dialect: Dialect) -> None:
    if file.url:
        return
    _decode_content(file)
    is_document = file.media_type == "application/pdf" or file.media_type.startswith("text/")
    if not is_document and dialect != "responses":
        raise _RejectedMediaError("it is not a PDF or text document")


def _decode_content(media: Image | File) -> bytes:
    if not media.data:
        raise _RejectedMediaError("it has no data")
    try:
        return b64decode(media.data, validate=True)
    except ValueError:
        raise _RejectedMediaError("its data is not valid base64") from None


def _read_longest_side(data: bytes, media_type: str) -> int:
    """Return the larger dimension of a PNG, GIF or JPEG image, or 0 if it is unknown."""
    try:
        if media_type == "image/png" and data[12:16] == b"IHDR":
            return int(max(struct.unpack_from(">II", data, 16)))
        if media_type == "image/gif":
            return int(max(struct.unpack_from("<HH", data, 6)))
        offset = 2
        while media_type == "image/jpeg" and data[offset : offset + 1] == b"\xff":
            marker, length = struct.unpack_from(">BH", data, offset + 1)
            if marker in _JPEG_FRAME_MARKERS:
                return int(max(struct.unpack_from(">HH", data, offset + 5)))
            offset += 2 + length
    except struct.error:
        pass
    return 0
