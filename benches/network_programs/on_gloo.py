"""Time Gloo, through PyTorch, with the same rows and the same loop as sweep.c. It counts no bytes."""

import os
import statistics
import sys
import time
from collections.abc import Callable

import torch
import torch.distributed as dist

BATCHES = 5
LONG_BATCHES = 3
BATCH_SECONDS = 0.01
LONG_BATCH_SECONDS = 0.1
NOTICE_FACTOR = 3
STREAM_BYTES = 32 << 20
MIN_MESSAGES = 4
MAX_MESSAGES = 10000
# Gloo waits a round trip for each message, so a longer stream would take minutes. Its time is scaled from this many.
MAX_TIMED_MESSAGES = 64
ROOT = 0
ROOTED = ("broadcast", "reduce", "gather", "scatter")


def messages_in_stream(size: int) -> int:
    return min(max(STREAM_BYTES // size, MIN_MESSAGES), MAX_MESSAGES)


def stream(data: torch.Tensor) -> None:
    rank = dist.get_rank()
    if rank > 1:
        return
    there, back = (dist.send, dist.recv) if rank == 0 else (dist.recv, dist.send)
    for _ in range(min(messages_in_stream(data.nbytes), MAX_TIMED_MESSAGES)):
        there(data, 1 - rank)
    back(data[:1], 1 - rank)


def call_of(op: str, size: int) -> Callable[[], object]:
    """Make a function that makes one call."""
    rank = dist.get_rank()
    ranks = dist.get_world_size()
    data = torch.zeros(size // 4)
    block = torch.zeros(len(data) // ranks)
    whole = data[: len(block) * ranks]
    blocks = list(whole.chunk(ranks))
    other_whole = torch.zeros_like(whole)
    calls: dict[str, Callable[[], object]] = {
        "allreduce": lambda: dist.all_reduce(data),
        "allgather": lambda: dist.all_gather_into_tensor(whole, block),
        "reducescatter": lambda: dist.reduce_scatter_tensor(block, whole),
        "alltoall": lambda: dist.all_to_all_single(other_whole, whole),
        "broadcast": lambda: dist.broadcast(data, ROOT),
        "reduce": lambda: dist.reduce(data, ROOT),
        "gather": lambda: dist.gather(block, blocks if rank == ROOT else None, ROOT),
        "scatter": lambda: dist.scatter(block, blocks if rank == ROOT else None, ROOT),
        "sends": lambda: stream(data),
    }
    return calls[op]


def largest_of_all(value: float) -> float:
    """An all-to-all lets all ranks go on within one hop of each other."""
    values = torch.zeros(dist.get_world_size(), dtype=torch.float64)
    dist.all_to_all_single(values, torch.full_like(values, value))
    return float(values.max())


def time_back_to_back(call: Callable[[], object], calls: int) -> float:
    before_agreeing = largest_of_all(time.monotonic())
    after_agreeing = largest_of_all(time.monotonic())
    start = after_agreeing + NOTICE_FACTOR * (after_agreeing - before_agreeing)
    while time.monotonic() < start:
        os.sched_yield()
    for _ in range(calls):
        call()
    return largest_of_all(time.monotonic()) - start


def time_one_by_one(call: Callable[[], object], calls: int) -> float:
    return sum(time_back_to_back(call, 1) for _ in range(calls))


def measure(row: str) -> None:
    op, size = row.split(":")
    call = call_of(op, int(size))
    time_batch = time_one_by_one if op in ROOTED else time_back_to_back
    calls = 1
    seconds = time_batch(call, calls)
    while seconds < LONG_BATCH_SECONDS and (seconds := time_batch(call, calls)) < BATCH_SECONDS:
        calls *= 2
    batches = BATCHES if seconds < LONG_BATCH_SECONDS else LONG_BATCHES
    median = statistics.median(time_batch(call, calls) / calls for _ in range(batches))
    if op == "sends":
        median *= max(messages_in_stream(int(size)) / MAX_TIMED_MESSAGES, 1)
    if dist.get_rank() == 0:
        print(f"{row} {median * 1e6:.1f} 0", flush=True)


def main() -> None:
    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    for row in sys.argv[1:]:
        measure(row)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
