"""Runs the commands that `gxcl plan --emit llama.cpp` prints, and compares llama.cpp's buffers with the plan."""

import json
import os
import re
import signal
import unittest

from support import BUILD, EXPERTS, MODELS, PROGRAMS, JobTest, ask_server, free_port, run

MIB = 1 << 20
KINDS = MODELS / "kinds"


class Plan(JobTest):
    def serve(self, model, *options):
        """Plans, runs the command until the server has answered, and returns the planned devices and the log."""
        plan = run([BUILD / "bin/gxcl", "plan", model, *options, "--emit", "llama.cpp", "--json"])
        document = json.loads(self.output_of(plan))
        self.assertNotIn("guess", "".join(document["notes"]))
        emitted = document["emitted"]
        port = free_port()
        command = f"exec {emitted['text']} --host 127.0.0.1 --port {port} --verbose --no-warmup"
        job = self.start(["sh", "-c", command], PATH=f"{BUILD / 'bin'}:{PROGRAMS}:{os.environ['PATH']}")
        self.wait_for_server(job, f"127.0.0.1:{port}")
        self.assertTrue(ask_server(f"127.0.0.1:{port}", "Once", 2))
        job.process.send_signal(signal.SIGTERM)
        job.wait()
        return emitted["devices"], job.stderr()

    def assert_close(self, planned_bytes, mib, step=0.01):
        """The log rounds sizes to `step` MiB."""
        self.assertAlmostEqual(planned_bytes / MIB, mib, delta=0.05 * mib + step / 2)

    def assert_buffers(self, device, log, name):
        # llama.cpp first tries the model without memory, and reports buffers of size 0.
        after_trial = log[log.rindex("CPU_Mapped model buffer") :]

        def logged(kinds):
            return sum(map(float, re.findall(rf"{re.escape(name)} +(?:{kinds}) buffer size = +([\d.]+)", after_trial)))

        self.assert_close(device["weight_bytes"], logged("model"))
        self.assert_close(device["kv_bytes"], logged("KV|RS"))

    def test_each_kind_of_layer_split_by_layers(self):
        models = sorted(KINDS.glob("*.gguf"))
        self.assertGreater(len(models), 3)
        for model in models:
            with self.subTest(model.stem):
                devices, log = self.serve(model, "--gpu", "1G,1G", "-c", "4000")
                self.assertEqual(len(devices), 2)
                for device in devices:
                    self.assert_buffers(device, log, f"GXCL{device['device']}")

    def test_layers_that_do_not_fit_stay_on_the_host(self):
        devices, log = self.serve(EXPERTS, "--gpu", "7M,7M", "-c", "4096")
        self.assertEqual([device["share"] for device in devices], [1, 1])
        for device in devices:
            self.assert_buffers(device, log, f"GXCL{device['device']}")

    def test_uneven_split_by_tensors(self):
        links = ["--latency", "1us", "--link-bandwidth", "100Gbit"]
        for model in (EXPERTS, KINDS / "gemma3.gguf"):
            with self.subTest(model.stem):
                (first, second), log = self.serve(
                    model, "--gpu", "1G,1G", "--memory-bandwidth", "3G,1G", *links, "-c", "4096", "--split", "tensors"
                )
                self.assertGreater(first["share"], second["share"])
                # llama.cpp reports the largest slice, and the back end what it has sent to the worker.
                self.assert_buffers(first, log, "Meta()")
                sent = re.search(r"rank 1 .* has its weights .*: ([\d.]+) MiB sent", log)
                self.assert_close(second["weight_bytes"], float(sent[1]), step=0.1)


if __name__ == "__main__":
    unittest.main()
