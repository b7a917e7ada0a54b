"""A streamed tool loop on each of pydantic-ai's three dialects. Arguments: ADDRESS KEY"""

import asyncio
import sys

from pydantic_ai import Agent
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


async def consume_events(context, events):
    async for _ in events:
        pass


async def main(base_url, key):
    openai = OpenAIProvider(base_url=f"{base_url}/v1", api_key=key)
    anthropic = AnthropicProvider(base_url=base_url, api_key=key)
    model_providers = {
        OpenAIChatModel: openai,
        AnthropicModel: anthropic,
        OpenAIResponsesModel: openai,
    }
    for model_class, provider in model_providers.items():
        for name in ("chat", "messages", "responses"):
            agent = Agent(
                model_class(name, provider=provider), tools=[add], instructions="Be exact."
            )
            print((await agent.run("Add them.", event_stream_handler=consume_events)).output)


asyncio.run(main(*sys.argv[1:]))
