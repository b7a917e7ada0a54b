"""The tools that a run offers."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from msgspec.structs import replace

from toolwire.conversation import NamedTool, ServerTool, ToolChoice, ToolSpec
from toolwire.definition import Tool, ToolLike, as_tool
from toolwire.errors import UsageError
from toolwire.execution.catalog import Embedder, ToolCatalog
from toolwire.execution.output_tool import get_output_tool
from toolwire.verification import ToolRole

ToolInput = ToolLike | ServerTool | dict[str, Any]
"""A tool that runs here, or one that the provider runs, which may be a raw definition."""

MAX_OFFERED_TOOLS = 128
"""The lowest limit that a provider puts on the tools of a request."""
REGISTRY_SETTINGS = ("output", "strict", "check", "max_tools", "pinned_tools", "embed")
_MAX_SHOWN_NAME_LENGTH = 100
_RESERVED_TOOL_COUNT = 12
"""Space for the built-in tools and two searches."""


class LiveTools(list[Tool[..., Any]]):
    """A list that its source updates in place. An agent reads it again before each run."""


class AgentFunction:
    """The function of a tool that runs another agent.

    Attributes:
        models: The models of that agent and of its sub-agents, whose keys must be redacted.
        header_secrets: The secrets in their `headers` settings.
    """

    models: list[Any]
    header_secrets: list[str]


def list_sub_agents(tools: Iterable[Tool[..., Any]]) -> list[AgentFunction]:
    """Return the functions of those `tools` that run another agent."""
    functions: list[object] = [tool.function for tool in tools]
    return [function for function in functions if isinstance(function, AgentFunction)]


def normalize_tools(tools: Iterable[ToolInput]) -> list[Tool[..., Any] | ServerTool]:
    """Convert each of the user's `tools` to a `Tool` or a `ServerTool`."""
    if isinstance(tools, str | dict | ServerTool) or not isinstance(tools, Iterable):
        raise UsageError(f"tools must be a list, such as tools=[calculator], got {tools!r}")
    return list(map(_normalize_tool, tools))


def _normalize_tool(tool: ToolInput) -> Tool[..., Any] | ServerTool:
    if isinstance(tool, ServerTool):
        return tool
    if not isinstance(tool, dict):
        if getattr(tool, "__module__", "") == "toolwire.tools.search":
            raise UsageError("Call web_search to offer it: tools=[web_search()]")
        return as_tool(tool)
    tool_type = str(tool.get("type", "function"))
    if tool_type in ("function", "custom"):
        raise UsageError("A tool's definition needs its function: pass (definition, function).")
    # Anthropic's server tools have names or dated types; OpenAI's have neither.
    is_anthropic = "name" in tool or tool_type[-8:].isdigit() or tool_type == "mcp_toolset"
    return ServerTool(
        tool.get("name", tool_type), tool, "messages" if is_anthropic else "responses"
    )


class ToolRegistry:
    """A run's tools by name, with the definitions that the model receives.

    Args:
        tools: The tools, in the order in which they are offered.
        settings: The run's `REGISTRY_SETTINGS`, if they are set.
    """

    def __init__(
        self, tools: list[Tool[..., Any] | ServerTool], settings: Mapping[str, Any]
    ) -> None:
        output_type, check = settings.get("output"), settings.get("check")
        self.output = None if output_type in (None, str) else get_output_tool(output_type)
        if self.output is not None:
            tools = [*tools, self.output]
        self.names: dict[str, None] = {}
        for tool in tools:
            if tool.name in self.names:
                raise UsageError(f"Two tools are named {tool.name!r}. Rename one: tool(name=...).")
            self.names[tool.name] = None
        self.tools = {tool.name: tool for tool in tools if isinstance(tool, Tool)}
        self.sub_agents = list_sub_agents(self.tools.values())
        self.server_tools = [tool for tool in tools if isinstance(tool, ServerTool)]
        self.specs = [
            replace(tool.spec, strict=True) if settings.get("strict") else tool.spec
            for tool in self.tools.values()
        ]
        self.definitions: list[ToolSpec | ServerTool] = [*self.specs, *self.server_tools]
        self.verified_tools: dict[str, ToolRole] = {
            name: "calculator" if tool.calculator else "checked"
            for name, tool in self.tools.items()
            if (tool.check or tool.calculator if check is None else check)
            and tool is not self.output
        }
        self.read_tool_name = self._find_unused_name("read_result")
        self.search_tool_name = self._find_unused_name("search_tools")
        self.catalog: ToolCatalog | None = None
        pinned = {self._get_pinned_name(each) for each in settings.get("pinned_tools", ())}
        max_tools = min(settings.get("max_tools", MAX_OFFERED_TOOLS), MAX_OFFERED_TOOLS - 1)
        if len(self.definitions) > max_tools:
            self._defer_tools(pinned, settings.get("embed"))

    def copy_for_run(self) -> ToolRegistry:
        """Return a copy, to which a run can add built-in tools."""
        registry = object.__new__(ToolRegistry)
        registry.__dict__ = self.__dict__ | {"tools": self.tools.copy()}
        return registry

    def add_builtin(self, tool: Tool[..., Any]) -> None:
        """Offer `tool`, which the loop provides."""
        self.tools[tool.name] = tool
        self.definitions = [*self.definitions, tool.spec]

    def is_user_tool(self, name: str) -> bool:
        """Return whether `name` is one of the caller's tools."""
        return name in self.names and not (self.output and name == self.output.name)

    def _defer_tools(self, pinned: set[str], embed: Embedder | None) -> None:
        deferred = {
            name: tool
            for name, tool in self.tools.items()
            if not (name in pinned or tool.final or tool.calculator)
        }
        self.definitions = [each for each in self.definitions if each.name not in deferred]
        if len(self.definitions) > (limit := MAX_OFFERED_TOOLS - _RESERVED_TOOL_COUNT):
            raise UsageError(f"At most {limit} tools can be pinned, got {len(self.definitions)}.")
        if deferred:
            specs = [spec for spec in self.specs if spec.name in deferred]
            self.catalog = ToolCatalog(list(deferred.values()), specs, embed)

    def _find_unused_name(self, name: str) -> str:
        return self._find_unused_name(f"{name}_") if name in self.names else name

    def _get_name(self, tool: Any) -> str:
        if isinstance(tool, str):
            return tool
        by_function = (name for name, each in self.tools.items() if each.function == tool)
        return next(by_function, getattr(tool, "name", ""))

    def _get_pinned_name(self, tool: Any) -> str:
        if (name := self._get_name(tool)) not in self.names:
            raise UsageError(f"pinned_tools must name the agent's tools, got {tool!r}")
        return name

    def parse_tool_choice(self, choice: Any) -> ToolChoice | None:
        """Parse a keyword, a tool, a tool's name or either provider's choice object."""
        if isinstance(choice, dict):
            choice = choice.get("function", choice).get("name") or choice.get("type")
        if choice is None or choice == "auto":
            return None
        if choice == "none":
            return "none"
        if choice in ("required", "any") and choice not in self.names:
            if not self.names:
                raise UsageError('tool_choice="required" needs at least one tool.')
            return "required"
        if (name := self._get_name(choice)) not in self.names:
            raise UsageError(
                "tool_choice must be auto, none, required or an offered tool "
                f"({', '.join(self.names) or 'there are none'}), got {choice!r}"
            )
        return NamedTool(name)

    def describe_unknown_tool(self, name: str) -> str:
        """Return the error for a call of `name`, with the most similar registered names."""
        import difflib

        name = name[:_MAX_SHOWN_NAME_LENGTH]
        closest = difflib.get_close_matches(name, self.tools, n=10, cutoff=0)
        advice = f"The closest are: {', '.join(closest)}." if closest else "Answer without tools."
        return f"There is no tool named {name!r}. {advice}"
