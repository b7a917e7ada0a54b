"""JSON Schema generation for Python types, and conversion of JSON to those types."""

from __future__ import annotations

from collections.abc import Mapping
from decimal import Decimal
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from toolwire.conversation import Json
from toolwire.definition.branches import DECIMAL_MARKER, MARKERS
from toolwire.definition.coercion import ArgumentCoercer, Converter
from toolwire.definition.errors import ArgumentsError, CoercionError
from toolwire.definition.parsing import parse_arguments
from toolwire.json_schema.traversal import inline_references, rewrite_schema

_PRIMITIVE_SCHEMAS: dict[Any, Json] = {
    str: {"type": "string"},
    int: {"type": "integer"},
    float: {"type": "number"},
    bool: {"type": "boolean"},
    Decimal: {"type": "number", DECIMAL_MARKER: True},
    NoneType: {"type": "null"},
    Any: {},
    list: {"type": "array", "items": {}},
    dict: {"type": "object"},
}


class TypeSchema:
    """The JSON Schema of a type, and a validator for model-generated JSON.

    Args:
        annotation: Any type that a tool parameter can have.

    Attributes:
        schema: The JSON Schema to send to the model.

    Raises:
        UsageError: `annotation` cannot be resolved or has no JSON representation.
    """

    def __init__(self, annotation: Any) -> None:
        type_name = getattr(annotation, "__name__", "the type")
        schemas, definitions, converters = generate_schemas({type_name: annotation}, {})
        root = schemas[type_name] | definitions
        self.schema = simplify_schema(root)
        self._coercer = ArgumentCoercer([root], root, from_python_types=True)
        self._converter = converters.get(type_name)

    def validate(self, text: str) -> Any:
        """Parse `text` as a value of the type.

        Args:
            text: Model-generated JSON.

        Returns:
            The converted value.

        Raises:
            ArgumentsError: `text` is invalid JSON or does not match the schema.
        """
        try:
            value = self._coercer.coerce_value(parse_arguments(text))
            return self._converter(value) if self._converter else value
        except CoercionError as error:
            raise ArgumentsError(error.format_message("the value")) from None


def generate_schemas(
    annotations: Mapping[str, Any], namespace: Mapping[str, Any]
) -> tuple[dict[str, Json], Json, dict[str, Converter]]:
    """Return the schemas of `annotations`, their shared `$defs`, and any required converters.

    Simple types need only the coercer, which avoids the import time of pydantic.
    """
    simple_schemas = {
        name: _generate_simple_schema(annotation) for name, annotation in annotations.items()
    }
    schemas = {name: schema for name, schema in simple_schemas.items() if schema is not None}
    if len(schemas) == len(annotations):
        return schemas, {}, {}
    from toolwire.definition.pydantic_schema import generate_pydantic_schemas

    complex_annotations = {name: annotations[name] for name in annotations if name not in schemas}
    complex_schemas, definitions, converters = generate_pydantic_schemas(
        complex_annotations, namespace
    )
    return schemas | complex_schemas, definitions, converters


def _generate_simple_schema(annotation: Any) -> Json | None:
    origin, members = get_origin(annotation), get_args(annotation)
    if origin is None:
        is_primitive = isinstance(annotation, type) and annotation in _PRIMITIVE_SCHEMAS
        return dict(_PRIMITIVE_SCHEMAS[annotation]) if is_primitive else None
    if origin is Literal and all(type(member) is str for member in members):
        return {"type": "string", "enum": list(members)}
    if origin is Annotated and all(isinstance(metadata, str) for metadata in members[1:]):
        inner = _generate_simple_schema(members[0])
        return None if inner is None else inner | {"description": members[-1]}
    if origin in (list, Union, UnionType) and members:
        parts = [_generate_simple_schema(member) for member in members]
        if None in parts:
            return None
        if origin is list:
            return {"type": "array", "items": parts[0]}
        if len(members) == 2 and NoneType in members:
            return {"anyOf": parts}
    return None


def simplify_schema(schema: Json) -> Json:
    """Remove internal markers, and keywords that use tokens without informing the model."""

    def simplify_node(node: Json, path: str) -> Json:
        omitted_keywords = ("title", "discriminator", *MARKERS)
        simplified = {key: value for key, value in node.items() if key not in omitted_keywords}
        if "default" in simplified and simplified["default"] is None:
            del simplified["default"]
        if "oneOf" in simplified:  # The branches of a tagged union are already mutually exclusive.
            simplified["anyOf"] = simplified.pop("oneOf")
        return simplified

    return inline_references(rewrite_schema(schema, simplify_node))
