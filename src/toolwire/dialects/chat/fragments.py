"""Assignment of streamed fragments to calls, when IDs, indexes and names are unreliable."""

from __future__ import annotations

from toolwire._util import json as json_util
from toolwire.conversation import Call, Json, Opaque
from toolwire.dialects.calls import join_arguments, read_arguments
from toolwire.dialects.chat.decoder import get_arguments
from toolwire.dialects.client.stream_decoder import BaseStreamDecoder, PartBuffer, merge_deltas
from toolwire.dialects.fields import drop_empty_fields, pop_field, pop_identifier

# A completeness check parses all arguments so far, so the number of checks is limited.
_MAX_FAILED_CHECKS = 64
_MAX_TRAILING_FRAGMENTS = 8
"""The number of fragments that are searched for the closing brace."""


class _CallState:
    """One streamed call. Its part starts with the first arguments, when the name is complete."""

    def __init__(self, call_id: str) -> None:
        self.id = call_id
        self.name = ""
        self.extra: Json = {}
        self.buffer: PartBuffer | None = None
        self.early_fragments: list[str] = []
        """Argument fragments that were received before the name."""
        self.has_repeated_header = False
        self.is_possible_duplicate = False
        """Whether a call of the same name has its index or ID. If so, it requires arguments."""
        self._failed_check_count = 0

    @property
    def arguments(self) -> str:
        return join_arguments(self.buffer.fragments, self.buffer.sent) if self.buffer else ""

    @property
    def is_empty_duplicate(self) -> bool:
        return self.is_possible_duplicate and not self.buffer

    def is_complete(self) -> bool:
        fragments = self.buffer.fragments if self.buffer else ()
        last = next(
            filter(None, map(str.rstrip, reversed(fragments[-_MAX_TRAILING_FRAGMENTS:]))), ""
        )
        if not last.endswith("}") or self._failed_check_count > _MAX_FAILED_CHECKS:
            return False
        is_valid = json_util.is_json_object("".join(fragments))
        self._failed_check_count += not is_valid
        return is_valid


class CallAssembler:
    """Assembles calls from the `tool_calls` fragments of a stream."""

    def __init__(self, decoder: BaseStreamDecoder) -> None:
        self._decoder = decoder
        self._calls: list[_CallState] = []
        self._by_id: dict[str, _CallState] = {}
        self._by_index: dict[int | None, _CallState] = {}
        self._custom: dict[int | None, list[Json]] = {}

    def __bool__(self) -> bool:
        return bool(self._calls)

    def get_open_buffer(self, index: int | None) -> PartBuffer | None:
        """Return the buffer for an arguments-only fragment at `index`, if it is unambiguous."""
        call = self._by_index.get(index)
        return call.buffer if call and not call.has_repeated_header else None

    def add_fragment(self, fragment: Json) -> None:
        """Apply one `tool_calls` entry to an existing or new call."""
        index = fragment.pop("index", None)
        if "custom" in fragment and "function" not in fragment:
            self._custom.setdefault(index, []).append(fragment)
            return
        fragment.pop("type", None)
        call_id, function = (
            pop_identifier(fragment, "id"),
            pop_field(fragment, "function", dict, {}),
        )
        name, text = pop_identifier(function, "name"), get_arguments(function)
        if type(text) is not str:
            text = "" if text is None else read_arguments(text)
        if not (call_id or name or text or drop_empty_fields(fragment)):
            return
        call = self._resolve_call(call_id, index, name, text)
        if extra := drop_empty_fields(fragment):
            call.extra = call.extra | extra
            if call.buffer:
                call.buffer.part.extra = call.extra
        if text and not (call.name or call.buffer):
            call.early_fragments.append(text)
        elif text:
            self._decoder.append_delta(self._ensure_buffer(call), text)

    def _resolve_call(self, call_id: str, index: int | None, name: str, text: str) -> _CallState:
        """Find or open the call that a fragment belongs to, and update its name and ID."""
        call = self._find_call(call_id, index, name, text)
        if call is None or self._starts_new_call(call, call_id, name, text):
            name = name or (call.name if call else "")
            # A provider that sends IDs would send one for a new call, so this may be a duplicate.
            call = self._open_call(call_id or (call.id if call else ""), name, call)
        if not call.buffer:
            call.name = name if name.startswith(call.name) else call.name + name
            call.id = call.id or call_id
        elif name and not call_id and not text:
            call.has_repeated_header = True
        if call_id:
            self._by_id[call_id] = call
        self._by_index[index] = call
        return call

    def _find_call(
        self, call_id: str, index: int | None, name: str, text: str
    ) -> _CallState | None:
        indexed = self._by_index.get(index)
        if call_id and indexed and indexed.id == call_id:
            return indexed
        if call_id in self._by_id:
            # Some providers give all the calls of a turn one id, and some each fragment an index.
            known = self._by_id[call_id]
            is_continuation = (
                name == known.name and text and not (known.buffer and text.lstrip()[:1] == "{")
            )
            return known if is_continuation or not name or index is None else None
        if indexed and index is not None:
            return indexed
        last = self._calls[-1] if self._calls else None
        if index is None or (last and not name and not call_id and not last.is_complete()):
            return last
        return None

    def _starts_new_call(self, call: _CallState, call_id: str, name: str, text: str) -> bool:
        if call_id and call_id != call.id and (call.id or call.buffer):
            return _new_id_starts_call(call, name, text)
        if not call.buffer:
            tools, known = self._decoder.client.names.originals, call.name
            return bool(name) and name != known and known in tools and name in tools
        if name and name != call.name:
            return True
        if call_id and (text == "{}" or call.buffer.fragments == ["{}"]):
            return False
        has_header = bool(name) or call.has_repeated_header
        return has_header and text.lstrip()[:1] == "{" and call.is_complete()

    def _open_call(self, call_id: str, name: str, previous: _CallState | None) -> _CallState:
        call, original = _CallState(call_id), self._by_id.get(call_id, previous)
        if original and original.name == name and self._decoder.client.has_parameters(name):
            (call if original.buffer else original).is_possible_duplicate = True
        self.flush_last_call()
        self._calls.append(call)
        return call

    def _ensure_buffer(self, call: _CallState) -> PartBuffer:
        if call.buffer is None:
            call.buffer = self._decoder.start_part(Call(call.id, call.name, "", call.extra or None))
            self._decoder.append_delta(call.buffer, "".join(call.early_fragments))
        return call.buffer

    def flush_last_call(self) -> None:
        """End the last call before another part starts, if its arguments are complete."""
        if self._calls and not self._calls[-1].is_empty_duplicate:
            buffer = self._ensure_buffer(self._calls[-1])
            if not buffer.is_withheld and not buffer.ended and self._calls[-1].is_complete():
                self._decoder.end_part(buffer)

    def finish_calls(self) -> None:
        """Flush the last call, and emit the custom tool calls."""
        self.flush_last_call()
        for custom in self._custom.values():
            self._decoder.start_part(Opaque(merge_deltas(custom)))

    def are_calls_complete(self) -> bool:
        """Return whether all arguments are complete. Missing ones would become defaults."""
        has_parameters = self._decoder.client.has_parameters
        return all(
            json_util.is_json_object(call.arguments)
            if call.arguments
            else not has_parameters(call.name)
            for call in self._calls
            if not call.is_empty_duplicate
        )


def _new_id_starts_call(call: _CallState, name: str, text: str) -> bool:
    """Return whether a fragment whose ID differs from that of `call` starts another call."""
    if call.buffer and name in ("", call.name) and text.lstrip()[:1] not in ("", "{"):
        return False  # A new ID on every fragment of one call.
    if (
        not call.id
        and call.buffer
        and json_util.canonicalize_json(text) == json_util.canonicalize_json(call.arguments)
    ):
        return False  # The same call, repeated with its ID.
    return bool(name) or (bool(text) and call.is_complete())
