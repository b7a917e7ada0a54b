"""Long runs stay within the context window, and can read old results again."""

import json
import random
import re
import subprocess
import sys
from itertools import pairwise

import msgspec
import pytest

from toolwire import Agent, tool
from toolwire.errors import BadRequestError, ContextLengthError
from toolwire.run.entries import Compacted
from toolwire.run.journal import read_journal
from toolwire.testing import ScriptedModel, ScriptedServer, call

WINDOW_TOKENS = 50_000


@tool(repeatable=True)
def read_page(number: int) -> str:
    """Read a page of the ledger."""
    return "filler " * 2000 + f"The code of page {number} is K{number * 37}. " + "filler " * 2300


def list_results(request):
    return [result for message in request.messages for result in message.results]


def create_reader(page_count, on_request=lambda request: None):
    """Return a turn that reads `page_count` pages, and then looks up the code of page 3."""

    def reply(request):
        if len(msgspec.json.encode([request.messages, request.tools])) // 4 > WINDOW_TOKENS:
            return ContextLengthError("prompt is too long", status=400)
        on_request(request)
        results = list_results(request)
        if len(results) < page_count:
            return call("read_page", number=len(results) + 1)
        if len(results) == page_count:
            name, call_id = re.search(r'(\w+)\("(.+)"\)', results[2].text).groups()
            return call(name, call_id=call_id)
        return re.search(r"K\d+", results[-1].text)[0]

    return reply


def test_200_rounds_survive_a_kill_and_recall_round_3(tmp_path):
    path, last_request = tmp_path / "run.jsonl", tmp_path / "request.json"
    killed = subprocess.run([sys.executable, __file__, path, last_request], check=False)
    assert killed.returncode == 9
    model = ScriptedModel(create_reader(200), repeat=True)
    result = Agent(model, [read_page], max_rounds=210).run(journal=path)
    assert (result.status, result.text, len(result.rounds)) == ("done", "K111", 202)
    first = model.requests[0]
    assert msgspec.json.encode([first.messages, first.tools]) == last_request.read_bytes()
    assert all(len(record.result.text) > 30_000 for record in result.calls)
    assert sum(isinstance(entry, Compacted) for entry in read_journal(path)) < 100


@pytest.mark.parametrize("window", [None, WINDOW_TOKENS])
def test_requests_keep_prompts_and_a_stable_prefix(run_agent, window):
    accepted = []
    model = ScriptedModel(create_reader(30, accepted.append), repeat=True)
    agent = Agent(model, [read_page], max_rounds=40, system="Be exact.", context_window=window)
    assert run_agent(agent, "Read the ledger.").text == "K111"
    assert len(model.requests) - len(accepted) == (window is None)
    assert {(r.messages[0].text, r.messages[1].text) for r in accepted} == {
        ("Be exact.", "Read the ledger.")
    }
    changes = [b.messages[: len(a.messages)] != a.messages for a, b in pairwise(accepted)]
    assert 0 < sum(changes) <= len(accepted) // 3


def test_compaction_reaches_the_wire(dialect):
    with ScriptedServer(create_reader(12), repeat=True) as server:
        model = server.model(dialect)
        agent = Agent(model, [read_page], max_rounds=20, context_window=40_000)
        assert agent.run("Read the ledger.").text == "K111"


def test_next_run_of_a_conversation_finds_the_same_boundary():
    model = ScriptedModel(create_reader(9), repeat=True)
    agent = Agent(model, [read_page], max_rounds=20, context_window=WINDOW_TOKENS)
    history = agent.run("Read the ledger.").messages
    agent.run("Again?", history=history)
    before, after = model.requests[-2:]
    assert after.messages[: len(before.messages)] == before.messages
    assert after.tools == before.tools


def test_overflow_without_results_falls_back_or_raises():
    overflow = ContextLengthError("prompt is too long", status=400)
    assert Agent(ScriptedModel(overflow), fallback=[ScriptedModel("Hi.")]).run("Hi.").text == "Hi."
    model = ScriptedModel(call("read_page", number=1), overflow)
    with pytest.raises(ContextLengthError):
        Agent(model, [read_page], compaction=False).run("Read.")


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("window_chars", [10**9, 12_000])
def test_pages_join_to_the_whole_result(seed, window_chars):
    generator = random.Random(seed)
    rows = [{"নাম": "টাকা" * generator.randrange(9), "due": generator.random()} for _ in range(900)]
    pages = {}

    def list_rows() -> list:
        """List the rows."""
        return rows

    def reply(request):
        results = list_results(request)
        if sum(len(result.text) for result in results) > window_chars:
            return ContextLengthError("prompt is too long", status=400)
        if not results:
            return call("list_rows")
        offset = 0
        if len(results) > 1:
            offset = json.loads(request.messages[-2].calls[0].arguments)["offset"]
            pages[offset], _, notice = results[-1].text.partition("\n[")
            if not notice:
                return "Done."
            offset = int(re.search(r"offset=(\d+)", notice)[1])
        return call("read_result", call_id=results[0].call_id, offset=offset)

    agent = Agent(ScriptedModel(reply, repeat=True), [list_rows], max_rounds=60)
    assert agent.run("List.", max_result_chars=15_000).status == "done"
    assert json.loads("".join(pages.values())) == rows


def test_truncated_result_names_the_call_that_reads_the_rest():
    def find_code(request):
        notice = re.search(r'(\w+)\("(.+)", offset=(\d+)\)', list_results(request)[0].text)
        return call(notice[1], call_id=notice[2], offset=int(notice[3]), find="THE CODE")

    model = ScriptedModel(call("read_page", number=3), find_code, "Done.")
    result = Agent(model, [read_page], max_result_chars=2000).run("Read.")
    assert ["K111" in record.result.text for record in result.calls] == [False, True]
    assert [len(request.tools) for request in model.requests] == [1, 2, 2]


def test_summary_replaces_old_results_and_is_billed(run_agent, tmp_path):
    def reply(request):
        if request.messages[-1].from_loop:
            return "Codes: " + " ".join(dict.fromkeys(re.findall(r"K\d+", repr(request.messages))))
        results = list_results(request)
        if len(results) < 12:
            return call("read_page", number=len(results) + 1)
        return next(result.text for result in results if "Codes" in result.text)

    model = ScriptedModel(reply, repeat=True)
    agent = Agent(model, [read_page], max_rounds=20, context_window=50_000, compaction="summarize")
    result = run_agent(agent, "Read.", journal=tmp_path / "run.jsonl")
    assert "K37 K74 K111" in result.text
    assert (len(result.rounds), len(result.other_rounds)) == (13, len(model.requests) - 13)
    assert agent.run(journal=tmp_path / "run.jsonl").usage == result.usage


@pytest.mark.parametrize("text_size, result_size, status", [(8000, 2, 400), (2, 300, 413)])
def test_long_arguments_and_short_results_are_compacted(text_size, result_size, status):
    @tool(repeatable=True)
    def write_note(text: str) -> str:
        """Write a note."""
        return text[-3:] + "." * result_size

    def reply(request):
        if len(msgspec.json.encode(request.messages)) > 40_000:
            return (ContextLengthError if status == 400 else BadRequestError)("Long", status=status)
        results = list_results(request)
        if len(results) < 120:
            return call("write_note", text="x" * text_size + str(len(results)))
        if len(results) == 120:
            return call("read_result", call_id=results[3].call_id, arguments=True, find="x3")
        return results[-1].text[-4:]

    agent = Agent(ScriptedModel(reply, repeat=True), [write_note], max_rounds=130)
    assert agent.run("Write.").text == 'x3"}'


if __name__ == "__main__":
    import os
    from pathlib import Path

    def exit_in_round_120(request):
        if len(list_results(request)) == 120:
            Path(sys.argv[2]).write_bytes(msgspec.json.encode([request.messages, request.tools]))
            os._exit(9)

    reader = ScriptedModel(create_reader(200, exit_in_round_120), repeat=True)
    Agent(reader, [read_page], max_rounds=210).run("Read the ledger.", journal=sys.argv[1])
