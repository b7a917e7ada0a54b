"""Assignment of stream events to output items, when IDs and indexes are unreliable.

Servers omit the index, use one index for all items, or generate new IDs in the final response.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Sequence
from itertools import islice

from toolwire._util import json as json_util
from toolwire.conversation import Call, Json, Part
from toolwire.dialects.client.stream_decoder import PartBuffer
from toolwire.dialects.events import get_streamed_text

ItemIds = tuple[str, str]
"""The item ID and the call ID. Either may be empty."""

CALL_TYPE = "function_call"
_MAX_COMPARED_ITEMS = 16


def get_item_ids(source: Json, key: str) -> ItemIds:
    """Return the item ID at `key` and the call ID of `source`."""
    item_id, call_id = source.get(key), source.get("call_id")
    return item_id if type(item_id) is str else "", call_id if type(call_id) is str else ""


class OutputItem:
    """The state of one streamed or final output item."""

    def __init__(self, kind: str, ids: ItemIds) -> None:
        self.kind = kind
        self.ids = ids
        self.fields: Json = {}
        """The fields of a message item, which are copied to each of its texts."""
        self.buffers: dict[object, PartBuffer] = {}
        """The buffers by content index."""
        self.early_fragments: list[str] = []
        """Argument fragments that were received before the call's name."""
        self.parts: list[Part] = []
        """The decoded parts, once the item is complete."""
        self.closed = False
        self._raw_arguments = self._normalized_arguments = ""

    @property
    def first_buffer(self) -> PartBuffer | None:
        """The buffer of the first part, if it has started."""
        return next(iter(self.buffers.values()), None)

    @property
    def name(self) -> str:
        """The tool name, or an empty string if it is unknown or the item is not a call."""
        part = self.parts[0] if self.parts else self.first_buffer and self.first_buffer.part
        return part.name if isinstance(part, Call) else ""

    def get_content(self) -> str:
        """Return the text so far. Call arguments are normalized, and cached until they change."""
        if self.buffers:
            texts = [
                "".join(x.fragments) or get_streamed_text(x.part) for x in self.buffers.values()
            ]
        else:
            texts = self.early_fragments or list(map(get_streamed_text, self.parts))
        text = "".join(texts)
        if self.kind != CALL_TYPE:
            return text
        if text != self._raw_arguments:
            self._raw_arguments, self._normalized_arguments = text, _normalize_json(text)
        return self._normalized_arguments

    def has_same_content(self, other: OutputItem) -> bool:
        """Return whether `other` has the same tool name and content."""
        return self.name == other.name and self.get_content() == other.get_content()


def _normalize_json(text: str) -> str:
    try:
        return json_util.encode_json(json_util.decode_json(text)).decode()
    except ValueError:
        return text


_MATCH_KEYS: list[Callable[[OutputItem], Hashable]] = [
    lambda item: item.ids if all(item.ids) else item,
    lambda item: item.ids[1] or item,
    lambda item: item.ids[0] or item,
    OutputItem.get_content,
    lambda item: None,
]


class OutputItemIndex(list[OutputItem]):
    """The streamed items, indexed by ID and output index."""

    def __init__(self) -> None:
        self._by_id: dict[tuple[str, object], OutputItem] = {}
        self._by_index: dict[tuple[str, object], OutputItem] = {}
        self._unindexed: set[OutputItem] = set()
        self._open_items: deque[OutputItem] = deque()

    def add_item(self, item: OutputItem, index: object) -> OutputItem:
        """Register `item` at the output `index`, and return it."""
        self.append(item)
        self._open_items.append(item)
        if index is None:
            self._unindexed.add(item)
        for kind in (item.kind, ""):
            self._by_index[kind, index] = self._by_index[kind, None] = item
            self._by_id |= {(kind, key): item for key in _get_lookup_keys(item.ids)}
        return item

    def find_by_index(self, kind: str, index: object) -> OutputItem | None:
        """Return the latest item at `index`, if indexes are known. An empty `kind` matches all."""
        latest = self._by_index.get((kind, None))
        return self._by_index.get((kind, index), latest if latest in self._unindexed else None)

    def find_by_id(self, kind: str, index: object, ids: ItemIds) -> OutputItem | None:
        """Return the item that matches `ids`, preferring the one at `index`."""
        indexed = self.find_by_index(kind, index)
        for key in _get_lookup_keys(ids):
            if match := self._by_id.get((kind, key)):
                return indexed if indexed and key in _get_lookup_keys(indexed.ids) else match
        return None

    def find_item(self, kind: str, index: object, ids: ItemIds) -> OutputItem | None:
        """Return the item that matches `ids`, or else the one at `index`."""
        return self.find_by_id(kind, index, ids) or self.find_by_index(kind, index)

    def match_completed(self, completed: OutputItem, index: object) -> OutputItem | None:
        """Return the item that `completed` finishes or repeats, or None if it is new."""
        identified, indexed = (
            self.find_by_id(completed.kind, index, completed.ids),
            self.find_by_index(completed.kind, index),
        )
        if identified and not identified.closed and identified.name in ("", completed.name):
            return identified
        while self._open_items and self._open_items[0].closed:
            self._open_items.popleft()
        for item in islice(self._open_items, _MAX_COMPARED_ITEMS):
            if not item.closed and item.kind == completed.kind and item.has_same_content(completed):
                return item
        if indexed and not indexed.closed and indexed.name in ("", completed.name):
            return indexed
        last = identified or indexed
        is_duplicate = last and last.ids == completed.ids and last.has_same_content(completed)
        return last if is_duplicate else None

    def match_final_items(self, final_items: Sequence[OutputItem]) -> dict[OutputItem, OutputItem]:
        """Map each item of the final response to the streamed item that it repeats."""
        pairs: dict[OutputItem, OutputItem] = {}
        names = {final.ids: final.name for final in final_items if any(final.ids)}
        for match_key in _MATCH_KEYS:
            matched = set(pairs.values())
            candidates: dict[Hashable, deque[OutputItem]] = defaultdict(deque)
            for item in self:
                if item not in matched:
                    candidates[
                        item.kind, item.name or names.get(item.ids, ""), match_key(item)
                    ].append(item)
            for final in (final for final in final_items if final not in pairs):
                key = (final.kind, final.name, match_key(final))
                if candidates.get(key):
                    pairs[final] = candidates[key].popleft()
                elif key in candidates and key[0] == CALL_TYPE and key[2] is None:
                    raise ValueError(
                        "its final calls cannot be matched with those that it streamed"
                    )
        return pairs


def _get_lookup_keys(ids: ItemIds) -> list[object]:
    """Return the lookup keys for `ids`, most specific first."""
    return [ids, *reversed(ids)] if all(ids) else list(filter(None, ids))
