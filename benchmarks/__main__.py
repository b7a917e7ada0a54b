"""Prints the tables of docs/performance.md: all of them, or those named."""

import sys
from importlib import import_module

TABLES = ("loop", "gateway", "calculator", "verification", "local_state", "store", "scale")

names = sys.argv[1:] or TABLES
if not set(names) <= set(TABLES):
    sys.exit(f"The tables are: {', '.join(TABLES)}")
for name in names:
    print(f"\n## {name}\n", flush=True)
    import_module(name).main()
