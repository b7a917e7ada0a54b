"""The HTTP server that translates between client and model dialects. It never runs a tool."""

from __future__ import annotations

from os import PathLike
from typing import TYPE_CHECKING

from toolwire.errors import require_extra
from toolwire.gateway.config import read_config

if TYPE_CHECKING:
    from toolwire.gateway.app import Gateway


def create_app(config: str | PathLike[str] | None = None) -> Gateway:
    """Create the gateway as an ASGI app.

    The app can be mounted in another one. A mounted app receives no lifespan events, so call `await
    app.aclose()` at shutdown.

    Args:
        config: The path of the TOML config file. Without one, the gateway serves the local model
            and each preset whose API key is set, to loopback clients only.

    Returns:
        The ASGI app.

    Raises:
        UsageError: The config is unreadable or invalid, an environment variable that it names is
            not set, the ledger cannot be opened, or the `gateway` extra is not installed.
    """
    with require_extra("gateway"):
        from toolwire.gateway.app import Gateway

    return Gateway(read_config(config))
