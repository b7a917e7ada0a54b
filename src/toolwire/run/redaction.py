"""Keeps entries out of the record until `before_model_request` has seen their messages."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from toolwire.conversation import CallResult, Message
from toolwire.execution.results import IN_DOUBT
from toolwire.execution.serialization import TRUNCATION_MARKER
from toolwire.run.entries import CallEnded, Ended, Entry, Nudged, Started
from toolwire.run.initialization import compute_prompt_digest
from toolwire.run.message_review import MessageReview


class RedactionQueue:
    """The entries from the first one whose content the hooks have not seen."""

    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self._has_redacted_doubts = False

    def filter_entries(self, entries: Iterable[Entry]) -> list[Entry]:
        """Return those of `entries` that can be written now, and queue the rest."""
        ready: list[Entry] = []
        for entry in entries:
            if isinstance(entry, Ended) and self._has_redacted_doubts:
                doubts = tuple(replace(doubt, message=doubt.kind) for doubt in entry.doubts)
                entry = replace(entry, doubts=doubts)
            is_queued = self.entries or isinstance(entry, Started | CallEnded | Nudged)
            (self.entries if is_queued else ready).append(entry)
        return ready

    def is_within(self, messages: Sequence[Message]) -> bool:
        """Return whether `messages` have all the queued content, which compaction may omit."""
        present = {id(each) for message in messages for each in (message, *message.results)}
        texts = {message.text for message in messages if message.from_loop}

        def is_present(entry: Entry) -> bool:
            if isinstance(entry, Started):
                return {*map(id, entry.messages)} <= present
            if isinstance(entry, Nudged):
                return entry.text in texts
            return not isinstance(entry, CallEnded) or id(entry.result) in present

        return all(map(is_present, self.entries))

    def release_entries(self, review: MessageReview | None) -> list[Entry]:
        """Return the queued entries, with their content as the hooks left it in `review`.

        If `review` is None, the hooks have failed or cannot run: only outcomes are kept.
        """
        entries, self.entries = self.entries, []
        if review is None and entries and isinstance(entries[0], Started):
            return []
        redacted_texts: dict[str, str] = {}
        for index, entry in enumerate(entries):
            if isinstance(entry, Started) and review:
                entries[index] = _redact_started(entry, review)
            elif isinstance(entry, Nudged):
                entries[index] = self._redact_nudged(entry, review)
            elif isinstance(entry, CallEnded):
                reviewed = review.results.get(entry.result.call_id) if review else None
                entries[index] = redacted = redact_ended(entry, reviewed)
                if redacted is not entry:
                    redacted_texts[entry.result.text] = redacted.result.text
            elif isinstance(entry, Ended) and redacted_texts:
                entries[index] = _redact_answer(entry, redacted_texts)
        return entries

    def _redact_nudged(self, nudged: Nudged, review: MessageReview | None) -> Nudged:
        text = "Try again."
        if review:
            original = next(m for m in review.originals if m.from_loop and m.text == nudged.text)
            text = review.find_counterpart(original).text
        self._has_redacted_doubts |= text != nudged.text
        return nudged if text == nudged.text else Nudged(nudged.reason, text)


def redact_ended(ended: CallEnded, reviewed: CallResult | None) -> CallEnded:
    """Return `ended` with the content of `reviewed`, or with none."""
    result = ended.result
    if reviewed is None:
        outcome = "failed" if result.is_error else "succeeded"
        text = f"It {outcome}. Its result was not recorded."
        reviewed = CallResult("", IN_DOUBT if result.outcome == "unknown" else text)
    # The value of a truncated result has text that the hooks have not seen.
    if reviewed.content == result.content and TRUNCATION_MARKER not in result.text:
        return ended
    return CallEnded(replace(result, content=reviewed.content), ended.seconds)


def _redact_answer(ended: Ended, redacted_texts: dict[str, str]) -> Ended:
    """The answer may be the value of a final tool, whose result may be truncated."""
    for text, redacted in redacted_texts.items():
        if ended.text == text or (TRUNCATION_MARKER in text and ended.text[:20] == text[:20]):
            return replace(ended, text=redacted)
    return ended


def _redact_started(started: Started, review: MessageReview) -> Started:
    messages = list(map(review.find_counterpart, started.messages))
    system = started.system and review.find_counterpart(review.originals[0]).text
    if (system, messages) == (started.system, started.messages):
        return started
    digest = compute_prompt_digest(started.run_id, started.system, started.messages)
    # An empty system prompt would shift the indexes that later entries hold.
    return replace(
        started, system=system or (started.system and "-"), messages=messages, digest=digest
    )
