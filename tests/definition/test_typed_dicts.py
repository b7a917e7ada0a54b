from dataclasses import dataclass, field
from decimal import Decimal
from typing import Generic, NamedTuple, Required, TypedDict, TypeVar

import pytest
from pydantic import model_validator

from toolwire.definition import ArgumentsError, TypeSchema, tool

T = TypeVar("T")
REGISTERED_CLASSES = []


class Address(TypedDict, total=False):
    """A postal address."""

    city: Required[str]
    postcode: int


class Page(TypedDict, Generic[T]):
    items: list[T]


class Category(TypedDict):
    children: list["Category"]


class Shipment(NamedTuple):
    address: Address
    weight: int = 1


class Registered:
    def __init_subclass__(cls):
        REGISTERED_CLASSES.append(cls)


@dataclass(frozen=True)
class Office(Registered):
    address: Address | None
    branches: list["Office"] = field(default_factory=list)

    @model_validator(mode="after")
    def validate_city(self):
        assert self.address != {"city": ""}, "city is empty"
        return self


@dataclass(slots=True)
class Envelope(Generic[T]):
    address: Address
    content: T


ADDRESS = '{"city": "Sylhet"}'


@pytest.mark.parametrize(
    ("annotation", "text", "expected"),
    [
        (Page[Decimal], '{"items": [0.10]}', {"items": [Decimal("0.10")]}),
        (Category, '{"children": [{"children": []}]}', {"children": [{"children": []}]}),
        (Shipment, f"[{ADDRESS}]", Shipment({"city": "Sylhet"})),
        (
            Office,
            f'{{"address": null, "branches": [{{"address": {ADDRESS}}}]}}',
            Office(None, [Office({"city": "Sylhet"})]),
        ),
        (
            Envelope[Decimal],
            f'{{"address": {ADDRESS}, "content": 0.1}}',
            Envelope({"city": "Sylhet"}, Decimal("0.1")),
        ),
    ],
)
def test_validate_nested_typed_dict_returns_original_types(annotation, text, expected):
    actual = TypeSchema(annotation).validate(text)
    assert (type(actual), actual, repr(actual)) == (type(expected), expected, repr(expected))


def test_validate_dataclass_with_typed_dict_runs_its_validators():
    with pytest.raises(ArgumentsError, match="city is empty"):
        TypeSchema(Office).validate('{"address": {"city": ""}}')


def test_tool_typed_dict_parameters_share_one_definition():
    def ship_parcel(sender: Address, recipient: Address): ...

    assert tool(ship_parcel).parameters["$defs"] == {
        "Address": {
            "type": "object",
            "description": "A postal address.",
            "properties": {"city": {"type": "string"}, "postcode": {"type": "integer"}},
            "required": ["city"],
        }
    }


def test_type_schema_typed_dict_does_not_modify_user_classes():
    class Contact(TypedDict):
        office: Office

    attributes = dict(vars(Contact))
    TypeSchema(Contact)
    assert vars(Contact) == attributes
    assert not hasattr(Address, "__get_pydantic_core_schema__")
    assert [Office] == REGISTERED_CLASSES
