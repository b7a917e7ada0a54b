"""The tools that a run offers only once the model has searched for them."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from toolwire.conversation import ToolSpec
from toolwire.definition import Tool
from toolwire.tool_search.vectors import Embedder as Embedder

if TYPE_CHECKING:
    from toolwire.tool_search.index import ToolIndex


class ToolCatalog:
    """Deferred `tools` with their `specs`. All the runs of an agent share its index."""

    def __init__(
        self, tools: Sequence[Tool[..., Any]], specs: Sequence[ToolSpec], embed: Embedder | None
    ) -> None:
        self.specs = {spec.name: spec for spec in specs}
        self._tools = tools
        self._embed = embed
        self._index: ToolIndex | None = None
        self._lock = threading.Lock()

    def _get_index(self) -> ToolIndex:
        from toolwire.tool_search.index import ToolIndex

        with self._lock:  # Parallel searches must not each embed the tools.
            if self._index is None:
                self._index = ToolIndex(self._tools, embed=self._embed)
            return self._index

    def search_tools(self, query: str, limit: int) -> list[str]:
        """Return the names of the tools that match `query`, best first."""
        return [tool.name for tool in self._get_index().search(query, limit)]
