"""Parsing of server-sent events, including providers' deviations from the format."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod

from toolwire.conversation import Json
from toolwire.dialects.errors import create_typed_error, decode_error, is_error
from toolwire.dialects.fields import decode_object

MAX_EVENT_BYTES = 64 << 20

_BARE_ERROR = re.compile(rb'error:|\{"error": ?[{"]')
_KEEP_ALIVE = re.compile(rb"(event: *)?(:.*|null|ping|keep.?alive|heartbeat) *", re.IGNORECASE)
_HIGH_SURROGATE = re.compile(rb'(?<!\\)(?:\\\\)*(\\ud[89ab]\w\w)"', re.IGNORECASE)
_LOW_SURROGATE = re.compile(rb'"(?=\\ud[c-f])', re.IGNORECASE)


class EventReader(ABC):
    """Dispatches each event to `_read_fast_path` or `_read_event`, and raises error events."""

    def __init__(self) -> None:
        self.done = False
        """Whether the dialect's terminal event has been received."""
        self._line = bytearray()
        self._after_cr = False
        self._event_line = b""
        self._data: bytearray | None = None
        self._pending_surrogate = b""
        self._non_event_lines = bytearray()
        """Lines that do not belong to an event."""

    def _read_bytes(self, data: bytes) -> None:
        self._read_lines(self._split_complete_lines(data))

    def _get_terminator(self) -> bytes:
        """Return the terminator for an unterminated last event. A truncated event is discarded."""
        if self._line.startswith(b"data:") and not self._line.rstrip().endswith((b"}", b"]")):
            self._line.clear()
        return b"\n\n"

    def _split_complete_lines(self, data: bytes) -> list[bytes]:
        if self._after_cr and data:
            self._after_cr, data = False, data.removeprefix(b"\n")
        lines = data.splitlines()
        last = data[-1:]
        self._after_cr |= last == b"\r"
        rest = lines.pop() if last not in b"\r\n" else b""
        if self._line and lines:
            lines[0] = bytes(self._line) + lines[0]
            self._line.clear()
        if rest:
            self._line += rest
            if len(self._line) > MAX_EVENT_BYTES:
                raise ValueError("an event exceeds 64 MB")
        return lines

    def _read_lines(self, lines: list[bytes]) -> None:
        read_fast_path = self._read_fast_path
        for line in lines:
            if not line:
                if self._data is not None:
                    data, self._data = bytes(self._data), None
                    self._dispatch_event(decode_object(self._rejoin_surrogates(data)))
                self._event_line = b""
            elif self.done:
                return
            elif len(data := line.removeprefix(b"data:")) < len(line):
                if self._data is not None:
                    self._append_line(self._data, data)
                elif not read_fast_path(data):
                    self._read_data(data.strip())
            elif line.startswith(b"event:"):
                self._event_line = line
            elif line.startswith(b"\xef\xbb\xbf"):
                self._read_lines([line.lstrip(b"\xef\xbb\xbf")])
            elif _BARE_ERROR.match(line):
                raise decode_error(None, {}, line.removeprefix(b"error:"))
            elif not line.startswith(b":"):
                self._append_line(self._non_event_lines, line)

    def _append_line(self, lines: bytearray, line: bytes) -> None:
        lines += b"\n" + line
        if len(lines) > MAX_EVENT_BYTES:
            raise ValueError("an event exceeds 64 MB")

    def _read_data(self, data: bytes) -> None:
        """Dispatch a complete data line immediately, because some servers omit the blank line."""
        if data == b"[DONE]":
            self._handle_done_marker()
        elif data:
            try:
                event = decode_object(self._rejoin_surrogates(data))
            except ValueError:
                if self._event_line[6:].strip() == b"error" and not data.startswith(b"{"):
                    raise create_typed_error(data.decode(errors="replace")) from None
                if data.startswith(b"{") or not any(
                    map(_KEEP_ALIVE.fullmatch, (self._event_line, data))
                ):
                    self._data = bytearray(data)
            else:
                self._dispatch_event(event)

    def _rejoin_surrogates(self, data: bytes) -> bytes:
        """Rejoin a surrogate pair that the server split across two events."""
        if b"\\ud" not in data and b"\\uD" not in data:
            return data
        surrogate, self._pending_surrogate = self._pending_surrogate, b""
        if surrogate:
            data = _LOW_SURROGATE.sub(lambda quote: quote[0] + surrogate, data, count=1)
        if match := _HIGH_SURROGATE.search(data):
            self._pending_surrogate = match[1]
            return data[: match.start(1)] + data[match.end(1) :]
        return data

    def _dispatch_event(self, event: Json) -> None:
        name = self._event_line[6:].strip().decode(errors="replace")
        if name == "error" or is_error(event):
            raise create_typed_error(event)
        self._read_event(event, name)

    def _handle_done_marker(self) -> None:  # noqa: B027
        """Handle `[DONE]`, which proxies also append to streams in dialects other than Chat."""

    @abstractmethod
    def _read_fast_path(self, data: bytes) -> bool:
        """Decode a plain delta with a typed decoder. Return False for any other event."""

    @abstractmethod
    def _read_event(self, event: Json, name: str) -> None: ...
