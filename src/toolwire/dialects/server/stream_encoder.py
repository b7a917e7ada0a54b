"""Encoding of a client stream in a valid order, however the model's events are interleaved."""

from __future__ import annotations

import re
from abc import abstractmethod
from collections import deque

from toolwire._util import json as json_util
from toolwire.conversation import (
    ArgumentsDelta,
    Call,
    Dialect,
    Event,
    Json,
    Message,
    PartEnd,
    PartStart,
    Reasoning,
    ReasoningDelta,
    Relayed,
    Reply,
    Request,
    TextDelta,
)
from toolwire.dialects.events import create_empty_part, create_reply_head, get_streamed_text
from toolwire.dialects.server.response_encoder import ResponseEncoder
from toolwire.errors import BrokenReplyError, ToolwireError

_UNPRINTABLE = re.compile(r"[^!-~]")
_DELTAS = frozenset({TextDelta, ReasoningDelta, ArgumentsDelta})
_PartEvent = PartStart | TextDelta | ReasoningDelta | ArgumentsDelta | PartEnd | Relayed


class BaseStreamEncoder(ResponseEncoder):
    """Serializes interleaved parts. Each dialect appends its frames to `frames`."""

    def __init__(self, request: Request, dialect: Dialect) -> None:
        super().__init__(request, dialect)
        self.frames: list[bytes] = []
        self.template = b"%b"
        """The frame template for a delta of the open part, with a placeholder for its JSON text."""
        self._started = self._ended = False
        self._early_events: list[Json] = []
        self._queues: dict[int, deque[_PartEvent]] = {}
        self._part_order: deque[int] = deque()
        self._seen: set[int] = set()
        self._direct_index = -1
        """The index of the part whose deltas are sent directly."""
        self._reasoning_index = -1
        """The index of another dialect's reasoning, while it is the open part."""
        self._sent: list[str] = []

    def feed(self, events: list[Event]) -> bytes:
        """Return the frames for `events`. Consecutive deltas are coalesced."""
        if len(events) == 1:
            event = events[0]
            if type(event) is TextDelta and event.index == self._direct_index:
                self._sent.append(event.text)
                return self._encode_delta(event.text)
        if not self._started and events and isinstance(events[-1], Reply):
            self._start_stream(
                events[0].head if isinstance(events[0], PartStart) else None, events[-1]
            )
        flushed_count = len(self._sent)
        for event in events:
            if type(event) in _DELTAS and event.index == self._direct_index:  # type: ignore[union-attr]
                self._sent.append(event.text)  # type: ignore[union-attr]
            elif type(event) is ReasoningDelta and event.index == self._reasoning_index:
                self._sent.append(event.text)
            elif not self._ended:
                self._flush_deltas(flushed_count)
                self._handle_event(event)
                flushed_count = len(self._sent)
        self._flush_deltas(flushed_count)
        return self._drain_frames()

    def encode_failure(self, error: ToolwireError) -> bytes:
        """End the stream with an error event instead of the normal terminal event."""
        if not self._ended:
            self._ended, self._direct_index, self._reasoning_index = True, -1, -1
            self._write_error(error)
        return self._drain_frames()

    def _drain_frames(self) -> bytes:
        data = b"".join(self.frames)
        self.frames.clear()
        return data

    def _flush_deltas(self, flushed_count: int) -> None:
        if len(self._sent) > flushed_count:
            (self._write_delta if self._direct_index >= 0 else self.append_reasoning)(
                "".join(self._sent[flushed_count:])
            )

    def _start_stream(self, head: Reply | None, reply: Reply | None = None) -> None:
        head = head or create_reply_head(reply or Reply(Message("assistant", [])))
        self._started = True
        self.begin_reply(head)
        self._write_start(head)
        for data in self._early_events if self.native else ():
            self._write_relayed(data, inside_part=False)

    def _handle_event(self, event: Event) -> None:
        if isinstance(event, Reply):
            self._end_stream(event)
        elif event.index is None:
            assert isinstance(event, Relayed)
            if not self._started:
                self._early_events.append(event.data)
            elif self.native:
                self._write_relayed(event.data, inside_part=False)
        else:
            if not self._started:
                self._start_stream(event.head if isinstance(event, PartStart) else None)
            self._enqueue_event(event.index, event)

    def _enqueue_event(self, index: int, event: _PartEvent) -> None:
        if index not in self._seen and isinstance(event, PartStart | PartEnd):
            self._seen.add(index)
            self._part_order.append(index)
            self._queues[index] = deque()
            if isinstance(event, PartEnd):
                self._queues[index].append(PartStart(index, create_empty_part(event.part)))
        if index in self._queues:
            self._queues[index].append(event)
        while self._part_order and (queue := self._queues[self._part_order[0]]):
            self._encode_part_event(queue.popleft())

    def _encode_part_event(self, event: _PartEvent) -> None:
        if isinstance(event, PartStart):
            self._sent = []
            self._direct_index = event.index if self.start_part(event.part) else -1
            self._reasoning_index = event.index
        elif isinstance(event, Relayed):
            if self.native:
                self._write_relayed(event.data, inside_part=True)
        elif isinstance(event, PartEnd):
            text, sent = get_streamed_text(event.part), "".join(self._sent)
            if len(text) > len(sent) and text.startswith(sent):
                self._append_text(text[len(sent) :], isinstance(event.part, Reasoning))
            self._direct_index, self._reasoning_index, self._sent = -1, -1, []
            del self._queues[self._part_order.popleft()]
            self.end_part(event.part)
        else:
            self._append_text(event.text, isinstance(event, ReasoningDelta))

    def _append_text(self, text: str, is_reasoning: bool) -> None:
        self._sent.append(text)
        if self._direct_index >= 0:
            self._write_delta(text)
        elif is_reasoning:
            self.append_reasoning(text)

    def _end_stream(self, reply: Reply) -> None:
        for index, part in enumerate(reply.message.parts):
            if index not in self._seen or index in self._queues:
                self._enqueue_event(index, PartEnd(index, part))
        if error := self._find_reply_error(reply):
            self._write_error(error)
        else:
            self.finish_reply(reply)
            self._write_end(reply)
        self._ended, self._direct_index, self._reasoning_index = True, -1, -1

    def _find_reply_error(self, reply: Reply) -> BrokenReplyError | None:
        """Return the error that must end the stream instead of `reply`, if any."""
        # The calls have been sent, so only an error can stop the client from executing them.
        call_count = 0 if self.native else sum(isinstance(x, Call) for x in self.emitted_parts)
        if call_count and reply.stop == "invalid":
            return BrokenReplyError("The provider withdrew this reply as invalid")
        if call_count and call_count > len(reply.message.calls):
            return BrokenReplyError("The provider withdrew a call of this reply")
        return None

    def _write_delta(self, text: str) -> None:
        self.frames.append(self._encode_delta(text))

    def _encode_delta(self, text: str) -> bytes:
        return self.template % json_util.encode_json(text)

    def send_event(self, event: Json) -> None:
        """Append a frame whose event name is the `type` of `event`."""
        name = _UNPRINTABLE.sub("_", str(event.get("type"))).encode()
        self.frames.append(b"event: %b\ndata: %b\n\n" % (name, json_util.encode_json(event)))

    @abstractmethod
    def _write_start(self, head: Reply) -> None: ...

    @abstractmethod
    def _write_relayed(self, data: Json, inside_part: bool) -> None:
        """Forward an unrecognized event. `inside_part` is whether it belongs to the open part."""

    @abstractmethod
    def _write_end(self, reply: Reply) -> None: ...

    @abstractmethod
    def _write_error(self, error: ToolwireError) -> None: ...
