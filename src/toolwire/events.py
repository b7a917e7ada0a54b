"""The event types that `Agent.stream` and `Agent.astream` yield before the final `Result`.

`PartStart`, `TextDelta`, `ReasoningDelta`, `ArgumentsDelta` and `PartEnd` describe a model's reply
as it streams. `Started`, `Replied`, `AttemptFailed`, `CallStarted`, `CallEnded`, `Decided`,
`Nudged`, `Compacted`, `Delegated` and `Ended` are the entries that a journal stores. `Progress` is
a report from a running tool.
"""

from toolwire.conversation import ArgumentsDelta, PartEnd, PartStart, ReasoningDelta, TextDelta
from toolwire.execution.executor import Progress
from toolwire.run.entries import (
    AttemptFailed,
    CallEnded,
    CallStarted,
    Compacted,
    Decided,
    Delegated,
    Ended,
    Nudged,
    Replied,
    Started,
)

__all__ = [
    "ArgumentsDelta",
    "AttemptFailed",
    "CallEnded",
    "CallStarted",
    "Compacted",
    "Decided",
    "Delegated",
    "Ended",
    "Nudged",
    "PartEnd",
    "PartStart",
    "Progress",
    "ReasoningDelta",
    "Replied",
    "Started",
    "TextDelta",
]
