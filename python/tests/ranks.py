"""Runs a function as the ranks of a job, each in a forked process."""

import multiprocessing
import os
import subprocess
import sys
import time
import uuid
from pathlib import Path

TIMEOUT = 180
BIN = Path(sys.executable).parent


def fork_ranks(size, body, exit_codes=None):
    """Call `body(rank)` in each process. A rank fails by raising; `exit_codes` maps a rank to the code it must have."""
    job = str(uuid.uuid4())

    def run_rank(rank):
        os.environ.update(GXCL_JOB_ID=job, GXCL_RANK=str(rank), GXCL_WORLD_SIZE=str(size))
        body(rank)

    processes = [multiprocessing.get_context("fork").Process(target=run_rank, args=(rank,)) for rank in range(size)]
    deadline = time.monotonic() + TIMEOUT
    try:
        for process in processes:
            process.start()
        for process in processes:
            process.join(max(deadline - time.monotonic(), 0))
        expected = [(exit_codes or {}).get(rank, 0) for rank in range(size)]
        assert [process.exitcode for process in processes] == expected
    finally:
        for process in processes:
            process.kill()


def run(*command, **variables):
    environment = {**os.environ, **variables}
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=TIMEOUT, check=False)


def output_of(*command, **variables):
    result = run(*command, **variables)
    assert result.returncode == 0, result.stderr
    return result.stdout
