"""Checks a parameter schema for clarity, consistency and provider compatibility."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from itertools import chain
from typing import Any, NamedTuple

import jsonschema_rs

from toolwire.conversation import Json, ToolSpec
from toolwire.definition.errors import truncate_text
from toolwire.dialects.rules import Violation, find_violations
from toolwire.json_schema.adaptation import find_refused_features
from toolwire.json_schema.traversal import list_subschemas, resolve_reference
from toolwire.lab.lint.wording import Description
from toolwire.lab.lint.words import adds_information

PROVIDERS = ("anthropic", "openai", "gemini")
MAX_NESTING_DEPTH = 3
"""The maximum depth of nested objects, including the parameters object."""

_MAX_MESSAGE_CHARS = 160
_UNIONS = ("anyOf", "oneOf", "allOf")
_BOUNDS = [(f"min{label}", f"max{label}") for label in ("imum", "Length", "Items", "Properties")]
_BOUNDS += [("exclusiveMinimum", "maximum"), ("minimum", "exclusiveMaximum")]


class Problem(NamedTuple):
    """A violation at the JSON Pointer `path` in one tool's schema."""

    code: str
    path: str
    message: str
    fix: str = ""


def find_schema_error(schema: Json) -> Problem | None:
    """Return the first metaschema violation in `schema`, if any."""
    try:
        # Draft 7 takes the tuple form of `items` too, but does not look into `$defs`.
        draft7_schema = {
            key: value for key, value in schema.items() if key not in ("$schema", "$defs")
        }
        draft7_schema |= {"definitions": schema["$defs"]} if "$defs" in schema else {}
        jsonschema_rs.meta.validate(
            draft7_schema | {"$schema": "http://json-schema.org/draft-07/schema#"}
        )
    except jsonschema_rs.ValidationError as error:
        path = "".join(f"/{segment}" for segment in error.instance_path)
        if "$defs" in schema:
            path = path.replace("/definitions/", "/$defs/", 1)
        message = f"this is not JSON Schema: {truncate_text(error.message, _MAX_MESSAGE_CHARS)}"
        if path.endswith("/type"):
            fix = "Use string, number, integer, boolean, array, object or null."
            return Problem("invalid-definition", path, f"{error.instance!r} is not a type", fix)
        return Problem("invalid-definition", path, message, "Correct the schema at that path.")
    return None


def _expand_schema(node: Any, root: Json) -> list[Json]:
    """Return `node` and its transitive references, union members and array items."""
    visited: dict[int, Json] = {}
    stack = [node]
    while stack:
        node = stack.pop()
        if isinstance(node, dict) and id(node) not in visited:
            visited[id(node)] = node
            stack += [part for union in _UNIONS for part in node.get(union, ())]
            stack += [node.get("items"), "$ref" in node and resolve_reference(node["$ref"], root)]
    return list(visited.values())


def find_undescribed_parameters(schema: Json, description: Description) -> Iterator[Problem]:
    """Yield a problem for each parameter that neither `schema` nor `description` describes."""
    for path, node in list_subschemas(schema):
        if any(f"/{keyword}/" in f"{path}/" for keyword in ("if", "then", "not")):
            continue
        for name, parameter in node.get("properties", {}).items():
            schema_parts = _expand_schema(parameter, schema)
            text = " ".join(
                schema_part.get("description", "") for schema_part in schema_parts
            ).strip()
            is_self_describing = any(
                schema_part.keys() & {"enum", "const", "format", "examples"}
                or schema_part.get("properties")
                for schema_part in schema_parts
            )
            is_described = (
                len(text.split()) > 2
                or adds_information(name, text)
                or description.describes_parameter(name)
            )
            if not (is_self_describing or is_described):
                defect = "a description that adds nothing to its name" if text else "no description"
                parameter_path = f"{path}/properties/{name}"
                yield Problem("parameter-undescribed", parameter_path, f"{name!r} has {defect}")


def find_deep_nesting(schema: Json) -> Iterator[Problem]:
    """Yield a problem if objects nest deeper than `MAX_NESTING_DEPTH`."""
    seen: set[int] = set()
    level = [("", schema)]
    for _ in range(MAX_NESTING_DEPTH + 1):
        next_level = []
        for path, node in level:
            for schema_part in _expand_schema(node, schema):
                if id(schema_part) not in seen:  # count a recursive type only once
                    seen.add(id(schema_part))
                    fields = schema_part.get("properties", {}).items()
                    next_level += [(f"{path}/properties/{name}", field) for name, field in fields]
        level = next_level
    if level:
        yield Problem(
            "deep-nesting", level[0][0], f"objects nest more than {MAX_NESTING_DEPTH} deep"
        )


def find_contradictions(schema: Json) -> Iterator[Problem]:
    """Yield a problem for each conflict between keywords in `schema`."""
    for path, node in list_subschemas(schema):
        for message in chain(
            _find_missing_properties(node, path),
            _find_keyword_conflicts(node, schema),
            _find_invalid_value(node),
        ):
            yield Problem("inconsistent-schema", path, message)


def _find_missing_properties(node: Json, path: str) -> Iterator[str]:
    is_branch = any(f"/{keyword}" in path for keyword in (*_UNIONS, "if", "then", "else", "not"))
    is_complete_object = "properties" in node or (not path and "required" in node)
    if (
        is_complete_object
        and not is_branch
        and not node.keys() & {*_UNIONS, "$ref", "patternProperties"}
    ):
        for name in node.get("required", ()):
            if name not in node.get("properties", ()):
                yield f"{name!r} is required, but is not among the properties"


def _find_keyword_conflicts(node: Json, root: Json) -> Iterator[str]:
    if "$ref" in node and resolve_reference(node["$ref"], root) is None:
        yield f"the reference {node['$ref']!r} points to nothing in this schema"
    for low, high in _BOUNDS:
        if low in node and high in node and node[low] > node[high]:
            yield f"{low} is above {high}"
    if node.get("enum") == []:
        yield "enum allows no value"
    types = node.get("type", [])
    for keyword, expected_type in (("properties", "object"), ("items", "array")):
        if keyword in node and types and expected_type not in types:
            yield f"it has {keyword}, but its type is not {expected_type}"


def _find_invalid_value(node: Json) -> Iterator[str]:
    """Yield the first default, example or enum value that violates `node`."""
    # A null default conventionally marks an optional parameter.
    values = [("the default", node["default"])] if node.get("default") is not None else []
    values += [("the example", value) for value in node.get("examples", ())]
    values += [("the enum value", value) for value in node.get("enum", ()) if value is not None]
    if values:
        rules = {key: node[key] for key in ("type", "enum", *sum(_BOUNDS, ())) if key in node}
        validator = jsonschema_rs.Draft7Validator(rules)
        for label, value in values:
            for error in validator.iter_errors(value):
                yield f"{label} does not fit: {truncate_text(error.message, _MAX_MESSAGE_CHARS)}"
                return


def find_provider_rejections(
    spec: ToolSpec, providers: Collection[str], source_provider: str | None
) -> Iterator[Problem]:
    """Yield the reasons for which `providers` reject `spec`.

    If the definition is in the format of `source_provider`, `strict` applies only to that provider.
    """
    providers_by_problem: dict[Problem, list[str]] = {}
    for item in find_refused_features(spec.parameters):
        if item.provider in providers:
            problem = Problem("tool-schema", item.path.rstrip("/"), item.feature, f"{item.fix}.")
            providers_by_problem.setdefault(problem, []).append(item.provider)
    for provider in providers:
        is_strict = spec.strict and source_provider in (None, provider)
        request_spec = ToolSpec(spec.name, "", spec.parameters if is_strict else {}, spec.strict)
        for violation in find_provider_violations([request_spec], provider):
            if violation.code in ("tool-name", "strict-schema"):
                providers_by_problem.setdefault(
                    Problem(violation.code, "", violation.message), []
                ).append(provider)
    for problem, provider_names in providers_by_problem.items():
        yield problem._replace(message=f"refused by {', '.join(provider_names)}: {problem.message}")


def find_provider_violations(specs: list[ToolSpec], provider: str) -> list[Violation]:
    """Return the violations of `provider`'s request rules. Gemini has only schema rules."""
    key = "input_schema" if provider == "anthropic" else "parameters"
    tools = [{"name": item.name, key: item.parameters, "strict": item.strict} for item in specs]
    body = {"messages": [{"role": "user", "content": "?"}]}
    if provider == "anthropic":
        return find_violations("messages", body | {"tools": tools})
    functions = [{"type": "function", "function": tool} for tool in tools]
    return find_violations("chat", body | {"tools": functions}) if provider == "openai" else []
