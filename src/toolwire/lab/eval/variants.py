"""The configurations to compare, and the stubbing of tools with side effects."""

from __future__ import annotations

import os
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from toolwire.conversation import ServerTool
from toolwire.definition import Context, Tool
from toolwire.errors import UsageError
from toolwire.lab.files import read_text
from toolwire.models.base import LanguageModel
from toolwire.run.sub_agent import SubAgent

DEFAULT_STUB_RESULT = "OK"


@dataclass
class Variant:
    """A configuration to compare with the baseline. A field that is None is inherited.

    Attributes:
        name: A unique name other than "baseline".
        model: The model, or its name.
        system: The system prompt, or a function that returns it. "" removes the baseline's.
    """

    name: str
    model: str | LanguageModel | None = None
    system: str | Callable[..., Any] | None = None
    description: str | Mapping[str, str] | None = None
    """Descriptions by tool name, or a string if there is only one tool."""
    tools: bool = True
    """If false, the model gets no tools."""


class Difference(msgspec.Struct):
    """A text that a variant replaces, such as the "description of pay"."""

    variant: str
    subject: str
    baseline_text: str
    variant_text: str


class _VariantTable(msgspec.Struct, forbid_unknown_fields=True):
    model: str | None = None
    system: str | None = None
    description: str | dict[str, str] | None = None
    tools: bool = True


def read_variants(path: str | os.PathLike[str]) -> list[Variant]:
    """Read variants from a TOML file.

    Args:
        path: A file with one table per variant. The table name is the variant name.

    Returns:
        The variants in file order.

    Raises:
        UsageError: The file is unreadable, empty or invalid.
    """
    variants, location = [], str(path)
    text = read_text(Path(path))
    try:
        for name, table in tomllib.loads(text).items():
            location = f"{path}, [{name}]"
            variants.append(
                Variant(name, **msgspec.structs.asdict(msgspec.convert(table, _VariantTable)))
            )
    except ValueError as error:
        raise UsageError(f"{location}: {error}") from error
    if not variants:
        raise UsageError(f"{path} contains no variants.")
    return variants


def resolve_descriptions(variant: Variant, tools: Mapping[str, object]) -> Mapping[str, str]:
    """Return the description overrides of `variant` by tool name."""
    tool_names = [name for name, tool in tools.items() if isinstance(tool, Tool)]
    descriptions = {} if variant.description is None else variant.description
    if isinstance(descriptions, str):
        descriptions = {tool_names[0] if len(tool_names) == 1 else "": descriptions}
    if descriptions.keys() - tool_names:
        name_list = ", ".join(tool_names) or "there are none"
        raise UsageError(
            f"{variant.name}: name the tool that the description is for ({name_list})."
        )
    return descriptions


def list_differences(
    variant: Variant, tools: Mapping[str, Any], baseline_system: object
) -> list[Difference]:
    """Return the descriptions and the system prompt that `variant` replaces."""
    differences = [
        Difference(variant.name, f"description of {name}", tools[name].spec.description, text)
        for name, text in resolve_descriptions(variant, tools).items()
    ]
    if variant.system is not None:
        texts = map(_format_system, (baseline_system, variant.system))
        differences.append(Difference(variant.name, "system prompt", *texts))
    return differences


def _format_system(system: object) -> str:
    if callable(system):
        return f"(the result of {getattr(system, '__name__', type(system).__name__)})"
    return str(system or "")


def create_trial_tool(
    tool: Tool[..., Any] | ServerTool,
    description: str | None,
    is_executable: bool,
    stub_result: Any,
    sub_agent: SubAgent | None,
    deps: Any,
) -> Tool[..., Any] | ServerTool:
    """Return a wrapper of `tool` that validates arguments as the original does.

    A call returns `stub_result` if the tool is not executable or the call needs approval.
    `sub_agent` replaces the agent of an executable tool from `Agent.as_tool`.
    """
    if isinstance(tool, ServerTool):
        return tool
    return _TrialTool(tool, description, is_executable, stub_result, sub_agent, deps)


class _TrialTool(Tool[..., Any]):
    """Wraps a tool, and returns a stub result for each call that must not execute."""

    def __init__(
        self,
        tool: Tool[..., Any],
        description: str | None,
        is_executable: bool,
        stub_result: Any,
        sub_agent: SubAgent | None,
        deps: Any,
    ) -> None:
        # Share the parsed signature: that of a JSON definition cannot be read from its function.
        vars(self).update(vars(tool))
        self._tool = tool
        self._is_executable = is_executable
        self._stub_result = DEFAULT_STUB_RESULT if stub_result is None else stub_result
        self._sub_agent = sub_agent
        self._deps = deps  # `invoke` gets a context only if the function takes one.
        if isinstance(tool.function, SubAgent):
            # The loop runs a `SubAgent` without `invoke`, so hide one that may need a stub.
            self.function = sub_agent if sub_agent and not tool.approve else tool
        self.approve = False
        self.idempotency_key = None  # A trial must not use up the keys of real runs.
        if not is_executable and stub_result is None:
            # An answer cannot be verified against the default stub result.
            self.check = self.calculator = False
        if description is not None:
            self.spec = msgspec.structs.replace(tool.spec, description=description)

    def validate(self, arguments: str) -> dict[str, Any]:
        return self._tool.validate(arguments)

    def invoke(self, values: dict[str, Any], context: Context[Any] | None = None) -> Any:
        if not self._is_executable or self._tool.needs_approval(values, self._deps):
            return self._stub_result
        if self._sub_agent is None:
            return self._tool.invoke(values, context)
        return self._sub_agent(values["prompt"])
