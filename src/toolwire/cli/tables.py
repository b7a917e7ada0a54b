"""Prints tabular data as an aligned table, CSV or JSON."""

from __future__ import annotations

import csv
import json
import sys
from collections.abc import Sequence

from toolwire._util.text import format_table
from toolwire.cli.terminal import escape_controls, escape_json_controls

Rows = Sequence[Sequence[object]]


def print_table(header: Sequence[str], rows: Rows, text_column_count: int) -> None:
    """Print a table. Columns after `text_column_count` are numeric, and None prints as a dash."""
    lines = [header, *([_format_cell(cell) for cell in row] for row in rows)]
    for line in format_table(lines, text_column_count):
        print(line)


def print_csv(header: Sequence[str], rows: Rows) -> None:
    """Print `header` and `rows` as CSV, with formulas and control characters escaped."""
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerows([_escape_csv_cell(cell) for cell in row] for row in (header, *rows))


def print_json(value: object) -> None:
    """Print `value` as indented JSON, with control characters escaped."""
    print(escape_json_controls(json.dumps(value, ensure_ascii=False, indent=2)))


def _format_cell(cell: object) -> str:
    return f"{cell:,}" if isinstance(cell, int) else escape_controls(str(cell or "-"))


def _escape_csv_cell(cell: object) -> object:
    """Prefix a quote to text that a spreadsheet would evaluate as a formula."""
    if not isinstance(cell, str):
        return cell
    return escape_controls(f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell)
