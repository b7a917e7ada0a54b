"""Translation of the cache markers in a Chat or Responses request to `cache_control`."""

from __future__ import annotations

from collections.abc import Iterator

from toolwire.conversation import CallResult, Json, Request, ToolSpec
from toolwire.dialects.losses import Losses

_MAX_MARKERS = 4
_MARKER_FIELDS = ("cache_control", "prompt_cache_breakpoint")


class CacheMarkers:
    """Converts the markers of one request, in prompt order, within Claude's limits."""

    def __init__(self, request: Request, losses: Losses) -> None:
        self.count = sum(_find_marker(extra) is not None for extra in _iterate_extras(request))
        self._losses = losses
        self._index = -1
        self._has_short_lifetime = False

    def split_marker(self, extra: Json) -> tuple[Json, Json]:
        """Return the `cache_control` field for `extra`, if any, and its remaining fields."""
        marker = _find_marker(extra)
        if marker is None:
            return {}, extra
        remaining = _remove_markers(extra)
        if isinstance(extra.get("function"), dict):
            remaining["function"] = _remove_markers(extra["function"])
        self._index += 1
        # The first marker covers the shared prefix, and the last ones cover the conversation.
        if 0 < self._index <= self.count - _MAX_MARKERS:
            self._losses.add_loss("cache_control", f"only {_MAX_MARKERS} markers were sent")
            return {}, remaining
        control = {"type": "ephemeral"}
        lifetime = marker.get("ttl")
        # Claude rejects a one-hour marker after a five-minute one.
        if lifetime == "1h" and not self._has_short_lifetime:
            control["ttl"] = "1h"
        else:
            self._has_short_lifetime = True
            if lifetime not in (None, "5m"):
                self._losses.add_loss("cache_control", "a marker's lifetime was set to 5 minutes")
        return {"cache_control": control}, remaining


def _remove_markers(extra: Json) -> Json:
    return {name: value for name, value in extra.items() if name not in _MARKER_FIELDS}


def _find_marker(extra: Json | None) -> Json | None:
    for fields in (extra, extra.get("function")) if extra else ():
        for name in _MARKER_FIELDS:
            if isinstance(fields, dict) and isinstance(marker := fields.get(name), dict):
                return marker
    return None


def _iterate_extras(request: Request) -> Iterator[Json | None]:
    yield request.extra
    yield from (tool.extra for tool in request.tools if isinstance(tool, ToolSpec))
    for message in request.messages:
        yield message.extra
        for part in message.parts:
            yield part.extra
            if isinstance(part, CallResult) and not isinstance(part.content, str):
                yield from (nested.extra for nested in part.content)
