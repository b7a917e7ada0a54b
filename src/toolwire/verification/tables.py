"""Reads Markdown tables, and lists of "label: amount" lines, as rows of quantities."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Iterator
from functools import cached_property

from msgspec import Struct

from toolwire.verification.evidence import Passage
from toolwire.verification.quantities import Quantity
from toolwire.verification.text import compile_keywords


class Row(Struct, dict=True):
    """A table row.

    Attributes:
        text: The whole line.
        cells: The quantity of each cell that has one, by column index from the right.
    """

    text: str
    cells: dict[int, Quantity]

    @cached_property
    def is_total(self) -> bool:
        return bool(TOTAL_LABEL(self.text))

    @cached_property
    def is_deduction(self) -> bool:
        return bool(_DEDUCTION_LABEL(self.text))


class Table(Struct):
    """A table, or a list as a table of one column.

    Attributes:
        headers: The heading of each column, by column index from the right.
        rows: The rows that have a quantity.
    """

    headers: dict[int, str]
    rows: list[Row]


TOTAL_LABEL = compile_keywords("""total* subtotal* net gross sum payable due take.home
    মোট সর্বমোট উপমোট নিট নীট প্রদেয় mot sorbomot""").search
_DEDUCTION_LABEL = compile_keywords("""less minus discount* deduct* advance* paid refund* return*
    rebate* withh* tds vds ছাড়* কর্তন* বাদ অগ্রিম ফেরত""").search
_SEPARATOR_LINE = re.compile(r"[-|:=_─ ]*").fullmatch
_LIST_LINE = re.compile(r"[:=—]|\s[-*•]\s|^\s*[-*•]\s|  ").search
_MAX_LIST_SUFFIX_LENGTH = 12


def find_tables(passage: Passage) -> Iterator[Table]:
    """Yield the tables and lists of `passage`. A list directly below a table continues it."""
    quantities = passage.quantities
    starts = [quantity.start for quantity in quantities]
    table, in_markdown, line_end = Table({}, []), False, -1
    for line in passage.text.split("\n"):
        line_start, line_end = line_end + 1, line_end + 1 + len(line)
        if _SEPARATOR_LINE(line):
            continue
        in_line = quantities[bisect_left(starts, line_start) : bisect_left(starts, line_end)]
        is_header, in_markdown = "|" in line and not in_markdown, "|" in line
        cells = (_read_cells if in_markdown else _read_list_item)(line, line_start, in_line)
        if is_header or not (cells or in_markdown):
            if table.rows:
                yield table
            headers = line.strip().strip("|").split("|") if is_header else []
            table = Table(dict(enumerate(reversed(headers))), [])
        elif cells:
            table.rows.append(Row(line, cells))
    yield table


def _read_cells(line: str, line_start: int, quantities: list[Quantity]) -> dict[int, Quantity]:
    by_column: dict[int, list[Quantity]] = {}
    content_end = len(line.rstrip().removesuffix("|"))
    for quantity in quantities:
        column = line.count("|", quantity.start - line_start, content_end)
        by_column.setdefault(column, []).append(quantity)
    return {
        column: last
        for column, (*others, last) in by_column.items()
        if (not others or last.previous_word == "=") and not last.text[0].isalpha()
    }


def _read_list_item(line: str, line_start: int, quantities: list[Quantity]) -> dict[int, Quantity]:
    """Return the amount that ends the line, apart from its unit and a remark in brackets."""
    if not quantities:
        return {}
    content = line.rstrip(" .।")
    if content.endswith(")") and " (" in content:
        content = content[: content.rindex(" (")]
    content_end = line_start + len(content)
    amounts = [each for each in quantities if each.start < content_end]
    if not amounts or not _LIST_LINE(content) or amounts[-1].previous_word in ("*", "/", "x"):
        return {}
    return {0: amounts[-1]} if content_end - amounts[-1].end <= _MAX_LIST_SUFFIX_LENGTH else {}
