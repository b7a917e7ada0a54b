"""The main entry point: a model, its tools, and four ways to run them."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Generic, Unpack, overload

from typing_extensions import TypeVar

from toolwire.definition import Tool, tool
from toolwire.errors import JournalError, UsageError
from toolwire.execution.executor import ToolExecutor
from toolwire.execution.registry import (
    REGISTRY_SETTINGS,
    LiveTools,
    ToolInput,
    ToolRegistry,
    normalize_tools,
)
from toolwire.models import resolve_model
from toolwire.models.base import LanguageModel
from toolwire.run.drivers import complete_async, complete_blocking
from toolwire.run.initialization import (
    build_conversation,
    create_request_settings,
    create_state,
    restore_state,
)
from toolwire.run.journal import Journal
from toolwire.run.lifecycle import Children, Run
from toolwire.run.loop import Loop
from toolwire.run.options import DEFAULTS, CommonSettings, Prompt, RunOptions, merge_settings
from toolwire.run.record import RunRecord
from toolwire.run.result import OutputT, Result
from toolwire.run.streams import AsyncStream, Stream
from toolwire.run.sub_agent import SubAgent

if TYPE_CHECKING:
    from toolwire.run.store.store import RunStore

_RECORD_OPTIONS = ("journal", "run_id", "session_id")

DepsT = TypeVar("DepsT", default=Any)
T = TypeVar("T")


class Agent(Generic[DepsT, OutputT]):
    """A model and its tools. It holds no conversation, so threads and tasks can share one.

    The type parameters are the types of `deps` and of `output`.

    Args:
        model: A name such as "openai:NAME" or "local", or a model object.
        tools: Functions, tools, (definition, function) pairs and provider tools.
        output: The type of the answer, which is then in `result.output`.
        deps: Any value for the tools, which receive it as `context.deps`.
        **settings: Defaults for every run.
            `system` is the system prompt, or a function of `deps` that returns it.
            `max_rounds` limits the requests to the model, and `max_cost` their cost in US dollars.
            `parallel` runs the calls of a turn concurrently.
            `max_tokens`, `temperature`, `top_p`, `stop` and `reasoning` are sent to the model.
            `extra` and `headers` add provider-specific body fields and headers, which a fallback
            does not receive.
            `fallback` lists the models to try when a request fails.
            `max_result_chars` limits how much of a result the model receives.
            `strict` sends strict tool schemas, and `cache` requests prompt caching.
            `check` turns verification on or off for every tool, and `validators` adds your own.
            `recover_calls` runs calls that the model wrote as text.
            `store` records runs: "sqlite:///PATH", "postgresql://..." or a `RunStore`.
            `hooks` observe and change requests, replies, calls and results.
            `compaction` replaces old results with references when the context window is nearly
            full, and "summarize" adds a summary. `context_window` is its size in tokens.
            `max_tools` is the number of tools above which the model must search for them, except
            for `pinned_tools`. `embed` turns a list of texts into vectors for that search.

    Raises:
        UsageError: The model, a tool or a setting is invalid.
    """

    @overload
    def __init__(
        self,
        model: str | LanguageModel = ...,
        tools: Iterable[ToolInput] = ...,
        *,
        output: type[OutputT],
        deps: DepsT | None = ...,
        **settings: Unpack[CommonSettings],
    ) -> None: ...
    @overload
    def __init__(
        self,
        model: str | LanguageModel = ...,
        tools: Iterable[ToolInput] = ...,
        *,
        output: Any = ...,
        deps: DepsT | None = ...,
        **settings: Unpack[CommonSettings],
    ) -> None: ...
    def __init__(
        self, model: str | LanguageModel = "local", tools: Iterable[ToolInput] = (), **settings: Any
    ) -> None:
        self.model = resolve_model(model)
        self.tools = normalize_tools(tools)
        self._live_tools = tools if isinstance(tools, LiveTools) else None
        self.settings = merge_settings(DEFAULTS, settings)
        self.settings["fallback"] = list(map(resolve_model, self.settings["fallback"]))
        self._registry = ToolRegistry(self.tools, self.settings)

    @overload
    def run(
        self,
        prompt: Prompt | None = ...,
        *,
        output: type[T],
        deps: DepsT = ...,
        **options: Unpack[RunOptions],
    ) -> Result[T]: ...
    @overload
    def run(
        self,
        prompt: Prompt | None = ...,
        *,
        output: Any = ...,
        deps: DepsT = ...,
        **options: Unpack[RunOptions],
    ) -> Result[OutputT]: ...
    def run(self, prompt: Prompt | None = None, **options: Any) -> Result[Any]:
        """Run until the model answers, a call needs a decision, or a limit is reached.

        Args:
            prompt: The user's message: text, or a list of text and images. Omit it to resume.
            **options: Any of the agent's settings, for this run only, and the following.
                `model` replaces the agent's model, and `tools` adds to its tools.
                `history` continues a conversation.
                `tool_choice` is "auto", "none", "required", or a tool or its name.
                `journal` is the path of a file that records the run, or resumes it.
                `run_id` names a stored run, or resumes it.
                `session_id` continues a stored conversation, and appends this run to it.
                `decisions` maps the ID of each pending call to a decision.

        Returns:
            The result. A pause or a limit is a result too, so check its `status`.

        Raises:
            UsageError: An argument is invalid.
            ProviderError: No model gave a usable reply. The history is in `error.messages`.
        """
        return complete_blocking(self._create_run(prompt, options, stream=False))

    @overload
    async def arun(
        self,
        prompt: Prompt | None = ...,
        *,
        output: type[T],
        deps: DepsT = ...,
        **options: Unpack[RunOptions],
    ) -> Result[T]: ...
    @overload
    async def arun(
        self,
        prompt: Prompt | None = ...,
        *,
        output: Any = ...,
        deps: DepsT = ...,
        **options: Unpack[RunOptions],
    ) -> Result[OutputT]: ...
    async def arun(self, prompt: Prompt | None = None, **options: Any) -> Result[Any]:
        """Run on the current asyncio event loop.

        Args:
            prompt: As for `run`.
            **options: As for `run`.

        Returns:
            The result.

        Raises:
            UsageError: An argument is invalid.
            ProviderError: No model gave a usable reply.
        """
        return await complete_async(self._create_run(prompt, options, stream=False))

    @overload
    def stream(
        self,
        prompt: Prompt | None = ...,
        *,
        output: type[T],
        deps: DepsT = ...,
        **options: Unpack[RunOptions],
    ) -> Stream[T]: ...
    @overload
    def stream(
        self,
        prompt: Prompt | None = ...,
        *,
        output: Any = ...,
        deps: DepsT = ...,
        **options: Unpack[RunOptions],
    ) -> Stream[OutputT]: ...
    def stream(self, prompt: Prompt | None = None, **options: Any) -> Stream[Any]:
        """Run, and yield the events as they happen.

        Args:
            prompt: As for `run`.
            **options: As for `run`.

        Returns:
            An iterator and context manager. Its last event is the `Result`.

        Raises:
            UsageError: An argument is invalid.
        """
        return Stream(self._create_run(prompt, options, stream=True))

    @overload
    def astream(
        self,
        prompt: Prompt | None = ...,
        *,
        output: type[T],
        deps: DepsT = ...,
        **options: Unpack[RunOptions],
    ) -> AsyncStream[T]: ...
    @overload
    def astream(
        self,
        prompt: Prompt | None = ...,
        *,
        output: Any = ...,
        deps: DepsT = ...,
        **options: Unpack[RunOptions],
    ) -> AsyncStream[OutputT]: ...
    def astream(self, prompt: Prompt | None = None, **options: Any) -> AsyncStream[Any]:
        """Run on the current asyncio event loop, and yield the events as they happen.

        Args:
            prompt: As for `run`.
            **options: As for `run`.

        Returns:
            An async iterator and context manager. Its last event is the `Result`.

        Raises:
            UsageError: An argument is invalid.
        """
        return AsyncStream(self._create_run(prompt, options, stream=True))

    def as_tool(self, *, name: str = "agent", description: str | None = None) -> Tool[[str], Any]:
        """Offer this agent to another, as a tool with one parameter, `prompt`.

        Its pending calls appear in the caller's `pending`, and its cost counts toward the caller's.

        Args:
            name: The tool's name.
            description: What the agent does, for the calling model.

        Returns:
            The tool, whose result is the agent's output or answer.
        """
        function = SubAgent(self, self._registry.tools)
        return tool(function, name=name, description=description, timeout=None)

    def _create_run(
        self,
        prompt: Prompt | None,
        options: dict[str, Any],
        *,
        stream: bool,
        record: RunRecord | None = None,
        parent: Loop | None = None,
    ) -> Run:
        history = options.pop("history", None)
        messages = build_conversation(prompt, history)
        path, run_id, session_id = (options.pop(name, None) for name in _RECORD_OPTIONS)
        decisions = options.pop("decisions", None) or {}
        requested_choice = options.pop("tool_choice", None)
        model, tools = options.pop("model", None), options.pop("tools", None)
        settings = merge_settings(self.settings, options)
        if self._live_tools is not None and (current := [*self._live_tools]) != self.tools:
            self._registry, self.tools = ToolRegistry([*current], self.settings), [*current]
        registry = self._registry
        if tools is not None or not options.keys().isdisjoint(REGISTRY_SETTINGS):
            added_tools = [] if tools is None else normalize_tools(tools)
            registry = ToolRegistry(self.tools + added_tools, settings)
        tool_choice = registry.parse_tool_choice(requested_choice)
        model = self.model if model is None else resolve_model(model)
        models = [model, *map(resolve_model, settings["fallback"])]
        if history is not None and session_id is not None:
            raise UsageError("Give history or session_id, not both: a session keeps its own.")
        if record is None:
            record = _create_record(path, run_id, session_id, settings["store"], bool(messages))

        def create_loop(system: str | None) -> Loop:
            if record and record.entries:
                state = restore_state(record, messages, system, registry)
            elif record and not messages:
                raise JournalError(
                    f"The {record.name} is empty; prompt is required to start a run."
                )
            else:
                conversation = record.history + messages if record else messages
                recorded = create_request_settings(settings, model, registry, stream)
                state = create_state(
                    conversation, model.name, registry, system, tool_choice, decisions, recorded
                )
            loop = Loop(state, registry, settings, models, stream, parent)
            loop.scheduler.is_shared = bool(record and record.is_shared)
            if decisions:
                loop.scheduler.apply_decisions(decisions)
            return loop

        return Run(create_loop, settings, record, messages, _create_children)


def _create_children(loop: Loop, executor: ToolExecutor, record: RunRecord | None) -> Children:
    from toolwire.run.delegation import ChildRuns

    return ChildRuns(loop, executor, record)


def _create_record(
    path: str | os.PathLike[str] | None,
    run_id: str | None,
    session_id: str | None,
    store: RunStore | str | None,
    has_prompt: bool,
) -> RunRecord | None:
    is_named = run_id is not None or session_id is not None
    if path is not None:
        if is_named:
            raise UsageError("Give journal, or run_id and session_id, which name a stored run.")
        return Journal(path, create=has_prompt)
    if store is None and not is_named:
        return None
    from toolwire.run.store.store import resolve_store

    return resolve_store(store).open_run(run_id, session_id, has_prompt)
