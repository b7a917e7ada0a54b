"""Formats counts, durations and costs for display."""

from __future__ import annotations

from decimal import Decimal


def format_range(first: int, last: int) -> str:
    """Format an inclusive range of message numbers."""
    return f"message {first}" if first == last else f"messages {first}–{last}"


def format_duration(seconds: float) -> str:
    """Format `seconds` as milliseconds or seconds."""
    if seconds < 0.001:
        return "<1 ms"
    return f"{seconds * 1000:.0f} ms" if seconds < 0.9995 else f"{seconds:,.1f} s"


def format_dollars(cost: Decimal | None) -> str:
    """Format `cost` to cents, or to three significant digits if it is below a dollar."""
    if cost is None:
        return "unknown"
    dollars, fraction = f"{cost:,.{max(2, 2 - cost.adjusted())}f}".split(".")
    return f"${dollars}.{fraction.rstrip('0'):0<2}"


def format_percentage(count: int, total: int) -> str:
    """Format `count` as a percentage of `total`, rounded down."""
    return f"{count * 100 // total}%" if total else "unknown"
