"""A scripted HTTP provider on a loopback port."""

from __future__ import annotations

import re
import socket
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import msgspec

from toolwire.conversation import Dialect, Json, Reply, Request
from toolwire.dialects import get_codec
from toolwire.dialects.rules import find_violations
from toolwire.errors import BadRequestError, NotFoundError, ProviderError, UsageError
from toolwire.testing.script import ForcingMode, Script, iter_stream_events, replace_call_ids
from toolwire.testing.turns import Fault, RawResponse, Turn

if TYPE_CHECKING:
    from toolwire.models.remote import Model

_PATHS: dict[str, Dialect] = {
    "/v1/chat/completions": "chat",
    "/v1/messages": "messages",
    "/v1/responses": "responses",
}
_SHUTDOWN_POLL_SECONDS = 0.01
_JSON_HEADERS = {"content-type": "application/json"}


class RecordedRequest(NamedTuple):
    """An HTTP request that a `ScriptedServer` received."""

    path: str
    headers: dict[str, str]
    """The request headers, with lowercase names."""
    body: Any
    """The decoded body, or None if it is not valid JSON."""
    raw: bytes


class ScriptedServer:
    """An HTTP server that serves a script in every dialect and validates requests as providers do.

    Use it as a context manager. A script error, such as too few turns or a failed assertion in a
    function, is raised on exit.

    Args:
        *turns: One turn per request: text, a call, a list of those, a `Reply`, an exception, a
            fault, or a function that takes the `Request` and returns a turn.
        repeat: Whether to restart the script after its last turn.
        forcing: How to handle a forced tool choice: "honour" passes it to the script's functions,
            "ignore" removes it from the request, and "refuse" fails with status 400.
    """

    def __init__(self, *turns: Turn, repeat: bool = False, forcing: ForcingMode = "honour") -> None:
        self.requests: list[RecordedRequest] = []
        self.connections = 0
        """The number of accepted connections."""
        self._script = Script(turns, repeat, forcing)
        self._script_errors: list[BaseException] = []
        self._sockets: set[socket.socket] = set()
        self._closing = threading.Event()

    def __enter__(self) -> Self:
        self._listener = _TCPServer(("127.0.0.1", 0), _RequestHandler)
        self._listener.owner = self
        threading.Thread(
            target=self._listener.serve_forever, args=[_SHUTDOWN_POLL_SECONDS], daemon=True
        ).start()
        return self

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        self._closing.set()
        self._listener.shutdown()
        self._listener.server_close()
        for connection in list(self._sockets):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        if self._script_errors:
            raise self._script_errors[0]

    def base_url(self, dialect: Dialect = "chat") -> str:
        """Return the base URL in the form that the official SDK expects.

        Args:
            dialect: The API dialect of the SDK.

        Returns:
            The URL to pass as `base_url`.

        Raises:
            UsageError: The server has not been started.
        """
        if not hasattr(self, "_listener"):
            raise UsageError("a ScriptedServer only listens inside its with block")
        origin = f"http://127.0.0.1:{self._listener.server_address[1]}"
        return origin if dialect == "messages" else f"{origin}/v1"

    def model(self, dialect: Dialect = "chat", name: str = "scripted", **options: Any) -> Model:
        """Create a `Model` that sends its requests to this server.

        Args:
            dialect: The API dialect.
            name: The model name.
            **options: Other arguments of `Model`.

        Returns:
            The model, with a placeholder `api_key` unless `options` has one.
        """
        from toolwire.models.remote import Model

        options = {"api_key": "scripted-key"} | options
        return Model(name, dialect=dialect, base_url=self.base_url(dialect), **options)

    def _resolve_turn(
        self, dialect: Dialect, recorded: RecordedRequest
    ) -> tuple[Fault, Request | None]:
        try:
            request = _parse_request(dialect, recorded)
        except ProviderError as validation_error:
            return Fault(validation_error), None
        try:
            fault = self._script.resolve_next_turn(request, request.model)
            if isinstance(fault.turn, Reply | RawResponse | ProviderError):
                return fault, request
            raise fault.turn
        except ProviderError as error:
            return Fault(error), None
        except BaseException as script_error:
            self._script_errors.append(script_error)
            return Fault(BadRequestError(f"The script failed: {script_error}", status=400)), None


def _parse_request(dialect: Dialect, recorded: RecordedRequest) -> Request:
    body: Json = recorded.body
    if not isinstance(body, dict) or not body.get("model"):
        raise BadRequestError("The body must be a JSON object with a model", status=400)
    if dialect == "messages" and "anthropic-version" not in recorded.headers:
        raise BadRequestError("anthropic-version: header is required", status=400)
    if violations := find_violations(dialect, body):
        raise BadRequestError(
            "; ".join(f"{violation.path}: {violation.message}" for violation in violations),
            status=400,
        )
    try:
        return get_codec(dialect).decode_request(recorded.raw)
    except UsageError as error:
        raise BadRequestError(str(error), status=400) from error


def _encode_chunks(dialect: Dialect, fault: Fault, request: Request) -> list[bytes]:
    codec = get_codec(dialect)
    # Codecs generate missing call IDs, so encode placeholders and remove them afterwards.
    reply = replace_call_ids(fault.turn, "placeholder_id_{}") if fault.without_ids else fault.turn
    if request.stream:
        encoder = codec.StreamEncoder(request)
        chunks = [encoder.feed([event]) for event in iter_stream_events(reply)]
    else:
        chunks = [codec.encode_reply(reply, request)]
    if fault.without_ids:
        return [re.sub(rb'"placeholder_id_\d+"', b'""', chunk) for chunk in chunks]
    return chunks


class _TCPServer(ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 256
    owner: ScriptedServer

    def process_request(self, request: Any, client_address: Any) -> None:
        self.owner.connections += 1
        self.owner._sockets.add(request)
        super().process_request(request, client_address)

    def shutdown_request(self, request: Any) -> None:
        self.owner._sockets.discard(request)
        super().shutdown_request(request)


class _RequestHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _TCPServer

    def handle(self) -> None:
        with suppress(OSError):  # A client may disconnect at any time.
            super().handle()

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def do_POST(self) -> None:
        owner = self.server.owner
        raw = self.rfile.read(int(self.headers.get("content-length", 0)))
        try:
            body = msgspec.json.decode(raw)
        except (ValueError, RecursionError):
            body = None
        headers = {name.lower(): value for name, value in self.headers.items()}
        recorded = RecordedRequest(self.path, headers, body, raw)
        owner.requests.append(recorded)
        dialect = _PATHS.get(self.path.partition("?")[0])
        if dialect is None:
            fault, request = Fault(NotFoundError(f"No such path: {self.path}", status=404)), None
        else:
            fault, request = owner._resolve_turn(dialect, recorded)
        if fault.dropped or (fault.delay and owner._closing.wait(fault.delay)):
            self.close_connection = True
        else:
            self._send_turn(dialect or "chat", fault, request)

    do_GET = do_POST

    def _send_turn(self, dialect: Dialect, fault: Fault, request: Request | None) -> None:
        turn = fault.turn
        if isinstance(turn, RawResponse):
            self._write_response(turn.status, dict(turn.headers), [turn.body], fault)
        elif isinstance(turn, ProviderError) or request is None:
            status, body = get_codec(dialect).encode_error(turn)
            self._write_response(
                turn.status or status, _JSON_HEADERS | dict(turn.headers), [body], fault
            )
        else:
            content_type = "text/event-stream" if request.stream else "application/json"
            self._write_response(
                200, {"content-type": content_type}, _encode_chunks(dialect, fault, request), fault
            )

    def _write_response(
        self, status: int, headers: dict[str, str], chunks: list[bytes], fault: Fault
    ) -> None:
        owner = self.server.owner
        is_stream = "event-stream" in headers["content-type"]
        length = sum(map(len, chunks))
        if fault.cut_mode and len(chunks) > 1:
            chunks = chunks[: int((len(chunks) - 1) * fault.cut_fraction)]
        elif fault.cut_mode:
            chunks = [chunks[0][: int((length - 1) * fault.cut_fraction)]]
        if fault.cut_mode == "cleanly":
            length = sum(map(len, chunks))
        if fault.bytewise:
            chunks = [bytes([byte]) for chunk in chunks for byte in chunk]
        request_id = f"req_{len(owner.requests)}"
        framing_headers = (
            {"transfer-encoding": "chunked"} if is_stream else {"content-length": str(length)}
        )
        headers = {"request-id": request_id, "x-request-id": request_id} | framing_headers | headers
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        for chunk in filter(None, chunks):
            self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk) if is_stream else chunk)
            if fault.chunk_delay and owner._closing.wait(fault.chunk_delay):
                break
        if fault.cut_mode == "abruptly":
            self.close_connection = True
        elif is_stream:
            self.wfile.write(b"0\r\n\r\n")
