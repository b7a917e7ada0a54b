import random
import time

import pytest

from toolwire.calc.latex import convert_latex


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (r"\frac{3}{4} \times 1{,}200", "(3/4) * 1,200"),
        (r"\dfrac{1+2}{\tfrac12}", "((1+2)/((1/2)))"),
        (r"It is $2\frac{1}{2}$ cups.", "It is (2 + 1/2) cups."),
        (r"\frac12\frac13", "(1/2)(1/3)"),
        (r"\[\boxed{\$1{,}200 \text{ each}}\]", "$1,200  each"),
        (r"It costs $5, so $\sqrt[3]{27}$ cost $15.", "It costs $5, so root(27, 3) cost $15."),
        (r"$$\pi\sqrt{2}$$", "pi sqrt(2)"),
        ("\frac{1}{2} \times 4\text{ taka}", "(1/2) * 4 taka"),
        (r"\\frac{1}{2} \\times 4", "(1/2) * 4"),
    ],
)
def test_convert_latex_known_commands_become_plain_text(text, expected):
    assert convert_latex(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "It costs $5 and $10, or $5+$10, or 5$ and 10$, or $.50-$.75.",
        "Pay $5 (in $) or $ 6 and $ 7.",
        r"\alpha{1} \frac{1} \frac{1}{2 \text",
        r'{"a": {"b": 1}} in C:\log\times',
        "a\textra\tan apple\r\n",
    ],
)
def test_convert_latex_prose_is_unchanged(text):
    assert convert_latex(text) == text


@pytest.mark.parametrize("unit", [r"\frac{", r"\boxed{1", "$1 ", "1", " ", r"1 \frac", "{", "\\"])
def test_convert_latex_long_input_takes_linear_time(unit):
    start = time.process_time()
    convert_latex(r"$\frac{" + unit * 30_000 + "}{1}" * 30_000)
    assert time.process_time() - start < 3


def test_convert_latex_random_input_never_raises():
    generator = random.Random(1)
    parts = [*"\\{{}}[]^$12², ", r"\frac", r"\sqrt", r"\boxed", r"\text", r"\log_", r"\pi"]
    for _ in range(5000):
        convert_latex("".join(generator.choices(parts, k=generator.randint(1, 12))))
