"""How the loop handles a reply, and how the next request encodes it."""

import pytest
from dialects.wire import (
    create_block_events,
    create_chunk,
    create_fragment,
    create_messages_stream,
    create_stop_events,
    encode_sse,
)

from toolwire import Agent, Tool, errors
from toolwire.cli import main
from toolwire.testing import ScriptedServer, call, faults
from toolwire.tools import web_search


def pay(amount: int) -> str:
    """Pay an amount."""
    return "paid"


CALL = [create_fragment('{"amount":1}', "pay", id="a", index=0), create_chunk("tool_calls")]


def get_resent_message(dialect, turn):
    with ScriptedServer(turn, "Done.") as server:
        assert Agent(server.model(dialect), [pay]).run("Pay.").text == "Done."
    return server.requests[1].body["messages"][1]


def build_thinking_block(text, signature=""):
    return {"type": "thinking", "thinking": text, "signature": signature}


@pytest.mark.parametrize("last", ["", "Let me"])
def test_streamed_thinking_blocks_are_resent_complete(last):
    redacted = {"type": "redacted_thinking", "data": "R"}
    fragments = [
        build_thinking_block("Let "),
        build_thinking_block("me"),
        build_thinking_block(last, "S1"),
        redacted,
        build_thinking_block("go", "S2"),
    ]
    stream = encode_sse(
        *(create_chunk(thinking_blocks=[thinking_fragment]) for thinking_fragment in fragments),
        *CALL,
    )
    blocks = get_resent_message("chat", faults.raw_sse(stream))["thinking_blocks"]
    assert blocks == [
        build_thinking_block("Let me", "S1"),
        redacted,
        build_thinking_block("go", "S2"),
    ]


def test_late_signature_is_attached_to_its_reasoning():
    detail = {"type": "reasoning.text", "index": 0}
    early, late = (
        create_chunk(reasoning_details=[detail | x]) for x in ({"text": "Hm"}, {"signature": "S"})
    )
    turn = get_resent_message(
        "chat", faults.raw_sse(encode_sse(early, create_chunk(content="Ok"), late, *CALL))
    )
    assert turn["reasoning_details"] == [detail | {"text": "Hm", "signature": "S"}]

    signed = create_block_events(0, {}, {"type": "signature_delta", "signature": "S"})[1]
    tool_use = {"type": "tool_use", "id": "a", "name": "pay", "input": {"amount": 1}}
    stream = create_messages_stream(
        *create_block_events(0, build_thinking_block("Hm")),
        *create_block_events(1, tool_use),
        signed,
        *create_stop_events("tool_use"),
    )
    assert get_resent_message("messages", faults.raw_sse(stream))["content"] == [
        build_thinking_block("Hm", "S"),
        tool_use,
    ]


def test_unsigned_truncated_thinking_is_not_resent():
    truncated_reply = faults.raw(
        {"content": [build_thinking_block("Hm")], "stop_reason": "max_tokens"}
    )
    with ScriptedServer(truncated_reply, "Done.") as server:
        agent = Agent(server.model("messages"))
        assert agent.run("Go on.", history=agent.run("Hi").messages).text == "Done."


@pytest.mark.parametrize(
    ("next_model", "is_kept"),
    [("google/gemini-3-flash", True), ("anthropic/claude-sonnet-4.5", False)],
)
def test_signature_is_resent_only_to_same_model_family(next_model, is_kept):
    message = {
        "content": "Hi",
        "reasoning_details": [{"type": "reasoning.encrypted", "data": "S1G"}],
    }
    with ScriptedServer(faults.raw({"choices": [{"message": message}]}), "Done.") as server:
        history = Agent(server.model("chat", "google/gemini-3-pro")).run("Hi").messages
        Agent(server.model("chat", next_model)).run("And?", history=history)
    assert (b"S1G" in server.requests[1].raw) == is_kept


def build_output_message(text, phase):
    content = [{"type": "output_text", "text": text}]
    return {"type": "message", "id": f"msg_{phase}", "phase": phase, "content": content}


def test_commentary_is_excluded_from_answer(run_agent):
    commentary, answer = (
        build_output_message("I will look.", "commentary"),
        build_output_message("It is 42.", "final_answer"),
    )
    turns = faults.raw({"output": [commentary]}), faults.raw({"output": [commentary, answer]})
    with ScriptedServer(*turns) as server:
        assert run_agent(Agent(server.model("responses")), "Total?").text == "It is 42."
    assert server.requests[1].body["input"][-1]["phase"] == "commentary"


def test_stored_reasoning_and_dependent_ids_are_omitted():
    stored = {"type": "reasoning", "id": "rs_1", "summary": []}
    history = [
        {"role": "user", "content": "Hi"},
        stored,
        build_output_message("Hello", "x") | {"role": "assistant"},
    ]
    with ScriptedServer("Done.") as server:
        Agent(server.model("responses")).run("And?", history=history)
    assert server.requests[0].body["input"][1:-1] == [{"role": "assistant", "content": "Hello"}]


def test_tool_calls_finish_without_calls_is_retried(run_agent):
    reply_without_calls = faults.raw(
        {"choices": [{"message": {"tool_calls": []}, "finish_reason": "tool_calls"}]}
    )
    with ScriptedServer(reply_without_calls, call("pay", amount=1), "Done.") as server:
        assert run_agent(Agent(server.model("chat"), [pay]), "Pay.").calls[0].value == "paid"


def test_object_schema_without_properties_gets_empty_properties():
    parameterless_tool = Tool.from_definition(
        {"name": "regions", "inputSchema": {"type": "object"}}, lambda: ""
    )
    with ScriptedServer("Hi") as server:
        Agent(server.model("responses"), [parameterless_tool]).run("Hi")
    assert server.requests[0].body["tools"][0]["parameters"]["properties"] == {}


@pytest.mark.parametrize(
    ("status", "code", "error_message", "error_type"),
    [
        (200, "bio_policy", "Blocked", errors.BadRequestError),
        (200, "image_too_large", "Too large", errors.BadRequestError),
        (429, "1113", "Insufficient balance or no resource package", errors.BillingError),
        (400, "400", "It exceeds the maximum allowed input length", errors.ContextLengthError),
    ],
)
def test_permanent_error_is_not_retried(status, code, error_message, error_type):
    failed = faults.raw(
        {"status": "failed", "error": {"code": code, "message": error_message}}, status=status
    )
    with ScriptedServer(failed) as server, pytest.raises(error_type):
        Agent(server.model("responses")).run("Hi")


def test_ollama_call_parse_error_is_returned_to_model():
    with ScriptedServer(faults.status(500, "error parsing tool call: raw='{'"), "Hi") as server:
        assert "was rejected" in Agent(server.model("chat"), [pay]).run("Hi").messages[1].text


def test_cache_control_rejection_retries_without_caching():
    rejection = faults.status(400, "cache_control: Extra inputs are not permitted")
    with ScriptedServer(rejection, "Hi") as server:
        assert Agent(server.model("messages", "claude-sonnet-4-5"), [pay]).run("Hi").text == "Hi"
    assert ["cache_control" in request.body for request in server.requests] == [True, False]


def test_failed_search_is_printed_to_stderr(capsys):
    search = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}}
    failure = {"type": "web_search_tool_result", "content": {"error_code": "unavailable"}}
    turn = faults.raw({"content": [search, failure, {"type": "text", "text": "About 110."}]})
    with ScriptedServer(turn) as server:
        address = ["--base-url", server.base_url("messages"), "--dialect", "messages"]
        assert main(["run", "The rate?", "-m", "any", "-t", "web_search", *address]) == 0
    assert "failed: unavailable" in capsys.readouterr().err


def test_fallback_without_web_search_is_rejected_before_any_request():
    with ScriptedServer() as server, pytest.raises(errors.UnsupportedError, match="no web_search"):
        Agent(server.model("messages"), [web_search()], fallback=[server.model("chat")]).run("Hi")
