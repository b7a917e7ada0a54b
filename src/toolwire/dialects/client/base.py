"""The base client, which adds reply decoding to the request encoder."""

from __future__ import annotations

import codecs
from abc import abstractmethod

from toolwire._util import json as json_util
from toolwire.conversation import (
    Call,
    Json,
    Reasoning,
    Reply,
    ToolSpec,
)
from toolwire.dialects.calls import (
    generate_call_id,
    rename_keys,
)
from toolwire.dialects.client.request_encoder import BaseRequestEncoder
from toolwire.dialects.client.stream_decoder import BaseStreamDecoder
from toolwire.dialects.errors import create_typed_error, is_error
from toolwire.dialects.fields import DECODE_ERRORS, decode_object, describe_decode_error
from toolwire.errors import BrokenReplyError


class BaseClient(BaseRequestEncoder):
    """Encodes the requests of one conversation with one model, and decodes its replies."""

    def decode_reply(self, body: bytes) -> Reply:
        """Decode a non-streaming response body, or a stream that was sent instead."""
        try:
            data = decode_object(body)
            if is_error(data):
                raise create_typed_error(data)
            reply = self._read_reply(data)
        except DECODE_ERRORS as error:
            if body.lstrip().startswith((b"data:", b"event:", b":", codecs.BOM_UTF8)):
                decoder = self.create_stream_decoder()
                decoder.feed(body)
                return decoder.close()[-1]  # type: ignore[return-value]
            raise self.create_decode_error(error) from error
        calls_by_id: dict[str, Call] = {}
        reply.message.parts = [
            part
            for part in reply.message.parts
            if not isinstance(part, Call) or self.register_call(part, reply.id, calls_by_id)
        ]
        return self.finalize_reply(reply)

    def has_parameters(self, name: str) -> bool:
        """Return whether the tool with the name or alias `name` declares any parameter."""
        name = self.names.originals.get(name, name)
        return any(
            type(tool) is ToolSpec and tool.name == name and tool.parameters.get("properties")
            for tool in self._request_tools or ()
        )

    def create_decode_error(self, error: Exception) -> BrokenReplyError:
        """Return the `BrokenReplyError` for one of `DECODE_ERRORS`."""
        return BrokenReplyError(
            f"Not a reply in the {self.dialect} dialect: {describe_decode_error(error)}"
        )

    def register_call(self, call: Call, reply_id: str, calls_by_id: dict[str, Call]) -> bool:
        """Restore the names in `call` and give it a unique ID. Return False if a duplicate.

        `calls_by_id` contains the reply's previous calls by provider ID, and is updated.
        """
        provider_id, call.name = call.id, self.names.originals.get(call.name.strip(), call.name)
        if aliases := self.key_aliases.get(call.name):
            call.arguments = rename_keys(call.arguments, {new: old for old, new in aliases.items()})
        # Some servers send a call without arguments, then the arguments as a second call.
        previous = calls_by_id.get(
            provider_id, None if call.name else next(reversed(calls_by_id.values()), None)
        )
        if previous and call.name in ("", previous.name):
            if previous.arguments == "{}":
                previous.arguments = call.arguments
            if call.arguments == "{}" or (
                json_util.canonicalize_json(call.arguments)
                == json_util.canonicalize_json(previous.arguments)
            ):
                return False
        if not provider_id.strip() or provider_id in calls_by_id or provider_id in self._ids:
            call.id = generate_call_id(
                f"{reply_id} {len(self._wire_ids)} {len(calls_by_id)}", self._ids
            )
        calls_by_id[
            provider_id if provider_id.strip() and provider_id not in calls_by_id else call.id
        ] = call
        return True

    def finalize_reply(self, reply: Reply) -> Reply:
        """Set the origin of `reply`, and correct a stop reason that contradicts its calls."""
        reply.message.origin = self.origin
        if reply.stop in ("end", "calls", "pause"):
            if reply.message.calls:
                reply.stop = "calls"
            elif reply.stop == "calls":
                reply.stop = "end"
                # With no text either, the call was lost in transit, and the request is retried.
                if all(isinstance(part, Reasoning) for part in reply.message.parts):
                    if self.is_serving:
                        raise BrokenReplyError("The provider reported a tool call, but sent none")
                    reply.stop = "invalid"
        return reply

    @abstractmethod
    def create_stream_decoder(self) -> BaseStreamDecoder:
        """Return a decoder for one streaming response."""

    @abstractmethod
    def _read_reply(self, body: Json) -> Reply: ...
