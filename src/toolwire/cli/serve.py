"""`toolwire serve`: start the gateway."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from toolwire.cli.terminal import print_stderr
from toolwire.errors import UsageError, require_extra
from toolwire.gateway.config import Config, read_config

_MAX_WORKERS = 256


def add_arguments(parser: ArgumentParser) -> None:
    """Add the command's options to `parser`."""
    parser.add_argument("--config", metavar="FILE", help="providers, models and keys, in TOML")
    parser.add_argument("--host", default="127.0.0.1", help="a non-loopback host requires keys")
    parser.add_argument(
        "--port", type=int, default=8000, help="default: 8000; 0 selects a free port"
    )
    parser.add_argument("--workers", type=int, default=1, metavar="N", help="number of processes")
    parser.add_argument("--strict", action="store_true", help="reject lossy translations")


def main(arguments: Namespace) -> int:
    """Run the gateway until it is stopped, and return the exit status."""
    if not 1 <= arguments.workers <= _MAX_WORKERS:
        raise UsageError(f"--workers must be from 1 to {_MAX_WORKERS}, got {arguments.workers}.")

    def load_config() -> Config:
        config = read_config(arguments.config)
        config.strict |= arguments.strict
        config.request_log = config.request_log is not False
        return config

    config = load_config()
    with require_extra("gateway"):
        from toolwire.gateway.app import Gateway
        from toolwire.gateway.server import create_listener, run_server

    # Created even with several workers, so that a config error is reported once, before they start.
    gateway = Gateway(config)
    with create_listener(arguments.host, arguments.port, gateway.requires_key) as listener:
        host, port = listener.getsockname()[:2]
        address = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"

        def announce_start() -> None:
            print_stderr(f"Serving on {address} (the base URL for Anthropic; for OpenAI add /v1)")
            print_stderr(f"Models: {', '.join(gateway.catalog.list_model_names())}")

        run_server(gateway, load_config, listener, arguments.workers, announce_start)
    return 0
