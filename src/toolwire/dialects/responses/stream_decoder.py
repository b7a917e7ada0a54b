"""Decoding of a Responses stream into events."""

from __future__ import annotations

from copy import copy
from typing import Literal

import msgspec

from toolwire.conversation import Call, Json, Part, Reasoning, Text, TextDelta
from toolwire.dialects.client.stream_decoder import BaseStreamDecoder, DecodingContext, PartBuffer
from toolwire.dialects.events import get_streamed_text
from toolwire.dialects.fields import drop_empty_fields, pop_field, pop_identifier, pop_objects
from toolwire.dialects.responses.decoder import read_outcome, read_output, read_text
from toolwire.dialects.responses.items import (
    CALL_TYPE,
    ItemIds,
    OutputItem,
    OutputItemIndex,
    get_item_ids,
)

_IGNORED = msgspec.Raw()


class _TextEvent(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    type: Literal[
        "response.output_text.delta",
        "response.function_call_arguments.delta",
        "response.reasoning_summary_text.delta",
        "response.reasoning_text.delta",
    ]
    delta: str
    output_index: int | None = None
    item_id: str | None = None
    content_index: int = 0
    summary_index: int = 0
    logprobs: tuple[()] = ()
    sequence_number: msgspec.Raw = _IGNORED
    obfuscation: msgspec.Raw = _IGNORED


_decode_text = msgspec.json.Decoder(_TextEvent).decode

_TERMINAL_EVENTS = ("completed", "incomplete", "failed", "done")
# These events duplicate `output_item.done`, and are regenerated from it.
_REDUNDANT_EVENT_PREFIXES = ("content_part.", "output_text.", "refusal.")


class StreamDecoder(BaseStreamDecoder):
    """Decodes Responses stream events."""

    def __init__(self, client: DecodingContext) -> None:
        super().__init__(client)
        self._items = OutputItemIndex()
        self._delta_key: tuple[object, ...] = ()
        """The type and location of the latest delta, which the next deltas probably share."""
        self._delta_buffer: PartBuffer

    def _read_fast_path(self, data: bytes) -> bool:
        try:
            event = _decode_text(data)
        except ValueError:
            return False
        if (event.type, event.item_id, event.output_index, event.content_index) != self._delta_key:
            return False
        buffer = self._delta_buffer
        if type(buffer.part) is Text and (text := event.delta):
            buffer.fragments.append(text)
            self.events.append(TextDelta(buffer.index, text))
        else:
            self.append_delta(buffer, event.delta)
        return True

    def _read_event(self, event: Json, name: str) -> None:
        kind = str(event.setdefault("type", name)).removeprefix("response.")
        index, ids = event.get("output_index"), get_item_ids(event, "item_id")
        self._delta_key = ()
        if kind in ("created", "in_progress", "queued"):
            body = self.reply.extra = (self.reply.extra or {}) | pop_field(event, "response", dict)
            self.reply.id, self.reply.model = (
                pop_identifier(body, "id"),
                pop_identifier(body, "model"),
            )
        elif kind in _TERMINAL_EVENTS:
            self._read_final_response(kind, pop_field(event, "response", dict))
        elif kind == "output_item.added":
            self._open_item(index, pop_field(event, "item", dict))
        elif kind == "output_item.done":
            self._read_item_done(index, _read_completed_item(pop_field(event, "item", dict)))
        elif kind in ("output_text.delta", "refusal.delta"):
            self._read_text(event, self._items.find_item("message", index, ids))
        elif kind.startswith("function_call_arguments."):
            item = self._items.find_item(CALL_TYPE, index, ids)
            if item and (buffer := item.first_buffer):
                if kind.endswith(".delta"):
                    self._read_delta(event, buffer)
                elif kind.endswith(".done") and not (buffer.fragments or buffer.ended):
                    self.append_delta(buffer, pop_identifier(event, "arguments") or "{}")
            elif item and kind.endswith(".delta"):
                item.early_fragments.append(pop_field(event, "delta", str))
        elif not kind.startswith(_REDUNDANT_EVENT_PREFIXES):
            self._read_other_event(event, kind, index, ids)

    def _read_text(self, event: Json, item: OutputItem | None) -> None:
        ids = get_item_ids(event, "item_id")
        if item is None or (item.closed and ids[0] not in ("", item.ids[0])):
            item = self._items.add_item(OutputItem("message", ids), event.get("output_index"))
        if (location := event.get("content_index", 0)) not in item.buffers:
            empty = {"type": "refusal"} if "refusal" in event["type"] else {"text": ""}
            item.buffers[location] = self.start_part(read_text(empty, item.fields))
        self._read_delta(event, item.buffers[location])

    def _read_other_event(self, event: Json, kind: str, index: object, ids: ItemIds) -> None:
        if index is None and not any(ids) and not kind.startswith("reasoning"):
            self.relay_event(event)
            return
        item = self._items.find_item(
            "reasoning" if kind.startswith("reasoning") else "", index, ids
        )
        if not item or not (buffer := item.first_buffer):
            return
        self.relay_event(event, buffer)
        if isinstance(buffer.part, Reasoning) and not buffer.ended:
            if kind in ("reasoning_summary_text.delta", "reasoning_text.delta"):
                self.append_delta(buffer, pop_field(dict(event), "delta", str))
                if not self.client.is_relaying:
                    self._enable_fast_path(event, buffer)
            elif kind == "reasoning_summary_part.added" and event.get("summary_index"):
                self.append_delta(buffer, "\n\n")

    def _read_delta(self, event: Json, buffer: PartBuffer) -> None:
        self.append_delta(buffer, pop_field(event, "delta", str))
        if drop_empty_fields(event).keys() - (set(_TextEvent.__struct_fields__) - {"logprobs"}):
            self.relay_event(event | {"delta": ""}, buffer)
        if not buffer.ended:
            self._enable_fast_path(event, buffer)

    def _enable_fast_path(self, event: Json, buffer: PartBuffer) -> None:
        location = map(event.get, ("type", "item_id", "output_index"))
        self._delta_key, self._delta_buffer = (*location, event.get("content_index", 0)), buffer

    def _open_item(self, index: object, source: Json) -> None:
        item = _create_item(source)
        indexed = self._items.find_by_index(item.kind, index)
        if indexed and not indexed.closed and indexed.ids == item.ids and item.kind == "message":
            return
        self._items.add_item(item, index)
        if item.kind == "message":
            item.fields = {k: x for k, x in source.items() if k not in ("content", "role")}
        elif item.kind != CALL_TYPE or source.get("name"):  # The name may arrive at the end.
            item.buffers[0] = self.start_part(read_output(source)[0])

    def _read_item_done(self, index: object, completed: OutputItem) -> None:
        item = self._items.match_completed(completed, index) or self._items.add_item(
            OutputItem(completed.kind, completed.ids), index
        )
        if not item.closed:
            self._close_item(item, completed)

    def _close_item(self, item: OutputItem, completed: OutputItem) -> None:
        item.ids, item.parts, item.closed = completed.ids, completed.parts, True
        if (
            item.early_fragments
            and isinstance(call := completed.parts[0], Call)
            and call.arguments == "{}"
        ):
            call.arguments = "".join(item.early_fragments)
        streamed = list(item.buffers.items())
        for position, part in enumerate(completed.parts):
            location, buffer = streamed[position] if position < len(streamed) else (object(), None)
            if buffer is None or type(buffer.part) is not type(part):
                buffer = item.buffers[location] = self.start_part(copy(part))
            else:
                self._update_buffer(buffer, copy(part))
            self.end_part(buffer)

    def _update_buffer(self, buffer: PartBuffer, part: Part) -> None:
        """Update `buffer` from the completed `part`, unless `part` omits the streamed text."""
        if isinstance(part, Call) and isinstance(buffer.part, Call):
            buffer.part.arguments, buffer.part.extra = part.arguments, part.extra
        else:
            buffer.part = part
        text, sent = get_streamed_text(part), "".join(buffer.fragments)
        if text.startswith(sent):
            self.append_delta(buffer, text[len(sent) :])
        elif text not in ("", "{}"):
            buffer.fragments = [text]

    def _read_final_response(self, status: str, body: Json) -> None:
        self._merge_final_items(list(map(_read_completed_item, pop_objects(body, "output"))))
        if status in ("incomplete", "failed") or not body.get("status"):
            body["status"] = "completed" if status == "done" else status
        self.reply.message.parts = [buffer.part for buffer in self.buffers]
        initial_body = {k: x for k, x in (self.reply.extra or {}).items() if k != "output"}
        read_outcome(
            {"id": self.reply.id, "model": self.reply.model} | initial_body | body, self.reply
        )
        self.done = True

    def _merge_final_items(self, final_items: list[OutputItem]) -> None:
        """Complete the streamed items from `final_items`, and add any that were not streamed."""
        pairs = self._items.match_final_items(final_items)
        streamed_text = "".join(
            item.get_content() for item in self._items if item.kind == "message"
        )
        for final in final_items:
            item = pairs.get(final) or OutputItem(final.kind, final.ids)
            if (
                final not in pairs
                and final.kind == "message"
                and streamed_text
                and final.get_content() in streamed_text
            ):
                continue
            if not item.closed or (item.kind == "message" and not item.buffers):
                self._close_item(item, final)
            elif item.kind == CALL_TYPE and item.get_content() == "{}" != final.get_content():
                raise ValueError("a call's arguments arrived after the call ended")
            elif item.kind == "reasoning" and item.first_buffer:
                _copy_encrypted_content(final.parts[0], item.first_buffer.part)

    def _finalize_stream(self) -> bool:
        return self.done and not (
            self.reply.stop == "end" and any(map(self._is_incomplete_call, self._items))
        )

    def _is_incomplete_call(self, item: OutputItem) -> bool:
        """Return whether `item` is a call whose name or arguments were never received."""
        if item.kind != CALL_TYPE or item.closed:
            return False
        if not (buffer := item.first_buffer):
            return True
        has_no_arguments = not buffer.fragments and get_streamed_text(buffer.part) == "{}"
        return has_no_arguments and self.client.has_parameters(item.name)


def _copy_encrypted_content(final: Part, streamed: Part) -> None:
    """Copy the encrypted reasoning, which some servers send only in the final response."""
    if streamed.extra is not None and (content := (final.extra or {}).get("encrypted_content")):
        streamed.extra.setdefault("encrypted_content", content)


def _create_item(source: Json) -> OutputItem:
    return OutputItem(source.get("type") or "message", get_item_ids(source, "id"))


def _read_completed_item(source: Json) -> OutputItem:
    item = _create_item(source)
    item.parts, item.closed = read_output(source), True
    return item
