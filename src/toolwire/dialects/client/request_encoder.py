"""Request encoding that all dialects share. Each message is encoded once for one provider."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

from msgspec import Raw

from toolwire._util import json as json_util
from toolwire.conversation import (
    Call,
    CallResult,
    Dialect,
    Json,
    Message,
    NamedTool,
    Opaque,
    Origin,
    Part,
    Request,
    ServerTool,
    ToolSpec,
)
from toolwire.dialects import settings
from toolwire.dialects.calls import (
    ID_PATTERNS,
    ToolNameAliases,
    compute_digest,
    generate_call_id,
    rename_keys,
    wrap_invalid_arguments,
)
from toolwire.dialects.client.deferred_tools import DeferredTools, plan_deferred_tools
from toolwire.dialects.client.message_rules import adapt_messages, has_reasoning, remove_reasoning
from toolwire.dialects.client.result_media import replace_rejected_media
from toolwire.dialects.effort import apply_effort
from toolwire.dialects.fields import DECODE_ERRORS, describe_decode_error
from toolwire.dialects.losses import Losses
from toolwire.dialects.profile import Profile
from toolwire.errors import ProviderError, UnsupportedError, UsageError
from toolwire.json_schema.adaptation import adapt_schema
from toolwire.json_schema.strict import find_strict_obstacle

_STALE_THINKING_ERROR = re.compile(
    "bound to a different conversation|block_binding|thinking-binding"
)
_DEFERRED_LOADING_ERROR = re.compile("defer_loading|tool_reference|tool_search|namespace")


def mask_provider(provider: str) -> str:
    """Hash a provider name for gateway clients, because an upstream address is private."""
    return provider if provider.startswith("#") else f"#{compute_digest(provider)[:12]}"


class BaseRequestEncoder(ABC):
    """Encodes the requests of one conversation with one model."""

    dialect: ClassVar[Dialect]
    accepts_own_call_ids: ClassVar[bool] = True
    """Whether a provider accepts its own call IDs when they do not match the ID pattern."""
    has_web_search: ClassVar[bool] = True
    """The default for `Profile.web_search`."""

    def __init__(self, profile: Profile, model: str) -> None:
        self.profile = profile
        self.model = model
        self.origin = Origin(self.dialect, profile.provider, profile.family)
        self.losses = Losses()
        self.is_relaying = False
        """Whether replies are forwarded to a client that uses the same dialect."""
        self.is_serving = False
        """Whether replies are forwarded to any client, so that emitted events are irrevocable."""
        self._id_pattern = (
            re.compile(ids) if (ids := profile.call_ids) else ID_PATTERNS[self.dialect]
        )
        # A provider may store state in a long ID. One host may also serve models that reject it.
        self._preserves_own_ids = not profile.call_ids and self.accepts_own_call_ids
        self.has_multiple_choices = False
        """Whether the request has `n` above 1. Only the first choice is decoded."""
        self.max_tokens: int | None = None
        """The output token limit of the last body, which may include a thinking budget."""
        self._stale_message_count = 0
        """The number of leading messages whose reasoning the provider has rejected."""
        self._defers_tools = profile.defers_tools and self.dialect != "chat"
        self._adds_cache_marker = True
        self._has_default_cache_marker = False
        self._reset_state()

    def _reset_state(self) -> None:
        self.names = ToolNameAliases([])
        self.key_aliases: dict[str, dict[str, str]] = {}
        """The parameter aliases of each tool that has any, by original name."""
        self._request_tools: Sequence[ToolSpec | ServerTool] | None = None
        self._tools: Raw | None = None
        self._deferred: DeferredTools | None = None
        self._tool_settings: Json = {}
        self._encoded_messages: list[Message] = []
        self._items: list[Raw] = []
        """The encoded history, in batches of messages."""
        self._pending_items: list[Json] = []
        self._ids: set[str] = set()
        self._wire_ids: set[str] = set()
        self._pending_wire_ids: dict[str, list[str]] = {}

    def encode_request(self, request: Request) -> bytes:
        """Return the request body. Only messages added since the previous call are encoded."""
        try:
            messages = adapt_messages(request, self.dialect, self.profile, self.losses)
            if self._stale_message_count:
                messages = remove_reasoning(messages, self._stale_message_count)
            encoded_count = len(self._encoded_messages)
            if (
                request.tools is not self._request_tools
                or messages[:encoded_count] != self._encoded_messages
            ):
                if self._request_tools is not None:
                    self._reset_state()
                self._encode_tools(request)
            self.append_messages(messages[len(self._encoded_messages) :])
            return json_util.encode_json(self._build_body(request))
        except DECODE_ERRORS as error:
            self._reset_state()
            if isinstance(error, UsageError):
                raise
            raise UsageError(
                f"The request cannot be encoded: {describe_decode_error(error)}."
            ) from error

    def extend_headers(self, headers: dict[str, str]) -> dict[str, str]:
        """Return `headers` with any additions that the last encoded body needs."""
        return headers

    def recover_from_error(self, error: ProviderError) -> bool:
        """Return whether to encode the request again, without what caused `error`."""
        if error.status not in (400, 422) or self.is_relaying:
            return False
        if self._has_default_cache_marker and "cache_control" in error.message:
            self._adds_cache_marker = self._has_default_cache_marker = False
            return True
        if self._deferred and _DEFERRED_LOADING_ERROR.search(error.message):
            self._defers_tools = False
            self._reset_state()
            return True
        if _STALE_THINKING_ERROR.search(error.message) and any(
            map(has_reasoning, self._encoded_messages)
        ):
            self._stale_message_count = len(self._encoded_messages)
            self.losses.add_loss("reasoning", "dropped from history: the provider rejected it")
            return True
        return False

    def append_messages(self, messages: Sequence[Message]) -> None:
        """Append `messages` to the encoded history."""
        last, native = None, True
        for message in messages:
            origin = message.origin
            if origin is not last:
                last, native = origin, origin is None or self._is_native_origin(origin)
            self._encode_message(message, native)
        self._encoded_messages += messages

    def get_encoded_history(self) -> list[Any]:
        """Return the history as values for a JSON encoder."""
        if self._pending_items:
            self._items.append(Raw(memoryview(json_util.encode_json(self._pending_items))[1:-1]))
            self._pending_items = []
        return self._items

    def _is_native_origin(self, origin: Origin) -> bool:
        provider, family = self.profile.provider, self.profile.family
        if family and origin.family not in ("", family):
            return False
        return origin.dialect == self.dialect and (
            origin.provider in (None, provider) or origin.provider == mask_provider(provider)
        )

    def _encode_tools(self, request: Request) -> None:
        self._request_tools = tools = request.tools
        self.is_relaying = request.dialect == self.dialect
        self.is_serving = request.dialect is not None
        native = request.dialect is None or self.is_relaying
        if not native and (subset := settings.get_allowed_tools(request)) is not None:
            self.losses.add_loss("allowed_tools", "only the allowed tools were sent")
            tools = [tool for tool in tools if tool.name in subset]
        self.names = ToolNameAliases([tool.name for tool in tools])
        encoded = [
            self._encode_function_tool(tool, native)
            if isinstance(tool, ToolSpec)
            else self._encode_server_tool(tool)
            for tool in tools
        ]
        if self._defers_tools and (deferred := plan_deferred_tools(request)):
            self._deferred = deferred
            by_name = {tool.name: x for tool, x in zip(tools, encoded, strict=True) if x}
            for name in deferred.names:
                by_name[name]["defer_loading"] = True
                deferred.unloaded[name] = by_name[name]
            encoded = [*self._declare_deferred_tools(by_name, deferred)]
        if any(encoded):
            self._tools = json_util.encode_raw([tool for tool in encoded if tool])

    def _declare_deferred_tools(
        self, tools: dict[str, Json], deferred: DeferredTools
    ) -> list[Json]:
        """Return the `tools` field for deferred loading, given the definitions by name."""
        raise NotImplementedError

    def _encode_function_tool(self, tool: ToolSpec, native: bool) -> Json:
        fields: Json = {"name": self._encode_tool_name(tool.name)}
        if tool.description:
            fields["description"] = tool.description
        schema, strict = tool.parameters, tool.strict
        if not self.is_relaying:
            schema = schema or {"type": "object"}
            if "properties" not in schema and schema.get("type") == "object":
                schema = schema | {"properties": {}}  # OpenAI requires this key.
            strict = bool(strict and self._accepts_strict(tool.name, schema)) or None
            schema, warnings = adapt_schema(
                schema,
                dialect=self.dialect,
                provider=self.profile.provider,
                strict=bool(strict),
                alias_keys=True,
            )
            if warnings:
                self._record_schema_changes(tool, warnings)
        if strict is not None:
            fields["strict"] = strict
        return self._write_tool(fields, schema, self._filter_extra(tool.extra, native, "a tool"))

    def _record_schema_changes(self, tool: ToolSpec, warnings: Sequence[str]) -> None:
        for warning in warnings:
            self.losses.add_loss("schema", f"{tool.name}: {warning}")

    def _accepts_strict(self, name: str, schema: Json) -> bool:
        if obstacle := find_strict_obstacle(schema, self.dialect):
            self.losses.add_loss("strict", f"{name} is not strict: {obstacle}")
        return not obstacle

    def _encode_server_tool(self, tool: ServerTool) -> Json | None:
        if tool.dialect == self.dialect:
            return tool.definition
        supports_search = self.profile.web_search
        if supports_search is None:
            supports_search = self.has_web_search
        if tool.name != "web_search" or not supports_search:
            raise UnsupportedError(
                f"{self.model} has no {tool.name} tool in the {self.dialect} dialect. "
                "Remove the tool, or use a model that has it."
            )
        return self._write_search(settings.parse_search_options(tool, self.losses), tool)

    def _build_body(self, request: Request) -> Json:
        body: Json = {"model": self.model}
        if self._tools:
            body["tools"] = self._tools
        choice = request.tool_choice
        if isinstance(choice, NamedTool):
            if choice.name not in self.names.aliases:
                raise UsageError(
                    f'tool_choice names "{choice.name}", which is not among the tools.'
                )
        elif choice == "required" and not request.tools:
            raise UsageError('tool_choice is "required", but there are no tools.')
        if request.temperature is not None:
            body["temperature"] = request.temperature
        if request.top_p is not None:
            body["top_p"] = request.top_p
        if request.stream:
            body["stream"] = True
        self._has_default_cache_marker = self._needs_default_cache_marker(request)
        if self._has_default_cache_marker or (request.cache and self.profile.caches_on_request):
            body["cache_control"] = {"type": "ephemeral"}
        body |= self._tool_settings
        extra = self._filter_settings(request, body)
        effort: str | None = request.reasoning
        if extra and request.dialect and not self.is_relaying:
            if settings.get_allowed_tools(request) is not None:
                extra = {**extra, "tool_choice": None}
            extra = settings.translate_settings(
                extra, request.dialect, self.dialect, self.profile, self.losses
            )
            effort = extra.pop(settings.EFFORT, effort)
        self._validate_last_message(request)
        self._complete_body(body, request, extra)
        has_token_limit = request.max_tokens is not None or "max_tokens" in extra
        apply_effort(body, effort, self.dialect, self.profile, self.losses, has_token_limit)
        settings.adapt_refused_values(body, self.profile, self.losses)
        self._drop_rejected_fields(body)
        self.max_tokens = body.get("max_tokens", request.max_tokens)
        return body

    def _filter_settings(self, request: Request, body: Json) -> Json:
        """Return `request.extra`, without any fields that this moves to `body`."""
        return request.extra

    def _needs_default_cache_marker(self, request: Request) -> bool:
        """Return whether to cache a translated tool loop, whose client cannot opt in."""
        if not (self.is_serving and self._tools and self.profile.caches_on_request):
            return False
        options = request.extra.get("prompt_cache_options")
        is_explicit = isinstance(options, dict) and options.get("mode") == "explicit"
        return self._adds_cache_marker and not (self.is_relaying or is_explicit)

    def _adapt_result(self, result: CallResult) -> CallResult:
        """Replace the media that the provider would reject. An export retains all of it."""
        if type(result.content) is str or self._request_tools is None:
            return result
        return replace_rejected_media(result, self.dialect, self.profile, self.losses)

    def _validate_last_message(self, request: Request) -> None:
        """Validate the last message. Only Messages continues a final assistant message."""
        if not request.messages:
            raise UsageError("There is no message to send.")
        if request.messages[-1].role != "assistant" or self.is_relaying:
            return
        if request.dialect == "messages":
            raise UnsupportedError(
                f"The {self.dialect} dialect cannot continue a final assistant message (prefill)."
            )

    def _drop_rejected_fields(self, fields: Json) -> None:
        for name in self.profile.rejected_fields:
            if fields.pop(name, None) is not None and name != "stream_options":
                self.losses.add_loss(name, f"dropped: {self.model} rejects it")

    def _filter_extra(self, extra: Json | None, native: bool, owner: str) -> Json:
        """Return `extra` if `native`. Otherwise record its fields as losses."""
        if not extra:
            return {}
        if native:
            return extra
        self.losses.add_dropped_fields(extra, owner)
        return {}

    def _drop_part(self, part: Part, role: str) -> None:
        """Drop another provider's assistant part. Raise for other roles, whose parts are input."""
        if role != "assistant":
            kind = part.extra.get("type") if isinstance(part, Opaque) else type(part).__name__
            raise UnsupportedError(
                f'A "{kind}" part of a {role} message is unsupported in the {self.dialect} dialect.'
            )
        self.losses.add_dropped_part(part, "dropped from history: only its provider can decode it")

    def _encode_tool_name(self, name: str) -> str:
        alias = self.names.get_alias(name)
        if alias != name:
            self.losses.add_loss("tool_name", f"{name[:200]} sent as {alias}")
        return alias

    def _normalize_call(self, call: Call, message: Message) -> tuple[str, str, str]:
        """Return the ID, name and arguments of `call` in a form that the provider accepts."""
        wire_id = call.id
        is_valid = self._id_pattern.fullmatch(wire_id) or (
            self._preserves_own_ids and wire_id and message.origin == self.origin
        )
        if not is_valid or wire_id in self._wire_ids:
            seed = f"{len(self._wire_ids)} {call.id}"
            wire_id = generate_call_id(seed, self._wire_ids, self._id_pattern.pattern)
            self.losses.add_loss("call_id", "an invalid or repeated id was replaced")
        self._ids.add(call.id)
        self._wire_ids.add(wire_id)
        self._pending_wire_ids.setdefault(call.id, []).append(wire_id)
        if self._deferred and call.name == self._deferred.search_name:
            self._deferred.call_ids.add(wire_id)
        arguments = call.arguments
        if not json_util.is_json_object(arguments):
            self.losses.add_loss(
                "arguments", "arguments that are not a JSON object were wrapped in one"
            )
            arguments = wrap_invalid_arguments(arguments)
        elif call.name in self.key_aliases:
            arguments = rename_keys(arguments, self.key_aliases[call.name])
        is_unaliased = self.names.aliases.get(call.name) == call.name
        return wire_id, call.name if is_unaliased else self._encode_tool_name(call.name), arguments

    def _resolve_wire_id(self, call_id: str) -> str:
        """Return the wire ID of the call that a result with `call_id` belongs to."""
        wire_ids = self._pending_wire_ids.get(call_id)
        if not wire_ids:
            return call_id
        return wire_ids.pop(0) if len(wire_ids) > 1 else wire_ids[0]

    @abstractmethod
    def _encode_message(self, message: Message, native: bool) -> None:
        """Encode `message`. `native` is whether its extra fields are valid for this provider."""

    @abstractmethod
    def _write_tool(self, fields: Json, schema: Json, extra: Json) -> Json: ...

    @abstractmethod
    def _write_search(self, options: Json, tool: ServerTool) -> Json | None: ...

    @abstractmethod
    def _complete_body(self, body: Json, request: Request, extra: Json) -> None:
        """Add the history, `extra` and the dialect-specific settings to `body`."""
