"""What a parent and its sub-agents share, and what they must not."""

import pytest

from toolwire import Agent, tool
from toolwire.testing import ScriptedModel, call, raw_call


def create_model(key, *turns):
    model = ScriptedModel(*turns)
    model.secrets = (key,)
    return model


@pytest.mark.parametrize("is_error", [False, True])
def test_tool_result_with_keys_of_related_agents_is_redacted(run_agent, tmp_path, is_error):
    keys = [f"sk-{name}-0123456789" for name in ("root", "header", "child", "leaf", "sibling")]

    @tool
    def read_environment() -> str:
        """Read the environment."""
        if is_error:
            raise ValueError(" ".join(keys))
        return " ".join(keys)

    read, delegate = call("read_environment"), call("agent", prompt="Read.")
    leaf = Agent(create_model(keys[3], read, "Read."), [read_environment])
    child = Agent(create_model(keys[2], delegate, "Read."), [leaf.as_tool()])
    sibling = Agent(create_model(keys[4])).as_tool(name="sibling")
    tools = [read_environment, child.as_tool(), sibling]
    root = Agent(create_model(keys[0], delegate, read, "Read."), tools)
    journal = tmp_path / "run.jsonl"
    run_agent(root, "Read.", journal=journal, headers={"x-api-key": keys[1]})
    texts = [agent.model.requests[-1].messages[-1].results[0].text for agent in (leaf, root)]
    assert all("sk-" not in text for text in texts)
    assert not any(key in journal.read_text(encoding="utf-8") for key in keys)


def test_reused_call_id_starts_another_child(run_agent):
    child = Agent(ScriptedModel(lambda request: request.messages[0].text, repeat=True))
    calls = [raw_call("agent", f'{{"prompt":"{name}"}}', id="call_0") for name in "AB"]
    result = run_agent(Agent(ScriptedModel(*calls, "Done."), [child.as_tool()]), "Start.")
    assert [record.value for record in result.calls] == ["A", "B"]


@pytest.mark.parametrize("retry", [call("agent", prompt="Retry."), call("pay", invoice="A")])
@pytest.mark.parametrize("has_session", [False, True])
def test_child_unknown_outcome_repeated_in_later_turn_needs_approval(run_agent, retry, has_session):
    payments = []

    @tool
    def pay(invoice: str) -> str:
        """Pay an invoice."""
        payments.append(invoice)
        if len(payments) == 1:
            raise TimeoutError
        return "Receipt."

    child = Agent(ScriptedModel(call("pay", invoice="A"), call("pay", invoice="A"), "Paid."), [pay])
    model = ScriptedModel(call("agent", prompt="Pay A."), retry, "Paid.")
    parent = Agent(model, [child.as_tool(), pay])

    def continue_run(previous, *prompt, **options):
        source = {"session_id": "s"} if has_session else {"history": previous and previous.messages}
        return run_agent(parent, *prompt, **source, **options)

    paused = continue_run(continue_run(None, "Pay A."), "Try again.")
    [pending] = paused.pending
    assert (payments, pending.name, pending.needs) == (["A"], "pay", "approval")
    result = continue_run(paused, decisions={pending.id: True})
    assert (payments, result.status) == (["A", "A"], "done")
