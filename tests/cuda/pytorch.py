"""Checks PyTorch's NCCL back end on gxcl.

Usage: gxcl run --nccl -n 2 -- python3 pytorch.py FILE, where FILE does not exist.
"""

import os
import sys
from datetime import timedelta

import torch
import torch.distributed as dist

RANK = int(os.environ["GXCL_RANK"])
RANKS = int(os.environ["GXCL_WORLD_SIZE"])
DEVICE = torch.device("cuda", RANK % torch.cuda.device_count())


def values(rank, count, dtype=torch.float32):
    """Returns a rank's input, which any rank can compute."""
    return torch.randn(count, generator=torch.Generator().manual_seed(rank)).to(DEVICE, dtype)


def total(count, dtype=torch.float32):
    """Returns the sum of the inputs. With two ranks, any order of addition gives these bits."""
    return (values(0, count, dtype).float() + values(1, count, dtype).float()).to(dtype)


def collectives():
    for dtype in (torch.float32, torch.float16, torch.bfloat16):
        for count in (6, 1_000_002):
            own = values(RANK, count, dtype)
            half = slice(RANK * count // 2, (RANK + 1) * count // 2)
            summed = own.clone()
            gathered = own.new_empty(2 * count)
            share = own.new_empty(count // 2)
            exchanged = torch.empty_like(own)
            broadcast = own.clone()
            dist.all_reduce(summed, async_op=True).wait()
            dist.all_gather_into_tensor(gathered, own)
            dist.reduce_scatter_tensor(share, own)
            dist.all_to_all_single(exchanged, own)
            dist.broadcast(broadcast, 1)
            assert torch.equal(summed, total(count, dtype))
            assert torch.equal(share, summed[half])
            assert torch.equal(gathered, torch.cat([values(rank, count, dtype) for rank in range(2)]))
            assert torch.equal(exchanged, torch.cat([values(rank, count, dtype)[half] for rank in range(2)]))
            assert torch.equal(broadcast, values(1, count, dtype))
    names = [None, None]
    dist.all_gather_object(names, f"rank {RANK}")
    assert names == ["rank 0", "rank 1"]


def transfers():
    own = values(RANK, 300_000)
    received = torch.empty(300_000, device=DEVICE)
    exchange = [dist.P2POp(dist.isend, own, 1 - RANK), dist.P2POp(dist.irecv, received, 1 - RANK)]
    for work in dist.batch_isend_irecv(exchange):
        work.wait()
    assert torch.equal(received, values(1 - RANK, 300_000))
    if RANK == 0:
        dist.send(own, 1)
    else:
        dist.recv(own, 0)
    assert torch.equal(own, values(0, 300_000))


def graphs():
    step = torch.zeros(4096, device=DEVICE)
    graph = torch.cuda.CUDAGraph()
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
