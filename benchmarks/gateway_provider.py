"""A low-overhead mock Chat provider. It prints its port and serves until stdin closes.

The model `burst` streams 500 deltas at once, and `paced` streams them 1 ms apart. Each delta is a
separate HTTP chunk, as with real providers.
"""

import asyncio
import json
import re
import sys
import time

DELTA_COUNT = 500
ENVELOPE = {"id": "chatcmpl-1", "created": 1, "model": "upstream"}
USAGE = {"prompt_tokens": 250, "completion_tokens": DELTA_COUNT, "total_tokens": 250 + DELTA_COUNT}


def encode_sse_chunk(data):
    """Encode `data` as a server-sent event in one HTTP chunk."""
    event = f"data: {data}\n\n".encode()
    return b"%x\r\n%b\r\n" % (len(event), event)


def encode_delta(delta, finish_reason=None):
    """Encode a Chat `delta` as one HTTP chunk."""
    choices = [{"index": 0, "delta": delta, "finish_reason": finish_reason}]
    return encode_sse_chunk(
        json.dumps({**ENVELOPE, "object": "chat.completion.chunk", "choices": choices})
    )


def build_complete_response():
    """Return a non-streaming HTTP response with one tool call."""
    function = {"name": "calculator", "arguments": '{"expression": "23450 * 18%"}'}
    call = {"id": "call_next", "type": "function", "function": function}
    message = {"role": "assistant", "content": "Working it out.", "tool_calls": [call]}
    choices = [{"index": 0, "message": message, "finish_reason": "tool_calls"}]
    body = json.dumps({**ENVELOPE, "object": "chat.completion", "choices": choices, "usage": USAGE})
    head = f"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: {len(body)}"
    return f"{head}\r\n\r\n{body}".encode()


COMPLETE_RESPONSE = build_complete_response()
STREAM_CHUNKS = [
    b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
    + encode_delta({"role": "assistant", "content": ""}),
    *(encode_delta({"content": f" w{index}"}) for index in range(DELTA_COUNT)),
    encode_delta({}, "stop")
    + encode_sse_chunk(
        json.dumps({**ENVELOPE, "object": "chat.completion.chunk", "choices": [], "usage": USAGE})
    )
    + encode_sse_chunk("[DONE]")
    + b"0\r\n\r\n",
]


async def read_request(reader):
    """Read one HTTP request and return its body."""
    head = await reader.readuntil(b"\r\n\r\n")
    length = re.search(rb"content-length: *(\d+)", head, re.IGNORECASE)
    return await reader.readexactly(int(length[1]) if length else 0)


async def handle_connection(reader, writer):
    """Respond to each request on a connection."""
    try:
        while True:
            body = await read_request(reader)
            if not body:  # LiteLLM sends discovery requests at startup.
                writer.write(b"HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\n\r\n")
            elif b'"paced"' in body:
                for chunk in STREAM_CHUNKS:
                    writer.write(chunk)
                    time.sleep(0.001)  # asyncio's own timers are too coarse.
            else:
                writer.write(b"".join(STREAM_CHUNKS) if b'"burst"' in body else COMPLETE_RESPONSE)
    except (asyncio.IncompleteReadError, OSError):
        writer.close()


async def main():
    """Serve until stdin closes."""
    server = await asyncio.start_server(handle_connection, "127.0.0.1", 0)
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(main())
