"""Normalization of tool call IDs, names and arguments."""

from __future__ import annotations

import re
from collections.abc import Container, Iterable
from typing import Any

from toolwire._util import json as json_util
from toolwire.conversation import Call, Dialect, Part

ID_PATTERNS: dict[Dialect, re.Pattern[str]] = {
    "chat": re.compile(r"[!-~]{1,40}"),
    "messages": re.compile(r"[a-zA-Z0-9_-]+"),
    "responses": re.compile(r"[!-~]{1,64}"),
}
_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")


def compute_digest(text: str) -> str:
    """Return the SHA-256 digest of `text` in hexadecimal."""
    from hashlib import sha256

    return sha256(text.encode(errors="replace")).hexdigest()


def generate_call_id(seed: str, used_ids: Container[str], pattern: str = ".+") -> str:
    """Return an unused ID. It is deterministic in `seed`, so a history always encodes the same."""
    while True:
        seed = compute_digest(seed)
        call_id = f"call_{seed[:24]}"
        if not re.fullmatch(pattern, call_id):
            call_id = seed[:9]
        if call_id not in used_ids:
            return call_id


class ToolNameAliases:
    """Aliases for the tool names that providers reject."""

    def __init__(self, names: list[str]) -> None:
        self.aliases = {name: name for name in names if _NAME.fullmatch(name)}
        self.originals = dict(self.aliases)

    def get_alias(self, name: str) -> str:
        """Return a valid, unique alias for `name`, creating it on first use."""
        if name not in self.aliases:
            alias = re.sub(r"[^a-zA-Z0-9_-]", "_", name)
            while alias in self.originals or not _NAME.fullmatch(alias):
                alias = f"{alias[:55]}_{compute_digest(name + alias)[:8]}"
            self.aliases[name], self.originals[alias] = alias, name
        return self.aliases[name]


def rename_keys(arguments: str, names: dict[str, str]) -> str:
    """Rename the top-level keys of the JSON object `arguments`. Other text is unchanged."""
    if not json_util.is_json_object(arguments):
        return arguments
    decoded = json_util.decode_json(arguments)
    return json_util.encode_json(
        {names.get(key, key): value for key, value in decoded.items()}
    ).decode()


def read_arguments(value: Any) -> str:
    """Return JSON text for an object, text, double-encoded text or None. Invalid JSON is kept."""
    if type(value) is not str:
        return "{}" if value is None or value == [] else json_util.encode_json(value).decode()
    text = value.lstrip()
    if text.startswith("{"):
        return text
    if text.rstrip() in ("", "null", '""', "[]"):
        return "{}"
    if text.startswith('"'):
        try:
            inner: str = json_util.decode_json(text)
        except ValueError:
            return text
        if json_util.is_json_object(inner):
            return inner
    return text


def join_arguments(fragments: list[str], sent: str) -> str:
    """Concatenate argument fragments, repairing cumulative, duplicated and trailing "{}" ones.

    The result always starts with `sent`, the text that has already been emitted.
    """
    joined = "".join(fragments)
    if len(fragments) > 1 and not json_util.is_json_object(joined):
        before, last = joined.removesuffix(fragments[-1]), fragments[-1]
        if json_util.is_json_object(before) and (
            last == "{}" or json_util.canonicalize_json(before) == json_util.canonicalize_json(last)
        ):
            return before
        is_cumulative = last.startswith(sent) and last.startswith((fragments[-2], before))
        if is_cumulative and json_util.is_json_object(last):
            return last
    return joined


def deduplicate_arguments(arguments: str) -> str:
    """Apply `join_arguments` to a non-streaming call whose fragments a proxy concatenated."""
    if arguments.count("}{") != 1 or json_util.is_json_object(arguments):
        return arguments
    split_index = arguments.index("}{") + 1
    first, second = arguments[:split_index], arguments[split_index:]
    return second if first == "{}" else join_arguments([first, second], first)


def wrap_invalid_arguments(arguments: str) -> str:
    """Wrap invalid `arguments` in a JSON object, so that the model still sees its output."""
    return (
        json_util.encode_json({"INVALID_JSON": arguments}).decode() if arguments.strip() else "{}"
    )


def has_invalid_call(parts: Iterable[Part]) -> bool:
    """Return whether any call in `parts` has arguments that are not a JSON object."""
    return any(
        isinstance(part, Call) and not json_util.is_json_object(part.arguments) for part in parts
    )
