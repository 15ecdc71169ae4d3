"""What a workload holds: a running front end, a way to script its engine, and a meter."""

import asyncio
import contextlib
import time
from dataclasses import dataclass, field

import aiohttp
import msgspec

from benchmarks.rig import replies
from benchmarks.rig.dialects import PATHS
from benchmarks.rig.processes import Failure
from benchmarks.rig.replies import Reply
from harness import script

FAILURES = (Failure, aiohttp.ClientError, TimeoutError, msgspec.DecodeError)
_HEADERS = {"content-type": "application/json", "anthropic-version": "2023-06-01"}
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed", "error")
# For the work that follows a reply's last byte, such as its log line.
_SETTLE_SECONDS = 0.01


class _Event(msgspec.Struct):
    type: str


@dataclass
class Sample:
    replies: list[Reply] = field(default_factory=list)
    cpu: float = 0.0
    wall: float = 0.0
    details: dict = field(default_factory=dict)


class Client:
    def __init__(self, process, port, script_file=None, engines=(), is_peer=False):
        self.process, self.url, self.engines = process, f"http://127.0.0.1:{port}", engines
        self.script_file, self._is_peer = script_file, is_peer
        self._turn = self._socket = None
        # Peers close an idle connection after 5 s.
        connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=2)
        self.http = aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout(total=180))

    async def aclose(self):
        await self.hang_up()
        await self.http.close()

    async def hang_up(self):
        if self._socket is not None:
            await self._socket.close()
        self._socket = None

    def say(self, turn, **pacing):
        """From now on the engine says `turn`, and replies are held to it."""
        self._turn = turn
        script.write(self.script_file, script.Script(turn.ids, **pacing))

    def check(self, reply):
        return replies.check(reply, self._turn, may_drop_reasoning=self._is_peer)

    @contextlib.asynccontextmanager
    async def timed(self):
        """The replies put into the sample are checked once the clock has stopped."""
        sample, cpu, wall = Sample(), self.process.cpu(), time.perf_counter()
        yield sample
        sample.wall = time.perf_counter() - wall
        await asyncio.sleep(_SETTLE_SECONDS)
        sample.cpu = self.process.cpu() - cpu
        for reply in sample.replies:
            sample.details |= self.check(reply)

    async def measure(self, requests, at_once=1):
        async with self.timed() as sample:
            sample.replies = await self.send_all(requests, at_once)
        return sample

    async def send_all(self, requests, at_once=1):
        waiting, done = iter(requests), []

        async def work():
            for request in waiting:
                done.append(await self.send(request))

        for outcome in await asyncio.gather(*(work() for _ in range(at_once)), return_exceptions=True):
            if outcome:
                raise outcome
        return done

    async def send(self, request):
        if request.dialect == "websocket":
            return await self._send_on_socket(request)
        return await self.post(self.url + PATHS[request.dialect], request)

    async def post(self, url, request):
        sent_at = time.perf_counter()
        async with self.http.post(url, data=request.body, headers=_HEADERS | request.headers) as response:
            if response.status != 200:
                raise Failure(f"HTTP {response.status}: {(await response.text())[:400]}")
            pieces = [(time.perf_counter(), piece) async for piece in response.content.iter_any()]
            return Reply(request, pieces, sent_at, response.headers)

    async def engine_counts(self, name):
        """Each engine's "requests" or streamed "bytes" so far."""
        counts = []
        for url in self.engines:
            async with self.http.get(f"{url}/counts") as response:
                counts.append((await response.json())[name])
        return counts

    async def _send_on_socket(self, request):
        if self._socket is None:
            self._socket = await self.http.ws_connect(self.url + PATHS["responses"], max_msg_size=0)
        reply = Reply(request, [], time.perf_counter())
        await self._socket.send_str(request.body.decode())
        while (message := await self._socket.receive(180)).type == aiohttp.WSMsgType.TEXT:
            reply.pieces.append((time.perf_counter(), message.data.encode()))
            if msgspec.json.decode(message.data, type=_Event).type in _LAST_EVENTS:
                return reply
        raise Failure(f"the socket closed: {message.data} {message.extra}")
