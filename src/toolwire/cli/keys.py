"""`toolwire keys`: manage the gateway's client keys."""

from __future__ import annotations

from argparse import SUPPRESS, ArgumentParser, Namespace

from toolwire.cli.tables import print_json, print_table
from toolwire.cli.terminal import print_stderr
from toolwire.conversation import Json
from toolwire.gateway.config import read_config
from toolwire.gateway.key_manager import KeyManager

_ACTIONS = {
    "create": "Create a key, and print it once",
    "list": "List the keys, with their limits and this month's spend",
    "update": "Change the limits of a key",
    "revoke": "Revoke a key permanently",
}
_SETTINGS = {
    "team": ("NAME", "a [teams.NAME] table in the config"),
    "models": ("MODEL", "the models that the key may use"),
    "requests_per_minute": ("N", "the rate limit"),
    "monthly_cap": ("DOLLARS", "the spend cap for each calendar month"),
    "expires": ("TIME", "a duration such as 30d, or an ISO 8601 date or time (default zone: UTC)"),
}
_COLUMNS = {
    "name": "name",
    "source": "source",
    "status": "status",
    "team": "team",
    "models": "models",
    "expires": "expires",
    "requests_per_minute": "requests/min",
    "monthly_cap": "cap, $",
    "monthly_spend": "spend, $",
}


def add_arguments(parser: ArgumentParser) -> None:
    """Add the command's actions and options to `parser`."""
    config_help = "the gateway's TOML file"
    parser.add_argument("--config", metavar="FILE", help=config_help)
    actions = parser.add_subparsers(dest="action", required=True, metavar="ACTION")
    for action, summary in _ACTIONS.items():
        subparser = actions.add_parser(action, help=summary, description=summary)
        subparser.add_argument("--config", metavar="FILE", default=SUPPRESS, help=config_help)
        subparser.add_argument("--json", action="store_true", help="print JSON")
        if action == "list":
            subparser.add_argument("--all", action="store_true", help="include revoked keys")
        else:
            subparser.add_argument("name", metavar="NAME")
        if action in ("create", "update"):
            _add_settings(subparser, can_remove=action == "update")


def main(arguments: Namespace) -> int:
    """Perform the action, and return the exit status."""
    config = read_config(arguments.config)
    manager = KeyManager(config)
    if arguments.config is None:
        # A key in another ledger than the gateway's would be rejected with no further hint.
        print_stderr(f"Using the default ledger, {config.get_ledger_address()} (see --config).")
    settings = {name: value for name, value in vars(arguments).items() if name in _SETTINGS}
    if arguments.action == "list":
        keys = manager.list_keys(arguments.all)
        print_json({"version": 1, "keys": keys}) if arguments.json else _print_keys(keys)
        return 0
    if arguments.action == "create":
        key = manager.create_key(arguments.name, settings)
    elif arguments.action == "update":
        key = manager.update_key(arguments.name, settings)
    else:
        key = manager.revoke_key(arguments.name)
    if arguments.json:
        print_json({"version": 1, **key})
    elif arguments.action == "create":
        print_stderr(f'Created the key "{key["name"]}". Copy it now: it is not shown again.')
        print(key["key"])
    else:
        _print_keys([key])
    return 0


def _add_settings(parser: ArgumentParser, can_remove: bool) -> None:
    for name, (metavar, help_text) in _SETTINGS.items():
        option, group = name.replace("_", "-"), parser.add_mutually_exclusive_group()
        group.add_argument(
            f"--{option}",
            metavar=metavar,
            help=help_text,
            default=SUPPRESS,
            type=int if name == "requests_per_minute" else str,
            nargs="+" if name == "models" else None,
            action="extend" if name == "models" else "store",
        )
        if can_remove:
            group.add_argument(
                "--all-models" if name == "models" else f"--no-{option}",
                dest=name,
                action="store_const",
                const=None,
                default=SUPPRESS,
                help=f"remove the --{option} setting",
            )


def _print_keys(keys: list[Json]) -> None:
    if not keys:
        print("There are no keys.")
        return
    rows = []
    for key in keys:
        models = "(all)" if key["models"] is None else ", ".join(key["models"]) or "(none)"
        rows.append([models if column == "models" else key[column] for column in _COLUMNS])
    print_table(list(_COLUMNS.values()), rows, text_column_count=6)
