"""Detects notation that has two plausible interpretations with different values."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from decimal import Decimal
from functools import cache, partial
from typing import NamedTuple

from toolwire.calc.currencies import CURRENCY_CODES
from toolwire.calc.exact import CalculationError, Exact
from toolwire.calc.functions import FUNCTIONS
from toolwire.calc.numerals import CURRENCY_SIGNS, CURRENCY_WORDS, SCALES, SUPERSCRIPTS

_Match = re.Match[str]
_Outcome = tuple[str, str] | str | None
"""Two replacements for an ambiguous match, a note for a probable one, or None for a clear one."""

_MAX_QUOTED_LENGTH = 200
_CONTEXT_LENGTH = 24
_MAX_BARE_CRORES = 100
_MAX_REWRITE_PASSES = 4
_WORK_PER_MATCH = 10


class _Rule(NamedTuple):
    guard: str
    """A fast lower-case pattern. `pattern` is compiled and tried only if this one is found."""
    pattern: str
    reason: str
    classify_match: Callable[[_Match], _Outcome]


def _join_words(words: Iterable[str]) -> str:
    alternatives = "|".join(sorted(words, key=len, reverse=True))
    return rf"(?=[^\W\d])(?<![a-z])(?:{alternatives})(?![a-z\u0980-\u09e3])"


CURRENCY_PATTERN = rf"(?:[{CURRENCY_SIGNS}]|{_join_words(CURRENCY_WORDS)}(?:\.(?= ?\d))?)"
"""Matches one currency sign or name."""

_SCALE = _join_words(SCALES)
_START = r"(?<![\d.])(?<!\d[, '_e])"
_NUMBER = rf"{_START}\d++(?:[., '_]\d++)*+"
_AMOUNT = rf"(?:{CURRENCY_PATTERN} ?)?{_NUMBER}(?: ?{CURRENCY_PATTERN})?"
_EXPONENT = rf"(?: ?(?:\^|\*\*) ?(?:[-+]?[\d.]++|[({{][-+ \d.]++[)}}])|[{SUPERSCRIPTS}]++)"
_EURO = "€|" + _join_words(name for name, code in CURRENCY_CODES.items() if code == "EUR")
_REMAINDER_NOTE = "the % before an operand is the remainder; for a percentage write '% of'"
_RULES: list[_Rule] = []


def check_ambiguities(text: str, arithmetic: Exact) -> list[str]:
    """Check that `text` has one plausible interpretation.

    Args:
        text: The expression, in its original case and with `×`, `÷` and `–` preserved.
        arithmetic: The backend that is charged for the work.

    Returns:
        A note for each part where one interpretation is much more likely than the other.

    Raises:
        CalculationError: Two interpretations are plausible. The message has a rewrite for each.
    """
    notes = []
    lowered = text.lower()
    for find_guard, rule in _compile_guards():
        if not find_guard(lowered):
            continue
        for match in _compile_pattern(rule.pattern).finditer(text):
            arithmetic.charge_work(_WORK_PER_MATCH)
            outcome = rule.classify_match(match)
            if isinstance(outcome, tuple):
                raise CalculationError(f"{rule.reason}. {_format_advice(match, outcome)}")
            if outcome:
                notes.append(outcome)
    return notes


def _format_advice(match: _Match, replacements: tuple[str, str]) -> str:
    if len(match.string) > _MAX_QUOTED_LENGTH:
        source, first, second = (part[:_MAX_QUOTED_LENGTH] for part in (match[0], *replacements))
        advice = f"Replace {source} with {first} or {second}"
    else:
        advice = f"Write {_rewrite_text(match.string, 0)} or {_rewrite_text(match.string, 1)}"
    return " ".join(advice.split())


def _rewrite_text(text: str, choice: int) -> str:
    """Resolve every ambiguity in `text`, so that the rewrite is not rejected in turn."""
    for rule in _RULES * _MAX_REWRITE_PASSES:
        text = _compile_pattern(rule.pattern).sub(partial(_replace_match, rule, choice), text)
    return text


def _replace_match(rule: _Rule, choice: int, match: _Match) -> str:
    outcome = rule.classify_match(match)
    return outcome[choice] if isinstance(outcome, tuple) else match[0]


@cache
def _compile_guards() -> list[tuple[Callable[[str], _Match | None], _Rule]]:
    return [(re.compile(rule.guard).search, rule) for rule in _RULES]


@cache
def _compile_pattern(pattern: str) -> re.Pattern[str]:
    """Compile on first use, so that an unused rule adds nothing to the import time."""
    return re.compile(pattern, re.IGNORECASE)


def _register_rule(
    guard: str, pattern: str, reason: str
) -> Callable[[Callable[[_Match], _Outcome]], None]:
    return lambda classify: _RULES.append(_Rule(guard, pattern, reason, classify))


def _contains_pattern(text: str, pattern: str) -> bool:
    return _compile_pattern(pattern).search(text) is not None


def _is_preceded_by(match: _Match, pattern: str) -> bool:
    context = match.string[max(0, match.start() - _CONTEXT_LENGTH) : match.start()]
    return _contains_pattern(context.rstrip(), rf"(?:{pattern})\Z")


def _is_followed_by(match: _Match, pattern: str) -> bool:
    context = match.string[match.end() : match.end() + _CONTEXT_LENGTH]
    return _contains_pattern(context.lstrip(), rf"\A(?:{pattern})")


def _is_factor(match: _Match) -> bool:
    operator = r"[*/×÷x%]|times|of|mod|by|divided|multiplied"
    return _is_preceded_by(match, operator) or _is_followed_by(match, rf"(?!/-)(?:{operator})")


def _has_nearby_match(match: _Match, pattern: str) -> bool:
    """Search a bounded window, which keeps the total time linear in the number of matches."""
    start = max(0, match.start() - _MAX_QUOTED_LENGTH // 2)
    return _contains_pattern(match.string[start : start + _MAX_QUOTED_LENGTH], pattern)


def _parse_magnitude(number: str) -> Decimal:
    whole, _, decimals = re.sub(r"[^\d.]", "", number).partition(".")
    return Decimal(f"0{whole}.{decimals.replace('.', '')}")


@_register_rule(
    r"\.(?<=\d\.)\d{3}(?!\d)",
    rf"{_START}(?![0০])(\d{{1,3}})\.(\d{{3}})(?![\de]|[.,]\d)",
    "A period before three digits could be a thousands separator or a decimal point",
)
def _classify_thousands_period(match: _Match) -> _Outcome:
    if _is_followed_by(match, rf"{_SCALE}|%") or not _has_nearby_match(match, CURRENCY_PATTERN):
        return None
    # A factor such as 1.085 is usually a rate, and $3.499 is usually a unit price.
    has_padding = int(match[2]) % 100 == 0
    if _is_preceded_by(match, _EURO) or _is_followed_by(match, _EURO):
        is_ambiguous = True
    elif _is_preceded_by(match, CURRENCY_PATTERN) or _is_followed_by(match, CURRENCY_PATTERN):
        is_ambiguous = has_padding or (not _is_factor(match) and _has_nearby_match(match, _EURO))
    else:
        is_ambiguous = (has_padding or not _is_factor(match)) and _has_nearby_match(match, _EURO)
    decimal = match[0][:-1] if int(match[2][-1]) == 0 else match[0] + "0"
    return (match[1] + match[2], decimal) if is_ambiguous else None


@_register_rule(
    r"\([^-+*/()]++(?:/- *+)?\)",
    rf"\( *+(?P<amount>{_AMOUNT}(?P<scale> ?{_SCALE}(?: ?{CURRENCY_PATTERN})?)?)(?:/-)? *+\)",
    "Parentheses around an amount could mark it as negative or only group it",
)
def _classify_parenthesized_amount(match: _Match) -> _Outcome:
    amount = match["amount"]
    has_currency_prefix = _is_preceded_by(match, CURRENCY_PATTERN)
    follows_operator = has_currency_prefix or _is_preceded_by(
        match, r"\A|[-–+/×÷(\[{,;=]|(?<!\*)\*|(?<![a-z])(?:x|plus|minus|times|by|যোগ|বিয়োগ)"
    )
    if not follows_operator or _is_followed_by(match, rf"[(\d^!%°{SUPERSCRIPTS}]|\*\*"):
        return None
    is_money = has_currency_prefix or _is_followed_by(match, CURRENCY_PATTERN)
    is_money = is_money or _contains_pattern(amount, CURRENCY_PATTERN)
    if _is_factor(match):
        is_ambiguous = not match["scale"] and (is_money or "," in amount)
        return (f"(-{amount})", amount) if is_ambiguous else None
    if not is_money and "." not in amount and _is_followed_by(match, r",\d"):
        return None  # In max((1,234),5), the parentheses disambiguate the commas.
    if is_money or match["scale"] or _contains_pattern(amount, r"(?<![\d.])\d{3}|\.\d\d\Z"):
        return f"(-{amount})", amount
    return "the parentheses around a single number do not make it negative"


@_register_rule(
    r"[-–](?:\s*+(?:[+*/×÷),;]|\Z)|\s++[-–]|[-–]\s)",
    rf"({_AMOUNT})[-–](?=\s*+(?:[+*/×÷),;]|\Z)|\s++[-–]|[-–]\s)",
    "A minus directly after an amount could be its sign or an operator",
)
def _classify_trailing_minus(match: _Match) -> _Outcome:
    return f"(-{match[1]})", match[1] + (" -" if _is_followed_by(match, "[-–+]") else "")


@_register_rule(
    r"[cd]r",
    rf"({_AMOUNT}) ?(cr|dr)(?![a-z])\.?",
    "CR and DR mark a credit and a debit, whose signs depend on the account, and cr is also crore",
)
def _classify_ledger_suffix(match: _Match) -> _Outcome:
    amount, suffix = match.groups()
    if suffix.lower() == "dr":
        return f"(-{amount})", amount
    if _has_nearby_match(match, _join_words(["dr"])):
        return amount, f"(-{amount})"
    if _has_nearby_match(match, _join_words(["lakhs?", "lacs?", "crores?"])):
        return None
    is_small = _parse_magnitude(amount.lstrip("TtKkRrSs. ")) < _MAX_BARE_CRORES
    has_cents = _contains_pattern(amount, r"\.\d0\Z" if suffix == "cr" else r"\.\d\d\Z")
    # A small term is plausible beside a credit, but not beside tens of millions.
    has_plain_term = _has_nearby_match(match, r"(?:\A|[-+]) ?\D?[\d.,]++ ?(?:[-+]|\Z)")
    is_foreign = _contains_pattern(amount, "[$€£]")
    if is_small and not (suffix == "CR" or has_cents or has_plain_term or is_foreign):
        return "cr is crore"
    return amount, f"{amount} crore"


@_register_rule(
    r"% *+(?!of)[\w.(\[√]",
    rf"(?P<left>{_NUMBER})(?P<before> ?)%(?P<after> *+)(?=(?P<right>\.?\d[\d.,]*+|[(\[])|[√π]"
    r"|(?:pi|sqrt|round|abs|min|max|sum|mean)\b)",
    "% before an operand could be a percentage or the remainder",
)
def _classify_percent_sign(match: _Match) -> _Outcome:
    left, right = match["left"], match["right"] or ""
    if right in ("(", "["):
        return _REMAINDER_NOTE if match["before"] and _is_followed_by(match, r".[^)]{3}") else None
    # A remainder by a larger number is the left operand itself, which is rarely the intent.
    is_trivial = not right or _parse_magnitude(left) < _parse_magnitude(right)
    if match["before"] and match["after"]:
        return _REMAINDER_NOTE if is_trivial else None
    if is_trivial or match["after"]:
        return f"{left}% of ", f"{left} mod "
    return _REMAINDER_NOTE


@_register_rule(
    r"[x×*] *+10",
    rf"(?P<operator>[/÷]|by)(?P<space> *+)(?P<mantissa>(?:{CURRENCY_PATTERN} ?)?-?{_NUMBER})"
    rf" *+(?P<times>[x×*]) *+(?P<power>10{_EXPONENT})",
    "A power of ten after a divisor could belong to the divisor or multiply the quotient",
)
def _classify_scientific_divisor(match: _Match) -> _Outcome:
    operator, mantissa, power = match["operator"], match["mantissa"], match["power"]
    if match["times"] == "*" and "**" in power:
        return None
    if match["times"] == "*":
        return "the power of ten multiplies the quotient, not the divisor"
    prefix = operator + match["space"]
    return f"{prefix}({mantissa} × {power})", f"{prefix}{mantissa} * ({power})"


@_register_rule(
    r"(?:÷|/\s|by) *+\d[\d., ]{0,40}+/",
    rf"(?P<operator>(?:÷|(?<=\s)/(?=\s)|divided by) *+)(?P<top>{_NUMBER})/(?P<bottom>{_NUMBER})"
    rf"(?![/^e!{SUPERSCRIPTS}]|\*\*)",
    "A fraction after a division sign could be one divisor or two",
)
def _classify_fraction_divisor(match: _Match) -> _Outcome:
    operator, numerator, denominator = match.groups()
    return f"{operator}({numerator}/{denominator})", f"{operator}{numerator} / {denominator}"


@_register_rule(
    r"/ ?\d ?(?:%|[^\W\d])",
    rf"{_START}([1-9১-৯]) ?/ ?([1-9১-৯])( ?(?:{_SCALE}|%(?! ?[\d(])))",
    "A scale or % after a fraction could apply to the fraction or to its denominator",
)
def _classify_scaled_fraction(match: _Match) -> _Outcome:
    numerator, denominator, suffix = match.groups()
    return f"({numerator}/{denominator}){suffix}", f"{numerator}/({denominator}{suffix})"


@_register_rule(r"\)%", r"\)%(?: ?\(| \d)", "")
def _classify_percent_after_group(match: _Match) -> _Outcome:
    return _REMAINDER_NOTE


@_register_rule(r"\^1/", r"\^1/\d", "")
def _classify_fractional_exponent(match: _Match) -> _Outcome:
    return "the power is evaluated before the division; for a root write ^(1/n)"


@_register_rule(r" \d{3}/", rf"{_START}\d{{1,3}} (\d{{3}})/(\d{{3,4}})(?![\d.,])", "")
def _classify_grouped_numerator(match: _Match) -> _Outcome:
    is_proper = int(match[1]) < int(match[2])
    return "the space groups digits and does not form a mixed number" if is_proper else None


@_register_rule(
    r"–|-\S[\d.,]{0,40}+ ?(?:%|[^\W\d])",
    rf"(?P<low>{_AMOUNT})(?P<dash>[-–])(?P<high>{_AMOUNT})(?P<scale> ?(?:{_SCALE}|%))?",
    "A dash between ascending numbers could be a subtraction or a range",
)
def _classify_range(match: _Match) -> _Outcome:
    low, dash, high, scale = match.groups("")
    if (dash == "-" and not scale) or _parse_magnitude(low) >= _parse_magnitude(high):
        return None
    if _is_preceded_by(match, r"[\d^]|\^\(") or ("%" in scale and _parse_magnitude(low) == 1):
        return None  # 1-15% is a discount factor.
    return f"{low} - {high}{scale}", f"mean({low}, {high}){scale}"


@_register_rule(
    r" of (?<=\d of )",
    rf"{_START}(\d++) of (\d++(?:,\d++)*+)(?![./%])",
    "'of' between integers could be a product or a proportion",
)
def _classify_integer_share(match: _Match) -> _Outcome:
    if _is_preceded_by(match, r"[/÷^]"):
        return None
    return f"{match[1]} * {match[2]}", f"{match[1]} / {match[2]}"


@_register_rule(
    r"pi|π",
    r"(?<![a-z])(sin|cos|tan|ln|exp) ?(?:(\d++) ?(pi|π)|(pi|π)(?= ?/ ?\d))((?: ?/ ?\d++)?)",
    "The argument of a function without parentheses is unclear",
)
def _classify_bare_argument(match: _Match) -> _Outcome:
    name, factor, trailing_pi, leading_pi, divisor = match.groups("")
    first, rest = factor or leading_pi, trailing_pi + divisor
    return f"{name}({first}{rest})", f"{name}({first}){rest}"


@_register_rule(
    r" \d{3}[.\d]{0,20}+ ?\]?\)",
    r"(?<![a-z])([a-z]++)\(\[? ?(\d{1,3}(?: \d{3})++(?:\.\d++)?) ?\]?\)",
    "A space between digits could group them or separate arguments",
)
def _classify_spaced_arguments(match: _Match) -> _Outcome:
    name, numbers = match.groups()
    function = FUNCTIONS.get(name.lower())
    if not function or function.min_count > 1 or function.max_count <= 2:
        return None
    return f"{name}({numbers.replace(' ', '')})", f"{name}({numbers.replace(' ', ', ')})"


@_register_rule(r"round\(\d++,", r"round\(\d++,\d\d?\)", "")
def _classify_rounded_integer(match: _Match) -> _Outcome:
    return "the comma separates arguments and is not a decimal comma"
