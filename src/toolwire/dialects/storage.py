"""Lossless, versioned JSON for a history."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from toolwire._util import json as json_util
from toolwire.conversation import Message
from toolwire.errors import UsageError

_FORMAT = "toolwire-messages"
_VERSION = 1
_SURROGATE = re.compile("[\ud800-\udfff]")


def dump_messages(messages: Iterable[Message]) -> str:
    """Serialize a history, with its origins, signatures, outcomes and pending calls.

    Args:
        messages: `Message` objects, such as `result.messages`.

    Returns:
        Versioned JSON text for `load_messages`.

    Raises:
        UsageError: An item is not a `Message`, or an `extra` field has no JSON representation.
    """
    if isinstance(messages, str | bytes | Mapping) or not isinstance(messages, Iterable):
        raise UsageError(
            "messages must be a list of Message objects, such as result.messages, "
            f"not {type(messages).__name__}."
        )
    encoded = []
    for index, message in enumerate(messages):
        if not isinstance(message, Message):
            raise UsageError(f"messages[{index}] must be a Message, not {type(message).__name__}.")
        try:
            encoded.append(json_util.encode_raw(_convert_value(message)))
        except (TypeError, ValueError, RecursionError) as error:
            raise UsageError(f"messages[{index}] cannot be encoded as JSON: {error}.") from error
    document = {"format": _FORMAT, "version": _VERSION, "messages": encoded}
    return json_util.encode_json(document).decode()


def load_messages(text: str | bytes) -> list[Message]:
    """Deserialize a history that `dump_messages` wrote.

    Args:
        text: The JSON text.

    Returns:
        The messages, which can be passed as `history`.

    Raises:
        UsageError: `text` is not the output of `dump_messages`, or has a newer format version.
    """
    if not isinstance(text, str | bytes | bytearray):
        raise UsageError(f"text must be str or bytes, not {type(text).__name__}.")
    try:
        # Unlike msgspec, the standard parser accepts an escaped lone surrogate.
        document = json.loads(text, parse_float=json_util.parse_float_or_raw)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"text is not valid JSON: {error}.") from error
    if not isinstance(document, dict) or document.get("format") != _FORMAT:
        raise UsageError(
            f'text is not the output of dump_messages: "format" is not "{_FORMAT}". '
            "Pass a list of provider messages directly as history."
        )
    version = document.get("version")
    if type(version) is not int or version < 1:
        raise UsageError('"version" in text must be a positive integer.')
    if version > _VERSION:
        raise UsageError(
            f"text has format version {version}, but this release reads up to version {_VERSION}. "
            "Upgrade Toolwire."
        )
    try:
        return msgspec.convert(document.get("messages"), list[Message])
    except ValueError as error:
        raise UsageError(f'"messages" in text is invalid: {error}.') from error


def _convert_value(value: Any) -> Any:
    """Pre-encode the values that msgspec would reject or that would load as another type."""
    if isinstance(value, str):
        is_encodable = value.isascii() or not _SURROGATE.search(value)
        return value if is_encodable else msgspec.Raw(json.dumps(value))
    if isinstance(value, float):
        if not math.isfinite(value):
            raise ValueError(f"{value} is not a finite number")
        return msgspec.Raw(repr(float(value)))
    if isinstance(value, msgspec.Struct):
        fields = {name: _convert_value(getattr(value, name)) for name in value.__struct_fields__}
        return type(value)(**fields)
    if isinstance(value, dict):
        return {key: _convert_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple) and value:
        return list(map(_convert_value, value))
    return value
