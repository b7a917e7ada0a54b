"""Conversion between provider stop reasons and `Stop`."""

from __future__ import annotations

import re
from functools import lru_cache

from toolwire.conversation import Dialect, Stop
from toolwire.errors import ServerError

# Providers use different names, and calls would execute after an unrecognized truncation.
_STOP_PATTERNS: dict[Stop | None, str] = {
    "invalid": "malformed|schema_enforcement|unexpected_tool",
    "refusal": "filter|refus|safety|sensitive|recitation|prohibited|block|guardrail|spii|toxic",
    "length": "length|max_|limit|context_window|incomplete|truncat|repetition",
    None: "error|fail|abort|cancel|interrupt|timeout|insufficient",
    "pause": "pause_turn|compaction",
    "calls": "tool_use|tool_call|function_call",
}

STOP_REASONS: dict[Dialect, dict[Stop, str]] = {
    "chat": {
        "end": "stop",
        "calls": "tool_calls",
        "length": "length",
        "pause": "length",
        "refusal": "content_filter",
        "invalid": "content_filter",
    },
    "messages": {
        "end": "end_turn",
        "calls": "tool_use",
        "length": "max_tokens",
        "pause": "pause_turn",
        "refusal": "refusal",
        "invalid": "schema_enforcement_failed",
    },
    # Responses has a reason only for an incomplete response.
    "responses": {
        "length": "max_output_tokens",
        "pause": "max_output_tokens",
        "refusal": "content_filter",
        "invalid": "content_filter",
    },
}
"""The wire value of each `Stop`, by dialect."""

_MAX_REASON_LENGTH = 100


def parse_stop_reason(reason: object) -> Stop | None:
    """Return the `Stop` for `reason`, or None if empty. Raise `ServerError` for a failure."""
    return _classify_reason(str(reason)[:_MAX_REASON_LENGTH]) if reason else None


@lru_cache(maxsize=64)
def _classify_reason(reason: str) -> Stop | None:
    if reason.lower() in ("null", "none"):
        return None
    for stop, pattern in _STOP_PATTERNS.items():
        if re.search(pattern, reason, re.IGNORECASE):
            if stop is None:
                raise ServerError(
                    f'The provider aborted its reply with stop reason "{reason}"', code=reason
                )
            return stop
    return "end"
