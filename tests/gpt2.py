"""The gpt2 example, on the real model, against texts recorded from `transformers`.

Usage: gpt2.py BUILD_DIR MODEL_DIR
"""

import json
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

BUILD, MODEL = (Path(argument).resolve() for argument in sys.argv[1:3])
CASES = json.loads(Path(__file__).with_name("data").joinpath("gpt2-greedy.json").read_text())["cases"]


def gpt2(ranks, *arguments, model=MODEL):
    command = [BUILD / "bin/gxcl", "run", "-n", str(ranks), "--", BUILD / "examples_c/gpt2", "--model", model]
    return subprocess.run([*command, *arguments], capture_output=True, text=True, timeout=120, check=False)


class Gpt2(unittest.TestCase):
    def test_the_texts_are_the_same_at_any_rank_count(self):
        for ranks in (1, 2, 3, 4, 13):
            for case in CASES if ranks <= 4 else CASES[:1]:
                with self.subTest(ranks=ranks, prompt=case["prompt"]):
                    done = gpt2(ranks, "--tokens", str(len(case["new_ids"])), case["prompt"])
                    self.assertEqual((done.returncode, done.stdout), (0, case["new_text"] + "\n"), done.stderr)
                    self.assertIn("tokens/s", done.stderr)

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
