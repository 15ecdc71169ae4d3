"""The demo model behind the part of vLLM's HTTP API that the gateway uses."""

import asyncio
import contextlib
import socket
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import msgspec
from aiohttp import web

from gateway.core import bounds
from gateway.engines.demo.script import reply

_CARD = {"id": "demo", "object": "model", "owned_by": "vllm", "max_model_len": 131072}
_FIXED: dict[str, Any] = {"/v1/models": {"data": [_CARD]}, "/version": {"version": "0.36.0"}, "/health": {}}
# Slow enough to see that it streams.
_SECONDS_A_FRAME = 0.01
# Each thread that encodes text costs memory.
_ONE_THREAD = ThreadPoolExecutor(1)


class _Request(msgspec.Struct):
    prompt: list[int]
    max_tokens: int
    stream_interval: int = 1
    logprobs: int | None = None
    structured_outputs: dict[str, str] = {}


async def serve_demo(listener: socket.socket) -> None:
    """Until it is cancelled."""
    app = web.Application(client_max_size=4 * bounds.BODY_BYTES)
    app.add_routes([web.post("/v1/completions", _complete), *(web.get(path, _describe) for path in _FIXED)])
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.SockSite(runner, listener, backlog=2048).start()
        await asyncio.Event().wait()
    finally:
        await runner.cleanup()


async def _describe(request: web.Request) -> web.Response:
    return web.json_response(_FIXED[request.path])


async def _complete(request: web.Request) -> web.StreamResponse:
    if "x-data-parallel-rank" in request.headers:
        return web.json_response({"error": "The demo has no data-parallel ranks."}, status=400)
    body = msgspec.json.decode(await request.read(), type=_Request)
    whole = await asyncio.get_running_loop().run_in_executor(_ONE_THREAD, _script, body)
    ids = whole[: body.max_tokens]
    finish = "stop" if ids == whole else "length"
    usage = {"prompt_tokens": len(body.prompt), "completion_tokens": len(ids)}
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    with contextlib.suppress(ConnectionError):
        await response.prepare(request)
        for start in range(0, len(ids), body.stream_interval):
            end = start + body.stream_interval
            choice = _choice(body, ids[start:end], finish if end >= len(ids) else None)
            await response.write(_frame({"choices": [choice]}))
            await asyncio.sleep(_SECONDS_A_FRAME)
        await response.write(_frame({"choices": [], "usage": usage}) + b"data: [DONE]\n\n")
    return response


def _script(body: _Request) -> list[int]:
    tag = body.structured_outputs.get("structural_tag")
    return reply(body.prompt, msgspec.json.decode(tag)["format"] if tag else None)


def _choice(body: _Request, ids: list[int], finish: str | None) -> dict[str, Any]:
    # A script is certain of every token.
    logprobs = {"token_logprobs": [0.0] * len(ids), "top_logprobs": [{f"token_id:{token}": 0.0} for token in ids]}
    return {
        "index": 0,
        "token_ids": ids,
        "finish_reason": finish,
        "logprobs": None if body.logprobs is None else logprobs,
    }


def _frame(payload: dict[str, Any]) -> bytes:
    return b"data: %b\n\n" % msgspec.json.encode(payload)
