"""Writes models for the tests of `gxcl plan`, and runs the tool that the variable GXCL_TEST_TOOL names.

The tensors' data is a hole in the file, so a model of any size takes no time to write.
"""

import json
import math
import os
import struct
import subprocess
import tempfile
import unittest
from pathlib import Path

GXCL = Path(os.environ["GXCL_TEST_TOOL"]).resolve()
MIB = 1 << 20
# Every run of the tool has this limit, so that it can neither load a whole file nor trust a length in one.
WITH_LITTLE_MEMORY = ["/bin/sh", "-c", 'ulimit -v 400000 && exec "$@"', "sh"]
# Nothing listens on this port, so a name that is taken for a model on Hugging Face stays on this machine.
NO_HUB = "http://127.0.0.1:1"
GGML_F16 = 1


def write_sparse(path, header, data_bytes):
    path.write_bytes(header)
    os.truncate(path, len(header) + data_bytes)
    return path


def safetensors_header(text):
    return struct.pack("<Q", len(text)) + text


def write_safetensors(path, shapes):
    """Writes 16-bit tensors of these shapes."""
    tensors = {}
    end = 0
    for name, shape in shapes.items():
        start = end
        end += 2 * math.prod(shape)
        tensors[name] = {"dtype": "F16", "shape": shape, "data_offsets": [start, end]}
    return write_sparse(path, safetensors_header(json.dumps(tensors).encode()), end)


def gguf_string(text):
    return struct.pack("<Q", len(text.encode())) + text.encode()


def gguf_value(value):
    """Encodes a string, a 32-bit number or a list of those numbers, with its type."""
    if isinstance(value, str):
        return struct.pack("<I", 8) + gguf_string(value)
    if isinstance(value, list):
        return struct.pack(f"<IIQ{len(value)}I", 9, 4, len(value), *value)
    return struct.pack("<II", 4, value)


def write_gguf(path, architecture, settings, shapes, types=None):
    """Writes 16-bit tensors. For the others, `types` has a ggml type and the tensor's bytes."""
    metadata = {"general.architecture": architecture} | {f"{architecture}.{key}": settings[key] for key in settings}
    header = b"GGUF" + struct.pack("<IQQ", 3, len(shapes), len(metadata))
    header += b"".join(gguf_string(key) + gguf_value(value) for key, value in metadata.items())
    table = bytearray()
    end = 0
    for name, shape in shapes.items():
        ggml_type, size = (types or {}).get(name, (GGML_F16, 2 * math.prod(shape)))
        table += gguf_string(name) + struct.pack(f"<I{len(shape)}QIQ", len(shape), *reversed(shape), ggml_type, end)
        end += size + -size % 32
    header += table
    return write_sparse(path, header + bytes(-len(header) % 32), end)


def write_llama_gguf(path, architecture="llama", is_tied=False):
    """Writes a model with 16 layers of 116 MiB, and an embedding and a head of 128 MiB each."""
    shapes = {"token_embd.weight": [32768, 2048]}
    for layer in range(16):
        sizes = {"attn_q": [2048, 2048], "attn_k": [512, 2048], "attn_v": [512, 2048], "attn_output": [2048, 2048]}
        sizes |= {"ffn_gate": [8192, 2048], "ffn_up": [8192, 2048], "ffn_down": [2048, 8192]}
        shapes |= {f"blk.{layer}.{name}.weight": shape for name, shape in sizes.items()}
    if not is_tied:
        shapes["output.weight"] = [32768, 2048]
    settings = {"block_count": 16, "embedding_length": 2048, "attention.head_count": 32, "attention.head_count_kv": 8}
    return write_gguf(path, architecture, settings, shapes)


def write_gpt2(folder):
    """Writes a model with the large tensors of GPT-2, at their sizes in 32 bits."""
    shapes = {"wte.weight": [50257, 2 * 768], "wpe.weight": [1024, 2 * 768], "ln_f.weight": [2 * 768]}
    for layer in range(12):
        shapes[f"h.{layer}.attn.bias"] = [1, 1, 1024, 2 * 1024]
        shapes[f"h.{layer}.attn.c_attn.weight"] = [4 * 768, 2 * 768]
        shapes[f"h.{layer}.mlp.c_fc.weight"] = [8 * 768, 2 * 768]
    folder.mkdir(exist_ok=True)
    write_safetensors(folder / "model.safetensors", shapes)
    config = {"architectures": ["GPT2LMHeadModel"], "n_embd": 768, "n_head": 12}
    (folder / "config.json").write_text(json.dumps(config))
    return folder


class PlanTest(unittest.TestCase):
    """Gives each test an empty folder, which is also the tool's working folder and home."""

    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.variables = {"CUDA_VISIBLE_DEVICES": "", "HF_ENDPOINT": NO_HUB, "HOME": str(self.folder)}

    def run_plan(self, *arguments, stdin=""):
        return subprocess.run(
            [*WITH_LITTLE_MEMORY, GXCL, "plan", *map(str, arguments)],
            input=stdin,
            capture_output=True,
            text=True,
            timeout=120,
            cwd=self.folder,
            env=self.variables,
            check=False,
        )

    def output(self, *arguments, stdin=""):
        result = self.run_plan(*arguments, stdin=stdin)
        self.assertEqual(result.returncode, 0, result.stderr[:1000])
        return result.stdout

    def plan(self, *arguments, stdin=""):
        return json.loads(self.output(*arguments, "--json", stdin=stdin))

    def assert_refused(self, arguments, phrase, status=1):
        result = self.run_plan(*arguments)
        self.assertLess(len(result.stderr), 1000)
        self.assertEqual(result.returncode, status, result.stderr)
        self.assertIn(phrase, result.stderr)
