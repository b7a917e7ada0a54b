"""The tool through which a model returns a typed answer."""

from __future__ import annotations

from functools import lru_cache
from typing import Any, TypedDict

from toolwire.conversation import ToolSpec
from toolwire.definition import ArgumentsError, Context, Tool, TypeSchema

OUTPUT_TOOL_NAME = "final_answer"
_DESCRIPTION = "Give your final answer. Call this once, alone, when you have all that it needs."


class OutputTool(Tool[..., Any]):
    """A tool rather than a response format, because every provider can force a tool call."""

    def __init__(self, output_type: Any) -> None:
        super().__init__(
            self.parse_output, name=OUTPUT_TOOL_NAME, repeatable=True, inline=True, final=True
        )
        self._output_schema = self._arguments_schema = TypeSchema(output_type)
        if self._output_schema.schema.get("type") != "object":
            self._arguments_schema = TypeSchema(TypedDict("Answer", {"answer": output_type}))  # type: ignore[operator]
        self.spec = ToolSpec(OUTPUT_TOOL_NAME, _DESCRIPTION, self._arguments_schema.schema)

    def validate(self, arguments: str) -> dict[str, Any]:
        try:
            value = self._arguments_schema.validate(arguments)
        except ArgumentsError as error:
            raise ArgumentsError(f"{OUTPUT_TOOL_NAME}: {error}") from None
        return {"answer": value} if self._arguments_schema is self._output_schema else dict(value)

    def invoke(self, values: dict[str, Any], context: Context[Any] | None = None) -> Any:
        return "Accepted."

    def parse_output(self, text: str) -> Any:
        """Return the answer in a call's arguments, or in JSON that the model wrote as text."""
        text = text.strip().removeprefix("```json").strip("`")
        try:
            return self.validate(text)["answer"]
        except ArgumentsError:
            return self._output_schema.validate(text)


get_output_tool = lru_cache(maxsize=128)(OutputTool)
