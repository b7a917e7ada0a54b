"""Generates seeded questions: arithmetic with exact answers, and questions that need no tool."""

import random
from collections.abc import Callable, Iterator
from fractions import Fraction
from itertools import cycle, islice
from typing import NamedTuple

BENGALI_DIGITS = str.maketrans("0123456789", "০১২৩৪৫৬৭৮৯")
QUESTION_TEMPLATES = [
    *("What is {}?", "Calculate {}.", "{} = ?", "Please work out {}", "How much is {}?", "{}"),
    *("whats {}", "Compute: {}", "Can you tell me what {} comes to?", "Evaluate {} exactly."),
    *("Hi! I need {} for an invoice.", "Quick one: {}", "Give me the value of {}, thanks."),
]


class ArithmeticQuestion(NamedTuple):
    """An arithmetic question and its exact answer."""

    kind: str
    question: str
    value: Fraction


def generate_integer(rng: random.Random, min_digits: int, max_digits: int) -> int:
    """Return a random integer with `min_digits` to `max_digits` digits."""
    digit_count = rng.randint(min_digits, max_digits)
    return rng.randrange(max(2, 10 ** (digit_count - 1)), 10**digit_count)


def format_lakh(value: int) -> str:
    """Format `value` with South Asian digit grouping, as in 12,34,567."""
    head, tail = str(value)[:-3], str(value)[-3:]
    pairs = [head[max(0, end - 2) : end] for end in range(len(head), 0, -2)]
    return ",".join([*reversed(pairs), tail])


def choose_question(
    rng: random.Random, templates: dict[str, Fraction | int], **operands: object
) -> ArithmeticQuestion:
    """Fill a random template, using one digit grouping. Wrap a bare expression in a question."""
    template, value = rng.choice(list(templates.items()))
    format_number = rng.choice([str, str, "{:,}".format, format_lakh])
    text = template.format(
        **{
            name: format_number(operand) if isinstance(operand, int) else operand
            for name, operand in operands.items()
        }
    )
    is_expression = template[-1] not in "?.।"
    return ArithmeticQuestion(
        "", rng.choice(QUESTION_TEMPLATES).format(text) if is_expression else text, Fraction(value)
    )


def generate_large_number_question(rng: random.Random, in_words: bool) -> ArithmeticQuestion:
    """Return a question with large operands."""
    a, b, c = generate_integer(rng, 5, 10), generate_integer(rng, 4, 7), generate_integer(rng, 3, 4)
    symbolic_templates = {
        "{a} × {b}": a * b,
        "{a} * {c}": a * c,
        "{a} + {b} - {c}": a + b - c,
        "{bc} ÷ {c}": b,
        "{a} - {b} x {c}": a - b * c,
        "{c}^3": c**3,
    }
    word_templates = {
        "Multiply {a} by {c}.": a * c,
        "Subtract {c} from {a}.": a - c,
        "Divide {bc} by {c}.": b,
        "{a} times {b}": a * b,
        "Find the product of {b} and {c}.": b * c,
        "{a} minus {b} plus {c}": a - b + c,
        "Add {b} to {a}.": a + b,
        "Split {bc} taka equally among {c} people. How much does each get?": b,
        "{b} squared": b * b,
        "What is the sum of {a}, {b} and {c}?": a + b + c,
    }
    return choose_question(
        rng,
        symbolic_templates | word_templates if in_words else symbolic_templates,
        a=a,
        b=b,
        c=c,
        bc=b * c,
    )


def generate_parentheses_question(rng: random.Random, in_words: bool) -> ArithmeticQuestion:
    """Return a question with parentheses."""
    a, b, c, d = (
        generate_integer(rng, 4, 6),
        generate_integer(rng, 3, 5),
        generate_integer(rng, 2, 3),
        generate_integer(rng, 2, 4),
    )
    symbolic_templates = {
        "({a} + {b}) * {c}": (a + b) * c,
        "{c} × ({a} - {b})": c * (a - b),
        "({a} + {b}) × ({d} - {c})": (a + b) * (d - c),
        "({a} - {b}) / 8 + {d}": Fraction(a - b, 8) + d,
        "{a} - ({b} - {d})": a - (b - d),
        "({a}+{b}+{d})/5": Fraction(a + b + d, 5),
        "{d} + {c} * ({a} + {b})": d + c * (a + b),
        "(({a} + {b}) * {c} - {d}) / 4": Fraction((a + b) * c - d, 4),
    }
    return choose_question(rng, symbolic_templates, a=a, b=b, c=c, d=d)


def generate_percent_question(rng: random.Random, in_words: bool) -> ArithmeticQuestion:
    """Return a question about a percentage."""
    a, p = generate_integer(rng, 4, 7), str(rng.randint(2, 60)) + rng.choice(["", "", ".5", ".25"])
    percentage = a * Fraction(p) / 100
    symbolic_templates = {
        "{p}% of {a}": percentage,
        "{a} × {p}%": percentage,
        "{a} + {p}%": a + percentage,
    }
    word_templates = {
        "What is {p} percent of {a}?": percentage,
        "How much is {p}% VAT on {a} taka?": percentage,
        "Increase {a} by {p}%.": a + percentage,
        "A bill is Tk {a}. Add {p}% service charge and give me the total.": a + percentage,
        "Take {p}% off ${a}.": a - percentage,
        "My commission is {p}% on sales of {a}. How much do I earn?": percentage,
        "What is {a} after a {p}% discount?": a - percentage,
    }
    return choose_question(
        rng, symbolic_templates | word_templates if in_words else symbolic_templates, a=a, p=p
    )


def generate_bengali_question(rng: random.Random, in_words: bool) -> ArithmeticQuestion:
    """Return a question with Bengali digits."""
    a, b, c, p = (
        generate_integer(rng, 5, 7),
        generate_integer(rng, 3, 4),
        generate_integer(rng, 1, 3),
        rng.randint(2, 60),
    )
    symbolic_templates = {
        "{a} × {c}": a * c,
        "{a} + {b} কত?": a + b,
        "({a} - {b}) × {c} = কত?": (a - b) * c,
        "{ac} ÷ {c} কত হয়?": a,
    }
    word_templates = {
        "{ac} কে {c} দিয়ে ভাগ করো।": a,
        "{a} কে {c} দিয়ে গুণ করলে কত হয়?": a * c,
        "{a} থেকে {b} বিয়োগ করুন।": a - b,
        "{a} আর {b} এর যোগফল কত?": a + b,
        "{a} টাকার {p}% কত?": Fraction(a * p, 100),
        "{a} এর {p} শতাংশ বের করুন।": Fraction(a * p, 100),
        "{a} এর সাথে {b} যোগ করলে কত হবে?": a + b,
        "{b} গুণ {c} সমান কত?": b * c,
    }
    generated = choose_question(
        rng,
        symbolic_templates | word_templates if in_words else symbolic_templates,
        a=a,
        b=b,
        c=c,
        p=p,
        ac=a * c,
    )
    return generated._replace(question=generated.question.translate(BENGALI_DIGITS))


GENERATORS: list[Callable[[random.Random, bool], ArithmeticQuestion]] = [
    generate_large_number_question,
    generate_parentheses_question,
    generate_percent_question,
    generate_bengali_question,
]


def generate_arithmetic_questions(
    seed: int, count: int, *, in_words: bool
) -> Iterator[ArithmeticQuestion]:
    """Yield `count` questions, cycling through `GENERATORS`; only symbolic unless `in_words`."""
    rng = random.Random(f"{seed} {in_words}")
    for generator in islice(cycle(GENERATORS), count):
        yield generator(rng, in_words)._replace(kind=generator.__name__)


# Most are hard negatives: they mention money, numbers, time or locations but need no tool.
_NO_TOOL_TEMPLATES = {
    "What is {}?": "VAT|compound interest|a prime number|a time zone|inflation|an invoice",
    "Explain {} in one sentence.": "percentages|daylight saving time|long division|a leap year",
    "What is the capital of {}?": "Bangladesh|Japan|Kenya|Canada|Nepal|Portugal",
    "Who {}?": "wrote Gitanjali|invented the calculator|painted Guernica|won the 2018 World Cup",
    "Name {}.": "3 fruits|2 rivers in Asia|4 colours|5 programming languages",
    "Translate {} into French.": "'good morning'|'what time is it'|'the total price'",
    "In which year did {}?": "World War 2 end|Apollo 11 land|the Berlin Wall fall",
    "What does {} mean?": "HTTP 404|24/7|UTC|net profit",
    "Write one line about {}.": "rain in Dhaka|a clock|the number 7|London at night",
    "{}": "Hello!|Thanks, that is all.|Tell me a joke.|How are you today?|আপনি কেমন আছেন?",
}


def sample_no_tool_questions(seed: int, count: int) -> list[str]:
    """Return `count` questions that need no tool."""
    questions = [
        template.format(topic)
        for template, topics in _NO_TOOL_TEMPLATES.items()
        for topic in topics.split("|")
    ]
    return random.Random(seed).sample(questions, count)
