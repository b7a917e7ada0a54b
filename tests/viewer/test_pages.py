"""The viewer in real Chromium. Each visit also checks that the page loads nothing."""

import json
import re

import pytest
from viewer import journals

from toolwire import Happened
from toolwire.conversation import Message, Text
from toolwire.dialects.history import export_history
from toolwire.run.journal import read_journal
from toolwire.testing import call, raw_call
from toolwire.viewer.timeline import RunTimeline


def get_headings(page):
    return page.locator("#steps h3:visible").all_inner_texts()


def get_metrics(page):
    names, values = (page.locator(f".figures {tag}").all_inner_texts() for tag in ("dt", "dd"))
    return dict(zip(names, values, strict=True))


def get_focused_text(page):
    return page.evaluate("document.activeElement.innerText")


def test_page_navigation_keys_change_visible_steps(open_run, journal):
    page = open_run(journals.record_calculator_run(journal))
    all_headings = [
        "The user asks",
        "The model asks for a tool",
        "Your code answers",
        "The model answers",
    ]
    assert get_headings(page) == all_headings
    for key, visible_count in [
        ("ArrowRight", 1),
        ("ArrowLeft", 1),
        ("ArrowRight", 2),
        ("End", 4),
        ("ArrowRight", 4),
        ("ArrowLeft", 3),
        ("Home", 1),
        ("Escape", 4),
    ]:
        page.keyboard.press(key)
        assert get_headings(page) == all_headings[:visible_count]


def test_page_tab_and_enter_activate_controls(open_run, journal):
    page = open_run(journals.record_calculator_run(journal))
    for key in ("Tab", "Tab", "Enter", "Enter"):
        page.keyboard.press(key)
    assert page.inner_text("#position") == "Step 2 of 4"
    while "Its result" not in get_focused_text(page):
        page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    assert len(get_headings(page)) == 3 and "4221" in get_focused_text(page)
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    assert "23450 * 18%" in get_focused_text(page)


def test_page_request_shows_messages_and_cost(open_run, journal):
    page = open_run(journals.record_calculator_run(journal))
    page.get_by_role("link", name="Request 2").click()
    sent = page.eval_on_selector_all("#steps > li", "all => all.map(step => step.dataset.sent)")
    assert sent == ["resent", "new", "new", None]
    line = page.locator(".request").last.inner_text()
    assert "messages 1–3 · 400 tokens in (75% resent) · 10 out" in line and "$0.00045" in line
    expected = {"Tokens in": "700", "Resent history": "42%", "Cost": "$0.00085"}
    assert expected.items() <= get_metrics(page).items()


@pytest.mark.parametrize(("key", "dialect"), [("2", "chat"), ("3", "messages")])
def test_page_format_switch_shows_dialect_json(open_run, journal, key, dialect):
    history = [Message("user", [Text("Hello.")]), Message("user", [Text("Anyone?")])]
    calls = [raw_call("echo", '{"text":"ক"}', id="functions.echo:0"), journals.VAT_CALL]
    journals.record_run(journal, calls, "It is 4,260.", "It is 4,221.", history=history)
    page = open_run(journal)
    page.keyboard.press(key)
    texts = [text for text in page.locator("main pre:visible").all_inner_texts() if text[0] == "{"]
    messages = RunTimeline(read_journal(journal)).state.messages
    assert json.loads(f"[{','.join(texts)}]") == export_history(messages, dialect)


def test_page_mixed_run_shows_errors_sources_and_images(open_run, journal):
    page = open_run(journals.record_mixed_run(journal))
    text = page.inner_text("main")
    for label in ("Run by the provider", "Error", "Not run", "Discarded", "Doubt", "১৮%[1]।"):
        assert label in text
    assert "৪,২৬০" in page.inner_text(".withdrawn")
    assert page.get_by_role("link", name="VAT rates").get_attribute("href").endswith("/vat")
    assert page.eval_on_selector_all("img", "all => all.map(each => each.naturalWidth)") == [120]
    links = page.eval_on_selector_all(
        "a[href^='#']",
        "all => all.map(link => !!document.querySelector(link.getAttribute('href')))",
    )
    assert len(links) == 25 and all(links)


def test_page_paused_crashed_and_resumed_run_shows_status(open_run, journal):
    def get_page_texts():
        page = open_run(journal)
        return page.inner_text("header"), page.inner_text(".result")

    journals.record_run(journal, raw_call("pay", '{"amount":13}', id="a"))
    header, result = get_page_texts()
    assert header.startswith("Paused") and "Not run" in result
    journals.record_run(journal, prompt=None, decisions={"a": True})
    header, result = get_page_texts()
    assert header.startswith("Unfinished") and "Outcome unknown: pay" in header
    assert "Approved" in result and "may or may not" in result
    journals.record_run(journal, prompt=None)
    assert "Find out, then resume" in get_page_texts()[0]
    journals.record_run(journal, "Paid.", prompt=None, decisions={"a": Happened("receipt 7")})
    header, result = get_page_texts()
    assert header.startswith("Done") and "Outcome unknown" not in header + result
    assert "Settled by the caller" in result and "receipt 7" in result


def test_page_markup_is_escaped(open_run, journal):
    page = open_run(journals.record_markup_run(journal))
    escaped = journals.MARKUP.replace("\u202e", "\\u202e")
    assert page.inner_text("h1") == page.locator(".text").first.inner_text() == escaped
    assert "\u202e" not in page.content()
    assert page.locator("script").count() == 1
    assert page.locator("img, [onerror], a[href^='javascript']").count() == 0
    assert page.evaluate("window.broken") is None


@pytest.mark.parametrize("record_journal", [journals.record_mixed_run, journals.record_markup_run])
def test_page_narrow_viewport_does_not_overflow(open_run, journal, record_journal):
    page = open_run(record_journal(journal), width=320, height=640)
    for key in "123":
        page.keyboard.press(key)
        assert page.evaluate("document.documentElement.scrollWidth") == 320


def calculate_luminance(colour):
    parts = [int(part) / 255 for part in re.findall(r"\d+", colour)[:3]]
    linear = [p / 12.92 if p <= 0.04045 else ((p + 0.055) / 1.055) ** 2.4 for p in parts]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_page_color_schemes_meet_contrast_ratio(open_run, journal, scheme):
    page = open_run(journals.record_mixed_run(journal), color_scheme=scheme)
    background = calculate_luminance(
        page.evaluate("getComputedStyle(document.body).backgroundColor")
    )
    assert (background < 0.5) == (scheme == "dark")
    script = "all => all.map(each => getComputedStyle(each).color)"
    for colour in set(page.eval_on_selector_all("h3, a, .muted, .badge, pre", script)):
        darker, lighter = sorted([background, calculate_luminance(colour)])
        assert (lighter + 0.05) / (darker + 0.05) >= 4.5, colour


def test_page_500_rounds_supports_stepping(open_run, journal):
    page = open_run(journals.record_long_run(journal, 500))
    page.keyboard.press("End")
    page.keyboard.press("ArrowLeft")
    assert page.inner_text("#position") == "Step 999 of 1000"
    current = page.locator("#steps > .current")
    assert "line 498" in current.inner_text() and 0 < current.bounding_box()["y"] < 800
    row, table = (page.locator(s).bounding_box() for s in ("tr:has(a:text-is('499'))", ".scroll"))
    assert table["y"] < row["y"] < table["y"] + table["height"]


def test_page_without_javascript_shows_all_steps(open_run, journal):
    assert (
        len(
            get_headings(
                open_run(journals.record_calculator_run(journal), java_script_enabled=False)
            )
        )
        == 4
    )


def test_page_truncated_result_expands_to_full_value(open_run, journal):
    text = "a" * 600 + "middle" + "z" * 600
    page = open_run(
        journals.record_run(journal, call("echo", text=text), "Done.", max_result_chars=300)
    )
    assert "middle" not in page.inner_text(".result")
    page.click(".result summary")
    assert text in page.inner_text(".result")
