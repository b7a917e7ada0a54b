"""Tests of download and conversion against a mock Hugging Face hub."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from toolwire.errors import UsageError
from toolwire.models.local.weights import resolve_model_path, select_gguf_file

gguf = pytest.importorskip("gguf", reason="needs the local extra")

WEIGHTS = bytes(range(256)) * 80_000


class MockHubHandler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        files = self.server.files
        if "/tree/" in self.path and files:
            entries = [{"type": "file", "path": name, "size": 1, "oid": "0"} for name in files]
            body = json.dumps(entries).encode()
        else:
            body = files.get(self.path.rpartition("/")[2], b"")
        self.send_response(200 if body else 403)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", f'"{hashlib.sha256(body).hexdigest()}"')
        self.send_header("X-Repo-Commit", "a" * 40)
        self.end_headers()
        return body

    def do_GET(self):
        body = self.do_HEAD()
        if body is WEIGHTS and self.server.on_partial_download:
            self.wfile.write(body[: len(body) * 3 // 4])
            self.server.on_partial_download()
        else:
            self.wfile.write(body)

    def log_request(self, *_):
        self.server.request_count += 1


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), MockHubHandler) as server:
        server.files, server.request_count, server.on_partial_download = {}, 0, None
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
        monkeypatch.setenv("TOOLWIRE_CACHE", str(tmp_path))
        monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def start_download(setup_code=""):
    script = f"{setup_code}\nfrom toolwire.models.local.weights import resolve_model_path\n"
    script += "resolve_model_path('acme/model')"
    return subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.PIPE, text=True)


def run_download(setup_code=""):
    process = start_download(setup_code)
    return process.communicate()[1], process.returncode


def list_cached_models(cache_directory):
    return list(cache_directory.glob("models-v1/*.gguf"))


def build_smollm_files():
    """Return a SmolLM2-format checkpoint with one small tensor of ones."""
    integer_keys = "max_position_embeddings hidden_size intermediate_size num_hidden_layers"
    integer_keys += " num_attention_heads num_key_value_heads bos_token_id eos_token_id"
    config = dict.fromkeys(integer_keys.split(), 1) | {"rms_norm_eps": 1e-5, "rope_theta": 1e4}
    tensors = {"model.embed_tokens.weight": {"shape": [2, 32], "data_offsets": [0, 128]}}
    config_files = {
        "config.json": config | {"model_type": "llama", "torch_dtype": "bfloat16"},
        "tokenizer.json": {
            "pre_tokenizer": {"pretokenizers": [{"type": "Digits"}, {"type": "ByteLevel"}]},
            "added_tokens": [],
            "model": {"vocab": {"a": 0, "aa": 1}, "merges": ["a a"]},
        },
        "tokenizer_config.json": {"chat_template": "<|im_start|>"},
    }
    header = json.dumps(tensors).encode()
    checkpoint = len(header).to_bytes(8, "little") + header + b"\x80\x3f" * 64
    files = {name: json.dumps(value).encode() for name, value in config_files.items()}
    return files | {"model.safetensors": checkpoint}


def test_download_concurrent_processes_fetch_once_and_print_size(hub, tmp_path):
    hub.files = {"model-Q4_K_M.gguf": WEIGHTS}
    processes = [start_download(), start_download()]
    stderr = "".join(process.communicate()[1] for process in processes)
    assert stderr.count("Downloading acme/model (0.02 GB)") == 1
    assert [path.read_bytes() == WEIGHTS for path in list_cached_models(tmp_path)] == [True]
    hub.request_count = 0
    assert (run_download(), hub.request_count) == (("", 0), 0)


def test_download_killed_leaves_no_partial_model(hub, tmp_path):
    hub.files = {"model.gguf": WEIGHTS}
    hub.on_partial_download = lambda: process.kill()
    process = start_download()
    process.communicate()
    assert list_cached_models(tmp_path) == []
    hub.on_partial_download = None
    run_download()
    assert [path.read_bytes() == WEIGHTS for path in list_cached_models(tmp_path)] == [True]
    assert list(tmp_path.glob("models-v1/*.partial")) == []


def test_conversion_killed_leaves_no_partial_model(hub, tmp_path):
    hub.files = build_smollm_files()
    assert run_download("import gguf, os; gguf.quantize = lambda *_: os._exit(9)")[1] == 9
    assert list_cached_models(tmp_path) == []
    run_download()
    [tensor] = gguf.GGUFReader(*list_cached_models(tmp_path)).tensors
    assert abs(gguf.dequantize(tensor.data, tensor.tensor_type) - 1).max() < 0.01


@pytest.mark.parametrize("offline", ["0", "1"])
def test_download_failure_prints_error_without_traceback(hub, offline):
    pytest.importorskip("xllamacpp", reason="needs the local extra")
    process = subprocess.run(
        [sys.executable, "-m", "toolwire", "run", "--model", "local:acme/model", "Hello"],
        env=os.environ | {"HF_HUB_OFFLINE": offline},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 1
    assert "cannot download acme/model" in process.stderr
    assert "Traceback" not in process.stderr


def test_download_unsupported_repository_fails(hub):
    hub.files = {"pytorch_model.bin": b"x"}
    assert "has no single-file GGUF model" in run_download()[0]


def test_select_gguf_file_defaults_to_q4_k_m_unless_specified():
    files = ["m-Q8_0.gguf", "mmproj-Q4_K_M.gguf", "model-Q4_K_M.gguf", "m-F16-00001-of-00002.gguf"]
    assert select_gguf_file(files, None) == "model-Q4_K_M.gguf"
    assert select_gguf_file(files, "q8_0") == "m-Q8_0.gguf"
    with pytest.raises(UsageError, match=r"Available: m-Q8_0\.gguf"):
        select_gguf_file(files, "F16")


@pytest.mark.parametrize("source", ["absent.gguf", "models/absent.gguf", "../a/b", "qwen"])
def test_resolve_model_path_missing_file_raises_usage_error(source):
    with pytest.raises(UsageError, match="neither a GGUF file nor a repository"):
        resolve_model_path(source)
