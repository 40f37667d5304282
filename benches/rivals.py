"""Installs the libraries that gxcl is compared with, under ~/.cache/gxcl-peers."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "gxcl-peers"


def run(*command: str | Path) -> None:
    if not shutil.which(command[0]):
        sys.exit(f"this needs {command[0]}; install it")
    if subprocess.run(command, check=False, stdout=sys.stderr).returncode:
        sys.exit(f"{' '.join(map(str, command))} failed")


def prefix_of(rival: str) -> Path:
    """The folder in which a rival is installed. UCC comes with Open MPI."""
    return CACHE / ("openmpi" if rival == "ucc" else rival)


def install(rival: str) -> None:
    prefix = prefix_of(rival)
    conda: list[str | Path] = ["micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge"]
    if (prefix / ("bin/torchrun" if rival == "gloo" else "include/mpi.h")).exists():
        return
    if rival == "gloo":
        run(*conda, "pytorch-cpu", "matplotlib-base")
    elif rival == "intel":
        run(sys.executable, "-m", "venv", prefix)
        run(prefix / "bin/pip", "install", "-q", "impi-rt", "impi-devel")
    else:
        run(*conda, prefix.name)


def mpi_flags(rival: str) -> list[str]:
    """The compiler's flags for a program that uses an installed MPI. They go after its sources."""
    prefix = prefix_of(rival)
    return [f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lmpi"]


def build_library() -> Path:
    root = Path(__file__).resolve().parent.parent
    run("cargo", "build", "--release", "--locked", f"--manifest-path={root}/Cargo.toml", f"--target-dir={root}/target")
    return root / "target/release/libgxcl.so"
