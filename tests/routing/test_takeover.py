"""When an engine or a replica goes, the others get all of its work at once."""

import asyncio
import contextlib
import re
import signal
import socket
import types

import pytest

from gateway.config.tables import EngineSettings
from gateway.core.counters import SharedCounters
from gateway.core.errors import EngineLost, HarmfulRequest
from gateway.engines.batching import LoadGauge
from gateway.engines.traffic import Reply, Traffic
from gateway.routing.backend import Backend
from gateway.routing.pool import Pool, Route
from harness.gateway import Gateway, wait_for


def test_a_reply_that_has_lost_its_engine_avoids_one_that_has_fallen_silent():
    async def second_engine(pool):
        route = Route(pool, lambda: b"", lambda: None)
        first, engine = await route.pick(set(), None)
        route.failed(first, EngineLost("Killed."), set(), gave_tokens=True)
        second, _ = await route.pick(set(), first)
        first.current = engine
        return second

    async def scenario():
        engines = [EngineSettings(url=f"http://127.0.0.1:{port}") for port in (1, 2, 3)]
        pool = Pool(
            "model",
            [
                Backend(engine, None, Traffic(SharedCounters().counter("load"), LoadGauge()), 30, False)
                for engine in engines
            ],
        )
        for backend in pool.backends:
            backend.current = object()
        usual = await second_engine(pool)
        await usual.traffic.cut_stalled(1, 30, True)
        assert await second_engine(pool) is usual, "an idle engine is not silent"
        usual.traffic.open(reply := Reply(10, None))
        reply.tokens = 5
        await usual.traffic.cut_stalled(1, 30, True)
        assert await second_engine(pool) is not usual

    asyncio.run(scenario())


def test_a_long_reply_may_go_back_to_an_engine_that_has_restarted(monkeypatch):
    async def scenario():
        engines = [EngineSettings(url=f"http://127.0.0.1:{port}") for port in (1, 2)]
        pool = Pool(
            "model",
            [
                Backend(engine, None, Traffic(SharedCounters().counter("load"), LoadGauge()), 30, False)
                for engine in engines
            ],
        )
        route, backend, used = Route(pool, lambda: b"", lambda: None), None, []
        with pytest.raises(HarmfulRequest):
            while True:
                for each in pool.backends:
                    each.current = object()
                backend, _ = await route.pick(set(), backend)
                used.append(backend)
                clock.now += 60
                route.failed(backend, EngineLost("Restarting."), set(), gave_tokens=True)
        assert used[0] is used[2] is not used[1] and len(used) == 3

    clock = types.SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr("gateway.routing.pool.time", clock)
    asyncio.run(scenario())


def test_a_burst_of_connections_is_accepted_in_few_turns_of_the_event_loop(engine):
    def request(name):
        return f"GET /v1/nothing HTTP/1.1\r\nHost: localhost\r\nX-Request-Id: {name}\r\n\r\n".encode()

    with Gateway("--backend", engine.url) as gateway, contextlib.ExitStack() as stack:
        gateway.wait_until_ready()
        address = ("127.0.0.1", gateway.http.base_url.port)
        gateway.process.send_signal(signal.SIGSTOP)
        try:
            first, *_, last = [stack.enter_context(socket.create_connection(address)) for _ in range(120)]
            # Requests on one connection take a turn or two each, so they count the turns.
            first.sendall(request("first") * 100)
            last.sendall(request("last"))
        finally:
            gateway.process.send_signal(signal.SIGCONT)
        wait_for(lambda: '"last"' in gateway.log())
        assert re.findall(r'"request_id":"(first|last)"', gateway.log()).index("last") < 20
