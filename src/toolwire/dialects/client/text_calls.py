"""Detection and recovery of tool calls that the server returned as unparsed text."""

from __future__ import annotations

import os
import re
from collections.abc import Collection
from typing import Any

from msgspec.structs import replace

from toolwire._util import json as json_util
from toolwire.conversation import Call, Message, Reasoning, Reply, Text

_MARKER = re.compile(
    r"<\|?(?:\w+:|start_)?(?:tool_?calls?|tool_use|function_calls?)(?:_[a-z_]+)?\|?>|<function="
    r"|<invoke name=|\[TOOL_CALLS\]|<\|python_tag\|>|<｜tool▁calls?▁begin｜>|<｜DSML｜"
    r"|to=functions\.|^functools(?=\[)",
    re.IGNORECASE,
)
_CALL_WRAPPER = re.compile(r"^(?:```\w*|\[TOOL_CALLS\]|<\|python_tag\|>|functools)|```$")
_CALL_SEPARATOR = re.compile(r"</?tool_?calls?>|(?<=\})(?:;\s*|\n+)(?=\{)", re.IGNORECASE)
# Python call syntax, or a name followed by an object, as Gemini and Mistral write it.
_NAMED_CALL = re.compile(
    r"(?:\[|print\()?(?:\w+[.:]){0,2}([\w-]+)(?:\((?:\w+ ?=.*)?\)[\])]?|(?:\[ARGS\])?\{.*\})",
    re.DOTALL,
)
_NAME_KEYS = ("name", "tool", "tool_name", "action")
_ARGUMENT_KEYS = ("arguments", "parameters", "input", "args", "action_input")


def has_text_call(message: Message, tool_names: Collection[str]) -> bool:
    """Return whether the text of `message`, or its reasoning if it has no text, ends in a call."""
    reasoning_texts = (part.text for part in message.parts if isinstance(part, Reasoning))
    return contains_text_call(message.text.strip() or "".join(reasoning_texts), tool_names)


def contains_text_call(text: str, tool_names: Collection[str]) -> bool:
    """Return whether `text` is or ends in a call. Calls quoted in prose or code are ignored."""
    # Any other kind of code fence contains code that the user requested.
    match = _NAMED_CALL.fullmatch(text.strip().removeprefix("```tool_code").strip("\n`"))
    if match and match[1] in tool_names and not text.lstrip().startswith(f"`{match[1]}"):
        return True
    if "<" not in text and "{" not in text and "to=" not in text:
        return False
    if _read_calls(text, tool_names) or _read_calls(text.rstrip().rpartition("\n")[2], tool_names):
        return True
    marker = _MARKER.search(text)
    if marker is None:
        return False
    before = text[: marker.start()]
    if before.count("`") % 2:
        return False
    rest = text[marker.end() :].strip()
    unclosed = rest.startswith(("{", "[")) and "</" not in rest
    return not before.strip() or unclosed or text.rstrip().endswith((">", "}", "]"))


def recover_text_calls(reply: Reply, tool_names: Collection[str]) -> Reply:
    """Convert a complete reply whose text consists only of calls into `Call` parts."""
    calls = _read_calls(reply.message.text, tool_names) if reply.stop == "end" else []
    if not calls:
        return reply
    parts = [part for part in reply.message.parts if not isinstance(part, Text)]
    parts += [Call(f"call_{os.urandom(8).hex()}", *call) for call in calls]
    return replace(reply, message=replace(reply.message, parts=[*parts]), stop="calls")


def _read_calls(text: str, tool_names: Collection[str]) -> list[tuple[str, str]]:
    """Return each call's name and arguments, if `text` contains only calls to known tools."""
    calls = []
    for fragment in filter(
        None, map(str.strip, _CALL_SEPARATOR.split(_CALL_WRAPPER.sub("", text.strip())))
    ):
        try:
            decoded: Any = json_util.decode_json(fragment)
        except (ValueError, RecursionError):
            return []
        if isinstance(decoded, dict):
            decoded = decoded.get("tool_calls") or [decoded]
        for item in decoded if isinstance(decoded, list) else [decoded]:
            if (call := _read_call(item)) is None or call[0] not in tool_names:
                return []
            calls.append(call)
    return calls


def _read_call(item: Any) -> tuple[str, str] | None:
    if isinstance(item, dict) and isinstance(item.get("function"), dict):
        item = item["function"]
    if not isinstance(item, dict) or "description" in item:  # A definition is not a call.
        return None
    name = next((item[key] for key in _NAME_KEYS if key in item), None)
    arguments = next((item[key] for key in _ARGUMENT_KEYS if key in item), None)
    if arguments is None:
        return None
    raw = arguments if isinstance(arguments, str) else json_util.encode_json(arguments).decode()
    return str(name).removeprefix("functions."), raw
