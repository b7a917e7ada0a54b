"""The admin API, which manages keys at `/admin/keys`."""

from __future__ import annotations

import asyncio
import json
import logging
from collections.abc import Callable
from functools import partial
from urllib.parse import parse_qs

from toolwire._util.json import encode_json
from toolwire.conversation import Json
from toolwire.database.connection import DatabaseError
from toolwire.errors import BadRequestError, NotFoundError, ServerError, UsageError
from toolwire.gateway.auth import authenticate_admin
from toolwire.gateway.connection import JSON_CONTENT_TYPE, ClientConnection, Scope
from toolwire.gateway.key_manager import KeyConflictError, KeyManager, KeyNotFoundError
from toolwire.gateway.keys import KeyStore

logger = logging.getLogger("toolwire.gateway")

_KEYS_PATH = "/admin/keys"
_MAX_BODY_BYTES = 1 << 16


async def handle_admin_request(
    key_store: KeyStore, scope: Scope, connection: ClientConnection, path: str
) -> None:
    """Authenticate and answer a request for `path`, or raise the error to send."""
    if not key_store.config.admin_key_env:
        raise NotFoundError("The admin API is off. Set admin_key_env in the gateway's config.")
    authenticate_admin(key_store, connection.headers)
    operation = await _select_operation(KeyManager(key_store.config), scope, connection, path)
    try:
        result = await asyncio.to_thread(operation)
    except KeyNotFoundError as error:
        raise NotFoundError(str(error), code="key_not_found") from None
    except KeyConflictError as error:
        raise BadRequestError(str(error), status=409, code="key_conflict") from None
    except DatabaseError as error:
        logger.error("%s", error)
        message = "The ledger cannot be reached."
        raise ServerError(message, status=503, code="ledger_unavailable") from None
    if scope["method"] != "GET":
        logger.warning("admin %s key=%r", scope["method"], result["name"])
        await key_store.poller.refresh_keys()
    headers = [JSON_CONTENT_TYPE, (b"cache-control", b"no-store")]
    status = 201 if scope["method"] == "POST" else 200
    await connection.send_response(status, headers, encode_json(result))


async def _select_operation(
    manager: KeyManager, scope: Scope, connection: ClientConnection, path: str
) -> Callable[[], Json]:
    if not f"{path}/".startswith(f"{_KEYS_PATH}/"):
        raise NotFoundError(f"The admin API has only {_KEYS_PATH} and {_KEYS_PATH}/NAME.")
    method, name = scope["method"], path[len(_KEYS_PATH) + 1 :]
    methods = ("GET", "PATCH", "DELETE") if name else ("GET", "POST")
    if method not in methods:
        allowed = ", ".join(methods)
        message = f"This path allows {allowed}, got {method}."
        raise BadRequestError(message, status=405, headers={"allow": allowed})
    if method == "POST":
        settings = await _read_settings(connection)
        return partial(manager.create_key, settings.pop("name", None), settings)
    if method == "PATCH":
        return partial(manager.update_key, name, await _read_settings(connection))
    if name:
        return partial(manager.revoke_key if method == "DELETE" else manager.get_key, name)
    query = parse_qs(scope.get("query_string", b"").decode("latin-1"))
    value = query.get("all", ["false"])[-1].lower()
    if value not in ("true", "1", "false", "0"):
        raise UsageError("The parameter all must be true or false.")
    return lambda: {"object": "list", "data": manager.list_keys(value in ("true", "1"))}


async def _read_settings(connection: ClientConnection) -> Json:
    body = await connection.read_body()
    if len(body) > _MAX_BODY_BYTES:
        message = f"The body is over the limit of {_MAX_BODY_BYTES >> 10} KB."
        raise BadRequestError(message, status=413, code="request_too_large")
    try:
        settings = json.loads(body)
        json.dumps(settings, ensure_ascii=False).encode()  # Rejects unpaired surrogates.
    except (ValueError, RecursionError):
        raise UsageError("The body is not valid JSON.") from None
    if not isinstance(settings, dict):
        raise UsageError("The body must be a JSON object.")
    return settings
