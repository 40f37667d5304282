"""What the wheel installs, and how it gets on with the C library."""

import ctypes
import os
import re
import signal
import subprocess
import sys
import threading
from pathlib import Path

import gxcl
import numpy as np
import pytest
from ranks import BIN, TIMEOUT, fork_ranks, output_of, run

ROOT = Path(__file__).parents[3]


def test_the_guides_first_example(tmp_path):
    example = re.search(r"```python\n(.*?)```", (ROOT / "docs/guides/python.md").read_text(), re.DOTALL)[1]
    (tmp_path / "example.py").write_text(example)
    output = output_of(BIN / "gxcl", "run", "-n", "4", "--", sys.executable, tmp_path / "example.py")
    assert output.count("[4.0, 4.0, 4.0]") == 4


def test_the_command(tmp_path, monkeypatch):
    assert output_of(BIN / "gxcl", "--version") == f"gxcl {gxcl.__version__}\n"
    assert run(BIN / "gxcl", "run", "-n", "2", "--", "sh", "-c", "exit 7").returncode == 7
    assert run(BIN / "gxcl", "nonsense").returncode == 2
    # `gxcl perf` starts itself again, and must not find this instead.
    (tmp_path / "gxcl.py").write_text("raise SystemExit(9)")
    monkeypatch.chdir(tmp_path)
    assert "Out of bounds values : 0 OK" in output_of(BIN / "gxcl", "perf", "-b", "64", "-e", "64", "--iters", "2")


def test_ctrl_c_ends_the_command():
    command = [BIN / "gxcl", "coordinator", "-n", "2"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as coordinator:
        try:
            assert b"127.0.0.1" in coordinator.stdout.readline()
            coordinator.send_signal(signal.SIGINT)
            assert coordinator.wait(TIMEOUT) in (0, -signal.SIGINT)
        finally:
            coordinator.kill()


def test_the_module_exports_only_its_entry_point():
    symbols = output_of("nm", "-D", "--defined-only", "--format=just-symbols", gxcl._native.__file__)
    assert symbols.split() == ["PyInit__native"]


class UniqueId(ctypes.Structure):
    _fields_ = [("bytes", ctypes.c_char * 128)]


@pytest.mark.parametrize("mode", [ctypes.RTLD_LOCAL, ctypes.RTLD_GLOBAL])
def test_one_process_has_a_rank_in_the_wheel_and_one_in_libgxcl(each_transport, mode):
    def body(_):
        library = ctypes.CDLL(os.environ["GXCL_TEST_LIBRARY"], mode)
        unique_id = gxcl.unique_id()
        values = np.ones((2, 1 << 20), np.float32)

        def run_rank_in_c():
            comm = ctypes.c_void_p()
            assert library.gxclCommInitRank(ctypes.byref(comm), 2, UniqueId.from_buffer_copy(unique_id), 1) == 0
            start = ctypes.c_void_p(values[1].ctypes.data)
            float32, total = 7, 0
            assert library.gxclAllReduce(start, start, ctypes.c_size_t(1 << 20), float32, total, comm, None) == 0
            assert library.gxclCommDestroy(comm) == 0

        thread = threading.Thread(target=run_rank_in_c)
        thread.start()
        gxcl.Communicator(unique_id, 0, 2).all_reduce(values[0])
        thread.join()
        assert (values == 2).all()

    fork_ranks(1, body)


def test_gloo_needs_the_package_in_the_programs_python(tmp_path):
    output_of(sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare")
    script = tmp_path / "script"
    script.write_text(f"#!{tmp_path}/bare/bin/python\n")
    script.chmod(0o755)
    for program in [tmp_path / "bare/bin/python", script]:
        result = run(BIN / "gxcl", "run", "--gloo", "--", program)
        assert result.returncode == 1 and "needs gxcl's Python package" in result.stderr

    show = "echo $GXCL_REPLACE_GLOO $RANK $LOCAL_RANK $WORLD_SIZE"
    output = output_of(BIN / "gxcl", "run", "--gloo", "-n", "2", "--", "sh", "-c", show)
    assert sorted(output.splitlines()) == ["1 0 0 2", "1 1 1 2"]
    result = run(BIN / "gxcl", "run", "--gloo", "--", "true", TORCH_DEVICE_BACKEND_AUTOLOAD="0")
    assert result.returncode == 1 and "TORCH_DEVICE_BACKEND_AUTOLOAD" in result.stderr
