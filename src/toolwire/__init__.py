"""Wire a function to any language model and get a right answer back."""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"
__all__ = [
    "Agent",
    "Context",
    "Deny",
    "Happened",
    "HookContext",
    "Hooks",
    "InDoubtError",
    "LanguageModel",
    "Message",
    "Model",
    "Price",
    "ProviderError",
    "Rerun",
    "Result",
    "RunStore",
    "StoreError",
    "Tool",
    "ToolIndex",
    "ToolwireError",
    "Usage",
    "UsageError",
    "dump_messages",
    "image",
    "load_file",
    "load_messages",
    "tool",
]

if TYPE_CHECKING:
    from toolwire.conversation import Message, Usage
    from toolwire.cost.prices import Price
    from toolwire.definition import Context, Tool, tool
    from toolwire.definition.documents import load_file
    from toolwire.dialects.storage import dump_messages, load_messages
    from toolwire.errors import InDoubtError, ProviderError, StoreError, ToolwireError, UsageError
    from toolwire.execution.serialization import image
    from toolwire.models.base import LanguageModel
    from toolwire.models.remote import Model
    from toolwire.run.agent import Agent
    from toolwire.run.decisions import Deny, Happened, Rerun
    from toolwire.run.hooks import HookContext, Hooks
    from toolwire.run.result import Result
    from toolwire.run.store.store import RunStore
    from toolwire.tool_search.index import ToolIndex
else:
    # Names load on first use, so that the gateway never loads the loop and `calc` starts quickly.
    # Type checkers do not see `__getattr__`, so they reject a misspelt import.
    _MODULES = {
        name: module
        for module, names in {
            "conversation": ("Message", "Usage"),
            "cost.prices": ("Price",),
            "definition": ("Context", "Tool", "tool"),
            "definition.documents": ("load_file",),
            "dialects.storage": ("dump_messages", "load_messages"),
            "errors": (
                "InDoubtError",
                "ProviderError",
                "StoreError",
                "ToolwireError",
                "UsageError",
            ),
            "execution.serialization": ("image",),
            "models.base": ("LanguageModel",),
            "models.remote": ("Model",),
            "run.agent": ("Agent",),
            "run.decisions": ("Deny", "Happened", "Rerun"),
            "run.hooks": ("HookContext", "Hooks"),
            "tool_search.index": ("ToolIndex",),
            "run.result": ("Result",),
            "run.store.store": ("RunStore",),
        }.items()
        for name in names
    }

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'toolwire' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"toolwire.{_MODULES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return __all__
