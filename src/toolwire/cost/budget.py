"""The cost limit of one run."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Protocol

import msgspec

from toolwire.conversation import Reply, Request, ServerTool, ToolSpec, Usage
from toolwire.cost import estimation
from toolwire.cost.estimation import PricedModel
from toolwire.dialects.effort import THINKING_BUDGETS
from toolwire.dialects.fields import get_count
from toolwire.errors import UsageError

DEFAULT_MAX_TOKENS = 4096
"""The output limit for a request that has none, since its cost would be unbounded."""


class BilledRound(Protocol):
    """The part of a run's `Round` that a budget needs."""

    @property
    def reply(self) -> Reply:
        """The model's reply."""

    @property
    def usage(self) -> Usage:
        """The token counts of the reply."""

    @property
    def cost(self) -> Decimal | None:
        """The cost in US dollars, or None if it is unknown."""


class Budget:
    """Checks before each request of a run that its maximum cost fits within `limit`.

    `request` is the run's one request object. Its messages grow with each round, unless they are
    replaced with a new list, as its tools may be. It is given an output limit if it has none.

    Attributes:
        ceiling: The maximum cost of one attempt at the request that was last checked.

    Raises:
        UsageError: One of `models` has no price, or a server tool has no `max_uses`.
    """

    def __init__(self, limit: Decimal, request: Request, models: Iterable[PricedModel]) -> None:
        self.ceiling = Decimal(0)
        self._remaining = limit
        self._request = request
        self._billed_round_count = self._seen_round_count = 0
        self._tools: Sequence[ToolSpec | ServerTool]
        self._input_tokens: int
        self._counted_message_count: int
        self._has_uncounted_files: bool
        self._reset_estimate()
        for tool in request.tools:
            if isinstance(tool, ServerTool) and tool.definition.get("max_uses") is None:
                raise UsageError("max_cost needs max_uses on every server tool.")
        models = list(models)
        if not estimation.get_output_limit(request):
            efforts = [request.reasoning, *(request.reasoning or each.reasoning for each in models)]
            request.max_tokens = DEFAULT_MAX_TOKENS + max(
                get_count(request.extra, "thinking", "budget_tokens"),
                *(THINKING_BUDGETS[effort or "none"] for effort in efforts),
            )
        for model in models:
            self._estimate_cost_bound(model)

    @property
    def remaining(self) -> Decimal:
        """The part of the limit that has not been deducted, or zero."""
        return max(Decimal(0), self._remaining)

    def deduct(self, amount: Decimal) -> None:
        """Deduct a cost that is not one of the run's rounds, such as a sub-agent's."""
        self._remaining -= amount

    def deduct_rounds(self, rounds: Sequence[BilledRound]) -> None:
        """Deduct those of the run's `rounds` that are new."""
        for billed_round in rounds[self._billed_round_count :]:
            self.deduct(self.ceiling if billed_round.cost is None else billed_round.cost)
        self._billed_round_count = len(rounds)

    def allows_request(self, model: PricedModel, rounds: Sequence[BilledRound]) -> bool:
        """Deduct the new `rounds`, and return whether the next request to `model` fits."""
        request = self._request
        self.deduct_rounds(rounds)
        if request.messages is not self._messages:
            self._reset_estimate()
        elif len(rounds) > self._seen_round_count and rounds[-1].usage.input_tokens:
            self._apply_reported_usage(rounds[-1])
        self._seen_round_count = len(rounds)
        if request.tools is not self._tools:
            counted = {tool.name: tool for tool in self._tools}
            added = [tool for tool in request.tools if counted.get(tool.name) != tool]
            self._input_tokens += len(msgspec.json.encode(added)) if added else 0
            self._tools = request.tools
        new_messages = request.messages[self._counted_message_count :]
        self._input_tokens += estimation.estimate_token_bound(new_messages)
        self._has_uncounted_files |= estimation.contains_files(new_messages)
        self._counted_message_count = len(request.messages)
        self.ceiling = self._estimate_cost_bound(model)
        return self.ceiling <= self._remaining

    def _reset_estimate(self) -> None:
        self._messages = self._request.messages
        self._tools = self._request.tools
        self._counted_message_count = 0
        self._has_uncounted_files = False
        tool_bytes = len(msgspec.json.encode(self._tools))
        self._input_tokens = estimation.PROVIDER_PROMPT_TOKENS + tool_bytes

    def _apply_reported_usage(self, last_round: BilledRound) -> None:
        """Replace the estimate with the provider's token count, up to its latest reply."""
        messages = self._request.messages
        self._input_tokens = last_round.usage.input_tokens + last_round.usage.output_tokens
        self._has_uncounted_files = False
        for message_count in range(len(messages), self._counted_message_count, -1):
            if messages[message_count - 1] is last_round.reply.message:
                self._counted_message_count = message_count
                break

    def _estimate_cost_bound(self, model: PricedModel) -> Decimal:
        cost = estimation.estimate_cost_bound(
            self._request, model, self._input_tokens, self._has_uncounted_files
        )
        if cost is None:
            raise UsageError(
                f"max_cost needs a price, and the price of {model.name} is unknown. "
                "Pass one: Model(..., price=Price(input=..., output=...))."
            )
        return cost
