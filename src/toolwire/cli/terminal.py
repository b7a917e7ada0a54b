"""Terminal output that escapes control characters in text from users, models and tools."""

from __future__ import annotations

import re
import shlex
import sys

from toolwire._util.text import escape_control_characters


def escape_controls(text: str) -> str:
    """Replace the characters that a terminal would interpret with escape sequences."""
    return escape_control_characters(text)


def escape_json_controls(text: str) -> str:
    """Escape control characters in JSON `text` without changing its decoded value."""
    return escape_control_characters(text, as_json=True)


def quote_shell_argument(text: str) -> str:
    """Quote `text` as one argument of a shell command that the user may paste."""
    if sys.platform == "win32":
        # No quoting works in both cmd and PowerShell, so replace the characters that they expand.
        return '"' + re.sub(r'["%$`!\n]', "_", text) + '"'
    return shlex.quote(text)


def print_stderr(text: str) -> None:
    """Print `text` to stderr with control characters escaped. Stdout is reserved for results."""
    print(escape_controls(text), file=sys.stderr, flush=True)
