"""The Python examples of each release's documentation still run.

Each file in `released_docs/` maps a page to its examples, copied verbatim at release time because
an sdist has no git history. A failure here is a breaking change: fix the code, not the example.
"""

import tomllib
from pathlib import Path

import pytest
from doc_examples import run_examples

RELEASED_PAGES = [
    pytest.param(page_name, examples, id=f"{path.stem}-{page_name}")
    for path in sorted((Path(__file__).parent / "released_docs").glob("*.toml"))
    for page_name, examples in tomllib.loads(path.read_text(encoding="utf-8")).items()
]


def test_released_examples_are_present():
    assert RELEASED_PAGES


@pytest.mark.parametrize(("page_name", "examples"), RELEASED_PAGES)
def test_released_examples_run_without_error(page_name, examples, monkeypatch, tmp_path):
    run_examples(examples, page_name, monkeypatch, tmp_path)
