"""Schema generation, validation and argument binding for a Python callable."""

from __future__ import annotations

import inspect
import math
import re
import sys
from collections.abc import Callable
from datetime import date, time
from decimal import Decimal
from enum import Enum
from functools import partial
from inspect import Parameter
from types import SimpleNamespace, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

from toolwire.conversation import Json
from toolwire.definition.coercion import ArgumentCoercer
from toolwire.definition.context import Context
from toolwire.definition.docstrings import parse_docstring
from toolwire.definition.errors import CoercionError, Violation
from toolwire.definition.type_schema import generate_schemas, simplify_schema
from toolwire.errors import UsageError

_VAR_KEYWORD_KEY = "**"


class Signature:
    """The parameters of a callable.

    It holds no reference to the callable, so all bindings of a method can share one instance.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.description, descriptions = parse_docstring(_get_docstring(function))
        self._default_factories: dict[str, Callable[[], Any]] = {}
        self._context_names: list[str] = []
        self._positional_names: list[str] = []
        self._var_positional_name: str | None = None
        self._hidden_names = get_bound_keywords(function)
        namespace = _collect_local_namespace(unwrap_callable(function))
        annotations = self._read_parameters(function, namespace)
        schemas, definitions, self._converters = generate_schemas(annotations, namespace)
        properties = {name: schemas[name] for name in annotations if name != _VAR_KEYWORD_KEY}
        for name, schema in properties.items():
            if descriptions.get(name):
                schema.setdefault("description", descriptions[name])
        for name, default in self._schema_defaults.items():
            properties[name]["default"] = default
        root: Json = {"type": "object", "properties": properties}
        if required := [name for name in properties if name not in self._default_factories]:
            root["required"] = required
        if _VAR_KEYWORD_KEY in schemas:
            root["additionalProperties"] = schemas[_VAR_KEYWORD_KEY] or True
        root |= definitions
        self.parameters = simplify_schema(root)
        self.takes_context = bool(self._context_names)
        self._coercer = ArgumentCoercer([root], root, from_python_types=True)

    def _read_parameters(self, function: Callable[..., Any], namespace: Json) -> Json:
        """Record how each parameter is passed, and return the annotations of the exposed ones."""
        try:
            parameters = _get_parameters(function)
        except ValueError:
            raise UsageError("the callable has no signature; wrap it in a function") from None
        has_var_positional = any(
            parameter.kind is Parameter.VAR_POSITIONAL for parameter in parameters
        )
        annotations: Json = {}
        self._schema_defaults: Json = {}
        for parameter in parameters:
            name, kind = parameter.name, parameter.kind
            if name in self._hidden_names and kind is Parameter.KEYWORD_ONLY:
                continue
            if kind is Parameter.POSITIONAL_ONLY or (
                has_var_positional and kind is Parameter.POSITIONAL_OR_KEYWORD
            ):
                self._positional_names.append(name)
            annotation = _resolve_annotation(parameter, unwrap_callable(function), namespace)
            if is_context(annotation):
                self._context_names.append(name)
                self._hidden_names.add(name)
            elif kind is Parameter.VAR_KEYWORD:
                annotations[_VAR_KEYWORD_KEY] = annotation
            elif kind is Parameter.VAR_POSITIONAL:
                self._var_positional_name, self._default_factories[name] = name, list
                annotations[name] = list[annotation]  # type: ignore[valid-type]
            else:
                annotations[name] = self._register_default(name, annotation, parameter.default)
        return annotations

    def _register_default(self, name: str, annotation: Any, default: Any) -> Any:
        """Record the default, which may be a pydantic `Field`, and return the annotation."""
        if _is_field(default):
            annotation, default = Annotated[annotation, default], Parameter.empty
        for field in filter(_is_field, getattr(annotation, "__metadata__", ())):
            if not field.is_required():
                self._default_factories[name] = partial(
                    field.get_default, call_default_factory=True
                )
        if default is not Parameter.empty:
            self._default_factories[name] = lambda: default
            self._schema_defaults[name] = _serialize_default(default)
        return annotation

    def validate_arguments(self, parsed: Any) -> Json:
        """Return the converted arguments, including defaults, or raise `CoercionError`."""
        values: Json = self._coercer.coerce_value(parsed)
        violations: list[Violation] = []
        if self._converters or self._hidden_names:
            properties = self.parameters["properties"]
            for name, value in values.items():
                if (
                    name in self._hidden_names and name not in properties
                ):  # Passed through **kwargs.
                    violations.append(((name,), "cannot be set"))
                elif convert := self._converters.get(
                    name if name in properties else _VAR_KEYWORD_KEY
                ):
                    try:
                        values[name] = convert(value)
                    except CoercionError as error:
                        violations += error.prefix_paths(name)
        if violations:
            raise CoercionError(violations)
        for name, default in self._default_factories.items():
            if name not in values:
                values[name] = default()
        return values

    def call_function(
        self, function: Callable[..., Any], values: Json, context: Context[Any] | None
    ) -> Any:
        """Call `function` with `values` and `context` bound to its parameters."""
        if not (self._context_names or self._positional_names or self._var_positional_name):
            return function(**values)
        keywords = values | dict.fromkeys(self._context_names, context)
        positional = [keywords.pop(name) for name in self._positional_names]
        variadic: Any = keywords.pop(self._var_positional_name) if self._var_positional_name else ()
        return function(*positional, *variadic, **keywords)


def _get_parameters(function: Callable[..., Any]) -> list[Parameter]:
    options: Json = {}
    if sys.version_info >= (3, 14):  # Annotations are lazy and may reference undefined names.
        from annotationlib import Format

        options["annotation_format"] = Format.FORWARDREF
    return list(inspect.signature(function, **options).parameters.values())


def unwrap_callable(function: Any) -> Any:
    """Return the function or class that declares the parameters of `function`."""
    while True:
        function = inspect.unwrap(function)
        if isinstance(function, partial):
            function = function.func
        elif inspect.ismethod(function):
            function = function.__func__
        elif inspect.isroutine(function) or inspect.isclass(function):
            return function
        else:
            return type(function).__call__


def get_bound_keywords(function: Any) -> set[str]:
    """Return the keywords bound by `functools.partial`, which the model must not see or set."""
    function = inspect.unwrap(function)
    if isinstance(function, partial):
        return set(function.keywords) | get_bound_keywords(function.func)
    return set()


def is_context(annotation: Any) -> bool:
    """Return whether `annotation` is `Context`, possibly annotated or in a union."""
    origin = get_origin(annotation)
    if origin in (Annotated, Union, UnionType):
        return any(map(is_context, get_args(annotation)))
    return (origin or annotation) is Context


def find_context_parameters(function: Callable[..., Any]) -> list[str]:
    """Return the names of `Context` parameters, ignoring unresolvable annotations."""
    try:
        parameters = _get_parameters(function)
    except ValueError:
        return []
    source = unwrap_callable(function)
    names = []
    for parameter in parameters:
        try:
            if is_context(_resolve_annotation(parameter, source, {})):
                names.append(parameter.name)
        except UsageError:
            continue
    return names


def _get_docstring(function: Any) -> str:
    if isinstance(function, partial) and "__doc__" not in vars(function):
        return _get_docstring(function.func)
    if not (inspect.isroutine(function) or inspect.isclass(function)):
        instance_docstring = (
            vars(function).get("__doc__") if hasattr(function, "__dict__") else None
        )
        text = instance_docstring or type(function).__call__.__doc__ or type(function).__doc__
        return inspect.cleandoc(text or "")
    if inspect.isclass(function):  # An inherited docstring would describe the base class.
        return inspect.cleandoc(function.__doc__ or "")
    return inspect.getdoc(function) or ""


def _resolve_annotation(parameter: Parameter, source: Any, namespace: Json) -> Any:
    """Resolve one annotation, so that errors name its parameter and the return type is ignored."""
    annotation = parameter.annotation
    if annotation is Parameter.empty:
        return Any
    module = sys.modules.get(getattr(source, "__module__", ""))
    global_namespace = getattr(source, "__globals__", None) or getattr(module, "__dict__", {})
    holder = SimpleNamespace(__annotations__={"value": annotation})
    try:
        return get_type_hints(holder, global_namespace, namespace, include_extras=True)["value"]
    except Exception as error:
        # The type of a context's dependencies is often imported for type checkers only.
        annotation_text = annotation if isinstance(annotation, str) else ""
        if is_context(annotation) or re.match(r"(\w+\.)*Context\[", annotation_text):
            return Context
        raise UsageError(f"cannot resolve the type of {parameter.name}: {error}") from error


def _collect_local_namespace(source: Any) -> Json:
    """Return the names from enclosing functions and classes that annotations may reference."""
    namespace: Json = {}
    if "." in getattr(source, "__qualname__", ""):
        frame = inspect.currentframe()
        while frame := frame and frame.f_back:
            is_enclosing = source.__qualname__.startswith(f"{frame.f_code.co_qualname}.")
            if is_enclosing and frame.f_globals.get("__name__") == source.__module__:
                namespace = dict(frame.f_locals) | namespace
        owner = getattr(source, "__globals__", {}).get(source.__qualname__.split(".")[0])
        if inspect.isclass(owner):
            namespace = {
                key: member for key, member in vars(owner).items() if inspect.isclass(member)
            } | namespace
    return namespace


def _is_field(value: Any) -> bool:
    fields = sys.modules.get("pydantic.fields")
    return fields is not None and isinstance(value, fields.FieldInfo)


def _serialize_default(default: Any) -> Any:
    """Return `default` as a JSON value, or None if it has no JSON representation."""
    if isinstance(default, Enum):
        return _serialize_default(default.value)
    if isinstance(default, date | time):
        return default.isoformat()
    if isinstance(default, float | Decimal):
        return float(default) if math.isfinite(default) else None
    if isinstance(default, list | tuple):
        items = [_serialize_default(item) for item in default]
        return None if None in items else items
    return default if isinstance(default, str | int) else None
