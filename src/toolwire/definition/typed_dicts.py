"""Support for `typing.TypedDict` on Python 3.11, where pydantic accepts only the backport."""

from __future__ import annotations

import copy
import dataclasses
import types
import typing
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Annotated, Any, get_args, get_origin

import typing_extensions
from pydantic import GetCoreSchemaHandler, GetPydanticSchema


class TypedDictBackporter:
    """Rewrites annotations to use `typing_extensions.TypedDict`, without modifying any class.

    Each class whose fields lead to a `typing.TypedDict` is replaced by a substitute with rewritten
    field types. Validation still returns instances of the original class.

    Args:
        namespace: Local names that deferred annotations may reference.
    """

    def __init__(self, namespace: Mapping[str, Any]) -> None:
        self._namespace = dict(namespace)
        self._substitutes: dict[type, Any] = {}

    def convert_annotation(self, annotation: Any) -> Any:
        """Return an equivalent of `annotation` that contains no `typing.TypedDict`."""
        if not self._needs_conversion(annotation, set()):
            return annotation
        origin = get_origin(annotation) or annotation
        arguments = tuple(map(self.convert_annotation, get_args(annotation)))
        converted: Any = typing.Union if origin is types.UnionType else origin
        if self._needs_conversion(origin, set()):
            converted = self._get_substitute(origin)
        if arguments:
            converted = converted[arguments if len(arguments) > 1 else arguments[0]]
        if dataclasses.is_dataclass(origin):
            return Annotated[converted, GetPydanticSchema(partial(_restore_dataclass, origin))]
        return converted

    def _needs_conversion(self, annotation: Any, visited: set[type]) -> bool:
        if any(self._needs_conversion(argument, visited) for argument in get_args(annotation)):
            return True
        origin = get_origin(annotation) or annotation
        if not _has_plain_fields(origin) or origin in visited:
            return False
        if typing.is_typeddict(origin):
            return not hasattr(origin, "__get_pydantic_core_schema__")
        visited.add(origin)
        return any(
            self._needs_conversion(hint, visited) for hint in self._resolve_hints(origin).values()
        )

    def _resolve_hints(self, original: type) -> dict[str, Any]:
        namespace = self._namespace | {original.__name__: original}
        return typing.get_type_hints(original, localns=namespace, include_extras=True)

    def _get_substitute(self, original: Any) -> Any:
        if original in self._substitutes:
            return self._substitutes[original]
        # Cached before its fields are converted, since they may refer to it.
        substitute = self._substitutes[original] = _create_substitute(original)
        hints = substitute.__annotations__ = {
            name: self.convert_annotation(hint)
            for name, hint in self._resolve_hints(original).items()
        }
        if dataclasses.is_dataclass(original):
            substitute.__dataclass_fields__ = {}
            for name, field in original.__dataclass_fields__.items():
                substitute.__dataclass_fields__[name] = field_copy = copy.copy(field)
                field_copy.type = hints[name]
        return substitute


class _SubclassHookBlocker:
    """A first base class that keeps `__init_subclass__` hooks from registering a substitute."""

    def __init_subclass__(cls) -> None:
        pass


def _has_plain_fields(origin: Any) -> bool:
    """Return whether `origin` is a TypedDict, named tuple or non-pydantic dataclass."""
    if not isinstance(origin, type) or hasattr(origin, "__pydantic_validator__"):
        return False
    is_record = dataclasses.is_dataclass(origin) or hasattr(origin, "_fields")
    return is_record or typing_extensions.is_typeddict(origin)


def _create_substitute(original: Any) -> Any:
    attributes = {
        name: getattr(original, name) for name in ("__module__", "__qualname__", "__doc__")
    }
    bases: tuple[Any, ...] = (_SubclassHookBlocker, original)
    if typing_extensions.is_typeddict(original):
        bases = (typing_extensions.TypedDict,)
        if parameters := getattr(original, "__parameters__", ()):
            generic: Any = typing.Generic
            bases += (generic[parameters],)
        attributes |= vars(original)
        for name in ("__dict__", "__weakref__"):
            attributes.pop(name, None)
        if typing.is_typeddict(original):
            attributes.pop("__orig_bases__", None)
    elif not dataclasses.is_dataclass(original):
        attributes["__new__"] = staticmethod(
            lambda _, /, *args, **kwargs: original(*args, **kwargs)
        )
    substitute = types.new_class(original.__name__, bases)
    for name, value in attributes.items():
        setattr(substitute, name, value)
    return substitute


def _restore_dataclass(original: Any, source: Any, handler: GetCoreSchemaHandler) -> Any:
    """Generate the core schema of a substitute, and make it instantiate `original`."""
    schema = handler(source)
    with suppress(LookupError):  # A recursive reference, which the outermost call restores.
        node: Any = handler.resolve_ref_schema(schema)
        while node["type"] != "dataclass":  # Model validators wrap the dataclass schema.
            node = node["schema"]
        node["cls"] = original
    return schema
