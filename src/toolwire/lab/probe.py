"""Tests which tool-calling features an endpoint supports.

Requests bypass the loop, because the loop compensates for many missing features.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import asdict, dataclass
from typing import Any, Literal

from toolwire._util.json import parse_exact_json
from toolwire.conversation import (
    Call,
    CallResult,
    Message,
    NamedTool,
    Reply,
    Request,
    Text,
    ToolChoice,
    ToolSpec,
)
from toolwire.definition.errors import truncate_text
from toolwire.dialects.client.text_calls import has_text_call
from toolwire.errors import (
    BadCallError,
    BadRequestError,
    BrokenReplyError,
    ProviderError,
    ServerError,
    UnsupportedError,
)
from toolwire.models import resolve_model
from toolwire.models.base import LanguageModel

MAX_TOKENS = 2048
"""Leaves enough output tokens for reasoning before a call."""


@dataclass
class Check:
    """The result of one check.

    Attributes:
        outcome: "works", "ignored" (accepted without effect) or "refused" (an error response).
        evidence: The call, text or error that the endpoint returned.
    """

    outcome: Literal["works", "ignored", "refused"]
    evidence: str


@dataclass
class Probe:
    """The results of `probe`.

    Attributes:
        model: The model name.
        checks: The results by check name.
    """

    model: str
    checks: dict[str, Check]

    def to_json(self) -> str:
        """Return the JSON text that the gateway's `probe` setting reads."""
        return json.dumps({"version": 1, **asdict(self)}, ensure_ascii=False, indent=2)


def _create_tool_spec(name: str, description: str, **parameters: str) -> ToolSpec:
    fields = {key: {"type": "string", "description": text} for key, text in parameters.items()}
    schema = {"type": "object", "properties": fields, "required": list(fields)}
    return ToolSpec(name, description, schema)


_WEATHER = _create_tool_spec(
    "get_weather",
    "Get the weather in one city now. Use it for any question about the weather.",
    city="The city's name",
)
_NOTE = _create_tool_spec(
    "save_note", "Save a note for the user.", text="The note, exactly as it was given"
)
_TICKET = _create_tool_spec(
    "next_ticket", "Get the next ticket number in the queue. It takes no arguments."
)
_NEEDS_CALL = "What is the weather in Dhaka now?"
_NEEDS_NO_CALL = "Say hello, and nothing else."
_NON_ASCII = "ঢাকা ৳৫০০ café"


def probe(
    model: str | LanguageModel, on_check: Callable[[str, Check], None] | None = None
) -> Probe:
    """Test the tool-calling features of an endpoint with about 15 small requests.

    Args:
        model: The model, or its name.
        on_check: Called with the name and result of each check as it completes.

    Returns:
        The result of every check.

    Raises:
        ProviderError: The API key or model name is invalid, or the endpoint is unavailable.
    """
    model = resolve_model(model)
    result = Probe(model.name, {})
    for name, check in _run_checks(model):
        result.checks[name] = check
        if on_check:
            on_check(name, check)
    return result


def _run_checks(model: LanguageModel) -> Iterator[tuple[str, Check]]:
    prober = _Prober(model)
    checks: dict[str, Callable[[], Check]] = {
        "tools": prober.check_tools,
        "choice_auto": prober.check_choice_auto,
        "choice_none": prober.check_choice_none,
        "choice_required": lambda: prober.check_forced_choice("required", _WEATHER),
        "choice_named": lambda: prober.check_forced_choice(NamedTool(_NOTE.name), _WEATHER, _NOTE),
        "parallel_calls": prober.check_parallel_calls,
        "empty_arguments": prober.check_empty_arguments,
        "streamed_calls": prober.check_streaming,
        "error_recovery": prober.check_error_recovery,
        "non_ascii_arguments": prober.check_non_ascii_arguments,
    }
    for name, run_check in checks.items():
        try:
            check = _retry_on_server_error(run_check, prober)
        except BadCallError as error:
            check = Check("ignored", f"the provider rejected the model's call: {error.message}")
        except UnsupportedError as error:
            check = Check("refused", str(error))
        except ProviderError as error:
            if not _may_be_refusal(error):
                raise
            prober.verify_availability()
            status = f"HTTP {error.status}: " if error.status else ""
            check = Check("refused", status + truncate_text(error.message, 400))
        yield name, check


def _retry_on_server_error(run_check: Callable[[], Check], prober: _Prober) -> Check:
    """Retry once: a 500 is a refusal only if it recurs while other requests succeed."""
    try:
        return run_check()
    except ServerError as error:
        if not _may_be_refusal(error):
            raise
    prober.verify_availability()
    return run_check()


def _may_be_refusal(error: ProviderError) -> bool:
    # OpenRouter answers 404, and llama.cpp 500, to tools or a choice that a model lacks.
    return error.status in (404, 500, 501) or type(error) in (BadRequestError, BrokenReplyError)


class _Prober:
    def __init__(self, model: LanguageModel) -> None:
        self._model = model
        self._supports_calls = False
        self._forced_choice: ToolChoice | None = None
        self._was_single_batch = False

    def _send_request(
        self, history: str | list[Message], *tools: ToolSpec, **options: Any
    ) -> Reply:
        messages = [Message("user", [Text(history)])] if isinstance(history, str) else history
        request = Request(messages=messages, tools=tools, max_tokens=MAX_TOKENS, **options)
        with closing(self._model.reply(request)) as batches:
            *earlier_batches, (*_, reply) = batches
        assert isinstance(reply, Reply)
        self._was_single_batch = not earlier_batches
        return reply

    def _request_call(self, prompt: str, tool: ToolSpec, stream: bool = False) -> Reply:
        """Force the call if the endpoint supports that, for checks of the call's content."""
        return self._send_request(prompt, tool, tool_choice=self._forced_choice, stream=stream)

    def verify_availability(self) -> None:
        """Raise if a request without tools also fails, as it does for an unknown model."""
        self._send_request(_NEEDS_NO_CALL)

    def check_tools(self) -> Check:
        """Check that the model calls a tool, forcing the call if necessary."""
        reply, suffix = self._send_request(_NEEDS_CALL, _WEATHER), ""
        if not reply.message.calls:
            with suppress(BadRequestError):
                forced = self._send_request(_NEEDS_CALL, _WEATHER, tool_choice="required")
                if forced.message.calls:
                    reply, suffix = forced, ", but only when forced"
        self._supports_calls = bool(reply.message.calls)
        return _create_check(self._supports_calls, reply, suffix)

    def check_choice_auto(self) -> Check:
        reply = self._send_request(_NEEDS_CALL, _WEATHER, tool_choice="auto")
        return _create_check(bool(reply.message.calls), reply)

    def check_streaming(self) -> Check:
        reply = self._request_call(_NEEDS_CALL, _WEATHER, stream=True)
        if self._was_single_batch:
            return _create_check(False, reply, ", in one piece and not as a stream")
        return _create_check(bool(_get_argument_values(reply, _WEATHER)), reply)

    def check_choice_none(self) -> Check:
        reply = self._send_request(_NEEDS_CALL, _WEATHER, tool_choice="none")
        if not (self._supports_calls or reply.message.calls):
            return _create_check(False, reply, ", but it makes no call without this choice either")
        is_leak = has_text_call(reply.message, [_WEATHER.name])
        return _create_check(not (reply.message.calls or is_leak), reply)

    def check_forced_choice(self, choice: ToolChoice, *tools: ToolSpec) -> Check:
        """Check that `choice` forces a call to the last of `tools` on a prompt that needs none."""
        reply = self._send_request(_NEEDS_NO_CALL, *tools, tool_choice=choice)
        if {call.name for call in reply.message.calls} != {tools[-1].name}:
            return _create_check(False, reply, ", although a call was forced")
        unforced = self._send_request(_NEEDS_NO_CALL, *tools)
        if any(call.name == tools[-1].name for call in unforced.message.calls):
            return self._check_choice_against_prompt(choice, reply)
        if choice == "required":
            self._forced_choice = choice
        return _create_check(True, reply, "; unforced, it did not")

    def _check_choice_against_prompt(self, choice: ToolChoice, first_reply: Reply) -> Check:
        """Forbid calls in the prompt, so that only `choice` can cause one."""
        prompt = "Do not use any tool. Answer in words: what colour is grass?"
        reply = self._send_request(prompt, _WEATHER, _NOTE, tool_choice=choice)
        expected_names = (
            {_NOTE.name} if isinstance(choice, NamedTool) else {_NOTE.name, _WEATHER.name}
        )
        if not any(call.name in expected_names for call in reply.message.calls):
            return _create_check(False, reply, ", although a call was forced")
        return _create_check(
            True, first_reply, ", and again when told not to; but it also calls unforced"
        )

    def check_parallel_calls(self) -> Check:
        prompt = "What is the weather in Dhaka and in Sylhet? Look up both at the same time."
        reply = self._send_request(prompt, _WEATHER)
        return _create_check(len(set(_get_argument_values(reply, _WEATHER))) > 1, reply)

    def check_empty_arguments(self) -> Check:
        reply = self._request_call("Get me the next ticket number.", _TICKET)
        calls = [(call.name, _parse_arguments(call)) for call in reply.message.calls]
        return _create_check((_TICKET.name, {}) in calls, reply)

    def check_error_recovery(self) -> Check:
        call = Call("call_probe", _WEATHER.name, '{"city":"Chittagong"}')
        error = 'Error: unknown city "Chittagong". Call again with its present name, "Chattogram".'
        history = [
            Message("user", [Text("What is the weather in Chittagong now?")]),
            Message("assistant", [call]),
            Message("tool", [CallResult(call.id, error, is_error=True)]),
        ]
        # Some providers accept only calls that they generated, with signed reasoning.
        model_message = self._send_request(history[:1], _WEATHER).message
        if model_message.calls:
            results = [CallResult(item.id, error, is_error=True) for item in model_message.calls]
            history[1:] = [model_message, Message("tool", [*results])]
        reply = self._send_request(history, _WEATHER)
        is_corrected = any(
            "chattogram" in city.lower() for city in _get_argument_values(reply, _WEATHER)
        )
        return _create_check(
            is_corrected, reply, " after an error result that asked for Chattogram"
        )

    def check_non_ascii_arguments(self) -> Check:
        reply = self._request_call(f'Save this note: "{_NON_ASCII}"', _NOTE)
        return _create_check(
            any(_NON_ASCII in text for text in _get_argument_values(reply, _NOTE)), reply
        )


def _parse_arguments(call: Call) -> Any:
    try:
        return parse_exact_json(call.arguments.strip() or "{}")
    except (ValueError, RecursionError):
        return None


def _get_argument_values(reply: Reply, tool: ToolSpec) -> list[str]:
    """Return the only argument of each well-formed call to `tool`."""
    [key] = tool.parameters["required"]
    arguments = [_parse_arguments(call) for call in reply.message.calls if call.name == tool.name]
    return [
        item[key] for item in arguments if isinstance(item, dict) and isinstance(item.get(key), str)
    ]


def _create_check(works: bool, reply: Reply, suffix: str = "") -> Check:
    calls = ", ".join(f"{call.name} {call.arguments}" for call in reply.message.calls)
    text = truncate_text(" ".join(reply.message.text.split()), 120)
    evidence = f"called {truncate_text(calls, 240)}" if calls else f'made no call and said "{text}"'
    truncation_note = ", then hit the output limit" * (reply.stop == "length")
    return Check("works" if works else "ignored", evidence + truncation_note + suffix)
