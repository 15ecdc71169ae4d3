"""A real llama-server is killed in the middle of a reply, and another goes on with it."""

import concurrent.futures
import contextlib
import http.server
import json
import signal
import threading

import httpx
import pytest

from gateway.harmony import tokenizer
from harness import real_engines
from harness.gateway import Gateway, wait_for
from harness.harmony import tool

pytestmark = pytest.mark.skipif(bool(real_engines.VLLM_ENV), reason="these start llama-server")

# The script says Paris, and llama-server ignores a grammar that it can't parse. So only one that holds gives Oslo.
OSLO = tool(parameters={"type": "object", "properties": {"city": {"const": "Oslo"}}, "required": ["city"]}, strict=True)


class Tripwire(contextlib.ExitStack):
    """Passes on what engines say, and kills one as it says a given token. A client would see that token too late."""

    def __init__(self):
        super().__init__()
        self.fatal_text = None
        self.requests = []
        self.killed = []

    def before(self, url, process):
        wire = self

        class Relay(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                body = self.rfile.read(int(self.headers.get("content-length", 0)))
                wire.requests += [json.loads(body)] if body else []
                with (
                    contextlib.suppress(httpx.TransportError, ConnectionError),
                    httpx.stream(self.command, url + self.path, content=body, trust_env=False, timeout=120) as reply,
                ):
                    self.send_response_only(reply.status_code)
                    self.end_headers()
                    for line in reply.iter_lines():
                        self.wfile.write(f"{line}\n".encode())
                        if wire.trips(line):
                            process.kill()
                            wire.killed.append(process.wait())
                            return

            do_POST = do_GET

        server = self.enter_context(http.server.ThreadingHTTPServer(("127.0.0.1", 0), Relay))
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        self.callback(server.shutdown)
        return f"http://127.0.0.1:{server.server_port}"

    def trips(self, line):
        is_armed = self.fatal_text and not self.killed
        return is_armed and line.startswith("data: ") and json.loads(line[6:]).get("content") == self.fatal_text


@pytest.fixture(scope="module")
def llama(scripted_gguf):
    with real_engines.llama(scripted_gguf) as url:
        yield url


@pytest.mark.parametrize(
    ("fields", "fatal_text", "said", "content", "calls"),
    [
        ({}, " from", "final<|message|>Hello from", "Hello from a tiny model!", []),
        ({"tools": [OSLO]}, " me", "analysis<|message|>Let me", "", [{"city": "Oslo"}]),
    ],
    ids=["in the answer", "in the reasoning, under a grammar"],
)
def test_the_reply_survives_its_engine(scripted_gguf, fields, fatal_text, said, content, calls):
    with Tripwire() as wire:
        urls = [wire.before(*wire.enter_context(real_engines.llama_process(scripted_gguf))) for _ in range(2)]
        with Gateway("--backend", urls[0], "--backend", urls[1]) as gateway:
            wait_for(lambda: gateway.metric("engine_up") == 2)
            unbroken = gateway.chat(stream=True, temperature=0, **fields)
            wire.fatal_text = fatal_text
            reply = gateway.chat(stream=True, temperature=0, **fields)
    assert wire.killed == [-signal.SIGKILL]
    assert tokenizer.decode(wire.requests[-1]["prompt"]).endswith(said)
    assert (reply["reasoning"], reply["content"]) == ("Let me ponder", content)
    assert [json.loads(made["arguments"]) for made in reply["calls"]] == calls
    assert reply == unbroken


@pytest.fixture(scope="module")
def llama_as_it_comes(scripted_gguf):
    """Four slots share one KV cache. It also guesses ahead from what the prompt holds."""
    speculation = ("--spec-type", "ngram-simple", "--spec-ngram-simple-size-n", 2, "--spec-ngram-simple-size-m", 4)
    llama = real_engines.llama(scripted_gguf, "-np", "-1", *map(str, speculation))
    with llama as url, Gateway("--backend", url, "--workers", 2) as gateway:
        yield gateway


def test_prompts_that_fit_only_one_at_a_time_queue(llama_as_it_comes):
    def ask(word):
        messages = [{"role": "user", "content": f" {word}" * 2400}]
        return llama_as_it_comes.chat(stream=word < "c", messages=messages)["content"]

    with concurrent.futures.ThreadPoolExecutor() as threads:
        assert list(threads.map(ask, "abcd")) == ["Hello from a tiny model!"] * 4


def test_logprobs_that_speculative_decoding_leaves_out_are_refused_by_name(llama_as_it_comes):
    messages = [{"role": "user", "content": "Repeat: Hello from a tiny model! Hello from a tiny model! Now you."}]
    assert llama_as_it_comes.chat(messages=messages)["content"] == "Hello from a tiny model!"
    error = llama_as_it_comes.error(400, messages=messages, logprobs=True)
    assert error["param"] == "logprobs" and "--spec-type" in error["message"]


@pytest.mark.parametrize("is_trusted", [False, True], ids=["apart", "trusted"])
def test_keys_share_llama_servers_cache_only_if_they_trust_each_other(llama, is_trusted):
    with Gateway("--backend", llama, "--api-key", "one", "--api-key", "two", *["--trust-keys"] * is_trusted) as gateway:
        for key in ("one", "two"):
            gateway.http.headers["authorization"] = f"Bearer {key}"
            usage = gateway.chat()["usage"]
    assert usage["prompt_tokens_details"]["cached_tokens"] == (usage["prompt_tokens"] - 1 if is_trusted else 0)
