"""Runs PyTorch's own tests of torch.distributed on gxcl.

    python distributed_suite.py gxcl|gloo RANKS [TEST_NAME...]

With "gloo", gxcl takes Gloo's place. The suite reads its settings when it is imported, so each run is a process.
"""

import multiprocessing
import os
import re
import sys
import tempfile
import unittest

BACKEND, RANKS, *NAMES = sys.argv[1:]
os.environ.update(BACKEND=BACKEND, WORLD_SIZE=RANKS, GXCL_REPLACE_GLOO=str(int(BACKEND == "gloo")))
os.environ.update(GXCL_SOCKET_IFNAME="=lo", GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")
# Some tests run only if the ranks meet through a file.
scratch = tempfile.TemporaryDirectory()
os.environ["INIT_METHOD"] = f"file://{scratch.name}/store"

from torch.testing._internal.common_distributed import DistTestCases  # noqa: E402

for feature in ["ddp", "subgroup", "plugin"]:
    DistTestCases.backend_feature[feature].add("gxcl")

from torch.testing._internal.distributed import distributed_test  # noqa: E402

# Most tests of a collective also look for Gloo's events in the profiler. Without that, they still check its result.
distributed_test.PROFILING_SUPPORTED_BACKENDS.clear()
distributed_test.SEND_RECV_PROFILING_SUPPORTED_BACKENDS.clear()

# In Gloo's place these tests may fail, but only on the assertion given here.
ASSERTIONS_OF_GLOOS_OWN = {
    # DDP logs the name of the back end that is really in use.
    "test_ddp_logging_data_cpu": "'gxcl' != 'gloo'",
    # It expects Gloo's wording on a rank that was on time. There too, gxcl names the rank that was late.
    "test_monitored_barrier_gloo": 'successfully reached monitoredBarrier.* does not match "Rank 1 failed',
    # It expects Gloo's wording for a timeout of 0. gxcl names the ranks that have not arrived, as for any other.
    "test_monitored_barrier_gloo_rank_0_timeout": '"Rank 0 timed out in monitoredBarrier" does not match "Ranks? 1',
}

# The suite skips the tests that need GPUs or more ranks. Fewer than this would mean that it has skipped more.
LEAST_PASSES = {"gxcl": 60, "gloo": 85}


class OnGxcl(distributed_test.TestDistBackend, distributed_test.DistributedTest._DistTestBase):
    def setUp(self):
        super().setUp()
        # Spawning would take seconds for each test.
        self._start_processes(multiprocessing.get_context("fork").Process)


def is_excused(name, report):
    return BACKEND == "gloo" and name in ASSERTIONS_OF_GLOOS_OWN and re.search(ASSERTIONS_OF_GLOOS_OWN[name], report)


tests = NAMES or unittest.defaultTestLoader.getTestCaseNames(OnGxcl)
outcome = unittest.TestSuite(map(OnGxcl, tests)).run(unittest.TestResult())
reports = {test._testMethodName: report for test, report in outcome.errors + outcome.failures}
failures = [name for name, report in reports.items() if not is_excused(name, report)]
for name in failures:
    print(f"{name} failed:\n{reports[name]}")
passes = len(tests) - len(outcome.skipped) - len(reports)
excused = len(reports) - len(failures)
print(f"{BACKEND} on {RANKS} ranks: {passes} passed, {len(failures)} failed, {excused} assert Gloo's name or wording")
sys.exit(bool(failures) or (not NAMES and passes < LEAST_PASSES[BACKEND]))
