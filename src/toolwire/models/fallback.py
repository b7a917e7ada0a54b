"""The fallback policy, which the agent loop and the gateway share."""

from __future__ import annotations

from toolwire.errors import BadRequestError, ContextLengthError, ProviderError


def should_fall_back(error: ProviderError) -> bool:
    """Return whether another model may succeed with a request that failed with `error`.

    An invalid request is invalid for every model, unless it only exceeded the context window.
    """
    return isinstance(error, ContextLengthError) or not isinstance(error, BadRequestError)
