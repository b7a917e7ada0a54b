import copy
import json
from decimal import Decimal

import pytest

from toolwire.definition import ArgumentsError, Context, Tool, as_tool
from toolwire.errors import UsageError
from toolwire.testing import ScriptedServer

SCHEMA = {
    "type": "object",
    "properties": {
        "amount": {"type": "number", "exclusiveMinimum": 0, "multipleOf": 0.01},
        "tags": {"type": "array", "items": {"$ref": "#/$defs/tag"}},
        "from": {"type": "integer"},
    },
    "required": ["amount"],
    "$defs": {"tag": {"type": "object", "properties": {"n": {"type": "integer"}}}},
}
BASE_DEFINITION = {"name": "pay", "description": "Pay."}


def echo_arguments(**arguments):
    return arguments


def create_tool(schema, function=echo_arguments, **options):
    return Tool.from_definition(BASE_DEFINITION | {"parameters": schema}, function, **options)


@pytest.mark.parametrize(
    "definition",
    [
        BASE_DEFINITION | {"input_schema": SCHEMA},
        BASE_DEFINITION | {"inputSchema": SCHEMA},
        BASE_DEFINITION | {"type": "function", "parameters": SCHEMA},
        {"type": "function", "function": BASE_DEFINITION | {"parameters": SCHEMA}},
    ],
)
def test_from_definition_any_provider_format_is_accepted_without_mutation(definition):
    original = copy.deepcopy(definition)
    tool = as_tool((definition, echo_arguments))
    assert (tool.name, tool.description, tool.parameters) == ("pay", "Pay.", SCHEMA)
    assert tool.invoke(tool.validate('{"amount": 5, "from": 1}'), None) == {"amount": 5, "from": 1}
    assert definition == original


def test_from_definition_openapi_types_are_converted():
    tool = create_tool(
        {"type": "OBJECT", "properties": {"type": {"type": "STRING", "nullable": True}}}
    )
    assert tool.parameters["properties"] == {"type": {"type": ["string", "null"]}}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("19.90", 19.9),
        ('"0.07"', 0.07),
        ("1234567890123456789.01", Decimal("1234567890123456789.01")),
    ],
)
def test_validate_number_returns_float_only_if_exact(text, expected):
    assert repr(create_tool(SCHEMA).validate(f'{{"amount": {text}}}')["amount"]) == repr(expected)


def test_validate_quoted_list_and_strict_null_are_coerced():
    text = json.dumps({"amount": 1, "from": None, "tags": '[{"n": null, "other": 1}]'})
    assert create_tool(SCHEMA).validate(text) == {"amount": 1, "tags": [{"other": 1}]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"amount": 0}', "amount was refused: 0 is less than or equal to the minimum of 0"),
        ('{"amount": 1234567890123456789.001}', "multiple of 0.01"),
        ('{"amount": 1, "admin": true}', "admin is not a known key"),
        ('{"amount": 1, "tags": [{"n": true}]}', r"tags\[0\].n must be an integer"),
        ('{"amount": 1, "tags": [{"\\ud800": 1}]}', "surrogate"),
        ("[]", "the arguments must be an object"),
    ],
)
def test_validate_schema_violation_raises(text, message):
    with pytest.raises(ArgumentsError, match=message):
        create_tool(SCHEMA).validate(text)


def test_validate_root_one_of_is_enforced():
    tool = create_tool({"oneOf": [{"required": ["a"]}, {"required": ["b"]}]})
    assert tool.validate('{"b": 1}') == {"b": 1}
    for text in ("{}", '{"a": 1, "b": 1}'):
        with pytest.raises(ArgumentsError):
            tool.validate(text)


def test_from_definition_without_parameters_accepts_empty_arguments():
    tool = Tool.from_definition({"type": "function", "function": {"name": "now"}}, lambda: "noon")
    assert tool.invoke(tool.validate(""), None) == "noon"


def test_from_definition_options_and_context_are_applied():
    def pay(context: Context, **arguments):
        return context.call_id

    tool = create_tool(SCHEMA, pay, approve=lambda amount, tags: amount > 5 or tags, name="send")
    assert tool.spec.name == "send"
    assert not tool.needs_approval({"amount": 1})
    assert tool.invoke({"amount": 1}, Context(None, call_id="a")) == "a"


def test_from_definition_external_reference_is_not_fetched(tmp_path):
    (tmp_path / "x.json").write_text("{}")
    with ScriptedServer() as server:
        for uri in (f"{server.base_url()}/x.json", (tmp_path / "x.json").as_uri()):
            with pytest.raises(UsageError, match="pay: its schema"):
                create_tool({"properties": {"x": {"$ref": uri}}})
        assert server.connections == 0


@pytest.mark.parametrize(
    "definition",
    [
        {},
        {"name": "web_search", "type": "web_search_20250305"},
        BASE_DEFINITION | {"parameters": {"type": "string"}},
        BASE_DEFINITION | {"parameters": {"properties": {"x": {"type": "int"}}}},
        BASE_DEFINITION | {"parameters": {"properties": {"x": {"$ref": "#/$defs/missing"}}}},
    ],
)
def test_from_definition_invalid_definition_raises(definition):
    with pytest.raises(UsageError):
        Tool.from_definition(definition, echo_arguments)


def test_from_definition_recorded_definitions_are_accepted(shared_directory):
    definition_count = 0
    for file in (shared_directory / "recorded").glob("*.jsonl"):
        for line in file.read_bytes().splitlines():
            for definition in (json.loads(line)["request"] or {}).get("tools") or ():
                if "input_schema" in definition or definition.get("type") == "function":
                    assert (
                        Tool.from_definition(definition, echo_arguments).parameters["type"]
                        == "object"
                    )
                    definition_count += 1
    assert definition_count > 500


@pytest.mark.parametrize(
    "body",
    [
        {"name": "pay", "paramters": {"properties": {}}},
        {"function": {"name": "pay"}, "parameters": {"properties": {}}},
    ],
)
def test_from_definition_schema_under_wrong_key_raises(body):
    with pytest.raises(UsageError, match="its schema is under"):
        Tool.from_definition(body, print)
