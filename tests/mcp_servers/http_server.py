"""A scriptable Streamable HTTP server with sessions and an OAuth token endpoint."""

import gzip
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PAID_RESULT = '{"content":[{"type":"text","text":"paid"}]}'


def define_tool(name, **fields):
    return {"name": name, "inputSchema": {"type": "object"}, **fields}


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def send_body(self, status, body="", content_type="application/json", headers=()):
        data = gzip.compress(body.encode())
        self.send_response(status)
        fields = {"Content-Type": content_type, "Content-Length": len(data), **dict(headers)}
        for name, value in {**fields, "Content-Encoding": "gzip"}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def do_GET(self):
        origin = self.server.origin
        if "oauth-authorization-server" not in self.path:
            return self.send_body(404 if "well-known" in self.path else 405)
        metadata = {"issuer": origin, "token_endpoint": f"{origin}/token"}
        metadata |= {"authorization_endpoint": f"{origin}/authorize"}
        return self.send_body(200, json.dumps({**metadata, "response_types_supported": ["code"]}))

    def do_DELETE(self):
        self.send_body(200)

    def do_POST(self):
        server, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        if self.path == "/token":
            if server.token == "revoked":
                return self.send_body(401, '{"error":"invalid_client"}')
            token = {"access_token": server.token, "token_type": "Bearer", "expires_in": 3600}
            return self.send_body(200, json.dumps(token))
        if server.token and self.headers["Authorization"] != f"Bearer {server.token}":
            return self.send_body(401, headers={"WWW-Authenticate": 'Bearer error="invalid_token"'})
        request = json.loads(body)
        if request["method"] == "initialize":
            return self.start_session(request)
        if self.headers["Mcp-Session-Id"] not in server.sessions:
            return self.send_body(*server.expiry_response)
        if "id" not in request:
            return self.send_body(202)
        if request["method"] == "tools/list":
            cursor = request.get("params", {}).get("cursor")
            return self.send_result(request, json.dumps(server.pages[cursor]))
        return self.call_tool(request)

    def start_session(self, request):
        if self.server.initialize_status != 200:
            return self.send_body(self.server.initialize_status)
        self.server.session_count += 1
        self.server.sessions.add(session_id := str(self.server.session_count))
        result = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}}
        result["serverInfo"] = {"name": "scripted", "version": "1"}
        return self.send_result(request, json.dumps(result), {"Mcp-Session-Id": session_id})

    def call_tool(self, request):
        self.server.calls.append(request["params"]["arguments"])
        response = self.server.handle_call(request)
        if isinstance(response, tuple):
            return self.send_body(*response)
        return self.send_result(request, response)

    def send_result(self, request, result, headers=()):
        body = f'{{"jsonrpc":"2.0","id":{json.dumps(request["id"])},\n"result":{result}}}'
        if not self.server.uses_sse:
            return self.send_body(200, body, headers=headers)
        event = "".join(f"data: {line}\r\n" for line in body.split("\n"))
        return self.send_body(200, f"{event}\r\n", "text/event-stream", headers)


class ScriptedMcpServer(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.url = f"{self.origin}/mcp"
        self.pages = {None: {"tools": [define_tool("pay")]}}
        self.handle_call = lambda request: PAID_RESULT
        """Returns the JSON text of a result, or the arguments of `send_body`."""
        self.calls, self.sessions, self.session_count = [], set(), 0
        self.expiry_response, self.initialize_status = (404,), 200
        self.token, self.uses_sse = None, False


@contextmanager
def start_server():
    with ScriptedMcpServer() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
