"""`ToolIndex`: terms, ranking, embeddings and invalid input."""

import json
import re
import sys
import unicodedata
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal

import pytest

from toolwire import Tool, tool
from toolwire.errors import UsageError
from toolwire.tool_search.index import ToolIndex

METATOOL_PATH = Path(__file__).parents[3] / "shared" / "tool-search" / "metatool.json"
API_ROWS = json.loads(Path(__file__).with_name("api_tools.json").read_bytes())


def create_tool(name, description="", parameter_names=()):
    schema = {"type": "object", "properties": {key: {"type": "string"} for key in parameter_names}}
    name = re.sub(r"[^\w-]", "_", name)
    return {"name": name, "description": description, "parameters": schema}, lambda **_: "ok"


def search_names(index, query, limit=5):
    return [each.name for each in index.search(query, limit)]


def measure_recall(tools, queries):
    index = ToolIndex(tools)
    hits = [create_tool(name)[0]["name"] in search_names(index, query) for query, name in queries]
    return sum(hits) / len(hits)


def embed_topics(texts):
    return [
        [float(bool(re.search(topic, text))) for topic in ("rain|weather", "pay")] for text in texts
    ]


TOPIC_TOOLS = [create_tool("send", "Make a payment."), create_tool("forecast", "Get the weather.")]


def test_search_any_tool_input_returns_tools():
    def get_invoice(): ...

    existing = tool(get_invoice, name="void_invoice")
    found = ToolIndex(iter([get_invoice, existing, create_tool("pay_invoice")])).search("invoice")
    assert [type(each) for each in found] == [Tool] * 3
    assert found[1] is existing


@pytest.mark.parametrize(
    ("text", "query"),
    [
        ("listOpenInvoices", "invoice"),
        ("parseHTTPResponse", "http"),
        ("crm.contacts-search", "contact"),
        ("GitHub", "github"),
        ("Shortens URLs", "url"),
        ("Schedules meetings", "SCHEDULING"),
        ("Réserve un café", unicodedata.normalize("NFD", "café")),
        ("查询天气", "天气"),
        ("मौसम बताता है", "मौसम"),
        ("ফরম ১৬", "16"),
        ("দোকান", unicodedata.normalize("NFD", "দোকানে")),
        ("সম\u09df", "সময\u09bcের"),
        ("র\u200d্যাব", "র্যাব"),
        ("টাকা", "টাকার"),
        ("ঢাকা", "ঢাকায়"),
        ("বিল", "বিলগুলোর"),
        ("বই", "বইয়ের"),
        ("ডাক্তার", "ডাক্তারকে"),
        ("গ্রাহকের", "গ্রাহকদের"),
        ("চালান", "চালানটি"),
        ("পাঠায়", "পাঠাও"),
        ("বাড়ি", "বাড়ী"),
    ],
)
def test_search_other_word_form_matches(text, query):
    index = ToolIndex([create_tool("other", "Unrelated. অন্য"), create_tool("expected", text)])
    assert search_names(index, query) == ["expected"]


@pytest.mark.parametrize("query", ["", "  ", "?!", "the", "zebra", "বল", "\ud800", "কা" * 9999])
def test_search_without_match_returns_nothing(query):
    assert ToolIndex([create_tool("pay", "Pay the bill. বিল")]).search(query) == []


def test_search_parameter_or_enum_value_matches():
    def export(file_format: Literal["csv", "parquet"], recipient: str): ...

    index = ToolIndex([*TOPIC_TOOLS, export])
    assert search_names(index, "parquet") == search_names(index, "recipients") == ["export"]


def test_search_same_bengali_stem_ranks_exact_form_first():
    index = ToolIndex([create_tool("rice", "চাল"), create_tool("invoice", "চালান")])
    assert search_names(index, "চালান", 1) == ["invoice"]


def test_search_exact_name_ranks_first():
    index = ToolIndex([create_tool("users_get", "Get users."), create_tool("get_user")])
    assert search_names(index, "get_user") == ["get_user", "users_get"]


def test_search_equal_scores_keep_order_within_limit():
    index = ToolIndex([create_tool(f"pay_{number}") for number in range(9)])
    assert search_names(index, "pay", 3) == ["pay_0", "pay_1", "pay_2"]
    assert index.search("pay", 0) == []


def test_search_from_threads_gives_same_results():
    index = ToolIndex([create_tool(name, text) for name, text, *_ in API_ROWS])
    queries = [query for row in API_ROWS for query in row[3]]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(index.search, queries)) == list(map(index.search, queries))


def test_search_api_tools_has_high_recall():
    tools = [create_tool(name, text, keys.split()) for name, text, keys, _ in API_ROWS]
    assert measure_recall(tools, [(query, row[0]) for row in API_ROWS for query in row[3]]) >= 0.85


@pytest.mark.skipif(not METATOOL_PATH.exists(), reason="needs the MetaTool sample")
def test_search_metatool_has_expected_recall():
    data = json.loads(METATOOL_PATH.read_bytes())
    tools = [create_tool(each["name"], each["description"]) for each in data["tools"]]
    assert measure_recall(tools, data["queries"]) >= 0.59


@pytest.mark.parametrize("has_numpy", [True, False])
def test_search_with_embeddings_matches_meaning_and_embeds_tools_once(has_numpy, monkeypatch):
    if not has_numpy:
        monkeypatch.setitem(sys.modules, "numpy", None)
    batch_sizes = []

    def embed(texts):
        batch_sizes.append(len(texts))
        yield from embed_topics(texts)

    index = ToolIndex(TOPIC_TOOLS, embed=embed)
    assert search_names(index, "rain") == ["forecast"]
    assert search_names(index, "sending") == ["send"]
    assert index.search("zebra") == index.search("") == []
    assert batch_sizes == [2, 1, 1, 1]


def test_index_without_tools_does_not_embed():
    assert ToolIndex([], embed=lambda _: 1 / 0).search("pay") == []


async def embed_asynchronously(texts): ...


@pytest.mark.parametrize(
    ("embed", "message"),
    [
        ("model", "must be a function"),
        (embed_asynchronously, "synchronous"),
        (lambda _: None, "list of numbers"),
        (lambda _: [1.0, 2.0], "list of numbers"),
        (lambda _: ["12", "34"], "list of numbers"),
        (lambda _: [[1.0]], "1 vectors for 2 texts"),
        (lambda _: [[], []], "empty"),
        (lambda _: [[1.0], [1.0, 2.0]], "lengths 1 and 2"),
        (lambda texts: [[1.0] * len(texts)] * len(texts), "lengths 2 and 1"),
        (lambda _: [[1.0], [float("nan")]], "NaN"),
    ],
)
def test_index_invalid_embedding_raises(embed, message):
    with pytest.raises(UsageError, match=message):
        ToolIndex(TOPIC_TOOLS, embed=embed).search("pay")


@pytest.mark.parametrize(
    ("tools", "query", "limit", "message"),
    [(print, "a", 1, "tools must"), ([], None, 1, "query must"), ([], "a", -1, "limit must")],
)
def test_search_invalid_argument_raises(tools, query, limit, message):
    with pytest.raises(UsageError, match=message):
        ToolIndex(tools).search(query, limit)
