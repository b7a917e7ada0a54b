"""The web search tool, which the provider executes."""

from __future__ import annotations

from collections.abc import Sequence

from toolwire.conversation import Json, ServerTool
from toolwire.errors import UsageError


def web_search(
    max_uses: int | None = 5,
    *,
    version: str = "20250305",
    allowed_domains: Sequence[str] = (),
    blocked_domains: Sequence[str] = (),
    user_location: Json | None = None,
) -> ServerTool:
    """Create a server tool that lets the model search the web.

    Args:
        max_uses: The maximum number of searches per request, or None for no limit.
        version: The version of Anthropic's web search tool.
        allowed_domains: The only domains that results may come from.
        blocked_domains: Domains to exclude from results.
        user_location: The user's approximate location, in the provider's format.

    Returns:
        A server tool to include in `tools`.

    Raises:
        UsageError: Both domain lists are given, one is a string, or `max_uses` is less than 1.
    """
    if allowed_domains and blocked_domains:
        raise UsageError("web_search takes allowed_domains or blocked_domains, not both.")
    if isinstance(allowed_domains or blocked_domains, str):
        raise UsageError("web_search: allowed_domains and blocked_domains must be lists.")
    if max_uses is not None and max_uses < 1:
        raise UsageError(f"web_search: max_uses must be at least 1, got {max_uses}")
    options = {
        "version": str(version).removeprefix("web_search_"),
        "max_uses": max_uses,
        "allowed_domains": list(allowed_domains),
        "blocked_domains": list(blocked_domains),
        "user_location": user_location,
    }
    return ServerTool("web_search", {name: value for name, value in options.items() if value})
