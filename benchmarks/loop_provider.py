"""A low-overhead mock provider. The model name in a request selects the workload."""

import asyncio
import json
import re
from functools import cache

from loop_workloads import get_expected_answer, get_workload
from msgspec.structs import replace

from toolwire.conversation import ArgumentsDelta, Call, Message, Reply, Text, TextDelta, Usage
from toolwire.dialects import get_codec, reply_to_events

DELTA_CHARS = len(" word")
TOOL_RESULT_PATTERN = re.compile(
    rb'"role": ?"tool"|"type": ?"(?:tool_result|function_call_output)"'
)
DIALECTS = {b"completions": "chat", b"messages": "messages", b"responses": "responses"}


def iter_stream_events(reply):
    """Yield the events of `reply`, with text split into deltas of `DELTA_CHARS`."""
    for event in reply_to_events(reply):
        if isinstance(event, TextDelta | ArgumentsDelta):
            for start in range(0, len(event.text), DELTA_CHARS):
                yield replace(event, text=event.text[start : start + DELTA_CHARS])
        else:
            yield event


@cache
def build_response(dialect, name, result_count, stream):
    """Return the HTTP response to a request that contains `result_count` tool results."""
    workload, codec = get_workload(name), get_codec(dialect)
    request_fields = {"model": name, "max_tokens": 9, "stream_options": {"include_usage": True}}
    request_fields["input" if dialect == "responses" else "messages"] = [
        {"role": "user", "content": "Go"}
    ]
    request = codec.decode_request(json.dumps(request_fields | {"stream": stream}).encode())
    if result_count < workload.calls * workload.tool_rounds:
        text = {"text": "a line, " * (workload.argument_chars // 8)}
        parts = [
            Call(
                f"call_{index}",
                f"tool_{index % workload.tools}",
                json.dumps(text if workload.argument_chars else {"a": index, "b": 2}),
            )
            for index in range(result_count, result_count + workload.calls)
        ]
        reply = Reply(Message("assistant", parts), "calls", Usage(90, 9), name, f"id{result_count}")
    else:
        parts = [Text(get_expected_answer(name))]
        reply = Reply(Message("assistant", parts), "end", Usage(90, 9), name, "last")
    if not stream:
        body = codec.encode_reply(reply, request)
        head = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n"
        return head % len(body) + body
    encoder = codec.StreamEncoder(request)
    chunks = filter(None, [encoder.feed([event]) for event in iter_stream_events(reply)])
    head = (
        b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
    )
    return head + b"".join(b"%x\r\n%b\r\n" % (len(chunk), chunk) for chunk in chunks) + b"0\r\n\r\n"


async def handle_connection(reader, writer):
    """Respond to each request on a connection."""
    try:
        while True:
            head = await reader.readuntil(b"\r\n\r\n")
            body = await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1]))
            dialect = DIALECTS[re.match(rb"POST \S*/(\w+)", head)[1]]
            name = re.search(rb'"model": ?"(\w+)"', body)[1].decode()
            stream = bool(re.search(rb'"stream": ?true', body))
            writer.write(
                build_response(dialect, name, len(TOOL_RESULT_PATTERN.findall(body)), stream)
            )
    except (asyncio.IncompleteReadError, ConnectionError):
        writer.close()


async def main():
    """Print the port and serve until terminated."""
    server = await asyncio.start_server(handle_connection, "127.0.0.1", 0)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
