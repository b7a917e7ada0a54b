"""Connection handling in async runs."""

import asyncio
import gc
import socket
import threading
import time
import traceback
import weakref
from contextlib import contextmanager
from socketserver import BaseRequestHandler, ThreadingTCPServer

import pytest

from toolwire import Agent, Model, errors
from toolwire.testing import ScriptedServer, faults

REPLY = b'{"choices":[{"message":{"role":"assistant","content":"Hi"},"finish_reason":"stop"}]}'


@contextmanager
def run_tcp_server(handle_connection):
    class Handler(BaseRequestHandler):
        def handle(self):
            handle_connection(self.request)

    with ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"127.0.0.1:{server.server_address[1]}"
        server.shutdown()


def create_agent(base_url, **options):
    return Agent(Model("m", base_url=base_url, max_retries=0, **options))


def test_proxy_refusal_error_omits_password(run_agent, monkeypatch):
    def refuse_tunnel(connection):
        connection.recv(65536)
        connection.sendall(b"HTTP/1.1 407 Refused\r\ncontent-length: 0\r\n\r\n")

    with run_tcp_server(refuse_tunnel) as address:
        monkeypatch.setenv("https_proxy", f"http://user:hunter2@{address}")
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        with pytest.raises(errors.NetworkError, match="407") as caught:
            run_agent(create_agent(f"https://{address}"), "Hi")
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_connection_closed_while_loop_is_blocked_is_not_reused():
    connections = []

    def send_reply(connection):
        connections.append(connection.dup())
        while connection.recv(65536)[-1:] not in (b"}", b""):
            pass
        connection.sendall(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%b" % (len(REPLY), REPLY))
        connection.recv(1)

    def close_idle_connection():
        with connections.pop() as connection:
            connection.shutdown(socket.SHUT_RDWR)
        time.sleep(0.1)

    async def run_twice(agent):
        for _ in range(2):
            result = await agent.arun("Hi")
            close_idle_connection()
        return result

    with run_tcp_server(send_reply) as address:
        result = asyncio.run(run_twice(create_agent(f"http://{address}")))
    assert (result.text, list(result.other_rounds)) == ("Hi", [])


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_loop_closed_without_generator_shutdown_is_released():
    with ScriptedServer("Hi", repeat=True) as server:
        loop = asyncio.new_event_loop()
        loop.run_until_complete(Agent(server.model()).arun("Hi"))
        loop.close()
        reference = weakref.ref(loop)
        del loop
        asyncio.run(Agent(server.model()).arun("Hi"))
    gc.collect()
    assert reference() is None


def test_long_response_header_is_accepted(run_agent):
    with ScriptedServer(faults.raw(REPLY, headers={"set-cookie": "a" * 12_000})) as server:
        assert run_agent(Agent(server.model(max_retries=0)), "Hi").text == "Hi"


def test_large_request_timeout_error_names_timeout():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        agent = create_agent(f"http://127.0.0.1:{listener.getsockname()[1]}", timeout=0.1)
        with pytest.raises(errors.NetworkError, match="failed: Timeout"):
            asyncio.run(agent.arun("x" * 100_000))
