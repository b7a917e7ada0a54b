"""The local model behind `toolwire serve`, through the official SDKs."""

import asyncio

import anthropic
import openai
import pytest
import uvicorn

from toolwire.gateway import create_app
from toolwire.gateway.server import create_listener

SCHEMA = {"type": "object", "properties": {"colour": {"enum": ["blue"]}}, "required": ["colour"]}
REQUEST_FIELDS = {
    "model": "tiny",
    "max_tokens": 48,
    "messages": [{"role": "user", "content": "Paint it."}],
}


@pytest.fixture
def run_with_gateway(tiny_model_path, tmp_path):
    config = tmp_path / "gateway.toml"
    config.write_text(
        f"[models.tiny]\nprovider = 'local'\nname = '{tiny_model_path}'", encoding="utf-8"
    )

    async def run_with_gateway(send_prompt):
        server = uvicorn.Server(uvicorn.Config(create_app(config), ws="none", log_config=None))
        with create_listener("127.0.0.1", 0, has_keys=False) as listener:
            server_task = asyncio.create_task(server.serve([listener]))
            try:
                return await send_prompt(f"http://127.0.0.1:{listener.getsockname()[1]}")
            finally:
                server.should_exit = True
                await server_task

    return lambda send_prompt: asyncio.run(run_with_gateway(send_prompt))


def test_tool_call_reaches_openai_sdk(run_with_gateway):
    async def send_prompt(url):
        async with openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="none") as client:
            tools = [{"type": "function", "function": {"name": "paint", "parameters": SCHEMA}}]
            return await client.chat.completions.create(
                **REQUEST_FIELDS, tools=tools, tool_choice="required", parallel_tool_calls=False
            )

    [call] = run_with_gateway(send_prompt).choices[0].message.tool_calls
    assert (call.function.name, call.function.arguments) == ("paint", '{"colour": "blue"}')


def test_streamed_tool_call_reaches_anthropic_sdk(run_with_gateway):
    async def send_prompt(url):
        choice = {"type": "tool", "name": "paint", "disable_parallel_tool_use": True}
        tools = [{"name": "paint", "input_schema": SCHEMA}]
        async with (
            anthropic.AsyncAnthropic(base_url=url, api_key="none") as client,
            client.messages.stream(**REQUEST_FIELDS, tools=tools, tool_choice=choice) as stream,
        ):
            return await stream.get_final_message()

    message = run_with_gateway(send_prompt)
    assert (message.stop_reason, message.content[0].input) == ("tool_use", {"colour": "blue"})


def test_streamed_response_keeps_its_stored_id(run_with_gateway):
    async def send_prompt(url):
        async with openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="none") as client:
            fields = {"model": "tiny", "input": "Say hello.", "max_output_tokens": 16}
            stream = await client.responses.create(**fields, stream=True)
            ids = {event.response.id async for event in stream if hasattr(event, "response")}
            return ids, await client.responses.retrieve(min(ids))

    ids, stored = run_with_gateway(send_prompt)
    assert ids == {stored.id}
