"""Tool search in a run, over real sockets in each dialect."""

import json

import pytest

from toolwire import Agent, tool
from toolwire.errors import UsageError
from toolwire.testing import ScriptedServer, call, faults

pytestmark = pytest.mark.parametrize("dialect", ["chat", "messages", "responses"])


def create_tools(count):
    schema = {"type": "object", "properties": {"record_id": {"type": "string"}}}
    return [
        (
            {"name": f"read_{number}", "description": "Read one record.", "parameters": schema},
            lambda record_id="", number=number: f"record {number}",
        )
        for number in range(count)
    ]


def search_tools(query):
    return call("search_tools", query=query)


def list_offered_names(server):
    return [
        [each.get("function", each)["name"] for each in request.body["tools"]]
        for request in server.requests
    ]


@pytest.mark.parametrize("count", [150, 500])
def test_run_many_tools_offers_only_pinned_and_found(dialect, count):
    with ScriptedServer(search_tools("42"), call("read_42"), "Done.") as server:
        agent = Agent(server.model(dialect), create_tools(count), pinned_tools=["read_7"])
        assert agent.run("Read.").status == "done"
    initial = ["read_7", "search_tools"]
    assert list_offered_names(server) == [initial, [*initial, "read_42"], [*initial, "read_42"]]
    assert b"record 42" in server.requests[-1].raw


@pytest.mark.parametrize(
    ("count", "options", "expected_count"),
    [(64, {}, 64), (65, {}, 1), (100, {"max_tools": 100}, 100), (129, {"max_tools": 999}, 1)],
)
def test_run_above_threshold_uses_search(dialect, count, options, expected_count):
    with ScriptedServer("Done.") as server:
        Agent(server.model(dialect), create_tools(count), **options).run("Read.")
    assert len(list_offered_names(server)[0]) == expected_count


def test_run_many_searches_evicts_least_recently_used(dialect):
    first, second = ([search_tools(str(n)) for n in range(s, s + 100)] for s in (0, 100))
    turns = first, call("read_0"), second, call("read_150"), call("read_1"), "Done."
    with ScriptedServer(*turns) as server:
        Agent(server.model(dialect), create_tools(500)).run("Read.")
    offered = list_offered_names(server)
    assert max(map(len, offered)) == 128
    assert "read_0" in offered[3] and "read_1" not in offered[3]
    assert offered[4] == offered[3]
    assert "read_1" in offered[5]


def test_run_three_calls_sends_85_percent_fewer_definition_bytes(dialect):
    tools = create_tools(500)
    turns = [turn for n in (7, 8, 9) for turn in (search_tools(f"record {n}"), call(f"read_{n}"))]
    with ScriptedServer(*turns, "Done.") as server:
        Agent(server.model(dialect), tools).run("Read.")
    size = sum(len(json.dumps(request.body["tools"])) for request in server.requests)
    assert size < 0.15 * 4 * len(json.dumps([definition for definition, _ in tools]))


def test_run_forced_tool_is_offered_without_search(dialect):
    with ScriptedServer(call("read_42"), "Done.") as server:
        Agent(server.model(dialect), create_tools(150)).run("Read.", tool_choice="read_42")
    assert list_offered_names(server)[0] == ["search_tools", "read_42"]
    assert "read_42" in str(server.requests[0].body["tool_choice"])


def test_resume_found_tool_still_needs_approval(dialect, tmp_path):
    payments = []

    @tool(approve=True)
    def pay_invoice():
        payments.append(1)

    journal = tmp_path / "run.jsonl"
    with ScriptedServer(search_tools("pay 42"), call("pay_invoice"), "Done.") as server:
        tools = [*create_tools(150), pay_invoice]
        [pending] = Agent(server.model(dialect), tools).run("Pay.", journal=journal).pending
        assert payments == []
        Agent(server.model(dialect), tools).run(journal=journal, decisions={pending.id: True})
    assert payments == [1]
    assert server.requests[2].body["tools"] == server.requests[1].body["tools"]
    assert set(list_offered_names(server)[2]) == {"search_tools", "pay_invoice", "read_42"}


@pytest.mark.parametrize("uses_session", [False, True])
def test_next_run_keeps_found_tools_only_in_same_conversation(dialect, uses_session, tmp_path):
    with ScriptedServer(search_tools("42"), "Found.", "Again.", "New.") as server:
        agent = Agent(server.model(dialect), create_tools(150))
        session = {"store": f"sqlite:///{tmp_path}/runs.db", "session_id": "a"}
        first = agent.run("Find.", **session if uses_session else {})
        agent.run("Again.", **session if uses_session else {"history": first.messages})
        agent.run("New.")
    assert list_offered_names(server)[2:] == [["search_tools", "read_42"], ["search_tools"]]


def test_fallback_keeps_found_tools(dialect):
    with (
        ScriptedServer(search_tools("42"), faults.status(503)) as primary,
        ScriptedServer(call("read_42"), "Done.") as backup,
    ):
        model = primary.model(dialect, max_retries=0)
        agent = Agent(model, create_tools(150), fallback=[backup.model()])
        assert agent.run("Read.").status == "done"
    assert list_offered_names(backup)[0] == ["search_tools", "read_42"]


def test_run_parallel_searches_embed_tools_once(dialect):
    batch_sizes = []

    def embed(texts):
        batch_sizes.append(len(texts))
        return [[float("read 42:" in text or "answer" in text)] for text in texts]

    with ScriptedServer([search_tools("answer"), search_tools("answers")], "Done.") as server:
        Agent(server.model(dialect), create_tools(150), embed=embed).run("Read.")
    assert batch_sizes == [150, 1, 1]
    assert list_offered_names(server)[1] == ["search_tools", "read_42"]


def test_run_small_result_limit_still_activates_tools(dialect):
    with ScriptedServer(search_tools("record"), "Done.") as server:
        Agent(server.model(dialect), create_tools(150), max_result_chars=65).run("Read.")
    assert list_offered_names(server)[1] == ["search_tools", "read_0", "read_1"]


def test_agent_too_many_pinned_tools_raises(dialect):
    names = [f"read_{number}" for number in range(117)]
    with ScriptedServer() as server, pytest.raises(UsageError, match="At most 116"):
        Agent(server.model(dialect), create_tools(150), pinned_tools=names).run("Read.")
