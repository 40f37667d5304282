"""Tests the text that `--emit` prints. The tiers llama_cpp and pytorch give it to the real engines."""

import ast
import subprocess

from support import PlanTest, write_gpt2, write_llama_gguf, write_safetensors

AWKWARD_NAME = '-it\'s a "$(echo model)" `echo x`;*\n!'
FAST_LINKS = ["--memory-bandwidth", "20G", "--latency", "20us", "--link-bandwidth", "10Gbit"]


class Emit(PlanTest):
    def words_from_shell(self, command):
        """Runs a command whose program only prints its arguments."""
        stand_ins = 'gxcl() { printf \'%s\\0\' "$@"; }; vllm() { gxcl "$VLLM_PP_LAYER_PARTITION" "$@"; }; '
        output = subprocess.check_output(["sh", "-c", stand_ins + command], cwd=self.folder, text=True, timeout=60)
        return output.split("\0")[:-1]

    def test_llama_cpp_by_layers(self):
        model = write_llama_gguf(self.folder / "m.gguf")
        command = self.output("m.gguf", "--gpu", "2G,2G", "--speed", "3,1", "-c", "4K", "--emit", "llama.cpp")
        options = "-dev GXCL0,GXCL1 -sm layer -ts 13,4 -ngl 17 -c 4096 -np 1"
        self.assertEqual(command, f"gxcl run --ggml -n 2 -- llama-server {options} -m {model}\n")

    def test_llama_cpp_keeps_the_first_layers_that_do_not_fit(self):
        result = self.run_plan(write_llama_gguf(self.folder / "m.gguf"), "--gpu", "500M,500M", "--emit", "llama.cpp")
        self.assertIn("-ts 4,4 -ngl 8 ", result.stdout)
        self.assertIn("host memory gets embedding, layers 0-8", result.stderr)

    def test_llama_cpp_numbers_the_ranks_host_by_host(self):
        model = write_llama_gguf(self.folder / "m.gguf")
        devices = ["--gpu", "800M,800M,800M", "--hosts", "a,fd00::2,a", *FAST_LINKS]
        command = self.output(model, *devices, "--emit", "llama.cpp")
        self.assertIn("--hosts 'a:2,[fd00::2]' -- llama-server -dev GXCL0,GXCL2,GXCL1 -sm tensor -fa on -ts ", command)

    def test_llama_cpp_numbers_a_hosts_gpus_from_the_largest(self):
        command = self.output(write_llama_gguf(self.folder / "m.gguf"), "--gpu", "600M,2G", "--emit", "llama.cpp")
        self.assertIn("-n 2 -- llama-server -dev GXCL1,GXCL0 -sm layer -ts 5,12 ", command)

    def test_a_name_that_a_terminal_would_obey_is_refused(self):
        model = write_llama_gguf(self.folder / "a\x1b[2J.gguf")
        self.assert_refused([model, "--gpu", "4G", "--emit", "llama.cpp"], "control character")

    def test_a_device_map_keeps_a_tied_head_with_the_embedding_although_it_is_stored(self):
        shapes = {name: [4096, 1024] for name in ["model.embed_tokens.weight", "lm_head.weight", "mtp.norm.weight"]}
        shapes |= {f"model.layers.{layer}.mlp.up_proj.weight": [4096, 1024] for layer in range(8)}
        write_safetensors(self.folder / "model.safetensors", shapes)
        (self.folder / "config.json").write_text('{"tie_word_embeddings": true}')
        device_map = ast.literal_eval(self.output(self.folder, "--gpu", "60M,60M", "--emit", "transformers"))
        self.assertEqual([device_map[name] for name in ["model.embed_tokens", "lm_head", "model.layers.7"]], [0, 0, 1])
        self.assertNotIn("mtp.norm", device_map)

    def test_paths_and_hosts_stay_text(self):
        folder = write_gpt2(self.folder / AWKWARD_NAME)
        words = self.words_from_shell(self.output(f"./{AWKWARD_NAME}", "--gpu", "500M,500M", "--emit", "vllm"))
        self.assertEqual(words, ["9,3", "serve", str(folder), "--pipeline-parallel-size", "2"])

        model = write_llama_gguf(folder / "$HOME.gguf")
        hosts = "a;true,$(true)"
        words = self.words_from_shell(self.output(model, "--gpu", "2G,2G", "--hosts", hosts, "--emit", "llama.cpp"))
        self.assertEqual((words[3], words[-1]), (hosts, str(model)))

    def test_a_device_map_keeps_tied_weights_together(self):
        text = self.output(write_gpt2(self.folder), "--gpu", "400M,400M", "--emit", "transformers")
        expected = dict.fromkeys(["transformer.wte", "transformer.wpe", "transformer.ln_f", "lm_head"], 0)
        expected |= {f"transformer.h.{layer}": int(layer >= 3) for layer in range(12)}
        self.assertEqual(ast.literal_eval(text), expected)

    def test_what_an_engine_cannot_do_is_refused(self):
        gpt2 = write_gpt2(self.folder / "gpt2")
        gguf = write_llama_gguf(self.folder / "m.gguf")
        self.assert_refused([gpt2, "--gpu", "1G", "--emit", "llama.cpp"], "needs a GGUF")
        self.assert_refused([gguf, "--gpu", "1G", "--emit", "vllm"], "needs a safetensors")
        self.assert_refused([gguf, "--gpu", "1G", "--emit", "llama.cpp", "--split", "none"], "does not fit")
        self.assert_refused([gpt2, "--gpu", "300M", "--emit", "vllm"], "does not fit")
        self.assert_refused([gpt2, "--gpu", "1G,1G", "--emit", "vllm", "--split", "tensors"], "only a split by layers")
        self.assert_refused([gpt2, "--gpu", "400M,400M", "--hosts", "a,b", "--emit", "transformers"], "one host")
