import contextlib
import hashlib
import http.server
import json
import threading

import psutil
import pytest

from harness.gateway import Gateway, run_command, wait_for
from harness.real_engines import llama_server

FLAGS = ("--context-length", 2048, "--llama-arg=--threads", "--llama-arg=1")


def local(model, **environment):
    return Gateway("--model", model, "--llama-server", llama_server(), *FLAGS, environment=environment)


def engine_of(gateway):
    (child,) = wait_for(psutil.Process(gateway.process.pid).children)
    return child


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_gguf_is_served_restarted_and_stopped(scripted_gguf):
    with local(scripted_gguf) as gateway:
        gateway.wait_until_ready()
        assert gateway.chat(model="tiny")["content"] == "Hello from a tiny model!"
        assert gateway.sdk.models.retrieve("tiny").max_model_len == 2048
        assert "loading model" in gateway.log()
        engine_of(gateway).kill()
        wait_for(lambda: "restarting" in gateway.log())
        gateway.wait_until_ready()
        assert gateway.chat()["content"] == "Hello from a tiny model!"
        assert "prompt eval" not in gateway.log()
        second = engine_of(gateway)
    assert has_ended(second)


@pytest.mark.skipif(not psutil.LINUX, reason="only Linux ties a child to its parent")
def test_the_engine_does_not_outlive_a_killed_gateway(scripted_gguf):
    with local(scripted_gguf) as gateway:
        gateway.wait_until_ready()
        child = engine_of(gateway)
        gateway.process.kill()
        wait_for(lambda: has_ended(child))


@contextlib.contextmanager
def hub(model):
    """The routes of Hugging Face's hub that llama-server uses."""
    data = model.read_bytes()
    listing = {"type": "file", "path": "tiny.gguf", "size": len(data), "lfs": {"oid": hashlib.sha256(data).hexdigest()}}
    pages = {"refs": {"branches": [{"name": "main", "targetCommit": "1" * 40}]}, "tree": [listing]}

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            page = next((json.dumps(page).encode() for name, page in pages.items() if f"/{name}" in self.path), None)
            body = page or (data if self.path.endswith(".gguf") else b"")
            self.send_response(200 if body else 404)
            self.send_header("content-length", str(len(body)))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        do_HEAD = do_GET

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def test_a_hub_repository_is_downloaded(scripted_gguf, tmp_path):
    with hub(scripted_gguf) as url, local("team/tiny-GGUF", MODEL_ENDPOINT=url, LLAMA_CACHE=str(tmp_path)) as gateway:
        gateway.wait_until_ready()
        assert gateway.chat(model="team/tiny-GGUF")["content"] == "Hello from a tiny model!"
        assert "Downloading tiny.gguf: 100%" in gateway.log()


def test_what_is_missing_or_broken_is_named(tmp_path):
    (broken := tmp_path / "broken.gguf").write_text("no model")
    for model, program, message in (
        (broken, "no-such-program", "brew install llama.cpp"),
        ("models/missing.gguf", llama_server(), "neither a GGUF file nor a repository"),
        (broken, llama_server(), "before the model was loaded"),
    ):
        result = run_command("serve", "--port", 0, "--model", model, "--llama-server", program)
        assert result.returncode == 1 and message in result.stderr and "Traceback" not in result.stderr
