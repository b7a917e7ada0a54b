"""Fixtures that run a gateway in front of a scripted provider."""

import asyncio
import threading
from contextlib import ExitStack

import pytest
import uvicorn
from gateway.helpers import KEY, PROVIDER_KEY, GatewayClient, build_config, wait_until

from toolwire.gateway import create_app
from toolwire.gateway.http_protocol import BoundedProtocol, track_requests
from toolwire.gateway.server import create_listener
from toolwire.testing import ScriptedServer


class SharedServer:
    """One server that delegates to the current test's app, since stopping a server is slow."""

    app = loop = None

    async def __call__(self, scope, receive, send):
        await self.app(scope, receive, send)

    async def run_server(self, server, listener):
        self.loop = asyncio.get_running_loop()
        await server.serve([listener])

    def run_coroutine(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self.loop).result()


@pytest.fixture(scope="package")
def shared_server():
    shared_server = SharedServer()
    options = {"lifespan": "off", "ws": "none", "log_config": None, "access_log": False}
    shared_server.settings = uvicorn.Config(
        track_requests(shared_server), http=BoundedProtocol, timeout_keep_alive=600, **options
    )
    server = uvicorn.Server(shared_server.settings)
    with create_listener("127.0.0.1", 0, has_keys=False) as listener:
        shared_server.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(
            target=asyncio.run, args=[shared_server.run_server(server, listener)]
        )
        thread.start()
        wait_until(lambda: server.started)
        yield shared_server
        server.should_exit = server.force_exit = True
        thread.join()


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def config(tmp_path, monkeypatch):
    """The path for a config file. Sets the environment variables that `build_config` uses."""
    monkeypatch.setenv("TEAM_KEY", KEY)
    monkeypatch.setenv("PROVIDER_KEY", PROVIDER_KEY)
    return tmp_path / "gateway.toml"


@pytest.fixture
def start_gateway_with_config(shared_server, config, stack):
    def start_gateway_with_config(text):
        config.write_text(text, encoding="utf-8")
        app = shared_server.app = create_app(config)
        stack.callback(lambda: shared_server.run_coroutine(app.aclose()))
        return GatewayClient(shared_server.url, config)

    return start_gateway_with_config


@pytest.fixture
def start_gateway(start_gateway_with_config, stack):
    """Start a gateway with a scripted provider. `settings` go to `build_config`."""

    def start_gateway(*turns, repeat=False, **settings):
        upstream = stack.enter_context(ScriptedServer(*turns, repeat=repeat))
        gateway = start_gateway_with_config(build_config(upstream, **settings))
        gateway.upstream, gateway.upstream_requests = upstream, upstream.requests
        return gateway

    return start_gateway
