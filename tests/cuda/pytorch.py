"""PyTorch's NCCL back end on gxcl.

Usage: gxcl run --nccl -n 2 -- python3 pytorch.py FILE, where FILE does not exist.
"""

import os
import sys
from datetime import timedelta

import torch
import torch.distributed as dist

RANK, RANKS = int(os.environ["GXCL_RANK"]), int(os.environ["GXCL_WORLD_SIZE"])
DEVICE = torch.device("cuda", RANK % torch.cuda.device_count())


def values(rank, count, dtype=torch.float32):
    return torch.randn(count, generator=torch.Generator().manual_seed(rank)).to(DEVICE, dtype)


def total(count, dtype=torch.float32):
    """With two ranks, any order gives these bits."""
    return (values(0, count, dtype).float() + values(1, count, dtype).float()).to(dtype)


def collectives():
    for dtype in (torch.float32, torch.float16, torch.bfloat16):
        for count in (6, 1_000_002):
            own, half = values(RANK, count, dtype), slice(RANK * count // 2, (RANK + 1) * count // 2)
            summed, gathered, share = own.clone(), own.new_empty(2 * count), own.new_empty(count // 2)
            dealt, spread = torch.empty_like(own), own.clone()
            dist.all_reduce(summed, async_op=True).wait()
            dist.all_gather_into_tensor(gathered, own)
            dist.reduce_scatter_tensor(share, own)
            dist.all_to_all_single(dealt, own)
            dist.broadcast(spread, 1)
            assert torch.equal(summed, total(count, dtype))
            assert torch.equal(share, summed[half])
            assert torch.equal(gathered, torch.cat([values(rank, count, dtype) for rank in range(2)]))
            assert torch.equal(dealt, torch.cat([values(rank, count, dtype)[half] for rank in range(2)]))
            assert torch.equal(spread, values(1, count, dtype))
    names = [None, None]
    dist.all_gather_object(names, f"rank {RANK}")
    assert names == ["rank 0", "rank 1"]


def transfers():
    own, theirs = values(RANK, 300_000), torch.empty(300_000, device=DEVICE)
    for work in dist.batch_isend_irecv(
        [dist.P2POp(dist.isend, own, 1 - RANK), dist.P2POp(dist.irecv, theirs, 1 - RANK)]
    ):
        work.wait()
    assert torch.equal(theirs, values(1 - RANK, 300_000))
    (dist.send if RANK == 0 else dist.recv)(own, 1 - RANK)
    assert torch.equal(own, values(0, 300_000))


def graphs():
    step, graph = torch.zeros(4096, device=DEVICE), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        summed = step * (RANK + 1)
        dist.all_reduce(summed)
    for replay in range(100):
        step.fill_(replay)
        graph.replay()
        if replay % 10 == 0:
            dist.barrier()
        assert torch.equal(summed, step * 3)


def training():
    torch.manual_seed(RANK)
    model = torch.nn.Linear(512, 1, bias=False, device=DEVICE)
    parallel = torch.nn.parallel.DistributedDataParallel(model, process_group=dist.new_group([0, 1]))
    parallel(values(RANK, 512)).sum().backward()
    assert torch.allclose(model.weight.grad[0], total(512) / 2)


assert RANKS == 2
torch.cuda.set_device(DEVICE)
dist.init_process_group("nccl", f"file://{sys.argv[1]}", timedelta(seconds=60), RANKS, RANK, device_id=DEVICE)
for check in (collectives, transfers, graphs, training):
    check()
dist.destroy_process_group()
print(f"rank {RANK} passed, with PyTorch {torch.__version__}")
