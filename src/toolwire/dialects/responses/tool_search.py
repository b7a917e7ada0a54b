"""Conversion between a search tool's calls and the items of the client-executed `tool_search`."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec import Raw

from toolwire.conversation import Call, Json, Opaque, Part, ServerTool, ToolSpec
from toolwire.dialects.calls import read_arguments
from toolwire.dialects.client.deferred_tools import DeferredTools
from toolwire.dialects.fields import coerce_string

_Tools = Sequence[ToolSpec | ServerTool]

_CALL_TYPE = "tool_search_call"
_CLIENT_EXECUTION = {"execution": "client"}


def declare_search_tool(tools: dict[str, Json], deferred: DeferredTools) -> list[Json]:
    """Return the `tools` field: the search tool as `tool_search`, and no deferred tool."""
    function = tools[deferred.search_name]
    fields: Json = {key: function[key] for key in ("description", "parameters") if key in function}
    search = {"type": "tool_search", **_CLIENT_EXECUTION, **fields}
    return [search if x is function else x for n, x in tools.items() if n not in deferred.names]


def read_search_call(part: Part, search_name: str) -> Call | None:
    """Return `part` as a call to `search_name`, if it is a client-executed search."""
    if not isinstance(part, Opaque) or part.extra.get("type") != _CALL_TYPE:
        return None
    item = part.extra
    extra = {key: item[key] for key in ("type", "id") if item.get(key)}
    arguments = read_arguments(item.get("arguments"))
    return Call(coerce_string(item.get("call_id")), search_name, arguments, extra)


def adapt_call_item(
    item: Json, name: str, deferred: DeferredTools | None, tools: _Tools | None
) -> Json:
    """Return the `item` of a call to `name`, as a request with `tools` declares that tool."""
    is_search = deferred is not None and name == deferred.search_name
    if is_search != (item["type"] == _CALL_TYPE):
        item.pop("id", None)  # An ID is valid only for its own type of item.
    if is_search:
        fields: Json = {key: item[key] for key in ("id", "call_id") if key in item}
        return {
            "type": _CALL_TYPE,
            **_CLIENT_EXECUTION,
            **fields,
            "arguments": Raw(item["arguments"]),
        }
    item["type"] = "function_call"
    # A loaded function is in a namespace of its own name.
    if deferred and name in deferred.names and name not in deferred.unloaded:
        item.setdefault("namespace", item["name"])
    elif item.get("namespace") == item["name"] and _uses_default_namespace(tools):
        del item["namespace"]
    return item


def _uses_default_namespace(tools: _Tools | None) -> bool:
    """An export has no `tools`, and a caller's raw definitions may declare namespaces."""
    return tools is not None and not any(
        isinstance(tool, ServerTool) and tool.definition.get("type") in ("tool_search", "namespace")
        for tool in tools
    )


def write_search_output(call_id: str, definitions: list[Json]) -> Json:
    """Return the item that answers a search and loads `definitions`."""
    fields = {"call_id": call_id, "status": "completed", "tools": definitions}
    return {"type": "tool_search_output", **_CLIENT_EXECUTION, **fields}
