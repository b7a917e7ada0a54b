"""`/v1/embeddings` through the official SDK, against a loopback upstream."""

import base64
import json
import struct
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import openai
import pytest
from gateway.helpers import PROVIDER_KEY, build_config, get_error

VECTOR = [0.5, -0.25]
BODY = {"model": "chat", "input": "Hi"}


class EmbeddingHandler(BaseHTTPRequestHandler):
    """The model name selects the status, as in `status-429`."""

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.requests.append((self.path, self.headers["authorization"], body))
        status = int(body["model"].partition("status-")[2] or 200)
        encoded = base64.b64encode(struct.pack("<2f", *VECTOR)).decode()
        vector = encoded if body.get("encoding_format") == "base64" else VECTOR
        reply = {"object": "list", "data": [{"index": 0, "embedding": vector}], "model": "upstream"}
        if body["model"] != "no-usage":
            reply["usage"] = {"prompt_tokens": 7, "total_tokens": 7}
        data = json.dumps(reply if status == 200 else {"error": {"message": PROVIDER_KEY}}).encode()
        self.send_response_only(status)
        self.send_header("content-length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)


@pytest.fixture
def start_gateway(start_gateway_with_config, stack):
    server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), EmbeddingHandler))
    server.requests = []
    server.base_url = lambda dialect: f"http://127.0.0.1:{server.server_port}/v1"
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    stack.callback(server.shutdown)

    def start_gateway(**settings):
        gateway = start_gateway_with_config(build_config(server, **settings))
        gateway.upstream_requests = server.requests
        return gateway

    return start_gateway


@pytest.mark.parametrize("model", ["chat", "responses"])
@pytest.mark.parametrize("encoding", [openai.omit, "float"], ids=["base64", "float"])
def test_embeddings_are_relayed_and_billed(start_gateway, model, encoding):
    gateway = start_gateway(key="monthly_cap = 1")
    response = gateway.create_openai_client().embeddings.create(
        model=model, input=["Hi"], dimensions=2, encoding_format=encoding
    )
    assert (response.model, response.data[0].embedding) == (model, VECTOR)
    body = {"model": f"upstream-{model}", "input": ["Hi"], "dimensions": 2}
    body["encoding_format"] = encoding or "base64"
    assert gateway.upstream_requests == [("/v1/embeddings", f"Bearer {PROVIDER_KEY}", body)]
    [record] = gateway.wait_for_records(1)
    assert (record["outcome"], record["input_tokens"], record["cost"]) == ("ok", 7, 7000)
    assert not gateway.query_ledger("SELECT * FROM toolwire_holds")


@pytest.mark.parametrize(
    ("key", "expected_statuses"),
    [
        ("monthly_cap = 0.00001", [429, 429]),
        ("requests_per_minute = 1", [200, 429]),
        ('models = ["responses"]', [403, 403]),
    ],
)
def test_key_limits_apply_to_embeddings(start_gateway, key, expected_statuses):
    gateway = start_gateway(key=key)
    assert [gateway.post("/v1/embeddings", BODY).status_code for _ in range(2)] == expected_statuses
    assert gateway.post("/v1/embeddings", BODY, key="sk-unknown").status_code == 401
    assert len(gateway.upstream_requests) == expected_statuses.count(200)


@pytest.mark.parametrize("fields", [{"model": "messages"}, {"input": []}, {"input": {}}])
def test_invalid_embeddings_request_returns_400(start_gateway, fields):
    gateway = start_gateway()
    response = gateway.post("/v1/embeddings", BODY | fields)
    assert (response.status_code, gateway.upstream_requests) == (400, [])


def test_pool_skips_rate_limited_deployment(start_gateway):
    deployments = '{provider = "chat", name = "status-429", weight = 1e9}, {provider = "chat"}'
    gateway = start_gateway(extra_tables=f"[models.pool]\ndeployments = [{deployments}]")
    assert gateway.post("/v1/embeddings", BODY | {"model": "pool"}).status_code == 200
    assert [body["model"] for _, _, body in gateway.upstream_requests] == ["status-429", "pool"]


@pytest.mark.parametrize(("upstream_status", "expected_status"), [(500, 500), (401, 502)])
def test_upstream_error_is_redacted_without_fallback(
    start_gateway, upstream_status, expected_status
):
    model = f"status-{upstream_status}"
    gateway = start_gateway(
        extra_tables=f'[models.{model}]\nprovider = "chat"\nfallbacks = ["chat"]'
    )
    status, message = get_error(gateway.post("/v1/embeddings", BODY | {"model": model}))
    assert (status, PROVIDER_KEY in message) == (expected_status, False)
    assert (len(gateway.upstream_requests), gateway.wait_for_records(1)[0]["cost"]) == (1, 0)


def test_missing_usage_is_billed_as_estimate(start_gateway):
    table = '[models.no-usage]\nprovider = "chat"\nprice = {input = 1, output = 0}'
    gateway = start_gateway(extra_tables=table)
    gateway.post("/v1/embeddings", BODY | {"model": "no-usage"})
    [record] = gateway.wait_for_records(1)
    assert (record["estimated"], record["cost"] > 0) == (1, True)
