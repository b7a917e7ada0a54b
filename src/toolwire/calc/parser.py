"""A recursive-descent parser that evaluates an expression as it parses it.

expression = product {("+" | "-") product}
product    = operand {["*" | "/" | "//" | "mod"] operand}
operand    = sign operand | (number | group | function | constant) {suffix} ["^" operand]
"""

from __future__ import annotations

from toolwire.calc.exact import HUNDRED, ONE, TWO, CalculationError, Exact, Value
from toolwire.calc.functions import CONSTANTS, FUNCTIONS
from toolwire.calc.notation import NormalizedExpression, normalize_expression
from toolwire.calc.numerals import FROM_SUPERSCRIPT, SCALES, SUPERSCRIPTS, parse_number
from toolwire.calc.syntax_errors import (
    build_arity_error,
    build_token_error,
    format_error_location,
)
from toolwire.calc.tokens import (
    AMOUNT_TERMINATOR,
    CLOSING_BRACKETS,
    CURRENCIES,
    DEGREES,
    DIVIDE,
    END,
    MINUS,
    MODULE_PREFIXES,
    MULTIPLY,
    NAMED_POWERS,
    OPERAND_END,
    OPERAND_START,
    PERCENT,
    PLUS,
    POWER,
    PRODUCT_END,
    RADIANS,
    REMAINDER,
    ROOT_PHRASES,
    is_numeral,
    is_plain_expression,
    starts_operand,
    tokenize_expression,
    tokenize_plain_expression,
)
from toolwire.calc.units import UnitTracker, needs_unit_tracking

MAX_LENGTH = 20_000
MAX_DEPTH = 100
_MAX_SHORT_NUMERAL_LENGTH = 100
_POWERS_OF_TEN = [10**exponent for exponent in range(_MAX_SHORT_NUMERAL_LENGTH)]
_ONE_NUMERALS = {"1", "1.0", "1.00", "১"}


class Parser:
    """Evaluates one expression with one arithmetic backend.

    Args:
        expression: The text to evaluate.
        arithmetic: The backend that performs each operation.

    Raises:
        CalculationError: `expression` is not a string, is too long or is ambiguous.
    """

    __slots__ = (
        "arithmetic",
        "cents_are_hundredths",
        "depth",
        "expression",
        "index",
        "last_percentage",
        "normalized",
        "notes",
        "operators",
        "tokens",
        "units",
    )

    def __init__(self, expression: str, arithmetic: Exact) -> None:
        if not isinstance(expression, str):
            raise CalculationError(f"expression must be a str, not {type(expression).__name__}")
        if len(expression) > MAX_LENGTH:
            raise CalculationError(
                f"The expression is too long: the limit is {MAX_LENGTH:,} characters"
            )
        self.expression = expression
        self.arithmetic = arithmetic
        self.operators: Exact | UnitTracker = arithmetic
        self.index = self.depth = 0
        self.last_percentage: Value = None
        """The latest value that was written as a percentage. It is compared by identity."""
        self.notes: list[str] = []
        self.normalized: NormalizedExpression | None = None
        self.units: UnitTracker | None = None
        self.cents_are_hundredths = False
        if is_plain_expression(expression):
            self.tokens = tokenize_plain_expression(expression)
        else:
            self.normalized = normalize_expression(expression, arithmetic)
            self.notes += self.normalized.notes
            self.tokens = tokens = tokenize_expression(self.normalized.text)
            self.cents_are_hundredths = "¢" in tokens and len(CURRENCIES.intersection(tokens)) > 1
            if needs_unit_tracking(tokens):
                self.operators = self.units = UnitTracker(arithmetic, self.notes)
        self.tokens.append(END)

    def evaluate_expression(self) -> tuple[Value, tuple[str, ...]]:
        """Parse and evaluate the whole expression.

        Returns:
            The value, and the distinct notes on how the expression was interpreted.

        Raises:
            CalculationError: The expression is invalid, has no value or exceeds a limit.
        """
        try:
            value = self._parse_terms()
            if self.tokens[self.index]:
                raise build_token_error(self.tokens, self.index, "an operator")
        except CalculationError as error:
            source = self.normalized or NormalizedExpression(self.expression, self.expression, [])
            raise CalculationError(f"{error}{format_error_location(source, self.index)}") from None
        if self.units:
            value = self.units.remove_unit(value)
        return value, tuple(dict.fromkeys(self.notes)) if self.notes else ()

    def _parse_terms(self) -> Value:
        start = self.index
        total = self._parse_product()
        percentage_count = 0
        is_growth_factor = False
        while True:
            operator = self.tokens[self.index]
            if operator in PLUS:
                combine = self.operators.add
            elif operator in MINUS:
                combine = self.operators.subtract
            else:
                return total
            self.index += 1
            is_percentage = total is self.last_percentage
            term = self._parse_product()
            if term is not self.last_percentage:
                total = combine(total, term)
            elif is_percentage:
                total = self.last_percentage = combine(total, term)
            elif is_growth_factor := is_growth_factor or self._is_growth_factor(start, total):
                total = combine(total, term)
            else:
                change = "added to" if operator in PLUS else "subtracted from"
                self.notes.append(f"the percentage is of the amount it is {change}")
                if (percentage_count := percentage_count + 1) > 1:
                    self.notes.append("successive percentages are compounded")
                total = self.operators.multiply(total, combine(ONE, term))

    def _is_growth_factor(self, start: int, total: Value) -> bool:
        """Return whether the terms from `start` are 1 and rates, as in (1 + 15% + 5%)."""
        if self.tokens[start] not in _ONE_NUMERALS or self.tokens[start + 1] not in PRODUCT_END:
            return False
        return self.operators.get_sign(self.operators.subtract(total, TWO)) < 0

    def _parse_product(self) -> Value:
        value = self._parse_operand()
        follows_division = False
        while (operator := self.tokens[self.index]) not in PRODUCT_END:
            self.index += 1
            if operator in MULTIPLY:
                value = self.operators.multiply(value, self._parse_operand())
            elif operator in DIVIDE:
                value = self.operators.divide(value, self._parse_operand())
            elif operator == "//":
                quotient = self.operators.divide(value, self._parse_operand())
                value = self._call_function("floor", [quotient])
            elif operator in REMAINDER:
                value = self._call_function("mod", [value, self._parse_operand()])
            else:
                self.index -= 1
                follows_bracket = self.tokens[self.index - 1] in CLOSING_BRACKETS.values()
                is_factor = operator in OPERAND_START or operator.startswith("log")
                if not (is_factor or (follows_bracket and is_numeral(operator))):
                    break
                if follows_division:
                    self.notes.append("the division comes before the implied multiplication")
                value = self.operators.multiply(value, self._parse_operand())
            follows_division = operator in DIVIDE
        return value

    def _parse_operand(self) -> Value:
        token = self.tokens[self.index]
        if token.isdecimal() and len(token) < _MAX_SHORT_NUMERAL_LENGTH:
            value = int(token), 1
        elif token in CLOSING_BRACKETS:
            self._enter_nesting()
            value = self._parse_terms()
            self._leave_nesting(CLOSING_BRACKETS[token])
            return value if self.tokens[self.index] in OPERAND_END else self._parse_suffixes(value)
        elif token in FUNCTIONS:
            return self._parse_call(token)
        else:
            whole, _, decimals = token.partition(".")
            digits = whole + decimals
            if digits.isdecimal() and len(token) < _MAX_SHORT_NUMERAL_LENGTH:
                value = int(digits), _POWERS_OF_TEN[len(decimals)]
            elif is_numeral(token):
                value = parse_number(token, self.arithmetic)
            else:
                return self._parse_prefix(token)
        self.index = index = self.index + 1
        return value if self.tokens[index] in OPERAND_END else self._parse_suffixes(value)

    def _parse_nested_operand(self) -> Value:
        """Skip the current token and parse the operand after it."""
        self._enter_nesting()
        value = self._parse_operand()
        self.depth -= 1
        return value

    def _enter_nesting(self) -> None:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise CalculationError(
                f"The expression is nested too deeply: the limit is {MAX_DEPTH} levels"
            )
        self.index += 1

    def _leave_nesting(self, bracket: str) -> None:
        if self.tokens[self.index] != bracket:
            raise build_token_error(self.tokens, self.index, f"an operator or '{bracket}'")
        self.index += 1
        self.depth -= 1

    def _parse_prefix(self, token: str) -> Value:
        if token in MINUS:
            value = self._parse_nested_operand()
            negated = self.operators.negate(value)
            if value is self.last_percentage:
                self.last_percentage = negated
            return negated
        if token in CURRENCIES:
            return self._attach_unit(self._parse_nested_operand(), token)
        if token == "+" or token in MODULE_PREFIXES or (token, self.index) == ("=", 0):
            return self._parse_nested_operand()
        if token in CONSTANTS:
            self.index += 1
            value = CONSTANTS[token](self.arithmetic)
            return self._parse_suffixes(value if token == "e" else self._attach_unit(value, "rad"))
        if token in ROOT_PHRASES:
            return self._parse_call(ROOT_PHRASES[token])
        if token.startswith("log") and is_numeral(base := token[3:].removeprefix("_")):
            return self._parse_call("log", parse_number(base, self.arithmetic))
        raise build_token_error(self.tokens, self.index, "a number")

    def _parse_call(self, name: str, logarithm_base: Value = None) -> Value:
        _, min_count, max_count = FUNCTIONS[name]
        following = self.tokens[self.index + 1]
        if following == "(":
            arguments = self._parse_arguments()
        elif max_count == 1 or (name == "log" and " " not in following):
            arguments = [self._parse_nested_operand()]
            if self.tokens[self.index] == "(" and name not in ("√", "sqrt"):
                self.notes.append(f"the argument of {name} is only the first operand after it")
        else:
            raise CalculationError(f"{name} requires parentheses: {name}(...)")
        if name == "log":
            if logarithm_base:
                arguments.append(logarithm_base)
            elif len(arguments) == 1:
                self.notes.append("log is the natural logarithm")
        if not min_count <= len(arguments) <= max_count:
            raise build_arity_error(name, min_count, max_count)
        self.arithmetic.charge_work(5 + len(arguments))
        value = self._call_function(name, arguments)
        self.last_percentage = None
        return value if self.tokens[self.index] in OPERAND_END else self._parse_suffixes(value)

    def _call_function(self, name: str, arguments: list[Value]) -> Value:
        if self.units:
            return self.units.call_function(name, arguments)
        return FUNCTIONS[name].compute(self.arithmetic, *arguments)

    def _attach_unit(self, value: Value, token: str) -> Value:
        return self.units.attach_unit(value, token) if self.units else value

    def _parse_arguments(self) -> list[Value]:
        self.index += 1
        self._enter_nesting()
        is_list = self.tokens[self.index] == "[" and self._is_argument_list()
        if is_list:
            self._enter_nesting()
        values = [self._parse_terms()]
        while self.tokens[self.index] in (",", ";"):
            self.index += 1
            values.append(self._parse_terms())
        if is_list:
            self._leave_nesting("]")
        self._leave_nesting(")")
        return values

    def _is_argument_list(self) -> bool:
        """Return whether the current `[` encloses all the arguments, as in sum([1, 2])."""
        depth = 0
        for index in range(self.index, len(self.tokens) - 1):
            depth += (self.tokens[index] == "[") - (self.tokens[index] == "]")
            if not depth:
                break
        self.arithmetic.charge_work((index - self.index) // 4)
        return self.tokens[index + 1] == ")"

    def _parse_suffixes(self, value: Value) -> Value:
        operators = self.operators
        while (token := self.tokens[self.index]) not in OPERAND_END:
            following = self.tokens[self.index + 1]
            if token in PERCENT:
                if token == "%" and following not in OPERAND_END and starts_operand(following):
                    break
                value = self._attach_unit(operators.divide(value, HUNDRED), "%")
                self.last_percentage = value
                if following in ("of", "off"):
                    self.index += 1
                    share = value if following == "of" else operators.subtract(ONE, value)
                    return operators.multiply(share, self._parse_nested_operand())
            elif token in POWER:
                return operators.power(value, self._parse_nested_operand())
            elif token in SCALES:
                value = self._parse_scales(value)
                continue
            elif (result := self._apply_suffix(value, token, following)) is not None:
                value = result
            else:
                break
            self.index += 1
        return value

    def _apply_suffix(self, value: Value, token: str, following: str) -> Value:
        """Return `value` with the suffix `token` applied, or None if `token` is not a suffix."""
        if token == "!":
            return self._call_function("factorial", [value])
        if token in NAMED_POWERS:
            return self.operators.power(value, NAMED_POWERS[token])
        if token[0] in SUPERSCRIPTS and "⁻" not in token[1:] and token != "⁻":
            exponent = parse_number(token.translate(FROM_SUPERSCRIPT).lstrip("-"), self.arithmetic)
            sign = -1 if "⁻" in token else 1
            return self.operators.power(value, (sign * exponent[0], exponent[1]))
        if token == "¢" and self.cents_are_hundredths:
            value = self.operators.divide(value, HUNDRED)
        is_call = token in FUNCTIONS and following == "("
        if token in CURRENCIES or ((token in DEGREES or token in RADIANS) and not is_call):
            return self._attach_unit(value, token)
        return value if token == AMOUNT_TERMINATOR else None

    def _parse_scales(self, value: Value) -> Value:
        """Parse the scale words after `value`: 5 thousand crore, or 2 lakh 50 thousand 300."""
        operators = self.operators
        total = upper_bound = None
        while True:
            scale = 1
            while (token := self.tokens[self.index]) in SCALES:
                self.arithmetic.charge_work(2)
                value = operators.multiply(value, (SCALES[token], 1))
                scale *= SCALES[token]
                self.index += 1
            if upper_bound and operators.get_sign(operators.subtract(value, upper_bound)) >= 0:
                raise CalculationError("Expected an operator between these amounts")
            total = value if total is None else operators.add(total, value)
            # 5k5 can mean 5.5k, so k does not take a following number.
            if scale == 1 or not is_numeral(token) or self.tokens[self.index - 1] == "k":
                return total
            value, upper_bound = parse_number(token, self.arithmetic), (scale, 1)
            self.index += 1
