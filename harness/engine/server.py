"""The engine's HTTP server, whatever decides its replies and wherever it runs."""

import socket
from collections import Counter

import msgspec
from aiohttp import web

from harness.engine import wires
from harness.engine.replies import Exchange
from harness.script import CONTEXT, MODEL

_VERSIONS = {"vllm": "0.36.0", "sglang": "1.0.1", "llamacpp": "b9222"}
_WIRES = {"/v1/completions": wires.Vllm, "/generate": wires.CumulativeSglang, "/completion": wires.LlamaCpp}
_decode = msgspec.json.Decoder(wires.Request).decode


class Server:
    """Serves `pages` as JSON, and answers a request for tokens with what a subclass's `reply_to` gives.

    The path of a request picks the wire. SGLang's frames repeat the reply so far, as by default,
    unless `pages["/server_info"]["incremental_streaming_output"]` is set.
    """

    def __init__(
        self, kind="vllm", version=None, context=CONTEXT, key=None, tls=None, port=0, model=MODEL, host="127.0.0.1"
    ):
        version = version or _VERSIONS.get(kind)
        self.card = {"id": model, "owned_by": kind, "max_model_len": context, "meta": {"n_ctx": context}}
        self.counts = Counter(requests=0, bytes=0)
        self.pages = {
            "/v1/models": {"data": [self.card]},
            "/version": {"version": version},
            "/server_info": {"version": version},
            "/props": {"build_info": version},
            "/health": {},
            "/ready": {},
            "/counts": self.counts,
        }
        self.open_replies = 0
        self.is_healthy = True
        self.ranks = 1
        self._key, self._tls = key, tls
        self._socket = socket.create_server((host, port))
        self.url = f"{'https' if tls else 'http'}://{host}:{self._socket.getsockname()[1]}"

    async def reply_to(self, exchange):
        raise NotImplementedError

    async def start(self):
        app = web.Application(client_max_size=2**27)
        app.router.add_route("*", "/{path:.*}", self.handle)
        self._runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.SockSite(self._runner, self._socket, ssl_context=self._tls, backlog=4096).start()

    async def stop(self):
        await self._runner.cleanup()

    async def handle(self, request):
        if self._key and request.headers.get("authorization") != f"Bearer {self._key}":
            return web.json_response({"error": "Unauthorized"}, status=401)
        if request.path in ("/health", "/ready") and not self.is_healthy:
            return web.Response(status=503)
        if request.path in self.pages:
            return web.json_response(self.pages[request.path])
        if request.path not in _WIRES:
            return web.Response(status=404)
        if (rank := self.missing_rank(request)) is not None:
            message = f"data_parallel_rank {rank} is out of range [0, {self.ranks})."
            return web.json_response({"error": {"message": message, "code": 400}}, status=400)
        exchange = Exchange(request, self._wire(request.path)(_decode(await request.read())), self.counts)
        self.counts["requests"] += 1
        self.open_replies += 1
        try:
            reply = await self.reply_to(exchange)
            return await reply.send(exchange)
        except ConnectionError:
            return web.Response()
        finally:
            self.open_replies -= 1

    def missing_rank(self, request):
        """The gateway asks vLLM for a rank that it can't have, to learn how many it has."""
        rank = int(request.headers.get("x-data-parallel-rank", 0))
        return rank if rank >= self.ranks else None

    def _wire(self, path):
        is_incremental = self.pages.get("/server_info", {}).get("incremental_streaming_output")
        return wires.Sglang if path == "/generate" and is_incremental else _WIRES[path]
