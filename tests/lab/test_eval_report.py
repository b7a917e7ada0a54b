"""What the text, JSON and HTML reports say about variants and truncated results."""

import json

import pytest
from browser import chromium, open_page  # noqa: F401

from toolwire import tool
from toolwire.lab.eval import Case, Variant, evaluate
from toolwire.testing import ScriptedModel, call

NEW_DESCRIPTION = "Finds a <b>bill</b>."


@pytest.fixture(scope="module")
def evaluation():
    def respond(request):
        last = request.messages[-1]
        is_match = not last.results and last.text in request.tools[0].description
        return call("find") if is_match else "Done."

    cases = [
        Case("invoice", "find", id="old word"),
        Case("bill", "find", id="new word", result="x" * 2500),
        Case("Hello", "none"),
    ]
    tools = [tool(lambda: "", name="find", description="Finds an invoice.")]
    variant = Variant("reworded", description=NEW_DESCRIPTION, system="Be brief.")
    return evaluate(cases, ScriptedModel(respond, repeat=True), tools, variants=[variant])


def test_text_report_variant_lists_texts_and_changed_cases(evaluation):
    lines = [line.strip() for line in str(evaluation).splitlines()]
    assert "description of find, baseline: Finds an invoice." in lines
    assert f"description of find, reworded: {NEW_DESCRIPTION}" in lines
    assert {"won: new word", "lost: old word", "system prompt, baseline: (none)"} <= set(lines)


def test_json_report_variant_marks_changed_cases(evaluation):
    report = json.loads(evaluation.to_json())
    verdicts = [trial["against_baseline"] for trial in report["trials"]]
    assert verdicts == [None, None, None, "lost", "won", None]
    assert report["trials"][4]["run"]["calls"][0]["omitted_chars"] == 500
    assert report["differences"][0]["variant_text"] == NEW_DESCRIPTION


@pytest.mark.parametrize("width", [1200, 360])
def test_html_report_variant_shows_texts_verdicts_and_truncation(
    evaluation,
    open_page,  # noqa: F811
    tmp_path,
    width,
):
    evaluation.save_html(tmp_path / "report.html")
    page = open_page(tmp_path / "report.html", width=width)
    texts = page.locator(".difference blockquote").all_inner_texts()
    assert texts == ["Finds an invoice.", NEW_DESCRIPTION, "(none)", "Be brief."]
    assert page.get_by_text("lost", exact=True).is_visible()
    page.get_by_text("won", exact=True).click()
    assert "first 2,000 of this result's 2,500" in page.locator(".case[open]").inner_text()
    assert page.evaluate("document.documentElement.scrollWidth") == width


def test_report_ambiguous_expected_date_names_case_and_fix():
    case = Case("?", answer="01/02/2027", id="due")
    report = str(evaluate([case], ScriptedModel("1 February 2027")))
    assert "due (01/02/2027). Write each date as YYYY-MM-DD." in report
