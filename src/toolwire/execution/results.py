"""Results for calls that did not run, or whose outcome is unknown."""

from __future__ import annotations

from toolwire.conversation import Call, CallResult

# No provider format has an outcome field, so stored histories are parsed by these prefixes.
NOT_RUN = "Not run."
DENIED = "The user denied this call."
IN_DOUBT = "Outcome unknown: this call may or may not have taken effect."


def create_not_run_result(call: Call, reason: str) -> CallResult:
    """Return the error result of a call whose tool never started."""
    return CallResult(call.id, f"{NOT_RUN} {reason}", is_error=True, outcome="not_started")


def create_unknown_result(call: Call, detail: str = "") -> CallResult:
    """Return the error result of a call that may have taken effect."""
    return CallResult(call.id, f"{IN_DOUBT} {detail}".strip(), is_error=True, outcome="unknown")
