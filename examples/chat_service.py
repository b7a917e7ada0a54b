"""A chat service with sessions, streaming and approvals. Replicas share only the store.

    pip install fastapi uvicorn httpx2
    export CHAT_MODEL=anthropic:claude-sonnet-5-6 PAYMENTS_URL=http://localhost:9000/payments
    uvicorn --app-dir examples chat_service:app

Point the AI SDK's `useChat` at /sessions/ID/messages, as docs/front-ends.md describes.
CHAT_BASE_URL overrides the model's endpoint. CHAT_STORE is a "postgresql://..." URL, and defaults
to a SQLite file in the current directory.
"""

import logging
import os
from decimal import Decimal
from typing import Annotated, Literal

import httpx2
from fastapi import APIRouter, Depends, FastAPI, Path, Request
from fastapi.responses import JSONResponse, StreamingResponse
from pydantic import Field

from toolwire import Agent, Context, Happened, Model, Rerun, RunStore, tool
from toolwire.errors import (
    InDoubtError,
    RunExpiredError,
    RunNotFoundError,
    ToolwireError,
    UsageError,
)
from toolwire.ui import load_ai_sdk, stream_ai_sdk

PAYMENTS_URL = os.environ["PAYMENTS_URL"]
# If a call needs "outcome", look it up at the payment provider, then send "happened" or "rerun".
DECISIONS = {"approve": True, "deny": False, "happened": Happened("Paid."), "rerun": Rerun()}
Action = Literal["approve", "deny", "happened", "rerun"]
Identifier = Annotated[str, Path(pattern=r"^[\w-]{1,100}$")]


@tool(approve=True, idempotency_key=lambda invoice: invoice)
async def pay_invoice(invoice: str, amount: Annotated[Decimal, Field(gt=0)], context: Context):
    """Pay an invoice and return the receipt."""
    payment = {"invoice": invoice, "amount": str(amount), "key": context.idempotency_key}
    try:
        async with httpx2.AsyncClient(timeout=30) as client:
            response = await client.post(PAYMENTS_URL, json=payment)
    except httpx2.TransportError as error:
        raise InDoubtError("The payment provider did not respond.") from error
    return response.raise_for_status().text


store = RunStore(os.environ.get("CHAT_STORE", "sqlite:///chat.sqlite3"))
model = Model(os.environ["CHAT_MODEL"], base_url=os.environ.get("CHAT_BASE_URL"))
agent = Agent(model, [pay_invoice], system="You help the user to pay invoices.", store=store)


def authorize_session(session_id: Identifier):
    """Authentication belongs here: raise 401 or 404 unless the user owns `session_id`.

    As written, anyone who knows a session's ID can read it and approve its payments.
    """


def serialize_call(run_id, call):
    fields = ("id", "name", "needs", "outcome", "duplicate_of")
    # The arguments stay JSON text, so that no amount is rounded to a float.
    return {"run_id": run_id, "arguments": call.call.arguments} | {
        name: getattr(call, name) for name in fields
    }


router = APIRouter(prefix="/sessions/{session_id}", dependencies=[Depends(authorize_session)])


@router.post("/messages")
async def send_message(session_id: str, request: Request):
    """Stream the response to a message or an approval. Turns of a session run one at a time."""
    response = await stream_ai_sdk(agent, request.stream(), session_id=session_id)
    return StreamingResponse(response, response.status_code, response.headers)


@router.get("/messages")
async def list_messages(session_id: str):
    """Return the conversation, for a page reload."""
    return await load_ai_sdk(agent, session_id=session_id)


@router.get("/runs")
def list_runs(session_id: str):
    """List runs, latest first. An interrupted run stays "running" until it is resumed."""
    return store.list_runs(session_id=session_id)


@router.get("/pending")
def list_pending_calls(session_id: str):
    """List the calls that need an "approval" or an "outcome"."""
    pending = store.list_pending(session_id=session_id)
    return [serialize_call(each.run_id, each.call) for each in pending]


@router.post("/runs/{run_id}/resume")
async def resume_run(session_id: str, run_id: Identifier, actions: dict[str, Action]):
    """Apply `{call_id: action}` outside the chat, or `{}` after an interruption."""
    decisions = {call_id: DECISIONS[action] for call_id, action in actions.items()}
    result = await agent.arun(session_id=session_id, run_id=run_id, decisions=decisions)
    return {name: getattr(result, name) for name in ("run_id", "status", "reason", "text")} | {
        "calls": [serialize_call(run_id, call) for call in result.calls],
        "doubts": [doubt.message for doubt in result.doubts],
    }


app = FastAPI()
app.include_router(router)


@app.exception_handler(ToolwireError)
def handle_error(request, error):
    """Details of the store and the provider go only to the log."""
    # A plain UsageError is an invalid decision, such as a denial of a call that ran.
    if status := {RunNotFoundError: 404, RunExpiredError: 409, UsageError: 409}.get(type(error)):
        return JSONResponse({"detail": str(error)}, status)
    logging.getLogger(__name__).error("Run %s failed: %s", error.run_id, error)
    return JSONResponse({"detail": "The model or the store is unavailable."}, 503)
