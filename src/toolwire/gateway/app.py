"""The ASGI app, which authenticates, dispatches and records every request."""

from __future__ import annotations

import asyncio
import logging
import os
import time
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec

from toolwire._util.clock import get_timestamp
from toolwire._util.json import encode_json
from toolwire.conversation import Dialect, Json, Request
from toolwire.dialects import DIALECTS, Codec, get_codec
from toolwire.errors import BadRequestError, NotFoundError, ServerError, ToolwireError, UsageError
from toolwire.gateway import metrics
from toolwire.gateway.auth import authenticate_request
from toolwire.gateway.catalog import Catalog
from toolwire.gateway.config import Config
from toolwire.gateway.connection import (
    JSON_CONTENT_TYPE,
    ClientConnection,
    ConnectionMonitor,
    Headers,
    Receive,
    Scope,
    Send,
)
from toolwire.gateway.embeddings import EmbeddingProxy
from toolwire.gateway.keys import ANONYMOUS_KEY, Key, KeyStore
from toolwire.gateway.ledger.repository import UsageRecord
from toolwire.gateway.ledger.writer import Ledger
from toolwire.gateway.pool import Cooldowns
from toolwire.gateway.proxy import RequestProxy
from toolwire.gateway.request_log import RequestLog
from toolwire.gateway.router import Router, get_error_code
from toolwire.gateway.state.reasoning import ReasoningState
from toolwire.gateway.state.response_api import handle_response_request
from toolwire.gateway.state.responses import ResponseState, create_storage_disabled_error
from toolwire.gateway.state.store import StateStore
from toolwire.models.transport.aiohttp_transport import AiohttpTransport

logger = logging.getLogger("toolwire.gateway")

_MODEL_PATH_PREFIX = "/v1/models/"
_RESPONSE_PATH_PREFIX = "/v1/responses/"
_EMBEDDINGS_PATH = "/v1/embeddings"
_ADMIN_PATH_PREFIX = "/admin/"
_PATH_PREFIXES = (_MODEL_PATH_PREFIX, _RESPONSE_PATH_PREFIX, _ADMIN_PATH_PREFIX)
_HEALTH_MAX_AGE_SECONDS = 0.05
_READ_METHODS, _POST_METHODS = ("GET", "HEAD"), ("POST",)
_CLIENT_CLOSED_REQUEST = 499
_RESTART_SETTINGS = ("ledger", "ledger_env")


class _Endpoint(NamedTuple):
    """An entry in the route table. `handler` takes the connection, path, dialect and key."""

    handler: Callable[[ClientConnection, str, Dialect, Key], Awaitable[None]]
    methods: tuple[str, ...] | None = None
    """None allows every method."""
    dialect: Dialect | None = None
    """None infers the client's dialect from its headers."""
    requires_key: bool = True
    logs_success: bool = False
    """False for monitoring endpoints, and for handlers that log their own line."""


class Gateway:
    """The ASGI app. It does not depend on lifespan events, so it can be mounted in another app.

    Args:
        config: The validated config.
        metrics_directory: The directory through which worker processes share their metrics.
    """

    def __init__(self, config: Config, metrics_directory: Path | None = None) -> None:
        self._transport = AiohttpTransport()
        self.catalog = Catalog(config, self._transport.post)
        self.config = config
        self._cooldowns, self._request_log = Cooldowns(), RequestLog()
        self._router = Router(self.catalog, self._cooldowns)
        self._ledger = Ledger(config.get_ledger_address())
        self._key_store = KeyStore(config, self._ledger)
        self._state_store = StateStore(config.get_ledger_address())
        self._connections = ConnectionMonitor()
        self._metrics = metrics.Metrics(self._connections, metrics_directory)
        self._codecs = {dialect: get_codec(dialect) for dialect in DIALECTS}
        count_tokens = partial(self._proxy_request, is_token_count=True)
        self._endpoints = {
            "/health": _Endpoint(self._send_health, requires_key=False),
            "/ready": _Endpoint(self._send_readiness, requires_key=False),
            "/metrics": _Endpoint(self._send_metrics, _READ_METHODS),
            "/v1/models": _Endpoint(self._send_model_list, _READ_METHODS, logs_success=True),
            _MODEL_PATH_PREFIX: _Endpoint(self._send_model, _READ_METHODS, logs_success=True),
            "/v1/chat/completions": _Endpoint(self._proxy_request, _POST_METHODS, "chat"),
            "/v1/messages": _Endpoint(self._proxy_request, _POST_METHODS, "messages"),
            "/v1/messages/count_tokens": _Endpoint(count_tokens, _POST_METHODS, "messages"),
            "/v1/responses": _Endpoint(self._proxy_request, _POST_METHODS, "responses"),
            _RESPONSE_PATH_PREFIX: _Endpoint(
                self._serve_stored_response,
                ("GET", "DELETE", "POST"),
                "responses",
                logs_success=True,
            ),
            _ADMIN_PATH_PREFIX: _Endpoint(self._serve_admin, requires_key=False, logs_success=True),
            _EMBEDDINGS_PATH: _Endpoint(self._proxy_request, _POST_METHODS, "chat"),
        }

    @property
    def requires_key(self) -> bool:
        """Whether requests need a key: the config has one, or one was ever created."""
        return self._key_store.requires_key

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            if scope["type"] == "lifespan":
                await self._handle_lifespan(receive, send)
            else:
                await send({"type": "websocket.close"})
            return
        connection = ClientConnection(scope, receive, send)
        self._connections.add_connection(connection)
        try:
            await self._handle_request(scope, connection)
        except asyncio.CancelledError:
            task = asyncio.current_task()
            if not (connection.is_disconnected and task and task.uncancel() == 0):
                raise
            await connection.send_timeout_response()
        finally:
            self._connections.discard(connection)
            connection.close()

    def reload_config(self, config: Config) -> list[str]:
        """Apply `config` to new requests. Open requests keep their routes. Any thread may call it.

        Args:
            config: The validated config.

        Returns:
            The changed settings that need a restart, and so keep their previous values.

        Raises:
            UsageError: `config` is invalid, in which case nothing has changed.
        """
        previous_values = {
            name: getattr(self.config, name)
            for name in _RESTART_SETTINGS
            if getattr(self.config, name) != getattr(config, name)
        }
        config = msgspec.structs.replace(config, **previous_values)
        catalog = Catalog(config, self._transport.post)
        self._key_store.load_config(config)
        self.config, self.catalog, self._router = config, catalog, Router(catalog, self._cooldowns)
        return list(previous_values)

    async def aclose(self) -> None:
        """Close the connections to providers, and flush the ledger."""
        self._request_log.flush_entries()
        await self._transport.aclose()
        await self._state_store.aclose()
        await asyncio.to_thread(self._ledger.close)
        await asyncio.to_thread(self._key_store.poller.close)

    async def _start_threads(self) -> None:
        self._ledger.start_writer()
        self._state_store.start_cleanup()
        await self._key_store.poller.refresh_keys()

    async def _check_ledger(self) -> bool:
        """Return whether the database answers a query now, and the last write succeeded."""
        is_readable = await self._key_store.poller.refresh_keys(_HEALTH_MAX_AGE_SECONDS)
        return is_readable and not self._ledger.is_failing

    async def _handle_lifespan(self, receive: Receive, send: Send) -> None:
        await receive()
        await self._start_threads()
        snapshot_task = asyncio.create_task(self._metrics.write_snapshots())
        await send({"type": "lifespan.startup.complete"})
        await receive()
        snapshot_task.cancel()
        await self.aclose()
        await send({"type": "lifespan.shutdown.complete"})

    async def _handle_request(self, scope: Scope, connection: ClientConnection) -> None:
        path = scope["path"].removeprefix(scope.get("root_path", "")).rstrip("/")
        pattern = path if path in self._endpoints else _find_path_prefix(path)
        endpoint = self._endpoints.get(pattern or "") or _Endpoint(_raise_not_found)
        handler, methods, dialect, requires_key, logs_success = endpoint
        if dialect is None:
            dialect = "messages" if b"anthropic-version" in connection.headers else "chat"
        key = failure = None
        try:
            if not self._key_store.poller.is_running:
                await self._start_threads()
            if requires_key:
                key = authenticate_request(
                    self._key_store, scope, connection.headers, accepts_admin=path == "/metrics"
                )
            if methods and scope["method"] not in methods:
                message = f"This path requires {methods[0]}, got {scope['method']}."
                raise BadRequestError(message, status=405, headers={"allow": ", ".join(methods)})
            await handler(connection, path, dialect, key or ANONYMOUS_KEY)
        except ToolwireError as error:
            if key is None:
                logger.warning("refused %r: %s", (scope.get("client") or "?")[0], error.args[0])
                self._metrics.record_request(UsageRecord(0, "", ""), "", is_lossy=False)
            failure = error
            await _send_error(connection, self._codecs[dialect], error, [])
        if (failure or logs_success) and self.config.request_log:
            # The rest of a path is the client's own text, and may contain a key.
            self._request_log.add_other_request(
                scope["method"], pattern, key.name if key else None, connection.status, failure
            )

    async def _serve_admin(
        self, connection: ClientConnection, path: str, dialect: Dialect, key: Key
    ) -> None:
        from toolwire.gateway.admin import handle_admin_request

        await handle_admin_request(self._key_store, connection.scope, connection, path)

    async def _send_health(
        self, connection: ClientConnection, path: str, dialect: Dialect, key: Key
    ) -> None:
        ledger_status = "ok" if await self._check_ledger() else "failing"
        await _send_json(connection, {"status": "ok", "ledger": ledger_status})

    async def _send_readiness(
        self, connection: ClientConnection, path: str, dialect: Dialect, key: Key
    ) -> None:
        is_ready = await self._check_ledger()
        body = encode_json({"status": "ready" if is_ready else "ledger_unavailable"})
        await connection.send_response(200 if is_ready else 503, [JSON_CONTENT_TYPE], body)

    async def _send_metrics(
        self, connection: ClientConnection, path: str, dialect: Dialect, key: Key
    ) -> None:
        headers = [(b"content-type", metrics.CONTENT_TYPE)]
        await connection.send_response(200, headers, self._metrics.render_text(key.metrics_scope))

    async def _send_model(
        self, connection: ClientConnection, path: str, dialect: Dialect, key: Key
    ) -> None:
        route = self._router.resolve_route(path.removeprefix(_MODEL_PATH_PREFIX), key)
        await _send_json(connection, route.build_catalog_entry(dialect == "messages"))

    async def _send_model_list(
        self, connection: ClientConnection, path: str, dialect: Dialect, key: Key
    ) -> None:
        routes = self._router.list_routes(key)
        page: Json = {"object": "list"}
        if dialect == "messages":
            first_id, last_id = (routes[0].id, routes[-1].id) if routes else (None, None)
            page = {"has_more": False, "first_id": first_id, "last_id": last_id}
        page["data"] = [route.build_catalog_entry(dialect == "messages") for route in routes]
        await _send_json(connection, page)

    async def _serve_stored_response(
        self, connection: ClientConnection, path: str, dialect: Dialect, key: Key
    ) -> None:
        # Deletion remains available for the responses that were stored earlier.
        method, query = connection.scope["method"], connection.scope.get("query_string", b"")
        if method == "POST":
            raise NotFoundError(
                "The gateway does not serve the compact, input_tokens or cancel endpoints. "
                f"Paths under {_RESPONSE_PATH_PREFIX} only retrieve or delete a stored response."
            )
        if method == "GET" and not self.config.state.store_responses:
            raise create_storage_disabled_error()
        subpath = path.removeprefix(_RESPONSE_PATH_PREFIX)
        body = await handle_response_request(self._state_store, key.id, method, subpath, query)
        await _send_json(connection, body)

    async def _decode_request(self, proxy: RequestProxy, dialect: Dialect, body: bytes) -> Request:
        """Decode `body`, and restore the stored state that it depends on."""
        if isinstance(proxy, EmbeddingProxy):
            return proxy.decode_request(body)
        if dialect == "responses":
            proxy.state = ResponseState(self._state_store, self.config.state, proxy.key.id)
            return await proxy.state.decode_request(body)
        request = self._codecs[dialect].decode_request(body)
        if dialect == "chat":
            route = self._router.resolve_route(request.model, proxy.key)
            proxy.state = ReasoningState(self._state_store, self.config.state, proxy.key.id)
            await proxy.state.restore_reasoning(request, route)
        return request

    async def _proxy_request(
        self,
        connection: ClientConnection,
        path: str,
        dialect: Dialect,
        key: Key,
        is_token_count: bool = False,
    ) -> None:
        start_time = time.monotonic()
        codec = self._codecs[dialect]
        record = UsageRecord(get_timestamp(), f"req_{os.urandom(12).hex()}", key.name)
        record.team = key.team
        proxy_type = EmbeddingProxy if path == _EMBEDDINGS_PATH else RequestProxy
        proxy = proxy_type(connection, codec, key, record, self._ledger, self.config.strict)
        failure = None
        try:
            body = await connection.read_body()
            request = await self._decode_request(proxy, dialect, body)
            if is_token_count:
                request.stream = False
                route = self._router.resolve_route(request.model, key)
                route = self._router.select_deployment(route, request, key)
                body = await proxy.count_tokens(request, route)
            else:
                body = await self._router.dispatch_request(proxy, request, body)
        except Exception as error:
            failure = _convert_exception(error, record.id)
            record.status = codec.encode_error(failure)[0]
        except BaseException:
            record.outcome, record.status = "aborted", _CLIENT_CLOSED_REQUEST
            raise
        finally:
            # Queued before the last byte, so that the hold is released before the next request.
            record.duration = int((time.monotonic() - start_time) * 1000)
            self._record_request(proxy, failure)
            if self.config.request_log:
                self._request_log.add_request(path, proxy, failure)
        if failure is None and not request.stream:
            await connection.send_response(200, [JSON_CONTENT_TYPE, *proxy.build_headers()], body)
        elif failure is None:
            if not connection.is_streaming:
                await connection.start_stream(proxy.build_headers())
            await connection.end_response(body)
        elif connection.is_streaming:
            await connection.end_response(proxy.encode_stream_error(failure))
        else:
            await _send_error(connection, codec, failure, proxy.build_headers())

    def _record_request(self, proxy: RequestProxy, failure: ToolwireError | None) -> None:
        record, losses = proxy.record, proxy.get_losses()
        self._ledger.enqueue_record(record, has_hold=bool(proxy.held_amount))
        label = proxy.route.label if proxy.route else ""
        self._metrics.record_request(record, label, bool(losses), proxy.key.metrics_scope)
        identifiers = (record.id, record.key, record.model)
        if losses:
            details = "; ".join([f"{loss.name}: {loss.detail}" for loss in losses])
            logger.warning("%s key=%r model=%r lost %r", *identifiers, details)
        if failure:
            outcome = (record.outcome, record.status, get_error_code(failure))
            logger.warning("%s key=%r model=%r %s %d %r", *identifiers, *outcome)


def _find_path_prefix(path: str) -> str | None:
    return next(filter(path.startswith, _PATH_PREFIXES), None)


async def _raise_not_found(
    connection: ClientConnection, path: str, dialect: Dialect, key: Key
) -> None:
    raise NotFoundError(
        f"The path {path[:200] or '/'} does not exist. The base URL is this server's address "
        "with /v1 for OpenAI clients, and without it for Anthropic clients."
    )


def _convert_exception(error: Exception, request_id: str) -> ToolwireError:
    """Return the error to send to the client, and log `error` if it is unexpected."""
    if isinstance(error, ToolwireError):
        return error
    if isinstance(error, RecursionError):
        return UsageError("Invalid request: it is nested too deeply.")
    logger.error("%s raised an internal error", request_id, exc_info=error)
    return ServerError(f"Internal gateway error. The log has it under {request_id}.", status=500)


async def _send_json(connection: ClientConnection, value: Json) -> None:
    await connection.send_response(200, [JSON_CONTENT_TYPE], encode_json(value))


async def _send_error(
    connection: ClientConnection, codec: Codec, error: ToolwireError, headers: Headers
) -> None:
    status, body = codec.encode_error(error)
    for name, value in getattr(error, "headers", {}).items():
        if value.isascii() and value.isprintable():
            headers.append((name.encode(), value.encode()))
    status = status if 400 <= status < 600 else 502
    await connection.send_response(status, [JSON_CONTENT_TYPE, *headers], body)
