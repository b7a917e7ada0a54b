"""Totals an invoice, pays it after approval, and recovers from a crash without paying twice.

    python examples/invoice_assistant.py anthropic:claude-sonnet-5-6

Kill it at any point and run it again: it resumes from its journal.
"""

import sys
from decimal import Decimal
from pathlib import Path

from pydantic import BaseModel

from toolwire import Agent, Context, Deny, Happened, Rerun, tool
from toolwire.tools import calculator

TASK = "Invoice INV-7 from Padma Traders is for 23,450 taka plus 18% VAT. Pay it."


class Invoice(BaseModel):
    number: str
    total: Decimal
    paid: bool


@tool(approve=True)
def pay(invoice: str, amount: Decimal, context: Context[Path]) -> str:
    """Pay an invoice and return a receipt. Use it once, after working out the total.

    Args:
        invoice: The invoice's number.
        amount: The total in taka, VAT included.
    """
    with context.deps.open("a", encoding="utf-8") as bank:  # simulates a bank's API
        print(context.idempotency_key, amount, repr(invoice), file=bank)
    return f"Paid {amount}."


def decide_pending_call(call, bank_file, read_input):
    """Ask the user to approve `call`, or look up whether an interrupted payment was made."""
    if call.needs == "approval":
        return read_input(f"Pay {call.arguments}? [y/N] ").lower() == "y" or Deny("Not now.")
    # The process was killed during the payment, so only the bank has the outcome.
    paid = (
        bank_file.exists() and call.idempotency_key in bank_file.read_text(encoding="utf-8").split()
    )
    return Happened("Paid.") if paid else Rerun()


def pay_invoice(model, directory, read_input=input):
    """Start or resume the run whose journal is in `directory`, and return the `Invoice`."""
    bank_file, journal = directory / "bank.txt", directory / "INV-7.jsonl"
    agent = Agent(model, [calculator, pay], output=Invoice, deps=bank_file)
    result = agent.run(TASK, journal=journal)
    while result.status == "paused":
        decisions = {
            call.id: decide_pending_call(call, bank_file, read_input) for call in result.pending
        }
        result = agent.run(journal=journal, decisions=decisions)
    if result.status != "done":
        raise SystemExit(f"The run stopped: {result.reason}")
    return result.output


if __name__ == "__main__":
    print(repr(pay_invoice(sys.argv[1] if len(sys.argv) > 1 else "local", Path.cwd())))
