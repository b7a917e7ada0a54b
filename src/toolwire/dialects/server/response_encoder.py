"""Conversion of a model's reply to the client's dialect, one part at a time.

In the reply's own dialect, every part is preserved. In another, the client receives text, calls
and reasoning text. The remainder is encoded as opaque state, which the next request returns.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from os import urandom
from typing import ClassVar

from msgspec.structs import replace

from toolwire.conversation import (
    Call,
    Dialect,
    Opaque,
    Origin,
    Part,
    Reasoning,
    Reply,
    Request,
    ServerCall,
    Text,
)
from toolwire.dialects.calls import ID_PATTERNS, generate_call_id
from toolwire.dialects.client.request_encoder import mask_provider
from toolwire.dialects.events import get_streamed_text
from toolwire.dialects.losses import Loss, Losses, list_significant_fields
from toolwire.dialects.server import opaque_state

OPAQUE_STATE_KEY = "sealed"
"""The key, in the `extra` of emitted reasoning, of the state that the client must return."""

_ID_PREFIXES = {"chat": "chatcmpl-", "messages": "msg_", "responses": "resp_"}
_REPLY_METADATA_FIELDS = ("stop_details", "stop_sequence", "container", "moderation")


class ResponseEncoder(ABC):
    """Selects and converts the parts of a reply that are visible to the client."""

    supports_all_stop_reasons: ClassVar[bool] = False
    """Whether the dialect can represent the "pause" and "invalid" stop reasons."""

    def __init__(self, request: Request, dialect: Dialect) -> None:
        self.request = request
        self.dialect = dialect
        self.losses = Losses()
        self.native = True
        """Whether the reply's extra fields are in the client's dialect."""
        self.id = self.model = ""
        self.emitted_parts: list[Part] = []
        """The complete parts that have been emitted."""
        self._origin = Origin(dialect)
        self._emits_reasoning = self._is_reasoning_enabled()
        self._hidden_parts: list[Reasoning | ServerCall | Opaque] = []
        self._states: list[opaque_state.OpaqueState] = []
        self._reasoning_fragments: list[str] | None = None
        """The text fragments of the open reasoning block, or None if none is open."""
        self._character_count = self._call_count = 0
        self._ids: set[str] | None = None
        self._current_part: Part = Text("")

    def begin_reply(self, head: Reply) -> None:
        """Set the origin, ID and model from the reply's metadata."""
        origin = head.message.origin
        if origin and origin.dialect != self.dialect:
            self.native = False
            self._origin = origin
        self.id = head.id or _ID_PREFIXES[self.dialect] + urandom(12).hex()
        self.model = self.request.model or head.model

    def start_part(self, part: Part) -> bool:
        """Start `part`, and return whether its deltas can be sent directly to the client."""
        if not self.native:
            if not isinstance(part, Text | Call):
                if self._reasoning_fragments is not None and isinstance(part, Reasoning):
                    self._flush_hidden_parts(None)
                return False
            self._flush_hidden_parts(part)
        self._current_part = part
        if isinstance(part, Call):
            part = self._current_part = Call(
                self._normalize_call_id(part.id), part.name, part.arguments, part.extra
            )
        self._open_part(replace(part, extra=None) if part.extra and not self.native else part)
        return True

    def append_reasoning(self, text: str) -> None:
        """Emit reasoning `text` from another dialect, if the client receives reasoning."""
        if text and self._emits_reasoning:
            if self._reasoning_fragments is None:
                self._reasoning_fragments = []
                self._open_part(Reasoning())
            self._reasoning_fragments.append(text)
            self._write_delta(text)

    def end_part(self, part: Part) -> None:
        """Emit the complete `part`, or hide it if the client's dialect cannot represent it."""
        current_part = self._current_part
        if isinstance(part, Call) and isinstance(current_part, Call) and part.id != current_part.id:
            part = replace(part, id=current_part.id)
        if not self.native:
            if isinstance(part, Text):
                self._character_count += len(part.text)
                if part.citations and any(not citation.url for citation in part.citations):
                    self.losses.add_loss(
                        "citations", "those with no URL were dropped from the reply"
                    )
                part = Text(
                    part.text, tuple(citation for citation in part.citations if citation.url)
                )
            elif isinstance(part, Call):
                if part.extra and list_significant_fields(part.extra) != list_significant_fields(
                    current_part.extra
                ):
                    self._states.append(self._create_state(part))
                self._call_count += 1
                part = Call(part.id, part.name, part.arguments)
            else:
                self._hide_part(part)
                return
        self._emit_part(part)

    def finish_reply(self, reply: Reply) -> None:
        """Emit the remaining opaque state, and record the losses of `reply`."""
        if self.native:
            return
        if self.request.tools or self._emits_reasoning:
            self._flush_hidden_parts(None, last=True)
        elif self._hidden_parts or self._states:
            unsent = [
                *self._hidden_parts,
                *(part for state in self._states for part in state.parts),
            ]
            if any(isinstance(part, Reasoning) and part.text for part in unsent):
                self.losses.add_loss("reasoning", "dropped from the reply, as it was not requested")
        for name in _REPLY_METADATA_FIELDS:
            if reply.extra and reply.extra.get(name):
                self.losses.add_loss(name, "dropped from the reply")
        if reply.message.extra:
            self.losses.add_dropped_fields(reply.message.extra | {"annotations": None}, "the reply")
        if reply.stop in ("pause", "invalid") and not self.supports_all_stop_reasons:
            self.losses.add_loss(reply.stop, "the client's dialect has no such stop reason")

    def _hide_part(self, part: Part) -> None:
        if not isinstance(part, Reasoning):
            self.losses.add_dropped_part(
                part, "not shown to the client, whose dialect has no such part"
            )
        if isinstance(part, Reasoning | ServerCall | Opaque):
            self._hidden_parts.append(part)

    def _create_state(self, next_part: Part | None) -> opaque_state.OpaqueState:
        origin = replace(
            self._origin, provider=self._origin.provider and mask_provider(self._origin.provider)
        )
        state = opaque_state.OpaqueState(
            origin, self._hidden_parts, self._character_count, self._call_count
        )
        self._hidden_parts = []
        if isinstance(next_part, Call):
            state.call_extra = next_part.extra or {}
        elif next_part:
            state.text_extra = next_part.extra
        return state

    def _flush_hidden_parts(self, next_part: Part | None, last: bool = False) -> None:
        """Emit the hidden parts as opaque state before `next_part`, or defer them."""
        is_call = isinstance(next_part, Call)
        if self._hidden_parts or (
            is_call and next_part and next_part.extra and list_significant_fields(next_part.extra)
        ):
            self._states.append(self._create_state(next_part))
        if self._reasoning_fragments is None:
            # A client that did not enable thinking expects the answer in the first block.
            if not self._states or not (is_call or last or self._emits_reasoning):
                return
            if not is_call and not any(map(_has_content, self._states)):
                return
            self._open_part(Reasoning())
            parts = [part for state in self._states for part in state.parts]
            self._reasoning_fragments = [part.text for part in parts if isinstance(part, Reasoning)]
            if text := "".join(self._reasoning_fragments):
                self._write_delta(text)
        self._emit_part(
            Reasoning(
                "".join(self._reasoning_fragments),
                {OPAQUE_STATE_KEY: opaque_state.pack_states(self._states)},
            )
        )
        self._reasoning_fragments, self._states = None, []

    def _normalize_call_id(self, call_id: str) -> str:
        if self._ids is None:
            self._ids = {
                x.id for turn in self.request.messages for x in turn.parts if type(x) is Call
            }
        wire_id = call_id
        if not call_id or call_id in self._ids:
            wire_id = generate_call_id(f"{self.id} {call_id}", self._ids)
        self._ids.add(wire_id)
        if not ID_PATTERNS[self.dialect].fullmatch(wire_id):
            wire_id = self._replace_invalid_id(wire_id, self._ids)
        if wire_id != call_id:
            self.losses.add_loss("call_id", "an invalid or repeated id was replaced")
        return wire_id

    def _replace_invalid_id(self, call_id: str, used_ids: set[str]) -> str:
        """Return the ID to send for a `call_id` that does not match the dialect's pattern."""
        return call_id if self.native else generate_call_id(call_id, used_ids)

    def _is_reasoning_enabled(self) -> bool:
        """Return whether the client receives reasoning text from another dialect."""
        return True

    def _emit_part(self, part: Part) -> None:
        self._close_part(part)
        self.emitted_parts.append(part)

    @abstractmethod
    def _open_part(self, part: Part) -> None: ...

    @abstractmethod
    def _write_delta(self, text: str) -> None: ...

    @abstractmethod
    def _close_part(self, part: Part) -> None: ...


def _has_content(state: opaque_state.OpaqueState) -> bool:
    return bool(state.call_extra) or any(
        get_streamed_text(part) or list_significant_fields(part.extra) for part in state.parts
    )


class BufferedEncoder(ResponseEncoder):
    """Converts a non-streaming reply. The result is in `emitted_parts`."""

    def __init__(
        self, reply: Reply, request: Request, dialect: Dialect, losses: list[Loss] | None
    ) -> None:
        super().__init__(request, dialect)
        self.begin_reply(reply)
        for part in reply.message.parts:
            if isinstance(part, Call) and not self.native and reply.stop in ("refusal", "invalid"):
                self.losses.add_loss("call", "dropped from a reply that was refused or invalid")
            elif self.native or not isinstance(part, Text) or part.text:
                if not self.start_part(part) and isinstance(part, Reasoning):
                    self.append_reasoning(part.text)
                self.end_part(part)
        self.finish_reply(reply)
        if losses is not None:
            losses += self.losses

    def _open_part(self, part: Part) -> None:
        pass

    def _write_delta(self, text: str) -> None:
        pass

    def _close_part(self, part: Part) -> None:
        pass
