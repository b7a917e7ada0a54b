"""The server side of Responses: stateless request decoding and reply encoding."""

from __future__ import annotations

import time
from secrets import token_hex

from toolwire._util.json import encode_json
from toolwire.conversation import (
    Call,
    Json,
    Message,
    Part,
    Reasoning,
    Reply,
    Request,
    ServerTool,
    Text,
    ToolSpec,
    Usage,
)
from toolwire.dialects.fields import pop_field
from toolwire.dialects.losses import Loss
from toolwire.dialects.openai_style import build_error_object, read_tool_choice
from toolwire.dialects.responses.decoder import ORIGIN, join_items, read_input
from toolwire.dialects.responses.request_encoder import append_item, write_call, write_text
from toolwire.dialects.server import request_decoder
from toolwire.dialects.server.custom_input import InputStreamDecoder
from toolwire.dialects.server.response_encoder import (
    OPAQUE_STATE_KEY,
    BufferedEncoder,
    ResponseEncoder,
)
from toolwire.dialects.server.stream_encoder import BaseStreamEncoder
from toolwire.dialects.server.tool_mapping import find_client_tool, write_responses_call
from toolwire.dialects.stop_reasons import STOP_REASONS
from toolwire.dialects.turns import move_results_first
from toolwire.errors import ToolwireError

_STATEFUL_FIELDS = ("previous_response_id", "conversation", "background")


def decode_request(body: bytes) -> Request:
    """Decode a Responses request body."""
    return request_decoder.decode_request(body, "responses", _read_request_fields)


def _read_request_fields(source: Json, request: Request) -> None:
    for field in _STATEFUL_FIELDS:
        if source.pop(field, None):
            raise request_decoder.StatefulRequestError(field, "unsupported_parameter")
    if type(source.get("input")) is str:
        request.messages = [Message("user", [Text(source.pop("input"))], ORIGIN)]
    else:
        request.messages = join_items(
            move_results_first(request_decoder.read_items(source, "input", _read_item))
        )
    if instructions := pop_field(source, "instructions", str, ""):
        request.messages.insert(0, Message("system", [Text(instructions)]))
    request.tools = request_decoder.read_items(source, "tools", read_tool)
    request.max_tokens = request_decoder.pop_token_limit(source, "max_output_tokens")
    choice = source.get("tool_choice")
    qualified_choice = dict(choice) if type(choice) is dict and choice.get("namespace") else None
    read_tool_choice(source, request)
    if qualified_choice:  # `NamedTool` has no namespace.
        request.tool_choice, source["tool_choice"] = None, qualified_choice


def _read_item(item: Json) -> Message:
    if item.get("type") == "item_reference" or item.keys() == {"id"}:
        raise request_decoder.StatefulRequestError("item_reference", "unsupported_parameter")
    if item.get("type") == "additional_tools":
        request_decoder.read_items(dict(item), "tools", lambda tool: read_tool(dict(tool)))
        item = item | {"role": item.get("role") or "developer", "tools": item.get("tools") or []}
    return read_input(item)


def read_tool(source: Json) -> ToolSpec | ServerTool:
    """Decode one tool definition. Only a function is a `ToolSpec`."""
    kind = pop_field(source, "type", str)
    if kind == "function":
        return request_decoder.read_function(source, "parameters")
    name = "web_search" if kind.startswith("web_search") else str(source.get("name") or kind)
    return ServerTool(name, {"type": kind, **source}, "responses")


def encode_reply(reply: Reply, request: Request, losses: list[Loss] | None = None) -> bytes:
    """Encode a non-streaming reply, and append what Responses cannot represent to `losses`."""
    encoder = BufferedEncoder(reply, request, "responses", losses)
    items: list[Json] = []
    for part in encoder.emitted_parts:
        append_item(items, _encode_item(part, token_hex(12), request))
    return encode_json(_build_response(encoder, reply, items))


def _encode_item(part: Part, id_suffix: str, request: Request) -> Json:
    """Return the output item for `part`. `id_suffix` forms its ID unless it has one."""
    if isinstance(part, Text):
        item = {"id": f"msg_{id_suffix}", **write_text(part)}
        if part.citations and not item["content"][0].get("annotations"):
            span = {"type": "url_citation", "start_index": 0, "end_index": len(part.text)}
            annotations = [{**span, "url": x.url, "title": x.title} for x in part.citations]
            item["content"][0]["annotations"] = annotations
        return item
    if isinstance(part, Call):
        if tool := find_client_tool(request, part):
            return write_responses_call(tool, part, id_suffix)
        call = write_call(part.id, part.name, part.arguments, part.extra)
        return {"id": f"fc_{id_suffix}", "status": "completed", **call}
    item = dict(part.extra or {})
    if isinstance(part, Reasoning) and "type" not in item:
        summary = [{"type": "summary_text", "text": part.text}] if part.text else []
        item = {"type": "reasoning", "id": f"rs_{id_suffix}", "summary": summary, **item}
        if OPAQUE_STATE_KEY in item:
            item["encrypted_content"] = item.pop(OPAQUE_STATE_KEY)
    return item


def _build_response(encoder: ResponseEncoder, reply: Reply, items: list[Json]) -> Json:
    retained = reply.extra if encoder.native and reply.extra else {}
    reason = None if retained.get("status") else STOP_REASONS["responses"].get(reply.stop)
    return {
        "id": encoder.id,
        "object": "response",
        "created_at": int(time.time()),
        "status": "incomplete" if reason else "completed",
        "incomplete_details": reason and {"reason": reason},
        "error": None,
        "model": encoder.model,
        "parallel_tool_calls": encoder.request.parallel is not False,
        "tool_choice": "auto",
        "tools": [],
        "usage": reply.usage and _encode_usage(reply.usage),
        **retained,
        "output": items,
    }


def _encode_usage(usage: Usage) -> Json:
    cached = {"cached_tokens": usage.cache_read_tokens}
    return {
        "input_tokens": usage.input_tokens,
        "input_tokens_details": cached | {"cache_write_tokens": usage.cache_write_tokens},
        "output_tokens": usage.output_tokens,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        "total_tokens": usage.input_tokens + usage.output_tokens,
    }


class StreamEncoder(BaseStreamEncoder):
    """Encodes events as a Responses stream."""

    def __init__(self, request: Request) -> None:
        super().__init__(request, "responses")
        self._sequence_number = -1
        self._items: list[Json] = []
        self._initial_response: Json | None = None
        self._id_suffix = ""
        self._item_ids: set[str] = set()
        self._item_location: Json = {}
        """The `item_id` and `output_index` fields of the open item's events."""
        self._summary_state = ""
        """The summary state of the open reasoning: "unopened", "generated" or "relayed"."""
        self._input_decoder: InputStreamDecoder | None = None
        """Set while a function call is streamed to the client as a custom tool call."""

    def send_event(self, event: Json) -> None:
        """Append a frame with the next sequence number."""
        self._sequence_number += 1
        super().send_event(event | {"sequence_number": self._sequence_number})

    def _send_part_event(self, kind: str, **fields: object) -> None:
        self.send_event({"type": f"response.{kind}", **self._item_location, **fields})

    def _send_item_event(self, kind: str, item: Json) -> None:
        index = len(self._items)
        self.send_event(
            {"type": f"response.output_item.{kind}", "output_index": index, "item": item}
        )

    def _set_delta_template(self, kind: str, **fields: object) -> None:
        event = encode_json({"type": f"response.{kind}.delta", **self._item_location, **fields})
        self.template = b"event: response.%b.delta\ndata: %b" % (
            kind.encode(),
            event[:-1].replace(b"%", b"%%") + b',"sequence_number":%d,"delta":%b}\n\n',
        )

    def _encode_delta(self, text: str) -> bytes:
        self._sequence_number += 1
        return self.template % (self._sequence_number, encode_json(text))

    def _write_delta(self, text: str) -> None:
        if self._input_decoder and not (text := self._input_decoder.decode_fragment(text)):
            return
        if self._summary_state == "unopened":
            self._summary_state = "generated"
            empty = {"type": "summary_text", "text": ""}
            self._send_part_event("reasoning_summary_part.added", summary_index=0, part=empty)
            self._set_delta_template("reasoning_summary_text", summary_index=0)
        if self.template and self._summary_state != "relayed":
            super()._write_delta(text)

    def _write_start(self, head: Reply) -> None:
        unfinished = {"status": "in_progress", "incomplete_details": None, "usage": None}
        self._initial_response = _build_response(self, head, []) | unfinished
        self._send_part_event("created", response=self._initial_response)
        self._send_part_event("in_progress", response=self._initial_response)

    def _open_part(self, part: Part) -> None:
        self._id_suffix, self.template = token_hex(12), b""
        item = _encode_item(part, self._id_suffix, self.request)
        if "id" in item:
            # Each text is a separate item here, and the official SDK rejects a duplicate ID.
            repeated = str(item["id"]) in self._item_ids
            item = item | {"id": f"{item['id']}_{len(self._items)}"} if repeated else item
            self._item_ids.add(str(item["id"]))
        self._item_location = {"item_id": item.get("id", ""), "output_index": len(self._items)}
        self._summary_state = "unopened" if isinstance(part, Reasoning) else ""
        if isinstance(part, Text):
            self._send_item_event("added", item | {"status": "in_progress", "content": []})
            content = item["content"][0]
            if content["type"] == "refusal":
                self._send_part_event(
                    "content_part.added", content_index=0, part=content | {"refusal": ""}
                )
                self._set_delta_template("refusal", content_index=0)
            else:
                empty = content | {"text": "", "annotations": []}
                self._send_part_event("content_part.added", content_index=0, part=empty)
                self._set_delta_template("output_text", content_index=0, logprobs=[])
        elif isinstance(part, Call):
            self._open_call(item | {"status": "in_progress"})
        else:
            self._send_item_event("added", item | {"summary": []} if self._summary_state else item)

    def _open_call(self, item: Json) -> None:
        if item["type"] == "custom_tool_call":
            self._send_item_event("added", item | {"input": ""})
            self._set_delta_template("custom_tool_call_input")
            self._input_decoder = InputStreamDecoder()
        elif item["type"] == "tool_search_call":  # It has no delta event.
            self._send_item_event("added", item)
        else:
            self._send_item_event("added", item | {"arguments": ""})
            self._set_delta_template("function_call_arguments")

    def _close_call(self, item: Json) -> None:
        if decoder := self._input_decoder:
            self._input_decoder = None
            if remainder := decoder.get_remainder(item["input"]):
                self._write_delta(remainder)
            self._send_part_event("custom_tool_call_input.done", input=item["input"])
        elif item["type"] == "function_call":
            fields = {"name": item["name"], "arguments": item["arguments"]}
            self._send_part_event("function_call_arguments.done", **fields)

    def _close_part(self, part: Part) -> None:
        item = _encode_item(part, self._id_suffix, self.request)
        if self._item_location["item_id"]:
            item["id"] = self._item_location["item_id"]
        if isinstance(part, Text):
            self._close_text(part.text, item["content"][0])
        elif isinstance(part, Call):
            self._close_call(item)
        elif isinstance(part, Reasoning) and self._summary_state == "generated":
            summary = {"type": "summary_text", "text": part.text}
            self._send_part_event("reasoning_summary_text.done", summary_index=0, text=part.text)
            self._send_part_event("reasoning_summary_part.done", summary_index=0, part=summary)
        self._send_item_event("done", item)
        self._items.append(item)
        self._item_location = {}

    def _close_text(self, text: str, content: Json) -> None:
        if content["type"] == "refusal":
            self._send_part_event("refusal.done", content_index=0, refusal=text)
        else:
            for index, annotation in enumerate(content["annotations"]):
                fields = {"content_index": 0, "annotation_index": index, "annotation": annotation}
                self._send_part_event("output_text.annotation.added", **fields)
            logprobs = content.get("logprobs", [])
            self._send_part_event("output_text.done", content_index=0, text=text, logprobs=logprobs)
        self._send_part_event("content_part.done", content_index=0, part=content)

    def _write_relayed(self, data: Json, inside_part: bool) -> None:
        if inside_part and self._summary_state == "unopened" and "reasoning" in str(data["type"]):
            self._summary_state = "relayed"
        if inside_part:
            # Each text is alone in its item here.
            index_override = (
                {"content_index": 0} if "content_index" in data and not self._summary_state else {}
            )
            data = data | self._item_location | index_override
        self.send_event(data)

    def _write_end(self, reply: Reply) -> None:
        response = _build_response(self, reply, self._items)
        self._send_part_event(
            "incomplete" if response["status"] == "incomplete" else "completed", response=response
        )

    def _write_error(self, error: ToolwireError) -> None:
        # The format defines top-level fields, but the official SDK raises only on `error`.
        fields = build_error_object(error)[1]
        self.send_event({**fields, "type": "error", "error": fields})
        if self._initial_response:
            cause = {"code": "server_error", "message": fields["message"]}
            failed = self._initial_response | {
                "status": "failed",
                "error": cause,
                "output": self._items,
            }
            self.send_event({"type": "response.failed", "response": failed})
