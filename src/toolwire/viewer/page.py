"""Renders self-contained HTML pages from the Jinja2 templates in `templates/`, and saves them."""

from __future__ import annotations

import os
import re
from base64 import b64encode
from collections.abc import Sequence
from functools import cache
from hashlib import sha256
from html import escape
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING

from toolwire._util.paths import restrict_permissions
from toolwire._util.text import escape_control_characters
from toolwire.viewer import parts
from toolwire.viewer.wire import format_json

if TYPE_CHECKING:
    from jinja2 import Environment

_INDENTATION = re.compile(r"^ +", re.MULTILINE)


def render_page(
    template_name: str, *, stylesheet_name: str, script_names: Sequence[str] = (), **context: object
) -> str:
    """Render a template that extends `base.html`. `context` must include `title`.

    The content security policy blocks network requests, and all styles and scripts except the
    files named here. That includes `style` attributes, so templates use classes or SVG.
    """
    style = _read_asset("page.css") + _read_asset(stylesheet_name)
    script = "".join(map(_read_asset, script_names))
    security_policy = (
        f"default-src 'none'; img-src data:; style-src {_hash_source(style)}; "
        f"script-src {_hash_source(script)}; base-uri 'none'; form-action 'none'"
    )
    template = _get_environment().get_template(template_name)
    return template.render(context, style=style, script=script, security_policy=security_policy)


def save_page(page: str, path: str | os.PathLike[str]) -> Path:
    """Write `page` to `path` with owner-only permissions, since it contains prompts and results."""
    Path(path).parent.mkdir(0o700, parents=True, exist_ok=True)
    with open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        if Path(path).is_file():
            restrict_permissions(file)
        file.write(page.encode())
    return Path(path)


@cache
def _get_environment() -> Environment:
    from jinja2 import Environment, FunctionLoader, StrictUndefined

    environment = Environment(
        loader=FunctionLoader(_load_template),
        autoescape=True,
        finalize=_finalize_value,
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(
        format_json=format_json, thousands="{:,}".format, element_text=_escape_element_text
    )
    environment.globals["parts"] = parts
    return environment


def _finalize_value(value: object) -> object:
    """Escape the control characters in an expression's value, before it is HTML-escaped."""
    # Macro output has `__html__` and is already escaped.
    if type(value) is not str and (isinstance(value, int) or hasattr(value, "__html__")):
        return value
    text = str(value)
    if text.isascii() and text.isprintable():
        return text
    # JSON escapes keep the text of the JSON views valid.
    return escape_control_characters(text.replace("\r\n", "\n"), as_json=True)


def _escape_element_text(text: str) -> str:
    """Escape `text` for use between tags only. Escaped quotes would double the size of JSON."""
    return escape(escape_control_characters(text, as_json=True), quote=False)


def _load_template(name: str) -> str:
    """Read a template without its indentation, which would be repeated for every step."""
    return _INDENTATION.sub("", _read_asset(name))


def _read_asset(name: str) -> str:
    return (files("toolwire.viewer") / "templates" / name).read_text(encoding="utf-8")


def _hash_source(source: str) -> str:
    return f"'sha256-{b64encode(sha256(source.encode()).digest()).decode()}'"
