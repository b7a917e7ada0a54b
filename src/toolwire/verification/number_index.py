"""A set of the numerals in texts too large to parse, such as tool results."""

from __future__ import annotations

import re

_BENGALI_DIGITS = tuple(zip("০১২৩৪৫৬৭৮৯", "0123456789", strict=True))
_KEEP_NUMERALS = bytes(byte if byte in b"0123456789.," else 32 for byte in range(256))
_INNER_COMMA = re.compile(rb",(?<=\d,)\d").search
_CHUNK_LENGTH = 100_000
"""One bytes operation holds the GIL, so long texts are indexed in pieces."""


class NumberIndex:
    """Indexes each text once, on the first lookup after it is added."""

    def __init__(self) -> None:
        self._numerals: set[bytes] = set()
        self._unindexed_texts: list[str] = []

    def add_text(self, text: str) -> None:
        """Make the numerals of `text` members."""
        if text:
            self._unindexed_texts.append(text)

    def __contains__(self, numeral: str) -> bool:
        """Test a number in the spelling of `format_number`."""
        if not (self._numerals or self._unindexed_texts):
            return False
        key = numeral.encode()
        padded = key + b"0" if b"." in key else key + b".0"
        spellings = (key, padded, padded + b"0", padded + b"00", padded + b"000")
        while self._numerals.isdisjoint(spellings):
            if not self._unindexed_texts:
                return False
            self._index_text(self._unindexed_texts.pop())
        return True

    def __len__(self) -> int:
        while self._unindexed_texts:
            self._index_text(self._unindexed_texts.pop())
        return len(self._numerals)

    def _index_text(self, text: str) -> None:
        if not text.isascii():
            for bengali_digit, ascii_digit in _BENGALI_DIGITS:
                text = text.replace(bengali_digit, ascii_digit)
        data = text.encode(errors="replace").translate(_KEEP_NUMERALS) + b" "
        start = 0
        while start < len(data):
            end = data.find(b" ", start + _CHUNK_LENGTH) + 1 or len(data)
            chunk = data[start:end].replace(b". ", b" ")
            self._numerals.update(chunk.replace(b",", b" ").split())
            if _INNER_COMMA(chunk):  # 100,200 is two numbers in CSV, and one in prose.
                self._numerals.update(chunk.replace(b",", b"").split())
            start = end
