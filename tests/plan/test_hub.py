"""Tests Hugging Face names against two servers on loopback: the Hub, and the storage that it redirects to."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

from support import MIB, PlanTest, write_gguf, write_gpt2, write_llama_gguf, write_safetensors


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        # The tool hangs up on a body that it does not need.
        with contextlib.suppress(ConnectionError):
            super().handle()

    def answer(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in ({"Content_Length": len(body)} | headers).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(body)


class Hub(Handler):
    def do_GET(self):
        test = self.server.test
        test.hub_requests.append(self.path)
        name = self.path.removeprefix(f"/org/model/resolve/{test.revision}/")
        if test.token and self.headers["Authorization"] != f"Bearer {test.token}":
            self.answer(401)
        elif "/old/" in self.path:
            self.answer(307, Location=self.path.replace("/old/", "/org/"))
        elif self.path == f"/api/models/org/model/revision/{test.revision}" and test.has_listing:
            files = [{"rfilename": str(path.relative_to(test.files))} for path in test.files.rglob("*.*")]
            self.answer(200, json.dumps({"siblings": files}).encode())
        elif name != self.path and (test.files / unquote(name)).is_file():
            self.answer(302, Location=f"{test.storage}/{name}")
        else:
            self.answer(404)


class Storage(Handler):
    def do_GET(self):
        test = self.server.test
        test.tokens_at_storage.add(self.headers["Authorization"])
        path = test.files / unquote(self.path[1:])
        size = path.stat().st_size
        with path.open("rb") as file:
            if not test.has_ranges:
                self.answer(200, Content_Length=size)
                while piece := file.read(MIB):
                    self.wfile.write(piece)
                return
            first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
            file.seek(first)
            body = file.read(last + 1 - first)
        test.bytes_sent += len(body)
        self.answer(206, body, Content_Range=f"bytes {first}-{first + len(body) - 1}/{size}")


class Names(PlanTest):
    def setUp(self):
        super().setUp()
        self.files = self.folder / "files"
        self.files.mkdir()
        self.revision = "main"
        self.token = None
        self.has_listing = True
        self.has_ranges = True
        self.hub_requests = []
        self.tokens_at_storage = set()
        self.bytes_sent = 0
        self.storage = self.serve(Storage)
        self.variables["HF_ENDPOINT"] = self.serve(Hub) + "/"

    def serve(self, handler):
        server = self.enterContext(ThreadingHTTPServer(("127.0.0.1", 0), handler))
        server.test = self
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        self.addCleanup(server.shutdown)
        return f"http://127.0.0.1:{server.server_port}"

    def assert_same_plan(self, name, path, *options):
        common = ["--gpu", "1G", "-c", "99"]
        self.assertEqual(self.plan(name, *common, *options), self.plan(path, *common))

    def test_only_the_headers_are_fetched(self):
        write_gpt2(self.files)
        self.assert_same_plan("org/model", self.files)
        self.assertLess(self.bytes_sent, MIB)

    def test_a_vision_tower_does_not_hide_the_model_in_a_subfolder(self):
        (self.files / "BF16").mkdir()
        model = write_llama_gguf(self.files / "BF16/x-BF16.gguf")
        write_llama_gguf(self.files / "mmproj-BF16.gguf", is_tied=True)
        self.assert_same_plan("org/model:BF16", model)

    def test_a_header_of_several_ranges(self):
        settings = {"notes": "x" * 3 * MIB, "embedding_length": 64, "attention.head_count": 2}
        shapes = {f"blk.{layer}.w{index}": [4096] for layer in range(99) for index in range(99)}
        model = write_gguf(self.files / "m.gguf", "llama", settings, shapes)
        self.assert_same_plan("org/model", model)
        self.has_ranges = False
        self.assert_same_plan("org/model", model)

    def test_shards_on_a_mirror_without_a_listing(self):
        self.has_listing = False
        write_gpt2(self.files).joinpath("model.safetensors").rename(self.files / "a #1.safetensors")
        write_safetensors(self.files / "b.safetensors", {"lm_head.weight": [999]})
        index = {"weight_map": {"wte.weight": "a #1.safetensors", "lm_head.weight": "b.safetensors"}}
        (self.files / "model.safetensors.index.json").write_text(json.dumps(index))
        self.assert_same_plan("org/model", self.files)

    def test_the_forms_of_a_name(self):
        wanted = write_llama_gguf(self.files / "m-F16.gguf")
        for other in ("m-BF16.gguf", "mmproj-F16.gguf"):
            write_llama_gguf(self.files / other, is_tied=True)
        self.assert_refused(["org/model", "--gpu", "1G"], "several models")
        page = "https://huggingface.co/org/model/blob/main/m-F16.gguf"
        for name in ("org/model:f16", "org/model/m-F16.gguf", "hf://org/model:F16", "old/model:F16", page):
            self.assert_same_plan(name, wanted)
        command = self.output("org/model:F16", "--gpu", "4G", "--emit", "llama.cpp")
        self.assertTrue(command.endswith(" -hf org/model -hff m-F16.gguf\n"), command)
        self.revision = "refs%2Fpr%2F1"
        self.assert_same_plan("org/model:F16", wanted, "--revision", "refs/pr/1")

    def test_the_token_goes_only_to_the_hub(self):
        write_gpt2(self.files)
        self.token = "hf_secret"
        self.assert_refused(["org/model", "--gpu", "1G"], "HF_TOKEN")
        saved = self.folder / ".cache/huggingface/token"
        saved.parent.mkdir(parents=True)
        saved.write_bytes(b"hf_secret\r\n")
        self.assert_same_plan("org/model", self.files)
        saved.write_text("hf_stale")
        self.assert_refused(["org/model", "--gpu", "1G"], "your token")
        self.variables["HF_TOKEN"] = self.token
        self.assert_same_plan("org/model", self.files)
        self.assertEqual(self.tokens_at_storage, {None})

    def test_a_mistyped_path_is_not_sent(self):
        for path in ("m.gguf", "models/m.gguf", "./gpt2", "files/gpt2", "/no/gpt2"):
            self.assert_refused([path, "--gpu", "1G"], "No such file")
        self.variables["HF_HUB_OFFLINE"] = "1"
        self.assert_refused(["org/model", "--gpu", "1G"], "HF_HUB_OFFLINE")
        self.assertEqual(self.hub_requests, [])

    def test_what_the_hub_lacks_gets_a_message(self):
        self.assert_refused(["org/other", "--gpu", "1G"], "404")
        self.assert_refused(["org/model", "--gpu", "1G"], "no .gguf or .safetensors")
        (self.files / "model.safetensors.index.json").write_text('{"weight_map": {"w": "../../x.safetensors"}}')
        self.assert_refused(["org/model", "--gpu", "1G"], "outside the repository")
