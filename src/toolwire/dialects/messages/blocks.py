"""The content blocks and turns of a Messages request."""

from __future__ import annotations

from msgspec import Raw

from toolwire._util.json import is_json_object
from toolwire.conversation import (
    Call,
    File,
    Image,
    Json,
    Part,
    Reasoning,
    ServerCall,
    Text,
)
from toolwire.dialects.calls import wrap_invalid_arguments
from toolwire.dialects.media import decode_text_file
from toolwire.dialects.messages.decoder import SERVER_CALLS


def write_block(part: Part) -> Json:
    """Return the content block for a native assistant `part`."""
    extra = part.extra or {}
    if isinstance(part, Text):
        return {"type": "text", "text": part.text, **extra}
    if isinstance(part, Call | ServerCall):
        kind = "tool_use" if isinstance(part, Call) else "server_tool_use"
        arguments = (
            part.arguments
            if is_json_object(part.arguments)
            else wrap_invalid_arguments(part.arguments)
        )
        return {"type": kind, "id": part.id, "name": part.name, "input": Raw(arguments), **extra}
    if isinstance(part, Reasoning) and "type" not in extra:
        return {"type": "thinking", "thinking": part.text, "signature": "", **extra}
    return extra


class Turn:
    """A turn that is open until the role changes, because same-role messages must be merged."""

    def __init__(self, role: str, keep_list: bool = False) -> None:
        self.role = role
        self.keep_list = keep_list
        """Whether a single text is encoded as a list."""
        self.results: list[Json] = []
        self.blocks: list[Json] = []
        self.extra: Json = {}

    def encode_content(self) -> object:
        blocks = self.results + self.blocks or [{"type": "text", "text": "(empty)"}]
        is_plain_text = len(blocks) == 1 and len(blocks[0]) == 2 and blocks[0].get("type") == "text"
        return blocks[0]["text"] if is_plain_text and not self.keep_list else blocks

    def find_pending_calls(self) -> list[int]:
        """Return the indexes of the server calls that have no result."""
        calls = [
            index for index, block in enumerate(self.blocks) if block.get("type") in SERVER_CALLS
        ]
        completed_ids = {block.get("tool_use_id") for block in self.blocks} if calls else ()
        return [index for index in calls if self.blocks[index]["id"] not in completed_ids]

    def encode_turn(self) -> Json:
        return {"role": self.role, "content": self.encode_content(), **self.extra}


def mark_last_block(blocks: list[Json], marker: Json) -> None:
    """Move a message's cache marker to its last block, since a message has no such field."""
    if blocks and marker:
        blocks[-1] |= marker


def write_media(media: Image | File) -> Json:
    source = {"type": "base64", "media_type": media.media_type, "data": media.data}
    if media.url:
        source = {"type": "url", "url": media.url}
    if isinstance(media, Image):
        return {"type": "image", "source": source}
    if (text := decode_text_file(media)) is not None:
        source = {"type": "text", "media_type": "text/plain", "data": text}
    return {"type": "document", "source": source, **({"title": media.name} if media.name else {})}
