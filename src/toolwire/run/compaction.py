"""Keeps a request within the context window by replacing old tool results with references."""

from __future__ import annotations

from collections.abc import Sequence
from math import inf

import msgspec
from msgspec.structs import replace

from toolwire.conversation import Call, CallResult, File, Image, Message, Part, Request, Text
from toolwire.cost.prices import get_context_window
from toolwire.models.base import LanguageModel
from toolwire.run.entries import Compacted
from toolwire.run.options import Settings
from toolwire.run.state import State

_BYTES_PER_TOKEN = 3
"""Prose has about four, but JSON, numbers and Bengali have fewer."""
_ATTACHMENT_BYTES = 6000
_PART_BYTES = 80
_REFERENCE_BYTES = 150
_MIN_REPLACED_BYTES = 200
_LOOKUP_BYTES = 100_000 * _BYTES_PER_TOKEN
"""The list of context windows is slow to load, and a smaller window reports its own overflow."""
_WINDOW_SHARE = 0.9
_OVERFLOW_SHARE = 0.8
_RETAINED_SHARE = 1 / 3
"""The share of the space for results that is still in use after a compaction."""
_SUMMARY_TOKENS = 2048
_SUMMARY_INSTRUCTION = (
    "The tool results above are about to be removed. Summarize them, and any earlier summary, for "
    "the rest of the task. Keep identifiers, amounts and dates exact. Do not call a tool."
)


class Compactor:
    """Derives a request's messages from a run's state, and decides when to compact them.

    Sizes are estimates, in bytes.
    """

    def __init__(self, state: State, settings: Settings, read_tool_name: str) -> None:
        self._state = state
        self._settings = settings
        self._read_tool_name = read_tool_name
        self._compacted: Compacted | None = None
        self._messages = state.messages
        self._sizes: list[int] = []
        self._size = 0
        self._lookup_size = 0 if settings["context_window"] else _LOOKUP_BYTES
        self._listed_windows: dict[str, int | None] = {}
        self.limit = inf

    def get_messages(self) -> list[Message]:
        """Return the messages to send. Between compactions it is one list, which only grows."""
        state = self._state
        if (compacted := state.compacted) is None:
            return self._messages
        if compacted is not self._compacted:
            previous, start = self._compacted, 0
            if previous and previous.omits_arguments == compacted.omits_arguments:
                # A summary moves to the latest reference.
                start = previous.message_count - bool(state.summary)
            replaced = [
                self._replace_parts(message, compacted.omits_arguments)
                for message in state.messages[start : compacted.message_count]
            ]
            self._messages = [*self._messages[:start], *replaced]
            if state.summary:
                self._messages[-1] = _append_summary(self._messages[-1], state.summary)
            self._compacted, self._sizes = compacted, self._sizes[:start]
            self._size = sum(self._sizes)
        self._messages += state.messages[len(self._messages) :]
        return self._messages

    def plan_compaction(
        self, model: LanguageModel, request: Request, has_overflowed: bool = False
    ) -> Compacted | None:
        """Return the compaction that the next request to `model` needs, if one would help."""
        messages = self.get_messages()
        for message in messages[len(self._sizes) :]:
            self._sizes.append(size := sum(map(_measure_part, message.parts)))
            self._size += size
        previous = self._compacted
        if self._size < self._lookup_size and not (previous or has_overflowed):
            return None
        learned = previous.limit if previous and previous.model == model.name else None
        if has_overflowed:
            learned = int(min(self._size * _OVERFLOW_SHARE, learned or inf))
        self.limit = min(learned or inf, self._calculate_limit(model, request))
        if self._size <= self.limit:
            return None
        return self._choose_compaction(Compacted(0, model.name, learned), has_overflowed)

    def _choose_compaction(self, compacted: Compacted, has_overflowed: bool) -> Compacted | None:
        """Replace older results first, then older arguments, and the latest results last."""
        messages, previous = self._messages, self._compacted
        start = previous.message_count if previous else 0
        compacted.omits_arguments = bool(previous and previous.omits_arguments)
        end = self._find_boundary(start, has_overflowed)
        if end == start and not compacted.omits_arguments:
            ends = [n + 2 for n, each in enumerate(messages[:-2]) if _measure_saving(each.calls)]
            if ends:
                return replace(compacted, message_count=max(start, ends[-1]), omits_arguments=True)
        if end == start and has_overflowed and self._measure_turn_saving(len(messages) - 1):
            end = len(messages)
        return replace(compacted, message_count=end) if end > start else None

    def _calculate_limit(self, model: LanguageModel, request: Request) -> float:
        window = self._settings["context_window"]
        if window is None and self._size >= _LOOKUP_BYTES:
            if model.name not in self._listed_windows:
                self._listed_windows[model.name] = get_context_window(model.provider, model.name)
            window = self._listed_windows[model.name]
        if window is None:
            return inf
        input_tokens = max(window - (request.max_tokens or 0), window // 2)
        tool_bytes = len(msgspec.json.encode(request.tools))
        return input_tokens * _BYTES_PER_TOKEN * _WINDOW_SHARE - tool_bytes

    def _find_boundary(self, start: int, has_overflowed: bool) -> int:
        """Return how many messages to compact. The latest turn's results are kept.

        A history is walked as if it had grown round by round, so that the next run of a session
        finds the same boundary and keeps the provider's cache.
        """
        savings = list(map(self._measure_turn_saving, range(start, len(self._sizes))))
        size, removable, boundary = sum(self._sizes[:start]), 0, start
        last = len(self._sizes) - 1
        for index in range(start, last + 1):
            size += self._sizes[index]
            is_due = index == last if has_overflowed else self._messages[index].role != "assistant"
            if is_due and size > self.limit:
                minimum = size - removable
                target = minimum + max(0, self.limit - minimum) * _RETAINED_SHARE
                while removable and size > target:
                    size -= savings[boundary - start]
                    removable -= savings[boundary - start]
                    boundary += 1
            removable += savings[index - start]
        return boundary

    def _measure_turn_saving(self, index: int) -> int:
        """Return what compacting the turn that ends with the message at `index` would save."""
        compacted, results = self._compacted, self._messages[index].results
        if not results or (compacted and index < compacted.message_count):
            return 0
        calls = self._messages[index - 1].calls if compacted and compacted.omits_arguments else ()
        return _measure_saving([*results, *calls])

    def _replace_parts(self, message: Message, omits_arguments: bool) -> Message:
        parts, name = message.parts.copy(), self._read_tool_name
        for index, part in enumerate(parts):
            if isinstance(part, CallResult) and _measure_saving([part]):
                parts[index] = replace(part, content=f'[Omitted. See {name}("{part.call_id}").]')
            elif omits_arguments and isinstance(part, Call) and _measure_saving([part]):
                reference = {"omitted": f'See {name}("{part.id}", arguments=true).'}
                parts[index] = replace(part, arguments=msgspec.json.encode(reference).decode())
        return message if parts == message.parts else replace(message, parts=parts)

    def create_summary_request(self, request: Request, compacted: Compacted) -> Request:
        """Return the request for a summary. It starts as `request` does, for the cache."""
        instruction = Message("user", [Text(_SUMMARY_INSTRUCTION)], from_loop=True)
        return replace(
            request,
            messages=[*self.get_messages()[: compacted.message_count], instruction],
            tool_choice="none" if request.tools else None,
            max_tokens=request.max_tokens or _SUMMARY_TOKENS,
            stream=False,
            memo={},
        )


def _append_summary(message: Message, summary: str) -> Message:
    last = message.results[-1]
    content = f"{last.text}\n\nA summary of the omitted results:\n{summary}"
    return replace(message, parts=[*message.parts[:-1], replace(last, content=content)])


def _measure_saving(parts: Sequence[Call | CallResult]) -> int:
    sizes = map(_measure_part, parts)
    return sum(size - _REFERENCE_BYTES for size in sizes if size > _MIN_REPLACED_BYTES)


def _measure_part(part: Part) -> int:
    if isinstance(part, CallResult):
        if not isinstance(part.content, str):
            return sum(map(_measure_part, part.content))
        text = part.content
    elif isinstance(part, Text):
        text = part.text
    elif isinstance(part, Call):
        text = part.arguments
    elif isinstance(part, Image | File):
        return max(_ATTACHMENT_BYTES, len(part.data) // 10 if isinstance(part, File) else 0)
    else:
        return len(msgspec.json.encode(part))
    return _PART_BYTES + (len(text) if text.isascii() else len(text.encode(errors="replace")))
