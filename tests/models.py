"""Tests `gxcl plan` on files that the `gguf` and `safetensors` packages write, and `gxcl trace diff` on made-up traces.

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
from gguf import GGMLQuantizationType as GgmlType
from safetensors.numpy import save_file

GXCL = Path(sys.argv[1]).resolve()
# Every run of the tool has this limit, so that it can neither load a whole file nor trust a length in one.
HEAP_LIMIT = 64 << 20


def limit_heap():
    resource.setrlimit(resource.RLIMIT_DATA, (HEAP_LIMIT, HEAP_LIMIT))


def run_gxcl(*arguments):
    command = [GXCL, *map(str, arguments)]
    without_gpus = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    return subprocess.run(
        command, capture_output=True, text=True, timeout=60, preexec_fn=limit_heap, env=without_gpus, check=False
    )


def u32(value):
    return struct.pack("<I", value)


def u64(value):
    return struct.pack("<Q", value)


class ToolTest(unittest.TestCase):
    """Gives each test an empty folder."""

    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def assert_exits_with(self, result, status, *phrases):
        """Asserts the exit status, and that each phrase is on stdout or stderr."""
        self.assertEqual(result.returncode, status, result.stderr)
        for phrase in phrases:
            self.assertIn(phrase, result.stdout + result.stderr)


def write_gguf(folder, **writer_options):
    """Writes m.gguf, a model with a layer of each ggml type. Returns the bytes of the weights of each plan entry."""
    layer_types = list(gguf.GGML_QUANT_SIZES)
    writer = gguf.GGUFWriter(folder / "m.gguf", "llama", **writer_options)
    writer.add_embedding_length(256)
    writer.add_head_count(8)
    writer.add_head_count_kv([layer % 3 for layer in range(len(layer_types))])
    writer.add_token_list([f"token {index}" for index in range(5000)])
    writer.add_token_scores([0.5] * 5000)

    def add_tensor(name, ggml_type, outer_shape):
        """Adds a tensor whose rows have 512 elements, and returns its bytes."""
        block_elements, block_bytes = gguf.GGML_QUANT_SIZES[ggml_type]
        row_bytes = 512 // block_elements * block_bytes
        data = np.zeros((*outer_shape, row_bytes), np.uint8)
        writer.add_tensor(name, data, raw_dtype=ggml_type)
        return data.nbytes

    embedding_bytes = add_tensor("token_embd.weight", GgmlType.Q4_K, [50])
    layer_bytes = []
    for layer, ggml_type in enumerate(layer_types):
        expert_bytes = add_tensor(f"blk.{layer}.ffn_up_exps.weight", ggml_type, [3, 7])
        norm_bytes = add_tensor(f"blk.{layer}.attn_norm.weight", GgmlType.F32, [])
        layer_bytes.append(expert_bytes + norm_bytes)
    head_bytes = add_tensor("output_norm.weight", GgmlType.F32, [])
    head_bytes += add_tensor("output.weight", GgmlType.Q6_K, [50])

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return [embedding_bytes, *layer_bytes, head_bytes]


def write_safetensors(folder):
    """Writes a float16 model of three layers, as two shards and their index."""
    element_counts_by_shard = {
        "a.safetensors": {
            "model.embed_tokens.weight": 900,
            "model.layers.0.mlp.experts.3.w": 500,
            "visual.blocks.0.w": 100,
        },
        "b.safetensors": {
            "model.layers.10.w": 500,
            "model.layers.2.w": 500,
            "model.norm.weight": 9,
            "lm_head.weight": 900,
        },
    }
    shard_of_tensor = {}
    for shard, element_counts in element_counts_by_shard.items():
        tensors = {name: np.zeros(count, np.float16) for name, count in element_counts.items()}
        save_file(tensors, folder / shard, metadata={"format": "pt"})
        for name in tensors:
            shard_of_tensor[name] = shard
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shard_of_tensor}))


def gguf_header(tensor_count, metadata_count):
    version = 3
    return b"GGUF" + u32(version) + u64(tensor_count) + u64(metadata_count)


def gguf_string(text):
    return u64(len(text)) + text


def gguf_with_array(array):
    """Returns the start of a file whose only metadata is this array: an element type, a length and the elements."""
    return gguf_header(tensor_count=0, metadata_count=1) + gguf_string(b"k") + u32(gguf.GGUFValueType.ARRAY) + array


def gguf_with_tensor(shape, ggml_type):
    """Returns the start of a file that describes one tensor, at offset 0."""
    dimensions = u32(len(shape)) + b"".join(u64(extent) for extent in shape)
    return gguf_header(tensor_count=1, metadata_count=0) + gguf_string(b"0") + dimensions + u32(ggml_type) + u64(0)


class Plan(ToolTest):
    def plan(self, *arguments):
        result = run_gxcl("plan", *arguments, "--json")
        self.assert_exits_with(result, 0)
        return json.loads(result.stdout)

    def weight_bytes(self, model):
        return [entry["weight_bytes"] for entry in self.plan(model, "--gpu", "1G")["entries"]]

    def kv_bytes(self, model, *options):
        return [entry["kv_bytes"] for entry in self.plan(model, "--gpu", "1G", *options)["entries"]]

    def assert_file_is_refused(self, content, phrase):
        with self.subTest(content=content[:40]):
            path = self.folder / "bad"
            path.write_bytes(content)
            self.assert_exits_with(run_gxcl("plan", path, "--gpu", "1G"), 1, str(path), phrase)

    def test_gguf_of_every_type(self):
        expected = write_gguf(self.folder)
        model = self.folder / "m.gguf"
        self.assertEqual(self.weight_bytes(model), expected)
        bytes_by_reference_reader = sum(int(tensor.n_bytes) for tensor in gguf.GGUFReader(model).tensors)
        self.assertEqual(bytes_by_reference_reader, sum(expected))

        # For each of 1024 tokens, a head caches a key and a value of 32 elements, each of 2 bytes.
        bytes_per_head = 1024 * 2 * 32 * 2
        layer_caches = [(layer % 3) * bytes_per_head for layer in range(len(gguf.GGML_QUANT_SIZES))]
        self.assertEqual(self.kv_bytes(self.folder, "--context", "1K"), [0, *layer_caches, 0])

    def test_sharded_gguf(self):
        expected = write_gguf(self.folder, split_max_tensors=30, small_first_shard=True)
        shards = sorted(self.folder.iterdir())
        for model in (self.folder, shards[0], shards[2]):
            self.assertEqual(self.weight_bytes(model), expected)
        shards[1].unlink()
        self.assert_exits_with(run_gxcl("plan", shards[0], "--gpu", "1G"), 1, shards[1].name)

    def test_sharded_safetensors(self):
        write_safetensors(self.folder)
        self.assertEqual(self.weight_bytes(self.folder), [2000, 1000, 1000, 1000, 1818])

        # The size of the cache comes from config.json, unless an option gives it.
        result = run_gxcl("plan", self.folder, "--gpu", "1G", "-c", "9")
        self.assert_exits_with(result, 1, "config.json: No such file")
        self.assertEqual(self.kv_bytes(self.folder, "-c", "9", "--kv-bytes", "2"), [0, 18, 18, 18, 0])
        config = {"text_config": {"hidden_size": 64, "num_attention_heads": 4, "num_key_value_heads": 2}}
        (self.folder / "config.json").write_text(json.dumps(config))
        # For each of 10 tokens, 2 heads cache a key and a value of 16 elements, each of 2 bytes.
        self.assertEqual(self.kv_bytes(self.folder, "-c", "10")[1], 10 * 2 * 2 * 16 * 2)

    def test_both_placements(self):
        write_safetensors(self.folder)
        plan = self.plan(self.folder, "--gpu", "24G", "--gpu", "24 gb", "--gpu", "23.5GiB")
        self.assertEqual([gpu["budget_bytes"] for gpu in plan["gpus"]], [24 << 30, 24 << 30, 47 << 29])
        self.assertEqual(plan["ds4"]["gpu_bytes"], [6818, 0, 0])
        # A token reads only a row of the embedding, so the first GPU gets a layer too.
        self.assertEqual(plan["planner"]["gpu_bytes"], [3000, 2000, 1818])

        plan = self.plan(self.folder, "--gpu", "1M,1M", "--speed", "1,2.5")
        self.assertEqual(plan["planner"]["gpu_bytes"], [3000, 3818])

        self.assert_exits_with(
            run_gxcl("plan", self.folder, "--gpu", "1900,1900"),
            0,
            "embedding, layers 0-10, output head",
            "[#######################.]    1.8 KiB of 1.9 KiB    output head",
        )

    def test_bad_options_get_a_message(self):
        write_safetensors(self.folder)
        self.assert_exits_with(run_gxcl("plan", self.folder), 1, "--gpu")
        self.assert_exits_with(run_gxcl("plan", self.folder, "--gpu", "1G", "--speed", "0"), 1, "speed")

    def test_truncated_files_get_a_message(self):
        write_gguf(self.folder)
        write_safetensors(self.folder)
        for name in ("m.gguf", "b.safetensors"):
            content = (self.folder / name).read_bytes()
            for kept_bytes in (12, 30, 200, len(content) - 40):
                self.assert_file_is_refused(content[:kept_bytes], "cut short")

    def test_files_of_other_kinds_get_a_message(self):
        self.assert_file_is_refused(b"", "neither")
        self.assert_file_is_refused(b"\x7fELF" * 9, "neither")
        self.assert_file_is_refused(b"version https://git-lfs", "LFS")
        os.mkfifo(self.folder / "pipe")
        self.assert_exits_with(run_gxcl("plan", self.folder / "pipe", "--gpu", "1G"), 1, "regular file")

    def test_invalid_gguf_files_get_a_message(self):
        write_gguf(self.folder)
        after_version = (self.folder / "m.gguf").read_bytes()[8:]
        self.assert_file_is_refused(b"GGUF" + u32(9) + after_version, "version 9")
        self.assert_file_is_refused(gguf_header(tensor_count=1 << 62, metadata_count=0), "limit")

        huge_key = u64(1 << 40) + bytes(20)
        self.assert_file_is_refused(gguf_header(tensor_count=0, metadata_count=1) + huge_key, "limit")
        huge_array = u32(gguf.GGUFValueType.STRING) + u64(1 << 40)
        self.assert_file_is_refused(gguf_with_array(huge_array), "limit")
        array_of_one_array = u32(gguf.GGUFValueType.ARRAY) + u64(1)
        self.assert_file_is_refused(gguf_with_array(array_of_one_array * 5000), "nest")

        self.assert_file_is_refused(gguf_with_tensor([1 << 60, 1 << 60], GgmlType.F32), "any machine")
        self.assert_file_is_refused(gguf_with_tensor([32], ggml_type=99), "ggml type 99")

    def test_invalid_safetensors_files_get_a_message(self):
        # A file starts with the length of its JSON header.
        self.assert_file_is_refused(u64(1 << 40) + b"{}", "limit")
        self.assert_file_is_refused(u64(2) + b"{}", "layer")
        self.assert_file_is_refused(u64(9000) + b'{"a":' + b"[" * 8995, "not valid")


TRACE_HEADER = b"MTRC" + u32(1)
TRACE_TYPE_CODES = {"float32": 0x404, "int64": 0x108, "uint16": 0x202, "uint32": 0x204}


def trace_record(record_id, values, input_ids=(), name=b""):
    """Encodes the record of an operation called `op`, whose output is the array `values`."""
    operation = b"op"
    fields = [
        u64(record_id),
        u32(len(operation)) + operation,
        u32(len(name)) + name,
        u64(TRACE_TYPE_CODES[values.dtype.name]),
        u32(values.ndim) + b"".join(u32(extent) for extent in values.shape),
        u32(len(input_ids)) + b"".join(u64(input_id) for input_id in input_ids),
        u64(values.nbytes) + values.tobytes(),
    ]
    return b"".join(fields)


def trace_of_one_value(value, dtype, name=b""):
    return [trace_record(0, np.array([value], dtype), name=name)]


class Diff(ToolTest):
    def write_trace(self, name, records):
        path = self.folder / name
        with path.open("wb") as file:
            file.writelines([TRACE_HEADER, *records])
        return path

    def diff(self, expected_records, actual_records, *options):
        expected = self.write_trace("a", expected_records)
        actual = self.write_trace("b", actual_records)
        return run_gxcl("trace", "diff", expected, actual, *options)

    def test_floats_are_compared_within_a_tolerance(self):
        def exit_status(expected, actual):
            result = self.diff(trace_of_one_value(expected, np.float32), trace_of_one_value(actual, np.float32))
            return result.returncode

        nan = float("nan")
        inf = float("inf")
        for expected, actual in [(1000, 1000.99), (0, 9e-6), (nan, -nan), (inf, inf), (0.0, -0.0)]:
            self.assertEqual(exit_status(expected, actual), 0, (expected, actual))
        for expected, actual in [(1000, 1001.01), (0, 2e-5), (nan, 1), (1, nan), (inf, 3e38), (inf, -inf)]:
            self.assertEqual(exit_status(expected, actual), 1, (expected, actual))

    def test_integers_are_compared_exactly(self):
        result = self.diff(trace_of_one_value(2**60, np.int64), trace_of_one_value(2**60 + 1, np.int64))
        self.assert_exits_with(result, 1, f"got {2**60 + 1}")

    def test_a_name_can_mark_16_bit_values_as_bfloat16(self):
        one = trace_of_one_value(0x3F80, np.uint16, name=b"type=bfloat16")
        next_after_one = trace_of_one_value(0x3F81, np.uint16, name=b"type=bfloat16")
        self.assert_exits_with(self.diff(one, next_after_one), 1, "expected 1.0, got 1.0078125")
        self.assert_exits_with(self.diff(one, next_after_one, "--rtol", "0.01"), 0)

    def test_the_first_record_that_differs_is_shown_with_its_inputs_and_its_worst_element(self):
        ones = np.ones((2, 3), np.float32)
        # An id can be used again, and then means the later record.
        common_records = [trace_record(7, ones, name=b"old"), trace_record(7, ones, name=b"new")]

        def trace_that_ends_with(values):
            first = trace_record(8, values, input_ids=[7, 3], name=b"first")
            second = trace_record(9, values, input_ids=[8], name=b"second")
            return [*common_records, first, second]

        expected = trace_that_ends_with(ones)
        actual = trace_that_ends_with(np.array([[1, 2, 1], [1, 1, 5]], np.float32))
        self.assert_exits_with(
            self.diff(expected, actual),
            1,
            'record 2, op "first"',
            "2 of 6",
            "[1, 2]: expected 1.0, got 5.0",
            'input 0: record 1, op "new", float32[2, 3]: identical',
            "input 1: 3 is the id of no",
        )
        self.assert_exits_with(self.diff(expected, actual, "--only", "second"), 1, "departs at record 3")
        self.assert_exits_with(self.diff(expected, actual, "--only", "third"), 2, "no record")

        transposed = trace_record(7, ones.T.copy())
        self.assert_exits_with(self.diff(common_records, [transposed]), 1, "shape")
        id_and_two_empty_names = b"\xff" * 8 + u32(0) + u32(0)
        invalid_record = id_and_two_empty_names + b"\1" * 40
        self.assert_exits_with(self.diff(common_records, [invalid_record]), 2, "type code")

    def test_numpy_reads_an_exported_record(self):
        bfloat16_bits = np.array([0x3F81, 0xC000], np.uint16)
        cases = [
            (np.arange(6, dtype=np.float32).reshape(2, 3), b"", None),
            (np.array(2**60 + 1, np.int64), b"", None),
            (np.zeros((0, 3), np.float32), b"", None),
            (bfloat16_bits, b"type=bfloat16", np.array([1.0078125, -2], np.float32)),
            (np.array([[1, 2]], np.float32).view(np.uint32), b"type=complex64", np.array([1 + 2j], np.complex64)),
        ]
        trace = self.write_trace("a", [trace_record(0, stored, name=name) for stored, name, _ in cases])
        for number, (stored, _, converted) in enumerate(cases):
            self.assert_exits_with(run_gxcl("trace", "export", trace, "--record", number, "-o", self.folder / "x"), 0)
            expected = stored if converted is None else converted
            np.testing.assert_array_equal(np.load(self.folder / "x"), expected, strict=True)

    def test_the_heap_does_not_grow_with_the_trace(self):
        small_records = trace_record(1, np.ones(1, np.float32), input_ids=[1]) * 3_000_000

        def trace_that_ends_with(value):
            larger_than_heap = np.full(20 << 20, value, np.float32)
            return [small_records, trace_record(2, larger_than_heap, input_ids=[1])]

        result = self.diff(trace_that_ends_with(1), trace_that_ends_with(2))
        self.assert_exits_with(result, 1, "record 3000000", "input 0: record 2999999")


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
