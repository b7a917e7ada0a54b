"""Finds and repairs the violations for which a provider would reject a message list."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import pairwise, takewhile
from typing import Any

from toolwire._util import json as json_util
from toolwire.conversation import Dialect, Json
from toolwire.dialects import get_codec
from toolwire.dialects.history import decode_history
from toolwire.dialects.model_checks import find_model_violations
from toolwire.dialects.profile import Profile
from toolwire.dialects.rules import find_violations
from toolwire.errors import UsageError
from toolwire.lab.lint.findings import Finding, Report, filter_ignored
from toolwire.run.history import repair_history

_DIALECT_MARKERS: dict[Dialect, str] = {
    "messages": "tool_use tool_result thinking redacted_thinking server_tool_use input_schema",
    "chat": "tool tool_calls tool_call_id image_url function",
    "responses": "function_call function_call_output input_text output_text",
}
_DIALECT_BY_MARKER = {
    marker: dialect for dialect, markers in _DIALECT_MARKERS.items() for marker in markers.split()
}


def contains_messages(document: Any) -> bool:
    """Return whether `document` is a message, a message list or a request."""
    if isinstance(document, list):
        return any(
            isinstance(item, dict) and item.keys() & {"role", "call_id"} for item in document
        )
    keys = document.keys() if isinstance(document, dict) else set()
    return "role" in keys or (bool(keys & {"messages", "input"}) and "name" not in keys)


def lint_messages(
    document: Any, *, dialect: Dialect | None = None, ignore: Iterable[str] = ()
) -> Report:
    """Check a message list or a request against a provider's rules.

    Args:
        document: The decoded JSON of a message list or a request.
        dialect: The wire format. By default it is detected from `document`.
        ignore: Rule codes to omit.

    Returns:
        A report with one finding per violation.

    Raises:
        UsageError: The format or a code in `ignore` is unknown.
    """
    body, dialect = _normalize_request(document, dialect)
    findings = [
        Finding(violation.code, violation.path or "request", violation.message)
        for violation in find_violations(dialect, body) + find_model_violations(dialect, body)
    ]
    note = f"Judged by {_get_provider_name(dialect)}'s rules for the {dialect} dialect."
    return Report(filter_ignored(findings, ignore), notes=[note])


def repair_messages(document: Any, *, dialect: Dialect | None = None) -> Any:
    """Re-encode each turn that violates a rule. `document` is not modified.

    Args:
        document: The decoded JSON of a message list or a request.
        dialect: The wire format. By default it is detected from `document`.

    Returns:
        The repaired list or request. A list becomes a request if its system message has to move to
            the `system` field.

    Raises:
        UsageError: The format is unknown, or a turn cannot be decoded.
    """
    body, dialect = _normalize_request(document, dialect)
    key = _get_list_key(dialect)
    if not find_violations(dialect, body):
        return document
    items = body.get(key)
    if not (isinstance(items, list) and all(isinstance(item, dict) for item in items)):
        raise UsageError(f"There is no list of {key} to repair.")
    if dialect == "messages":
        body, items = _hoist_system_messages(body, items)
    items = items if dialect == "responses" else _reorder_results(items)
    paths = [
        violation.path.split(".") for violation in find_violations(dialect, body | {key: items})
    ]
    invalid_indexes = {int(path[1]) for path in paths if path[0] == key and len(path) > 1}
    repaired: list[Any] = []
    for start, end in _find_turn_ranges(items, dialect):
        turn = items[start:end]
        try:
            repaired += (
                turn
                if invalid_indexes.isdisjoint(range(start, end))
                else _reencode_turn(turn, dialect)
            )
        except UsageError as error:
            raise UsageError(f"The turn at {key}.{start} cannot be repaired: {error}") from error
    is_request = "system" in body or (isinstance(document, dict) and "role" not in document)
    return body | {key: repaired} if is_request else repaired


def _get_provider_name(dialect: Dialect) -> str:
    return "Anthropic" if dialect == "messages" else "OpenAI"


def _get_list_key(dialect: Dialect) -> str:
    return "input" if dialect == "responses" else "messages"


def _normalize_request(document: Any, dialect: Dialect | None) -> tuple[Json, Dialect]:
    if isinstance(document, dict) and "role" not in document:
        if "input" in document and "messages" not in document:
            return document, dialect or "responses"
        is_claude = "system" in document or str(document.get("model")).startswith("claude")
        is_claude = is_claude and not document.keys() & {"max_completion_tokens", "stream_options"}
        detected = _detect_dialects([document.get("messages"), document.get("tools")])
        return document, dialect or next(detected, "messages" if is_claude else "chat")
    items = document if isinstance(document, list) else [document]
    if any(isinstance(item, dict) and "parts" in item for item in items):
        raise UsageError("The messages are not in the Chat, Messages or Responses format.")
    dialect = dialect or next(_detect_dialects([items]), "chat")
    return {_get_list_key(dialect): items}, dialect


def _detect_dialects(lists: list[Any]) -> Iterator[Dialect]:
    """Yield the dialect of each role, field and block that is unique to one dialect."""
    for item in (item for entry in lists if isinstance(entry, list) for item in entry):
        if isinstance(item, dict):
            # Mistral's Chat has thinking blocks too, which hold a list.
            blocks = [
                b for b in _get_objects(item, "content") if type(b.get("thinking")) is not list
            ]
            fields = item.keys() & {"tool_calls", "tool_call_id", "input_schema"}
            markers = [*(entry.get("type") for entry in (*blocks, item)), item.get("role"), *fields]
            yield from (
                _DIALECT_BY_MARKER[marker]
                for marker in map(str, markers)
                if marker in _DIALECT_BY_MARKER
            )


def _get_objects(message: Json, key: str) -> list[Json]:
    value = message.get(key)
    return (
        value if isinstance(value, list) and all(isinstance(entry, dict) for entry in value) else []
    )


def _hoist_system_messages(body: Json, messages: list[Json]) -> tuple[Json, list[Json]]:
    """Move leading system messages to the `system` field, as the Messages dialect requires."""
    system_messages = list(takewhile(lambda message: message.get("role") == "system", messages))
    blocks: list[Any] = []
    for content in filter(
        None, [body.get("system"), *(entry.get("content") for entry in system_messages)]
    ):
        blocks += content if isinstance(content, list) else [{"type": "text", "text": content}]
    return body | {"system": blocks} if system_messages else body, messages[len(system_messages) :]


def _reorder_results(messages: list[Json]) -> list[Json]:
    """Move each result after its call, with the correct role and text content."""
    turns: list[list[Json]] = [[]]
    turns_by_call_id: dict[str, list[Json]] = {}
    for message in messages:
        role, blocks = message.get("role"), _get_objects(message, "content")
        results = [block for block in blocks if block.get("type") == "tool_result"]
        other_blocks = [block for block in blocks if block.get("type") != "tool_result"]
        for block in results:
            _append_user_block(
                turns_by_call_id.pop(str(block.get("tool_use_id")), turns[-1]),
                _stringify_result(block),
            )
        if role == "assistant" and (other_blocks or not results):
            turns.append([message | {"content": other_blocks} if results else message])
            calls = (*other_blocks, *_get_objects(message, "tool_calls"))
            turns_by_call_id |= {str(call["id"]): turns[-1] for call in calls if "id" in call}
        elif results:
            for block in other_blocks:
                _append_user_block(turns[-1], block)
        elif role == "tool":
            turns_by_call_id.pop(str(message.get("tool_call_id")), turns[-1]).append(
                _stringify_result(message)
            )
        else:
            turns[-1].append(message)
    return [message for turn in turns for message in turn]


def _append_user_block(turn: list[Json], block: Json) -> None:
    last = turn[-1] if turn else {}
    if last.get("role") == "user" and isinstance(last.get("content"), list):
        turn[-1] = last | {"content": [*last["content"], block]}
    else:
        turn.append({"role": "user", "content": [block]})


def _stringify_result(result: Json) -> Json:
    """Encode non-text result content, such as a number or a list of rows, as JSON text."""
    content, blocks = result.get("content", ""), _get_objects(result, "content")
    if isinstance(content, str) or (blocks and all("type" in block for block in blocks)):
        return result
    return result | {"content": json_util.encode_json(content).decode()}


def _find_turn_ranges(items: list[Any], dialect: Dialect) -> Iterable[tuple[int, int]]:
    """Split at assistant turns. Responses is not split, since its results may be anywhere."""
    is_assistant = [isinstance(item, dict) and item.get("role") == "assistant" for item in items]
    starts = [
        index
        for index in range(1, len(items))
        if is_assistant[index] and not is_assistant[index - 1]
    ]
    return pairwise([0, *(() if dialect == "responses" else starts), len(items)])


def _reencode_turn(items: list[Any], dialect: Dialect) -> list[Any]:
    # `export_history` converts high-precision numbers to strings, so use the codec directly.
    encoder = get_codec(dialect).Client(Profile(_get_provider_name(dialect).lower()), "the model")
    encoder.append_messages(repair_history(decode_history(items)))
    encoded: list[Any] = json_util.decode_json(json_util.encode_json(encoder.get_encoded_history()))
    return encoded
