"""Extraction of tool and parameter descriptions from docstrings."""

from __future__ import annotations

import re

_SECTION_TITLE = "(?:Args|Arguments|Params|Parameters|Returns|Raises)"
_SECTION = re.compile(
    rf"""
      ^{_SECTION_TITLE}:[ ]*(?:\n+[ ]+.*)+                        # Google
    | ^{_SECTION_TITLE}[ ]*\n-{{3,}}[ ]*(?:\n.+|\n+[ ]+.*|\n+\w.*\ :\ .*)+  # NumPy
    | ^:(?:param|arg|key|type|return|rtype|raise).*(?:\n[ ]+.*)*    # Sphinx
    """,
    re.MULTILINE | re.VERBOSE,
)


def parse_docstring(text: str) -> tuple[str, dict[str, str]]:
    """Return the tool description and the description of each parameter.

    The tool description is `text` without its parameter and exception sections.
    """
    if re.match(rf"{_SECTION_TITLE}:\n\S", text):  # The first line has lost its indentation.
        text = re.sub(r"\A.*(?:\n.+)+", lambda block: block[0].replace("\n", "\n    "), text)
    sections = _SECTION.findall(text)
    if not sections:
        return text, {}
    import docstring_parser

    # The parser drops prose between and after the sections, so it only gets the sections.
    parsed = docstring_parser.parse("\n\n".join(["Summary.", *sections]))
    if not parsed.meta:
        return text, {}
    parameters = {
        name.strip(" *\\"): " ".join((parameter.description or "").split())
        for parameter in parsed.params
        for name in parameter.arg_name.split(",")
    }
    description = _SECTION.sub("", text)
    for return_section in parsed.many_returns:
        if return_description := return_section.description or return_section.type_name:
            description += f"\n\nReturns: {return_description}"
    return re.sub(r"\n{3,}", "\n\n", description).strip(), parameters
