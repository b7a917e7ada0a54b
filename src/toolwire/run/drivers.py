"""A blocking and an async driver, which perform a run's steps."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import AsyncGenerator, Generator
from contextlib import aclosing, closing
from typing import cast

from toolwire.conversation import Request
from toolwire.errors import ProviderError
from toolwire.run.lifecycle import Run, RunEvent
from toolwire.run.result import Result
from toolwire.run.steps import BlockingStep, Sleep, Wait


def drive_blocking(run: Run) -> Generator[RunEvent, None, None]:
    """Perform the steps of `run` on this thread, and yield its events."""
    try:
        for step in run.generate_steps():
            if isinstance(step, list):
                yield from step
            elif isinstance(step, Request):
                try:
                    with closing(run.loop.model.reply(step)) as batches:
                        for events in batches:
                            yield from run.handle_model_events(events)
                except ProviderError as error:
                    run.handle_model_error(error)
            elif isinstance(step, BlockingStep):
                step.run_blocking()
            elif isinstance(step, Sleep):
                time.sleep(step.seconds)
            elif step is Wait.FOR_TOOLS:
                run.executor.wait_blocking()
    except BaseException as error:
        if release := run.abort(error):
            release()
        raise


async def drive_async(run: Run) -> AsyncGenerator[RunEvent, None]:
    """Perform the steps of `run` on the running event loop, and yield its events."""
    import asyncio

    run.executor.event_loop = asyncio.get_running_loop()
    try:
        for step in run.generate_steps():
            if isinstance(step, list):
                for entry in step:
                    yield entry
            elif isinstance(step, Request):
                try:
                    async with aclosing(run.loop.model.areply(step)) as batches:
                        async for events in batches:
                            for event in run.handle_model_events(events):
                                yield event
                except ProviderError as error:
                    run.handle_model_error(error)
            elif isinstance(step, BlockingStep):
                await step.run_async()
            elif step is Wait.FOR_TOOLS:
                await run.executor.wait_async()
            else:
                await asyncio.sleep(step.seconds if isinstance(step, Sleep) else 0)
    except BaseException as error:
        await abort_async(run, error)
        raise


def complete_blocking(run: Run) -> Result:
    """Drive `run` on this thread, and return only its result."""
    return cast(Result, deque(drive_blocking(run), maxlen=1)[0])


async def complete_async(run: Run) -> Result:
    """Drive `run` on the running event loop, and return only its result."""
    async for event in drive_async(run):
        last_event = event
    return cast(Result, last_event)


async def abort_async(run: Run, error: BaseException) -> None:
    """Abort `run`. Its record is released even if this task is cancelled again."""
    if release := run.abort(error):
        import asyncio

        await asyncio.shield(asyncio.get_running_loop().run_in_executor(None, release))
