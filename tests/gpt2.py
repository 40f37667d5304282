"""The gpt2 example, on the real model, against texts recorded from `transformers`.

Usage: gpt2.py BUILD_DIR MODEL_DIR
"""

import json
import math
import os
import shutil
import struct
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

BUILD, MODEL = (Path(argument).resolve() for argument in sys.argv[1:3])
CASES = json.loads(Path(__file__).with_name("data").joinpath("gpt2-greedy.json").read_text())["cases"]


def gxcl(*arguments, **variables):
    command, variables = [BUILD / "bin/gxcl", *arguments], {**os.environ, **variables}
    return subprocess.run(command, capture_output=True, text=True, timeout=120, env=variables, check=False)


def gpt2(ranks, *arguments, model=MODEL, trace=""):
    return gxcl(
        "run", "-n", str(ranks), "--", BUILD / "examples_c/gpt2", "--model", model, *arguments, GXCL_TRACE=trace
    )


def read_header():
    """Where the model's data starts, and its tensors."""
    with (MODEL / "model.safetensors").open("rb") as file:
        (length,) = struct.unpack("<Q", file.read(8))
        tensors = json.loads(file.read(length))
    return 8 + length, {name: tensor for name, tensor in tensors.items() if name != "__metadata__"}


class Gpt2(unittest.TestCase):
    def test_the_texts_are_the_same_at_any_rank_count(self):
        for ranks in (1, 2, 3, 4, 13):
            for case in CASES if ranks <= 4 else CASES[:1]:
                with self.subTest(ranks=ranks, prompt=case["prompt"]):
                    done = gpt2(ranks, "--tokens", str(len(case["new_ids"])), case["prompt"])
                    self.assertEqual((done.returncode, done.stdout), (0, case["new_text"] + "\n"), done.stderr)
                    self.assertIn("tokens/s", done.stderr)

    def test_a_pipeline_gives_the_same_texts(self):
        for ranks, holders in [(1, "0" * 14), (2, "0" * 10 + "1" * 4), (3, "0" * 7 + "1" * 6 + "2"), (15, "")]:
            for case in CASES if ranks == 3 else CASES[:1]:
                with self.subTest(ranks=ranks, prompt=case["prompt"]):
                    done = gpt2(ranks, "--pipeline", "--tokens", str(len(case["new_ids"])), case["prompt"])
                    self.assertEqual((done.returncode, done.stdout), (0, case["new_text"] + "\n"), done.stderr)
                    self.assertIn("the head: " + " ".join(holders), done.stderr)

    def test_plan_has_the_bytes_of_each_layer(self):
        plan, tensors = json.loads(gxcl("plan", MODEL, "--gpu", "1G", "-c", "1024", "--json").stdout), read_header()[1]
        prefixes = ["w", *(f"h.{layer}." for layer in range(12)), "ln_f."]
        expected = [
            sum(4 * math.prod(it["shape"]) for name, it in tensors.items() if name.startswith(prefix))
            for prefix in prefixes
        ]
        self.assertEqual([entry["weight_bytes"] for entry in plan["entries"]], expected)
        self.assertEqual(plan["entries"][1]["kv_bytes"], 2 * 768 * 2 * 1024)

    def test_a_fault_in_one_layer_is_located(self):
        with tempfile.TemporaryDirectory() as name:
            folder, (start, tensors) = Path(name), read_header()
            faulty = shutil.copytree(MODEL, folder / "model")
            with (faulty / "model.safetensors").open("r+b") as file:
                file.seek(start + tensors["h.7.mlp.c_proj.bias"]["data_offsets"][0] + 4 * 123)
                file.write(struct.pack("<f", 3))
            runs = {"alone": (1, MODEL), "good": (2, MODEL), "bad": (2, faulty), "piped": (3, faulty, "--pipeline")}
            for run, (ranks, model, *options) in runs.items():
                self.assertEqual(
                    gpt2(ranks, *options, "--tokens", "2", "Hello there", model=model, trace=folder / run).returncode, 0
                )
            done = gxcl("trace", "diff", folder / "good", folder / "bad")
            self.assertEqual(done.returncode, 1, done.stderr)
            self.assertRegex(
                done.stdout,
                r"""^.* mlp "layer 7, position 0".*\n.*worst is \[123\].*\n.*attention "layer 7.*identical""",
            )
            alone, loose = folder / "alone/rank0.mtrc", ["--atol", "1e-3", "--only", "layer"]
            self.assertEqual(gxcl("trace", "diff", alone, folder / "good/rank1.mtrc", *loose).returncode, 0)
            self.assertIn(
                'mlp "layer 7, position 0"', gxcl("trace", "diff", alone, folder / "bad/rank1.mtrc", *loose).stdout
            )
            self.assertEqual([gxcl("trace", "check", folder / run).returncode for run in runs], [0] * 4)

    def test_bad_arguments_get_a_message(self):
        for arguments, words in [([""], "empty"), (["--tokens", "1024", "a"], "exceed"), (["--tokens", "x", "a"], "x")]:
            done = gpt2(2, *arguments)
            self.assertEqual((done.returncode, done.stdout), (1, ""))
            self.assertIn(words, done.stderr)

    def test_a_missing_or_cut_file_is_named(self):
        names = ["config.json", "vocab.json", "merges.txt", "model.safetensors"]
        for name in names:
            for kept in (None, 100, 20_000):
                with self.subTest(name=name, kept=kept), tempfile.TemporaryDirectory() as folder:
                    for other in set(names) - {name}:
                        Path(folder, other).symlink_to(MODEL / other)
                    if kept:
                        with (MODEL / name).open("rb") as whole:
                            Path(folder, name).write_bytes(whole.read(min(kept, (MODEL / name).stat().st_size // 4)))
                    done = gpt2(2, "a", model=folder)
                    self.assertEqual((done.returncode, done.stdout), (1, ""))
                    self.assertIn(name, done.stderr)


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
