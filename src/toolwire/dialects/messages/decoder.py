"""Decoding of Messages turns and non-streaming replies."""

from __future__ import annotations

from base64 import b64encode
from itertools import compress
from typing import Any

from toolwire.conversation import (
    Call,
    CallResult,
    Citation,
    File,
    Image,
    Json,
    Message,
    Opaque,
    Origin,
    Part,
    Reasoning,
    Reply,
    ServerCall,
    Text,
    Usage,
)
from toolwire.dialects.calls import read_arguments
from toolwire.dialects.fields import (
    coerce_string,
    drop_empty_fields,
    get_count,
    has_token_counts,
    pop_field,
    pop_identifier,
    preserve_list_form,
)
from toolwire.dialects.server import opaque_state
from toolwire.dialects.stop_reasons import parse_stop_reason

ORIGIN = Origin("messages")
CONTAINER = "container"
SERVER_CALLS = ("server_tool_use", "mcp_tool_use")


def read_turn(source: Json) -> list[Message]:
    """Decode one turn. A user turn with results becomes a tool message and a user message."""
    role = source.pop("role", None)
    parts = read_content(source, "content")
    extra = drop_empty_fields(source) or None if source else None
    if role == "assistant":
        states: list[opaque_state.OpaqueState] = []
        for part in parts:
            if type(part) is Call:
                part.id = opaque_state.unpack_id(part.id)
            elif type(part) is Reasoning and part.extra:
                states += opaque_state.unpack_states(part.extra.get("signature"))
        message = Message("assistant", parts, ORIGIN, extra)
        return [opaque_state.restore_message(message, states) if states else message]
    if role not in ("user", "system"):
        raise ValueError(f'"role" must be user, assistant or system, not {role!r}')
    if len(parts) == 1 and type(parts[0]) is CallResult:
        return [Message("tool", parts, ORIGIN, extra)]
    kinds = set(map(type, parts))
    if CallResult not in kinds:
        return [Message(role, parts, ORIGIN, extra)]
    if len(kinds) == 1:
        return [Message("tool", parts, ORIGIN, extra)]
    results: list[Part] = [part for part in parts if isinstance(part, CallResult)]
    rest: list[Part] = [part for part in parts if not isinstance(part, CallResult)]
    return [Message("tool", results, ORIGIN), Message("user", rest, ORIGIN, extra)]


def read_content(source: Json, key: str) -> list[Part]:
    """Pop and decode the string or list of blocks at `key`."""
    content = source.pop(key, None)
    if type(content) is str:
        return [Text(content)]
    if type(content) is not list:
        raise ValueError(f'"{key}" must be a string or a list')
    if len(content) != 1:
        return list(map(read_block, content))
    part = read_block(content[0])
    return preserve_list_form([part], "text") if type(part) is Text else [part]


def read_block(block: Json) -> Part:
    """Decode one content block."""
    kind = block.pop("type", None) if type(block) is dict else None
    if kind == "tool_result":
        return _read_result(block)
    if kind == "text":
        text = pop_field(block, "text", str, "" if "text" in block else None)
        if not block:
            return Text(text)
        block.pop("parsed_output", None)
        citations = read_citations(block.get("citations"))
        if citations:
            # Anthropic rejects the citations that a gateway translated from another dialect.
            block["citations"] = [x for x in block["citations"] if x.get("encrypted_index") != ""]
        return Text(text, citations, drop_empty_fields(block) or None)
    if kind == "tool_use":
        call_id, name, arguments = _pop_call(block)
        return Call(call_id, name, arguments, drop_empty_fields(block) or None if block else None)
    if kind in SERVER_CALLS:
        return ServerCall(*_pop_call(block), {"type": kind, **drop_empty_fields(block)})
    if kind == "thinking":
        return Reasoning(pop_field(block, "thinking", str, ""), block)
    if kind == "redacted_thinking":
        return Reasoning("", {"type": kind, **block})
    if kind in ("image", "document") and (media := _read_media(kind, block)):
        return media
    if type(kind) is not str:
        raise ValueError('each block must be an object with a "type"')
    return Opaque({"type": kind, **block})


def read_reply_block(block: Json) -> Part:
    """Decode a reply block. User block types, which some server tools return, become `Opaque`."""
    is_user_block = block.get("type") in ("tool_result", "image", "document")
    return Opaque(block) if is_user_block else read_block(block)


def _pop_call(block: Json) -> tuple[str, str, str]:
    call_id, name = pop_identifier(block, "id"), pop_field(block, "name", str)
    return call_id, name, read_arguments(block.pop("input", None))


def _read_result(block: Json) -> CallResult:
    call_id = opaque_state.unpack_id(pop_field(block, "tool_use_id", str))
    if len(block) == 1 and type(text := block.get("content")) is str:
        return CallResult(call_id, text)
    failed = pop_field(block, "is_error", bool, False) or block.get("status") == "failed"
    content: Any = block.get("content")
    if content is None or type(content) is str:
        content = pop_field(block, "content", str, "")
    else:
        content = read_content(block, "content")
        if not all(isinstance(part, Text | Image | File | Opaque) for part in content):
            raise ValueError("a tool_result contains an unsupported block type")
    return CallResult(call_id, content, failed, extra=drop_empty_fields(block) or None)


def _read_media(kind: str, block: Json) -> Image | File | None:
    if block.get("source", {}).get("type") not in ("base64", "url", "text"):
        return None
    source = pop_field(block, "source", dict)
    url = pop_field(source, "url", str) if source["type"] == "url" else ""
    data, media_type = (
        ("", "") if url else (pop_field(source, "data", str), pop_field(source, "media_type", str))
    )
    if source["type"] == "text":
        data = b64encode(data.encode()).decode()
    if kind == "image":
        return Image(data, media_type, url, drop_empty_fields(block) or None)
    return File(
        data, media_type, url, pop_field(block, "title", str, ""), drop_empty_fields(block) or None
    )


def read_citations(citations: Any) -> tuple[Citation, ...]:
    """Decode the `citations` of a text block."""
    return tuple(
        Citation(
            coerce_string(citation.get("url") or citation.get("source")),
            coerce_string(citation.get("title") or citation.get("document_title")),
            coerce_string(citation.get("cited_text")),
        )
        for citation in citations or ()
    )


def decode_reply(body: Json) -> Reply:
    """Decode a non-streaming reply, without the parts that a model fallback invalidated."""
    if body.get("content") is None and not body.get("stop_reason"):
        raise ValueError('"content" is missing')
    content = body.get("content")
    blocks = [{"type": "text", "text": content}] if type(content) is str else content or ()
    parts = list(map(read_reply_block, blocks))
    if fallback_indexes := [index for index, part in enumerate(parts) if is_fallback_marker(part)]:
        before, after = parts[: fallback_indexes[-1]], parts[fallback_indexes[-1] :]
        parts = [*compress(before, compute_retention_mask(before)), *after]
    for name in ("type", "role", "content"):
        body.pop(name, None)
    model, reply_id = pop_identifier(body, "model"), pop_identifier(body, "id")
    reply = Reply(
        Message("assistant", parts), "end", read_usage(body.get("usage")), model, reply_id
    )
    read_outcome(body, reply)
    return reply


def is_fallback_marker(part: Part) -> bool:
    """Return whether `part` marks a refusal after which the provider switched models."""
    return type(part) is Opaque and part.extra.get("type") == "fallback"


def compute_retention_mask(parts: list[Part]) -> list[bool]:
    """Return whether to retain each part before a fallback. Refused calls must not execute."""
    completed_ids = {
        coerce_string(part.extra.get("tool_use_id")) for part in parts if isinstance(part, Opaque)
    }

    def is_retained(part: Part) -> bool:
        if isinstance(part, Opaque):
            return part.extra.get("type") != "connector_text"
        if isinstance(part, ServerCall):
            return part.id in completed_ids
        return not isinstance(part, Call | Reasoning)

    return list(map(is_retained, parts))


def read_outcome(body: Json, reply: Reply) -> None:
    """Set the stop reason, extra fields and container of `reply` from `body`."""
    reply.stop, reply.extra = parse_stop_reason(body.get("stop_reason")) or "end", body
    # Code that waits for a call result or a paused turn resumes only in the same container.
    if isinstance(container := body.get("container"), dict) and reply.stop in ("calls", "pause"):
        reply.message.extra = {CONTAINER: container.get("id")}


def decode_attempts(usage: Json, totals: Usage) -> list[tuple[str, Usage]]:
    """Return each billed usage with its model, which is empty for the requested model.

    `totals` excludes compaction, advisor tokens and any model that refused.
    """
    steps = usage.get("iterations")
    steps = [step for step in steps if type(step) is dict] if type(steps) is list else []
    if any(step.get("type") == "fallback_message" for step in steps):
        totals = Usage(searches=totals.searches)
    else:
        steps = [step for step in steps if step.get("type") in ("compaction", "advisor_message")]
    billed = [(coerce_string(step.get("model")), read_usage(step) or Usage()) for step in steps]
    return [("", totals), *billed]


def read_usage(usage: Any) -> Usage | None:
    """Decode `usage`, adding cached tokens to the input. Return None if it has no token counts."""
    if not has_token_counts(usage, "input_tokens", "output_tokens"):
        return None
    cache_read_tokens = get_count(usage, "cache_read_input_tokens")
    cache_write_tokens = get_count(usage, "cache_creation_input_tokens")
    return Usage(
        get_count(usage, "input_tokens") + cache_read_tokens + cache_write_tokens,
        get_count(usage, "output_tokens"),
        cache_read_tokens,
        cache_write_tokens,
        get_count(usage, "output_tokens_details", "thinking_tokens"),
        get_count(usage, "server_tool_use", "web_search_requests"),
        get_count(usage, "cache_creation", "ephemeral_1h_input_tokens"),
    )
