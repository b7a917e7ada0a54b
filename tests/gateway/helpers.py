"""Shared gateway test helpers: a client, request builders and a subprocess launcher."""

import json
import re
import socket
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, contextmanager

import anthropic
import httpx2
import openai
import pytest
from dialects import wire

from toolwire.dialects import DIALECTS

KEY, PROVIDER_KEY = "sk-of-the-client", "sk-of-the-provider"
PATHS = {"chat": "/v1/chat/completions", "messages": "/v1/messages", "responses": "/v1/responses"}
SCHEMA = {"type": "object", "properties": {"a": {"type": "number"}, "b": {"type": "number"}}}

parametrize_target = pytest.mark.parametrize("target", DIALECTS)
parametrize_stream = pytest.mark.parametrize(
    "stream", [False, True], ids=["non-streaming", "streamed"]
)


def build_config(upstream, top_level="", provider="", model="", key="", extra_tables=""):
    """Return a config with one key, and one model per dialect at $1 and $2 per million tokens."""
    tables = [top_level if "ledger" in top_level else f'ledger = "ledger.sqlite3"\n{top_level}']
    for name in DIALECTS:
        tables += [
            f'[providers.{name}]\ndialect = "{name}"\nbase_url = "{upstream.base_url(name)}"',
            f'api_key_env = "PROVIDER_KEY"\n{provider}',
            f'[models.{name}]\nprovider = "{name}"\nname = "upstream-{name}"\n{model}',
            "" if "price" in model else "price = {input = 1, output = 2}",
        ]
    if key is not None:
        tables.append(f'[keys.team]\nkey_env = "TEAM_KEY"\n{key}')
    return "\n".join([*tables, extra_tables])


def build_request_body(dialect, model, text="Hi", tool=None, **fields):
    """Return a minimal request body in `dialect`. `tool` is the name of a tool to declare."""
    body = {"model": model}
    body["input" if dialect == "responses" else "messages"] = [{"role": "user", "content": text}]
    if dialect == "messages":
        body["max_tokens"] = 100
    if tool:
        function = {"name": tool, "parameters": SCHEMA}
        body["tools"] = {
            "chat": [{"type": "function", "function": function}],
            "messages": [{"name": tool, "input_schema": SCHEMA}],
            "responses": [{"type": "function", **function}],
        }[dialect]
    return body | fields


def append_tool_results(dialect, body, response):
    """Return an unmodified client's next request body, with the result "3" for each call."""
    history = wire.build_sdk_history(dialect, response.content, body.get("stream", False))
    ids = wire.list_call_ids(history)
    blocks = [{"type": "tool_result", "tool_use_id": x, "content": "3"} for x in ids]
    results = {
        "chat": [{"role": "tool", "tool_call_id": x, "content": "3"} for x in ids],
        "messages": [{"role": "user", "content": blocks}],
        "responses": [{"type": "function_call_output", "call_id": x, "output": "3"} for x in ids],
    }[dialect]
    field = "input" if dialect == "responses" else "messages"
    return body | {field: body[field] + history + results}


def parse_with_sdk(dialect, response):
    """Parse `response` with the official SDK, and check the order of its events."""
    assert response.status_code == 200, response.text
    stream = "event-stream" in response.headers["content-type"]
    if stream:
        wire.check_order(dialect, wire.split_frames(response.content))
    return wire.summarize_with_sdk(dialect, response.content, stream)


def get_error(response):
    return response.status_code, response.json()["error"]["message"]


def wait_until(predicate, timeout=30):
    deadline = time.monotonic() + timeout
    while not (result := predicate()):
        assert time.monotonic() < deadline, f"the condition was not met within {timeout} seconds"
        time.sleep(0.01)
    return result


_http_client = httpx2.Client(trust_env=False, timeout=60)


class GatewayClient:
    """Sends requests to a running gateway, and queries its ledger."""

    def __init__(self, url, config):
        self.url, self.config = url, config
        self.port = int(url.split(":")[2].partition("/")[0])

    def _build_request(self, method, path, body=None, key=KEY, headers=None):
        content = json.dumps(body).encode() if isinstance(body, dict) else body
        auth_headers = {"authorization": f"Bearer {key}"} if key else {}
        url = self.url + PATHS.get(path, path)
        return _http_client.build_request(
            method, url, content=content, headers=auth_headers | (headers or {})
        )

    def get(self, path, **options):
        return _http_client.send(self._build_request("GET", path, **options))

    def post(self, path, body, **options):
        """`path` can be a dialect."""
        return _http_client.send(self._build_request("POST", path, body, **options))

    def send_prompt(self, dialect="chat", model="chat", **fields):
        return self.post(dialect, build_request_body(dialect, model, **fields))

    def open_stream(self, dialect="chat", model="chat", **fields):
        request = self._build_request(
            "POST", dialect, build_request_body(dialect, model, stream=True, **fields)
        )
        return closing(_http_client.send(request, stream=True))

    def send_raw_request(self, body, length=None):
        """Send a Chat request, which may be incomplete, and return the open socket."""
        content = json.dumps(body).encode() if isinstance(body, dict) else body
        connection = socket.create_connection(("127.0.0.1", self.port), timeout=60)
        head = f"POST {PATHS['chat']} HTTP/1.1\r\nhost: localhost\r\nx-api-key: {KEY}\r\n"
        connection.sendall(f"{head}content-length: {length or len(content)}\r\n\r\n".encode())
        connection.sendall(content)
        return connection

    def create_openai_client(self, key=KEY):
        return openai.OpenAI(base_url=f"{self.url}/v1", api_key=key, max_retries=0)

    def create_anthropic_client(self, key=KEY):
        return anthropic.Anthropic(base_url=self.url, api_key=key, max_retries=0)

    def query_ledger(self, statement):
        with closing(sqlite3.connect(self.config.with_name("ledger.sqlite3"))) as ledger:
            ledger.row_factory = sqlite3.Row
            return [dict(row) for row in ledger.execute(statement)]

    def wait_for_records(self, count):
        """Wait for `count` usage records, and return them in insertion order."""
        statement = "SELECT * FROM toolwire_requests ORDER BY rowid"
        wait_until(lambda: len(self.query_ledger(statement)) >= count)
        rows = self.query_ledger(statement)
        assert len(rows) == count
        return rows


@contextmanager
def run_serve_command(config, *options):
    """Run `toolwire serve` in a subprocess."""
    arguments = [sys.executable, "-m", "toolwire", "serve", "--port", "0", *options]
    log = config.with_name(f"serve-{time.monotonic_ns()}.log")
    with log.open("wb") as output:
        config_arguments = ["--config", config] if config.exists() else []
        process = subprocess.Popen([*arguments, *config_arguments], stdout=output, stderr=output)
    try:
        wait_until(lambda: b"Models" in log.read_bytes() or process.poll() is not None, 60)
        address = re.search(r"Serving on (\S+)", output := log.read_text(encoding="utf-8"))
        assert address, output
        gateway = GatewayClient(address[1], config)
        gateway.process, gateway.log = process, log
        yield gateway
    finally:
        process.terminate()
        try:
            process.wait(30)
        finally:
            process.kill()
