"""The base class of hooks, which observe and change a run's requests and calls."""

from __future__ import annotations

from typing import Any, Generic

from msgspec import Struct
from typing_extensions import TypeVar

from toolwire.conversation import Call, Reply, Request

DepsT = TypeVar("DepsT", default=Any)


class HookContext(Struct, Generic[DepsT], frozen=True):
    """The run that a hook is called for.

    Attributes:
        deps: The run's `deps`.
        run_id: The run's name.
        model: The name of the current model.
        round_count: The number of replies that the run has recorded.
        is_sent: False if `before_model_request` is called only so that it can redact the record,
            because the run must write new messages before its next request.
    """

    deps: DepsT
    run_id: str
    model: str
    round_count: int
    is_sent: bool = True


class Hooks(Generic[DepsT]):
    """Override any of these methods, as a plain or an async function.

    A method may change its value in place or return a replacement. Several hooks run in the order
    of the list, and each receives what the previous one returned.
    """

    def before_model_request(self, request: Request, context: HookContext[DepsT]) -> Any:
        """Inspect or change a request. If this raises an exception, so does the run.

        Args:
            request: A new copy of the request, with the whole conversation.
            context: The run.

        Returns:
            A `Request` to send instead, or None. The record stores its messages too.
        """

    def after_model_response(self, reply: Reply, context: HookContext[DepsT]) -> Any:
        """Inspect or change a reply before it is recorded. If this raises, so does the run.

        Args:
            reply: The complete reply. A stream has already yielded its deltas.
            context: The run.

        Returns:
            A `Reply` to use instead, or None.
        """

    def before_tool_call(self, call: Call, context: HookContext[DepsT]) -> Any:
        """Change or deny a call before validation and approval. If this raises, it does not run.

        When a run resumes, each pending call is passed again, and a change then denies it.

        Args:
            call: The model's call, whose `arguments` are JSON text.
            context: The run.

        Returns:
            `Deny(reason)` or False, a `Call` or a dict of arguments to use instead, or None.
        """

    def after_tool_call(self, call: Call, value: Any, context: HookContext[DepsT]) -> Any:
        """Inspect or change a tool's value. If this raises, the value is withheld.

        Args:
            call: The call.
            value: What the tool returned.
            context: The run.

        Returns:
            A value to use instead, or None.
        """

    def on_tool_error(self, call: Call, error: BaseException, context: HookContext[DepsT]) -> Any:
        """Inspect or reword a tool's failure. If this raises, the message is withheld.

        Args:
            call: The call.
            error: What the tool raised, or an `InDoubtError` if it timed out.
            context: The run.

        Returns:
            An exception or a value for the model to read instead, or None. The call remains a
            failure, and an unknown outcome remains unknown.
        """
