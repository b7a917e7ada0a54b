"""The UI message stream protocol of the Vercel AI SDK."""

from __future__ import annotations

from contextlib import suppress
from typing import Any, Literal

import msgspec

from toolwire._util.json import decode_json, decode_plain_json, encode_json
from toolwire.conversation import Call, Json, Text
from toolwire.ui.request import ChatRequest, RequestError, parse_data_url, parse_decision
from toolwire.ui.translation import Approvals, PartKind, Protocol, describe_approval

_FINISH_REASONS = {
    None: "stop",
    "approval": "tool-calls",
    "in_doubt": "tool-calls",
    "length": "length",
    "refusal": "content-filter",
}


class _Approval(msgspec.Struct):
    id: str
    approved: bool | None = None
    reason: str | None = None


class _Part(msgspec.Struct):
    type: str
    text: str = ""
    url: str = ""
    filename: str | None = None
    state: str = ""
    approval: _Approval | None = None


class _Message(msgspec.Struct):
    id: str
    role: Literal["user", "assistant"]
    parts: list[_Part]


class _Request(msgspec.Struct, rename="camel"):
    messages: list[Json]
    trigger: str = "submit-message"
    message_id: str | None = None


class AISDKProtocol(Protocol):
    """The protocol. Unless `can_reset_step`, text is sent only once it cannot be withdrawn."""

    def __init__(self, can_reset_step: bool) -> None:
        super().__init__()
        self.headers = {"x-vercel-ai-ui-message-stream": "v1"}
        self._can_reset_step = can_reset_step
        self._step_id = ""
        self._is_step_open = False
        self._open_kinds: list[PartKind] = []
        self._unsettled_chunks: list[Json] = []

    def parse_request(self, body: bytes) -> ChatRequest:
        try:
            request = msgspec.convert(decode_json(body), _Request)
            if not request.messages:
                raise ValueError("messages is empty")
            # The client names the message when the user has edited it, or decided a call in it.
            target_id = request.message_id if request.trigger == "submit-message" else None
            targets = [each for each in request.messages if each.get("id") == target_id]
            newest = (targets if target_id and targets else request.messages)[-1]
            message = msgspec.convert(newest, _Message)
        except (ValueError, RecursionError) as error:
            raise RequestError(f"The body is not a chat request of the AI SDK: {error}") from None
        if message.role == "user":
            prompt = [
                Text(part.text)
                if part.type == "text"
                else parse_data_url(part.url, part.filename or "")
                for part in message.parts
                if part.type in ("text", "file")
            ]
            return ChatRequest(
                f"edit:{target_id}" if target_id == message.id else message.id, prompt
            )
        decisions = {
            part.approval.id: parse_decision(part.approval.approved, part.approval.reason)
            for part in message.parts
            if part.state == "approval-responded"
            and part.approval
            and part.approval.approved is not None
        }
        if not decisions:
            raise RequestError("The last message must be a user message or respond to an approval.")
        return ChatRequest(decisions=decisions)

    def start_run(self, run_id: str) -> None:
        self._is_step_open = False
        self._write_chunk({"type": "start", "messageId": run_id})

    def start_step(self, step_id: str) -> None:
        self._end_step()
        self._step_id, self._is_step_open = step_id, True
        self._write_chunk({"type": "start-step"})

    def add_delta(self, kind: PartKind, text: str) -> None:
        if kind not in self._open_kinds:
            self._open_kinds.append(kind)
            self._write_part_chunk(kind, "start")
        self._write_part_chunk(kind, "delta", delta=text)
        if kind == "text" and not self._can_reset_step:
            self._write_chunk({"type": "data-draft", "data": {"delta": text}, "transient": True})

    def end_parts(self) -> None:
        while self._open_kinds:
            self._write_part_chunk(self._open_kinds.pop(), "end")

    def settle_text(self, is_withdrawn: bool) -> None:
        chunks, self._unsettled_chunks = self._unsettled_chunks, []
        if chunks and not self._can_reset_step:
            self._write_chunk({"type": "data-draft", "data": {"reset": True}, "transient": True})
            for chunk in () if is_withdrawn else chunks:
                self._write_chunk(chunk)
        elif chunks and is_withdrawn:
            self._write_chunk({"type": "reset-step"})

    def add_call(self, call: Call) -> None:
        # Without providerExecuted, the client would offer the call to its own onToolCall.
        fields = {"toolName": call.name, "input": _parse_json(call.arguments)}
        self._write_tool_chunk("input-available", call.id, providerExecuted=True, **fields)

    def add_result(self, call_id: str, text: str, status: str) -> None:
        if status == "ok":
            self._write_tool_chunk("output-available", call_id, output=_parse_json(text))
        elif status == "denied":
            self._write_tool_chunk("output-denied", call_id)
        else:
            self._write_tool_chunk("output-error", call_id, errorText=text)

    def start_child_calls(self) -> None:
        # The client submits decisions only when no call of the last step is still running.
        self.start_step(self._step_id)

    def finish_run(self, summary: Json, approvals: Approvals) -> None:
        for approval_id, record in approvals.items():
            fields = {"approvalId": approval_id, "approvalDescriptor": describe_approval(record)}
            self._write_tool_chunk("approval-request", record.id, **fields)
        self._end_step()
        reason = _FINISH_REASONS.get(summary["reason"], "other")
        self._write_chunk({"type": "finish", "finishReason": reason, "messageMetadata": summary})
        self.output.append(b"data: [DONE]\n\n")

    def fail_run(self, message: str) -> None:
        self._write_chunk({"type": "error", "errorText": message})
        self.output.append(b"data: [DONE]\n\n")

    def _end_step(self) -> None:
        if self._is_step_open:
            self._write_chunk({"type": "finish-step"})

    def _write_part_chunk(self, kind: PartKind, phase: str, **fields: str) -> None:
        chunk = {"type": f"{kind}-{phase}", "id": f"{self._step_id}-{kind}", **fields}
        if kind == "text":
            self._unsettled_chunks.append(chunk)
        if kind != "text" or self._can_reset_step:
            self._write_chunk(chunk)

    def _write_tool_chunk(self, name: str, call_id: str, **fields: Any) -> None:
        self._write_chunk({"type": f"tool-{name}", "toolCallId": call_id, **fields})

    def _write_chunk(self, chunk: Json) -> None:
        self.output.append(b"data: %b\n\n" % encode_json(chunk))


class AISDKHistory(AISDKProtocol):
    """Collects in `messages` the `UIMessage` objects that a client would build from the chunks."""

    def __init__(self) -> None:
        super().__init__(can_reset_step=False)
        self.messages: list[Json] = []
        self._tool_parts: dict[str, Json] = {}

    def add_user_message(self, message_id: str, text: str) -> None:
        """Add a stored prompt."""
        parts = [{"type": "text", "text": text}]
        self.messages.append({"id": message_id, "role": "user", "parts": parts})

    def _write_chunk(self, chunk: Json) -> None:
        fields, parts = dict(chunk), self.messages[-1]["parts"]
        match kind := fields.pop("type"):
            case "start":
                self.messages.append({"id": chunk["messageId"], "role": "assistant", "parts": []})
            case "start-step":
                parts.append({"type": "step-start"})
            case "text-delta" | "reasoning-delta":  # A stored part has a single delta.
                parts.append({"type": kind.removesuffix("-delta"), "text": chunk["delta"]})
            case "tool-input-available":
                part: Json = {"type": f"tool-{fields.pop('toolName')}", "state": "input-available"}
                parts.append(part | fields)
                self._tool_parts[chunk["toolCallId"]] = parts[-1]
            case "tool-approval-request":
                approval = {"id": chunk["approvalId"], "descriptor": chunk["approvalDescriptor"]}
                part = self._tool_parts[chunk["toolCallId"]]
                part.update(state="approval-requested", approval=approval)
            case "tool-output-available" | "tool-output-error" | "tool-output-denied":
                part = self._tool_parts[chunk["toolCallId"]]
                part.update(fields, state=kind.removeprefix("tool-"))
                if kind == "tool-output-denied":
                    part["approval"] = {"id": chunk["toolCallId"], "approved": False}
            case "finish":
                self.messages[-1]["metadata"] = chunk["messageMetadata"]


def _parse_json(text: str) -> Any:
    """Return the object or array in `text`, or else `text`."""
    if text.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return decode_plain_json(text.encode())
    return text
