"""Runs a function on the ranks of a PyTorch group."""

import tempfile
from datetime import timedelta

import torch
import torch.distributed as dist
from ranks import fork_ranks


def on_group(size, body, backend="gxcl", timeout=100, exit_codes=None):
    def run_rank(rank):
        store = dist.FileStore(f"{folder}/store")
        dist.init_process_group(backend, store=store, rank=rank, world_size=size, timeout=timedelta(seconds=timeout))
        body(rank)
        dist.destroy_process_group()

    with tempfile.TemporaryDirectory() as folder:
        fork_ranks(size, run_rank, exit_codes)


def assert_equal(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=0)
