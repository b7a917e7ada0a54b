import json
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from enum import Enum, IntEnum
from fractions import Fraction
from typing import Annotated, Any, Literal, NamedTuple
from uuid import UUID

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    WithJsonSchema,
    field_validator,
)

from toolwire.definition import ArgumentsError, TypeSchema, tool

LONG_DECIMAL = "12345678901234567890.120"


def create_tool(annotation):
    def pay(x): ...

    pay.__annotations__["x"] = annotation
    return tool(pay)


def validate_argument(annotation, text):
    return create_tool(annotation).validate(f'{{"x": {text}}}')["x"]


class Line(BaseModel):
    price: Decimal
    count: int = 1

    @field_validator("count")
    @classmethod
    def validate_stock(cls, count):
        if count > 99:
            raise ValueError("only 99 are in stock")
        return count


class StrictModel(BaseModel):
    model_config = ConfigDict(strict=True)
    on: date
    price: Decimal = Field(alias="unitPrice")


class ExtraFieldsModel(BaseModel):
    model_config = ConfigDict(extra="allow")
    n: int


class Card(BaseModel):
    kind: Literal["card"]
    value: Decimal


class Flag(BaseModel):
    kind: Literal["flag"]
    value: bool


class Pair(NamedTuple):
    n: int
    price: Decimal


class Level(IntEnum):
    LOW = 1


class Colour(Enum):
    RED = "red"
    BLUE = "blue"


class Vat(Enum):
    STANDARD = Decimal("0.15")


@dataclass
class Left:
    next: "Left | Right | None" = None


@dataclass
class Right:
    next: "Left | Right | None" = None


Payment = Annotated[Card | Flag, Field(discriminator="kind")]
GroupedDecimal = Annotated[Decimal, BeforeValidator(lambda value: str(value).replace(",", ""))]


@pytest.mark.parametrize(
    ("annotation", "text", "expected"),
    [
        (Decimal, LONG_DECIMAL, Decimal(LONG_DECIMAL)),
        (Decimal, f'"{LONG_DECIMAL}"', Decimal(LONG_DECIMAL)),
        (Decimal, '"১২৫০.৫০"', Decimal("1250.50")),
        (Annotated[Decimal, PlainValidator(lambda value: Decimal(value))], "0.1", Decimal("0.1")),
        (
            Annotated[Decimal, WithJsonSchema({"type": "number"})],
            LONG_DECIMAL,
            Decimal(LONG_DECIMAL),
        ),
        (Decimal | None, "0.1", Decimal("0.1")),
        (Decimal | str, LONG_DECIMAL, Decimal(LONG_DECIMAL)),
        (float | Decimal, LONG_DECIMAL, Decimal(LONG_DECIMAL)),
        (int | Decimal, "1.50", Decimal("1.50")),
        (int | float, "1.5", 1.5),
        (int | str, '"007"', "007"),
        (int, "12345678901234567891", 12345678901234567891),
        (int, "12345678901234567891.0", 12345678901234567891),
        (int, '" 42 "', 42),
        (int, "1e3", 1000),
        (float, "2", 2.0),
        (float, "0.12345678901234567890", 0.12345678901234568),
        (float | Literal["auto"], '"2.5"', 2.5),
        (Fraction, "0.1", Fraction(1, 10)),
        (bool, '"False"', False),
        (str, '"[1]"', "[1]"),
        (str | None, '"null"', "null"),
        (int | None, '"null"', None),
        (Any, f'[0.5, {LONG_DECIMAL}, "1"]', [0.5, Decimal(LONG_DECIMAL), "1"]),
        (list[str], r'"[\"red\"]"', ["red"]),
        (dict[str, list[Decimal]], rf'{{"a": "[{LONG_DECIMAL}]"}}', {"a": [Decimal(LONG_DECIMAL)]}),
        (dict[int, str], '{"1": "a"}', {1: "a"}),
        (set[int], "[1]", {1}),
        (Pair, f"[1, {LONG_DECIMAL}]", Pair(1, Decimal(LONG_DECIMAL))),
        (list[Line], f'[{{"price": {LONG_DECIMAL}, "count": null}}]', [Line(price=LONG_DECIMAL)]),
        (Line | None, rf'"{{\"price\": {LONG_DECIMAL}}}"', Line(price=LONG_DECIMAL)),
        (
            Payment,
            f'{{"value": {LONG_DECIMAL}, "kind": "card"}}',
            Card(kind="card", value=LONG_DECIMAL),
        ),
        (
            StrictModel,
            '{"on": "2026-03-01", "unitPrice": 1.10}',
            StrictModel(on=date(2026, 3, 1), unitPrice=Decimal("1.10")),
        ),
        (ExtraFieldsModel, '{"n": 1, "more": 0.5}', ExtraFieldsModel(n=1, more=0.5)),
        (Level, '"1"', Level.LOW),
        (Colour, '"red"', Colour.RED),
        (Literal[Colour.RED], '"red"', Colour.RED),
        (Vat, '"0.15"', Vat.STANDARD),
        (GroupedDecimal, '"1,250.50"', Decimal("1250.50")),
        (UUID, f'"{UUID(int=1)}"', UUID(int=1)),
    ],
)
def test_validate_valid_value_returns_declared_type_exactly(annotation, text, expected):
    assert repr(validate_argument(annotation, text)) == repr(expected)
    assert repr(TypeSchema(annotation).validate(text)) == repr(expected)


@pytest.mark.parametrize(
    ("annotation", "text", "message"),
    [
        (Decimal, '"ten"', "x must be a decimal, got 'ten'"),
        (Decimal, '"1,5"', "x must be a decimal, got '1,5'"),
        (Decimal, '"NaN"', "x must be a decimal"),
        (Decimal, "true", "x must be a decimal, got true"),
        (Decimal, "null", "x must be a decimal, got null"),
        (float, "NaN", "finite"),
        (Any, "[-Infinity]", "finite"),
        (float, '"inf"', "x must be a number"),
        (float | Literal["auto"], '"nan"', "x must be a number or one of 'auto'"),
        (float, "1e400", "x must be a number"),
        (int, "1e999999999", "digits"),
        (int, "1e99999999999999999999999", "digits"),
        (int, "9" * 5000, "digits"),
        (int, "true", "x must be an integer, got true"),
        (int, "1.5", "x must be an integer, got 1.5"),
        (Level, "true", "x must be one of 1"),
        (Literal[1, 2], "3", "1 or 2"),
        (bool, "1", "x must be true or false"),
        (str, "1712345678", "x must be a string"),
        (str, r'"\ud800"', "surrogate"),
        (Literal["a", "b"], '"c"', "x must be one of 'a', 'b', got 'c'"),
        (datetime, '"20260301"', "ISO 8601"),
        (datetime, "1700000000", "ISO 8601"),
        (date | Literal["today"], '"86400"', "ISO 8601"),
        (dict[str, int], '{"a": null}', "x.a must be an integer"),
        (date, '"2026-02-30"', "x must be a valid date"),
        (list[str], '"red"', "x must be a list, got 'red'"),
        (list[int], "[1, false]", "x[1] must be an integer"),
        (list[Line], '[{"price": 1, "cuont": 2}]', "x[0].cuont is not a known key (known: price"),
        (Line, '{"price": 1, "count": true}', "x.count must be an integer"),
        (Line | None, '{"price": 1, "count": 100}', "x.count was refused: only 99 are in stock"),
        (Line, '{"price": 1, "price": 1000}', "must not repeat the key 'price'"),
        (Line, "{}", "x.price is required"),
        (Payment, '{"kind": "card", "value": true}', "x.value must be a decimal"),
        (Payment, '{"kind": "cash", "value": 1}', "'card'"),
        (Annotated[int, Field(le=5)], "6", "x must be less than or equal to 5, got 6"),
        (Any, "[" * 100 + "]" * 100, "nested"),
        (Any, "[" * 100_000, "nested"),
        (int, '1 "n": 2', "valid JSON: Expecting ',' delimiter at character 9"),
        (int, '"' + "z" * 100_000 + '"', "x must be an integer"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_validate_invalid_value_raises_short_message(annotation, text, message):
    with pytest.raises(ArgumentsError) as exc_info:
        validate_argument(annotation, text)
    assert str(exc_info.value).startswith("pay: ")
    assert message in str(exc_info.value)
    assert len(str(exc_info.value)) < 300


def test_validate_midnight_in_date_union_keeps_time_zone():
    assert (
        validate_argument(date | datetime, '"2026-03-01T00:00:00+06:00"').utcoffset().seconds
        == 6 * 3600
    )
    assert validate_argument(date | datetime, '"2026-03-01"') == date(2026, 3, 1)


@tool
def find_items(q: str = "", limit: int = 10, page: int | None = 1): ...


@pytest.mark.parametrize("text", ["", " ", "{}", "null", '""', '"{}"', '{"limit": null}'])
def test_validate_empty_or_null_arguments_returns_defaults(text):
    assert find_items.validate(text) == {"q": "", "limit": 10, "page": 1}


def test_validate_null_for_nullable_type_returns_none():
    assert find_items.validate('{"page": null}')["page"] is None


def test_validate_repeatedly_encoded_arguments_decodes_them():
    text = f'{{"x": {LONG_DECIMAL}}}'
    for _ in range(3):
        text = json.dumps(text)
        assert str(create_tool(Decimal).validate(text)["x"]) == LONG_DECIMAL


def test_validate_multiple_violations_reports_all():
    with pytest.raises(ArgumentsError, match=r"limit must .*; qq is not a known key"):
        find_items.validate('{"limit": "x", "qq": 1}')


def test_validate_deep_union_fails_without_backtracking():
    for leaf in ("1", '{"other": 1}'):
        with pytest.raises(ArgumentsError):
            validate_argument(Left | Right, '{"next":' * 60 + leaf + "}" * 60)


@given(st.from_regex(r"-?(0|[1-9][0-9]{0,40})(\.[0-9]{1,40})?", fullmatch=True))
def test_validate_any_decimal_keeps_all_digits(number):
    actual = LINE_LIST_SCHEMA.validate(f'[{{"price": {number}}}]')[0].price
    assert actual == Decimal(number)
    assert actual.as_tuple()[1:] == Decimal(number).as_tuple()[1:]


LINE_LIST_SCHEMA = TypeSchema(list[Line])
TYPE_SCHEMAS = [
    LINE_LIST_SCHEMA,
    *map(TypeSchema, [Payment, Pair, StrictModel, Left, float | date, dict[str, int | None]]),
]
KEYS = st.sampled_from(["price", "count", "kind", "value", "on", "next", "unitPrice"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.just("card"),
    lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner) | inner.map(json.dumps),
    max_leaves=8,
)


@given(VALUES.map(json.dumps) | st.text())
def test_validate_arbitrary_text_raises_only_arguments_error(text):
    for type_schema in TYPE_SCHEMAS:
        try:
            type_schema.validate(text)
        except ArgumentsError as error:
            assert "\n" not in str(error)
