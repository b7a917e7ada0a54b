"""Decoding of Responses items and non-streaming replies."""

from __future__ import annotations

from collections.abc import Iterable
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
    Stop,
    Text,
    Usage,
)
from toolwire.dialects.calls import read_arguments
from toolwire.dialects.errors import create_typed_error
from toolwire.dialects.fields import (
    coerce_string,
    drop_empty_fields,
    get_count,
    has_token_counts,
    pop_field,
    pop_identifier,
    pop_objects,
    preserve_list_form,
    validate_content_parts,
)
from toolwire.dialects.media import parse_media_url
from toolwire.dialects.server import opaque_state
from toolwire.dialects.turns import join_turns

ORIGIN = Origin("responses")
_SERVER_CALLS = ("web_search", "file_search", "code_interpreter", "image_generation", "mcp")


def read_input(item: Json) -> Message:
    """Decode one input item. `join_items` merges the results into turns."""
    kind = item.get("type") or "message"
    if kind == "message" and item.get("role") != "assistant":
        item.pop("type", None)
        role = pop_field(item, "role", str)
        if role == "developer":
            item["role"] = role
        elif role not in ("user", "system"):
            raise ValueError(f'"role" must be user, assistant, system or developer, not {role!r}')
        parts: list[Part] = [*_read_content(item, "content")]
        return Message(
            "user" if role == "user" else "system", parts, ORIGIN, drop_empty_fields(item) or None
        )
    if kind == "function_call_output":
        del item["type"]
        call_id = pop_field(item, "call_id", str)
        output: Any = (
            item.pop("output") if type(item.get("output")) is str else _read_content(item, "output")
        )
        return Message(
            "tool", [CallResult(call_id, output, extra=drop_empty_fields(item) or None)], ORIGIN
        )
    is_result = kind.endswith(("_output", "_response")) and item.get("execution") != "server"
    if is_result or item.get("role", "assistant") != "assistant":
        return Message("tool", [Opaque(item)], ORIGIN)
    return Message("assistant", read_output(item), ORIGIN)


def join_items(messages: Iterable[Message]) -> list[Message]:
    """Merge single-item messages into turns, and restore their opaque state."""
    joined = join_turns(list(messages), "assistant", "tool")
    for index, message in enumerate(joined):
        states = [
            state
            for part in message.parts
            if isinstance(part, Reasoning) and part.extra
            for state in opaque_state.unpack_states(part.extra.get("encrypted_content"))
        ]
        joined[index] = opaque_state.restore_message(message, states)
    return joined


def _read_content(item: Json, key: str) -> list[Text | Image | File | Opaque]:
    if type(item.get(key)) is str:
        return [Text(item.pop(key))]
    if item.get(key) is None:
        raise ValueError(f'"{key}" is missing')
    return preserve_list_form([_read_part(part) for part in pop_objects(item, key)], "input_text")


def _read_part(part: Json) -> Text | Image | File | Opaque:
    kind = pop_field(part, "type", str)
    if kind in ("input_text", "output_text", "text"):
        return Text(pop_field(part, "text", str), extra=drop_empty_fields(part) or None)
    if kind == "input_image" and part.get("image_url"):
        if part.get("detail") == "auto":
            del part["detail"]
        return Image(
            *parse_media_url(pop_field(part, "image_url", str)),
            extra=drop_empty_fields(part) or None,
        )
    if kind == "input_file" and (part.get("file_data") or part.get("file_url")):
        url = pop_field(part, "file_url", str, "") or pop_field(part, "file_data", str)
        if ":" not in url[:8]:
            url = f"data:application/pdf;base64,{url}"
        return File(
            *parse_media_url(url),
            pop_field(part, "filename", str, ""),
            drop_empty_fields(part) or None,
        )
    return Opaque({"type": kind, **part})


def read_output(item: Json) -> list[Part]:
    """Decode one output item. A text stores the item's fields in `extra["item"]`."""
    kind = item.get("type") or "message"
    if kind == "message":
        content = item.pop("content", None)
        item.pop("role", None)
        if type(content) is str:
            return [Text(content, extra={"item": drop_empty_fields(item)} if item else None)]
        return [read_text(part, item) for part in validate_content_parts(content)]
    if kind == "function_call":
        del item["type"]
        item.pop("parsed_arguments", None)
        call_id, name = pop_identifier(item, "call_id"), pop_field(item, "name", str)
        arguments = read_arguments(item.pop("arguments", None))
        return [Call(call_id, name, arguments, drop_empty_fields(item) or None)]
    if kind == "reasoning":
        fragments = item.get("summary") or item.get("content") or ()
        retained = {"summary": [], **drop_empty_fields(item)}
        return [
            Reasoning("\n\n".join([fragment.get("text", "") for fragment in fragments]), retained)
        ]
    name = kind.removesuffix("_call")
    if name in _SERVER_CALLS or (name != kind and item.get("execution") == "server"):
        arguments = read_arguments(item.get("action") or item.get("arguments"))
        return [
            ServerCall(
                coerce_string(item.get("id")),
                coerce_string(item.get("name") or name),
                arguments,
                item,
            )
        ]
    return [Opaque(item)]


def read_text(part: Json, item: Json) -> Text:
    """Decode one text or refusal `part` of the message `item`."""
    part.pop("parsed", None)
    if part.get("type") == "refusal":
        return Text(
            pop_field(part, "refusal", str, ""), extra={**part, "item": drop_empty_fields(item)}
        )
    part.pop("type", None)
    annotations = part["annotations"] = pop_objects(part, "annotations")
    citations = tuple(
        Citation(
            coerce_string(annotation.get("url")),
            coerce_string(annotation.get("title") or annotation.get("filename")),
        )
        for annotation in annotations
    )
    return Text(
        pop_field(part, "text", str),
        citations,
        {**drop_empty_fields(part), "item": drop_empty_fields(item)},
    )


def decode_reply(body: Json) -> Reply:
    """Decode a non-streaming reply."""
    if body.get("output") is None and "status" not in body:
        raise ValueError('"output" is missing')
    parts = [part for item in pop_objects(body, "output") for part in read_output(item)]
    reply = Reply(Message("assistant", parts))
    read_outcome(body, reply)
    return reply


def read_outcome(body: Json, reply: Reply) -> None:
    """Set the stop reason, metadata and usage of `reply`, whose parts are already decoded."""
    if body.get("error") or body.get("status") == "failed":
        raise create_typed_error({"error": body.get("error") or "The response failed"})
    parts = reply.message.parts
    reply.stop = _read_stop(body, parts)
    reply.model, reply.id = pop_identifier(body, "model"), pop_identifier(body, "id")
    reply.extra = body
    if has_token_counts(usage := body.get("usage"), "input_tokens", "output_tokens"):
        # Opening a page is also a call of the search tool, but only a search is billed.
        searches = sum(
            (part.extra.get("action") or {}).get("type", "search") == "search"
            for part in parts
            if isinstance(part, ServerCall)
            and part.extra
            and part.extra["type"] == "web_search_call"
        )
        reply.usage = Usage(
            get_count(usage, "input_tokens"),
            get_count(usage, "output_tokens"),
            get_count(usage, "input_tokens_details", "cached_tokens"),
            get_count(usage, "input_tokens_details", "cache_write_tokens"),
            get_count(usage, "output_tokens_details", "reasoning_tokens"),
            get_count(body, "tool_usage", "web_search", "num_requests") or searches,
            cache_write_12h_tokens=get_count(
                usage, "input_tokens_details", "cache_write_tokens_details", "ttl_12h_tokens"
            ),
        )


def _read_stop(body: Json, parts: list[Part]) -> Stop:
    status, details = body.get("status") or "completed", body.get("incomplete_details") or {}
    if status == "incomplete" or details.get("reason"):
        return "refusal" if details.get("reason") == "content_filter" else "length"
    if status != "completed":
        return "invalid"
    for part in parts:
        if isinstance(part, Text) and part.extra and part.extra.get("type") == "refusal":
            return "refusal"
        if isinstance(part, Call) and part.extra and part.extra.get("status") == "incomplete":
            return "length"
    return "end"
