"""Tests the size of the KV cache for each kind of layer."""

import json
from pathlib import Path

from support import PlanTest, write_gguf, write_safetensors

TOKENS = 131072
# A layer with 2 KV heads of 64 values takes this for each token.
TOKEN = 512
PLAIN = TOKENS * TOKEN
CONFIG = {"num_hidden_layers": 4, "hidden_size": 256, "num_attention_heads": 4, "num_key_value_heads": 2}
METADATA = {"block_count": 4, "embedding_length": 256, "attention.head_count": 4, "attention.head_count_kv": 2}
RECORDS = [json.loads(line) for line in Path(__file__).with_name("transformers_caches.jsonl").read_text().splitlines()]


class CacheTest(PlanTest):
    def caches(self, tokens=TOKENS, *options):
        """Returns each layer's bytes, and the note that calls them a guess."""
        plan = self.plan(self.folder, "--gpu", "1T", "-c", tokens, *options)
        doubts = [note for note in plan["notes"] if "guess" in note]
        return [entry["kv_bytes"] for entry in plan["entries"][1:-1]], "".join(doubts)


class Config(CacheTest):
    def write(self, config, layers=4):
        write_safetensors(self.folder / "model.safetensors", {f"model.layers.{n}.w": [8] for n in range(layers)})
        (self.folder / "config.json").write_text(json.dumps(config))

    def test_every_layer_agrees_with_transformers(self):
        self.assertGreater(len(RECORDS), 30)
        for record in RECORDS:
            with self.subTest(record["model_type"]):
                self.write(record["config"], len(record["bytes_by_layer"]))
                caches, doubt = self.caches(record["tokens"])
                self.assertEqual(doubt, "")
                for planned, allocated in zip(caches, record["bytes_by_layer"], strict=True):
                    self.assertAlmostEqual(planned, allocated, delta=0.02 * allocated)

    def test_the_ways_of_giving_the_kinds(self):
        window = 128 * TOKEN
        sliding = {"sliding_window": 128}
        mamba = {"mamba_d_state": 16, "mamba_d_conv": 4, "mamba_expand": 2}
        state = 512 * 4 * 2 + 512 * 16 * 4
        kimi = {"kda_layers": [1, 2, 3], "full_attn_layers": [4], "num_heads": 2, "head_dim": 32}
        kimi_state = 3 * 64 * 4 * 2 + 2 * 32 * 32 * 4
        latent = {"kv_lora_rank": 512, "qk_rope_head_dim": 64}
        searched = [{"n_heads_in_group": 4}, {"no_op": True}, {"replace_with_linear": True}, {"n_heads_in_group": 1}]
        gemma4 = {"global_head_dim": 128, "num_global_key_value_heads": 4, "attention_k_eq_v": True}
        cases = [
            (sliding | {"layer_types": ["sliding_attention"] * 3 + ["full_attention"]}, [window] * 3 + [PLAIN]),
            (sliding | {"model_type": "gemma2", "head_dim": 64}, [window, PLAIN] * 2),
            (sliding | {"sliding_window_pattern": "LLLG"}, [window] * 3 + [PLAIN]),
            (sliding | gemma4 | {"sliding_window_pattern": 2}, [window, 4 * PLAIN] * 2),
            (sliding | {"use_sliding_window": False}, [PLAIN] * 4),
            (sliding | {"hybrid_layer_pattern": [0, 1] * 2, "swa_num_key_value_heads": 4}, [PLAIN, 2 * window] * 2),
            ({"model_type": "llama4_text", "attention_chunk_size": 128}, [window] * 3 + [PLAIN]),
            (mamba | {"hybrid_override_pattern": "M-*E"}, [state, 0, PLAIN, 0]),
            (mamba | {"attn_layer_period": 4, "attn_layer_offset": 1}, [state, PLAIN, state, state]),
            ({"linear_attn_config": kimi}, [kimi_state] * 3 + [PLAIN]),
            ({"block_configs": [{"attention": block} for block in searched]}, [PLAIN // 2, 0, 0, 2 * PLAIN]),
            ({"block_configs": [{"sliding_window": 128}, {"sliding_window": None}] * 2}, [window, PLAIN] * 2),
            (latent, [603_979_776 // 4] * 4),
            (latent | {"index_head_dim": 128, "index_topk": 2048}, [738_197_504 // 4] * 4),
            ({"time_step_limit": [0.0, float("inf")], "others": [float("-inf"), float("nan"), -1]}, [PLAIN] * 4),
            ({"num_hidden_layers": 3, "num_nextn_predict_layers": 1}, [PLAIN] * 3 + [0]),
            ({"model_type": "bert"}, [0] * 4),
        ]
        for added, expected in cases:
            for config in (CONFIG | added, {"text_config": CONFIG | added, "vision_config": {"hidden_size": 8}}):
                with self.subTest(config):
                    self.write(config)
                    self.assertEqual(self.caches(), (expected, ""))

    def test_deepseek_v4_has_the_same_cache_by_its_older_settings(self):
        record = next(record for record in RECORDS if record["model_type"] == "deepseek_v4")
        self.write(record["config"], layers=6)
        expected = self.caches()
        older = {key: value for key, value in record["config"].items() if key not in ("layer_types", "compress_rates")}
        self.write(older | {"compress_ratios": [128, 128, 128, 4, 128, 4, 0]}, layers=6)
        self.assertEqual(self.caches(), expected)

    def test_a_guess_says_why(self):
        cases = [
            ({"layer_types": ["linear_attention"] * 3 + ["full_attention"]}, [0, 0, 0, PLAIN], "fixed state"),
            ({"layer_types": ["future_attention"] * 4}, [PLAIN] * 4, "future_attention"),
            ({"kv_pooling_stride": 4}, [PLAIN] * 4, "kv_pooling_stride"),
        ]
        for added, expected, cause in cases:
            self.write(CONFIG | added)
            caches, doubt = self.caches()
            self.assertEqual(caches, expected)
            self.assertIn(cause, doubt)

    def test_a_config_may_be_saved_in_other_ways(self):
        self.write(CONFIG)
        path = self.folder / "config.json"
        text = json.dumps(CONFIG | {"head_dim": 64.0, "name": 'é "NaN" \\'}, indent=2, ensure_ascii=False)
        path.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
        self.assertEqual(self.caches(), ([PLAIN] * 4, ""))
        path.write_bytes(text.encode("utf-16"))
        self.assert_refused([self.folder, "--gpu", "1G", "-c", "9"], "UTF-16")

    def test_a_bad_setting_is_named(self):
        cases = [
            ({"num_key_value_heads": "many"}, "num_key_value_heads"),
            ({"head_dim": 64.5}, "head_dim"),
            ({"layer_types": ["full_attention"]}, "layer_types"),
            ({"layer_types": ["sliding_attention"] * 4}, "sliding_window"),
            ({"head_dim": 1 << 40, "num_key_value_heads": 1 << 40}, "any machine"),
        ]
        for added, phrase in cases:
            self.write(CONFIG | added)
            self.assert_refused([self.folder, "--gpu", "1G", "-c", "9"], phrase)


class Gguf(CacheTest):
    def write(self, architecture, added):
        write_gguf(self.folder / "m.gguf", architecture, METADATA | added, {f"blk.{n}.w": [16] for n in range(4)})

    def test_each_kind(self):
        window = 128 * TOKEN
        sliding = {"attention.sliding_window": 128}
        latent = {"attention.head_count_kv": 1, "attention.key_length": 576, "attention.value_length": 512}
        latent |= {"attention.key_length_mla": 192, "attention.value_length_mla": 128, "attention.kv_lora_rank": 512}
        indexed = latent | {"attention.indexer.key_length": 128, "attention.indexer.top_k": 2048}
        ssm = {"ssm.conv_kernel": 4, "ssm.inner_size": 512, "ssm.state_size": 16, "ssm.group_count": 2}
        state = 4 * (3 * (512 + 2 * 2 * 16) + 512 * 16)
        nemotron = {"attention.head_count_kv": [0, 0, 2, 0], "feed_forward_length": [0, 64, 0, 64]}
        gemma4 = {"attention.sliding_window_pattern": [1, 0, 1, 0], "attention.shared_kv_layers": 2}
        gemma4 |= {"attention.key_length": 128, "attention.key_length_swa": 64}
        gemma4 |= {"attention.value_length": 128, "attention.value_length_swa": 64}
        v4 = {"attention.head_count_kv": 1, "attention.key_length": 256, "attention.indexer.key_length": 64}
        v4 |= {"attention.compress_ratios": [0, 4, 128, 0]}
        sparse = window + (256 + 64) * (2 * TOKENS // 4 + 4 * 32)
        heavy = window + 256 * (2 * TOKENS // 128 + 4 * 256)
        one_attention = {"attention.head_count_kv": [0, 0, 0, 2]}
        cases = [
            ("gpt-oss", sliding, [window, PLAIN] * 2),
            ("phi3", sliding, [PLAIN] * 4),
            ("llama4", {}, [8192 * TOKEN] * 3 + [PLAIN]),
            ("gemma4", sliding | gemma4, [window, 2 * PLAIN, 0, 0]),
            ("deepseek2", latent, [603_979_776 // 4] * 4),
            ("deepseek32", indexed, [738_197_504 // 4] * 4),
            ("glm-dsa", indexed | {"attention.indexer.types": [1, 0] * 2}, [738_197_504 // 4, 603_979_776 // 4] * 2),
            ("deepseek4", sliding | v4, [window, sparse, heavy, window]),
            ("qwen35", ssm, [state] * 3 + [PLAIN]),
            ("nemotron_h", ssm | nemotron, [state, 0, PLAIN, 0]),
            ("falcon-h1", ssm, [state + PLAIN] * 4),
            ("mamba2", ssm | {"attention.head_count": 0, "attention.head_count_kv": 0}, [state] * 4),
            ("kimi-linear", one_attention | {"kda.head_dim": 32}, [4 * (9 * 128 + 4 * 32 * 32)] * 3 + [PLAIN]),
            ("lfm2", one_attention | {"shortconv.l_cache": 3}, [4 * 2 * 256] * 3 + [PLAIN]),
            ("rwkv7", {"wkv.head_size": 64}, [4 * (2 + 64) * 256] * 4),
            ("glm4moe", {"nextn_predict_layers": 1}, [PLAIN] * 3 + [0]),
        ]
        for architecture, added, expected in cases:
            with self.subTest(architecture):
                self.write(architecture, added)
                self.assertEqual(self.caches(), (expected, ""))

    def test_a_plan_for_llama_cpp_has_its_padding(self):
        self.write("gpt-oss", {"attention.sliding_window": 128})
        self.assertEqual(self.caches(1000, "--emit", "llama.cpp"), ([768 * TOKEN, 1024 * TOKEN] * 2, ""))

    def test_an_unknown_setting_makes_a_guess(self):
        self.write("llama", {"attention.pooling_stride": 4})
        self.assertIn("attention.pooling_stride", self.caches()[1])

    def test_new_and_unknown_tensor_types(self):
        types = {"blk.0.w": (42, 4 * 2 * 18), "blk.1.w": (99, 320), "blk.2.w": (43, 512), "blk.3.w": (100, 96)}
        model = write_gguf(self.folder / "m.gguf", "llama", {}, dict.fromkeys(types, [4, 128]), types)
        plan = self.plan(model, "--gpu", "1G")
        self.assertEqual([entry["weight_bytes"] for entry in plan["entries"][1:-1]], [144, 320, 512, 96])
        self.assertIn("offsets", plan["notes"][0])
