"""Finds tools that a model could confuse with each other."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from toolwire.lab.lint.wording import Description
from toolwire.lab.lint.words import split_name, stem_word

_SYNONYMS = {
    word: group.split()[0]
    for group in (
        "get fetch retrieve read load lookup look find search query obtain",
        "create make new insert",
        "update edit modify change",
        "delete remove erase",
        "calculate compute calc evaluate",
        "info information detail details data",
    )
    for word in group.split()
}
_VERSION = re.compile(r"v\d+")
_MIN_OVERLAP_FOR_SAME_NAME = 0.4
_JACCARD_THRESHOLD = 0.7
_MAX_CANDIDATES = 4
"""Limits the rare words per tool and the candidates per word, to keep the time linear."""


class _Features(NamedTuple):
    name: str
    text: str
    name_terms: tuple[str, ...]
    description_terms: frozenset[str]


def find_confusable_tools(tools: Sequence[tuple[str, Description]]) -> Iterator[tuple[int, str]]:
    """Yield the index of each tool that resembles an earlier one, and a message."""
    features = [_extract_features(name, description) for name, description in tools]
    frequency = Counter(word for item in features for word in item.description_terms)
    indexes_by_key: defaultdict[object, list[int]] = defaultdict(list)
    for index, tool in enumerate(features):
        shared = sorted(
            (frequency[word], word) for word in tool.description_terms if frequency[word] > 1
        )
        keys = [tool.name_terms, tool.description_terms, *shared[:_MAX_CANDIDATES]]
        candidates = {other for key in keys for other in indexes_by_key[key][-_MAX_CANDIDATES:]}
        for other in sorted(candidates):
            if similarity := _describe_similarity(tool, features[other]):
                yield index, f"{similarity} {features[other].name!r}"
                break
        for key in keys:
            indexes_by_key[key].append(index)


def _extract_features(name: str, description: Description) -> _Features:
    # Plurals stay, since search_orders and get_order are not alike.
    name_tokens = tuple(split_name(name))
    name_terms = [_SYNONYMS.get(word, word) for word in name_tokens]
    core_terms = tuple(
        word for word in name_terms if word != "info" and not _VERSION.fullmatch(word)
    )
    core_terms = core_terms if len(core_terms) > 1 else name_tokens
    description_terms = frozenset(_SYNONYMS.get(word, word) for word in description.content_words)
    return _Features(name, description.text, core_terms or (name,), description_terms)


def _describe_similarity(tool: _Features, other: _Features) -> str | None:
    if tool.name == other.name or _mentions_tool(tool, other) or _mentions_tool(other, tool):
        return None
    shared_count = len(tool.description_terms & other.description_terms)
    same_letters = "".join(split_name(tool.name)) == "".join(split_name(other.name))
    is_unclear = shared_count >= _MIN_OVERLAP_FOR_SAME_NAME * min(
        len(tool.description_terms), len(other.description_terms)
    )
    if same_letters or (tool.name_terms == other.name_terms and is_unclear):
        return "its name means the same as"
    # Siblings share most words, and differ in the one that their names differ in.
    are_siblings = all(
        a.description_terms.intersection(map(stem_word, a.name_terms)) - b.description_terms
        for a, b in ((tool, other), (other, tool))
    )
    are_inverses = sorted(tool.name_terms) == sorted(other.name_terms) and tool.text != other.text
    if shared_count > _JACCARD_THRESHOLD * len(
        tool.description_terms | other.description_terms
    ) and not (are_siblings or are_inverses):
        return "its description says nearly the same as that of"
    return None


def _mentions_tool(tool: _Features, other: _Features) -> bool:
    """Return whether `tool` refers to `other`. A single-word name needs backticks or "use"."""
    name = other.name.lower()
    if name not in tool.text:
        return False
    if len(split_name(other.name)) > 1:
        return bool(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", tool.text))
    return f"`{name}`" in tool.text or f"use {name}" in tool.text
