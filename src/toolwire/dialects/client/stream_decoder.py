"""Assembly of stream events into parts and a reply, independent of chunk boundaries."""

from __future__ import annotations

from itertools import repeat
from typing import Any, Protocol

from toolwire._util.json import canonicalize_json
from toolwire.conversation import (
    ArgumentsDelta,
    Call,
    Event,
    Json,
    Message,
    Origin,
    Part,
    PartEnd,
    PartStart,
    Reasoning,
    Relayed,
    Reply,
    ServerCall,
    Text,
    TextDelta,
)
from toolwire.dialects.calls import ToolNameAliases, join_arguments, read_arguments
from toolwire.dialects.client.batch_decoder import MIN_BATCH_BYTES, find_delta_batch
from toolwire.dialects.events import (
    create_empty_part,
    create_reply_head,
    generate_part_events,
    get_delta_type,
    reply_to_events,
)
from toolwire.dialects.fields import DECODE_ERRORS
from toolwire.dialects.sse import EventReader
from toolwire.errors import BrokenReplyError, ProviderError

_UNASSIGNED_INDEX = -1
_ATOMIC_FIELDS = ("type", "id", "name", "format", "signature", "channel")


class DecodingContext(Protocol):
    """The members of `BaseClient` that a stream decoder uses."""

    origin: Origin
    names: ToolNameAliases
    key_aliases: dict[str, dict[str, str]]
    is_relaying: bool
    is_serving: bool
    has_multiple_choices: bool

    def decode_reply(self, body: bytes) -> Reply:
        """Decode a non-streaming response body."""

    def has_parameters(self, name: str) -> bool:
        """Return whether the tool `name` declares any parameter."""

    def create_decode_error(self, error: Exception) -> BrokenReplyError:
        """Return the `BrokenReplyError` for one of `DECODE_ERRORS`."""

    def register_call(self, call: Call, reply_id: str, calls_by_id: dict[str, Call]) -> bool:
        """Normalize `call`, and return False if it is a duplicate."""

    def finalize_reply(self, reply: Reply) -> Reply:
        """Set the origin of `reply`, and correct its stop reason."""


class PartBuffer:
    """The state of a part that is being streamed."""

    __slots__ = (
        "ended",
        "fragments",
        "index",
        "is_withheld",
        "part",
        "provider_id",
        "sent",
        "withdrawn",
    )

    def __init__(self, index: int, part: Part) -> None:
        self.index = index
        self.part = part
        self.provider_id = part.id if isinstance(part, Call) else ""
        self.fragments: list[str] = []
        self.ended = False
        self.is_withheld = isinstance(part, Call | ServerCall)
        """Whether deltas are withheld. Arguments that may need repair are not emitted yet."""
        self.sent = ""
        """The text that was emitted before deltas were withheld."""
        self.withdrawn = False
        """Whether the provider withdrew the part after its events, so the reply excludes it."""


class BaseStreamDecoder(EventReader):
    """The base of stream decoders, which call `start_part`, `append_delta` and `end_part`."""

    def __init__(self, client: DecodingContext) -> None:
        super().__init__()
        self.client = client
        self.reply = Reply(Message("assistant", [], client.origin))
        self.buffers: list[PartBuffer] = []
        self.events: list[Event] = []
        self._failure: ProviderError | None = None
        self._calls_by_id: dict[str, Call] = {}
        self._deferred_calls: list[PartBuffer] = []
        """Calls that are emitted only when complete, such as possible duplicates, and later ones.
        """

    def feed(self, data: bytes) -> list[Event]:
        """Return the events in `data`. An error that follows events is raised by the next call."""
        if self._failure:
            raise self._failure
        events = self.events = []
        try:
            if len(data) > MIN_BATCH_BYTES:
                data = self._read_batch(data)
            self._read_bytes(data)
        except ProviderError as error:
            self._failure = error
        except DECODE_ERRORS as error:
            self._failure = self.client.create_decode_error(error)
        if self._failure:
            self.done = True
            if not events:
                raise self._failure
        return events

    def close(self) -> list[Event]:
        """Return the remaining events, ending with the reply."""
        events = self.feed(self._get_terminator())
        if self._failure:
            raise self._failure
        if not self.buffers and not self.done and self._non_event_lines.lstrip().startswith(b"{"):
            # Some servers ignore `stream`, and some send a plain JSON error with status 200.
            return reply_to_events(self.client.decode_reply(bytes(self._non_event_lines)))
        try:
            if not self._finalize_stream():
                raise BrokenReplyError("The stream ended before the reply was complete")
            for buffer in self.buffers:
                self.end_part(buffer)
            if self._deferred_calls:
                self._emit_deferred_calls()
        except DECODE_ERRORS as error:
            raise self.client.create_decode_error(error) from error
        self.reply.message.parts = [buffer.part for buffer in self.buffers if not buffer.withdrawn]
        return [*events, self.client.finalize_reply(self.reply)]

    def _read_batch(self, data: bytes) -> bytes:
        """Decode a batch and return the remaining bytes. Its first event determines the type."""
        if (batch := find_delta_batch(data)) is None:
            return data
        self._read_bytes(batch.before)
        rest, count = data[len(batch.before) :], len(self.events)
        if self.done or not self._read_fast_path(batch.sample):
            return rest
        index = len(self.buffers) - 1
        if self.events[count:] != [TextDelta(index, batch.texts[0])]:
            return rest.partition(b"\n\n")[2]
        texts = list(filter(None, batch.texts[1:]))
        self.buffers[index].fragments += texts
        self.events += map(TextDelta, repeat(index), texts)
        return batch.after

    def start_part(self, part: Part) -> PartBuffer:
        """Start `part`. Its existing text becomes the first delta."""
        buffer = PartBuffer(len(self.buffers), part)
        if isinstance(part, Call):
            renamed = self.client.names.originals.get(part.name) in self.client.key_aliases
            if self._deferred_calls or renamed or not part.name or part.id in self._calls_by_id:
                buffer.index = _UNASSIGNED_INDEX
                self._deferred_calls.append(buffer)
                return buffer
            self.client.register_call(part, self.reply.id, self._calls_by_id)
        self.events.append(PartStart(buffer.index, create_empty_part(part), self._create_head()))
        self.buffers.append(buffer)
        if isinstance(part, Text | Reasoning):
            self.append_delta(buffer, part.text)
        return buffer

    def _create_head(self) -> Reply | None:
        return None if self.buffers else create_reply_head(self.reply)

    def append_delta(self, buffer: PartBuffer, text: str) -> None:
        """Append `text` to `buffer`, and emit a delta unless the buffer is withheld."""
        if buffer.ended and text.strip() and not _is_redundant_delta(buffer.part, text):
            raise ValueError("a delta arrived after its part ended")
        if buffer.ended or not text:
            return
        fragments = buffer.fragments
        if buffer.is_withheld:
            # Some providers open a call with "{}", and then send the real arguments.
            if not fragments or fragments == ["{}"]:
                if not (text := text.lstrip()):
                    return
                fragments.clear()
                buffer.is_withheld = (
                    text == "{}" or text[0] != "{" or buffer.index == _UNASSIGNED_INDEX
                )
        elif text[0] == "{" and isinstance(buffer.part, Call):
            is_cumulative = 0 < len(fragments) < len(text) and text.startswith("".join(fragments))
            if is_cumulative or (fragments and fragments[-1].endswith("}")):
                buffer.is_withheld, buffer.sent = True, "".join(fragments)
        fragments.append(text)
        if not buffer.is_withheld:
            self.events.append(get_delta_type(buffer.part)(buffer.index, text))

    def end_part(self, buffer: PartBuffer) -> None:
        """Complete the part in `buffer`, and emit any withheld text and its end event."""
        if buffer.ended:
            return
        buffer.ended, part = True, buffer.part
        if isinstance(part, Text | Reasoning):
            part.text = "".join(buffer.fragments)
        elif isinstance(part, Call | ServerCall):
            fragments, sent = buffer.fragments, buffer.sent
            text = join_arguments(fragments, sent) if buffer.is_withheld else "".join(fragments)
            part.arguments = read_arguments(part.arguments if text in ("", "{}") else text)
            if buffer.index == _UNASSIGNED_INDEX:
                return
            if buffer.is_withheld and (rest := part.arguments[len(sent) :]):
                self.events.append(ArgumentsDelta(buffer.index, rest))
        self.events.append(PartEnd(buffer.index, part))

    def withdraw_part(self, buffer: PartBuffer) -> None:
        """Exclude a part from the reply. A call that replaces it is not treated as a duplicate."""
        buffer.withdrawn = True
        if self._calls_by_id.get(buffer.provider_id) is buffer.part:
            self._calls_by_id[buffer.provider_id] = Call(buffer.provider_id, "")

    def _emit_deferred_calls(self) -> None:
        sent = [(call, call.arguments) for call in self._calls_by_id.values()]
        accepted = []
        for buffer in self._deferred_calls:
            self.end_part(buffer)
            assert isinstance(buffer.part, Call)
            if not buffer.withdrawn and self.client.register_call(
                buffer.part, self.reply.id, self._calls_by_id
            ):
                accepted.append(buffer)
        if self.client.is_serving and any(
            call.arguments != streamed_text for call, streamed_text in sent
        ):
            raise ValueError("a call's arguments arrived after the call ended")
        for buffer in accepted:
            self.events += generate_part_events(len(self.buffers), buffer.part, self._create_head())
            self.buffers.append(buffer)

    def relay_event(self, data: Json, buffer: PartBuffer | None = None) -> None:
        """Emit `data` unchanged if the client uses the same dialect."""
        if self.client.is_relaying:
            self.events.append(Relayed(buffer.index if buffer else None, data))

    def _finalize_stream(self) -> bool:
        """Finalize the reply, and return whether it is complete."""
        return self.done


def _is_redundant_delta(part: Part, text: str) -> bool:
    """Return whether `text` is a placeholder for, or a copy of, the arguments of a call."""
    return isinstance(part, Call) and (
        text == "{}" or canonicalize_json(text) == canonicalize_json(part.arguments)
    )


def merge_deltas(fragments: list[Json]) -> Json:
    """Merge deltas of unknown fields. Strings and lists concatenate; other values overwrite."""
    values_by_key: dict[str, list[Any]] = {}
    for fragment in fragments:
        for key, value in fragment.items():
            values_by_key.setdefault(key, []).append(value)
    result: Json = {}
    for key, values in values_by_key.items():
        non_empty = [value for value in values if value not in (None, "")] or values
        kinds = set(map(type, non_empty))
        if kinds == {str} and key not in _ATOMIC_FIELDS:
            result[key] = "".join(non_empty)
        elif kinds == {list}:
            result[key] = [item for value in non_empty for item in value]
        else:
            result[key] = merge_deltas(non_empty) if kinds == {dict} else non_empty[-1]
    return result
