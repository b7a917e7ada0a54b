"""Encoding of Chat requests."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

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
    Reasoning,
    Reply,
    Request,
    ServerTool,
    Text,
)
from toolwire.dialects.chat.decoder import THINK_END, THINK_START, decode_reply
from toolwire.dialects.chat.reasoning import BLOCK_TEXT_KEYS, join_blocks
from toolwire.dialects.chat.stream_decoder import StreamDecoder
from toolwire.dialects.client.base import BaseClient
from toolwire.dialects.media import convert_to_text, encode_media_url, get_error_prefix
from toolwire.errors import UnsupportedError

_REPLY_ONLY_FIELDS = ("annotations", "executed_tools", "channel", "images", "index", "parsed")
_MAX_STOPS = 4
_PLACEHOLDER_TURN = {"role": "assistant", "content": "OK."}


def write_call(call_id: str, name: str, arguments: str, extra: Json | None) -> Json:
    """Return one entry of `tool_calls`."""
    call = {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
    return call | extra if extra else call


def write_assistant(parts: Sequence[Part], calls: list[Json]) -> Json:
    """Return an assistant message for native `parts`, with reasoning in its original field."""
    if calls and not parts:
        return {"role": "assistant", "content": None, "tool_calls": calls}
    message: Json = {"role": "assistant", "content": None}
    texts: list[Any] = []
    """Strings, and any parts that need a list."""
    for part in parts:
        if isinstance(part, Text):
            if not part.extra:
                texts.append(part.text)
            elif part.extra.get("type") == "refusal":
                message["refusal"] = message.get("refusal", "") + part.text
            else:
                texts.append({"type": "text", "text": part.text, **part.extra})
        elif isinstance(part, Reasoning):
            _write_reasoning(part, message, texts)
        elif isinstance(part, Opaque):
            (calls if part.extra.get("type") == "custom" else texts).append(part.extra)
    if dict in map(type, texts):
        message["content"] = [{"type": "text", "text": x} if type(x) is str else x for x in texts]
    else:
        message["content"] = "".join(texts) or None
    if calls:
        message["tool_calls"] = calls
    return message


def _write_reasoning(part: Reasoning, message: Json, content: list[Any]) -> None:
    state = dict(part.extra or {})
    for field in state.pop("fields", ["reasoning_content"]):
        if field == THINK_START:
            content.append(f"{THINK_START}{part.text}{THINK_END}\n\n")
        elif field == "content":
            reasoning_text = [{"type": "text", "text": part.text}]
            content.append({"type": "thinking", "thinking": reasoning_text, **state})
            return
        else:
            message[field] = message.get(field, "") + part.text
    for name, value in state.items():
        if name in BLOCK_TEXT_KEYS and name in message:
            value = join_blocks(name, message[name] + value)  # A signature can come after the text.
        message[name] = value


def _strip_reply_fields(extra: Json) -> Json:
    """Return the fields of an assistant message that are valid in a request."""
    retained = {name: x for name, x in extra.items() if name not in _REPLY_ONLY_FIELDS}
    audio = retained.pop("audio", None)
    if isinstance(audio, dict) and audio.get("id"):
        retained["audio"] = {"id": audio["id"]}
    return retained


class Client(BaseClient):
    """The client for the Chat dialect."""

    dialect = "chat"
    has_web_search = False

    def _reset_state(self) -> None:
        super()._reset_state()
        self._media: list[Json] = []
        """Media from results, deferred to a user message after the last result."""
        self._after_results = False

    def _encode_message(self, message: Message, native: bool) -> None:
        rest = []
        if message.role != "assistant":
            for part in message.parts:
                if type(part) is CallResult:
                    self._pending_items.append(self._encode_result(part, native))
                    self._after_results = True
                else:
                    rest.append(part)
            if not rest and (message.parts or message.role == "tool"):
                return
        if self._media:
            self._pending_items += self._build_media_turn()
            self._media, self._after_results = [], False
        if message.role == "assistant":
            self._pending_wire_ids.clear()
            encoded = self._encode_assistant(message, native)
        else:
            self._pending_items += self._build_placeholder_turn()
            role = "system" if message.role == "system" else "user"
            encoded = {"role": role, "content": self._encode_content(rest, native, role)}
            if message.extra:
                encoded |= self._filter_extra(message.extra, native, "a message")
                if encoded["role"] != role and self.profile.rejects_developer_role:
                    self.losses.add_loss("developer_role", "sent as a system message")
                    encoded["role"] = role
        if encoded:
            if self.profile.rejected_fields:
                self._drop_rejected_fields(encoded)
            self._pending_items.append(encoded)
            self._after_results = False

    def _build_placeholder_turn(self) -> list[Json]:
        is_needed = self._after_results and self.profile.needs_turn_after_results
        return [_PLACEHOLDER_TURN] if is_needed else []

    def _build_media_turn(self) -> list[Json]:
        return [*self._build_placeholder_turn(), {"role": "user", "content": self._media}]

    def _encode_assistant(self, message: Message, native: bool) -> Json:
        parts: list[Part] = []
        calls: list[Json] = []
        for part in message.parts:
            if isinstance(part, Call):
                call_id, name, arguments = self._normalize_call(part, message)
                extra = part.extra and self._filter_extra(part.extra, native, "a call")
                calls.append(write_call(call_id, name, arguments, extra))
            elif isinstance(part, Text):
                if calls:
                    self.losses.add_loss("order", "text after a call was moved before it")
                retained = not part.extra or self._filter_extra(part.extra, native, "a text")
                parts.append(part if retained else Text(part.text))
            elif native and (message.origin or part.extra) and isinstance(part, Reasoning | Opaque):
                parts.append(part)
            else:
                self._drop_part(part, "assistant")
        if calls and (signature := self.profile.placeholder_signature):
            calls[0].setdefault("extra_content", {"google": {"thought_signature": signature}})
        encoded = write_assistant(parts, calls)
        if message.extra:
            encoded |= self._filter_extra(_strip_reply_fields(message.extra), native, "a message")
        return self._complete_assistant(encoded, bool(calls))

    def _complete_assistant(self, encoded: Json, has_calls: bool) -> Json:
        """Add the fields that the provider requires. Return {} if the message is empty."""
        if encoded["content"] is None and not has_calls:
            if "refusal" not in encoded and "audio" not in encoded:
                return {}
            encoded["content"] = encoded.pop("refusal", None)
        if self.profile.needs_reasoning_content:
            encoded.setdefault("reasoning_content", "")
        return encoded

    def _encode_result(self, result: CallResult, native: bool) -> Json:
        call_id, content = self._resolve_wire_id(result.call_id), self._adapt_result(result).content
        prefix = get_error_prefix(result, self.losses) if result.is_error else ""
        body: Any
        if isinstance(content, str):
            body = prefix + content
        else:
            body = [self._encode_part(part, native, "tool") for part in content]
            media = [block for block in body if block.get("type") != "text"]
            if media:
                self.losses.add_loss("result_media", "moved to a user message after the results")
                self._media += [{"type": "text", "text": f"From tool call {call_id}:"}, *media]
                body = [block for block in body if block.get("type") == "text"]
                body = body or [{"type": "text", "text": "The result follows in the next message."}]
            if not self.is_relaying or not body:
                body = prefix + "\n".join([block["text"] for block in body])
        encoded = {"role": "tool", "tool_call_id": call_id, "content": body}
        return (
            encoded | self._filter_extra(result.extra, native, "a result")
            if result.extra
            else encoded
        )

    def _encode_content(self, parts: Sequence[Part], native: bool, role: str) -> str | list[Json]:
        if len(parts) == 1 and type(first_part := parts[0]) is Text and not first_part.extra:
            return first_part.text
        content = [self._encode_part(part, native, role) for part in parts]
        # Many compatible servers accept only a string, unless there is an image.
        is_plain_text = all(len(block) == 2 and block.get("type") == "text" for block in content)
        if is_plain_text and not (self.is_relaying and parts):
            return "\n\n".join([block["text"] for block in content])
        return content

    def _encode_part(self, part: Part, native: bool, role: str) -> Json:
        if not self.is_relaying:
            part = convert_to_text(part, self.losses)
        if isinstance(part, Text):
            return {
                "type": "text",
                "text": part.text,
                **self._filter_extra(part.extra, native, "a text"),
            }
        if isinstance(part, Image):
            extra = self._filter_extra(part.extra, native, "an image")
            image = {**extra.get("image_url", {}), "url": encode_media_url(part)}
            return {"type": "image_url", **extra, "image_url": image}
        if isinstance(part, File):
            if part.url and not native:
                raise UnsupportedError("The chat dialect accepts file data, but not a file URL.")
            extra = self._filter_extra(part.extra, native, "a file")
            file = {"filename": part.name or "document.pdf", "file_data": encode_media_url(part)}
            return {"type": "file", **extra, "file": extra.get("file", {}) | file}
        if not (native and isinstance(part, Opaque)):
            self._drop_part(part, role)
        return part.extra or {}

    def get_encoded_history(self) -> list[Any]:
        return (
            super().get_encoded_history() + self._build_media_turn()
            if self._media
            else super().get_encoded_history()
        )

    def _write_tool(self, fields: Json, schema: Json, extra: Json) -> Json:
        if schema:
            fields["parameters"] = schema
        return {"type": "function", **extra, "function": fields | extra.get("function", {})}

    def _encode_server_tool(self, tool: ServerTool) -> Json | None:
        if tool.dialect == self.dialect and "type" not in tool.definition:
            self._tool_settings["web_search_options"] = tool.definition
            return None
        return super()._encode_server_tool(tool)

    def _write_search(self, options: Json, tool: ServerTool) -> Json | None:
        if self.profile.search_tool:
            if "blocked_domains" in options:
                options["excluded_domains"] = options.pop("blocked_domains")
            return {"type": self.profile.search_tool, "parameters": options}
        if "allowed_domains" in options or "blocked_domains" in options:
            raise UnsupportedError("Web search cannot be limited by domain in the chat dialect.")
        search = self._tool_settings["web_search_options"] = {}
        if location := options.pop("user_location", None):
            search["user_location"] = {"type": location.pop("type"), "approximate": location}
        self.losses.add_dropped_fields(options, "web_search")
        return None

    def _complete_body(self, body: Json, request: Request, extra: Json) -> None:
        body["messages"] = self.get_encoded_history()
        if self._tools:
            choice = request.tool_choice
            if isinstance(choice, NamedTool):
                function = {"name": self.names.get_alias(choice.name)}
                body["tool_choice"] = {"type": "function", "function": function}
            elif choice:
                body["tool_choice"] = choice
            if request.parallel is False or (request.parallel and self.is_relaying):
                body["parallel_tool_calls"] = request.parallel
        if request.stop:
            if len(request.stop) > _MAX_STOPS and not self.is_relaying:
                raise UnsupportedError(
                    f"The chat dialect allows at most {_MAX_STOPS} stop strings."
                )
            body["stop"] = request.stop
        body |= extra
        self.has_multiple_choices = extra.get("n") not in (None, 1)
        if request.max_tokens is not None:
            # Keep the client's field name, unless the provider accepts only the other.
            uses_new_field = body.pop("max_completion_tokens", None) is not None
            field = self.profile.token_field or (
                "max_completion_tokens" if uses_new_field else "max_tokens"
            )
            body[field] = request.max_tokens
        options = body.pop("stream_options", None)
        if request.stream:
            body["stream_options"] = {**(options or {}), "include_usage": True}

    def _read_reply(self, body: Json) -> Reply:
        return decode_reply(body, not self.is_relaying, self.has_multiple_choices)

    def create_stream_decoder(self) -> StreamDecoder:
        return StreamDecoder(self)
