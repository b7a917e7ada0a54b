"""Starts, restarts and stops worker processes, and sends them messages through pipes."""

from __future__ import annotations

import logging
import multiprocessing
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.process import BaseProcess
from typing import Any, NamedTuple

logger = logging.getLogger("toolwire.gateway")


class _Worker(NamedTuple):
    process: BaseProcess
    pipe: Any


class Supervisor:
    """Runs `worker_count` processes, each of which calls `target(pipe, state)`.

    A worker receives each new state on its pipe, then None when it must stop. The pipe reaches end
    of file if this process dies.
    """

    def __init__(self, target: Callable[[Any, Any], None], state: Any, worker_count: int) -> None:
        self._target, self._state = target, state
        self._workers = [self._start_worker() for _ in range(worker_count)]

    def update_state(self, state: Any) -> None:
        """Send `state` to every worker, and use it for those that start later."""
        self._state = state
        self._broadcast_message(state)

    def replace_dead_workers(self) -> None:
        """Start a worker for each one that has exited."""
        for index, (process, pipe) in enumerate(self._workers):
            if not process.is_alive():
                logger.error(
                    "Worker %s exited with status %s. Replacing it", process.pid, process.exitcode
                )
                pipe.close()
                self._workers[index] = self._start_worker()

    def stop_workers(self) -> None:
        """Tell every worker to stop, and wait until all have exited."""
        self._broadcast_message(None)
        for worker in self._workers:
            worker.process.join()

    def _broadcast_message(self, message: Any) -> None:
        for worker in self._workers:
            with suppress(OSError):  # The worker has exited.
                worker.pipe.send(message)

    def _start_worker(self) -> _Worker:
        context = multiprocessing.get_context("spawn")
        reader, writer = context.Pipe(duplex=False)
        process = context.Process(target=self._target, args=(reader, self._state))
        process.start()
        reader.close()
        return _Worker(process, writer)
