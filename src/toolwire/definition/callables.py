"""Inspects a tool's callable: its name, whether it is a method, and its cached signature."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from toolwire.definition.signature import Signature
from toolwire.errors import UsageError

_FUNCTION_SIGNATURES: WeakKeyDictionary[Any, Signature] = WeakKeyDictionary()
_METHOD_SIGNATURES: WeakKeyDictionary[Any, Signature] = WeakKeyDictionary()


def get_signature(function: Callable[..., Any]) -> Signature:
    """Return the signature of `function`, or raise `UsageError` if it cannot be a tool."""
    cache, key = _FUNCTION_SIGNATURES, function
    if inspect.ismethod(function):
        cache, key = _METHOD_SIGNATURES, function.__func__
    if inspect.isfunction(key) and key in cache:
        return cache[key]
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise UsageError("a tool must return its result, not yield it")
    signature = Signature(function)
    if is_in_class_body(function) and "self" in signature.parameters["properties"]:
        raise UsageError("the method is unbound; access it on an instance, not on the class")
    if inspect.isfunction(key):
        cache[key] = signature
    return signature


def is_in_class_body(function: Any) -> bool:
    """Return whether `function` was defined in a class, and is not bound yet."""
    if not (inspect.isfunction(function) or isinstance(function, staticmethod | classmethod)):
        return False
    owner = function.__qualname__.rpartition(".")[0]
    return bool(owner) and not owner.endswith(">")


def get_callable_name(function: Any) -> str:
    """Return the default tool name of `function`, or raise `UsageError` for a lambda."""
    name: str | None = getattr(function, "__name__", None)
    if name is None:
        return (
            get_callable_name(function.func)
            if isinstance(function, partial)
            else type(function).__name__
        )
    if name == "<lambda>":
        raise UsageError('name is required for a lambda: use tool(lambda ..., name="...")')
    return name
