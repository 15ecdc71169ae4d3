"""An engine that answers any prompt with the present script. Usage: python -m benchmarks.rig.engine PORT SCRIPT WIRE"""

import asyncio
import contextlib
import gc
import sys
import time
from pathlib import Path

import msgspec
import uvloop
from aiohttp import web

from benchmarks.rig import script as scripts
from benchmarks.rig import wires
from gateway.harmony import tokenizer


class Engine:
    def __init__(self, script_file, wire):
        self._script_file, self._wire = script_file, wire
        self._counts = {"requests": 0, "bytes": 0}
        self._pages = wires.pages(wire) | {"/counts": self._counts}

    def routes(self):
        return [web.post(self._wire.path, self._generate), *(web.get(path, self._show) for path in self._pages)]

    async def _show(self, request):
        return web.json_response(self._pages[request.path])

    async def _generate(self, request):
        body = msgspec.json.decode(await request.read(), type=wires.Request)
        script, began = scripts.read(self._script_file), time.monotonic()
        ids, wire = script.ids, self._wire(body, len(script.ids))
        self._counts["requests"] += 1
        if not body.stream:
            await asyncio.sleep(script.due(len(ids)))
            return web.Response(body=wire.frame(ids), content_type="application/json")
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        with contextlib.suppress(ConnectionError):
            await response.prepare(request)
            # The first token goes at once, whatever the interval.
            for end in [*range(1, len(ids), script.interval or wire.interval), len(ids)]:
                if due := script.due(end):
                    await asyncio.sleep(began + due - time.monotonic())
                if frame := wire.frame(ids[wire.sent : end]):
                    await self._send(response, frame)
            for frame in wire.ending():
                await self._send(response, frame)
        return response

    async def _send(self, response, frame):
        self._counts["bytes"] += len(frame)
        await response.write(b"data: %b\n\n" % frame)


def main(port, script_file, wire):
    tokenizer.spellings()
    # A full collection would show as a stall of the front end.
    gc.freeze()
    app = web.Application(client_max_size=2**26)
    app.add_routes(Engine(Path(script_file), wires.WIRES[wire]).routes())
    loop = uvloop.new_event_loop()
    web.run_app(app, host="127.0.0.1", port=int(port), access_log=None, backlog=4096, shutdown_timeout=0.1, loop=loop)


if __name__ == "__main__":
    main(*sys.argv[1:])
