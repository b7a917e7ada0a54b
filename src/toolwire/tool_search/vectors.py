"""Cosine similarity over the vectors of a user's embedding function."""

from __future__ import annotations

import inspect
import math
import operator
from collections.abc import Callable
from typing import Any

from toolwire.errors import UsageError

Embedder = Callable[[list[str]], Any]
"""Takes texts, and returns one vector for each."""


class VectorIndex:
    """The unit vectors of `texts`, which must not be empty."""

    def __init__(self, texts: list[str], embed: Embedder) -> None:
        self._embed = embed
        self._vectors = self._embed_texts(texts, None)
        try:
            import numpy
        except ImportError:  # NumPy is optional, and only makes the product faster.
            self._matrix = None
        else:
            self._matrix = numpy.array(self._vectors)
            del self._vectors[1:]

    def compute_similarities(self, query: str) -> list[float]:
        """Return the cosine similarity of `query` to each text."""
        [vector] = self._embed_texts([query], len(self._vectors[0]))
        if self._matrix is None:
            return [sum(map(operator.mul, row, vector)) for row in self._vectors]
        return list(self._matrix.dot(vector).tolist())

    def _embed_texts(self, texts: list[str], dimension: int | None) -> list[list[float]]:
        rows = self._embed(texts.copy())
        if inspect.iscoroutine(rows):
            rows.close()
            raise UsageError("embed must be a synchronous function, but it returned a coroutine.")
        if inspect.isgenerator(rows):  # An error in the function itself is not a bad vector.
            rows = list(rows)
        try:
            vectors = [[math.fsum((value,)) for value in row] for row in rows]
        except (TypeError, OverflowError) as error:
            raise UsageError(
                f"embed must return a list of numbers for each text: {error}"
            ) from None
        if len(vectors) != len(texts):
            raise UsageError(f"embed returned {len(vectors)} vectors for {len(texts)} texts.")
        return [_normalize_vector(each, dimension or len(vectors[0])) for each in vectors]


def _normalize_vector(vector: list[float], dimension: int) -> list[float]:
    if not vector:
        raise UsageError("embed returned an empty vector.")
    if len(vector) != dimension:
        raise UsageError(f"embed returned vectors of lengths {dimension} and {len(vector)}.")
    norm = math.hypot(*vector) or 1
    if not math.isfinite(norm):
        raise UsageError("embed returned a vector that contains NaN or infinity.")
    return [value / norm for value in vector]
