"""Pairs the messages that were given to `before_model_request` with those that it returned."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate

from msgspec.structs import replace

from toolwire.conversation import CallResult, Message, Text

_COMPARED_CHARS = 500
_MIN_SIMILARITY = 0.6
_REMOVED = "[Removed by a hook.]"


class MessageReview:
    """A hook may edit, rebuild, add and remove messages. Only its edits belong in the record.

    Args:
        originals: The messages of the run.
        copies: The copy of each that the hooks received, and may have changed in place.
        reviewed: The messages that the hooks returned.
    """

    def __init__(
        self, originals: Sequence[Message], copies: Sequence[Message], reviewed: Sequence[Message]
    ) -> None:
        self.originals = list(originals)
        self._copies = copies
        self._reviewed = reviewed

    @cached_property
    def results(self) -> dict[str, CallResult]:
        """The reviewed results, by call ID."""
        return {result.call_id: result for each in self._reviewed for result in each.results}

    def find_counterpart(self, original: Message) -> Message:
        """Return what `original` became. A message that is not part of the review is unchanged."""
        return self._counterparts.get(id(original)) or self._review_results(original)

    def _review_results(self, message: Message) -> Message:
        """The placeholders at the end of a resumed history are rebuilt for the request."""
        parts = [
            replace(part, content=self.results[part.call_id].content)
            if isinstance(part, CallResult)
            and part.outcome == "ran"
            and part.call_id in self.results
            else part
            for part in message.parts
        ]
        return replace(message, parts=parts)

    @cached_property
    def _counterparts(self) -> dict[int, Message]:
        returned_ids, copy_ids = {*map(id, self._reviewed)}, {*map(id, self._copies)}
        counterparts = list(self._copies)
        for role in ("system", "user", "assistant", "tool"):
            indexes = [
                index
                for index, copy in enumerate(self._copies)
                if self.originals[index].role == role and id(copy) not in returned_ids
            ]
            candidates = [m for m in self._reviewed if m.role == role and id(m) not in copy_ids]
            if not self._is_aligned(indexes, candidates):
                candidates = self._match_messages(indexes, candidates)
            for index, candidate in zip(indexes, candidates, strict=True):
                if _list_call_ids(candidate) == _list_call_ids(counterparts[index]):
                    counterparts[index] = candidate
        return dict(zip(map(id, self.originals), counterparts, strict=True))

    def _is_aligned(self, indexes: list[int], candidates: list[Message]) -> bool:
        """Return whether `candidates` replace the messages at `indexes`, in order.

        Equal counts do not prove it: a hook may remove one message and add another.
        """
        if len(indexes) != len(candidates) or not indexes:
            return len(indexes) == len(candidates)
        kept_ids = {*map(id, self._copies)} & {*map(id, self._reviewed)}
        offsets = _count_kept_before(self._copies, kept_ids)
        new_offsets = _count_kept_before(self._reviewed, kept_ids)
        pairs = zip((self._copies[index] for index in indexes), candidates, strict=True)
        changed = [(old, new) for old, new in pairs if old.text != new.text]
        old_texts = {old.text for old, _ in changed}
        return not any(
            new.text in old_texts or offsets[id(old)] != new_offsets[id(new)]
            for old, new in changed
        )

    def _match_messages(self, indexes: list[int], candidates: list[Message]) -> list[Message]:
        """Return a counterpart for each of `indexes`, using each of `candidates` at most once."""
        matches: dict[int, Message] = {}
        for index in reversed(indexes):  # A hook that trims the history keeps the latest messages.
            if (position := _find_similar(self._copies[index], candidates)) is not None:
                matches[index] = candidates.pop(position)
        for index in indexes:
            copy = self._copies[index]
            is_latest = all(each.role != copy.role for each in self.originals[index + 1 :])
            if index not in matches and is_latest and copy.role in ("system", "user"):
                # The prompt was removed, or rewritten beyond recognition among added messages.
                parts = [part for candidate in candidates for part in candidate.parts]
                matches[index] = replace(copy, parts=parts or [Text(_REMOVED)])
        return [matches.get(index, self._copies[index]) for index in indexes]


def _count_kept_before(messages: Sequence[Message], kept_ids: set[int]) -> dict[int, int]:
    counts = accumulate(id(message) in kept_ids for message in messages)
    return dict(zip(map(id, messages), counts, strict=True))


def _find_similar(message: Message, candidates: list[Message]) -> int | None:
    from difflib import SequenceMatcher

    matcher = SequenceMatcher(b=message.text[:_COMPARED_CHARS], autojunk=False)
    call_ids, best = _list_call_ids(message), (_MIN_SIMILARITY, -1)
    for position in reversed(range(len(candidates))):
        if _list_call_ids(candidates[position]) == call_ids:
            if call_ids or candidates[position].text == message.text:
                return position
            matcher.set_seq1(candidates[position].text[:_COMPARED_CHARS])
            best = max(best, (matcher.ratio(), position))
    return best[1] if best[1] >= 0 else None


def _list_call_ids(message: Message) -> list[str]:
    return [call.id for call in message.calls] + [result.call_id for result in message.results]
