"""The server side of Messages: request decoding and reply encoding."""

from __future__ import annotations

from itertools import chain

from toolwire._util.json import encode_json
from toolwire.conversation import (
    Call,
    Json,
    Message,
    NamedTool,
    Opaque,
    Part,
    Reasoning,
    Reply,
    Request,
    ServerCall,
    ServerTool,
    Text,
    ToolSpec,
    Usage,
)
from toolwire.dialects.calls import has_invalid_call
from toolwire.dialects.errors import describe_error, get_upstream_error_fields
from toolwire.dialects.fields import pop_field
from toolwire.dialects.losses import Loss
from toolwire.dialects.messages.blocks import write_block
from toolwire.dialects.messages.decoder import ORIGIN, is_fallback_marker, read_content, read_turn
from toolwire.dialects.messages.stream_decoder import DELTA_FORMATS
from toolwire.dialects.server import opaque_state, request_decoder
from toolwire.dialects.server.response_encoder import (
    OPAQUE_STATE_KEY,
    BufferedEncoder,
    ResponseEncoder,
)
from toolwire.dialects.server.stream_encoder import BaseStreamEncoder
from toolwire.dialects.stop_reasons import STOP_REASONS, parse_stop_reason
from toolwire.dialects.turns import join_turns, move_results_first
from toolwire.errors import BrokenReplyError, ToolwireError

INPUT_ESTIMATE_KEY = "input_token_estimate"
"""The key, in the request's `memo`, of the count to report until the upstream reports its own."""

_FINAL_DELTA_FIELDS = ("stop_reason", "stop_sequence", "stop_details", "container")


def decode_request(body: bytes) -> Request:
    """Decode a Messages request body."""
    return request_decoder.decode_request(body, "messages", _read_request_fields)


def _read_request_fields(source: Json, request: Request) -> None:
    # A new thread includes its complete history, so it requires no stored state.
    if pop_field(source, "thread", dict, {}).get("type", "create") != "create":
        raise request_decoder.StatefulRequestError("thread", "thread_unsupported_request")
    turns = list(chain.from_iterable(request_decoder.read_items(source, "messages", read_turn)))
    if turns and source.get("system"):
        request.messages.append(Message("system", read_content(source, "system"), ORIGIN))
    source.pop("system", None)
    request.messages += join_turns(move_results_first(turns), "tool", "assistant")
    request.tools = request_decoder.read_items(source, "tools", _read_tool)
    request.max_tokens = request_decoder.pop_token_limit(source, "max_tokens")
    request.stop = request_decoder.pop_strings(source, "stop_sequences")
    if choice := pop_field(source, "tool_choice", dict, {}):
        _read_choice(choice, request)


def _read_tool(source: Json) -> ToolSpec | ServerTool:
    kind = source.get("type") or "custom"
    if kind != "custom":
        return ServerTool(str(source.get("name") or kind), source, "messages")
    if "input_schema" not in source:
        raise ValueError('"input_schema" is missing')
    return request_decoder.read_function(source, "input_schema")


def _read_choice(choice: Json, request: Request) -> None:
    kind = choice.get("type")
    if kind == "tool":
        request.tool_choice = NamedTool(pop_field(choice, "name", str))
    elif kind in ("auto", "none", "any"):
        request.tool_choice = "required" if kind == "any" else kind
    else:
        raise ValueError('"tool_choice" must have the type auto, none, any or tool')
    if choice.get("disable_parallel_tool_use"):
        request.parallel = False


def encode_reply(reply: Reply, request: Request, losses: list[Loss] | None = None) -> bytes:
    """Encode a non-streaming reply, and append what Messages cannot represent to `losses`."""
    encoder = _BufferedEncoder(reply, request, "messages", losses)
    return encode_json(
        _build_message(encoder, reply)
        | {"content": [_encode_block(part) for part in encoder.emitted_parts]}
    )


def _build_message(encoder: ResponseEncoder, reply: Reply) -> Json:
    retained = reply.extra if encoder.native and reply.extra else {}
    reason = retained.get("stop_reason")
    if not isinstance(reason, str) or parse_stop_reason(reason) != reply.stop:
        reason = STOP_REASONS["messages"][reply.stop]
    usage = retained.get("usage") if reply.usage else None
    return {
        "id": encoder.id,
        "type": "message",
        "role": "assistant",
        "model": encoder.model,
        "content": [],
        "stop_sequence": None,
        **retained,
        "stop_reason": reason,
        "usage": {"input_tokens": 0, "output_tokens": 0}
        | (usage or _encode_usage(reply.usage or Usage())),
    }


def _encode_usage(usage: Usage) -> Json:
    cached = usage.cache_read_tokens + usage.cache_write_tokens
    encoded: Json = {
        "input_tokens": max(usage.input_tokens - cached, 0),
        "output_tokens": usage.output_tokens,
        "cache_read_input_tokens": usage.cache_read_tokens,
        "cache_creation_input_tokens": usage.cache_write_tokens,
    }
    if usage.reasoning_tokens:
        encoded["output_tokens_details"] = {"thinking_tokens": usage.reasoning_tokens}
    if usage.searches:
        encoded["server_tool_use"] = {
            "web_search_requests": usage.searches,
            "web_fetch_requests": 0,
        }
    return encoded


def _encode_block(part: Part) -> Json:
    block = dict(write_block(part))
    if OPAQUE_STATE_KEY in block:
        block["signature"] = block.pop(OPAQUE_STATE_KEY)
    if isinstance(part, Text) and part.citations and "citations" not in block:
        kind = {"type": "web_search_result_location", "encrypted_index": ""}
        block["citations"] = [
            {**kind, "url": citation.url, "title": citation.title, "cited_text": citation.quote}
            for citation in part.citations
        ]
    return block


def encode_error(error: ToolwireError) -> tuple[int, bytes]:
    """Return the HTTP status and response body for `error`."""
    status, body = _build_error_body(error)
    return status, encode_json(body)


def _build_error_body(error: ToolwireError) -> tuple[int, Json]:
    status, fields = describe_error(error)
    upstream_fields, code = (
        get_upstream_error_fields(error, messages_format=True),
        fields.pop("code"),
    )
    if status == 503:
        fields["type"] = "overloaded_error"
    if code and not upstream_fields:
        fields["details"] = {"error_code": code}
    fields = {**fields, **upstream_fields, "message": fields["message"]}
    request_id = getattr(error, "request_id", None)
    return status, {"type": "error", "error": fields, "request_id": request_id}


class _MessagesEncoder(ResponseEncoder):
    """The rules of Messages that apply to both streaming and non-streaming replies."""

    supports_all_stop_reasons = True

    def _is_reasoning_enabled(self) -> bool:
        thinking = self.request.extra.get("thinking")
        return isinstance(thinking, dict) and thinking.get("type") != "disabled"

    def _replace_invalid_id(self, call_id: str, used_ids: set[str]) -> str:
        return opaque_state.pack_id(call_id)


class _BufferedEncoder(_MessagesEncoder, BufferedEncoder):
    def finish_reply(self, reply: Reply) -> None:
        super().finish_reply(reply)
        if has_invalid_call(self.emitted_parts):
            self.losses.add_loss(
                "arguments", "arguments that are not a JSON object were wrapped in one"
            )


class StreamEncoder(_MessagesEncoder, BaseStreamEncoder):
    """Encodes events as a Messages stream."""

    def __init__(self, request: Request) -> None:
        super().__init__(request, "messages")
        self._deferred_block: Json | None = None
        """An opaque block. It is sent when complete, unless its deltas are relayed."""
        self._index = 0
        self._was_incomplete = False
        self._stop_event: Json = {}
        """The upstream `content_block_stop` event of the open block."""

    def _send_block_event(self, kind: str, **fields: object) -> None:
        self.send_event({"type": f"content_block_{kind}", "index": self._index, **fields})

    def _build_stream_message(self, reply: Reply) -> Json:
        message = _build_message(self, reply)
        if not (reply.usage and reply.usage.input_tokens):
            message["usage"]["input_tokens"] = self.request.memo.get(INPUT_ESTIMATE_KEY, 0)
        return message

    def _write_start(self, head: Reply) -> None:
        message = self._build_stream_message(head) | {"stop_reason": None, "stop_sequence": None}
        self.send_event({"type": "message_start", "message": message})

    def _open_part(self, part: Part) -> None:
        block = _encode_block(part)
        if isinstance(part, Opaque):
            self._index -= self._was_incomplete and is_fallback_marker(part)  # Reuse the index.
            self._deferred_block = block
            return
        kind, field = DELTA_FORMATS[type(part)]
        if isinstance(part, Call | ServerCall):
            block["input"] = {}
        elif field in block:
            block[field] = ""
        block |= {
            name: empty for name, empty in (("signature", ""), ("citations", [])) if name in block
        }
        self._send_block_event("start", content_block=block)
        self.template = (
            b'event: content_block_delta\ndata: {"type":"content_block_delta","index":%d,'
            b'"delta":{"type":"%b","%b":%%b}}\n\n'
        ) % (self._index, kind.encode(), field.encode())

    def _close_part(self, part: Part) -> None:
        if self._deferred_block is not None:
            self._deferred_block = None
            self._send_block_event("start", content_block=_encode_block(part))
        elif isinstance(part, Text | Reasoning):
            block = _encode_block(part)
            for citation in block.get("citations") or ():
                self._send_block_event(
                    "delta", delta={"type": "citations_delta", "citation": citation}
                )
            if signature := block.get("signature"):
                self._send_block_event(
                    "delta", delta={"type": "signature_delta", "signature": signature}
                )
        stop, self._stop_event = self._stop_event, {}
        self.send_event({**stop, "type": "content_block_stop", "index": self._index})
        self._index, self._was_incomplete = self._index + 1, bool(stop.get("incomplete"))

    def _write_relayed(self, data: Json, inside_part: bool) -> None:
        if inside_part and self._deferred_block is not None:
            self._send_block_event("start", content_block=self._deferred_block)
            self._deferred_block = None
        if inside_part and data.get("type") == "content_block_stop":
            self._stop_event = data
        else:
            self.send_event(data | {"index": self._index} if inside_part else data)

    def _find_reply_error(self, reply: Reply) -> BrokenReplyError | None:
        error = super()._find_reply_error(reply)
        if error is None and reply.stop == "calls" and has_invalid_call(reply.message.parts):
            return BrokenReplyError("The model wrote arguments that are not a JSON object")
        return error

    def _write_end(self, reply: Reply) -> None:
        message = self._build_stream_message(reply)
        delta = {name: message.pop(name) for name in _FINAL_DELTA_FIELDS if name in message}
        for name in ("id", "role", "model", "content"):
            del message[name]
        self.send_event({**message, "type": "message_delta", "delta": delta})
        self.send_event({"type": "message_stop"})

    def _write_error(self, error: ToolwireError) -> None:
        self.send_event(_build_error_body(error)[1])
