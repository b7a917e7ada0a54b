"""Builds a llama.cpp (GBNF) grammar for a list of tool calls.

It constrains names, keys, types and enums. Ranges, lengths and patterns are left to validation:
a grammar would silently alter a value to satisfy them, whereas an error informs the model.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from toolwire.conversation import Json, ToolSpec

_JSON_RULES = r"""
value ::= object | array | string | number | boolean | null
object ::= "{" (string ": " value (", " string ": " value)*)? "}"
array ::= "[" (value (", " value)*)? "]"
string ::= "\"" ([^"\\\x00-\x1F] | "\\" (["\\/bfnrt] | "u" [0-9a-fA-F]{4}))* "\""
integer ::= "-"? ("0" | [1-9] [0-9]*)
number ::= integer ("." [0-9]+)? ([eE] [-+]? [0-9]+)?
boolean ::= "true" | "false"
null ::= "null"
"""
_JSON_TYPES = ("object", "array", "string", "integer", "number", "boolean", "null")
_MAX_DEPTH = 32
MAX_CALLS = 16


def build_calls_grammar(tools: Sequence[ToolSpec], *, optional: bool, parallel: bool) -> str:
    """Return a grammar for a JSON array of calls to `tools`.

    The array may be empty if `optional`, and has up to `MAX_CALLS` items if `parallel`.
    """
    builder = _RuleBuilder()
    call = " | ".join(builder.compile_call(tool) for tool in tools)
    calls = f'call (", " call){{0,{MAX_CALLS - 1}}}' if parallel else "call"
    root = f'root ::= "[" ({calls}){"?" if optional else ""} "]"'
    return "\n".join([root, f"call ::= {call}", *builder.lines, _JSON_RULES])


def _quote_literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _quote_json_literal(value: object) -> str:
    return _quote_literal(json.dumps(value, ensure_ascii=False))


class _RuleBuilder:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self._root_schema: Json = {}
        self._references: dict[str, str] = {}

    def compile_call(self, tool: ToolSpec) -> str:
        self._root_schema, self._references = tool.parameters, {}
        prefix = _quote_literal(f'{{"name": {json.dumps(tool.name)}, "arguments": ')
        return f'{prefix} {self._compile_object(tool.parameters, 0)} "}}"'

    def _add_rule(self, body: str) -> str:
        name = f"r{len(self.lines)}"
        self.lines.append(f"{name} ::= {body}")
        return name

    def _compile_value(self, schema: Any, depth: int) -> str:
        if not isinstance(schema, dict) or depth > _MAX_DEPTH:
            return "value"
        match schema:
            case {"$ref": str(pointer)}:
                return self._compile_reference(pointer, depth)
            case {"const": constant}:
                return _quote_json_literal(constant)
            case {"enum": [_, *_] as values}:
                alternatives = [_quote_json_literal(value) for value in values]
            case {"properties": dict()} if schema.get("type", "object") == "object":
                return self._compile_object(schema, depth)
            case (
                {"anyOf": [_, *_] as subschemas}
                | {"oneOf": [_, *_] as subschemas}
                | {"allOf": [_] as subschemas}
            ):
                alternatives = [
                    self._compile_value(subschema, depth + 1) for subschema in subschemas
                ]
            case {"type": [_, *_] as type_names}:
                alternatives = [
                    self._compile_value({**schema, "type": name}, depth + 1) for name in type_names
                ]
            case {"type": "array", "items": items} if "prefixItems" not in schema:
                item = self._compile_value(items, depth + 1)
                alternatives = [f'"[" ({item} (", " {item})*)? "]"']
            case {"type": str(name)} if name in _JSON_TYPES:
                return name
            case _:
                return "value"
        return self._add_rule(" | ".join(alternatives))

    def _compile_reference(self, pointer: str, depth: int) -> str:
        if pointer not in self._references:
            target: Any = self._root_schema
            for key in pointer.split("/")[1:]:
                target = target.get(key) if isinstance(target, dict) else None
            # A recursive reference matches any JSON, since llama.cpp rejects left recursion.
            self._references[pointer] = "value"
            self._references[pointer] = self._compile_value(target, depth + 1)
        return self._references[pointer]

    def _compile_object(self, schema: Json, depth: int) -> str:
        properties, required = schema.get("properties"), schema.get("required")
        if not isinstance(properties, dict) or (
            not properties and schema.get("additionalProperties")
        ):
            return "object"
        # Built in reverse: `first_rule` matches after "{", and `next_rule` after a member.
        first_rule = next_rule = '"}"'
        for key, subschema in reversed(properties.items()):
            value_rule = self._compile_value(subschema, depth + 1)
            member = f'{_quote_json_literal(key)} ": " {value_rule} {next_rule}'
            is_optional = not isinstance(required, list) or key not in required
            first_rule = self._add_rule(f"{member} | {first_rule}" if is_optional else member)
            next_rule = self._add_rule(
                f'", " {member} | {next_rule}' if is_optional else f'", " {member}'
            )
        return self._add_rule(f'"{{" {first_rule}')
