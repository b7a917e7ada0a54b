"""Selects a run store from the command line, and finds a run in it or among the journals."""

from __future__ import annotations

import os
import re
from argparse import ArgumentParser
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import unquote

from toolwire.errors import StoreError, UsageError
from toolwire.run.saved import find_journal, get_runs_directory

if TYPE_CHECKING:
    from toolwire.run.store.store import RunStore

STORE_VARIABLE = "TOOLWIRE_STORE"

_SQLITE_PREFIX = "sqlite:///"
_POSTGRES_URL = re.compile(
    r"(?P<scheme>postgres(?:ql)?://)(?:(?P<user>[^:@/]*)(?::[^@/]*)?@)?"
    r"(?P<location>[^@?]*)(?:\?(?P<query>[^@]*))?"
)
_SECRET_PARAMETER = re.compile(r"password|secret|scram_")


class StoredRunName(NamedTuple):
    """A run in a store. `store_argument` is the `--store` value to print, if one is needed."""

    store: RunStore
    run_id: str
    store_argument: str | None


def add_store_argument(parser: ArgumentParser) -> None:
    """Add `--store` to `parser`."""
    parser.add_argument(
        "--store",
        metavar="URL",
        help=f"sqlite:///PATH or postgresql://... (default: {STORE_VARIABLE})",
    )


def get_store_url(url: str | None) -> str | None:
    """Return `url`, or else the URL in the environment, if there is one."""
    return (os.environ.get(STORE_VARIABLE) or None) if url is None else url


def open_store(url: str | None) -> RunStore:
    """Return the store at `url`, else the one in the environment, else the default store."""
    from toolwire.run.store.store import resolve_store

    url = get_store_url(url)
    # The driver's errors would quote the parts of a password that it took for a host or port.
    if url is not None and not (url.startswith(_SQLITE_PREFIX) or _POSTGRES_URL.fullmatch(url)):
        raise UsageError(
            f"--store and {STORE_VARIABLE} must be sqlite:///PATH or postgresql://..., "
            "with any @ or / in a user name or password percent-encoded."
        )
    return resolve_store(url)


def create_run_name(url: str | None, run_id: str) -> StoredRunName:
    """Return the name of `run_id` in the store that `open_store` selects for `url`."""
    store = open_store(url)
    if url is None:
        return StoredRunName(store, run_id, None)
    match = _POSTGRES_URL.fullmatch(url)
    if match is None:
        return StoredRunName(store, run_id, _SQLITE_PREFIX + store.backend.address)
    query = "&".join(
        parameter
        for parameter in (match["query"] or "").split("&")
        if not _SECRET_PARAMETER.search(unquote(parameter.partition("=")[0]).lower())
    )
    user = f"{match['user']}@" if match["user"] else ""
    public_url = f"{match['scheme']}{user}{match['location']}?{query}".removesuffix("?")
    return StoredRunName(store, run_id, public_url)


def locate_run(
    name: str | None, url: str | None, session_id: str | None = None
) -> Path | StoredRunName:
    """Return the journal or the stored run called `name`, or the latest run if it is empty.

    With `url` or `session_id`, only the store is searched.

    Raises:
        UsageError: There is no such run, or the store cannot be read.
    """
    if name and name.startswith((_SQLITE_PREFIX, "postgres://", "postgresql://")):
        raise UsageError("RUN must be a run's name or a journal. Pass a store's URL as --store.")
    is_store_only = url is not None or session_id is not None
    if name and not is_store_only and Path(name).is_file():
        return Path(name)
    store = open_store(url)
    if name:
        try:
            store.read_run(name)
        except StoreError as store_error:
            if is_store_only:
                raise
            try:
                return find_journal(name)
            except UsageError as journal_error:
                raise UsageError(f"{journal_error} {store_error}") from None
        return create_run_name(url, name)
    latest = next(iter(store.list_runs(session_id=session_id, limit=1)), None)
    if not is_store_only and get_store_url(url) is None:
        journal_times = (path.stat().st_mtime for path in get_runs_directory().glob("*.jsonl"))
        if latest is None or max(journal_times, default=0) > latest.updated_at.timestamp():
            return find_journal(None)
    if latest is None:
        scope = "" if session_id is None else f" in session {session_id!r}"
        raise UsageError(f"The store has no runs{scope}.")
    return create_run_name(url, latest.run_id)
