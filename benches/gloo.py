"""Time Gloo, through PyTorch, with the same loop as sweep.c. Usage: gloo.py RANKS OP BYTES..."""

import os
import statistics
import sys
import tempfile
import time
import traceback
from collections.abc import Callable

import torch
import torch.distributed as dist

BATCHES = 9
BATCH_SECONDS = 0.005
Call = Callable[[torch.Tensor, torch.Tensor, int], torch.Tensor]


def call_of(op: str, part: int, ranks: int) -> Call:
    """Make a function that takes the input, a second buffer and the call's number, and returns the output."""

    def call(source: torch.Tensor, target: torch.Tensor, call_number: int) -> torch.Tensor:
        match op:
            case "allreduce":
                target = source
                dist.all_reduce(target)
            case "allreduce-out":
                dist.all_reduce(target.copy_(source))
            case "allgather":
                dist.all_gather_into_tensor(target[: part * ranks], source[:part])
            case "reducescatter":
                dist.reduce_scatter_tensor(target[:part], source[: part * ranks])
            case "alltoall":
                dist.all_to_all_single(target[: part * ranks], source[: part * ranks])
            case _:
                target = source
                dist.broadcast(target, call_number % ranks)
        return target

    return call


def seconds_per_call(call: Call, source: torch.Tensor, spare: torch.Tensor, calls: int) -> float:
    """Time the calls, and average over the ranks. Each call's input is the output of the one before."""
    dist.barrier()
    start = time.perf_counter()
    for call_number in range(calls):
        if call(source, spare, call_number) is spare:
            source, spare = spare, source
    elapsed = torch.tensor((time.perf_counter() - start) / calls / dist.get_world_size())
    dist.all_reduce(elapsed)
    return float(elapsed)


def expected_last_element(op: str, ranks: int) -> int:
    """The last element of the first call's output, where every input element of rank r is r + 1."""
    match op:
        case "allgather" | "alltoall":
            return ranks
        case "broadcast":
            return 1
        case _:
            return ranks * (ranks + 1) // 2


def sweep(op: str, sizes: list[int], rank: int, ranks: int) -> None:
    for size in sizes:
        count = size // 4
        part = count // ranks
        source = torch.full([count], rank + 1.0)
        spare = torch.zeros(count)
        call = call_of(op, part, ranks)
        output = call(source, spare, 0)
        output_count = part if op == "reducescatter" else part * ranks
        if output[output_count - 1] != expected_last_element(op, ranks):
            raise RuntimeError("wrong result")
        calls = max(2, int(BATCH_SECONDS / seconds_per_call(call, source, spare, 2)))
        median = statistics.median(seconds_per_call(call, source, spare, calls) for _ in range(BATCHES))
        if rank == 0:
            print(f"{op} {size} {median * 1e6:.3f}", flush=True)


def start_rank(rank: int, ranks: int, store: str) -> int:
    if child := os.fork():
        return child
    try:
        torch.set_num_threads(1)
        dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=ranks)
        sweep(sys.argv[2], [int(size) for size in sys.argv[3:]], rank, ranks)
        dist.barrier()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def main() -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    ranks = int(sys.argv[1])
    with tempfile.TemporaryDirectory() as folder:
        children = [start_rank(rank, ranks, f"{folder}/store") for rank in range(ranks)]
        statuses = [os.waitpid(child, 0)[1] for child in children]
    sys.exit(any(statuses))


if __name__ == "__main__":
    main()
