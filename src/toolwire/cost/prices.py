"""Prices and request costs, in US dollars."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from decimal import Decimal, InvalidOperation
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from toolwire._util import json as json_util
from toolwire.conversation import Usage
from toolwire.errors import UsageError

if TYPE_CHECKING:
    from genai_prices.types import PriceCalculation

Amount = Decimal | int | float | str
Tier = dict[str, str]

_MILLION = Decimal(1_000_000)
_CACHE_WRITE_12H_MULTIPLIER = 2
_PRICE_LIST_IDS = {"gemini": "google"}
_LISTED_PROVIDERS = {"anthropic", "openai", "deepseek", "openrouter", "groq", "gemini", "mistral"}


@dataclass(frozen=True)
class Price:
    """A model's rates in US dollars, each a number or a numeric string.

    Args:
        input: The price of a million input tokens.
        output: The price of a million output tokens.
        cache_read: The price of a million tokens read from the prompt cache. Defaults to `input`.
        cache_write: The price of a million tokens written to the prompt cache. Defaults to `input`.
        search: The price of a thousand web searches. Without it, the cost of a reply that searched
            is unknown.
        cache_write_1h: The price of a million tokens cached for one hour. Defaults to twice `input`
            if `cache_write` is set, which is Anthropic's rule, and otherwise to `input`.

    Raises:
        UsageError: A rate is negative, not finite or not a number.
    """

    input: Amount
    output: Amount
    cache_read: Amount | None = None
    cache_write: Amount | None = None
    search: Amount | None = None
    cache_write_1h: Amount | None = None

    def __post_init__(self) -> None:
        for field in fields(self):
            if (value := getattr(self, field.name)) is not None:
                object.__setattr__(self, field.name, parse_dollars(value, f"price.{field.name}"))

    def calculate_cost(self, usage: Usage) -> Decimal | None:
        """Calculate the cost of `usage` at these rates.

        Args:
            usage: The token and search counts.

        Returns:
            The cost in US dollars, or None if `usage` has searches and `search` is not set.
        """
        if usage.searches and self.search is None:
            return None
        uncached = max(0, usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens)
        write_1h_tokens, write_1h_rate = usage.cache_write_1h_tokens, self.cache_write_1h
        if write_1h_rate is None and self.cache_write:
            write_1h_rate = 2 * self.input
        write_12h_tokens = min(usage.cache_write_12h_tokens, usage.cache_write_tokens)
        write_tokens = usage.cache_write_tokens - write_1h_tokens - write_12h_tokens
        line_items = (
            (uncached, self.input),
            (usage.output_tokens, self.output),
            (usage.cache_read_tokens, self.cache_read),
            (max(0, write_tokens), self.cache_write),
            (write_12h_tokens * _CACHE_WRITE_12H_MULTIPLIER, self.input),
            (write_1h_tokens, write_1h_rate),
            (usage.searches * 1000, self.search),
        )
        total = sum(
            count * Decimal(self.input if rate is None else rate) for count, rate in line_items
        )
        return total / _MILLION


def sum_costs(costs: Sequence[Decimal | None]) -> Decimal | None:
    """Return the sum of `costs`, or None if any of them is unknown."""
    return None if None in costs else sum(filter(None, costs), Decimal(0))


def parse_dollars(value: Amount, name: str) -> Decimal:
    """Convert `value` to a non-negative `Decimal`, or raise a `UsageError` that names `name`."""
    try:
        amount = Decimal(str(value))
        if amount.is_finite() and amount >= 0:
            return amount
    except InvalidOperation:
        pass
    raise UsageError(f"{name} must be an amount of zero or more, got {value!r}")


def get_listed_cost(provider: str, model: str, usage: Usage, tier: Tier) -> Decimal | None:
    """Return the cost at the list price, or None if `provider` has no listed price for `model`."""
    if write_12h_tokens := min(usage.cache_write_12h_tokens, usage.cache_write_tokens):
        # The list has no 12-hour rate: price these tokens as input, and add the surcharge.
        input_tokens = max(usage.input_tokens, write_12h_tokens)
        input_cost = get_listed_cost(provider, model, Usage(input_tokens), tier)
        write_tokens = usage.cache_write_tokens - write_12h_tokens
        usage = replace(usage, cache_write_tokens=write_tokens, cache_write_12h_tokens=0)
        extra_tokens = write_12h_tokens * (_CACHE_WRITE_12H_MULTIPLIER - 1)
        surcharge = input_cost and input_cost * extra_tokens / input_tokens
        return sum_costs([get_listed_cost(provider, model, usage, tier), surcharge])
    calculation = _look_up_price(provider, model, usage, tier)
    if calculation is None or (
        usage.searches and calculation.model_price.web_searches_kcount is None
    ):
        return None
    # The list has models with no rates at all; only OpenRouter's ":free" ones are really free.
    if calculation.model_price.input_mtok is None and not model.endswith(":free"):
        return None
    return calculation.total_price


def get_context_window(provider: str, model: str) -> int | None:
    """Return the model's context window in tokens, if the price list has it."""
    calculation = _look_up_price(provider, model, Usage(), {})
    return calculation.model.context_window if calculation else None


def _look_up_price(provider: str, model: str, usage: Usage, tier: Tier) -> PriceCalculation | None:
    if provider not in _LISTED_PROVIDERS:
        return None
    import genai_prices

    cached = usage.cache_read_tokens + usage.cache_write_tokens
    listed_usage = genai_prices.Usage(
        input_tokens=max(usage.input_tokens, cached),
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cache_read_tokens,
        cache_write_tokens=usage.cache_write_tokens,
        cache_write_1h_tokens=min(usage.cache_write_1h_tokens, usage.cache_write_tokens),
        web_searches=usage.searches,
    )
    try:
        return genai_prices.calc_price(
            listed_usage,
            model,
            provider_id=_PRICE_LIST_IDS.get(provider, provider),
            price_context=tier,
        )
    except LookupError:
        return None


def get_reported_cost(raw_usage: object) -> Decimal | None:
    """Return the cost that OpenRouter reports, which includes routing and plugin fees."""
    try:
        reported = msgspec.json.decode(json_util.encode_json(raw_usage), type=_ReportedCost)
    except (ValueError, RecursionError):
        return None
    # With the user's own provider key (BYOK), the provider bills its share separately.
    upstream_cost = (
        (reported.cost_details or {}).get("upstream_inference_cost") if reported.is_byok else None
    )
    amounts = [reported.cost, upstream_cost or Decimal(0)]
    is_valid = all(amount.is_finite() and 0 <= amount < _MILLION for amount in amounts)
    return sum(amounts, Decimal(0)) if is_valid else None


class _ReportedCost(msgspec.Struct):
    cost: Decimal
    is_byok: bool | None = None
    cost_details: dict[str, Decimal | None] | None = None


def get_service_tier(*sources: object) -> Tier:
    """Return the service tier and speed in `sources`, the provider fields of a request or reply."""
    return {
        name: value
        for source in sources
        if isinstance(source, dict)
        for name in ("service_tier", "speed")
        if isinstance(value := source.get(name), str)
    }


def estimate_max_cost(
    calculate_cost: Callable[[Usage], Decimal | None], usage: Usage
) -> Decimal | None:
    """Return the higher of the costs of `usage` with and without a long-lived cache write.

    A nonzero `usage.cache_write_tokens` limits the input tokens that can be written.
    """
    tokens = usage.cache_write_tokens or usage.input_tokens
    write_1h_tokens = 0 if usage.cache_write_12h_tokens else tokens
    cached = calculate_cost(
        replace(usage, cache_write_tokens=tokens, cache_write_1h_tokens=write_1h_tokens)
    )
    uncached = calculate_cost(replace(usage, cache_write_tokens=0, cache_write_12h_tokens=0))
    return None if uncached is None or cached is None else max(uncached, cached)
