import csv
import io
import json
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from toolwire import UsageError
from toolwire.lab.eval import Case, Variant, read_cases, read_variants

HEADER = ["id", "prompt", "tool", "arguments", "answer"]
ROWS = [
    ["a", "Pay ৳1,250.50; say\nso", "pay", '{"amount": 1250.50, "to": "রাফি"}', "1250.50"],
    ["b", "Hello", "none", "", ""],
]
CASES = [
    Case(ROWS[0][1], "pay", {"amount": Decimal("1250.50"), "to": "রাফি"}, "1250.50", id="a"),
    Case("Hello", "none", id="b"),
]


def format_csv(rows, **options):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | options).writerows(rows)
    return text.getvalue()


@pytest.fixture
def read_file(tmp_path):
    def read_file(text, name="cases.csv", reader=read_cases):
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return reader(tmp_path / name)

    return read_file


@given(
    bom=st.sampled_from(["", "\ufeff"]),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    delimiter=st.sampled_from(",;\t"),
    case=st.sampled_from([str.lower, str.upper, lambda name: f" Expected {name.title()} "]),
    title=st.sampled_from([[], [["Cases, for the prompt"]], [["Prompt", "", ""], [""] * 5]]),
    empty_rows=st.sampled_from([[], [[]], [[""] * 5]]),
)
def test_read_cases_any_csv_format_returns_same_cases(
    tmp_path_factory, bom, newline, delimiter, case, title, empty_rows
):
    rows = [*title, map(case, HEADER), *empty_rows, ROWS[0], *empty_rows, ROWS[1], *empty_rows]
    path = tmp_path_factory.mktemp("cases") / "cases.csv"
    path.write_text(bom + format_csv(rows, delimiter=delimiter), "utf-8", newline=newline)
    assert read_cases(path) == CASES


@pytest.mark.parametrize("heading", ["Expected result", "correct_answer", "Answer expected"])
def test_read_cases_answer_alias_among_other_columns_is_mapped(read_file, heading):
    [case] = read_file(f"Question,expect_tool,{heading},Result,Answer notes\nHi,pay,5,Sent,mine")
    assert case == Case("Hi", "pay", answer="5", result="Sent", id="line 2")


def test_read_cases_json_lines_matches_csv(read_file):
    first = dict(zip(HEADER, ROWS[0], strict=True)) | {"arguments": "ARGUMENTS", "note": "mine"}
    lines = [json.dumps(first).replace('"ARGUMENTS"', ROWS[0][3])]
    lines += ['{"ID": "b", "Prompt": "Hello", "Tool": null}']
    assert read_file("\ufeff" + "\r\n\r\n".join(lines), "cases.jsonl") == CASES
    assert read_file(f"[{','.join(lines)}]", "cases.json") == CASES


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", 'header row with a "prompt"'),
        ("prompt\n", "contains no cases"),
        ("prompt,answer\nWhat is 1,000 + 1?,1001", "line 2 has more cells"),
        ('prompt,answer\n"Open,1\nNext,2', "quotation marks"),
        ("prompt,anwser\nHi,1", "Is it 'answer'"),
        ("prompt,Tool to call\nHi,pay", "Is it 'tool'"),
        ("prompt,answer\n,1", "line 2: a case needs a prompt"),
        ("prompt,arguments\nHi,city=Dhaka", "line 2: the arguments must be JSON"),
        ("prompt,answer\nHi,1.23457E+15", "corrupted by a spreadsheet"),
        ("prompt;answer\nA;3,5\nB;1.250", "line 3.*thousands or decimals"),
        ('{"prompt": "Hi"}\n{"prompt": }', "line 2.*not valid JSON"),
        ('{"prompt": "Hi", "answer": NaN}', "text or a number"),
        ("prompt\nCafé".encode("cp1252"), "not UTF-8"),
    ],
)
def test_read_cases_ambiguous_file_raises_with_cause(read_file, text, message):
    with pytest.raises(UsageError, match=message):
        read_file(text)


def test_read_variants_toml_file_returns_variants(read_file):
    text = '\ufeff["weak one"]\r\ndescription = "Sums"\r\n\r\n[bare]\r\ntools = false\r\n'
    expected = [Variant("weak one", description="Sums"), Variant("bare", tools=False)]
    assert read_file(text, "v.toml", read_variants) == expected
    with pytest.raises(UsageError, match=r"\[bare\].*unknown field `tool`"):
        read_file("[bare]\ntool = false", "v.toml", read_variants)


@pytest.mark.parametrize("heading", ["Expected Response", "expected_value", "ans", "সঠিক উত্তর"])
def test_read_cases_answer_alias_is_mapped(read_file, heading):
    assert read_file(f"prompt,{heading}\nThe capital?,Dhaka\n")[0].answer == "Dhaka"


@pytest.mark.parametrize(
    "text",
    ["prompt,Expected total\nx,5", "prompt,answer,notes\nx,3,592", "prompt,answer\nx,8.801712E+12"],
)
def test_read_cases_corrupted_answer_raises(read_file, text):
    with pytest.raises(UsageError, match="line"):
        read_file(text)


@pytest.mark.parametrize(
    "row",
    [
        "ঢাকার আবহাওয়া কেমন?,,",
        "Weather in ঢাকা,,",
        "Is কাল a holiday?,,",
        "What is 18% of ৳500?,,",
        "Is it paid?,,না",
        'Weather?,"{""city"": ""北京""}",',
    ],
)
def test_read_cases_characters_replaced_by_excel_names_line_and_fix(tmp_path, row):
    path = tmp_path / "cases.csv"
    path.write_bytes(f"prompt,arguments,answer\nHi,,\n{row}".encode("cp1252", "replace"))
    with pytest.raises(UsageError, match=r"line 3: .* lost characters .*CSV UTF-8"):
        read_cases(path)


@pytest.mark.parametrize("header", ["প্রশ্ন,উত্তর", "prompt,উত্তর"])
def test_read_cases_header_replaced_by_excel_names_fix(tmp_path, header):
    path = tmp_path / "cases.csv"
    path.write_bytes(f"{header}\nHi,Hello".encode("cp1252", "replace"))
    with pytest.raises(UsageError, match=r"line 1: .*CSV UTF-8"):
        read_cases(path)


@pytest.mark.parametrize(
    "prompt",
    ["Why?????", "Is it paid ???", "What is a ?? b?", "কেন????", "What is 5+5????", "2 + ? = 5"],
)
def test_read_cases_typed_question_marks_are_retained(tmp_path, prompt):
    path = tmp_path / "cases.csv"
    path.write_text(f"prompt,notes\n{prompt},?????", "utf-8")
    assert read_cases(path)[0].prompt == prompt


@pytest.mark.parametrize("text", ["prompt\nHi", '{"prompt": "Hi"}'])
def test_read_cases_markdown_fence_is_ignored(tmp_path, text):
    path = tmp_path / "cases.txt"
    path.write_text(f"```text\n{text}\n```\n", "utf-8")
    assert [case.prompt for case in read_cases(path)] == ["Hi"]
