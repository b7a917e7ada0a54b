"""Notation that a left-to-right interpretation would evaluate to the wrong value."""

import random
import re
import time
from contextlib import suppress
from decimal import Decimal

import pytest

from toolwire.calc import CalculationError, calculate, parser


def parse_table(text):
    rows = re.split(r"\n| \| ", text)
    return [tuple(cell.strip() for cell in row.split("→")) for row in rows if row.strip()]


def evaluate_rounded(expression):
    return round(calculate(expression).decimal, 4)


VALUES_WITHOUT_NOTES = r"""
sin(30°) → 0.5 | sin(90° - 60°) → 0.5 | sin(2*15°) → 0.5 | cos 60 degrees → 0.5 | 90°/360° → 0.25
radians(30°) → 0.5236 | sin(radians(30)) → 0.5 | sin(pi/6) → 0.5 | sin(30° * pi/180) → 0.5
degrees(asin(0.5)) → 30 | asin(0.5) * 180/pi → 30 | sin(1 rad) → 0.8415 | tan(-45°) → -1
1000 * (1 + 15% + 5%) → 1200 | 1000 * (1 - 10% - 5%) → 850 | 1000 * (100% + 15%) → 1150
1000 * (1 + 0.1 + 5%) → 1150 | 1 + 100% + 5% → 2.05 | 10 % 3 → 1 | 200(1-15%) → 170
\frac{3}{4} \times 1{,}200 → 900 | \sqrt{144} → 12 | 18\% \cdot 50 → 9 | 2^{10} → 1024
\dfrac{\frac{1}{2}}{\tfrac{1}{4}} → 2 | 6 \div \frac{1}{2} → 12 | 1\,200 + 1,\!000 → 2200
\sqrt[3]{27} → 3 | \left(1 + 2\right)^{2} → 9 | \$5 + \$1{,}000 → 1005 | 5\text{ taka} \times 2 → 10
$2 + 3$ → 5 | $$\frac12$$ → 0.5 | \(2\pi\) → 6.2832 | \[\boxed{1{,}200.50}\] → 1200.5
\sin 30^\circ → 0.5 | \cos(60^{\circ}) → 0.5 | \log_{10} 1000 → 3 | \log_2 8 → 3 | \ln e → 1
2\log_{3}(81) → 8 | \binom{5}{2} → 10 | \lfloor 7/2 \rfloor → 3 | 2\frac{1}{2} → 2.5
-2\frac12 \times 2 → -5 | \frac{\$1{,}200}{4} → 300 | \frac{10}{2 \text{ lakh}} \times 10^5 → 5
\boxed{1 + 2} \times 3 → 9 | \sin\frac{\pi}{6} → 0.5 | 5\,\mathrm{USD} → 5 | \left|-3\right| → 3
\frac{6 \times 10^{3}}{2 \times 10^{3}} → 3 | 6x10^3 + 2x10^3 → 8000 | 6e3 / 2e3 → 3
(-1,200.50) + 5,000 → 3799.5 | 0.18(23,450) → 4221 | (0.18)(23,450) → 4221 | 2 * (1200) → 2400
5--3 → 8 | 1200-500 → 700 | 2 cr + 50 lakh → 25000000 | sqrt (1,024) → 32
€1,200.50 + €300 → 1500.5 | €100 * 1.085 → 108.5 | $3.499 * 10 → 34.99 | 1.200 + 1 → 2.2
max(1.5; 2.5) → 2.5 | max(1,2,sqrt(9)) → 3 | round(2.675,2) → 2.68
$100 * 121.5 taka → 12150 | $100 * ৳121.5 + ৳500 → 12650 | $5 + 5 USD → 10 | $5 CAD + $1 → 6
৳12150 / ৳121.5 + $5 → 105 | 1 dollar + 25¢ → 1.25 | ($100 * 120) taka + ৳5 → 12005
2000-10-5 → 1985 | 100/10/2 → 5 | 2000/10/10 → 20 | 20-10-10 → 0 | 1,000/10 → 100 | 1.05-1 → 0.05
1 1/2 + 2 3/4 → 4.25 | ½ + 1½ → 2 | -1 1/2 → -1.5 | 33 1/3% of 300 → 100 | 6 ÷ 1 1/2 → 4
log3(81) → 4 | 1/2 of 20 → 10 | 3/4 / 2 → 0.375 | 20–5 → 15
"""

VALUES_WITH_NOTES = """
180° - 65° - 40° → 75 → in degrees | 360°/5 → 72 → in degrees | degrees(30°) → 30 → in degrees
180 - 65° → 115 → in degrees | 30° + pi/6 → 60 → converted | 90° - atan(1) → 45 → converted
2 radians + 30° → 144.5916 → converted | mean(30°, 60°) → 45 → in degrees
90° + 10% → 99 → degrees
370° mod 360° → 10 → in degrees | 30° * pi/180 → 0.5236 → number of degrees
sin(30) → -0.988 → radians | asin(0.5) → 0.5236 → radians | round(atan(1), 2) → 0.79 → radians
1000 + 15% + 5% → 1207.5 → compounded | 1000 + 15%(1000) → 1150 → percentage of
15% ৳1000 → 150 → percentage of | 15% Tk. 1000 → 150 → percentage of | 17%5 → 2 → remainder
18 % 23450 → 18 → remainder | (5) + 3 → 8 → negative | Rs 1.5 cr → 15000000 → crore
$100 * 121.5 + ৳500 → 12650 → exchange rate | ৳12150 / 121.5 + $5 → 105 → exchange rate
6*10^3 / 2*10^3 → 3000000 → quotient | 27^1/3 → 9 → root | 2026-1-5 → 2020 → date
(10 + 5)%(4) → 3 → remainder | 2 cr + 1.25 cr → 32500000 → crore
log25 → 3.2189 → natural | round(2,5) → 2 → decimal comma
"""

AMBIGUOUS = r"""
18% 23450 → 4221 → 18 | 18%23450 → 4221 → 18 | 100 + 18% 23,450 → 4321 → 118
($1,200.50) + $5,000 → 3799.5 → 6200.5 | (1,200.50) + 5,000 → 3799.5 → 6200.5
5000 + (1200) + (300) → 3500 → 6500 | $(1,200) + $5,000 → 3800 → 6200 | ($500) * 2 → -1000 → 1000
sum((1,200.50), 5,000) → 3799.5 → 6200.5 | (Tk 500) + 100 → -400 → 600
1200- + 5000 → 3800 → -3800 | 5000 + 1,200.50- → 3799.5 → 6200.5 | 1200- - 500 → -1700 → 1700
1,200 CR + 500 → 1700 → 12000000500 | 1,200 Cr + 500 Dr → 700 → -700 | 50 CR → 50 → 500000000
€1.200 + €300 → 1500 → 301.2 | 1.234 EUR + 1 → 1235 → 2.234 | (€1.200) + €300 → -900 → 301.2
max(1,5; 2,5) → 2.5 → 5 | sum(12,50, 7,25) → 19.75 → 94 | sum(1.200,50; 300) → 1500.5 → 351.2
max(1,500; 2,250) → 2.25 → 2250 | sum(€12,50,€7,25) → 19.75 → 94 | round(1.200,50) → 1201 → 1.2
6x10^3 / 2x10^3 → 3 → 3000000 | 6 × 10³ ÷ 2 × 10³ → 3 → 3000000 | 1/2x10^-2 → 50 → 0.005
6 \times 10^{3} \div 2 \times 10^{3} → 3 → 3000000
3/4 ÷ 1/2 → 1.5 → 0.375 | 6 / 1/2 → 12 → 3 | 1/2% → 0.005 → 50 | 5 of 20 → 100 → 0.25
round(19,99 * 3) → 60 → 19 | round(2,567; 2) → 2.57 → 2567 | ((1,200)) + 1 → -1199 → 1201
50 cr + 20 → 70 → 500000020 | 25.75 Cr → 25.75 → 257500000
10–20 → -10 → 15 | 5-10 lakh → -999995 → 750000 | \cos \pi/3 → 0.5 → -0.3333
"""

REJECTED = """
$5 + ৳500 → different currencies | 100 USD + 100 BDT → USD and BDT | sum($5, €3) → USD and EUR
max($5, €3) → different | 2 * $5 - 3 * €4 → different | 5 USD + 5 CAD → different
$100 + 15% + €3 → different | 15% of $100 + €3 → different | $100 * ৳121.5 + €5 → different
$5k + ৳500 → different | 5 million dollars + 2 lakh taka → different | ₩5 + $5 → different
2027-01-06 - 2026-12-25 → date | 06/01/2027 - 25/12/2026 → date | 2026-12-25 + 30 → date
2027-1-6 - 2026-1-5 → date | 25/12/26 - 1/11/26 → date | ২০২৭-০১-০৬ → date
2027-01 - 2026-12 → date
6.1.2027 - 5 → date | 10:30 - 9:15 → time | 20°C → Temperature | asin(0.5)° → radians
5k5 → operator
1.200,50 → 1200.50 | 5m → Unknown name | exp2(3) → Unknown name | 1 3/2 → operator | 1.5½ → operator
"""


@pytest.mark.parametrize(("expression", "expected"), parse_table(VALUES_WITHOUT_NOTES))
def test_calculate_clear_notation_returns_value_without_notes(expression, expected):
    assert evaluate_rounded(expression) == Decimal(expected)
    assert calculate(expression).readings == ()


@pytest.mark.parametrize(("expression", "expected", "note"), parse_table(VALUES_WITH_NOTES))
def test_calculate_probable_notation_returns_value_with_note(expression, expected, note):
    assert evaluate_rounded(expression) == Decimal(expected)
    assert note in str(calculate(expression)).partition(" (")[2]


@pytest.mark.parametrize(("expression", "first", "second"), parse_table(AMBIGUOUS))
def test_calculate_ambiguous_notation_raises_with_two_valid_rewrites(expression, first, second):
    with pytest.raises(CalculationError) as error:
        calculate(expression)
    rewrites = str(error.value).partition(". Write ")[2].split(" or ")
    assert [evaluate_rounded(rewrite) for rewrite in rewrites] == [Decimal(first), Decimal(second)]


@pytest.mark.parametrize(("expression", "message"), parse_table(REJECTED))
def test_calculate_unsupported_notation_raises(expression, message):
    with pytest.raises(CalculationError, match=message):
        calculate(expression)


def test_calculate_json_damaged_latex_is_repaired():
    assert str(calculate("\frac{3}{4} \times 1200\text{ taka}")) == "900"


def test_calculate_plain_fast_path_matches_general_path(monkeypatch):
    def get_outcome(expression):
        try:
            return str(calculate(expression))
        except CalculationError:
            return None

    generator = random.Random(5)
    parts = [
        *"++--**//^()%  ",
        ",200",
        " - ",
        "1",
        "2",
        "10",
        "12",
        "06",
        "1.200",
        "2027",
        "100",
        ", ",
        "max(",
    ]
    candidates = (
        "".join(generator.choices(parts, k=generator.randint(1, 8))) for _ in range(100_000)
    )
    expressions = list(filter(parser.is_plain_expression, candidates))
    expected = list(map(get_outcome, expressions))
    monkeypatch.setattr(parser, "is_plain_expression", lambda _: None)
    assert len(expressions) > 1000
    for expression, outcome in zip(expressions, expected, strict=True):
        assert get_outcome(expression) == outcome, expression


@pytest.mark.parametrize(
    "unit",
    ["1", " ", "1 ", "1,", "1.", "(1)+", "1.125+", "1 cr+", "1°+", "$1*€1+", "1%1", "$", "½"],
)
def test_calculate_longest_input_takes_bounded_time(unit):
    start = time.process_time()
    with suppress(CalculationError):
        calculate("sum(" + unit * (19_900 // len(unit)) + "1-1/1%^ of pi, r.)")
    assert time.process_time() - start < 1
