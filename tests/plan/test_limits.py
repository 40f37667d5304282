"""Tests that huge headers, indexes and configs get an answer or a short refusal, within the tests' memory limit."""

import json

from support import PlanTest, safetensors_header, write_gpt2, write_safetensors

HUGE = b"x" * 90_000_000
LAYER = b'"layers.0.w":{"data_offsets":[0,0]}'


class Limits(PlanTest):
    def with_header(self, text):
        path = self.folder / "m.safetensors"
        path.write_bytes(safetensors_header(text))
        return [path, "--gpu", "1G"]

    def with_index(self, weight_map):
        path = self.folder / "model.safetensors.index.json"
        path.write_bytes(b'{"weight_map":' + weight_map + b"}")
        return [path, "--gpu", "1G"]

    def test_a_huge_string_in_a_header(self):
        plan = self.plan(*self.with_header(b'{"__metadata__":{"a":"' + HUGE + b'"},' + LAYER + b"}"))
        self.assertEqual(len(plan["entries"]), 3)
        self.assert_refused(self.with_header(b'{"' + HUGE + b'":{"data_offsets":[0,0]}}'), "name is over")
        self.assert_refused(self.with_header(b'{"a":"' + HUGE + b'"}'), "not valid")

    def test_a_huge_shape_or_nesting_in_a_header(self):
        self.assert_refused(self.with_header(b'{"a":{"shape":[' + b"1," * 40_000_000 + b"1]}}"), "limit")
        self.assert_refused(self.with_header(b'{"__metadata__":' + b"[" * 90_000_000), "limit")

    def test_an_index_of_millions_of_names(self):
        write_safetensors(self.folder / "a", {"layers.0.w": [8]})
        names = range(2_500_000)
        in_one_file = b",".join(b'"%x":"a"' % name for name in names)
        self.assertEqual(self.plan(*self.with_index(b"{" + in_one_file + b"}"))["files"], 1)
        in_a_file_each = b",".join(b'"":"%x"' % name for name in names)
        self.assert_refused(self.with_index(b"{" + in_a_file_each + b"}"), "limit")

    def test_an_error_does_not_quote_a_huge_string(self):
        self.assert_refused(self.with_index(b'"' + b"\x7f" * 30_000_000 + b'"'), "no safetensors index")
        self.assert_refused(self.with_index(b'{"w":"' + HUGE[:30_000_000] + b'"}'), "limit")

    def test_a_large_config(self):
        path = write_gpt2(self.folder) / "config.json"
        arguments = [self.folder, "--gpu", "1G", "-c", 1]
        skipped = [f"model.layers.1.mlp.experts.{expert}.down_proj" for expert in range(70_000)]
        path.write_text(json.dumps({"n_embd": 8, "n_head": 2, "quantization_config": {"ignore": skipped}}))
        self.assertEqual(self.plan(*arguments)["entries"][1]["kv_bytes"], 32)
        path.write_bytes(b'{"a":[' + b'{"":0},' * 2_000_000 + b"0]}")
        self.assert_refused(arguments, "limit")
