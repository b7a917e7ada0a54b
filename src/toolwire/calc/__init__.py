"""An exact calculator for expressions as people and models write them.

`parser` delegates each operation to an arithmetic backend. `exact` is tried first. An expression
with no exact rational value is evaluated again with `intervals`, which imports mpmath.
"""

from __future__ import annotations

from toolwire.calc.exact import CalculationError, Exact, Inexact
from toolwire.calc.parser import Parser
from toolwire.calc.result import Calculation

__all__ = ["Calculation", "CalculationError", "calculate"]


def calculate(text: str) -> Calculation:
    """Evaluate an arithmetic expression.

    Args:
        text: The expression, in plain notation or LaTeX.

    Returns:
        The value, with notes on how the expression was interpreted.

    Raises:
        CalculationError: `text` is invalid or ambiguous, has no value or exceeds a limit.
    """
    arithmetic = Exact()
    parser = Parser(text, arithmetic)
    try:
        (numerator, denominator), notes = parser.evaluate_expression()
    except Inexact:
        from toolwire.calc.intervals import approximate_expression

        return approximate_expression(text, arithmetic.work_units)
    return Calculation(numerator, denominator, True, notes)
