"""`toolwire models`: print the gateway's catalog."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from toolwire._util.text import escape_control_characters
from toolwire.cli.tables import print_json, print_table
from toolwire.conversation import Json
from toolwire.gateway.catalog import Catalog
from toolwire.gateway.config import read_config


def add_arguments(parser: ArgumentParser) -> None:
    """Add the command's options to `parser`."""
    parser.add_argument("names", nargs="*", metavar="MODEL", help="only these models")
    parser.add_argument("--config", metavar="FILE", help="the gateway's TOML file")
    parser.add_argument("--json", action="store_true", help="in the format of /v1/models")


def main(arguments: Namespace) -> int:
    """Print the catalog, and return the exit status."""
    catalog = Catalog(read_config(arguments.config))
    entries = [
        catalog.find_route(name).build_catalog_entry(False)
        for name in arguments.names or catalog.routes
    ]
    if arguments.json:
        print_json({"object": "list", "data": entries})
        return 0
    header = ["model", "provider", "tools", "context", "max output", "$/M input", "$/M output"]
    print_table(header, [_build_table_row(entry) for entry in entries], text_column_count=3)
    if not arguments.names and (patterns := catalog.list_model_names()[len(entries) :]):
        print(escape_control_characters(f"\nAlso served: {', '.join(patterns)}"))
    return 0


def _build_table_row(entry: Json) -> list[object]:
    capabilities, price = entry["capabilities"], entry["price"] or {}
    tools = "yes" if capabilities["forced_tools"] else "unforced" if capabilities["tools"] else "no"
    limits = [entry["context_length"], entry["max_output_tokens"]]
    return [entry["id"], entry["owned_by"], tools, *limits, price.get("input"), price.get("output")]
