"""A model behind an HTTP endpoint."""

from __future__ import annotations

import math
import re
import time
from collections.abc import (
    AsyncGenerator,
    Awaitable,
    Callable,
    Collection,
    Generator,
    Mapping,
    Sequence,
)
from contextlib import aclosing, closing, suppress
from decimal import Decimal
from functools import cache, partial
from typing import get_args
from urllib.parse import urlsplit

import msgspec

from toolwire._util.json import encode_json
from toolwire.conversation import (
    Dialect,
    Event,
    Message,
    ReasoningEffort,
    Reply,
    Request,
    ServerTool,
    Usage,
)
from toolwire.cost.prices import (
    Price,
    Tier,
    estimate_max_cost,
    get_listed_cost,
    get_reported_cost,
    get_service_tier,
    sum_costs,
)
from toolwire.dialects import get_codec
from toolwire.dialects.losses import Loss, Losses
from toolwire.errors import NetworkError, ProviderError, UsageError
from toolwire.models.api_keys import KeyProvider
from toolwire.models.base import LanguageModel, TokenCount, find_header_secrets
from toolwire.models.endpoint import resolve_endpoint
from toolwire.models.exchange import Exchange
from toolwire.models.preparation import drop_messages_headers
from toolwire.models.presets import get_profile
from toolwire.models.rejected_parameters import RejectedParameters
from toolwire.models.transport import AsyncPost

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_DATE_SUFFIX = re.compile(r"-\d{8}$")
_MISSING_ENDPOINT_STATUSES = (404, 405)
_DRAIN_TIMEOUT_SECONDS = 0.25
"""The time to wait for a completed stream's body to end, so that its connection can be reused."""


class Model(LanguageModel):
    """A model served over HTTP in the Chat Completions, Messages or Responses dialect.

    Args:
        name: `"PROVIDER:NAME"` for a preset provider, such as `"anthropic:claude-sonnet-5-6"`.
            With `base_url`, the name that the server uses for the model.
        dialect: `"chat"`, `"messages"` or `"responses"`. Defaults to the preset's dialect, or to
            `"chat"` with `base_url`.
        base_url: The server's URL, in the form that the dialect's official SDK takes.
        api_key: The API key. Defaults to the preset's environment variable, which is used with
            `base_url` only if that has the preset's origin. An empty string sends no key.
            A callable with no arguments is called before each request and retry, on a worker
            thread in an async run, so it must be thread-safe and should cache its token.
        headers: Additional HTTP headers for every request.
        price: The rates for cost calculation. Defaults to the provider's list price, if known.
        timeout: The read timeout in seconds. It limits each wait for data, not the whole reply.
        max_retries: The maximum number of retries after a transient error. A stream is not
            retried once it has delivered an event.
        reasoning: The reasoning effort for requests that set none: `"none"`, `"low"`, `"medium"`,
            `"high"`, `"xhigh"` or `"max"`. Defaults to the model's own.
        rules: Overrides of the model's rules, by rule name, such as `{"forces_tools": False}`.

    Raises:
        UsageError: An argument is invalid, or the preset's API key is not set.
    """

    async_post: AsyncPost | None = None
    """Replaces the HTTP client for async requests. The gateway sets it."""

    def __init__(
        self,
        name: str,
        *,
        dialect: Dialect | None = None,
        base_url: str | None = None,
        api_key: str | Callable[[], str] | None = None,
        headers: Mapping[str, str] | None = None,
        price: Price | None = None,
        timeout: float = 600.0,
        max_retries: int = 2,
        reasoning: ReasoningEffort | None = None,
        rules: Mapping[str, object] | None = None,
    ) -> None:
        _validate_options(price, timeout, max_retries, reasoning)
        self.name, self.dialect, self.base_url, key, preset = resolve_endpoint(
            name, dialect, base_url, api_key
        )
        self.profile = get_profile(self.base_url, self.dialect, self.name, preset, rules)
        self.provider = self.profile.provider
        self.forces_tools = self.profile.forces_tools
        self.default_max_tokens = self.profile.default_max_tokens
        self.min_output_tokens = _get_min_output_tokens(self.dialect)
        self.price = price
        self.timeout = timeout
        self.max_retries = max_retries
        self.reasoning = reasoning
        self._rejected_parameters = RejectedParameters()
        self._key_provider = KeyProvider(key) if callable(key) else None
        key = None if callable(key) else key
        self.codec = get_codec(self.dialect)
        url_parts = urlsplit(self.base_url)
        self.url = url_parts._replace(path=url_parts.path.rstrip("/") + self.codec.PATH).geturl()
        custom_headers = {} if headers is None else _normalize_headers(headers)
        self.headers = {
            "content-type": "application/json",
            "accept-encoding": "identity",
            "user-agent": "toolwire",
            **{name.lower(): value for name, value in self.codec.build_headers(key).items()},
            **custom_headers,
        }
        key_secrets = find_header_secrets({"api-key": key or ""})
        self._static_secrets = key_secrets + find_header_secrets(custom_headers)

    @property
    def secrets(self) -> Collection[str]:
        """The strings to redact: the fixed credentials, and recent values of `api_key`."""
        if self._key_provider is None:
            return self._static_secrets
        return [*reversed(self._key_provider.secrets), *self._static_secrets]

    @secrets.setter
    def secrets(self, secrets: Collection[str]) -> None:
        self._static_secrets = list(secrets)

    def __repr__(self) -> str:
        return f"Model({self.name!r}, dialect={self.dialect!r}, provider={self.provider!r})"

    def reply(self, request: Request) -> Generator[list[Event], None, None]:
        """Send `request`, retrying transient errors. See `LanguageModel.reply`."""
        from toolwire.models.transport.blocking import post

        exchange = self._create_exchange(request)
        while True:
            try:
                headers = self._build_headers(exchange)
                chunks = post(
                    self.url, headers, exchange.body, self.timeout, exchange.begin_response
                )
                with closing(chunks):
                    for chunk in chunks:
                        if events := exchange.feed(chunk):
                            yield events
                        if exchange.is_complete:
                            with suppress(NetworkError, StopIteration):
                                chunks.send(_DRAIN_TIMEOUT_SECONDS)
                            break
                final_events = exchange.finish()
            except ProviderError as error:
                final_events = exchange.handle_error(error)
            if final_events:
                yield final_events
                return
            if not exchange.check_retry_allowed():
                raise exchange.last_error from None
            time.sleep(exchange.retry_delay)

    def areply(self, request: Request) -> AsyncGenerator[list[Event], None]:
        """Send `request` asynchronously. See `LanguageModel.areply`.

        The request is encoded at once, so `get_losses` is valid before iteration sends it.
        """
        return self._send_async(self._create_exchange(request))

    def prepare_request(self, request: Request, losses: Losses) -> None:
        """Drop the headers that the dialect does not read. The codec reports all other losses."""
        if request.headers and self.dialect != "messages":
            drop_messages_headers(request, losses)

    async def count_tokens(self, request: Request) -> TokenCount:
        """Use a Messages provider's `count_tokens` endpoint if it has one, or else estimate."""
        token_count = await self._fetch_token_count(request) if self.dialect == "messages" else None
        return token_count or await super().count_tokens(request)

    def validate_server_tools(self, tools: Sequence[ServerTool]) -> None:
        """Raise `UnsupportedError` if a request with `tools` cannot be encoded."""
        self._create_exchange(Request(messages=[Message("user", [])], tools=tools))

    def get_losses(self, request: Request) -> list[Loss]:
        """Return what the codec dropped or rewrote in `request` and its reply."""
        return request.memo[self].losses if self in request.memo else []

    def calculate_cost(self, usage: Usage) -> Decimal | None:
        """Return the cost of `usage` at `price` or the list price, or None if it is unknown."""
        return self._calculate_tier_cost(usage, {})

    def calculate_request_cost(self, request: Request, usage: Usage) -> Decimal | None:
        """Return the cost of `usage` at the service tier in `request.extra`."""
        return self._calculate_tier_cost(usage, get_service_tier(request.extra))

    def calculate_reply_cost(self, reply: Reply) -> Decimal | None:
        """Return the cost of `reply`, including its service tier and server-side iterations."""
        if reply.usage is None:
            return None
        raw_usage = reply.extra.get("usage") if reply.extra else None
        tier = get_service_tier(reply.extra, raw_usage) if self.price is None else {}
        uses_reported_cost = self.price is None and self.provider == "openrouter"
        if uses_reported_cost and (reported_cost := get_reported_cost(raw_usage)) is not None:
            return reported_cost
        if isinstance(raw_usage, dict) and "iterations" in raw_usage:
            from toolwire.dialects.messages.decoder import decode_attempts

            attempts = decode_attempts(raw_usage, reply.usage)
            return sum_costs(
                [self._calculate_tier_cost(usage, tier, name) for name, usage in attempts]
            )
        return self._calculate_tier_cost(reply.usage, tier)

    def estimate_max_cost(self, request: Request, max_usage: Usage) -> Decimal | None:
        """Return the higher of the cost bounds at the standard and the requested service tier."""
        standard_cost = super().estimate_max_cost(request, max_usage)
        # A request for a cheaper tier may be served at the standard one.
        if standard_cost is not None and (tier := get_service_tier(request.extra)):
            tier_cost = estimate_max_cost(partial(self._calculate_tier_cost, tier=tier), max_usage)
            return max(standard_cost, tier_cost or standard_cost)
        return standard_cost

    def _calculate_tier_cost(self, usage: Usage, tier: Tier, model: str = "") -> Decimal | None:
        is_own_model = not model or self.name in (model, _DATE_SUFFIX.sub("", model))
        if self.price is not None and is_own_model:
            return self.price.calculate_cost(usage)
        return get_listed_cost(self.provider, model or self.name, usage, tier)

    def _create_exchange(self, request: Request) -> Exchange:
        """Encode `request`. Its codec client is cached in `request.memo` for the next round."""
        client = request.memo.get(self)
        if client is None:
            client = request.memo[self] = self.codec.Client(self.profile, self.name)
        headers, secrets = self.headers, self.secrets
        if request.headers:
            headers = headers | _normalize_headers(request.headers)
            secrets = [*secrets, *find_header_secrets(request.headers)]
        if self.reasoning and request.reasoning is None:
            request = msgspec.structs.replace(request, reasoning=self.reasoning)
        return Exchange(
            client, request, headers, self.max_retries, secrets, self._rejected_parameters
        )

    def _build_headers(self, exchange: Exchange) -> dict[str, str]:
        """Return the headers of one attempt, with a new key if `api_key` is a callable."""
        if self._key_provider is None:
            return exchange.headers
        key = self._key_provider.fetch_key()
        # The newest key goes first, since an older one may be a prefix of it.
        exchange.secrets[:0] = find_header_secrets({"api-key": key})
        return {**self.codec.build_headers(key), **exchange.headers}

    async def _build_headers_async(self, exchange: Exchange) -> dict[str, str]:
        if self._key_provider is None:
            return exchange.headers
        import asyncio

        return await asyncio.to_thread(self._build_headers, exchange)

    async def _send_async(self, exchange: Exchange) -> AsyncGenerator[list[Event], None]:
        import asyncio

        post = self.async_post or _load_default_async_post()
        while True:
            try:
                headers = await self._build_headers_async(exchange)
                chunks = post(
                    self.url, headers, exchange.body, self.timeout, exchange.begin_response
                )
                async with aclosing(chunks):
                    async for chunk in chunks:
                        if events := exchange.feed(chunk):
                            yield events
                        if exchange.is_complete:
                            with suppress(NetworkError, TimeoutError):
                                async with asyncio.timeout(_DRAIN_TIMEOUT_SECONDS):
                                    await anext(chunks, None)
                            break
                final_events = exchange.finish()
            except ProviderError as error:
                final_events = exchange.handle_error(error)
            if final_events:
                yield final_events
                return
            is_allowed = exchange.check_retry_allowed()
            if not (await is_allowed if isinstance(is_allowed, Awaitable) else is_allowed):
                raise exchange.last_error from None
            await asyncio.sleep(exchange.retry_delay)

    async def _fetch_token_count(self, request: Request) -> TokenCount | None:
        """Return the provider's token count, or None if its endpoint is unavailable."""
        exchange = self._create_exchange(request)
        fields = msgspec.json.decode(exchange.body, type=dict[str, msgspec.Raw])
        del fields["max_tokens"]
        fields.pop("stream", None)
        url, separator, query = self.url.partition("?")
        post = self.async_post or _load_default_async_post()
        responses: list[tuple[int, dict[str, str]]] = []
        chunks = post(
            f"{url}/count_tokens{separator}{query}",
            await self._build_headers_async(exchange),
            encode_json(fields),
            self.timeout,
            lambda status, headers: responses.append((status, headers)),
        )
        try:
            body = b"".join([chunk async for chunk in chunks])
            status, headers = responses[0]
            if 400 <= status < 500 and status not in _MISSING_ENDPOINT_STATUSES:
                exchange.begin_response(status, headers)
                exchange.feed(body)
                exchange.finish()  # Raises the provider's error.
            input_tokens = msgspec.json.decode(body, type=_CountTokensResponse).input_tokens
        except (NetworkError, msgspec.DecodeError):
            return None
        return TokenCount(input_tokens, response_body=body)


class _CountTokensResponse(msgspec.Struct):
    input_tokens: int


@cache
def _load_default_async_post() -> AsyncPost:
    from toolwire.models.transport.aiohttp_transport import AiohttpTransport

    return AiohttpTransport().post


def _get_min_output_tokens(dialect: Dialect) -> int:
    if dialect == "responses":
        from toolwire.dialects.responses.request_encoder import MIN_OUTPUT_TOKENS

        return MIN_OUTPUT_TOKENS
    # Only Messages servers reliably read a limit of 0 as "no output".
    return 0 if dialect == "messages" else 1


def _validate_options(
    price: object, timeout: object, max_retries: object, reasoning: object
) -> None:
    if reasoning is not None and reasoning not in (efforts := get_args(ReasoningEffort)):
        raise UsageError(f"reasoning must be one of {', '.join(efforts)}, got {reasoning!r}")
    if price is not None and not isinstance(price, Price):
        raise UsageError(f"price must be a Price or None, got {price!r}")
    if isinstance(timeout, bool) or not (
        isinstance(timeout, int | float) and 0 < timeout < math.inf
    ):
        raise UsageError(f"timeout must be a positive, finite number of seconds, got {timeout!r}")
    if isinstance(max_retries, bool) or not (isinstance(max_retries, int) and max_retries >= 0):
        raise UsageError(f"max_retries must be an integer of 0 or more, got {max_retries!r}")


def _normalize_headers(headers: Mapping[str, str]) -> dict[str, str]:
    """Validate `headers` and lowercase their names. Errors omit values, which may be secrets."""
    if not isinstance(headers, Mapping):
        raise UsageError(f"headers must be a mapping, got {type(headers).__name__}")
    for name, value in headers.items():
        if not (isinstance(name, str) and _HEADER_NAME.fullmatch(name)):
            raise UsageError(f"headers contains the invalid header name {name!r}")
        if not isinstance(value, str):
            raise UsageError(f"headers[{name!r}] must be a string, got {type(value).__name__}")
        if not (value.isascii() and value.isprintable()):
            raise UsageError(f"headers[{name!r}] must contain only printable ASCII characters.")
    return {name.lower(): value.strip() for name, value in headers.items()}
