import decimal
import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import pytest

from toolwire.calc import CalculationError, calculate
from toolwire.cli import main
from toolwire.tools.arithmetic import calculator


def parse_table(source):
    return [
        tuple(part.strip() for part in row.split("→"))
        for row in re.split(r"\n|\|", source)
        if row.strip()
    ]


EXACT = """
500/--200/- → 300 | 1000/- -200/- → 800 | 6/--2 → 3 | $1.50 - 25¢ → 1.25 | 25¢ + 50¢ → 75
(1/2) lakh → 50000 | 5000000 / 2 lakh → 25
1.1 + 2.2 → 3.3 | 100000 ** 5 → 10000000000000000000000000 | 1.1^2 → 1.21 | 2.50 * 4 → 10
23,450 * 2 → 46900 | 12,34,567.5 + 0 → 1234567.5 | 1 234 567 + 1 → 1234568 | 1_000 + 1'000 → 2000
১২ × ৩ − ৬ → 30 | ١٢ + ３ → 15 | ৳১,২৫০.৫০ ÷ ২ → 625.25 | Tk. 500 + 20 taka → 520 | -$5 + $1 → -4
৳500/- + 1 → 501 | 2 lakh 50 thousand → 250000 | ১ কোটি ২০ লাখ টাকা → 12000000 | 1.5 million/3 → 500000
5 thousand crore → 50000000000 | 1e-20 → 0.00000000000000000001 | 1.5E3 → 1500 | .5 + 5. → 5.5
2^3^2 → 512 | -2^2 → -4 | (-2)^2 → 4 | 2^-2 → 0.25 | 2*-3 → -6 | 10⁻³ + 2² → 4.001 | 0 * -1 → 0
7 // 2 → 3 | -7 // 2 → -4 | -7 mod 3 → 2 | 10 % 3 → 1 | 10 % (4) → 2 | 10 % -3 → -2 | 5.5 % 2 → 1.5
3 x 4 = → 12 | 3X4=? → 12 | 2(3 + 4) → 14 | (1 + 1)(2)3 → 12 | 2√9 + 1 → 7 | [1 + 2] * {3} → 9
12 times 3 minus 6 divided by 2 → 33 | 17 squared → 289 | 5! → 120 | -3! → -6 | 2^3! → 64
23450 * 18% → 4221 | 18% of 500 → 90 | 18% x 500 → 90 | 20% off 500 → 400 | 10% + 5% → 0.15
500 + 15% of 200 → 530 | 500 * (1 + 15%) → 575 | 50% - 20 → -19.5 | 100 / 10% of 50 → 20
round(2.675, 2) → 2.68 | round(-2.5) → -3 | round(1250, -2) → 1300 | floor(-1.5) + ceil(1.2) → 0
abs(-3) + min(4, 2) + max(1, 7) → 12 | sum([1, 2, 3]) → 6 | mean(1, 2) → 1.5 | math.sqrt(16) → 4
sqrt(0.0625) → 0.25 | 27^(2/3) → 9 | (-8)^(1/3) → -2 | sqrt(10^400)/10^200 → 1 | cos(0) → 1
log10(0.001) → -3 | log2(2^500) → 500 | log(8, 4) → 1.5 | ln(1) → 0 | exp(0) → 1 | (-1)^(10^50) → 1
gcd(12, 18) → 6 | lcm(4, 6, 10) → 60 | factorial(21) → 51090942171709440000 | comb(52, 5) → 2598960
round(pi, 4) → 3.1416 | round(1000 * (1 + 0.05/365)^(365*30), 2) → 4481.23 | 1/3 * 3 → 1
sqrt(1,024) → 32 | gcd(12,345) → 3 | comb(1,000,2) → 499500 | max(1,2,3) → 3 | max(1,234, 5) → 1234
sum(1,000,2,000) → 3000 | round(1,234.567,2) → 1234.57 | round(23,450*0.18) → 4221
round(23,450*0.18,2) → 4221 | round(1,234.567) → 1235 | max((1,234),5) → 1234 | pow(2,100)/2^99 → 2
sum([1,000, 2,000]) → 3000 | round(100/3,2) → 33.33 | max(1.5,234) → 234 | sum(10,20,30) → 60
"""

APPROXIMATE = """
1/3 → ≈ 0.3333333333333333 (approximate; exactly 1/3) | sqrt(2) → ≈ 1.414213562373095 (approximate)
10^20/3 → ≈ 33333333333333333333.3333 (approximate) | sin(pi) → ≈ 0 (approximate)
exp(1e-50) - 1 → ≈ 1.000000000000000e-50 (approximate) | floor(sqrt(2)^2) → ≈ 2 (approximate)
exp(1000) → ≈ 1.970071114017047e+434 (approximate) | sin(30°) → ≈ 0.5000000000000000 (approximate)
(1 + 1e-9)^1e9 → ≈ 2.718281827099904 (approximate) | 2pi → ≈ 6.283185307179586 (approximate)
exp(300) + 1 - exp(300) → ≈ 1.000000000000000 (approximate)
"""

INVALID = """
1,5 + 1 → decimal point, 1.5 | 1.234,56 → 1234.56 | 0,500 → 0.500 | 1,2345 → ambiguous
1.2.3 → not a number
max(1,234) → max(1234) or max(1, 234) | sum(100,200,300) → sum(100200300) or sum(100, 200, 300)
round(1,234) → round(1234) or round(1, 234) | sqrt(1,5) → decimal point
1, 234 → one expression at a time
2 3 → operator | 5$3 → operator | 0x10 → '0x10' | 5!! → '!!' | (1 + 2 → ')' | 1 + 2) → position 6
foo(2) → sqrt | 2 + 3 apples → '2 + 3 ▶apples' | x + 1 → variables
2 + 2 = 5 → without '='
__import__('os') → position 1 | round(1, 2, 3) → 1 or 2 arguments | 1 lakh 2 crore → operator
1/0 → Division by zero | 5 mod 0 → Division by zero | 0^-1 → Division by zero
tan(pi/2) → undefined
1/sin(pi) → Division by zero | sqrt(-1) → not a real | ln(0) → positive | asin(2) → -1 to 1
2.5! → integer | (-1)! → non-negative | gcd(1.5, 3) → an integer | = → empty
7 ** 7 ** 12 → too large | 1e999999999 → too large | 1000000! → too large
exp(1e9) → too large
comb(10^9, 10^8) → too large | 0.5^1e9 → too small | round(1, 1e9) → too large
sin(1e200) → too large | sin(exp(300) - exp(300) + 1e100) → angle is too large
exp(-1e400) → too small
1/2 lakh → (1/2) lakh or 1/(2 lakh) | sum(100 200 300) → sum(100200300) or sum(100, 200, 300)
"""


@pytest.mark.parametrize(("expression", "expected"), parse_table(EXACT) + parse_table(APPROXIMATE))
def test_calculate_valid_expression_returns_expected_text(expression, expected):
    assert str(calculate(expression)) == expected


@pytest.mark.parametrize(("expression", "message"), parse_table(INVALID))
def test_calculate_invalid_expression_raises_with_reason(expression, message):
    with pytest.raises(CalculationError, match=re.escape(message)):
        calculate(expression)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("200 + 10%", "220"),
        ("500 - 15%", "425"),
        ("100 + 10% + 10%", "121"),
        ("6/2(1+2)", "9"),
        ("15%(1000)", "150"),
        ("18% ৳500", "90"),
    ],
)
def test_calculate_two_conventions_states_interpretation(expression, expected):
    assert str(calculate(expression)).startswith(f"{expected} (the ")


@pytest.mark.parametrize(
    ("expression", "limit"),
    [
        ("1+" * 10_001, "too long"),
        ("(" * 5000, "too deeply"),
        ("-" * 5000 + "1", "too deeply"),
        ("sqrt(" * 3000, "too deeply"),
        ("1^" * 5000 + "1", "too deeply"),
        ("+".join(["3000!"] * 3000), "Too much work"),
        ("+".join(["sin(1)"] * 2000), "Too much work"),
    ],
    ids=lambda value: value[:12],
)
def test_calculate_over_limit_raises(expression, limit):
    with pytest.raises(CalculationError, match=limit):
        calculate(expression)


def test_calculate_long_input_keeps_every_digit():
    assert Fraction(decimal.Decimal(str(calculate("1.01 ** 365")))) == Fraction(101, 100) ** 365
    assert str(calculate("9" * 9000 + " + 1")) == "1" + "0" * 9000
    assert str(calculate(" + ".join(["12,345.67"] * 1500))) == "18518505"
    assert str(calculate(f"sum({','.join(['12.5'] * 1000)})")) == "12500"


def test_calculate_gsm8k_annotations_are_exact(shared_directory):
    lines = (shared_directory / "gsm8k" / "test.jsonl").read_text(encoding="utf-8").splitlines()
    annotations = [
        annotation
        for line in lines
        for annotation in re.findall("<<(.*?)=(.*?)>>", json.loads(line)["answer"])
    ]
    assert len(annotations) == 4282
    assert [
        expression
        for expression, result in annotations
        if Fraction(str(calculate(expression))) != Fraction(result)
    ] == []


def test_calculate_threads_and_decimal_context_do_not_change_result():
    rows = parse_table(APPROXIMATE) * 10

    def evaluate_row(row):
        with decimal.localcontext(prec=2, traps=[decimal.Inexact]):
            return row[0], str(calculate(row[0]))

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(evaluate_row, rows)) == rows


def test_calculate_exact_expression_does_not_import_mpmath():
    code = "import sys, toolwire.calc as c; c.calculate('√4/3'); assert 'mpmath' not in sys.modules"
    subprocess.run([sys.executable, "-c", code.replace("√", "sqrt ")], check=True)


def test_calculator_tool_valid_expression_returns_text():
    assert calculator("23,450 × 18%") == "4221"


@pytest.mark.parametrize("words", [["-2^2"], ["-6", "+", "2"], ["--", "-4"], ["2 - 6"]])
def test_calc_command_split_arguments_are_joined(words, capsys):
    assert main(["calc", *words]) == 0
    assert capsys.readouterr().out == "-4\n"


def test_calc_command_invalid_expression_prints_one_line(capsys):
    assert main(["calc", "1,5\n+ 1"]) == 2
    assert capsys.readouterr().err.count("\n") == 1
