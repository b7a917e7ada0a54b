"""What a journal and a store have in common: the interface of a record, and its encoding."""

from __future__ import annotations

import random
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator

import msgspec
from msgspec.structs import replace

from toolwire._util.text import redact_secrets
from toolwire.conversation import Message
from toolwire.execution.serialization import serialize_json
from toolwire.run.entries import CallEnded, Entry

_MIN_POLL_SECONDS = 0.005
_MAX_POLL_SECONDS = 0.25

_encode_value = msgspec.json.Encoder().encode


class RunRecord(ABC):
    """Exclusive access to the stored entries of one run.

    `try_open`, `flush` and `close` block, so an async driver calls them on a worker thread.

    Attributes:
        name: How an error refers to the record.
        wait_seconds: How long to retry `try_open`.
        run_id: The name under which the run is stored, if it has one.
        entries: The entries that were stored when the record was opened.
        history: The messages of the session's earlier runs.
        is_superseded: Whether the run is unfinished, and its session has a later turn.
        is_shared: Whether another run may resume the same calls, so that approvals need claims.
        buffer: The entries that are not flushed yet, each with its encoding.
    """

    def __init__(self, name: str, wait_seconds: float = 0) -> None:
        self.name = name
        self.wait_seconds = wait_seconds
        self.run_id: str | None = None
        self.entries: list[Entry] = []
        self.history: list[Message] = []
        self.is_superseded = False
        self.is_shared = False
        self.buffer: list[tuple[Entry, bytes]] = []

    @abstractmethod
    def try_open(self) -> bool:
        """Take exclusive access and load the entries. Return False if another run has it."""

    def append_entries(self, entries: Iterable[Entry], secrets: Collection[str]) -> None:
        """Buffer `entries`, without `secrets`."""
        self.buffer += [(entry, encode_entry(entry, secrets)) for entry in entries]

    @abstractmethod
    def flush(self, is_durable: bool) -> None:
        """Write the buffer, to survive a crash, and a power failure too if `is_durable`."""

    def check_exclusive(self) -> None:  # noqa: B027
        """Raise an error if another process may have taken over the run."""

    @abstractmethod
    def close(self) -> None:
        """Give up exclusive access."""


def encode_entry(entry: Entry, secrets: Collection[str]) -> bytes:
    """Return `entry` as JSON. A tool's value is stored as text, unless it equals its result."""
    if isinstance(entry, CallEnded) and entry.value is not None:
        is_text = isinstance(entry.value, str) and entry.value == entry.result.content
        entry = replace(entry, value=None if is_text else serialize_json(entry.value).decode())
    return redact_secrets(_encode_value(entry), secrets)


def generate_poll_intervals() -> Iterator[float]:
    """Yield growing delays, with jitter so that waiting processes do not poll in step."""
    interval, jitter = _MIN_POLL_SECONDS, random.SystemRandom()
    while True:
        yield interval * jitter.uniform(0.5, 1)
        interval = min(interval * 1.5, _MAX_POLL_SECONDS)
