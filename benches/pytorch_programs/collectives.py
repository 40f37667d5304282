"""Times `dist.all_reduce` and steps of DDP on "gloo", and prints the seconds as JSON. It knows nothing of gxcl."""

import json
import statistics
import time
from collections.abc import Callable
from functools import partial

import torch
import torch.distributed as dist
from torch import nn

SIZES = {"64 B": 64, "16 KiB": 16 << 10, "256 KiB": 256 << 10, "4 MiB": 4 << 20}
# Each has the width of its four layers, and the rows of a batch.
MODELS = {"small model": (64, 32), "many weights": (1024, 32), "much compute": (256, 2048)}


def seconds_per_call(call: Callable[[], object]) -> float:
    """Return the median over five runs of about 0.1 s."""

    def run(calls: int) -> float:
        dist.barrier()
        start = time.perf_counter()
        for _ in range(calls):
            call()
        return (time.perf_counter() - start) / calls

    run(3)
    # All ranks must make the same number of calls.
    calls = torch.tensor(max(int(0.1 / run(5)), 2))
    dist.broadcast(calls, 0)
    return statistics.median(run(int(calls)) for _ in range(5))


def time_ddp_step(width: int, rows: int) -> float:
    model = nn.parallel.DistributedDataParallel(nn.Sequential(*[nn.Linear(width, width) for _ in range(4)]))
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)
    batch = torch.randn(rows, width)

    def step() -> None:
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()

    return seconds_per_call(step)


dist.init_process_group("gloo")
times = {}
for name, size in SIZES.items():
    times[f"dist.all_reduce, {name}"] = seconds_per_call(partial(dist.all_reduce, torch.zeros(size // 4)))
for name, shape in MODELS.items():
    times[f"DDP step, {name}"] = time_ddp_step(*shape)
if dist.get_rank() == 0:
    print(json.dumps({"times": times}))
dist.destroy_process_group()
