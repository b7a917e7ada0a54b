"""The mapping between a client's tools and the plain functions that an upstream receives.

The extended tools are those that a client executes, but only its own dialect can declare:
namespaces, custom tools with text input, and a client-side tool search.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from toolwire._util import json as json_util
from toolwire.conversation import Call, Json, Opaque, Part, Request, ToolChoice
from toolwire.dialects.calls import ToolNameAliases
from toolwire.dialects.server.custom_input import unwrap_input

TOOL_MAPPING_KEY = "tool_mapping"
"""The key of the current attempt's `ToolMapping` in the `memo` of the client's request."""

UPSTREAM_FIELDS_KEY = "upstream_fields"
"""The key, in an opaque call, of the fields to return to the upstream, such as a signature."""

# `ToolNameAliases` replaces each character with an underscore.
_NAMESPACE_SEPARATOR = "\0\0"


class ClientTool(NamedTuple):
    """A tool as the client declared it. `kind` is "function", "custom" or "tool_search"."""

    kind: str
    namespace: str
    name: str


class ToolMapping:
    """Assigns a unique, valid function name to each of a client's tools."""

    def __init__(self, tools: Collection[ClientTool]) -> None:
        self._aliases = ToolNameAliases([tool.name for tool in tools if not tool.namespace])
        self.tools = {self._create_name(tool.namespace, tool.name): tool for tool in tools}
        """The client's tools by function name."""
        self.tool_choice: ToolChoice | None = None
        """The client's tool choice in terms of the function names."""
        name_counts = Counter(tool.name for tool in tools)
        self._unqualified_names = {
            tool.name: function_name
            for function_name, tool in self.tools.items()
            if name_counts[tool.name] == 1 and tool.name not in self.tools
        }

    def get_function_name(self, namespace: str, name: str) -> str:
        """Return the upstream's name for a tool. `namespace` is optional if `name` is unique."""
        if namespace:
            return self._create_name(namespace, name)
        return self._unqualified_names.get(name, name)

    def find_tool(self, function_name: str) -> ClientTool | None:
        """Return the client's tool for a name that the model called."""
        return self.tools.get(self.get_function_name("", function_name))

    def _create_name(self, namespace: str, name: str) -> str:
        if not namespace:
            return name
        return self._aliases.get_alias(f"{namespace}{_NAMESPACE_SEPARATOR}{name}")


def find_client_tool(request: Request, call: Call) -> ClientTool | None:
    """Return the tool that `call` refers to, if the tools of `request` were flattened."""
    mapping: ToolMapping | None = request.memo.get(TOOL_MAPPING_KEY)
    return mapping.find_tool(call.name) if mapping else None


def is_extended_call(part: Part) -> bool:
    """Return whether `part` is a call that the decoders retain as an opaque item."""
    if type(part) is not Opaque:
        return False
    kind = part.extra.get("type")
    is_search = kind == "tool_search_call" and part.extra.get("execution") != "server"
    return is_search or kind in ("custom_tool_call", "custom")


def write_responses_call(tool: ClientTool, call: Call, id_suffix: str) -> Json:
    """Return the Responses output item for a `call` of the function that represents `tool`."""
    item: Json = {"status": "completed", "call_id": call.id}
    if tool.kind == "tool_search":
        is_valid = json_util.is_json_object(call.arguments)
        item["arguments"] = json_util.decode_json(call.arguments) if is_valid else {}
        return {"type": "tool_search_call", "id": f"tsc_{id_suffix}", "execution": "client", **item}
    item["name"] = tool.name
    if tool.namespace:
        item["namespace"] = tool.namespace
    if tool.kind == "custom":
        item["input"] = unwrap_input(call.arguments)
        return {"type": "custom_tool_call", "id": f"ctc_{id_suffix}", **item}
    return {"type": "function_call", "id": f"fc_{id_suffix}", **item, "arguments": call.arguments}
