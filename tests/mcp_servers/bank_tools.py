"""Tools for `toolwire mcp` to serve."""

import os
import time
from decimal import Decimal

from toolwire import Context, image, tool

print("loading the bank")
payments = []


@tool(approve=lambda amount: amount > 100)
def pay(amount: Decimal) -> str:
    """Pay an amount."""
    payments.append(amount)
    return f"paid {amount}"


@tool
def count_payments() -> int:
    """Return the number of payments."""
    return len(payments)


@tool
def write_output(context: Context) -> list:
    """Print, report progress and return an image."""
    print("not JSON")
    os.write(1, b"nor this")
    context.progress("half way")
    time.sleep(0.05)
    return [{"city": "ঢাকা"}, image(b"\x89PNG")]


@tool(timeout=0.05)
def exceed_timeout() -> None:
    """Sleep for longer than the timeout."""
    time.sleep(60)


@tool
def exit_process() -> None:
    """Raise SystemExit."""
    raise SystemExit(3)
