"""Replacement of the JSON Schema features that providers reject.

The adapted schema only guides the model. Arguments are validated against the original.
"""

from __future__ import annotations

import re
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

from toolwire._util import json as json_util
from toolwire.conversation import Dialect, Json
from toolwire.json_schema.strict import convert_to_strict, find_strict_obstacle
from toolwire.json_schema.traversal import (
    describe_keywords,
    merge_schemas,
    resolve_reference,
    rewrite_schema,
)

PROPERTY_KEY = re.compile(r"[a-zA-Z0-9_.-]{1,64}")
_MAX_ALIAS_PREFIX_LENGTH = 40
_MAX_CACHED_HASHES = 4096
_COMBINATORS = ("allOf", "anyOf", "oneOf")


class RefusedFeature(NamedTuple):
    """A schema feature that a provider rejects, with its location and a suggested fix."""

    path: str
    """A JSON Pointer into the schema, with `/` for the root."""
    feature: str
    provider: str
    fix: str


class _Rule(NamedTuple):
    feature: str
    providers: tuple[str, ...]
    fix: str
    applies: Callable[[Json], object]
    relax: Callable[[Json, Json], Json]
    """Takes the unsupported node and the root schema, and returns the replacement node."""
    root_only: bool = False


def get_key_alias(key: str) -> str:
    """Return an ASCII alias for a property name such as `পরিমাণ`, or `key` if it is valid."""
    if PROPERTY_KEY.fullmatch(key):
        return key
    readable = re.sub(r"[^a-zA-Z0-9_.-]", "", key)[:_MAX_ALIAS_PREFIX_LENGTH] or "key"
    return f"{readable}_{zlib.crc32(key.encode(errors='replace')):08x}"


def _alias_keys(node: Json, root: Json) -> Json:
    properties = {}
    for key, schema in node["properties"].items():
        if get_key_alias(key) != key and isinstance(schema, dict):
            schema = schema | {"description": f"{key}. {schema.get('description', '')}".strip()}
        properties[get_key_alias(key)] = schema
    required = [get_key_alias(key) for key in node.get("required", ())]
    return node | {"properties": properties, "required": required}


def _create_flattener(keyword: str) -> Callable[[Json, Json], Json]:
    """Return a function that merges the subschemas under `keyword` into one object schema."""

    def flatten_node(node: Json, root: Json) -> Json:
        parts = [
            _flatten_combinators(part, root) for part in node[keyword] if isinstance(part, dict)
        ]
        flattened = {key: value for key, value in node.items() if key != keyword}
        if keyword == "allOf":
            for part in parts:
                flattened = merge_schemas(part, flattened)
            return flattened
        variants: dict[str, list[Any]] = {}
        for part in parts:
            for name, schema in part.get("properties", {}).items():
                if schema not in variants.setdefault(name, []):
                    variants[name].append(schema)
        properties = {
            name: schemas[0] if len(schemas) == 1 else {"anyOf": schemas}
            for name, schemas in variants.items()
        }
        required_lists = [part.get("required", []) for part in parts] or [[]]
        common_required = [
            name for name in required_lists[0] if all(name in other for other in required_lists)
        ]
        flattened["properties"] = properties | flattened.get("properties", {})
        flattened["required"] = list(
            dict.fromkeys([*flattened.get("required", ()), *common_required])
        )
        if len(set(map(frozenset, required_lists))) > 1:
            flattened = describe_keywords(
                flattened | {"required, one of": required_lists}, ["required, one of"]
            )
        return flattened

    return flatten_node


def _flatten_combinators(node: Json, root: Json) -> Json:
    node = _inline_reference(node, root)
    for keyword in _COMBINATORS:
        if keyword in node:
            node = _create_flattener(keyword)(node, root)
    return node


def _inline_reference(node: Json, root: Json) -> Json:
    target = resolve_reference(node["$ref"], root) if "$ref" in node else None
    return merge_schemas(target, _omit_keywords(node, "$ref")) if isinstance(target, dict) else node


def _omit_keywords(node: Json, *keywords: str) -> Json:
    return {key: value for key, value in node.items() if key not in keywords}


def _create_description_rule(
    keyword: str, providers: tuple[str, ...], root_only: bool = False
) -> _Rule:
    fix = "State the constraint in the description, and validate it in the tool"
    return _Rule(
        f"{keyword} at the root" if root_only else keyword,
        providers,
        fix,
        lambda node: keyword in node,
        lambda node, root: describe_keywords(node, [keyword]),
        root_only,
    )


def _create_rename_rule(
    keyword: str, new_keyword: str, wrap: Callable[[Any], Any] = lambda value: value
) -> _Rule:
    return _Rule(
        keyword,
        ("gemini",),
        f"Use {new_keyword}",
        lambda node: keyword in node,
        lambda node, root: _omit_keywords(node, keyword) | {new_keyword: wrap(node[keyword])},
    )


def _is_array_without_items(node: Json) -> bool:
    declared_type = node.get("type")
    return "items" not in node and "array" in (
        declared_type if isinstance(declared_type, list) else [declared_type]
    )


_ALL_PROVIDERS = ("anthropic", "openai", "gemini")
_PROPERTY_KEY_RULE = _Rule(
    "a parameter name outside [a-zA-Z0-9_.-]{1,64}",
    ("anthropic",),
    "Rename the parameter",
    lambda node: not all(map(PROPERTY_KEY.fullmatch, node.get("properties", ()))),
    _alias_keys,
    root_only=True,
)
_RULES = [
    *(
        _Rule(
            f"{keyword} at the root",
            _ALL_PROVIDERS,
            "List all properties in one object, or move the alternatives under a property",
            lambda node, keyword=keyword: keyword in node,  # type: ignore[misc]
            _create_flattener(keyword),
            root_only=True,
        )
        for keyword in _COMBINATORS
    ),
    *(
        _create_description_rule(keyword, ("openai",), root_only=True)
        for keyword in ("enum", "not")
    ),
    _Rule(
        "a root that is not an object",
        _ALL_PROVIDERS,
        'Give the root "type": "object"',
        lambda node: node.get("type") != "object",
        lambda node, root: {"properties": {}} | _inline_reference(node, root) | {"type": "object"},
        root_only=True,
    ),
    _PROPERTY_KEY_RULE,
    _Rule(
        "an array without items",
        ("openai", "gemini"),
        'Add "items"',
        _is_array_without_items,
        lambda node, root: node | {"items": {"anyOf": p} if (p := node.get("prefixItems")) else {}},
    ),
    # Some Gemini endpoints parse a schema as OpenAPI 3.0 and reject all other keywords.
    _create_rename_rule("const", "enum", lambda value: [value]),
    _create_rename_rule("oneOf", "anyOf"),
    *(
        _create_description_rule(keyword, ("gemini",))
        for keyword in (
            *("exclusiveMinimum", "exclusiveMaximum", "multipleOf", "uniqueItems"),
            *("propertyNames", "patternProperties", "prefixItems", "examples"),
        )
    ),
    _Rule(
        "$schema",
        ("gemini",),
        "Remove the keyword",
        lambda node: "$schema" in node,
        lambda node, root: _omit_keywords(node, "$schema"),
    ),
]

_unchanged_schema_hashes: set[int] = set()
"""Hashes of schemas that need no adaptation. Gateway clients resend the same schemas."""


def adapt_schema(
    schema: Json, *, dialect: Dialect, provider: str, strict: bool, alias_keys: bool = False
) -> tuple[Json, list[str]]:
    """Return the schema to send and a note for each change, without mutating `schema`.

    With `strict`, send the tool as strict only if `find_strict_obstacle` returns None. With
    `alias_keys`, the caller must map each `get_key_alias` result back to its property name.
    """
    family = (
        "anthropic" if dialect == "messages" else "gemini" if provider == "gemini" else "openai"
    )
    schema_hash = hash((json_util.encode_json(schema), family, strict, alias_keys))
    if schema_hash in _unchanged_schema_hashes:
        return schema, []
    rules = [
        rule
        for rule in _RULES
        if family in rule.providers and (alias_keys or rule is not _PROPERTY_KEY_RULE)
    ]
    notes: list[str] = []

    def relax_node(node: Json, path: str) -> Json:
        for rule in rules:
            if not (path and rule.root_only) and rule.applies(node):
                node = rule.relax(node, schema)
                notes.append(f"{path or '/'}: relaxed {rule.feature}, which {family} refuses")
        return node

    try:
        adapted = rewrite_schema(schema, relax_node)
        if strict and (obstacle := find_strict_obstacle(schema, dialect)):
            notes.append(f"not strict: {obstacle}")
        elif strict:
            adapted = convert_to_strict(adapted, dialect, notes)
    except (TypeError, AttributeError, RecursionError):
        return schema, []  # Not a valid JSON Schema; the provider reports the error.
    if not notes:
        if len(_unchanged_schema_hashes) >= _MAX_CACHED_HASHES:
            _unchanged_schema_hashes.clear()
        _unchanged_schema_hashes.add(schema_hash)
    return adapted, notes


def find_refused_features(schema: Json) -> list[RefusedFeature]:
    """Return each feature of `schema` that a provider rejects outside strict mode."""
    features: list[RefusedFeature] = []

    def check_node(node: Json, path: str) -> Json:
        for rule in _RULES:
            if not (path and rule.root_only) and rule.applies(node):
                pointer = path or "/"
                features.extend(
                    RefusedFeature(pointer, rule.feature, provider, rule.fix)
                    for provider in rule.providers
                )
        return node

    rewrite_schema(schema, check_node)
    return features
