#!/usr/bin/env python3
"""Write a GGUF model for the tests and the benchmark of the ggml back end. It needs the gguf package, but not PyTorch.

The SmolLM2 models are downloaded from Hugging Face. The random ones use SmolLM2's tokenizer.
"""

import argparse
import json
import os
import shutil
import urllib.request
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from numpy.typing import NDArray

SMALLEST_SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"

Weights = Iterator[tuple[str, NDArray[np.float32]]]


@dataclass
class Shape:
    layers: int
    width: int
    feed_forward: int
    heads: int
    kv_heads: int
    vocabulary: int = 49152
    experts: int = 0
    rope_base: float = 100000.0


def download(repository: str, name: str) -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    target = cache / "gxcl" / repository / name
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        hub = os.environ.get("HF_ENDPOINT") or "https://huggingface.co"
        partial = target.with_name(f"{name}.{os.getpid()}.partial")
        urllib.request.urlretrieve(f"{hub}/{repository}/resolve/main/{name}", partial)
        shutil.move(partial, target)
    return target


def read_json(path: Path) -> Any:
    return json.loads(path.read_text(encoding="utf-8"))


def add_tokenizer(writer: gguf.GGUFWriter, vocabulary: int) -> None:
    """Add SmolLM2's tokenizer, with unused tokens at its end if the model's vocabulary is larger."""
    tokenizer = read_json(download(SMALLEST_SMOLLM2, "tokenizer.json"))
    tokens = sorted(tokenizer["model"]["vocab"], key=tokenizer["model"]["vocab"].get)
    types = [gguf.TokenType.NORMAL] * len(tokens)
    for added in tokenizer["added_tokens"]:
        types[added["id"]] = gguf.TokenType.CONTROL
    for index in range(len(tokens), vocabulary):
        tokens.append(f"[unused{index}]")
        types.append(gguf.TokenType.UNUSED)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(types)
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)
    writer.add_add_bos_token(False)
    writer.add_chat_template(read_json(download(SMALLEST_SMOLLM2, "tokenizer_config.json"))["chat_template"])


def write_model(path: Path, shape: Shape, weights: Weights, matrix_type: Type) -> None:
    partial = path.with_name(f"{path.name}.partial")
    writer = gguf.GGUFWriter(partial, "llama")
    writer.add_block_count(shape.layers)
    writer.add_context_length(8192)
    writer.add_embedding_length(shape.width)
    writer.add_feed_forward_length(shape.feed_forward)
    writer.add_head_count(shape.heads)
    writer.add_head_count_kv(shape.kv_heads)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_rope_freq_base(shape.rope_base)
    writer.add_rope_dimension_count(shape.width // shape.heads)
    if shape.experts:
        writer.add_expert_count(shape.experts)
        writer.add_expert_used_count(2)
    add_tokenizer(writer, shape.vocabulary)
    for name, values in weights:
        # llama.cpp keeps norms and the experts' router in f32.
        stored_type = Type.F32 if values.ndim == 1 or "ffn_gate_inp" in name else matrix_type
        writer.add_tensor(name, gguf.quantize(values, stored_type), raw_dtype=stored_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    partial.rename(path)


def read_bf16_safetensors(path: Path) -> Weights:
    with path.open("rb") as file:
        header_size = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(header_size))
    header.pop("__metadata__", None)
    data = np.memmap(path, np.uint8, "r", offset=8 + header_size)
    for name, entry in header.items():
        start, end = entry["data_offsets"]
        widened = data[start:end].view(np.uint16).astype(np.uint32) << 16
        yield name, widened.view(np.float32).reshape(entry["shape"])


def interleave_head_halves(matrix: NDArray[np.float32], heads: int) -> NDArray[np.float32]:
    """Reorder the rows of a query or key matrix. llama.cpp rotates neighbours where transformers rotates halves."""
    by_halves = matrix.reshape(heads, 2, -1, matrix.shape[1])
    return np.ascontiguousarray(by_halves.transpose(0, 2, 1, 3)).reshape(matrix.shape)


def write_smollm2(path: Path, repository: str, matrix_type: Type) -> None:
    config = read_json(download(repository, "config.json"))
    shape = Shape(
        layers=config["num_hidden_layers"],
        width=config["hidden_size"],
        feed_forward=config["intermediate_size"],
        heads=config["num_attention_heads"],
        kv_heads=config["num_key_value_heads"],
        rope_base=config["rope_theta"],
    )
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, shape.layers)

    def weights() -> Weights:
        for name, values in read_bf16_safetensors(download(repository, "model.safetensors")):
            heads = {"q_proj": shape.heads, "k_proj": shape.kv_heads}.get(name.split(".")[-2])
            reordered = interleave_head_halves(values, heads) if heads else values
            yield names.get_name(name, try_suffixes=[".weight"]), reordered

    write_model(path, shape, weights(), matrix_type)


def random_weights(shape: Shape) -> Weights:
    random = np.random.default_rng(0)

    def matrix(*sizes: int) -> NDArray[np.float32]:
        return random.standard_normal(sizes, np.float32) / np.float32(sizes[-1] ** 0.5)

    norm = np.ones(shape.width, np.float32)
    kv_width = shape.width // shape.heads * shape.kv_heads
    experts = [shape.experts] if shape.experts else []
    suffix = "_exps" if shape.experts else ""
    yield "token_embd.weight", random.standard_normal((shape.vocabulary, shape.width), np.float32)
    yield "output_norm.weight", norm
    yield "output.weight", matrix(shape.vocabulary, shape.width)
    for layer in range(shape.layers):
        yield f"blk.{layer}.attn_norm.weight", norm
        yield f"blk.{layer}.attn_q.weight", matrix(shape.width, shape.width)
        yield f"blk.{layer}.attn_k.weight", matrix(kv_width, shape.width)
        yield f"blk.{layer}.attn_v.weight", matrix(kv_width, shape.width)
        yield f"blk.{layer}.attn_output.weight", matrix(shape.width, shape.width)
        yield f"blk.{layer}.ffn_norm.weight", norm
        if shape.experts:
            yield f"blk.{layer}.ffn_gate_inp.weight", matrix(shape.experts, shape.width)
        yield f"blk.{layer}.ffn_gate{suffix}.weight", matrix(*experts, shape.feed_forward, shape.width)
        yield f"blk.{layer}.ffn_up{suffix}.weight", matrix(*experts, shape.feed_forward, shape.width)
        yield f"blk.{layer}.ffn_down{suffix}.weight", matrix(*experts, shape.width, shape.feed_forward)


def write_random(path: Path, shape: Shape) -> None:
    write_model(path, shape, random_weights(shape), Type.Q4_0)


MODELS: dict[str, Callable[[Path], None]] = {
    # The tests compare greedy tokens. With quantised weights ggml also rounds the activations to 8 bits, which makes
    # the last bit of a sum enough to turn a close choice of token.
    "smollm2-135m-f32": lambda path: write_smollm2(path, SMALLEST_SMOLLM2, Type.F32),
    "smollm2-360m-q8_0": lambda path: write_smollm2(path, "HuggingFaceTB/SmolLM2-360M-Instruct", Type.Q8_0),
    "random-experts-q4_0": lambda path: write_random(path, Shape(2, 256, 768, heads=4, kv_heads=4, experts=4)),
    # This has the shape of Llama-3.2-1B, but an output matrix of its own.
    "random-1b-q4_0": lambda path: write_random(path, Shape(16, 2048, 8192, heads=32, kv_heads=8, vocabulary=128256)),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("path", type=Path)
    args = parser.parse_args()
    args.path.parent.mkdir(parents=True, exist_ok=True)
    MODELS[args.model](args.path)


if __name__ == "__main__":
    main()
