"""Orders a model's deployments for a conversation, and tracks their cooldowns."""

from __future__ import annotations

import math
import time
from hashlib import blake2b
from typing import NamedTuple

from toolwire.conversation import Request, Text
from toolwire.errors import (
    AuthenticationError,
    BillingError,
    NetworkError,
    NotFoundError,
    ProviderError,
    RateLimitError,
    ServerError,
)
from toolwire.gateway.catalog import Route
from toolwire.models.retries import parse_retry_after

MAX_COOLDOWN_SECONDS = 3600.0

_DEPLOYMENT_ERRORS = (
    AuthenticationError,
    BillingError,
    NetworkError,
    NotFoundError,
    RateLimitError,
    ServerError,
)


class _Cooldown(NamedTuple):
    end_time: float
    is_requested: bool
    """Whether the provider asked for it with `retry-after`."""


class Cooldowns:
    """The deployments that failed recently in this process. They outlive a config reload."""

    def __init__(self) -> None:
        self._cooldowns: dict[str, _Cooldown] = {}

    def record_failure(self, route: Route, error: ProviderError) -> None:
        """Start a cooldown for the deployment `route`, unless `error` is due to the request."""
        if not isinstance(error, _DEPLOYMENT_ERRORS):
            return
        retry_after = parse_retry_after(error.headers)
        # The failure of a request that was already in flight must not shorten a `retry-after`.
        remaining_seconds = self.get_retry_after(route)
        if retry_after is not None and retry_after >= 0:
            seconds = max(remaining_seconds, min(retry_after, MAX_COOLDOWN_SECONDS))
            self._cooldowns[route.deployment_id] = _Cooldown(time.monotonic() + seconds, True)
        elif not remaining_seconds:
            end_time = time.monotonic() + route.cooldown
            self._cooldowns[route.deployment_id] = _Cooldown(end_time, False)

    def get_retry_after(self, route: Route) -> float:
        """Return the seconds that remain of the provider's `retry-after`, or 0."""
        cooldown = self._cooldowns.get(route.deployment_id)
        if cooldown is None or not cooldown.is_requested:
            return 0
        return max(0, cooldown.end_time - time.monotonic())

    def is_cooling_down(self, route: Route) -> bool:
        """Return whether the deployment `route` is in a cooldown."""
        cooldown = self._cooldowns.get(route.deployment_id)
        return cooldown is not None and cooldown.end_time > time.monotonic()


def rank_deployments(deployments: list[Route], request: Request, key_name: str) -> list[Route]:
    """Return `deployments` in the conversation's order, by weighted rendezvous hashing.

    Every process computes the same order, and removing a deployment moves only its conversations.
    """
    conversation_hash = blake2b(_encode_conversation_id(request, key_name), digest_size=8)

    def calculate_score(route: Route) -> float:
        route_hash = conversation_hash.copy()
        route_hash.update(route.deployment_id.encode())
        uniform_value = ((int.from_bytes(route_hash.digest()) >> 12) + 0.5) / 2**52
        return route.weight / -math.log(uniform_value)

    return sorted(deployments, key=calculate_score, reverse=True)


def _encode_conversation_id(request: Request, key_name: str) -> bytes:
    """Return the user text before the first reply. Some clients vary the system prompt."""
    texts = [key_name]
    for message in request.messages:
        if message.role == "assistant" and len(texts) > 1:
            break
        if message.role == "user":
            texts += [part.text for part in message.parts if isinstance(part, Text)]
    return "\0".join(texts).encode(errors="replace")
