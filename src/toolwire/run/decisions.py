"""The caller's decisions about pending calls."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Deny:
    """Refuse a pending call.

    Args:
        reason: An explanation for the model.
    """

    reason: str = ""


@dataclass(frozen=True)
class Happened:
    """Report that a call with an unknown outcome took effect.

    Args:
        value: The call's result, which the model receives.
    """

    value: Any = "Done."


@dataclass(frozen=True)
class Rerun:
    """Report that a call with an unknown outcome did not take effect, and run it again."""


Decision = bool | Deny | Happened | Rerun
"""True approves and False denies. Only `Rerun` repeats a call whose outcome is unknown."""
