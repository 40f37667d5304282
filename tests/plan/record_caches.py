"""Measures the cache that transformers allocates for shrunken models, and prints transformers_caches.jsonl.

Usage, in a Python with PyTorch and transformers: record_caches.py [MODEL_TYPE...] > transformers_caches.jsonl

Each model starts from its stock config, with fewer and narrower layers. It reads a prompt in bfloat16, and the bytes of
all tensors in the cache that it returns are added up, layer by layer. Without arguments, the model types are those
that the file already has.
"""

import json
import sys
from itertools import zip_longest
from pathlib import Path

import torch
import transformers
from transformers import AutoConfig, AutoModel
from transformers.cache_utils import EncoderDecoderCache

TOKENS = 512
# A stock config gets those of these settings that it has.
SHRUNKEN = {
    "num_hidden_layers": 6,
    "hidden_size": 128,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "intermediate_size": 64,
    "moe_intermediate_size": 32,
    "moe_shared_expert_intermediate_size": 32,
    "shared_expert_intermediate_size": 32,
    "intermediate_size_mlp": 64,
    "num_experts": 8,
    "num_local_experts": 8,
    "n_routed_experts": 8,
    "num_experts_per_tok": 2,
    "n_group": 1,
    "topk_group": 1,
    "q_lora_rank": 64,
    "index_n_heads": 2,
    "sliding_window": 128,
    "attention_chunk_size": 128,
    "vocab_size": 256,
    "vocab_size_per_layer_input": 256,
    "pad_token_id": 0,
}
MAMBA2_HEADS = {"mamba_n_heads": 4, "mamba_d_head": 64}
# These models need more settings to be valid when shrunken, or to have each of their kinds of layer.
SETTINGS = {
    "bamba": MAMBA2_HEADS | {"attn_layer_indices": [2, 5]},
    "deepseek_v4": {"o_groups": 2, "o_lora_rank": 32, "num_key_value_heads": 1},
    "falcon_h1": MAMBA2_HEADS | {"mamba_d_ssm": 256},
    "gemma3n_text": {"num_hidden_layers": 10, "num_kv_shared_layers": 5},
    "gemma4_text": {"num_hidden_layers": 12, "num_kv_shared_layers": 6},
    "glm_moe_dsa": {"index_topk_freq": 3},
    "granitemoehybrid": MAMBA2_HEADS | {"layer_types": ["mamba", "mamba", "attention"] * 2},
    "lfm2": {"full_attn_idxs": [2, 5]},
    "mamba2": {"num_heads": 8, "head_dim": 32},
    "minimax_m3_vl_text": {"layer_types": ["full_attention", "indexed_attention"] * 3},
    "mistral_large4_text": {"kv_source_layers": [0, 0, 2, 3, 2, 2], "index_topk_pattern": "FSFFFS"},
    "nemotron_h": {"hybrid_override_pattern": "M-*EM*", "mamba_num_heads": 8},
    "qwen2": {"use_sliding_window": True, "sliding_window": 128, "max_window_layers": 4},
    "t5": {"num_layers": 4, "num_decoder_layers": 4, "d_model": 128, "d_ff": 64},
    "whisper": {"encoder_layers": 2, "decoder_layers": 4, "encoder_attention_heads": 4, "decoder_attention_heads": 4},
    "zamba2": {"layers_block_type": ["mamba", "mamba", "hybrid"] * 2},
    "zaya": {"num_experts_per_tok": 1, "layer_types": ["hybrid", "hybrid_sliding"] * 3, "sliding_window": 128},
}


def shrunken_config(model_type):
    stock = AutoConfig.for_model(model_type)
    stored = stock.to_dict()
    settings = {}
    for key, value in SHRUNKEN.items():
        stored_key = key if key in stored else stock.attribute_map.get(key)
        if stored.get(stored_key) is not None:
            settings[stored_key] = value
    if "kv_lora_rank" in stored:
        settings["num_key_value_heads"] = SHRUNKEN["num_attention_heads"]
    return AutoConfig.for_model(model_type, **(settings | SETTINGS.get(model_type, {})))


def tensors_in(value):
    if isinstance(value, torch.Tensor):
        return [value]
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in tensors_in(item)]
    return []


def tensors_by_layer(cache):
    if isinstance(cache, EncoderDecoderCache):
        own = tensors_by_layer(cache.self_attention_cache)
        cross = tensors_by_layer(cache.cross_attention_cache)
        return [first + second for first, second in zip(own, cross, strict=True)]
    # MiniMax keeps its states in a list beside the layers.
    layers = zip_longest(map(vars, cache.layers), getattr(cache, "linear_cache", []))
    return [tensors_in(layer) for layer in layers]


def run_prompt(config):
    """Returns the tensors in each layer's cache, and the number of tokens."""
    model = AutoModel.from_config(config, dtype=torch.bfloat16, experts_implementation="batched_mm").eval()
    prompt = torch.randint(3, 200, (1, TOKENS))
    inputs = {"input_ids": prompt}
    if config.model_type == "whisper":
        prompt = prompt[:, : config.max_target_positions]
        audio = torch.zeros(1, config.num_mel_bins, 2 * config.max_source_positions, dtype=torch.bfloat16)
        inputs = {"input_features": audio}
    if config.is_encoder_decoder:
        inputs["decoder_input_ids"] = prompt
    with torch.no_grad():
        output = model(**inputs, use_cache=True)
    cache = output["cache_params" if "cache_params" in output else "past_key_values"]
    return tensors_by_layer(cache), prompt.shape[1]


def measure(model_type):
    config = shrunken_config(model_type)
    saved_config = json.loads(config.to_json_string())
    try:
        # The meta device allocates the same tensors without computing, but it cannot run code that reads values.
        with torch.device("meta"):
            layers, tokens = run_prompt(config)
    except (RuntimeError, NotImplementedError):
        layers, tokens = run_prompt(config)
    return {
        "model_type": model_type,
        "tokens": tokens,
        "bytes_by_layer": [sum(tensor.nbytes for tensor in layer) for layer in layers],
        "made_with": f"transformers {transformers.__version__}, PyTorch {torch.__version__}",
        "config": saved_config,
    }


def recorded_model_types():
    lines = Path(__file__).with_name("transformers_caches.jsonl").read_text().splitlines()
    return [json.loads(line)["model_type"] for line in lines]


if __name__ == "__main__":
    for name in sys.argv[1:] or recorded_model_types():
        print(json.dumps(measure(name), separators=(",", ":")), flush=True)
