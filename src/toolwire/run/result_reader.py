"""The built-in tool that reads a compacted or truncated result again, a page at a time."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from toolwire.conversation import File, Image
from toolwire.errors import ToolwireError
from toolwire.execution.serialization import serialize_text
from toolwire.run.state import State

_NOTICE_CHARS = 120
_CHARS_BEFORE_MATCH = 300
_MAX_CUT_CHARS = 200


class ResultReader:
    """Reads the results in `state`. `get_page_size` returns the limit in characters."""

    def __init__(self, state: State, get_page_size: Callable[[], int]) -> None:
        self._state = state
        self._get_page_size = get_page_size

    def read_result(
        self, call_id: str, offset: int = 0, find: str = "", arguments: bool = False
    ) -> Any:
        """Read the result of an earlier call that was omitted or cut, without repeating the call.

        Args:
            call_id: The ID that the notice gives.
            offset: The character to start from.
            find: Text to look for after `offset`. The page starts just before it.
            arguments: Whether to read the call's arguments instead of its result.
        """
        text, attachments = self._load_result(call_id)
        if arguments:
            calls = (call for message in reversed(self._state.messages) for call in message.calls)
            text, attachments = next(call.arguments for call in calls if call.id == call_id), []
        if not 0 <= offset <= len(text):
            raise ToolwireError(f"offset must be from 0 to {len(text)}, got {offset}")
        page_size = max(self._get_page_size() - _NOTICE_CHARS, 1)
        if find:
            match = re.compile(re.escape(find), re.IGNORECASE).search(text, offset)
            if match is None:
                return f"The result does not contain {find!r} after offset {offset}."
            start = max(offset, match.start() - min(_CHARS_BEFORE_MATCH, page_size // 2))
            offset = _align_offset(text, start, offset)
        end = _align_offset(text, offset + page_size, offset + page_size // 2 + 1)
        page = text[offset:end]
        if end < len(text):
            page += f"\n[The result has {len(text)} characters. Continue with offset={end}.]"
        return [page, *attachments] if attachments and not offset else page

    def _load_result(self, call_id: str) -> tuple[str, list[Image | File]]:
        results = (r for message in reversed(self._state.messages) for r in message.results)
        result = next((each for each in results if each.call_id == call_id), None)
        if result is None:
            raise ToolwireError(f"No result has the call_id {call_id!r}.")
        parts = () if isinstance(result.content, str) else result.content
        attachments = [part for part in parts if isinstance(part, Image | File)]
        record = next((each for each in self._state.calls if each.result is result), None)
        if record and record.value is not None and f'("{call_id}", offset=' in result.text:
            return serialize_text(record.value, []), attachments
        return result.text, attachments


def _align_offset(text: str, offset: int, minimum: int) -> int:
    """Move `offset` back to the start of its word, since part of a number reads as another one."""
    if offset >= len(text):
        return len(text)
    window = text[max(minimum, offset - _MAX_CUT_CHARS) : offset][::-1]
    separator = re.search(r"[^\w.,-]", window)
    return offset - separator.start() if separator else offset
