"""Tests the costs of entries, the planner's placement, and the comparison of splits."""

import json

from support import MIB, PlanTest, write_gguf, write_gpt2, write_llama_gguf, write_safetensors

MODEL_BYTES = (16 * 116 + 128) * MIB


class Placement(PlanTest):
    def test_a_tied_head_is_costed_by_the_matrix_that_it_reads(self):
        plan = self.plan(write_gpt2(self.folder), "--gpu", "500M,500M", "-c", 1024)
        self.assertEqual(plan["planner"]["device_for_entry"], [0] * 10 + [1] * 4)
        self.assertEqual(plan["entries"][0]["read_bytes"], 768 * 4)

    def test_the_copy_of_a_tied_head_counts_only_away_from_the_embedding(self):
        model = write_gpt2(self.folder)
        plan = self.plan(model, "--gpu", "300M,300M", "-c", 1024)
        total = sum(entry["weight_bytes"] + entry["kv_bytes"] for entry in plan["entries"])
        for placement in (plan["planner"], plan["ds4"]):
            self.assertLessEqual(max(placement["gpu_bytes"]), 300 * MIB)
            self.assertEqual(sum(placement["gpu_bytes"]) + placement["cpu_bytes"], total + 50257 * 768 * 4)
        # The lookup costs the CPU the least.
        self.assertEqual(plan["planner"]["device_for_entry"], [-1] + [0] * 8 + [1] * 5)
        self.assertEqual(self.plan(model, "--gpu", total, "-c", 1024)["planner"]["gpu_bytes"], [total])

    def test_a_token_reads_only_its_experts(self):
        shapes = {"blk.0.ffn_up_exps.weight": [8, 64, 16], "blk.0.ffn_up_shexp.weight": [64, 16]}
        gguf = write_gguf(self.folder / "m.gguf", "llama", {"expert_count": 8, "expert_used_count": 2}, shapes)
        shapes = {f"model.layers.0.mlp.experts.{expert}.up_proj.weight": [64, 16] for expert in range(8)}
        shapes["model.layers.0.mlp.shared_experts.up_proj.weight"] = [64, 16]
        safetensors = write_safetensors(self.folder / "m.safetensors", shapes)
        (self.folder / "config.json").write_text('{"n_routed_experts": 8, "num_experts_per_tok": 2}')
        for model in (gguf, safetensors):
            layer = self.plan(model, "--gpu", "1G")["entries"][1]
            self.assertEqual((layer["weight_bytes"], layer["read_bytes"]), (9 * 2048, 3 * 2048))

    def test_any_shard_finds_the_others_however_they_are_numbered(self):
        for kind, numbers, total in [("a", ["00", "01", "02"], "02"), ("b", ["0", "1"], 2), ("c", range(1, 12), 11)]:
            folder = self.folder / kind
            folder.mkdir()
            paths = [folder / f"model-{number}-of-{total}.safetensors" for number in numbers]
            for layer, path in enumerate(paths):
                write_safetensors(path, {f"model.layers.{layer}.w": [8]})
            for name in (paths[0], paths[-1], folder):
                self.assertEqual(self.plan(name, "--gpu", "1G")["files"], len(paths), name)

    def test_the_layers_are_the_decoders(self):
        shapes = {"encoder.block.0.w": [900], "encoder.final_layer_norm.weight": [5], "decoder.block.0.w": [100]}
        plan = self.plan(write_safetensors(self.folder / "m.safetensors", shapes), "--gpu", "1G")
        self.assertEqual([entry["weight_bytes"] for entry in plan["entries"]], [1810, 200, 0])

    def test_a_budget_without_a_unit_is_questioned(self):
        self.assert_refused([write_gpt2(self.folder), "--gpu", "24,12"], "did you mean 24G?", status=2)


class Comparison(PlanTest):
    def setUp(self):
        super().setUp()
        self.model = write_llama_gguf(self.folder / "m.gguf")

    def arguments(self, memory="8G,8G", bandwidth="20GB/s", latency="50us", link="10Gbit"):
        flags = ["--memory", memory, "--memory-bandwidth", bandwidth, "--latency", latency, "--link-bandwidth", link]
        return [self.model, *flags, "--hosts", ",".join("abcdefghijklmnop"[: memory.count(",") + 1])]

    def recommended(self, **figures):
        best = self.plan(*self.arguments(**figures))["recommended"]
        return best["split"], [(share["device"], share["share"]) for share in best["devices"]]

    def test_a_fast_link_favours_tensors_in_proportion_to_the_bandwidths(self):
        self.assertEqual(self.recommended(), ("tensors", [(0, 1), (1, 1)]))
        self.assertEqual(self.recommended(bandwidth="30G,10G"), ("tensors", [(0, 3), (1, 1)]))
        # Shares of 51 and 49 would round to 5 and 3 heads in every other layer.
        self.assertEqual(self.recommended(bandwidth="20.4G,19.6G"), ("tensors", [(0, 1), (1, 1)]))

    def test_a_slow_link_favours_the_fastest_device(self):
        for figures in ({"latency": "5ms"}, {"link": "20Mbit"}):
            self.assertEqual(self.recommended(bandwidth="20G,25G", **figures), ("none", [(1, 17)]))
        plan = self.plan(*self.arguments(latency="5ms"))
        self.assertAlmostEqual(plan["recommended"]["tokens_per_second"], 20e9 / MODEL_BYTES)
        self.assertIn("on b would only slow it down", self.output(*self.arguments(latency="5ms")))

    def test_a_split_by_layers_fills_the_faster_device_and_keeps_the_head_at_home(self):
        best = self.recommended(memory="1500M,1500M", bandwidth="10G,20G", latency="5ms")
        self.assertEqual(best, ("layers", [(1, 12), (0, 5)]))

    def test_a_split_by_tensors_keeps_to_the_budgets(self):
        devices = self.plan(*self.arguments(memory="8G,600M"), "-c", "4K")["recommended"]["devices"]
        used = [share["weight_bytes"] + share["kv_bytes"] for share in devices]
        self.assertEqual(sum(used), MODEL_BYTES + 128 * MIB)
        self.assertTrue(400 * MIB < used[1] <= 600 * MIB, used)

    def test_a_slow_machine_is_left_out(self):
        self.assertEqual(self.recommended(memory="8G,8G,8G", bandwidth="20G,0.1G,20G"), ("tensors", [(0, 1), (2, 1)]))
        bandwidths = ",".join(["20G"] * 4 + ["0.01G"] * 12)
        best = self.recommended(memory=",".join(["8G"] * 16), bandwidth=bandwidths)
        self.assertEqual(best, ("tensors", [(device, 1) for device in range(4)]))

    def test_no_split_is_offered_that_cannot_run(self):
        self.assertIsNone(self.plan(*self.arguments(memory="900M,900M"))["recommended"])
        write_llama_gguf(self.model, architecture="olmo2")
        self.assertIn("split by tensors: llama.cpp has none for olmo2", self.output(*self.arguments()))

    def test_incomplete_figures_get_a_message(self):
        two = [self.model, "--gpu", "8G,8G"]
        self.assert_refused([*two, "--latency", "1ms"], "--memory-bandwidth")
        self.assert_refused([*two, "--memory-bandwidth", "9G", "--hosts", "a,b"], "--latency")
        self.assert_refused([*two, "--hosts", "a:2,b"], "3 hosts for 2 devices")
        self.assert_refused([*two, "--latency", "5"], "with a unit", status=2)
        self.assert_refused([*two, "--link-bandwidth", "10G"], "bits or bytes", status=2)


class Doctor(PlanTest):
    def setUp(self):
        super().setUp()
        self.model = write_llama_gguf(self.folder / "m.gguf")
        memory = {"memory_bytes": 10 << 30, "memory_bandwidth_bytes_per_second": 20e9}
        self.ranks = [{"rank": rank, "host": host, **memory} for rank, host in enumerate("aab")]
        link = {"reachable": True, "transport": "tcp", "latency_us": 50.0, "bandwidth_bytes_per_second": 1_250_000_000}
        self.links = [{"from": one, "to": other, **link} for one in range(3) for other in range(3) if one != other]

    def arguments(self):
        path = self.folder / "doctor.json"
        path.write_text(json.dumps({"version": 1, "ranks": self.ranks, "links": self.links, "advice": []}))
        return [self.model, "--machines", path]

    def test_its_figures_give_the_same_plan_as_flags(self):
        flags = ["--gpu", "9G,9G", "--memory-bandwidth", "20G", "--latency", "50us", "--link-bandwidth", "10Gbit"]
        expected = self.plan(self.model, *flags)["splits"]
        self.assertEqual(self.plan(*self.arguments())["splits"], expected)
        text = (self.folder / "doctor.json").read_text()
        self.assertEqual(self.plan(self.model, "--machines", "-", stdin=text)["splits"], expected)

    def test_flags_supply_the_links_that_it_lacks(self):
        expected = self.plan(*self.arguments())["splits"]
        self.links = []
        flags = ["--latency", "50us", "--link-bandwidth", "10Gbit"]
        self.assertEqual(self.plan(*self.arguments(), *flags)["splits"], expected)

    def test_hosts_with_one_unreachable_direction_are_never_combined(self):
        next(link for link in self.links if link["from"] == 2)["reachable"] = False
        self.assert_refused([*self.arguments(), "--memory", "1200M,1200M", "--emit", "llama.cpp"], "reach each other")

    def test_a_host_with_gpus_offers_those_largest_first(self):
        gpu = {"memory_bandwidth_bytes_per_second": 500e9}
        self.ranks[2]["gpus"] = [gpu | {"name": "small", "memory_bytes": 9}, gpu | {"name": "big", "memory_bytes": 8e9}]
        self.assertEqual([gpu["name"] for gpu in self.plan(*self.arguments())["gpus"]], ["CPU", "big", "small"])
        self.assertIn("--hosts b -- llama-server -dev GXCL0 ", self.output(*self.arguments(), "--emit", "llama.cpp"))
        self.assertEqual(json.loads(self.device_map()), {"": 1})

    def device_map(self):
        self.model = write_gpt2(self.folder / "gpt2")
        return self.output(*self.arguments(), "--emit", "transformers")

    def test_a_host_out_of_reach_is_left_out(self):
        for link in self.links:
            link.update(reachable=False, latency_us=None, bandwidth_bytes_per_second=None)
        self.assertEqual([split["split"] for split in self.plan(*self.arguments())["splits"]], ["none"])

    def test_a_flag_supplies_a_missing_figure(self):
        self.ranks[2]["memory_bandwidth_bytes_per_second"] = None
        self.assert_refused(self.arguments(), "CPU on b; give --memory-bandwidth")
        for link in self.links:
            link["latency_us"] = None
        arguments = [*self.arguments(), "--memory-bandwidth", "20G"]
        self.assert_refused(arguments, "give --latency")
        self.assertEqual(self.plan(*arguments, "--latency", "9ms")["recommended"]["split"], "none")

    def test_a_host_name_cannot_become_an_option(self):
        self.ranks[2]["host"] = "-oProxyCommand=true"
        self.assert_refused(self.arguments(), "no host name")
