"""Seeded random tests. TOOLWIRE_ORACLE_CASES and TOOLWIRE_FUZZ_CASES set the input counts."""

import math
import os
import random
from decimal import ROUND_HALF_UP, Context, Decimal
from fractions import Fraction

import mpmath

from toolwire.calc import CalculationError, calculate
from toolwire.calc.functions import FUNCTIONS

ORACLE = mpmath.mp.clone()
ORACLE.dps = 200
SUM, PRODUCT, SIGNED, POWER, ATOM = range(5)
BENGALI = str.maketrans("0123456789", "০১২৩৪৫৬৭৮৯")


def convert_to_mpf(value):
    return ORACLE.mpf(value.numerator) / value.denominator if type(value) is Fraction else value


def round_half_up(value, decimal_count):
    context = Context(prec=2000, rounding=ROUND_HALF_UP)
    quotient = context.divide(value.numerator, value.denominator)
    return Fraction(context.quantize(quotient, Decimal(10) ** -decimal_count))


def generate_numeral(generator):
    number = Decimal(generator.randrange(1, 10 ** generator.randint(1, 12))).scaleb(
        -generator.randint(0, 3)
    )
    # $4.600 is rejected as ambiguous, and $4.6 is not.
    price = f"${number.normalize():,f}"
    text = generator.choice([f"{number:f}", f"{number:,f}", f"{number:e}", price])
    return text.translate(BENGALI) if generator.random() < 0.1 else text, Fraction(number), ATOM


def generate_expression(generator, depth, min_precedence=SUM, allow_irrational=False):
    """Return a minimally parenthesized expression and its independently computed value."""
    text, value, precedence = (
        generate_operation(generator, depth - 1, allow_irrational)
        if depth
        else generate_numeral(generator)
    )
    return (f"({text})" if precedence < min_precedence else text), value


def generate_operation(generator, depth, allow_irrational):
    kind = generator.choice("++--**//^nfq%" + "iiii" * allow_irrational)
    if kind in "+-*/":
        min_precedence = SUM if kind in "+-" else PRODUCT
        left, a = generate_expression(
            generator, generator.randint(0, depth), min_precedence, allow_irrational
        )
        right, b = generate_expression(generator, depth, min_precedence + 1, allow_irrational)
        if type(a) is not type(b):
            a, b = convert_to_mpf(a), convert_to_mpf(b)
        value = a + b if kind == "+" else a - b if kind == "-" else a * b if kind == "*" else a / b
        sign = generator.choice({"+": "+", "-": "-−", "*": "*×", "/": "/÷"}[kind])
        return left + generator.choice([sign, f" {sign} "]) + right, value, min_precedence
    if kind == "^":
        (base, a), exponent = (
            generate_expression(generator, depth, ATOM, allow_irrational),
            generator.randint(-2, 3),
        )
        return f"{base}{generator.choice(['^', '**'])}{exponent}", a**exponent, POWER
    if kind == "n":
        text, a = generate_expression(generator, depth, SIGNED, allow_irrational)
        return f"-{text}", -a, SIGNED
    if kind == "i":
        text, a = generate_expression(generator, generator.randint(0, depth))
        name = generator.choice(["sqrt", "ln", "log10", "cbrt", "sin", "cos", "tan", "atan"])
        if not a and name in ("ln", "log10"):
            raise ZeroDivisionError
        return f"{name}(abs({text}))", getattr(ORACLE, name)(abs(convert_to_mpf(a))), ATOM
    (left, a), (right, b) = (
        generate_expression(generator, depth, PRODUCT),
        generate_expression(generator, depth, SIGNED),
    )
    if kind == "q":
        return generator.choice(
            [
                (f"{left} // {right}", Fraction(a // b), PRODUCT),
                (f"{left} mod {right}", a % b, PRODUCT),
            ]
        )
    if kind == "%":
        return f"{left} * 7.5% * 1", a * Fraction(75, 1000), PRODUCT
    calls = {
        f"round({left}, 2)": round_half_up(a, 2),
        f"floor({left})": Fraction(math.floor(a)),
        f"ceil({left})": Fraction(math.ceil(a)),
        f"min({left}, {right})": min(a, b),
        f"max({left}, {right})": max(a, b),
        f"mean({left}, {right})": (a + b) / 2,
        f"sqrt(({left})^2)": abs(a),
    }
    return *generator.choice(list(calls.items())), ATOM


def test_calculate_random_expressions_agree_with_fraction_and_mpmath():
    generator = random.Random(3)
    remaining = int(os.environ.get("TOOLWIRE_ORACLE_CASES", 2000))
    while remaining:
        try:
            text, value = generate_expression(
                generator, generator.randint(1, 4), allow_irrational=generator.random() < 0.3
            )
        except ZeroDivisionError:
            continue
        remaining -= 1
        output = str(calculate(text))
        number = Fraction(Decimal(output.removeprefix("≈ ").split()[0]))
        if type(value) is Fraction:
            assert calculate(text).fraction == value, text
            is_terminating = pow(10, 5000, value.denominator) == 0
            assert (number == value) == is_terminating != output.startswith("≈"), text
        assert (
            abs(convert_to_mpf(number) - convert_to_mpf(value))
            <= abs(convert_to_mpf(value)) * 1e-15 + 1e-180
        ), text


OPERANDS = "0 1 2 7 10 99 000 1,000 0.5 . ৫ 3000 1e9 1e-9 1e4000 31e9999 9^9^3 1.0001 2^33220 pi e"
SYMBOLS = "+ - * / // ^ ^ ** % ! ( ( ) ) ) , ; [ ] { } = ? x of off mod √ ² ⁻ ° $ tk lakh k ' _"
FRAGMENTS = [
    *OPERANDS.split() * 3,
    *SYMBOLS.split() * 2,
    *(f"{name}(" for name in FUNCTIONS),
    *(" ", ", ", "\n", "\0", "\ud800", "İ", "½", "e+", "0x", "math.", "squared", "square root of"),
    *("€", " cr", "1.200", "1,5", "–", "÷", "×10^", " 1/2", "2027-", "log_", " rad", "\\frac{"),
]


def generate_fuzz_input(generator):
    def generate_nested(depth):
        if not depth:
            return generator.choice(FRAGMENTS[:20])
        name = generator.choice(list(FUNCTIONS))
        a, b = generate_nested(depth - 1), generate_nested(generator.randrange(depth))
        if generator.random() < 0.5:
            return f"{name}({a}, {b})" if FUNCTIONS[name].max_count > 1 else f"{name}({a})"
        return f"({a}{generator.choice(['+', '-', '*', '/', '^', '//', '%', '!*'])}{b})"

    if generator.random() < 0.5:
        text = generate_nested(generator.randint(1, 4))
    else:
        text = "".join(generator.choices(FRAGMENTS, k=generator.randint(1, 10)))
    if generator.random() < 0.2:
        index = generator.randrange(len(text))
        text = (
            text[:index]
            + generator.choice([*FRAGMENTS, chr(generator.randrange(0x3000))])
            + text[index + 1 :]
        )
    if generator.random() < 0.01:
        text = generator.choice(["", "+", "*", ","]).join(
            [text] * generator.randint(2, 19_000 // len(text))
        )
    return text


def test_calculate_fuzzed_text_returns_or_raises_calculation_error():
    generator = random.Random(3)
    for _ in range(int(os.environ.get("TOOLWIRE_FUZZ_CASES", 5000))):
        text = generate_fuzz_input(generator)
        try:
            assert str(calculate(text))[0] in "≈-0123456789", text
        except CalculationError as error:
            assert "\n" not in str(error), text
