"""Which objects can be a call's arrays, and as which type."""

import array
import ctypes
import mmap

import gxcl
import ml_dtypes
import numpy as np
import pytest


class OnlyDLPack:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


class OnlyOldDLPack(OnlyDLPack):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


@pytest.fixture
def comms():
    return gxcl.Communicator.init_all(2)


def all_reduce(comms, arrays, **options):
    with gxcl.Group():
        for comm, values in zip(comms, arrays, strict=True):
            comm.all_reduce(values, **options)


NUMPY_TYPES = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16", "q"]
ML_TYPES = ["bfloat16", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz"]


@pytest.mark.parametrize("wrap", [np.asarray, OnlyDLPack, OnlyOldDLPack])
@pytest.mark.parametrize("dtype", NUMPY_TYPES)
def test_numpy_types(comms, wrap, dtype):
    # The average and the maximum of these tell signed from unsigned, and integers from floats.
    values = np.array([[[-4, 0]], [[2, 6]]]).astype(dtype)
    is_complex = values.dtype.kind == "c"
    expected = values.mean(0) if is_complex else values.max(0)
    all_reduce(comms, [wrap(row) for row in values], op="avg" if is_complex else "max")
    np.testing.assert_array_equal(values, [expected, expected])


@pytest.mark.parametrize("name", ML_TYPES)
def test_the_types_of_ml_dtypes(comms, name):
    values = np.array([[1.5, -2], [2.5, 0.5]]).astype(getattr(ml_dtypes, name))
    as_bytes = values.copy()
    all_reduce(comms, values)
    all_reduce(comms, as_bytes.view(np.uint8), dtype=name)
    assert values.astype(float).tolist() == as_bytes.astype(float).tolist() == [[4, -1.5]] * 2


def test_other_buffers(comms):
    unaligned = memoryview(bytearray(9))[1:].cast("d")
    scalar = np.array(0.0)
    for other in [array.array("d", [0]), (ctypes.c_double * 1)(), unaligned]:
        other[0] = 2
        scalar[()] = 0.5
        all_reduce(comms, [other, scalar])
        assert other[0] == scalar == 2.5


def test_memory_that_cannot_be_written_can_be_sent(comms, tmp_path):
    for size in [1, 1 << 22]:
        (tmp_path / "data").write_bytes(b"x" * size)
        received = bytearray(size)
        with (tmp_path / "data").open() as file, gxcl.Group():
            comms[0].broadcast(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
            comms[1].broadcast(received)
        assert received == b"x" * size


def read_only():
    values = np.zeros(4)
    values.flags.writeable = False
    return values


@pytest.mark.parametrize(
    ("out", "words"),
    [
        (read_only(), "`out` is read-only"),
        (OnlyDLPack(read_only()), "`out` is read-only"),
        (OnlyOldDLPack(read_only()), "`out` does not give its memory"),
        (np.zeros(8)[::2], "`out` is not contiguous"),
        (np.zeros(4)[::-1], "`out` is not contiguous"),
        (np.zeros((2, 2)).T, "`out` is not contiguous"),
        (OnlyDLPack(np.zeros((2, 2)).T), "`out` is not contiguous"),
        (np.zeros(8, ml_dtypes.bfloat16)[::2], "`out` is not contiguous"),
        (np.zeros(4, ">f8"), "`out` has a type or a byte order"),
        (np.zeros(4, [("Offset", "f8")]), "`out` has a type or a byte order"),
        (np.zeros(4, object), "`out` holds Python objects"),
        (np.zeros(4, "datetime64[s]"), "`out` does not give its memory"),
        (np.zeros(4, np.float32), "`array` is float64 and `out` is float32"),
        (np.zeros(5), "not of 4 and 5 elements"),
    ],
)
def test_a_bad_array_is_refused_by_name(out, words):
    (comm,) = gxcl.Communicator.init_all(1)
    with pytest.raises(gxcl.InvalidArgumentError, match=words):
        comm.all_reduce(np.zeros(4), out)
    comm.barrier()


def test_other_bad_arguments(comms):
    comm = comms[0]
    four = np.zeros(4)
    cases = {
        "holds Python objects": lambda: comm.send(np.zeros(1, [("a", object)]), 1, dtype="uint8"),
        "no whole number of float32": lambda: comm.send(b"abc", 1, dtype="float32"),
        '`dtype` is "float"': lambda: comm.send(four, 1, dtype="float"),
        "must be one of sum, prod": lambda: comm.all_reduce(four, op="mulsum"),
        "root 2 is out of range": lambda: comm.broadcast(four, 2),
        "peer -1 is out of range": lambda: comm.recv(four, -1),
        "`out` is None on the root": lambda: comm.gather(four),
        "does not fit in a buffer of 4": lambda: comm.all_gather(four[:1], np.zeros(4), counts=[1, 4]),
        "3 blocks for 2 ranks": lambda: comm.reduce_scatter(four, np.zeros(1), counts=[1, 1, 2]),
        "or neither": lambda: comm.all_to_all(four, np.zeros(4), send_counts=[2, 2]),
        "need counts": lambda: comm.all_gather(four, np.zeros(8), displacements=[0, 4]),
        "128 bytes, not 3": lambda: gxcl.Communicator(b"abc", 0, 1),
        "out of range: give 0 or more": lambda: comm.set_timeout(float("nan")),
    }
    for words, call in cases.items():
        with pytest.raises(ValueError, match=words):
            call()
    with pytest.raises(TypeError, match="`array` is a list"):
        comm.all_reduce([1, 2])
