"""Reads user-supplied files: text, JSON, JSON Lines and tool definitions."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from toolwire.errors import UsageError

MAX_BYTES = 100 * 2**20
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")

_NON_WHITESPACE = re.compile(r"[^ \t\n\r]")
_CONTAINER_KEYS = ("tools", "functions", "functionDeclarations", "function_declarations", "result")


def read_text(path: Path) -> str:
    """Read a UTF-8 file of at most `MAX_BYTES`, or raise `UsageError`."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise UsageError(f"{path} is larger than the limit of {MAX_BYTES >> 20} MB.")
        text = path.read_text("utf-8-sig")
        if "\0" not in text:
            return text
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError:
        pass
    raise UsageError(f'{path} is not UTF-8 text. Save it as UTF-8 (in Excel, "CSV UTF-8").')


def iterate_json_values(
    text: str, path: Path, parse_float: Callable[[str], Any]
) -> Iterator[tuple[int, Any]]:
    """Yield the line number and value of each JSON value in `text`."""
    decoder = json.JSONDecoder(parse_float=parse_float)
    end, counted_offset, line = 0, 0, 1
    while (start := _skip_whitespace(text, end)) < len(text):
        line += text.count("\n", counted_offset, start)
        counted_offset = start
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            location = f"{path}, line {error.lineno}, column {error.colno}"
            raise UsageError(f"{location}: not valid JSON: {error.msg}.") from error
        except (RecursionError, ValueError) as error:
            raise UsageError(f"{path}, line {line}: a value is too deep or too long.") from error
        yield line, value


def _skip_whitespace(text: str, offset: int) -> int:
    match = _NON_WHITESPACE.search(text, offset)
    return match.start() if match else len(text)


def read_json(path: Path, parse_float: Callable[[str], Any] = float) -> Any:
    """Return the JSON value in `path`, or a list if the file contains several."""
    values = [value for _, value in iterate_json_values(read_text(path), path, parse_float)]
    if not values:
        raise UsageError(f"{path} is empty.")
    return values[0] if len(values) == 1 else values


def extract_definitions(document: Any) -> list[Any]:
    """Return the tool definitions in a list, a request, an MCP listing or a single definition."""
    definitions, stack = [], [document]
    while stack:
        item = stack.pop()
        keys = item if isinstance(item, dict) and _is_tool_container(item) else ()
        if isinstance(item, list):
            stack += reversed(item)
        elif container_key := next((key for key in _CONTAINER_KEYS if key in keys), None):
            stack.append(item[container_key] or [])
        else:
            definitions.append(item)
    return definitions


def _is_tool_container(item: dict[str, Any]) -> bool:
    return item.get("type") == "namespace" or not item.keys() & {"name", "type"}


def is_json_file(target: str) -> bool:
    """Return whether the tool target `target` names a JSON file."""
    is_server = target.startswith(("mcp:", "http://", "https://"))
    return target.lower().endswith(JSON_SUFFIXES) and not is_server
