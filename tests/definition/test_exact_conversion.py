"""Embedded JSON, dict keys and set members are converted exactly, or rejected."""

import json
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Mapping
from datetime import date, datetime
from decimal import Decimal
from enum import IntEnum
from fractions import Fraction
from typing import Annotated, Any
from uuid import UUID

import pytest
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, Json

from toolwire.definition import ArgumentsError, TypeSchema

AMOUNT = "12345678901234567.89"
ID = "0000000a-0000-0000-0000-000000000000"


class Level(IntEnum):
    LOW = 1


class Invoice(BaseModel):
    model_config = ConfigDict(str_to_lower=True)
    total: Decimal = Decimal(0)
    due: date | None = None
    tags: dict[str, int] = {}
    levels: dict[Level, Level] = {}
    parts: "list[Invoice]" = []


def validate_value(annotation, value):
    type_schema = TypeSchema(annotation)
    assert "x-toolwire" not in json.dumps(type_schema.schema)
    return type_schema.validate(json.dumps(value))


@pytest.mark.parametrize(
    ("annotation", "value", "expected"),
    [
        (Json[Decimal], AMOUNT, Decimal(AMOUNT)),
        (Json[Decimal] | None, "1.10", Decimal("1.10")),
        (Json[dict[str, list[Decimal]]], f'{{"a": [{AMOUNT}]}}', {"a": [Decimal(AMOUNT)]}),
        (Json[Invoice], f'{{"total": {AMOUNT}}}', Invoice(total=Decimal(AMOUNT))),
        (Json[Any], '[0.5, "a", 1, null]', [0.5, "a", 1, None]),
        (Json[Fraction], "0.1", Fraction(1, 10)),
        (Fraction, 0.1, Fraction(1, 10)),
        (Fraction, "1/3", Fraction(1, 3)),
        (Annotated[Fraction, Field(gt=0)], 0.1, Fraction(1, 10)),
        (list[Fraction | None], [2, None], [Fraction(2), None]),
        (dict[Decimal, int], {AMOUNT: 1}, {Decimal(AMOUNT): 1}),
        (dict[date, int], {"2027-01-06": 1}, {date(2027, 1, 6): 1}),
        (dict[int, int], {"1": 1, "2": 1}, {1: 1, 2: 1}),
        (dict[str, int], {"1": 1, "01": 2}, {"1": 1, "01": 2}),
        (set[str], ["a", "a"], {"a"}),
    ],
)
def test_validate_lossless_value_is_exact(annotation, value, expected):
    assert repr(validate_value(annotation, value)) == repr(expected)


@pytest.mark.parametrize(
    ("annotation", "value", "expected_message"),
    [
        (Json[Any], AMOUNT, "more digits"),
        (Json[date], '"20270106"', "ISO 8601"),
        (Json[dict[str, int]], '{"a": 1, "a": 2}', "repeat the key"),
        (Json[dict[int, int]], '{"1": 1, "01": 2}', "distinct keys"),
        (dict[datetime, int], {"20270106": 1}, "ISO 8601"),
        (dict[date, int] | None, {"86400": 1}, "ISO 8601"),
        (dict[datetime, int], {"2027-01-06T06:00+06:00": 1, "2027-01-06T00:00Z": 2}, "distinct"),
        (dict[int, int], {"1": 1, "01": 2}, "'1' and '01'"),
        (Mapping[Decimal, int], {"1.0": 1, "1.00": 2}, "distinct keys"),
        (defaultdict[float, int], {"0.1": 1, "0.10000000000000000001": 2}, "distinct keys"),
        (OrderedDict[bool, int], {"true": 1, "yes": 2}, "distinct keys"),
        (Counter[int], {"1": 1, "+1": 2}, "distinct keys"),
        (dict[UUID, int], {ID: 1, ID.upper(): 2}, "distinct keys"),
        (dict[Annotated[str, AfterValidator(str.strip)], int], {"a": 1, "a ": 2}, "distinct keys"),
        (Invoice, {"parts": [{"tags": {"a": 1, "A": 2}}]}, r"parts\[0\].tags must have distinct"),
        (Invoice, {"levels": {"1": 1, "01": 1}}, "distinct keys"),
        (set[int], [1, "01"], "distinct items"),
        (frozenset[Decimal], ["1.0", "1.00"], "distinct items"),
        (set[Any], [1, True], "distinct items"),
        (set[tuple[int, int]], [[1, 2], ["1", 2]], "distinct items"),
    ],
)
def test_validate_lossy_value_raises_arguments_error(annotation, value, expected_message):
    with pytest.raises(ArgumentsError, match=expected_message):
        validate_value(annotation, value)
