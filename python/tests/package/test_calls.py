"""The calls of a Communicator, its groups and its requests."""

import gc
import threading
import weakref

import gxcl
import numpy as np
import pytest
from ranks import fork_ranks

equal = np.testing.assert_array_equal


def on_ranks(size, body):
    def run_rank(rank):
        with gxcl.Communicator.from_env() as comm:
            assert (comm.rank, comm.size) == (rank, size)
            body(comm, rank)

    fork_ranks(size, run_rank)


@pytest.mark.parametrize("count", [0, 2, 300_001])
def test_collectives_with_equal_blocks(each_transport, count):
    def body(comm, rank):
        inputs = np.arange(3 * 3 * count).reshape(3, 3, count)
        whole = inputs[rank]
        block = whole[0]

        def result_of(call, array, shape, **options):
            out = np.full(shape, -1)
            call(array, out, **options)
            return out

        comm.barrier()
        equal(result_of(comm.all_reduce, block, count), inputs[:, 0].sum(0))
        equal(result_of(comm.reduce, block, count, root=1, op="max"), inputs[2, 0] if rank == 1 else -1)
        equal(result_of(comm.reduce_scatter, whole, count), inputs[:, rank].sum(0))
        equal(result_of(comm.all_gather, block, (3, count)), inputs[:, 0])
        equal(result_of(comm.gather, block, (3, count), root=2), inputs[:, 0] if rank == 2 else -1)
        equal(result_of(comm.scatter, whole if rank == 1 else None, count, root=1), inputs[1, rank])
        equal(result_of(comm.all_to_all, whole, (3, count)), inputs[:, rank])

        in_place = block.copy()
        comm.broadcast(in_place, 2)
        comm.all_reduce(in_place)
        equal(in_place, 3 * inputs[2, 0])

    on_ranks(3, body)


def test_collectives_with_counts(each_transport):
    def body(comm, rank):
        gathered = np.zeros(7, np.int32)
        comm.all_gather(np.full(rank + 1, rank + 1, np.int32), gathered, counts=[1, 2, 3], displacements=[6, 3, 0])
        equal(gathered, [3, 3, 3, 2, 2, 0, 1])

        reduced = np.zeros(rank)
        comm.reduce_scatter(np.array([1.0, 2.0, 3.0]), reduced, counts=[0, 1, 2], op="prod")
        equal(reduced, [[], [1], [8, 27]][rank])

        received = np.zeros(3, np.int64)
        comm.all_to_all(np.full(3 * rank, rank), received, send_counts=[rank] * 3, recv_counts=[0, 1, 2])
        equal(received, [1, 2, 2])

    on_ranks(3, body)


def test_operators():
    expected = {"sum": 18, "prod": 72, "min": 6, "max": 12, "avg": 9, "band": 4, "bor": 14, "bxor": 10}
    comms = gxcl.Communicator.init_all(2)
    for op, result in expected.items():
        values = np.array([[6], [12]])
        with gxcl.Group():
            for comm in comms:
                comm.all_reduce(values[comm.rank], op=op)
        equal(values, result)


def test_compressed_sums(each_transport):
    def body(comm, _rank):
        for op, expected in {"bf16sum": [508, 6.375, 2], "int8sum": [508, 8, 0]}.items():
            values = np.array([254, 3.19, 1], dtype=np.float32)
            comm.all_reduce(values, op=op)
            equal(values, expected)

    on_ranks(2, body)


def test_sends_match_by_tag_and_report_their_source(each_transport):
    def body(comm, rank):
        if rank != 0:
            with gxcl.Group():
                comm.send(bytes([rank]), 0, tag=rank)
                comm.send(bytes([10 * rank]), 0, tag=10 * rank)
            return
        first, second = bytearray(1), bytearray(1)
        assert comm.recv(first, tag=20) == 2
        assert comm.recv(second, 1, tag=10) == 1
        assert first + second == bytes([20, 10])
        with gxcl.Request() as request:
            assert comm.recv(first, tag=2) is None
            comm.recv(second, tag=1)
        request.wait()
        assert (request.sources, first + second) == ([2, 1], bytes([2, 1]))

    on_ranks(3, body)


def test_split_shrink_and_grow():
    def body(comm, rank):
        child = comm.split(None if rank == 1 else 7, key=-rank)
        assert child is None if rank == 1 else (child.rank, child.size) == (1 - rank // 2, 2)

        unique_id = bytearray(128)
        if rank == 2:
            comm.recv(unique_id, 0)
            grown = gxcl.Communicator(bytes(unique_id), 2, 3)
        else:
            survivors = comm.shrink([2])
            if rank == 0:
                comm.send(survivors.unique_id(), 2)
            grown = survivors.grow(3)
        ranks = np.zeros(3, np.int64)
        grown.all_gather(np.array(rank), ranks)
        equal(ranks, [0, 1, 2])

    on_ranks(3, body)


def test_a_request_runs_in_the_background_and_calls_back():
    first, second = gxcl.Communicator.init_all(2)
    values = np.ones((2, 1 << 20))
    with gxcl.Request() as request:
        first.all_reduce(values[0])
    results = []
    called = threading.Event()
    request.add_done_callback(lambda done: (results.append(done.wait()), called.set()))
    assert not request.done()
    assert not request.wait(0.01)
    with pytest.raises(gxcl.InvalidUsageError, match="not done"):
        _ = request.sources

    second.all_reduce(values[1])
    assert called.wait(60)
    assert results == [True] and request.done()
    equal(values, 2)


def test_a_request_keeps_its_arrays_and_its_communicator_until_it_is_done():
    first, second = gxcl.Communicator.init_all(2)
    array = np.full(1 << 20, 7.0)
    freed = threading.Event()
    weakref.finalize(array, freed.set)
    with gxcl.Request():
        first.send(array, 1)
    del array, first
    gc.collect()
    assert not freed.wait(0.1)

    received = np.zeros(1 << 20)
    second.recv(received, 0)
    equal(received, 7)
    assert freed.wait(60)


def test_a_request_holds_a_bytearray_in_place_until_the_wait():
    first, second = gxcl.Communicator.init_all(2)
    array = bytearray(1)
    with gxcl.Request() as request:
        first.recv(array, 1)
    with pytest.raises(BufferError):
        array.clear()
    second.send(b"x", 0)
    request.wait()
    array += b"y"
    assert array == b"xy"


def test_a_group_that_an_exception_leaves_has_no_effect():
    (comm,) = gxcl.Communicator.init_all(1)
    out = bytearray(1)
    with pytest.raises(KeyError), gxcl.Request() as request:
        comm.all_gather(b"x", out)
        raise KeyError
    with pytest.raises(gxcl.InvalidUsageError, match="has not started"):
        request.wait()

    with pytest.raises(gxcl.InvalidUsageError, match="inner group"), gxcl.Group():
        comm.all_gather(b"x", out)
        with pytest.raises(KeyError), gxcl.Group():
            raise KeyError
    assert out == bytes(1)

    with gxcl.Group():
        with gxcl.Group():
            comm.all_gather(b"y", out)
        assert out == bytes(1)
        with pytest.raises(gxcl.InvalidUsageError, match="inside a group"), gxcl.Request():
            pass
        with pytest.raises(gxcl.InvalidUsageError, match="inside a group"):
            comm.split(0)
    assert out == b"y"


def test_a_blocking_call_releases_the_gil():
    comms = gxcl.Communicator.init_all(2)
    values = np.ones((2, 1))
    thread = threading.Thread(target=comms[1].all_reduce, args=(values[1],))
    thread.start()
    comms[0].all_reduce(values[0])
    thread.join()
    equal(values, 2)


def test_threads_can_share_a_communicator():
    def body(comm, rank):
        comm.share_between_threads()

        def echo(tag):
            for turn in range(100):
                message = bytearray([tag, turn])
                if rank == 0:
                    comm.send(message, 1, tag=tag)
                sources.append(comm.recv(message, tag=tag))
                if rank == 1:
                    comm.send(message, 0, tag=tag)
                assert message == bytes([tag, turn])

        sources = []
        threads = [threading.Thread(target=echo, args=(tag,)) for tag in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        assert sources == [1 - rank] * 400

    on_ranks(2, body)
