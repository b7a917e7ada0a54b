"""The chat service, as two uvicorn processes that share a PostgreSQL database."""

import json
import os
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from uuid import uuid4

import httpx2
import pytest
from gateway.helpers import wait_until

from toolwire.errors import BadRequestError
from toolwire.testing import ScriptedServer, call

EXAMPLES_DIRECTORY = Path(__file__).parents[2] / "examples"
HOLD_STARTED, HOLD_RELEASED = threading.Event(), threading.Event()


def create_reply(request):
    """Request a payment for "Pay INVOICE", and otherwise repeat every user message."""
    last = request.messages[-1]
    if last.results:
        return "Paid." if last.results[0].text.startswith(("Receipt", "Paid")) else "Not paid."
    if last.text.startswith("Pay "):
        return call("pay_invoice", invoice=last.text.split()[1], amount="12.50")
    if last.text == "fail":
        return BadRequestError("provider detail", status=400)
    if last.text == "hold" and not HOLD_STARTED.is_set():
        HOLD_STARTED.set()
        HOLD_RELEASED.wait(60)
    return " ".join(message.text for message in request.messages if message.role == "user")


def create_body(text):
    parts = [{"type": "text", "text": text}]
    return {"messages": [{"id": uuid4().hex, "role": "user", "parts": parts}]}


class PaymentHandler(BaseHTTPRequestHandler):
    """Records every request without deduplication, and responds once `can_respond` is set."""

    def do_POST(self):
        payment = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.payments.append(payment)
        self.server.can_respond.wait(60)
        with suppress(OSError):  # The replica may have been killed.
            self.send_response_only(self.server.status)
            self.end_headers()
            self.wfile.write(b"Receipt issued.")


class Replica:
    """A uvicorn process and its client."""

    def __init__(self, environment):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.address = listener.getsockname()
        self.environment = environment
        url = f"http://127.0.0.1:{self.address[1]}/sessions"
        self.client = httpx2.Client(base_url=url, timeout=60, trust_env=False)
        self.start_process()

    def start_process(self):
        arguments = ["chat_service:app", f"--port={self.address[1]}", "--log-level=warning"]
        self.process = subprocess.Popen(
            [sys.executable, "-m", "uvicorn", *arguments, "--timeout-keep-alive=600"],
            cwd=EXAMPLES_DIRECTORY,
            env=self.environment,
        )

    def kill_process(self):
        self.process.kill()
        self.process.wait()

    def is_listening(self):
        assert self.process.poll() is None, "uvicorn exited"
        with socket.socket() as connection:
            return connection.connect_ex(self.address) == 0

    def stream_message(self, session_id, text):
        response = self.client.post(f"/{session_id}/messages", json=create_body(text))
        assert response.headers["content-type"].startswith("text/event-stream")
        lines = [line for line in response.text.split("\n") if line.startswith("data: {")]
        return [json.loads(line.removeprefix("data: ")) for line in lines]

    def send_message(self, session_id, text):
        chunks = self.stream_message(session_id, text)
        assert chunks[-1]["type"] == "finish", chunks
        deltas = [chunk["delta"] for chunk in chunks if chunk["type"] == "text-delta"]
        return chunks[-1]["messageMetadata"] | {"text": "".join(deltas), "deltas": deltas}

    def request_payment(self, session_id, invoice=None):
        result = self.send_message(session_id, f"Pay {invoice or session_id}")
        assert result["status"] == "paused"
        return self.list_items(session_id, "pending")[0]

    def resume_run(self, session_id, pending, action=None):
        actions = {pending["id"]: action} if action else {}
        return self.client.post(f"/{session_id}/runs/{pending['run_id']}/resume", json=actions)

    def list_items(self, session_id, resource):
        return self.client.get(f"/{session_id}/{resource}").raise_for_status().json()

    def open_request(self, path, body):
        """Send a POST request, and return its socket without reading the response."""
        connection, content = socket.create_connection(self.address), json.dumps(body)
        connection.sendall(
            f"POST /sessions/{path} HTTP/1.1\r\nhost: localhost\r\ncontent-length: {len(content)}"
            f"\r\ncontent-type: application/json\r\n\r\n{content}".encode()
        )
        return connection


@pytest.fixture(scope="module")
def payment_server():
    with ThreadingHTTPServer(("127.0.0.1", 0), PaymentHandler) as server:
        server.can_respond = threading.Event()
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(autouse=True)
def bank(payment_server):
    payment_server.payments, payment_server.status = [], 200
    payment_server.can_respond.set()
    yield payment_server
    payment_server.can_respond.set()


@pytest.fixture(scope="module")
def replicas(postgres_cluster, payment_server, tmp_path_factory):
    with ScriptedServer(create_reply, repeat=True) as provider, ExitStack() as stack:
        environment = {
            "PATH": os.environ["PATH"],
            "TOOLWIRE_DATA": str(tmp_path_factory.mktemp("data")),
            "OPENAI_API_KEY": "scripted-key",
            "CHAT_MODEL": "openai:scripted",
            "CHAT_BASE_URL": provider.base_url(),
            "CHAT_STORE": postgres_cluster.create_database(),
            "PAYMENTS_URL": f"http://127.0.0.1:{payment_server.server_port}",
        }
        pair = [Replica(environment), Replica(environment)]
        for replica in pair:
            stack.callback(replica.kill_process)
            stack.callback(replica.client.close)
        wait_until(lambda: all(replica.is_listening() for replica in pair), timeout=60)
        yield pair


@pytest.fixture
def session_id():
    return uuid4().hex


def start_blocked_payment(replica, bank, session_id):
    """Approve a payment whose response is withheld. Return the call and the client's socket."""
    pending = replica.request_payment(session_id)
    bank.can_respond.clear()
    path = f"{session_id}/runs/{pending['run_id']}/resume"
    connection = replica.open_request(path, {pending["id"]: "approve"})
    wait_until(lambda: bank.payments)
    return pending, connection


def test_conversation_alternating_replicas_keeps_history(replicas, session_id):
    for index, text in enumerate("abcd"):
        result = replicas[index % 2].send_message(session_id, text)
    assert (result["status"], result["text"]) == ("done", "a b c d")
    assert replicas[0].send_message(uuid4().hex, "e")["text"] == "e"


def test_stream_multiline_text_arrives_in_fragments(replicas, session_id):
    text = "first line\n\nevent: result\nটাকা and the last line"
    result = replicas[0].send_message(session_id, text)
    assert len(result["deltas"]) > 1 and result["text"] == text


def test_stream_provider_failure_ends_with_error_event(replicas, session_id):
    start, error = replicas[0].stream_message(session_id, "fail")
    assert start["messageId"] and "provider detail" not in error["errorText"]
    assert replicas[1].send_message(session_id, "again")["status"] == "done"


def test_stream_client_disconnect_completes_run(replicas, session_id):
    with replicas[0].open_request(f"{session_id}/messages", create_body("hold")):
        assert HOLD_STARTED.wait(30)
    [run] = replicas[1].list_items(session_id, "runs")
    HOLD_RELEASED.set()
    result = replicas[1].resume_run(session_id, run).json()
    assert (run["status"], result["status"], result["text"]) == ("running", "done", "hold")


def test_approval_on_other_replica_pays_once_despite_double_click(replicas, bank, session_id):
    pending = replicas[0].request_payment(session_id)
    assert replicas[1].list_items(session_id, "pending") == [pending]
    assert (pending["needs"], bank.payments) == ("approval", [])
    results = [each.resume_run(session_id, pending, "approve").json() for each in replicas[::-1]]
    assert results[0] == results[1] and results[0]["text"] == "Paid."
    assert [(each["invoice"], each["amount"]) for each in bank.payments] == [(session_id, "12.50")]
    assert replicas[0].list_items(session_id, "pending") == []


@pytest.mark.parametrize("session_count", [1, 16])
def test_approvals_sixteen_concurrent_pay_once(replicas, bank, session_id, session_count):
    sessions = [f"{session_id}-{index}" for index in range(session_count)]
    targets = [(each, replicas[0].request_payment(each, session_id)) for each in sessions]
    barrier = threading.Barrier(16)

    def approve_payment(index):
        barrier.wait()
        return replicas[index % 2].resume_run(*targets[index % session_count], "approve")

    with ThreadPoolExecutor(16) as pool:
        responses = list(pool.map(approve_payment, range(16)))
    assert [each.json().get("text") for each in responses] == ["Paid."] * 16
    assert len(bank.payments) == 1


def test_turns_concurrent_in_one_session_are_serialized(replicas, session_id):
    def send_text(index):
        return replicas[index % 2].send_message(session_id, "abcdefgh"[index])["text"].split()

    with ThreadPoolExecutor(8) as pool:
        histories = sorted(pool.map(send_text, range(8)), key=len)
    assert sorted(histories[-1]) == list("abcdefgh")
    assert histories == [histories[-1][:length] for length in range(1, 9)]


def test_decision_unknown_run_or_other_session_returns_404(replicas, bank, session_id):
    pending = replicas[0].request_payment(session_id)
    assert replicas[1].resume_run("other", pending, "approve").status_code == 404
    assert replicas[1].resume_run(session_id, {"run_id": "missing"}).status_code == 404
    assert replicas[1].list_items("other", "pending") == bank.payments == []


def test_approval_after_later_message_returns_409(replicas, bank, session_id):
    pending = replicas[0].request_payment(session_id)
    replicas[1].send_message(session_id, "Cancel that.")
    response = replicas[0].resume_run(session_id, pending, "approve")
    assert response.status_code == 409 and "expired" in response.text
    assert replicas[1].list_items(session_id, "pending") == bank.payments == []


def test_denial_after_payment_returns_409(replicas, session_id):
    pending = replicas[0].request_payment(session_id)
    replicas[0].resume_run(session_id, pending, "approve")
    response = replicas[1].resume_run(session_id, pending, "deny")
    assert response.status_code == 409 and "already ran" in response.text


def test_approval_after_denial_does_not_pay(replicas, bank, session_id):
    pending = replicas[0].request_payment(session_id)
    assert replicas[1].resume_run(session_id, pending, "deny").json()["text"] == "Not paid."
    assert replicas[0].resume_run(session_id, pending, "approve").status_code == 409
    assert bank.payments == []


@pytest.mark.parametrize("action", ["happened", "rerun"])
def test_outcome_for_unapproved_call_returns_409(replicas, bank, session_id, action):
    pending = replicas[0].request_payment(session_id)
    assert replicas[1].resume_run(session_id, pending, action).status_code == 409
    assert (replicas[0].list_items(session_id, "pending"), bank.payments) == ([pending], [])


@pytest.mark.parametrize(
    ("text", "length", "status"), [("", 0, 400), (" \n", 1, 400), ("a", 10 << 20, 413)]
)
def test_message_invalid_text_is_rejected(replicas, session_id, text, length, status):
    response = replicas[0].client.post(f"/{session_id}/messages", json=create_body(text * length))
    assert response.status_code == status


def test_chat_approval_after_reload_and_disconnect_pays_once(replicas, bank, session_id):
    replicas[0].request_payment(session_id)
    messages = replicas[1].list_items(session_id, "messages")
    part = messages[-1]["parts"][-1]
    part["state"], part["approval"]["approved"] = "approval-responded", True
    bank.can_respond.clear()
    with replicas[0].open_request(f"{session_id}/messages", {"messages": messages}):
        wait_until(lambda: bank.payments)
    assert replicas[0].list_items(session_id, "runs")[0]["status"] == "running"
    bank.can_respond.set()
    retry = replicas[1].client.post(f"/{session_id}/messages", json={"messages": messages})
    assert "Receipt issued." in retry.text and '"status":"done"' in retry.text
    assert len(bank.payments) == 1


def test_payment_client_disconnect_pays_once(replicas, bank, session_id):
    pending, connection = start_blocked_payment(replicas[0], bank, session_id)
    connection.close()
    assert replicas[0].list_items(session_id, "runs")[0]["status"] == "running"
    bank.can_respond.set()
    result = replicas[1].resume_run(session_id, pending, "approve").json()
    assert (result["status"], result["text"], len(bank.payments)) == ("done", "Paid.", 1)


def test_payment_http_500_is_settled_without_second_payment(replicas, bank, session_id):
    bank.status = 500
    pending = replicas[0].request_payment(session_id)
    result = replicas[1].resume_run(session_id, pending, "approve").json()
    assert result["calls"][0]["outcome"] == "unknown" and result["doubts"]
    retry = replicas[0].request_payment(session_id)
    assert retry["duplicate_of"] == pending["id"]
    assert replicas[1].resume_run(session_id, retry, "approve").json()["reason"] == "in_doubt"
    assert replicas[0].resume_run(session_id, retry, "happened").json()["text"] == "Paid."
    assert len(bank.payments) == 1


@pytest.mark.parametrize(("action", "request_count"), [("happened", 1), ("rerun", 2)])
def test_payment_replica_killed_needs_outcome(replicas, bank, session_id, action, request_count):
    killed, survivor = replicas
    pending, connection = start_blocked_payment(killed, bank, session_id)
    with connection:
        killed.kill_process()
    bank.can_respond.set()
    killed.start_process()
    result = survivor.resume_run(session_id, pending, "approve").json()
    wait_until(killed.is_listening, timeout=60)
    assert (result["status"], len(bank.payments)) == ("paused", 1)
    assert [each["needs"] for each in killed.list_items(session_id, "pending")] == ["outcome"]
    for replica in replicas:
        assert replica.resume_run(session_id, pending, action).json()["text"] == "Paid."
    assert bank.payments == bank.payments[:1] * request_count
