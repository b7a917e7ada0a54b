"""Fixtures that download the local models."""

import os

import pytest

from toolwire.models.local.weights import DEFAULT_REPOSITORY, DownloadError, resolve_model_path


def download_or_skip(repository):
    pytest.importorskip("xllamacpp", reason="needs the local extra")
    try:
        return resolve_model_path(repository)
    except DownloadError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def tiny_model_path():
    return download_or_skip("HuggingFaceTB/SmolLM2-135M-Instruct")


@pytest.fixture(scope="session")
def tiny_model(tiny_model_path):
    """The 135M model. It selects tools unreliably, so its tests force the call."""
    return f"local:{tiny_model_path}"


@pytest.fixture(scope="session")
def default_model():
    if os.environ.get("TOOLWIRE_TEST_DEMO") != "1":
        pytest.skip("set TOOLWIRE_TEST_DEMO=1 to test the 1.7B model, a 3.4 GB download")
    download_or_skip(DEFAULT_REPOSITORY)
    return "local"
