"""Tests that huge headers, indexes and configs get an answer or a short refusal, within the tests' memory limit."""

import json
import struct

from support import PlanTest, write_gpt2, write_safetensors

LAYER = b'"layers.0.w":{"data_offsets":[0,0]}'


def megabytes(count, unit=b"x"):
    """Returns pieces that share their memory."""
    return [unit * (1_000_000 // len(unit))] * count


class Limits(PlanTest):
    def write(self, name, pieces):
        path = self.folder / name
        with path.open("wb") as file:
            file.writelines(pieces)
        return [path, "--gpu", "1G"]

    def with_header(self, *pieces):
        return self.write("m.safetensors", [struct.pack("<Q", sum(map(len, pieces))), *pieces])

    def with_index(self, *pieces):
        return self.write("model.safetensors.index.json", [b'{"weight_map":', *pieces, b"}"])

    def test_a_huge_string_in_a_header(self):
        plan = self.plan(*self.with_header(b'{"__metadata__":{"a":"', *megabytes(90), b'"},', LAYER, b"}"))
        self.assertEqual(len(plan["entries"]), 3)
        self.assert_refused(self.with_header(b'{"', *megabytes(90), b'":{"data_offsets":[0,0]}}'), "name is over")
        self.assert_refused(self.with_header(b'{"a":"', *megabytes(90), b'"}'), "not valid")

    def test_a_huge_shape_or_nesting_in_a_header(self):
        self.assert_refused(self.with_header(b'{"a":{"shape":[', *megabytes(1, b"1,"), b"1]}}"), "limit")
        self.assert_refused(self.with_header(b'{"__metadata__":', *megabytes(1, b"[")), "limit")

    def test_an_index_of_millions_of_names(self):
        write_safetensors(self.folder / "a", {"layers.0.w": [8]})
        thousand = b"".join(b'"@%d":"a",' % name for name in range(1000))
        in_one_file = (thousand.replace(b"@", b"%d." % group) for group in range(2500))
        self.assertEqual(self.plan(*self.with_index(b"{", *in_one_file, b'"":"a"}'))["files"], 1)
        in_a_file_each = b",".join(b'"":"%x"' % name for name in range(100_000))
        self.assert_refused(self.with_index(b"{", in_a_file_each, b"}"), "limit")

    def test_an_error_does_not_quote_a_huge_string(self):
        self.assert_refused(self.with_index(b'"', *megabytes(1, b"\x7f"), b'"'), "no safetensors index")
        self.assert_refused(self.with_index(b'{"w":"', *megabytes(1), b'"}'), "limit")

    def test_a_large_config(self):
        path = write_gpt2(self.folder) / "config.json"
        arguments = [self.folder, "--gpu", "1G", "-c", 1]
        skipped = [f"model.layers.1.mlp.experts.{expert}.down_proj" for expert in range(70_000)]
        path.write_text(json.dumps({"n_embd": 8, "n_head": 2, "quantization_config": {"ignore": skipped}}))
        self.assertEqual(self.plan(*arguments)["entries"][1]["kv_bytes"], 32)
        self.write("config.json", [b'{"a":[', *megabytes(14, b'{"":0},'), b"0]}"])
        self.assert_refused(arguments, "limit")
