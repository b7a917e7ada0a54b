"""The endpoints that retrieve and delete a stored response, and list its input items."""

from __future__ import annotations

from collections import Counter
from urllib.parse import parse_qsl

from toolwire.conversation import Json
from toolwire.errors import BadRequestError, NotFoundError
from toolwire.gateway.state import history, repository
from toolwire.gateway.state.store import StateStore

_MAX_PAGE_SIZE = 100


async def handle_response_request(
    store: StateStore, owner: str, method: str, subpath: str, query: bytes
) -> Json:
    """Return the body for a request to `subpath`, which follows `/v1/responses/`."""
    response_id, _, resource = subpath.partition("/")
    parameters = dict(parse_qsl(query.decode("latin-1")))
    if resource and (resource != "input_items" or method == "DELETE"):
        raise NotFoundError(f"A response does not support {method} {resource[:200]}.")
    if parameters.get("stream") == "true":
        raise BadRequestError("A stored response cannot be streamed. Omit the stream parameter.")
    stored = await store.run_query(history.read_response, owner, response_id)
    if method == "DELETE":
        await store.run_query(repository.delete_entries, owner, [response_id])
        return {"id": response_id, "object": "response", "deleted": True}
    if not resource:
        return stored.response
    items, _ = await store.run_query(history.expand_history, owner, None, stored.input)
    id_counts = Counter(str(item.get("id")) for item in items)
    for index, item in enumerate(items):
        if not item.get("id") or id_counts[str(item["id"])] > 1:  # An ID is a pagination cursor.
            items[index] = item | {"id": f"item_{response_id[-24:]}_{index}"}
    return _build_page(list(map(_format_item, items)), parameters)


def _format_item(item: Json) -> Json:
    if isinstance(text := item.get("content"), str):
        content: Json = {"type": "input_text", "text": text}
        if item.get("role") == "assistant":
            content |= {"type": "output_text", "annotations": []}
        item = item | {"content": [content]}
    return item | {"type": item.get("type") or "message"}


def _build_page(items: list[Json], parameters: dict[str, str]) -> Json:
    order, limit = parameters.get("order", "desc"), parameters.get("limit", "20")
    if order not in ("asc", "desc"):
        raise BadRequestError(f"order must be asc or desc, got {order[:200]!r}.")
    if not (limit.isdecimal() and len(limit) < 4 and 1 <= int(limit) <= _MAX_PAGE_SIZE):
        raise BadRequestError(f"limit must be from 1 to {_MAX_PAGE_SIZE}, got {limit[:200]!r}.")
    items = items if order == "asc" else items[::-1]
    if after := parameters.get("after"):
        item_ids = [item["id"] for item in items]
        if after not in item_ids:
            raise BadRequestError(f"after must be the ID of an input item, got {after[:200]!r}.")
        items = items[item_ids.index(after) + 1 :]
    page = items[: int(limit)]
    return {
        "object": "list",
        "data": page,
        "first_id": page[0]["id"] if page else None,
        "last_id": page[-1]["id"] if page else None,
        "has_more": len(items) > len(page),
    }
