"""Decoding of a Messages stream into events."""

from __future__ import annotations

from typing import Any, Literal

import msgspec

from toolwire._util import json as json_util
from toolwire.conversation import Call, Json, Opaque, Part, Reasoning, ServerCall, Text, TextDelta
from toolwire.dialects.calls import has_invalid_call
from toolwire.dialects.client.stream_decoder import (
    BaseStreamDecoder,
    DecodingContext,
    PartBuffer,
    merge_deltas,
)
from toolwire.dialects.fields import drop_empty_fields, pop_field, pop_identifier, pop_objects
from toolwire.dialects.messages.decoder import (
    compute_retention_mask,
    is_fallback_marker,
    read_citations,
    read_outcome,
    read_reply_block,
    read_usage,
)
from toolwire.dialects.stop_reasons import parse_stop_reason


class _Delta(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    type: Literal["text_delta", "thinking_delta", "input_json_delta"]
    text: str = ""
    thinking: str = ""
    partial_json: str = ""


class _DeltaEvent(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    type: Literal["content_block_delta"]
    index: int
    delta: _Delta


_decode_delta = msgspec.json.Decoder(_DeltaEvent).decode

_INPUT_TOKEN_FIELDS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")

DELTA_FORMATS: dict[type, tuple[str, str]] = {
    Text: ("text_delta", "text"),
    Reasoning: ("thinking_delta", "thinking"),
    Call: ("input_json_delta", "partial_json"),
    ServerCall: ("input_json_delta", "partial_json"),
}
"""The delta type and text field for each part type."""


class StreamDecoder(BaseStreamDecoder):
    """Decodes Messages stream events."""

    def __init__(self, client: DecodingContext) -> None:
        super().__init__(client)
        self._blocks: dict[int, PartBuffer] = {}
        self._reasoning_parts: dict[int, Reasoning | None] = {}
        self._unknown_deltas: dict[int, list[Json]] = {}
        """The deltas of blocks of unknown type."""
        self._current_model_buffers: list[PartBuffer] = []
        """The blocks since the last fallback to another model."""
        self._body: Json = {}
        self.reply.extra = self._body

    def _read_fast_path(self, data: bytes) -> bool:
        try:
            event = _decode_delta(data)
            buffer = self._blocks[event.index]
        except (ValueError, KeyError):
            return False
        kind, delta = type(buffer.part), event.delta
        if kind is Text and (text := delta.text):
            buffer.fragments.append(text)
            self.events.append(TextDelta(buffer.index, text))
        elif kind in DELTA_FORMATS and DELTA_FORMATS[kind][0] == delta.type:
            self.append_delta(buffer, delta.thinking or delta.partial_json)
        else:
            return False
        return True

    def _read_event(self, event: Json, name: str) -> None:
        kind = event.setdefault("type", name)
        if kind == "message_start":
            self._read_message_start(pop_field(event, "message", dict))
        elif kind == "content_block_start":
            self._open_block(
                pop_field(event, "index", int, 0), pop_field(event, "content_block", dict)
            )
        elif kind == "content_block_delta":
            self._read_delta(event)
        elif kind == "content_block_stop":
            index = pop_field(event, "index", int, 0)
            if event.get("incomplete") and (buffer := self._blocks.get(index)):
                self.withdraw_part(buffer)
                self.relay_event(event, buffer)
            self._end_block(index)
        elif kind == "message_delta":
            delta = pop_field(event, "delta", dict, {})
            if parse_stop_reason(self._body.get("stop_reason")) not in (None, "end", "calls"):
                delta.pop("stop_reason", None)  # A later reason must not validate a truncated call.
            self._body |= delta if not self._body.get("stop_reason") else drop_empty_fields(delta)
            # The counts are cumulative, and some may be omitted.
            self._update_usage(drop_empty_fields(pop_field(event, "usage", dict, {})))
            self._body |= {key: value for key, value in event.items() if key != "type"}
        elif kind == "message_stop":
            self._body |= {key: value for key, value in event.items() if key != "type"}
            self.done = True
        elif kind != "ping":
            self.relay_event(event)

    def _read_message_start(self, message: Json) -> None:
        if self.buffers:
            raise ValueError("a second message began inside the first")
        self.reply.id, self.reply.model = (
            pop_identifier(message, "id"),
            pop_identifier(message, "model"),
        )
        blocks = pop_objects(message, "content")
        self._update_usage(pop_field(message, "usage", dict, {}))
        self._body |= {key: x for key, x in message.items() if key not in ("type", "role")}
        for block in blocks:
            self.end_part(self._start_block(read_reply_block(block)))

    def _update_usage(self, usage: Json) -> None:
        # Proxies send zero input counts in the last event, after real ones in the first.
        if self.reply.usage and not any(usage.get(name) for name in _INPUT_TOKEN_FIELDS):
            usage = {name: x for name, x in usage.items() if name not in _INPUT_TOKEN_FIELDS}
        if usage:
            self._body["usage"] = self._body.get("usage", {}) | usage
            self.reply.usage = read_usage(self._body["usage"])

    def _open_block(self, index: int, block: Json) -> None:
        if block.get("type") == "text":
            block.setdefault("text", "")
        part, before = read_reply_block(block), self._blocks.get(index)
        if not (before and isinstance(part, Call) and part == before.part and not before.fragments):
            self._end_block(index)
            self._blocks[index] = self._start_block(part)
            self._reasoning_parts[index] = part if isinstance(part, Reasoning) else None

    def _start_block(self, part: Part) -> PartBuffer:
        if is_fallback_marker(part):
            refused, self._current_model_buffers = self._current_model_buffers, []
            for buffer, is_retained in zip(
                refused, compute_retention_mask([x.part for x in refused]), strict=True
            ):
                if not is_retained:
                    self.withdraw_part(buffer)
            fallback = (part.extra or {}).get("to") or {}
            self.reply.model = pop_identifier(dict(fallback), "model") or self.reply.model
        self._current_model_buffers.append(buffer := self.start_part(part))
        return buffer

    def _read_delta(self, event: Json) -> None:
        index, delta = pop_field(event, "index", int, 0), pop_field(event, "delta", dict)
        kind = delta.get("type")
        if kind == "signature_delta" and (reasoning := self._reasoning_parts.get(index)):
            # The signature may arrive after its block has closed.
            reasoning.extra = {
                **(reasoning.extra or {}),
                "signature": pop_field(delta, "signature", str),
            }
            return
        index = self._resolve_block_index(index, kind)
        buffer = self._blocks[index]
        part = buffer.part
        if isinstance(part, Opaque):
            if kind == "input_json_delta":
                buffer.fragments.append(pop_field(dict(delta), "partial_json", str))
            else:
                fields = {key: value for key, value in delta.items() if key != "type"}
                self._unknown_deltas.setdefault(index, []).append(fields)
        elif kind == "citations_delta" and isinstance(part, Text):
            citation, extra = pop_field(delta, "citation", dict), part.extra or {}
            part.citations += read_citations([citation])
            part.extra = {**extra, "citations": [*extra.get("citations", ()), citation]}
            return
        elif type(part) in DELTA_FORMATS and kind == DELTA_FORMATS[type(part)][0]:
            field = DELTA_FORMATS[type(part)][1]
            self.append_delta(buffer, pop_field(delta, field, str, ""))
            if len(delta) == 1 and len(event) == 1:
                return
            delta[field] = ""
        self.relay_event({**event, "delta": delta}, buffer)

    def _resolve_block_index(self, index: int, kind: Any) -> int:
        """Return the index of the block for a delta of type `kind`, opening it if necessary."""
        if (buffer := self._blocks.get(index)) and _is_mismatched_delta(kind, buffer):
            if kind == "input_json_delta" or (type(buffer.part) is Call and not buffer.fragments):
                raise ValueError("a delta arrived for a block of another kind")
            index = ~index  # Its text goes to a separate block.
        if index not in self._blocks:
            if kind not in ("text_delta", "thinking_delta"):
                raise ValueError("a delta arrived for a block that is not open")
            self._open_block(index, {"type": kind.removesuffix("_delta")})
        return index

    def _end_block(self, index: int) -> None:
        if buffer := self._blocks.pop(index, None):
            if isinstance(part := buffer.part, Opaque):
                part.extra = merge_deltas([part.extra, *self._unknown_deltas.pop(index, ())])
                if not buffer.withdrawn and (text := "".join(buffer.fragments)):
                    part.extra["input"] = json_util.decode_json(text)
            self.end_part(buffer)

    def _handle_done_marker(self) -> None:
        self.done = bool(self._body.get("stop_reason"))

    def _finalize_stream(self) -> bool:
        read_outcome(self._body, self.reply)
        empty_parts = [x.part for x in self._blocks.values() if not x.fragments]
        for index in list(self._blocks):
            self._end_block(index)
        if self._body.get("stop_reason"):
            return self.done
        # A proxy may end a broken stream normally, so with no stop reason, require complete calls.
        parts = [buffer.part for buffer in self.buffers if not buffer.withdrawn]
        if any(type(x) is Call and self.client.has_parameters(x.name) for x in empty_parts):
            return False
        return self.done and bool(parts) and not has_invalid_call(parts)


def _is_mismatched_delta(kind: object, buffer: PartBuffer) -> bool:
    expected = DELTA_FORMATS.get(type(buffer.part))
    return (
        expected is not None
        and kind != expected[0]
        and any(kind == x for x, _ in DELTA_FORMATS.values())
    )
