"""An engine on a real socket that says what a test tells it to, on vLLM's wire or as recorded bytes."""

import asyncio
import json
import socket
import threading
from dataclasses import dataclass

from aiohttp import web

from gateway.harmony import tokenizer
from harness import harmony


@dataclass
class Say:
    output: str | list[int]
    finish: str = "stop"
    pace: float = 0
    per_frame: int = 1
    cached: int = 0
    # In place of the finish frame: "error", "close", "abort" or "stall".
    fault: str | None = None


@dataclass
class Replay:
    body: str
    status: int = 200
    piece: int = 2**20
    delay: float = 0


class Relay:
    """One output that several engines hand on: each goes on from as much of it as its prompt ends with.

    Each fault is a number of tokens into the output and one of "error", "close", "stall", "hang up" and "busy".
    """

    def __init__(self, output, *faults):
        self.ids = harmony.ids(output)
        self.faults = list(faults)
        # The port, the request and the place in the output of each leg.
        self.legs = []

    async def run(self, request, body):
        prompt = body["prompt"]
        start = max(n for n in range(len(self.ids)) if prompt[len(prompt) - n :] == self.ids[:n])
        self.legs.append((request.url.port, body, start))
        end, fault = self.faults.pop(0) if self.faults else (None, None)
        if fault == "busy":
            return await _replay(request, refusal("queue full", 503))
        if fault == "hang up":
            request.transport.abort()
            return web.Response()
        return await _say(request, body, Say(self.ids[start:end], fault=fault, cached=3))


def refusal(message="Invalid structural tag specification.", status=400):
    return Replay(json.dumps({"error": {"message": message, "code": status}}), status)


class ScriptedEngine:
    def __init__(self, kind="vllm", version="0.36.0", context=131072, key=None, tls=None, port=0, model="gpt-oss-20b"):
        self.card = {"id": model, "owned_by": kind, "max_model_len": context, "meta": {"n_ctx": context}}
        self.pages = {
            "/v1/models": {"data": [self.card]},
            "/version": {"version": version},
            "/server_info": {"version": version},
            "/health": {},
        }
        self._key = key
        self.open_replies = 0
        self.is_healthy = True
        self._socket = socket.create_server(("127.0.0.1", port))
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._socket.getsockname()[1]}"
        self.say(harmony.answer("Hello."))
        self._loop = asyncio.new_event_loop()
        self._loop.run_until_complete(self._start(tls))
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def say(self, *replies):
        """One reply for each request; the last one repeats."""
        self._replies = [Say(reply) if isinstance(reply, str | list) else reply for reply in replies]
        self.requests = []
        self.headers = []
        self.paths_asked = []

    def prompt(self, number=-1):
        return tokenizer.decode(self.requests[number]["prompt"])

    def grammar(self, number=-1):
        return self.requests[number].get("structured_outputs", {}).get("structural_tag")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _start(self, tls):
        app = web.Application(client_max_size=2**27)
        app.router.add_route("*", "/{path:.*}", self._handle)
        self._runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.SockSite(self._runner, self._socket, ssl_context=tls).start()

    async def _handle(self, request):
        self.paths_asked.append(request.path)
        if self._key and request.headers.get("authorization") != f"Bearer {self._key}":
            return web.json_response({"error": "Unauthorized"}, status=401)
        if request.path == "/health" and not self.is_healthy:
            return web.Response(status=503)
        if request.path in self.pages:
            return web.json_response(self.pages[request.path])
        if request.path not in ("/v1/completions", "/generate", "/completion"):
            return web.Response(status=404)
        body = await request.json()
        reply = self._replies[min(len(self.requests), len(self._replies) - 1)]
        self.open_replies += 1
        self.requests.append(body)
        self.headers.append(request.headers)
        try:
            if isinstance(reply, Relay):
                return await reply.run(request, body)
            return await (_replay(request, reply) if isinstance(reply, Replay) else _say(request, body, reply))
        except ConnectionError:
            return web.Response()
        finally:
            self.open_replies -= 1


async def _replay(request, reply):
    response = web.StreamResponse(status=reply.status)
    await response.prepare(request)
    await asyncio.sleep(reply.delay)
    data = reply.body.encode()
    for start in range(0, len(data), reply.piece):
        await response.write(data[start : start + reply.piece])
        await asyncio.sleep(0.0005)
    return response


async def _say(request, body, reply):
    whole = harmony.ids(reply.output) if isinstance(reply.output, str) else reply.output
    ids = whole[: body["max_tokens"]]
    finish = reply.finish if ids == whole else "length"
    usage = {"prompt_tokens_details": {"cached_tokens": reply.cached}}
    if not body["stream"]:
        await asyncio.sleep(reply.pace * len(ids))
        return web.json_response({"choices": [_choice(body, ids, finish)], "usage": usage})
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(request)

    async def send(frame):
        await response.write(f"data: {json.dumps(frame)}\n\n".encode())

    for start in range(0, len(ids), reply.per_frame):
        last = start + reply.per_frame >= len(ids) and not reply.fault
        choice = _choice(body, ids[start : start + reply.per_frame], finish if last else None)
        await send({"choices": [{**choice, "prompt_token_ids": None if start else body["prompt"]}]})
        await asyncio.sleep(reply.pace)
    if reply.fault == "stall":
        await asyncio.Event().wait()
    elif reply.fault == "abort":
        await asyncio.sleep(0.5)
        request.transport.abort()
    elif reply.fault != "close":
        error = {"error": {"message": "out of memory", "code": 500}}
        await send(error if reply.fault else {"choices": [], "usage": usage})
        await response.write(b"data: [DONE]\n\n")
    return response


def _choice(body, ids, finish):
    choice = {"token_ids": ids, "finish_reason": finish}
    if body.get("logprobs") is not None:
        tops = [{f"token_id:{token}": logprob_of(token), "token_id:0": -50.0, "token_id:1": -40.0} for token in ids]
        choice["logprobs"] = {"token_logprobs": [logprob_of(token) for token in ids], "top_logprobs": tops}
    return choice


def logprob_of(token):
    return -token / 1_000_000
