"""Engines that come and go while the fleet runs, by a reload or by DNS."""

import asyncio
import contextlib
import socket
import ssl

import pytest
import trustme

from gateway.config import Settings
from gateway.core.counters import SharedCounters
from gateway.engines.timeouts import Timeouts
from gateway.routing.fleet import Fleet
from gateway.routing.health import Event
from harness.engine import ScriptedEngine

QUICK = Timeouts(check_while_up=0.01, check_while_down=0.01, resolve_again=0.01)
NAME = "engines.test"


@contextlib.asynccontextmanager
async def watched_fleet(**settings):
    async with contextlib.aclosing(Fleet(Settings(**settings), SharedCounters(), timeouts=QUICK)) as fleet:
        watching = asyncio.create_task(fleet.watch())
        yield fleet
        assert not watching.done()
        watching.cancel()
        await asyncio.wait([watching])


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.005)


class Dns:
    def __init__(self):
        self.addresses, self.lookups = [], 0
        self._real = socket.getaddrinfo

    def getaddrinfo(self, host, *arguments, **options):
        if host != NAME:
            return self._real(host, *arguments, **options)
        self.lookups += 1
        if not self.addresses:
            raise socket.gaierror(socket.EAI_AGAIN, "no answer")
        return [found for address in self.addresses for found in self._real(address, *arguments, **options)]

    async def answer(self, *addresses):
        self.addresses, before = addresses, self.lookups
        await until(lambda: self.lookups > before + 3)


@pytest.fixture
def dns(monkeypatch):
    monkeypatch.setattr(socket, "getaddrinfo", (dns := Dns()).getaddrinfo)
    return dns


def test_an_unchanged_engine_keeps_its_health(engine):
    async def run():
        async with watched_fleet(backend=engine.url) as fleet:
            (backend,) = fleet.backends
            await until(lambda: backend.is_up)
            backend.health.record(Event.SERVED_BADLY)
            fleet.update(Settings(backend=[other.url, engine.url]))
            await until(lambda: fleet.backends[0].is_up)
            assert not fleet.backends[1].is_up and fleet.backends[1].last_seen
            fleet.update(Settings(backend=engine.url, context_length=500))
            await until(lambda: fleet.pools())
            assert fleet.pools()[0].context_length == 500

    with ScriptedEngine() as other:
        asyncio.run(run())


def test_an_engine_that_is_taken_out_is_watched_while_a_request_holds_it(engine, caplog):
    async def run():
        async with watched_fleet(backend=other.url, model_name="m") as fleet:
            with contextlib.ExitStack() as request:
                fleet.hold(fleet.pools()[0], request)
                fleet.update(Settings(backend=engine.url))
                await until(lambda: other.paths_asked.count("/health") > 10)
                assert "has left" not in caplog.text
            await until(lambda: f"{other.url} has left" in caplog.text)

    caplog.set_level("INFO", "gateway")
    with ScriptedEngine() as other:
        asyncio.run(run())


class Recording(ScriptedEngine):
    async def handle(self, request):
        self.host = request.headers["host"]
        return await super().handle(request)


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_each_address_of_a_name_is_an_engine(dns, tmp_path, scheme):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    # The certificate is good for the name alone.
    authority.issue_cert(NAME).configure_cert(tls)
    authority.cert_pem.write_to_path(ca := tmp_path / "ca.pem")
    tls = tls if scheme == "https" else None

    async def run(url):
        async with watched_fleet(backend=url, backend_ca=ca) as fleet:

            def engines_up():
                return [backend.url.removeprefix(url) for backend in fleet.backends if backend.is_up]

            await until(lambda: engines_up() == [" (127.0.0.1)", " (127.0.0.2)"])
            both = fleet.backends
            await dns.answer()
            assert fleet.backends == both and len(fleet.pools()[0].backends) == 2
            await dns.answer("127.0.0.2")
            assert fleet.backends == both[1:]

    dns.addresses = ["127.0.0.2", "127.0.0.1"]
    with Recording(tls=tls) as first:
        port = int(first.url.rpartition(":")[2])
        with Recording(tls=tls, host="127.0.0.2", port=port) as second:
            asyncio.run(run(f"{scheme}://{NAME}:{port}"))
    assert first.host == second.host == f"{NAME}:{port}"


def test_a_host_with_both_families_is_one_engine(dns, engine):
    async def run(url):
        async with watched_fleet(backend=url) as fleet:
            await dns.answer("::1", "127.0.0.1")
            await until(lambda: fleet.backends[0].is_up)
            assert [backend.url for backend in fleet.backends] == [url]

    dns.addresses = ["::1", "127.0.0.1"]
    asyncio.run(run(engine.url.replace("127.0.0.1", NAME)))
