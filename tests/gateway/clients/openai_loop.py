"""A hand-written tool loop on the openai SDK, of the kind that gateways' guides show.

Usage: openai_loop.py ADDRESS KEY MODEL
"""

import json
import sys
from datetime import datetime
from zoneinfo import ZoneInfo

import openai

QUESTION = "What time is it in Dhaka and in London? Also, what is 1250.5 + 349.5?"


def get_current_time(timezone):
    """Get the current time in an IANA timezone, e.g. Asia/Dhaka."""
    return {"timezone": timezone, "time": datetime.now(ZoneInfo(timezone)).isoformat()}


def add(a, b):
    """Add two numbers."""
    return {"result": a + b}


def build_tool_definition(function, **types):
    properties = {name: {"type": json_type} for name, json_type in types.items()}
    schema = {"type": "object", "properties": properties, "required": list(types)}
    fields = {"name": function.__name__, "description": function.__doc__, "parameters": schema}
    return {"type": "function", "function": fields}


def execute_call(call):
    try:
        function = {"get_current_time": get_current_time, "add": add}[call.function.name]
        return function(**json.loads(call.function.arguments))
    except Exception as error:
        return {"error": str(error)}


def run_conversation(base_url, key, model):
    """Run the tool loop and return the history, whose last message is the answer."""
    client = openai.OpenAI(base_url=f"{base_url}/v1", api_key=key)
    tools = [
        build_tool_definition(get_current_time, timezone="string"),
        build_tool_definition(add, a="number", b="number"),
    ]
    history = [{"role": "user", "content": QUESTION}]
    while len(history) < 30:
        completion = client.chat.completions.create(
            model=model, messages=history, tools=tools, tool_choice="auto", max_tokens=1024
        )
        message = completion.choices[0].message
        history.append(message.model_dump(exclude_none=True))
        if not message.tool_calls:
            return history
        history += [
            {"role": "tool", "tool_call_id": call.id, "content": json.dumps(execute_call(call))}
            for call in message.tool_calls
        ]
    raise RuntimeError("The model never answered.")


if __name__ == "__main__":
    print(run_conversation(*sys.argv[1:])[-1]["content"])
