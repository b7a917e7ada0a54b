"""Prometheus metrics, summed across workers through snapshot files in a shared directory.

A request only increments plain integers. The metric families are built at scrape time.
"""

from __future__ import annotations

import asyncio
import os
import time
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sized
from contextlib import suppress
from itertools import accumulate
from pathlib import Path

import msgspec
from prometheus_client import Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

from toolwire.gateway.ledger.repository import UsageRecord

CONTENT_TYPE = b"text/plain; version=0.0.4; charset=utf-8"

_BUCKETS_MS = (10, 50, 100, 250, 500, 1000, 2500, 5000, 10_000, 30_000, 60_000, 120_000, 600_000)
_BUCKET_LABELS = (*(f"{bound / 1000:g}" for bound in _BUCKETS_MS), "+Inf")
_SNAPSHOT_INTERVAL_SECONDS = 1
_STALE_SNAPSHOT_SECONDS = 10
"""The age at which a snapshot's worker is considered dead."""


class _ModelCounters(msgspec.Struct):
    outcomes: dict[str, int] = {}
    buckets: list[int] = msgspec.field(default_factory=lambda: [0] * len(_BUCKET_LABELS))
    duration_ms: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    nanodollars: int = 0
    lossy_requests: int = 0

    def add_counters(self, other: _ModelCounters) -> None:
        for outcome, request_count in other.outcomes.items():
            self.outcomes[outcome] = self.outcomes.get(outcome, 0) + request_count
        self.buckets = [a + b for a, b in zip(self.buckets, other.buckets, strict=True)]
        self.duration_ms += other.duration_ms
        self.input_tokens += other.input_tokens
        self.output_tokens += other.output_tokens
        self.nanodollars += other.nanodollars
        self.lossy_requests += other.lossy_requests


class _Snapshot(msgspec.Struct):
    in_flight_count: int
    counters_by_scope: dict[str, dict[str, _ModelCounters]]
    """The counters by `Key.metrics_scope`, then by model."""


class _Collector(msgspec.Struct):
    families: list[Metric]

    def collect(self) -> list[Metric]:
        return self.families


class Metrics:
    """The metrics of this worker and all others that share `directory`."""

    def __init__(self, open_connections: Sized, directory: Path | None) -> None:
        self._open_connections, self._directory = open_connections, directory
        self._counters_by_scope: defaultdict[str, dict[str, _ModelCounters]] = defaultdict(
            lambda: defaultdict(_ModelCounters)
        )

    def record_request(
        self, record: UsageRecord, model: str, is_lossy: bool, scope: str = ""
    ) -> None:
        """Count a finished request under the label `model`, for the key's metrics `scope`."""
        counters = self._counters_by_scope[scope][model]
        counters.outcomes[record.outcome] = counters.outcomes.get(record.outcome, 0) + 1
        counters.buckets[bisect_left(_BUCKETS_MS, record.duration)] += 1
        counters.duration_ms += record.duration
        counters.input_tokens += record.input_tokens
        counters.output_tokens += record.output_tokens
        counters.nanodollars += record.cost or 0
        counters.lossy_requests += is_lossy

    def render_text(self, scope: str = "") -> bytes:
        """Return all workers' metrics as Prometheus text: only those of `scope`, if it is set."""
        snapshots = self._read_snapshots()
        totals: defaultdict[str, _ModelCounters] = defaultdict(_ModelCounters)
        for snapshot in snapshots:
            by_scope = snapshot.counters_by_scope
            for counters_by_model in [by_scope.get(scope, {})] if scope else by_scope.values():
                for model, counters in counters_by_model.items():
                    totals[model].add_counters(counters)
        families = _build_model_families(totals)
        if not scope:
            count = sum(snapshot.in_flight_count for snapshot in snapshots)
            families.append(
                GaugeMetricFamily("toolwire_requests_in_flight", "Open requests.", count)
            )
        return generate_latest(_Collector(families))

    async def write_snapshots(self) -> None:
        """Write this worker's snapshot periodically until cancelled, if there is a directory."""
        while self._directory:
            self._write_snapshot(self._directory)
            await asyncio.sleep(_SNAPSHOT_INTERVAL_SECONDS)

    def _create_snapshot(self) -> _Snapshot:
        return _Snapshot(len(self._open_connections), self._counters_by_scope)

    def _write_snapshot(self, directory: Path) -> None:
        temporary_path = directory / f"{os.getpid()}.tmp"
        with suppress(OSError):  # Windows cannot replace a file that is open for reading.
            temporary_path.write_bytes(msgspec.json.encode(self._create_snapshot()))
            temporary_path.replace(temporary_path.with_suffix(".json"))

    def _read_snapshots(self) -> list[_Snapshot]:
        if self._directory is None:
            return [self._create_snapshot()]
        # This worker's values are also read from its file, so that counters never decrease when
        # another worker serves the next scrape.
        self._write_snapshot(self._directory)
        snapshots = []
        for path in self._directory.glob("*.json"):
            with suppress(OSError):
                snapshot = msgspec.json.decode(path.read_bytes(), type=_Snapshot)
                if time.time() - path.stat().st_mtime > _STALE_SNAPSHOT_SECONDS:
                    snapshot.in_flight_count = 0
                snapshots.append(snapshot)
        return snapshots


def _build_model_families(counters_by_model: dict[str, _ModelCounters]) -> list[Metric]:
    requests = CounterMetricFamily(
        "toolwire_requests_total", "Requests by model and outcome.", labels=["model", "outcome"]
    )
    tokens = CounterMetricFamily(
        "toolwire_tokens_total", "Tokens billed.", labels=["model", "kind"]
    )
    cost = CounterMetricFamily(
        "toolwire_cost_dollars_total", "Cost, where the price is known.", labels=["model"]
    )
    lossy_requests = CounterMetricFamily(
        "toolwire_lossy_requests_total", "Requests with translation losses.", labels=["model"]
    )
    duration = HistogramMetricFamily(
        "toolwire_request_duration_seconds",
        "Time from a request's arrival to its last byte.",
        labels=["model"],
    )
    for model, counters in counters_by_model.items():
        for outcome, request_count in counters.outcomes.items():
            requests.add_metric([model, outcome], request_count)
        tokens.add_metric([model, "input"], counters.input_tokens)
        tokens.add_metric([model, "output"], counters.output_tokens)
        cost.add_metric([model], counters.nanodollars / 1e9)
        lossy_requests.add_metric([model], counters.lossy_requests)
        buckets = list(zip(_BUCKET_LABELS, accumulate(counters.buckets), strict=True))
        duration.add_metric([model], buckets, counters.duration_ms / 1000)
    return [requests, tokens, cost, lossy_requests, duration]
