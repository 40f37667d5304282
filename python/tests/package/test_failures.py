"""Errors, Ctrl-C, logs, and the end of the interpreter."""

import os
import pickle
import signal
import sys
import threading
import time

import gxcl
import numpy as np
import pytest
from ranks import fork_ranks, output_of, run


def test_survivors_learn_who_died_and_go_on(each_transport):
    def body(rank):
        comm = gxcl.Communicator.from_env()
        if rank == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        with pytest.raises(gxcl.RemoteError, match="rank 1") as raised:
            if rank == 0:
                comm.barrier()
            with gxcl.Request() as request:
                comm.barrier()
            request.wait()
        error = pickle.loads(pickle.dumps(raised.value))
        assert (error.failed_ranks, str(error)) == ([1], str(raised.value))
        with pytest.raises(gxcl.RemoteError):
            comm.check()
        value = np.array(rank)
        comm.shrink(error.failed_ranks).all_reduce(value)
        assert value == 2

    fork_ranks(3, body, exit_codes={1: -signal.SIGKILL})


def test_mismatches_and_cycles_are_errors():
    def body(rank):
        with pytest.raises(gxcl.InvalidUsageError, match="differs"):
            gxcl.Communicator.from_env().all_reduce(np.zeros(1 + rank))
        comm = gxcl.Communicator.from_env()
        with pytest.raises(gxcl.InvalidUsageError, match="cycle"):
            comm.barrier() if rank == 0 else comm.recv(bytearray(1), 0)

    fork_ranks(2, body)


def test_timeouts_name_the_absent_rank():
    with pytest.raises(TimeoutError, match="rank 1"):
        gxcl.Communicator(gxcl.unique_id(), 0, 2, timeout=0.2)
    comms = gxcl.Communicator.init_all(2)
    comms[1].set_timeout(0.1)
    with pytest.raises(gxcl.TimeoutError, match="rank 0") as raised:
        comms[1].barrier()
    assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)


def test_a_closed_communicator_says_so():
    with gxcl.Communicator.init_all(1)[0] as comm:
        comm.finalize()
    comm.close()
    comm.abort()
    with pytest.raises(gxcl.InvalidUsageError, match="closed"):
        comm.barrier()


def signal_soon(number):
    threading.Timer(0.2, os.kill, (os.getpid(), number)).start()


def wait_in_a_group(comm):
    with gxcl.Group():
        comm.barrier()


def wait_beside_other_threads(comm):
    comm.share_between_threads()
    comm.barrier()


WAITS = {
    "init": lambda comm: gxcl.Communicator(gxcl.unique_id(), 0, 2),
    "init from the environment": lambda comm: gxcl.Communicator.from_env(),
    "collective": lambda comm: comm.all_reduce(np.zeros(1 << 20)),
    "send": lambda comm: comm.send(np.zeros(1 << 24), 1),
    "receive": lambda comm: comm.recv(bytearray(1)),
    "group": wait_in_a_group,
    "shared": wait_beside_other_threads,
    "split": lambda comm: comm.split(0),
    "shrink": lambda comm: comm.shrink([2]),
    "grow": lambda comm: comm.grow(4),
}


@pytest.mark.parametrize("name", WAITS)
def test_ctrl_c_ends_any_wait(each_transport, name):
    def body(_):
        os.environ["GXCL_WORLD_SIZE"] = "2"
        comms = gxcl.Communicator.init_all(3)
        start = time.monotonic()
        signal_soon(signal.SIGINT)
        with pytest.raises(KeyboardInterrupt):
            WAITS[name](comms[0])
        assert time.monotonic() - start < 10

    fork_ranks(1, body)


def test_ctrl_c_fails_a_blocking_call_but_not_a_request():
    def body(_):
        first, second = gxcl.Communicator.init_all(2)
        received = bytearray(1)
        with gxcl.Request() as request:
            first.recv(received, 1)
        signal_soon(signal.SIGINT)
        with pytest.raises(KeyboardInterrupt):
            request.wait()
        second.send(b"x", 0)
        assert request.wait() and received == b"x"

        signal_soon(signal.SIGINT)
        with pytest.raises(KeyboardInterrupt):
            first.recv(received, 1)
        with pytest.raises(gxcl.RemoteError, match="rank 0 was interrupted"):
            second.recv(received, 0)

    fork_ranks(1, body)


def test_a_signal_handler_runs_during_a_call_and_may_end_it():
    def body(_):
        first, second = gxcl.Communicator.init_all(2)
        signal.signal(signal.SIGUSR1, lambda *_: second.barrier())
        signal_soon(signal.SIGUSR1)
        first.barrier()

        signal.signal(signal.SIGUSR1, lambda *_: first.abort())
        signal_soon(signal.SIGUSR1)
        with pytest.raises(gxcl.InvalidUsageError, match="aborted"):
            first.barrier()

    fork_ranks(1, body)


@pytest.mark.parametrize(
    ("set_up", "prefix"),
    [("logging.basicConfig(format='%(name)s %(levelname)s %(message)s')", "gxcl INFO "), ("", "gxcl: ")],
)
def test_logs_go_to_logging_or_else_to_stderr(set_up, prefix):
    result = run(
        sys.executable, "-c", f"import gxcl, logging\n{set_up}\ngxcl.Communicator.init_all(2)", GXCL_DEBUG="INFO"
    )
    lines = result.stderr.splitlines()
    assert result.returncode == 0 and len(lines) >= 2, result.stderr
    assert all(line.startswith(prefix) for line in lines), result.stderr


def test_a_program_can_exit_with_work_outstanding(each_transport):
    program = """
import gxcl, threading, time
comms = gxcl.Communicator.init_all(3)
with gxcl.Request() as request:
    comms[0].recv(bytearray(1), 1)
request.add_done_callback(print)
with gxcl.Request():
    comms[0].send(bytes(1 << 24), 1)
threading.Thread(target=comms[2].barrier, daemon=True).start()
time.sleep(0.1)
print("the end")
"""
    assert output_of(sys.executable, "-c", program).startswith("the end")
