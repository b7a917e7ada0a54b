"""JSON Schema traversal that distinguishes property names from keywords."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import Any

from toolwire._util import json as json_util
from toolwire.conversation import Json

_MAPPING_KEYWORDS = frozenset(
    ["properties", "patternProperties", "dependentSchemas", "$defs", "definitions"]
)
_SUBSCHEMA_KEYWORDS = frozenset(
    [
        *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
        *("additionalProperties", "unevaluatedProperties", "propertyNames", "contentSchema"),
        *("anyOf", "oneOf", "allOf", "not", "if", "then", "else"),
    ]
)
_CONTAINER_KEYWORDS = _MAPPING_KEYWORDS | _SUBSCHEMA_KEYWORDS


def rewrite_schema(schema: Any, transform: Callable[[Json, str], Json], path: str = "") -> Any:
    """Apply `transform(node, path)` to every subschema of `schema`, bottom-up.

    `transform` returns its argument or a new node. Unchanged nodes are shared, not copied.
    """
    if not isinstance(schema, dict):
        return schema
    for key, value in schema.items():
        if key not in _CONTAINER_KEYWORDS:
            continue
        rewritten: Any
        if isinstance(value, list):
            rewritten = [
                rewrite_schema(subschema, transform, f"{path}/{key}/{index}")
                for index, subschema in enumerate(value)
            ]
        elif key in _MAPPING_KEYWORDS and isinstance(value, dict):
            rewritten = {
                name: rewrite_schema(subschema, transform, f"{path}/{key}/{name}")
                for name, subschema in value.items()
            }
        else:
            rewritten = rewrite_schema(value, transform, f"{path}/{key}")
        if rewritten != value:
            schema = schema | {key: rewritten}
    return transform(schema, path)


def resolve_reference(reference: str, root: Json) -> Any:
    """Return the target of a local `$ref`, or None if it has none."""
    if reference != "#" and not reference.startswith("#/"):
        return None
    node: Any = root
    for segment in reference.split("/")[1:]:
        segment = segment.replace("~1", "/").replace("~0", "~")
        if isinstance(node, list):
            node = {str(index): item for index, item in enumerate(node)}
        node = node.get(segment) if isinstance(node, dict) else None
    return node


def list_subschemas(schema: Any) -> list[tuple[str, Json]]:
    """Return the path and node of every subschema. The root's path is empty."""
    subschemas = []

    def collect_node(node: Json, path: str) -> Json:
        subschemas.append((path, node))
        return node

    rewrite_schema(schema, collect_node)
    return subschemas


def list_references(schema: Any) -> list[str]:
    """Return the value of every `$ref` in `schema`."""
    return [node["$ref"] for _, node in list_subschemas(schema) if "$ref" in node]


def merge_schemas(first: Json, second: Json) -> Json:
    """Return a schema for values that match both. It may be less strict on shared keywords."""
    merged = first | second
    if "properties" in first and "properties" in second:
        first_properties, second_properties = first["properties"], second["properties"]
        shared = {
            name: {"allOf": [first_properties[name], second_properties[name]]}
            for name in first_properties
            if name in second_properties
        }
        merged["properties"] = first_properties | second_properties | shared
    if "required" in first and "required" in second:
        merged["required"] = list(dict.fromkeys([*first["required"], *second["required"]]))
    return merged


def describe_keywords(node: Json, keywords: list[str]) -> Json:
    """Move `keywords` into the description of `node`, where the model still sees them."""
    descriptions = [
        f"{key}: {json_util.encode_json(node[key]).decode()}" for key in keywords if key in node
    ]
    result = {key: value for key, value in node.items() if key not in keywords}
    if descriptions:
        result["description"] = (
            f"{node.get('description', '')} ({', '.join(descriptions)})".lstrip()
        )
    return result


def inline_references(root: Json) -> Json:
    """Inline each entry of `$defs` that is referenced once, and any reference at the root."""
    if "$defs" not in root:
        return root
    reference_counts = Counter(list_references(root))

    def inline_node(node: Json, path: str) -> Json:
        if reference_counts[node.get("$ref", "")] != 1:
            return node
        return _replace_reference(
            node, rewrite_schema(resolve_reference(node["$ref"], root), inline_node)
        )

    inlined: Json = rewrite_schema(
        {key: value for key, value in root.items() if key != "$defs"}, inline_node
    )
    definitions = {
        name: rewrite_schema(schema, inline_node)
        for name, schema in root["$defs"].items()
        if reference_counts[f"#/$defs/{name}"] > 1
    }
    if "$ref" in inlined:
        inlined = _replace_reference(
            inlined, resolve_reference(inlined["$ref"], {"$defs": definitions})
        )
    return inlined | {"$defs": definitions} if definitions else inlined


def _replace_reference(node: Json, target: Json) -> Json:
    return target | {key: value for key, value in node.items() if key != "$ref"}
