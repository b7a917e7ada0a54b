"""Loading of tools from a Python file."""

from __future__ import annotations

import importlib.util
import sys
import traceback
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from toolwire.definition.signature import unwrap_callable
from toolwire.definition.tools import Tool, as_tool, find_wrapped_tool
from toolwire.errors import UsageError


def load_tools(target: str) -> list[Tool[..., Any]]:
    """Load the tools of `file.py`, or the single tool `file.py:function`.

    A file provides the tools that it defines or imports. If it defines none, its public functions
    are tools too.

    Raises:
        UsageError: The file cannot be imported, or does not provide the requested tools.
    """
    file_path, colon, name = target.rpartition(":")
    if not (colon and name.isidentifier()):  # A drive's colon is followed by a path.
        file_path, name = target, ""
    module = import_file(Path(file_path).expanduser())
    candidates = _find_candidates(module)
    # tool(pay, approve=True) replaces pay, which must not also be exposed without approval.
    tools_by_function_id = {
        id(tool.function): tool for tool in candidates.values() if isinstance(tool, Tool)
    }
    if name:
        if not hasattr(module, name):
            raise UsageError(
                f"{file_path} has no {name}; available: {', '.join(candidates) or 'no functions'}"
            )
        member = getattr(module, name)
        return [as_tool(tools_by_function_id.get(id(member), member))]
    if not candidates:
        raise UsageError(f"{file_path} has no tools and no public functions")
    return [
        as_tool(value)
        for value in dict.fromkeys(candidates.values())
        if id(value) not in tools_by_function_id
    ]


def _find_candidates(module: ModuleType) -> dict[str, Any]:
    members = {key: value for key, value in vars(module).items() if not key.startswith("_")}
    functions = {
        key: value
        for key, value in members.items()
        if isinstance(value, FunctionType | Tool) or "__wrapped__" in getattr(value, "__dict__", ())
    }
    decorated = {key: value for key, value in functions.items() if find_wrapped_tool(value)}
    local_functions = {
        key: value for key, value in functions.items() if _is_defined_in(value, module)
    }
    return decorated if decorated.keys() & local_functions.keys() else decorated | local_functions


def _is_defined_in(value: Any, module: ModuleType) -> bool:
    return getattr(unwrap_callable(value), "__module__", None) == module.__name__


def import_file(path: Path) -> ModuleType:
    """Import the Python file at `path` once, or raise `UsageError`."""
    if not path.is_file():
        raise UsageError(f"{path}: no such file")
    path = path.resolve()
    # Using the file's stem lets sibling modules import it. Existing modules are not shadowed.
    name = path.stem
    while (loaded := sys.modules.get(name)) or name in sys.stdlib_module_names:
        if loaded and getattr(loaded, "__file__", None) == str(path):
            return loaded
        name += "_"
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise UsageError(f"{path.name} is not a Python file")
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except (Exception, SystemExit) as error:
        del sys.modules[name]
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(path)]
        cause = " ".join(f"{type(error).__name__}: {error}".split())
        raise UsageError(f"{path.name}{lines[-1] if lines else ''}: {cause}") from error
    return module
