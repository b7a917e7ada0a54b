"""Describes a model's capabilities in the format of Anthropic's Models API."""

from __future__ import annotations

from toolwire.conversation import Json
from toolwire.dialects.profile import Profile
from toolwire.models.base import LanguageModel
from toolwire.models.remote import Model

_EFFORT_LEVELS = ("low", "medium", "high", "xhigh", "max")
_CONTEXT_STRATEGIES = ("clear_thinking_20251015", "clear_tool_uses_20250919", "compact_20260112")


def build_anthropic_capabilities(model: LanguageModel) -> Json:
    """Return every key that Anthropic's SDK requires. What is not known to work is unsupported."""
    is_remote = isinstance(model, Model)
    profile = model.profile if isinstance(model, Model) else Profile(model.provider)
    dialect = model.dialect if isinstance(model, Model) else None
    is_claude = dialect == "messages" and profile.family == "claude"
    is_anthropic = is_claude and profile.provider == "anthropic"
    efforts = (profile.efforts or frozenset()) - {"none"}
    has_budget = is_claude and profile.thinking == "budget"
    has_thinking = bool(efforts) or has_budget
    # In other dialects, the gateway translates either type of thinking to an effort.
    is_translated = has_thinking and dialect != "messages"
    has_search = dialect in ("messages", "responses")
    has_search = has_search if profile.web_search is None else profile.web_search
    has_images = is_remote and profile.accepts_images
    thinking_types = _describe_features(
        adaptive=has_thinking and not has_budget,
        enabled=has_budget or is_translated,
        between_tools=profile.thinking_off == "between_tools",
        disabled=profile.thinking_off != "between_tools",
    )
    return {
        **_describe_features(
            async_tools=False,
            batch=False,
            citations=is_claude,
            code_execution=False,
            image_input=has_images,
            pdf_input=has_images,
            structured_outputs=is_remote,
        ),
        "context_management": {
            "supported": is_anthropic,
            **dict.fromkeys(_CONTEXT_STRATEGIES),
        },
        "effort": {
            "supported": bool(efforts),
            **_describe_features(**{level: level in efforts for level in _EFFORT_LEVELS}),
        },
        "server_tools": {
            "supported": has_search or is_anthropic,
            **_describe_features(web_search=has_search, code_execution=is_anthropic),
        },
        "thinking": {"supported": has_thinking, "types": thinking_types},
    }


def _describe_features(**features: bool) -> Json:
    return {name: {"supported": is_supported} for name, is_supported in features.items()}
