"""The I/O-free state of one request and its retries: decodes bytes to events or a typed error."""

from __future__ import annotations

from collections.abc import Awaitable, Iterable
from typing import Any

from msgspec.structs import replace

from toolwire._util.text import redact_secrets
from toolwire.conversation import Event, PartStart, Reply, Request, Usage
from toolwire.dialects import reply_to_events
from toolwire.dialects.errors import decode_error
from toolwire.errors import BrokenReplyError, NetworkError, ProviderError
from toolwire.models.rejected_parameters import (
    RejectedParameters,
    Rejection,
    apply_rejections,
    find_rejected_names,
    find_rejections,
)
from toolwire.models.retries import get_retry_delay

MAX_REPLY_BYTES = 256 << 20
MAX_UNSTREAMED_TOKENS = 21_333
"""A longer reply can take over ten minutes, and an idle connection rarely lasts that long."""

UPSTREAM_TIMEOUT_STATUSES = (504, 524)


class Exchange:
    """Encodes `request` with the codec `client`, and decodes the response to each attempt."""

    def __init__(
        self,
        client: Any,
        request: Request,
        headers: dict[str, str],
        max_retries: int,
        secrets: Iterable[str],
        rejected_parameters: RejectedParameters,
    ) -> None:
        self.retry_delay = 0.0
        self.secrets = list(secrets)
        self._client, self._request, self._base_headers = client, request, headers
        self._is_streaming = request.stream
        self._max_retries = max_retries
        self._retry_count = 0
        self._has_delivered = False
        self._failed_attempts: tuple[Usage, ...] = ()
        self._rejected_parameters = rejected_parameters
        self._new_rejections: list[Rejection] = []
        self._may_stream_internally = True
        self._encode_request()
        self.begin_response(0, {})

    def _encode_request(self) -> None:
        client, request = self._client, self._request
        self.body: bytes = client.encode_request(request)
        self._is_streaming_internally = (
            (client.max_tokens or 0) > MAX_UNSTREAMED_TOKENS
            and self._may_stream_internally
            and not (request.stream or client.has_multiple_choices)
            and not request.extra.get("background")
        )
        if self._is_streaming_internally:
            self.body = client.encode_request(replace(request, stream=True))
        if rejections := [*self._rejected_parameters.rejections, *self._new_rejections]:
            self.body = apply_rejections(self.body, rejections, client.losses)
        self.headers: dict[str, str] = client.extend_headers(self._base_headers)

    def begin_response(self, status: int, headers: dict[str, str]) -> None:
        """Reset the state for a response. A `status` of 0 means that none has arrived."""
        # Only an accepted retry proves that the omitted parameters caused the error.
        if self._new_rejections and status // 100 == 2:
            self._rejected_parameters.add_rejections(self._new_rejections)
        self._status = status
        self._response_headers = headers
        self._byte_count = 0
        self._chunks: list[bytes] = []
        self._buffered_events: list[Event] = []
        # Some servers ignore the `stream` field, so the content type takes precedence.
        content_type = headers.get("content-type", "")
        is_stream = "event-stream" in content_type or (
            (self._is_streaming or self._is_streaming_internally)
            and "application/json" not in content_type
        )
        self._decoder = (
            self._client.create_stream_decoder() if status // 100 == 2 and is_stream else None
        )

    @property
    def is_complete(self) -> bool:
        """Whether the stream's final event has arrived, even if the HTTP body is still open."""
        return self._decoder is not None and self._decoder.done

    def feed(self, chunk: bytes) -> list[Event] | None:
        """Consume `chunk`, and return the events that are ready for the caller, if any."""
        self._byte_count += len(chunk)
        if self._byte_count > MAX_REPLY_BYTES:
            raise ProviderError(f"The reply is over the limit of {MAX_REPLY_BYTES >> 20} MB")
        if self._decoder is None:
            self._chunks.append(chunk)
            return None
        events: list[Event] = self._decoder.feed(chunk)
        if self._has_delivered:
            return events
        if not self._is_streaming:
            return None
        # A stream can be retried until an event is delivered, so buffer `PartStart` events.
        self._buffered_events += events
        if all(isinstance(event, PartStart) for event in events):
            return None
        self._has_delivered = True
        events, self._buffered_events = self._buffered_events, []
        return events

    def finish(self) -> list[Event]:
        """Return the remaining events, ending with the `Reply`, or raise the provider's error."""
        events = self._decode_final_events()
        if self._failed_attempts and isinstance(reply := events[-1], Reply):
            reply.failed_attempts = self._failed_attempts
        return events

    def _decode_final_events(self) -> list[Event]:
        if self._decoder is not None:
            events: list[Event] = self._buffered_events + self._decoder.close()
            return events if self._is_streaming else events[-1:]
        body = b"".join(self._chunks)
        if self._status // 100 != 2:
            body = redact_secrets(body, self.secrets)
            raise decode_error(self._status, self._response_headers, body)
        reply = self._client.decode_reply(body)
        return reply_to_events(reply) if self._is_streaming else [reply]

    def handle_error(self, error: ProviderError) -> list[Event]:
        """Return the final events if the reply is complete, or [] to retry, or raise.

        A retry is due after `retry_delay` seconds, if `check_retry_allowed` permits it.
        """
        if isinstance(error, NetworkError) and self._status:
            # The connection may have dropped after the reply was complete.
            try:
                return self.finish()
            except BrokenReplyError:
                pass
            except ProviderError as provider_error:
                error = provider_error
        if self._may_be_billed(error):
            usage = self._decoder.reply.usage if self._decoder else None
            self._failed_attempts += (usage or Usage(),)
        delay = None if self._has_delivered else self._prepare_retry(error)
        self.last_error = self._finalize_error(error)
        if delay is None:
            raise self.last_error from None
        self.retry_delay = delay
        self.begin_response(0, {})
        return []

    def check_retry_allowed(self) -> bool | Awaitable[bool]:
        """Return the result of the request's `allow_retry`. If false, raise `last_error`."""
        allow_retry = self._request.allow_retry
        return allow_retry is None or allow_retry(self._failed_attempts)

    def _prepare_retry(self, error: ProviderError) -> float | None:
        """Return the delay before a retry, or None if there is none."""
        if self._adapt_to_error(error):
            self._encode_request()
            return 0.0
        if self._retry_count >= self._max_retries:
            return None
        self._retry_count += 1
        return get_retry_delay(error, self._retry_count - 1)

    def _adapt_to_error(self, error: ProviderError) -> bool:
        """Return whether the request can now be encoded without the cause of `error`."""
        if self._client.recover_from_error(error):
            return True
        if self._is_streaming_internally and "stream" in find_rejected_names(error):
            self._may_stream_internally = False
            return True
        rejections = find_rejections(error, self.body)
        new_rejections = [item for item in rejections if item not in self._new_rejections]
        self._new_rejections += new_rejections
        return bool(new_rejections)

    def _may_be_billed(self, error: ProviderError) -> bool:
        if not self._status:
            return isinstance(error, NetworkError) and error.was_connected
        if self._status // 100 != 2:
            return self._status in UPSTREAM_TIMEOUT_STATUSES
        # Some providers report an overload or an invalid request in a response with status 200.
        has_started = self._decoder and (self._decoder.buffers or self._decoder.reply.usage)
        return bool(has_started) or error.status in (None, *UPSTREAM_TIMEOUT_STATUSES)

    def _finalize_error(self, error: ProviderError) -> ProviderError:
        error.failed_attempts = self._failed_attempts
        headers = self._response_headers
        error.request_id = (
            error.request_id or headers.get("request-id") or headers.get("x-request-id")
        )
        details = repr((error.message, error.code, error.body))
        if any(secret in details for secret in self.secrets):
            error.message = redact_secrets(error.message, self.secrets)
            error.args, error.code, error.body = (error.message,), None, None
        return error
