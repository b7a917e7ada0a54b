"""Provider-specific behaviour, as data."""

from __future__ import annotations

from typing import Annotated, Literal

from msgspec import Meta, Struct

Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
"""The effort levels of all providers, in ascending order."""

_PositiveInt = Annotated[int, Meta(gt=0)]


class Profile(Struct, frozen=True):
    """The capabilities and restrictions of a provider. The defaults suit an unknown endpoint."""

    provider: str
    """The provider name. Reasoning and signatures are sent only to the provider that made them."""
    family: str = ""
    """The model family. Other families cannot verify its signatures, and do not receive them."""
    call_ids: str | None = None
    """The pattern that call IDs must match, if it differs from the dialect's default."""
    token_field: Literal["max_tokens", "max_completion_tokens"] | None = None
    """The only field name accepted for the output token limit in Chat."""
    default_max_tokens: _PositiveInt = 8192
    """The default output token limit in Messages, which requires one."""
    rejected_fields: frozenset[str] = frozenset()
    """Request or message fields that cause a 400 response, such as `temperature`."""
    rejects_both_sampling_fields: bool = False
    """Whether the provider rejects `temperature` and `top_p` together."""
    forces_tools: bool = True
    """Whether the provider accepts a required or named tool choice."""
    web_search: bool | None = None
    """Whether web search is supported. None means true for Messages and Responses only."""
    search_tool: str | None = None
    """The web search tool type in Chat, which replaces `web_search_options`."""
    caches_on_request: bool = False
    """Whether a top-level `cache_control` field enables prompt caching."""
    defers_tools: bool = False
    """Whether a tool search result can load tool definitions, in Messages or Responses."""
    efforts: frozenset[Effort] | None = None
    """The accepted effort levels. None means unknown, so any level is sent unchanged."""
    thinking: Literal["adaptive", "budget"] = "adaptive"
    """Whether Messages takes adaptive thinking with an effort, or a token budget."""
    thinking_off: Literal["disabled", "between_tools"] | None = None
    """The `thinking.type` for the effort "none", if the model reasons by default."""
    max_thinking_budget: Annotated[int, Meta(ge=1024)] | None = None
    """The largest thinking budget that fits in the model's output limit."""
    binds_thinking: bool = False
    """Whether thinking is valid only after the system prompt, tools and messages that led to it."""
    reasoning_excludes_sampling: bool = False
    """Whether the provider rejects `temperature` and `top_p` while reasoning is on."""
    encrypts_reasoning: bool = True
    """Whether Responses can return encrypted reasoning for stateless requests."""
    needs_reasoning_content: bool = False
    """Whether each assistant message needs `reasoning_content`, even an empty one."""
    placeholder_signature: str | None = None
    """The thought signature to send with another model's calls."""
    tools_exclude_reasoning: bool = False
    """Whether Chat rejects tools unless `reasoning_effort` is "none"."""
    needs_responses_for_tools: bool = False
    """Whether Chat rejects tools at every effort, which is then an error before the request."""
    rejects_developer_role: bool = False
    """Whether the `developer` role must be sent as `system`."""
    needs_turn_after_results: bool = False
    """Whether the provider rejects a user message directly after a tool message."""
    needs_leading_system: bool = False
    """Whether only the first message may be a system message."""
    needs_alternating_roles: bool = False
    """Whether the provider rejects consecutive user messages or consecutive assistant messages."""
    rejects_blank_stop: bool = False
    """Whether the provider rejects a stop sequence that contains only whitespace."""
    needs_opaque_user: bool = False
    """Whether the provider rejects a user ID that is an email address or is too long."""
    accepts_images: bool = True
    """Whether the model accepts images. If not, one in a tool result becomes a note."""
    max_image_bytes: _PositiveInt | None = None
    """The size limit of a base64-encoded image."""
    max_image_side: _PositiveInt | None = None
    """The limit on the width and the height of an image, in pixels."""
