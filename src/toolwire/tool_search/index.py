"""The search index over tool definitions."""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Iterator
from typing import Any

from toolwire.conversation import ToolSpec
from toolwire.definition import Tool, ToolLike, as_tool
from toolwire.errors import UsageError
from toolwire.tool_search.lexical import LexicalIndex
from toolwire.tool_search.terms import split_identifier
from toolwire.tool_search.vectors import Embedder, VectorIndex

_NAME_WEIGHT = 2.0
_PARAMETER_WEIGHT = 0.3
_LEXICAL_WEIGHT = 0.15
"""What the best lexical match adds to a cosine similarity."""
_MAX_QUERY_LENGTH = 2000


class ToolIndex:
    """Finds tools by their names, descriptions and parameters. Threads can share an index.

    Args:
        tools: Functions, `Tool` objects or `(definition, function)` pairs.
        embed: A function that takes a list of texts and returns one vector for each. It is called
            once here for all the tools, and once for each query. Without it, search is lexical.

    Raises:
        UsageError: A tool is invalid, or `embed` returns invalid vectors.
    """

    def __init__(self, tools: Iterable[ToolLike], *, embed: Embedder | None = None) -> None:
        if isinstance(tools, str | dict) or not isinstance(tools, Iterable):
            raise UsageError(f"tools must be a list of tools, got {type(tools).__name__}")
        if embed is not None and not callable(embed):
            raise UsageError(f"embed must be a function, got {type(embed).__name__}")
        self._tools = [as_tool(each) for each in tools]
        specs = [each.spec for each in self._tools]
        self._indexes_by_name = {spec.name: index for index, spec in enumerate(specs)}
        self._lexical = LexicalIndex([_extract_fields(spec) for spec in specs])
        self._vectors = None
        if embed is not None and specs:
            self._vectors = VectorIndex([_describe_tool(spec) for spec in specs], embed)

    def search(self, query: str, limit: int = 5) -> list[Tool[..., Any]]:
        """Find the tools that match `query`.

        Args:
            query: Keywords, a request or a tool's name. The first 2,000 characters are read.
            limit: The maximum number of results.

        Returns:
            The matching tools, best first. The list is empty if no tool matches.

        Raises:
            UsageError: An argument is invalid, or `embed` returns an invalid vector.
        """
        if not isinstance(query, str):
            raise UsageError(f"query must be a string, got {type(query).__name__}")
        if not isinstance(limit, int) or limit < 0:
            raise UsageError(f"limit must be a non-negative integer, got {limit!r}")
        query = query[:_MAX_QUERY_LENGTH].strip()
        scores = self._lexical.compute_scores(query)
        if self._vectors is not None and query:
            scores = _fuse_scores(scores, self._vectors.compute_similarities(query))
        if query in self._indexes_by_name:
            scores[self._indexes_by_name[query]] = float("inf")
        best = heapq.nlargest(limit, sorted(scores), key=scores.__getitem__)
        return [self._tools[index] for index in best]


def _fuse_scores(lexical: dict[int, float], similarities: list[float]) -> dict[int, float]:
    scale = _LEXICAL_WEIGHT / max(lexical.values(), default=1)
    return {
        index: similarity + scale * lexical.get(index, 0)
        for index, similarity in enumerate(similarities)
        if similarity > 0 or index in lexical
    }


def _describe_tool(spec: ToolSpec) -> str:
    return f"{split_identifier(spec.name)}: {spec.description or ''}"


def _extract_fields(spec: ToolSpec) -> list[tuple[str, float]]:
    return [
        (spec.name, _NAME_WEIGHT),
        (spec.description or "", 1.0),
        (" ".join(_extract_schema_texts(spec.parameters)), _PARAMETER_WEIGHT),
    ]


def _extract_schema_texts(schema: Any) -> Iterator[str]:
    if isinstance(schema, list):
        for each in schema:
            yield from _extract_schema_texts(each)
    elif isinstance(schema, dict):
        for key, value in schema.items():
            if key == "description" and isinstance(value, str):
                yield value
            elif key in ("properties", "enum") and isinstance(value, dict | list):
                yield from (each for each in value if isinstance(each, str))
            yield from _extract_schema_texts(value)
