"""Iterators over a run's events. The last event is the result."""

from __future__ import annotations

from typing import Generic, Self

from toolwire._util.thread_pool import THREAD_POOL
from toolwire.conversation import Event, Message
from toolwire.execution.executor import Progress
from toolwire.run.drivers import abort_async, drive_async, drive_blocking
from toolwire.run.entries import Entry
from toolwire.run.lifecycle import Run
from toolwire.run.result import OutputT, Result


class _BaseStream:
    def __init__(self, run: Run) -> None:
        self._run = run

    @property
    def messages(self) -> list[Message]:
        """The history so far, which can be sent again even if the stream is abandoned here."""
        return self._run.get_history()

    def __del__(self) -> None:
        # asyncio closes an abandoned stream only later, when a resume has found it locked.
        if release := self._run.abort(GeneratorExit()):
            THREAD_POOL.submit_function(release) if self._run.is_stored else release()


class Stream(_BaseStream, Generic[OutputT]):
    """The events of a blocking run, from `Agent.stream`."""

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._events = drive_blocking(run)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Event | Entry | Progress | Result[OutputT]:
        return next(self._events)

    def close(self) -> None:
        """Stop the run: close the connection, cancel async tools and release the journal."""
        self._events.close()
        self._run.abort(GeneratorExit())  # It may never have started.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncStream(_BaseStream, Generic[OutputT]):
    """The events of an async run, from `Agent.astream`."""

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._events = drive_async(run)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event | Entry | Progress | Result[OutputT]:
        return await anext(self._events)

    async def aclose(self) -> None:
        """Stop the run: close the connection, cancel async tools and release the journal."""
        await self._events.aclose()
        await abort_async(self._run, GeneratorExit())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
