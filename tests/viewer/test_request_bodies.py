"""The bodies on the page must equal the encoding of the requests that the model received."""

import json
from pathlib import Path

import pytest
from viewer import journals

from toolwire import Agent, tool
from toolwire.conversation import Message, Text
from toolwire.dialects import get_codec
from toolwire.dialects.profile import Profile
from toolwire.testing import ScriptedModel, call, raw_call
from toolwire.tools import calculator, web_search


class EncodingModel(ScriptedModel):
    """Encodes each request as it arrives, and answers the request for a summary itself."""

    def __init__(self, *turns):
        super().__init__(*turns)
        self.bodies = {"chat": [], "messages": []}

    def reply(self, request):
        for dialect, bodies in self.bodies.items():
            client = get_codec(dialect).Client(Profile("test", web_search=True), self.name)
            bodies.append(json.loads(client.encode_request(request)))
        if "about to be removed" in request.messages[-1].text:
            return ScriptedModel(f"Summary {len(self.bodies['chat'])}.").reply(request)
        return super().reply(request)


def read_bodies(page, dialect):
    page.eval_on_selector_all(".body", "all => all.forEach(each => each.open = true)")
    page.locator(".body").last.locator("pre").first.wait_for(state="attached")
    return page.locator(f"[data-dialect={dialect}] pre").all_text_contents()


def record_note(text: str) -> str:
    """Record a note."""
    return "Recorded."


PAGE_CALLS = [call("read_page", number=number) for number in range(14)]
CATALOG = [
    tool(journals.echo, name=name, description=f"Show the {name}.")
    for name in ("weather", "invoice", "stock", "search_tools")
]
SETTINGS = {"max_tokens": 900, "temperature": 0.5, "stop": ["END"], "parallel": False}
CASES = {
    "settings": (
        [journals.VAT_CALL, "It is 4,221."],
        [calculator],
        {"system": "Be brief.", "tool_choice": "calculator", "reasoning": "low", **SETTINGS},
    ),
    "compaction": ([*PAGE_CALLS, "Done."], [journals.read_page], {"context_window": 3000}),
    "summary": (
        [*PAGE_CALLS, "Done."],
        [journals.read_page],
        {"context_window": 3000, "compaction": "summarize"},
    ),
    "tool_search": (
        [call("search_tools_", query="invoice"), call("invoice", text="7"), "Done."],
        CATALOG,
        {"max_tools": 2, "pinned_tools": ["stock"]},
    ),
    "merged_turns": (
        ["", journals.make_reply(Text("garbled"), stop="invalid"), call("scan"), "Done."],
        [journals.scan],
        {"history": [Message("user", [Text(journals.MARKUP)])]},
    ),
    "repeated_call": ([call("record_note", text="a")] * 2 + ["Done."], [record_note], {}),
    "truncated_result": ([PAGE_CALLS[0], "Done."], [journals.read_page], {"max_result_chars": 400}),
    "multiline_arguments": (
        [raw_call("echo", '{\r\n\t"text": "a, [b]: \\"ক\\" \\\\"\n}'), "Done."],
        [journals.echo, web_search()],
        {},
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_request_body_equals_encoded_request(open_run, journal, name):
    turns, tools, options = CASES[name]
    model = EncodingModel(*turns)
    assert (
        Agent(model, tools, max_rounds=50).run("Go.", journal=journal, **options).status == "done"
    )
    page = open_run(journal)
    for dialect, expected in model.bodies.items():
        texts = read_bodies(page, dialect)
        for text, body in zip(texts, expected, strict=True):
            if "characters)" in text:  # Base64 data is truncated.
                assert len(json.loads(text)["messages"]) == len(body["messages"])
            else:
                assert json.loads(text) == body
    assert page.evaluate("window.broken") is None


def test_request_body_format_button_selects_provider(open_run, journal):
    page = open_run(journals.record_calculator_run(journal))
    page.get_by_text("Request body").first.click()
    assert "Reconstructed" in page.inner_text(".body:has(pre)")
    for label, key in [("OpenAI JSON", '"parameters"'), ("Anthropic JSON", '"input_schema"')]:
        page.get_by_role("button", name=label).click()
        [text] = page.locator(".body pre:visible").all_inner_texts()
        assert key in text and text.startswith('{\n  "model": ')


def test_request_body_version_1_journal_notes_missing_settings(open_run):
    page = open_run(Path(__file__).parents[1] / "run" / "journal-v1.jsonl")
    assert json.loads(read_bodies(page, "messages")[0])["max_tokens"] > 0
    assert "This record has no settings" in page.locator(".body").first.inner_text()


def test_request_body_unsupported_tool_shows_reason(open_run, journal):
    tools = [{"type": "code_execution_20250825", "name": "code_execution"}]
    page = open_run(journals.record_run(journal, "Hello.", tools=tools))
    assert "cannot carry the request" in read_bodies(page, "chat")[0]
    assert json.loads(read_bodies(page, "messages")[0])["tools"] == tools
