"""One session with an MCP server, which keeps its tool list current."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from toolwire.conversation import Json
from toolwire.errors import require_extra
from toolwire.tools.mcp_client.errors import McpError, describe_error
from toolwire.tools.mcp_client.http import HttpTrace, current_trace
from toolwire.tools.mcp_client.wire import unwrap_value

with require_extra("mcp"):
    import anyio
    from mcp import Client, MCPError, types
    from mcp.shared.dispatcher import ProgressFnT
    from mcp.types.version import MODERN_PROTOCOL_VERSIONS

MAX_TOOLS = 10_000
_REFRESH_WAIT_SECONDS = 1
_REFRESH_INTERVAL_SECONDS = 0.05
_MAX_RETRY_SECONDS = 60

logger = logging.getLogger("toolwire")


class McpSession:
    """An SDK client. Create and use it on one event loop.

    Args:
        name: The server's name for messages.
        create_transport: Returns a new SDK transport.
        update_tools: Receives the tool definitions, initially and after each change.
        connect_timeout: The time limit in seconds to connect, and to list the tools.
    """

    def __init__(
        self,
        name: str,
        create_transport: Callable[[], Any],
        update_tools: Callable[[list[Any]], None],
        connect_timeout: float,
    ) -> None:
        self._name = name
        self._update_tools = update_tools
        self._connect_timeout = connect_timeout
        self._client = Client(
            create_transport(),
            message_handler=self._handle_message,
            # A call has executed even if its result violates the output schema.
            validate_tool_results=False,
            cache=None,
        )
        self._scope = anyio.CancelScope()
        self._call_count = 0
        self._tools_changed = anyio.Event()
        self._tools_refreshed: anyio.Event | None = None
        self.connect_finished = anyio.Event()
        self.is_open = False
        """Whether the session accepts new calls."""
        self.failure = f"the connection timed out after {connect_timeout:g} s (connect_timeout)"
        """The reason, if the session could not be opened."""

    async def run_client(self) -> None:
        """Connect, and keep the session open until it is closed or the task is cancelled."""
        current_trace.set(trace := HttpTrace())
        self._scope.deadline = anyio.current_time() + self._connect_timeout
        try:
            # The SDK still stops the server in a cancelled scope, but not in a cancelled task.
            with self._scope:
                async with self._client, anyio.create_task_group() as tasks:
                    self._update_tools(await _list_tools(self._client))
                    self._scope.deadline, self.is_open = math.inf, True
                    self.connect_finished.set()
                    tasks.start_soon(self._subscribe_to_changes)
                    await self._refresh_tools()
        except Exception as error:
            self.failure = describe_error(error, trace.failure)
        finally:
            self.is_open = False
            self.connect_finished.set()

    def close_when_idle(self) -> None:
        """Accept no more calls, and close after the calls in progress have their results."""
        self.is_open = False
        if not self._call_count:
            self._scope.cancel()

    async def call_tool(
        self, name: str, arguments: Json, on_progress: ProgressFnT
    ) -> types.CallToolResult:
        """Send one call. If it changes the tool list, wait briefly for the new list."""
        self._call_count += 1
        try:
            result = await self._client.call_tool(name, arguments, progress_callback=on_progress)
        finally:
            self._call_count -= 1
            if not self.is_open:
                self.close_when_idle()
        if self._tools_refreshed is not None:
            with anyio.move_on_after(_REFRESH_WAIT_SECONDS):
                await self._tools_refreshed.wait()
        return result

    async def _handle_message(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self._tools_refreshed = self._tools_refreshed or anyio.Event()
            self._tools_changed.set()

    async def _refresh_tools(self) -> None:
        while True:
            await self._tools_changed.wait()
            self._tools_changed = anyio.Event()
            try:
                with anyio.fail_after(self._connect_timeout):
                    definitions = await _list_tools(self._client)
                if self.is_open:
                    self._update_tools(definitions)
            except Exception as error:
                reason = describe_error(error)
                logger.warning("%s did not list its changed tools: %r", self._name, reason)
            if self._tools_refreshed and not self._tools_changed.is_set():
                self._tools_refreshed.set()
                self._tools_refreshed = None
            await anyio.sleep(_REFRESH_INTERVAL_SECONDS)

    async def _subscribe_to_changes(self) -> None:
        """Since protocol version 2026-07-28, a server notifies only its subscribers."""
        client, delay = self._client, 1
        capability = client.server_capabilities.tools
        is_modern = client.protocol_version in MODERN_PROTOCOL_VERSIONS
        while is_modern and capability and capability.list_changed:
            with suppress(Exception):  # The subscription is retried, and calls do not need it.
                async with client.listen(tools_list_changed=True) as subscription:
                    self._tools_changed.set()  # Changes before the subscription are not replayed.
                    async for _ in subscription:  # `_handle_message` also receives each event.
                        delay = 1
            await anyio.sleep(delay)
            delay = min(2 * delay, _MAX_RETRY_SECONDS)


async def _list_tools(client: Client) -> list[Any]:
    """Return the definitions of all pages, as the server sent them."""
    definitions: list[Any] = []
    cursor: str | None = None
    requested_cursors: set[str | None] = set()
    while cursor not in requested_cursors:
        requested_cursors.add(cursor)
        try:
            page = await client.list_tools(cursor=cursor)
        except MCPError as error:
            # An empty cursor is valid, but some servers use it to mark the last page.
            if cursor == "" and error.code == types.INVALID_PARAMS:
                break
            raise
        definitions += [unwrap_value(mcp_tool.meta) for mcp_tool in page.tools]
        if max(len(definitions), len(requested_cursors)) > MAX_TOOLS:
            raise McpError(f"its tool list exceeds {MAX_TOOLS:,} tools or pages")
        cursor = page.next_cursor
    return definitions
