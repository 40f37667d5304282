"""Runs the gpt2 example on the real model, and compares its texts with those recorded from `transformers`.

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
from typing import NamedTuple

BUILD = Path(sys.argv[1]).resolve()
MODEL = Path(sys.argv[2]).resolve()
MODEL_FILES = ["config.json", "vocab.json", "merges.txt", "model.safetensors"]
# Each case has a prompt, and the tokens and the text with which greedy decoding continues it.
CASES = json.loads((Path(__file__).parent / "data/gpt2-greedy.json").read_text())["cases"]

LAYERS = 12
HIDDEN_SIZE = 768
FLOAT32_BYTES = 4


def run_gxcl(*arguments, **variables):
    """Runs the tool, with `variables` added to its environment."""
    command = [BUILD / "bin/gxcl", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, env=os.environ | variables, check=False)


def run_gpt2(ranks, *arguments, model=MODEL, trace_folder=""):
    example = [BUILD / "examples_c/gpt2", "--model", model, *arguments]
    return run_gxcl("run", "-n", str(ranks), "--", *example, GXCL_TRACE=trace_folder)


class SafetensorsHeader(NamedTuple):
    # The offsets of the tensors count from this position in the file.
    data_start: int
    tensors: dict


def read_model_header():
    length_field = struct.Struct("<Q")
    with (MODEL / "model.safetensors").open("rb") as file:
        (json_bytes,) = length_field.unpack(file.read(length_field.size))
        tensors = json.loads(file.read(json_bytes))
    tensors.pop("__metadata__", None)
    return SafetensorsHeader(data_start=length_field.size + json_bytes, tensors=tensors)


def weight_bytes(name_prefix):
    """Returns the total size of the model's tensors whose names start with the prefix."""
    tensors = read_model_header().tensors
    shapes = [tensor["shape"] for name, tensor in tensors.items() if name.startswith(name_prefix)]
    return FLOAT32_BYTES * sum(math.prod(shape) for shape in shapes)


def copy_model_with_wrong_weight(folder, tensor_name, element_index):
    shutil.copytree(MODEL, folder)
    header = read_model_header()
    tensor_start = header.data_start + header.tensors[tensor_name]["data_offsets"][0]
    with (folder / "model.safetensors").open("r+b") as file:
        file.seek(tensor_start + FLOAT32_BYTES * element_index)
        file.write(struct.pack("<f", 3))


def link_model_with_damaged_file(folder, damaged_name, kept_bytes):
    """Leaves that file out if `kept_bytes` is None. Otherwise it keeps that many bytes of it, but at most a quarter."""
    for name in MODEL_FILES:
        if name != damaged_name:
            (folder / name).symlink_to(MODEL / name)
    if kept_bytes is not None:
        original = MODEL / damaged_name
        with original.open("rb") as file:
            start = file.read(min(kept_bytes, original.stat().st_size // 4))
        (folder / damaged_name).write_bytes(start)


class Gpt2(unittest.TestCase):
    def assert_generates_recorded_text(self, case, ranks, *options):
        """Returns what the example printed on stderr."""
        result = run_gpt2(ranks, *options, "--tokens", str(len(case["new_ids"])), case["prompt"])
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertEqual(result.stdout, case["new_text"] + "\n", result.stderr)
        return result.stderr

    def assert_fails_with(self, result, phrase):
        self.assertEqual(result.returncode, 1)
        self.assertEqual(result.stdout, "")
        self.assertIn(phrase, result.stderr)

    def record_trace(self, trace_folder, ranks, model, *options):
        result = run_gpt2(ranks, *options, "--tokens", "2", "Hello there", model=model, trace_folder=trace_folder)
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertEqual(run_gxcl("trace", "check", trace_folder).returncode, 0)
        return trace_folder

    def test_the_texts_are_the_same_at_any_rank_count(self):
        for ranks in (1, 2, 3, 4, 13):
            cases = CASES if ranks <= 4 else CASES[:1]
            for case in cases:
                with self.subTest(ranks=ranks, prompt=case["prompt"]):
                    stderr = self.assert_generates_recorded_text(case, ranks)
                    self.assertIn("tokens/s", stderr)

    def test_a_pipeline_gives_the_same_texts(self):
        # A placement has the rank of the embedding, of each layer and of the head. That of 15 ranks is not checked.
        placements = {1: "0" * 14, 2: "0" * 10 + "1" * 4, 3: "0" * 7 + "1" * 6 + "2", 15: ""}
        for ranks, placement in placements.items():
            cases = CASES if ranks == 3 else CASES[:1]
            for case in cases:
                with self.subTest(ranks=ranks, prompt=case["prompt"]):
                    stderr = self.assert_generates_recorded_text(case, ranks, "--pipeline")
                    self.assertIn("the head: " + " ".join(placement), stderr)

    def test_the_plan_has_the_bytes_of_each_layer(self):
        context = 1024
        result = run_gxcl("plan", MODEL, "--gpu", "1G", "-c", str(context), "--json")
        entries = json.loads(result.stdout)["entries"]

        # The embedding's tensors are wte and wpe.
        name_prefixes = ["w", *(f"h.{layer}." for layer in range(LAYERS)), "ln_f."]
        expected = [weight_bytes(prefix) for prefix in name_prefixes]
        self.assertEqual([entry["weight_bytes"] for entry in entries], expected)
        # A layer caches a key and a value for each token, in 16-bit elements.
        self.assertEqual(entries[1]["kv_bytes"], 2 * HIDDEN_SIZE * 2 * context)

    def test_a_fault_in_one_layer_is_located(self):
        with tempfile.TemporaryDirectory() as folder_name:
            folder = Path(folder_name)
            faulty_model = folder / "model"
            copy_model_with_wrong_weight(faulty_model, "h.7.mlp.c_proj.bias", element_index=123)
            one_rank = self.record_trace(folder / "one_rank", 1, MODEL)
            good = self.record_trace(folder / "good", 2, MODEL)
            faulty = self.record_trace(folder / "faulty", 2, faulty_model)
            pipeline = self.record_trace(folder / "pipeline", 2, MODEL, "--pipeline")
            faulty_pipeline = self.record_trace(folder / "faulty_pipeline", 3, faulty_model, "--pipeline")

            result = run_gxcl("trace", "diff", good, faulty)
            self.assertEqual(result.returncode, 1, result.stderr)
            self.assertRegex(
                result.stdout,
                r"""^.* mlp "layer 7, position 0".*\n.*worst is \[123\].*\n.*attention "layer 7.*identical""",
            )

            # Another number of ranks adds in another order, so only the layers compare, and within a tolerance.
            def diff_with_one_rank(trace):
                options = ["--atol", "1e-3", "--only", "layer"]
                return run_gxcl("trace", "diff", one_rank / "rank0.mtrc", trace / "rank1.mtrc", *options)

            self.assertEqual(diff_with_one_rank(good).returncode, 0)
            self.assertIn('mlp "layer 7, position 0"', diff_with_one_rank(faulty).stdout)

            # A pipeline adds in the same order as one rank, but spreads the records over its ranks.
            for runs in [(one_rank, pipeline), (pipeline, one_rank)]:
                result = run_gxcl("trace", "diff", *runs, "--by-name", "--atol", "0", "--rtol", "0")
                self.assertEqual(result.returncode, 0, result.stdout)
            result = run_gxcl("trace", "diff", one_rank, good, "--by-name", "--precision", "auto", "--errors")
            self.assertEqual(result.returncode, 0, result.stdout)
            self.assertIn("the error jumps nowhere", result.stdout)
            result = run_gxcl("trace", "diff", one_rank, faulty_pipeline, "--by-name", "--errors", "--json")
            report = json.loads(result.stdout)
            for place in (report["differences"][0]["actual"], report["jumps"][0]):
                self.assertEqual((place["operation"], place["name"]), ("mlp", "layer 7, position 0"))

    def test_bad_arguments_get_a_message(self):
        self.assert_fails_with(run_gpt2(2, ""), "empty")
        self.assert_fails_with(run_gpt2(2, "--tokens", "1024", "a"), "exceed")
        self.assert_fails_with(run_gpt2(2, "--tokens", "x", "a"), "x")

    def test_a_missing_or_truncated_file_is_named(self):
        for name in MODEL_FILES:
            for kept_bytes in (None, 100, 20_000):
                with self.subTest(name=name, kept_bytes=kept_bytes), tempfile.TemporaryDirectory() as folder:
                    link_model_with_damaged_file(Path(folder), name, kept_bytes)
                    self.assert_fails_with(run_gpt2(2, "a", model=folder), name)


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
