"""Rewrites a request's extended tools, calls and outputs as those of plain functions."""

from __future__ import annotations

from collections.abc import Iterator
from copy import deepcopy

from msgspec.structs import replace

from toolwire.conversation import (
    Call,
    CallResult,
    Json,
    Message,
    NamedTool,
    Opaque,
    Origin,
    Part,
    Request,
    ServerTool,
    Text,
    ToolSpec,
)
from toolwire.dialects.calls import read_arguments
from toolwire.dialects.fields import DECODE_ERRORS, describe_decode_error, pop_field, pop_objects
from toolwire.dialects.losses import Losses
from toolwire.dialects.responses.decoder import read_input
from toolwire.dialects.responses.server import read_tool
from toolwire.dialects.server.custom_input import INPUT_SCHEMA, wrap_input
from toolwire.dialects.server.request_decoder import read_function
from toolwire.dialects.server.tool_mapping import (
    UPSTREAM_FIELDS_KEY,
    ClientTool,
    ToolMapping,
    is_extended_call,
)
from toolwire.dialects.turns import join_turns, move_results_first
from toolwire.errors import UsageError

_TOOL_LIST_ITEMS = ("additional_tools", "tool_search_output")
_SEARCH_NAME = "tool_search"


def has_extended_tools(request: Request) -> bool:
    """Return whether `request` may declare an extended tool, or has a call of one."""
    return any(type(tool) is ServerTool for tool in request.tools) or any(
        type(part) is Opaque or (type(part) is Call and part.extra and "namespace" in part.extra)
        for message in request.messages
        for part in message.parts
    )


def flatten_tools(request: Request, losses: Losses) -> ToolMapping:
    """Reassign the tools, messages and tool choice of `request`, and return the mapping."""
    try:
        collector = _ToolCollector(losses)
        for tool in request.tools:
            collector.add_tool(tool, allows_replacement=False)
        for tool in _iterate_input_tools(request):
            collector.add_tool(tool, allows_replacement=True)
        mapping = ToolMapping([tool for tool, _ in collector.functions.values()])
        request.tools = [
            *(
                replace(spec, name=mapping.get_function_name(*key))
                for key, (_, spec) in collector.functions.items()
            ),
            *collector.hosted_tools,
        ]
        messages = [_flatten_message(message, mapping) for message in request.messages]
        request.messages = join_turns(move_results_first([x for x in messages if x]), "tool")
        _flatten_tool_choice(request, mapping)
        mapping.tool_choice = request.tool_choice
    except DECODE_ERRORS as error:
        raise UsageError(f"Invalid request: {describe_decode_error(error)}.") from error
    return mapping


def preserve_extended_tools(request: Request, losses: Losses) -> None:
    """Prepare `request` for an upstream of the client's dialect, which reads extended tools."""
    request.messages = [_restore_client_calls(x, request, losses) for x in request.messages]
    if request.dialect != "responses":
        return
    # The encoder omits or rejects the settings of tools that are not at the top level.
    settings: Json = {}
    choice = request.tool_choice
    has_input_tools = any(map(_is_tool_list, _iterate_parts(request)))
    if isinstance(choice, NamedTool):
        has_namespaces = any(_get_tool_type(tool) == "namespace" for tool in request.tools)
        if has_input_tools or has_namespaces:
            settings["tool_choice"] = {"type": "function", "name": choice.name}
    elif choice and has_input_tools:
        settings["tool_choice"] = choice
    if settings:
        request.tool_choice = None
    if has_input_tools and request.parallel is not None:
        settings["parallel_tool_calls"] = request.parallel
    request.extra = settings | request.extra
    if has_input_tools:
        _move_hosted_tools(request)


def _get_tool_type(tool: ToolSpec | ServerTool) -> object:
    return tool.definition.get("type") if isinstance(tool, ServerTool) else "function"


def _iterate_parts(request: Request) -> Iterator[Part]:
    return (part for message in request.messages for part in message.parts)


def _is_tool_list(part: Part) -> bool:
    return type(part) is Opaque and part.extra.get("type") in _TOOL_LIST_ITEMS


def _iterate_input_tools(request: Request) -> Iterator[ToolSpec | ServerTool]:
    for part in filter(_is_tool_list, _iterate_parts(request)):
        for definition in pop_objects(dict(part.extra or {}), "tools"):
            yield read_tool(dict(definition))


def _move_hosted_tools(request: Request) -> None:
    """Move hosted tools from `additional_tools` to the top level, where cost bounds read them."""
    hosted_tools: list[ServerTool] = []

    def remove_hosted_tools(part: Part) -> Part:
        if not (isinstance(part, Opaque) and part.extra.get("type") == "additional_tools"):
            return part
        retained = []
        for definition in part.extra["tools"]:
            tool = read_tool(dict(definition))
            if isinstance(tool, ServerTool) and tool.is_hosted:
                hosted_tools.append(tool)
            else:
                retained.append(definition)
        return Opaque(part.extra | {"tools": retained})

    messages = [replace(x, parts=list(map(remove_hosted_tools, x.parts))) for x in request.messages]
    if hosted_tools:
        by_name = {tool.name: tool for tool in hosted_tools if tool not in request.tools}
        request.messages, request.tools = messages, [*request.tools, *by_name.values()]


def _restore_client_calls(message: Message, request: Request, losses: Losses) -> Message:
    """Return a turn from another dialect's upstream in the form that the client sent it."""
    dialect = request.dialect
    if not (dialect and message.origin) or message.origin.dialect == dialect:
        return message
    if not any(is_extended_call(x) or "namespace" in (x.extra or ()) for x in message.parts):
        return message
    parts: list[Part] = []
    for part in message.parts:
        extra = part.extra or {}
        if is_extended_call(part):
            parts.append(Opaque({k: v for k, v in extra.items() if k != UPSTREAM_FIELDS_KEY}))
        elif isinstance(part, Call | Text):
            parts.append(replace(part, extra={k: v for k, v in extra.items() if k == "namespace"}))
        else:
            losses.add_dropped_part(part, "dropped from history: only its provider can decode it")
    return Message("assistant", parts, Origin(dialect))


class _ToolCollector:
    """Collects functions by namespace and name, in declaration order."""

    def __init__(self, losses: Losses) -> None:
        self.functions: dict[tuple[str, str], tuple[ClientTool, ToolSpec]] = {}
        self.hosted_tools: list[ServerTool] = []
        self._losses = losses
        self._described_tools: dict[str, str] = {}
        """The tool in each namespace whose description includes that of the namespace."""

    def add_tool(self, tool: ToolSpec | ServerTool, allows_replacement: bool) -> None:
        if isinstance(tool, ServerTool) and tool.is_hosted:
            if _get_tool_type(tool) == "tool_search":
                self._losses.add_loss("tool_search", "dropped, and every deferred tool was sent")
            elif tool not in self.hosted_tools:
                self.hosted_tools.append(tool)
            return
        for client_tool, spec in self._convert_tool(tool):
            key = (client_tool.namespace, client_tool.name)
            if key in self.functions and not allows_replacement:
                raise ValueError(f'two tools have the same name, "{client_tool.name[:200]}"')
            if spec.extra and "defer_loading" in spec.extra:
                extra = {k: v for k, v in spec.extra.items() if k != "defer_loading"}
                spec = replace(spec, extra=extra or None)
            self.functions[key] = (client_tool, spec)

    def _convert_tool(
        self, tool: ToolSpec | ServerTool, namespace: str = ""
    ) -> Iterator[tuple[ClientTool, ToolSpec]]:
        if isinstance(tool, ToolSpec):
            yield ClientTool("function", namespace, tool.name), tool
            return
        source = dict(tool.definition)
        kind = source.pop("type")
        if kind == "custom":
            fields = pop_field(source, "custom", dict) if tool.dialect == "chat" else source
            spec = self._convert_custom_tool(dict(fields))
            yield ClientTool(kind, namespace, spec.name), spec
        elif namespace:
            raise ValueError(f'a namespace may contain function and custom tools, not "{kind}"')
        elif kind == "namespace":
            yield from self._convert_namespace(source)
        else:
            del source["execution"]
            spec = read_function(source | {"name": _SEARCH_NAME}, "parameters")
            yield ClientTool(kind, "", spec.name), spec

    def _convert_namespace(self, source: Json) -> Iterator[tuple[ClientTool, ToolSpec]]:
        if not (namespace := pop_field(source, "name", str, "")):
            raise ValueError('a namespace has no "name"')
        description = pop_field(source, "description", str, "")
        for definition in pop_objects(source, "tools"):
            for tool, spec in self._convert_tool(read_tool(dict(definition)), namespace):
                # It can be a whole MCP server's instructions, so it is sent once.
                is_first = self._described_tools.setdefault(namespace, tool.name) == tool.name
                if description and is_first:
                    note = f"About all {namespace} tools: {description}"
                    spec = replace(spec, description=f"{spec.description}\n\n{note}".lstrip())
                yield tool, spec

    def _convert_custom_tool(self, source: Json) -> ToolSpec:
        input_format = pop_field(source, "format", dict, {})
        spec = read_function(source | {"parameters": INPUT_SCHEMA}, "parameters")
        # Clients' descriptions tell the model not to use JSON, which a function call requires.
        notes = [spec.description, 'Pass the raw text as the string argument "input".']
        if input_format.get("type") == "grammar":
            grammar = dict(input_format.get("grammar", input_format))
            syntax, rules = pop_field(grammar, "syntax", str), pop_field(grammar, "definition", str)
            notes.append(f"The text must match this {syntax} grammar:\n{rules}")
            detail = f"{spec.name[:200]}: described to the model, but not enforced"
            self._losses.add_loss("grammar", detail)
        return replace(spec, description="\n\n".join(filter(None, notes)))


def _flatten_message(message: Message, mapping: ToolMapping) -> Message | None:
    """Return `message` with plain calls and results, or None if it only declared tools."""
    if message.role not in ("assistant", "tool") or not message.parts:
        return message
    parts = [x for part in message.parts if (x := _flatten_part(part, mapping))]
    return replace(message, parts=parts) if parts else None


def _flatten_part(part: Part, mapping: ToolMapping) -> Part | None:
    if isinstance(part, Call):
        extra = dict(part.extra or {})
        name = mapping.get_function_name(pop_field(extra, "namespace", str, ""), part.name)
        return Call(part.id, name, part.arguments, extra or None)
    if is_extended_call(part):
        return _flatten_extended_call(dict(part.extra or {}), mapping)
    if isinstance(part, Opaque):
        item = dict(part.extra)
        if item.get("type") == "custom_tool_call_output":
            # Decoding consumes the item, which a fallback attempt needs again.
            part = read_input(deepcopy(item) | {"type": "function_call_output"}).parts[0]
        elif item.get("type") == "tool_search_output" and item.get("execution") != "server":
            names = [x for tool in item["tools"] for x in _list_function_names(tool, mapping)]
            text = f"Loaded tools: {', '.join(names)}" if names else "No tool matches."
            return CallResult(pop_field(item, "call_id", str), text)
        elif _is_tool_list(part):
            return None
    if isinstance(part, CallResult) and part.extra:
        extra = {k: v for k, v in part.extra.items() if k not in ("name", "namespace")}
        return replace(part, extra=extra or None)
    return part


def _flatten_extended_call(item: Json, mapping: ToolMapping) -> Call:
    extra = item.get(UPSTREAM_FIELDS_KEY) or None
    call_id = pop_field(item, "id" if item["type"] == "custom" else "call_id", str)
    if item["type"] == "tool_search_call":
        return Call(call_id, _SEARCH_NAME, read_arguments(item.get("arguments")), extra)
    fields = dict(pop_field(item, "custom", dict, item))
    namespace, name = pop_field(fields, "namespace", str, ""), pop_field(fields, "name", str)
    arguments = wrap_input(pop_field(fields, "input", str))
    return Call(call_id, mapping.get_function_name(namespace, name), arguments, extra)


def _list_function_names(reference: Json, mapping: ToolMapping) -> list[str]:
    """Return the function names for a tool's definition, or for a reference in a tool choice."""
    kind = reference.get("type")
    fields = dict(reference.get(kind, reference) if kind in ("function", "custom") else reference)
    name = pop_field(fields, "name", str, str(kind))
    if kind != "namespace":
        return [mapping.get_function_name(pop_field(fields, "namespace", str, ""), name)]
    if members := fields.get("tools"):
        return [mapping.get_function_name(name, member["name"]) for member in members]
    return [key for key, tool in mapping.tools.items() if tool.namespace == name]


def _flatten_tool_choice(request: Request, mapping: ToolMapping) -> None:
    if isinstance(request.tool_choice, NamedTool):
        name = request.tool_choice.name
        request.tool_choice = NamedTool(mapping.get_function_name("", name))
        if name not in mapping.tools and sum(x.name == name for x in mapping.tools.values()) > 1:
            raise ValueError(f'tool_choice needs a "namespace", as several have "{name[:200]}"')
    extra = dict(request.extra)
    choice = extra.pop("tool_choice", None) or {}
    kind = choice.get("type")
    if kind in ("function", "custom", "tool_search"):
        request.tool_choice = NamedTool(_list_function_names(choice, mapping)[0])
    elif kind in ("allowed_tools", "namespace"):
        references = [choice] if kind == "namespace" else choice.get(kind, choice)["tools"]
        names = [name for x in references for name in _list_function_names(x, mapping)]
        if kind == "namespace" and not names:
            raise ValueError("tool_choice names a namespace that is not among the tools")
        extra["tool_choice"] = {"type": "allowed_tools", "tools": [{"name": x} for x in names]}
        request.tool_choice = request.tool_choice or "required"
    else:
        return
    request.extra = extra
