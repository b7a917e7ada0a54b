"""A cost limit and a halt signal shared by concurrent runs."""

from __future__ import annotations

import threading
from collections.abc import Generator
from contextlib import closing
from decimal import Decimal
from time import monotonic

from msgspec.structs import replace

from toolwire.conversation import Event, Reply, Request, Usage
from toolwire.cost.budget import Budget
from toolwire.cost.estimation import estimate_attempt_usage
from toolwire.cost.prices import sum_costs
from toolwire.errors import ProviderError, UsageError
from toolwire.models.api_keys import LiveSecrets
from toolwire.models.base import LanguageModel
from toolwire.models.remote import Model


class EvaluationHaltedError(Exception):
    """The evaluation has halted, so no more requests may be sent."""


class SharedBudget:
    """Reserves the maximum cost of each request before it is sent. Thread-safe."""

    def __init__(self, limit: Decimal | None) -> None:
        self.limit = limit
        self.halt_reason: str | None = None
        """The reason that no more requests are allowed."""
        self._spent = self._reserved = Decimal(0)
        self._condition = threading.Condition()

    def validate_model(self, model: LanguageModel) -> None:
        """Raise `UsageError` if there is a limit and the price of `model` is unknown."""
        if self.limit is not None and model.calculate_cost(Usage()) is None:
            raise UsageError(
                f"A cost cap needs the price of {model.name}. "
                "Give it with --price, or as Model(..., price=Price(...))."
            )

    def reserve_cost(self, amount: Decimal) -> None:
        """Reserve `amount`, blocking until it fits. Halt and raise if it never can."""
        with self._condition:
            while not self.halt_reason and self.limit is not None:
                if self._spent + self._reserved + amount <= self.limit:
                    break
                if self._reserved:
                    self._condition.wait()
                else:
                    self.halt_requests(
                        f"the next request could cost ${amount:.4f}, and ${self._spent:.4f} "
                        f"of the cap of ${self.limit} is spent. Raise the cap, or lower max_tokens"
                    )
            if self.halt_reason:
                raise EvaluationHaltedError
            self._reserved += amount

    def commit_cost(self, reserved: Decimal, cost: Decimal) -> None:
        """Replace the reservation `reserved` with the actual `cost`."""
        with self._condition:
            self._reserved -= reserved
            self._spent += cost
            self._condition.notify_all()

    def halt_requests(self, reason: str) -> None:
        """Reject all further reservations. The first `reason` is retained."""
        with self._condition:
            self.halt_reason = self.halt_reason or reason
            self._condition.notify_all()


class CostMeter:
    """The costs of one trial, across its model and its sub-agents.

    Attributes:
        costs: The cost of each reply, and an estimate for each failed attempt.
        is_halted: Whether `budget` refused one of the trial's requests.
    """

    def __init__(self, budget: SharedBudget) -> None:
        self.budget = budget
        self.costs: list[Decimal | None] = []
        self.is_halted = False

    @property
    def total_cost(self) -> Decimal | None:
        """The sum of `costs`, or None if a price is unknown."""
        return sum_costs(self.costs)


class _Reservation:
    """The reserved cost of one request. A failed attempt is charged at `ceiling`."""

    def __init__(self, meter: CostMeter, request: Request, ceiling: Decimal) -> None:
        self.failed_attempts: tuple[Usage, ...] = ()
        self._meter = meter
        self._allow_retry = request.allow_retry
        self._ceiling = ceiling
        self._reserved = Decimal(0)
        self._reserve_attempt()

    def allow_retry(self, failed_attempts: tuple[Usage, ...]) -> bool:
        """Charge the new `failed_attempts`, and reserve the cost of another attempt."""
        self.commit_cost(failed_attempts, Decimal(0))
        if self._allow_retry and not self._allow_retry(failed_attempts):
            return False
        self._reserve_attempt()
        return True

    def commit_cost(self, failed_attempts: tuple[Usage, ...], cost: Decimal | None) -> None:
        """Release the reservation. Charge the new `failed_attempts`, and `cost` or the ceiling."""
        new_count = max(0, len(failed_attempts) - len(self.failed_attempts))
        self.failed_attempts = max(self.failed_attempts, failed_attempts, key=len)
        amount = self._ceiling * new_count + (self._reserved if cost is None else cost)
        reserved, self._reserved = self._reserved, Decimal(0)
        self._meter.budget.commit_cost(reserved, amount)

    def _reserve_attempt(self) -> None:
        try:
            self._meter.budget.reserve_cost(self._ceiling)
        except EvaluationHaltedError:
            self._meter.is_halted = True
            raise
        self._reserved = self._ceiling


class BudgetedModel(LanguageModel):
    """A model wrapper that charges each attempt to `meter` and to its `SharedBudget`."""

    def __init__(self, model: LanguageModel, meter: CostMeter) -> None:
        self.name, self.provider, self.forces_tools = model.name, model.provider, model.forces_tools
        self.secrets = LiveSecrets([model], (), min_length=1)
        self.reasoning = model.reasoning
        self._model = model
        self._meter = meter

    def calculate_cost(self, usage: Usage) -> Decimal | None:
        return self._model.calculate_cost(usage)

    def calculate_reply_cost(self, reply: Reply) -> Decimal | None:
        return self._model.calculate_reply_cost(reply)

    def estimate_max_cost(self, request: Request, max_usage: Usage) -> Decimal | None:
        return self._model.estimate_max_cost(request, max_usage)

    def reply(self, request: Request) -> Generator[list[Event], None, None]:
        reservation = _Reservation(self._meter, request, self._calculate_ceiling(request))
        start_time = monotonic()
        failed_attempts: tuple[Usage, ...] = ()
        reply = cost = None
        try:
            sent = replace(request, allow_retry=reservation.allow_retry)
            with closing(self._model.reply(sent)) as batches:
                events = [event for batch in batches for event in batch]
            assert isinstance(events[-1], Reply)
            reply = events[-1]
            failed_attempts, cost = reply.failed_attempts, self.calculate_reply_cost(reply)
            self._meter.costs.append(cost)
        except ProviderError as error:
            failed_attempts = error.failed_attempts
            # A custom model may not report its attempts, so only its rejections are free.
            if failed_attempts or isinstance(self._model, Model) or (error.status or 0) >= 400:
                cost = Decimal(0)
            raise
        finally:
            reservation.commit_cost(failed_attempts, cost)
            for reported in reservation.failed_attempts:
                seconds = (monotonic() - start_time) / len(reservation.failed_attempts)
                usage = estimate_attempt_usage(request, reported, reply, seconds)
                self._meter.costs.append(self._model.calculate_request_cost(request, usage))
        yield events

    def _calculate_ceiling(self, request: Request) -> Decimal:
        if (limit := self._meter.budget.limit) is None:
            return Decimal(0)
        request_budget = Budget(limit, request, [self._model])
        request_budget.allows_request(self._model, [])
        return request_budget.ceiling
