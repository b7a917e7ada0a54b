"""Command-line options that select a model, shared by several subcommands."""

from __future__ import annotations

import os
from argparse import ArgumentParser, Namespace
from typing import get_args

from toolwire.conversation import Dialect
from toolwire.errors import UsageError
from toolwire.models import resolve_model
from toolwire.models.base import LanguageModel

MODEL_HELP = "local (the default), local:REPO_OR_FILE, PROVIDER:NAME, or a name at --base-url"


def add_endpoint_arguments(parser: ArgumentParser) -> None:
    """Add `--base-url`, `--dialect` and `--api-key-env` to `parser`."""
    parser.add_argument("--base-url", help="base URL of a custom endpoint, as for its official SDK")
    parser.add_argument(
        "--dialect", choices=get_args(Dialect), help="the endpoint's format (default: chat)"
    )
    parser.add_argument(
        "--api-key-env", metavar="NAME", help="environment variable that contains the API key"
    )


def create_model(name: str | None, arguments: Namespace) -> LanguageModel:
    """Create the model `name` (default: `local`) with the endpoint options in `arguments`.

    Raises:
        UsageError: Endpoint options were given without a remote model name, or the variable that
            `--api-key-env` names is unset.
    """
    if not (arguments.base_url or arguments.dialect or arguments.api_key_env):
        return resolve_model(name or "local")
    if name is None or (name.partition(":")[0] == "local" and not arguments.base_url):
        raise UsageError("--base-url, --dialect and --api-key-env require a remote model name.")
    api_key = None
    if arguments.api_key_env and not (api_key := os.environ.get(arguments.api_key_env)):
        raise UsageError("The environment variable that --api-key-env names is not set.")
    from toolwire.models.remote import Model

    return Model(name, dialect=arguments.dialect, base_url=arguments.base_url, api_key=api_key)
