"""Batch decoding of consecutive events that differ only in their text.

A fast model or a slow consumer produces such batches, and that is when decoding cost matters.
"""

from __future__ import annotations

import re
from operator import itemgetter
from typing import NamedTuple

import msgspec

MIN_BATCH_BYTES = 2048
_MAX_EVENT_BYTES = 1024
_TEXT_EVENT = re.compile(
    rb'(event:.*\n|)data:(.*?"(?:content|text)": ?)"(?:[^"\\\n]|\\.)*"(.*)\n\n'
)
_decode_texts = msgspec.json.Decoder(list[str]).decode


class DeltaBatch(NamedTuple):
    """Consecutive text deltas, and the bytes around them."""

    before: bytes
    """The bytes before the batch, which end at an event boundary."""
    sample: bytes
    """The data of its first event."""
    texts: list[str]
    after: bytes


def find_delta_batch(data: bytes) -> DeltaBatch | None:
    """Return the contiguous events that match the one in the middle of `data`, if any."""
    start = data.find(b"\n\n", len(data) // 2) + 2
    match = _TEXT_EVENT.match(data, start, start + _MAX_EVENT_BYTES)
    if match is None or b"\r" in data:  # CR ends a line, but is whitespace in JSON.
        return None
    name, prefix, suffix = match.groups()
    head, tail = name + b"data:" + prefix, suffix + b"\n\n"
    separator = tail + head
    # The first event may open the text part, so it is excluded.
    start = data.find(separator, data.find(separator) + 1) + len(tail)
    end = data.rfind(separator) + len(tail)
    # Splitting on `separator` is simpler, but searching for long byte strings is slow.
    lines = data[start:end].split(b"\n")
    lines = lines[1:-1:3] if name else lines[0:-1:2]
    strings = list(map(itemgetter(slice(len(head) - len(name), -len(suffix))), lines))
    if start < len(tail) or not strings or head + separator.join(strings) + tail != data[start:end]:
        return None
    try:
        texts = _decode_texts(b"[%b]" % b",".join(strings))
    except ValueError:
        return None
    sample = prefix + strings[0] + suffix
    return DeltaBatch(data[:start], sample, texts, data[end:]) if len(texts) == len(lines) else None
