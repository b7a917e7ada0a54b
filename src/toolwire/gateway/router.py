"""Selects the model for a request, and the fallbacks after a failure."""

from __future__ import annotations

import logging
import math
from collections.abc import Awaitable
from typing import NamedTuple

from toolwire.conversation import Request
from toolwire.dialects.losses import Loss
from toolwire.errors import (
    ContextLengthError,
    PermissionDeniedError,
    ProviderError,
    RateLimitError,
    ToolwireError,
    UnsupportedError,
    UsageError,
)
from toolwire.gateway.catalog import Catalog, Route
from toolwire.gateway.keys import Key
from toolwire.gateway.pool import Cooldowns, rank_deployments
from toolwire.gateway.proxy import RequestProxy
from toolwire.gateway.signatures import may_contain_tags, restore_signatures
from toolwire.models.fallback import should_fall_back
from toolwire.models.retries import get_retry_delay

logger = logging.getLogger("toolwire.gateway")


class _Failure(NamedTuple):
    deployment: Route
    error: ProviderError
    losses: list[Loss]


class Router:
    """Routes requests among the models of `catalog` that their keys may use."""

    def __init__(self, catalog: Catalog, cooldowns: Cooldowns) -> None:
        self._catalog, self._cooldowns = catalog, cooldowns

    def list_routes(self, key: Key) -> list[Route]:
        """Return the routes that `key` may use."""
        names = self._catalog.routes if key.models is None else sorted(key.models)
        return list(self._catalog.find_routes(names))

    def resolve_route(self, name: str, key: Key) -> Route:
        """Return the route for the model `name`, or raise if it is unknown or not allowed."""
        if not name:
            raise UsageError('Invalid request: "model" is missing.')
        # Checked first, so that a limited key cannot learn which other models exist.
        if not key.allows_model(name):
            message = f'This key may not use "{name[:200]}". /v1/models lists the allowed models.'
            raise PermissionDeniedError(message, code="model_not_allowed_on_key")
        return self._catalog.find_route(name, key.models)

    async def dispatch_request(self, proxy: RequestProxy, request: Request, body: bytes) -> bytes:
        """Send `request` to its model, then to each fallback until the client has received output.

        Returns:
            The response body, or the last chunk of a stream.

        Raises:
            ToolwireError: The first model's error, if no fallback produces output.
        """
        route, body_size = self.resolve_route(request.model, proxy.key), len(body)
        proxy.default_signer = route.default_signers.get(request.dialect or "")
        if proxy.default_signer or may_contain_tags(body):
            restore_signatures(request, proxy.default_signer)
        proxy.has_fallbacks = bool(route.fallbacks)
        try:
            return await self._send_to_model(proxy, request, body_size, route)
        except ProviderError as error:
            if not (proxy.allows_fallbacks and _can_try_another(proxy, error)):
                raise
            first_error, first_losses, first_route = error, proxy.get_losses(), proxy.route
        request_id, error_code = proxy.record.id, get_error_code(first_error)
        for fallback in route.fallbacks:
            if proxy.key.allows_model(fallback.id):
                logger.warning("%s trying %r after %r", request_id, fallback.id, error_code)
                try:
                    return await self._send_to_model(proxy, request, body_size, fallback)
                except ToolwireError as error:
                    if proxy.has_output:
                        raise
                    logger.warning(
                        "%s %r failed too: %r", request_id, fallback.id, get_error_code(error)
                    )
        proxy.restore_failed_attempt(first_route or route, first_losses)
        raise first_error

    def select_deployment(self, route: Route, request: Request, key: Key) -> Route:
        """Return the deployment of `route` that would be tried first for `request`."""
        ranking = rank_deployments(route.deployments, request, key.name)
        return min(ranking, key=self._cooldowns.is_cooling_down, default=route)

    def _send_to_model(
        self, proxy: RequestProxy, request: Request, body_size: int, route: Route
    ) -> Awaitable[bytes]:
        if route.deployments:
            return self._send_to_pool(proxy, request, body_size, route)
        return proxy.send_request(request, body_size, route)

    async def _send_to_pool(
        self, proxy: RequestProxy, request: Request, body_size: int, route: Route
    ) -> bytes:
        """Try each deployment once: those in a cooldown last, and none before its `retry-after`."""
        cooldowns = self._cooldowns
        failures: list[_Failure] = []
        unsupported_error = None
        ranking = rank_deployments(route.deployments, request, proxy.key.name)
        for deployment in sorted(ranking, key=cooldowns.is_cooling_down):
            if cooldowns.get_retry_after(deployment):
                continue
            try:
                return await proxy.send_request(request, body_size, deployment)
            except UnsupportedError as error:  # Another deployment may have another dialect.
                if proxy.has_output:
                    raise
                unsupported_error = unsupported_error or error
            except ProviderError as error:
                if proxy.record.outcome == "failed":
                    cooldowns.record_failure(deployment, error)
                if isinstance(error, ContextLengthError) or not _can_try_another(proxy, error):
                    raise
                identifiers = (proxy.record.id, deployment.deployment_id, get_error_code(error))
                logger.warning("%s deployment %r failed: %r", *identifiers)
                failures.append(_Failure(deployment, error, proxy.get_losses()))
        # The client gets the error that lets it retry soonest. One deployment's permanent error,
        # such as a rejected key, must not stop it from retrying another.
        delays = list(filter(None, map(cooldowns.get_retry_after, ranking)))
        retryable_failures = [
            failure
            for failure in failures
            if not cooldowns.get_retry_after(failure.deployment)
            and get_retry_delay(failure.error, 0) is not None
        ]
        if retryable_failures or (failures and not delays):
            failure = (retryable_failures or failures)[0]
            proxy.restore_failed_attempt(failure.deployment, failure.losses)
            raise failure.error
        if unsupported_error and not delays:
            raise unsupported_error
        retry_after = math.ceil(min(delays, default=1))
        proxy.restore_failed_attempt(route, [])
        raise RateLimitError(
            f'No deployment of "{route.id}" is available. Retry in {retry_after} seconds.',
            status=429,
            code="rate_limit_exceeded",
            headers={"retry-after": str(retry_after)},
        )


def _can_try_another(proxy: RequestProxy, error: ProviderError) -> bool:
    # The gateway's own rejections, such as a rate limit, apply to every model.
    is_upstream_error = proxy.record.outcome == "failed"
    return is_upstream_error and not proxy.has_output and should_fall_back(error)


def get_error_code(error: ToolwireError) -> str:
    """Return the code or type of `error` for the log. Its message may quote the prompt."""
    return (getattr(error, "code", None) or type(error).__name__)[:100]
