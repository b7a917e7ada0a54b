"""Merging of streamed reasoning blocks, each of which ends with its signature."""

from __future__ import annotations

from toolwire.conversation import Json
from toolwire.dialects.client.stream_decoder import merge_deltas

BLOCK_TEXT_KEYS = {"reasoning_details": "text", "thinking_blocks": "thinking"}
"""The text key in the blocks of OpenRouter's and LiteLLM's reasoning fields."""


def join_blocks(field: str, fragments: list[Json]) -> list[Json]:
    """Merge the streamed `fragments` of the reasoning `field` into complete blocks."""
    text = BLOCK_TEXT_KEYS[field]
    groups: list[list[Json]] = []
    for fragment in fragments:
        last = groups[-1][-1] if groups else None
        if (
            last is None
            or any(last.get(key) != fragment.get(key) for key in ("type", "index"))
            or "data" in fragment
            or (last.get("signature") and fragment.get(text))
        ):
            groups.append([])
        elif fragment.get("signature") and fragment.get(text) == merge_deltas(groups[-1]).get(
            text, 0
        ):
            groups[-1].clear()  # The fragment with the signature repeats the complete text.
        groups[-1].append(fragment)
    return [merge_deltas(group) for group in groups]
