"""The retry policy, which follows that of the official SDKs."""

from __future__ import annotations

import random
import time
from collections.abc import Mapping

from toolwire.errors import (
    BillingError,
    BrokenReplyError,
    NetworkError,
    ProviderError,
    RateLimitError,
    ServerError,
)

MAX_RETRY_AFTER_SECONDS = 120.0

_INITIAL_BACKOFF_SECONDS = 0.5
_MAX_BACKOFF_DOUBLINGS = 4
_MIN_JITTER_FACTOR = 0.75


def get_retry_delay(error: ProviderError, retry_count: int) -> float | None:
    """Return the seconds to wait before a retry, or None if `error` should not be retried."""
    if isinstance(error, BillingError):
        return None
    should_retry = error.headers.get("x-should-retry")
    is_transient = isinstance(
        error, NetworkError | BrokenReplyError | RateLimitError | ServerError
    ) or error.status in (408, 409)
    if should_retry == "false" or not (is_transient or should_retry == "true"):
        return None
    retry_after = parse_retry_after(error.headers)
    if retry_after is not None and retry_after >= 0:
        return retry_after if retry_after <= MAX_RETRY_AFTER_SECONDS else None
    backoff = _INITIAL_BACKOFF_SECONDS * 2.0 ** min(retry_count, _MAX_BACKOFF_DOUBLINGS)
    return backoff * random.uniform(_MIN_JITTER_FACTOR, 1.0)


def parse_retry_after(headers: Mapping[str, str]) -> float | None:
    """Return the delay in seconds that the retry `headers` request, or None."""
    for name, units_per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        try:
            return float(headers[name]) / units_per_second
        except (KeyError, ValueError):
            continue
    from email.utils import mktime_tz, parsedate_tz

    date = parsedate_tz(headers.get("retry-after", ""))
    return mktime_tz(date) - time.time() if date else None
