"""The named functions and constants, built from the operations of an arithmetic backend."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple

from toolwire.calc.exact import (
    HALF,
    MAX_BITS,
    ONE,
    TEN,
    TWO,
    CalculationError,
    Exact,
    Value,
    check_magnitude,
)

VARIADIC = 1 << 30
_COMMON_SCALES = {(decimal_count, 1): (10**decimal_count, 1) for decimal_count in range(7)}


class Function(NamedTuple):
    """A function's implementation and the number of arguments that it accepts."""

    compute: Callable[..., Value]
    min_count: int = 1
    max_count: int = 1


def _require_integer(arithmetic: Exact, value: Value, minimum: float = -math.inf) -> int:
    integer = arithmetic.floor(value)
    if arithmetic.get_sign(arithmetic.subtract(value, integer)) or integer[0] < minimum:
        kind = "a non-negative integer" if minimum == 0 else "an integer"
        raise CalculationError(f"The argument must be {kind}")
    return integer[0]


def _compute_abs(arithmetic: Exact, value: Value) -> Value:
    return arithmetic.negate(value) if arithmetic.get_sign(value) < 0 else value


def _compute_ceil(arithmetic: Exact, value: Value) -> Value:
    return arithmetic.negate(arithmetic.floor(arithmetic.negate(value)))


def _compute_trunc(arithmetic: Exact, value: Value) -> Value:
    return (
        _compute_ceil(arithmetic, value)
        if arithmetic.get_sign(value) < 0
        else arithmetic.floor(value)
    )


def _round_half_up(arithmetic: Exact, value: Value, decimal_count: Value = (0, 1)) -> Value:
    """Round halves away from zero, as invoices do."""
    common_scale = type(decimal_count) is tuple and _COMMON_SCALES.get(decimal_count)
    scale = common_scale or arithmetic.power(TEN, (_require_integer(arithmetic, decimal_count), 1))
    sign = arithmetic.get_sign(value)
    units, _ = arithmetic.floor(
        arithmetic.add(arithmetic.multiply(value, (sign * scale[0], scale[1])), HALF)
    )
    return arithmetic.multiply((sign * units, 1), (scale[1], scale[0]))


def _compute_remainder(arithmetic: Exact, left: Value, right: Value) -> Value:
    return arithmetic.subtract(
        left, arithmetic.multiply(right, arithmetic.floor(arithmetic.divide(left, right)))
    )


def _select_extremum(direction: int, arithmetic: Exact, *values: Value) -> Value:
    return reduce(
        lambda a, b: b if arithmetic.get_sign(arithmetic.subtract(b, a)) == direction else a, values
    )


def _compute_sum(arithmetic: Exact, *values: Value) -> Value:
    return reduce(arithmetic.add, values)


def _compute_root(arithmetic: Exact, value: Value, degree: Value = TWO) -> Value:
    return arithmetic.power(value, arithmetic.invert(degree))


def _compute_ln(arithmetic: Exact, value: Value) -> Value:
    if arithmetic.get_sign(value) <= 0:
        raise CalculationError("The argument of a logarithm must be positive")
    return arithmetic.evaluate_transcendental("ln", value)


def _compute_log(arithmetic: Exact, value: Value, base: Value = None) -> Value:
    if base is None:
        return _compute_ln(arithmetic, value)
    if type(value) is type(base) is tuple and value[0] > 0 and base[0] > 0:
        # An exact logarithm is a short fraction: estimate it with floats, then verify it.
        value, base = arithmetic.reduce_ratio(*value), arithmetic.reduce_ratio(*base)
        value_log2, base_log2 = (
            math.log2(numerator) - math.log2(denominator)
            for numerator, denominator in (value, base)
        )
        exponent, degree = arithmetic.reduce_ratio(
            round(value_log2 / base_log2 * 60) if base_log2 else 0, 60
        )
        bits = max(max(value).bit_length() * degree, max(base).bit_length() * abs(exponent) / 2)
        if exponent and bits <= MAX_BITS:
            arithmetic.charge_quadratic_work(bits)
            numerator, denominator = base if exponent > 0 else base[::-1]
            if (numerator ** abs(exponent), denominator ** abs(exponent)) == tuple(
                n**degree for n in value
            ):
                return exponent, degree
    return arithmetic.divide(_compute_ln(arithmetic, value), _compute_ln(arithmetic, base))


def _compute_tan(arithmetic: Exact, angle: Value) -> Value:
    cosine = arithmetic.evaluate_transcendental("cos", angle)
    if not arithmetic.get_sign(cosine):
        raise CalculationError("The tangent of a right angle is undefined")
    return arithmetic.divide(arithmetic.evaluate_transcendental("sin", angle), cosine)


def _compute_complementary_leg(arithmetic: Exact, leg: Value) -> Value:
    """Return `sqrt(1 - leg**2)`."""
    square = arithmetic.subtract(ONE, arithmetic.multiply(leg, leg))
    if arithmetic.get_sign(square) < 0:
        raise CalculationError("The argument of asin or acos must be from -1 to 1")
    return _compute_root(arithmetic, square)


def _compute_hyperbolic(sign: int, arithmetic: Exact, value: Value) -> Value:
    exponential = arithmetic.evaluate_transcendental("exp", value)
    return arithmetic.multiply(
        arithmetic.add(exponential, arithmetic.divide((sign, 1), exponential)), HALF
    )


def _compute_pi(arithmetic: Exact) -> Value:
    return arithmetic.evaluate_transcendental("pi")


def convert_to_radians(arithmetic: Exact, angle: Value) -> Value:
    """Return `angle`, which is in degrees, in radians."""
    return arithmetic.multiply(arithmetic.divide(angle, (180, 1)), _compute_pi(arithmetic))


def _reduce_integers(
    combine: Callable[[int, int], int], arithmetic: Exact, *values: Value
) -> Value:
    result, *others = (_require_integer(arithmetic, value) for value in values)
    for other in others:
        arithmetic.charge_quadratic_work(result.bit_length() + other.bit_length())
        result = combine(result, other)
        check_magnitude(result.bit_length())
    return result, 1


def _count_selections(
    is_ordered: bool, arithmetic: Exact, item_count: Value, selected_count: Value
) -> Value:
    """Return the number of permutations if `is_ordered`, otherwise of combinations."""
    n, k = (
        _require_integer(arithmetic, item_count, 0),
        _require_integer(arithmetic, selected_count, 0),
    )
    if k > n:
        return 0, 1
    if not is_ordered:
        k = min(k, n - k)
    check_magnitude(min(k, MAX_BITS + 1))
    # lgamma's difference loses its digits for a huge n, where every factor is close to n.
    log_count = k * math.log(n) if n > 1e9 else math.lgamma(n + 1) - math.lgamma(n - k + 1)
    bits = (log_count - (0 if is_ordered else math.lgamma(k + 1))) / math.log(2)
    check_magnitude(bits)
    arithmetic.charge_quadratic_work(bits if is_ordered else bits * 3)
    return math.perm(n, k) if is_ordered else math.comb(n, k), 1


def _compute_factorial(arithmetic: Exact, value: Value) -> Value:
    return _count_selections(True, arithmetic, value, value)


CONSTANTS: dict[str, Callable[[Exact], Value]] = {
    "pi": _compute_pi,
    "π": _compute_pi,
    "e": lambda arithmetic: arithmetic.evaluate_transcendental("exp", ONE),
}

FUNCTIONS = {
    "round": Function(_round_half_up, 1, 2),
    "floor": Function(lambda arithmetic, x: arithmetic.floor(x)),
    "ceil": Function(_compute_ceil),
    "trunc": Function(_compute_trunc),
    "abs": Function(_compute_abs),
    "min": Function(partial(_select_extremum, -1), 1, VARIADIC),
    "max": Function(partial(_select_extremum, 1), 1, VARIADIC),
    "sum": Function(_compute_sum, 1, VARIADIC),
    "mean": Function(
        lambda arithmetic, *xs: arithmetic.divide(_compute_sum(arithmetic, *xs), (len(xs), 1)),
        1,
        VARIADIC,
    ),
    "sqrt": Function(_compute_root),
    "cbrt": Function(partial(_compute_root, degree=(3, 1))),
    "root": Function(_compute_root, 2, 2),
    "pow": Function(lambda arithmetic, x, y: arithmetic.power(x, y), 2, 2),
    "mod": Function(_compute_remainder, 2, 2),
    "exp": Function(lambda arithmetic, x: arithmetic.evaluate_transcendental("exp", x)),
    "ln": Function(_compute_ln),
    "log": Function(_compute_log, 1, 2),
    "log10": Function(partial(_compute_log, base=TEN)),
    "log2": Function(partial(_compute_log, base=TWO)),
    "sin": Function(lambda arithmetic, x: arithmetic.evaluate_transcendental("sin", x)),
    "cos": Function(lambda arithmetic, x: arithmetic.evaluate_transcendental("cos", x)),
    "tan": Function(_compute_tan),
    "asin": Function(
        lambda arithmetic, x: arithmetic.evaluate_transcendental(
            "atan2", x, _compute_complementary_leg(arithmetic, x)
        )
    ),
    "acos": Function(
        lambda arithmetic, x: arithmetic.evaluate_transcendental(
            "atan2", _compute_complementary_leg(arithmetic, x), x
        )
    ),
    "atan": Function(lambda arithmetic, x: arithmetic.evaluate_transcendental("atan2", x, ONE)),
    "sinh": Function(partial(_compute_hyperbolic, -1)),
    "cosh": Function(partial(_compute_hyperbolic, 1)),
    "tanh": Function(
        lambda arithmetic, x: arithmetic.divide(
            _compute_hyperbolic(-1, arithmetic, x), _compute_hyperbolic(1, arithmetic, x)
        )
    ),
    "radians": Function(convert_to_radians),
    "degrees": Function(
        lambda arithmetic, x: arithmetic.divide(x, convert_to_radians(arithmetic, ONE))
    ),
    "gcd": Function(partial(_reduce_integers, math.gcd), 2, VARIADIC),
    "lcm": Function(partial(_reduce_integers, math.lcm), 2, VARIADIC),
    "factorial": Function(_compute_factorial),
    "comb": Function(partial(_count_selections, False), 2, 2),
    "perm": Function(partial(_count_selections, True), 2, 2),
}
SUPPORTED_NAMES = ", ".join([*FUNCTIONS, "pi", "e"])

_ALIASES = {
    "√": "sqrt",
    "∛": "cbrt",
    "average": "mean",
    "avg": "mean",
    "ceiling": "ceil",
    "arcsin": "asin",
    "arccos": "acos",
    "arctan": "atan",
    "ncr": "comb",
    "npr": "perm",
}
FUNCTIONS |= {alias: FUNCTIONS[name] for alias, name in _ALIASES.items()}
