"""Claims, which make a call execute once even if several runs reach it."""

from __future__ import annotations

import os
from typing import Any, Literal, NamedTuple

from toolwire._util.json import parse_exact_json
from toolwire.conversation import CallResult
from toolwire.execution.executor import Job
from toolwire.execution.results import create_not_run_result
from toolwire.run.entries import CallEnded
from toolwire.run.fingerprints import compute_fingerprint, freeze_arguments, freeze_value

ClaimOutcome = Literal["acquired", "mismatch", "unknown"] | CallEnded
"""The call may run; its key has other arguments; it may have run; or it ran, with this result."""

_UNLIMITED_TIMEOUT_SECONDS = 3600
_SETTLEMENT_SECONDS = 5


class Claim(NamedTuple):
    """A request for the sole right to execute a call.

    Attributes:
        key: Identifies the side effect.
        digest: Identifies the arguments.
        attempt: How often the run has started the call. A rerun has a higher number.
        timeout: The seconds after which the outcome is unknown.
        is_retryable: Whether a definite failure frees the key.
        run_id: The stored run, whose deletion erases the result.
        token: Identifies this request.
    """

    key: str
    digest: str
    attempt: int
    timeout: float
    is_retryable: bool
    run_id: str
    token: str


def create_claim(job: Job, attempt: int, run_id: str = "") -> Claim:
    """Return the claim on the tool's idempotency key, or else on the job's own random key."""
    has_key = job.tool.idempotency_key is not None
    if has_key:
        key = f"key {compute_fingerprint(job.tool.name, job.idempotency_key)}"
        digest = compute_fingerprint(freeze_value(_get_explicit_values(job)))
    else:
        key = f"call {job.idempotency_key}"
        digest = compute_fingerprint(job.tool.name, freeze_arguments(job.call.arguments))
    timeout = min(job.tool.timeout or _UNLIMITED_TIMEOUT_SECONDS, 1e9) + _SETTLEMENT_SECONDS
    return Claim(key, digest, attempt, timeout, has_key, run_id, os.urandom(12).hex())


def create_key_mismatch_result(job: Job) -> CallResult:
    """Return the error for a call whose key belongs to a call with other arguments."""
    reason = f"Its idempotency key, {job.idempotency_key}, was used with other arguments."
    return create_not_run_result(job.call, reason)


def _get_explicit_values(job: Job) -> dict[str, Any]:
    """Leave out defaults, which may be new on each call or have been added by a later release."""
    sent = parse_exact_json(job.call.arguments.strip() or "{}")
    schemas = job.tool.parameters.get("properties", {})

    def is_default(name: str) -> bool:
        schema = schemas.get(name)
        default = schema.get("default") if isinstance(schema, dict) else None
        forms = {freeze_value(each, parse_numerals=True) for each in (sent.get(name), default)}
        return sent.get(name) is None or len(forms) == 1

    if not isinstance(sent, dict):
        return job.values
    return {name: value for name, value in job.values.items() if not is_default(name)}
