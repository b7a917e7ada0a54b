"""Records a run's failed attempts, and keeps its requests and retries within `max_cost`."""

from __future__ import annotations

from collections.abc import Sequence
from decimal import Decimal
from time import monotonic

from toolwire.conversation import Reply, Request, Usage
from toolwire.cost.budget import Budget
from toolwire.cost.estimation import estimate_attempt_usage
from toolwire.cost.prices import Amount
from toolwire.models.base import LanguageModel
from toolwire.run.entries import AttemptFailed
from toolwire.run.state import State


class SpendTracker:
    """The spending of one run. A failed attempt counts toward `limit` at its maximum cost.

    Attributes:
        has_refused_retry: Whether `limit` prevented a retry of the latest request.
    """

    def __init__(
        self, state: State, limit: Amount | None, request: Request, models: Sequence[LanguageModel]
    ) -> None:
        self.has_refused_retry = False
        self._state = state
        self._budget = None if limit is None else Budget(Decimal(limit), request, models)
        self._deducted_count = 0
        self._ceiling = Decimal(0)
        self._in_flight: tuple[LanguageModel, Request, float] | None = None
        self._failed_attempts: tuple[Usage, ...] = ()

    def get_remaining_cost(self) -> Decimal | None:
        """Return what the limit still allows, or None without a limit."""
        if (budget := self._budget) is None:
            return None
        budget.deduct_rounds(self._state.rounds)
        for other in self._state.other_rounds[self._deducted_count :]:
            cost = other.max_cost or other.cost
            budget.deduct(budget.ceiling if cost is None else cost)
        self._deducted_count = len(self._state.other_rounds)
        return budget.remaining

    def allows_request(self, model: LanguageModel) -> bool:
        """Return whether one attempt at the run's request to `model` fits within the limit."""
        if (budget := self._budget) is None:
            return True
        self.get_remaining_cost()
        is_allowed = budget.allows_request(model, self._state.rounds)
        self._ceiling = budget.ceiling
        return is_allowed

    def allows_summary(self, model: LanguageModel, request: Request) -> bool:
        """Return whether one attempt at the separate `request` fits within the limit."""
        if (remaining := self.get_remaining_cost()) is None:
            return True
        budget = Budget(remaining, request, [model])
        is_allowed = budget.allows_request(model, ())
        self._ceiling = budget.ceiling
        return is_allowed

    def begin_request(self, model: LanguageModel, request: Request) -> None:
        """Track `request`, which is about to be sent to `model`."""
        self._in_flight = model, request, monotonic()
        if self._budget:
            self._failed_attempts, self.has_refused_retry = (), False
            request.allow_retry = self._allow_retry

    def end_request(self, failed_attempts: tuple[Usage, ...], reply: Reply | None = None) -> None:
        """Record the `failed_attempts` of the tracked request, which ended in `reply` if any."""
        in_flight, self._in_flight = self._in_flight, None
        if not (in_flight and failed_attempts):
            return
        model, request, start_time = in_flight
        seconds = (monotonic() - start_time) / len(failed_attempts)
        for reported in failed_attempts:
            usage = estimate_attempt_usage(request, reported, reply, seconds)
            cost = model.calculate_request_cost(request, usage)
            max_cost = max(self._ceiling, cost or Decimal(0)) if self._budget else None
            self._state.record_entry(AttemptFailed(model.name, usage, cost, max_cost))

    def abort_request(self, reply: Reply | None) -> None:
        """Under a limit, record the request that was interrupted, so that a resume counts it."""
        if self._budget:
            self.end_request((*self._failed_attempts, Usage()), reply)

    def _allow_retry(self, failed_attempts: tuple[Usage, ...]) -> bool:
        assert self._budget is not None
        self._failed_attempts = failed_attempts
        self.has_refused_retry = self._ceiling * (len(failed_attempts) + 1) > self._budget.remaining
        return not self.has_refused_retry
