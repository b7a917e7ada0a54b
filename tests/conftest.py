"""Fixtures and Hypothesis settings for the whole test suite."""

import asyncio
import os
from pathlib import Path

import pytest
from hypothesis import settings
from postgres import find_initdb, run_cluster

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_directory():
    """The directory of external data sets next to the repository."""
    directory = Path(__file__).parents[2] / "shared"
    if not directory.is_dir():
        pytest.skip("needs the external data in ../shared")
    return directory


@pytest.fixture(scope="session")
def postgres_cluster():
    """A running `PostgresCluster`. A test that stops its server must start it again."""
    if not find_initdb():
        pytest.skip("needs PostgreSQL, which `. .ci/gateway-setup` installs")
    pytest.importorskip("psycopg")
    with run_cluster() as cluster:
        yield cluster


@pytest.fixture
def postgres_url(postgres_cluster):
    """The URL of an empty PostgreSQL database."""
    return postgres_cluster.create_database()


@pytest.fixture(params=["sqlite", "postgres"])
def store_url(request, tmp_path):
    """The URL of an empty run store, parametrized over SQLite and PostgreSQL."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path / 'runs.sqlite3'}"
    return request.getfixturevalue("postgres_url")


@pytest.fixture(autouse=True)
def isolate_environment(monkeypatch, tmp_path):
    """Unset provider keys and base URLs, and use a temporary data directory."""
    for name in list(os.environ):
        if name.upper().endswith(("_API_KEY", "_BASE_URL")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("TOOLWIRE_DATA", str(tmp_path / "toolwire-data"))


def call_run(agent, *args, **options):
    return agent.run(*args, **options)


def call_stream(agent, *args, **options):
    return list(agent.stream(*args, **options))[-1]


def call_arun(agent, *args, **options):
    return asyncio.run(agent.arun(*args, **options))


def call_astream(agent, *args, **options):
    async def get_last_event():
        return [event async for event in agent.astream(*args, **options)][-1]

    return asyncio.run(get_last_event())


@pytest.fixture(params=[call_run, call_stream, call_arun, call_astream])
def run_agent(request):
    """A function that runs an agent, parametrized over `run`, `stream`, `arun` and `astream`."""
    return request.param


@pytest.fixture(params=["chat", "messages", "responses"])
def dialect(request):
    return request.param
