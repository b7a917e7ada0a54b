"""The two things that are read from a browser's request: a user message, or decisions."""

from __future__ import annotations

from base64 import b64decode
from collections.abc import AsyncIterable
from dataclasses import dataclass, field
from hashlib import sha256
from urllib.parse import quote, unquote

from msgspec.structs import replace

from toolwire._util.json import encode_json
from toolwire.conversation import File, Image, Text
from toolwire.definition.documents import load_file
from toolwire.errors import UsageError
from toolwire.execution.serialization import image
from toolwire.run.decisions import Decision, Deny, Happened, Rerun
from toolwire.run.result import CallRecord

Body = bytes | AsyncIterable[bytes]
PromptPart = Text | Image | File

MAX_BODY_BYTES = 10 << 20
STORED_MESSAGE_PREFIX = "toolwire-run:"
"""Precedes the run's ID in the ID of a user message that was loaded from the store."""

_MAX_REASON_CHARS = 1000
_OUTCOME_DECISIONS: dict[str, Decision] = {"happened": Happened(), "rerun": Rerun()}


class RequestError(UsageError):
    """A request is rejected with the HTTP `status`. The message is safe to show in a browser."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


@dataclass
class ChatRequest:
    """A user message with its ID, or else decisions by approval ID."""

    message_id: str = ""
    prompt: list[PromptPart] = field(default_factory=list)
    decisions: dict[str, Decision] = field(default_factory=dict)

    @property
    def is_stored_message(self) -> bool:
        """Whether the message came from a loaded conversation, so that it has a run already."""
        return self.message_id.startswith(STORED_MESSAGE_PREFIX)

    def get_run_id(self, session_id: str) -> str:
        """Return the ID of the request's run, which is the same for a retried request."""
        if self.decisions:
            run_ids = {unquote(approval_id.partition(":")[0]) for approval_id in self.decisions}
            if len(run_ids) > 1:
                raise RequestError("The decisions of one request must belong to one run.")
            return run_ids.pop()
        if self.is_stored_message:
            return self.message_id.removeprefix(STORED_MESSAGE_PREFIX)
        if not any(not isinstance(part, Text) or part.text.strip() for part in self.prompt):
            raise RequestError("The user message is empty.")
        return sha256(encode_json([session_id, self.message_id, self.prompt])).hexdigest()[:32]


async def read_body(body: Body, max_bytes: int) -> bytes:
    """Return the content of `body`. A stream is not read beyond `max_bytes`."""
    if isinstance(body, AsyncIterable):
        content = bytearray()
        async for chunk in body:
            content += chunk
            if len(content) > max_bytes:
                break
        body = bytes(content)
    elif not isinstance(body, bytes):
        raise UsageError(f"body must be bytes or an async iterable, got {type(body).__name__}")
    if len(body) > max_bytes:
        raise RequestError(f"The request body exceeds the limit of {max_bytes} bytes.", 413)
    return body


def format_approval_id(run_id: str, record: CallRecord) -> str:
    """Return the ID of a request for a decision. It changes each time that the call starts."""
    return f"{quote(run_id)}:{record.start_count}:{record.id}"


def parse_decision(is_approved: bool, reason: str | None) -> Decision:
    """Return the decision for a response. A plain approval never repeats a call in doubt."""
    if is_approved:
        return _OUTCOME_DECISIONS.get(reason or "", True)
    return Deny((reason or "")[:_MAX_REASON_CHARS])


def parse_data_url(url: str, name: str = "") -> Image | File:
    """Return the attachment in `url`. A provider would fetch any other URL, so it is rejected."""
    header, _, data = url.partition(",")
    if not (header.startswith("data:") and header.endswith(";base64")):
        raise RequestError("An attachment must be base64 data. URLs are not fetched.")
    try:
        content = b64decode(data, validate=True)
        if header.startswith("data:image/"):
            return image(content)
        return replace(load_file(content), name=name[:255])
    except ValueError:
        raise RequestError(
            "An attachment must be a PNG, JPEG, GIF, WebP, PDF or text file, in valid base64."
        ) from None
