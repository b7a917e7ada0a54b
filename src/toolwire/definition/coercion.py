"""Coercion of parsed JSON to the types that a schema declares.

The coercer handles what general validators get wrong for model-generated arguments: decimals keep
their precision, quoted lists and numbers are decoded, `true` is not an integer, `null` selects the
default, and unknown keys are errors. Constraints are left to those validators.

All branches of a union are matched in one pass, so the cost is linear in the size of the value.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from functools import cached_property
from typing import Any

import msgspec

from toolwire.conversation import Json
from toolwire.definition.branches import (
    ALL_TYPES,
    CUSTOM_VALIDATOR_MARKER,
    ENUM_MEMBERS_MARKER,
    FRACTION_MARKER,
    JSON_TYPES,
    MEMBER_CHECK_MARKER,
    expand_branches,
    get_additional_schema,
    get_choices,
    get_json_types,
    measure_distance,
)
from toolwire.definition.errors import (
    MAX_VIOLATIONS,
    CoercionError,
    Violation,
    format_list,
    format_value,
)
from toolwire.definition.parsing import (
    MAX_DEPTH,
    MAX_DEPTH_MESSAGE,
    NUMBER,
    parse_arguments,
    parse_decimal,
)

Converter = Callable[[Any], Any]
"""Validates a coerced value against a type's constraints, and converts it to that type."""

_TYPE_DESCRIPTIONS = {
    "string": "a string",
    "integer": "an integer",
    "decimal": "a decimal",
    "number": "a number",
    "boolean": "true or false",
    "array": "a list",
    "object": "an object",
    "null": "null",
}


class ArgumentCoercer:
    """Coerces values that match any of `schemas`, whose references resolve against `root`.

    With `from_python_types`, a number is a `float` and an object allows only its declared fields.
    """

    def __init__(
        self,
        schemas: Sequence[Any],
        root: Json,
        *,
        from_python_types: bool,
        cache: dict[tuple[int, ...], ArgumentCoercer] | None = None,
    ) -> None:
        self._schemas = schemas  # Kept alive because the cache is keyed by their IDs.
        self._cache = {} if cache is None else cache
        self._root = root
        self._from_python_types = from_python_types
        self._branches: list[Json] = []
        # Duplicates would double at each level of a recursive union.
        for schema in schemas:
            self._branches += [
                branch
                for branch in expand_branches(schema, root, ())
                if branch not in self._branches
            ]
        self.json_types: frozenset[str] = frozenset().union(*map(get_json_types, self._branches))
        self._object_branches = self._select_branches("object")
        self._array_branches = self._select_branches("array")
        string_branches = self._select_branches("string")
        self._accepts_any_string = any(get_choices(branch) is None for branch in string_branches)
        self._string_choices = {
            choice: member
            for branch in string_branches
            if (choices := get_choices(branch))
            for choice, member in zip(
                choices, branch.get(ENUM_MEMBERS_MARKER, choices), strict=True
            )
            if isinstance(choice, str)
        }
        self._formats = {
            branch.get("format") for branch in string_branches if get_choices(branch) is None
        }
        self._accepts_only_dates = from_python_types and self._formats <= {"date", "date-time"}
        self._rounds_to_float = from_python_types and ALL_TYPES not in map(
            get_json_types, self._branches
        )
        self._has_custom_validator = any(
            CUSTOM_VALIDATOR_MARKER in branch for branch in self._branches
        )
        self._is_fraction = all(FRACTION_MARKER in b for b in self._select_branches("decimal"))
        self._array_checks = _list_member_checks(self._array_branches)
        self._embedded_schemas = [branch.get("contentSchema") for branch in string_branches]
        self._has_embedded_json = (
            from_python_types and bool(string_branches) and None not in self._embedded_schemas
        )
        self._object_coercers: dict[tuple[int, ...], _ObjectCoercer] = {}

    def _select_branches(self, json_type: str) -> list[Json]:
        return [branch for branch in self._branches if json_type in get_json_types(branch)]

    def coerce_value(self, value: Any, depth: int = 0) -> Any:
        """Return `value` converted to the declared type, or raise `CoercionError`."""
        value_type, json_types = type(value), self.json_types
        if value_type is str:
            if self._has_embedded_json:
                return self._coerce_embedded_json(value, depth)
            if self._accepts_any_string and not self._accepts_only_dates:
                return _reject_surrogates(value)
            return (
                self._string_choices[value]
                if value in self._string_choices
                else self._coerce_string(value, depth)
            )
        if value_type is int or value_type is Decimal:
            return self._coerce_number(value)
        if JSON_TYPES[value_type] not in json_types:
            raise self._create_type_error(value)
        if value is None or value_type is bool:
            return value
        if depth >= MAX_DEPTH:
            raise CoercionError.from_message(MAX_DEPTH_MESSAGE)
        if value_type is dict:
            return self._select_object_coercer(value).coerce_value(value, depth + 1)
        return self._coerce_list(value, depth + 1)

    def _coerce_number(self, value: int | Decimal) -> Any:
        json_types = self.json_types
        if type(value) is int and (
            "integer" in json_types or ("number" in json_types and not self._from_python_types)
        ):
            return value
        if "decimal" in json_types:
            if self._is_fraction:
                from fractions import Fraction

                return Fraction(value)
            return Decimal(value)
        if "number" in json_types:
            approximation = float(Decimal(value))
            if Decimal(repr(approximation)) == value:
                return approximation
            if not self._rounds_to_float:
                return value
        if "integer" in json_types and value == int(value):
            return int(value)
        if "number" in json_types and math.isfinite(approximation):
            return approximation
        raise self._create_type_error(value)

    def _coerce_string(self, text: str, depth: int) -> Any:
        """Decode `text`, since models often quote a number, a list or the arguments object."""
        stripped = text.strip()
        number = NUMBER.fullmatch(stripped)
        # Pydantic would parse a numeral as a Unix timestamp.
        if self._accepts_any_string and not number:
            if len(self._formats) > 1 and len(stripped) > len("YYYY-MM-DD"):
                # Pydantic would convert midnight to a date and drop its time zone.
                with suppress(ValueError):
                    return datetime.fromisoformat(stripped)
            return text
        try:
            if number:
                value = parse_decimal(stripped)
                return self._coerce_number(int(value) if stripped.lstrip("+-").isdigit() else value)
            if stripped.lower() in ("true", "false", "null"):
                return self.coerce_value(parse_arguments(stripped.lower()))
        except CoercionError:
            pass
        container_type = {"[": "array", "{": "object"}.get(stripped.lstrip('"\\')[:1])
        if container_type in self.json_types:
            return self.coerce_value(parse_arguments(stripped), depth)
        if self._has_custom_validator:
            return text
        raise self._create_type_error(text)

    def _coerce_embedded_json(self, text: str, depth: int) -> str:
        """Rewrite the text of a `Json[T]` with quoted decimals, which pydantic parses exactly."""
        value = self._embedded_coercer.coerce_value(parse_arguments(text), depth + 1)
        return msgspec.json.encode(value, enc_hook=str).decode()

    @cached_property
    def _embedded_coercer(self) -> ArgumentCoercer:
        return _EmbeddedCoercer(self._embedded_schemas, self._root, from_python_types=True)

    def _coerce_list(self, values: list[Any], depth: int) -> list[Any]:
        prefix_coercers, rest_coercer = self._item_coercers
        items: list[Any] = []
        try:
            for index, value in enumerate(values):
                items.append(
                    (
                        prefix_coercers[index] if index < len(prefix_coercers) else rest_coercer
                    ).coerce_value(value, depth)
                )
        except CoercionError as error:
            raise CoercionError(error.prefix_paths(len(items))) from None
        for check_members in self._array_checks:
            check_members(values, items)
        return items

    @cached_property
    def _item_coercers(self) -> tuple[list[ArgumentCoercer], ArgumentCoercer]:
        """The coercers for a tuple's prefix items, and the coercer for all other items."""
        layouts = []
        for branch in self._array_branches:
            items = branch.get("items", True)
            is_legacy_tuple = isinstance(items, list)
            layouts.append(
                (items, True) if is_legacy_tuple else (branch.get("prefixItems", []), items)
            )
        prefix_coercers = [
            self.get_child_coercer(
                [prefix[index] if index < len(prefix) else rest for prefix, rest in layouts]
            )
            for index in range(max(len(prefix) for prefix, _ in layouts))
        ]
        return prefix_coercers, self.get_child_coercer([rest for _, rest in layouts])

    def _select_object_coercer(self, value: Json) -> _ObjectCoercer:
        branch_indexes: tuple[int, ...] = (0,)
        if len(self._object_branches) > 1:
            distances = [
                measure_distance(branch, value, self._from_python_types)
                for branch in self._object_branches
            ]
            min_distance = min(distances)
            branch_indexes = tuple(
                index for index, distance in enumerate(distances) if distance == min_distance
            )
        if branch_indexes not in self._object_coercers:
            branches = [self._object_branches[index] for index in branch_indexes]
            self._object_coercers[branch_indexes] = _ObjectCoercer(
                branches, self, self._from_python_types
            )
        return self._object_coercers[branch_indexes]

    def get_child_coercer(self, schemas: list[Any]) -> ArgumentCoercer:
        """Return the cached coercer for `schemas`, which a recursive type reuses at any depth."""
        key = tuple(map(id, schemas))
        if key not in self._cache:
            self._cache[key] = type(self)(
                schemas, self._root, from_python_types=self._from_python_types, cache=self._cache
            )
        return self._cache[key]

    def _create_type_error(self, value: Any) -> CoercionError:
        expected: list[str] = []
        for branch in self._branches:
            if (choices := get_choices(branch)) is not None:
                expected.append(f"one of {format_list(map(format_value, choices))}")
            elif branch.get("format") in ("date", "date-time"):
                expected.append(f"an ISO 8601 {branch['format']} string")
            else:
                expected += [
                    description
                    for value_type, description in _TYPE_DESCRIPTIONS.items()
                    if value_type in get_json_types(branch)
                ]
        return CoercionError.from_message(
            f"must be {' or '.join(dict.fromkeys(expected))}, got {format_value(value)}"
        )


class _EmbeddedCoercer(ArgumentCoercer):
    """Coerces the content of a `Json[T]`, in which pydantic parses each number as a float."""

    def _coerce_number(self, value: int | Decimal) -> Any:
        number = super()._coerce_number(value)
        # A quoted decimal would remain a string if the type also allows one.
        if type(number) is not Decimal or "string" not in self.json_types:
            return number
        if Decimal(repr(float(number))) != number:
            raise CoercionError.from_message(
                f"has more digits than a float can hold, got {format_value(value)}"
            )
        return float(number)


class _ObjectCoercer:
    """Coerces an object that matches any of `branches`."""

    def __init__(
        self, branches: list[Json], parent: ArgumentCoercer, from_python_types: bool
    ) -> None:
        additional_schemas = [
            get_additional_schema(branch, from_python_types) for branch in branches
        ]
        branch_properties = [branch.get("properties", {}) for branch in branches]
        self._property_coercers = {
            name: parent.get_child_coercer(
                [
                    properties.get(name, additional)
                    for properties, additional in zip(
                        branch_properties, additional_schemas, strict=True
                    )
                    if name in properties or additional is not False
                ]
            )
            for name in {name: None for properties in branch_properties for name in properties}
        }
        allowed = [additional for additional in additional_schemas if additional is not False]
        self._additional_coercer = parent.get_child_coercer(allowed) if allowed else None
        self._required = [
            name
            for name in branches[0].get("required", ())
            if all(name in branch.get("required", ()) for branch in branches)
        ]
        self._optional = self._property_coercers.keys() - self._required
        self._key_checks = _list_member_checks(branches)

    def coerce_value(self, value: Json, depth: int) -> Json:
        members: Json = {}
        violations: list[Violation] = []
        for key, member in value.items():
            coercer = self._property_coercers.get(key) or self._additional_coercer
            if coercer is None:
                known_keys = format_list(self._property_coercers) or "none"
                violations.append(((key,), f"is not a known key (known: {known_keys})"))
            # Strict mode requires every key, so a model sends null to omit one.
            elif member is not None or "null" in coercer.json_types or key not in self._optional:
                try:
                    members[_reject_surrogates(key)] = coercer.coerce_value(member, depth)
                except CoercionError as error:
                    violations += error.prefix_paths(key)
            if len(violations) >= MAX_VIOLATIONS:
                break
        for name in self._required:
            if name not in value:
                violations.append(((name,), "is required"))
        if violations:
            raise CoercionError(violations)
        for check_keys in self._key_checks:
            check_keys(members, members)
        return members


def _list_member_checks(branches: list[Json]) -> list[Callable[[Any, Any], None]]:
    return [branch[MEMBER_CHECK_MARKER] for branch in branches if MEMBER_CHECK_MARKER in branch]


def _reject_surrogates(text: str) -> str:
    try:
        text.isascii() or text.encode()
    except UnicodeEncodeError:
        raise CoercionError.from_message("must not hold half of a \\u surrogate pair") from None
    return text
