"""A conversation continues on a model that binds thinking to its prefix, after a prefix change."""

import json
import threading
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from dialects.wire import ADD, create_request, decode_request

from toolwire import Agent, Model
from toolwire.conversation import Message, Text
from toolwire.dialects import get_codec

BETA = "thinking-binding-controls-2026-08-01"


def sign_prefix(body, message_count):
    prefix = [body.get("system"), body.get("tools"), body["messages"][:message_count]]
    return sha256(json.dumps(prefix).encode()).hexdigest()


class BindingHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.bodies.append(body)
        is_stale = any(
            block.get("signature") not in (None, sign_prefix(body, index))
            for index, message in enumerate(body["messages"])
            if message["role"] == "assistant"
            for block in message["content"]
        )
        has_binding = "block_binding" in body.get("thinking", {})
        has_beta = self.server.supports_beta and BETA in self.headers.get("anthropic-beta", "")
        if has_binding and not has_beta:
            return self.send_rejection("thinking.block_binding: Extra inputs are not permitted")
        if is_stale and not has_binding:
            return self.send_rejection("The block is bound to a different conversation.")
        signature = sign_prefix(body, len(body["messages"]))
        thinking = {"type": "thinking", "thinking": "", "signature": signature}
        reply = {"content": [thinking, {"type": "text", "text": "OK"}], "stop_reason": "end_turn"}
        if is_stale:
            change = {"type": "thinking_dropped", "reason": "prefix_binding_mismatch"}
            reply["input_transformations"] = [change]
        return self.send_json(200, reply)

    def send_rejection(self, message):
        error = {"type": "invalid_request_error", "message": message}
        self.send_json(400, {"type": "error", "error": error})

    def send_json(self, status, value):
        data = json.dumps(value).encode()
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *arguments):
        pass


@pytest.fixture(params=[True, False], ids=["beta", "no-beta"])
def server(request):
    with HTTPServer(("127.0.0.1", 0), BindingHandler) as server:
        server.bodies, server.supports_beta = [], request.param
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        server.model = Model("claude-opus-5-6", dialect="messages", base_url=url, max_retries=0)
        yield server
        server.shutdown()


def test_history_with_new_system_prompt_continues_with_loss(server):
    first = Agent(server.model, system="Be brief.").run("Hi")
    second = Agent(server.model, system="Be formal.").run("Again", history=first.messages)
    assert (second.text, [loss.name for loss in second.losses]) == ("OK", ["reasoning"])
    assert len(server.bodies) == (2 if server.supports_beta else 3)


def test_request_with_changed_tools_and_messages_continues(server):
    request = create_request(tools=[])
    for tools, first_text in (([], "Hi"), ([ADD], "Hi"), ([ADD], "Summary")):
        request.tools = tools
        request.messages = [Message("user", [Text(first_text)]), *request.messages[1:]]
        reply = list(server.model.reply(request))[-1][-1]
        request.messages += [reply.message, Message("user", [Text("Next")])]
        assert reply.message.text == "OK"
    assert ("signature" in json.dumps(server.bodies[-1])) == server.supports_beta


def test_gateway_request_with_json_mode_on_later_turn_continues(server):
    tools = [{"type": "function", "function": {"name": "add"}}]
    messages = [{"role": "user", "content": "Hi"}]
    request = decode_request("chat", messages=messages, tools=tools)
    reply = list(server.model.reply(request))[-1][-1]
    message = json.loads(get_codec("chat").encode_reply(reply, request))["choices"][0]["message"]
    request = decode_request(
        "chat",
        messages=[*messages, message, *messages],
        tools=tools,
        response_format={"type": "json_object"},
    )
    assert list(server.model.reply(request))[-1][-1].message.text == "OK"
    assert "reasoning" in [loss.name for loss in server.model.get_losses(request)]
