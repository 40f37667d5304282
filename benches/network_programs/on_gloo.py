"""Time Gloo, through PyTorch, with the same rows and the same loop as sweep.c. It counts no bytes."""

import statistics
import sys
import time
from collections.abc import Callable

import torch
import torch.distributed as dist

BATCHES = 5
LONG_BATCHES = 3
BATCH_SECONDS = 0.02
LONG_BATCH_SECONDS = 0.1
STREAM_BYTES = 32 << 20
MIN_MESSAGES = 4
MAX_MESSAGES = 10000
# Gloo waits a round trip for each message, so a longer stream would take minutes. Its time is scaled from this many.
MAX_TIMED_MESSAGES = 64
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


def call_of(op: str, size: int) -> Callable[[int], object]:
    """Make a function that takes the root, and makes one call."""
    rank = dist.get_rank()
    ranks = dist.get_world_size()
    data = torch.zeros(size // 4)
    block = torch.zeros(len(data) // ranks)
    whole = data[: len(block) * ranks]
    blocks = list(whole.chunk(ranks))
    other_whole = torch.zeros_like(whole)
    calls: dict[str, Callable[[int], object]] = {
        "allreduce": lambda _: dist.all_reduce(data),
        "allgather": lambda _: dist.all_gather_into_tensor(whole, block),
        "reducescatter": lambda _: dist.reduce_scatter_tensor(block, whole),
        "alltoall": lambda _: dist.all_to_all_single(other_whole, whole),
        "broadcast": lambda root: dist.broadcast(data, root),
        "reduce": lambda root: dist.reduce(data, root),
        "gather": lambda root: dist.gather(block, blocks if rank == root else None, root),
        "scatter": lambda root: dist.scatter(block, blocks if rank == root else None, root),
        "sends": lambda _: stream(data),
    }
    return calls[op]


def time_batch(call: Callable[[int], object], calls: int) -> float:
    ranks = dist.get_world_size()
    # An all-to-all lets all ranks start within one hop of each other.
    dist.all_to_all_single(torch.zeros(ranks), torch.zeros(ranks))
    start = time.perf_counter()
    for number in range(calls):
        call(number % ranks)
    elapsed = torch.zeros(ranks)
    dist.all_to_all_single(elapsed, torch.full([ranks], time.perf_counter() - start))
    return float(elapsed.max())


def measure(row: str) -> None:
    op, size = row.split(":")
    call = call_of(op, int(size))
    calls = dist.get_world_size() if op in ROOTED else 1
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
