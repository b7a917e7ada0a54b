"""Per-call data that a tool receives in addition to its arguments."""

from __future__ import annotations

from collections.abc import Callable
from typing import Generic, TypeVar

Deps = TypeVar("Deps")


class Context(Generic[Deps]):
    """Run dependencies and call metadata, injected into a parameter annotated with this class.

    The parameter is omitted from the tool's schema, and the model cannot set it. The type argument
    is the type of `deps`, as in `Context[Database]`. Construct one directly to test a tool.

    Args:
        deps: The `deps` value passed to the run, such as a database or the authenticated user.
        idempotency_key: A key that is unique to the call and unchanged when a resumed run repeats
            it. Pass it to services that deduplicate requests.
        call_id: The ID of the tool call in the conversation.
        progress: A callback that emits its text as a `Progress` event. The default does nothing.
    """

    __slots__ = ("call_id", "deps", "idempotency_key", "progress")

    def __init__(
        self,
        deps: Deps,
        idempotency_key: str = "",
        call_id: str = "",
        progress: Callable[[str], None] = lambda text: None,
    ) -> None:
        self.deps = deps
        """The `deps` value passed to the run."""
        self.idempotency_key = idempotency_key
        """A key that is unique to this call and unchanged when a resumed run repeats it."""
        self.call_id = call_id
        """The ID of the tool call in the conversation."""
        self.progress = progress
        """Emits its text as a `Progress` event."""
