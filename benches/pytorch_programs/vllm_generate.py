"""Generates text in vLLM, and prints it and the time as JSON. It knows nothing of gxcl.

vllm_generate.py MODEL_FOLDER RANKS [--only-gloo]
"""

import json
import sys
import time

from vllm import LLM, SamplingParams

TOKENS = 64
PROMPT = "The three largest cities of Europe are"

# On some processors vLLM has shared-memory kernels of its own. Its workers import this file too.
if "--only-gloo" in sys.argv:
    from vllm.distributed.device_communicators.cpu_communicator import CpuCommunicator

    CpuCommunicator._all_group_ranks_share_shm_group_name = lambda _: False

if __name__ == "__main__":
    options = {"dtype": "float32", "max_model_len": 256, "enforce_eager": True, "kv_cache_memory_bytes": 1 << 28}
    engine = LLM(sys.argv[1], tensor_parallel_size=int(sys.argv[2]), gpu_memory_utilization=0.1, **options)
    sampling = SamplingParams(temperature=0, max_tokens=TOKENS, ignore_eos=True)
    engine.generate(PROMPT, sampling, use_tqdm=False)
    start = time.perf_counter()
    (result,) = engine.generate(PROMPT, sampling, use_tqdm=False)
    times = {"vLLM, a token": (time.perf_counter() - start) / TOKENS}
    print(json.dumps({"times": times, "text": result.outputs[0].text}))
