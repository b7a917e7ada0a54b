import json
from pathlib import Path

import pytest

from toolwire import UsageError
from toolwire.lab.lint import RULES, lint_tools
from toolwire.tools import calculator, get_current_time, web_search

ROOT = Path(__file__).parents[2]
COMPLETE_DESCRIPTION = (
    "Finds an invoice. Use it when a customer asks about a bill. Returns the amount due."
)
STRING_SCHEMA = {"type": "string", "description": "A code such as INV-42"}


def make_definition(
    name="find_invoice", description=COMPLETE_DESCRIPTION, properties=None, **keywords
):
    schema = {"type": "object", "properties": properties or {"number": STRING_SCHEMA}, **keywords}
    return {"name": name, "description": description, "input_schema": schema}


def get_finding_codes(*tools, **options):
    return [finding.code for finding in lint_tools(tools, **options).findings]


def make_nested_schema(levels):
    return {
        "type": "object",
        "properties": {"inner": make_nested_schema(levels - 1) if levels > 1 else STRING_SCHEMA},
    }


def find_misclassified_lines(file):
    for line in Path(__file__).with_name(file).read_text(encoding="utf-8").splitlines():
        if not line.startswith("#"):
            missing, name, text = line.replace("\\n", "\n").split(" | ", 2)
            tool = make_definition(name, text, {"q": {"type": "string"}})
            codes = get_finding_codes(tool, ignore=["parameter-undescribed"])
            expected = [] if missing == "ok" else [f"description-{missing}"]
            if not (codes if missing == "any" else codes == expected):
                yield line


def test_lint_tools_labeled_descriptions_match_labels():
    assert list(find_misclassified_lines("descriptions.txt")) == []


def test_lint_tools_held_out_descriptions_match_documented_accuracy():
    false_positive_flags = [
        line.startswith("ok") for line in find_misclassified_lines("untuned_descriptions.txt")
    ]
    assert (false_positive_flags.count(True), false_positive_flags.count(False)) == (3, 1)


def test_lint_tools_lesson_calculator_passes(shared_directory):
    record_calculator_run = (shared_directory / "background/single-tool-lesson.txt").read_text(
        encoding="utf-8"
    )
    tool, _ = json.JSONDecoder().raw_decode(
        record_calculator_run, record_calculator_run.index('{\n  "name": "calculator"')
    )
    assert get_finding_codes(tool) == []
    assert "description-vague" in get_finding_codes(tool | {"description": "Calculates math"})


def test_lint_tools_built_in_tools_pass():
    report = lint_tools([calculator, get_current_time, web_search()])
    assert report.findings == []
    assert list(report.tokens) == ["calculator", "get_current_time"]
    assert all(50 < tokens < 300 for tokens in report.tokens.values())


def test_lint_tools_recorded_accepted_tools_have_no_rejections(shared_directory):
    checked_count = 0
    for path in (shared_directory / "recorded").glob("*.jsonl"):
        for exchange in map(json.loads, path.read_bytes().splitlines()):
            tools, provider = (exchange["request"] or {}).get("tools"), exchange["provider"]
            if tools and exchange["status"] == 200 and provider in ("anthropic", "openai"):
                codes = get_finding_codes(*tools, providers=[provider])
                assert [c for c in codes if not c.startswith(("description", "parameter"))] == []
                checked_count += 1
    assert checked_count > 200


@pytest.mark.parametrize(
    ("parameter", "code", "path"),
    [
        ({"type": "string"}, "parameter-undescribed", ""),
        ({"type": "string", "description": "The number"}, "parameter-undescribed", ""),
        ({"type": "object", "properties": {"a": {}}}, "parameter-undescribed", "/properties/a"),
        (make_nested_schema(3), "deep-nesting", "/properties/inner" * 3),
        (STRING_SCHEMA | {"type": "str"}, "invalid-definition", "/type"),
        (STRING_SCHEMA | {"default": 5}, "inconsistent-schema", ""),
        (STRING_SCHEMA | {"enum": ["a"], "default": "b"}, "inconsistent-schema", ""),
        (STRING_SCHEMA | {"enum": [1]}, "inconsistent-schema", ""),
        (STRING_SCHEMA | {"minLength": 3, "maxLength": 2}, "inconsistent-schema", ""),
        (STRING_SCHEMA | {"$ref": "#/$defs/Gone"}, "inconsistent-schema", ""),
        (STRING_SCHEMA | {"type": "array"}, "tool-schema", ""),
        (STRING_SCHEMA | {"type": "number", "exclusiveMinimum": 0}, "tool-schema", ""),
    ],
)
def test_lint_tools_invalid_parameter_reports_path(parameter, code, path):
    [finding] = lint_tools(
        [make_definition(properties={"code": STRING_SCHEMA, "number": parameter})]
    ).findings
    assert (finding.code, finding.place) == (code, f"find_invoice /properties/number{path}")
    assert finding.fix


def test_lint_tools_self_describing_or_documented_parameter_passes():
    node = {"type": "object", "properties": {"next": {"$ref": "#/$defs/Node"}}}
    properties = {
        "unit": {"enum": ["kg", "maund"]},
        "hotel_name": {"type": "string", "description": "The name of the hotel", "default": None},
        "repo": {"type": "string"},
        "tree": {"$ref": "#/$defs/Node"},
    }
    described = f"{COMPLETE_DESCRIPTION}\n\nArgs:\n    repo: As owner/name"
    assert (
        get_finding_codes(
            make_definition("find", described, properties, **{"$defs": {"Node": node}})
        )
        == []
    )


def test_lint_tools_rejection_names_selected_providers():
    tool = make_definition("x" * 70, anyOf=[{"required": ["number"]}])
    assert [finding.message.partition(":")[0] for finding in lint_tools([tool]).findings] == [
        "refused by anthropic, openai, gemini",
        "refused by openai",
    ]
    assert get_finding_codes(tool, providers=["anthropic"]) == ["tool-schema"]
    assert set(get_finding_codes(make_definition("চালান"))) == {"tool-name"}
    assert get_finding_codes(make_definition() | {"strict": True}) == ["strict-schema"]
    assert "tool-count" in get_finding_codes(*(make_definition(f"t{n}") for n in range(129)))


@pytest.mark.parametrize(
    ("first", "second", "are_similar"),
    [
        (("get_invoice", "Fetch an invoice."), ("find_invoice", COMPLETE_DESCRIPTION), True),
        (("getUser", "Reads a profile."), ("get_user", "Shows an account."), True),
        (("bill", COMPLETE_DESCRIPTION), ("dues", COMPLETE_DESCRIPTION), True),
        (("a", "গ্রাহকের চালান খুঁজে বের করে।"), ("b", "গ্রাহকের চালান খুঁজে বের করে দেয়।"), True),
        (
            ("get_invoice", f"{COMPLETE_DESCRIPTION} For drafts use find_invoice."),
            ("find_invoice", COMPLETE_DESCRIPTION),
            False,
        ),
        (("get_order", "Fetch an order by id."), ("search_orders", "Search orders by day."), False),
        (("add", "Add two numbers."), ("multiply", "Multiply two numbers."), False),
        (
            ("find_invoice", COMPLETE_DESCRIPTION),
            ("find_receipt", COMPLETE_DESCRIPTION.replace("invoice", "receipt")),
            False,
        ),
        (("kg_to_lb", "Convert kg to lb."), ("lb_to_kg", "Convert lb to kg."), False),
    ],
)
def test_lint_tools_similar_tools_are_confusable(first, second, are_similar):
    assert (
        "confusable-tools" in get_finding_codes(make_definition(*first), make_definition(*second))
    ) == are_similar


def test_lint_tools_conflicting_definitions_are_reported():
    first = make_definition(properties={"customer_id": STRING_SCHEMA})
    second = make_definition("pay", properties={"customerId": STRING_SCHEMA | {"type": "integer"}})
    assert get_finding_codes(first, second, ignore=["confusable-tools"]) == ["inconsistent-schema"]
    assert get_finding_codes(first, first) == ["duplicate-tool"]
    assert get_finding_codes(make_definition(required=["numbr"])) == ["inconsistent-schema"]


def test_lint_tools_invalid_definition_does_not_stop_checks():
    assert get_finding_codes(
        {"description": COMPLETE_DESCRIPTION}, 5, make_definition(description="")
    ) == [
        "invalid-definition",
        "invalid-definition",
        "description-missing",
    ]


def test_lint_tools_ignore_applies_globally_or_per_tool():
    tools = make_definition("a", ""), make_definition("b", "")
    assert get_finding_codes(*tools, ignore=["description-missing"]) == []
    assert [f.tool for f in lint_tools(tools, ignore=["description-missing:a"]).findings] == ["b"]
    with pytest.raises(UsageError, match="no rule 'descripton'"):
        get_finding_codes(*tools, ignore=["descripton"])


def test_lint_docs_list_every_rule():
    manual = (ROOT / "docs/lint.md").read_text(encoding="utf-8")
    assert [code for code in RULES if f"`{code}`" not in manual] == []


VAGUE_DEFINITION = make_definition("calculator", "Calculates math")
CHAT_DEFINITION = {
    "name": "calculator",
    "description": "Calculates math",
    "parameters": VAGUE_DEFINITION["input_schema"],
}


@pytest.mark.parametrize(
    "document",
    [
        VAGUE_DEFINITION,
        [VAGUE_DEFINITION],
        {"tools": [{"type": "function", "function": CHAT_DEFINITION}]},
        [{"type": "namespace", "name": "sums", "tools": [{"type": "function", **CHAT_DEFINITION}]}],
        {"tools": [{"functionDeclarations": [CHAT_DEFINITION]}]},
    ],
)
def test_lint_command_provider_formats_with_bom_are_parsed(run_command, document):
    Path("tools.json").write_text(json.dumps(document, indent=1), "utf-8-sig", newline="\r\n")
    result = run_command(
        "lint", "tools.json", "--json", "--ignore", "description-when,description-vague"
    )
    [finding] = json.loads(result.out)["findings"]
    assert (result.code, finding["code"], finding["place"]) == (
        1,
        "description-returns",
        "calculator",
    )


def test_lint_command_python_file_reports_source_line(run_command):
    Path("weak_sums.py").write_text('\ndef add(a: int):\n    "Calculates math"\n', "utf-8-sig")
    result = run_command("lint", "weak_sums.py")
    assert result.code == 1
    assert "weak_sums.py:2 add /properties/a: parameter-undescribed" in result.out
    assert run_command("lint", "calculator").code == 0


def test_lint_command_mcp_server_reports_findings(run_command):
    result = run_command("lint", f'mcp:"{ROOT / "tests/mcp_servers/shop.py"}"')
    assert result.code == 1
    assert "facts: description-missing" in result.out


@pytest.mark.parametrize(
    ("text", "message"),
    [("", "is empty"), ("[{]", "line 1"), ("[]", "no tool"), ("[" * 10**5, "deep")],
)
def test_lint_command_invalid_file_error_names_file(run_command, text, message):
    Path("tools.json").write_text(text, "utf-8")
    result = run_command("lint", "tools.json")
    assert result.code == 2
    assert "tools.json" in result.err and message in result.err


def test_lint_command_control_characters_are_escaped(run_command):
    Path("tools.json").write_text(json.dumps(make_definition("\x1b[2J")), "utf-8")
    assert "\x1b" not in run_command("lint", "tools.json").out


def test_lint_command_large_server_lists_errors_first_and_groups_advice(run_command):
    schema = {"type": "object", "properties": {"owner": {"type": "string"}}}
    definitions = [
        {"name": f"get_report_{number}", "description": "Gets data", "inputSchema": schema}
        for number in range(117)
    ]
    for definition in definitions[-4:]:
        definition["inputSchema"] = {**schema, "required": ["repo"]}
    Path("tools.json").write_text(json.dumps(definitions), "utf-8")
    result = run_command("lint", "tools.json")
    errors, advice = result.out.split("Advice:")
    assert result.code == 1 and len(result.out.splitlines()) < 80
    assert "inconsistent-schema: 4 findings" in errors and "description-" not in errors
    assert all(f"get_report_{number}" in errors for number in range(113, 117))
    assert "description-vague: 117 findings in 117 tools" in advice and "4 errors" in advice
    assert run_command("lint", "tools.json", "--all").out.count(": description-vague:") == 117
    report = json.loads(run_command("lint", "tools.json", "--json").out)
    assert {tuple(item) for item in report["findings"]} == {
        ("code", "place", "message", "fix", "tool")
    }
