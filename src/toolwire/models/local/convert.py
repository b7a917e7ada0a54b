"""Converts a SmolLM2 checkpoint to an 8-bit GGUF file without torch."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from tqdm import tqdm  # type: ignore[import-untyped]

from toolwire.conversation import Json

QUANTIZATION = gguf.GGMLQuantizationType.Q8_0


def is_convertible(config: Json, tokenizer: Json) -> bool:
    """Return whether `convert_checkpoint` supports this architecture and tokenizer."""
    pretokenizers = (tokenizer.get("pre_tokenizer") or {}).get("pretokenizers", [])
    return (
        config.get("model_type") == "llama"
        and not config.get("rope_scaling")
        and config.get("torch_dtype", config.get("dtype")) == "bfloat16"
        and [step["type"] for step in pretokenizers] == ["Digits", "ByteLevel"]
    )


def convert_checkpoint(
    config_files: Mapping[str, Json], checkpoint: Path, output_path: Path
) -> None:
    """Write `checkpoint` to `output_path`. `config_files` maps file names to decoded JSON."""
    config = config_files["config.json"]
    writer = gguf.GGUFWriter(output_path, "llama")
    _write_architecture_metadata(writer, config)
    _write_tokenizer_metadata(writer, config_files)
    tensor_names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    with checkpoint.open("rb") as source:
        tensors = json.loads(source.read(int.from_bytes(source.read(8), "little")))
        tensors.pop("__metadata__", None)
        data_start = source.tell()
        for name, tensor in tensors.items():
            shape, gguf_name = tensor["shape"], tensor_names.get_name(name, (".weight",)) or name
            if len(shape) == 1:
                writer.add_tensor_info(gguf_name, shape, np.dtype(np.float32), 4 * shape[0])
            else:
                byte_shape = gguf.quant_shape_to_byte_shape(shape, QUANTIZATION)
                byte_count = math.prod(byte_shape)
                writer.add_tensor_info(
                    gguf_name, byte_shape, np.dtype(np.uint8), byte_count, QUANTIZATION
                )
        try:
            writer.write_header_to_file()
            writer.write_kv_data_to_file()
            writer.write_ti_data_to_file()
            for name, tensor in tqdm(tensors.items(), "Converting", leave=False, disable=None):
                start, end = tensor["data_offsets"]
                source.seek(data_start + start)
                weights = _read_bfloat16(source.read(end - start)).reshape(tensor["shape"])
                if ".q_proj." in name:
                    weights = _interleave_rotary_rows(weights, config["num_attention_heads"])
                elif ".k_proj." in name:
                    weights = _interleave_rotary_rows(weights, config["num_key_value_heads"])
                writer.write_tensor_data(
                    weights if weights.ndim == 1 else gguf.quantize(weights, QUANTIZATION)
                )
        finally:
            writer.close()


def _read_bfloat16(data: bytes) -> Any:
    return (np.frombuffer(data, "<u2").astype(np.uint32) << 16).view(np.float32)


def _interleave_rotary_rows(weights: Any, head_count: int) -> Any:
    """Reorder rows for RoPE: Transformers pairs a head's halves, llama.cpp adjacent rows."""
    return (
        weights.reshape(head_count, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)
    )


def _write_architecture_metadata(writer: gguf.GGUFWriter, config: Json) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def _write_tokenizer_metadata(writer: gguf.GGUFWriter, config_files: Mapping[str, Json]) -> None:
    tokenizer = config_files["tokenizer.json"]
    added_tokens = {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    vocabulary = tokenizer["model"]["vocab"] | added_tokens
    tokens = sorted(vocabulary, key=vocabulary.get)
    merges = tokenizer["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [
            gguf.TokenType.CONTROL if token in added_tokens else gguf.TokenType.NORMAL
            for token in tokens
        ]
    )
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in merges])
    writer.add_bos_token_id(config_files["config.json"]["bos_token_id"])
    writer.add_eos_token_id(config_files["config.json"]["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(config_files["tokenizer_config.json"]["chat_template"])
