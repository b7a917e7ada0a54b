"""Prepares message parts and call records for the macros in `templates/parts.html`."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from toolwire.conversation import Call, CallResult, Citation, Image, Opaque, Part, ServerCall, Text
from toolwire.execution.results import DENIED, IN_DOUBT, NOT_RUN
from toolwire.execution.serialization import serialize_text
from toolwire.run.result import CallRecord
from toolwire.viewer.formatting import format_duration
from toolwire.viewer.wire import indent_json

Badge = tuple[str, str]
"""A label and its severity: "plain", "good", "warn" or "bad"."""
Paragraph = list[tuple[str, list[int]]]
"""Text fragments, each with the numbers of the sources that it cites."""

_EMBEDDABLE_MEDIA_TYPE = re.compile(r"image/(png|jpeg|gif|webp)")
_MAX_INLINE_ARGUMENT_CHARS = 80
_MAX_VALUE_CHARS = 200_000
_MAX_EXPANDED_CHARS = 2000
_MAX_EXPANDED_LINES = 25
_PREVIEW_CHARS = 70
_TRUNCATION_MARKER = "characters were cut here"
"""Part of the notice that `execution.serialization` puts in a truncated result."""


class Anchor(NamedTuple):
    """The link target of one call."""

    key: str
    tool_name: str


class CallAnchors:
    """Links the calls of one agent to their results. Call IDs can repeat, so keys are numbered."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self._anchors_by_call_id: dict[str, Anchor] = {}
        self._keys: dict[int, str] = {}

    def get_key(self, call: Call | ServerCall) -> str:
        """Return the part of an element ID that identifies the object `call`."""
        return self._keys.setdefault(id(call), f"{self._prefix}{len(self._keys) + 1}")

    def register_call(self, call: Call | ServerCall) -> str:
        """Make `call` the target of the next result with its ID, and return its key."""
        self._anchors_by_call_id[call.id] = anchor = Anchor(self.get_key(call), call.name)
        return anchor.key

    def pop_anchor(self, call_id: object) -> Anchor | None:
        """Remove and return the anchor of the latest call with `call_id`."""
        return self._anchors_by_call_id.pop(str(call_id), None)


class MessageContent(NamedTuple):
    """The parts of a message in display order, with its cited sources."""

    blocks: list[Paragraph | Part]
    sources: list[Citation]
    answered_call_ids: set[str]
    """The IDs of the server calls whose results are in the same message."""


class FullValue(NamedTuple):
    """A tool's return value before truncation."""

    summary: str
    text: str


def group_parts(parts: Sequence[Part]) -> MessageContent:
    """Merge adjacent text parts into paragraphs, since providers split text at citations."""
    source_numbers: dict[Citation, int] = {}

    def number_sources(part: Text) -> list[int]:
        return [
            source_numbers.setdefault(source, len(source_numbers) + 1) for source in part.citations
        ]

    blocks: list[Paragraph | Part] = []
    for is_text, group in groupby(parts, lambda part: isinstance(part, Text)):
        if not is_text:
            blocks += group
            continue
        fragments = [(part.text, number_sources(part)) for part in group if isinstance(part, Text)]
        if any(text or numbers for text, numbers in fragments):
            blocks.append(fragments)
    answered_call_ids = {
        str(part.extra.get("tool_use_id")) for part in parts if isinstance(part, Opaque)
    }
    return MessageContent(blocks, list(source_numbers), answered_call_ids)


def get_part_type(part: Part) -> str:
    """Return the class name of `part`."""
    return type(part).__name__


def is_embeddable_image(image: Image) -> bool:
    """Return whether `image` has inline data in a raster format."""
    return bool(image.data and _EMBEDDABLE_MEDIA_TYPE.fullmatch(image.media_type))


def is_provider_error(part: Opaque) -> bool:
    """Return whether `part` is the error result of a server tool."""
    content = part.extra.get("content")
    has_error_code = isinstance(content, Mapping) and "error_code" in content
    return bool(part.extra.get("is_error")) or has_error_code


def format_arguments(arguments: str) -> str:
    """Format the JSON text `arguments` on one line if it is short, and indented otherwise."""
    return indent_json(arguments, 2 if len(arguments) > _MAX_INLINE_ARGUMENT_CHARS else 0)


def is_denied(result: CallResult) -> bool:
    """Return whether the caller or a hook denied the call of `result`."""
    prefixes = f"{NOT_RUN} {DENIED}", f"{IN_DOUBT} {DENIED}"
    return result.is_error and result.outcome != "ran" and result.text.startswith(prefixes)


def summarize_result(result: CallResult, is_long_run: bool) -> str:
    """Return the line that stands for a collapsed `result`, or "" if it starts expanded."""
    text = result.text
    is_large = len(text) > _MAX_EXPANDED_CHARS or text.count("\n") > _MAX_EXPANDED_LINES
    if not (is_long_run or is_large):
        return ""
    preview = " ".join(text[:_PREVIEW_CHARS].split()) or "No text"
    return f"{preview}… ({len(text):,} characters)" if len(text) > _PREVIEW_CHARS else preview


def classify_result(result: CallResult) -> Badge:
    """Return the status badge of `result`. A successful result has an empty label."""
    if is_denied(result):
        return "Denied, " + (
            "outcome unknown" if result.outcome == "unknown" else "not run"
        ), "warn"
    if result.outcome == "unknown":
        return "Outcome unknown", "warn"
    if result.is_error:
        return "Not run" if result.outcome == "not_started" else "Error", "bad"
    if result.outcome == "not_started":
        return "Repeated, not run", "warn"
    return "", "good"


def list_record_badges(record: CallRecord, events: Sequence[str], has_child: bool) -> list[Badge]:
    """Return a badge for each of `events`, and one for the status if `record` has no result."""
    badges = [(event, "plain") for event in events]
    if has_child:
        badges.insert(0, ("Sub-agent", "plain"))
    if record.result is None and not (has_child and record.needs):
        badges.append(("Outcome unknown", "warn") if record.started else ("Not run", "plain"))
    return badges


def describe_execution(record: CallRecord, is_builtin: bool) -> str:
    """Return a note with the duration of the call, or "" if it never started."""
    if not record.started:
        return ""
    duration = f", {format_duration(record.seconds)}" if record.seconds else ""
    return f"ran in {'Toolwire' if is_builtin else 'your code'}{duration}"


def get_full_value(record: CallRecord) -> FullValue | None:
    """Return the tool's return value if the result sent to the model was truncated."""
    content = record.result.content if record.result else None
    if not isinstance(content, str) or _TRUNCATION_MARKER not in content:
        return None
    text = serialize_text(record.value)
    if len(text) <= len(content):
        return None
    summary = f"What the tool returned ({len(text):,} characters)"
    if len(text) > _MAX_VALUE_CHARS:
        summary += f", up to the first {_MAX_VALUE_CHARS:,}"
    return FullValue(summary, text[:_MAX_VALUE_CHARS])
