"""Adapters that stream an agent's runs to a browser, from any ASGI framework."""

from toolwire.ui.adapters import load_ag_ui, load_ai_sdk, stream_ag_ui, stream_ai_sdk
from toolwire.ui.response import UIResponse

__all__ = ["UIResponse", "load_ag_ui", "load_ai_sdk", "stream_ag_ui", "stream_ai_sdk"]
