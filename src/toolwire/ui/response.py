"""An HTTP response that does not depend on a web framework."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, MutableMapping
from contextlib import suppress
from typing import Any

Producer = Callable[[Callable[[bytes], None]], Awaitable[None]]

_KEEP_ALIVE_SECONDS = 15
# The event loop holds only weak references to its tasks.
_running_tasks: set[asyncio.Task[None]] = set()


class UIResponse:
    """An ASGI app, and an async iterator of the response's bytes. It can be sent once.

    The run starts when the body is first read, and continues to its end if the client disconnects.

    Attributes:
        status_code: 200 for a stream of events. Otherwise the body is an error message.
        headers: The response headers.
    """

    def __init__(self, status_code: int, headers: dict[str, str], body: bytes | Producer) -> None:
        self.status_code = status_code
        self.headers = headers | {"x-content-type-options": "nosniff"}
        self._task: asyncio.Task[None] | None = None
        self._chunks = self._generate_chunks(body)

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self

    async def __anext__(self) -> bytes:
        return await anext(self._chunks)

    async def __call__(
        self, scope: Any, receive: Any, send: Callable[[MutableMapping[str, Any]], Awaitable[None]]
    ) -> None:
        headers = [(name.encode(), value.encode()) for name, value in self.headers.items()]
        with suppress(OSError):  # The client has disconnected.
            await send(
                {"type": "http.response.start", "status": self.status_code, "headers": headers}
            )
            async for chunk in self:
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
            await send({"type": "http.response.body", "body": b""})
        if self._task:  # A graceful shutdown waits for requests, but not for other tasks.
            await asyncio.shield(self._task)

    async def _generate_chunks(self, body: bytes | Producer) -> AsyncIterator[bytes]:
        if isinstance(body, bytes):
            yield body
            return
        queue = asyncio.Queue[bytes | None]()
        # Frameworks cancel the reader on a disconnect, which must not cancel a running tool.
        task = self._task = asyncio.ensure_future(body(queue.put_nowait))
        _running_tasks.add(task)
        task.add_done_callback(_running_tasks.discard)
        task.add_done_callback(lambda _: queue.put_nowait(None))
        while True:
            try:
                async with asyncio.timeout(_KEEP_ALIVE_SECONDS):
                    chunk = await queue.get()
            except TimeoutError:
                chunk = b": keep-alive\n\n"
            if chunk is None:
                return
            yield chunk
