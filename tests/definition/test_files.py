import sys

import pytest

from toolwire.definition.files import load_tools
from toolwire.errors import UsageError

UNDECORATED_SOURCE = (
    "from os.path import join\ndef add(a: int): return a\ndef _hidden(): ...\nalias = add\n"
)
IMPORTS = "from toolwire.definition import tool\nfrom toolwire.tools.clock import *\n"


@pytest.fixture
def write_file(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))

    def write_file(name, source, encoding="utf-8"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(source, encoding)
        return str(tmp_path / name)

    return write_file


@pytest.mark.parametrize(
    ("source", "names"),
    [
        (UNDECORATED_SOURCE, ["add"]),
        (IMPORTS + UNDECORATED_SOURCE, ["get_current_time", "add"]),
        (IMPORTS + UNDECORATED_SOURCE + "@tool\ndef pay(): ...", ["get_current_time", "pay"]),
        (
            IMPORTS + UNDECORATED_SOURCE + "pay = tool(lambda: 1, name='pay')",
            ["get_current_time", "pay"],
        ),
        (
            IMPORTS + UNDECORATED_SOURCE + "pay = Tool.from_definition({'name': 'pay'}, add)",
            ["get_current_time", "pay"],
        ),
    ],
)
def test_load_tools_file_returns_tools_or_public_functions(write_file, source, names):
    file_path = write_file("tools.py", "from toolwire.definition import Tool\n" + source)
    assert [tool.name for tool in load_tools(file_path)] == names


def test_load_tools_named_function_keeps_approval(write_file):
    file_path = write_file(
        "tools.py", IMPORTS + UNDECORATED_SOURCE + "guarded = tool(add, approve=True)"
    )
    assert load_tools(f"{file_path}:add")[0].approve


@pytest.mark.skipif(sys.platform == "win32", reason="every Windows path has a drive")
def test_load_tools_drive_letter_is_parsed_as_path(write_file, tmp_path, monkeypatch):
    write_file("C:/tools.py", UNDECORATED_SOURCE)
    monkeypatch.chdir(tmp_path)
    assert load_tools("C:/tools.py")[0].name == load_tools("C:/tools.py:add")[0].name == "add"


def test_load_tools_sibling_import_does_not_shadow_stdlib(write_file):
    write_file("vat_rates.py", "RATE = 15")
    source = "import calendar, vat_rates\ndef ভ্যাট(): return vat_rates.RATE, calendar.MONDAY\r\n"
    assert load_tools(write_file("calendar.py", source, "utf-8-sig"))[0]() == (15, 0)


def test_load_tools_same_file_twice_shares_module_state(write_file):
    file_path = write_file(
        "state.py", "seen = []\ndef put(): seen.append(1)\ndef get(): return seen"
    )
    load_tools(f"{file_path}:put")[0]()
    assert load_tools(f"{file_path}:get")[0]() == [1]


@pytest.mark.parametrize(
    ("source", "suffix", "message"),
    [
        (UNDECORATED_SOURCE, "x", "no such file"),
        (UNDECORATED_SOURCE, ":sub", "has no sub; available: add"),
        ("x = 1", "", "no tools"),
        ("x = 1", ":x", "must be a function"),
        ("def (", "", "SyntaxError"),
        ("\nimport no_such_module", "", "line 2: ModuleNotFoundError"),
        ("raise SystemExit('a\\nb')", "", "SystemExit: a b"),
    ],
)
def test_load_tools_invalid_file_raises_one_line_error(write_file, source, suffix, message):
    with pytest.raises(UsageError, match=message) as exc_info:
        load_tools(write_file("tools.py", source) + suffix)
    assert "\n" not in str(exc_info.value)
