"""Writes one JSON line for each request. A line has no prompt text and no key."""

from __future__ import annotations

import asyncio
import sys
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import msgspec

from toolwire.errors import ToolwireError
from toolwire.gateway.proxy import RequestProxy
from toolwire.gateway.router import get_error_code

_FLUSH_INTERVAL_SECONDS = 0.05
_MAX_ATOMIC_WRITE_BYTES = 4096
"""A longer write to a pipe can interleave with that of another worker."""


class RequestLog:
    """Buffers entries, so that a busy worker makes one system call for many lines."""

    def __init__(self) -> None:
        self._entries: list[dict[str, Any]] = []

    def add_request(self, path: str, proxy: RequestProxy, failure: ToolwireError | None) -> None:
        """Queue the line of a finished model request."""
        record = proxy.record
        self._add_entry(
            {
                "time": datetime.fromtimestamp(record.time / 1000, UTC),
                "id": record.id,
                "path": path,
                "key": record.key,
                "team": record.team or None,
                "model": record.model or None,
                "deployment": proxy.route and proxy.route.deployment_id,
                "attempts": proxy.attempt_count,
                "outcome": record.outcome,
                "status": record.status,
                "error": failure and get_error_code(failure),
                "duration_ms": record.duration,
                "input_tokens": record.input_tokens,
                "output_tokens": record.output_tokens,
                "cache_read_tokens": record.cache_read_tokens,
                "cache_write_tokens": record.cache_write_tokens,
                "cost": None if record.cost is None else "%d.%09d" % divmod(record.cost, 10**9),  # noqa: UP031
                "estimated": bool(record.estimated),
            }
        )

    def add_other_request(
        self,
        method: str,
        path: str | None,
        key_name: str | None,
        status: int,
        error: ToolwireError | None,
    ) -> None:
        """Queue the line of a request that uses no model, or was refused before it was read."""
        self._add_entry(
            {
                "time": datetime.now(UTC),
                "method": method,
                "path": path,
                "key": key_name,
                "outcome": "refused" if error else "ok",
                "status": status,
                "error": error and get_error_code(error),
            }
        )

    def _add_entry(self, entry: dict[str, Any]) -> None:
        if not self._entries:
            asyncio.get_running_loop().call_later(_FLUSH_INTERVAL_SECONDS, self.flush_entries)
        self._entries.append(entry)

    def flush_entries(self) -> None:
        """Write the queued entries to standard error."""
        entries, self._entries = self._entries, []
        lines = b""
        for entry in entries:
            line = msgspec.json.encode(entry) + b"\n"
            if len(lines) + len(line) > _MAX_ATOMIC_WRITE_BYTES:
                _write_lines(lines)
                lines = b""
            lines += line
        _write_lines(lines)


def _write_lines(lines: bytes) -> None:
    if lines:
        with suppress(
            OSError, ValueError, AttributeError
        ):  # A closed or missing log must not fail requests.
            sys.stderr.buffer.write(lines)
            sys.stderr.buffer.flush()
