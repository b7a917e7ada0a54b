"""Helpers for the codec tests: recordings, and the official SDKs as reference decoders."""

import json
from functools import cache
from typing import NamedTuple

import anthropic
import httpx2
import openai
from openai.lib.streaming.chat import ChatCompletionStreamState

from toolwire.conversation import CallResult, Message, Request, Text, ToolSpec
from toolwire.dialects import get_codec, reply_to_events
from toolwire.dialects.profile import Profile

RECORDING_FILES = {"messages": "anthropic", "chat": "openai-chat", "responses": "openai-responses"}
ADD = ToolSpec("add", "Add two numbers.", {"type": "object", "properties": {}})


class Recording(NamedTuple):
    id: str
    source: str
    dialect: str
    provider: str
    request: dict | None
    status: int
    stream: bool
    body: bytes


@cache
def load_recordings(shared_directory, dialect):
    lines = (
        (shared_directory / "recorded" / f"{RECORDING_FILES[dialect]}.jsonl")
        .read_bytes()
        .splitlines()
    )
    return [
        Recording(**row | {"dialect": dialect}, body=body.encode())
        for row in map(json.loads, lines)
        for body in [row.pop("response")]
    ]


def create_client(dialect, provider="upstream", **profile_fields):
    return get_codec(dialect).Client(Profile(provider, **profile_fields), "model")


def create_request(dialect=None, **fields):
    fields = {"messages": [Message("user", [Text("Hi")])], "tools": [ADD], **fields}
    return Request(dialect=dialect, **fields)


def encode_body(dialect, request, **profile_fields):
    return json.loads(create_client(dialect, **profile_fields).encode_request(request))


def decode_request(dialect, **body):
    return get_codec(dialect).decode_request(json.dumps({"model": "m", **body}).encode())


def decode_events(codec_client, *chunks):
    decoder = codec_client.create_stream_decoder()
    return [event for data in chunks for event in decoder.feed(data)] + decoder.close()


def decode_body(codec_client, body, stream):
    return decode_events(codec_client, body)[-1] if stream else codec_client.decode_reply(body)


def encode_sse(*events):
    """Encode dicts and strings as SSE frames. A dict's `type` is its event name."""
    frames = []
    for event in events:
        name = f"event: {event['type']}\n" if isinstance(event, dict) and "type" in event else ""
        data = event if isinstance(event, str) else json.dumps(event, ensure_ascii=False)
        frames.append(f"{name}data: {data}\n\n")
    return "".join(frames).encode()


def split_frames(body):
    lines = (line for line in body.split(b"\n") if line.startswith(b"data: {"))
    return [json.loads(line[6:]) for line in lines]


def create_chunk(finish=None, **delta):
    return {"id": "c1", "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def create_fragment(arguments=None, name=None, **fields):
    function = {"name": name, "arguments": arguments}
    return create_chunk(tool_calls=[{**fields, "function": function}])


def create_messages_stream(*events):
    return encode_sse(
        {"type": "message_start", "message": {"id": "m", "usage": {"input_tokens": 5}}}, *events
    )


def create_block_events(index, content, *deltas):
    return (
        {"type": "content_block_start", "index": index, "content_block": content},
        *({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": index},
    )


def create_stop_events(reason):
    event = {"type": "message_delta", "delta": {"stop_reason": reason}}
    return event | {"usage": {"output_tokens": 2}}, {"type": "message_stop"}


class ReplySummary(NamedTuple):
    text: str
    calls: list
    tokens: tuple | None
    """Input tokens, including cached tokens, and output tokens."""


def parse_arguments(arguments):
    try:
        return json.loads(arguments or "{}")
    except ValueError:
        return arguments


def summarize_reply(reply):
    calls = [(call.name, parse_arguments(call.arguments)) for call in reply.message.calls]
    usage = reply.usage
    return ReplySummary(
        reply.message.text, calls, usage and (usage.input_tokens, usage.output_tokens)
    )


class _MockSdkClients:
    """Both official SDKs, with an in-memory transport."""

    def __init__(self):
        self.body = b""
        options = {"api_key": "test", "base_url": "http://127.0.0.1:9", "max_retries": 0}
        http = httpx2.Client(transport=httpx2.MockTransport(self._handle_request))
        self.openai = openai.OpenAI(http_client=http, **options)
        self.anthropic = anthropic.Anthropic(http_client=http, **options)

    def _handle_request(self, request):
        streamed = json.loads(request.content).get("stream")
        kind = "text/event-stream" if streamed else "application/json"
        return httpx2.Response(200, content=self.body, headers={"content-type": kind})


_get_sdk_clients = cache(_MockSdkClients)


def decode_with_sdk(dialect, body, stream):
    """Return the object that the dialect's official SDK decodes from `body`."""
    sdk = _get_sdk_clients()
    sdk.body = body
    if dialect == "messages":
        parameters = {"model": "m", "messages": [], "max_tokens": 9}
        if not stream:
            return sdk.anthropic.messages.create(**parameters)
        with sdk.anthropic.messages.stream(**parameters) as events:
            return events.get_final_message()
    if dialect == "responses":
        if not stream:
            return sdk.openai.responses.create(model="m", input="")
        with sdk.openai.responses.stream(model="m", input="") as events:
            return list(events)[-1].response
    response = sdk.openai.chat.completions.create(model="m", messages=[], stream=stream)
    if not stream:
        return response
    state = ChatCompletionStreamState()
    for data in response:
        state.handle_chunk(data)
    return state.current_completion_snapshot


def summarize_with_sdk(dialect, body, stream):
    reply = decode_with_sdk(dialect, body, stream)
    usage = reply.usage
    if dialect == "messages":
        cached = (usage.cache_read_input_tokens or 0) + (usage.cache_creation_input_tokens or 0)
        return ReplySummary(
            "".join(block.text for block in reply.content if block.type == "text"),
            [(block.name, block.input) for block in reply.content if block.type == "tool_use"],
            (usage.input_tokens + cached, usage.output_tokens),
        )
    if dialect == "responses":
        calls = [
            (x.name, parse_arguments(x.arguments))
            for x in reply.output
            if x.type == "function_call"
        ]
        return ReplySummary(
            reply.output_text, calls, usage and (usage.input_tokens, usage.output_tokens)
        )
    message = reply.choices[0].message
    return ReplySummary(
        (message.content or "") if not message.refusal else message.refusal,
        [
            (call.function.name, parse_arguments(call.function.arguments))
            for call in message.tool_calls or ()
        ],
        usage and (usage.prompt_tokens, usage.completion_tokens),
    )


def build_sdk_history(dialect, body, stream):
    """Return the dicts that an unmodified client appends to its history."""
    reply = decode_with_sdk(dialect, body, stream)

    def dump_item(item):
        return item.model_dump(exclude_none=True, warnings=False)

    if dialect == "messages":
        return [{"role": "assistant", "content": [dump_item(block) for block in reply.content]}]
    if dialect == "responses":
        return [dump_item(item) for item in reply.output]
    return [dump_item(reply.choices[0].message)]


def translate_events(events, request, stream):
    """Encode `events` as the body that the gateway would send in response to `request`."""
    server = get_codec(request.dialect)
    if not stream:
        return server.encode_reply(events[-1], request)
    encoder = server.StreamEncoder(request)
    body = b"".join(encoder.feed([event]) for event in events)
    check_order(request.dialect, split_frames(body))
    return body


def check_order(dialect, frames):
    """Assert that parts are sequential and numbered from 0, between one start and one end."""
    if dialect == "chat":
        choices = [x for frame in frames for x in frame.get("choices", ()) if x["index"] == 0]
        indexes = [call["index"] for x in choices for call in x["delta"].get("tool_calls", ())]
        assert indexes == sorted(indexes)
        assert set(indexes) == set(range(len(set(indexes))))
        finishes = [bool(choice["finish_reason"]) for choice in choices]
        assert "error" in frames[-1] or finishes == [False] * (len(choices) - 1) + [True]
        return
    key, first, start, stop = {
        "messages": ("index", "message_start", "content_block_start", "content_block_stop"),
        "responses": (
            "output_index",
            "response.created",
            "response.output_item.added",
            "response.output_item.done",
        ),
    }[dialect]
    assert frames[0]["type"] == first
    closed, is_open = 0, False
    for number, frame in enumerate(frames):
        assert frame.get("sequence_number", number) == number
        if key in frame:
            assert (frame[key], is_open) == (closed, frame["type"] != start), frame
            is_open = frame["type"] != stop
            closed += not is_open and not frame.get("incomplete")
    assert not is_open or frames[-1]["type"] in ("error", "response.failed")


def decode_upstream_events(recording, request):
    """Return the events of `recording`, decoded by a client that has sent `request`."""
    codec_client = create_client(recording.dialect)
    codec_client.encode_request(request)
    if recording.stream:
        return decode_events(codec_client, recording.body)
    return reply_to_events(codec_client.decode_reply(recording.body))


def build_next_request(dialect, history, call_ids):
    """Return an unmodified client's request after it executes the calls in `history`."""
    schema = {"name": "add", "parameters": ADD.parameters}
    messages_before = [{"role": "user", "content": "Hi"}, *history]
    if dialect == "chat":
        results = [{"role": "tool", "tool_call_id": x, "content": "3"} for x in call_ids]
        tools = [{"type": "function", "function": schema}]
        return decode_request(dialect, messages=messages_before + results, tools=tools)
    if dialect == "responses":
        results = [{"type": "function_call_output", "call_id": x, "output": "3"} for x in call_ids]
        return decode_request(
            dialect, input=messages_before + results, tools=[{"type": "function", **schema}]
        )
    results = [{"type": "tool_result", "tool_use_id": x, "content": "3"} for x in call_ids]
    messages = [*messages_before, {"role": "user", "content": results or "Thanks"}]
    return decode_request(
        dialect, messages=messages, tools=[{"name": "add", "input_schema": ADD.parameters}]
    )


def list_call_ids(history):
    candidates = [
        x for item in history for x in [item, *item.get("tool_calls", ()), *_get_blocks(item)]
    ]
    calls = [x for x in candidates if x.get("type") in ("function", "tool_use", "function_call")]
    return [call.get("call_id") or call["id"] for call in calls]


def _get_blocks(item):
    return item["content"] if isinstance(item.get("content"), list) else ()


def append_results(reply):
    """Return the history after `reply`, with a result for each of its calls."""
    results = [CallResult(call.id, "3") for call in reply.message.calls]
    last_message = Message("tool", results) if results else Message("user", [Text("Thanks")])
    return [Message("user", [Text("Hi")]), reply.message, last_message]


def list_leaf_values(value, key=None):
    """Return every (key, scalar) pair in the JSON `value`."""
    if isinstance(value, dict):
        return [leaf for name, item in value.items() for leaf in list_leaf_values(item, name)]
    if isinstance(value, list):
        return [leaf for item in value for leaf in list_leaf_values(item, key)]
    return [(key, value)]
