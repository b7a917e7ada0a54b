"""TLS certificates and proxies configured through environment variables."""

import asyncio
import socket
import ssl
import threading
from base64 import b64encode
from contextlib import contextmanager, suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer
from urllib.parse import urlsplit

import pytest
import trustme

from toolwire import Agent, Model, errors
from toolwire.testing import ScriptedServer


@contextmanager
def run_tcp_proxy(port, handshake):
    """Run a loopback server that calls `handshake`, then forwards bytes to `port`."""

    def copy_bytes(source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)

    class Handler(BaseRequestHandler):
        def handle(self):
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)) as upstream:
                client = handshake(self.request, upstream)
                threading.Thread(target=copy_bytes, args=(upstream, client), daemon=True).start()
                copy_bytes(client, upstream)

    with ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server.server_address[1]
        server.shutdown()


@pytest.fixture
def secure_port(tmp_path, monkeypatch):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    for name in ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        monkeypatch.delenv(name, raising=False)
    with ScriptedServer("Hi", repeat=True) as server:
        port = urlsplit(server.base_url()).port
        with run_tcp_proxy(
            port, lambda client, _: context.wrap_socket(client, server_side=True)
        ) as tls_port:
            yield tls_port


def send_prompt(base_url, is_async):
    agent = Agent(Model("m", base_url=base_url, max_retries=0))
    return (asyncio.run(agent.arun("Hi")) if is_async else agent.run("Hi")).text


parametrize_async = pytest.mark.parametrize("is_async", [False, True])


@parametrize_async
def test_untrusted_certificate_raises_network_error(secure_port, is_async):
    with pytest.raises(errors.NetworkError, match=r"(?i)certificate"):
        send_prompt(f"https://127.0.0.1:{secure_port}/v1", is_async)


@parametrize_async
@pytest.mark.parametrize("bypass", ["", "127.0.0.1", "10.0.0.0/8, 127.0.0.0/8", "localhost,*"])
def test_certificates_and_proxies_are_read_from_environment(
    secure_port, is_async, bypass, tmp_path, monkeypatch
):
    connect_requests = []

    def accept_tunnel(client, upstream):
        connect_requests.append(client.recv(65536))
        client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        return client

    with run_tcp_proxy(secure_port, accept_tunnel) as proxy:
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        monkeypatch.setenv("https_proxy", f"http://me:টাকা%40@127.0.0.1:{proxy}")
        monkeypatch.setenv("no_proxy", bypass)
        assert send_prompt(f"https://127.0.0.1:{secure_port}/v1", is_async) == "Hi"
    credentials = b"Basic " + b64encode("me:টাকা@".encode())
    assert [credentials in connect_request for connect_request in connect_requests] == (
        [] if bypass else [True]
    )


@parametrize_async
def test_plain_http_request_uses_http_proxy(is_async, monkeypatch):
    with ScriptedServer("Hi") as server:
        lines = []

        def forward_request(client, upstream):
            head = client.recv(65536)
            lines.append(head.split(b"\r\n")[0].decode())
            upstream.sendall(head.replace(server.base_url("messages").encode(), b"", 1))
            return client

        with run_tcp_proxy(urlsplit(server.base_url()).port, forward_request) as proxy:
            monkeypatch.setenv("http_proxy", f"127.0.0.1:{proxy}")
            monkeypatch.setenv("no_proxy", "")
            assert send_prompt(server.base_url(), is_async) == "Hi"
    assert lines == [f"POST {server.base_url()}/chat/completions HTTP/1.1"]


@parametrize_async
def test_malformed_proxy_error_omits_password(is_async, monkeypatch):
    monkeypatch.setenv("http_proxy", "http://me:secret@127.0.0.1:port")
    monkeypatch.setenv("no_proxy", "")
    with ScriptedServer() as server, pytest.raises(errors.UsageError, match="proxy") as caught:
        send_prompt(server.base_url(), is_async)
    assert "secret" not in str(caught.value)
