"""Reconstructs the requests of a run, with the code that derived them while it ran."""

from __future__ import annotations

from msgspec.structs import replace

from toolwire.conversation import NamedTool, Request, ToolChoice
from toolwire.execution.catalog import ToolCatalog
from toolwire.execution.output_tool import OUTPUT_TOOL_NAME
from toolwire.execution.registry import ToolRegistry
from toolwire.run.compaction import Compactor
from toolwire.run.duplicate_calls import CONFIRM_PARAMETER
from toolwire.run.entries import Compacted, RequestSettings, Started
from toolwire.run.options import DEFAULTS
from toolwire.run.state import State
from toolwire.run.tool_selection import ToolSelection


class RecordedRegistry(ToolRegistry):
    """The tool definitions in `started`, without their functions."""

    def __init__(self, started: Started) -> None:
        super().__init__([], {})
        self.definitions = [*started.tools, *started.server_tools]
        self.names = dict.fromkeys(each.name for each in self.definitions)
        self.read_tool_name = self._find_unused_name(self.read_tool_name)
        self.search_tool_name = self._find_unused_name(self.search_tool_name)
        if started.settings and started.settings.initial_tools is not None:
            initial_names = set(started.settings.initial_tools)
            self.definitions = [each for each in self.definitions if each.name in initial_names]
            deferred = [spec for spec in started.tools if spec.name not in initial_names]
            self.catalog = ToolCatalog([], deferred, None)


class RequestBuilder:
    """Builds the request that follows from `state`, while its entries are replayed."""

    def __init__(self, state: State) -> None:
        self.registry = registry = RecordedRegistry(state.started)
        self.compactor = Compactor(state, DEFAULTS, registry.read_tool_name)
        self._state = state
        self._selection = ToolSelection(state, registry, lambda: DEFAULTS["max_result_chars"])
        self._settings = state.started.settings or RequestSettings()
        self._confirmable_tools: set[str] = set()

    def build_request(self, model: str) -> Request:
        """Return the next request to `model`. Its message list grows with the state."""
        settings = self._settings
        self._confirmable_tools.update(
            record.name
            for record in self._state.turn
            if record.outcome == "not_started"
            and record.result
            and f'"{CONFIRM_PARAMETER}": "' in record.result.text
        )
        tools = self._selection.get_definitions(self._confirmable_tools)
        return Request(
            messages=self.compactor.get_messages(),
            model=model,
            tools=tools,
            tool_choice=self._get_tool_choice() if tools else None,
            parallel=None if settings.parallel else False,
            max_tokens=settings.max_tokens,
            temperature=settings.temperature,
            top_p=settings.top_p,
            stop=settings.stop,
            reasoning=settings.reasoning,
            stream=settings.stream,
        )

    def build_summary_request(self, compacted: Compacted) -> Request:
        """Return the request for the summary in `compacted`, before that entry is applied."""
        request = self.compactor.create_summary_request(self.build_request(""), compacted)
        return replace(request, model=(compacted.replied or compacted).model)

    def _get_tool_choice(self) -> ToolChoice | None:
        state, choice = self._state, self._state.tool_choice
        if state.reply is None and state.nudges and state.nudges[-1].reason == "output":
            choice = choice or NamedTool(OUTPUT_TOOL_NAME)
        # A model that cannot be forced got an instruction instead.
        return None if choice not in (None, "none") and state.count_nudges("forcing") else choice
