"""Resolves a model source to a GGUF file, downloading it to the cache if necessary."""

from __future__ import annotations

import json
import re
import shutil
import sys
from pathlib import Path

from toolwire._util.paths import get_cache_directory
from toolwire.errors import ToolwireError, UsageError, require_extra

DEFAULT_REPOSITORY = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
DEFAULT_REVISION = "31b70e2e869a7173562077fd711b654946d38674"

_HUB_SOURCE = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?::(\w[\w.-]*))?", re.ASCII)
_SHARD = re.compile(r"-\d{5}-of-\d{5}")
_QUANTIZATION = re.compile(r"(?<![a-z0-9])([it]?q\d|b?fp?(16|32)|mxfp4)")
_AUXILIARY_FILE = re.compile(r"mmproj|projector|^(mtp|draft|ggml-vocab)[-_]")
_CONFIG_FILENAMES = ("config.json", "tokenizer.json", "tokenizer_config.json")


class DownloadError(ToolwireError):
    """A model is not in the cache and its download failed."""


def resolve_model_path(source: str) -> Path:
    """Return the GGUF path for a file path, `OWNER/NAME` or `OWNER/NAME:QUANTIZATION`."""
    path = Path(source).expanduser()
    if path.is_file():
        return path.resolve()
    match = _HUB_SOURCE.fullmatch(source)
    if not match or (source.endswith(".gguf") and not match[2]):
        raise UsageError(f"{source!r} is neither a GGUF file nor a repository such as OWNER/NAME.")
    repository, quantization = match.groups()
    revision = DEFAULT_REVISION if repository == DEFAULT_REPOSITORY else "main"
    name = "--".join(filter(None, [*repository.split("/"), quantization, revision[:12]]))
    model_path = get_cache_directory().resolve() / "models-v1" / f"{name}.gguf"
    if not model_path.is_file():
        _install_model(repository, revision, quantization, model_path)
    return model_path


def select_gguf_file(filenames: list[str], quantization: str | None) -> str | None:
    """Return the GGUF file that matches `quantization`. By default, prefer Q4_K_M."""
    shards = [name for name in filenames if name.endswith(".gguf") and _SHARD.search(name)]
    gguf_files = sorted((name for name in filenames if _is_model_file(name, bool(shards))), key=len)
    for candidate in [quantization] if quantization else ["q4_k_m", "q4_0", "q8_0", ""]:
        for name in gguf_files:
            if candidate.lower() in name.lower():
                return name
    if any((quantization or "").lower() in name.lower() for name in shards):
        raise UsageError(
            "The GGUF weights are split into several files. Choose a single-file quantization, "
            "or merge the files with llama-gguf-split and pass the path of the result. "
            f"Available: {', '.join(gguf_files) or 'no single-file GGUF model'}"
        )
    if quantization:
        raise UsageError(
            f"No GGUF file matches {quantization!r}. Available: {', '.join(gguf_files)}"
        )
    return None


def _is_model_file(path: str, has_shards: bool) -> bool:
    """Return whether `path` is a complete model, and not a shard or an auxiliary file."""
    name = path.rpartition("/")[2].lower()
    if not name.endswith(".gguf") or _SHARD.search(name) or _AUXILIARY_FILE.search(name):
        return False
    # A model that was quantized with an importance matrix can have "imatrix" in its name too.
    may_be_auxiliary = has_shards or "imatrix" in path.lower()
    return not may_be_auxiliary or bool(_QUANTIZATION.search(name))


def _install_model(
    repository: str, revision: str, quantization: str | None, model_path: Path
) -> None:
    with require_extra("local"):
        from filelock import FileLock

    model_path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(model_path.with_suffix(".lock"))
    try:
        lock.acquire(blocking=False)
    except TimeoutError:
        print(f"Waiting for another process to download {repository}.", file=sys.stderr)
        lock.acquire()
    # Only a complete file is renamed to `model_path`. A retry reuses the staged files.
    staging_directory = model_path.with_suffix(".partial")
    try:
        if not model_path.is_file():
            _fetch_model(repository, revision, quantization, staging_directory).replace(model_path)
        shutil.rmtree(staging_directory, ignore_errors=True)
    finally:
        lock.release()


def _fetch_model(
    repository: str, revision: str, quantization: str | None, staging_directory: Path
) -> Path:
    with require_extra("local"):
        import huggingface_hub as hub

        from toolwire.models.local.convert import convert_checkpoint, is_convertible

    def download_file(name: str) -> Path:
        return Path(
            hub.hf_hub_download(repository, name, revision=revision, local_dir=staging_directory)
        )

    def download_weights(name: str) -> Path:
        size = hub.get_hf_file_metadata(hub.hf_hub_url(repository, name, revision=revision)).size
        size_label = f"{size / 1e9:.2f} GB" if size else "size unknown"
        print(
            f"Downloading {repository} ({size_label}), once, to {staging_directory.parent}",
            file=sys.stderr,
        )
        return download_file(name)

    try:
        filenames = hub.list_repo_files(repository, revision=revision)
        if name := select_gguf_file(filenames, quantization):
            return download_weights(name)
        is_complete = {*_CONFIG_FILENAMES, "model.safetensors"} <= set(filenames)
        with hub.utils.disable_progress_bars():  # type: ignore[attr-defined]
            config_files = {
                name: json.loads(download_file(name).read_bytes())
                for name in _CONFIG_FILENAMES
                if is_complete
            }
        if not is_complete or not is_convertible(
            config_files["config.json"], config_files["tokenizer.json"]
        ):
            raise UsageError(f"{repository} has no single-file GGUF model and is not a SmolLM2.")
        checkpoint = download_weights("model.safetensors")
    except UsageError:
        shutil.rmtree(staging_directory, ignore_errors=True)
        raise
    except Exception as error:  # huggingface_hub raises its own, transport and OS errors.
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise DownloadError(f"Toolwire cannot download {repository}: {reason}") from error
    print(f"Converting {repository} for llama.cpp.", file=sys.stderr)
    convert_checkpoint(config_files, checkpoint, staging_directory / "model.gguf")
    return staging_directory / "model.gguf"
