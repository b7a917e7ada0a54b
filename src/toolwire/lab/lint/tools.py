"""Checks a set of tool definitions that are sent together."""

from __future__ import annotations

import inspect
import json
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from toolwire._util import json as json_util
from toolwire.conversation import ServerTool, ToolSpec
from toolwire.definition import as_tool
from toolwire.definition.raw import read_definition
from toolwire.errors import UsageError
from toolwire.lab.lint import schemas
from toolwire.lab.lint.findings import Finding, Report, filter_ignored
from toolwire.lab.lint.schemas import PROVIDERS, Problem
from toolwire.lab.lint.similarity import find_confusable_tools
from toolwire.lab.lint.wording import Description
from toolwire.lab.lint.words import split_name

_FINAL_ANSWER_TOOLS = ("final_answer", "final_result")
"""Conventional names of the tool through which a model returns structured output."""


@dataclass
class _ToolEntry:
    spec: ToolSpec
    source: str = ""
    source_provider: str | None = None
    needs_result: bool = True
    """False where the model never sees a result."""

    @cached_property
    def description(self) -> Description:
        return Description(self.spec.description)

    def create_finding(self, problem: Problem) -> Finding:
        location = " ".join(filter(None, (self.source, self.spec.name, problem.path)))
        return Finding(problem.code, location, problem.message, problem.fix, self.spec.name)


def lint_tools(
    tools: Iterable[Any], *, ignore: Iterable[str] = (), providers: Collection[str] = PROVIDERS
) -> Report:
    """Check the descriptions, schemas and provider compatibility of tools.

    Args:
        tools: Functions, tools and JSON definitions in any provider's format.
        ignore: Rules to omit, each as CODE or CODE:TOOL.
        providers: The providers whose rules apply: "anthropic", "openai" or "gemini".

    Returns:
        The findings and a token estimate for each tool.

    Raises:
        UsageError: `tools` is not a list, or a provider or rule code is unknown.
    """
    if callable(tools) or isinstance(tools, str | dict):
        raise UsageError("tools must be a list, such as [calculator]")
    if unknown := set(providers) - set(PROVIDERS):
        raise UsageError(
            f"`providers` accepts {', '.join(PROVIDERS)}, not {', '.join(sorted(unknown))}."
        )
    report, entries = Report([]), []
    for index, tool_input in enumerate(tools):
        if server_tool_name := _get_server_tool_name(tool_input):
            report.notes.append(f"{server_tool_name}: not judged, since its provider describes it.")
            continue
        try:
            entry = (
                _create_definition_entry(tool_input)
                if _is_json_definition(tool_input)
                else _create_function_entry(tool_input)
            )
            problems = list(_check_tool(entry, providers))
        except (ValueError, RecursionError) as error:
            message = str(error) if isinstance(error, UsageError) else "it is nested too deeply"
            report.findings.append(Finding("invalid-definition", f"tools.{index}", message))
            continue
        entries.append(entry)
        report.findings += map(entry.create_finding, problems)
        report.tokens[entry.spec.name] = estimate_tokens(entry.spec)
        if not (
            entry.description.is_supported_language
            or entry.description.find_vagueness(entry.spec.name)
        ):
            report.notes.append(
                f"{entry.spec.name}: wording is judged in English and Bengali only."
            )
    report.findings += _check_tool_set(entries, providers)
    report.findings = filter_ignored(report.findings, ignore)
    return report


def estimate_tokens(spec: ToolSpec) -> int:
    """Estimate the token count of `spec`: four ASCII or two other characters per token."""
    fields = {"name": spec.name, "description": spec.description, "parameters": spec.parameters}
    text = json_util.encode_json(fields).decode()
    ascii_count = len(text.encode("ascii", "ignore"))
    return round(ascii_count / 4 + (len(text) - ascii_count) / 2)


def _is_json_definition(tool_input: Any) -> bool:
    return not (callable(tool_input) or isinstance(tool_input, tuple))


def _get_server_tool_name(tool_input: Any) -> str | None:
    if isinstance(tool_input, ServerTool):
        return tool_input.name
    if not isinstance(tool_input, dict) or tool_input.keys() & {"function", "input_schema"}:
        return None
    type_name = tool_input.get("type", "function")
    is_server_tool = isinstance(type_name, str) and type_name not in (
        "function",
        "custom",
        "object",
    )
    return str(tool_input.get("name", type_name)) if is_server_tool else None


def _create_function_entry(tool_input: Any) -> _ToolEntry:
    tool = as_tool(tool_input)
    spec = tool.spec
    schema = json.loads(json_util.encode_json(spec.parameters))
    entry = _ToolEntry(ToolSpec(spec.name, spec.description, schema, spec.strict))
    entry.needs_result = not tool.final
    function = inspect.unwrap(tool)
    if inspect.isroutine(function) and not str(function.__module__).startswith("toolwire."):
        code = getattr(function, "__code__", None)
        entry.source = f"{Path(code.co_filename).name}:{code.co_firstlineno}" if code else ""
    return entry


def _create_definition_entry(tool_input: Any) -> _ToolEntry:
    tool_input = json.loads(json_util.encode_json(tool_input))
    if isinstance(tool_input, dict) and isinstance(tool_input.get("custom"), dict):
        tool_input = tool_input["custom"]
    spec = read_definition(tool_input)
    body = tool_input.get("function", tool_input)
    if not isinstance(spec.description, str):
        raise UsageError(f"{spec.name}: its description must be text")
    declared_schema = body.get("input_schema") or body.get("parameters")
    if (
        declared_schema and "type" not in declared_schema
    ):  # the parser adds it, but providers do not
        del spec.parameters["type"]
    for key in ("properties", "params", "schema", "arguments", "input-schema", "inputschema"):
        if body.get(key) and not spec.parameters.get("properties"):
            raise UsageError(
                f"{spec.name}: its schema goes in input_schema or parameters, not {key}"
            )
    source_provider = (
        "anthropic" if "input_schema" in body else "openai" if "parameters" in body else None
    )
    return _ToolEntry(spec, source_provider=source_provider)


def _check_tool(entry: _ToolEntry, providers: Collection[str]) -> Iterator[Problem]:
    schema = entry.spec.parameters
    if schema_error := schemas.find_schema_error(schema):
        yield from _check_description(entry, has_undescribed_input=False)
        yield schema_error
        return
    undescribed = list(schemas.find_undescribed_parameters(schema, entry.description))
    parameter_paths = {f"/properties/{name}" for name in schema.get("properties", ())}
    yield from _check_description(
        entry,
        has_undescribed_input=bool(parameter_paths)
        and parameter_paths <= {item.path for item in undescribed},
    )
    yield from undescribed
    yield from schemas.find_deep_nesting(schema)
    yield from schemas.find_contradictions(schema)
    yield from schemas.find_provider_rejections(entry.spec, providers, entry.source_provider)


def _check_description(entry: _ToolEntry, has_undescribed_input: bool) -> Iterator[Problem]:
    description, spec = entry.description, entry.spec
    if not description.text:
        yield Problem("description-missing", "", "it has no description")
        return
    if spec.name in _FINAL_ANSWER_TOOLS:
        return
    if reason := description.find_vagueness(spec.name):
        yield Problem("description-vague", "", f"the description {reason}")
    if not description.is_supported_language:
        return
    is_getter = description.describes_getter and not spec.parameters.get("properties")
    for code, topic, is_covered in (
        ("description-when", "when to use the tool", description.describes_usage),
        (
            "description-input",
            "what the input looks like",
            description.describes_input or not has_undescribed_input,
        ),
        ("description-returns", "what comes back", description.describes_result or is_getter),
    ):
        if not is_covered and (entry.needs_result or code != "description-returns"):
            yield Problem(code, "", f"the description does not say {topic}")


def _check_tool_set(entries: list[_ToolEntry], providers: Collection[str]) -> Iterator[Finding]:
    name_counts: Counter[str] = Counter()
    for entry in entries:
        name_counts[entry.spec.name] += 1
        if name_counts[entry.spec.name] == 2:
            yield entry.create_finding(Problem("duplicate-tool", "", "two tools have this name"))
    for index, similarity in find_confusable_tools(
        [(item.spec.name, item.description) for item in entries]
    ):
        yield entries[index].create_finding(Problem("confusable-tools", "", similarity))
    yield from _find_type_conflicts(entries)
    name_only_specs = [ToolSpec(entry.spec.name, "", {}) for entry in entries]
    for provider in providers:
        for violation in schemas.find_provider_violations(name_only_specs, provider):
            if violation.code == "tool-count":
                yield Finding(
                    violation.code, "tools", f"refused by {provider}: {violation.message}"
                )


def _find_type_conflicts(entries: list[_ToolEntry]) -> Iterator[Finding]:
    """Find multi-word parameters such as `customer_id` whose type differs between tools.

    Models copy such values between calls. A generic name such as `id` may differ.
    """
    first_uses: dict[tuple[str, ...], tuple[str, str]] = {}
    for entry in entries:
        properties = entry.spec.parameters.get("properties")
        for name, schema in properties.items() if isinstance(properties, dict) else ():
            type_name = schema.get("type") if isinstance(schema, dict) else None
            name_tokens = tuple(split_name(name))
            if isinstance(type_name, str) and len(name_tokens) > 1:
                first_type, first_tool = first_uses.setdefault(
                    name_tokens, (type_name, entry.spec.name)
                )
                if type_name != first_type and {type_name, first_type} != {"integer", "number"}:
                    message = (
                        f"{name!r} is of the type {type_name} here, "
                        f"and {first_type} in {first_tool!r}"
                    )
                    yield entry.create_finding(
                        Problem("inconsistent-schema", f"/properties/{name}", message)
                    )
