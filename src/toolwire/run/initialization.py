"""Creates a run's initial state, from a prompt and a history or from its record."""

from __future__ import annotations

import inspect
import os
import time
from collections.abc import Callable, Collection, Iterable
from functools import partial
from typing import Any, get_args

from toolwire._util.json import encode_json
from toolwire._util.text import replace_surrogates
from toolwire.conversation import (
    File,
    Image,
    Message,
    Opaque,
    Part,
    ReasoningEffort,
    ServerCall,
    Text,
    ToolChoice,
)
from toolwire.definition import Context
from toolwire.definition.argument_functions import find_injected_parameters
from toolwire.errors import JournalError, RunExpiredError, StoreError, UsageError
from toolwire.execution.registry import ToolRegistry
from toolwire.models.base import LanguageModel
from toolwire.run.entries import RequestSettings, Started
from toolwire.run.history import is_paused, repair_history
from toolwire.run.options import Prompt, Settings
from toolwire.run.record import RunRecord
from toolwire.run.state import State, replay_entries

_DIGEST_ITERATIONS = 20_000
_EFFORTS = get_args(ReasoningEffort)


def build_conversation(prompt: Prompt | None, history: Iterable[Any] | None) -> list[Message]:
    """Return `history` as valid messages, followed by `prompt`."""
    messages = []
    if history is not None:
        from toolwire.dialects.history import import_history

        messages = repair_history(import_history(history))
    if prompt is not None:
        messages.append(Message("user", _parse_prompt(prompt)))
    return messages


def bind_system_function(function: Callable[..., Any], deps: Any) -> Callable[[], Any]:
    """Bind the argument of a `system` function: `deps`, unless it asks for a context."""
    parameters = [
        parameter
        for parameter in inspect.signature(function).parameters.values()
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    ]
    if injected := find_injected_parameters(parameters):
        return partial(function, **{name: get(Context(deps)) for name, get in injected.items()})
    takes_deps = parameters and parameters[0].default is inspect.Parameter.empty
    return partial(function, deps) if takes_deps else function


def create_request_settings(
    settings: Settings, model: LanguageModel, registry: ToolRegistry, stream: bool
) -> RequestSettings:
    """Return the part of `settings` that is recorded, from which the viewer rebuilds requests."""
    temperature, top_p = settings["temperature"], settings["top_p"]
    reasoning = settings["reasoning"] or model.reasoning
    # A Decimal, or a custom model's own effort level, would not decode from the record.
    return RequestSettings(
        settings["max_tokens"],
        None if temperature is None else float(temperature),
        None if top_p is None else float(top_p),
        tuple(map(replace_surrogates, settings["stop"])),
        reasoning if reasoning in _EFFORTS else None,
        settings["parallel"],
        stream,
        [each.name for each in registry.definitions] if registry.catalog else None,
    )


def create_state(
    messages: list[Message],
    model_name: str,
    registry: ToolRegistry,
    system: str | None,
    tool_choice: ToolChoice | None,
    decided_ids: Collection[str],
    settings: RequestSettings | None = None,
) -> State:
    """Return the state of a new run. The pending calls at the end of `messages` are reopened."""
    if decided_ids:
        decided_ids = {*decided_ids, *(str(each).partition("/")[0] for each in decided_ids)}
        reject_expired_decisions(messages[:-1], decided_ids)
    last = messages[-1] if messages else None
    if last is None or (last.role in ("system", "assistant") and not _is_paused_turn(last)):
        raise UsageError("There is nothing to answer. Give a prompt, or a journal to resume.")
    started = Started(
        run_id=os.urandom(12).hex(),
        at=time.time(),
        model=model_name,
        messages=messages,
        tools=registry.specs,
        server_tools=registry.server_tools,
        system=_get_new_system(system, messages),
        tool_choice=tool_choice,
        reopened=tuple(
            result.call_id
            for result in last.results
            if is_paused(result) or (result.call_id in decided_ids and result.outcome == "unknown")
        ),
        settings=settings,
    )
    state = State(started)
    state.new_entries.append(started)
    return state


def restore_state(
    record: RunRecord, messages: list[Message], system: str | None, registry: ToolRegistry
) -> State:
    """Replay `record`. Its own prompt resumes it too, so a restarted script repeats nothing."""
    state = replay_entries(record.entries)
    started = state.started
    if record.is_superseded:
        raise RunExpiredError(
            f"The {record.name} cannot continue, and its approvals have expired: "
            "its session has a later turn."
        )
    if messages and not _has_same_prompts(started, record.history, messages, system):
        raise (StoreError if record.run_id else JournalError)(
            f"The {record.name} holds another run, with a different prompt or system prompt. "
            "Resume it without a prompt, or give this run its own record."
        )
    if missing := [spec.name for spec in started.tools if spec.name not in registry.tools]:
        raise JournalError(f"Resuming the {record.name} needs the tools {', '.join(missing)}.")
    return state


def _has_same_prompts(
    started: Started, history: list[Message], messages: list[Message], system: str | None
) -> bool:
    if started.digest:
        messages = history + messages
        system = _get_new_system(system, messages)
        return started.digest == compute_prompt_digest(started.run_id, system, messages)
    is_same_system = _get_new_system(system, started.messages) == started.system
    own_messages = started.messages[len(history) :]
    return is_same_system and _list_contents(messages) == _list_contents(own_messages)


def compute_prompt_digest(run_id: str, system: str | None, messages: list[Message]) -> str:
    """Return a digest of the prompts, salted and slow to resist guessing what is redacted."""
    from hashlib import pbkdf2_hmac

    contents = encode_json([system, _list_contents(messages)])
    return pbkdf2_hmac("sha256", contents, run_id.encode(), _DIGEST_ITERATIONS).hex()


def _get_new_system(system: str | None, messages: list[Message]) -> str | None:
    """Return `system`, unless it is empty or `messages` contain it already."""
    if not system or any(each.role == "system" and each.text == system for each in messages):
        return None
    return replace_surrogates(system)


def reject_expired_decisions(messages: list[Message], call_ids: Collection[str]) -> None:
    """Raise `UsageError` if one of `call_ids` was pending when the conversation continued."""
    for message in messages:
        for result in message.results:
            if result.call_id in call_ids and is_paused(result):
                raise UsageError(
                    f"The approval of call {result.call_id!r} has expired: the conversation has "
                    "gone on past the call. To decide it, resume the paused run with no prompt."
                )


def _list_contents(messages: list[Message]) -> list[object]:
    return [
        (
            message.text,
            [(call.id, call.name, call.arguments) for call in message.calls],
            [part.data or part.url for part in message.parts if isinstance(part, Image | File)],
        )
        for message in messages
    ]


def _is_paused_turn(message: Message) -> bool:
    return any(isinstance(part, ServerCall | Opaque) for part in message.parts)


def _parse_prompt(prompt: Prompt) -> list[Part]:
    parts: list[Part] = []
    for item in prompt if isinstance(prompt, list | tuple) else [prompt]:
        if isinstance(item, Text | Image | File):
            parts.append(item)
        elif not isinstance(item, str):
            raise UsageError(
                f"prompt must be text and images, got a {type(item).__name__}. "
                "Pass messages as history=."
            )
        elif item.strip():
            parts.append(Text(replace_surrogates(item)))
    if not parts:
        raise UsageError("The prompt is empty.")
    return parts
