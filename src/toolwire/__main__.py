"""Entry point for `python -m toolwire`."""

import sys

from toolwire.cli import main

sys.exit(main())
