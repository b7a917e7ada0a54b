"""Makes text safe to show, store or send."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Sequence
from typing import AnyStr

REDACTED = "[key]"

# Escape sequences could redraw a terminal, direction overrides could reorder an amount, and
# invisible characters could hide text. The joiners U+200C and U+200D are part of Bengali spelling.
_CONTROL_CHARACTERS = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\xad\u200b\u200e\u200f\u2028-\u202e\u2060-\u206f\ufeff"
    "\ud800-\udfff\U000e0000-\U000e007f]"
)


def redact_secrets(text: AnyStr, secrets: Iterable[str]) -> AnyStr:
    """Replace each of `secrets` in `text` with a placeholder."""
    for secret in secrets:
        if isinstance(text, str):
            text = text.replace(secret, REDACTED)
        else:
            text = text.replace(secret.encode(), REDACTED.encode())
    return text


def escape_control_characters(text: str, *, as_json: bool = False) -> str:
    """Replace control characters, except newline and tab, with escape sequences.

    Args:
        text: The text to show.
        as_json: Whether `text` is JSON, which must still decode to the same value.
    """
    if as_json:
        return _CONTROL_CHARACTERS.sub(lambda match: json.dumps(match[0])[1:-1], text)
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def replace_surrogates(text: str) -> str:
    """Replace lone surrogates, as in undecodable file names, which UTF-8 cannot encode."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def format_table(rows: Sequence[Sequence[str]], text_column_count: int) -> list[str]:
    """Return `rows` as lines, with the columns after `text_column_count` aligned right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            cell.ljust(width) if index < text_column_count else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    ]


def format_count(number: int, noun: str) -> str:
    """Return `number` followed by `noun`, pluralized if necessary."""
    suffix = "" if number == 1 else "es" if noun.endswith("ch") else "s"
    return f"{number:,} {noun}{suffix}"
