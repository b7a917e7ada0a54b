"""The calculator, as a tool."""

from __future__ import annotations

from toolwire.calc import calculate
from toolwire.definition import tool


@tool(repeatable=True, inline=True, check=True, calculator=True)
def calculator(expression: str) -> str:
    """Work out an arithmetic expression exactly. Use it for every calculation, however simple.
    Returns the result as a number, with ≈ before it if it is rounded.

    Args:
        expression: The whole calculation, with every digit and bracket copied from the question,
            and no words or units. It can use + - * / ^ ( ), % for percent, and functions such
            as sqrt and round.
    """
    return str(calculate(expression))
