"""Encoding of Messages requests."""

from __future__ import annotations

from collections.abc import Sequence
from operator import gt
from typing import Any

from msgspec import Raw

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
    ServerCall,
    ServerTool,
    Text,
    ToolSpec,
)
from toolwire.dialects.client.base import BaseClient
from toolwire.dialects.client.deferred_tools import DeferredTools
from toolwire.dialects.effort import get_thinking_type
from toolwire.dialects.messages.blocks import Turn, mark_last_block, write_block, write_media
from toolwire.dialects.messages.cache_markers import CacheMarkers
from toolwire.dialects.messages.decoder import CONTAINER, decode_reply
from toolwire.dialects.messages.stream_decoder import StreamDecoder
from toolwire.dialects.settings import JSON_MODE
from toolwire.errors import UnsupportedError, UsageError
from toolwire.json_schema.adaptation import get_key_alias
from toolwire.json_schema.traversal import list_subschemas

_SEARCH_VERSION = "20250305"
_BINDING_BETA = "thinking-binding-controls-2026-08-01"
_STRICT_LIMITS = (20, 24, 16)
"""Per-request limits on strict tools, their optional parameters and their union types."""


class Client(BaseClient):
    """The client for the Messages dialect."""

    dialect = "messages"
    accepts_own_call_ids = False

    def _reset_state(self) -> None:
        super()._reset_state()
        self._system = Turn("system")
        self._turn: Turn | None = None
        self._previous_turn: Turn | None = None
        """The previous turn, while one of its server calls has no result."""
        self._strict_counts = (0, 0, 0)
        self._container: object = None
        self._cache_markers: CacheMarkers | None = None
        self._has_thinking = self._needs_binding_beta = False

    def _encode_tools(self, request: Request) -> None:
        if request.dialect not in (None, self.dialect):
            markers = CacheMarkers(request, self.losses)
            self._cache_markers = markers if markers.count else None
        super()._encode_tools(request)

    def _filter_extra(self, extra: Json | None, native: bool, owner: str) -> Json:
        if not extra or native or self._cache_markers is None:
            return super()._filter_extra(extra, native, owner)
        marker, remaining = self._cache_markers.split_marker(extra)
        return super()._filter_extra(remaining, native, owner) | marker

    def _filter_settings(self, request: Request, body: Json) -> Json:
        if self._cache_markers is None:
            return request.extra
        marker, remaining = self._cache_markers.split_marker(request.extra)
        body |= marker
        return remaining

    def _needs_default_cache_marker(self, request: Request) -> bool:
        return self._cache_markers is None and super()._needs_default_cache_marker(request)

    def _build_body(self, request: Request) -> Json:
        body = super()._build_body(request)
        # The provider alone can tell which thinking is stale: a history may have been stored,
        # edited or produced with other tools. It drops only those blocks.
        self._needs_binding_beta = (
            self._has_thinking
            and self.profile.binds_thinking
            and not (self.is_relaying or self._stale_message_count)
            and "thinking" not in self.profile.rejected_fields
            and get_thinking_type(body) in (None, "adaptive", "enabled")
        )
        if self._needs_binding_beta:
            binding = {"block_binding": {"prefix_mismatch_behavior": "drop_block"}}
            body["thinking"] = {"type": "adaptive", **binding, **(body.get("thinking") or {})}
        return body

    def extend_headers(self, headers: dict[str, str]) -> dict[str, str]:
        betas = headers.get("anthropic-beta", "")
        if not self._needs_binding_beta or _BINDING_BETA in betas:
            return headers
        return headers | {"anthropic-beta": f"{betas},{_BINDING_BETA}".lstrip(",")}

    def finalize_reply(self, reply: Reply) -> Reply:
        changes = reply.extra and reply.extra.get("input_transformations")
        if isinstance(changes, list) and not self.is_relaying:
            for change in changes:
                if isinstance(change, dict) and change.get("type") == "thinking_dropped":
                    detail = f"dropped from history by the provider: {change.get('reason')}"
                    self.losses.add_loss("reasoning", detail)
        return super().finalize_reply(reply)

    def _encode_message(self, message: Message, native: bool) -> None:
        role = "assistant" if message.role == "assistant" else "user"
        extra = message.extra or {}
        if role == "assistant":
            extra = self._begin_assistant_message(extra, native)
        elif message.role == "user":
            self._container = None  # It may have expired, and no code is waiting in it.
        results: list[Json] = []
        blocks: list[Json] = []
        for part in message.parts:
            if isinstance(part, CallResult):
                encoded = self._encode_result(part, message, native, blocks)
                (blocks if role == "assistant" else results).append(encoded)
            elif block := self._encode_block(part, message, native):
                blocks.append(block)
        if not native:
            mark_last_block(results + blocks, self._filter_extra(extra, native, "a message"))
            extra = {}
        keep_list = role == "assistant"
        if self.is_relaying and message.parts:
            keep_list = bool(message.parts[0].extra)
        if message.role == "system":
            if self._turn is None and self._request_tools is not None:
                self._system.blocks += blocks
                self._system.keep_list = keep_list
                return
            role = self._get_system_role(message, native)
        if blocks or message.role not in ("assistant", "system"):
            self._extend_turn(role, keep_list, results, blocks, extra)

    def _extend_turn(
        self, role: str, keep_list: bool, results: list[Json], blocks: list[Json], extra: Json
    ) -> None:
        turn = self._turn
        if turn is None or turn.role != role:
            self._open_turn(turn := Turn(role, keep_list))
        if role == "user" and blocks and self._previous_turn:
            self._replace_pending_calls(self._previous_turn)
        turn.results += results
        turn.blocks += blocks
        turn.extra |= extra

    def _begin_assistant_message(self, extra: Json, native: bool) -> Json:
        """Update the per-turn state, and return `extra` without its container."""
        extra = dict(extra)
        self._container = extra.pop(CONTAINER, None) if native else None
        if self._turn and self._turn.role != "assistant":
            self._pending_wire_ids.clear()
        return extra

    def _get_system_role(self, message: Message, native: bool) -> str:
        """Return the role for a system message that is not at the start of the history."""
        if native and message.origin:
            return "system"
        self.losses.add_loss(
            "system", "a system message within the history was sent as a user message"
        )
        return "user"

    def _open_turn(self, turn: Turn) -> None:
        if self._previous_turn:
            self._pending_items.append(self._previous_turn.encode_turn())
        closed, self._turn, self._previous_turn = self._turn, turn, None
        if closed and not self.is_relaying and closed.find_pending_calls():
            self._previous_turn = closed
        elif closed:
            self._pending_items.append(closed.encode_turn())

    def _replace_pending_calls(self, turn: Turn) -> None:
        """Replace pending server calls with text, because user content cannot follow them."""
        for index in turn.find_pending_calls():
            self.losses.add_loss("server_call", "a call without a result was replaced with text")
            placeholder = f"({turn.blocks[index]['name']} did not finish.)"
            turn.blocks[index] = {"type": "text", "text": placeholder}

    def _encode_block(self, part: Part, message: Message, native: bool) -> Json | None:
        if isinstance(part, Text):
            if not part.text or part.text.isspace():
                return None
            return {
                "type": "text",
                "text": part.text,
                **self._filter_extra(part.extra, native, "a text"),
            }
        if isinstance(part, Call):
            call_id, name, arguments = self._normalize_call(part, message)
            extra = self._filter_extra(part.extra, native, "a call")
            return {
                "type": "tool_use",
                "id": call_id,
                "name": name,
                "input": Raw(arguments),
                **extra,
            }
        if isinstance(part, Image | File):
            return write_media(part) | self._filter_extra(part.extra, native, "an image or file")
        if isinstance(part, Reasoning) and native:
            # Anthropic rejects unsigned thinking, which is truncated or from a compatible server.
            signed = part.extra and (part.extra.get("signature") or part.extra.get("data"))
            is_claude = self.profile.provider == "anthropic" or self.profile.family == "claude"
            is_complete = message.origin and (self.is_relaying or part is not message.parts[-1])
            native = bool(signed or (is_complete and not is_claude))
        if native and isinstance(part, Reasoning | ServerCall | Opaque):
            self._has_thinking |= isinstance(part, Reasoning)
            return write_block(part)
        self._drop_part(part, message.role)
        return None

    def _encode_result(
        self, result: CallResult, message: Message, native: bool, trailing_blocks: list[Json]
    ) -> Json:
        block: Json = {"type": "tool_result", "tool_use_id": self._resolve_wire_id(result.call_id)}
        content: str | list[Json]
        if references := self._encode_references(result, block["tool_use_id"]):
            return block | {"content": references}  # They cannot be mixed with text.
        result = self._adapt_result(result)
        if isinstance(result.content, str):
            content = "" if result.content.isspace() else result.content
        else:
            content = [
                b for part in result.content if (b := self._encode_block(part, message, native))
            ]
            for nested in () if native else content:
                if marker := nested.pop("cache_control", None):  # Valid only on the result.
                    block["cache_control"] = marker
            if result.is_error and (media := [b for b in content if b.get("type") != "text"]):
                self.losses.add_loss(
                    "result_media", "moved after the results: an error accepts only text"
                )
                trailing_blocks += media
                content = [b for b in content if b.get("type") == "text"]
        block["content"] = content or ("The tool failed." if result.is_error else "")
        block |= self._filter_extra(result.extra, native, "a result")
        if result.is_error and "status" not in block:
            block["is_error"] = True
        return block

    def _encode_references(self, result: CallResult, call_id: str) -> list[Json]:
        """Return a reference to each deferred tool that `result`, if it is a search's, found."""
        if not (self._deferred and call_id in self._deferred.call_ids):
            return []
        loaded = self._deferred.load_definitions(result)
        return [{"type": "tool_reference", "tool_name": each["name"]} for each in loaded]

    def get_encoded_history(self) -> list[Any]:
        return super().get_encoded_history() + [
            turn.encode_turn() for turn in (self._previous_turn, self._turn) if turn
        ]

    def _record_schema_changes(self, tool: ToolSpec, warnings: Sequence[str]) -> None:
        super()._record_schema_changes(tool, warnings)
        keys = (
            key
            for _, node in list_subschemas(tool.parameters)
            for key in node.get("properties", ())
        )
        if aliases := {key: get_key_alias(key) for key in keys if get_key_alias(key) != key}:
            self.key_aliases[tool.name] = aliases

    def _validate_last_message(self, request: Request) -> None:
        super()._validate_last_message(request)
        if request.dialect and not self.is_relaying and request.messages[-1].role == "assistant":
            self.losses.add_loss("prefill", "the model will continue the final assistant message")

    def _accepts_strict(self, name: str, schema: Json) -> bool:
        if not super()._accepts_strict(name, schema):
            return False
        tools, optional, unions = self._strict_counts
        for _, node in list_subschemas(schema):
            optional += len(node.get("properties", {}).keys() - node.get("required", ()))
            unions += "anyOf" in node or "oneOf" in node or isinstance(node.get("type"), list)
        if any(map(gt, (tools + 1, optional, unions), _STRICT_LIMITS)):
            self.losses.add_loss(
                "strict", f"{name} is not strict: the request's limits are reached"
            )
            return False
        self._strict_counts = (tools + 1, optional, unions)
        return True

    def _write_tool(self, fields: Json, schema: Json, extra: Json) -> Json:
        return {**fields, "input_schema": schema, **extra}

    def _declare_deferred_tools(
        self, tools: dict[str, Json], deferred: DeferredTools
    ) -> list[Json]:
        # Deferred definitions are not in the cached prefix, but the first one adds a preamble.
        placeholder = {
            "name": f"{tools[deferred.search_name]['name']}_placeholder",
            "input_schema": {"type": "object"},
            "defer_loading": True,
        }
        return sorted([placeholder, *tools.values()], key=lambda tool: "defer_loading" in tool)

    def _write_search(self, options: Json, tool: ServerTool) -> Json:
        if "allowed_domains" in options and "blocked_domains" in options:
            raise UnsupportedError(
                "Web search accepts only one of allowed_domains, blocked_domains."
            )
        version = str(tool.definition.get("version") or _SEARCH_VERSION).removeprefix("web_search_")
        return {"type": f"web_search_{version}", "name": "web_search", **options}

    def _complete_body(self, body: Json, request: Request, extra: Json) -> None:
        if self._turn is None:
            raise UsageError("The messages dialect needs a message besides the system prompt.")
        body["max_tokens"] = request.max_tokens
        if request.max_tokens is None:
            thinking = extra.get("thinking") or {}
            body["max_tokens"] = self.profile.default_max_tokens + thinking.get("budget_tokens", 0)
        if self._system.blocks:
            body["system"] = self._system.encode_content()
        if not self.is_relaying and JSON_MODE in extra:
            instruction = {"type": "text", "text": extra.pop(JSON_MODE)}
            body["system"] = [*self._system.blocks, instruction]
        body["messages"] = self.get_encoded_history()
        if self._tools and (request.tool_choice or request.parallel is False):
            body["tool_choice"] = self._encode_tool_choice(request)
        if self._container:
            body[CONTAINER] = self._container
        if request.stop:
            body["stop_sequences"] = request.stop
        if not self.is_relaying:
            self._limit_sampling(body)
        body |= extra

    def _encode_tool_choice(self, request: Request) -> Json:
        choice = request.tool_choice or "auto"
        encoded: Json
        if isinstance(choice, NamedTool):
            encoded = {"type": "tool", "name": self.names.get_alias(choice.name)}
        else:
            encoded = {"type": "any" if choice == "required" else choice}
        if request.parallel is False and choice != "none":
            encoded["disable_parallel_tool_use"] = True
        return encoded

    def _limit_sampling(self, body: Json) -> None:
        if body.get("temperature", 0) > 1:
            self.losses.add_loss("temperature", "lowered to 1, the maximum in Messages")
            body["temperature"] = 1
        if "temperature" in body and "top_p" in body and self.profile.rejects_both_sampling_fields:
            self.losses.add_loss("top_p", f"dropped: {self.model} rejects it with temperature")
            del body["top_p"]

    def _read_reply(self, body: Json) -> Reply:
        return decode_reply(body)

    def create_stream_decoder(self) -> StreamDecoder:
        return StreamDecoder(self)
