"""Settings for all tests of the Python package. They run on an installed wheel; see `scripts/test python pytorch`."""

import faulthandler
import os
import signal

import pytest

# The ranks stay on loopback.
os.environ["GXCL_SOCKET_IFNAME"] = "=lo"
os.environ["GLOO_SOCKET_IFNAME"] = "lo"
os.environ["OMP_NUM_THREADS"] = "1"

# A shell starts a background job with Ctrl-C ignored, which the tests and their programs would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def end_a_test_that_hangs():
    faulthandler.dump_traceback_later(400, exit=True)
    yield
    faulthandler.cancel_dump_traceback_later()


@pytest.fixture(params=["shm", "tcp"])
def each_transport(request, monkeypatch):
    monkeypatch.setenv("GXCL_TRANSPORTS", request.param)
