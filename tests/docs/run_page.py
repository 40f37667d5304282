"""Runs the examples of one page. check.py starts it in fresh user, network and mount namespaces.

Its arguments are the page, the prefix in which gxcl is installed, and optionally --show.
"""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from pages import Block, Page, read_page

ROOT = Path(__file__).resolve().parents[2]
# /run is an empty tmpfs in the page's mount namespace.
HOME = Path("/run/demo")
PREFIX = HOME / ".local"
CLUSTER = Path("/run/cluster")
BLOCK_TIMEOUT_S = 60

# For each need, the files that it adds to the page's folder, as links to what other tiers have built.
PYTHON = ROOT / "target/python/conda/bin"
LLAMA = ROOT / "target/llama-cpp"
NEEDS: dict[str, dict[str, Path]] = {
    "python": {f".local/bin/{name}": PYTHON / name for name in ("python", "torchrun")},
    "llama.cpp": {
        **{f".local/bin/llama-{name}": LLAMA / f"conda/bin/llama-{name}" for name in ("server", "completion", "bench")},
        ".local/lib/libggml-gxcl.so": LLAMA / "older/lib/libggml-gxcl.so",
        "model.gguf": LLAMA / "models/smollm2-135m-f32.gguf",
    },
    "nccl": {"nccl_program": ROOT / "target/cmake/client_of_nvidia"},
    "hosts": {},
    "checkout": {
        **{name: ROOT / name for name in ("target", "scripts", "examples_c")},
        "build": ROOT / "target/cmake",
        ".cache/gxcl/gpt2": Path.home() / ".cache/gxcl/gpt2",
    },
}

ENVIRONMENT = {
    "HOME": str(HOME),
    "PATH": f"{PREFIX}/bin:{ROOT}/target/tools/bin:/usr/local/bin:/usr/bin:/bin",
    "LANG": "C.UTF-8",
    # The examples use host memory, also on a machine that has a GPU.
    "CUDA_VISIBLE_DEVICES": "",
    # All hosts share this machine's cores.
    "LLAMA_ARG_THREADS": "1",
    # The examples run as the root of their namespace.
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
}

# These make the hosts of make-cluster look like machines, with names, a home folder and an ssh that needs no options.
HOSTS_FILE = "127.0.0.1 localhost\n10.9.0.1 a\n10.9.0.2 b\n10.9.0.3 c\n"
NAME_HOST = f'hostname "$TEST_HOST" && mount --bind {CLUSTER}/hosts /etc/hosts'
LOGIN_SCRIPT = f"""\
export HOME={HOME} PATH={ENVIRONMENT["PATH"]}
cd
exec unshare -rm --uts sh -c '{NAME_HOST} && exec sh -c "$0"' "$BASH_EXECUTION_STRING"
"""
SSH_SCRIPT = f"""\
#!/bin/bash
exec {shutil.which("ssh")} -F {CLUSTER}/ssh_config -i {CLUSTER}/key "$@"
"""


def make_home(prefix: Path, needs: set[str]) -> None:
    shutil.copytree(prefix, PREFIX, symlinks=True)
    for need in needs:
        for name, source in NEEDS[need].items():
            if not source.exists():
                raise SystemExit(f"the examples need {need}, but there is no {source}")
            link = HOME / name
            link.parent.mkdir(parents=True, exist_ok=True)
            if not link.exists():
                link.symlink_to(source)
    if "hosts" in needs:
        prepare_hosts()


def prepare_hosts() -> None:
    (CLUSTER / "hosts").write_text(HOSTS_FILE)
    (CLUSTER / ".bashrc").write_text(LOGIN_SCRIPT)
    (PREFIX / "bin/ssh").write_text(SSH_SCRIPT)
    (PREFIX / "bin/ssh").chmod(0o755)
    subprocess.run(f"TEST_HOST=a; {NAME_HOST}", shell=True, check=True)


def run_script(script: str) -> tuple[int | None, str]:
    """Returns the exit status, which is None after a timeout, and the output. Ends the script's background jobs."""
    with tempfile.TemporaryFile("a+", errors="replace") as output:
        shell = subprocess.Popen(
            ["bash", "-e", "-o", "pipefail", "-c", script],
            cwd=HOME,
            env=ENVIRONMENT,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        try:
            status = shell.wait(BLOCK_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            status = None
        with contextlib.suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
        output.seek(0)
        return status, output.read()


def script_for_fragment(block: Block) -> str:
    """Saves the fragment inside a function, and returns the command that compiles it."""
    if block.language == "c":
        compiler = "cc -std=c11 -Werror=implicit-function-declaration -Werror=incompatible-pointer-types"
        headers = "#include <gxcl.h>\n#include <stdio.h>"
    else:
        compiler = "c++ -std=c++17"
        headers = "#include <gxcl.hpp>\n#include <vector>"
    source = HOME / f".fragment.{block.language}"
    source.write_text(f"{headers}\n{block.marks['fragment']}\nvoid fragment(void) {{\n{block.text}}}\n")
    return f"{compiler} -fsyntax-only -I{PREFIX}/include {source}"


def run_block(block: Block) -> tuple[list[str], str]:
    """Returns what is wrong with the block, and its output."""
    if "fragment" in block.marks:
        script = script_for_fragment(block)
        shown: list[str] = []
    else:
        script, shown = block.script_and_output()
    status, output = run_script(script)

    problems = []
    if status is None:
        problems.append(f"it still ran after {BLOCK_TIMEOUT_S} s")
    elif (status != 0) != ("fails" in block.marks):
        problems.append(f"its exit status was {status}")
    if "varies" not in block.marks:
        printed = [line.split() for line in output.splitlines()]
        problems += [f"it did not print: {line}" for line in shown if line.split() not in printed]
    return problems, output


def run_page(page: Page, show_output: bool) -> bool:
    passed = True
    for block in page.blocks:
        if "file" in block.marks:
            path = HOME / block.marks["file"]
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(block.text)
        elif "skip" not in block.marks and (block.language in ("sh", "console") or "fragment" in block.marks):
            start = time.monotonic()
            problems, output = run_block(block)
            verdict = "FAILED" if problems else "ok"
            print(f"{page.path}:{block.line_number}: {verdict} ({time.monotonic() - start:.1f} s)")
            for problem in problems:
                print(f"    {problem}")
            if problems or show_output:
                print(output)
            passed = passed and not problems
    return passed


def main() -> int:
    page = read_page(Path(sys.argv[1]))
    make_home(Path(sys.argv[2]), page.needs)
    return 0 if run_page(page, "--show" in sys.argv[3:]) else 1


if __name__ == "__main__":
    sys.exit(main())
