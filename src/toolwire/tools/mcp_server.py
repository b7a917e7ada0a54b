"""Serves tools over MCP, with the same validation, timeouts and error messages as the loop."""

from __future__ import annotations

import asyncio
import json
import os
import re
import secrets
import socket
import sys
from collections.abc import AsyncIterator, Iterable
from importlib.metadata import version
from itertools import count
from typing import Any, BinaryIO, TextIO
from urllib.parse import quote

from toolwire._util import json as json_util
from toolwire._util.text import escape_control_characters
from toolwire.conversation import Call, CallResult, File, Image, Text
from toolwire.definition import Context, Tool
from toolwire.errors import UsageError, require_extra
from toolwire.execution.executor import Job, Progress, ToolExecutor, create_job
from toolwire.execution.registry import ToolInput, ToolRegistry, normalize_tools
from toolwire.execution.results import create_not_run_result, create_unknown_result
from toolwire.execution.serialization import serialize_text
from toolwire.run.claims import create_claim, create_key_mismatch_result
from toolwire.run.entries import CallEnded
from toolwire.run.options import DEFAULTS
from toolwire.run.persistence import Persistence

with require_extra("mcp"):
    import anyio
    from mcp import MCPError, stdio_server, types
    from mcp.server import Server, ServerRequestContext
    from mcp.types.version import MODERN_PROTOCOL_VERSIONS

_MAX_RESULT_CHARS = DEFAULTS["max_result_chars"]
_MAX_PENDING_APPROVALS = 1000
_INEXACT_NUMBER = re.compile(rb"[0-9.]{16}|[0-9][eE][+-]?[0-9]{3}")
# Some clients accept a form with no fields without showing it.
_APPROVAL_FORM = {
    "type": "object",
    "properties": {"approve": {"type": "boolean", "title": "Run this call", "default": False}},
    "required": ["approve"],
}

_Request = ServerRequestContext[Any, Any]


def make_server(tools: Iterable[ToolInput]) -> Server[Any]:
    """Create an MCP server.

    Args:
        tools: The tools to serve, as `Agent` takes them.

    Returns:
        A low-level `Server` of the official MCP SDK.

    Raises:
        UsageError: A tool is invalid, or is run by a provider.
    """
    service = _ToolService(tools)
    return Server(
        "toolwire",
        version=version("toolwire"),
        on_list_tools=service.list_tools,
        on_call_tool=service.call_tool,
    )


def claim_stdio() -> tuple[BinaryIO, TextIO]:
    """Take stdin and stdout for the protocol. From now on, whatever is printed goes to stderr.

    The SDK does so only while it serves, and tool files also print as they load and exit.
    """
    incoming = os.fdopen(os.dup(0), "rb")
    outgoing = os.fdopen(os.dup(1), "w", encoding="utf-8", newline="\n")
    with open(os.devnull, "rb") as null_device:  # noqa: PTH123
        os.dup2(null_device.fileno(), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return incoming, outgoing


async def serve_stdio(server: Server[Any], incoming: BinaryIO, outgoing: TextIO) -> None:
    """Serve on the streams that `claim_stdio` returned."""

    async def read_lines() -> AsyncIterator[str]:
        async for line in anyio.wrap_file(incoming):
            yield _quote_inexact_numbers(line).decode(errors="replace")

    stdin: Any = read_lines()  # the SDK only iterates over it
    async with stdio_server(stdin, anyio.wrap_file(outgoing)) as (read_stream, write_stream):
        await server.run(read_stream, write_stream, server.create_initialization_options())


async def serve_http(server: Server[Any], listener: socket.socket) -> None:
    """Serve at /mcp. The SDK refuses any Host or Origin but loopback, so web pages cannot call."""
    import uvicorn

    app = server.streamable_http_app()
    # Unlike httptools, h11 reads the body of a request that offers `Upgrade: h2c`.
    config = uvicorn.Config(
        app, http="h11", ws="none", log_level="error", timeout_graceful_shutdown=2
    )
    await uvicorn.Server(config).serve([listener])


def _quote_inexact_numbers(message: bytes) -> bytes:
    """Quote the numbers that the SDK's floats would round. Validation unquotes them exactly."""
    try:
        if _INEXACT_NUMBER.search(message):
            return json_util.encode_json(json_util.decode_plain_json(message))
    except (ValueError, RecursionError):
        pass  # The SDK reports the error.
    return message


class _ToolService:
    def __init__(self, tools: Iterable[ToolInput]) -> None:
        self._registry = ToolRegistry(normalize_tools(tools), DEFAULTS)
        for server_tool in self._registry.server_tools:
            raise UsageError(
                f"{server_tool.name} is run by a model's provider, so it cannot be served."
            )
        self._pending_approvals: dict[str, str] = {}
        """The question of each token. An answer is valid once, and only for its own question."""

    async def list_tools(self, request: _Request, params: object) -> types.ListToolsResult:
        return types.ListToolsResult(
            tools=[
                types.Tool(
                    name=tool.name,
                    description=tool.description,
                    input_schema=json_util.decode_plain_json(
                        json_util.encode_json(tool.parameters)
                    ),
                    annotations=types.ToolAnnotations(idempotent_hint=tool.repeatable),
                )
                for tool in self._registry.tools.values()
            ]
        )

    async def call_tool(
        self, request: _Request, params: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        tool = self._registry.tools.get(params.name)
        if tool is None:
            raise MCPError(types.INVALID_PARAMS, self._registry.describe_unknown_tool(params.name))
        arguments = params.arguments
        if request.request is not None:  # over HTTP, where the SDK has parsed the body already
            body = _quote_inexact_numbers(await request.request.body())
            arguments = json.loads(body)["params"].get("arguments")
        call = Call(str(request.request_id), tool.name, json.dumps(arguments or {}))
        job = create_job(call, tool, secrets.token_hex(12), _MAX_RESULT_CHARS)
        if isinstance(job, CallResult):
            return _convert_result(job)
        verdict = tool.evaluate_approval(job.values, Context(None, job.idempotency_key, call.id))
        if verdict if isinstance(verdict, bool) else await verdict:
            rejection = await self._request_approval(
                request, params, _format_approval_question(tool, job.values)
            )
            if isinstance(rejection, types.InputRequiredResult):
                return rejection
            if rejection:
                return _convert_result(create_not_run_result(call, rejection))
        execute = _execute_job_once if tool.idempotency_key else _execute_job
        return _convert_result(await execute(job, request))

    async def _request_approval(
        self, request: _Request, params: types.CallToolRequestParams, question: str
    ) -> types.InputRequiredResult | str | None:
        """Return None if approved, the reason for a rejection, or a request for the client."""
        capabilities = request.session.client_capabilities
        forms = capabilities.elicitation if capabilities else None
        if forms is None or (forms.form is None and forms.url is not None):
            return "It needs a person's approval, and this MCP client cannot ask for it."
        answer: object
        if request.protocol_version not in MODERN_PROTOCOL_VERSIONS:
            try:
                answer = await request.session.elicit_form(
                    question, _APPROVAL_FORM, request.request_id
                )
            except MCPError as error:
                return f"It needs a person's approval, and asking for it failed: {error}"
        elif self._pending_approvals.pop(params.request_state or "", None) == question:
            answer = (params.input_responses or {}).get("approval")
        else:
            return self._create_input_request(question)
        accepted = isinstance(answer, types.ElicitResult) and answer.action == "accept"
        form = getattr(answer, "content", None) or {}
        return None if accepted and form.get("approve") is True else "The user denied this call."

    def _create_input_request(self, question: str) -> types.InputRequiredResult:
        if len(self._pending_approvals) >= _MAX_PENDING_APPROVALS:
            del self._pending_approvals[next(iter(self._pending_approvals))]
        token = secrets.token_urlsafe()
        self._pending_approvals[token] = question
        form = types.ElicitRequestFormParams(message=question, requested_schema=_APPROVAL_FORM)
        return types.InputRequiredResult(
            input_requests={"approval": types.ElicitRequest(params=form)}, request_state=token
        )


def _format_approval_question(tool: Tool[..., Any], values: dict[str, Any]) -> str:
    """Escape control characters, because a person must see everything that they approve."""
    return f"Run {tool.name} with {escape_control_characters(serialize_text(values))}?"


async def _execute_job_once(job: Job, request: _Request) -> CallResult:
    """Execute `job` unless the default store has a call with its idempotency key."""
    persistence, claim = Persistence(None, None), create_claim(job, attempt=1)
    outcome = await asyncio.to_thread(persistence.acquire_claim, claim, lambda: True)
    if isinstance(outcome, CallEnded):
        return outcome.result
    if outcome == "unknown":
        return create_unknown_result(job.call, "An earlier call with its key did not finish.")
    if outcome == "mismatch":
        return create_key_mismatch_result(job)
    ended = None
    try:
        ended = CallEnded(await _execute_job(job, request), job.seconds, job.value)
        return ended.result
    finally:
        persistence.add_settlements([(claim, ended)], [])
        await asyncio.shield(asyncio.to_thread(persistence.save_and_close))


async def _execute_job(job: Job, request: _Request) -> CallResult:
    executor = ToolExecutor(None, _MAX_RESULT_CHARS)
    executor.event_loop = asyncio.get_running_loop()
    steps = count(1)
    try:
        executor.start_job(job)
        while True:
            await executor.wait_async()
            for report in executor.collect_reports():
                if isinstance(report, Job):
                    return report.create_result(_MAX_RESULT_CHARS)
                if isinstance(report, Progress):
                    await request.session.report_progress(next(steps), message=report.text)
    finally:
        executor.cancel_tasks()


def _convert_result(result: CallResult) -> types.CallToolResult:
    parts = [Text(result.content)] if isinstance(result.content, str) else result.content
    blocks = [_convert_part(part) for part in parts if isinstance(part, Text | Image | File)]
    return types.CallToolResult(content=blocks, is_error=result.is_error)


def _convert_part(part: Text | Image | File) -> types.ContentBlock:
    if isinstance(part, Text):
        return types.TextContent(text=part.text)
    if part.url:
        return types.ResourceLink(name=part.url, uri=part.url)
    if isinstance(part, Image):
        return types.ImageContent(data=part.data, mime_type=part.media_type)
    uri = f"attachment:{quote(part.name or 'file')}"
    file = types.BlobResourceContents(uri=uri, blob=part.data, mime_type=part.media_type)
    return types.EmbeddedResource(resource=file)
