"""Namespaces, custom tools, additional tools and optional web search on each upstream."""

import json

import pytest
from dialects import wire
from gateway.helpers import SCHEMA, get_error, parametrize_stream, parametrize_target

from toolwire.conversation import Call, NamedTool, Reasoning
from toolwire.dialects.server.custom_input import InputStreamDecoder, unwrap_input
from toolwire.testing import call

pytestmark = pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")
parametrize_translated = pytest.mark.parametrize("target", ["chat", "messages"])

TEXT = '*** 100%\n"মোট" \\ 😀\t'
GRAMMAR = {"syntax": "lark", "definition": "start: /.+/s"}
PATCH = {"type": "custom", "name": "patch", "format": {"type": "grammar", **GRAMMAR}}
SEARCH = {"type": "web_search", "external_web_access": False}
USER = {"role": "user", "content": "Hi"}
SIGNATURE = {"extra_content": {"google": {"thought_signature": "c2ln"}}}


def define_function(name):
    return {"type": "function", "name": name, "parameters": SCHEMA}


def define_namespace(name, *tools):
    return {"type": "namespace", "name": name, "description": "My notes.", "tools": list(tools)}


def define_additional_tools(*tools):
    return {"type": "additional_tools", "role": "developer", "tools": list(tools)}


NOTES = define_namespace("notes", define_function("lookup"), PATCH)


def create_response(gateway, stream, **fields):
    responses = gateway.create_openai_client().responses
    if not stream:
        return responses.create(store=False, **fields)
    with responses.stream(store=False, **fields) as events:
        return events.get_final_response()


@parametrize_translated
@parametrize_stream
@pytest.mark.parametrize("is_additional", [False, True])
def test_extended_calls_round_trip_with_reasoning(start_gateway, target, stream, is_additional):
    state = {"chat": {"fields": ["reasoning_content"]}, "messages": {"signature": "c2ln"}}[target]
    calls = [
        Call(
            "a", "notes__patch", json.dumps({"input": TEXT}), SIGNATURE if target == "chat" else {}
        ),
        Call("b", "notes__lookup", '{"a":1}'),
    ]

    def check_history(request):
        *_, assistant, results, reminder = request.messages
        assert assistant.parts[0].text == "Hm."
        assert [(x.name, json.loads(x.arguments), x.extra or None) for x in assistant.calls] == [
            (x.name, json.loads(x.arguments), x.extra or None) for x in calls
        ]
        assert [(x.call_id, x.text) for x in results.results] == [("a", "ok"), ("b", "3")]
        assert reminder.text == "Hi"
        assert "My notes." in request.tools[0].description
        assert GRAMMAR["definition"] in request.tools[1].description
        return "Done."

    gateway = start_gateway([Reasoning("Hm.", state), *calls], check_history)
    history = [define_additional_tools(NOTES), USER] if is_additional else [USER]
    fields = {"model": target, "tools": [] if is_additional else [NOTES]}
    output = create_response(gateway, stream, input=history, **fields).output
    custom, function = [item for item in output if item.type != "reasoning"]
    assert (custom.type, custom.namespace, custom.name) == ("custom_tool_call", "notes", "patch")
    assert (custom.input, function.namespace, function.name) == (TEXT, "notes", "lookup")
    content = [{"type": "input_text", "text": "ok"}]
    history += [
        *output,
        USER,
        {"type": "custom_tool_call_output", "call_id": "a", "output": content},
        {"type": "function_call_output", "call_id": "b", "output": "3"},
    ]
    assert create_response(gateway, stream, input=history, **fields).output_text == "Done."


@parametrize_translated
def test_custom_call_streams_input_deltas(start_gateway, target):
    gateway = start_gateway(call("patch", input=TEXT))
    response = gateway.send_prompt("responses", target, tools=[PATCH], stream=True)
    frames = wire.split_frames(response.content)
    wire.check_order("responses", frames)
    events = [x for x in frames if x["type"].startswith("response.custom_tool_call_input")]
    assert "".join(x["delta"] for x in events[:-1]) == events[-1]["input"] == TEXT
    assert "function_call" not in response.text
    assert "grammar" in response.headers["x-toolwire-losses"]


@pytest.mark.parametrize("ensure_ascii", [False, True])
def test_input_decoder_handles_every_fragment_boundary(ensure_ascii):
    decoder = InputStreamDecoder()
    arguments = json.dumps({"input": TEXT, "other": "x"}, ensure_ascii=ensure_ascii)
    fragments = [decoder.decode_fragment(character) for character in arguments]
    assert list(filter(None, fragments)) == list(TEXT)
    assert decoder.get_remainder(TEXT) == ""


@pytest.mark.parametrize("arguments", ['{"input":"rm -r build/ca', "raw text", '{"input":5}'])
def test_unwrap_input_returns_invalid_arguments_unchanged(arguments):
    assert unwrap_input(arguments) == arguments


@parametrize_translated
def test_colliding_and_long_names_stay_distinct(start_gateway, target):
    names = [
        ("a", "b__c"),
        ("a__b", "c"),
        (None, "a__b__c"),
        ("n" * 64, "first"),
        ("n" * 64, "second"),
        ("a.b", "c"),
        ("a_b", "c"),
    ]
    tools = [
        define_namespace(namespace, define_function(name)) if namespace else define_function(name)
        for namespace, name in names
    ]
    gateway = start_gateway(lambda request: [call(tool.name) for tool in request.tools])
    output = gateway.send_prompt("responses", target, tools=tools).json()["output"]
    assert [(item.get("namespace"), item["name"]) for item in output] == names


@parametrize_translated
@pytest.mark.parametrize(
    ("choice", "expected_choice", "tool_count"),
    [
        ({"type": "custom", "name": "patch"}, NamedTool("patch"), 3),
        ({"type": "custom", "name": "patch", "namespace": "notes"}, NamedTool("notes__patch"), 3),
        ({"type": "function", "name": "lookup"}, NamedTool("notes__lookup"), 3),
        (
            {"type": "function", "name": "lookup", "namespace": "notes"},
            NamedTool("notes__lookup"),
            3,
        ),
        ({"type": "namespace", "name": "notes"}, "required", 2),
        (
            {
                "type": "allowed_tools",
                "mode": "auto",
                "tools": [{"type": "custom", "name": "patch"}],
            },
            "auto",
            1,
        ),
    ],
)
def test_tool_choice_is_flattened(start_gateway, target, choice, expected_choice, tool_count):
    requests = []
    gateway = start_gateway(lambda request: requests.append(request) or "Hi")
    response = gateway.send_prompt("responses", target, tools=[NOTES, PATCH], tool_choice=choice)
    assert response.status_code == 200, response.text
    assert (requests[0].tool_choice, len(requests[0].tools)) == (expected_choice, tool_count)
    is_reported_ignored = "tool_choice" in response.headers["x-toolwire-losses"]
    assert is_reported_ignored == (expected_choice != "auto")


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"tools": [PATCH, define_function("patch")]}, "same name"),
        ({"tools": [{"type": "custom"}]}, '"name" is missing'),
        ({"tools": [define_namespace("a", NOTES)]}, "function and custom"),
        ({"tools": [NOTES | {"tools": "x"}]}, '"tools" must be a list'),
        ({"tools": [PATCH], "tool_choice": {"type": "custom", "name": "x"}}, "not among"),
        ({"tools": [SEARCH], "tool_choice": {"type": "web_search"}}, "web_search"),
        ({"input": [USER, {"type": "custom_tool_call", "call_id": "a", "name": "x"}]}, '"input"'),
        ({"input": [define_additional_tools(5), USER]}, "list of objects"),
    ],
)
def test_invalid_extended_tool_returns_400(start_gateway, fields, expected):
    status, message = get_error(start_gateway().send_prompt("responses", "chat", **fields))
    assert status == 400
    assert expected in message


@pytest.mark.parametrize("target", ["messages", "responses"])
@parametrize_stream
def test_chat_custom_tool_round_trips(start_gateway, target, stream):
    gateway = start_gateway(
        call("patch", input=TEXT),
        lambda request: json.loads(request.messages[1].calls[0].arguments)["input"],
    )
    custom = {"name": "patch", "format": {"type": "grammar", "grammar": GRAMMAR}}
    tools = [{"type": "custom", "custom": custom}]
    choice = {"type": "custom", "custom": {"name": "patch"}}
    response = gateway.send_prompt("chat", target, tools=tools, tool_choice=choice, stream=stream)
    if stream:
        deltas = [x["choices"][0]["delta"] for x in wire.split_frames(response.content)]
        first, last = [entry for delta in deltas for entry in delta.get("tool_calls", ())]
        tool_call = first | {"custom": first["custom"] | last["custom"]}
    else:
        (tool_call,) = response.json()["choices"][0]["message"]["tool_calls"]
    assert (tool_call["type"], tool_call["custom"]) == ("custom", {"name": "patch", "input": TEXT})
    history = [
        USER,
        {"role": "assistant", "tool_calls": [tool_call]},
        {"role": "tool", "tool_call_id": tool_call["id"], "content": "ok"},
    ]
    response = gateway.send_prompt("chat", target, tools=tools, messages=history)
    assert response.json()["choices"][0]["message"]["content"] == TEXT


def test_responses_upstream_receives_extended_tools_unchanged(start_gateway):
    gateway = start_gateway("Hi")
    fields = {
        "input": [define_additional_tools(NOTES), USER],
        "tool_choice": "required",
        "parallel_tool_calls": False,
    }
    assert gateway.send_prompt("responses", "responses", **fields).status_code == 200
    assert fields.items() <= gateway.upstream_requests[0].body.items()


def test_translated_custom_call_is_replayed_to_responses_upstream(start_gateway):
    reasoning = Reasoning("Hm.", {"signature": "c2ln"})
    gateway = start_gateway([reasoning, call("notes__patch", input=TEXT)], "Done.")
    output = gateway.send_prompt("responses", "messages", tools=[NOTES]).json()["output"]
    result = {"type": "custom_tool_call_output", "call_id": output[-1]["call_id"], "output": "ok"}
    gateway.send_prompt("responses", "responses", tools=[NOTES], input=[USER, *output, result])
    assert gateway.upstream_requests[1].body["input"] == [USER, output[-1], result]


@parametrize_target
def test_default_codex_tools_fit_small_cap_without_search_price(start_gateway, target):
    gateway = start_gateway("Hi", key="monthly_cap = 0.05")
    response = gateway.send_prompt("responses", target, tools=[NOTES, PATCH, SEARCH])
    assert response.status_code == 200, response.text
    assert "web_search" in response.headers["x-toolwire-losses"]
    assert b"web_search" not in gateway.upstream_requests[0].raw


def test_hosted_additional_tool_counts_toward_cap(start_gateway):
    gateway = start_gateway(key="monthly_cap = 0.05")
    history = [define_additional_tools({"type": "code_interpreter"}), USER]
    assert gateway.send_prompt("responses", "responses", input=history).status_code == 429


@pytest.mark.parametrize(
    ("target", "tool", "is_sent"),
    [
        ("chat", {"type": "web_search"}, False),
        ("messages", SEARCH, False),
        ("messages", {"type": "web_search"}, True),
        ("responses", SEARCH, True),
    ],
)
def test_web_search_is_dropped_only_if_unsupported(start_gateway, target, tool, is_sent):
    gateway = start_gateway("Hi")
    response = gateway.send_prompt("responses", target, tools=[tool])
    assert (b"web_search" in gateway.upstream_requests[0].raw) == is_sent
    assert ("web_search" in response.headers.get("x-toolwire-losses", "")) != is_sent
