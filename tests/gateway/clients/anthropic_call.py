"""One call and its result on the anthropic SDK, reading the answer from the first block.

Usage: anthropic_call.py ADDRESS KEY MODEL
"""

import sys
from functools import partial

import anthropic

NUMBERS = {"a": {"type": "number"}, "b": {"type": "number"}}
ADD = {
    "name": "add",
    "description": "Add two numbers.",
    "input_schema": {"type": "object", "properties": NUMBERS, "required": list(NUMBERS)},
}


def get_answer(base_url, key, model):
    client = anthropic.Anthropic(base_url=base_url, api_key=key)
    create_message = partial(client.messages.create, model=model, max_tokens=1024, tools=[ADD])
    history = [{"role": "user", "content": "What is 1250.5 + 349.5?"}]
    first = create_message(messages=history)
    assert first.stop_reason == "tool_use", first
    tool_use = next(block for block in first.content if block.type == "tool_use")
    result = {
        "type": "tool_result",
        "tool_use_id": tool_use.id,
        "content": str(sum(tool_use.input.values())),
    }
    history.append({"role": "assistant", "content": first.content})
    history.append({"role": "user", "content": [result]})
    return create_message(messages=history).content[0].text


if __name__ == "__main__":
    print(get_answer(*sys.argv[1:]))
