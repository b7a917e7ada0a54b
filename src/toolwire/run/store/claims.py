"""Records that a call has been started, so that no other run executes it."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection

from toolwire.conversation import CallResult
from toolwire.database.connection import Database
from toolwire.run.claims import Claim, ClaimOutcome
from toolwire.run.entries import CallEnded, decode_entry
from toolwire.run.record import encode_entry, generate_poll_intervals
from toolwire.run.store.backend import Backend
from toolwire.run.store.owners import get_owner_id, is_owner_dead

DELETED_RESULT = encode_entry(
    CallEnded(CallResult("", "It succeeded. Its result was deleted.")), ()
)
"""What replaces a claim's result when its run is deleted. The claim itself must stay."""


def acquire_claim(backend: Backend, claim: Claim, is_needed: Callable[[], bool]) -> ClaimOutcome:
    """Take `claim`, or wait while another run executes the call.

    Args:
        backend: The store.
        claim: The claim.
        is_needed: Returns False once the run has ended, which stops the wait.
    """
    for interval in generate_poll_intervals():
        outcome = backend.run_operation(lambda database: _try_acquire(backend, database, claim))
        if outcome == "acquired" and not is_needed():
            # The aborted run may have settled the claim before it existed.
            settle_claim(backend, claim, None, [])
        elif outcome is not None:
            return outcome
        time.sleep(interval)
        if not is_needed():
            break
    return "unknown"


def _try_acquire(backend: Backend, database: Database, claim: Claim) -> ClaimOutcome | None:
    database.set_durable(True)
    values = (claim.attempt, claim.token, get_owner_id(), claim.timeout, claim.run_id)
    database.execute(
        "INSERT INTO toolwire_claims (key, digest, attempt, token, owner, expires_at, run_id) "
        f"VALUES (?, ?, ?, ?, ?, {backend.now} + ?, ?) ON CONFLICT DO NOTHING",
        (claim.key, claim.digest, *values),
    )
    for digest, attempt, token, owner, is_expired, result in database.execute(
        f"SELECT digest, attempt, token, owner, expires_at < {backend.now}, result "
        "FROM toolwire_claims WHERE key = ?",
        [claim.key],
    ):
        if token == claim.token:
            return "acquired"
        if digest != claim.digest:
            return "mismatch"
        if result is not None:
            entry = decode_entry(result)
            assert isinstance(entry, CallEnded)
            return entry
        if not (is_expired or is_owner_dead(owner)):
            return None
        if claim.attempt <= attempt:
            return "unknown"
        # The caller has decided to rerun the call. Of several such runs, one wins.
        database.execute(
            "UPDATE toolwire_claims SET attempt = ?, token = ?, owner = ?, "
            f"expires_at = {backend.now} + ?, run_id = ? "
            "WHERE key = ? AND token = ? AND result IS NULL",
            (*values, claim.key, token),
        )
    return None


def settle_claim(
    backend: Backend, claim: Claim, ended: CallEnded | None, secrets: Collection[str]
) -> None:
    """Store the outcome of a claimed call. Without `ended`, the outcome is unknown."""
    parameters: tuple[object, ...] = (claim.key, claim.token)
    if ended is None or ended.result.outcome == "unknown":
        statement = "UPDATE toolwire_claims SET expires_at = 0 WHERE key = ? AND token = ?"
    elif ended.result.outcome == "not_started" or (ended.result.is_error and claim.is_retryable):
        statement = "DELETE FROM toolwire_claims WHERE key = ? AND token = ?"
    else:
        # Any run may report that the call took effect, so the token is not compared.
        # There is no row yet if the run stopped before its claim, and was resumed with Happened.
        statement = """INSERT INTO toolwire_claims VALUES (?, ?, ?, ?, '', 0, ?, ?)
            ON CONFLICT (key) DO UPDATE SET result = excluded.result
            WHERE toolwire_claims.result IS NULL AND toolwire_claims.digest = excluded.digest"""
        result = encode_entry(ended, secrets).decode()
        parameters = (claim.key, claim.digest, claim.attempt, claim.token, claim.run_id, result)
    backend.run_operation(lambda database: database.execute(statement, parameters))
