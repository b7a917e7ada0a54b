"""The AG-UI protocol, with approvals as interrupts."""

from __future__ import annotations

from typing import Any

import msgspec
from pydantic import ValidationError

from toolwire._util.json import decode_plain_json
from toolwire._util.text import replace_surrogates
from toolwire.conversation import Call, Json, Text
from toolwire.errors import require_extra
from toolwire.run.decisions import Decision
from toolwire.ui.request import (
    ChatRequest,
    PromptPart,
    RequestError,
    parse_data_url,
    parse_decision,
)
from toolwire.ui.translation import Approvals, PartKind, Protocol, describe_approval

with require_extra("ag-ui"):
    from ag_ui import core
    from ag_ui.encoder import EventEncoder


class _ApprovalResponse(msgspec.Struct):
    approved: bool
    reason: str | None = None


_RESPONSE_SCHEMA = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "reason": {"type": "string"}},
    "required": ["approved"],
}


class AGUIProtocol(Protocol):
    """The protocol.

    Attributes:
        messages: The client's messages by ID. Only a snapshot of all of them can remove one, so
            they are sent back to the client. They never reach the model or the store.
        interrupts: The requests for decisions with which the run ended.
    """

    def __init__(self) -> None:
        super().__init__()
        self.headers = {}
        self.messages: dict[str, Any] = {}
        self.interrupts: list[core.Interrupt] = []
        self._encoder = EventEncoder()
        self._run_fields: Json = {"thread_id": "", "run_id": ""}
        self._step_id = ""
        self._open_parts: dict[PartKind, list[str]] = {}
        self._unsettled_ids: list[str] = []
        self._needs_snapshot = False

    def parse_request(self, body: bytes) -> ChatRequest:
        try:
            request = core.RunAgentInput.model_validate(decode_plain_json(body))
        except ValidationError as error:
            first = error.errors()[0]
            cause = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"[:300]
            raise RequestError(f"The body is not a RunAgentInput of AG-UI: {cause}") from None
        except (ValueError, RecursionError) as error:
            raise RequestError(f"The body is not valid JSON: {error}") from None
        self._run_fields = {"thread_id": request.thread_id, "run_id": request.run_id}
        self.messages = {message.id: message for message in request.messages}
        resume = request.resume or []
        # To send a message during an interrupt, the client must cancel the interrupt.
        roles = [message.role for message in request.messages]
        is_new_message = "assistant" in roles and roles[-1] == "user"
        if resume and not (is_new_message and all(each.status == "cancelled" for each in resume)):
            return ChatRequest(
                decisions={each.interrupt_id: _parse_resume(each) for each in resume}
            )
        for message in reversed(request.messages):
            if isinstance(message, core.UserMessage):
                content = message.content
                parts = [content] if isinstance(content, str) else content
                return ChatRequest(message.id, [_parse_part(part) for part in parts])
        raise RequestError("The request must have a user message or resume an interrupt.")

    def add_user_message(self, message_id: str, text: str) -> None:
        """Add a stored prompt."""
        self.messages[message_id] = core.UserMessage(id=message_id, content=text)

    def start_run(self, run_id: str) -> None:
        self._write_event(core.RunStartedEvent(**self._run_fields))

    def start_step(self, step_id: str) -> None:
        self._step_id = step_id
        if step_id in self.messages:  # The client may have part of this step from an earlier try.
            self.messages[step_id] = core.AssistantMessage(id=step_id)
            self._needs_snapshot = True

    def add_delta(self, kind: PartKind, text: str) -> None:
        message_id, text = self._get_message_id(kind), replace_surrogates(text)
        if kind == "text":
            if kind not in self._open_parts:
                self._unsettled_ids.append(message_id)
                self._write_event(
                    core.TextMessageStartEvent(message_id=message_id, role="assistant")
                )
            self._write_event(core.TextMessageContentEvent(message_id=message_id, delta=text))
        else:
            if kind not in self._open_parts:
                self._needs_snapshot |= message_id in self.messages
                self._write_event(core.ReasoningStartEvent(message_id=message_id))
                self._write_event(core.ReasoningMessageStartEvent(message_id=message_id))
            self._write_event(core.ReasoningMessageContentEvent(message_id=message_id, delta=text))
        self._open_parts.setdefault(kind, []).append(text)

    def end_parts(self) -> None:
        for kind, deltas in self._open_parts.items():
            message_id, text = self._get_message_id(kind), "".join(deltas)
            if kind == "text":
                self.messages[message_id] = core.AssistantMessage(id=message_id, content=text)
                self._write_event(core.TextMessageEndEvent(message_id=message_id))
            else:
                self.messages[message_id] = core.ReasoningMessage(id=message_id, content=text)
                self._write_event(core.ReasoningMessageEndEvent(message_id=message_id))
                self._write_event(core.ReasoningEndEvent(message_id=message_id))
        self._open_parts = {}

    def settle_text(self, is_withdrawn: bool) -> None:
        message_ids, self._unsettled_ids = self._unsettled_ids, []
        if message_ids and is_withdrawn:
            for message_id in message_ids:
                self.messages.pop(message_id, None)
            self._write_snapshot()

    def add_call(self, call: Call) -> None:
        step_id, arguments = self._step_id, replace_surrogates(call.arguments)
        message = self.messages.setdefault(step_id, core.AssistantMessage(id=step_id))
        function = core.FunctionCall(name=call.name, arguments=arguments)
        tool_call = core.ToolCall(id=call.id, function=function)
        message.tool_calls = [*(message.tool_calls or ()), tool_call]
        self._write_event(
            core.ToolCallStartEvent(
                tool_call_id=call.id, tool_call_name=call.name, parent_message_id=step_id
            )
        )
        self._write_event(core.ToolCallArgsEvent(tool_call_id=call.id, delta=arguments))
        self._write_event(core.ToolCallEndEvent(tool_call_id=call.id))

    def add_result(self, call_id: str, text: str, status: str) -> None:
        message_id = f"{self._step_id}-{call_id}"
        fields: Json = {
            "tool_call_id": call_id,
            "content": replace_surrogates(text),
            "metadata": {"status": status},
        }
        self.messages[message_id] = core.ToolMessage(id=message_id, **fields)
        self._write_event(core.ToolCallResultEvent(message_id=message_id, role="tool", **fields))

    def start_child_calls(self) -> None:
        pass

    def finish_run(self, summary: Json, approvals: Approvals) -> None:
        if self._needs_snapshot:
            self._write_snapshot()
        self.interrupts = [
            core.Interrupt(
                id=approval_id,
                reason="tool_call" if record.needs == "approval" else "toolwire:outcome",
                tool_call_id=record.id,
                response_schema=_RESPONSE_SCHEMA,
                metadata=describe_approval(record),
            )
            for approval_id, record in approvals.items()
        ]
        event = core.RunFinishedEvent(**self._run_fields, metadata=summary)
        if self.interrupts:
            event.outcome = core.RunFinishedInterruptOutcome(interrupts=self.interrupts)
        else:
            event.outcome, event.result = core.RunFinishedSuccessOutcome(), summary
        self._write_event(event)

    def fail_run(self, message: str) -> None:
        self._write_event(core.RunErrorEvent(message=message))

    def _get_message_id(self, kind: PartKind) -> str:
        return self._step_id if kind == "text" else f"{self._step_id}-reasoning"

    def _write_snapshot(self) -> None:
        self._write_event(core.MessagesSnapshotEvent(messages=list(self.messages.values())))

    def _write_event(self, event: core.BaseEvent) -> None:
        self.output.append(self._encoder.encode(event).encode())


def _parse_resume(entry: core.ResumeEntry) -> Decision:
    if entry.status == "cancelled":
        return False
    try:
        response = msgspec.convert(entry.payload, _ApprovalResponse)
    except msgspec.ValidationError as error:
        raise RequestError(f'payload must be {{"approved": true or false}}: {error}') from None
    return parse_decision(response.approved, response.reason)


def _parse_part(part: Any) -> PromptPart:
    if isinstance(part, str | core.TextPart):
        return Text(part if isinstance(part, str) else part.text)
    source = part.source
    if isinstance(source, core.DataSource):
        return parse_data_url(f"data:{source.mime_type};base64,{source.value}")
    return parse_data_url(source.value)
