"""Rule: a table's row product or total does not add up."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from decimal import Decimal
from itertools import accumulate, combinations, permutations

from toolwire.verification.answer import Answer
from toolwire.verification.comparison import format_number, is_derived, is_near_miss, is_rounding
from toolwire.verification.doubt import Doubt
from toolwire.verification.quantities import MEASUREMENT_UNITS, Quantity
from toolwire.verification.tables import TOTAL_LABEL, Row, Table, find_tables
from toolwire.verification.text import compile_keywords

_COUNT_HEADER = compile_keywords("""qty quantity units pcs pieces count hours days nights months
    staff পরিমাণ সংখ্যা""").search
_PRICE_HEADER = compile_keywords("rate price each unit dor dam দর দাম একক*").search
_OPERATIONS: dict[str, Callable[[Decimal, Decimal], Decimal]] = {
    "*": operator.mul,
    "+": operator.add,
    "-": operator.sub,
}
_MAX_RELATED_COLUMNS = 7
_MAX_PLAIN_COLUMNS = 4
_MAX_UNLABELLED_TERMS = 7
"""Up to this many rows, any of them may be a deduction without saying so."""


def check_tables(answer: Answer) -> Iterator[Doubt]:
    """Yield each row and each total that contradicts the rest of its table."""
    if answer.text.count("\n") < 2:
        return
    for table in find_tables(answer):
        yield from _check_rows(answer, table)
        for column in sorted({column for row in table.rows for column in row.cells}):
            yield from _check_totals(answer, table, column)


def _check_rows(answer: Answer, table: Table) -> Iterator[Doubt]:
    """Infer how the columns relate, from the headers or from most rows, and check each row."""
    rows = [row for row in table.rows if len(row.cells) >= 3]
    columns = sorted({column for row in rows for column in row.cells})[:_MAX_RELATED_COLUMNS]
    for index, target in enumerate(columns):
        relations = (
            _find_violations(answer, table, rows, (first, second, target), sign)
            for first, second in combinations(columns[:index:-1], 2)
            for sign in _OPERATIONS
        )
        yield from min((each for each in relations if each is not None), key=len, default=())


def _find_violations(
    answer: Answer, table: Table, rows: list[Row], columns: tuple[int, int, int], sign: str
) -> list[Doubt] | None:
    """Return the rows that break the relation `sign` of `columns`, or None if there is none."""
    match_count, violations = 0, []
    for row in rows:
        if not row.cells.keys() >= set(columns):
            continue
        first, second, stated = (row.cells[column] for column in columns)
        value = _OPERATIONS[sign](first.factor, second.factor)
        error = abs(abs(value) - stated.value)
        if error < stated.precision * (1 if sign == "*" else 2) or (
            sign == "*" and _is_rounded_product(answer, first, second, error)
        ):
            match_count += bool(first.value and second.value)
        elif not (row.is_total or _has_other_unit(first, second, stated)):
            violations.append((row, first, second, stated, value))
        if len(violations) > match_count + 2:
            return None
    is_declared = sign == "*" and _has_product_headers(table, columns[:2], match_count)
    if match_count + is_declared < max(2, 2 * len(violations)):
        return None
    return [
        _create_doubt(stated, f"{first} {sign} {second} is", value)
        for row, first, second, stated, value in violations
        if is_near_miss(stated.value, abs(value))
        and not (len(row.cells) > 3 and any(each.is_percent for each in row.cells.values()))
    ]


def _is_rounded_product(answer: Answer, first: Quantity, second: Quantity, error: Decimal) -> bool:
    relative_error = answer.get_relative_error(first) + answer.get_relative_error(second)
    return error * 2 < first.factor * second.factor * relative_error


def _has_product_headers(table: Table, columns: Sequence[int], match_count: int) -> bool:
    """Return whether the headers of `columns` name a rate, and what it applies to."""
    is_plausible = match_count > 0 and len(table.headers) <= _MAX_PLAIN_COLUMNS
    return any(
        _PRICE_HEADER(rate) and (is_plausible or _COUNT_HEADER(count))
        for count, rate in permutations(table.headers.get(column, "") for column in columns)
    )


def _has_other_unit(first: Quantity, second: Quantity, stated: Quantity) -> bool:
    """Return whether a row may convert its unit, or quote its rate the other way round."""
    is_inverse = second.value and is_rounding(
        first.value / second.value, stated.value, stated.precision
    )
    is_per_batch = "/" in (first.next_word, second.next_word) and any(
        first.value * second.value == stated.value * size for size in (12, 100, 1000)
    )
    return bool(is_inverse) or is_per_batch or stated.next_word in MEASUREMENT_UNITS


class _Section:
    """The rows of one column since the last total."""

    def __init__(self, subtotals: Sequence[Decimal] = ()) -> None:
        self.subtotals = subtotals
        self.values: list[Decimal] = []
        self.signed_values: list[Decimal] = []
        self.is_itemized = True
        """Whether each row has other numbers, such as a quantity, as a list of inputs does not."""
        self.tolerance = Decimal(0)
        """The rounding error that the rows can add up to."""

    def add_row(self, row: Row, cell: Quantity) -> None:
        """Append `cell`, as a deduction if it has a minus or brackets, or its label says so."""
        is_bracketed = "|" in row.text and cell.previous_word in ("(", "-")
        is_deduction = cell.is_negative or is_bracketed or row.is_deduction
        self.values.append(cell.value)
        self.signed_values.append(-cell.value if is_deduction else cell.value)
        self.is_itemized &= len(row.cells) > 1
        self.tolerance += cell.precision / 2

    def list_totals(self) -> list[Decimal]:
        """Return the totals that take in every row. The first follows the rows' signs."""
        first, rest = self.values[0], sum(self.values[1:], Decimal(0))
        totals = [
            abs(sum(self.signed_values, Decimal(0))),
            first + rest,
            max(first - rest, Decimal(0)),
        ]
        if self.subtotals:  # The first row is the previous total.
            totals += (rest, *(each + sign * rest for each in self.subtotals for sign in (1, -1)))
        return totals

    def list_partial_totals(self) -> set[Decimal]:
        """Return what else a total could mean: rows may be remarks, or unmarked deductions."""
        totals: set[Decimal] = set()
        for terms in (self.values, self.signed_values):
            total = sum(terms, Decimal(0))
            totals.update(accumulate(reversed(terms)))
            totals.update(total - count * term for term in terms for count in (1, 2))
        if len(self.values) <= _MAX_UNLABELLED_TERMS:
            sums = {self.values[0]}
            for value in self.values[1:]:
                sums = {each + sign * value for each in sums for sign in (1, -1)}
            totals |= sums
        for subtotal in self.subtotals[:-1]:
            totals |= {subtotal + sign * each for each in totals for sign in (1, -1)}
        return totals

    def has_total(self, stated: Quantity, totals: Iterable[Decimal]) -> bool:
        """Return whether `stated` is one of `totals`, up to rounding."""
        tolerance = self.tolerance + stated.precision / 2
        return any(abs(abs(total) - stated.value) <= tolerance for total in totals)


def _check_totals(answer: Answer, table: Table, column: int) -> Iterator[Doubt]:
    section = _Section()
    for row in table.rows:
        stated = row.cells.get(column)
        if stated is None or stated.is_percent:
            continue
        is_labelled = row.is_total and TOTAL_LABEL(row.text.partition(stated.text)[0])
        if is_labelled and len(section.values) == 1 and not section.subtotals:
            section = _Section()  # It is the total of something else.
        if is_labelled and len(section.values) > 1:
            totals = section.list_totals()
            is_total = section.has_total(stated, totals)
            if not is_total and _omits_row(answer, stated, section, totals[0]):
                yield _create_doubt(stated, "the rows above it add up to", totals[0])
                return
            is_total = is_total or section.has_total(stated, section.list_partial_totals())
            closest = min(totals, key=lambda total: abs(total - stated.value))
            if not is_total and _is_failed_total(answer, stated, section, closest):
                yield _create_doubt(stated, "the rows above it add up to", closest)
                return
            if is_total or len(section.values) > _MAX_UNLABELLED_TERMS:
                section = _Section([*section.subtotals[-2:], stated.value])
        section.add_row(row, stated)


def _omits_row(answer: Answer, stated: Quantity, section: _Section, total: Decimal) -> bool:
    """Return whether every row is a term, and `stated` is the model's own, lower figure."""
    if not total / 2 < stated.value < total or answer.has_source(stated):
        return False
    if format_number(total) in answer.evidence.results:
        return True
    is_plain = not section.subtotals and section.values == section.signed_values
    is_short_by_a_row = total - stated.value in section.values and stated.value < total * Decimal(
        "0.98"
    )
    is_listed = section.is_itemized or all(map(answer.evidence.is_given, section.values))
    return is_plain and is_short_by_a_row and is_listed


def _is_failed_total(answer: Answer, stated: Quantity, section: _Section, total: Decimal) -> bool:
    """Return whether `stated` is meant to be `total`, and is not some other figure."""
    if stated.is_identifier or stated.previous_word == "=" or not is_near_miss(stated.value, total):
        return False
    if answer.has_source(stated) and answer.find_statements(total):
        return False  # The answer has both, so it tells them apart.
    # A list of inputs, such as a price and a rate, is not a column of terms.
    rates = [each.value for each in answer.evidence.prompt.quantities[:12] if each.is_percent]
    terms = section.values[-_MAX_UNLABELLED_TERMS:]
    is_sum = section.is_itemized and stated.value < total * 2
    return is_sum or not is_derived(stated.value, stated.precision, terms, [*terms, *rates])


def _create_doubt(stated: Quantity, clause: str, value: Decimal) -> Doubt:
    expected = format_number(value)
    message = f"The answer says {stated}, but {clause} {expected}"
    return Doubt("wrong_sum", message, str(stated), expected)
