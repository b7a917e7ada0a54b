"""Finds the reasons for which a provider would reject a request body with HTTP 400.

This module reads raw JSON and shares no code with the codecs, so that it can validate their output.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from toolwire.conversation import Dialect, Json
from toolwire.json_schema.adaptation import find_refused_features
from toolwire.json_schema.traversal import list_subschemas

_IDENTIFIER_PATTERN = re.compile(r"[a-zA-Z0-9_-]+")
_MAX_TOOL_NAME_LENGTHS = {"anthropic": 128, "openai": 64}
_SCHEMA_KEYS = {"anthropic": "input_schema", "openai": "parameters"}
_MAX_CHAT_TOOL_COUNT = 128
_MAX_CHAT_CALL_ID_LENGTH = 40

_CHAT_FIELDS = {"n", "seed", "stop", "user", "logprobs", "logit_bias", "response_format"}
_CHAT_FIELDS |= {"frequency_penalty", "presence_penalty", "max_completion_tokens"}
_CHAT_FIELDS |= {"parallel_tool_calls", "reasoning_effort", "stream_options"}
_FOREIGN_FIELDS = dict.fromkeys(("tool_calls", "tool_call_id", "name"), "Chat")
_FOREIGN_FIELDS |= dict.fromkeys(("id", "model", "stop_reason", "usage"), "a response")


class Violation(NamedTuple):
    """One violated request rule.

    Attributes:
        code: The rule identifier, such as `unanswered-call`.
        path: Keys and indexes joined by dots, such as `messages.2.content.0`.
        message: A description of the violation.
    """

    code: str
    path: str
    message: str


_Violations = Iterator[Violation]


def find_violations(dialect: Dialect, body: Json) -> list[Violation]:
    """Return the rules of `dialect` that `body` violates.

    A body without `model` is treated as partial, so `max_tokens` is not required.
    """
    check_request = {
        "messages": _check_messages_request,
        "chat": _check_chat_request,
        "responses": _check_responses_request,
    }[dialect]
    violations: list[Violation] = []
    try:
        for violation in check_request(body):
            violations.append(violation)
    except _MalformedBodyError as error:
        violations.append(Violation("malformed", *error.args))
    except (TypeError, AttributeError, RecursionError):
        violations.append(Violation("malformed", "", "a field has the wrong JSON type"))
    return violations


class _MalformedBodyError(Exception):
    """A structural error that ends validation. Its arguments are the path and the message."""


def _list_objects(value: Any, path: str) -> list[tuple[str, Json]]:
    """Return the path and value of each item of `value`, which must be a list of objects."""
    if not isinstance(value, list):
        expected = "text or a list of blocks" if path.endswith(".content") else "a list"
        raise _MalformedBodyError(path, f"must be {expected}")
    for index, item in enumerate(value):
        if not isinstance(item, dict):
            raise _MalformedBodyError(f"{path}.{index}", "must be an object")
    return [(f"{path}.{index}", item) for index, item in enumerate(value)]


def _list_messages(body: Json) -> list[tuple[str, Json]]:
    if not (messages := _list_objects(body.get("messages"), "messages")):
        raise _MalformedBodyError("messages", "must hold at least one message")
    return messages


class _PendingCalls:
    """Matches tool calls with the results that must follow them."""

    def __init__(self) -> None:
        self.paths_by_id: dict[Any, str] = {}
        self._answered_ids: set[Any] = set()

    def add_call(self, call_id: Any, path: str) -> _Violations:
        if not call_id or not isinstance(call_id, str):
            yield Violation("call-id", path, "a call needs an id")
        elif call_id in self.paths_by_id:
            yield Violation("duplicate-call-id", path, f"the id {call_id!r} is used by two calls")
        self.paths_by_id[call_id] = path

    def add_result(self, call_id: Any, path: str) -> _Violations:
        if self.paths_by_id.pop(call_id, None):
            self._answered_ids.add(call_id)
        elif not call_id:
            yield Violation("orphan-result", path, "a result needs the id of its call")
        elif call_id in self._answered_ids:
            yield Violation("duplicate-result", path, f"the call {call_id!r} has a result already")
        else:
            yield Violation(
                "orphan-result", path, f"the turn before has no call with the id {call_id!r}"
            )

    def close(self) -> _Violations:
        for call_id, path in self.paths_by_id.items():
            yield Violation("unanswered-call", path, f"no result for {call_id!r} directly follows")
        self.paths_by_id, self._answered_ids = {}, set()


def _check_tool_definitions(tools: Iterable[tuple[str, Json]], provider: str) -> _Violations:
    max_name_length, schema_key = _MAX_TOOL_NAME_LENGTHS[provider], _SCHEMA_KEYS[provider]
    name_counts: Counter[Any] = Counter()
    for path, tool in tools:
        name, schema = tool.get("name"), tool.get(schema_key)
        name_counts[name] += 1
        if not (
            isinstance(name, str)
            and _IDENTIFIER_PATTERN.fullmatch(name)
            and len(name) <= max_name_length
        ):
            yield Violation(
                "tool-name", path, f"a name must match [a-zA-Z0-9_-]{{1,{max_name_length}}}"
            )
        if name_counts[name] == 2 and provider == "anthropic":
            yield Violation("duplicate-tool", path, f"two tools are named {name!r}")
        if not schema and provider == "openai":
            continue
        if not isinstance(schema, dict):
            yield Violation("tool-schema", path, f"{schema_key} must be a JSON Schema object")
            continue
        for unsupported in find_refused_features(schema):
            if unsupported.provider == provider:
                yield Violation(
                    "tool-schema", path, f"{unsupported.feature}, at {unsupported.path}"
                )
        for schema_path, subschema in list_subschemas(schema) if tool.get("strict") else ():
            if error := _find_strict_schema_error(subschema, provider):
                yield Violation("strict-schema", path, f"{error}, at {schema_path or '/'}")


def _find_strict_schema_error(schema: Json, provider: str) -> str | None:
    if schema.get("type") == "object" and schema.get("additionalProperties") is not False:
        return "additionalProperties must be false"
    if provider == "openai" and schema.get("properties", {}).keys() - schema.get("required", ()):
        return "every property must be required"
    bound_keywords = (
        "minimum",
        "maximum",
        "exclusiveMinimum",
        "exclusiveMaximum",
        "multipleOf",
        "maxItems",
    )
    unsupported = ("oneOf", "not", *(bound_keywords if provider == "anthropic" else ()))
    return next(
        (f"{keyword} is not supported" for keyword in unsupported if keyword in schema), None
    )


def _check_named_choice(name: Any, tools: Iterable[tuple[str, Json]]) -> _Violations:
    if all(tool.get("name") != name for _, tool in tools):
        yield Violation("tool-choice", "tool_choice", f"there is no tool named {name!r}")


def _check_messages_request(body: Json) -> _Violations:
    tools = _list_objects(body.get("tools", []), "tools")
    client_tools = [(path, tool) for path, tool in tools if tool.get("type") in (None, "custom")]
    yield from _check_tool_definitions(client_tools, "anthropic")
    if "model" in body and "max_tokens" not in body:
        yield Violation("max-tokens", "max_tokens", "is required")
    for field in sorted(body.keys() & _CHAT_FIELDS):
        yield Violation("unknown-field", field, "is a field of Chat, not of Messages")
    choice = body.get("tool_choice") or {"type": "auto"}
    kind = choice.get("type") if isinstance(choice, dict) else None
    if kind not in ("auto", "none", "any", "tool"):
        yield Violation("tool-choice", "tool_choice", "must have the type auto, none, any or tool")
    elif kind == "none" and "disable_parallel_tool_use" in choice:
        yield Violation("tool-choice", "tool_choice", "none takes no disable_parallel_tool_use")
    elif kind == "tool":
        yield from _check_named_choice(choice.get("name"), tools)
    elif kind == "any" and not tools:
        yield Violation("tool-choice", "tool_choice", "is only allowed with tools")
    thinking = body.get("thinking") or {}
    if thinking.get("type") == "enabled" and kind in ("any", "tool"):
        yield Violation("tool-choice", "tool_choice", "cannot force a call with thinking enabled")
    if isinstance(system := body.get("system"), list):
        for path, block in _list_objects(system, "system"):
            yield from _check_block(block, path)
    yield from _check_messages_history(_list_messages(body))


class _PendingToolUses(_PendingCalls):
    """Also applies the ordering rules for `tool_use` and `tool_result` blocks in Messages."""

    def __init__(self) -> None:
        super().__init__()
        self._running_ids: set[Any] = set()
        self._role: str | None = None
        self._has_other_block = False

    def start_message(self, role: str) -> _Violations:
        if role != self._role:  # consecutive messages with the same role form one turn
            if self._role != "assistant":
                yield from self.close()
            self._role, self._has_other_block = role, False

    def add_block(self, block: Json, path: str) -> _Violations:
        kind, role = block.get("type"), self._role
        if (kind, role) in (("tool_use", "user"), ("tool_result", "assistant")):
            yield Violation("role", path, f"{kind} is not allowed in a message of the {role}")
        elif kind == "tool_use":
            yield from self.add_call(block.get("id"), path)
        elif kind == "tool_result":
            call_id = block.get("tool_use_id")
            if self._has_other_block and call_id in self.paths_by_id:
                yield Violation("result-order", path, "results must come first in their turn")
            if call_id not in self._running_ids:
                yield from self.add_result(call_id, path)
            if block.get("status") == "running":
                self._running_ids.add(call_id)
        else:
            self._has_other_block = True


def _check_messages_history(messages: list[tuple[str, Json]]) -> _Violations:
    pending_calls = _PendingToolUses()
    for path, message in messages:
        role, content = message.get("role"), message.get("content")
        if role not in ("user", "assistant", "system"):
            yield Violation("role", path, f"the role must be user or assistant, not {role!r}")
            continue
        if role == "system" and path == "messages.0":
            yield Violation("role", path, "the first system prompt goes in the system field")
        for field in sorted(message.keys() & _FOREIGN_FIELDS.keys()):
            source_format = _FOREIGN_FIELDS[field]
            yield Violation("unknown-field", f"{path}.{field}", f"is a field of {source_format}")
        yield from pending_calls.start_message(role)
        if not content and role != "system" and (role == "user" or path != messages[-1][0]):
            yield Violation("empty-content", path, "a message needs content")
        blocks = _list_blocks(content, f"{path}.content")
        has_calls = any(block.get("type") == "tool_use" for _, block in blocks)
        for block_path, block in blocks:
            # Anthropic accepts whitespace-only text next to a call, as its replies contain it.
            if not (has_calls and block.get("type") == "text" and block.get("text")):
                yield from _check_block(block, block_path)
            yield from pending_calls.add_block(block, block_path)
    yield from pending_calls.close()


def _list_blocks(content: Any, path: str) -> list[tuple[str, Json]]:
    if content and isinstance(content, str):
        return [(path, {"type": "text", "text": content})]
    return _list_objects(content or [], path)


def _check_block(block: Json, path: str) -> _Violations:
    kind = block.get("type")
    if kind == "text" and not (block.get("text") or "").strip():
        yield Violation("empty-text", path, "a text block must hold more than white space")
    elif kind == "thinking" and not block.get("signature"):
        yield Violation("unsigned-thinking", path, "thinking must come back with its signature")
    elif kind == "tool_use":
        if block.get("id") and not _IDENTIFIER_PATTERN.fullmatch(block["id"]):
            yield Violation("call-id", path, "an id must match [a-zA-Z0-9_-]+")
        if not isinstance(block.get("input"), dict):
            yield Violation("call-arguments", path, "input must be an object")
    elif kind == "tool_result":
        content = block.get("content") or []
        nested_blocks = (
            [] if isinstance(content, str) else _list_objects(content, f"{path}.content")
        )
        for nested_path, part in nested_blocks:
            yield from _check_block(part, nested_path)
        if "is_error" in block and "status" in block:
            yield Violation("result-content", path, "a result has is_error or status, not both")
        if block.get("is_error") and (
            not content or any(part.get("type") != "text" for _, part in nested_blocks)
        ):
            yield Violation("result-content", path, "an error result must hold text, and only text")


def _check_chat_request(body: Json) -> _Violations:
    yield from _check_chat_tools(body)
    pending_calls = _PendingCalls()
    for path, message in _list_messages(body):
        content = message.get("content")
        parts = _list_objects(content, f"{path}.content") if isinstance(content, list) else []
        if message.get("role") == "tool":
            yield from pending_calls.add_result(message.get("tool_call_id"), path)
            is_text_only = all(part.get("type") == "text" for _, part in parts)
            if not (isinstance(content, str | list) and is_text_only):
                yield Violation("result-content", path, "a tool message holds text only")
        else:
            yield from pending_calls.close()
            yield from _check_chat_message(message, parts, path)
            yield from _check_chat_calls(message, pending_calls, path)
    yield from pending_calls.close()


def _check_chat_tools(body: Json) -> _Violations:
    tools = _list_objects(body.get("tools") or [], "tools")
    # Provider-specific tools have a type such as "openrouter:web_search".
    functions = [
        (path, tool.get("function") or {})
        for path, tool in tools
        if tool.get("type") != "custom" and ":" not in str(tool.get("type"))
    ]
    yield from _check_tool_definitions(functions, "openai")
    if len(tools) > _MAX_CHAT_TOOL_COUNT:
        yield Violation("tool-count", "tools", f"there may be at most {_MAX_CHAT_TOOL_COUNT} tools")
    for field in ("tool_choice", "parallel_tool_calls"):
        if body.get(field) is not None and not tools:
            yield Violation("tool-choice", field, "is only allowed with tools")
    choice = body.get("tool_choice") or "auto"
    kind = choice.get("type") if isinstance(choice, dict) else None
    if isinstance(choice, dict) and kind == "function":
        yield from _check_named_choice(choice.get("function", {}).get("name"), functions)
    elif choice not in ("auto", "none", "required") and kind not in ("allowed_tools", "custom"):
        yield Violation("tool-choice", "tool_choice", "must be auto, none, required or a function")


def _check_chat_message(message: Json, parts: list[tuple[str, Json]], path: str) -> _Violations:
    role, calls = message.get("role"), message.get("tool_calls")
    if role not in ("system", "developer", "user", "assistant", "function"):
        yield Violation("role", path, f"{role!r} is not a role")
    for part_path, part in parts:
        if part.get("type") in ("tool_use", "tool_result"):
            yield Violation("unknown-field", part_path, "is a block of Messages, not of Chat")
    is_content_optional = calls or message.keys() & {"function_call", "audio", "refusal"}
    if calls == []:
        yield Violation("empty-tool-calls", f"{path}.tool_calls", "must not be an empty list")
    elif message.get("content") is None and not is_content_optional:
        yield Violation("empty-content", path, "a message needs content")


def _check_chat_calls(
    message: Json, pending_calls: _PendingCalls, message_path: str
) -> _Violations:
    for path, call in _list_objects(message.get("tool_calls") or [], f"{message_path}.tool_calls"):
        yield from pending_calls.add_call(call.get("id"), path)
        if len(call.get("id") or "") > _MAX_CHAT_CALL_ID_LENGTH:
            yield Violation(
                "call-id", path, f"an id may have at most {_MAX_CHAT_CALL_ID_LENGTH} characters"
            )
        if call.get("type") != "custom":
            yield from _check_openai_call(call.get("function") or {}, path)


def _check_openai_call(call: Json, path: str) -> _Violations:
    if not _IDENTIFIER_PATTERN.fullmatch(call.get("name") or ""):
        yield Violation("tool-name", path, "a call's name must match [a-zA-Z0-9_-]+")
    if not isinstance(call.get("arguments"), str):
        yield Violation("call-arguments", path, "arguments must be a string of JSON")


def _check_responses_request(body: Json) -> _Violations:
    tools = _list_objects(body.get("tools") or [], "tools")
    functions = [(path, tool) for path, tool in tools if tool.get("type") == "function"]
    yield from _check_tool_definitions(functions, "openai")
    choice = body.get("tool_choice")
    if isinstance(choice, dict) and choice.get("type") == "function":
        yield from _check_named_choice(choice.get("name"), functions)
    if not isinstance(body.get("input"), str):
        yield from _check_responses_input(body)


def _check_responses_input(body: Json) -> _Violations:
    # The provider may have stored the calls that these results answer.
    has_stored_history = body.get("previous_response_id") or body.get("conversation")
    items = _list_objects(
        body.get("input", [] if has_stored_history or "prompt" in body else None), "input"
    )
    pending_calls = _PendingCalls()
    for index, (path, item) in enumerate(items):
        kind = item.get("type")
        if kind == "function_call":
            yield from pending_calls.add_call(item.get("call_id"), path)
            yield from _check_openai_call(item, path)
        elif kind == "function_call_output":
            if not has_stored_history or item.get("call_id") in pending_calls.paths_by_id:
                yield from pending_calls.add_result(item.get("call_id"), path)
        elif kind == "reasoning":
            next_item = items[index + 1][1] if index + 1 < len(items) else {"role": "user"}
            if next_item.get("role", "assistant") != "assistant":
                yield Violation("orphan-reasoning", path, "the item that followed it is missing")
        elif kind is None and (item.get("role") == "tool" or "tool_calls" in item):
            yield Violation("unknown-field", path, "is a message of Chat, not an item of Responses")
    yield from pending_calls.close()
