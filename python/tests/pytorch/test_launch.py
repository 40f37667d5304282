"""Unedited programs, started as their users start them."""

import json
import sys
from pathlib import Path

import pytest
from ranks import BIN, output_of, run

PROGRAMS = Path(__file__).parent / "programs"
BENCH_PROGRAMS = Path(__file__).parents[3] / "benches/pytorch_programs"


def test_the_wheel_leaves_pytorch_alone():
    program = """
import sys, torch.distributed as dist
print([name for name in sys.modules if "gxcl" in name])
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
print(dist.group.WORLD.name())
"""
    assert output_of(sys.executable, "-c", program).splitlines()[-2:] == ["['gxcl_torch']", "gloo"]


def test_the_switch_replaces_every_spelling_of_gloo():
    program = """
import torch.distributed as dist
for backend in ["gloo", "GLOO", "cpu:gloo", None]:
    dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
    print(dist.get_backend(), dist.group.WORLD.name(), dist.new_group().name())
    dist.monitored_barrier() if backend == "gloo" else None
    dist.destroy_process_group()
dist.ProcessGroupGloo(dist.HashStore(), 0, 1)
"""
    plain = output_of(sys.executable, "-c", program)
    switched = run(sys.executable, "-c", program, GXCL_REPLACE_GLOO=" 1\r")
    names = [line.split()[0] for line in plain.splitlines() if not line.startswith("[Gloo]")]
    assert switched.stdout.splitlines()[:4] == [f"{name} gxcl gxcl" for name in names], switched.stderr
    assert switched.stderr.count("Gloo stays in use: the program makes a ProcessGroupGloo itself") == 1


def test_a_bad_value_of_the_switch_is_named():
    assert 'GXCL_REPLACE_GLOO is "maybe"' in run(sys.executable, "-c", "import torch", GXCL_REPLACE_GLOO="maybe").stderr


def test_gxcl_run_starts_a_program_that_says_gloo():
    output = output_of(BIN / "gxcl", "run", "--gloo", "-n", "2", "--", sys.executable, PROGRAMS / "sum.py", "gloo")
    assert sorted(output.splitlines()) == ["rank 0 of 2 on gxcl: 2", "rank 1 of 2 on gxcl: 2"]


def test_torchrun_on_two_hosts():
    output = output_of("unshare", "-rnm", sys.executable, PROGRAMS / "torchrun_on_two_hosts.py")
    assert sorted(output.splitlines()) == [f"rank {rank} of 4 on gxcl: 4" for rank in range(4)]


def test_transformers_generates_one_processs_tokens(tmp_path):
    pytest.importorskip("transformers")
    output_of(sys.executable, BENCH_PROGRAMS / "make_model.py", tmp_path)
    generate = [BENCH_PROGRAMS / "generate.py", tmp_path]
    alone = json.loads(output_of(sys.executable, *generate))
    split = json.loads(output_of(BIN / "gxcl", "run", "--gloo", "-n", "2", "--", sys.executable, *generate))
    assert len(alone["text"]) > 80
    assert (split["text"], split["backend"]) == (alone["text"], "gxcl")
