"""Tests the back end with llama.cpp's stock programs. `scripts/test llama_cpp` provides what support.py asks for."""

import functools
import json
import os
import re
import signal
import subprocess
import sys
import threading
import unittest
import urllib.error
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support import (
    BACK_END,
    BUILD,
    EXPERTS,
    HOST,
    PROGRAMS,
    SMOLLM2,
    JobTest,
    ask_server,
    completion,
    devices,
    free_port,
    run,
    run_job,
    wait_until,
)

ROOT = Path(__file__).parents[3]
sys.path.append(str(ROOT / "benches"))

from hosts import make_hosts  # noqa: E402

SPLITS = ["tensor", "layer"]


@functools.cache
def text_of_one_process(model, *options):
    result = run([*completion(model), "-dev", "none", *options])
    assert result.returncode == 0 and len(result.stdout) > 80, result.stderr
    return result.stdout


def server(model, port, *options):
    return [PROGRAMS / "llama-server", *options, "-m", model, "-c", "2048", "-np", "2", "--port", str(port)]


class Results(JobTest):
    def assert_same_text(self, ranks, *options, model=SMOLLM2, **variables):
        result = run_job(ranks, [*completion(model), *options], **variables)
        self.assertEqual(self.output_of(result), text_of_one_process(model))
        return result

    def test_greedy_tokens(self):
        for ranks, transports in [(2, "shm"), (3, "tcp")]:
            for split in SPLITS:
                with self.subTest(ranks=ranks, split=split):
                    result = self.assert_same_text(ranks, *devices(ranks), "-sm", split, GXCL_TRANSPORTS=transports)
                    self.assertIn(f"rank {ranks - 1} on host {HOST} has its weights", result.stderr)

    def test_uneven_shares_and_some_of_the_ranks(self):
        self.assert_same_text(2, *devices(2), "-sm", "tensor", "-ts", "3,1")
        self.assert_same_text(3, "-dev", "GXCL2,GXCL1", "-sm", "tensor")
        self.assert_same_text(3, "-dev", "GXCL2,GXCL0,GXCL1", "-sm", "layer", "-ngl", "20", "-b", "4", "-ub", "2")

    def test_one_rank_and_sixteen(self):
        for split in SPLITS:
            self.assert_same_text(1, *devices(1), "-sm", split, model=EXPERTS)
        self.assert_same_text(16, *devices(16), "-sm", "tensor")
        # ggml schedules a graph over at most 16 back ends, which include its own for the CPU and BLAS.
        self.assert_same_text(16, *devices(14), "-sm", "layer")

    def test_mixture_of_experts(self):
        for ranks in [2, 3]:
            for split in SPLITS:
                self.assert_same_text(ranks, *devices(ranks), "-sm", split, model=EXPERTS)

    def test_quantised_kv_cache(self):
        options = ["-ctk", "q8_0", "-ctv", "q8_0"]
        for split in SPLITS:
            result = run_job(2, [*completion(EXPERTS), *devices(2), "-sm", split, *options])
            # Older versions of llama.cpp refuse this with a split by tensors.
            if split == "layer" or "KV cache quantization not implemented" not in result.stderr:
                self.assertEqual(self.output_of(result), text_of_one_process(EXPERTS, *options))

    def test_a_second_model_in_one_process(self):
        models = ["-m", EXPERTS, "-m", SMOLLM2]
        options = ["-dev", "GXCL0/GXCL1", "-sm", "tensor,layer", "-fa", "1", "-p", "0", "-n", "2", "-r", "1"]
        rows = json.loads(self.output_of(run_job(2, [PROGRAMS / "llama-bench", *options, *models, "-o", "json"])))
        self.assertEqual([row["avg_ts"] > 0 for row in rows], [True] * 4)

    def test_perplexity(self):
        text = ROOT / "LICENSE-APACHE"
        command = [PROGRAMS / "llama-perplexity", "-m", SMOLLM2, "-f", text, "-c", "128", "--chunks", "2", "-fa", "on"]

        def perplexity(result):
            return float(re.search(r"PPL = ([\d.]+)", self.output_of(result) + result.stderr)[1])

        expected = perplexity(run([*command, "-dev", "none"]))
        for transports in ["shm", "tcp"]:
            options = [*devices(3), "-sm", "tensor", "--save-all-logits", self.folder / transports]
            found = perplexity(run_job(3, [*command, *options], GXCL_TRANSPORTS=transports))
            self.assertAlmostEqual(found / expected, 1, delta=0.005)
        saved = (self.folder / "shm").read_bytes()
        self.assertGreater(len(saved), 1_000_000)
        self.assertTrue(saved == (self.folder / "tcp").read_bytes())

        options = [*devices(3), "-sm", "tensor", "--save-all-logits", self.folder / "int8"]
        compressed = perplexity(run_job(3, [*command, *options], GXCL_TRANSPORTS="tcp", GXCL_COMPRESSION=" Int8"))
        self.assertAlmostEqual(compressed / expected, 1, delta=0.03)
        self.assertFalse(saved == (self.folder / "int8").read_bytes())

    def test_weight_cache(self):
        def mib_sent_and_cached():
            result = self.assert_same_text(2, *devices(2), "-sm", "tensor", GXCL_GGML_CACHE=self.folder / "a b")
            return [float(size) for size in re.search(r"([\d.]+) MiB sent, ([\d.]+) MiB from", result.stderr).groups()]

        whole, _ = mib_sent_and_cached()
        sent, cached = mib_sent_and_cached()
        self.assertLess(sent, whole / 200)
        self.assertGreater(cached, whole * 0.99)

        largest = max((self.folder / "a b/weights-v1").iterdir(), key=lambda path: path.stat().st_size)
        good = largest.read_bytes()
        largest.write_bytes(bytes(len(good)))
        self.assertAlmostEqual(mib_sent_and_cached()[0], sent + len(good) / 2**20, delta=0.11)
        self.assertTrue(largest.read_bytes() == good)

    def test_under_mpirun(self):
        launcher = ["mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "--mca", "oob_tcp_if_include", "lo"]
        result = run([*launcher, "-n", "2", *completion(EXPERTS), *devices(2)], GGML_BACKEND_PATH=BACK_END)
        self.assertEqual(self.output_of(result), text_of_one_process(EXPERTS))

    def test_a_vulkan_worker_beside_a_cpu(self):
        # Without the first variable ggml ignores Mesa's software driver, and without the second the rank takes its CPU.
        on_vulkan = ["env", "GGML_VK_VISIBLE_DEVICES=0", "GXCL_GGML_DEVICE="]
        listing = [PROGRAMS / "llama-completion", "--list-devices"]
        if "Vulkan0" not in run([*on_vulkan, *listing]).stdout:
            self.skipTest("this llama.cpp finds no Vulkan device")
        ranks = self.start_by_hand([listing, [*on_vulkan, *listing]])
        self.assertEqual(ranks[0].wait(), 0)
        self.assertIn(f"GXCL1: Vulkan0 of rank 1 on host {HOST}", ranks[0].stdout())
        for split in SPLITS:
            command = [*completion(tokens=8), *devices(2), "-sm", split, "--no-warmup"]
            ranks = self.start_by_hand([command, [*on_vulkan, *command]])
            self.assertEqual([rank.wait() for rank in ranks], [0, 0], ranks[0].stderr())
            self.assertGreater(len(ranks[0].stdout()), 50)
            self.assertTrue(text_of_one_process(SMOLLM2).startswith(ranks[0].stdout().rstrip()), ranks[0].stdout())


class Failures(JobTest):
    def test_without_a_launcher(self):
        result = run([*completion(), *devices(2)], GGML_BACKEND_PATH=BACK_END)
        self.assertEqual(result.returncode, 1)
        self.assertEqual(result.stderr.count("gxcl run --ggml -n 2 --"), 1)

    def test_without_a_secret(self):
        without_network = ["unshare", "-rn", *completion(), *devices(2)]
        ranks = self.start_by_hand([without_network] * 2, GXCL_COMM_ID="10.0.0.1:7000", GXCL_SECRET="")
        self.assert_failed_with(ranks, "needs a secret; set GXCL_SECRET")
        self.assertIn("GXCL_SECRET", ranks[1].stderr())

    def test_a_bad_setting_on_a_worker(self):
        command = [*completion(), *devices(2)]
        for variable in [
            "GXCL_GGML_DEVICE=TPU",
            "GXCL_COMPRESSION=int4",
            "GXCL_GGML_CACHE_LIMIT=lots",
            "GXCL_GGML_CACHE=/dev/null",
        ]:
            ranks = self.start_by_hand([command, ["env", variable, *command]])
            self.assert_failed_with(ranks, f"rank 1 on host {HOST} cannot start: .*{variable.split('=')[0]}")

    def test_a_worker_with_a_bad_rank_does_not_run_the_program(self):
        result = run([*completion(), *devices(2)], GGML_BACKEND_PATH=BACK_END, GXCL_RANK="2", GXCL_WORLD_SIZE="2")
        self.assertEqual((result.returncode, result.stdout), (1, ""))
        self.assertIn("GXCL_RANK", result.stderr)

    def test_another_version_of_ggml(self):
        command = [*completion(), *devices(3)]
        cases = [
            ('const char *ggml_version(void) { return "9.9.9"; }', "runs ggml 9.9.9"),
            ("long ggml_tensor_overhead(void) { return 999; }", "cannot start: .* does not fit"),
        ]
        for source, message in cases:
            library = self.folder / "other_ggml.so"
            subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=source, text=True, check=True)
            ranks = self.start_by_hand([command, command, ["env", f"LD_PRELOAD={library}", *command]])
            self.assert_failed_with(ranks, f"rank 2 on host {HOST} {message}")

    def test_a_worker_that_is_out_of_memory(self):
        for split in SPLITS:
            # The KV cache of this context takes 23 GB.
            command = [*completion(), "-c", "1000000", "-dev", "GXCL1,GXCL2", "-sm", split, "-fit", "off"]
            ranks = self.start_by_hand([command, ["prlimit", f"--as={4 << 30}", *command], command])
            self.assert_failed_with(ranks[:1], f"rank 1 on host {HOST} is out of memory")
            self.assertEqual([rank.wait() for rank in ranks[1:]], [0, 0])

    def test_a_worker_that_lacks_memory_for_its_graphs(self):
        # The logits of a batch of this size take 3 GB, and the KV cache takes little.
        sizes = ["-c", "16384", "-b", "16384", "-ub", "16384"]
        command = [*completion(), *sizes, "-dev", "GXCL1", "-sm", "tensor", "-fit", "off"]
        ranks = self.start_by_hand([command, ["prlimit", f"--as={3 << 30}", *command]])
        self.assert_failed_with(ranks[:1], f"rank 1 on host {HOST} is out of memory")
        self.assertNotIn("rank 0", ranks[0].stderr())

    def start_generating(self, *options, **variables):
        ranks = self.start_by_hand([[*completion(tokens=400), *options]] * 3, **variables)
        wait_until(lambda: len(ranks[0].stdout()) > 60 or ranks[0].process.poll() is not None)
        return ranks

    def test_a_killed_worker(self):
        cases = [
            ("shm", "tensor", "GXCL0,GXCL1,GXCL2"),
            ("tcp", "tensor", "GXCL1,GXCL2"),
            ("tcp", "layer", "GXCL0,GXCL2,GXCL1"),
        ]
        for transports, split, names in cases:
            with self.subTest(transports=transports, split=split):
                ranks = self.start_generating("-dev", names, "-sm", split, GXCL_TRANSPORTS=transports)
                ranks.pop().process.kill()
                self.assert_failed_with(ranks, rf"gxcl: lost rank 2 on host {HOST} \(")
                self.assertIn("failed to eval", ranks[0].stderr())

    def test_a_frozen_worker(self):
        ranks = self.start_generating(*devices(3), "-sm", "tensor", GXCL_LIVENESS_MS="1500")
        ranks.pop(1).process.send_signal(signal.SIGSTOP)
        self.assert_failed_with(ranks, rf"gxcl: lost rank 1 on host {HOST} \(")

    def test_a_worker_that_is_lost_while_the_model_loads(self):
        for split in SPLITS:
            command = [*completion(), *devices(2), "-sm", split]
            # The kernel ends the worker at its first large write to its cache.
            doomed = ["prlimit", "--core=0", "--fsize=20000", "env", f"GXCL_GGML_CACHE={self.folder}", *command]
            ranks = self.start_by_hand([command, doomed])
            self.assert_failed_with(ranks[:1], f"gxcl: lost rank 1 on host {HOST}")

    def test_workers_exit_when_rank_0_is_killed(self):
        ranks = self.start_generating(*devices(3), "-sm", "layer")
        ranks.pop(0).process.kill()
        self.assert_failed_with(ranks, f"lost rank 0 on host {HOST}")


class Server(JobTest):
    def start_server(self, model, *options, own_options=()):
        port = free_port()
        command = server(model, port, *devices(2), "-sm", "tensor", *options)
        ranks = self.start_by_hand([command, [*command, *own_options]])
        self.wait_for_server(ranks[0], f"127.0.0.1:{port}")
        return ranks, f"127.0.0.1:{port}"

    def test_threads(self):
        def threads_of_worker(*options, own_options=()):
            ranks, address = self.start_server(EXPERTS, *options, own_options=own_options)
            ask_server(address, "Hello", 1)
            names = [path.read_text() for path in Path(f"/proc/{ranks[1].process.pid}/task").glob("*/comm")]
            ranks[0].process.terminate()
            self.assertEqual([rank.wait() for rank in ranks], [0, 0])
            return sum(not name.startswith("gxcl") for name in names)

        with_one = threads_of_worker("-t", "1")
        self.assertEqual(threads_of_worker("-t", "3"), with_one + 2)
        self.assertEqual(threads_of_worker("-t", "3", own_options=["-t", "2"]), with_one + 1)
        self.assertLess(threads_of_worker() - with_one, max(len(os.sched_getaffinity(0)) // 2, 1))

    def test_a_workers_memory_stays_flat(self):
        ranks, address = self.start_server(SMOLLM2, "-c", "256", "-np", "1", "--cache-ram", "0")
        resident_kib = []
        # The longest prompt comes first, and touches all of the buffers. Every other length makes new graphs.
        for length in [41, *range(2, 41)]:
            ask_server(address, [1000] * length, 1)
            resident_kib.append(ranks[1].status_field("VmRSS"))
        # Each request defines over 600 KiB of graphs.
        self.assertLess(resident_kib[-1] - resident_kib[19], 2048, resident_kib)

    def test_a_request_fails_after_a_worker_is_lost(self):
        ranks, address = self.start_server(EXPERTS)
        ask_server(address, "Hello", 4)
        ranks[1].process.kill()
        for _ in range(2):
            with self.assertRaises(urllib.error.HTTPError):
                ask_server(address, "Hello", 4)
        self.assertIn(f"lost rank 1 on host {HOST}", ranks[0].stderr())

    def test_ctrl_c_is_left_to_rank_0(self):
        port = free_port()
        job = self.start([BUILD / "bin/gxcl", "run", "--ggml", "-n", "2", "--", *server(EXPERTS, port, *devices(2))])
        self.wait_for_server(job, f"127.0.0.1:{port}")
        job.process.send_signal(signal.SIGINT)
        self.assertEqual(job.wait(), 0, job.stderr())
        self.assertNotIn("lost", job.stderr())

    def test_two_clients_and_three_hosts(self):
        if "GXCL_TEST_IS_IN_NAMESPACE" not in os.environ:
            name = self.id().removeprefix("__main__.")
            self.output_of(run(["unshare", "-rnm", sys.executable, __file__, name], GXCL_TEST_IS_IN_NAMESPACE="1"))
            return
        make_hosts(3)
        prompts = ["The three largest cities of Europe are", "To boil an egg, you first"]
        alone = self.start(server(SMOLLM2, 8000, "-dev", "none", "-fa", "on"))
        self.wait_for_server(alone, "127.0.0.1:8000")
        expected = [ask_server("127.0.0.1:8000", prompt, 12) for prompt in prompts]

        def on_host(host, model):
            options = [*devices(3), "-sm", "tensor", "--host", "10.0.0.1"]
            named = ["unshare", "-u", "sh", "-c", f'hostname host{host} && exec "$@"', "sh"]
            other_clock = ["unshare", "--time", "--monotonic", "7", "--kill-child"] if host == 2 else []
            return ["ip", "netns", "exec", f"host{host}", *other_clock, *named, *server(model, 8000, *options)]

        commands = [on_host(0, SMOLLM2), on_host(1, "absent.gguf"), on_host(2, "absent.gguf")]
        ranks = self.start_by_hand(
            commands,
            GXCL_COMM_ID="10.0.0.1:7000",
            GXCL_SECRET="sesame",
            GXCL_SOCKET_IFNAME="",
            GXCL_TRANSPORTS="tcp",
            GXCL_TIMELINE=self.folder,
        )
        self.wait_for_server(ranks[0], "10.0.0.1:8000")
        with ThreadPoolExecutor() as clients:
            self.assertEqual(
                list(clients.map(lambda prompt: ask_server("10.0.0.1:8000", prompt, 12), prompts)), expected
            )
        self.assertIn("rank 2 on host host2 has its weights", ranks[0].stderr())

        # Rank 2 starts on one more request a second late.
        parent = ranks[2].process.pid
        late_process = int(Path(f"/proc/{parent}/task/{parent}/children").read_text())
        os.kill(late_process, signal.SIGSTOP)
        threading.Timer(1, os.kill, [late_process, signal.SIGCONT]).start()
        ask_server("10.0.0.1:8000", prompts[0], 1)
        ranks[0].process.terminate()
        self.assertEqual([rank.wait() for rank in ranks], [0, 0, 0])
        self.check_timeline_with_rank_2_late()

    def check_timeline_with_rank_2_late(self):
        merged = self.folder / "job.json"
        summary = self.output_of(run([BUILD / "bin/gxcl", "timeline", self.folder, "-o", merged]))
        self.assertRegex(summary, "rank 2 on host2 .* aligned within")
        slices = [event for event in json.loads(merged.read_text())["traceEvents"] if event["ph"] == "X"]
        self.assertEqual({event["pid"] for event in slices if event["name"] == "compute"}, {0, 1, 2})

        def messages(category, ends_of):
            events = (event for event in slices if event["cat"] == category and "outcome" not in event["args"])
            return {(*ends_of(event), event["args"]["tag"], event["args"]["number"]): event for event in events}

        sends = messages("send", lambda event: (event["pid"], event["args"]["to"]))
        receives = messages("receive", lambda event: (event["args"]["from"], event["pid"]))
        self.assertGreater(len(receives), 20)
        for message, receive in receives.items():
            self.assertGreater(receive["ts"] + receive["dur"], sends[message]["ts"], message)

        longest = max((event for event in slices if event["name"] == "waiting for rank 2"), key=lambda e: e["dur"])
        # A clock that was left 7 s off would show as a much longer wait.
        self.assertTrue(0.5e6 < longest["dur"] < 5e6, longest)


if __name__ == "__main__":
    outcome = unittest.main(exit=False, verbosity=2).result
    sys.exit(not outcome.wasSuccessful() or ("CI" in os.environ and bool(outcome.skipped)))
