"""Dead ranks, timeouts, interrupts and the end of the program."""

import os
import signal
import sys
import threading
import time
from datetime import timedelta

import gxcl
import pytest
import torch
import torch.distributed as dist
from groups import on_group
from gxcl_torch.membership import Membership


def test_a_killed_rank_is_named_within_a_second(each_transport, tmp_path):
    def body(rank):
        subgroup = dist.new_group([1, 2])
        other = dist.new_group()
        dist.barrier(subgroup) if rank else None
        dist.barrier(other)
        dist.barrier()
        if rank == 2:
            time.sleep(0.3)
            (tmp_path / "killed at").write_text(str(time.monotonic()))
            os.kill(os.getpid(), signal.SIGKILL)
        future = dist.all_reduce(torch.ones(1), group=other, async_op=True).get_future()
        with pytest.raises(gxcl.RemoteError, match="rank 2") as raised:
            dist.all_reduce(torch.ones(1))
        assert time.monotonic() - float((tmp_path / "killed at").read_text()) < 1
        assert 2 in raised.value.failed_ranks
        with pytest.raises(RuntimeError, match="rank 2"):
            future.wait()
        if rank == 1:
            with pytest.raises(gxcl.RemoteError, match=r"rank 1 .* global ranks are \[1, 2\]"):
                dist.barrier(subgroup)

    on_group(3, body, exit_codes={2: -signal.SIGKILL})


def test_timeouts_name_the_absent_rank():
    def body(rank):
        short = dist.new_group(timeout=timedelta(seconds=3))
        patient = dist.new_group(timeout=timedelta(seconds=3))
        usual = dist.new_group()
        options = dist.BarrierOptions()
        options.timeout = timedelta(seconds=60)
        if rank == 0:
            waiting = patient.barrier(options)
            waiting.wait()
            options.timeout = timedelta(milliseconds=100)
            with pytest.raises(gxcl.TimeoutError, match="rank 1"):
                usual.barrier(options).wait()
        else:
            with pytest.raises(gxcl.TimeoutError, match="rank 0"):
                dist.all_reduce(torch.ones(1), group=short)
            time.sleep(0.5)
            patient.barrier(options).wait()
        dist.barrier()

    on_group(2, body)


def test_a_group_whose_rank_never_comes_names_it():
    for rank in [0, 1]:
        with pytest.raises(gxcl.TimeoutError, match=f"rank {1 - rank}"):
            Membership(dist.HashStore(), rank, 2, timedelta(milliseconds=200), [])


def test_a_monitored_barrier_names_the_late_rank_to_all():
    def body(rank):
        dist.monitored_barrier(timeout=timedelta(seconds=60))
        if rank == 1:
            dist.barrier()
        with pytest.raises(gxcl.TimeoutError, match="^Rank 1 failed"):
            dist.monitored_barrier(timeout=timedelta(seconds=2))
        if rank != 1:
            dist.barrier()
        dist.monitored_barrier(timeout=timedelta(seconds=60))

    on_group(3, body)


def test_an_interrupt_at_any_moment_leaves_the_thread_able_to_reduce():
    def body(_):
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for turn in range(300):
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, 1e-4 + turn * 1e-6)
                while True:
                    dist.group.WORLD.barrier(dist.BarrierOptions())
        dist.barrier()

    on_group(1, body)


def test_a_receive_has_a_timeout_only_while_it_is_waited_for():
    def body(rank):
        group = dist.new_group()
        group.set_timeout(timedelta(milliseconds=200))
        if rank == 0:
            works = [dist.irecv(torch.zeros(1), source, group, tag) for tag, source in enumerate([1, None])]
            time.sleep(1)
            with pytest.raises(gxcl.TimeoutError, match="0.2 s for a call of rank 1"):
                works[0].wait()
        group.set_timeout(timedelta(seconds=60))
        dist.barrier(group)
        for tag in range(2):
            works[tag].wait() if rank == 0 else dist.send(torch.ones(1), 0, group, tag)

    on_group(2, body)


def test_a_future_completes_after_the_main_thread_has_returned():
    def train(rank):
        threading.main_thread().join()
        time.sleep(0.2 * rank)
        os._exit(int(dist.all_reduce(torch.ones(1), async_op=True).get_future().wait()[0]))

    def body(rank):
        threading.Thread(target=train, args=(rank,)).start()
        sys.exit(0)

    on_group(2, body, exit_codes={0: 2, 1: 2})
