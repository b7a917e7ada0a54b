"""A provider's deferred loading, which keeps the request prefix stable."""

import asyncio

import pytest
from anthropic.types import ToolReferenceBlockParam
from openai.types.responses import ResponseToolSearchCall, ToolSearchTool
from openai.types.responses.response_input_item import ToolSearchCall
from openai.types.responses.response_tool_search_output_item_param import (
    ResponseToolSearchOutputItemParam,
)

from toolwire import Agent, Hooks, Price
from toolwire.conversation import Call, Opaque
from toolwire.dialects.model_rules import resolve_profile
from toolwire.errors import BadRequestError
from toolwire.models.remote import Model
from toolwire.testing import ScriptedServer, call, faults

TOOLS = [
    ({"name": f"read_{number}", "parameters": {"type": "object"}}, lambda: "ok")
    for number in range(500)
]
RULES = {"defers_tools": True}
DEFERRED_FIELDS = (b"defer_loading", b"tool_reference", b"tool_search", b"namespace", b"tsc_")
each_dialect = pytest.mark.parametrize("dialect", ["messages", "responses"])


def search_tools(dialect, query, number=1):
    if dialect == "messages":
        return call("search_tools", query=query)
    item = ResponseToolSearchCall(
        type="tool_search_call",
        id=f"tsc_{number}",
        call_id=f"search_{number}",
        execution="client",
        status="completed",
        arguments={"query": query},
    )
    return Opaque(item.to_dict())


def list_prefix_tools(request):
    return [each for each in request.body["tools"] if not each.get("defer_loading")]


@pytest.mark.parametrize(
    ("provider", "dialect", "model", "expected"),
    [
        ("anthropic", "messages", "claude-haiku-4-5", True),
        ("anthropic", "messages", "claude-sonnet-5-6", True),
        ("anthropic", "messages", "claude-opus-4-1", False),
        ("anthropic", "chat", "claude-sonnet-5-6", False),
        ("openrouter", "messages", "anthropic/claude-sonnet-5.6", False),
        ("openai", "responses", "gpt-5.4", True),
        ("openai", "responses", "gpt-5.4-nano", False),
        ("openai", "responses", "gpt-5.2", False),
        ("openai", "chat", "gpt-5.4", False),
        ("localhost", "responses", "gpt-5.4", False),
    ],
)
def test_profile_defers_tools_only_where_supported(provider, dialect, model, expected):
    assert resolve_profile(provider, dialect, model).defers_tools is expected


def test_profile_of_preset_model_defers_tools():
    for name in ("anthropic:claude-sonnet-4-5", "openai:gpt-5.4"):
        assert Model(name, api_key="test-key").profile.defers_tools


@each_dialect
@pytest.mark.parametrize("mode", ["blocking", "async", "stream"])
def test_run_activation_keeps_prefix_and_loads_each_tool_once(dialect, mode):
    searches = [search_tools(dialect, q, n) for n, q in enumerate(["42", "42 43", "43", "zebra"])]
    with ScriptedServer(searches[0], call("read_42"), *searches[1:], "Done.") as server:
        agent = Agent(server.model(dialect, rules=RULES), TOOLS, pinned_tools=["read_7"])
        if mode == "stream":
            list(agent.stream("Read."))
        else:
            agent.run("Read.") if mode == "blocking" else asyncio.run(agent.arun("Read."))
    key, marker = {
        "messages": ("messages", b'"tool_reference"'),
        "responses": ("input", b'"defer_loading"'),
    }[dialect]
    last = server.requests[-1]
    assert len(server.requests) == 6
    for request in server.requests:
        assert list_prefix_tools(request) == list_prefix_tools(last)
        assert request.body[key] == last.body[key][: len(request.body[key])]
    assert last.raw.count(marker) == 2
    assert b"Nothing matches" in last.raw


def test_messages_search_result_references_declared_tool():
    with ScriptedServer(search_tools("messages", "42"), "Done.") as server:
        Agent(server.model("messages", rules=RULES), TOOLS).run("Read.")
    first, second = (request.body for request in server.requests)
    assert first["tools"][-1]["defer_loading"]
    *prefix, found = second["tools"]
    assert (prefix, found["name"], found["defer_loading"]) == (first["tools"], "read_42", True)
    reference = ToolReferenceBlockParam(type="tool_reference", tool_name="read_42")
    assert second["messages"][-1]["content"][0]["content"] == [reference]


def test_responses_items_match_sdk_types():
    with ScriptedServer(search_tools("responses", "42"), call("read_42"), "Done.") as server:
        Agent(server.model("responses", rules=RULES), TOOLS).run("Read.")
    body = server.requests[-1].body
    [search] = map(ToolSearchTool.model_validate, body["tools"])
    assert search.execution == "client"
    _, search_call, output, function_call, _ = body["input"]
    assert ToolSearchCall.model_validate(search_call).arguments == {"query": "42"}
    assert search_call["id"] == "tsc_1"
    loaded = ResponseToolSearchOutputItemParam.model_validate(output)
    assert (loaded.call_id, [each.name for each in loaded.tools]) == ("search_1", ["read_42"])
    assert function_call["namespace"] == "read_42"


@each_dialect
def test_resume_sends_same_request(dialect, tmp_path):
    extra = {"id": "fc_1"} if dialect == "responses" else None  # The default ID is random.
    turns = search_tools(dialect, "42"), Call("c1", "read_42", extra=extra), "Done."
    with ScriptedServer(*turns, repeat=True) as server:
        agent = Agent(server.model(dialect, rules=RULES), TOOLS)
        agent.run("Read.")
        agent.run("Read.", journal=tmp_path / "run.jsonl", max_rounds=2)
        agent.run(journal=tmp_path / "run.jsonl")
    assert server.requests[5].body == server.requests[2].body


@each_dialect
@pytest.mark.parametrize("backup_dialect", ["chat", "messages", "responses"])
def test_fallback_without_deferred_loading_gets_plain_tools(dialect, backup_dialect):
    extra = {"namespace": "read_42"} if dialect == "responses" else None
    turns = search_tools(dialect, "42"), Call("c1", "read_42", extra=extra), faults.status(503)
    with ScriptedServer(*turns, "Done.") as server:
        model = server.model(dialect, rules=RULES, max_retries=0)
        result = Agent(model, TOOLS, fallback=[server.model(backup_dialect)]).run("Read.")
    assert result.status == "done"
    last = server.requests[-1]
    assert len(last.body["tools"]) == 2
    assert not any(field in last.raw for field in DEFERRED_FIELDS)


@each_dialect
def test_run_rejected_deferred_loading_retries_with_plain_tools(dialect):
    error = BadRequestError("tool_search and defer_loading are not supported", status=400)
    with ScriptedServer(error, call("search_tools", query="42"), "Done.") as server:
        assert Agent(server.model(dialect, rules=RULES), TOOLS).run("Read.").status == "done"
    assert not any(field in server.requests[-1].raw for field in DEFERRED_FIELDS)


@each_dialect
def test_run_forced_tool_stays_in_prefix(dialect):
    with ScriptedServer(call("read_42"), search_tools(dialect, "42"), "Done.") as server:
        Agent(server.model(dialect, rules=RULES), TOOLS).run("Read.", tool_choice="read_42")
    assert all(list_prefix_tools(request)[-1]["name"] == "read_42" for request in server.requests)


@each_dialect
def test_run_removed_search_result_moves_tool_to_prefix(dialect):
    class RemoveResults(Hooks):
        def before_model_request(self, request, context):
            for message in request.messages:
                for result in message.results:
                    result.content = "[Removed.]"
            return request

    with ScriptedServer(search_tools(dialect, "42"), "Done.") as server:
        Agent(server.model(dialect, rules=RULES), TOOLS, hooks=[RemoveResults()]).run("Read.")
    assert list_prefix_tools(server.requests[-1])[-1]["name"] == "read_42"


@each_dialect
def test_max_cost_ignores_tools_that_are_not_loaded(dialect):
    tools = [(definition | {"description": "x" * 2000}, function) for definition, function in TOOLS]
    with ScriptedServer(search_tools(dialect, "42"), "Done.") as server:
        model = server.model(dialect, rules=RULES, price=Price(input=10, output=10))
        # All the definitions would be bounded at $10.
        assert Agent(model, tools, max_cost=0.2).run("Read.").status == "done"
