"""Generates text with the model in a folder, split by tensors under a launcher. It knows nothing of gxcl."""

import json
import os
import sys
import time

import torch.distributed as dist
from transformers import AutoModelForCausalLM, AutoTokenizer

TOKENS = 32

is_split = "RANK" in os.environ
model = AutoModelForCausalLM.from_pretrained(sys.argv[1], **({"tp_plan": "auto"} if is_split else {}))
tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
prompt = tokenizer("The three largest cities of Europe are", return_tensors="pt")
model.generate(**prompt, max_new_tokens=2, do_sample=False)
start = time.perf_counter()
tokens = model.generate(**prompt, min_new_tokens=TOKENS, max_new_tokens=TOKENS, do_sample=False)
seconds = time.perf_counter() - start
if not is_split or dist.get_rank() == 0:
    backend = dist.group.WORLD.name() if is_split else None
    times = {"transformers, a token": seconds / TOKENS}
    print(json.dumps({"times": times, "text": tokenizer.decode(tokens[0]), "backend": backend}))
