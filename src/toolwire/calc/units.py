"""Tracks currencies and angle units through an expression that contains them."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, reduce

from msgspec import Struct
from msgspec.structs import replace

from toolwire.calc import functions
from toolwire.calc.currencies import CURRENCY_CODES, is_same_currency
from toolwire.calc.exact import CalculationError, Exact, Value
from toolwire.calc.tokens import CURRENCIES, DEGREES, RADIANS

_TRIGONOMETRIC = {"sin", "cos", "tan"}
_INVERSE_TRIGONOMETRIC = {"asin", "acos", "atan", "arcsin", "arccos", "arctan"}
_AGGREGATES = {"min", "max", "sum", "mean", "average", "avg", "mod", "gcd", "lcm"}
_UNIT_PRESERVING = {"round", "floor", "ceil", "ceiling", "trunc", "abs"}
_ANGLE_TOKENS = DEGREES | RADIANS | _TRIGONOMETRIC | _INVERSE_TRIGONOMETRIC
_SHARED_SPELLINGS = {"$", "¢", "¥", "dollar", "dollars", "ডলার"}
_ANY_CURRENCY = frozenset(CURRENCY_CODES.get(token, token) for token in CURRENCIES)
_MIN_INTEGER_RATE = 50
"""A smaller integer factor is a count of items, not an exchange rate."""


class _Unit(Struct, frozen=True):
    currency: str = ""
    """The currency as it was written."""
    converted_codes: frozenset[str] = frozenset()
    """The currencies that a factor may have converted the amount to."""
    degree_power: int = 0
    radian_power: int = 0
    """Pi counts as radians, so that multiplying by pi/180 or 180/pi converts an angle."""
    is_percentage: bool = False

    @property
    def is_degrees(self) -> bool:
        return (self.degree_power, self.radian_power) == (1, 0)

    @property
    def is_radians(self) -> bool:
        return self.radian_power == 1 and self.degree_power in (0, 1)


class _Quantity(Struct):
    value: Value
    unit: _Unit


_NO_UNIT = _Unit()
_DEGREE_UNIT = _Unit(degree_power=1)
_RADIAN_UNIT = _Unit(radian_power=1)


def needs_unit_tracking(tokens: list[str]) -> bool:
    """Return whether `tokens` contain an angle or more than one currency."""
    if not _ANGLE_TOKENS.isdisjoint(tokens):
        return True
    return len({_get_codes(token) for token in CURRENCIES.intersection(tokens)}) > 1


@cache
def _get_codes(currency: str) -> frozenset[str]:
    code = CURRENCY_CODES.get(currency, currency)
    if currency in _SHARED_SPELLINGS:
        return frozenset(other for other in _ANY_CURRENCY if is_same_currency(code, other))
    return frozenset([code])


def _split_quantity(operand: Value) -> tuple[Value, _Unit]:
    return (operand.value, operand.unit) if type(operand) is _Quantity else (operand, _NO_UNIT)


def _could_be_rate(value: Value, unit: _Unit) -> bool:
    is_count = type(value) is tuple and value[1] == 1 and abs(value[0]) < _MIN_INTEGER_RATE
    return not is_count and not unit.is_percentage


class UnitTracker:
    """The operators of an arithmetic backend, for operands that may have a unit.

    An angle is stored in the unit that it was written in, and is converted only when needed.
    """

    def __init__(self, arithmetic: Exact, notes: list[str]) -> None:
        self.arithmetic = arithmetic
        self.notes = notes
        self.has_inverse_function = False

    def attach_unit(self, operand: Value, token: str) -> Value:
        """Return `operand` with the unit that `token` names: a currency, an angle unit or `%`.

        Raises:
            CalculationError: `token` is a degree sign and `operand` is in radians.
        """
        value, unit = _split_quantity(operand)
        if token in DEGREES:
            if unit.radian_power > 0:
                raise CalculationError("The angle is in radians. To convert it, use degrees(...)")
            unit = _DEGREE_UNIT
        elif token in CURRENCIES:
            # In $5 CAD, the code is more specific than the sign.
            if not _get_codes(unit.currency) < _get_codes(token):
                unit = _Unit(currency=token)
        else:
            unit = _Unit(is_percentage=True) if token == "%" else _RADIAN_UNIT
        return _Quantity(value, unit)

    def remove_unit(self, operand: Value) -> Value:
        """Return the number in `operand`, and add a note if it is an angle."""
        value, unit = _split_quantity(operand)
        if unit.is_degrees:
            self.notes.append("in degrees")
        elif unit.degree_power:
            self.notes.append("an angle is evaluated as its number of degrees")
        elif unit.radian_power > 0 and self.has_inverse_function:
            self.notes.append("in radians; for degrees use degrees(...)")
        return value

    def add(self, left: Value, right: Value) -> Value:
        values, unit = self._align_operands([left, right])
        return _Quantity(self.arithmetic.add(*values), unit)

    def subtract(self, left: Value, right: Value) -> Value:
        return self.add(left, self.negate(right))

    def negate(self, operand: Value) -> Value:
        value, unit = _split_quantity(operand)
        return _Quantity(self.arithmetic.negate(value), unit)

    def multiply(self, left: Value, right: Value) -> Value:
        return self._apply_product(self.arithmetic.multiply, left, right, 1)

    def divide(self, left: Value, right: Value) -> Value:
        return self._apply_product(self.arithmetic.divide, left, right, -1)

    def power(self, base: Value, exponent: Value) -> Value:
        value = self.arithmetic.power(self.remove_unit(base), self.remove_unit(exponent))
        return _Quantity(value, _Unit(currency=_split_quantity(base)[1].currency))

    def get_sign(self, operand: Value) -> int:
        return self.arithmetic.get_sign(_split_quantity(operand)[0])

    def call_function(self, name: str, arguments: list[Value]) -> Value:
        """Apply the function `name` to `arguments`, converting angles as it requires.

        Raises:
            CalculationError: The arguments have incompatible units or are outside the domain.
        """
        compute = functions.FUNCTIONS[name].compute
        value, unit = _split_quantity(arguments[0])
        if name in _TRIGONOMETRIC:
            return compute(self.arithmetic, self._convert_to_radians(name, arguments[0]))
        if name == "degrees":
            return arguments[0] if unit.is_degrees else compute(self.arithmetic, value)
        if name in _AGGREGATES:
            values, unit = self._align_operands(arguments)
        elif name in _UNIT_PRESERVING:
            values = [value, *map(self.remove_unit, arguments[1:])]
        elif name == "radians":
            values, unit = [value], _RADIAN_UNIT
        else:
            values, unit = [self.remove_unit(argument) for argument in arguments], _NO_UNIT
        if name in _INVERSE_TRIGONOMETRIC:
            self.has_inverse_function, unit = True, _RADIAN_UNIT
        return _Quantity(compute(self.arithmetic, *values), unit)

    def _convert_to_radians(self, name: str, angle: Value) -> Value:
        value, unit = _split_quantity(angle)
        if unit.is_degrees:
            return functions.convert_to_radians(self.arithmetic, value)
        if not unit.is_radians and not (type(value) is tuple and value[0] == 0):
            self.notes.append(f"the argument of {name} is in radians; for degrees write °")
        return value

    def _apply_product(
        self, operation: Callable[[Value, Value], Value], left: Value, right: Value, power: int
    ) -> Value:
        self.arithmetic.charge_work(2)
        (left_value, first), (right_value, second) = _split_quantity(left), _split_quantity(right)
        currency = first.currency or second.currency
        converted_codes = first.converted_codes or second.converted_codes
        if first.currency and second.currency:
            first_codes = _get_codes(first.currency)
            if power > 0:
                currency, converted_codes = second.currency, converted_codes or first_codes
            elif first_codes & _get_codes(second.currency):
                currency, converted_codes = "", frozenset()
            else:
                converted_codes = _ANY_CURRENCY
        elif currency and _could_be_rate(*_split_quantity(right if first.currency else left)):
            converted_codes = _ANY_CURRENCY
        unit = _Unit(
            currency,
            converted_codes,
            first.degree_power + power * second.degree_power,
            first.radian_power + power * second.radian_power,
        )
        return _Quantity(operation(left_value, right_value), unit)

    def _align_operands(self, operands: list[Value]) -> tuple[list[Value], _Unit]:
        """Return the values of `operands` in a common unit, and that unit."""
        self.arithmetic.charge_work(len(operands))
        quantities = [_split_quantity(operand) for operand in operands]
        units = [unit for _, unit in quantities]
        if any(unit.is_degrees for unit in units):
            return [self._convert_to_degrees(*quantity) for quantity in quantities], _DEGREE_UNIT
        return [value for value, _ in quantities], reduce(self._merge_units, units)

    def _convert_to_degrees(self, value: Value, unit: _Unit) -> Value:
        if unit.is_radians:
            self.notes.append("radians are converted to degrees")
            return functions.FUNCTIONS["degrees"].compute(self.arithmetic, value)
        if not unit.is_degrees:
            self.notes.append("a number combined with degrees is in degrees")
        return value

    def _merge_units(self, first: _Unit, second: _Unit) -> _Unit:
        if not first.currency or not second.currency:
            return second if second.currency or first == _NO_UNIT else first
        first_codes, second_codes = _get_codes(first.currency), _get_codes(second.currency)
        if first_codes & second_codes:
            narrower = min(first, second, key=lambda unit: len(_get_codes(unit.currency)))
            return replace(narrower, converted_codes=first.converted_codes & second.converted_codes)
        for source, target in ((first, second), (second, first)):
            if source.converted_codes & _get_codes(target.currency):
                self.notes.append("a factor is assumed to be the exchange rate between currencies")
                return target
        first_code, second_code = (
            CURRENCY_CODES.get(unit.currency, unit.currency) for unit in (first, second)
        )
        raise CalculationError(
            f"{first_code} and {second_code} are different currencies. Multiply one amount by "
            "the exchange rate, as in $100 * ৳121.5 + ৳500"
        )
