"""Compatibility with the files in `released/`, which Toolwire 0.1.0 wrote. Do not regenerate."""

import json
import shutil
from pathlib import Path

from lab.released.shop_tools import get_price, pay_invoice

from toolwire.lab.eval import Case, Variant, evaluate
from toolwire.testing import ScriptedModel, ScriptedServer, call

RELEASED_DIRECTORY = Path(__file__).with_name("released")
PARCEL_DEFINITION = {
    "name": "track_parcel",
    "description": "Track a parcel.",
    "input_schema": {"type": "object", "properties": {"code": {"type": "string"}}},
}
CASES = [
    Case("What do 3 mugs cost?", "get_price", {"item": "mug", "quantity": 3}, 360),
    Case("Pay 500 taka.", "pay_invoice", {"amount": 500}, result={"receipt": 7}),
    Case("Hello.", "none"),
    Case("Hello.", "none"),
]
VARIANTS = [
    Variant("reworded", system="", description={"get_price": "Prices."}),
    Variant("no tool", tools=False),
]


def test_evaluate_released_record_resumes_without_requests(tmp_path):
    record_path = shutil.copy(RELEASED_DIRECTORY / "eval_record.jsonl", tmp_path)
    model = ScriptedModel("Unexpected request.", repeat=True, name="recorded")
    evaluation = evaluate(
        CASES,
        model,
        [get_price, pay_invoice, PARCEL_DEFINITION],
        variants=VARIANTS,
        record=record_path,
        system="Be brief.",
        max_tokens=200,
        temperature=0,
    )
    assert (evaluation.resumed_count, len(model.requests)) == (12, 0)
    assert [scores.passed.count for scores in evaluation.scores.values()] == [4, 4, 0]


def test_catalog_released_probe_file_sets_capabilities(run_command, tmp_path):
    shutil.copy(RELEASED_DIRECTORY / "probe.json", tmp_path)
    with ScriptedServer() as server:
        Path("gateway.toml").write_text(
            f'[providers.own]\nbase_url = "{server.base_url()}"\n'
            '[models.small]\nprovider = "own"\nprobe = "probe.json"\n',
            "utf-8",
        )
        result = run_command("models", "--config", "gateway.toml", "--json")
    [entry] = json.loads(result.out)["data"]
    assert entry["capabilities"] == {"tools": True, "forced_tools": False}


def test_probe_command_same_endpoint_reproduces_released_file(run_command):
    def respond(request):
        return call("get_weather", city="Dhaka") if request.tools else "Hello."

    with ScriptedServer(respond, repeat=True, forcing="refuse") as server:
        run_command("probe", "small", "--base-url", server.base_url(), "-o", "probe.json")
    expected = (RELEASED_DIRECTORY / "probe.json").read_text("utf-8")
    assert Path("probe.json").read_text("utf-8") == expected
