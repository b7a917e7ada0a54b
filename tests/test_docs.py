"""The documentation's examples run, its links resolve, and its API reference is complete."""

import ast
import re
import runpy
import unicodedata
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest
from doc_examples import extract_examples, run_examples

PROJECT_ROOT = Path(__file__).parents[1]
PAGES = [*sorted(PROJECT_ROOT.glob("*.md")), *sorted((PROJECT_ROOT / "docs").glob("*.md"))]
CODE_BLOCK = re.compile(r"^```.*?^```", re.DOTALL | re.MULTILINE)
HEADING = re.compile(r"^#+ (.+)", re.MULTILINE)
RELATIVE_LINK = re.compile(r"\]\((?!https?:)([^)\s]+)\)")


def read_page(page):
    return page.read_text(encoding="utf-8")


def find_anchors(markdown):
    """Yield the anchor that GitHub generates for each heading."""
    counts = Counter()
    for heading in HEADING.findall(CODE_BLOCK.sub("", markdown)):
        anchor = "".join(
            character
            for character in heading.lower().replace(" ", "-")
            if character in "-_" or unicodedata.category(character)[0] in "LMN"
        )
        yield f"{anchor}-{counts[anchor]}" if counts[anchor] else anchor
        counts[anchor] += 1


def find_broken_links(page):
    """Yield each relative link whose file or anchor does not exist."""
    for link in RELATIVE_LINK.findall(CODE_BLOCK.sub("", read_page(page))):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in find_anchors(read_page(target))):
            yield link


@pytest.fixture(scope="module")
def api_reference():
    return SimpleNamespace(**runpy.run_path(str(PROJECT_ROOT / "scripts" / "api_reference.py")))


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if extract_examples(read_page(page))],
    ids=lambda page: page.name,
)
def test_examples_run_without_error(page, monkeypatch, tmp_path):
    run_examples(extract_examples(read_page(page)), page.name, monkeypatch, tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve_to_files_and_anchors(page):
    assert list(find_broken_links(page)) == []


def test_link_check_reports_missing_file_and_anchor(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# Cost, `speed`\n# পরের ধাপ\n```sh\n# comment\n```\n"
        "[a](#cost-speed) [b](page.md#পরের-ধাপ) [c](#comment) [d](page.md#other) [e](other.md)",
        encoding="utf-8",
    )
    assert list(find_broken_links(page)) == ["#comment", "page.md#other", "other.md"]


def test_api_reference_matches_docstrings(api_reference):
    is_current = read_page(api_reference.OUTPUT_PATH) == api_reference.render_reference()
    assert is_current, "docs/api.md is out of date; run scripts/api_reference.py"


def test_public_api_docstrings_have_required_sections(api_reference):
    assert api_reference.find_docstring_problems() == []


def test_api_reference_lists_every_name_that_examples_import(api_reference):
    listed_paths = set(api_reference.PUBLIC_NAMES) | {
        f"{module_name}.{name}"
        for module_name in api_reference.PUBLIC_NAMES
        for name, _ in api_reference.find_public_objects(module_name)
    }
    imported_paths = {
        f"{node.module}.{alias.name}"
        for page in (PROJECT_ROOT / "docs").glob("*.md")
        for example in extract_examples(read_page(page))
        for node in ast.walk(ast.parse(example))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("toolwire")
        for alias in node.names
    }
    assert imported_paths - listed_paths == set()
