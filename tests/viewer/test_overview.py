"""The header, the chart and the navigation of long, paused and delegated runs."""

from decimal import Decimal

import pytest
from viewer import journals
from viewer.test_pages import get_metrics

from toolwire import Agent, Deny, tool
from toolwire.conversation import Usage
from toolwire.run.entries import AttemptFailed
from toolwire.run.journal import read_journal
from toolwire.testing import call, raw_call
from toolwire.viewer.formatting import format_dollars


def get_counts(page):
    return page.locator("#overview .badge").all_inner_texts()


def test_header_long_run_links_error_and_most_expensive_request(open_run, journal):
    page = open_run(journals.record_ledger_run(journal))
    assert get_counts(page) == ["1 error", "1 compaction"]
    assert page.locator("header .badge.good").count() == 0
    assert page.locator("main .result pre:visible").count() == 0
    assert page.locator("#chart rect").count() == 100
    page.locator("#overview").get_by_role("link", name="read_page").click()
    assert "Page 36 is missing." in page.inner_text(".result:focus pre:visible")
    page.go_back()
    page.wait_for_function("() => scrollY === 0")
    assert "Omitted since request" in page.locator(".result").first.inner_text()
    page.get_by_role("link", name="request 61, $0.222").click()
    assert page.inner_text("li:focus").startswith("Request 61")
    page.locator("#chart rect").nth(4).click()
    assert page.inner_text("li:focus").startswith("Request 5 ")


@pytest.mark.parametrize("width", [1280, 360])
def test_page_long_run_has_no_clipped_column_or_scrolling_result(open_run, journal, width):
    page = open_run(journals.record_ledger_run(journal), width=width)
    page.eval_on_selector_all(".collapsed", "all => all.forEach(each => each.open = true)")
    assert page.eval_on_selector(".scroll", "box => box.scrollWidth <= box.clientWidth")
    assert page.eval_on_selector_all(
        "pre", "all => all.every(e => e.scrollHeight <= e.offsetHeight)"
    )
    assert page.evaluate("document.documentElement.scrollWidth") == width


def test_header_mixed_run_counts_errors_and_findings(open_run, journal):
    assert get_counts(open_run(journals.record_mixed_run(journal))) == ["3 errors", "1 finding"]


def test_header_failed_attempt_is_counted_and_charted(open_run, journal):
    entries = list(read_journal(journals.record_calculator_run(journal)))
    entries.insert(1, AttemptFailed("scripted", Usage(300, 0), Decimal("0.5")))
    page = open_run(entries)
    assert get_counts(page) == ["1 error"] and get_metrics(page)["Cost"] == "$0.501"
    assert "attempt before request 1, $0.50" in page.inner_text("#chart")
    assert "Discarded" not in page.inner_text("main")


def test_header_pending_and_denied_calls_are_named(open_run, journal):
    tools = [journals.pay, tool(journals.echo, name="refund", approve=True)]
    calls = [raw_call("pay", '{"amount":5}', id="a"), raw_call("refund", '{"text":"7"}', id="b")]
    page = open_run(journals.record_run(journal, calls, tools=tools))
    assert "2 calls wait for approval: pay, refund." in page.inner_text(".notice")
    assert page.locator("#overview a").all_inner_texts() == ["pay", "refund"]
    decisions = {"a": Deny("Too much."), "b": True}
    journals.record_run(journal, "Done.", prompt=None, tools=tools, decisions=decisions)
    page = open_run(journal)
    assert get_counts(page) == ["1 denied call"]
    assert "Denied, not run" in page.inner_text("#result-1")
    assert "Settled" not in page.inner_text("main")


def test_page_back_and_reload_restore_step_and_format(open_run, journal):
    def get_view():
        return page.inner_text("#position"), page.inner_text("[aria-pressed=true]")

    page = open_run(journals.record_calculator_run(journal))
    for key in ("ArrowRight", "ArrowRight", "3"):
        page.keyboard.press(key)
    page.reload()
    assert get_view() == ("Step 2 of 4", "Anthropic JSON")
    page.get_by_role("link", name="Request 2").click()
    page.keyboard.press("2")
    page.go_back()
    assert get_view() == ("Step 2 of 4", "Anthropic JSON")
    page.go_forward()
    assert get_view() == ("Step 4 of 4", "OpenAI JSON")


def test_page_sub_agent_shows_pending_calls_steps_and_totals(open_run, journal):
    manager = journals.create_manager()
    pending = manager.run("Settle the invoices.", journal=journal).pending
    page = open_run(journal)
    assert get_counts(page) == ["2 pending calls", "1 sub-agent"]
    assert all(each.id in page.inner_text("#overview") for each in pending)
    assert "Outcome unknown" not in page.inner_text("body")
    page.locator("#overview a").first.click()
    assert "waits for a decision" in page.inner_text(".sub-agent .result:focus")
    page.click(".sub-agent .body summary")
    assert "Pay both invoices." in page.inner_text(".sub-agent .body pre")

    result = manager.run(journal=journal, decisions={each.id: True for each in pending})
    page = open_run(journal)
    expected = {"Requests": "4", "Tool calls": "3", "Cost": format_dollars(result.cost)}
    assert expected.items() <= get_metrics(page).items()
    assert "Most expensive: clerk: request 1" in page.inner_text("#chart")
    assert "interruption" not in page.inner_text("main")


def test_page_sub_agent_resumed_from_history_charts_only_billed_requests(open_run, journal):
    manager = journals.create_manager()
    paused = manager.run("Settle the invoices.")
    decisions = {each.id: True for each in paused.pending}
    result = manager.run(history=paused.messages, decisions=decisions, journal=journal)
    page = open_run(journal)
    assert get_metrics(page)["Cost"] == format_dollars(result.cost)
    assert page.locator(".sub-agent .body").count() == 2
    assert page.locator("#chart").count() == 0


def test_page_tool_search_shows_added_and_deferred_tools(open_run, journal):
    tools = [tool(journals.echo, name=name) for name in ("weather", "invoice", "stock")]
    model = journals.PricedModel(call("search_tools", query="invoice"), "Done.")
    Agent(model, tools, max_tools=2).run("Find it.", journal=journal)
    page = open_run(journal)
    assert get_counts(page) == ["1 tool search"]
    assert "Newly offered: invoice" in page.inner_text("main")
    assert page.locator("aside summary:visible").all_inner_texts() == [
        "search_tools",
        "3 more tools, sent only after a search",
    ]
