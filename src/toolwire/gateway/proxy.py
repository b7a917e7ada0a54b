"""Forwards one request to a model, encodes the reply for the client, and records its cost."""

from __future__ import annotations

import logging
import re
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from decimal import Decimal

from toolwire.conversation import Event, Reply, Request, Usage
from toolwire.cost import estimation
from toolwire.dialects import Codec
from toolwire.dialects.losses import Loss, Losses
from toolwire.dialects.server.stream_encoder import BaseStreamEncoder
from toolwire.errors import (
    AuthenticationError,
    BrokenReplyError,
    NetworkError,
    PermissionDeniedError,
    ProviderError,
    ServerError,
    ToolwireError,
    UnsupportedError,
)
from toolwire.gateway import request_adapter
from toolwire.gateway.catalog import Route
from toolwire.gateway.connection import ClientConnection, Headers
from toolwire.gateway.keys import Key
from toolwire.gateway.ledger.repository import QuotaRequest, UsageRecord, to_nanodollars
from toolwire.gateway.ledger.writer import Ledger
from toolwire.gateway.signatures import tag_signatures
from toolwire.gateway.state.request_state import RequestState
from toolwire.models.transport.aiohttp_transport import TIMED_OUT

logger = logging.getLogger("toolwire.gateway")

_MAX_LOSSES_HEADER_LENGTH = 2000
_CREDENTIAL_WORDS = re.compile(r"key|credential|(security|access|bearer) token", re.IGNORECASE)


class RequestProxy:
    """The state of one client request across its attempts.

    Attributes:
        key: The client's key.
        record: The usage record, which sums all attempts.
        route: The route of the current attempt.
        held_amount: The nanodollars reserved under the key's spend cap.
        has_output: Whether the client has received an event, after which no fallback is possible.
        has_fallbacks: Whether another model may replace that of the current attempt.
        default_signer: The provider whose signatures need no tag, if those of others do.
        state: The stored state of a Chat or Responses request.
    """

    has_output = has_fallbacks = False
    default_signer: str | None = None
    attempt_count = 0
    allows_fallbacks = True
    state: RequestState | None = None

    def __init__(
        self,
        connection: ClientConnection,
        codec: Codec,
        key: Key,
        record: UsageRecord,
        ledger: Ledger,
        is_strict: bool,
    ) -> None:
        self.key, self.record = key, record
        self.route: Route | None = None
        self.held_amount = 0
        self._connection, self._codec = connection, codec
        self._ledger, self._is_strict = ledger, is_strict
        self._encoder: BaseStreamEncoder | None = None
        # The codecs append to their own lists while a reply is streamed.
        self._loss_lists: list[list[Loss]] = []
        self._has_rate_limit_slot = False
        self._attempt_hold = self._granted_amount = 0
        self._failed_attempts: tuple[Usage, ...] = ()

    def get_losses(self) -> list[Loss]:
        """Return the losses of the current attempt."""
        return [loss for losses in self._loss_lists for loss in losses]

    def build_headers(self) -> Headers:
        """Return the response headers that identify the request, its model and its losses."""
        request_id = self.record.id.encode()
        headers = [(b"request-id", request_id), (b"x-request-id", request_id)]
        if self.route:
            headers.append((b"x-toolwire-model", self.route.header_value))
        if any(self._loss_lists):
            names = ", ".join(dict.fromkeys([loss.name for loss in self.get_losses()]))
            headers.append((b"x-toolwire-losses", names[:_MAX_LOSSES_HEADER_LENGTH].encode()))
        return headers

    def _build_early_headers(self) -> Headers:
        """Return the headers that no later attempt can contradict."""
        return self.build_headers()[: 2 if self.has_fallbacks else None]

    async def send_request(self, client_request: Request, body_size: int, route: Route) -> bytes:
        """Make one attempt on `route`. Return the response body, or the last chunk of a stream."""
        has_spend_cap = self.key.monthly_cap is not None
        request = self._adapt_request(client_request, route, has_spend_cap)
        request.allow_retry, self._failed_attempts = self._allow_retry, ()
        batches = route.model.areply(request)
        self._loss_lists.append(route.model.get_losses(request))
        if self._is_strict and any(self._loss_lists):
            raise UnsupportedError(self._format_strict_error("request"))
        if has_spend_cap or self.key.requests_per_minute:
            body_size += self.state.restored_size if self.state else 0
            hold = _calculate_hold(request, body_size, route) if has_spend_cap else 0
            await self._reserve_attempt(hold)
        self.record.outcome = "failed"
        self.attempt_count += 1
        events: list[Event] = []
        start_time = time.monotonic()
        is_billable, is_timed_out = True, False
        try:
            async with aclosing(batches):
                return await self._forward_reply(batches, client_request, events)
        except ToolwireError as error:
            if isinstance(error, ProviderError) and error.failed_attempts:
                # With events, the last attempt is the one that they came from.
                self._failed_attempts = error.failed_attempts[: -1 if events else None]
            is_billable = bool(events)
            if isinstance(error, NetworkError):
                is_timed_out = error.code == TIMED_OUT
                raise self._redact_upstream_address(error) from None
            self._raise_if_key_rejected(error, route)
            raise
        finally:
            if events and isinstance(events[-1], Reply):
                self._failed_attempts = events[-1].failed_attempts
            if self._failed_attempts:
                self._record_failed_attempts(request, route, events, time.monotonic() - start_time)
            if is_billable:
                # The model may have generated tokens for the whole time until the abort.
                is_aborted = is_timed_out or self._connection.is_disconnected
                elapsed_seconds = time.monotonic() - start_time if is_aborted else 0
                self._record_usage(request, route, events, elapsed_seconds)

    async def count_tokens(self, client_request: Request, route: Route) -> bytes:
        """Return the body of the response to a `count_tokens` request."""
        request = self._adapt_request(client_request, route, has_spend_cap=False)
        await self._reserve_quota(0)
        self.record.outcome = "failed"
        try:
            token_count = await route.model.count_tokens(request)
        except ProviderError as error:
            self._raise_if_key_rejected(error, route)
            raise
        self.record.outcome = "ok"
        estimate_field = b',"estimated":true' if token_count.is_estimate else b""
        body = b'{"input_tokens":%d%b}' % (token_count.input_tokens, estimate_field)
        return token_count.response_body or body

    def restore_failed_attempt(self, route: Route, losses: list[Loss]) -> None:
        """Report the earlier attempt on `route` in the headers and the usage record."""
        self._begin_attempt(route, losses)
        self.record.outcome = "failed"

    def encode_stream_error(self, error: ToolwireError) -> bytes:
        """Return the error event that ends the stream."""
        encoder = self._encoder
        assert encoder is not None
        # A finished encoder emits nothing, but strict mode may have withheld its final events.
        return encoder.encode_failure(error) or self._codec.StreamEncoder(
            encoder.request
        ).encode_failure(error)

    def _begin_attempt(self, route: Route, losses: list[Loss]) -> None:
        self.route, self.record.model, self.record.outcome = route, route.id, "refused"
        self._loss_lists = [losses]

    def _adapt_request(self, client_request: Request, route: Route, has_spend_cap: bool) -> Request:
        losses = Losses()
        self._begin_attempt(route, losses)
        headers = self._connection.headers
        request = request_adapter.adapt_request(
            client_request, headers, route, has_spend_cap, losses
        )
        if self.state:
            self.state.adapt_request(request, route, losses)
        return request

    async def _forward_reply(
        self, batches: AsyncGenerator[list[Event], None], request: Request, events: list[Event]
    ) -> bytes:
        connection, encoder = self._connection, None
        if request.stream:
            self._encoder = encoder = self._codec.StreamEncoder(request)
            self._loss_lists.append(encoder.losses)
            connection.build_early_headers = self._build_early_headers
        signer = self._get_foreign_signer(request)
        forbids_calls = request.tool_choice == "none"
        async for batch in batches:
            events += batch
            if signer:
                tag_signatures(batch, signer)
            if self.state:
                batch = self.state.adapt_events(batch)
            if forbids_calls:
                request_adapter.reject_tool_calls(batch)
            if type(batch[-1]) is Reply:
                break
            if encoder and (data := encoder.feed(batch)):
                if self._is_strict:
                    self._reject_lossy_reply()
                self.has_output = True
                if not connection.is_streaming:
                    await connection.start_stream(self.build_headers())
                await connection.write_chunk(data)
        reply, losses = batch[-1], Losses()
        assert isinstance(reply, Reply)
        self._loss_lists.append(losses)
        if request.tools or request.tool_choice or "tool_choice" in request.extra:
            request_adapter.record_tool_choice_losses(reply, request, losses)
        data = encoder.feed(batch) if encoder else self._codec.encode_reply(reply, request, losses)
        if self._is_strict:
            self._reject_lossy_reply()
        if self.state:
            data = await self.state.save_reply(
                reply, data, encoder.emitted_parts if encoder else None, losses
            )
            if self._is_strict:
                self._reject_lossy_reply()
        self.record.outcome = "ok"
        return data

    def _get_foreign_signer(self, request: Request) -> str | None:
        """Return the provider with which to tag signatures, unless it is the default signer."""
        model = self.route and self.route.model
        if self.default_signer and model and getattr(model, "dialect", None) == request.dialect:
            return model.provider if model.provider != self.default_signer else None
        return None

    def _reject_lossy_reply(self) -> None:
        if any(self._loss_lists):
            message = self._format_strict_error("reply")
            raise BrokenReplyError(message, code="strict", headers={"x-should-retry": "false"})

    def _format_strict_error(self, subject: str) -> str:
        details = "; ".join(f"{loss.name} ({loss.detail})" for loss in self.get_losses())
        return f"The gateway is strict, and this {subject} cannot pass unchanged: {details}."

    async def _allow_retry(self, failed_attempts: tuple[Usage, ...]) -> bool:
        """Extend the hold if the last attempt may have been billed. Return whether it fits."""
        new_count = len(failed_attempts) - len(self._failed_attempts)
        self._failed_attempts = failed_attempts
        if self._is_strict and any(self._loss_lists):
            return False
        try:
            await self._reserve_quota(self._attempt_hold * new_count)
        except ProviderError:
            return False
        return True

    async def _reserve_attempt(self, amount: int) -> None:
        self._attempt_hold = amount
        # What earlier deployments and fallbacks left of their holds covers this attempt.
        unspent_amount = max(0, self._granted_amount - (self.record.cost or 0))
        await self._reserve_quota(max(0, amount - unspent_amount))

    async def _reserve_quota(self, amount: int) -> None:
        """Add `amount` to the hold. Only the first attempt counts toward the rate limit."""
        rate_limit = None if self._has_rate_limit_slot else self.key.requests_per_minute
        if amount or rate_limit:
            # Added first, since the hold may be committed even if this task is cancelled.
            self.held_amount += amount
            quota_request = QuotaRequest(self.record, rate_limit, self.key.monthly_cap, amount)
            await self._ledger.reserve_quota(quota_request)
            self._granted_amount += amount
        self._has_rate_limit_slot = True

    def _redact_upstream_address(self, error: NetworkError) -> NetworkError:
        """Log `error`, and return an equivalent that does not reveal the upstream's host."""
        logger.warning("%s %r", self.record.id, error.message)
        status, reason = (504, "timed out") if error.code == TIMED_OUT else (502, "failed")
        message = f'The connection to the provider of "{self.record.model}" {reason}.'
        return NetworkError(message, status=status, code=error.code)

    def _raise_if_key_rejected(self, error: ToolwireError, route: Route) -> None:
        """Raise a 502, since the key is the operator's and the provider's message may quote it."""
        if isinstance(error, AuthenticationError) or (
            isinstance(error, PermissionDeniedError) and _CREDENTIAL_WORDS.search(error.message)
        ):
            logger.error("%s the key of %r was rejected", self.record.id, route.deployment_id)
            raise ServerError(
                f'The provider of "{route.id}" rejected the gateway\'s credentials. '
                "The gateway's operator must replace them.",
                status=502,
                code="provider_key_rejected",
                headers={"x-should-retry": "false"},
            ) from None

    def _record_usage(
        self, request: Request, route: Route, events: list[Event], elapsed_seconds: float
    ) -> None:
        reply = events[-1] if events and isinstance(events[-1], Reply) else None
        if reply and reply.usage and estimation.is_valid_usage(reply.usage):
            self._add_usage(reply.usage, route.model.calculate_reply_cost(reply))
        else:
            usage = estimation.estimate_usage(request, events, elapsed_seconds)
            self._add_usage(usage, route.model.calculate_request_cost(request, usage))
            self.record.estimated = 1

    def _record_failed_attempts(
        self, request: Request, route: Route, events: list[Event], elapsed_seconds: float
    ) -> None:
        reply = events[-1] if events and isinstance(events[-1], Reply) else None
        seconds = elapsed_seconds / len(self._failed_attempts)
        for reported in self._failed_attempts:
            usage = estimation.estimate_attempt_usage(request, reported, reply, seconds)
            self._add_usage(usage, route.model.calculate_request_cost(request, usage))
        self.record.estimated = 1

    def _add_usage(self, usage: Usage, cost: Decimal | None) -> None:
        record = self.record
        record.input_tokens += usage.input_tokens
        record.output_tokens += usage.output_tokens
        record.cache_read_tokens += usage.cache_read_tokens
        record.cache_write_tokens += usage.cache_write_tokens
        if cost is not None:
            record.cost = (record.cost or 0) + min(to_nanodollars(cost), estimation.MAX_NANODOLLARS)
        elif self._attempt_hold:
            record.cost, record.estimated = (record.cost or 0) + self._attempt_hold, 1
        elif not record.cost:
            record.cost = None


def _calculate_hold(request: Request, body_size: int, route: Route) -> int:
    """Return the maximum cost of `request` in nanodollars."""
    cost = estimation.estimate_body_cost_bound(
        request, body_size, route.model, route.max_input_tokens
    )
    if cost is None:
        raise PermissionDeniedError(
            f'This key has a spend cap, and the cost of this request to "{route.id}" is '
            "unknown. Give the model a price in the gateway's config, including `search` if "
            "it uses web search.",
            code="model_not_priced",
        )
    return to_nanodollars(cost)
