"""The lifecycle of an MCP connection, and tool calls through it."""

from __future__ import annotations

import asyncio
import atexit
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from toolwire.conversation import Json
from toolwire.errors import InDoubtError, UsageError, require_extra
from toolwire.tools.mcp_client.catalog import CatalogOptions, ToolCatalog, Tools
from toolwire.tools.mcp_client.errors import McpError, SessionExpiredError, describe_error
from toolwire.tools.mcp_client.http import HttpTrace, current_trace
from toolwire.tools.mcp_client.results import convert_result
from toolwire.tools.mcp_client.session import McpSession

with require_extra("mcp"):
    import anyio
    import httpx2
    from mcp import types
    from mcp.client.oauth import OAuthError
    from mcp.shared.exceptions import ConnectionClosedError

_UNSENT_ERRORS = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout, OAuthError)


class McpConnection:
    """An MCP client on a dedicated thread, callable from any thread or event loop."""

    def __init__(
        self,
        label: str,
        create_transport: Callable[[], Any],
        options: CatalogOptions,
        connect_timeout: float,
    ) -> None:
        self._name = f"The MCP server {label}"
        self._create_transport = create_transport
        self._options = options
        self._connect_timeout = connect_timeout
        self._loop: asyncio.AbstractEventLoop | None = None
        """The thread's event loop, while the connection accepts calls."""
        self._thread: threading.Thread | None = None

    def __enter__(self) -> Tools:
        ready = self._start_thread()
        try:
            return ready.result()
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_: object) -> None:
        thread, self._thread, self._loop = self._thread, None, None
        if thread is not None:
            self._stop_signal.set_result(None)
            thread.join()
            atexit.unregister(self.__exit__)

    async def __aenter__(self) -> Tools:
        ready = self._start_thread()
        try:
            return await asyncio.wrap_future(ready)
        except BaseException:
            await self.__aexit__()
            raise

    async def __aexit__(self, *_: object) -> None:
        await asyncio.shield(asyncio.get_running_loop().run_in_executor(None, self.__exit__))

    def __iter__(self) -> Any:
        raise UsageError("Connect first: with mcp_tools(...) as tools: Agent(model, tools)")

    def _start_thread(self) -> Future[Tools]:
        if self._thread is not None:
            raise UsageError(f"{self._name} is already connected.")
        ready: Future[Tools] = Future()
        ready.set_running_or_notify_cancel()
        self._stop_signal: Future[None] = Future()
        self._thread = threading.Thread(
            target=asyncio.run, args=[self._run_sessions(ready)], name="toolwire-mcp", daemon=True
        )
        self._thread.start()
        atexit.register(self.__exit__)
        return ready

    async def _run_sessions(self, ready: Future[Tools]) -> None:
        self._catalog = ToolCatalog(self._name, self._options, self.call_tool)
        reason = "the connection was closed"
        try:
            async with anyio.create_task_group() as self._tasks:
                scope = self._tasks.cancel_scope
                asyncio.wrap_future(self._stop_signal).add_done_callback(lambda _: scope.cancel())
                session = self._start_session()
                await session.connect_finished.wait()
                reason = session.failure
                if session.is_open:
                    self._loop = asyncio.get_running_loop()
                    ready.set_result(self._catalog.tools)
                    await anyio.sleep_forever()
        except Exception as error:
            reason = describe_error(error)
        self._loop = None
        if not ready.done():
            ready.set_exception(UsageError(f"{self._name} cannot be used: {reason}."))

    def _start_session(self) -> McpSession:
        self._session = McpSession(
            self._name, self._create_transport, self._catalog.update_tools, self._connect_timeout
        )
        self._tasks.start_soon(self._session.run_client)
        return self._session

    async def _get_open_session(self) -> McpSession:
        """Return the session, or a new one that concurrent calls share if it has ended."""
        session = self._session
        if session.is_open:  # Even a wait for a set event lets another call close the session.
            return session
        if session.connect_finished.is_set():
            session = self._start_session()
        await session.connect_finished.wait()
        if not session.is_open:
            raise SessionExpiredError(
                f"{self._name} did not take the call: its session ended, and a new one failed: "
                f"{session.failure}."
            )
        return session

    async def call_tool(
        self, name: str, arguments: Json, on_progress: Callable[[str], None]
    ) -> Any:
        """Call the tool `name`. Cancellation, as on a timeout, is forwarded to the server."""
        if (loop := self._loop) is None:
            raise McpError(f"{self._name} is no longer connected, so the call was not sent.")
        request = self._send_call(name, arguments, on_progress)
        return convert_result(
            await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(request, loop))
        )

    async def _send_call(
        self, name: str, arguments: Json, on_progress: Callable[[str], None]
    ) -> types.CallToolResult:
        """Send a call, and resend it once if the server rejected its session without running it."""

        async def report_progress(
            progress: float, total: float | None, message: str | None
        ) -> None:
            on_progress(message or (f"{progress:g} of {total:g}" if total else f"{progress:g}"))

        for _ in range(2):
            session = await self._get_open_session()
            self._catalog.require_tool(name)
            current_trace.set(trace := HttpTrace("tools/call"))
            try:
                return await session.call_tool(name, arguments, report_progress)
            except Exception as error:
                reason = describe_error(error, trace.failure)
                if trace.is_session_expired:
                    session.close_when_idle()
                if not _is_rejected_call(error, trace):
                    if _is_process_exit(error, trace):
                        self._loop = None
                    raise InDoubtError(f"{self._name} gave no result: {reason}.") from error
            if not trace.is_session_expired:
                break
        # This has no cause, because a chained connection error would mean an unknown outcome.
        raise McpError(f"{self._name} did not take the call: {reason}.")


def _is_rejected_call(error: Exception, trace: HttpTrace) -> bool:
    """A JSON-RPC code is no proof, because a handler can raise any code after its effect."""
    if trace.is_delivered:
        return False
    if isinstance(error, ConnectionClosedError):
        return isinstance(error.__cause__, _UNSENT_ERRORS)
    return bool(trace.failure) or isinstance(error, OAuthError)


def _is_process_exit(error: Exception, trace: HttpTrace) -> bool:
    """Over HTTP, a closed connection has a cause or a response, and the next call may succeed."""
    is_http = trace.is_delivered or error.__cause__ is not None
    return isinstance(error, ConnectionClosedError) and not is_http
