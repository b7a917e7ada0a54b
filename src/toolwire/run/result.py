"""The outcome of a run."""

from __future__ import annotations

from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, Generic

from typing_extensions import TypeVar

from toolwire._util.json import parse_exact_json
from toolwire.conversation import (
    Call,
    CallResult,
    Citation,
    Dialect,
    Json,
    Message,
    Outcome,
    Reply,
    Text,
    Usage,
)
from toolwire.cost.prices import sum_costs
from toolwire.dialects.losses import Loss
from toolwire.models.base import LanguageModel
from toolwire.run.entries import Need, Reason, Status
from toolwire.verification import Doubt

OutputT = TypeVar("OutputT", default=Any)


@dataclass(slots=True, eq=False)
class CallRecord:
    """A call that the model made, and its outcome.

    Attributes:
        call: The call as the model sent it.
        idempotency_key: A key that is unique to the call, and the same on every resume.
        result: What the model received, or None while the call is pending.
        value: The tool's complete return value, even if the model received only part of it.
        error: What the tool raised, with its traceback.
        seconds: How long the tool ran.
        needs: What the call waits for, while it is pending.
        duplicate_of: The ID of an earlier call that this one would repeat, if it is approved.
    """

    call: Call
    idempotency_key: str
    result: CallResult | None = None
    value: Any = None
    error: BaseException | None = None
    seconds: float = 0.0
    needs: Need | None = None
    duplicate_of: str | None = None
    started: bool = field(default=False, repr=False)
    approved: bool = field(default=False, repr=False)
    was_rerun: bool = field(default=False, repr=False)
    start_count: int = field(default=0, repr=False)
    round_index: int = field(default=0, repr=False)
    is_altered: bool = field(default=False, repr=False)

    @property
    def id(self) -> str:
        """The call's ID, which is the key for `decisions`."""
        return self.call.id

    @property
    def name(self) -> str:
        """The tool's name."""
        return self.call.name

    @property
    def arguments(self) -> Any:
        """The arguments as sent, with `Decimal` for fractions, or their text if it is not JSON."""
        try:
            return parse_exact_json(self.call.arguments)
        except (ValueError, RecursionError):
            return self.call.arguments

    @property
    def is_error(self) -> bool:
        """Whether the model received an error."""
        return self.result is not None and self.result.is_error

    @property
    def outcome(self) -> Outcome:
        """Whether the tool ran to completion, never started, or may have taken effect."""
        if self.result is not None:
            return self.result.outcome
        return "unknown" if self.started else "not_started"


@dataclass(slots=True)
class Round:
    """One request to a model.

    Attributes:
        reply: The model's reply.
        model: The model's name.
        seconds: The duration of the request.
        max_cost: For a failed attempt under a cost limit, the amount that counts toward the limit.
    """

    reply: Reply
    model: str
    seconds: float
    _cost: Decimal | None = field(repr=False)
    priced_by: LanguageModel | None = field(default=None, repr=False)
    max_cost: Decimal | None = field(default=None, repr=False)

    @property
    def usage(self) -> Usage:
        """The token counts, which are zero if the provider reported none."""
        return self.reply.usage or Usage()

    @property
    def cost(self) -> Decimal | None:
        """The cost in US dollars, or None if the price or the usage is unknown."""
        # Loading the price list takes longer than a whole run, so it is deferred until here.
        if self.priced_by is not None:
            self._cost, self.priced_by = self.priced_by.calculate_reply_cost(self.reply), None
        return self._cost

    def __reduce__(self) -> tuple[type[Round], tuple[Any, ...]]:
        """Copy or pickle the cost instead of the model, which holds an API key."""
        return Round, (self.reply, self.model, self.seconds, self.cost, None, self.max_cost)


@dataclass(slots=True, repr=False)
class Result(Generic[OutputT]):
    """The outcome of a run. The type parameter is the type of `output`.

    Attributes:
        text: The answer.
        status: Whether the run is done, paused for a decision, or stopped.
        reason: Why the run paused or stopped.
        messages: The whole conversation, which can be passed as `history`.
        calls: Every call of this run, in order.
        pending: The calls that wait for a decision.
        doubts: The verification findings that remain.
        rounds: Every request to a model.
        losses: What was dropped or rewritten for the provider, such as a setting that it rejects.
        output: The typed answer, or the value of the final tool. It is None unless `status` is
            "done".
        run_id: The run's name. With a store, it resumes the run.
        other_rounds: The requests of sub-agents, those for summaries, and failed attempts that may
            have been billed, whose usage is an estimate. `usage` and `cost` include them.
    """

    text: str
    status: Status
    reason: Reason | None
    messages: list[Message]
    calls: list[CallRecord]
    pending: list[CallRecord]
    doubts: list[Doubt]
    rounds: list[Round]
    losses: list[Loss]
    output: OutputT
    run_id: str
    other_rounds: list[Round] = field(default_factory=list)

    def __repr__(self) -> str:
        reason = f", reason={self.reason!r}" if self.reason else ""
        return f"Result(text={self.text!r}, status={self.status!r}{reason})"

    @property
    def usage(self) -> Usage:
        """The total token counts."""
        return sum((each.usage for each in self.rounds + self.other_rounds), Usage())

    @property
    def cost(self) -> Decimal | None:
        """The total cost in US dollars, or None if the cost of any round is unknown."""
        return sum_costs([each.cost for each in self.rounds + self.other_rounds])

    @property
    def citations(self) -> list[Citation]:
        """The distinct sources that the replies cite."""
        parts = (part for each in self.rounds for part in each.reply.message.parts)
        cited = (source for part in parts if isinstance(part, Text) for source in part.citations)
        return list(dict.fromkeys(cited))

    def export(self, dialect: Dialect) -> list[Json]:
        """Convert the conversation to a provider's format.

        What the format cannot represent is added to `losses`. To store a conversation, use
        `dump_messages`, which is lossless.

        Args:
            dialect: "chat", "messages" or "responses".

        Returns:
            The messages, as the official SDK of that dialect takes them.

        Raises:
            UsageError: `dialect` is unknown.
        """
        from toolwire.dialects.history import export_history

        return export_history(self.messages, dialect, self.losses)
