"""Authentication, tool choice and error encoding that Chat and Responses share."""

from __future__ import annotations

from toolwire._util import json as json_util
from toolwire.conversation import Json, NamedTool, Request
from toolwire.dialects.errors import describe_error, get_upstream_error_fields
from toolwire.dialects.fields import pop_field, pop_optional
from toolwire.errors import ToolwireError


def build_headers(api_key: str | None) -> dict[str, str]:
    """Return the bearer authorization header, if `api_key` is set."""
    return {"authorization": f"Bearer {api_key}"} if api_key else {}


def read_tool_choice(source: Json, request: Request) -> None:
    """Move the tool choice to `request`. A dialect-specific choice remains in `source`."""
    request.parallel = pop_optional(source, "parallel_tool_calls", bool)
    choice = source.pop("tool_choice", None)
    if choice in (None, "auto", "none", "required"):
        request.tool_choice = choice
    elif choice == "any":  # Mistral's equivalent of "required".
        request.tool_choice = "required"
    elif not isinstance(choice, dict):
        raise ValueError('"tool_choice" must be "auto", "none", "required" or an object')
    elif choice.get("type") == "function":
        request.tool_choice = NamedTool(
            pop_field(pop_field(choice, "function", dict, choice), "name", str)
        )
    else:
        source["tool_choice"] = choice
        if choice.get("type") == "allowed_tools":
            required = choice.get("allowed_tools", choice).get("mode") == "required"
            request.tool_choice = "required" if required else "auto"


def build_error_object(error: ToolwireError) -> tuple[int, Json]:
    """Return the HTTP status and OpenAI error object for `error`."""
    status, fields = describe_error(error)
    upstream_fields = get_upstream_error_fields(error, messages_format=False)
    if isinstance(upstream_fields.get("type"), str):
        fields["type"] = upstream_fields["type"]
    return 503 if status == 529 else status, {"param": None, **upstream_fields, **fields}


def encode_error(error: ToolwireError) -> tuple[int, bytes]:
    """Return the HTTP status and response body for `error`."""
    status, fields = build_error_object(error)
    return status, json_util.encode_json({"error": fields})
