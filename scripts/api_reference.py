"""Generate docs/api.md from the docstrings. Run it after changing a public name or docstring."""

from __future__ import annotations

import ast
import logging
import textwrap
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from pathlib import Path

import griffe

PROJECT_ROOT = Path(__file__).parents[1]
OUTPUT_PATH = PROJECT_ROOT / "docs" / "api.md"
MAX_SIGNATURE_WIDTH = 100

# None selects the module's `__all__`, or else the public classes and functions that it defines.
PUBLIC_NAMES: dict[str, list[str] | None] = {
    "toolwire": None,
    "toolwire.run.options": ["CommonSettings", "RunOptions"],
    "toolwire.run.result": ["CallRecord", "Round"],
    "toolwire.run.streams": ["Stream", "AsyncStream"],
    "toolwire.run.journal": ["read_journal"],
    "toolwire.run.store.store": ["RunSummary", "PendingCall"],
    "toolwire.events": None,
    "toolwire.conversation": ["Request", "Reply", "Text", "Call", "CallResult", "Citation"],
    "toolwire.errors": None,
    "toolwire.definition": ["ArgumentsError"],
    "toolwire.verification": ["Doubt"],
    "toolwire.calc": None,
    "toolwire.tools": None,
    "toolwire.tools.mcp": ["mcp_tools"],
    "toolwire.tools.mcp_server": ["make_server"],
    "toolwire.testing": None,
    "toolwire.testing.faults": None,
    "toolwire.lab.lint": None,
    "toolwire.lab.eval": None,
    "toolwire.lab.probe": ["probe"],
    "toolwire.viewer": None,
    "toolwire.ui": None,
    "toolwire.gateway": ["create_app"],
}
# Other packages use these, so they have no underscore, but users do not call them.
INTERNAL_NAMES = {"UIResponse.__init__", "require_extra", "Stream.__init__", "AsyncStream.__init__"}
SECTION_TITLES = {
    "parameters": "Args",
    "other parameters": "Keyword args",
    "attributes": "Attributes",
    "returns": "Returns",
    "yields": "Yields",
    "raises": "Raises",
}
PARSER_OPTIONS = {"returns_multiple_items": False, "returns_named_value": False, "warnings": False}
HEADER = """\
# API reference

<!-- Generated from the docstrings by scripts/api_reference.py. Do not edit. -->

Import each name from the module that it is listed under."""


@cache
def load_package() -> griffe.Module:
    """Parse the package's source."""
    logging.getLogger("griffe").setLevel(logging.ERROR)
    return griffe.load("toolwire", search_paths=[PROJECT_ROOT / "src"], allow_inspection=False)


def find_public_objects(module_name: str) -> Iterator[tuple[str, griffe.Object]]:
    """Yield the name and definition of each documented object of a module."""
    package = load_package()
    module = package.modules_collection[module_name]
    names = (
        PUBLIC_NAMES[module_name]
        or getattr(import_module(module_name), "__all__", None)
        or [
            name
            for name, member in module.members.items()
            if not member.is_alias and not member.is_attribute
        ]
    )
    for name in names:
        if name.startswith("_") or name in INTERNAL_NAMES:
            continue
        member = module.members[name]
        definition = member.final_target if member.is_alias else member
        if not definition.is_module:
            yield name, definition


def find_public_methods(class_definition: griffe.Class) -> Iterator[griffe.Object]:
    """Yield the public methods and properties, except overrides, which the base class documents."""
    inherited_names = {name for base in class_definition.mro() for name in base.members}
    for name, member in class_definition.members.items():
        if name.startswith("_") or member.is_alias:
            continue
        is_method = member.is_function or "property" in member.labels
        if is_method and name not in inherited_names:
            yield member


def get_constructor(definition: griffe.Object) -> griffe.Function | None:
    """Return the class's `__init__` if it is public and written in the source, not generated."""
    if not definition.is_class or f"{definition.name}.__init__" in INTERNAL_NAMES:
        return None
    constructor = definition.members.get("__init__")
    return constructor if constructor and constructor.lineno else None


def parse_docstring(definition: griffe.Object) -> list[griffe.DocstringSection]:
    """Return the docstring's sections, followed by those of the constructor's docstring."""
    return [
        section
        for owner in (definition, get_constructor(definition))
        if owner and owner.docstring
        for section in griffe.parse_google(owner.docstring, **PARSER_OPTIONS)
    ]


def get_documented_names(definition: griffe.Object) -> set[str]:
    """Return the names that have an entry under `Args` or `Attributes`."""
    return {
        name.strip("* ")
        for section in parse_docstring(definition)
        if section.kind.value in ("parameters", "other parameters", "attributes")
        for item in section.value
        for name in item.name.split(",")
    }


def get_parameters(function: griffe.Function) -> list[griffe.Parameter]:
    """Return the parameters without `self` and `cls`."""
    return [parameter for parameter in function.parameters if parameter.name not in ("self", "cls")]


def is_tool(definition: griffe.Object) -> bool:
    """Return whether the object is a built-in tool, whose docstring is written for the model."""
    decorators = getattr(definition, "decorators", ())
    return any(decorator.callable_path.endswith(".tool") for decorator in decorators)


def raises_exception(function: griffe.Function) -> bool:
    """Return whether the function's own body raises a new exception."""
    return any(
        isinstance(node, ast.Raise) and isinstance(node.exc, ast.Call)
        for node in ast.walk(ast.parse(textwrap.dedent(function.source)))
    )


def find_missing_sections(definition: griffe.Object) -> Iterator[str]:
    """Yield a description of each part that the object's docstring lacks."""
    if not definition.docstring:
        yield "docstring"
        return
    function = definition if definition.is_function else get_constructor(definition)
    if function is None or is_tool(function):
        return
    sections = {section.kind.value for section in parse_docstring(definition)}
    documented_names = get_documented_names(definition)
    parameters = get_parameters(function)
    # `**kwargs` may be documented as the individual keywords that it accepts.
    lists_keywords = bool(documented_names - {parameter.name for parameter in parameters})
    for parameter in parameters:
        is_expanded = lists_keywords and parameter.kind is griffe.ParameterKind.var_keyword
        if parameter.name not in documented_names and not is_expanded:
            yield f"Args entry for {parameter.name}"
    returns_value = function.returns is not None and str(function.returns) != "None"
    if returns_value and not sections & {"returns", "yields"}:
        yield "Returns"
    if "raises" not in sections and raises_exception(function):
        yield "Raises"


def find_docstring_problems() -> list[str]:
    """Return one line for each missing docstring or section in the reference."""
    problems = []
    for module_name in PUBLIC_NAMES:
        for _, definition in find_public_objects(module_name):
            methods = find_public_methods(definition) if definition.is_class else ()
            for member in (definition, *methods):
                problems += [f"{member.path}: no {part}" for part in find_missing_sections(member)]
    return list(dict.fromkeys(problems))


def format_parameters(function: griffe.Function) -> list[str]:
    """Return the source of each parameter, with the `/` and `*` separators."""
    kinds = griffe.ParameterKind
    prefixes = {kinds.var_positional: "*", kinds.var_keyword: "**"}
    items = []
    previous_kind = None
    for parameter in get_parameters(function):
        kind = parameter.kind
        if previous_kind is kinds.positional_only and kind is not previous_kind:
            items.append("/")
        if kind is kinds.keyword_only and previous_kind not in (kind, kinds.var_positional):
            items.append("*")
        item = prefixes.get(kind, "") + parameter.name
        if parameter.annotation is not None:
            item += f": {parameter.annotation}"
        if parameter.default is not None and kind not in prefixes:
            item += f" = {parameter.default}"
        items.append(item)
        previous_kind = kind
    return [*items, "/"] if previous_kind is kinds.positional_only else items


def format_signature(prefix: str, function: griffe.Function, suffix: str = "") -> str:
    """Return a signature on one line if it fits, or else with one parameter per line."""
    parameters = format_parameters(function)
    signature = f"{prefix}({', '.join(parameters)}){suffix}"
    if len(signature) <= MAX_SIGNATURE_WIDTH:
        return signature
    return "\n".join([f"{prefix}(", *(f"    {item}," for item in parameters), f"){suffix}"])


def find_fields(class_definition: griffe.Class) -> Iterator[griffe.Attribute]:
    """Yield the public attributes that the class body declares."""
    for name, member in class_definition.members.items():
        if member.is_alias or not member.is_attribute or name.startswith("_"):
            continue
        is_internal = "repr=False" in str(member.value) or "property" in member.labels
        is_declared = member.annotation is not None and not member.source.startswith("self.")
        if not is_internal and (is_declared or member.docstring):
            yield member


def format_declaration(name: str, definition: griffe.Object) -> str:
    """Return the declaration of a class, function, property or constant."""
    if definition.is_function:
        keyword = "async def" if "async" in definition.labels else "def"
        return "\n".join(
            format_signature(f"{keyword} {name}", overload, f" -> {overload.returns}")
            for overload in definition.overloads or [definition]
        )
    if not definition.is_class:
        return f"{name}: {definition.annotation}" if definition.annotation else name
    bases = [str(base) for base in definition.bases if not str(base).startswith("_")]
    lines = [f"class {name}({', '.join(bases)})" if bases else f"class {name}"]
    lines += [
        "    " + format_declaration(field.name, field)
        for field in find_fields(definition)
        if field.annotation
    ]
    if constructor := get_constructor(definition):
        lines += ["", format_signature(name, constructor)]
    return "\n".join(lines)


def format_list_item(name: object, description: str) -> str:
    """Return a Markdown list item on one line."""
    return f"- `{name}`: {' '.join(description.split())}"


def format_section(section: griffe.DocstringSection) -> str:
    """Return one docstring section as Markdown."""
    kind = section.kind.value
    if kind == "text":
        return section.value
    if kind == "admonition":
        return f"**{section.title}:** {section.value.description}"
    if kind == "examples":
        return "\n\n".join(f"```text\n{text}\n```" for _, text in section.value)
    title = SECTION_TITLES[kind]
    if kind in ("returns", "yields"):
        return f"**{title}:** {' '.join(section.value[0].description.split())}"
    items = (
        format_list_item(item.annotation if kind == "raises" else item.name, item.description)
        for item in section.value
    )
    return "\n".join([f"**{title}**", "", *items])


def format_object(name: str, definition: griffe.Object, level: int = 3) -> Iterator[str]:
    """Yield the Markdown blocks for an object and its methods."""
    yield f"{'#' * level} `{name}`"
    # The `py` tag keeps declarations apart from the `python` examples, which the tests run.
    yield f"```py\n{format_declaration(name.rpartition('.')[2], definition)}\n```"
    yield from map(format_section, parse_docstring(definition))
    if definition.is_class:
        documented_names = get_documented_names(definition)
        fields = [
            field
            for field in find_fields(definition)
            if field.docstring and field.name not in documented_names
        ]
        if fields:
            yield "**Fields**"
            yield "\n".join(format_list_item(field.name, field.docstring.value) for field in fields)
        for method in find_public_methods(definition):
            yield from format_object(f"{name}.{method.name}", method, level + 1)


def render_reference() -> str:
    """Return the text of docs/api.md."""
    links = (f"- [`{name}`](#{name.replace('.', '')})" for name in PUBLIC_NAMES)
    blocks = [HEADER, "\n".join(links)]
    rendered_paths = set()
    for module_name in PUBLIC_NAMES:
        blocks.append(f"## `{module_name}`")
        objects = dict(find_public_objects(module_name))
        if repeated := [name for name in objects if objects[name].path in rendered_paths]:
            names = ", ".join(f"`{name}`" for name in repeated)
            blocks.append(f"This module also has {names}, described above.")
        for name, definition in objects.items():
            if name not in repeated:
                rendered_paths.add(definition.path)
                blocks += format_object(name, definition)
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    OUTPUT_PATH.write_text(render_reference(), encoding="utf-8", newline="\n")
    for problem in find_docstring_problems():
        print(problem)
