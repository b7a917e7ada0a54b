"""Decoding of Chat messages and non-streaming replies."""

from __future__ import annotations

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
    Stop,
    Text,
    Usage,
)
from toolwire.dialects.calls import deduplicate_arguments, read_arguments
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
from toolwire.dialects.stop_reasons import parse_stop_reason

ORIGIN = Origin("chat")
REASONING_TEXT_FIELDS = ("reasoning_content", "reasoning")
REASONING_STATE_FIELDS = (
    "reasoning_details",
    "extra_content",
    "thought_signature",
    "thinking_blocks",
)
THINK_START, THINK_END = "<think>", "</think>"


def read_message(source: Json) -> Message:
    """Decode one message of a history."""
    role = pop_field(source, "role", str)
    if role == "assistant":
        details = source.get("reasoning_details")
        states = [
            state
            for detail in (details if isinstance(details, list) else ())
            for state in opaque_state.unpack_states(detail.get("data"))
        ]
        return opaque_state.restore_message(read_assistant(source, parse_think_tags=False), states)
    content = source.pop("content", None)
    if role == "tool":
        call_id = pop_field(source, "tool_call_id", str)
        body = content if type(content) is str else _read_content(content)
        return Message(
            "tool", [CallResult(call_id, body, extra=drop_empty_fields(source) or None)], ORIGIN
        )
    if role == "developer":
        source["role"] = role
    elif role not in ("system", "user"):
        raise ValueError(f'"role" must be system, developer, user, assistant or tool, not {role!r}')
    if content is None:
        raise ValueError('"content" is missing')
    parts: list[Part] = [*_read_content(content)]
    return Message(
        "user" if role == "user" else "system", parts, ORIGIN, drop_empty_fields(source) or None
    )


def _read_content(content: Any) -> list[Text | Image | File | Opaque]:
    if type(content) is str:
        return [Text(content)]
    parts = validate_content_parts(content)
    return preserve_list_form([_read_part(part) for part in parts], "text")


def _read_part(part: Json) -> Text | Image | File | Opaque:
    kind = pop_field(part, "type", str)
    if kind == "text":
        return Text(pop_field(part, "text", str), extra=drop_empty_fields(part) or None)
    if kind == "image_url":
        image = part.pop(kind, None)
        image = image if isinstance(image, dict) else {"url": image}
        url = pop_field(image, "url", str)
        return Image(
            *parse_media_url(url), extra=drop_empty_fields({**part, kind: image or None}) or None
        )
    if kind == "file" and "file_data" in part.get(kind, ()):
        file = pop_field(part, kind, dict)
        data, name = pop_field(file, "file_data", str), pop_field(file, "filename", str, "")
        if not data.startswith(("data:", "http:", "https:")):
            data = f"data:application/pdf;base64,{data}"
        return File(
            *parse_media_url(data), name, drop_empty_fields({**part, kind: file or None}) or None
        )
    return Opaque({"type": kind, **part})


def read_assistant(source: Json, parse_think_tags: bool) -> Message:
    """Decode an assistant message. `parse_think_tags` makes a leading <think> block reasoning."""
    parts: list[Part] = []
    content = source.pop("content", None)
    if source and (reasoning := pop_reasoning(source)):
        parts.append(reasoning)
    if type(content) is not str:
        parts += read_content_list(content)
    elif parse_think_tags and content.lstrip().startswith(THINK_START):
        reasoning_text, _, rest = content.lstrip().removeprefix(THINK_START).partition(THINK_END)
        parts.append(Reasoning(reasoning_text, {"fields": [THINK_START]}))
        parts += [Text(rest.lstrip())] if rest.strip() else []
    elif content:
        parts.append(Text(content))
    if refusal := pop_refusal(source):
        parts.append(refusal)
    parts += map(_read_call, pop_calls(source))
    return Message("assistant", parts, ORIGIN, drop_empty_fields(source) or None)


def pop_reasoning(source: Json) -> Reasoning | None:
    """Pop the reasoning. `extra["fields"]` names its source fields, for encoding it again."""
    fields = [name for name in REASONING_TEXT_FIELDS if type(source.get(name)) is str]
    state = {name: source.pop(name) for name in REASONING_STATE_FIELDS if source.get(name)}
    if not fields and not state:
        return None
    texts = [source.pop(name) for name in fields]
    return Reasoning(max(texts, key=len, default=""), {"fields": fields, **state})


def pop_refusal(source: Json) -> Text | None:
    """Pop the `refusal` field as a text part."""
    if not source.get("refusal"):
        source.pop("refusal", None)
        return None
    return Text(pop_field(source, "refusal", str), extra={"type": "refusal"})


def read_content_list(content: Any) -> list[Part]:
    """Decode assistant content that is a list of parts."""
    parts: list[Part] = []
    for part in validate_content_parts(content):
        if part.get("type") == "thinking":
            reasoning_text = part.get("thinking")
            if not isinstance(reasoning_text, str):
                reasoning_text = "".join(
                    fragment.get("text", "") for fragment in reasoning_text or ()
                )
            signature_fields = {"signature": part["signature"]} if part.get("signature") else {}
            parts.append(Reasoning(reasoning_text, {"fields": ["content"], **signature_fields}))
        elif part.get("type") == "refusal":
            parts += filter(None, [pop_refusal(part)])
        else:
            parts.append(_read_part(part))
    return parts


def pop_calls(source: Json) -> list[Json]:
    """Pop `tool_calls`, or the legacy `function_call`, as a list."""
    if "tool_calls" not in source and "function_call" not in source:
        return []
    if type(single_call := source.get("tool_calls")) is dict:
        source["tool_calls"] = [single_call] if single_call else []
    calls = pop_objects(source, "tool_calls")
    legacy = pop_field(source, "function_call", dict, {})
    return calls or ([{"function": legacy}] if any(legacy.values()) else [])


def get_arguments(function: Json) -> Any:
    """Return the arguments of `function`. Some servers keep Llama's key, `parameters`."""
    return function.get("arguments", function.get("parameters"))


def _read_call(source: Json) -> Call | Opaque:
    source.pop("index", None)
    if source.get("type") == "custom":
        return Opaque(source)
    source.pop("type", None)
    function = pop_field(source, "function", dict)
    arguments = deduplicate_arguments(read_arguments(get_arguments(function)))
    name = pop_identifier(function, "name")
    return Call(pop_identifier(source, "id"), name, arguments, drop_empty_fields(source) or None)


def decode_reply(body: Json, parse_think_tags: bool, has_multiple_choices: bool) -> Reply:
    """Decode a non-streaming reply from the first choice of `body`."""
    choices = pop_objects(body, "choices")
    if not choices:
        raise ValueError("it has no choices")
    choice = choices[0]
    stop = read_finish_reason(choice) or "end"
    source = pop_field(choice, "message", dict, None if stop in ("end", "calls") else {})
    if stop == "calls" and not has_multiple_choices and not source.get("tool_calls"):
        # Some servers put the text in one choice, and each call in another.
        while len(choices) > 1:
            other = choices.pop(1)
            stop = stop if stop not in ("end", "calls") else read_finish_reason(other) or stop
            source["tool_calls"] = pop_calls(source) + pop_calls(
                pop_field(other, "message", dict, {})
            )
    source.pop("role", None)
    if source.get("refusal"):
        stop = "refusal"
    message = read_assistant(source, parse_think_tags)
    model, reply_id = pop_identifier(body, "model"), pop_identifier(body, "id")
    body["choices"] = choices
    attach_citations(message.parts, message.extra, body)
    return Reply(message, stop, read_usage(body.get("usage")), model, reply_id, body)


def read_finish_reason(choice: Json) -> Stop | None:
    """Return the stop reason of `choice`, or raise its error."""
    if choice.get("error"):
        raise create_typed_error(choice)
    stop = parse_stop_reason(choice.get("finish_reason"))
    # OpenRouter reports "tool_calls" for a truncated call, with the real reason in this field.
    native = stop and parse_stop_reason(choice.get("native_finish_reason"))
    if native in ("length", "refusal", "invalid"):
        return native
    return "end" if stop == "pause" else stop


def attach_citations(parts: list[Part], message: Json | None, body: Json) -> None:
    """Attach the reply's citations to the last text in `parts`."""
    annotations = message and message.get("annotations")
    if not annotations and "search_results" not in body and "citations" not in body:
        return
    sources = annotations or body.get("search_results") or body.get("citations")
    citations = []
    for annotation in sources if isinstance(sources, list) else ():
        source = (
            annotation.get("url_citation", annotation)
            if isinstance(annotation, dict)
            else {"url": annotation}
        )
        if isinstance(source, dict) and isinstance(url := source.get("url"), str):
            quote = source.get("content") or source.get("snippet") or ""
            citations.append(
                Citation(url, coerce_string(source.get("title")), coerce_string(quote))
            )
    for index in reversed(range(len(parts))):
        if isinstance(text := parts[index], Text):
            parts[index] = Text(text.text, tuple(citations), text.extra)
            return


def read_usage(usage: Any) -> Usage | None:
    """Decode `usage`. Return None if it has no token counts."""
    if not has_token_counts(usage, "prompt_tokens", "completion_tokens"):
        return None
    prompt, output = get_count(usage, "prompt_tokens"), get_count(usage, "completion_tokens")
    reasoning = get_count(usage, "completion_tokens_details", "reasoning_tokens")
    # xAI and Gemini exclude reasoning from `completion_tokens`, but include it in the total.
    uncounted_tokens = get_count(usage, "total_tokens") - prompt - output
    if uncounted_tokens > 0 and prompt and reasoning in (0, uncounted_tokens):
        output, reasoning = output + uncounted_tokens, uncounted_tokens
    cached = get_count(usage, "prompt_tokens_details", "cached_tokens")
    for name in ("prompt_cache_hit_tokens", "cached_tokens", "num_cached_tokens"):
        if not cached and name in usage:
            cached = get_count(usage, name)
    cache_write_tokens = get_count(usage, "prompt_tokens_details", "cache_write_tokens")
    cache_write_tokens = cache_write_tokens or get_count(
        usage, "cache_creation_input_tokens"
    )  # Claude, through a proxy
    searches = get_count(usage, "server_tool_use_details", "web_search_requests")
    write_12h_tokens = cache_write_tokens and get_count(
        usage, "prompt_tokens_details", "cache_write_tokens_details", "ttl_12h_tokens"
    )
    return Usage(
        prompt, output, cached, cache_write_tokens, reasoning, searches, 0, write_12h_tokens
    )
