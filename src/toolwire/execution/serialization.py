"""Serializes a tool's return value or exception for the model."""

from __future__ import annotations

import base64
import os
import re
from contextlib import suppress
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any

from pydantic_core import to_json

from toolwire._util.text import REDACTED, replace_surrogates
from toolwire.conversation import File, Image, Opaque, Text
from toolwire.dialects.media import detect_image_type
from toolwire.errors import ToolwireError, UsageError

Content = str | list[Text | Image | File | Opaque]

TRUNCATION_MARKER = "characters were cut here."
_MAX_NUMBER_LENGTH = 40
_MAX_PLAIN_EXPONENT = 1000
# HTTP clients and database drivers put URLs and headers into their exceptions.
_CREDENTIAL = re.compile(
    r"""(://) (?:[^\s/]{1,300} | [^\s/:\[]{1,100}:(?!\d+/)[^\s@]{1,300}) (?=@)
    | (\b[\w-]{0,30}(?:api[_-]?key|secret|token|passw(?:or)?d|signature|credential)[\w-]{0,20}
       ["']?(?:=|["']\ ?:\ ?)["']? | [?&](?:key|sig|auth|pwd|pass|code)=) [^\s&"',;)]+
    | (\b(?:bearer|authorization\W{1,4}(?:basic|token)|x-[\w-]{0,30}(?:key|token|secret):
       |api-key:)\ )[\w.~+/=-]{8,}""",
    re.IGNORECASE | re.VERBOSE,
)


def image(source: bytes | str | os.PathLike[str]) -> Image:
    """Load an image for a prompt or a tool's result.

    Args:
        source: The image's bytes, or the path of its file.

    Returns:
        A message part.

    Raises:
        UsageError: `source` is not a PNG, JPEG, GIF or WebP image.
        OSError: The file cannot be read.
    """
    data = source if isinstance(source, bytes) else Path(source).read_bytes()
    if media_type := detect_image_type(data):
        return Image(base64.b64encode(data).decode(), media_type)
    raise UsageError(f"source must be a PNG, JPEG, GIF or WebP image, but starts with {data[:8]!r}")


def serialize_content(value: Any, max_chars: int, reference: str = "") -> Content:
    """Return `value` as a result's content: text of at most `max_chars`, and any attachments."""
    if isinstance(value, Image | File):
        return [value]
    if isinstance(value, list | tuple) and any(isinstance(item, Image | File) for item in value):
        media = [item for item in value if isinstance(item, Image | File)]
        text = "\n".join(
            serialize_text(item, media) for item in value if not isinstance(item, Image | File)
        )
        return [Text(truncate_middle(text, max_chars, reference)), *media] if text else [*media]
    nested_media: list[Image | File] = []
    text = truncate_middle(serialize_text(value, nested_media), max_chars, reference)
    return [Text(text), *nested_media] if nested_media else text


def describe_exception(error: BaseException, max_chars: int) -> str:
    """Return the type and message of `error` and its group members, without a traceback."""
    try:
        message = str(error)
    except Exception:
        message = ""
    if not (message and isinstance(error, ToolwireError)):
        message = f"{type(error).__name__}: {message}".removesuffix(": ")
    message = _CREDENTIAL.sub(lambda match: (match[1] or match[2] or match[3]) + REDACTED, message)
    members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    lines = [
        replace_surrogates(message),
        *(describe_exception(each, max_chars) for each in members),
    ]
    return truncate_middle("\n".join(lines), max_chars)


def serialize_text(value: Any, media: list[Image | File] | None = None) -> str:
    """Return `value` as text or JSON. Images and files in it are moved to `media`, if given."""
    if isinstance(value, str):
        return replace_surrogates(str.__str__(value))
    is_decimal = isinstance(value, Decimal) and value.is_finite()
    if is_decimal and abs(value.adjusted()) < _MAX_PLAIN_EXPONENT:
        return f"{value:f}"
    return serialize_json(value, media).decode()


def serialize_json(value: Any, media: list[Image | File] | None = None) -> bytes:
    """Return `value` as JSON. This never raises, because the model must learn that the tool ran."""
    fallback = partial(_convert_unknown_type, media)
    with suppress(Exception):
        return to_json(value, fallback=fallback)
    with suppress(Exception):
        return to_json(_replace_unencodable(value), fallback=fallback)
    with suppress(Exception):
        return to_json(replace_surrogates(repr(value)))
    return to_json(f"The tool returned a {type(value).__name__} that cannot be shown.")


def _replace_unencodable(value: Any) -> Any:
    if isinstance(value, dict):
        return dict(map(_replace_unencodable, value.items()))
    if isinstance(value, list | tuple):
        return tuple(map(_replace_unencodable, value))
    if isinstance(value, bytes | bytearray):
        return repr(bytes(value))
    return replace_surrogates(value) if isinstance(value, str) else value


def _convert_unknown_type(media: list[Image | File] | None, value: Any) -> Any:
    if media is not None and isinstance(value, Image | File):
        if value not in media:
            media.append(value)
        return f"(attachment {media.index(value) + 1})"
    if getattr(getattr(value, "dtype", None), "kind", "") == "M":  # NumPy lists dates as integers.
        return value.astype(str).tolist()
    if hasattr(value, "__struct_fields__"):
        return {name: getattr(value, name) for name in value.__struct_fields__}
    if hasattr(value, "tolist"):  # An array's str() omits items.
        return value.tolist()
    if hasattr(value, "keys"):  # Database rows and other mappings.
        return dict(value)
    return str(value)


def truncate_middle(text: str, max_chars: int, reference: str = "") -> str:
    """Shorten `text` to `max_chars`. The end is kept, since totals and errors are usually there.

    `reference` is the start of a call that reads the rest, such as `read_result("call_1"`.
    """
    if len(text) <= max_chars:
        return text

    def format_notice(cut_count: int, offset: int) -> str:
        advice = f"See {reference}, offset={offset})" if reference else "Ask for less to see them"
        return f"\n[... {cut_count:,} of {len(text):,} {TRUNCATION_MARKER} {advice}. ...]\n"

    available = max(0, max_chars - len(format_notice(len(text), max_chars)))
    head = text[: available - available // 5]
    head = head[: len(head) - _measure_split_number(head[: -_MAX_NUMBER_LENGTH - 1 : -1])] or head
    tail = text[len(text) - available // 5 :]
    tail = tail[_measure_split_number(tail[:_MAX_NUMBER_LENGTH]) :]
    return head + format_notice(len(text) - len(head) - len(tail), len(head)) + tail


def _measure_split_number(edge: str) -> int:
    """Return the length of the number that starts `edge`. A part would read as a smaller one."""
    length = len(re.split(r"[^\d.,]", edge, maxsplit=1)[0])
    # A longer run is a list, whose commas separate numbers.
    return length if length < _MAX_NUMBER_LENGTH else edge.find(",") + 1
