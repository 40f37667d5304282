"""The loop of sweep.c on Gloo, through PyTorch. Usage: gloo.py RANKS OP BYTES..."""

import os
import statistics
import sys
import tempfile
import time
import traceback
from collections.abc import Callable

import torch
import torch.distributed as dist

BATCHES, BATCH_SECONDS = 9, 0.005
Call = Callable[[torch.Tensor, torch.Tensor, int], torch.Tensor]


def call_of(op: str, part: int, ranks: int) -> Call:
    """It takes the input, the other buffer and the call's number, and returns the output."""

    def call(source: torch.Tensor, target: torch.Tensor, turn: int) -> torch.Tensor:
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
                dist.broadcast(target, turn % ranks)
        return target

    return call


def seconds_a_call(call: Call, source: torch.Tensor, spare: torch.Tensor, calls: int) -> float:
    """Averaged over the ranks. Each call's input is the output of the one before."""
    dist.barrier()
    start = time.perf_counter()
    for turn in range(calls):
        if call(source, spare, turn) is spare:
            source, spare = spare, source
    elapsed = torch.tensor((time.perf_counter() - start) / calls / dist.get_world_size())
    dist.all_reduce(elapsed)
    return float(elapsed)


def sweep(op: str, sizes: list[int], rank: int, ranks: int) -> None:
    for size in sizes:
        part, source, spare = size // 4 // ranks, torch.full([size // 4], rank + 1.0), torch.zeros(size // 4)
        call = call_of(op, part, ranks)
        last = call(source, spare, 0)[part * (1 if op == "reducescatter" else ranks) - 1]
        if last != {"allgather": ranks, "alltoall": ranks, "broadcast": 1}.get(op, ranks * (ranks + 1) // 2):
            raise RuntimeError("wrong result")
        calls = max(2, int(BATCH_SECONDS / seconds_a_call(call, source, spare, 2)))
        median = statistics.median(seconds_a_call(call, source, spare, calls) for _ in range(BATCHES))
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
