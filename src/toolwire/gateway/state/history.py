"""The stored form of a response, and the expansion of a request's references to it."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

import msgspec

from toolwire._util.json import decode_json, encode_json
from toolwire.conversation import Json, Origin
from toolwire.database.connection import Database
from toolwire.errors import BadRequestError, NotFoundError
from toolwire.gateway.connection import MAX_BODY_BYTES
from toolwire.gateway.state import repository
from toolwire.gateway.state.store import compute_alias

_RESPONSE_ID = re.compile(r"resp_[0-9a-f]{24,64}")


class StoredResponse(msgspec.Struct):
    """The data of a response's entry. The field names are a stored format."""

    input: list[Json]
    """The request's own items. References are not expanded, so that no history is duplicated."""
    response: Json
    origin: Origin | None


class History(NamedTuple):
    """A request's complete input, and the origins of its stored output items by ID."""

    items: list[Json]
    origins: dict[str, Origin]


def normalize_input(value: Any) -> list[Json]:
    """Return the `input` field as a list of items."""
    if isinstance(value, str):
        return [{"role": "user", "content": value}]
    if value is None or (isinstance(value, list) and all(type(item) is dict for item in value)):
        return value or []
    raise BadRequestError('Invalid request: "input" must be a string or a list of objects.')


def is_reference(item: Json) -> bool:
    """Return whether `item` refers to a stored item."""
    kind = item.get("type")
    return kind == "item_reference" or (kind is None and item.keys() - {"type"} == {"id"})


def read_response(database: Database, owner: str, response_id: str) -> StoredResponse:
    """Return the response `response_id` of `owner`, or raise `NotFoundError`."""
    is_valid = _RESPONSE_ID.fullmatch(response_id)
    responses = _read_responses(database, owner, [response_id] if is_valid else [])
    if not responses:
        raise _create_not_found_error(f'The response "{response_id[:200]}"', "response_not_found")
    return responses[response_id]


def expand_history(
    database: Database, owner: str, previous_id: str | None, own_items: list[Json]
) -> History:
    """Return the chain that ends at `previous_id` and then `own_items`, with no references."""
    responses = _read_chain(database, owner, previous_id) if previous_id else {}
    items = [
        item for stored in responses.values() for item in stored.input + stored.response["output"]
    ]
    items += own_items
    indexes = [i for i, item in enumerate(items) if is_reference(item) or _lacks_state(item)]
    aliases = {index: compute_alias(owner, "item", items[index].get("id", "")) for index in indexes}
    entry_ids = repository.resolve_aliases(database, list(set(aliases.values())))
    responses |= _read_responses(database, owner, list(set(entry_ids.values()) - set(responses)))
    stored_items, origins = {}, {}
    for stored in responses.values():
        for item in stored.response["output"]:
            stored_items[str(item.get("id"))] = item
            if stored.origin:
                origins[str(item.get("id"))] = stored.origin
    referenced_size = 0
    for index in indexes:
        item_id = str(items[index].get("id"))
        if item_id in stored_items:
            items[index] = stored_items[item_id]
            referenced_size += len(encode_json(items[index]))
            check_history_size(referenced_size)
        elif is_reference(items[index]):
            subject = f'The item_reference "{item_id[:200]}"'
            raise _create_not_found_error(subject, "item_not_found")
    return History(items, origins)


def check_history_size(byte_count: int) -> None:
    """Raise a 413 if an expanded request of `byte_count` bytes exceeds the limit on a body."""
    if byte_count > MAX_BODY_BYTES:
        message = f"With its stored history, the request is over {MAX_BODY_BYTES >> 20} MB."
        raise BadRequestError(message, status=413, code="request_too_large")


def _lacks_state(item: Json) -> bool:
    """Some clients return reasoning by ID and summary, and expect the server to have the rest."""
    return item.get("type") == "reasoning" and not item.get("encrypted_content")


def _read_chain(database: Database, owner: str, response_id: str) -> dict[str, StoredResponse]:
    is_valid = _RESPONSE_ID.fullmatch(response_id)
    chain_ids = repository.list_ancestor_ids(database, response_id) if is_valid else []
    responses = _read_responses(database, owner, chain_ids)
    subject = f'previous_response_id "{response_id[:200]}"'
    if response_id not in responses:
        raise _create_not_found_error(f"The {subject}", "previous_response_not_found")
    for chain_id in chain_ids:
        if chain_id not in responses:
            subject = f'The response "{chain_id}", in the history of the {subject},'
            raise _create_not_found_error(subject, "previous_response_not_found")
    return {chain_id: responses[chain_id] for chain_id in chain_ids}


def _read_responses(database: Database, owner: str, ids: list[str]) -> dict[str, StoredResponse]:
    return {
        response_id: msgspec.convert(decode_json(data), StoredResponse)
        for response_id, data in repository.read_entries(database, owner, ids).items()
    }


def _create_not_found_error(subject: str, code: str) -> NotFoundError:
    return NotFoundError(
        f"{subject} was not found. It was not stored for this key, has expired or was deleted. "
        "Send the full history instead.",
        code=code,
    )
