import re
import sys
import webbrowser
from decimal import Decimal

import pytest
from viewer import journals

from toolwire.cli import main
from toolwire.conversation import Text
from toolwire.run.journal import read_journal
from toolwire.run.saved import create_journal_path
from toolwire.testing import raw_call
from toolwire.viewer import render_run
from toolwire.viewer.formatting import format_dollars


@pytest.fixture(autouse=True)
def opened_urls(monkeypatch):
    urls = []
    monkeypatch.setattr(webbrowser, "open", urls.append)
    return urls


def test_view_no_arguments_opens_latest_run(opened_urls, capsys):
    journal = journals.record_calculator_run(create_journal_path())
    assert main(["view"]) == 0
    page = journal.parents[1] / "pages" / f"{journal.stem}.html"
    assert (opened_urls, capsys.readouterr().out) == ([page.as_uri()], f"{page}\n")
    assert journals.QUESTION in page.read_text(encoding="utf-8")


def test_view_output_option_writes_private_file(opened_urls, tmp_path):
    page = tmp_path / "old.html"
    page.write_bytes(b"x" * 10**6)
    assert (
        main(["view", str(journals.record_calculator_run(tmp_path / "run.jsonl")), "-o", str(page)])
        == 0
    )
    assert opened_urls == [] and page.read_bytes().endswith(b"</html>\n")
    assert sys.platform == "win32" or page.stat().st_mode & 0o777 == 0o600


def test_view_output_is_journal_exits_2(tmp_path):
    journals.record_calculator_run(create_journal_path())
    journal = journals.record_calculator_run(tmp_path / "run.log")
    before = journal.read_bytes()
    assert main(["view", "-o", str(journal)]) == 2
    assert journal.read_bytes() == before


@pytest.mark.parametrize("name", ["tools.py", "notes.txt", "Makefile"])
def test_view_output_is_source_file_exits_2(tmp_path, name):
    journal = journals.record_calculator_run(tmp_path / "run.jsonl")
    (source := tmp_path / name).write_text("import os\n")
    assert main(["view", str(journal), "-o", str(source)]) == 2
    assert source.read_text() == "import os\n"


def test_render_run_compactions_keep_size_linear(tmp_path):
    short_page, long_page = (
        render_run(journals.record_ledger_run(tmp_path / f"{n}.jsonl", n, 50_000))
        for n in (100, 300)
    )
    assert long_page.count("Toolwire compacts") > 3
    assert len(long_page) < 3.1 * len(short_page)


def test_started_settings_omit_headers_and_extra(tmp_path):
    options = {"headers": {"x-team": "header-value"}, "extra": {"user": "extra-value"}}
    journal = journals.record_run(
        tmp_path / "run.jsonl", "Hello.", temperature=Decimal("0.5"), **options
    )
    assert read_journal(journal)[0].settings.temperature == 0.5
    assert b"-value" not in journal.read_bytes()


def test_view_invalid_run_exits_2(capsys):
    assert [main(["view", *arguments]) for arguments in ([], ["missing"], [__file__])] == [2, 2, 2]
    assert capsys.readouterr().err.count("\n") == 3


def test_render_run_truncated_journal_shows_unfinished(tmp_path):
    lines = journals.record_mixed_run(tmp_path / "run.jsonl").read_bytes().splitlines(keepends=True)
    for count in range(2, len(lines)):
        (tmp_path / "cut.jsonl").write_bytes(b"".join(lines[:count]) + lines[count][:20])
        assert "Unfinished" in render_run(tmp_path / "cut.jsonl")


def test_render_run_size_grows_linearly(tmp_path):
    short_size, long_size = (
        len(render_run(journals.record_long_run(tmp_path / f"{n}.jsonl", n))) for n in (50, 500)
    )
    assert long_size < 10 * short_size


def test_render_run_json_views_preserve_digits(tmp_path):
    amount = "1234567890123456789.10"
    journal = journals.record_run(tmp_path / "run.jsonl", raw_call("pay", f'{{"amount":{amount}}}'))
    page = render_run(journal)
    assert page.count(amount) == 3 and f"{amount}&#34;" not in page and f'{amount}"' not in page


@pytest.mark.parametrize(
    "value", ["[" * 900 + "]" * 900, "[" * 9000, "9" * 9000, "1e99999", '"\\ud800"']
)
def test_render_run_extreme_arguments_keep_page_small(tmp_path, value):
    journal = journals.record_run(
        tmp_path / "run.jsonl", raw_call("pay", f'{{"amount":{value}}}'), "No."
    )
    page = render_run(journal)
    assert value[:6].strip('"') in page and len(page) < 100_000


def test_format_dollars_small_costs_keep_significant_digits():
    costs = ["0", "0E-8", "0.00008", "0.0123456", "0.5", "1234.567"]
    expected = ["$0.00", "$0.00", "$0.00008", "$0.0123", "$0.50", "$1,234.57"]
    assert [format_dollars(Decimal(cost)) for cost in costs] == expected


def test_render_run_smaller_request_is_partly_resent(tmp_path):
    call_reply = journals.make_reply(
        raw_call("echo", '{"text":"hello"}', id="a"), tokens=(1000, 20)
    )
    answer = journals.make_reply(Text("Done."), tokens=(300, 5))
    page = render_run(journals.record_run(tmp_path / "run.jsonl", call_reply, answer))
    assert re.search(r"300 tokens in \([89]\d% resent\)", page)
