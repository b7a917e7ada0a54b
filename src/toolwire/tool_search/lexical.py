"""BM25 scores of documents that have weighted fields."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Sequence

from toolwire.tool_search.terms import extract_terms

_K1 = 1.2
_B = 0.5


class LexicalIndex:
    """An immutable inverted index of `documents`, each a list of `(text, weight)` fields."""

    def __init__(self, documents: Sequence[Sequence[tuple[str, float]]]) -> None:
        frequencies: list[dict[str, float]] = []
        for fields in documents:
            frequencies.append(defaultdict(float))
            for text, weight in fields:
                for term in extract_terms(text):
                    frequencies[-1][term] += weight
        lengths = [sum(each.values()) for each in frequencies]
        mean_length = sum(lengths) / max(len(lengths), 1) or 1
        document_counts = Counter(term for each in frequencies for term in each)
        self._postings: dict[str, list[tuple[int, float]]] = {}
        for index, terms in enumerate(frequencies):
            saturation = _K1 * (1 - _B + _B * lengths[index] / mean_length)
            for term, frequency in terms.items():
                idf = math.log((len(documents) + 1) / (document_counts[term] + 0.5))
                score = idf * frequency / (frequency + saturation)
                self._postings.setdefault(term, []).append((index, score))

    def compute_scores(self, query: str) -> dict[int, float]:
        """Return the positive score of each document that matches `query`, by its index."""
        scores: dict[int, float] = defaultdict(float)
        for term in dict.fromkeys(extract_terms(query)):
            for index, score in self._postings.get(term, ()):
                scores[index] += score
        return scores
