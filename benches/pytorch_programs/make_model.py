"""Writes SmolLM2-135M to a folder, in a form that two ranks can split.

It has 9 query heads in 3 groups. This adds a group whose weights are all zero, which leaves the function as it is.
"""

import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"

model = AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32)
config = model.config
heads_in_group = config.num_attention_heads // config.num_key_value_heads
for layer in model.model.layers:
    attention = layer.self_attn
    added_columns_and_rows = {
        attention.q_proj: (0, heads_in_group * config.head_dim),
        attention.k_proj: (0, config.head_dim),
        attention.v_proj: (0, config.head_dim),
        attention.o_proj: (heads_in_group * config.head_dim, 0),
    }
    for projection, (columns, rows) in added_columns_and_rows.items():
        projection.weight.data = torch.nn.functional.pad(projection.weight.data, (0, columns, 0, rows))
config.num_attention_heads += heads_in_group
config.num_key_value_heads += 1
model.save_pretrained(sys.argv[1])
AutoTokenizer.from_pretrained(NAME).save_pretrained(sys.argv[1])
