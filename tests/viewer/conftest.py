import pytest
from browser import chromium, open_page  # noqa: F401

from toolwire.viewer import view


@pytest.fixture
def journal(tmp_path):
    return tmp_path / "run.jsonl"


@pytest.fixture
def open_run(open_page, tmp_path):  # noqa: F811
    return lambda journal, **options: open_page(view(journal, tmp_path / "run.html"), **options)
