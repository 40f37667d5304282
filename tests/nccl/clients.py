"""Runs third-party Python bindings for NCCL on gxcl, with host arrays and a process for each rank.

Usage: gxcl run --nccl -- python clients.py nccl4py|cupy
"""

import ctypes
import multiprocessing
import sys

import numpy as np

RANKS = 3
# A rank's input has a block of this many elements for each rank.
BLOCK_COUNT = 30_000

NCCL_FLOAT32 = 7
NCCL_SUM = 0
NCCL_MAX = 2
NCCL_UNIQUE_ID_BYTES = 128
DEFAULT_STREAM = 0


def address_of(array):
    return array.ctypes.data


def input_of(rank):
    return np.random.default_rng(rank).standard_normal(RANKS * BLOCK_COUNT, dtype=np.float32)


def check_collectives(rank, call):
    """`call` takes the name of a method as CuPy spells it, and the arguments that come before the communicator."""
    inputs = [input_of(peer) for peer in range(RANKS)]
    own_input = inputs[rank]

    def check(name, count, *operator_and_root, expected):
        output = np.zeros_like(own_input)
        call(name, address_of(own_input), address_of(output), count, NCCL_FLOAT32, *operator_and_root)
        assert np.array_equal(output[: len(expected)], expected), name

    # gxcl adds in this order, so the sums are equal bit for bit.
    total = (inputs[0] + inputs[1]) + inputs[2]
    check("allReduce", own_input.size, NCCL_SUM, expected=total)
    check("reduceScatter", BLOCK_COUNT, NCCL_SUM, expected=total[rank * BLOCK_COUNT : (rank + 1) * BLOCK_COUNT])

    root = 1
    maxima_at_root = np.maximum.reduce(inputs) if rank == root else np.zeros_like(own_input)
    check("reduce", own_input.size, NCCL_MAX, root, expected=maxima_at_root)

    root = 2
    check("broadcast", own_input.size, root, expected=inputs[root])

    first_blocks = np.concatenate([peer_input[:BLOCK_COUNT] for peer_input in inputs])
    check("allGather", BLOCK_COUNT, expected=first_blocks)


def check_ring_of_sends(rank, call, group_start, group_end):
    """`call` is as for `check_collectives`."""
    next_rank = (rank + 1) % RANKS
    previous_rank = (rank - 1) % RANKS
    sent = input_of(rank)
    received = np.zeros_like(sent)
    group_start()
    call("send", address_of(sent), sent.size, NCCL_FLOAT32, next_rank)
    call("recv", address_of(received), received.size, NCCL_FLOAT32, previous_rank)
    group_end()
    assert np.array_equal(received, input_of(previous_rank))


def check_nccl4py(rank, value_of_rank_0):
    from nccl.bindings import nccl  # noqa: PLC0415

    own_id = nccl.get_unique_id()
    id_bytes = value_of_rank_0(ctypes.string_at(own_id.ptr, NCCL_UNIQUE_ID_BYTES))
    unique_id = nccl.UniqueId.from_buffer(bytearray(id_bytes))
    comm = nccl.comm_init_rank(RANKS, unique_id, rank)
    nccl4py_names = {"allReduce": "all_reduce", "allGather": "all_gather", "reduceScatter": "reduce_scatter"}

    def call(name, *arguments):
        function = getattr(nccl, nccl4py_names.get(name, name))
        function(*arguments, comm, DEFAULT_STREAM)

    check_collectives(rank, call)
    check_ring_of_sends(rank, call, nccl.group_start, nccl.group_end)

    properties = nccl.comm_query_properties(comm)
    assert properties.rank == rank
    assert properties.n_ranks == RANKS
    assert properties.comm_hash != 0
    assert properties.comm_hash == value_of_rank_0(properties.comm_hash)
    assert not properties.device_api_support
    try:
        nccl.dev_comm_create(comm, nccl.DevCommRequirements())
    except nccl.NCCLError:
        assert "gxcl is in use in place of NCCL" in nccl.get_last_error(comm)
    else:
        raise AssertionError("the device-side API was not refused")
    nccl.comm_destroy(comm)


def check_cupy(rank, value_of_rank_0):
    from cupy.cuda import nccl  # noqa: PLC0415

    unique_id = value_of_rank_0(nccl.get_unique_id())
    comm = nccl.NcclCommunicator(RANKS, unique_id, rank)
    assert comm.rank_id() == rank
    assert comm.size() == RANKS

    def call(name, *arguments):
        method = getattr(comm, name)
        method(*arguments, DEFAULT_STREAM)

    check_collectives(rank, call)
    check_ring_of_sends(rank, call, nccl.groupStart, nccl.groupEnd)
    comm.check_async_error()
    comm.destroy()


CHECKS_BY_CLIENT = {"nccl4py": check_nccl4py, "cupy": check_cupy}


def run_rank(client, rank, queues):
    def value_of_rank_0(own_value):
        """Broadcasts a value without NCCL. Every rank must call it."""
        if rank == 0:
            for queue in queues:
                queue.put(own_value)
        return queues[rank].get(timeout=60)

    CHECKS_BY_CLIENT[client](rank, value_of_rank_0)


def main():
    client = sys.argv[1]
    context = multiprocessing.get_context("spawn")
    queues = [context.Queue() for _ in range(RANKS)]
    processes = [context.Process(target=run_rank, args=(client, rank, queues), daemon=True) for rank in range(RANKS)]
    for process in processes:
        process.start()
    for process in processes:
        process.join(120)
    assert [process.exitcode for process in processes] == [0] * RANKS
    print(f"{client}: passed")


if __name__ == "__main__":
    main()
