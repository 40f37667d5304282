"""`gxcl plan` on files that the `gguf` and `safetensors` packages write, and `gxcl trace diff` on made-up traces.

Usage: models.py GXCL
"""

import json
import os
import resource
import struct
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import gguf
import numpy as np
from safetensors.numpy import save_file

GXCL = Path(sys.argv[1]).resolve()
HEAP = 64 << 20


def gxcl(*arguments):
    def limit_heap():
        resource.setrlimit(resource.RLIMIT_DATA, (HEAP, HEAP))

    command, hidden = [GXCL, *map(str, arguments)], {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
    return subprocess.run(
        command, capture_output=True, text=True, timeout=60, preexec_fn=limit_heap, env=hidden, check=False
    )


class InFolder(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def assert_says(self, done, status, *words):
        self.assertEqual(done.returncode, status, done.stderr)
        for word in words:
            self.assertIn(word, done.stdout + done.stderr)


class Plan(InFolder):
    def plan(self, *arguments):
        done = gxcl("plan", *arguments, "--json")
        self.assertEqual(done.returncode, 0, done.stderr)
        return json.loads(done.stdout)

    def entries(self, path, *arguments, field="weight_bytes"):
        return [entry[field] for entry in self.plan(path, "--gpu", "1G", *arguments)["entries"]]

    def write_gguf(self, **options):
        """Each layer has another ggml type. Returns the bytes of each entry."""
        kinds = list(gguf.GGML_QUANT_SIZES)
        writer = gguf.GGUFWriter(self.folder / "m.gguf", "llama", **options)
        writer.add_embedding_length(256)
        writer.add_head_count(8)
        writer.add_head_count_kv([layer % 3 for layer in range(len(kinds))])
        writer.add_token_list([f"token {index}" for index in range(5000)])
        writer.add_token_scores([0.5] * 5000)

        def add(name, kind, rows):
            block, size = gguf.GGML_QUANT_SIZES[kind]
            data = np.zeros((*rows, 512 // block * size), np.uint8)
            writer.add_tensor(name, data, raw_dtype=kind)
            return data.nbytes

        plain = gguf.GGMLQuantizationType.F32
        entries = [add("token_embd.weight", gguf.GGMLQuantizationType.Q4_K, [50])]
        for layer, kind in enumerate(kinds):
            entries.append(
                add(f"blk.{layer}.ffn_up_exps.weight", kind, [3, 7]) + add(f"blk.{layer}.attn_norm.weight", plain, [])
            )
        entries.append(
            add("output_norm.weight", plain, []) + add("output.weight", gguf.GGMLQuantizationType.Q6_K, [50])
        )
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return entries

    def test_gguf_of_every_type(self):
        entries = self.write_gguf()
        self.assertEqual(self.entries(self.folder / "m.gguf"), entries)
        self.assertEqual(
            sum(int(tensor.n_bytes) for tensor in gguf.GGUFReader(self.folder / "m.gguf").tensors), sum(entries)
        )
        caches = [2 * (layer % 3) * 32 * 2 * 1024 for layer in range(len(entries) - 2)]
        self.assertEqual(self.entries(self.folder, "--context", "1K", field="kv_bytes"), [0, *caches, 0])

    def test_sharded_gguf(self):
        entries = self.write_gguf(split_max_tensors=30, small_first_shard=True)
        shards = sorted(self.folder.iterdir())
        for path in (self.folder, shards[0], shards[2]):
            self.assertEqual(self.entries(path), entries)
        shards[1].unlink()
        self.assert_says(gxcl("plan", shards[0], "--gpu", "1G"), 1, shards[1].name)

    def write_safetensors(self):
        def half(count):
            return np.zeros(count, np.float16)

        first = {
            "model.embed_tokens.weight": half(900),
            "model.layers.0.mlp.experts.3.w": half(500),
            "visual.blocks.0.w": half(100),
        }
        second = {
            "model.layers.10.w": half(500),
            "model.layers.2.w": half(500),
            "model.norm.weight": half(9),
            "lm_head.weight": half(900),
        }
        shards = {"a.safetensors": first, "b.safetensors": second}
        for name, tensors in shards.items():
            save_file(tensors, self.folder / name, metadata={"format": "pt"})
        index = {"weight_map": {tensor: name for name, tensors in shards.items() for tensor in tensors}}
        (self.folder / "model.safetensors.index.json").write_text(json.dumps(index))

    def test_sharded_safetensors(self):
        self.write_safetensors()
        self.assertEqual(self.entries(self.folder), [2000, 1000, 1000, 1000, 1818])
        self.assert_says(gxcl("plan", self.folder, "--gpu", "1G", "-c", "9"), 1, "config.json: No such file")
        self.assertEqual(self.entries(self.folder, "-c", "9", "--kv-bytes", "2", field="kv_bytes"), [0, 18, 18, 18, 0])
        config = {"text_config": {"hidden_size": 64, "num_attention_heads": 4, "num_key_value_heads": 2}}
        (self.folder / "config.json").write_text(json.dumps(config))
        self.assertEqual(self.entries(self.folder, "-c", "10", field="kv_bytes")[1], 2 * 2 * 16 * 2 * 10)

    def test_both_placements(self):
        self.write_safetensors()
        plan = self.plan(self.folder, "--gpu", "24G", "--gpu", "24 gb", "--gpu", "23.5GiB")
        self.assertEqual([gpu["budget_bytes"] for gpu in plan["gpus"]], [24 << 30, 24 << 30, 47 << 29])
        self.assertEqual((plan["ds4"]["gpu_bytes"], plan["planner"]["gpu_bytes"]), ([6818, 0, 0], [2000, 2000, 2818]))
        self.assertEqual(
            self.plan(self.folder, "--gpu", "1M,1M", "--speed", "1,2.5")["planner"]["gpu_bytes"], [2000, 4818]
        )
        done = gxcl("plan", self.folder, "--gpu", "1900,1900")
        self.assert_says(
            done,
            0,
            "embedding, layers 0-10, output head",
            "[#######################.]    1.8 KiB of 1.9 KiB    output head",
        )
        self.assert_says(gxcl("plan", self.folder), 1, "--gpu")
        self.assert_says(gxcl("plan", self.folder, "--gpu", "1G", "--speed", "0"), 1, "speed")

    def test_bad_files_get_a_message(self):
        self.write_gguf()
        self.write_safetensors()
        good, tensors = ((self.folder / name).read_bytes() for name in ("m.gguf", "b.safetensors"))
        start = b"GGUF" + struct.pack("<I", 3)
        one_value = start + struct.pack("<QQQ", 0, 1, 1) + b"k"
        cases = [(whole[:kept], "cut short") for whole in (good, tensors) for kept in (12, 30, 200, len(whole) - 40)]
        cases += [
            (b"", "neither"),
            (b"\x7fELF" * 9, "neither"),
            (b"version https://git-lfs", "LFS"),
            (b"GGUF" + struct.pack("<I", 9) + good[8:], "version 9"),
            (start + struct.pack("<QQ", 1 << 62, 0), "limit"),
            (start + struct.pack("<QQQ", 0, 1, 1 << 40) + bytes(20), "limit"),
            (one_value + struct.pack("<IIQ", 9, 8, 1 << 40), "limit"),
            (one_value + struct.pack("<I", 9) + struct.pack("<IQ", 9, 1) * 5000, "nest"),
            (
                start + struct.pack("<QQQ", 1, 0, 1) + b"0" + struct.pack("<IQQIQ", 2, 1 << 60, 1 << 60, 0, 0),
                "any machine",
            ),
            (start + struct.pack("<QQQ", 1, 0, 1) + b"0" + struct.pack("<IQIQ", 1, 32, 99, 0), "ggml type 99"),
            (struct.pack("<Q", 1 << 40) + b"{}", "limit"),
            (struct.pack("<Q", 2) + b"{}", "layer"),
            (struct.pack("<Q", 9000) + b'{"a":' + b"[" * 8995, "not valid"),
        ]
        path = self.folder / "bad"
        for content, words in cases:
            with self.subTest(content=content[:40]):
                path.write_bytes(content)
                self.assert_says(gxcl("plan", path, "--gpu", "1G"), 1, str(path), words)
        os.mkfifo(self.folder / "pipe")
        self.assert_says(gxcl("plan", self.folder / "pipe", "--gpu", "1G"), 1, "regular file")


def record(identity, values, children=(), name=b"", operation=b"op"):
    code = {"float32": 0x404, "int64": 0x108, "uint16": 0x202}[values.dtype.name]
    texts = b"".join(struct.pack("<I", len(text)) + text for text in (operation, name))
    lists = struct.pack(f"<I{values.ndim}iI{len(children)}Q", values.ndim, *values.shape, len(children), *children)
    return (
        struct.pack("<Q", identity)
        + texts
        + struct.pack("<Q", code)
        + lists
        + struct.pack("<Q", values.nbytes)
        + values.tobytes()
    )


class Diff(InFolder):
    def diff(self, expected, actual, *options):
        for name, records in (("a", expected), ("b", actual)):
            with (self.folder / name).open("wb") as file:
                file.writelines([b"MTRC\1\0\0\0", *records])
        return gxcl("trace", "diff", self.folder / "a", self.folder / "b", *options)

    def test_the_tolerance(self):
        nan, inf = float("nan"), float("inf")
        alike = [(1000, 1000.99), (0, 9e-6), (nan, -nan), (inf, inf), (0.0, -0.0)]
        unlike = [(1000, 1001.01), (0, 2e-5), (nan, 1), (1, nan), (inf, 3e38), (inf, -inf)]
        for pair in alike + unlike:
            traces = [[record(0, np.array([value], np.float32))] for value in pair]
            self.assertEqual(self.diff(*traces).returncode, int(pair in unlike), pair)
        traces = [[record(0, np.array([value]))] for value in (2**60, 2**60 + 1)]
        self.assert_says(self.diff(*traces), 1, f"got {2**60 + 1}")
        traces = [[record(0, np.array([bits], np.uint16), name=b"type=bfloat16")] for bits in (0x3F80, 0x3F81)]
        self.assert_says(self.diff(*traces), 1, "expected 1.0, got 1.0078125")
        self.assert_says(self.diff(*traces, "--rtol", "0.01"), 0)

    def test_the_first_record_its_inputs_and_its_worst_element(self):
        good = np.ones((2, 3), np.float32)
        bad = good * np.array([[1, 2, 1], [1, 1, 5]], np.float32)
        start = [record(7, good, name=b"old"), record(7, good, name=b"new")]
        traces = [[*start, record(8, it, [7, 3], b"first"), record(9, it, [8], b"second")] for it in (good, bad)]
        done = self.diff(*traces)
        self.assert_says(
            done, 1, 'record 2, op "first"', "2 of 6", "[1, 2]: expected 1.0, got 5.0", "input 1: 3 is the id of no"
        )
        self.assert_says(done, 1, 'input 0: record 1, op "new", float32[2, 3]: identical')
        self.assert_says(self.diff(*traces, "--only", "second"), 1, "departs at record 3")
        self.assert_says(self.diff(*traces, "--only", "third"), 2, "no record")
        self.assert_says(self.diff(start, [record(7, good.T.copy())]), 1, "shape")
        self.assert_says(self.diff(start, [b"\xff" * 8 + bytes(8) + b"\1" * 40]), 2, "type code")

    def test_the_heap_does_not_grow_with_the_trace(self):
        many = record(1, np.ones(1, np.float32), [1]) * 3_000_000
        traces = [[many, record(2, np.full(20 << 20, value, np.float32), [1])] for value in (1, 2)]
        self.assert_says(self.diff(*traces), 1, "record 3000000", "input 0: record 2999999")


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
