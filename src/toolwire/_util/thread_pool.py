"""Daemon threads for tools. With the standard pools, a hung tool would block the process's exit."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from contextvars import copy_context
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

T = TypeVar("T")

_IDLE_TIMEOUT_SECONDS = 60
_BLOCKED_LOOP_TIMEOUT_SECONDS = 0.1
_LOOP_THREAD_NAME = "toolwire-async-tools"


class DaemonThreadPool:
    """An unbounded thread pool, and the event loops that run the async tools of blocking runs."""

    def __init__(self) -> None:
        self._reset_state()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset_state)

    def _reset_state(self) -> None:
        self._queue: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._idle_tokens: deque[None] = deque()
        self._loops: dict[object, asyncio.AbstractEventLoop] = {}
        self._responsive: dict[object, threading.Event] = {}
        """Set once each loop has run an iteration after its latest cancellation."""
        self._lock = threading.Lock()

    def submit_function(self, function: Callable[[], None]) -> None:
        """Start `function` immediately, on a new thread if none is idle."""
        if not self._claim_idle_thread():
            threading.Thread(target=self._run_worker, name="toolwire-tool", daemon=True).start()
        self._queue.put(function)

    def _claim_idle_thread(self) -> bool:
        try:
            self._idle_tokens.pop()
        except IndexError:
            return False
        return True

    def _run_worker(self) -> None:
        while True:
            try:
                self._queue.get(timeout=_IDLE_TIMEOUT_SECONDS)()
                self._idle_tokens.append(None)
            except Empty:
                if self._claim_idle_thread():
                    return

    def submit_coroutine(self, coroutine: Coroutine[Any, Any, None]) -> Callable[[], None]:
        """Start `coroutine` on a background event loop, and return a function that cancels it."""
        import asyncio

        # An async tool that starts a blocking run blocks its own loop, so that run gets another.
        # So does every run while a cancelled tool still blocks the shared loop.
        thread = threading.current_thread()
        loop = self._get_event_loop(thread if thread.name == _LOOP_THREAD_NAME else None)
        while loop in self._responsive:
            if self._responsive[loop].wait(_BLOCKED_LOOP_TIMEOUT_SECONDS):
                break
            loop = self._get_event_loop(loop)
        future = asyncio.run_coroutine_threadsafe(coroutine, loop)

        def cancel_coroutine() -> None:
            future.cancel()
            self._responsive[loop] = responsive = threading.Event()
            loop.call_soon_threadsafe(responsive.set)

        return cancel_coroutine

    def wait_for(self, awaitable: Awaitable[T]) -> T:
        """Block until `awaitable` completes on a background event loop, and return its result."""
        from concurrent.futures import Future

        async def forward_result() -> None:
            try:
                future.set_result(await awaitable)
            except BaseException as error:
                future.set_exception(error)

        future: Future[T] = Future()
        self.submit_coroutine(forward_result())
        return future.result()

    def _get_event_loop(self, key: object) -> asyncio.AbstractEventLoop:
        """Return a loop that is never closed, because tools keep clients that are bound to it."""
        import asyncio

        with self._lock:
            if key not in self._loops:
                loop = self._loops[key] = asyncio.new_event_loop()
                loop.set_default_executor(self._create_executor())
                threading.Thread(
                    target=loop.run_forever, name=_LOOP_THREAD_NAME, daemon=True
                ).start()
            return self._loops[key]

    async def run_function(self, function: Callable[[], T]) -> T:
        """Await `function` on a thread. Unlike `asyncio.to_thread`, it waits for no free worker."""
        import asyncio

        def resolve_future(outcome: tuple[Any, BaseException | None]) -> None:
            if not future.done():
                future.set_result(outcome)

        def call_function() -> None:
            outcome: tuple[Any, BaseException | None]
            try:
                outcome = context.run(function), None
            except BaseException as error:
                outcome = None, error
            with suppress(RuntimeError):  # The caller's loop has closed.
                loop.call_soon_threadsafe(resolve_future, outcome)

        loop, context = asyncio.get_running_loop(), copy_context()
        future: asyncio.Future[tuple[T, BaseException | None]] = loop.create_future()
        self.submit_function(call_function)
        result, error = await future
        if error is not None:
            raise error
        return result

    def _create_executor(self) -> ThreadPoolExecutor:
        """Return an executor for a tool's `asyncio.to_thread`. asyncio requires this base class."""
        from concurrent.futures import Future, ThreadPoolExecutor

        submit_function = self.submit_function

        class DaemonExecutor(ThreadPoolExecutor):
            def submit(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
                def resolve_future() -> None:
                    if future.set_running_or_notify_cancel():
                        try:
                            future.set_result(function(*args, **kwargs))
                        except BaseException as error:
                            future.set_exception(error)

                future: Future[T] = Future()
                submit_function(resolve_future)
                return future

        return DaemonExecutor()


THREAD_POOL = DaemonThreadPool()
