"""Runs the sub-agents of a trial within the evaluation's cost limit."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from toolwire.conversation import ServerTool
from toolwire.definition import Tool
from toolwire.lab.eval.record import describe_settings, get_source_code
from toolwire.lab.eval.shared_budget import BudgetedModel, CostMeter
from toolwire.lab.eval.variants import create_trial_tool
from toolwire.run.agent import Agent
from toolwire.run.sub_agent import SubAgent


def get_sub_agent(tool: Tool[..., Any] | ServerTool) -> Agent[Any, Any] | None:
    """Return the agent of a tool from `Agent.as_tool`, or None for any other tool."""
    function = getattr(tool, "function", None)
    return function.agent if isinstance(function, SubAgent) else None


def iterate_sub_agents(tools: Iterable[Tool[..., Any] | ServerTool]) -> Iterator[Agent[Any, Any]]:
    """Yield the sub-agents among `tools`, and their descendants."""
    for agent in filter(None, map(get_sub_agent, tools)):
        yield agent
        yield from iterate_sub_agents(agent.tools)


def describe_sub_agent(agent: Agent[Any, Any]) -> object:
    """Return the inputs of `agent` that belong in a fingerprint."""
    sources = [get_source_code(tool) for tool in agent.tools if isinstance(tool, Tool)]
    return agent.model, agent.tools, sources, describe_settings(agent.settings)


def copy_sub_agent(
    tool: Tool[..., Any] | ServerTool, meter: CostMeter, stub_result: Any, parent_deps: Any
) -> SubAgent | None:
    """Return a copy of the sub-agent of `tool`, if it has one, that charges `meter`.

    The copy executes its tools, except for calls that need approval. It does not use its store.
    """
    if (agent := get_sub_agent(tool)) is None:
        return None
    deps = parent_deps if agent.settings["deps"] is None else agent.settings["deps"]
    tools = [
        create_trial_tool(
            each, None, True, stub_result, copy_sub_agent(each, meter, stub_result, deps), deps
        )
        for each in agent.tools
    ]
    fallback = [BudgetedModel(model, meter) for model in agent.settings["fallback"]]  # type: ignore[arg-type]
    settings: dict[str, Any] = {**agent.settings, "fallback": fallback, "store": None, "deps": deps}
    copy = Agent(BudgetedModel(agent.model, meter), tools, **settings)
    return SubAgent(copy, {each.name: each for each in tools if isinstance(each, Tool)})
