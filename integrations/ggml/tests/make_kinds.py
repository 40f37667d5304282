#!/usr/bin/env python3
"""Write a tiny GGUF model with random weights for each kind of layer whose cache `gxcl plan` counts in its own way.

Usage: make_kinds.py FOLDER
"""

import sys
from pathlib import Path

import gguf
import numpy as np

LAYERS = 6
WIDTH = 256
FEED_FORWARD = 512
TOKENS = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *(f"w{word}" for word in range(1789))]

NORM = [WIDTH]
DENSE = {"ffn_gate": [FEED_FORWARD, WIDTH], "ffn_up": [FEED_FORWARD, WIDTH], "ffn_down": [WIDTH, FEED_FORWARD]}
ATTENTION = {"attn_q": [512, WIDTH], "attn_k": [256, WIDTH], "attn_v": [256, WIDTH], "attn_output": [WIDTH, 512]}
ATTENTION |= {"attn_q_norm": [64], "attn_k_norm": [64]}
HEADS = {"attention.head_count": 8, "attention.key_length": 64, "attention.value_length": 64}
SSM = {"ssm.conv_kernel": 4, "ssm.inner_size": 512, "ssm.state_size": 64, "ssm.time_step_rank": 8, "ssm.group_count": 2}


def gemma3():
    """It has five sliding layers and a full one."""
    layer = ATTENTION | DENSE | {"ffn_norm": NORM, "post_attention_norm": NORM, "post_ffw_norm": NORM}
    return HEADS | {"attention.head_count_kv": 4, "attention.sliding_window": 128}, [layer] * LAYERS


def deepseek2():
    """It has latent attention."""
    settings = {"attention.head_count": 4, "attention.head_count_kv": 1, "rope.dimension_count": 32}
    settings |= {"attention.key_length": 160, "attention.value_length": 128, "attention.kv_lora_rank": 128}
    settings |= {"attention.key_length_mla": 96, "attention.value_length_mla": 64, "attention.q_lora_rank": 64}
    settings |= {"leading_dense_block_count": LAYERS, "expert_feed_forward_length": 32, "expert_shared_count": 0}
    layer = {"attn_q_a_norm": [64], "attn_kv_a_norm": [128], "attn_q_a": [64, WIDTH], "attn_q_b": [4 * 96, 64]}
    layer |= {"attn_kv_a_mqa": [160, WIDTH], "attn_k_b": [4, 128, 64], "attn_v_b": [4, 64, 128]}
    return settings, [layer | DENSE | {"attn_output": [WIDTH, 4 * 64], "ffn_norm": NORM}] * LAYERS


def nemotron_h():
    """It has Mamba-2 layers, feed-forward layers and attention layers."""
    settings = HEADS | SSM | {"attention.head_count_kv": [0, 0, 4] * 2, "feed_forward_length": [0, FEED_FORWARD, 0] * 2}
    mamba = {"ssm_in": [2 * 512 + 256 + 8, WIDTH], "ssm_conv1d": [768, 4], "ssm_conv1d.bias": [768], "ssm_dt.bias": [8]}
    mamba |= {"ssm_a.": [8, 1], "ssm_d.": [8, 1], "ssm_norm": [2, 256], "ssm_out": [WIDTH, 512]}
    feed_forward = {name: DENSE[name] for name in ("ffn_up", "ffn_down")}
    attention = {name: shape for name, shape in ATTENTION.items() if "norm" not in name}
    return settings, [mamba, feed_forward, attention] * 2


def qwen35():
    """It has two layers of linear attention before each full one."""
    settings = HEADS | SSM | {"attention.head_count_kv": 4, "full_attention_interval": 3}
    settings |= {"rope.dimension_sections": [11, 11, 10, 0]}
    common = DENSE | {"post_attention_norm": NORM}
    linear = {"attn_qkv": [768, WIDTH], "attn_gate": [512, WIDTH], "ssm_conv1d": [768, 4], "ssm_dt.bias": [8]}
    linear |= {
        "ssm_a.": [8],
        "ssm_beta": [8, WIDTH],
        "ssm_alpha": [8, WIDTH],
        "ssm_norm": [64],
        "ssm_out": [WIDTH, 512],
    }
    full = ATTENTION | {"attn_q": [1024, WIDTH]}
    return settings, [linear | common, linear | common, full | common] * 2


def write_model(path, architecture, settings, layers):
    """A tensor's name gets `.weight`, unless it has a dot of its own. A dot at its end is dropped."""
    writer = gguf.GGUFWriter(path, architecture)
    common = {"block_count": LAYERS, "context_length": 8192, "embedding_length": WIDTH}
    for key, value in (common | {"feed_forward_length": FEED_FORWARD} | settings).items():
        add = writer.add_array if isinstance(value, list) else writer.add_uint32
        add(f"{architecture}.{key}", value)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(TOKENS)
    types = [gguf.TokenType.CONTROL] * 3 + [gguf.TokenType.BYTE] * 256
    writer.add_token_types(types + [gguf.TokenType.NORMAL] * (len(TOKENS) - len(types)))

    shapes = {"token_embd.weight": [len(TOKENS), WIDTH], "output_norm.weight": NORM}
    for number, layer in enumerate(layers):
        for name, shape in (layer | {"attn_norm": NORM}).items():
            shapes[f"blk.{number}." + (name.rstrip(".") if "." in name else f"{name}.weight")] = shape
    random = np.random.default_rng(0)
    for name, shape in shapes.items():
        values = random.standard_normal(shape, np.float32) / 16
        if name == "token_embd.weight":
            # The model then never chooses a byte, which alone is not valid UTF-8.
            values[: len(types)] /= 100
        writer.add_tensor(name, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for describe in (gemma3, deepseek2, nemotron_h, qwen35):
        write_model(folder / f"{describe.__name__}.gguf", describe.__name__, *describe())
