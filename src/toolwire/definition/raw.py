"""Tools that are defined by a provider's JSON definition instead of a Python signature."""

from __future__ import annotations

from collections.abc import Callable
from itertools import islice
from typing import Any

from toolwire.conversation import Json, ToolSpec
from toolwire.definition.coercion import ArgumentCoercer
from toolwire.definition.context import Context
from toolwire.definition.errors import MAX_VIOLATIONS, CoercionError, format_value, truncate_text
from toolwire.definition.signature import find_context_parameters, get_bound_keywords
from toolwire.errors import UsageError
from toolwire.json_schema.traversal import rewrite_schema

_MAX_MESSAGE_LENGTH = 200
_MESSAGE_TAIL_LENGTH = 120
_SCHEMA_KEYS = ("input_schema", "parameters", "inputSchema", "parametersJsonSchema")
_OPEN_SCHEMA_KEYWORDS = {
    "additionalProperties",
    "patternProperties",
    "unevaluatedProperties",
    "$ref",
}
_OPEN_SCHEMA_KEYWORDS |= {"allOf", "anyOf", "oneOf", "if", "dependentSchemas", "dependencies"}


def read_definition(definition: Any) -> ToolSpec:
    """Parse a Messages, Chat, Responses, Gemini or MCP tool definition, or raise `UsageError`."""
    body = definition.get("function", definition) if isinstance(definition, dict) else None
    if not isinstance(body, dict) or not isinstance(body.get("name"), str) or not body["name"]:
        raise UsageError(f"a tool definition requires a name: {truncate_text(repr(definition))}")
    name = body["name"]
    schema = next((body[key] for key in _SCHEMA_KEYS if body.get(key) is not None), None)
    if schema is None and definition.get("type") not in (None, "function", "custom"):
        raise UsageError(f"{name}: a tool of type {definition['type']!r} has no parameter schema")
    if schema is None:
        for key, value in (definition | body).items():
            if isinstance(value, dict) and "properties" in value and "output" not in key.lower():
                raise UsageError(
                    f"{name}: its schema is under {key!r}; "
                    'expected "parameters" in the same object as "name"'
                )
    schema = schema or {"properties": {}}
    if isinstance(schema, dict):
        schema = {"type": "object"} | rewrite_schema(schema, _convert_openapi_node)
    if not isinstance(schema, dict) or schema["type"] != "object":
        raise UsageError(f'{name}: the schema of its parameters must have the type "object"')
    return ToolSpec(name, body.get("description") or "", schema, body.get("strict"))


def _convert_openapi_node(node: Json, path: str) -> Json:
    """Convert Gemini's uppercase type names and `nullable` keyword to JSON Schema."""
    type_name = node.get("type")
    if not isinstance(type_name, str) or (type_name.islower() and node.get("nullable") is not True):
        return node
    node = node | {"type": type_name.lower()}
    if node.pop("nullable", False):
        node["type"] = [node["type"], "null"]
        if "enum" in node and None not in node["enum"]:
            node["enum"] = [*node["enum"], None]
    return node


class RawSignature:
    """The `Signature` interface for a JSON Schema. Arguments remain plain JSON values."""

    def __init__(self, spec: ToolSpec, function: Callable[..., Any]) -> None:
        import jsonschema_rs

        self.description = spec.description
        self.parameters = root = spec.parameters
        try:
            self._validator = jsonschema_rs.validator_for(root, retriever=_reject_remote_reference)
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            reason = truncate_text(str(error).partition("\n")[0], _MAX_MESSAGE_LENGTH)
            raise UsageError(f"{spec.name}: its schema is invalid: {reason}") from error
        # The function may have parameters that the definition does not expose to the model.
        if "properties" in root and not _OPEN_SCHEMA_KEYWORDS & root.keys():
            properties = dict.fromkeys(root.get("required", ()), True) | root["properties"]
            root = root | {"properties": properties, "additionalProperties": False}
        self._coercer = ArgumentCoercer([root], root, from_python_types=False)
        self._context_names = find_context_parameters(function)
        self._hidden_names = {*self._context_names, *get_bound_keywords(function)}
        self.takes_context = bool(self._context_names)

    def validate_arguments(self, parsed: Any) -> Json:
        """Return the coerced arguments, or raise `CoercionError`."""
        values: Json = self._coercer.coerce_value(parsed)
        if hidden_names := self._hidden_names & values.keys():
            raise CoercionError([((name,), "cannot be set") for name in hidden_names])
        if not self._validator.is_valid(values):
            errors = islice(self._validator.iter_errors(values), MAX_VIOLATIONS)
            raise CoercionError(
                [(error.instance_path, _format_validation_error(error)) for error in errors]
            )
        return values

    def call_function(
        self, function: Callable[..., Any], values: Json, context: Context[Any] | None
    ) -> Any:
        """Call `function` with `values` and `context` as keyword arguments."""
        return function(**values, **dict.fromkeys(self._context_names, context))


def _reject_remote_reference(uri: str) -> Any:
    raise LookupError("references outside the schema are never fetched")


def _format_validation_error(error: Any) -> str:
    message = error.message
    if (
        len(message) > _MAX_MESSAGE_LENGTH
    ):  # The message starts with the whole value and ends with the reason.
        message = f"{format_value(error.instance)} ...{message[-_MESSAGE_TAIL_LENGTH:]}"
    return f"was refused: {message}"
