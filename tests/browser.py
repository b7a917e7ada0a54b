"""Chromium fixtures for page tests. Import both: `from browser import chromium, open_page`."""

import shutil

import pytest


@pytest.fixture(scope="module")
def chromium():
    """A headless Chromium instance."""
    # Playwright keeps an event loop running, which would break other modules' `asyncio.run`.
    playwright = pytest.importorskip("playwright.sync_api", reason="needs playwright")
    executables = filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome")))
    if (executable := next(executables, None)) is None:
        pytest.skip("needs Chromium on PATH")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=executable)
        yield browser
        browser.close()


@pytest.fixture
def open_page(chromium):
    """Open a file. The test fails if the page requests another URL or logs an error."""
    contexts, errors = [], []

    def open_file(path, *, width=1200, height=800, **options):
        size = {"width": width, "height": height}
        contexts.append(chromium.new_context(viewport=size, offline=True, **options))
        page, url = contexts[-1].new_page(), path.resolve().as_uri()
        page.on(
            "request", lambda request: request.url.startswith(url) or errors.append(request.url)
        )
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.goto(url)
        return page

    yield open_file
    for context in contexts:
        context.close()
    assert errors == []
