"""The public functions of each protocol."""

from __future__ import annotations

import asyncio
from typing import Any

from toolwire.conversation import Json
from toolwire.errors import UsageError
from toolwire.run.agent import Agent
from toolwire.ui.ai_sdk import AISDKHistory, AISDKProtocol
from toolwire.ui.request import MAX_BODY_BYTES, Body
from toolwire.ui.response import UIResponse
from toolwire.ui.sessions import create_response, load_session


async def stream_ai_sdk(
    agent: Agent[Any, Any],
    body: Body,
    *,
    session_id: str,
    sdk_version: int = 6,
    max_body_bytes: int = MAX_BODY_BYTES,
    **options: Any,
) -> UIResponse:
    """Respond to a request from the Vercel AI SDK.

    Args:
        agent: The agent to run.
        body: The request's body, as bytes or as an async iterable of bytes.
        session_id: The stored conversation. The server must check that it belongs to the user.
        sdk_version: The major version of the `ai` package. Version 6 cannot remove text, so it
            receives an answer only after verification. Later versions receive it as it arrives.
        max_body_bytes: The size limit of `body`. A larger one gets status 413.
        **options: Options of `Agent.run`, such as `deps`.

    Returns:
        A stream of events, or an error response if the request is rejected.

    Raises:
        UsageError: An argument other than the content of `body` is invalid.
    """
    if type(sdk_version) is not int or sdk_version < 6:
        raise UsageError(f"sdk_version must be an integer of at least 6, got {sdk_version!r}")
    protocol = AISDKProtocol(can_reset_step=sdk_version >= 7)
    options["session_id"] = session_id
    return await create_response(protocol, agent, body, max_body_bytes, options)


async def load_ai_sdk(agent: Agent[Any, Any], *, session_id: str, limit: int = 50) -> list[Json]:
    """Load a stored conversation for the Vercel AI SDK.

    Args:
        agent: The agent whose store holds the conversation.
        session_id: The stored conversation. The server must check that it belongs to the user.
        limit: The maximum number of runs, counted from the latest.

    Returns:
        The `messages` of `useChat`, as JSON data.

    Raises:
        StoreError: The store cannot be read.
    """
    history = AISDKHistory()
    await asyncio.to_thread(
        load_session, history, history.add_user_message, agent, session_id, limit
    )
    return history.messages


async def stream_ag_ui(
    agent: Agent[Any, Any],
    body: Body,
    *,
    session_id: str,
    max_body_bytes: int = MAX_BODY_BYTES,
    **options: Any,
) -> UIResponse:
    """Respond to a request from an AG-UI client.

    Args:
        agent: The agent to run.
        body: The request's body, as bytes or as an async iterable of bytes.
        session_id: The stored conversation. The server must check that it belongs to the user.
        max_body_bytes: The size limit of `body`. A larger one gets status 413.
        **options: Options of `Agent.run`, such as `deps`.

    Returns:
        A stream of events, or an error response if the request is rejected.

    Raises:
        UsageError: An argument other than the content of `body` is invalid.
    """
    from toolwire.ui.ag_ui import AGUIProtocol

    protocol = AGUIProtocol()
    options["session_id"] = session_id
    return await create_response(protocol, agent, body, max_body_bytes, options)


async def load_ag_ui(agent: Agent[Any, Any], *, session_id: str, limit: int = 50) -> Json:
    """Load a stored conversation for an AG-UI client.

    Args:
        agent: The agent whose store holds the conversation.
        session_id: The stored conversation. The server must check that it belongs to the user.
        limit: The maximum number of runs, counted from the latest.

    Returns:
        The client's `messages` and `pendingInterrupts`, as JSON data under those keys.

    Raises:
        StoreError: The store cannot be read.
    """
    from toolwire.ui.ag_ui import AGUIProtocol

    history = AGUIProtocol()
    await asyncio.to_thread(
        load_session, history, history.add_user_message, agent, session_id, limit
    )
    groups = {"messages": list(history.messages.values()), "pendingInterrupts": history.interrupts}
    return {
        name: [each.model_dump(mode="json", by_alias=True) for each in models]
        for name, models in groups.items()
    }
