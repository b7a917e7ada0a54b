"""Runs the queries of stored state off the event loop, and deletes expired entries."""

from __future__ import annotations

import asyncio
import logging
import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from hashlib import sha256
from queue import LifoQueue
from typing import Any, TypeVar

from toolwire._util.json import encode_json
from toolwire.database.connection import Database, DatabaseError, DatabaseUnavailableError
from toolwire.database.migrations import migrate_schema
from toolwire.errors import ServerError
from toolwire.gateway.state import repository

T = TypeVar("T")

logger = logging.getLogger("toolwire.gateway")

CLEANUP_INTERVAL_SECONDS = 60.0
_POSTGRES_CONNECTION_COUNT = 4
_SOURCE_CACHE_SECONDS = 0.1


def compute_alias(owner: str, *identifiers: str) -> str:
    """Return the digest under which `owner` alone finds an entry by `identifiers`."""
    return sha256(encode_json([owner, *identifiers])).hexdigest()[:40]


class StateStore:
    """The stored state in the database at `address`. Threads and connections start on demand."""

    def __init__(self, address: str) -> None:
        connection_count = _POSTGRES_CONNECTION_COUNT if "://" in address else 1
        self._databases: LifoQueue[Database] = LifoQueue()
        for _ in range(connection_count):
            self._databases.put(Database(address, repository.SCHEMA.name))
        self._executor: ThreadPoolExecutor | None = None
        self._cleanup_task: asyncio.Task[None] | None = None
        self._is_migrated = False
        self._sources: set[str] = set()
        self._sources_read_time = -math.inf
        self._registered_sources: set[str] = set()

    async def run_query(self, query: Callable[..., T], *arguments: Any) -> T:
        """Return `query(database, *arguments)`, or raise a 503 if the database fails."""
        if self._executor is None:
            self._executor = ThreadPoolExecutor(self._databases.qsize(), "state")
        loop = asyncio.get_running_loop()
        try:
            return await loop.run_in_executor(self._executor, self._execute, query, arguments)
        except DatabaseError as error:
            logger.error("%s", error)
            message = "The gateway's database is unavailable, so stored state cannot be accessed."
            raise ServerError(message, status=503, code="state_unavailable") from None

    async def has_reasoning_source(self, names: Sequence[str]) -> bool:
        """Return whether any replica has stored reasoning from one of the upstreams `names`."""
        now = time.monotonic()
        if self._sources.isdisjoint(names) and (
            now - self._sources_read_time > _SOURCE_CACHE_SECONDS
        ):
            self._sources |= await self.run_query(repository.list_reasoning_sources)
            self._sources_read_time = max(now, self._sources_read_time)
        return not self._sources.isdisjoint(names)

    async def register_reasoning_source(self, name: str) -> None:
        """Return once `has_reasoning_source` is true for `name` on every replica."""
        if name not in self._registered_sources:
            await self.run_query(repository.insert_reasoning_source, name)
            await asyncio.sleep(_SOURCE_CACHE_SECONDS)  # Other replicas' caches expire meanwhile.
            self._registered_sources.add(name)

    def start_cleanup(self) -> None:
        """Start the periodic deletion of expired entries, unless it is running."""
        if self._cleanup_task is None or self._cleanup_task.done():
            self._cleanup_task = asyncio.create_task(self._delete_expired_entries())

    async def aclose(self) -> None:
        """Finish the pending queries and close the connections."""
        if self._cleanup_task and not self._cleanup_task.done():
            self._cleanup_task.cancel()
        executor, self._executor, self._cleanup_task = self._executor, None, None
        if executor:
            await asyncio.to_thread(executor.shutdown)
            for database in self._databases.queue:
                database.close()

    async def _delete_expired_entries(self) -> None:
        while True:
            await asyncio.sleep(CLEANUP_INTERVAL_SECONDS)
            with suppress(ServerError):
                while await self.run_query(repository.delete_expired_batch):
                    pass

    def _execute(self, query: Callable[..., T], arguments: Sequence[Any]) -> T:
        database = self._databases.get()
        try:
            if not self._is_migrated:
                migrate_schema(database, repository.SCHEMA)
                self._is_migrated = True
            # The first failure may only be a connection that the server closed while it was idle.
            with suppress(DatabaseUnavailableError):
                return query(database, *arguments)
            return query(database, *arguments)
        finally:
            self._databases.put(database)
