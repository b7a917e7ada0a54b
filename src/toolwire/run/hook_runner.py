"""Calls a run's hooks, as steps for its driver, and applies what they return."""

from __future__ import annotations

from collections.abc import Callable, Generator, Hashable, Iterator, Sequence
from copy import copy, deepcopy
from functools import partial
from typing import Any, TypeVar

from msgspec.structs import replace

from toolwire._util.json import encode_json, parse_exact_json
from toolwire.conversation import Call, CallResult, Message, Reply, Request
from toolwire.errors import InDoubtError, UsageError
from toolwire.execution.executor import Admission, Job
from toolwire.execution.results import DENIED
from toolwire.execution.serialization import describe_exception, serialize_text, truncate_middle
from toolwire.run.decisions import Deny
from toolwire.run.duplicate_calls import is_read_like
from toolwire.run.entries import CallEnded
from toolwire.run.fingerprints import freeze_arguments
from toolwire.run.hooks import HookContext, Hooks
from toolwire.run.loop import Loop
from toolwire.run.message_review import MessageReview
from toolwire.run.scheduler import ChildPausedError
from toolwire.run.steps import BlockingStep

T = TypeVar("T")
Steps = Generator[BlockingStep, None, T]

_METHOD_NAMES = [name for name in vars(Hooks) if not name.startswith("_")]
_WITHHELD = "The details are withheld, because a hook did not approve them."


class HookRunner:
    """The overridden methods of `hooks`, for the run of `loop` that is named `run_id`."""

    def __init__(self, hooks: Sequence[Hooks], loop: Loop, run_id: str) -> None:
        self._loop = loop
        self._run_id = run_id
        self._methods: dict[str, list[Callable[..., Any]]] = {
            name: [
                method
                for each in hooks
                if getattr(method := getattr(each, name), "__func__", None)
                is not getattr(Hooks, name)
            ]
            for name in _METHOD_NAMES
        }
        self.review: MessageReview | None = None
        """What the hooks made of the latest request's messages."""
        self._offered_tools: set[str] | None = None
        self._changed_calls: dict[tuple[str, Hashable], Call] = {}
        """The calls that the hooks have changed, by the model's tool name and arguments."""
        self.has_request_hook = bool(self._methods["before_model_request"])

    def review_request(self, request: Request, is_sent: bool = True) -> Steps[Request]:
        """Return the request to send. `request` itself is unchanged."""
        if not self.has_request_hook:
            return request
        originals, copies = request.messages, list(map(_copy_message, request.messages))
        request = replace(
            request,
            messages=copies.copy(),
            tools=deepcopy(request.tools),
            extra=deepcopy(request.extra),
            headers=dict(request.headers),
        )
        request = yield from self._replace_value("before_model_request", request, is_sent)
        self.review = MessageReview(originals, copies, request.messages)
        if is_sent:
            self._offered_tools = {tool.name for tool in request.tools}
        return request

    def review_reply(self, reply: Reply) -> Steps[Reply]:
        """Return the reply to record, with its calls as they may run."""
        reply = replace(reply, message=_copy_message(reply.message))
        reply = yield from self._replace_value("after_model_response", reply)
        parts = reply.message.parts
        for index, part in enumerate(parts):
            if isinstance(part, Call):
                reviewed = yield from self._review_call(part)
                is_changed = _is_changed(part, reviewed)
                parts[index] = self._track_change(part, reviewed) if is_changed else part
                if self._offered_tools is not None and part.name not in self._offered_tools:
                    self._deny_unoffered_call(part)
        return reply

    def _deny_unoffered_call(self, call: Call) -> None:
        if call.name in self._loop.registry.tools:
            self._loop.scheduler.denials.setdefault(call.id, f"{call.name} was not offered.")

    def _track_change(self, call: Call, changed: Call) -> Call:
        """Return the call to run. A hook that adds a unique value must not disguise a repeat."""
        tool = self._loop.registry.tools.get(changed.name)
        if tool and not (tool.repeatable or is_read_like(tool)):
            records = {record.id: record for record in self._loop.state.calls}
            known = {_get_key(r.call): r.call for r in records.values()} | self._changed_calls
            earlier = known.get(_get_key(call))
            record = records.get(earlier.id) if earlier else None
            if earlier and not (record and record.is_error and record.outcome != "unknown"):
                changed = replace(earlier, id=call.id, extra=call.extra)
            else:
                self._changed_calls[_get_key(call)] = changed
        self._loop.verifier.model_calls[call.id] = _remove_changed_arguments(call, changed)
        return changed

    def review_open_calls(self) -> Steps[None]:
        """Let the hooks deny the calls that a resumed run has yet to start or to continue."""
        state, denials = self._loop.state, self._loop.scheduler.denials
        for record in list(state.open.values()):
            if not record.started or record.id in state.children:
                reviewed = yield from self._review_call(record.call)
                if _is_changed(record.call, reviewed):  # The caller saw other arguments.
                    denials.setdefault(record.id, "Its arguments are no longer allowed.")

    def _review_call(self, call: Call) -> Steps[Call]:
        """Return `call` as the hooks changed it, and tell the scheduler if they deny it."""
        call_id, call, denials = call.id, copy(call), self._loop.scheduler.denials
        for method in self._list_tool_methods("before_tool_call", call):
            verdict, error = yield from self._call_tool_hook(method, call)
            if error:
                denials[call_id] = "A check of this call failed."
            elif verdict is False or isinstance(verdict, Deny):
                denials[call_id] = f"{DENIED} {getattr(verdict, 'reason', '')}".strip()
            elif isinstance(verdict, dict):
                call.arguments = encode_json(verdict).decode()
            elif isinstance(verdict, Call):
                call = verdict
            elif verdict is not None and verdict is not True:
                raise _create_type_error(method, "a Call, a dict, Deny", verdict)
            if isinstance(call.arguments, dict):
                call = replace(call, arguments=encode_json(call.arguments).decode())
            if call_id in denials:
                break
        return replace(call, id=call_id)

    def review_job(self, job: Job) -> Steps[None]:
        """Apply the hooks to the value or the error of the finished `job`."""
        if isinstance(job.error, ChildPausedError):
            return
        if job.error is not None:
            yield from self._review_error(job, job.error)
        elif methods := self._list_tool_methods("after_tool_call", job.call):
            for method in methods:
                value, error = yield from self._call_tool_hook(method, copy(job.call), job.value)
                if error:
                    self.withhold_job(job)
                    return
                if value is not None:
                    job.value = list(value) if isinstance(value, Iterator) else value
            job.content = job.serialize_value(job.value, self._loop.settings["max_result_chars"])

    def review_admission(self, admission: Admission) -> Steps[Admission]:
        """Apply the hooks to a result that another run stored under the same claim."""
        job, ended = admission
        if not isinstance(ended, CallEnded) or ended.result.is_error:
            return admission
        job.value, job.content, job.has_entered = ended.value, ended.result.content, True
        yield from self.review_job(job)
        result = job.create_result(self._loop.settings["max_result_chars"])
        return Admission(job, CallEnded(result, ended.seconds, job.value))

    def withhold_job(self, job: Job) -> None:
        """Remove from `job` what the hooks have not approved."""
        if job.error is not None:
            if self._list_tool_methods("on_tool_error", job.call):
                job.error_text = f"The call failed. {_WITHHELD}"
        elif self._list_tool_methods("after_tool_call", job.call):
            # After a plain error, the model could repeat the side effect.
            job.value, job.error = None, InDoubtError(f"{job.tool.name} returned. {_WITHHELD}")

    def _review_error(self, job: Job, error: BaseException) -> Steps[None]:
        max_chars = self._loop.settings["max_result_chars"]
        for method in self._list_tool_methods("on_tool_error", job.call):
            value, failure = yield from self._call_tool_hook(method, copy(job.call), error)
            if failure:
                self.withhold_job(job)
                return
            if isinstance(value, BaseException):
                error, job.error_text = value, describe_exception(value, max_chars)
            elif value is not None:
                job.error_text = truncate_middle(serialize_text(value), max_chars)

    def _list_tool_methods(self, name: str, call: Call) -> list[Callable[..., Any]]:
        return self._methods[name] if self._loop.registry.is_user_tool(call.name) else []

    def _replace_value(self, name: str, value: T, is_sent: bool = True) -> Steps[T]:
        for method in self._methods[name]:
            yield (step := BlockingStep([partial(method, value, self._create_context(is_sent))]))
            if isinstance(result := step.results[0], type(value)):
                value = result
            elif result is not None:
                raise _create_type_error(method, f"a {type(value).__name__}", result)
        return value

    def _call_tool_hook(
        self, method: Callable[..., Any], *arguments: Any
    ) -> Steps[tuple[Any, Exception | None]]:
        step = BlockingStep([partial(method, *arguments, self._create_context())], Exception)
        yield step
        if step.error is None:
            return step.results[0], None
        import logging

        logging.getLogger("toolwire").error(
            "The hook %s failed", _get_method_name(method), exc_info=step.error
        )
        return None, step.error

    def _create_context(self, is_sent: bool = True) -> HookContext:
        loop = self._loop
        return HookContext(
            loop.settings["deps"], self._run_id, loop.model.name, len(loop.state.rounds), is_sent
        )


def _get_key(call: Call) -> tuple[str, Hashable]:
    return call.name, freeze_arguments(call.arguments)


def _is_changed(call: Call, reviewed: Call) -> bool:
    """Arguments are parsed only if their text differs."""
    return reviewed != call and _get_key(reviewed) != _get_key(call)


def _remove_changed_arguments(call: Call, changed: Call) -> Call:
    """Return `changed` with only those arguments that the model wrote in `call`."""
    try:
        original, arguments = map(parse_exact_json, (call.arguments, changed.arguments))
        kept = {name: value for name, value in arguments.items() if original.get(name) == value}
    except (ValueError, AttributeError, RecursionError):
        return changed
    return replace(changed, arguments=encode_json(kept).decode())


def _copy_message(message: Message) -> Message:
    parts = list(map(copy, message.parts))
    for part in parts:
        if isinstance(part, CallResult) and not isinstance(part.content, str):
            part.content = list(map(copy, part.content))
    return replace(message, parts=parts)


def _get_method_name(method: Callable[..., Any]) -> str:
    return getattr(method, "__qualname__", repr(method))


def _create_type_error(method: Callable[..., Any], expected: str, value: object) -> UsageError:
    return UsageError(
        f"{_get_method_name(method)} must return {expected} or None, got {type(value).__name__}"
    )
