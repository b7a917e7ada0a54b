"""The server side of Chat: request decoding and reply encoding."""

from __future__ import annotations

import time

from toolwire._util.json import encode_json
from toolwire.conversation import (
    Call,
    Json,
    Opaque,
    Part,
    Reasoning,
    Reply,
    Request,
    ServerTool,
    Text,
    ToolSpec,
    Usage,
)
from toolwire.dialects.chat.decoder import REASONING_TEXT_FIELDS, read_message
from toolwire.dialects.chat.request_encoder import write_assistant, write_call
from toolwire.dialects.fields import pop_field, pop_optional
from toolwire.dialects.losses import Loss
from toolwire.dialects.openai_style import build_error_object, read_tool_choice
from toolwire.dialects.server import request_decoder
from toolwire.dialects.server.custom_input import unwrap_input
from toolwire.dialects.server.response_encoder import (
    OPAQUE_STATE_KEY,
    BufferedEncoder,
    ResponseEncoder,
)
from toolwire.dialects.server.stream_encoder import BaseStreamEncoder
from toolwire.dialects.server.tool_mapping import find_client_tool
from toolwire.dialects.stop_reasons import STOP_REASONS
from toolwire.dialects.turns import join_turns, move_results_first
from toolwire.errors import ToolwireError, UnsupportedError

_REPEATED_CHUNK_FIELDS = ("created", "system_fingerprint", "service_tier")


def decode_request(body: bytes) -> Request:
    """Decode a Chat request body."""
    return request_decoder.decode_request(body, "chat", _read_request_fields)


def _read_request_fields(source: Json, request: Request) -> None:
    if source.get("functions"):
        raise UnsupportedError('The older "functions" field is not supported. Use "tools".')
    turns = move_results_first(request_decoder.read_items(source, "messages", read_message))
    request.messages = join_turns(turns, "tool")
    tools = request_decoder.read_items(source, "tools", _read_tool)
    if (search := pop_optional(source, "web_search_options", dict)) is not None:
        tools.append(ServerTool("web_search", search, "chat"))
    request.tools = tools
    read_tool_choice(source, request)
    request.stop = request_decoder.pop_strings(source, "stop")
    request.max_tokens = request_decoder.pop_token_limit(source, "max_tokens")
    if (limit := request_decoder.pop_token_limit(source, "max_completion_tokens")) is not None:
        request.max_tokens = source["max_completion_tokens"] = limit
    if options := pop_field(source, "stream_options", dict, {}):
        source["stream_options"] = options


def _read_tool(source: Json) -> ToolSpec | ServerTool:
    kind = pop_field(source, "type", str, "function")
    if kind != "function":
        name = source.get("custom", {}).get("name") or f"{kind}"
        return ServerTool(str(name), {"type": kind, **source}, "chat")
    tool = request_decoder.read_function(pop_field(source, "function", dict), "parameters")
    tool.extra = ({**source, "function": tool.extra} if tool.extra else source) or None
    return tool


def encode_reply(reply: Reply, request: Request, losses: list[Loss] | None = None) -> bytes:
    """Encode a non-streaming reply, and append what Chat cannot represent to `losses`."""
    encoder = BufferedEncoder(reply, request, "chat", losses)
    parts = [
        _convert_reasoning(part, index) if isinstance(part, Reasoning) else part
        for index, part in enumerate(encoder.emitted_parts)
    ]
    calls = [_encode_call(part, request) for part in parts if isinstance(part, Call)]
    message = write_assistant(parts, calls) | _build_message_fields(encoder, reply)
    if message["content"] is None and not calls and "refusal" not in message:
        message["content"] = ""
    body = _build_envelope(encoder, reply, "chat.completion")
    first, *others = body.get("choices") or [{}]
    choice = {"index": 0, "logprobs": None, **first, "message": message}
    body["choices"] = [choice | {"finish_reason": _get_finish_reason(encoder, reply)}, *others]
    if reply.usage:
        body["usage"] = _encode_usage(reply.usage, body.get("usage"))
    return encode_json(body)


def _encode_call(call: Call, request: Request) -> Json:
    tool = find_client_tool(request, call)
    if tool and tool.kind == "custom":
        custom = {"name": tool.name, "input": unwrap_input(call.arguments)}
        return {"id": call.id, "type": "custom", "custom": custom}
    return write_call(call.id, call.name, call.arguments, call.extra)


def _convert_reasoning(part: Reasoning, index: int) -> Reasoning:
    """Move reasoning to separate message fields, so that `content` remains a string."""
    state = dict(part.extra or {})
    fields = [name for name in state.get("fields", ()) if name in REASONING_TEXT_FIELDS]
    state["fields"] = fields or (["reasoning_content"] if part.text else [])
    if packed_state := state.pop(OPAQUE_STATE_KEY, None):
        detail = {"type": "reasoning.encrypted", "format": "toolwire", "data": packed_state}
        state["reasoning_details"] = [detail | {"index": index}]
    return Reasoning(part.text, state)


def _build_message_fields(encoder: ResponseEncoder, reply: Reply) -> Json:
    if encoder.native and reply.message.extra:
        return reply.message.extra
    annotations: list[Json] = []
    start = 0
    for part in encoder.emitted_parts:
        if isinstance(part, Text):
            span = {"start_index": start, "end_index": start + len(part.text)}
            start += len(part.text)
            annotations += [
                {"type": "url_citation", "url_citation": {"url": x.url, "title": x.title, **span}}
                for x in part.citations
            ]
    return {"annotations": annotations} if annotations else {}


def _build_envelope(encoder: ResponseEncoder, reply: Reply, kind: str) -> Json:
    retained = reply.extra if encoder.native and reply.extra else {}
    return {
        "id": encoder.id,
        "created": int(time.time()),
        **retained,
        "object": kind,
        "model": encoder.model,
    }


def _get_finish_reason(encoder: ResponseEncoder, reply: Reply) -> str:
    choices = encoder.native and reply.extra and reply.extra.get("choices")
    upstream = choices[0].get("finish_reason") if choices else None
    # For a refusal or a custom tool call, the provider's finish reason is more accurate.
    use_upstream = any(
        part.extra and part.extra.get("type") in ("refusal", "custom")
        for part in encoder.emitted_parts
    )
    reasons = STOP_REASONS["chat"]
    return str(upstream) if use_upstream and upstream in reasons.values() else reasons[reply.stop]


def _encode_usage(usage: Usage, upstream: Json | None) -> Json:
    cached = {"cached_tokens": usage.cache_read_tokens}
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.input_tokens + usage.output_tokens,
        "prompt_tokens_details": cached | {"cache_write_tokens": usage.cache_write_tokens},
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    } | (upstream or {})


class StreamEncoder(BaseStreamEncoder):
    """Encodes events as Chat completion chunks."""

    def __init__(self, request: Request) -> None:
        super().__init__(request, "chat")
        self._chunk: Json = {}
        self._frame_template = b""
        self._call_index = 0
        self._sent_call_fields: Json = {}
        self._relayed = False

    def _send_delta(self, delta: Json, finish: str | None = None) -> None:
        self.frames.append(self._frame_template % (encode_json(delta), encode_json(finish)))

    def _send_chunk(self, fields: Json) -> None:
        self.frames.append(b"data: %b\n\n" % encode_json({**self._chunk, "choices": [], **fields}))

    def _write_start(self, head: Reply) -> None:
        fields = _build_envelope(self, head, "chat.completion.chunk")
        fields.pop("usage", None)
        repeated_fields = ("id", "object", "model", *_REPEATED_CHUNK_FIELDS)
        self._chunk = {name: fields[name] for name in repeated_fields if name in fields}
        # The frame is formatted twice for a delta, so a percent sign is written as an escape.
        prefix = encode_json(self._chunk)[:-1].replace(b"%", b"\\u0025")
        self._frame_template = (
            b"data: " + prefix + b',"choices":[{"index":0,"delta":%b,"finish_reason":%b}]}\n\n'
        )
        choice = {"index": 0, "delta": {"role": "assistant", "content": ""}, "finish_reason": None}
        self._send_chunk({**fields, "choices": [choice]})

    def _open_part(self, part: Part) -> None:
        delta = b'{"content":%b}'
        if isinstance(part, Call):
            call = _encode_call(Call(part.id, part.name, "", part.extra), self.request)
            self._sent_call_fields = call
            self._send_delta({"tool_calls": [{"index": self._call_index, **call}]})
            delta = b'{"tool_calls":[{"index":%d,"function":{"arguments":%%b}}]}' % self._call_index
        elif isinstance(part, Reasoning):
            fields = (part.extra or {}).get("fields", ())
            field = next(
                (name for name in REASONING_TEXT_FIELDS if name in fields), REASONING_TEXT_FIELDS[0]
            )
            if fields:
                self._send_delta({field: ""})
            delta = b'{"%b":%%b}' % field.encode()
        elif part.extra and part.extra.get("type") == "refusal":
            delta = b'{"refusal":%b}'
        self.template = self._frame_template % (delta, b"null")

    def _write_delta(self, text: str) -> None:
        # Chat cannot revise a delta, so a custom tool's input is sent once it has been parsed.
        if "custom" not in self._sent_call_fields:
            super()._write_delta(text)

    def _close_part(self, part: Part) -> None:
        if isinstance(part, Call) and "custom" in self._sent_call_fields:
            custom = {"input": unwrap_input(part.arguments)}
            self._send_delta({"tool_calls": [{"index": self._call_index, "custom": custom}]})
        if isinstance(part, Reasoning):
            state = _convert_reasoning(part, len(self.emitted_parts)).extra or {}
            if len(state) > 1:
                self._send_delta({name: value for name, value in state.items() if name != "fields"})
        elif isinstance(part, Call) or (isinstance(part, Opaque) and "custom" in part.extra):
            if unsent_fields := {
                k: x for k, x in (part.extra or {}).items() if k not in self._sent_call_fields
            }:
                self._send_delta({"tool_calls": [{**unsent_fields, "index": self._call_index}]})
            self._call_index, self._sent_call_fields = self._call_index + 1, {}

    def _write_relayed(self, data: Json, inside_part: bool) -> None:
        self._relayed = True
        self._send_chunk(data)

    def _write_end(self, reply: Reply) -> None:
        fields = _build_envelope(self, reply, "chat.completion.chunk") | self._chunk
        usage = fields.pop("usage", None)
        delta = {} if self._relayed else _build_message_fields(self, reply)
        choice = {**(fields.get("choices") or [{}])[0], "index": 0, "delta": delta}
        choice["finish_reason"] = _get_finish_reason(self, reply)
        self._send_chunk({**fields, "choices": [choice]})
        if reply.usage and self.request.extra.get("stream_options", {}).get("include_usage"):
            self._send_chunk({"usage": _encode_usage(reply.usage, usage)})
        self.frames.append(b"data: [DONE]\n\n")

    def _write_error(self, error: ToolwireError) -> None:
        self.frames.append(b"data: %b\n\n" % encode_json({"error": build_error_object(error)[1]}))
