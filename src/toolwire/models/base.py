"""The interface that every model implements."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Collection, Generator, Mapping, Sequence
from decimal import Decimal
from typing import NamedTuple

from toolwire.conversation import Event, ReasoningEffort, Reply, Request, ServerTool, Usage
from toolwire.cost.prices import Price, estimate_max_cost
from toolwire.dialects.losses import Loss, Losses

_SECRET_HEADER_KEYWORDS = ("auth", "key", "token", "secret")
_MIN_SECRET_LENGTH = 8
"""Shorter values are placeholders, such as "x", and redacting them would corrupt messages."""


def find_header_secrets(headers: Mapping[str, str]) -> list[str]:
    """Return the credentials in `headers`, without their authentication schemes."""
    return [
        secret
        for name, value in headers.items()
        if any(keyword in name.lower() for keyword in _SECRET_HEADER_KEYWORDS)
        for secret in value.split()[-1:]
        if len(secret) >= _MIN_SECRET_LENGTH
    ]


class TokenCount(NamedTuple):
    """The size of a request's input.

    Attributes:
        input_tokens: The number of input tokens.
        is_estimate: Whether the number was estimated instead of counted by a tokenizer.
        response_body: The provider's JSON response, if the provider did the counting.
    """

    input_tokens: int
    is_estimate: bool = False
    response_body: bytes | None = None


class LanguageModel(ABC):
    """The base class of all models.

    A subclass sets `name` and `provider` and implements `reply`. Every other member has a working
    default. One instance serves many threads and tasks concurrently, so it must be thread-safe.

    Attributes:
        name: The model's name, as recorded in results, journals and traces.
        provider: The name of the service that runs the model.
        forces_tools: Whether the model accepts a forced tool choice. If it does not, an agent
            requests the call in a message instead.
        secrets: Strings, such as API keys, to redact from errors and tool results. A run reads
            it again before each redaction, so it may change.
        reasoning: The reasoning effort for requests that set none.
        price: The model's rates, or None if they are unknown.
        default_max_tokens: The output limit that the gateway sets when a spend cap needs one.
        min_output_tokens: The lowest output limit that the model accepts.
    """

    name: str
    provider: str
    forces_tools: bool = True
    secrets: Collection[str] = ()
    reasoning: ReasoningEffort | None = None
    price: Price | None = None
    default_max_tokens: int = 8192
    min_output_tokens: int = 1

    @abstractmethod
    def reply(self, request: Request) -> Generator[list[Event], None, None]:
        """Generate a reply to `request`. Closing the generator cancels the generation.

        Args:
            request: The messages, tools and settings.

        Yields:
            Non-empty batches of events, as they arrive. The last event is the `Reply`, which is
            the only event unless `request.stream` is set. Its call IDs must be unique within the
            conversation, since approval decisions refer to calls by ID.

        Raises:
            UsageError: The request is invalid for this model, and nothing was sent.
            ProviderError: The request failed.
        """

    async def areply(self, request: Request) -> AsyncGenerator[list[Event], None]:
        """Generate a reply asynchronously. The default runs `reply` on a dedicated thread.

        Args:
            request: The messages, tools and settings.

        Yields:
            The same batches of events as `reply`.

        Raises:
            UsageError: The request is invalid for this model, and nothing was sent.
            ProviderError: The request failed.
        """
        import asyncio
        from concurrent.futures import ThreadPoolExecutor

        batches = self.reply(request)
        loop = asyncio.get_running_loop()
        executor = ThreadPoolExecutor(1)
        try:
            while (batch := await loop.run_in_executor(executor, next, batches, None)) is not None:
                yield batch
        finally:
            executor.submit(batches.close)
            executor.shutdown(wait=False)

    def prepare_request(self, request: Request, losses: Losses) -> None:
        """Adapt a request that the gateway decoded from a client to this model.

        The default suits a text-only model that reads `request.messages` directly: it reports
        every header and provider-specific field as dropped.

        Args:
            request: The request. Reassign its fields to change it, since their values are shared
                with the attempts on fallback models.
            losses: Receives an entry for everything that is dropped or rewritten.

        Raises:
            UnsupportedError: The model cannot serve the request without changing its meaning.
        """
        from toolwire.models.preparation import prepare_text_request

        prepare_text_request(request, self.provider, losses)

    async def count_tokens(self, request: Request) -> TokenCount:
        """Count the input tokens of `request`. The default estimates four bytes per token.

        Args:
            request: The messages and tools to count.

        Returns:
            The count, and whether it is an estimate.

        Raises:
            ProviderError: The provider rejected the request.
        """
        from toolwire.cost.estimation import estimate_input_tokens

        return TokenCount(estimate_input_tokens(request), is_estimate=True)

    def validate_server_tools(self, tools: Sequence[ServerTool]) -> None:  # noqa: B027
        """Check, before any request, that the model supports `tools`. The default accepts all.

        Args:
            tools: The tools that the provider would run.

        Raises:
            UnsupportedError: A request with these tools would raise it.
        """

    def get_losses(self, request: Request) -> list[Loss]:
        """Return what was dropped or rewritten when `request` was encoded.

        Args:
            request: A request that was passed to `reply` or `areply`.

        Returns:
            The losses. The default is an empty list.
        """
        return []

    def calculate_cost(self, usage: Usage) -> Decimal | None:
        """Calculate the cost of `usage` at the standard rates.

        Args:
            usage: The token and search counts.

        Returns:
            The cost in US dollars, or None if the rates are unknown.
        """
        return None if self.price is None else self.price.calculate_cost(usage)

    def calculate_request_cost(self, request: Request, usage: Usage) -> Decimal | None:
        """Calculate the cost of `usage` at the service tier that `request` selects.

        Args:
            request: The request, for which no reply with token counts is available.
            usage: The estimated token and search counts.

        Returns:
            The cost in US dollars, or None if the rates are unknown.
        """
        return self.calculate_cost(usage)

    def calculate_reply_cost(self, reply: Reply) -> Decimal | None:
        """Calculate the cost of `reply`, which can differ from its usage at the standard rates.

        Args:
            reply: A reply from this model.

        Returns:
            The cost in US dollars, or None if the rates or the usage are unknown.
        """
        return None if reply.usage is None else self.calculate_cost(reply.usage)

    def estimate_max_cost(self, request: Request, max_usage: Usage) -> Decimal | None:
        """Calculate an upper bound on the cost of `request`, allowing for cache writes.

        Args:
            request: The request, which has not been sent.
            max_usage: Upper bounds on its token and search counts.

        Returns:
            The bound in US dollars, or None if the rates are unknown.
        """
        return estimate_max_cost(self.calculate_cost, max_usage)
