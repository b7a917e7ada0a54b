"""Strict mode: the subset of JSON Schema that each provider enforces during generation."""

from __future__ import annotations

import re
from graphlib import CycleError, TopologicalSorter
from typing import Any

from toolwire.conversation import Dialect, Json
from toolwire.json_schema.traversal import (
    describe_keywords,
    list_references,
    list_subschemas,
    resolve_reference,
    rewrite_schema,
)

_COMMON_KEYWORDS = {
    *("type", "properties", "required", "additionalProperties", "items", "enum", "const"),
    *("anyOf", "$ref", "$defs", "definitions", "title", "description", "pattern", "format"),
}
_ANTHROPIC_KEYWORDS = _COMMON_KEYWORDS | {"default", "minItems"}
_OPENAI_KEYWORDS = _COMMON_KEYWORDS | {
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minItems", "maxItems"),
}
_DROPPED_KEYWORDS = ("$schema", "$id", "$comment", "discriminator")
_SUPPORTED_FORMATS = {
    *("date-time", "time", "date", "duration"),
    *("email", "hostname", "ipv4", "ipv6", "uuid"),
}
_DEFINITION_REFERENCE = re.compile(r"#(/(\$defs|definitions)/[^/]+)?")
# Lookarounds, word boundaries and backreferences.
_UNSUPPORTED_REGEX = re.compile(r"\(\?<?[=!]|\\[bB1-9]")

_ANTHROPIC_MAX_OPTIONAL_PARAMETERS = 24
_ANTHROPIC_MAX_UNIONS = 16
_OPENAI_MAX_PROPERTIES = 5000
_OPENAI_MAX_DEPTH = 10
_OPENAI_MAX_ENUM_VALUES = 1000


def find_strict_obstacle(schema: Json, dialect: Dialect) -> str | None:
    """Return why strict mode would reject `schema` or exclude valid arguments, or None."""
    nodes = list_subschemas(schema)
    for path, node in nodes:
        if obstacle := _find_node_obstacle(node, is_root=not path):
            return f"{path or '/'} {obstacle}"
    objects = [node for _, node in nodes if "properties" in node]
    fields = [field for node in objects for field in node["properties"].values()]
    if dialect == "messages":
        if _is_recursive(schema):
            return "it is recursive"
        required_count = sum(len(node.get("required", ())) for node in objects)
        union_count = sum(
            "anyOf" in field or "oneOf" in field or type(field.get("type")) is list
            for field in fields
        )
        counts = [
            (
                len(fields) - required_count,
                _ANTHROPIC_MAX_OPTIONAL_PARAMETERS,
                "optional parameters",
            ),
            (union_count, _ANTHROPIC_MAX_UNIONS, "unions"),
        ]
    else:
        counts = [
            (len(fields), _OPENAI_MAX_PROPERTIES, "properties"),
            (max(path.count("/properties/") for path, _ in nodes), _OPENAI_MAX_DEPTH, "levels"),
            (
                sum(len(node.get("enum", ())) for _, node in nodes),
                _OPENAI_MAX_ENUM_VALUES,
                "enum values",
            ),
        ]
    return next(
        (f"it has more than {limit} {unit}" for count, limit, unit in counts if count > limit), None
    )


def _find_node_obstacle(node: Json, is_root: bool) -> str | None:
    is_union = "anyOf" in node or "oneOf" in node
    is_object = is_root or "properties" in node
    if "allOf" in node or (is_object and (is_union or "$ref" in node)):
        return "combines schemas"
    if not _DEFINITION_REFERENCE.fullmatch(node.get("$ref", "#")):
        return "refers to something other than a definition"
    if set(node.get("required", ())) - set(node.get("properties", ())):
        return "requires a key that it does not describe"
    if not (is_root or is_union or node.keys() & {"type", "$ref", "enum", "const"}):
        return "has no type"
    return _find_member_obstacle(node, is_root)


def _find_member_obstacle(node: Json, is_root: bool) -> str | None:
    members = [*node.get("properties", {}).values(), node.get("items", {})]
    if _has_type(node, "array") and ("prefixItems" in node or "items" not in node):
        return "has items without a single type"
    if not all(isinstance(member, dict) for member in members):
        return "has a member without a single type"
    is_untyped_object = _has_type(node, "object") and not (is_root or "properties" in node)
    if (
        node.get("additionalProperties", is_untyped_object) is not False
        or "patternProperties" in node
    ):
        return "allows any keys"
    return None


def _is_recursive(root: Json) -> bool:
    reference_graph = {
        reference: list_references(resolve_reference(reference, root))
        for reference in list_references(root)
    }
    try:
        TopologicalSorter(reference_graph).prepare()
    except CycleError:
        return True
    return False


def convert_to_strict(schema: Json, dialect: Dialect, notes: list[str]) -> Json:
    """Convert a schema that has no strict obstacle, appending each change to `notes`."""
    is_anthropic = dialect == "messages"

    def convert_node(node: Json, path: str) -> Json:
        def add_note(change: str) -> None:
            notes.append(f"{path or '/'}: {change}, for strict mode")

        if "oneOf" in node:
            node = {"anyOf" if key == "oneOf" else key: value for key, value in node.items()}
            add_note("made oneOf anyOf")
        if unsupported := [key for key in node if not _is_supported(key, node, is_anthropic)]:
            node = describe_keywords(
                {key: value for key, value in node.items() if key not in _DROPPED_KEYWORDS},
                unsupported,
            )
            add_note(f"relaxed {', '.join(unsupported)}")
        if (
            "$ref" in node and len(node) > 1 and not is_anthropic
        ):  # OpenAI rejects siblings of $ref.
            rest = {key: value for key, value in node.items() if key != "$ref"}
            node = rest | {"anyOf": [{"$ref": node["$ref"]}]}
            add_note("wrapped $ref in anyOf")
        if not _has_type(node, "object"):
            return node
        if "additionalProperties" not in node:
            node = {"properties": {}} | node | {"additionalProperties": False}
            add_note("forbade other keys")
        properties = node.get("properties", {})
        optional = [name for name in properties if name not in node.get("required", ())]
        if optional and not is_anthropic:
            nullable = {name: _make_nullable(properties[name]) for name in optional}
            node = node | {"properties": properties | nullable, "required": list(properties)}
            add_note(f"made {', '.join(optional)} required but nullable")
        return node

    strict_schema: Json = rewrite_schema(schema, convert_node)
    return strict_schema


def _is_supported(keyword: str, node: Json, is_anthropic: bool) -> bool:
    value = node[keyword]
    if keyword == "format":
        return value in _SUPPORTED_FORMATS or (is_anthropic and value == "uri")
    if keyword == "pattern":
        return not _UNSUPPORTED_REGEX.search(value)
    if is_anthropic and keyword == "minItems":
        return value in (0, 1)
    if is_anthropic and keyword == "type":
        return "anyOf" not in node
    return keyword in (_ANTHROPIC_KEYWORDS if is_anthropic else _OPENAI_KEYWORDS)


def _has_type(node: Json, type_name: str) -> bool:
    declared = node.get("type", "object" if "properties" in node else None)
    return bool(declared == type_name or (isinstance(declared, list) and type_name in declared))


def _make_nullable(schema: Json) -> Json:
    null: Any = {"type": "null"}
    if _has_type(schema, "null") or null in schema.get("anyOf", ()):
        return schema
    annotations = {key: schema[key] for key in ("description",) if key in schema}
    rest = {key: value for key, value in schema.items() if key not in annotations}
    return annotations | {"anyOf": [*(rest["anyOf"] if rest.keys() == {"anyOf"} else [rest]), null]}
