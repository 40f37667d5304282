"""Times a 64-byte all-reduce of `gxcl.Communicator`, and prints the seconds as JSON. Run it under `gxcl run`."""

import json
import statistics
import timeit

import gxcl
import numpy as np
import torch

CALLS = 50_000

comm = gxcl.Communicator.from_env()
times = {}
for name, array in {"NumPy array": np.zeros(16, np.float32), "PyTorch tensor": torch.zeros(16)}.items():
    runs = timeit.repeat("comm.all_reduce(array)", number=CALLS, repeat=7, globals={"comm": comm, "array": array})
    times[name] = statistics.median(runs) / CALLS
if comm.rank == 0:
    print(json.dumps({"times": times}))
