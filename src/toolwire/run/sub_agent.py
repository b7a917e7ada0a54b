"""An agent that another agent calls as a tool."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from toolwire.definition import Tool
from toolwire.errors import InDoubtError, ToolwireError
from toolwire.execution.registry import AgentFunction, list_sub_agents
from toolwire.models.base import LanguageModel, find_header_secrets
from toolwire.run.result import Result


class SubAgent(AgentFunction):
    """The function of the tool that `Agent.as_tool` returns.

    A loop runs `agent` as a child run. Any other caller gets a separate run.
    """

    def __init__(self, agent: Any, tools: Mapping[str, Tool[..., Any]]) -> None:
        self.agent = agent
        self.tools = tools
        models = [agent.model, *agent.settings["fallback"]]
        self.models, self.header_secrets = list_secret_sources(
            models, agent.settings, list_sub_agents(tools.values())
        )
        self._run: Callable[[str], Result] = agent.run

    def __call__(self, prompt: str) -> Any:
        """Delegate a task to another agent.

        Args:
            prompt: The whole task, with every fact that it needs. The agent sees nothing else.
        """
        return get_answer(self._run(prompt))


def list_secret_sources(
    models: Sequence[LanguageModel], settings: Mapping[str, Any], sub_agents: list[AgentFunction]
) -> tuple[list[LanguageModel], list[str]]:
    """Return `models` and the header secrets of `settings`, with those of every sub-agent."""
    all_models, header_secrets = list(models), find_header_secrets(settings["headers"])
    for sub_agent in sub_agents:
        all_models += sub_agent.models
        header_secrets += sub_agent.header_secrets
    return all_models, header_secrets


def get_answer(result: Result) -> Any:
    """Return the output or the text of `result`, or raise an error that says why there is none."""
    if result.status == "done":
        return result.text if result.output is None else result.output
    details = "".join(f" {doubt.message}." for doubt in result.doubts)
    is_unknown = any(doubt.kind == "unknown_outcome" for doubt in result.doubts)
    raise (InDoubtError if is_unknown else ToolwireError)(
        f"The agent {result.status} ({result.reason}) before it finished.{details}"
    )
