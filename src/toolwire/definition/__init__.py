"""Tool definitions: JSON Schema generation from functions, and argument validation."""

from toolwire.definition.context import Context
from toolwire.definition.errors import ArgumentsError
from toolwire.definition.tools import Tool, ToolLike, as_tool, tool
from toolwire.definition.type_schema import TypeSchema

__all__ = ["ArgumentsError", "Context", "Tool", "ToolLike", "TypeSchema", "as_tool", "tool"]
