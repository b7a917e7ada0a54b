"""Schemas and converters for complex types. Imported lazily because pydantic is slow to import."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from decimal import Decimal
from functools import partial
from typing import Any

from pydantic import PydanticUndefinedAnnotation, PydanticUserError, TypeAdapter, ValidationError
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import core_schema

from toolwire.conversation import Json
from toolwire.definition.branches import (
    CUSTOM_VALIDATOR_MARKER,
    DECIMAL_MARKER,
    ENUM_MEMBERS_MARKER,
    FRACTION_MARKER,
    MEMBER_CHECK_MARKER,
)
from toolwire.definition.coercion import Converter
from toolwire.definition.errors import (
    MAX_VIOLATIONS,
    CoercionError,
    Violation,
    format_value,
    truncate_text,
)
from toolwire.definition.member_checks import create_member_check
from toolwire.definition.typed_dicts import TypedDictBackporter
from toolwire.errors import UsageError

_MAX_MESSAGE_LENGTH = 300
_MAX_ANNOTATION_LENGTH = 120
_BOUND_KEYWORDS = {
    "ge": "minimum",
    "gt": "exclusiveMinimum",
    "le": "maximum",
    "lt": "exclusiveMaximum",
    "multiple_of": "multipleOf",
}


class _SchemaGenerator(GenerateJsonSchema):
    """Adds the coercer's markers to schemas, and describes a decimal as a JSON number."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    _core_definitions: Sequence[Any] = ()
    _core_config: Any = None

    def generate_inner(self, schema: Any) -> Json:
        """Mark containers, and decimals, including those with a custom schema or validator."""
        outer_config, schema_type = self._core_config, schema.get("type")
        self._core_config = schema.get("config", outer_config)
        if schema_type == "definitions":
            self._core_definitions = schema["definitions"]
        json_schema = super().generate_inner(schema)
        self._core_config = outer_config
        if check := create_member_check(schema, self._core_definitions, outer_config):
            return json_schema | {MEMBER_CHECK_MARKER: check}
        # Before version 2.14, pydantic does not call `fraction_schema`.
        if schema_type == "lax-or-strict" and any(
            each.get("format") == "fraction" for each in json_schema.get("anyOf", [json_schema])
        ):
            omitted = ("type", "format", "anyOf")
            annotations = {key: value for key, value in json_schema.items() if key not in omitted}
            return annotations | self.fraction_schema(schema)
        while schema.get("type", "").startswith("function-"):
            schema = schema.get("schema") or schema.get("serialization", {}).get("schema", {})
        return (
            json_schema | {DECIMAL_MARKER: True} if schema.get("type") == "decimal" else json_schema
        )

    def decimal_schema(self, schema: core_schema.DecimalSchema) -> Json:
        limits: Json = dict(schema)
        bounds = {
            keyword: Decimal(str(limits[key]))
            for key, keyword in _BOUND_KEYWORDS.items()
            if key in limits
        }
        numbers = {
            keyword: int(bound) if bound == int(bound) else float(bound)
            for keyword, bound in bounds.items()
        }
        return {"type": "number", **numbers}

    def fraction_schema(self, schema: Any) -> Json:
        number = {"type": "number", DECIMAL_MARKER: True, FRACTION_MARKER: True}
        return {"anyOf": [number, {"type": "string"}]}

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> Json:
        json_schema = super().default_schema(schema)
        if isinstance(default := schema.get("default"), Decimal) and default.is_finite():
            json_schema["default"] = float(default)
        return json_schema

    def enum_schema(self, schema: core_schema.EnumSchema) -> Json:
        json_schema = super().enum_schema(schema)
        if not all(isinstance(member.value, str | int | float) for member in schema["members"]):
            json_schema[ENUM_MEMBERS_MARKER] = tuple(schema["members"])
        return (
            json_schema | {CUSTOM_VALIDATOR_MARKER: True}
            if "_missing_" in vars(schema["cls"])
            else json_schema
        )

    def literal_schema(self, schema: core_schema.LiteralSchema) -> Json:
        return super().literal_schema(schema) | {ENUM_MEMBERS_MARKER: tuple(schema["expected"])}

    def function_before_schema(self, schema: core_schema.BeforeValidatorFunctionSchema) -> Json:
        return super().function_before_schema(schema) | {CUSTOM_VALIDATOR_MARKER: True}

    def function_wrap_schema(self, schema: core_schema.WrapValidatorFunctionSchema) -> Json:
        return super().function_wrap_schema(schema) | {CUSTOM_VALIDATOR_MARKER: True}

    def sort(self, value: Json, parent_key: str | None = None) -> Json:
        return value


def generate_pydantic_schemas(
    annotations: Mapping[str, Any], namespace: Mapping[str, Any]
) -> tuple[dict[str, Json], Json, dict[str, Converter]]:
    """Return the schemas of `annotations`, their shared `$defs`, and their converters."""
    backporter = TypedDictBackporter(namespace)
    adapters = {
        name: _create_adapter(name, annotation, namespace, backporter)
        for name, annotation in annotations.items()
    }
    field_schemas, definitions = TypeAdapter.json_schemas(
        [(name, "validation", adapter) for name, adapter in adapters.items()],
        schema_generator=_SchemaGenerator,
    )
    schemas = {name: schema for (name, _), schema in field_schemas.items()}
    for name, annotation in annotations.items():
        for metadata in getattr(annotation, "__metadata__", ()):
            if isinstance(metadata, str):
                schemas[name].setdefault("description", metadata)
    converters: dict[str, Converter] = {
        name: partial(_convert_value, adapter.validator) for name, adapter in adapters.items()
    }
    return schemas, definitions, converters


def _create_adapter(
    name: str, annotation: Any, namespace: Mapping[str, Any], backporter: TypedDictBackporter
) -> TypeAdapter[Any]:
    try:
        adapter: TypeAdapter[Any] = TypeAdapter(
            backporter.convert_annotation(annotation) if sys.version_info < (3, 12) else annotation
        )
        # `rebuild` resolves forward references in its caller's locals, so call it from a frame
        # whose locals are `namespace`.
        eval("__adapter__.rebuild()", {"__adapter__": adapter}, dict(namespace))
        adapter.json_schema(schema_generator=_SchemaGenerator)  # Fail while `name` is known.
    except (PydanticUndefinedAnnotation, NameError) as error:
        raise UsageError(
            f"cannot resolve the type of {name}: {error.name!r} is not defined"
        ) from error
    except PydanticUserError as error:
        raise UsageError(
            f"the type of {name} has no JSON representation: "
            f"{truncate_text(repr(annotation), _MAX_ANNOTATION_LENGTH)}. "
            "Use a JSON-compatible type, or pass the object in Context.deps"
        ) from error
    return adapter


def _convert_value(validator: Any, value: Any) -> Any:
    try:
        # The coercer has checked the JSON types. Strict mode would require class instances.
        return validator.validate_python(value, strict=False)
    except ValidationError as error:
        details = error.errors(include_url=False)[:MAX_VIOLATIONS]
        raise CoercionError(
            [_create_violation(dict(detail), value) for detail in details]
        ) from None
    except Exception as error:  # Pydantic propagates other exceptions from custom validators.
        raise CoercionError.from_message(
            f"was refused: {truncate_text(str(error), _MAX_MESSAGE_LENGTH)}"
        ) from error


def _create_violation(detail: Json, value: Any) -> Violation:
    path = []
    for segment in detail["loc"]:  # A location also contains the names of union members.
        is_index = isinstance(value, list) and isinstance(segment, int) and segment < len(value)
        if is_index or (isinstance(value, dict) and segment in value):
            path.append(segment)
            value = value[segment]
    if detail["type"] == "missing":
        return [*path, *detail["loc"][-1:]], "is required"
    message = detail["msg"]
    _, separator, requirement = message.partition(" should ")
    if separator and detail["type"] != "value_error":
        requirement = truncate_text(requirement, _MAX_MESSAGE_LENGTH)
        return path, f"must {requirement}, got {format_value(detail['input'])}"
    reason = truncate_text(message.removeprefix("Value error, "), _MAX_MESSAGE_LENGTH)
    return path, f"was refused: {reason}"
