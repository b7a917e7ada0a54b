"""The alternatives of a schema, and the internal keywords that guide their coercion."""

from __future__ import annotations

from decimal import Decimal
from typing import Any

from toolwire.conversation import Json
from toolwire.json_schema.traversal import merge_schemas, resolve_reference

# Internal keywords in the schemas of Python types. They are not sent to the model.
DECIMAL_MARKER = "x-toolwire-decimal"
CUSTOM_VALIDATOR_MARKER = "x-toolwire-custom"
"""The type has a custom validator, which may accept strings that the coercer rejects."""
ENUM_MEMBERS_MARKER = "x-toolwire-members"
"""The Python values of an enum's choices, where they differ from the JSON values."""
FRACTION_MARKER = "x-toolwire-fraction"
MEMBER_CHECK_MARKER = "x-toolwire-check"
"""Checks that the conversion of set members or dict keys loses nothing."""
MARKERS = (
    DECIMAL_MARKER,
    CUSTOM_VALIDATOR_MARKER,
    ENUM_MEMBERS_MARKER,
    FRACTION_MARKER,
    MEMBER_CHECK_MARKER,
)

ALL_TYPES = frozenset(["string", "integer", "number", "boolean", "array", "object", "null"])
JSON_TYPES = {str: "string", bool: "boolean", int: "integer", type(None): "null"}
JSON_TYPES |= {float: "number", Decimal: "number", list: "array", dict: "object"}


def expand_branches(schema: Any, root: Json, visited_references: tuple[str, ...]) -> list[Json]:
    """Return the alternatives of `schema` with references resolved. They may be less strict."""
    if not isinstance(schema, dict):
        return [{}]
    branches = [schema]
    parts = [expand_branches(part, root, visited_references) for part in schema.get("allOf", ())]
    if (reference := schema.get("$ref")) and reference not in visited_references:
        parts.append(
            expand_branches(
                resolve_reference(reference, root), root, (*visited_references, reference)
            )
        )
    if options := schema.get("anyOf") or schema.get("oneOf"):
        parts.append(
            [
                branch
                for option in options
                for branch in expand_branches(option, root, visited_references)
            ]
        )
    for part in parts:
        if (
            len(branches) == 1 or len(part) == 1
        ):  # Merging several unions would take exponential time.
            branches = [merge_schemas(left, right) for left in branches for right in part]
    return branches


def get_choices(branch: Json) -> list[Any] | None:
    return [branch["const"]] if "const" in branch else branch.get("enum")


def get_json_types(branch: Json) -> frozenset[str]:
    json_types = ALL_TYPES
    if declared := branch.get("type"):
        json_types = frozenset([declared] if isinstance(declared, str) else declared)
    elif choices := get_choices(branch):
        json_types = frozenset(JSON_TYPES[type(choice)] for choice in choices)
    return json_types - {"number"} | {"decimal"} if DECIMAL_MARKER in branch else json_types


def get_additional_schema(branch: Json, from_python_types: bool) -> Any:
    """Return the schema for undeclared keys, or False if they are forbidden."""
    if patterns := branch.get("patternProperties"):
        return {"anyOf": list(patterns.values())} if from_python_types else True
    return branch.get("additionalProperties", not (from_python_types and "properties" in branch))


def measure_distance(branch: Json, value: Json, from_python_types: bool) -> tuple[int, int]:
    """Count the tags, then the keys, of `value` that do not match the union member `branch`."""
    properties = branch.get("properties", {})
    tag_mismatch_count = sum(
        value[name] not in choices
        for name, schema in properties.items()
        if isinstance(value.get(name), str) and isinstance(schema, dict)
        if (choices := get_choices(schema))
    )
    key_mismatch_count = sum(name not in value for name in branch.get("required", ()))
    if get_additional_schema(branch, from_python_types) is False:
        key_mismatch_count += sum(key not in properties for key in value)
    return tag_mismatch_count, key_mismatch_count
