"""Evaluation cases, and readers for CSV and JSON Lines case files."""

from __future__ import annotations

import csv
import io
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from difflib import get_close_matches
from itertools import islice
from pathlib import Path
from typing import Any

from toolwire._util.json import parse_exact_json
from toolwire._util.text import replace_surrogates
from toolwire.conversation import Json
from toolwire.errors import UsageError
from toolwire.lab.files import JSON_SUFFIXES, iterate_json_values, read_text


@dataclass
class Case:
    """A prompt and its expected outcome. An expectation that is None is not scored.

    Attributes:
        prompt: The user message.
        id: The name of the case in reports.
    """

    prompt: str
    tool: str | Sequence[str] | None = None
    """The tool or tools that must be called, or "none"."""
    arguments: Json | list[Json] | None = None
    """The arguments that a call must contain, or a list of them for several calls."""
    answer: str | int | float | Decimal | None = None
    """The number, date or phrase that the answer must state. "|" separates alternatives."""
    result: Any = None
    """The result that a stubbed tool returns to the model."""
    id: str = ""


_COLUMNS = {
    heading: names.split()[0]
    for names in (
        "prompt question input query প্রশ্ন",
        "tool tools toolname toolcall function functionname টুল",
        "arguments args argument parameters params toolarguments toolargs toolinput",
        "answer ans expected output groundtruth উত্তর",
        "result toolresult",
        "id name case caseid",
    )
    for heading in names.split()
}
_BLANK_VALUES = ("", "-", "–", "—", "n/a")
_MAX_HEADER_ROWS = 30
_MAX_HEADER_CHARS = 100_000
_TYPO_SIMILARITY = 0.74
_CODE_FENCE = re.compile(r"\A```\w*\n(.*)\n```\s*\Z", re.DOTALL)
"""A Markdown fence around the whole file, as copied from a chat."""
_CURLY_QUOTES = str.maketrans("“”„", '"""')
_SCIENTIFIC_NOTATION = re.compile(r"-?\d(?:[.,]\d{1,7})?E\+\d\d+")
_EXCEL_ERROR = re.compile(r"#(?:NAME\?|[A-Z/0]+!|N/A|#{3,})")
_LOST_CHARACTERS = re.compile(
    r"""\ufffd
    | ^\W*\?\?\W*$                     # no letter or digit is left
    | (?<![\w?\u0980-\u09ff)])(?:       # "Why????" is punctuation
        \?{4}                           # a word
        | \?{3}\W{0,3}\w                # a short word before the end of the text
        | \?\?+[ ]\?\?                  # consecutive short words
    )
    | "\?\?+"                           # a JSON string
    | (?<![^\s(-])\?\d                  # a currency sign
    """,
    re.VERBOSE,
)
"""Excel's plain CSV format writes "?" for each character outside the system's code page."""
_LOST_CHARACTERS_FIX = (
    'Open the original workbook, or type the text again, and save it as "CSV UTF-8". '
    "If the question marks are intended, use a JSON Lines file."
)
_EXCEL_TEXT = re.compile(r"""="(.*)"|'([\d=+-][^']*)""", re.DOTALL)
_DECIMAL_COMMA = re.compile(r"\D*[\d.]+,(?:\d\d?|\d{4,})\D*")
_NOTES_HEADING = re.compile(r"|(?:note|comment|remark)s?|মন্তব্য", re.IGNORECASE)
_GROUPED_NUMBER = re.compile(r"\D*\d{1,3},\d{3}(?:\.\d+)?")
_AMBIGUOUS_NUMBER = re.compile(r"\D*[1-9]\d{0,2}[.,]\d{3}\D*")

_NumberedRow = tuple[int, Json]


def read_cases(path: str | os.PathLike[str]) -> list[Case]:
    """Read cases from a CSV or JSON Lines file.

    Args:
        path: A UTF-8 file with a "prompt" column or key.

    Returns:
        The cases in file order. The default ID is the line number.

    Raises:
        UsageError: The file is unreadable, empty, malformed or ambiguous.
    """
    path = Path(path)
    text = _CODE_FENCE.sub(r"\n\1", read_text(path))
    is_json = path.suffix.lower() in JSON_SUFFIXES or re.match(r'\s*\[?\s*\{\s*"', text)
    cases = []
    for line, fields in _parse_json_rows(text, path) if is_json else _parse_csv_rows(text, path):
        try:
            cases.append(_create_case(fields, line))
        except UsageError as error:
            raise UsageError(f"{path}, line {line}: {error}") from None
    if not cases:
        raise UsageError(f"{path} contains no cases.")
    return cases


def _normalize_heading(heading: str) -> str:
    compact = re.sub(r"\(.*?\)|[\s_.:*\ufeff-]", "", heading.lower())
    unprefixed = re.sub(
        r"^(?:expect(?:ed|s)?|correct|right|final|user|সঠিক|প্রত্যাশিত)|expected$", "", compact
    )
    # "Expected result" is the answer column, not the stub result column.
    is_answer = unprefixed != compact and unprefixed in (
        "result",
        "response",
        "reply",
        "value",
        "text",
    )
    return "answer" if is_answer and not compact.startswith("user") else unprefixed or compact


def _map_columns(headings: Sequence[str], location: str) -> list[str | None]:
    """Map `headings` to case fields. Ignore unknown headings, unless they look misspelled."""
    normalized = list(map(_normalize_heading, headings))
    columns = [_COLUMNS.get(heading) for heading in normalized]
    for index, column in enumerate(columns):
        if column and columns.count(column) > 1:
            if normalized.count(column) != 1 and column != "id":
                raise UsageError(f"{location}: more than one column contains the {column}.")
            columns[index] = column if normalized[index] == column else None
        elif not column and normalized[index]:
            missing = {"prompt", "tool", "arguments", "answer"}.difference(columns)
            substring_matches = sorted(name for name in missing if name in normalized[index])
            if (
                not substring_matches
                and "answer" in missing
                and "expect" in headings[index].lower()
            ):
                substring_matches = ["answer"]
            for suggestion in substring_matches or get_close_matches(
                normalized[index], missing, n=1, cutoff=_TYPO_SIMILARITY
            ):
                raise UsageError(
                    f"{location}: unknown column {headings[index]!r}. Is it {suggestion!r}?"
                )
    return columns


def _parse_json_rows(text: str, path: Path) -> Iterator[_NumberedRow]:
    columns_by_keys: dict[tuple[str, ...], list[str | None]] = {}
    for line, value in iterate_json_values(text, path, Decimal):
        for number, item in enumerate(value if isinstance(value, list) else [value], 1):
            if not isinstance(item, dict):
                raise UsageError(f'{path}, line {line}: a case is an object with a "prompt".')
            if (keys := tuple(item)) not in columns_by_keys:
                columns_by_keys[keys] = _map_columns(keys, f"{path}, line {line}")
            fields = {
                key: field_value
                for key, field_value in zip(columns_by_keys[keys], item.values(), strict=True)
                if key
            }
            if fields.get("tool", "") is None:
                fields["tool"] = "none"
            yield line, ({"id": f"case {number}"} if isinstance(value, list) else {}) | fields


def _split_csv_rows(text: str, delimiter: str, strict: bool) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and cells of each non-empty row."""
    reader = csv.reader(
        io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=strict
    )
    line = 1
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise UsageError(f"line {line}: {error}. Check its quotation marks.") from error


def _detect_header(text: str, path: Path) -> tuple[str, int, list[str]]:
    """Return the delimiter, line number and cells of the row that names the most columns."""
    candidates = []
    for delimiter in "\t,;|":
        with suppress(UsageError):
            for line, cells in islice(
                _split_csv_rows(text[:_MAX_HEADER_CHARS], delimiter, False), _MAX_HEADER_ROWS
            ):
                recognized = {_COLUMNS.get(_normalize_heading(cell)) for cell in cells} - {None}
                if "prompt" in recognized:
                    candidates.append((len(recognized), delimiter, line, cells))
    if not candidates:
        if _LOST_CHARACTERS.search(first_line := text.partition("\n")[0][:80]):
            raise UsageError(f"{path}, {_describe_lost_characters(first_line, 1)}")
        raise UsageError(f'{path} needs a header row with a "prompt" column.')
    return max(candidates, key=lambda candidate: candidate[0])[1:]


def _parse_csv_rows(text: str, path: Path) -> list[_NumberedRow]:
    delimiter, header_line, headings = _detect_header(text, path)
    columns = _map_columns(headings, f"{path}, line {header_line}")
    for heading in filter(_LOST_CHARACTERS.search, headings):  # It may have named the answer.
        if not _LOST_CHARACTERS.sub("", heading).strip("? ") and "answer" not in columns:
            raise UsageError(f"{path}, {_describe_lost_characters(heading, header_line)}")
    body = "\n" * header_line + "".join(text.split("\n", header_line)[header_line:])
    rows = []
    try:
        for line, cells in _split_csv_rows(body, delimiter, True):
            if any(cells[len(columns) :]) or (
                delimiter == "," and _is_answer_split(cells, headings, columns)
            ):
                raise UsageError(
                    f"line {line} has more cells than the header. "
                    f"Put a cell that contains {delimiter!r} in double quotes."
                )
            if cells != headings:
                pairs = zip(columns, cells, strict=False)
                rows.append((line, {key: _unescape_cell(cell, line) for key, cell in pairs if key}))
        _reject_ambiguous_numbers(rows)
    except UsageError as error:
        raise UsageError(f"{path}, {error}") from None
    return [(line, row) for line, row in rows if any(v for key, v in row.items() if key != "id")]


def _is_answer_split(cells: list[str], headings: list[str], columns: list[str | None]) -> bool:
    """Return whether an unquoted answer such as 3,592 extends into the notes column."""
    index = columns.index("answer") if "answer" in columns else len(cells)
    if index + 1 >= len(cells) or not _NOTES_HEADING.fullmatch(headings[index + 1]):
        return False
    return bool(_GROUPED_NUMBER.fullmatch(f"{cells[index]},{cells[index + 1]}"))


def _unescape_cell(cell: str, line: int) -> str:
    """Remove spreadsheet text escapes. Reject a value that a spreadsheet has corrupted."""
    if _SCIENTIFIC_NOTATION.fullmatch(cell) or _EXCEL_ERROR.fullmatch(cell):
        raise UsageError(
            f"line {line}: {cell!r} was corrupted by a spreadsheet. "
            "Format the column as text and enter it again."
        )
    if _LOST_CHARACTERS.search(cell):
        raise UsageError(_describe_lost_characters(cell, line))
    match = _EXCEL_TEXT.fullmatch(cell)
    return (match[1] or match[2] or "") if match else cell


def _describe_lost_characters(text: str, line: int) -> str:
    return (
        f"line {line}: {text[:80]!r} lost characters when the file was saved in another encoding. "
        f"{_LOST_CHARACTERS_FIX}"
    )


def _reject_ambiguous_numbers(rows: list[_NumberedRow]) -> None:
    answers = [(line, row.get("answer", "")) for line, row in rows]
    if decimal_comma_answer := next(
        (text for _, text in answers if _DECIMAL_COMMA.fullmatch(text)), None
    ):
        for line, text in answers:
            if _AMBIGUOUS_NUMBER.fullmatch(text):
                raise UsageError(
                    f"line {line}: given {decimal_comma_answer!r}, the answer {text!r} "
                    "could be thousands or decimals. Write all answers with a decimal point."
                )


def _create_case(fields: Json, line: int) -> Case:
    values: Json = {
        key: value
        for key, value in fields.items()
        if not (isinstance(value, str) and value.strip().lower() in _BLANK_VALUES)
        and value is not None
    }
    if not isinstance(values.get("prompt"), str):
        raise UsageError("a case needs a prompt, as text.")
    values["prompt"] = replace_surrogates(values["prompt"])
    if isinstance(values.get("answer"), dict | list | float):  # only NaN and Infinity are floats
        raise UsageError("the answer must be text or a number.")
    if isinstance(values.get("arguments"), str):
        values["arguments"] = _parse_arguments(values["arguments"])
    values["id"] = str(values.get("id", f"line {line}"))
    return Case(**values)


def _parse_arguments(text: str) -> Any:
    for candidate in (text, text.translate(_CURLY_QUOTES).replace("\xa0", " ")):
        with suppress(ValueError, RecursionError):
            return parse_exact_json(candidate)
    raise UsageError(f'the arguments must be JSON, such as {{"city": "Dhaka"}}, not {text[:80]!r}.')
