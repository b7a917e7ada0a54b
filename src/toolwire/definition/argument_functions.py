"""Options that are functions of a call's arguments: `approve` and `idempotency_key`."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Collection, Iterable
from inspect import Parameter
from operator import attrgetter
from typing import Any

from toolwire.conversation import Json
from toolwire.definition.context import Context
from toolwire.errors import UsageError

_IS_CONTEXT = re.compile(r"(?:<class ')?(?:toolwire[\w.]*\.)?Context\b").match


def bind_argument_function(
    option: str, function: Callable[..., object], parameter_names: Collection[str]
) -> Callable[[Json, Context[Any]], object]:
    """Adapt `function` to take a dict of validated arguments, and the call's context.

    The function receives the arguments that it names, and what `find_injected_parameters` finds.
    If its only other required parameter is not in `parameter_names`, it receives the whole dict.
    """
    parameters = list(inspect.signature(function).parameters.values())
    has_var_keyword = any(parameter.kind is Parameter.VAR_KEYWORD for parameter in parameters)
    injected = find_injected_parameters(p for p in parameters if p.name not in parameter_names)
    declared = [
        parameter
        for parameter in parameters
        if parameter.kind not in (Parameter.VAR_KEYWORD, Parameter.VAR_POSITIONAL)
        and parameter.name not in injected
    ]
    required_names = [
        parameter.name for parameter in declared if parameter.default is Parameter.empty
    ]
    unknown_names = [name for name in required_names if name not in parameter_names]
    takes_dict = bool(unknown_names) and len(required_names) == 1 and not has_var_keyword
    if unknown_names and not takes_dict:
        raise UsageError(
            f"{option} has the parameter {unknown_names[0]!r}, which the tool lacks; "
            f"expected one of: {', '.join(parameter_names)}"
        )
    declared_names = {parameter.name for parameter in declared}
    # A raw definition's optional arguments may be absent.
    placeholders = dict.fromkeys(required_names)

    def call_function(values: Json, context: Context[Any]) -> object:
        keywords = {name: get_value(context) for name, get_value in injected.items()}
        if takes_dict:
            return (
                function(**keywords, **{unknown_names[0]: values}) if keywords else function(values)
            )
        named = {k: v for k, v in values.items() if has_var_keyword or k in declared_names}
        return function(**placeholders | named | keywords)

    return call_function


def find_injected_parameters(
    parameters: Iterable[Parameter],
) -> dict[str, Callable[[Context[Any]], object]]:
    """Return a getter for the parameter `deps`, and for one that takes the `Context` itself."""
    getters: dict[str, Callable[[Context[Any]], object]] = {}
    for parameter in parameters:
        if parameter.name == "deps":
            getters["deps"] = attrgetter("deps")
        elif parameter.name in ("context", "ctx") or _IS_CONTEXT(str(parameter.annotation)):
            getters[parameter.name] = lambda context: context
    return getters
