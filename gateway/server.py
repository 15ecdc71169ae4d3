"""Puts the gateway together and runs it until it is told to stop."""

import asyncio
import contextlib
import gc
import logging
import signal
import socket
from collections.abc import Iterator

import uvicorn

from gateway import limits
from gateway.api.app import create_app
from gateway.api.delivery import DRAIN_SECONDS
from gateway.api.responses.running import Running
from gateway.api.responses.service import Service
from gateway.engines.backend import Backend
from gateway.engines.connection import Connection
from gateway.engines.demo.server import demo_engine
from gateway.engines.local import LocalServer
from gateway.errors import StartError
from gateway.settings import Settings
from gateway.store.store import Store
from gateway.turn.catalog import Catalog
from gateway.turn.plan import Planner

log = logging.getLogger(__name__)

_BACKLOG = 4096


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, running: Running) -> None:
        super().__init__(config)
        self._running = running

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        await asyncio.gather(super().shutdown(sockets), self._running.drain())
        await self._running.settle()

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        # uvicorn's own raises the signal again afterwards, which would end the process before its engine.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self.handle_exit)
        yield


async def serve(settings: Settings) -> None:
    async with contextlib.AsyncExitStack() as stack:
        local = LocalServer(settings) if settings.model else None
        listener = stack.enter_context(_listen(settings))
        if local:
            connection = local.connection
        else:
            url = settings.backend or await stack.enter_async_context(demo_engine())
            connection = Connection(url, settings.backend_key, settings.backend_ca)
        stack.push_async_callback(connection.aclose)
        backend = Backend(connection, settings)
        store = Store(settings)
        stack.callback(store.database.close)
        planner, catalog = Planner(backend, settings, store.reasoning), Catalog(backend, settings)
        service = Service(settings, planner, catalog, store)
        app = create_app(settings, planner, catalog, service)
        config = uvicorn.Config(
            app,
            http="httptools",
            ws="websockets-sansio",
            ws_max_size=limits.BODY_BYTES,
            ws_per_message_deflate=False,
            lifespan="off",
            log_config=None,
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            backlog=_BACKLOG,
            # Longer than clients and proxies keep a connection, so that they never reuse a closed one.
            timeout_keep_alive=75,
            timeout_graceful_shutdown=DRAIN_SECONDS + 1,
        )
        server = _Server(config, service.running)
        # The vocabulary is 200,000 objects that the collector need not look at again.
        gc.freeze()
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        log.info("Listening on http://%s:%d/v1", host, listener.getsockname()[1])
        jobs = [server.serve([listener]), backend.watch(), store.maintain(), service.running.keep_leases()]
        jobs += [local.supervise()] if local else []
        done, running = await asyncio.wait(
            [asyncio.create_task(job) for job in jobs], return_when=asyncio.FIRST_COMPLETED
        )
        for task in running:
            task.cancel()
        await asyncio.wait(running)
        for task in done:
            task.result()


def _listen(settings: Settings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        return socket.create_server((settings.host, settings.port), family=family, backlog=_BACKLOG)
    except OSError as error:
        raise StartError(f"can't listen on host {settings.host}, port {settings.port}: {error}") from None
