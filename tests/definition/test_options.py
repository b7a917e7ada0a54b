import re

import pytest

from toolwire import Tool, UsageError, tool
from toolwire.tools.mcp import mcp_tools

TOOL_FACTORIES = [
    lambda **options: tool(**options)(pay_invoice),
    lambda **options: tool(tool(pay_invoice), **options),
    lambda **options: Tool.from_definition({"name": "pay_invoice"}, pay_invoice, **options),
]


def pay_invoice(): ...


@pytest.mark.parametrize(
    "create_tool", [*TOOL_FACTORIES, lambda **options: Tool(pay_invoice, **options)]
)
@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("name", 5),
        ("description", ["Pay."]),
        *(("timeout", value) for value in ("5", 0, -1, True, float("nan"))),
        ("approve", "always"),
        ("approve", None),
        *((option, "no") for option in ("repeatable", "inline", "check", "calculator", "final")),
    ],
)
def test_tool_invalid_option_raises_with_name_and_value(create_tool, option, value):
    with pytest.raises(UsageError, match=f"{option} must be .*, got {re.escape(repr(value))}$"):
        create_tool(**{option: value})


@pytest.mark.parametrize("create_tool", TOOL_FACTORIES)
def test_tool_unknown_option_raises_with_valid_names(create_tool):
    with pytest.raises(UsageError, match=r"unknown option aprove=True; .*approve"):
        create_tool(aprove=True)


def test_mcp_tools_invalid_timeout_raises_before_connecting():
    with pytest.raises(UsageError, match=r"timeout must be .*, got '5'"):
        mcp_tools("server.py", timeout="5")
