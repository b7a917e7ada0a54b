"""A streamed tool loop on both of openai-agents' dialects. Arguments: ADDRESS KEY"""

import asyncio
import sys

import agents
from openai import AsyncOpenAI


@agents.function_tool
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


async def main(base_url, key):
    agents.set_tracing_disabled(True)
    client = AsyncOpenAI(base_url=f"{base_url}/v1", api_key=key, max_retries=0)
    for model_class in (agents.OpenAIChatCompletionsModel, agents.OpenAIResponsesModel):
        for name in ("chat", "messages", "responses"):
            agent = agents.Agent(
                "sums", instructions="Be exact.", model=model_class(name, client), tools=[add]
            )
            run = agents.Runner.run_streamed(agent, "Add them.")
            async for _ in run.stream_events():
                pass
            print(run.final_output)


asyncio.run(main(*sys.argv[1:]))
