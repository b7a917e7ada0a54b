"""The tools of eval_record.jsonl. Its keys hash this file's source, so do not edit or format it."""

from decimal import Decimal

from toolwire import tool


@tool(repeatable=True, check=True)
def get_price(item: str, quantity: int = 1) -> int:
    """Return the total price in taka.

    Args:
        item: The product name.
        quantity: The number of units.
    """
    return 120 * quantity


@tool(approve=True)
def pay_invoice(amount: Decimal) -> str:
    """Pay an invoice."""
    raise AssertionError
