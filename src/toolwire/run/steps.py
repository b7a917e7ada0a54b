"""The waits and the blocking work that a run asks its driver to perform."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import Enum, auto
from inspect import isawaitable, iscoroutinefunction
from typing import Any, NamedTuple

from toolwire._util.thread_pool import THREAD_POOL


class Wait(Enum):
    """What a driver waits for."""

    FOR_TOOLS = auto()
    FOR_OTHER_TASKS = auto()


class Sleep(NamedTuple):
    """A delay before the next attempt at a lease."""

    seconds: float


class BlockingStep:
    """Functions for the driver to call in order. An async run keeps them off its event loop.

    An exception of the type `caught` is stored in `error`. Any other ends the run.
    """

    def __init__(
        self,
        functions: Sequence[Callable[[], Any]],
        caught: type[Exception] | tuple[()] = (),
    ) -> None:
        self._functions = functions
        self._caught = caught
        self.results: list[Any] = []
        self.error: Exception | None = None

    def run_blocking(self) -> None:
        """Call each function on this thread."""
        try:
            for function in self._functions:
                value = function()
                self.results.append(THREAD_POOL.wait_for(value) if isawaitable(value) else value)
        except self._caught as error:
            self.error = error

    async def run_async(self) -> None:
        """Call each plain function on a worker thread, and await what an async one returns."""
        # A slow store would exhaust the default executor, which also resolves host names.
        try:
            for function in self._functions:
                is_async = iscoroutinefunction(function)
                value = function() if is_async else await THREAD_POOL.run_function(function)
                self.results.append(await value if isawaitable(value) else value)
        except self._caught as error:
            self.error = error
