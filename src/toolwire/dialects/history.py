"""Import and export of histories in the formats of the providers' SDKs."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from itertools import groupby
from operator import itemgetter
from typing import Any

import msgspec

from toolwire._util import json as json_util
from toolwire.conversation import Dialect, Json, Message, Origin
from toolwire.dialects import get_codec
from toolwire.dialects.fields import DECODE_ERRORS, describe_decode_error
from toolwire.dialects.losses import Loss, Losses
from toolwire.dialects.profile import Profile
from toolwire.dialects.provenance import record_origin, restore_origin
from toolwire.dialects.turns import join_turns
from toolwire.errors import UsageError

_RESPONSES_PARTS = ("input_text", "input_image", "input_file", "output_text")
_MESSAGES_PARTS = ("tool_use", "tool_result", "server_tool_use", "redacted_thinking", "document")
_CHAT_PARTS = ("input_audio", "file", "refusal")


def import_history(items: Iterable[Any]) -> list[Message]:
    """Return `decode_history(items)`, with signed reasoning restricted to its provider."""
    return list(map(restore_origin, decode_history(items)))


def decode_history(items: Iterable[Any]) -> list[Message]:
    """Convert a history in any supported format to messages.

    Args:
        items: Any mix of `Message` objects, dicts in any dialect and official SDK objects.

    Returns:
        The messages, with consecutive tool messages merged.

    Raises:
        UsageError: `items` is not a list of valid messages.
    """
    if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable):
        raise UsageError("history must be a list of messages.")
    decoded: list[tuple[bool, list[Message]]] = []
    try:
        for item in items:
            if isinstance(item, Message):
                decoded.append((False, [item]))
            else:
                source = _copy_as_dict(item)
                dialect = _detect_dialect(source)
                decoded.append((dialect == "responses", _decode_item(source, dialect)))
        messages: list[Message] = []
        for are_items, run in groupby(decoded, itemgetter(0)):
            turns = [message for _, group in run for message in group]
            messages += _join_items(turns) if are_items else turns
    except DECODE_ERRORS as error:
        raise UsageError(
            f"history[{len(decoded)}] is not a message: {describe_decode_error(error)}."
        ) from error
    return join_turns(messages, "tool")


def _dump_object(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True, exclude_unset=True, warnings=False)
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"it contains a {type(value).__name__}")


_encode = msgspec.json.Encoder(enc_hook=_dump_object, decimal_format="number").encode


def _copy_as_dict(item: Any) -> Json:
    """Return `item` as a new dict, because decoding mutates its input."""
    source = json_util.decode_json(_encode(item))
    if not isinstance(source, dict):
        raise TypeError(f"it is a {type(item).__name__}")
    content = source.get("content")
    blocks = content if isinstance(content, list) and "tool_calls" not in source else ()
    # Messages rejects the additional keys of a complete reply or a stored turn.
    if "stop_reason" in source or any(block.get("type") in _MESSAGES_PARTS for block in blocks):
        return {"role": source.get("role"), "content": source.get("content")}
    return source


def _detect_dialect(source: Json) -> Dialect | None:
    """Return the dialect of `source`, or None if it is a serialized `Message`."""
    if "parts" in source:
        return None
    content = source.get("content")
    blocks = content if isinstance(content, list) else []
    kinds = [block.get("type") for block in blocks]
    if "type" in source or "phase" in source or any(kind in _RESPONSES_PARTS for kind in kinds):
        return "responses"
    if not blocks or len(source) > 2 or source.get("role") in ("tool", "developer"):
        return "chat"
    return _detect_block_dialect(blocks, kinds)


def _detect_block_dialect(blocks: list[Json], kinds: list[Any]) -> Dialect:
    """Distinguish Chat from Messages by the content `blocks`, whose types are `kinds`."""
    if all(kind == "text" for kind in kinds):
        has_messages_fields = any(
            "cache_control" in block or "citations" in block for block in blocks
        )
        return "messages" if has_messages_fields else "chat"
    is_mistral = any(isinstance(block.get("thinking"), list) for block in blocks)
    has_chat_parts = any(kind in _CHAT_PARTS or str(kind).endswith("_url") for kind in kinds)
    return "chat" if has_chat_parts or is_mistral else "messages"


def _decode_item(source: Json, dialect: Dialect | None) -> list[Message]:
    if dialect is None:
        return [msgspec.convert(source, Message)]
    if dialect == "chat":
        from toolwire.dialects.chat.decoder import read_message

        return [read_message(source)]
    if dialect == "responses":
        from toolwire.dialects.responses.decoder import read_input

        return [read_input(source)]
    from toolwire.dialects.messages.decoder import read_turn

    return read_turn(source)


def _join_items(items: list[Message]) -> list[Message]:
    from toolwire.dialects.responses.decoder import join_items

    return join_items(items)


def export_history(
    messages: Iterable[Message], dialect: Dialect, losses: list[Loss] | None = None
) -> list[Json]:
    """Convert `messages` to the format of a dialect's official SDK.

    Args:
        messages: The history to convert.
        dialect: The target dialect. Reasoning is included if it originated in this dialect.
        losses: A list that receives each loss of the export that it does not contain yet.

    Returns:
        The history as plain dicts.

    Raises:
        UsageError: The history cannot be represented in `dialect`.
    """
    messages, dropped = list(messages), Losses()
    encoded = export_history_json(messages, dialect, dropped)
    exported: list[Json] = json_util.decode_plain_json(encoded)
    for message in messages:
        if message.origin and message.origin.dialect == dialect and record_origin(message):
            dropped.add_loss("origin", "the provider of signed reasoning was dropped")
        if message.from_loop:
            dropped.add_loss("from_loop", "a message from the loop became a user message")
    if losses is not None:
        if exported != json.loads(encoded):
            dropped.add_loss("number", "a number that a float would round became a string")
        labeled = [Loss(loss.name, f"export to {dialect}: {loss.detail}") for loss in dropped]
        losses += [loss for loss in labeled if loss not in losses]
    return exported


def export_history_json(
    messages: Iterable[Message], dialect: Dialect, losses: Losses | None = None
) -> bytes:
    """Return the result of `export_history` as JSON, preserving the text of numbers."""
    client = get_codec(dialect).Client(Profile("export"), "the model")
    if losses is not None:
        client.losses = losses
    portable_messages = [
        msgspec.structs.replace(x, origin=Origin(x.origin.dialect)) if x.origin else x
        for x in messages
    ]
    try:
        client.append_messages(portable_messages)
        return json_util.encode_json(client.get_encoded_history())
    except UsageError:
        raise
    except DECODE_ERRORS as error:
        raise UsageError(
            f"The history cannot be encoded: {describe_decode_error(error)}."
        ) from error
