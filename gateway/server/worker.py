"""One process that serves requests."""

import asyncio
import contextlib
import logging
import math
import signal
import time
from collections.abc import Sequence

from gateway.config import Settings
from gateway.http.app import create_app
from gateway.http.batch_lines import BatchLines
from gateway.jobs.batches import RunningBatches
from gateway.server.certificate import renew_certificate
from gateway.server.http_server import HttpServer
from gateway.server.listener import Listener
from gateway.server.memory import return_freed_memory
from gateway.server.services import Job, Services
from gateway.telemetry.observer import Observer

log = logging.getLogger(__name__)

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
SIGNALS = (*STOP_SIGNALS, signal.SIGHUP)
_TICK_SECONDS = 0.1
# Long enough for a busy proxy to get a 503 and turn elsewhere. It can't safely resend what it sends as the port closes.
_SHORTEST_DRAIN_SECONDS = 0.1
# After a handover, a client that has just had a reply may be about to use its connection again.
_QUIET_SECONDS = 1


class _Worker:
    """Serves until a signal or a successor comes, and then drains."""

    def __init__(self, services: Services, listener: Listener, server: HttpServer) -> None:
        self._services = services
        self._admission = services.admission
        self._admission.has_successor = listener.has_successor
        self._listener = listener
        self._server = server
        self._deadline = math.inf
        self._settings_of_certificate: Settings | None = None

    async def start(self) -> None:
        """Comes before any program is started, since those inherit which signals are blocked."""
        self._renew_certificate()
        # uvicorn takes the signals when it starts, and puts back what it found when it ends.
        self._take_signals()
        self._services.listening_workers.add(1)
        await self._server.start(self._listener.socket)
        self._take_signals()
        signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)

    async def run(self) -> None:
        while not self._admission.is_draining:
            await self._tick()
        await self._drain()
        self._listener.close()
        self._server.stop_accepting()
        self._services.listening_workers.add(-1)
        if cut := self._open_requests():
            log.warning("The drain is over. Open requests that are cut with the error shutting_down: %d.", cut)
        else:
            log.info("This worker has drained.")
        await self._services.running.stop_all()
        await self._server.stop()
        await self._services.running.settle()

    async def _drain(self) -> None:
        """Without a successor it goes on listening, so that probes and late requests get a clear answer."""
        await asyncio.sleep(_SHORTEST_DRAIN_SECONDS)
        last_busy = time.monotonic()
        while (now := time.monotonic()) < self._deadline:
            if self._open_requests():
                last_busy = now
            elif not self._listener.has_successor() or now > last_busy + _QUIET_SECONDS:
                return
            await self._tick()

    async def _tick(self) -> None:
        await asyncio.sleep(_TICK_SECONDS)
        # A request would do this too, but new engines should be known before one comes.
        self._services.runtime()
        self._renew_certificate()
        if self._listener.has_successor():
            self._server.stop_accepting()
            self._begin_drain()

    def _renew_certificate(self) -> None:
        """Reads its files as the worker starts, and again after each reload."""
        if self._services.tls and self._services.settings is not self._settings_of_certificate:
            self._settings_of_certificate = self._services.settings
            renew_certificate(self._services.tls, self._services.settings)

    def _take_signals(self) -> None:
        for number in STOP_SIGNALS:
            asyncio.get_running_loop().add_signal_handler(number, self._on_signal, number)

    def _on_signal(self, number: int) -> None:
        if self._admission.is_draining and number == signal.SIGINT:
            self._deadline = 0
        self._begin_drain()

    def _begin_drain(self) -> None:
        if not self._admission.is_draining:
            self._admission.is_draining = True
            self._server.keeps_connections = False
            seconds = self._services.settings.drain_seconds
            self._deadline = time.monotonic() + seconds
            log.info("Shutting down. Open requests, which get up to %g s: %d.", seconds, self._open_requests())

    def _open_requests(self) -> int:
        """Only admission knows of background responses and those on WebSockets, and only the server of uploads."""
        return max(self._admission.open_here, self._server.open_requests)


async def work(services: Services, listener: Listener, beside: Sequence[Job] = ()) -> None:
    """Returns when the worker has drained. The jobs `beside` it run for as long."""
    settings, store = services.settings, services.store
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(services.aclose)
        stack.callback(store.database.close)
        stack.push_async_callback(store.flush)
        observer = Observer(
            services.metrics, [store.usage.add, store.captures.add], quiet=settings.quiet, traces=services.traces
        )
        stack.callback(observer.close)
        admission, lines = services.admission, BatchLines(services.runtime, observer)
        batches = RunningBatches(store.batches, store.files, lines, lambda: admission.is_draining)
        app = create_app(services.runtime, store, services.running, batches, admission, observer, settings.cors_origin)
        worker = _Worker(services, listener, HttpServer(app, services.tls))
        await worker.start()
        jobs = [
            worker.run(),
            services.fleet.watch(),
            store.maintain(),
            services.running.maintain(),
            batches.maintain(),
            return_freed_memory(),
        ]
        tasks = [asyncio.create_task(job) for job in (*(job() for job in beside), *jobs)]
        done, running = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in running:
            task.cancel()
        await asyncio.wait(running)
        for task in done:
            task.result()
