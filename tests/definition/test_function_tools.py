from __future__ import annotations

import asyncio
import functools
import inspect
import json
import subprocess
import sys
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from enum import Enum
from typing import TYPE_CHECKING, Annotated, Generic, Literal, NotRequired, TypedDict, TypeVar

import jsonschema_rs
import pytest
from pydantic import BaseModel, Field

from toolwire.definition import ArgumentsError, Context, Tool, TypeSchema, as_tool, tool
from toolwire.errors import UsageError

if TYPE_CHECKING:
    from sqlite3 import Connection

T = TypeVar("T")


def call_tool(candidate, context=None, /, **arguments):
    created_tool = as_tool(candidate)
    return created_tool.invoke(created_tool.validate(json.dumps(arguments)), context)


@dataclass
class Node:
    title: str
    children: list[Node] = field(default_factory=list)


class Address(TypedDict):
    city: str
    postcode: NotRequired[int]


class Page(TypedDict, Generic[T]):
    items: list[T]


@dataclass
class Customer:
    address: Address


class Unit(Enum):
    KG = "kg"
    LITRE = "litre"


GOOGLE = """Find a product.

    Use it for stock questions.

    Args:
        q (str): Words to
            look for.
        limit: How many.

    Returns:
        The matches.

    Raises:
        KeyError: Never.
    """
NUMPY = """Find a product.

    Use it for stock questions.

    Parameters
    ----------
    q : str
        Words to look for.
    limit : int, optional
        How many.

    Returns
    -------
    list
        The matches.
    """
SPHINX = """Find a product.

    Use it for stock questions.

    :param q: Words to look for.
    :type q: str
    :param int limit: How many.
    :returns: The matches.
    :rtype: list
    """


@pytest.mark.parametrize("docstring", [GOOGLE, NUMPY, SPHINX])
def test_tool_any_docstring_style_produces_same_definition(docstring):
    def find_products(q: str, limit: int = 10): ...

    find_products.__doc__ = docstring
    created_tool = tool(find_products)
    assert created_tool.description == (
        "Find a product.\n\nUse it for stock questions.\n\nReturns: The matches."
    )
    assert created_tool.parameters == {
        "type": "object",
        "properties": {
            "q": {"type": "string", "description": "Words to look for."},
            "limit": {"type": "integer", "description": "How many.", "default": 10},
        },
        "required": ["q"],
    }


@pytest.mark.parametrize(
    "docstring",
    [
        "Find it.\n\nArgs:\n    q: Words.\n\nNever use it for refunds.",
        "Find it.\n\nArgs:\n    q: Words.\n\nNote:\n    Never use it for refunds.",
        "Find it.\n\nWhen not to use:\n    Never use it for refunds.\n\nArgs:\n    q: Words.",
        "Find it. Never use it for refunds.\nArgs:\n    q: Words.",
        "Args:\n    q: Words.\n\nExample:\n    Never use it for refunds.",
    ],
)
def test_tool_docstring_prose_is_kept_in_description(docstring):
    def find_products(q: str): ...

    find_products.__doc__ = docstring
    assert "Never use it for refunds." in tool(find_products).description
    assert tool(find_products).parameters["properties"]["q"]["description"] == "Words."


def test_tool_complex_types_produce_compact_schema():
    @tool
    def create_order(
        amount: Annotated[Decimal, Field(gt=0, description="In taka.")],
        on: Annotated[date, "The day."],
        unit: Unit = Unit.KG,
        speed: Literal["slow", "fast"] | None = None,
        note: str = Field("none", max_length=5),
    ): ...

    assert create_order.parameters["properties"] == {
        "amount": {"type": "number", "exclusiveMinimum": 0, "description": "In taka."},
        "on": {"type": "string", "format": "date", "description": "The day."},
        "unit": {"type": "string", "enum": ["kg", "litre"], "default": "kg"},
        "speed": {"anyOf": [{"type": "string", "enum": ["slow", "fast"]}, {"type": "null"}]},
        "note": {"type": "string", "maxLength": 5, "default": "none"},
    }
    assert create_order.parameters["required"] == ["amount", "on"]
    assert create_order.validate('{"amount": 1, "on": "2026-03-01"}')["note"] == "none"


@pytest.mark.parametrize(
    "name",
    ["title", "default", "properties", "self", "cls", "_hidden", "model_config", "json", "পরিমাণ"],
)
@pytest.mark.parametrize("annotation", ["int", "Annotated[int, Field(gt=0)]"])
def test_tool_any_legal_parameter_name_is_supported(name, annotation):
    scope = dict(globals())
    exec(f"def post({name}: {annotation}): return {name}", scope)
    created_tool = tool(scope["post"])
    assert (
        list(created_tool.parameters["properties"]) == created_tool.parameters["required"] == [name]
    )
    assert call_tool(created_tool, **{name: 3}) == created_tool(**{name: 3}) == 3


def test_tool_recursive_type_has_resolvable_references():
    def echo_tree(tree: Node) -> Node:
        return tree

    tree = {"title": "a", "children": [{"title": "b"}]}
    assert jsonschema_rs.is_valid(tool(echo_tree).parameters, {"tree": tree})
    assert not jsonschema_rs.is_valid(TypeSchema(Node).schema, {"title": "a", "children": [{}]})
    assert TypeSchema(Node).schema["type"] == "object"
    assert call_tool(echo_tree, tree=tree) == Node("a", [Node("b")])


def test_tool_nested_standard_typed_dict_is_supported():
    def ship_order(to: Customer, page: Page[Decimal]):
        return to, page

    assert call_tool(ship_order, to={"address": {"city": "Sylhet"}}, page={"items": [1.5]}) == (
        Customer({"city": "Sylhet"}),
        {"items": [Decimal("1.5")]},
    )
    assert TypeSchema(Address).schema["required"] == ["city"]


def test_tool_deferred_annotation_resolves_local_classes():
    class Inner(BaseModel):
        n: int

    @dataclass
    class Outer:
        inner: Inner

    def echo_outer(outer: Outer) -> Connection:
        return outer

    assert call_tool(echo_outer, outer={"inner": {"n": 1}}) == Outer(Inner(n=1))


def test_tool_unsupported_type_raises_with_parameter_name():
    @dataclass
    class Holder:
        db: Connection

    def use_undefined_type(q: str, db: Connection): ...
    def use_nested_undefined_type(holder: Holder): ...
    def use_non_json_type(lock: asyncio.Lock): ...

    for function, name in [
        (use_undefined_type, "db"),
        (use_nested_undefined_type, "holder"),
        (use_non_json_type, "lock"),
    ]:
        with pytest.raises(UsageError, match=f"^{function.__name__}: .* {name}"):
            tool(function)


def test_invoke_every_parameter_kind_is_bound():
    def echo_parameters(a: int, b: int = 2, /, c: int = 3, *more: Decimal, d: int, **rest: date):
        return a, b, c, more, d, rest

    assert call_tool(echo_parameters, a=1, d=4) == (1, 2, 3, (), 4, {})
    actual = call_tool(echo_parameters, a=1, c=5, more=[0.1], d=4, due="2026-03-01")
    assert actual == (1, 2, 5, (Decimal("0.1"),), 4, {"due": date(2026, 3, 1)})


class Account:
    def __init__(self, balance):
        self.balance = balance

    @tool(approve=lambda amount: amount > 5)
    def spend(self, amount: int, receipt: Account.Receipt | None = None):
        """Spend."""
        return self.balance - amount

    @tool
    @staticmethod
    def double(n: int):
        return 2 * n

    @tool
    @classmethod
    def format_class_name(cls, suffix: str):
        return cls.__name__ + suffix

    def add(self, amount: int):
        return self.balance + amount

    async def __call__(self, amount: int):
        """Count."""
        return self.balance * amount

    @dataclass
    class Receipt:
        number: int


def test_tool_method_is_bound_to_its_instance():
    small, large = Account(10), Account(100)
    assert (call_tool(small.spend, amount=1), call_tool(large.spend, amount=1), small.spend(2)) == (
        9,
        99,
        8,
    )
    assert (call_tool(small.add, amount=1), call_tool(large.add, amount=1)) == (11, 101)
    assert (call_tool(Account.double, n=2), call_tool(small.format_class_name, suffix="!")) == (
        4,
        "Account!",
    )
    assert small.spend.needs_approval({"amount": 6})
    assert Account.spend(small, 1) == 9
    with pytest.raises(UsageError, match="instance"):
        as_tool(Account.add)


def test_as_tool_callable_object_is_accepted():
    created_tool = as_tool(Account(10))
    assert (created_tool.name, created_tool.description, created_tool.is_async) == (
        "Account",
        "Count.",
        True,
    )
    assert asyncio.run(call_tool(created_tool, amount=3)) == 30


def test_as_tool_partial_hides_bound_keywords():
    def pay(bank: str, amount: int, key: str, **notes: str):
        """Pay."""
        return bank, amount, key

    created_tool = as_tool(functools.partial(pay, "city", key="secret"))
    assert (created_tool.name, created_tool.description) == ("pay", "Pay.")
    assert "secret" not in json.dumps(created_tool.parameters)
    assert call_tool(created_tool, amount=1) == ("city", 1, "secret")
    with pytest.raises(ArgumentsError, match="key cannot be set"):
        call_tool(created_tool, amount=1, key="mine")


def test_as_tool_context_parameter_is_hidden():
    def use_positional_context(context: Context[Connection], n: int, /):
        return context.deps, n

    def use_optional_context(n: int, context: Context | None = None, **rest):
        return context.deps, n

    for function in (use_positional_context, use_optional_context):
        assert as_tool(function).takes_context
        assert list(as_tool(function).parameters["properties"]) == ["n"]
        assert call_tool(function, Context("db"), n=1) == ("db", 1)
        with pytest.raises(ArgumentsError, match="context"):
            call_tool(function, Context("db"), n=1, context="forged")


def test_tool_copy_keeps_signature_and_options():
    @tool(name="sum", description="Add.", timeout=None, final=True)
    def add(a: int, b: int = 1):
        return a + b

    assert add(1, b=2) == 3
    assert list(inspect.signature(add).parameters) == ["a", "b"]
    changed = tool(add, timeout=5)
    assert (changed.spec.name, changed.description, changed.final) == ("sum", "Add.", True)
    assert (changed.timeout, add.timeout) == (5, None)


def pay(amount: Decimal, to: str = "bank"): ...


@pytest.mark.parametrize(
    "predicate",
    [
        lambda amount: amount > 100,
        lambda to, amount: to == "bank" and amount > 100,
        lambda arguments: arguments["amount"] > 100,
        lambda **arguments: arguments["amount"] > 100,
        lambda amount, limit=100: amount > limit,
    ],
)
def test_needs_approval_predicate_receives_validated_arguments(predicate):
    created_tool = tool(pay, approve=predicate)
    assert created_tool.needs_approval(created_tool.validate('{"amount": "100.01"}'))
    assert not created_tool.needs_approval(created_tool.validate('{"amount": 100}'))


def test_needs_approval_failing_predicate_returns_true(caplog):
    assert tool(pay, approve=lambda amout: amout > 100).needs_approval({"amount": 1})
    assert "predicate failed" in caplog.text
    with pytest.raises(UsageError, match="amout"):
        tool(pay, approve=lambda amout, to: False)


def test_as_tool_wrapped_tool_keeps_approval():
    approval_tool = tool(pay, approve=True)

    @functools.wraps(approval_tool)
    def log_call(*args, **kwargs):
        return "logged"

    for wrapped in (log_call, functools.partial(approval_tool, to="shop")):
        for created_tool in (as_tool(wrapped), tool(wrapped), tool(wrapped, timeout=3)):
            assert created_tool.needs_approval(created_tool.validate('{"amount": 1}'))
    assert call_tool(log_call, amount=1) == "logged"
    assert list(as_tool(functools.partial(approval_tool, to="x")).parameters["properties"]) == [
        "amount"
    ]


def test_needs_approval_predicate_argument_bound_by_partial_returns_true():
    approval_tool = tool(pay, approve=lambda to: to == "abroad")
    assert as_tool(functools.partial(approval_tool, to="abroad")).needs_approval({"amount": 1})


def yield_nothing():
    yield


@pytest.mark.parametrize("candidate", ["calculator", {"name": "x"}, lambda: 1, yield_nothing, None])
def test_as_tool_invalid_candidate_raises(candidate):
    with pytest.raises(UsageError):
        as_tool(candidate)


def test_as_tool_same_function_reuses_signature():
    assert as_tool(pay).parameters is as_tool(pay).parameters
    assert as_tool(Account(1).add).parameters is as_tool(Account(2).add).parameters
    assert isinstance(as_tool(pay), Tool)


def test_tool_simple_types_import_no_heavy_dependency():
    code = """
import sys
from decimal import Decimal
from toolwire.definition import tool
@tool
def pay(amount: Decimal, tags: list[str] | None = None):
    "Pay."
pay.validate('{"amount": 1}')
print({"pydantic", "docstring_parser", "jsonschema_rs"} & sys.modules.keys())
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
