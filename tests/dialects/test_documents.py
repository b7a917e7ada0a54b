"""`load_file` in prompts, tool results and stored histories."""

import json
from base64 import b64decode, b64encode

import pytest

from toolwire import Agent, UsageError, dump_messages, load_file, load_messages, tool
from toolwire.dialects import DIALECTS
from toolwire.testing import ScriptedServer, call

PDF = b"%PDF-1.7\n\xff\xfe invoice"


@pytest.mark.parametrize("dialect", DIALECTS)
def test_documents_in_prompt_and_result_are_sent_and_stored(dialect, tmp_path):
    path = tmp_path / "notes.csv"
    path.write_text("invoice,4500", encoding="utf-8")
    documents = [load_file(PDF), load_file(path)]
    read_invoice = tool(lambda: documents, name="read_invoice")
    journal = tmp_path / "run.jsonl"
    with ScriptedServer(call("read_invoice"), "Done.") as server:
        agent = Agent(server.model(dialect), [read_invoice])
        result = agent.run(["Compare these.", *documents], journal=journal)
        resumed = agent.run(journal=journal)
        body = json.dumps(server.requests[-1].body)
    assert (body.count(b64encode(PDF).decode()), body.count("invoice,4500")) == (2, 2)
    assert tmp_path.name not in body
    assert load_messages(dump_messages(result.messages)) == result.messages == resumed.messages


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_load_file_converts_text_to_utf8(encoding):
    assert b64decode(load_file("চালান".encode(encoding)).data).decode() == "চালান"


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (b"", "is empty"),
        (b"PK\x03\x04\0\0", "must be a PDF, or text"),
        (b"\x89PNG", "toolwire.image"),
        (b"x" * ((20 << 20) + 1), "limit of 20 MB"),
        (5, "must be a path or bytes"),
    ],
    ids=range(5),
)
def test_load_file_with_invalid_source_raises_usage_error(source, expected):
    with pytest.raises(UsageError, match=expected):
        load_file(source)


def test_load_file_with_html_in_pdf_file_raises_usage_error(tmp_path):
    (path := tmp_path / "invoice.pdf").write_bytes(b"<html>Sign in</html>")
    with pytest.raises(UsageError, match="is not a PDF"):
        load_file(path)


def test_load_file_with_windows_code_page_raises_with_remedy():
    with pytest.raises(UsageError, match="Windows-1252, as UTF-8"):
        load_file("Café €5".encode("cp1252"))
