"""The back end's calls, where PyTorch's own suite does not try them."""

import threading
import time
import weakref
from datetime import timedelta

import gxcl
import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from groups import assert_equal, on_group
from torch.fx.experimental.proxy_tensor import make_fx


class Subclass(torch.Tensor):
    pass


def as_parameter(values):
    return torch.nn.Parameter(values.clone())


def in_inference_mode(values):
    with torch.inference_mode():
        return values.t().contiguous().t()


# Each makes a tensor with the given values.
FORMS = {
    "plain": torch.clone,
    "bfloat16": lambda values: values.bfloat16(),
    "transposed": lambda values: values.t().contiguous().t(),
    "strided": lambda values: values.repeat_interleave(2, 1)[:, ::2],
    "negated": lambda values: torch._neg_view(-values),
    "subclass": lambda values: values.clone().as_subclass(Subclass),
    "parameter": as_parameter,
    "inference": in_inference_mode,
}


def check_every_call(rank, make, async_op):
    inputs = torch.arange(3.0 * 6 * 2).view(3, 6, 2)
    blocks = inputs.view(3, 3, 2, 2)

    def blank(*shape):
        return make(torch.zeros(shape))

    def check(call, outputs, expected, *arguments, **keywords):
        work = call(*arguments, **keywords, async_op=async_op)
        if async_op:
            work.get_future().wait()
        found = torch.cat([output.detach().as_subclass(torch.Tensor).flatten() for output in outputs])
        assert_equal(found.float(), expected.flatten())

    own = make(inputs[rank])
    own_blocks = [make(block) for block in blocks[rank]]
    check(dist.all_reduce, [out := make(inputs[rank])], inputs.sum(0), out)
    check(dist.all_reduce, [out := make(inputs[rank])], inputs[1], out, dist.ReduceOp.AVG)
    check(dist.broadcast, [out := make(inputs[rank])], inputs[1], out, 1)
    check(dist.reduce, [out := make(inputs[rank])], inputs.sum(0) if rank == 2 else inputs[rank], out, 2)
    check(dist.all_gather, outs := [blank(6, 2) for _ in range(3)], inputs, outs, own)
    check(dist.all_gather_into_tensor, [out := blank(18, 2)], inputs, out, own)
    check(dist.reduce_scatter, [out := blank(2, 2)], blocks.sum(0)[rank], out, own_blocks)
    check(dist.reduce_scatter_tensor, [out := blank(2, 2)], blocks.sum(0)[rank], out, own)
    check(dist.scatter, [out := blank(2, 2)], blocks[1, rank], out, own_blocks if rank == 1 else None, 1)
    check(dist.all_to_all, outs := [blank(2, 2) for _ in range(3)], blocks[:, rank], outs, own_blocks)
    check(dist.all_to_all_single, [out := blank(6, 2)], blocks[:, rank], out, own)
    outs = [blank(6, 2) for _ in range(3)]
    check(dist.gather, outs, inputs if rank == 1 else 0 * inputs, own, outs if rank == 1 else None, 1)

    received = blank(6, 2)
    exchange = [dist.P2POp(dist.isend, own, (rank + 1) % 3), dist.P2POp(dist.irecv, received, (rank - 1) % 3)]
    for work in dist.batch_isend_irecv(exchange):
        work.wait()
    assert received.tolist() == inputs[rank - 1].tolist()


@pytest.mark.parametrize("backend", ["gxcl", "cpu:gxcl,cuda:gloo"])
def test_every_call_on_every_form_of_tensor(each_transport, backend):
    def body(rank):
        for name, make in FORMS.items():
            # PyTorch's dispatcher copies such a tensor back before the call is complete, on any back end.
            if name == "negated" and backend != "gxcl":
                continue
            for async_op in [False, True]:
                check_every_call(rank, make, async_op)

    on_group(3, body, backend)


def test_uneven_blocks():
    def body(rank):
        gathered = [torch.zeros(size) for size in range(3)]
        dist.all_gather(gathered, torch.ones(rank))
        assert [block.tolist() for block in gathered] == [[], [1], [1, 1]]

        reduced = torch.zeros(rank)
        dist.reduce_scatter(reduced, gathered)
        assert reduced.tolist() == [3] * rank

        # Rank 0 has equal blocks and gives no sizes, while the others' blocks are unequal.
        rows = [[1, 1, 1], [1, 0, 2], [1, 2, 0]][rank]
        received = torch.zeros(3, 2)
        dist.all_to_all_single(received, torch.full((3, 2), float(rank)), *([rows, rows] if rank else []))
        assert received[:, 0].tolist() == [[0, 1, 2], [0, 2, 2], [0, 1, 1]][rank]

    on_group(3, body)


def test_sparse_all_reduce():
    def body(rank):
        dense = torch.zeros(3, 4, 2)
        dense[1, 3] = 1
        dense[2, [0, 3]] = 2
        for sparse_dimensions in [1, 2]:
            tensor = dense[rank].to_sparse(sparse_dimensions)
            dist.all_reduce(tensor)
            assert_equal(tensor.to_dense(), dense.sum(0))
        with pytest.raises(gxcl.InvalidUsageError, match="another shape"):
            dist.all_reduce(torch.ones(1 + rank).to_sparse())

    on_group(3, body)


@pytest.mark.parametrize("backend", ["gxcl", "cpu:gxcl,cuda:gloo"])
def test_work_can_be_polled_and_names_the_source(backend):
    def body(rank):
        if rank == 1:
            dist.barrier()
            dist.send(torch.ones(2), 0, tag=5)
            return
        received = torch.zeros(4)
        work = dist.irecv(received[::2], tag=5)
        assert not work.is_completed()
        with pytest.raises(gxcl.TimeoutError):
            work.wait(timedelta(milliseconds=10))
        dist.barrier()
        while not work.is_completed():
            time.sleep(0.001)
        assert received.tolist() == [1, 0, 1, 0]
        assert work._source_rank() == 1

    on_group(2, body, backend)


def test_a_later_collective_completes_the_works_that_were_dropped():
    def body(rank):
        for later_collective in [dist.barrier, lambda: dist.all_reduce(torch.ones(1))]:
            outputs = [torch.zeros(1), torch.zeros(1)]
            time.sleep(0.05 * rank)
            dist.all_gather(outputs, torch.ones(1), async_op=True)
            later_collective()
            assert torch.cat(outputs).tolist() == [1, 1]

        tensor = torch.ones(1)
        freed = threading.Event()
        weakref.finalize(tensor, freed.set)
        dist.all_reduce(tensor, async_op=True)
        del tensor
        assert freed.wait(60)

    on_group(2, body)


def test_inputs_that_overlap_their_outputs():
    def body(rank):
        tensor = torch.arange(4.0)
        dist.reduce_scatter_tensor(tensor[:2], tensor)
        assert tensor[:2].tolist() == [[0, 2], [4, 6]][rank]
        dist.all_gather_into_tensor(tensor, tensor[:2])
        assert tensor.tolist() == [0, 2, 4, 6]
        dist.all_to_all_single(tensor, tensor)
        assert tensor.tolist() == [[0, 2], [4, 6]][rank] * 2

    on_group(2, body)


def test_a_tensor_that_wraps_another():
    def body(_):
        wrapper = functional.all_reduce(torch.ones(8, 4), "sum", dist.group.WORLD)[2:]
        with pytest.raises(gxcl.InvalidArgumentError, match="only wraps"):
            gxcl.Communicator.init_all(1)[0].all_reduce(wrapper)
        dist.all_reduce(wrapper)
        assert (wrapper + 0).unique().tolist() == [4]

    on_group(2, body)


def test_a_traced_function_keeps_its_collective():
    def double(values):
        dist.all_reduce(values)
        return values

    def body(_):
        if torch.__version__ >= "2.14":
            assert make_fx(double)(torch.ones(1))(torch.ones(1)) == 2
        else:
            with pytest.raises(gxcl.InvalidUsageError, match="make_fx"):
                make_fx(double)(torch.ones(1))

    on_group(2, body)


def test_the_short_forms_of_a_groups_methods():
    def body(rank):
        group = dist.group.WORLD
        tensor = torch.tensor([rank + 2.0])
        group.allreduce(tensor, dist.ReduceOp.PRODUCT).wait()
        group.allreduce([tensor]).wait()
        tensor += rank
        group.broadcast(tensor, 1).wait()
        group.barrier().wait()
        assert tensor.item() == 13

    on_group(2, body)


def test_a_send_does_not_hold_up_a_barrier(each_transport):
    def body(rank):
        large = torch.full((1 << 23,), float(rank))
        if rank == 0:
            work = dist.isend(large, 1)
            dist.barrier()
            work.wait()
            work = dist.isend(large, 1)
            dist.barrier()
            work.wait()
        else:
            dist.recv(large, 0)
            dist.barrier()
            dist.barrier()
            dist.recv(large, 0)
        assert not large.any()

    on_group(2, body)


def test_collectives_on_two_groups_in_opposite_orders(each_transport):
    def body(rank):
        groups = [dist.new_group(), dist.new_group()]
        tensors = [torch.full((1 << 20,), 1.0), torch.full((1 << 20,), 10.0)]
        order = [0, 1] if rank == 0 else [1, 0]
        for work in [dist.all_reduce(tensors[index], group=groups[index], async_op=True) for index in order]:
            work.wait()
        assert [tensor.unique().tolist() for tensor in tensors] == [[2], [20]]

    on_group(2, body)


def test_the_compression_setting_rounds_only_large_sums_of_floats(monkeypatch):
    def body(_rank):
        for is_async in (False, True):
            tensors = [torch.full((count,), 257, dtype=dtype) for count, dtype in cases]
            for tensor in tensors:
                if work := dist.all_reduce(tensor, async_op=is_async):
                    work.wait()
            assert [tensor.unique().item() for tensor in tensors] == [512, 514, 514, 514]

    cases = [(256, torch.float32), (255, torch.float32), (256, torch.float64), (256, torch.int32)]
    monkeypatch.setenv("GXCL_COMPRESSION", " BF16")
    on_group(2, body)


def test_a_callback_can_wait_for_another_future():
    def body(rank):
        def reduce_again(future):
            if rank == 1:
                time.sleep(0.1)
            return dist.all_reduce(future.value()[0], async_op=True).get_future().wait()

        if rank == 1:
            time.sleep(0.1)
        assert dist.all_reduce(torch.ones(1), async_op=True).get_future().then(reduce_again).wait()[0] == 4

    on_group(2, body)


def test_one_thread_sends_while_another_is_in_a_collective():
    def body(rank):
        tensor = torch.ones(1)
        if rank == 0:
            threading.Timer(0.1, dist.send, (torch.tensor([5.0]), 1)).start()
        else:
            dist.recv(tensor, 0)
        dist.all_reduce(tensor)
        assert tensor == 6

    on_group(2, body)


def test_a_group_can_be_made_again_on_the_same_store(tmp_path, monkeypatch):
    # This variable gives every id of NCCL's the same address, which would not do for several groups.
    monkeypatch.setenv("NCCL_COMM_ID", "127.0.0.1:1")

    def body(rank):
        store = dist.FileStore(str(tmp_path / "store"))
        for _ in range(20):
            dist.destroy_process_group()
            dist.init_process_group("gxcl", store=store, rank=rank, world_size=3)
        dist.barrier()

    on_group(3, body)


def test_what_cannot_be_done_is_refused():
    def body(_):
        cases = {
            "takes CPU tensors, and this one is on meta": lambda: dist.all_reduce(torch.ones(1, device="meta")),
            "takes dense tensors": lambda: dist.broadcast(torch.ones(1).to_sparse(), 0),
            "no meaning for float32": lambda: dist.all_reduce(torch.ones(1), dist.ReduceOp.BAND),
            "lacks the operator": lambda: dist.all_reduce(torch.ones(1), dist._make_nccl_premul_sum(2.0)),
            "one for each of 2 ranks": lambda: dist.all_gather([torch.ones(1)], torch.ones(1)),
            "3 rows cannot be split": lambda: dist.all_to_all_single(torch.ones(3), torch.ones(3)),
            "make them alike": lambda: dist.all_gather_into_tensor(torch.ones(2).int(), torch.ones(1)),
            "serves only the CPU": lambda: dist.new_group(backend="cuda:gxcl"),
        }
        for words, call in cases.items():
            with pytest.raises(gxcl.InvalidArgumentError, match=words):
                call()
        dist.barrier()

    on_group(2, body)


@pytest.mark.parametrize("backend", ["cpu:gxcl,cuda:gloo", "cuda:gloo,cpu:gxcl"])
def test_another_devices_back_end_stays(backend):
    def body(rank):
        for group in [dist.group.WORLD, dist.new_group([0, 1])]:
            assert sorted(device.type for device in group._device_types) == ["cpu", "cuda"]
            assert isinstance(group._get_backend(torch.device("cuda")), dist.ProcessGroupGloo)
            objects = [None, None]
            dist.all_gather_object(objects, {"rank": rank}, group)
            assert objects == [{"rank": 0}, {"rank": 1}]
        assert dist.get_pg_count() == len(dist.distributed_c10d._world.pg_map) == 2
        # Gloo would sum these without a word.
        with pytest.raises(RuntimeError, match="differs"):
            dist.all_reduce(torch.ones(1, dtype=[torch.float32, torch.int32][rank]))

    on_group(2, body, backend)


def test_a_communicator_takes_tensors():
    (comm,) = gxcl.Communicator.init_all(1)
    outs = [torch.zeros(2).to(dtype) for dtype in [torch.bfloat16, torch.bool, torch.complex64, torch.float8_e5m2]]
    for out in [*outs, torch.zeros(2).bfloat16().as_subclass(Subclass)]:
        comm.all_reduce(torch.ones(2).to(out.dtype), out)
        assert out.tolist() == [1, 1]
    for words, tensor in {
        "on the device meta": torch.ones(1, device="meta"),
        "conjugated": torch.tensor([1j]).conj(),
    }.items():
        with pytest.raises(gxcl.InvalidArgumentError, match=words):
            comm.all_reduce(tensor)
