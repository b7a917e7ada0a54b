"""The `Tool` class and the `tool` decorator."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Awaitable, Callable
from functools import cached_property, partial
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, Unpack, overload

from toolwire.conversation import Json, ToolSpec
from toolwire.definition.argument_functions import bind_argument_function
from toolwire.definition.callables import get_callable_name, get_signature, is_in_class_body
from toolwire.definition.context import Context
from toolwire.definition.errors import ArgumentsError, CoercionError, truncate_text
from toolwire.definition.options import ToolOptions, validate_options
from toolwire.definition.parsing import parse_arguments
from toolwire.definition.raw import RawSignature, read_definition
from toolwire.definition.signature import Signature, unwrap_callable
from toolwire.errors import UsageError

P = ParamSpec("P")
Rest = ParamSpec("Rest")
R = TypeVar("R")

_EXECUTION_OPTIONS = [
    option for option in ToolOptions.__annotations__ if option not in ("name", "description")
]


class Tool(Generic[P, R]):
    """A function with the schema and execution options that a run needs to call it.

    Create one with `tool` or `Tool.from_definition`. Calling a tool calls its function directly,
    without validation, approval or a timeout.

    Args:
        function: The synchronous or async callable to execute.
        name: The name sent to the model. Defaults to the function's name; required for a lambda.
        description: The description sent to the model. Defaults to the function's docstring
            without its parameter and exception sections.
        timeout: The time limit for a call in seconds (default 120), or None for no limit. On
            timeout an async tool is cancelled, a worker thread keeps running, and the outcome
            of the call is unknown. A blocking `inline` tool cannot be interrupted.
        approve: Whether a call pauses the run for approval (default False), or a plain or
            async predicate that decides per call. The predicate receives the validated arguments
            that it names, or all of them as a dict if its only parameter is not an argument's
            name. It may also take `deps` or `context`. If it raises an exception, the call
            requires approval.
        idempotency_key: A function of the validated arguments, as `approve` takes. Each key that
            it returns executes once across all runs of a store.
        repeatable: Whether the tool only reads or is idempotent, so that an identical call, or
            one with an unknown outcome, may be executed again (default False).
        inline: Whether a blocking function runs on the caller's thread instead of a worker
            thread, as a `sqlite3` connection requires (default False).
        check: Whether a result of this tool enables verification of the numbers in the answer
            (default False).
        calculator: Whether the tool evaluates the arithmetic expression in its argument (default
            False). Implies `check`.
        final: Whether the tool's return value ends the run and is its output (default False).

    Raises:
        UsageError: An option has an invalid type or value.
    """

    def __init__(
        self,
        function: Callable[P, R],
        *,
        name: str | None = None,
        description: str | None = None,
        timeout: float | None = 120.0,
        approve: bool | Callable[..., object] = False,
        idempotency_key: Callable[..., object] | None = None,
        repeatable: bool = False,
        inline: bool = False,
        check: bool = False,
        calculator: bool = False,
        final: bool = False,
    ) -> None:
        self.function = self.__wrapped__ = function
        self.name = self.__name__ = name or get_callable_name(function)
        self.__doc__ = function.__doc__
        self._description = description
        self.timeout = timeout
        """The time limit for a call in seconds, or None for no limit."""
        self.approve = approve
        """Whether calls require approval, or a predicate on their arguments."""
        self.idempotency_key = idempotency_key
        """A function of the arguments whose value identifies the side effect."""
        self.repeatable = repeatable
        """Whether the tool is idempotent."""
        self.inline = inline
        """Whether the function runs on the caller's thread."""
        self.check = check
        """Whether a result enables verification of the numbers in the answer."""
        self.calculator = calculator
        """Whether the tool evaluates an arithmetic expression. Implies `check`."""
        self.final = final
        """Whether the return value ends the run."""
        self.is_async = _is_async(function)
        options = {option: getattr(self, option) for option in _EXECUTION_OPTIONS}
        validate_options(self.name, options | {"name": name, "description": description})

    @staticmethod
    def from_definition(
        definition: Json, function: Callable[..., R], **options: Unpack[ToolOptions]
    ) -> Tool[..., R]:
        """Create a tool from a JSON definition instead of the function's signature.

        Args:
            definition: A tool definition in the Messages, Chat, Responses, Gemini or MCP format.
            function: The callable to execute. It receives the validated arguments by keyword.
            **options: The options of `tool`. `name` and `description` override the definition.

        Returns:
            A tool that validates arguments against the definition's JSON Schema.

        Raises:
            UsageError: `definition`, its schema or an option is invalid.
        """
        spec = read_definition(definition)
        validate_options(spec.name, options)
        options["name"] = spec.name = options.get("name") or spec.name
        new_tool = Tool(function, **options)
        new_tool._signature = RawSignature(spec, function)
        new_tool.spec.strict = spec.strict
        return new_tool._validate_definition()

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Tool[P, R]: ...
    @overload
    def __get__(
        self: Tool[Concatenate[Any, Rest], R], instance: object, owner: type | None = None
    ) -> Tool[Rest, R]: ...
    def __get__(self, instance: object, owner: type | None = None) -> Tool[..., R]:
        if not is_in_class_body(self.function):
            return self
        bound = copy.copy(self)
        bound.function = bound.__wrapped__ = self.function.__get__(instance, owner)
        return bound

    def __repr__(self) -> str:
        return f"<Tool {self.name}>"

    @cached_property
    def _signature(self) -> Signature | RawSignature:
        try:
            return get_signature(self.function)
        except UsageError as error:
            raise UsageError(f"{self.name}: {error}") from error.__cause__

    @cached_property
    def _approval_predicate(self) -> Callable[[Json, Context[Any]], object]:
        if not callable(self.approve):
            return lambda values, context: self.approve
        return self._bind_option("approve", self.approve)

    @cached_property
    def _key_function(self) -> Callable[[Json, Context[Any]], object] | None:
        if inspect.iscoroutinefunction(self.idempotency_key):
            raise UsageError(f"{self.name}: idempotency_key must not be an async function")
        return self.idempotency_key and self._bind_option("idempotency_key", self.idempotency_key)

    def _bind_option(
        self, option: str, function: Callable[..., object]
    ) -> Callable[[Json, Context[Any]], object]:
        try:
            return bind_argument_function(option, function, self.parameters.get("properties", {}))
        except UsageError as error:
            raise UsageError(f"{self.name}: {error}") from None

    def _validate_definition(self) -> Tool[P, R]:
        """Evaluate the lazy attributes, so that errors are raised before a run starts."""
        _ = self._signature, callable(self.approve) and self._approval_predicate
        _ = self.idempotency_key and self._key_function
        return self

    @cached_property
    def spec(self) -> ToolSpec:
        """The provider-independent definition that is sent to the model."""
        return ToolSpec(self.name, self.description, self.parameters, calculator=self.calculator)

    @property
    def description(self) -> str:
        """The description that is sent to the model."""
        return self._signature.description if self._description is None else self._description

    @property
    def parameters(self) -> Json:
        """The JSON Schema of the arguments."""
        return self._signature.parameters

    @property
    def takes_context(self) -> bool:
        """Whether the function has a `Context` parameter."""
        return self._signature.takes_context

    def validate(self, arguments: str) -> dict[str, Any]:
        """Parse and validate the arguments of a call.

        Args:
            arguments: Model-generated JSON. An empty string means no arguments.

        Returns:
            The converted values by parameter name, including the function's defaults.

        Raises:
            ArgumentsError: `arguments` is invalid JSON or does not match the schema.
        """
        try:
            parsed = parse_arguments(arguments) if arguments.strip() else None
            return self._signature.validate_arguments({} if parsed in (None, "") else parsed)
        except CoercionError as error:
            raise ArgumentsError(f"{self.name}: {error.format_message('the arguments')}") from None

    def needs_approval(self, values: dict[str, Any], deps: Any = None) -> bool:
        """Return whether a call requires approval, waiting for an async predicate.

        Args:
            values: The arguments returned by `validate`.
            deps: The run's `deps`.

        Returns:
            The result of `approve`, or True if the predicate raises an exception.
        """
        verdict = self.evaluate_approval(values, Context(deps))
        if isinstance(verdict, bool):
            return verdict
        from toolwire._util.thread_pool import THREAD_POOL

        return THREAD_POOL.wait_for(verdict)

    def evaluate_approval(
        self, values: dict[str, Any], context: Context[Any]
    ) -> bool | Awaitable[bool]:
        """Start to decide whether a call requires approval.

        Args:
            values: The arguments returned by `validate`.
            context: The call's context.

        Returns:
            What `needs_approval` returns, as an awaitable if the predicate is async.
        """
        if not self.approve:
            return False
        try:
            verdict = self._approval_predicate(values, context)
            return self._await_verdict(verdict) if inspect.isawaitable(verdict) else bool(verdict)
        except Exception:
            return self._log_predicate_error()

    async def _await_verdict(self, verdict: Awaitable[object]) -> bool:
        try:
            return bool(await verdict)
        except Exception:
            return self._log_predicate_error()

    def _log_predicate_error(self) -> bool:
        import logging

        logging.getLogger("toolwire").exception(
            "%s: the approve predicate failed, so the call requires approval", self.name
        )
        return True

    def get_idempotency_key(self, values: dict[str, Any], deps: Any = None) -> object:
        """Compute the key of a call.

        Args:
            values: The arguments returned by `validate`.
            deps: The run's `deps`.

        Returns:
            The result of `idempotency_key`, or None if the tool has none.

        Raises:
            UsageError: `idempotency_key` returned None or an empty string.
        """
        if self.idempotency_key is None or self._key_function is None:
            return None
        if (key := self._key_function(values, Context(deps))) in (None, ""):
            raise UsageError(f"{self.name}: idempotency_key must return a key, got {key!r}")
        return key

    def invoke(self, values: dict[str, Any], context: Context[Any] | None = None) -> Any:
        """Call the function, without checking approval or applying the timeout.

        Args:
            values: The arguments returned by `validate`.
            context: The value for the function's `Context` parameters.

        Returns:
            The function's return value, which is an awaitable for an async tool.
        """
        return self._signature.call_function(self.function, values, context)


ToolLike = Callable[..., Any] | tuple[Json, Callable[..., Any]]


@overload
def tool(function: Callable[P, R], /, **options: Unpack[ToolOptions]) -> Tool[P, R]: ...
@overload
def tool(**options: Unpack[ToolOptions]) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(function: Any = None, /, **options: Unpack[ToolOptions]) -> Any:
    """Create a tool from a function, as `@tool`, `@tool(...)` or `tool(function, ...)`.

    The schema is generated from the function's annotations and docstring. All options are
    keyword-only.

    Args:
        function: A function, method or other callable. A `Tool` is copied with the given
            options replaced.
        name: The name sent to the model. Defaults to the function's name; required for a lambda.
        description: The description sent to the model. Defaults to the function's docstring
            without its parameter and exception sections.
        timeout: The time limit for a call in seconds (default 120), or None for no limit. On
            timeout an async tool is cancelled, a worker thread keeps running, and the outcome
            of the call is unknown. A blocking `inline` tool cannot be interrupted.
        approve: Whether a call pauses the run for approval (default False), or a plain or
            async predicate that decides per call. The predicate receives the validated arguments
            that it names, or all of them as a dict if its only parameter is not an argument's
            name. It may also take `deps` or `context`. If it raises an exception, the call
            requires approval.
        idempotency_key: A function of the validated arguments, as `approve` takes. Each key that
            it returns executes once across all runs of a store.
        repeatable: Whether the tool only reads or is idempotent, so that an identical call, or
            one with an unknown outcome, may be executed again (default False).
        inline: Whether a blocking function runs on the caller's thread instead of a worker
            thread, as a `sqlite3` connection requires (default False).
        check: Whether a result of this tool enables verification of the numbers in the answer
            (default False).
        calculator: Whether the tool evaluates the arithmetic expression in its argument (default
            False). Implies `check`.
        final: Whether the tool's return value ends the run and is its output (default False).

    Returns:
        The tool, or a decorator if `function` is omitted.

    Raises:
        UsageError: An option is unknown or invalid, `function` is not callable or is a generator,
            or a parameter's type cannot be resolved or has no JSON representation.
    """
    validate_options(getattr(function, "__name__", "tool"), options)
    if function is None:
        return partial(tool, **options)
    if inner := find_wrapped_tool(function):
        return _derive_tool(inner, function, options)
    if not (callable(function) or isinstance(function, classmethod)):
        raise UsageError(f"a tool must be callable, got {truncate_text(repr(function))}")
    new_tool = Tool(function, **options)
    # A method's signature is inspected after binding, when its class exists.
    return new_tool if is_in_class_body(function) else new_tool._validate_definition()


def as_tool(candidate: ToolLike) -> Tool[..., Any]:
    """Convert `candidate` to a tool.

    Args:
        candidate: A tool, a callable, or a `(JSON definition, callable)` pair.

    Returns:
        `candidate` itself if it is a tool, otherwise a new tool.

    Raises:
        UsageError: `candidate` cannot be converted.
    """
    if isinstance(candidate, tuple) and len(candidate) == 2 and callable(candidate[1]):
        return Tool.from_definition(*candidate)
    if isinstance(candidate, Tool):
        return candidate._validate_definition()
    if not callable(candidate):
        raise UsageError(
            "a tool must be a function or a (definition, function) pair, "
            f"got {truncate_text(repr(candidate))}"
        )
    inner = find_wrapped_tool(candidate)
    return _derive_tool(inner, candidate, {}) if inner else Tool(candidate)._validate_definition()


def find_wrapped_tool(candidate: Any) -> Tool[..., Any] | None:
    """Return the tool that `candidate` is or wraps through decorators and partials, if any."""
    inner = inspect.unwrap(candidate, stop=lambda layer: isinstance(layer, Tool))
    if isinstance(inner, partial):
        return find_wrapped_tool(inner.func)
    if inspect.ismethod(inner):
        return find_wrapped_tool(inner.__func__)
    return inner if isinstance(inner, Tool) else None


def _derive_tool(inner: Tool[..., Any], outer: Any, options: ToolOptions) -> Tool[..., Any]:
    """Create a tool for `outer` that inherits the options of `inner`, including `approve`."""
    inherited_options: Any = {
        option: getattr(inner, option) for option in ToolOptions.__annotations__
    }
    inherited_options["description"] = inner._description
    new_tool = Tool(inner.function if outer is inner else outer, **inherited_options | options)
    signature = vars(inner).get("_signature")
    if isinstance(signature, RawSignature):
        new_tool._signature = RawSignature(inner.spec, new_tool.function)
        new_tool.spec.strict = inner.spec.strict
    elif signature and new_tool.approve is inner.approve and callable(new_tool.approve):
        bound_names = signature.parameters["properties"].keys() - new_tool.parameters["properties"]
        if bound_names & inspect.signature(new_tool.approve).parameters.keys():
            new_tool.approve = True  # The predicate depends on an argument that is now bound.
    return new_tool._validate_definition()


def _is_async(function: Any) -> bool:
    if isinstance(function, Tool):
        return function.is_async
    if isinstance(function, partial):
        return _is_async(function.func)
    if isinstance(function, staticmethod | classmethod):
        return _is_async(function.__func__)
    return inspect.iscoroutinefunction(
        function if inspect.isroutine(function) else unwrap_callable(function)
    )
