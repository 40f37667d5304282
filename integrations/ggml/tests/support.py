"""Starts llama.cpp's programs as the ranks of a job, for llama_cpp.py. The variables below say where things are."""

import json
import os
import socket
import subprocess
import tempfile
import time
import unittest
import urllib.request
import uuid
from pathlib import Path

BUILD = Path(os.environ["GXCL_TEST_BUILD"]).resolve()
PROGRAMS = Path(os.environ["GXCL_TEST_LLAMA_PROGRAMS"]).resolve()
MODELS = Path(os.environ["GXCL_TEST_MODELS"]).resolve()

BACK_END = BUILD / "lib/libggml-gxcl.so"
SMOLLM2 = MODELS / "smollm2-135m-f32.gguf"
EXPERTS = MODELS / "random-experts-q4_0.gguf"
TIMEOUT = 200
HOST = socket.gethostname()

# The jobs stay on loopback, and off any GPU that the machine has.
ENVIRONMENT = {**os.environ, "GXCL_SOCKET_IFNAME": "=lo", "GXCL_GGML_DEVICE": "CPU"}


def devices(ranks):
    return ["-dev", ",".join(f"GXCL{rank}" for rank in range(ranks))]


def completion(model=SMOLLM2, tokens=24):
    prompt = ["-p", "The three largest cities of Europe are", "-no-cnv", "--ignore-eos", "--color", "off"]
    return [
        PROGRAMS / "llama-completion",
        "-m",
        model,
        *prompt,
        "-n",
        str(tokens),
        "--temp",
        "0",
        "-c",
        "512",
        "-fa",
        "on",
    ]


def run(command, **variables):
    return subprocess.run(
        command,
        env={**ENVIRONMENT, **variables},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=TIMEOUT,
        check=False,
    )


def run_job(ranks, command, **variables):
    return run([BUILD / "bin/gxcl", "run", "--ggml", "-n", str(ranks), "--", *command], **variables)


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.05)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_serving(address):
    try:
        urllib.request.urlopen(f"http://{address}/health", timeout=TIMEOUT).close()
        return True
    except OSError:
        return False


def ask_server(address, prompt, tokens):
    body = {"prompt": prompt, "n_predict": tokens, "temperature": 0, "cache_prompt": False, "ignore_eos": True}
    with urllib.request.urlopen(f"http://{address}/completion", json.dumps(body).encode(), TIMEOUT) as response:
        return json.load(response)["content"]


class Rank:
    """A process that a test has started by hand. Its output goes to files."""

    def __init__(self, command, variables, folder):
        self.stdout_path = folder / f"{uuid.uuid4()}.out"
        self.stderr_path = self.stdout_path.with_suffix(".err")
        with self.stdout_path.open("w") as stdout, self.stderr_path.open("w") as stderr:
            self.process = subprocess.Popen(
                command, env={**ENVIRONMENT, **variables}, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr
            )

    def stdout(self):
        return self.stdout_path.read_text(errors="replace")

    def stderr(self):
        return self.stderr_path.read_text(errors="replace")

    def wait(self):
        return self.process.wait(TIMEOUT)

    def status_field(self, name):
        lines = Path(f"/proc/{self.process.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(f"{name}:"))


class JobTest(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def start(self, command, **variables):
        rank = Rank(command, variables, self.folder)
        self.addCleanup(rank.wait)
        self.addCleanup(rank.process.kill)
        return rank

    def start_by_hand(self, commands, **variables):
        """Start one rank with each command. No launcher ends them, so they must do that themselves."""
        job = {"GXCL_WORLD_SIZE": str(len(commands)), "GXCL_JOB_ID": str(uuid.uuid4()), "GGML_BACKEND_PATH": BACK_END}
        return [self.start(command, GXCL_RANK=str(rank), **job, **variables) for rank, command in enumerate(commands)]

    def wait_for_server(self, first_rank, address):
        wait_until(lambda: is_serving(address) or first_rank.process.poll() is not None)
        self.assertIsNone(first_rank.process.poll(), first_rank.stderr())

    def output_of(self, result):
        self.assertEqual(result.returncode, 0, result.stderr)
        return result.stdout

    def assert_failed_with(self, ranks, pattern):
        """Check that all ranks exit with an error and not by a signal, and that rank 0 says why."""
        for rank in ranks:
            self.assertGreater(rank.wait(), 0, rank.stderr())
        self.assertRegex(ranks[0].stderr(), pattern)
