"""Forwards `/v1/embeddings` to an OpenAI-compatible upstream, and records its cost."""

from __future__ import annotations

from contextlib import aclosing
from urllib.parse import urlsplit

import msgspec

from toolwire._util.json import encode_json
from toolwire._util.text import redact_secrets
from toolwire.conversation import Message, Request, Text, Usage
from toolwire.cost.estimation import is_valid_usage
from toolwire.dialects.errors import decode_error
from toolwire.dialects.fields import get_count
from toolwire.errors import (
    BadRequestError,
    BrokenReplyError,
    NetworkError,
    PermissionDeniedError,
    ProviderError,
    UnsupportedError,
)
from toolwire.gateway.catalog import Route
from toolwire.gateway.ledger.repository import to_nanodollars
from toolwire.gateway.proxy import RequestProxy
from toolwire.models.exchange import MAX_REPLY_BYTES, UPSTREAM_TIMEOUT_STATUSES
from toolwire.models.remote import Model

_SPECIAL_TOKENS_PER_INPUT = 8
_decode_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class _EmbeddingRequest(msgspec.Struct):
    model: str
    input: str | list[str | int | list[int]]


class EmbeddingProxy(RequestProxy):
    """One embeddings request. Vectors and all fields but `model` pass through unparsed."""

    allows_fallbacks = False  # The vectors of different models are not comparable.

    def decode_request(self, body: bytes) -> Request:
        """Validate `body`, and return a request that has only what the router needs."""
        try:
            parsed = msgspec.json.decode(body, type=_EmbeddingRequest)
            self._fields = _decode_fields(body)
        except ValueError as error:
            raise BadRequestError(f"Invalid request: {error}.") from None
        if not parsed.input:
            raise BadRequestError('Invalid request: "input" is empty.')
        is_batch = isinstance(parsed.input, list) and not isinstance(parsed.input[0], int)
        self._input_count = len(parsed.input) if is_batch else 1
        # There is no conversation, so the request ID distributes requests among deployments.
        return Request(messages=[Message("user", [Text(self.record.id)])], model=parsed.model)

    async def send_request(self, client_request: Request, body_size: int, route: Route) -> bytes:
        """Make one attempt on `route`, and return the response body."""
        self._begin_attempt(route, [])
        model = route.model
        if not isinstance(model, Model) or model.dialect == "messages":
            raise UnsupportedError(
                f'The model "{route.id}" has no embeddings. They need an OpenAI-compatible '
                "provider, with the chat or responses dialect."
            )
        # A token is at least one byte.
        max_usage = Usage(body_size + self._input_count * _SPECIAL_TOKENS_PER_INPUT)
        await self._reserve_attempt(self._calculate_hold(route, max_usage))
        self.record.outcome = "failed"
        self.attempt_count += 1
        usage, is_billable = None, True
        try:
            fields = await self._fetch_embeddings(model)
            usage = _read_usage(fields)
        except NetworkError as error:
            is_billable = error.was_connected
            raise self._redact_upstream_address(error) from None
        except ProviderError as error:
            is_billable = (
                isinstance(error, BrokenReplyError) or error.status in UPSTREAM_TIMEOUT_STATUSES
            )
            self._raise_if_key_rejected(error, route)
            raise
        finally:
            if is_billable:
                self._add_usage(usage or max_usage, model.calculate_cost(usage or max_usage))
                self.record.estimated |= usage is None
        self.record.outcome = "ok"
        return encode_json({**fields, "model": client_request.model})

    def _calculate_hold(self, route: Route, max_usage: Usage) -> int:
        if self.key.monthly_cap is None:
            return 0
        if (cost := route.model.calculate_cost(max_usage)) is None:
            raise PermissionDeniedError(
                f'This key has a spend cap, and "{route.id}" has no price. Give the model a price '
                "in the gateway's config.",
                code="model_not_priced",
            )
        return to_nanodollars(cost)

    async def _fetch_embeddings(self, model: Model) -> dict[str, msgspec.Raw]:
        assert model.async_post is not None
        url_parts = urlsplit(model.base_url)
        responses: list[tuple[int, dict[str, str]]] = []
        chunks = model.async_post(
            url_parts._replace(path=url_parts.path.rstrip("/") + "/embeddings").geturl(),
            model.headers,
            encode_json({**self._fields, "model": model.name}),
            model.timeout,
            lambda status, headers: responses.append((status, headers)),
        )
        body = bytearray()
        async with aclosing(chunks):
            async for chunk in chunks:
                body += chunk
                if len(body) > MAX_REPLY_BYTES:
                    message = f"The reply is over the limit of {MAX_REPLY_BYTES >> 20} MB"
                    raise BrokenReplyError(message)
        status, headers = responses[0]
        if status // 100 != 2:
            raise decode_error(status, headers, redact_secrets(bytes(body), model.secrets))
        try:
            fields = _decode_fields(body)
        except ValueError:
            fields = {}
        if "data" not in fields or memoryview(fields["data"])[0] != ord("["):
            raise BrokenReplyError('The provider\'s reply is not a JSON object with a "data" list')
        return fields


def _read_usage(fields: dict[str, msgspec.Raw]) -> Usage | None:
    try:
        counts = msgspec.json.decode(fields.get("usage", b"{}"), type=dict)
        usage = Usage(get_count(counts, "prompt_tokens") or get_count(counts, "total_tokens"))
    except (ValueError, TypeError):
        return None
    return usage if usage.input_tokens and is_valid_usage(usage) else None
