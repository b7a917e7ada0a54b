"""A verification finding, and the message that reports findings to the model."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

DoubtKind = Literal[
    "unsupported_amount",
    "garbled_number",
    "changed_expression",
    "wrong_sum",
    "wrong_sign",
    "wrong_currency",
    "words_mismatch",
    "unused_number",
    "validator",
    "unknown_outcome",
]

_RECHECK_REQUEST = (
    "Recheck this, then give your complete answer. If your answer was right, keep its figures. "
    "Report every call that ran as it ran, and do not repeat one that changed something."
)


class Doubt(Struct, frozen=True):
    """A contradiction that verification found.

    Attributes:
        kind: The type of contradiction.
        message: One line that states the evidence.
        found: What the model wrote.
        expected: The value that `found` contradicts.
        advice: An additional instruction for the model, if any.
    """

    kind: DoubtKind
    message: str
    found: str = ""
    expected: str = ""
    advice: str = ""

    def __str__(self) -> str:
        return self.message


def format_correction(doubts: Sequence[Doubt]) -> str:
    """Return the message that states the evidence for `doubts` and asks for a recheck."""
    lines = (f"{doubt.message.removesuffix('.')}. {doubt.advice}".strip() for doubt in doubts)
    return "\n".join([*dict.fromkeys(lines), _RECHECK_REQUEST])
