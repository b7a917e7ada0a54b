"""Stores the options of `toolwire run` in the runs directory, so that `--resume` can reuse them."""

from __future__ import annotations

import os
from argparse import Namespace
from pathlib import Path
from typing import Any

import msgspec

from toolwire.errors import UsageError
from toolwire.run.entries import Started
from toolwire.run.fingerprints import compute_fingerprint
from toolwire.run.saved import get_runs_directory

_ENDPOINT_OPTIONS = ("model", "base_url", "dialect", "api_key_env")
_STORED_OPTIONS = (*_ENDPOINT_OPTIONS, "tool", "ask", "max_rounds", "max_tokens", "max_cost")


class _StoredOptions(msgspec.Struct):
    version: int
    working_directory: str = msgspec.field(name="folder")
    options: dict[str, Any]
    redacted_options: list[str] = msgspec.field(name="give_again")


def _get_options_path(run: Path | Started) -> Path:
    if isinstance(run, Path):
        return run.with_suffix(".options.json")
    # The ID in the first entry is random, unlike a run's name, which can be reused.
    return get_runs_directory() / f"{compute_fingerprint(run.run_id)}.options.json"


def save_options(arguments: Namespace, run: Path | Started) -> None:
    """Save the model, tool and limit options of `run`, a journal or a stored run's first entry."""
    options = {name: getattr(arguments, name) for name in _STORED_OPTIONS}
    # A URL with a query string may contain an API key.
    redacted_options = [name for name, value in options.items() if "?" in str(value)]
    stored = _StoredOptions(
        1, str(Path.cwd()), options | dict.fromkeys(redacted_options), redacted_options
    )
    path = _get_options_path(run)
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    path.touch(0o600)
    path.write_bytes(msgspec.json.encode(stored))


def restore_options(arguments: Namespace, run: Path | Started) -> None:
    """Fill the unset options in `arguments` from those that were saved for `run`.

    If the stored tools are used, also change to the working directory in which the run started.

    Raises:
        UsageError: The file is corrupt, or an option that was not stored is not given again.
    """
    path = _get_options_path(run)
    # Options name code to load, so only files in the user's runs directory are trusted.
    source = run if isinstance(run, Path) else path
    if not path.exists() or source.resolve().parent != get_runs_directory().resolve():
        return
    try:
        stored = msgspec.json.decode(path.read_bytes(), type=_StoredOptions)
    except ValueError as error:
        raise UsageError(f"{path} is corrupt. Delete it and pass the options again.") from error
    explicit_options = {name for name in _STORED_OPTIONS if getattr(arguments, name) is not None}
    # The stored API key variable must not be used with a different model or base URL.
    if any(
        getattr(arguments, name) not in (None, stored.options[name])
        for name in _ENDPOINT_OPTIONS[:2]
    ):
        explicit_options.update(_ENDPOINT_OPTIONS)
    if missing := [name for name in stored.redacted_options if name not in explicit_options]:
        raise UsageError(f"Pass --{missing[0].replace('_', '-')} again: it was not stored.")
    if "tool" not in explicit_options and stored.options["tool"]:
        os.chdir(stored.working_directory)
    for name in stored.options.keys() - explicit_options:
        setattr(arguments, name, stored.options[name])
    # A new --ask adds to the stored list, so that no tool loses its approval requirement.
    arguments.ask = list(dict.fromkeys([*(stored.options["ask"] or ()), *(arguments.ask or ())]))
