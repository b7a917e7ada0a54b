"""Measures the recall and latency of tool search, and the size of the definitions that are sent.

Usage: python benchmarks/tool_search.py METATOOL_JSON [--embeddings]

METATOOL_JSON has `tools` and `[query, tool name]` pairs in `queries`, sampled from MetaTool
(github.com/HowieHwong/MetaTool, MIT licence, by Yue Huang and others). `--embeddings` needs
onnxruntime and tokenizers<1, and downloads all-MiniLM-L6-v2.
"""

import argparse
import json
import re
import statistics
import time
from pathlib import Path

from toolwire import Agent
from toolwire.testing import ScriptedServer, call
from toolwire.tool_search.index import ToolIndex

API_TOOLS_PATH = Path(__file__).parents[1] / "tests" / "tool_search" / "api_tools.json"
EMBEDDING_MODEL = "Xenova/all-MiniLM-L6-v2"


def normalize_name(name):
    return re.sub(r"[^\w-]", "_", name)


def create_tool(name, description, parameter_names=()):
    schema = {"type": "object", "properties": {key: {"type": "string"} for key in parameter_names}}
    definition = {"name": normalize_name(name), "description": description, "parameters": schema}
    return definition, lambda **_: "ok"


def load_embedder():
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(EMBEDDING_MODEL, "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(256)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    path = hf_hub_download(EMBEDDING_MODEL, "onnx/model.onnx")
    session = onnxruntime.InferenceSession(path, options)

    def embed_text(text):
        ids = tokenizer.encode(text).ids
        inputs = {"attention_mask": [[1] * len(ids)], "token_type_ids": [[0] * len(ids)]}
        return session.run(None, {"input_ids": [ids], **inputs})[0][0].mean(axis=0)

    return lambda texts: [embed_text(text) for text in texts]


def measure_recall(index, queries):
    return statistics.mean(
        normalize_name(expected) in [tool.name for tool in index.search(query)]
        for query, expected in queries
    )


def measure_latencies(index, queries):
    for query, _ in queries:
        start = time.perf_counter()
        index.search(query)
        yield (time.perf_counter() - start) * 1000


def measure_definition_bytes(tools, dialect, uses_search):
    """Return the bytes of the definitions in all the requests of a three-call task."""
    turns = []
    for definition, _ in tools[:3]:
        turns += [call("search_tools", query=definition["description"])] * uses_search
        turns.append(call(definition["name"]))
    with ScriptedServer(*turns, "Done.") as server:
        Agent(server.model(dialect), tools).run("Do three things.")
    return sum(len(json.dumps(request.body["tools"])) for request in server.requests)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("metatool_json", type=Path)
    parser.add_argument("--embeddings", action="store_true")
    arguments = parser.parse_args()
    data = json.loads(arguments.metatool_json.read_bytes())
    tools = [create_tool(each["name"], each["description"]) for each in data["tools"]]
    queries, rows = data["queries"], json.loads(API_TOOLS_PATH.read_bytes())
    api_tools = [create_tool(name, text, keys.split()) for name, text, keys, _ in rows]
    api_queries = [(query, row[0]) for row in rows for query in row[3]]

    print("| Recall at 5 | Tuning half | Held-out half | All | API tools |\n|---|---|---|---|---|")
    embedders = {"Default": None} | ({"MiniLM": load_embedder()} if arguments.embeddings else {})
    for label, embed in embedders.items():
        index = ToolIndex(tools, embed=embed)
        recalls = [measure_recall(index, queries[start::2]) for start in (0, 1)]
        recalls.append(statistics.mean(recalls))
        recalls.append(measure_recall(ToolIndex(api_tools + tools, embed=embed), api_queries))
        print(f"| {label} | {' | '.join(f'{recall:.1%}' for recall in recalls)} |")

    catalog = [
        (definition | {"name": f"{definition['name']}_{copy_index}"}, function)
        for copy_index in range(3)
        for definition, function in api_tools + tools
    ][:500]
    percentiles = statistics.quantiles(measure_latencies(ToolIndex(catalog), queries), n=100)
    print(f"\n500 tools: median {percentiles[49]:.2f} ms, p99 {percentiles[98]:.2f} ms")
    for dialect in ("chat", "messages", "responses"):
        # Without search the task takes 4 requests. Chat rejects 500 tools, so sum batches of 50.
        full_size = sum(
            measure_definition_bytes(catalog[start : start + 50], dialect, False)
            for start in range(0, 500, 50)
        )
        saving = 1 - measure_definition_bytes(catalog, dialect, True) / full_size
        print(f"{dialect}: definitions are {saving:.1%} smaller")


if __name__ == "__main__":
    main()
