"""Encoding of Responses requests. Each is stateless and contains the complete history."""

from __future__ import annotations

from collections.abc import Sequence

from toolwire.conversation import (
    Call,
    CallResult,
    File,
    Image,
    Json,
    Message,
    NamedTool,
    Opaque,
    Part,
    Reply,
    Request,
    ServerTool,
    Text,
)
from toolwire.dialects.client.base import BaseClient
from toolwire.dialects.client.deferred_tools import DeferredTools
from toolwire.dialects.media import convert_to_text, encode_media_url, get_error_prefix
from toolwire.dialects.responses import tool_search
from toolwire.dialects.responses.decoder import decode_reply
from toolwire.dialects.responses.stream_decoder import StreamDecoder
from toolwire.errors import UnsupportedError

MIN_OUTPUT_TOKENS = 16


def write_text(part: Text) -> Json:
    """Return the message item for a native text `part`."""
    content = dict(part.extra or {})
    item = content.pop("item", {})
    if content.get("type") == "refusal":
        content["refusal"] = part.text
    else:
        content = {"type": "output_text", "text": part.text, "annotations": [], **content}
    status = "incomplete" if item.get("status") == "incomplete" else "completed"
    return {**item, "type": "message", "role": "assistant", "status": status, "content": [content]}


def write_call(call_id: str, name: str, arguments: str, extra: Json | None) -> Json:
    """Return a `function_call` item."""
    call = {"type": "function_call", "call_id": call_id, "name": name, "arguments": arguments}
    return call | extra if extra else call


def append_item(items: list[Json], item: Json) -> None:
    """Append `item`, merging it into the last item if both are the same message."""
    last = items[-1] if items else {}
    if item.get("type") == last.get("type") == "message" and item.get("id", 0) == last.get("id"):
        last["content"] += item["content"]
    else:
        items.append(item)


def _is_stored_reasoning(part: Part) -> bool:
    item = part.extra or {}
    has_no_content = not (item.get("encrypted_content") or item.get("content"))
    return (
        item.get("type") == "reasoning" and has_no_content and str(item.get("id")).startswith("rs_")
    )


def _strip_output_fields(item: Json) -> Json:
    return {key: value for key, value in item.items() if key != "created_by"}


class Client(BaseClient):
    """The client for the Responses dialect."""

    dialect = "responses"

    def _reset_state(self) -> None:
        super()._reset_state()
        self._instructions: list[str] = []

    def _encode_message(self, message: Message, native: bool) -> None:
        if message.role == "assistant":
            self._pending_wire_ids.clear()
            self._pending_items += self._encode_assistant(message, native)
            return
        rest: list[Part] = []
        for part in message.parts:
            if isinstance(part, CallResult):
                self._pending_items.append(self._encode_result(part, native, rest))
            elif message.role == "tool" and native and isinstance(part, Opaque):
                self._pending_items.append(part.extra)
            else:
                rest.append(part)
        if message.role == "tool" and not rest:
            return
        role = "system" if message.role == "system" else "user"
        extra = self._filter_extra(message.extra, native, "a message")
        content = self._encode_content(rest, native, role)
        is_leading = (
            role == "system"
            and not (self._items or self._pending_items)
            and self._request_tools is not None
        )
        if is_leading and not (native and message.origin) and all(type(x) is Text for x in rest):
            self._instructions += [part.text for part in rest if isinstance(part, Text)]
        else:
            self._pending_items.append({"role": role, "content": content, **extra})

    def _encode_assistant(self, message: Message, native: bool) -> list[Json]:
        items: list[Json] = []
        # A stateless request cannot refer to reasoning that the provider stored for another
        # client, and the items after that reasoning are rejected without it.
        imported = self._request_tools is not None and not (
            message.origin and message.origin.provider
        )
        if imported and not self.is_relaying and any(map(_is_stored_reasoning, message.parts)):
            native = False
        for part in message.parts:
            if isinstance(part, Call):
                items.append(self._encode_call(part, message, native))
            elif isinstance(part, Text):
                item = self._filter_extra(part.extra, native, "a text").get("item", {})
                if "id" in item:
                    append_item(items, write_text(part))
                elif part.text or self.is_relaying:
                    items.append({**item, "role": "assistant", "content": part.text})
            elif native and part.extra and "type" in part.extra:
                items.append(part.extra if self.is_relaying else _strip_output_fields(part.extra))
            else:
                self._drop_part(part, "assistant")
        while items and items[-1].get("type") == "reasoning":
            self.losses.add_loss("reasoning", "dropped from history: nothing followed it")
            items.pop()
        return items

    def _encode_call(self, call: Call, message: Message, native: bool) -> Json:
        extra = self._filter_extra(call.extra, native, "a call")
        item = write_call(*self._normalize_call(call, message), extra)
        if (extra or self._deferred) and not self.is_serving:
            return tool_search.adapt_call_item(item, call.name, self._deferred, self._request_tools)
        return item

    def _encode_result(self, result: CallResult, native: bool, trailing_parts: list[Part]) -> Json:
        call_id = self._resolve_wire_id(result.call_id)
        if self._deferred and call_id in self._deferred.call_ids:
            definitions = self._deferred.load_definitions(result)
            if not definitions:  # The item has no field for an error or a note.
                trailing_parts.append(Text(f"The tool search returned: {result.text}"))
            return tool_search.write_search_output(call_id, definitions)
        content = self._adapt_result(result).content
        prefix = get_error_prefix(result, self.losses) if result.is_error else ""
        output: str | list[Json]
        if isinstance(content, str):
            output = prefix + content
        elif not self.is_relaying and all(isinstance(part, Text) for part in content):
            output = prefix + "\n".join(
                self._encode_part(x, native, "tool")["text"] for x in content
            )
        else:
            output = self._encode_content(
                [Text(prefix), *content] if prefix else content, native, "tool"
            )
        item = {"type": "function_call_output", "call_id": call_id}
        return {**item, "output": output, **self._filter_extra(result.extra, native, "a result")}

    def _encode_content(self, parts: Sequence[Part], native: bool, role: str) -> str | list[Json]:
        content = [self._encode_part(part, native, role) for part in parts]
        keep_list = self.is_relaying and parts and parts[0].extra
        if len(content) == 1 and content[0].keys() == {"type", "text"} and not keep_list:
            return str(content[0]["text"])
        return content or ""

    def _encode_part(self, part: Part, native: bool, role: str) -> Json:
        if not self.is_relaying:
            part = convert_to_text(part, self.losses)
        if not isinstance(part, Text | Image | File):
            if not (native and isinstance(part, Opaque)):
                self._drop_part(part, role)
            return part.extra or {}
        extra = self._filter_extra(part.extra, native, "a part")
        if isinstance(part, Text):
            return {"type": "input_text", "text": part.text, **extra}
        if isinstance(part, Image):
            return {
                "type": "input_image",
                "image_url": encode_media_url(part),
                "detail": "auto",
                **extra,
            }
        if part.url:
            return {"type": "input_file", "file_url": part.url, **extra}
        name = part.name or "document.pdf"
        return {
            "type": "input_file",
            "filename": name,
            "file_data": encode_media_url(part),
            **extra,
        }

    def _write_tool(self, fields: Json, schema: Json, extra: Json) -> Json:
        # `strict` is attempted by default, which would make every optional parameter required.
        defaults = {} if self.is_relaying else {"strict": False}
        return {"type": "function", **defaults, **fields, "parameters": schema, **extra}

    def _declare_deferred_tools(
        self, tools: dict[str, Json], deferred: DeferredTools
    ) -> list[Json]:
        return tool_search.declare_search_tool(tools, deferred)

    def finalize_reply(self, reply: Reply) -> Reply:
        if self._deferred:
            parts, calls_by_id = [], {call.id: call for call in reply.message.calls}
            for part in reply.message.parts:
                call = tool_search.read_search_call(part, self._deferred.search_name)
                if call is None or self.register_call(call, reply.id, calls_by_id):
                    parts.append(call or part)
            reply.message.parts = parts
        return super().finalize_reply(reply)

    def _write_search(self, options: Json, tool: ServerTool) -> Json:
        if "blocked_domains" in options:
            raise UnsupportedError("Responses cannot block domains. Use allowed_domains instead.")
        if "max_uses" in options:
            self._tool_settings["max_tool_calls"] = options.pop("max_uses")
        if "allowed_domains" in options:
            options["filters"] = {"allowed_domains": options.pop("allowed_domains")}
        return {"type": "web_search", **options}

    def _complete_body(self, body: Json, request: Request, extra: Json) -> None:
        if request.stop:
            raise UnsupportedError("The responses dialect has no stop strings.")
        if self._instructions:
            body["instructions"] = "\n\n".join(self._instructions)
        body["input"] = self.get_encoded_history()
        if self._tools:
            choice = request.tool_choice
            if isinstance(choice, NamedTool):
                is_server_tool = any(
                    type(x) is ServerTool and x.name == choice.name for x in request.tools
                )
                named = {"type": "function", "name": self.names.get_alias(choice.name)}
                body["tool_choice"] = {"type": choice.name} if is_server_tool else named
            elif choice:
                body["tool_choice"] = choice
            if request.parallel is not None:
                body["parallel_tool_calls"] = request.parallel
        if request.max_tokens is not None:
            if request.max_tokens < MIN_OUTPUT_TOKENS:
                self.losses.add_loss("max_tokens", f"raised to {MIN_OUTPUT_TOKENS}, the minimum")
            body["max_output_tokens"] = max(request.max_tokens, MIN_OUTPUT_TOKENS)
        body |= extra
        if not self.is_relaying:
            body.setdefault("store", False)
            if self.profile.encrypts_reasoning:
                included = [*body.get("include", ()), "reasoning.encrypted_content"]
                body["include"] = list(dict.fromkeys(included))

    def _read_reply(self, body: Json) -> Reply:
        return decode_reply(body)

    def create_stream_decoder(self) -> StreamDecoder:
        return StreamDecoder(self)
