"""A cheap engine on vLLM's wire, in a process of its own so that it can be killed, frozen and wedged."""

import asyncio
import contextlib
import itertools
import json
import resource
import signal
import subprocess
import sys
from pathlib import Path

import msgspec
import uvloop
from aiohttp import web

from gateway.harmony import tokenizer
from harness.simulated_model import PrefixCache, rest_of_turn

_PAGES = {
    "/v1/models": {"data": [{"id": "gpt-oss-20b", "owned_by": "vllm", "max_model_len": 131072}]},
    "/version": {"version": "0.36.0"},
    "/health": {},
}


class SimulatedEngine:
    def __init__(self, *, words=20, seconds_a_token=0.0, cache_tokens=100_000):
        """It calls a tool when it is given a grammar, and answers otherwise."""
        self._options = {"words": words, "seconds_a_token": seconds_a_token, "cache_tokens": cache_tokens}
        self._port = 0
        self.start()
        self.url = f"http://127.0.0.1:{self._port}"

    def start(self):
        """After `kill`, on the same port and with an empty cache."""
        command = [sys.executable, "-m", __name__, json.dumps({"port": self._port, **self._options})]
        self._process = subprocess.Popen(command, stdout=subprocess.PIPE, cwd=Path(__file__).parents[1])
        with self._process.stdout as output:
            self._port = int(output.readline())

    def kill(self):
        self._process.kill()
        self._process.wait()

    def freeze(self):
        self._process.send_signal(signal.SIGSTOP)

    def wedge(self):
        """It passes health checks and takes requests, but sends no token."""
        self._process.send_signal(signal.SIGUSR1)

    def recover(self):
        if self._process.poll() is not None:
            self.start()
        self._process.send_signal(signal.SIGCONT)
        self._process.send_signal(signal.SIGUSR2)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()


class _Server:
    def __init__(self, words, seconds_a_token, cache_tokens):
        self._words = words
        self._seconds_a_token = seconds_a_token
        self._cache = PrefixCache(cache_tokens)
        self.is_working = asyncio.Event()
        self.is_working.set()

    async def handle(self, request):
        if request.path in _PAGES:
            return web.json_response(_PAGES[request.path])
        if request.path != "/v1/completions":
            return web.Response(status=404)
        body = msgspec.json.decode(await request.read())
        rest = rest_of_turn(body["prompt"], self._words, calls="structured_outputs" in body)
        if not rest:
            return web.json_response({"error": {"message": "The prompt ends in what I did not say."}}, status=400)
        ids, salt = rest[: body["max_tokens"]], body.get("cache_salt")
        finish = "stop" if ids == rest else "length"
        usage = {"prompt_tokens_details": {"cached_tokens": self._cache.read(body["prompt"], salt)}}
        if body["stream"]:
            response = web.StreamResponse(headers={"content-type": "text/event-stream"})
            with contextlib.suppress(ConnectionError):
                await response.prepare(request)
                await self._stream(response, body, ids, finish, usage)
        else:
            await self._generate(len(ids))
            choice = {"prompt_token_ids": body["prompt"], "token_ids": ids, "finish_reason": finish}
            response = web.Response(body=msgspec.json.encode({"choices": [choice], "usage": usage}))
        self._cache.read(body["prompt"] + ids, salt)
        return response

    async def _stream(self, response, body, ids, finish, usage):
        # The first token never waits for others.
        ends = [*range(1, len(ids), body.get("stream_interval", 1)), len(ids)]
        for start, end in itertools.pairwise([0, *ends]):
            await self._generate(end - start)
            choice = {"token_ids": ids[start:end], "finish_reason": finish if end == len(ids) else None}
            await response.write(_frame(choices=[choice if start else choice | {"prompt_token_ids": body["prompt"]}]))
        await response.write(_frame(choices=[], usage=usage) + b"data: [DONE]\n\n")

    async def _generate(self, tokens):
        await asyncio.sleep(tokens * self._seconds_a_token)
        await self.is_working.wait()


def _frame(**fields):
    return b"data: %b\n\n" % msgspec.json.encode(fields)


def allow_many_files():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 8192 if hard < 0 else hard), hard))


async def _serve(port, **options):
    allow_many_files()
    # Or the first request would wait for the vocabulary.
    tokenizer.encode("a")
    server, app = _Server(**options), web.Application(client_max_size=2**27)
    asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, server.is_working.clear)
    asyncio.get_running_loop().add_signal_handler(signal.SIGUSR2, server.is_working.set)
    app.router.add_route("*", "/{path:.*}", server.handle)
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port, backlog=4096).start()
    print(runner.addresses[0][1], flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    uvloop.run(_serve(**json.loads(sys.argv[1])))
