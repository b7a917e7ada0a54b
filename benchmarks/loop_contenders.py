"""Runs one library in its own process: `loop_contenders.py NAME PORT`.

Each input line is a workload and a run count; each output line is the CPU seconds per run.
All settings except the round limit are defaults.
"""

import json
import sys
import time
from functools import cache, partial

from loop_workloads import SCHEMA, create_tool_functions, get_expected_answer

MAX_ROUNDS = 60


def create_toolwire_runner(origin, workload, dialect="chat", is_async=False):
    """Return a function that runs `workload` with Toolwire."""
    from toolwire import Agent, Model
    from toolwire.events import TextDelta

    base_url = origin if dialect == "messages" else f"{origin}/v1"
    model = Model(workload, dialect=dialect, base_url=base_url, api_key="x")
    agent = Agent(model, create_tool_functions(workload), max_rounds=MAX_ROUNDS)

    def run_once():
        if workload == "stream":
            return "".join(
                [event.text for event in agent.stream("Go") if isinstance(event, TextDelta)]
            )
        return agent.run("Go").text

    async def arun_once():
        if workload == "stream":
            return "".join(
                [event.text async for event in agent.astream("Go") if isinstance(event, TextDelta)]
            )
        return (await agent.arun("Go")).text

    return arun_once if is_async else run_once


def create_openai_runner(origin, workload):
    """Return a function that runs `workload` with a manual loop on the OpenAI SDK."""
    from openai import OpenAI

    client = OpenAI(base_url=f"{origin}/v1", api_key="x")
    functions_by_name = {
        function.__name__: function for function in create_tool_functions(workload)
    }
    definition = {"description": "Add two numbers and return the sum.", "parameters": SCHEMA}
    tools = [
        {"type": "function", "function": {"name": name, **definition}} for name in functions_by_name
    ]
    create_completion = partial(client.chat.completions.create, model=workload, tools=tools)

    def run_once():
        messages = [{"role": "user", "content": "Go"}]
        if workload == "stream":
            chunks = create_completion(messages=messages, stream=True)
            return "".join(
                [chunk.choices[0].delta.content or "" for chunk in chunks if chunk.choices]
            )
        while (message := create_completion(messages=messages).choices[0].message).tool_calls:
            messages.append(message.model_dump(exclude_none=True))
            for call in message.tool_calls:
                result = functions_by_name[call.function.name](
                    **json.loads(call.function.arguments)
                )
                messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
        return message.content

    return run_once


def create_anthropic_runner(origin, workload):
    """Return a function that runs `workload` with the Anthropic SDK's tool runner."""
    from anthropic import Anthropic, beta_tool

    create_tool_runner = partial(
        Anthropic(base_url=origin, api_key="x").beta.messages.tool_runner,
        model=workload,
        max_tokens=1024,
        tools=[beta_tool(function) for function in create_tool_functions(workload)],
        thread=False,
    )

    def run_once():
        messages = [{"role": "user", "content": "Go"}]
        if workload == "stream":
            turns = create_tool_runner(messages=messages, stream=True)
            return "".join([text for turn in turns for text in turn.text_stream])
        return create_tool_runner(messages=messages).until_done().content[0].text

    return run_once


def create_pydantic_ai_runner(origin, workload):
    """Return a coroutine function that runs `workload` with Pydantic AI."""
    from pydantic_ai import Agent, UsageLimits
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    model = OpenAIChatModel(workload, provider=OpenAIProvider(base_url=f"{origin}/v1", api_key="x"))
    agent = Agent(model, tools=create_tool_functions(workload))

    async def run_once():
        if workload == "stream":
            async with agent.run_stream("Go") as stream:
                return "".join([text async for text in stream.stream_text(delta=True)])
        return (await agent.run("Go", usage_limits=UsageLimits(request_limit=MAX_ROUNDS))).output

    return run_once


def create_openai_agents_runner(origin, workload):
    """Return a coroutine function that runs `workload` with the OpenAI Agents SDK."""
    from agents import Agent, OpenAIChatCompletionsModel, Runner, function_tool
    from openai import AsyncOpenAI

    model = OpenAIChatCompletionsModel(workload, AsyncOpenAI(base_url=f"{origin}/v1", api_key="x"))
    agent = Agent(
        "agent", model=model, tools=[function_tool(f) for f in create_tool_functions(workload)]
    )

    async def run_once():
        if workload == "stream":
            stream = Runner.run_streamed(agent, "Go")
            async for _ in stream.stream_events():
                pass
            return stream.final_output
        return (await Runner.run(agent, "Go", max_turns=MAX_ROUNDS)).final_output

    return run_once


RUNNER_FACTORIES = {
    "toolwire": create_toolwire_runner,
    "toolwire messages": partial(create_toolwire_runner, dialect="messages"),
    "toolwire responses": partial(create_toolwire_runner, dialect="responses"),
    "toolwire async": partial(create_toolwire_runner, is_async=True),
    "openai loop": create_openai_runner,
    "anthropic runner": create_anthropic_runner,
    "pydantic-ai": create_pydantic_ai_runner,
    "openai-agents": create_openai_agents_runner,
}


@cache
def get_event_loop():
    """Return the shared event loop. asyncio is imported lazily to keep it out of sync timings."""
    import asyncio

    return asyncio.new_event_loop()


def main(name, port):
    """Run each workload read from stdin and print its CPU time."""
    get_runner = cache(partial(RUNNER_FACTORIES[name], f"http://127.0.0.1:{port}"))
    for workload, run_count in map(str.split, sys.stdin):
        run_once = get_runner(workload)

        async def run_repeatedly(run_once=run_once, run_count=run_count):
            return [await run_once() for _ in range(int(run_count))]

        start_time = time.process_time()
        if name in ("toolwire async", "pydantic-ai", "openai-agents"):
            answers = get_event_loop().run_until_complete(run_repeatedly())
        else:
            answers = [run_once() for _ in range(int(run_count))]
        cpu_seconds = time.process_time() - start_time
        assert set(answers) == {get_expected_answer(workload)}
        print(cpu_seconds / int(run_count), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
