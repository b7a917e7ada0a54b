"""Loading of PDF and text documents as message parts."""

from __future__ import annotations

import codecs
import os
from base64 import b64encode
from pathlib import Path

from toolwire._util.text import replace_surrogates
from toolwire.conversation import File
from toolwire.errors import UsageError

MAX_FILE_BYTES = 20 << 20
"""In base64, a document of this size still fits in Anthropic's 32 MB request limit."""

_PDF_SIGNATURE = b"%PDF-"


def load_file(path_or_bytes: bytes | str | os.PathLike[str]) -> File:
    """Load a PDF or text document for a prompt or a tool's result.

    Args:
        path_or_bytes: The path of the document, or its bytes. The size limit is 20 MB. Text must
            be UTF-8, or UTF-16 with a byte order mark.

    Returns:
        A message part. The model receives the file's name, but not its directory.

    Raises:
        UsageError: The document is empty, exceeds 20 MB, or is neither a PDF nor text.
        OSError: The file cannot be read.
    """
    if isinstance(path_or_bytes, bytes | bytearray | memoryview):
        data, name = bytes(path_or_bytes), ""
    elif isinstance(path_or_bytes, str | os.PathLike):
        path = Path(path_or_bytes)
        with path.open("rb") as file:
            data, name = file.read(MAX_FILE_BYTES + 1), replace_surrogates(path.name)
    else:
        raise UsageError(
            f"path_or_bytes must be a path or bytes, got {type(path_or_bytes).__name__}"
        )
    label = name or "path_or_bytes"
    if len(data) > MAX_FILE_BYTES:
        raise UsageError(f"{label} exceeds the document size limit of {MAX_FILE_BYTES >> 20} MB.")
    if data.removeprefix(codecs.BOM_UTF8)[:1024].lstrip().startswith(_PDF_SIGNATURE):
        # OpenAI infers the format from the extension.
        if name and not name.lower().endswith(".pdf"):
            name += ".pdf"
        return File(b64encode(data).decode(), "application/pdf", name=name)
    text = _decode_text(data, label)
    if name.lower().endswith(".pdf"):
        raise UsageError(f"{label} is not a PDF: it starts with {data[:8]!r}, not with %PDF-.")
    return File(b64encode(text.encode()).decode(), "text/plain", name=name)


def _decode_text(data: bytes, label: str) -> str:
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError:
        text = None
    if text is None or "\0" in text:
        raise UsageError(
            f"{label} must be a PDF, or text in UTF-8 or UTF-16, but starts with {data[:8]!r}. "
            "Save text in another encoding, such as Windows-1252, as UTF-8. "
            "Use toolwire.image for an image."
        )
    if not text.strip():
        raise UsageError(f"{label} is empty.")
    return text
