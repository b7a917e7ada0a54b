"""Validation and repair of a server's tool definitions."""

from __future__ import annotations

from typing import Any

from toolwire.conversation import Json
from toolwire.errors import UsageError
from toolwire.json_schema.traversal import rewrite_schema

_BOUND_KEYWORDS = {"exclusiveMinimum": "minimum", "exclusiveMaximum": "maximum"}
_NULLABLE_KEYWORDS = ("const", "default")


def repair_definition(source: Json) -> tuple[Json, list[str]]:
    """Return the description and schema of the MCP tool `source`, and the repaired keywords.

    Raises:
        UsageError: The tool cannot be called.
    """
    if get_option(source, "execution", "taskSupport") == "required":
        raise UsageError("it runs only as an MCP task, which this client does not support")
    repairs: list[str] = []

    def repair_node(node: Json, path: str) -> Json:
        repaired = _repair_node(node)
        repairs.extend(
            f"{path}/{key}" for key in node if key not in repaired or repaired[key] != node[key]
        )
        return repaired

    schema = rewrite_schema(source.get("inputSchema"), repair_node)
    texts = (source.get("description"), source.get("title"))
    description = next((text for text in texts if text and isinstance(text, str)), None)
    return {"description": description, "inputSchema": schema}, repairs


def get_option(source: Json, group: str, name: str) -> Any:
    """Return `source[group][name]`, or None if either is missing or malformed."""
    options = source.get(group)
    return options.get(name) if isinstance(options, dict) else None


def _repair_node(node: Json) -> Json:
    """Remove null keywords, and convert the boolean keywords of JSON Schema drafts 3 and 4."""
    node = {k: v for k, v in node.items() if v is not None or k in _NULLABLE_KEYWORDS}
    if "draft-03" in str(node.get("$schema")) or "draft-04" in str(node.get("$schema")):
        node["$schema"] = "http://json-schema.org/draft-07/schema#"
    for exclusive, inclusive in _BOUND_KEYWORDS.items():
        if isinstance(node.get(exclusive), bool) and node.pop(exclusive) and inclusive in node:
            node[exclusive] = node.pop(inclusive)
    if node.get("properties") == []:  # PHP encodes an empty object as an array.
        node["properties"] = {}
    if isinstance(node.get("properties"), dict):
        _move_required_flags(node)
    return node


def _move_required_flags(node: Json) -> None:
    """Move each property's boolean `required` to the `required` list of `node`."""
    properties = node["properties"] = dict(node["properties"])
    for name, schema in properties.items():
        if isinstance(schema, dict) and isinstance(schema.get("required"), bool):
            properties[name] = {key: value for key, value in schema.items() if key != "required"}
            names = node.get("required", [])
            if schema["required"] and isinstance(names, list) and name not in names:
                node["required"] = [*names, name]
