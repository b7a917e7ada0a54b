"""Scripted models, for testing tools and agents with no network and no key."""

from toolwire.testing import faults
from toolwire.testing.model import ScriptedModel, replay
from toolwire.testing.script import ScriptError, call, raw_call
from toolwire.testing.server import ScriptedServer

__all__ = ["ScriptError", "ScriptedModel", "ScriptedServer", "call", "faults", "raw_call", "replay"]
