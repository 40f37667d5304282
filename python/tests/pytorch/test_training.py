"""PyTorch's libraries on top of the back end."""

import copy
import os
import signal

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from groups import assert_equal, on_group
from torch import nn
from torch.distributed import checkpoint
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel


def model_and_batch():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(8, 300), nn.Tanh(), nn.Linear(300, 5)).double(), torch.randn(12, 8).double()


def check_gradients(model, reference, batch, own_rows):
    for _ in range(3):
        model.zero_grad()
        reference.zero_grad()
        model(own_rows).square().mean().backward()
        reference(batch).square().mean().backward()
    for found, expected in zip(model.parameters(), reference.parameters(), strict=True):
        whole = found.grad.full_tensor() if hasattr(found.grad, "full_tensor") else found.grad
        torch.testing.assert_close(whole, expected.grad, rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("backend", ["gxcl", "cpu:gxcl,cuda:gloo"])
@pytest.mark.parametrize("find_unused_parameters", [False, True])
def test_ddp_gives_one_processs_gradients(backend, find_unused_parameters):
    def body(rank):
        reference, batch = model_and_batch()
        options = {"bucket_cap_mb": 0.005, "find_unused_parameters": find_unused_parameters}
        model = DistributedDataParallel(copy.deepcopy(reference), **options)
        check_gradients(model, reference, batch, batch.chunk(3)[rank])

    on_group(3, body, backend)


def test_ddp_with_sparse_gradients_and_uneven_inputs():
    def body(rank):
        model = DistributedDataParallel(nn.Embedding(4, 1, sparse=True))
        model(torch.tensor([rank, 3])).sum().backward()
        assert model.module.weight.grad.to_dense().flatten().tolist() == [0.5, 0.5, 0, 1]

        model = DistributedDataParallel(nn.Linear(1, 1))
        with model.join(divide_by_initial_world_size=False):
            for _ in range(1 + 2 * rank):
                model(torch.ones(1)).backward()
        assert model.module.bias.grad.item() == 1 + 2 * rank

    on_group(2, body)


def test_ddp_names_a_rank_that_dies_in_the_backward_pass():
    def body(rank):
        reference, batch = model_and_batch()
        loss = (model := DistributedDataParallel(reference))(batch).sum()
        dist.barrier()
        if rank == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        with pytest.raises(RuntimeError, match="rank 1"):
            loss.backward()
        del model

    on_group(2, body, exit_codes={1: -signal.SIGKILL})


def test_fsdp2_gives_one_processs_gradients_and_saves_them(tmp_path):
    def body(rank):
        reference, batch = model_and_batch()
        model = copy.deepcopy(reference)
        mesh = init_device_mesh("cpu", (3,))
        for module in [model[0], model[2], model]:
            fully_shard(module, mesh=mesh)
        check_gradients(model, reference, batch, batch.chunk(3)[rank])

        gradients = {name: parameter.grad for name, parameter in model.named_parameters()}
        checkpoint.save(gradients, checkpoint_id=tmp_path)
        loaded = {"2.weight": torch.zeros(5, 300).double()}
        checkpoint.load(loaded, checkpoint_id=tmp_path)
        torch.testing.assert_close(loaded["2.weight"], reference[2].weight.grad)

    # FSDP2 waits on a stream of the accelerator, and so needs one before 2.7.
    if torch.__version__ < "2.7":
        pytest.skip("this PyTorch has no FSDP2 for CPUs")
    on_group(3, body)


def test_dtensor_on_a_mesh_of_two_dimensions():
    def body(_):
        mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("data", "tensor"))
        whole = torch.arange(35.0).view(7, 5)
        sharded = distribute_tensor(whole, mesh, [Shard(0), Shard(1)])
        assert_equal(sharded.redistribute(mesh, [Shard(1), Replicate()]).full_tensor(), whole)
        product = sharded @ distribute_tensor(whole.t(), mesh, [Replicate(), Shard(0)])
        assert product.placements[1] == Partial()
        assert_equal(product.redistribute(mesh, [Shard(0), Shard(1)]).full_tensor(), whole @ whole.t())

        reference, batch = model_and_batch()
        plan = {"0": ColwiseParallel(), "2": RowwiseParallel()}
        check_gradients(parallelize_module(copy.deepcopy(reference), mesh["tensor"], plan), reference, batch, batch)

    on_group(4, body)


def test_torch_compile(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_COMPILE_THREADS", "1")

    def body(rank):
        @torch.compile(fullgraph=True)
        def step(values):
            values = values * 2
            dist.all_reduce(values)
            gathered = functional.all_gather_tensor(values + rank, 0, dist.group.WORLD)
            return functional.reduce_scatter_tensor(gathered, "sum", 0, dist.group.WORLD) + 1

        for value in [1.0, 2.0]:
            assert step(torch.full((2,), value)).tolist() == [8 * value + 2 * rank + 1] * 2

    on_group(2, body)
