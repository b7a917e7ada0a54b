"""Formats messages as the JSON of a wire dialect."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate, takewhile

import msgspec

from toolwire._util import json as json_util
from toolwire.conversation import Call, CallResult, Dialect, Message, Part
from toolwire.dialects.history import export_history_json
from toolwire.errors import UsageError

WIRE_DIALECTS: tuple[Dialect, ...] = ("chat", "messages")

_LINE_BREAKS = bytes.maketrans(b"\r\n", b"  ")
_BASE64 = re.compile(r'(;base64,|"data": ?")([A-Za-z0-9+/=]{200,})')
_BRACKET = re.compile(r"[\[\]{}]")
_MAX_DEPTH = 64


class _WireItem(msgspec.Struct):
    role: str


class FragmentPool:
    """The distinct fragments of JSON on a page. The ID of a fragment is its index."""

    def __init__(self) -> None:
        self._ids: dict[bytes, int] = {}

    def add_json(self, data: bytes | msgspec.Raw) -> int:
        """Return the ID of the fragment `data`, which is added if it is new."""
        return self._ids.setdefault(bytes(data), len(self._ids))

    def format_lines(self) -> str:
        """Return the fragments, one per line, with base64 data truncated."""
        # In JSON, a literal line break can only be whitespace.
        text = b"\n".join(each.translate(_LINE_BREAKS) for each in self._ids).decode()
        return _BASE64.sub(_truncate_base64, text)


def encode_wire_messages(
    messages: Sequence[Message], dialect: Dialect, pool: FragmentPool
) -> Iterator[list[int] | str]:
    """Yield the fragment IDs of each message, or an explanation if it has no JSON of its own."""
    if dialect == "messages":
        system_messages = list(takewhile(lambda message: message.role == "system", messages))
        for message in system_messages:
            yield [pool.add_json(b'"system":' + json_util.encode_json(message.text))]
        messages = messages[len(system_messages) :]
    # Encoding each message gives its item count; only the full list gives the final IDs.
    roles_by_message = [_get_item_roles(message, dialect) for message in messages]
    encodable = [
        message
        for message, roles in zip(messages, roles_by_message, strict=True)
        if isinstance(roles, list)
    ]
    items = iter(
        msgspec.json.decode(export_history_json(encodable, dialect), type=list[msgspec.Raw])
    )
    role = None
    for roles in roles_by_message:
        if isinstance(roles, str):
            yield roles
        elif not roles:
            yield "Left out: it holds nothing that this format can carry."
        elif dialect == "messages" and roles[0] == role:
            yield "Part of the turn above, since turns must alternate in this format."
        else:
            role = roles[-1]
            yield [pool.add_json(next(items)) for _ in roles]


def format_json(value: object) -> str:
    """Encode `value` as indented JSON."""
    return indent_json(json_util.encode_json(value).decode())


def indent_json(text: str, indent: int = 2) -> str:
    """Indent the JSON `text`, preserving every digit. Return invalid JSON unchanged."""
    # Indentation grows with the square of the depth.
    depths = accumulate(1 if bracket in "[{" else -1 for bracket in _BRACKET.findall(text))
    try:
        if max(depths, default=0) <= _MAX_DEPTH:
            return msgspec.json.format(text, indent=indent)
    except (ValueError, RecursionError):
        pass
    return text


def _get_item_roles(message: Message, dialect: Dialect) -> list[str] | str:
    """Return the role of each item that `message` encodes to, or the encoding error."""
    # Encoding is slow, and the items of the usual messages follow from their parts.
    if message.parts and not message.extra:
        if message.role == "assistant" and all(type(part) is Call for part in message.parts):
            return ["assistant"]
        if message.role == "tool" and all(map(_is_text_result, message.parts)):
            return ["tool"] * len(message.parts) if dialect == "chat" else ["user"]
    try:
        items = msgspec.json.decode(export_history_json([message], dialect), type=list[_WireItem])
    except (UsageError, RecursionError) as error:
        return str(error)
    return [item.role for item in items]


def _is_text_result(part: Part) -> bool:
    return type(part) is CallResult and isinstance(part.content, str)


def _truncate_base64(match: re.Match[str]) -> str:
    return f"{match[1]}{match[2][:24]}… ({len(match[2]):,} characters)"
