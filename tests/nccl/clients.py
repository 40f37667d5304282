"""Others' Python bindings for NCCL, on host arrays. Usage: gxcl run --nccl -- python clients.py nccl4py|cupy"""

import ctypes
import multiprocessing
import sys

import numpy as np

RANKS, COUNT = 3, 30_000
FLOAT32, SUM, MAX = 7, 0, 2


def at(array):
    return array.ctypes.data


def input_of(rank):
    return np.random.default_rng(rank).standard_normal(RANKS * COUNT, dtype=np.float32)


def check_collectives(rank, call, group_start, group_end):
    """`call` takes a method's name as CuPy spells it, and the arguments before the communicator."""
    inputs = [input_of(peer) for peer in range(RANKS)]
    own, total, part = inputs[rank], (inputs[0] + inputs[1]) + inputs[2], slice(rank * COUNT, (rank + 1) * COUNT)

    def check(name, count, expected, *more):
        output = np.zeros_like(own)
        call(name, at(own), at(output), count, FLOAT32, *more)
        assert np.array_equal(output[: len(expected)], expected), name

    check("allReduce", own.size, total, SUM)
    check("reduce", own.size, np.maximum.reduce(inputs) if rank == 1 else np.zeros_like(own), MAX, 1)
    check("broadcast", own.size, inputs[2], 2)
    check("allGather", COUNT, np.concatenate([it[:COUNT] for it in inputs]))
    check("reduceScatter", COUNT, total[part], SUM)
    received = np.zeros_like(own)
    group_start()
    call("send", at(own), own.size, FLOAT32, (rank + 1) % RANKS)
    call("recv", at(received), own.size, FLOAT32, (rank - 1) % RANKS)
    group_end()
    assert np.array_equal(received, inputs[rank - 1])


def nccl4py(rank, share):
    from nccl.bindings import nccl  # noqa: PLC0415

    made = nccl.get_unique_id()
    unique_id = nccl.UniqueId.from_buffer(bytearray(share(ctypes.string_at(made.ptr, 128))))
    comm = nccl.comm_init_rank(RANKS, unique_id, rank)
    names = {"allReduce": "all_reduce", "allGather": "all_gather", "reduceScatter": "reduce_scatter"}

    def call(name, *arguments):
        getattr(nccl, names.get(name, name))(*arguments, comm, 0)

    check_collectives(rank, call, nccl.group_start, nccl.group_end)
    properties = nccl.comm_query_properties(comm)
    assert (properties.rank, properties.n_ranks, properties.device_api_support) == (rank, RANKS, False)
    assert properties.comm_hash == share(properties.comm_hash) != 0
    try:
        nccl.dev_comm_create(comm, nccl.DevCommRequirements())
        raise AssertionError("the device-side API answered")
    except nccl.NCCLError:
        assert "gxcl is in use in place of NCCL" in nccl.get_last_error(comm)
    nccl.comm_destroy(comm)


def cupy(rank, share):
    from cupy.cuda import nccl  # noqa: PLC0415

    comm = nccl.NcclCommunicator(RANKS, share(nccl.get_unique_id()), rank)
    assert (comm.rank_id(), comm.size()) == (rank, RANKS)
    check_collectives(rank, lambda name, *arguments: getattr(comm, name)(*arguments, 0), nccl.groupStart, nccl.groupEnd)
    comm.check_async_error()
    comm.destroy()


def be_rank(client, rank, queues):
    def share(value):
        """Rank 0's value."""
        for queue in queues if rank == 0 else []:
            queue.put(value)
        return queues[rank].get(timeout=60)

    {"nccl4py": nccl4py, "cupy": cupy}[client](rank, share)


if __name__ == "__main__":
    context = multiprocessing.get_context("spawn")
    queues = [context.Queue() for _ in range(RANKS)]
    ranks = [context.Process(target=be_rank, args=(sys.argv[1], rank, queues), daemon=True) for rank in range(RANKS)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join(120)
    assert [process.exitcode for process in ranks] == [0] * RANKS
    print(f"{sys.argv[1]}: passed")
