"""Provider-independent messages, parts, requests, replies and stream events.

Fields of a dialect that have no attribute here are preserved in `extra`, in that dialect's format.
A message's `origin` identifies the format and provider, so that those fields are sent back only to
the provider that produced them.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Literal

from msgspec import Struct, field

Json = dict[str, Any]
Dialect = Literal["chat", "messages", "responses"]


class _MutableStruct(Struct, omit_defaults=True, repr_omit_defaults=True):
    pass


class _FrozenStruct(Struct, frozen=True, omit_defaults=True, repr_omit_defaults=True):
    pass


class Origin(_FrozenStruct, frozen=True):
    """The wire format and provider that a message came from.

    Attributes:
        dialect: The wire format.
        provider: The provider that produced the message, or None if unknown.
        family: The model family, such as `claude`, if the model name identifies it. One provider
            may serve several families.
    """

    dialect: Dialect
    provider: str | None = None
    family: str = ""


class Citation(_FrozenStruct, frozen=True):
    """A source that supports a text part.

    Attributes:
        url: The URL of the source.
        title: The title of the source.
        quote: The cited passage, if the provider returned it.
    """

    url: str = ""
    title: str = ""
    quote: str = ""


class Text(_MutableStruct, tag="text"):
    """A text part of a message.

    Attributes:
        text: The text.
        citations: The sources that the provider cited for the text.
        extra: Dialect-specific fields that have no attribute here.
    """

    text: str
    citations: tuple[Citation, ...] = ()
    extra: Json | None = None


class Image(_MutableStruct, tag="image"):
    """An image, given either as `data` with `media_type` or as `url`.

    Attributes:
        data: The base64-encoded content.
        media_type: The MIME type of `data`, such as `image/png`.
        url: The URL of the image.
        extra: Dialect-specific fields that have no attribute here.
    """

    data: str = ""
    media_type: str = ""
    url: str = ""
    extra: Json | None = None


class File(_MutableStruct, tag="file"):
    """A document, given either as `data` with `media_type` or as `url`.

    Attributes:
        data: The base64-encoded content.
        media_type: The MIME type of `data`, such as `application/pdf`.
        url: The URL of the document.
        name: The file name.
        extra: Dialect-specific fields that have no attribute here.
    """

    data: str = ""
    media_type: str = ""
    url: str = ""
    name: str = ""
    extra: Json | None = None


class Reasoning(_MutableStruct, tag="reasoning"):
    """A model's reasoning output.

    Attributes:
        text: The reasoning text. Empty if the provider omits or encrypts it.
        extra: Dialect-specific fields, including signatures and encrypted content.
    """

    text: str = ""
    extra: Json | None = None


class Call(_MutableStruct, tag="call"):
    """A model's request to execute one of the caller's tools.

    Attributes:
        id: The call ID, which the `CallResult` refers to.
        name: The tool name.
        arguments: The JSON text exactly as the model generated it. It may be invalid.
        extra: Dialect-specific fields that have no attribute here.
    """

    id: str
    name: str
    arguments: str = "{}"
    extra: Json | None = None


class ServerCall(_MutableStruct, tag="server_call"):
    """A tool call that the provider executes. Toolwire never executes or answers it.

    Attributes:
        id: The provider's call ID.
        name: The tool name.
        arguments: The arguments as JSON text.
        extra: Dialect-specific fields that have no attribute here.
    """

    id: str
    name: str
    arguments: str = "{}"
    extra: Json | None = None


class Opaque(_MutableStruct, tag="opaque"):
    """A provider-specific block, such as a server tool's result.

    Attributes:
        extra: The whole block, in the dialect of the message's origin.
    """

    extra: Json


Outcome = Literal["ran", "not_started", "unknown"]
"""Whether a call's tool finished, never started, or may have taken effect."""


class CallResult(_MutableStruct, tag="result"):
    """The result of a tool call, as sent to the model.

    Attributes:
        call_id: The ID of the `Call` that this answers.
        content: The result as a string or a list of parts.
        is_error: Whether `content` describes a failure.
        outcome: Whether the tool finished, never started, or may have taken effect.
        extra: Dialect-specific fields that have no attribute here.
        child_entries: The record of an unfinished sub-agent, from which a history resumes it. It
            is not sent to providers.
    """

    call_id: str
    content: str | list[Text | Image | File | Opaque]
    is_error: bool = False
    outcome: Outcome = "ran"
    extra: Json | None = None
    child_entries: tuple[str, ...] = ()

    @property
    def text(self) -> str:
        """The text of `content`, with text parts joined by newlines."""
        if isinstance(self.content, str):
            return self.content
        return "\n".join(part.text for part in self.content if isinstance(part, Text))


Part = Text | Image | File | Reasoning | Call | ServerCall | Opaque | CallResult


class Message(_MutableStruct):
    """One turn of a conversation.

    Attributes:
        role: The author. A `tool` message contains all the results for the preceding turn, in call
            order.
        parts: The content, in order.
        origin: The wire format and provider that the message came from, if any.
        extra: Dialect-specific fields that have no attribute here.
        from_loop: Whether the agent loop generated this `user` message, as it does for a
            correction. Such a message is not treated as user input.
    """

    role: Literal["system", "user", "assistant", "tool"]
    parts: list[Part]
    origin: Origin | None = None
    extra: Json | None = None
    from_loop: bool = False

    @property
    def text(self) -> str:
        """The concatenated text of all `Text` parts."""
        return "".join([part.text for part in self.parts if isinstance(part, Text)])

    @property
    def calls(self) -> list[Call]:
        """The `Call` parts, in order."""
        return [part for part in self.parts if isinstance(part, Call)]

    @property
    def results(self) -> list[CallResult]:
        """The `CallResult` parts, in order."""
        return [part for part in self.parts if isinstance(part, CallResult)]


class Usage(_FrozenStruct, frozen=True):
    """Token and search counts of one or more requests. Instances can be added with `+`.

    Attributes:
        input_tokens: All input tokens, including cache reads and writes.
        output_tokens: All output tokens, including reasoning.
        cache_read_tokens: Input tokens read from the prompt cache.
        cache_write_tokens: Input tokens written to the prompt cache.
        reasoning_tokens: Output tokens used for reasoning.
        searches: The number of web searches that the provider executed.
        cache_write_1h_tokens: The part of `cache_write_tokens` that is cached for one hour, at a
            higher price.
        cache_write_12h_tokens: The part of `cache_write_tokens` that is cached for 12 hours, at
            twice the input price.
    """

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    searches: int = 0
    cache_write_1h_tokens: int = 0
    cache_write_12h_tokens: int = 0

    def __add__(self, other: Usage) -> Usage:
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cache_read_tokens + other.cache_read_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
            self.reasoning_tokens + other.reasoning_tokens,
            self.searches + other.searches,
            self.cache_write_1h_tokens + other.cache_write_1h_tokens,
            self.cache_write_12h_tokens + other.cache_write_12h_tokens,
        )


class ToolSpec(_MutableStruct):
    """The definition, as sent to a model, of a tool that the caller executes.

    Attributes:
        name: The tool name.
        description: The description that the model reads.
        parameters: The JSON Schema of the arguments.
        strict: Whether the provider should enforce the schema. None leaves it unspecified.
        extra: Dialect-specific fields that have no attribute here.
        calculator: Whether the tool evaluates arithmetic expressions. Not sent to providers.
        deferred: Whether a tool search found the tool. A provider with deferred loading reads its
            definition at the search result. It takes input tokens like any other definition.
        loads_tools: Whether this is the search tool, whose result is `{"tools": [NAME, ...]}`.
    """

    name: str
    description: str
    parameters: Json
    strict: bool | None = None
    extra: Json | None = None
    calculator: bool = False
    deferred: bool = False
    loads_tools: bool = False


class ServerTool(_MutableStruct):
    """The definition of a tool that the provider executes.

    Attributes:
        name: The tool name.
        definition: With `dialect`, the definition in that dialect's format, which is sent
            unchanged. Otherwise the options of a portable tool, such as `web_search`, which each
            dialect encodes in its own format.
        dialect: The dialect of `definition`, or None for a portable tool.
    """

    name: str
    definition: Json
    dialect: Dialect | None = None

    @property
    def is_hosted(self) -> bool:
        """False for a raw definition of tools that the caller executes, such as a namespace."""
        kind = self.definition.get("type")
        is_client_search = kind == "tool_search" and self.definition.get("execution") == "client"
        return not (is_client_search or kind in ("namespace", "custom"))


class NamedTool(_FrozenStruct, frozen=True):
    """The tool choice that forces a call to one tool.

    Attributes:
        name: The name of the tool to call.
    """

    name: str


ToolChoice = Literal["auto", "none", "required"] | NamedTool

ReasoningEffort = Literal["none", "low", "medium", "high", "xhigh", "max"]
"""How much a model reasons. Each model receives the nearest level that it supports."""


class Request(_MutableStruct, kw_only=True):
    """One request to a model. A run reuses its request, and only appends to `messages`.

    Attributes:
        messages: The conversation. The system prompt comes first, as `system` messages.
        model: The model name that a gateway client requested. A model sends its own name instead.
        tools: The tools that the model may call.
        tool_choice: Whether the model may or must call a tool. None uses the provider's default.
        parallel: Whether a reply may contain several calls. None uses the provider's default.
        max_tokens: The output token limit.
        temperature: The sampling temperature.
        top_p: The nucleus sampling threshold.
        reasoning: The reasoning effort, which is sent as an effort or as a thinking budget. None
            uses the model's default.
        stop: The stop sequences.
        stream: Whether to request a streamed reply.
        cache: Whether to enable prompt caching on providers that require an opt-in.
        extra: Additional fields for the request body.
        dialect: The dialect of `extra` and of the tools' `extra`. If None, they are sent unchanged
            in every dialect.
        headers: Additional HTTP headers.
        memo: State that each model caches between rounds, such as the already encoded history.
        allow_retry: Called before each retry with the attempts so far that may have been billed,
            as in `Reply.failed_attempts`. If it returns False, the last error is raised. Under
            `areply` it may return an awaitable.
    """

    messages: list[Message]
    model: str = ""
    tools: Sequence[ToolSpec | ServerTool] = ()
    tool_choice: ToolChoice | None = None
    parallel: bool | None = None
    max_tokens: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    reasoning: ReasoningEffort | None = None
    stop: Sequence[str] = ()
    stream: bool = False
    cache: bool = False
    extra: Json = field(default_factory=dict)
    dialect: Dialect | None = None
    headers: dict[str, str] = field(default_factory=dict)
    memo: dict[object, Any] = field(default_factory=dict)
    allow_retry: Callable[[tuple[Usage, ...]], bool | Awaitable[bool]] | None = None


Stop = Literal["end", "calls", "length", "refusal", "pause", "invalid"]
"""Why a reply ended. Calls may run only after `calls`; `invalid` is a reply to discard."""


class Reply(_MutableStruct, tag="reply"):
    """A model's complete turn, which is also the last event of its stream.

    Attributes:
        message: The assistant message.
        stop: The reason that generation ended.
        usage: The token counts, or None if the provider did not report them.
        model: The model name that the provider reported.
        id: The provider's ID for the reply.
        extra: Dialect-specific fields that have no attribute here.
        failed_attempts: One entry for each earlier attempt that may have been billed, with the
            token counts that it reported before it failed, which may be incomplete or zero.
    """

    message: Message
    stop: Stop = "end"
    usage: Usage | None = None
    model: str = ""
    id: str = ""
    extra: Json | None = None
    failed_attempts: tuple[Usage, ...] = ()


class PartStart(_MutableStruct, tag="part_start"):
    """Stream event: a part of the reply has started.

    Attributes:
        index: The index of the part in the reply's message.
        part: The initial state of the part. A call already has its ID and name.
        head: On the first part only, the reply's ID, model and origin as known so far.
    """

    index: int
    part: Part
    head: Reply | None = None


class TextDelta(_MutableStruct, tag="text_delta", gc=False):
    """Stream event: a fragment of a `Text` part.

    Attributes:
        index: The index of the part in the reply's message.
        text: The text to append.
    """

    index: int
    text: str


class ReasoningDelta(_MutableStruct, tag="reasoning_delta", gc=False):
    """Stream event: a fragment of a `Reasoning` part.

    Attributes:
        index: The index of the part in the reply's message.
        text: The reasoning text to append.
    """

    index: int
    text: str


class ArgumentsDelta(_MutableStruct, tag="arguments_delta", gc=False):
    """Stream event: a fragment of a call's arguments.

    Attributes:
        index: The index of the part in the reply's message.
        text: The JSON text to append. It is usually not valid JSON by itself.
    """

    index: int
    text: str


class PartEnd(_MutableStruct, tag="part_end"):
    """Stream event: a part is complete. Events of different parts may interleave before this.

    Attributes:
        index: The index of the part in the reply's message.
        part: The complete part.
    """

    index: int
    part: Part


class Relayed(_MutableStruct, tag="relayed"):
    """Stream event: provider data that no other event represents.

    It is emitted only for a request in the upstream's own dialect.

    Attributes:
        index: The index of the part that the data belongs to, if any.
        data: The data in the upstream's format.
    """

    index: int | None
    data: Json


Event = PartStart | TextDelta | ReasoningDelta | ArgumentsDelta | PartEnd | Relayed | Reply
