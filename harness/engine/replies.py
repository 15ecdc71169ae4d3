"""The replies that an engine can be told to give. Each has `send(exchange)`, which gives the HTTP response."""

import asyncio
import json
import time
from collections import Counter
from dataclasses import dataclass

from aiohttp import web

from harness import harmony
from harness.engine.wires import Wire
from harness.script import Script


@dataclass
class Exchange:
    """One request for tokens, with the wire to answer it on and the engine's counts to add to."""

    request: web.Request
    wire: Wire
    counts: Counter

    async def write(self, response, frames):
        for frame in frames:
            self.counts["bytes"] += len(frame)
            await response.write(b"data: %b\n\n" % frame)


@dataclass
class Say:
    """The model says `output`, as far as the request's token limit allows."""

    output: str | list[int]
    finish: str = "stop"
    # Seconds after each frame. In a reply that is not streamed, seconds a token.
    pace: float = 0
    per_frame: int = 1
    cached: int = 0
    # In place of a stream's finish: "error", "close", "abort" or "stall".
    fault: str | None = None

    async def send(self, exchange):
        wire, wire.cached = exchange.wire, self.cached
        whole = harmony.ids(self.output) if isinstance(self.output, str) else self.output
        ids = whole[: wire.limit]
        finish = self.finish if len(ids) == len(whole) else "length"
        if not wire.request.stream:
            await self._generate(len(ids))
            return web.Response(body=wire.whole(ids, finish), content_type="application/json")
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(exchange.request)
        async for end in self._frame_ends(len(ids), wire.interval):
            is_last = end == len(ids) and not self.fault
            await exchange.write(response, wire.frames(ids[wire.sent : end], finish if is_last else None))
        if self.fault == "stall":
            await asyncio.Event().wait()
        elif self.fault == "abort":
            await asyncio.sleep(0.5)
            exchange.request.transport.abort()
        elif self.fault != "close":
            await exchange.write(response, wire.failure("out of memory") if self.fault else wire.ending())
        return response

    async def _generate(self, count):
        await asyncio.sleep(self.pace * count)

    async def _frame_ends(self, count, asked_interval):
        for start in range(0, count, self.per_frame):
            yield min(start + self.per_frame, count)
            await asyncio.sleep(self.pace)


class Timed(Say):
    """A script, timed as on a real engine: each token is due at its time, and frames follow `stream_interval`."""

    def __init__(self, script: Script, is_working: asyncio.Event, cached=0):
        super().__init__(script.ids, cached=cached)
        self._script, self._is_working, self._began = script, is_working, time.monotonic()

    async def _generate(self, count):
        if due := self._script.due(count):
            await asyncio.sleep(self._began + due - time.monotonic())
        await self._is_working.wait()

    async def _frame_ends(self, count, asked_interval):
        # The first token goes at once, whatever the interval.
        for end in [*range(1, count, self._script.interval or asked_interval), count]:
            await self._generate(end)
            yield end


@dataclass
class Replay:
    """These bytes, in pieces of `piece` bytes, `delay` seconds after the headers."""

    body: str
    status: int = 200
    piece: int = 2**20
    delay: float = 0

    async def send(self, exchange):
        response = web.StreamResponse(status=self.status)
        await response.prepare(exchange.request)
        await asyncio.sleep(self.delay)
        data = self.body.encode()
        for start in range(0, len(data), self.piece):
            await response.write(data[start : start + self.piece])
            await asyncio.sleep(0.0005)
        return response


def refusal(message="Invalid structural tag specification.", status=400):
    return Replay(json.dumps({"error": {"message": message, "code": status}}), status)


class Relay:
    """One output that several engines hand on: each goes on from as much of it as its prompt ends with.

    Each fault is a number of tokens into the output and one of "error", "close", "stall", "hang up" and "busy".
    """

    def __init__(self, output, *faults):
        self.ids = harmony.ids(output)
        self.faults = list(faults)
        # The port, the request and the place in the output of each attempt.
        self.attempts = []

    async def send(self, exchange):
        request, prompt = exchange.request, exchange.wire.prompt()
        start = max(n for n in range(len(self.ids)) if prompt[len(prompt) - n :] == self.ids[:n])
        self.attempts.append((request.url.port, await request.json(), start))
        end, fault = self.faults.pop(0) if self.faults else (None, None)
        if fault == "busy":
            return await refusal("queue full", 503).send(exchange)
        if fault == "hang up":
            request.transport.abort()
            return web.Response()
        return await Say(self.ids[start:end], fault=fault, cached=3).send(exchange)
