"""Decoding of a Chat stream into events."""

from __future__ import annotations

from typing import Literal

import msgspec
from msgspec import Raw

from toolwire.conversation import Json, Part, Reasoning, Text, TextDelta, Usage
from toolwire.dialects.chat import decoder
from toolwire.dialects.chat.decoder import THINK_END, THINK_START
from toolwire.dialects.chat.fragments import CallAssembler
from toolwire.dialects.chat.reasoning import BLOCK_TEXT_KEYS, join_blocks
from toolwire.dialects.client.stream_decoder import (
    BaseStreamDecoder,
    DecodingContext,
    PartBuffer,
    merge_deltas,
)
from toolwire.dialects.fields import drop_empty_fields, pop_field, pop_identifier, pop_objects

_IGNORED = Raw()
_MAX_TAG_PREFIX_LENGTH = 1000


class _FastPathStruct(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    """A fast path struct. A chunk with any other field is decoded by the general path."""


class _Function(_FastPathStruct):
    arguments: str


class _Fragment(_FastPathStruct):
    index: int
    function: _Function


class _Delta(_FastPathStruct):
    content: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    tool_calls: tuple[_Fragment] | None = None
    role: Raw = _IGNORED
    refusal: None = None


class _Choice(_FastPathStruct):
    delta: _Delta
    index: Literal[0] = 0
    finish_reason: None = None
    native_finish_reason: None = None
    logprobs: None = None
    token_ids: None = None


class _Chunk(_FastPathStruct):
    choices: tuple[_Choice]
    id: Raw = _IGNORED
    object: Raw = _IGNORED
    created: Raw = _IGNORED
    model: Raw = _IGNORED
    service_tier: Raw = _IGNORED
    system_fingerprint: Raw = _IGNORED
    provider: Raw = _IGNORED
    obfuscation: Raw = _IGNORED
    usage: None = None


_decode_chunk = msgspec.json.Decoder(_Chunk).decode
_CHOICE_FIELDS = ("index", "finish_reason", "native_finish_reason", "message")


class StreamDecoder(BaseStreamDecoder):
    """Decodes Chat completion chunks."""

    def __init__(self, client: DecodingContext) -> None:
        super().__init__(client)
        self._calls = CallAssembler(self)
        self._open_buffer: PartBuffer | None = None
        """The open text or reasoning part."""
        self._text_buffer: PartBuffer | None = None
        """The open part, if it is plain text."""
        self._think_state: Literal["maybe", "inside", "after", "no"] = "maybe"
        """The parser state for a leading <think> block."""
        if client.is_relaying:
            self._think_state = "no"
        self._tag_prefix = ""
        self._body: Json = {}
        self._choice: Json = {}
        self._separate_answers: dict[int, bool] = {}
        self._unknown_deltas: list[Json] = []
        self._blocks: dict[str, list[Json]] = {}
        """The fragments of the signed blocks of the open reasoning."""
        self._finished = self._has_calls_after_finish = False
        self.reply.extra = self._body

    def _read_fast_path(self, data: bytes) -> bool:
        try:
            delta = _decode_chunk(data).choices[0].delta
        except ValueError:
            return False
        text, reasoning_text = delta.content, delta.reasoning_content or delta.reasoning
        if text:
            if reasoning_text or delta.tool_calls or not self.buffers:
                return False
            if buffer := self._text_buffer:
                buffer.fragments.append(text)
                self.events.append(TextDelta(buffer.index, text))
            else:
                self._add_content(text)
        elif reasoning_text:
            if (
                not (buffer := self._open_buffer)
                or type(buffer.part) is not Reasoning
                or delta.tool_calls
            ):
                return False
            self.append_delta(buffer, reasoning_text)
        else:
            buffer = (
                self._calls.get_open_buffer(delta.tool_calls[0].index) if delta.tool_calls else None
            )
            if not buffer or not delta.tool_calls or self._finished:
                return False
            self.append_delta(buffer, delta.tool_calls[0].function.arguments)
        return True

    def _read_event(self, event: Json, name: str) -> None:
        reply = self.reply
        reply_id, model = pop_identifier(event, "id"), pop_identifier(event, "model")
        reply.id, reply.model = reply.id or reply_id, reply.model or model
        choices = pop_objects(event, "choices")
        usage = event.pop("usage", None) or (choices and choices[0].pop("usage", None))
        if isinstance(groq := event.get("x_groq"), dict):
            usage = usage or groq.get("usage")
        # Some servers put zeros on every chunk that has no real count.
        if (parsed_usage := decoder.read_usage(usage)) and (
            parsed_usage != Usage() or not reply.usage
        ):
            reply.usage, self._body["usage"] = parsed_usage, usage
        for ignored in ("object", "obfuscation"):
            event.pop(ignored, None)
        changed_fields = {
            key: x for key, x in drop_empty_fields(event).items() if self._body.get(key) != x
        }
        self._body |= changed_fields
        changed_fields.pop("created", None)
        unhandled = changed_fields if self.buffers else {}
        for choice in choices:
            is_separate = choice.get("index") and self._is_separate_answer(choice)
            remaining = choice if is_separate else self._read_choice(choice)
            if remaining:
                unhandled.setdefault("choices", []).append(remaining)
        if unhandled:
            self.relay_event(unhandled)

    def _is_separate_answer(self, choice: Json) -> bool:
        """Return whether `choice` is a separate answer. Some servers use one choice per call."""
        delta = choice.get("delta") or {}
        is_separate = self.client.has_multiple_choices or bool(
            delta.get("role") or delta.get("content")
        )
        return self._separate_answers.setdefault(choice["index"], is_separate)

    def _read_choice(self, choice: Json) -> Json | None:
        """Decode `choice`, and return its unrecognized fields, if any."""
        stop = decoder.read_finish_reason(choice)
        delta = pop_field(choice, "delta", dict, {})
        if stop and (final_message := pop_field(choice, "message", dict, {})):
            # Some servers send the calls, or all content, only in a final complete message.
            if not self.buffers and not any(delta.values()):
                delta = final_message
            elif not self._calls and not delta.get("tool_calls"):
                delta["tool_calls"] = final_message.get("tool_calls")
        self._read_delta(delta)
        if stop:
            self._finished, self._has_calls_after_finish = True, False
            if self.reply.stop in ("end", "calls"):
                self.reply.stop = stop
                self._choice |= {key: choice[key] for key in _CHOICE_FIELDS[1:3] if key in choice}
        return self._collect_unknown_fields(choice, delta)

    def _read_delta(self, delta: Json) -> None:
        """Pop and apply the reasoning, content, refusal and calls of `delta`."""
        if reasoning := decoder.pop_reasoning(delta):
            self._add_reasoning(reasoning)
        content = delta.pop("content", None)
        if type(content) is str:
            self._add_content(content)
        else:
            for part in decoder.read_content_list(content):
                self._add_part(part)
        if refusal := decoder.pop_refusal(delta):
            self._add_part(refusal)
            self.reply.stop = "refusal"
        for fragment in decoder.pop_calls(delta):
            self._flush_tag_prefix()
            self._close_open_part()
            self._calls.add_fragment(fragment)
            self._has_calls_after_finish = self._finished

    def _collect_unknown_fields(self, choice: Json, delta: Json) -> Json | None:
        delta = {key: x for key, x in delta.items() if x and key not in ("role", "index")}
        remaining = {key: x for key, x in choice.items() if x and key not in _CHOICE_FIELDS}
        if delta:
            self._unknown_deltas.append(delta)
        return (
            {"index": 0, "delta": delta, "finish_reason": None, **remaining}
            if delta or remaining
            else None
        )

    def _add_content(self, text: str) -> None:
        if self._think_state == "no":
            self._add_part(Text(text))
            return
        text, self._tag_prefix = self._tag_prefix + text, ""
        if self._think_state == "maybe":
            if text.lstrip().startswith(THINK_START):
                self._think_state, text = "inside", text.lstrip().removeprefix(THINK_START)
            elif THINK_START.startswith(text.lstrip()) and len(text) < _MAX_TAG_PREFIX_LENGTH:
                self._tag_prefix = text
                return
        if self._think_state == "inside":
            reasoning_text, closed, text = text.partition(THINK_END)
            tag_index = reasoning_text.rfind("<")
            if not closed and tag_index >= 0 and THINK_END.startswith(reasoning_text[tag_index:]):
                reasoning_text, self._tag_prefix = (
                    reasoning_text[:tag_index],
                    reasoning_text[tag_index:],
                )
            self._add_part(Reasoning(reasoning_text, {"fields": [THINK_START]}))
            if not closed:
                return
            self._think_state = "after"
        if self._think_state == "after":
            text = text.lstrip()
        if text:
            self._think_state = "no"
            self._add_part(Text(text))

    def _flush_tag_prefix(self) -> None:
        """Emit text that was buffered as a possible tag prefix."""
        text, self._tag_prefix = self._tag_prefix, ""
        if text:
            is_inside = self._think_state == "inside"
            self._add_part(Reasoning(text, {"fields": [THINK_START]}) if is_inside else Text(text))
            self._think_state = "inside" if is_inside else "no"

    def _add_reasoning(self, part: Reasoning) -> None:
        # An empty field at the start of the reply is kept, because DeepSeek requires it back.
        if part.text or len(part.extra or ()) > 1 or not self.buffers:
            self._add_part(part)

    def _add_part(self, part: Part) -> None:
        if isinstance(part, Text) and not part.text:
            return
        buffer, extra = self._open_buffer, part.extra or {}
        block_fields = [
            field for field in BLOCK_TEXT_KEYS if field in extra and isinstance(part, Reasoning)
        ]
        blocks = {field: pop_objects(extra, field) for field in block_fields}
        if buffer and isinstance(part, Reasoning) and isinstance(buffer.part, Reasoning):
            before = buffer.part.extra or {}
            fields = list(dict.fromkeys(before["fields"] + extra["fields"]))
            buffer.part.extra = {**before, **extra, "fields": fields}
            self.append_delta(buffer, part.text)
        elif buffer and isinstance(part, Text) and buffer.part.extra == part.extra:
            self.append_delta(buffer, part.text)
        else:
            self._close_open_part()
            self._calls.flush_last_call()
            self._open_buffer = self.start_part(part)
            if isinstance(part, Text) and not part.extra and self._think_state == "no":
                self._text_buffer = self._open_buffer
        for field, fragments in blocks.items():
            self._blocks.setdefault(field, []).extend(fragments)

    def _close_open_part(self) -> None:
        if buffer := self._open_buffer:
            if self._blocks:
                joined = {field: join_blocks(field, x) for field, x in self._blocks.items()}
                buffer.part.extra, self._blocks = (buffer.part.extra or {}) | joined, {}
            self.end_part(buffer)
            self._open_buffer = self._text_buffer = None

    def _handle_done_marker(self) -> None:
        self.done = True

    def _finalize_stream(self) -> bool:
        self._flush_tag_prefix()
        self._calls.finish_calls()
        # Some providers never give a finish reason, and some never send [DONE].
        if not self._finished and not (self.done and (self.buffers or self.reply.usage)):
            return False
        if not self._finished and any(self._separate_answers.values()):
            return False
        if (
            self._has_calls_after_finish or not self._finished
        ) and not self._calls.are_calls_complete():
            return False
        if self._has_calls_after_finish and not self.done:
            return False
        parts = [buffer.part for buffer in self.buffers]
        self.reply.message.extra = merge_deltas(self._unknown_deltas) or None
        decoder.attach_citations(parts, self.reply.message.extra, self._body)
        for buffer, part in zip(self.buffers, parts, strict=True):
            buffer.part = part
        self._body["choices"] = [self._choice]
        self._close_open_part()
        return True
