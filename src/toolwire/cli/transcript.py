"""Prints a run to the terminal: the answer to stdout, and everything else to stderr."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import TextIO

import msgspec

from toolwire._util import json as json_util
from toolwire.cli.terminal import escape_controls, escape_json_controls, print_stderr
from toolwire.conversation import Call, Json, Opaque, ServerCall, TextDelta
from toolwire.execution.executor import Progress
from toolwire.run.entries import CallEnded, Compacted, Delegated, Nudged, Replied
from toolwire.run.lifecycle import RunEvent
from toolwire.run.result import CallRecord, Result

_MAX_STEP_CHARS = 500
_LABEL_WIDTH = 9
_UNREPORTED_LOSSES = ("is_error", "call_id")
_STOP_REASON_MESSAGES = {
    "max_rounds": "the model had not finished at the round limit; raise --max-rounds",
    "max_cost": "the next request could have exceeded --max-cost",
    "length": "the answer was truncated at the output limit; raise --max-tokens",
    "refusal": "the model refused",
    "tool_choice": "the model did not make the call that --tool-choice requires",
    "empty": "the model's reply was empty",
    "leaked_call": "the model kept writing its call as text, so nothing ran",
    "doubts": "do not trust this answer",
}


def print_labelled(label: str, text: str) -> None:
    """Print `text` to stderr in full, after a fixed-width `label`."""
    print_stderr(f"{label:<{_LABEL_WIDTH}} {text}")


def print_step(label: str, text: str) -> None:
    """Print one labelled transcript entry to stderr, truncating long `text`."""
    truncated = (
        text
        if len(text) <= _MAX_STEP_CHARS
        else f"{text[:_MAX_STEP_CHARS]}... ({len(text):,} chars)"
    )
    print_labelled(label, truncated.replace("\n", "\n" + " " * (_LABEL_WIDTH + 1)))


def print_run(events: Iterable[RunEvent], output: TextIO, *, as_json: bool) -> Result:
    """Print `events` as they arrive and return the final `Result`.

    Args:
        events: The stream of a run, which ends with its `Result`.
        output: The stream that receives the answer.
        as_json: Whether to print the whole result as JSON instead of the answer text.
    """
    # Streamed text can be withdrawn, so a program that reads stdout gets only the final answer.
    delta_output = output if _is_shown_with_stderr(output) and not as_json else sys.stderr
    is_line_open = False
    streamed_text = ""
    try:
        for event in events:
            if isinstance(event, TextDelta):
                _print_text_delta(event.text, delta_output, starts_answer=not is_line_open)
                is_line_open, streamed_text = True, streamed_text + event.text
                continue
            if is_line_open and isinstance(event, Replied | Nudged):
                print(file=delta_output, flush=True)
                is_line_open = False
            if isinstance(event, Nudged | CallEnded):
                streamed_text = ""
            _print_event(event)
    finally:
        if is_line_open:
            print(file=delta_output, flush=True)
    assert isinstance(event, Result)
    if as_json:
        print(_format_result_json(event), file=output, flush=True)
    elif event.text and (delta_output is sys.stderr or streamed_text != event.text):
        print(escape_controls(event.text), file=output, flush=True)
    _print_summary(event)
    return event


def format_pending_call(record: CallRecord) -> str:
    """Describe a pending call with its decoded arguments, untruncated so approval is informed."""
    arguments = json_util.encode_json(record.arguments).decode()
    state = "needs approval" if record.needs == "approval" else "may or may not have taken effect"
    if record.duplicate_of:
        state += f"; it duplicates call {record.duplicate_of}"
    return f"{record.name} {arguments} {state}"


def _print_text_delta(text: str, delta_output: TextIO, *, starts_answer: bool) -> None:
    if starts_answer:
        print(f"{'answer':<{_LABEL_WIDTH}} ", end="", file=sys.stderr, flush=True)
    print(escape_controls(text.replace("\r", "")), end="", file=delta_output, flush=True)


def _is_shown_with_stderr(output: TextIO) -> bool:
    """Return whether `output` is a terminal or the same file as stderr."""
    with suppress(OSError, ValueError):
        return output.isatty() or (
            os.name == "posix" and os.path.sameopenfile(output.fileno(), sys.stderr.fileno())
        )
    return False


def _print_event(event: RunEvent) -> None:
    match event:
        case Replied():
            for part in event.reply.message.parts:
                if isinstance(part, Call | ServerCall):
                    label = "call" if isinstance(part, Call) else "provider"
                    print_step(label, f"{part.name} {part.arguments}")
                elif isinstance(part, Opaque) and (error_code := _get_error_code(part.extra)):
                    print_step("error", f"the provider's tool failed: {error_code}")
        case CallEnded() if event.result.outcome == "not_started" and not event.result.is_error:
            print_step("repeated", f"not run again; the model received: {event.result.text}")
        case CallEnded() if event.result.outcome == "unknown":
            print_step("unknown", event.result.text)
        case CallEnded():
            print_step(
                "error" if event.result.is_error else "result", event.result.text or "(no text)"
            )
        case Progress():
            print_step("progress", event.text)
        case Compacted():
            print_step("compacted", "old results are replaced with references in the request")
        case Delegated():
            _print_event(event.entry)
        case Nudged() if event.replaces_answer:
            print_step("withdrawn", "; ".join(map(str, event.doubts)) or event.text)


def _get_error_code(block: Json) -> object:
    content = block.get("content")
    return content.get("error_code") if isinstance(content, dict) else None


def _print_summary(result: Result) -> None:
    for source in dict.fromkeys((citation.title, citation.url) for citation in result.citations):
        print_step("source", " ".join(source).strip())
    for loss in result.losses:
        if loss.name not in _UNREPORTED_LOSSES:
            print_step("changed", f"{loss.name}: {loss.detail}")
    for doubt in result.doubts:
        print_step("doubt", str(doubt))
    if result.reason == "doubts" and any(each.kind == "unknown_outcome" for each in result.doubts):
        print_step("stopped", "check whether the call took effect before you run this again")
    elif result.status == "stopped":
        print_step("stopped", _STOP_REASON_MESSAGES.get(result.reason or "", result.reason or ""))


def serialize_call(record: CallRecord) -> dict[str, object]:
    """Return the fields of `record` that `--json` prints."""
    return {
        "id": record.id,
        "name": record.name,
        "arguments": record.arguments,
        "result": record.result and record.result.text,
        "is_error": record.is_error,
        "outcome": record.outcome,
        "needs": record.needs,
        "duplicate_of": record.duplicate_of,
    }


def _format_result_json(result: Result) -> str:
    report = {
        "run_id": result.run_id,
        "text": result.text,
        "status": result.status,
        "reason": result.reason,
        "messages": result.export("chat"),
        "calls": [serialize_call(record) for record in result.calls],
        "pending": [serialize_call(record) for record in result.pending],
        "doubts": result.doubts,
        "citations": result.citations,
        "losses": result.losses,
        "usage": msgspec.structs.asdict(result.usage),
        "cost": result.cost,
    }
    return escape_json_controls(json_util.encode_json(report).decode())
