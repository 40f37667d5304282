"""The counters, and ranges in the timeline."""

import json
import os
import time

import gxcl
import numpy as np
import pytest
from ranks import BIN, fork_ranks, output_of


def test_counters_show_calls_bytes_and_the_late_rank():
    def body(rank):
        comm = gxcl.Communicator.from_env()
        time.sleep(0.4 * rank)
        comm.all_reduce(np.ones(5, np.float32))
        totals = comm.counters()
        assert (totals["calls"], totals["collectives"], totals["bytes"]) == (1, 1, 20)
        if rank == 0:
            peer = comm.peer_counters(1)
            assert peer["late_calls"] == 1
            assert 0.1 < peer["arrival_wait_seconds"] <= totals["seconds_waiting"]
        with pytest.raises(gxcl.InvalidArgumentError, match="peer 2"):
            comm.peer_counters(2)

    fork_ranks(2, body)


def test_a_range_shows_in_the_timeline(tmp_path):
    def body(_rank):
        os.environ["GXCL_TIMELINE"] = str(tmp_path)
        with gxcl.Communicator.from_env() as comm, comm.range("layer 0"):
            comm.barrier()

    fork_ranks(2, body)
    merged = tmp_path / "job.json"
    output_of(BIN / "gxcl", "timeline", tmp_path, "-o", merged)
    events = json.loads(merged.read_text())["traceEvents"]
    assert [event["pid"] for event in events if event["name"] == "layer 0"] == [0, 1]
