import copy
import json
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Any

import jsonschema_rs
import pytest
from pydantic import Field

from toolwire.definition import ArgumentsError, TypeSchema, tool
from toolwire.dialects.rules import find_violations
from toolwire.json_schema.adaptation import adapt_schema, find_refused_features
from toolwire.json_schema.strict import find_strict_obstacle

TARGETS = [("messages", "anthropic"), ("chat", "openai"), ("chat", "gemini")]


def adapt_without_mutation(schema, dialect="chat", provider="openai", strict=False):
    original = copy.deepcopy(schema)
    adapted = adapt_schema(
        schema, dialect=dialect, provider=provider, strict=strict, alias_keys=True
    )
    assert schema == original
    return adapted


def find_schema_violations(schema, dialect, strict):
    if dialect == "messages":
        definition = {"name": "t", "input_schema": schema, "strict": strict}
    else:
        definition = {"function": {"name": "t", "parameters": schema, "strict": strict}}
    body = {"tools": [definition], "messages": [{"role": "user", "content": "Go."}]}
    return find_violations(dialect, body)


def create_object_schema(**properties):
    return {"type": "object", "properties": properties}


@dataclass
class Line:
    price: Annotated[Decimal, Field(gt=0)]
    count: int = 1


@dataclass
class Node:
    children: list["Node"]


@tool
def create_bill(first: Line, rest: list[Line], spare: Line = None, title: str = "Bill"): ...


@pytest.mark.parametrize(("dialect", "provider"), TARGETS)
def test_adapt_schema_keyword_named_properties_are_unchanged(dialect, provider):
    names = ["anyOf", "const", "exclusiveMinimum", "title", "items"]
    schema = create_object_schema(
        **{name: {"type": "string", "default": {"const": 1}} for name in names}
    )
    for _ in range(2):
        adapted_schema, notes = adapt_without_mutation(schema, dialect, provider)
        assert adapted_schema is schema
        assert notes == []
    assert find_refused_features(schema) == []


@pytest.mark.parametrize(("dialect", "provider"), TARGETS)
@pytest.mark.parametrize(
    ("schema", "valid_values"),
    [
        (
            {
                "anyOf": [{"$ref": "#/$defs/a"}, create_object_schema(n={"type": "string"}, b={})],
                "$defs": {"a": create_object_schema(n={"type": "integer"}) | {"required": ["n"]}},
            },
            [{"n": 1}, {"n": "x", "b": 1}],
        ),
        (
            create_object_schema(a={}, b={})
            | {"oneOf": [{"required": ["a"]}, {"required": ["b"]}]},
            [{"b": 1}],
        ),
        (
            {
                "allOf": [
                    create_object_schema(a={}),
                    {"anyOf": [create_object_schema(b={}), create_object_schema(c={})]},
                ]
            },
            [{"a": 1}],
        ),
        (
            {
                "anyOf": [
                    {"anyOf": [create_object_schema(a={}), create_object_schema(b={})]},
                    create_object_schema(c={}),
                ]
            },
            [{"a": 1}],
        ),
        (
            create_object_schema(n={"type": "number", "exclusiveMinimum": 0}, k={"const": "a"}),
            [{"n": 0.5}],
        ),
        (
            create_object_schema(pair=TypeSchema(tuple[int, str]).schema, any={"type": "array"}),
            [{"pair": [1, "a"]}],
        ),
        ({}, [{}]),
    ],
)
def test_adapt_schema_refused_features_are_removed_and_valid_values_match(
    schema, valid_values, dialect, provider
):
    adapted_schema, notes = adapt_without_mutation(schema, dialect, provider)
    assert provider not in {feature.provider for feature in find_refused_features(adapted_schema)}
    assert bool(notes) == (
        provider in {feature.provider for feature in find_refused_features(schema)}
    )
    assert all(jsonschema_rs.is_valid(adapted_schema, value) for value in valid_values)
    if "allOf" in schema or "anyOf" in schema:
        assert len(adapted_schema["properties"]) >= 2
        assert all(value.keys() <= adapted_schema["properties"].keys() for value in valid_values)


def test_find_refused_features_unsupported_keyword_reports_path_and_provider():
    [feature] = find_refused_features(
        create_object_schema(n={"type": "number", "exclusiveMinimum": 0})
    )
    assert feature[:3] == ("/properties/n", "exclusiveMinimum", "gemini")


def test_adapt_schema_openai_strict_nulls_validate_as_defaults():
    adapted_schema, notes = adapt_without_mutation(create_bill.parameters, strict=True)
    arguments = {"first": {"price": 1, "count": None}, "rest": [], "spare": None, "title": None}
    assert notes
    assert not find_schema_violations(adapted_schema, "chat", True)
    assert jsonschema_rs.is_valid(adapted_schema, arguments)
    assert create_bill.validate(json.dumps(arguments)) == {
        "first": Line(Decimal(1)),
        "rest": [],
        "spare": None,
        "title": "Bill",
    }


def test_adapt_schema_strict_dropped_bound_is_described_and_enforced():
    adapted_schema, _ = adapt_without_mutation(
        create_bill.parameters, "messages", "anthropic", strict=True
    )
    assert not find_schema_violations(adapted_schema, "messages", True)
    assert (
        "exclusiveMinimum: 0"
        in adapted_schema["$defs"]["Line"]["properties"]["price"]["description"]
    )
    with pytest.raises(ArgumentsError, match="greater than 0"):
        create_bill.validate('{"first": {"price": 0}, "rest": []}')


@pytest.mark.parametrize(
    ("schema", "dialect"),
    [
        (create_object_schema(x=TypeSchema(dict[str, int]).schema), "chat"),
        (create_object_schema(x=TypeSchema(dict).schema), "messages"),
        (create_object_schema(x=TypeSchema(Any).schema), "chat"),
        (TypeSchema(Node).schema, "messages"),
        (create_object_schema(x={"type": "integer"}, y={"$ref": "#/properties/x"}), "chat"),
        (create_object_schema(x={"type": "integer"}) | {"required": ["y"]}, "messages"),
        (
            create_object_schema() | {"$ref": "#/$defs/A", "$defs": {"A": create_object_schema()}},
            "responses",
        ),
        (create_object_schema(**{f"n{n}": {"type": "integer"} for n in range(25)}), "messages"),
    ],
)
def test_adapt_schema_strict_obstacle_returns_original(schema, dialect):
    assert adapt_without_mutation(schema, dialect, strict=True) == (
        schema,
        [f"not strict: {find_strict_obstacle(schema, dialect)}"],
    )


def test_adapt_schema_recorded_schemas_pass_every_provider(shared_directory):
    schemas = {}
    for file in (shared_directory / "recorded").glob("*.jsonl"):
        for line in file.read_bytes().splitlines():
            for definition in (json.loads(line)["request"] or {}).get("tools") or ():
                schema = definition.get("input_schema") or definition.get(
                    "function", definition
                ).get("parameters")
                schemas[json.dumps(schema)] = schema
    assert len(schemas) > 50
    for schema in filter(None, schemas.values()):
        for dialect, provider in TARGETS:
            adapted_schema, _ = adapt_without_mutation(schema, dialect, provider, strict=True)
            assert not find_schema_violations(
                adapted_schema, dialect, not find_strict_obstacle(schema, dialect)
            )
